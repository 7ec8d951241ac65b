//! `logtriage deliver`.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{bail, ensure};
use tracing::info;

use super::Exit;
use super::deliver_to::EndpointOptions;
use super::instance;
use super::options::{KafkaOptions, LogOptions, TopologyOption, address};
use super::startup::Startup;
use crate::deliver::{Delivery, Destination, Redelivery, default_group};
use crate::kafka::{Publisher, Right};
use crate::metrics::{DeliverMetrics, Registry};
use crate::service::Service;
use crate::terminal::counted;
use crate::topology::{Lane, Start, Topology};

#[derive(Clone, Copy, clap::ValueEnum)]
enum StartName {
    Earliest,
    Latest,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    topology: TopologyOption,
    /// Deliver at most this many records a second
    #[arg(long, env = "LOGTRIAGE_RATE", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000_000))]
    rate: Option<u32>,
    /// Deliver only these lanes
    #[arg(long, env = "LOGTRIAGE_LANES", value_name = "NAMES", value_delimiter = ',')]
    lanes: Vec<String>,
    /// Each lane is read in the group GROUP.LANE [default: the topology's group, then -deliver]
    #[arg(long, env = "LOGTRIAGE_GROUP")]
    group: Option<String>,
    /// Where a lane starts while the group has no offsets for it
    #[arg(long, env = "LOGTRIAGE_START", default_value = "earliest", ignore_case = true)]
    start: StartName,
    /// A name that no other replica has, and that survives a restart [default: from the host's name]
    #[arg(long, env = "LOGTRIAGE_INSTANCE", value_name = "NAME", value_parser = instance::parse)]
    instance: Option<String>,
    /// In place of the lanes, deliver the records that this group's destination refused, and then stop
    #[arg(long, env = "LOGTRIAGE_REFUSED", conflicts_with = "lanes", value_parser = clap::builder::BoolishValueParser::new())]
    refused: bool,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, env = "LOGTRIAGE_METRICS_ADDR", value_name = "ADDRESS", value_parser = address)]
    metrics_addr: Option<SocketAddr>,
    #[command(flatten)]
    endpoint: EndpointOptions,
    #[command(flatten)]
    kafka: KafkaOptions,
    #[command(flatten)]
    startup: Startup,
    #[command(flatten)]
    logging: LogOptions,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    args.logging.start();
    let topology = args.topology.load()?;
    let lanes = chosen_lanes(&topology, &args.lanes)?;
    let format = args.endpoint.format(&topology)?;
    let connection = args.kafka.connection()?;
    let group = args.group.clone().unwrap_or_else(|| default_group(&topology));
    let (service, registry) = (Service::start()?, Registry::new(&topology));
    let metrics = DeliverMetrics::new(&registry, &group);
    let metrics_addr = args.metrics_addr.map(|address| service.serve_metrics(address, registry)).transpose()?;
    metrics_addr.inspect(|address| info!("metrics are on http://{address}/metrics"));
    let instance = args.instance.clone().or(metrics_addr.map(|address| instance::on_this_host(address.port())));
    let (slot, _lock) = instance.is_none().then(|| instance::in_free_slot(&group)).flatten().unzip();

    let (lanes, topics): (Vec<_>, Vec<_>) = lanes.into_iter().unzip();
    let prepared = args.startup.prepare(&connection, &group, &service.status, |cluster| cluster.topics(&topics))?;
    let Some((cluster, topics)) = prepared else { return Ok(Exit::Fine) };
    // Progress counts records, so it would mark the wrong ones once some are compacted away.
    if let Some(topic) = topics.iter().find(|topic| topic.config.as_ref().is_ok_and(|config| config.compacted)) {
        bail!("`{}` is compacted, which would lose undelivered records; set cleanup.policy=delete", topic.name);
    }
    let dead_letters = || {
        let topic = &topology.dead_letter;
        ensure!(
            !cluster.lacks_right(topic, Right::Write),
            "this principal needs Write on the topic `{topic}`; grant it"
        );
        Publisher::new(&connection, &cluster.topics(&[topic])?[0])
    };
    let (target, destination) = match args.endpoint.open(format, dead_letters)? {
        Some((endpoint, limits)) => {
            (endpoint.origin(), Destination::endpoint(endpoint, limits, service.runtime.handle().clone()))
        }
        None => ("stdout".to_owned(), Destination::stdout()?),
    };
    if args.refused {
        let (connection, dead_letters, group) = (&connection, &topology.dead_letter, &group);
        let (destination, status) = (&destination, &service.status);
        let counts =
            Redelivery { connection, dead_letters, group, destination, records_per_second: args.rate, status }.run()?;
        info!(
            "delivered {} to {target}; {} refused again, {} cut",
            counted(counts.delivered, "record"),
            counts.refused,
            counts.cut
        );
        return Ok(Exit::fine_if(counts.refused + counts.cut == 0));
    }
    let names = lanes.iter().map(|lane| lane.name.as_str()).collect::<Vec<_>>().join(", ");
    info!("delivering {names} to {target}, in the groups `{group}.*`");
    let delivery = Delivery {
        connection: &connection,
        topology: &topology,
        lanes: lanes.into_iter().zip(topics).collect(),
        group,
        instance: instance.or(slot),
        start: if let StartName::Latest = args.start { Start::Latest } else { Start::Earliest },
        records_per_second: args.rate,
        metrics,
        status: Arc::clone(&service.status),
    };
    delivery.run(cluster, &destination).map(|()| Exit::Fine)
}

/// In the topology's order, whatever the order of `names`.
fn chosen_lanes<'t>(topology: &'t Topology, names: &[String]) -> anyhow::Result<Vec<(&'t Lane, &'t str)>> {
    let all = || topology.lane_topics();
    let is_named = |lane: &Lane, name: &String| lane.name.eq_ignore_ascii_case(name.trim());
    if let Some(unknown) = names.iter().find(|name| !all().any(|(lane, _)| is_named(lane, name))) {
        let known = all().map(|(lane, _)| lane.name.as_str()).collect::<Vec<_>>().join(", ");
        bail!("--lanes names `{unknown}`, but the lanes with a topic are: {known}");
    }
    Ok(all().filter(|(lane, _)| names.is_empty() || names.iter().any(|name| is_named(lane, name))).collect())
}
