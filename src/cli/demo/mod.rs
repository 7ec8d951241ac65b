//! `logtriage demo`: a storm through the real router, ingest and delivery, on a broker in memory.

mod board;
mod store;
mod story;
mod traffic;

use std::collections::HashMap;
use std::iter::repeat_with;
use std::net::{SocketAddr, TcpListener};
use std::ops::ControlFlow;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use memchr::memmem;

use super::options::{TopologyOption, address, size};
use super::print;
use super::run::{DEFAULT_MAX_BODY, DEFAULT_MEMORY};
use crate::ingest::{self, Ingest};
use crate::kafka::{Cluster, Connection, InMemoryBroker, Partition, Prefetch, Publisher, RangeReader, Receipt};
use crate::metrics::{IngestMetrics, Registry, RouterMetrics};
use crate::record::trailer::Trailer;
use crate::router::{CurrentPlan, Plan, Router, Topics};
use crate::service::{LogFormat, Service, Status, listen, start_logging};
use crate::terminal::excerpt;
use board::Board;
use store::{Store, Stores};
use story::Story;

const LANE_PARTITIONS: i32 = 3;
const TICK: Duration = Duration::from_millis(10);
/// Posts beyond this many in one tick are routed, and not shown.
const MAX_POSTS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    topology: TopologyOption,
    /// Stop after this much traffic, such as 30s [default: run until Ctrl-C]
    #[arg(long, env = "LOGTRIAGE_DURATION", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Records a second of calm traffic
    #[arg(long, env = "LOGTRIAGE_RATE", value_name = "N", default_value = "2000", value_parser = clap::value_parser!(u32).range(..=20_000))]
    rate: u32,
    /// Take POST /logs, /events and /v1/logs on this loopback address
    #[arg(long, env = "LOGTRIAGE_INGEST_ADDR", value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = address)]
    ingest_addr: SocketAddr,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, env = "LOGTRIAGE_METRICS_ADDR", value_name = "ADDRESS", value_parser = address)]
    metrics_addr: Option<SocketAddr>,
}

struct Demo<'a> {
    args: &'a Args,
    plan: CurrentPlan,
    connection: Connection,
    service: Service,
    registry: Registry,
    stores: Stores,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    start_logging(LogFormat::Text, tracing::Level::ERROR);
    ensure!(
        args.ingest_addr.ip().is_loopback(),
        "the demo takes no token, so --ingest-addr must be a loopback address"
    );
    let topology = args.topology.load_tested()?;
    let (listener, broker) = (listen(args.ingest_addr, "--ingest-addr")?, InMemoryBroker::start()?);
    let outputs = topology.output_topics().map(|topic| broker.create(topic, LANE_PARTITIONS));
    let mut lanes = outputs.collect::<Result<Vec<_>, _>>()?;
    let topics = Topics {
        // With one partition, the input's order is the order of arrival.
        inputs: topology.input.topics.iter().map(|topic| broker.create(topic, 1)).collect::<Result<_, _>>()?,
        dead_letter: lanes.remove(lanes.len() - 1),
        lanes,
        starts: HashMap::new(),
    };
    let store = |group| Store::new(group, story::capacity(args.rate), &topology);
    let demo = Demo {
        args,
        connection: broker.connection()?,
        service: Service::start()?,
        registry: Registry::new(&topology),
        stores: Stores { by_priority: store("by-priority"), in_arrival_order: store("in-arrival-order") },
        plan: CurrentPlan::new(Plan { topology, topics }),
    };
    args.metrics_addr.map(|address| demo.service.serve_metrics(address, demo.registry.clone())).transpose()?;
    print(format_args!(
        "This demo's Kafka broker is in memory: it keeps nothing and cannot show exactly-once.\n\
         All else is the code of `logtriage run` and `deliver`, measured as it runs.\n\n\
         Post a record of your own, and see where it goes:\n  \
         curl {}/logs -d '{{\"severity\":\"CRITICAL\",\"message\":\"disk failed\"}}'\n\n\
         Starting…\n",
        listener.local_addr()?
    ))?;
    demo.take_posts(listener)?;
    demo.play()
}

