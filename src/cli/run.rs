//! `logtriage run`.

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use anyhow::ensure;
use clap::builder::BoolishValueParser;
use tracing::info;

use super::instance;
use super::options::{KafkaOptions, LogOptions, TopologyOption, address, size};
use super::startup::Startup;
use crate::ingest::{self, Ingest};
use crate::kafka::Right;
use crate::metrics::{IngestMetrics, Registry, RouterMetrics};
use crate::router::{Creation, CurrentPlan, Plan, Preflight, Reloads, Router, RulesFile};
use crate::service::{Service, listen};
use crate::topology::Topology;

pub const DEFAULT_MEMORY: &str = "128MiB";
pub const DEFAULT_MAX_BODY: &str = "16MiB";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    topology: TopologyOption,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, env = "LOGTRIAGE_METRICS_ADDR", value_name = "ADDRESS", default_value = "127.0.0.1:9464", value_parser = address)]
    metrics_addr: SocketAddr,
    /// A name that no other replica has, and that survives a restart [default: host name and metrics port]
    #[arg(long, env = "LOGTRIAGE_INSTANCE", value_name = "NAME", value_parser = instance::parse)]
    instance: Option<String>,
    /// The memory for records that are being routed; the rest of the process, and ingest, come on top
    #[arg(long, env = "LOGTRIAGE_MEMORY", value_name = "SIZE", default_value = DEFAULT_MEMORY, value_parser = size::<{ 16 << 10 }, 4096>)]
    memory: usize,
    /// The most that one zstd batch of the input may inflate to, on top of --memory; past it, its partition pauses
    #[arg(long, env = "LOGTRIAGE_MAX_INFLATED", value_name = "SIZE", default_value = "1536MiB", value_parser = size::<{ 32 << 10 }, 2047>)]
    max_inflated: usize,
    /// Make the topics that do not exist
    #[arg(long, env = "LOGTRIAGE_CREATE_TOPICS", value_parser = BoolishValueParser::new())]
    create_topics: bool,
    /// Partitions of the topics that are made [default: 6 for an input; for a lane, as many as the input has]
    #[arg(long, env = "LOGTRIAGE_PARTITIONS", value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..=100_000))]
    partitions: Option<i32>,
    /// Replication factor of the topics that are made [default: 3 on three brokers or more, or else the broker's]
    #[arg(long, env = "LOGTRIAGE_REPLICATION", value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..=100))]
    replication: Option<i32>,
    #[command(flatten)]
    kafka: KafkaOptions,
    #[command(flatten)]
    startup: Startup,
    #[command(flatten)]
    ingest: IngestOptions,
    #[command(flatten)]
    logging: LogOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "HTTP ingest")]
struct IngestOptions {
    /// Take POST /logs, /events and /v1/logs on this address
    #[arg(long, env = "LOGTRIAGE_INGEST_ADDR", value_name = "ADDRESS", value_parser = address)]
    ingest_addr: Option<SocketAddr>,
    /// Require one of these bearer tokens; prefer the variable, which takes one a line
    #[arg(long, env = "LOGTRIAGE_INGEST_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    ingest_token: Vec<String>,
    /// Allow an address other than loopback without a token
    #[arg(long, env = "LOGTRIAGE_INGEST_WITHOUT_TOKEN", value_parser = BoolishValueParser::new())]
    ingest_without_token: bool,
    /// The largest body, after inflating
    #[arg(long, env = "LOGTRIAGE_INGEST_MAX_BODY", value_name = "SIZE", default_value = DEFAULT_MAX_BODY, value_parser = size::<1, 512>)]
    ingest_max_body: usize,
}

impl IngestOptions {
    fn bind(&self) -> anyhow::Result<Option<(TcpListener, ingest::Settings)>> {
        let Some(address) = self.ingest_addr else { return Ok(None) };
        let lines = self.ingest_token.iter().flat_map(|tokens| tokens.lines()).map(str::trim);
        let tokens: Vec<_> = lines.filter(|token| !token.is_empty()).map(str::to_owned).collect();
        ensure!(
            tokens.is_empty() == self.ingest_token.is_empty(),
            "the ingest token is empty; give it a value, or leave it unset"
        );
        ensure!(
            !tokens.is_empty() || address.ip().is_loopback() || self.ingest_without_token,
            "anyone who can reach {address} could write logs; set LOGTRIAGE_INGEST_TOKEN, or pass --ingest-without-token"
        );
        Ok(Some((listen(address, "--ingest-addr")?, ingest::Settings { tokens, max_body_bytes: self.ingest_max_body })))
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    args.logging.start();
    let topology = args.topology.load_tested()?;
    let connection = args.kafka.connection()?;
    let ingest = args.ingest.bind()?;
    let (service, registry) = (Service::start()?, Registry::new(&topology));
    let metrics = RouterMetrics::new(&registry);
    // It is filled once Kafka has answered. Until then a hangup must not end the process.
    let file = Arc::new(Mutex::new(None::<RulesFile>));
    let watched = Arc::clone(&file);
    service.on_tick_or_hangup(move |forced| {
        watched.lock().iter_mut().flat_map(|file| file.as_mut()).for_each(|file| file.look(forced))
    })?;
    let metrics_addr = service.serve_metrics(args.metrics_addr, registry.clone())?;
    let instance = args.instance.clone().unwrap_or_else(|| instance::on_this_host(metrics_addr.port()));

    let creation =
        args.create_topics.then_some(Creation { partitions: args.partitions, replication: args.replication });
    let prepared = args.startup.prepare(&connection, &topology.input.group, &service.status, |cluster| {
        Preflight::run(cluster, &topology, creation)?.into_topics(cluster, topology.input.start)
    })?;
    let Some((cluster, topics)) = prepared else { return Ok(()) };
    info!("logtriage {} is `{instance}`, with metrics on http://{metrics_addr}/metrics", env!("CARGO_PKG_VERSION"));
    announce(&topology);
    let plan = CurrentPlan::new(Plan { topology, topics: topics.clone() });
    if let (Some(path), Ok(mut file)) = (args.topology.path.clone(), file.lock()) {
        let reloads = Reloads { connection: connection.clone(), creation, has_ingest: ingest.is_some() };
        *file = Some(RulesFile::new(path, plan.clone(), reloads, metrics.clone()));
    }
    if let Some((listener, settings)) = ingest {
        let input = &topics.inputs[0].name;
        ensure!(
            !cluster.lacks_right(input, Right::Write),
            "for ingest, this principal needs Write on the topic `{input}`; grant it"
        );
        info!("taking logs on http://{}/logs", listener.local_addr()?);
        let ends = [&topics.inputs[0], &topics.dead_letter];
        let ingest = Ingest::new(settings, &connection, ends, plan.rules.clone(), IngestMetrics::new(&registry))?;
        service.serve(listener, ingest.routes())?;
    }
    let status = Arc::clone(&service.status);
    Router {
        connection,
        plan,
        instance,
        memory_bytes: args.memory,
        max_inflated_bytes: args.max_inflated,
        metrics,
        status,
    }
    .run(cluster)?;
    service.finish();
    info!("stopped");
    Ok(())
}

fn announce(topology: &Topology) {
    info!(
        "input: {} in the group `{}`, under the rules {}",
        topology.input.topics.join(", "),
        topology.input.group,
        topology.hash
    );
    for lane in &topology.lanes {
        info!("lane {}: {}, {}", lane.name, lane.topic.as_deref().unwrap_or("dropped"), lane.batch);
    }
    topology.copies.iter().for_each(|copy| info!("copy {}: {}", copy.name, copy.topic));
    info!("dead letters: {}", topology.dead_letter);
}
