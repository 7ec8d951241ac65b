//! `logtriage demo`: the real router and ingest, on a broker in memory.

mod board;
mod traffic;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::options::{TopologyOption, address, size};
use super::print;
use super::run::{DEFAULT_MAX_BODY, DEFAULT_MEMORY};
use crate::ingest::{self, Ingest};
use crate::kafka::{Cluster, Connection, InMemoryBroker, Partition, Prefetch, Publisher, RangeReader};
use crate::metrics::{IngestMetrics, Registry, RouterMetrics};
use crate::router::{CurrentPlan, Plan, Router, Topics};
use crate::service::{LogFormat, Service, Status, listen, start_logging};
use board::Board;

const PARTITIONS: i32 = 3;
const TICK: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    topology: TopologyOption,
    /// Stop after this much traffic, such as 30s [default: run until Ctrl-C]
    #[arg(long, env = "LOGTRIAGE_DURATION", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Generated records a second
    #[arg(long, env = "LOGTRIAGE_RATE", value_name = "N", default_value = "2000", value_parser = clap::value_parser!(u32).range(..=20_000))]
    rate: u32,
    /// Take POST /logs, /events and /v1/logs on this loopback address
    #[arg(long, env = "LOGTRIAGE_INGEST_ADDR", value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = address)]
    ingest_addr: SocketAddr,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, env = "LOGTRIAGE_METRICS_ADDR", value_name = "ADDRESS", value_parser = address)]
    metrics_addr: Option<SocketAddr>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    start_logging(LogFormat::Text, tracing::Level::ERROR);
    anyhow::ensure!(
        args.ingest_addr.ip().is_loopback(),
        "the demo takes no token, so --ingest-addr must be a loopback address"
    );
    let topology = args.topology.load_tested()?;
    let (listener, broker) = (listen(args.ingest_addr, "--ingest-addr")?, InMemoryBroker::start()?);
    let create = |name: &String| broker.create(name, PARTITIONS);
    let topics = Topics {
        inputs: topology.input.topics.iter().map(create).collect::<Result<_, _>>()?,
        lanes: topology.lanes.iter().filter_map(|lane| lane.topic.as_ref()).map(create).collect::<Result<_, _>>()?,
        dead_letter: create(&topology.dead_letter)?,
        starts: HashMap::new(),
    };
    let (connection, service, registry) = (broker.connection()?, Service::start()?, Registry::new(&topology));
    args.metrics_addr.map(|address| service.serve_metrics(address, registry.clone())).transpose()?;
    print(format_args!(
        "This demo's Kafka broker is in memory: it keeps nothing and cannot show exactly-once.\n\
         The router and the ingest are the ones that `logtriage run` uses on a real cluster.\n\n\
         Post a record of your own, and see where it goes:\n  \
         curl -X POST {}/logs -d '{{\"severity\":\"CRITICAL\",\"message\":\"disk failed\"}}'\n\n",
        listener.local_addr()?
    ))?;
    let default_size = |text| size::<0, 4096>(text).map_err(anyhow::Error::msg);
    let settings = ingest::Settings { tokens: Vec::new(), max_body_bytes: default_size(DEFAULT_MAX_BODY)? };
    let plan = CurrentPlan::new(Plan { topology: Arc::clone(&topology), topics: topics.clone() });
    let (rules, ends) = (plan.rules.clone(), [&topics.inputs[0], &topics.dead_letter]);
    service
        .serve(listener, Ingest::new(settings, &connection, ends, rules, IngestMetrics::new(&registry))?.routes())?;

    let board = Arc::new(Mutex::new(Board::new(&topology)));
    watch_outputs(connection.clone(), &topics, Arc::clone(&board));
    let (publisher, cluster) =
        (Publisher::new(&connection, &topics.inputs[0])?, Cluster::reach(&connection, &topology.input.group)?);
    let router = Router {
        connection,
        plan,
        instance: "demo".to_owned(),
        memory_bytes: default_size(DEFAULT_MEMORY)?,
        max_inflated_bytes: Prefetch::DEFAULT_MAX_INFLATED_BYTES,
        metrics: RouterMetrics::new(&registry),
        status: Arc::clone(&service.status),
    };
    let draw = |last| board.lock().unwrap_or_else(PoisonError::into_inner).draw(last);
    thread::scope(|scope| {
        scope.spawn(|| generate(args, &publisher, &service.status, || draw(false)));
        let routed = router.run(cluster);
        service.status.stop();
        routed
    })?;
    draw(true)
}

/// Reads the lanes back, for as long as the process lives.
fn watch_outputs(connection: Connection, topics: &Topics, board: Arc<Mutex<Board>>) {
    let partitions = topics.outputs().flat_map(|topic| Partition::all_of(&topic.name, topic.partitions));
    let ranges: Vec<_> = partitions.map(|partition| (partition, 0..i64::MAX)).collect();
    thread::spawn(move || {
        RangeReader::new(&connection, "logtriage-demo").without_deadline().read(&ranges, |index, message| {
            board
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .arrived(&ranges[index].0.topic, message.value.unwrap_or_default());
            ControlFlow::Continue(())
        })
    });
}

/// Sends traffic from when the router is ready until the duration is over, and then stops the router.
fn generate(args: &Args, publisher: &Publisher, status: &Status, draw: impl Fn() -> anyhow::Result<()>) {
    while status.readiness().is_err() && !status.is_stopping() {
        thread::sleep(TICK);
    }
    let (began, mut sent) = (Instant::now(), 0);
    let (receipt, _) = crate::kafka::Receipt::new(());
    while !status.is_stopping() && args.duration.is_none_or(|duration| began.elapsed() < duration) && draw().is_ok() {
        let due = (began.elapsed().as_secs_f64() * f64::from(args.rate)) as u64;
        (sent..due).for_each(|_| publisher.send(traffic::record().as_bytes(), &[], &receipt));
        sent = due;
        thread::sleep(TICK);
    }
    status.stop();
}