impl Demo<'_> {
    /// Whichever part ends first stops the others.
    fn play(&self) -> anyhow::Result<()> {
        let (Plan { topology, topics }, Stores { by_priority, in_arrival_order }) = (self.plan.get(), &self.stores);
        let lanes = || topology.lane_topics().map(|(lane, _)| lane);
        let then_stop = |result| {
            self.statuses().iter().for_each(|status| status.stop());
            result
        };
        let fill = |store: &Store, lanes| then_stop(store.fill(&self.connection, &topology, lanes));
        thread::scope(|scope| {
            let others = [
                scope.spawn(|| fill(by_priority, lanes().zip(topics.lanes).collect())),
                // The input stands in as this one's only lane.
                scope.spawn(|| fill(in_arrival_order, lanes().zip(topics.inputs).take(1).collect())),
                scope.spawn(|| then_stop(self.tell_story())),
            ];
            let routed = then_stop(self.route());
            others.into_iter().fold(routed, |all, part| all.and(part.join().unwrap_or_else(|it| resume_unwind(it))))
        })
    }

    fn statuses(&self) -> [&Status; 3] {
        [&self.service.status, &self.stores.by_priority.status, &self.stores.in_arrival_order.status]
    }

    fn take_posts(&self, listener: TcpListener) -> anyhow::Result<()> {
        let settings = ingest::Settings { tokens: Vec::new(), max_body_bytes: default_size(DEFAULT_MAX_BODY)? };
        let (topics, metrics) = (self.plan.get().topics, IngestMetrics::new(&self.registry));
        let ends = [&topics.inputs[0], &topics.dead_letter];
        let ingest = Ingest::new(settings, &self.connection, ends, self.plan.rules.clone(), metrics)?;
        self.service.serve(listener, ingest.routes())
    }

    fn route(&self) -> anyhow::Result<()> {
        let router = Router {
            connection: self.connection.clone(),
            plan: self.plan.clone(),
            instance: "demo".to_owned(),
            memory_bytes: default_size(DEFAULT_MEMORY)?,
            max_inflated_bytes: Prefetch::DEFAULT_MAX_INFLATED_BYTES,
            metrics: RouterMetrics::new(&self.registry),
            status: Arc::clone(&self.service.status),
        };
        router.run(Cluster::reach(&self.connection, &self.plan.get().topology.input.group)?)
    }

    /// Sends the traffic and draws the screen, from when the other parts are ready.
    fn tell_story(&self) -> anyhow::Result<()> {
        let (Plan { topology, topics }, status) = (self.plan.get(), &self.service.status);
        let (publisher, (receipt, _)) = (Publisher::new(&self.connection, &topics.inputs[0])?, Receipt::new(()));
        let posts = watch_posts(self.connection.clone(), &topics);
        while self.statuses().iter().any(|part| part.readiness().is_err()) && !status.is_stopping() {
            thread::sleep(TICK);
        }
        let mut story = Story::new(self.args.rate, Instant::now());
        let mut board = Board::new(topology, self.registry.clone(), &self.stores, Instant::now());
        loop {
            thread::sleep(TICK);
            let now = Instant::now();
            let due = story.advance(now);
            let kinds: [(fn() -> String, _); 3] =
                [(traffic::calm, due.calm), (traffic::storm, due.storm), (traffic::fatal, due.fatal)];
            for record in kinds.into_iter().flat_map(|(make, count)| repeat_with(make).take(count as usize)) {
                publisher.send(record.as_bytes(), &[], &receipt);
                board.count_sent(&record);
            }
            posts.try_iter().try_for_each(|line| board.show_post(line))?;
            let is_last = status.is_stopping() || self.args.duration.is_some_and(|it| story.elapsed(now) >= it);
            if is_last || board.is_due(now) {
                board.draw(&story, now, is_last)?;
            }
            if is_last {
                return Ok(());
            }
        }
    }
}

fn default_size(text: &str) -> anyhow::Result<usize> {
    size::<0, 4096>(text).map_err(anyhow::Error::msg)
}

/// Gives a line for each record that reaches a topic and was not generated, for as long as the process lives.
fn watch_posts(connection: Connection, topics: &Topics) -> Receiver<String> {
    let partitions = topics.outputs().flat_map(|topic| Partition::all_of(&topic.name, topic.partitions));
    let ranges: Vec<_> = partitions.map(|partition| (partition, 0..i64::MAX)).collect();
    let (lines, posts) = mpsc::sync_channel(MAX_POSTS_SHOWN);
    thread::spawn(move || {
        RangeReader::new(&connection, "logtriage-demo").without_deadline().read(&ranges, |index, message| {
            let value = message.value.unwrap_or_default();
            if memmem::find(value, traffic::MARK.as_bytes()).is_none() {
                let score = Trailer::read(value).map_or_default(|it| format!(", score {}", it.score));
                let _ = lines.try_send(format!("posted → {}{score}: {}", ranges[index].0.topic, excerpt(value, 200)));
            }
            ControlFlow::Continue(())
        })
    });
    posts
}
