//! `logtriage deliver`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use tracing::info;

use super::options::{KafkaOptions, LogOptions, TopologyOption, address};
use super::startup::Startup;
use crate::deliver::{Delivery, Destination, Webhook};
use crate::kafka::{Publisher, Right};
use crate::metrics::{DeliverMetrics, Registry};
use crate::service::Service;
use crate::topology::{Lane, Topology};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    topology: TopologyOption,
    /// POST JSON Lines to this URL [default: write them to stdout]
    #[arg(long, env = "LOGTRIAGE_TO", hide_env_values = true, value_name = "URL")]
    to: Option<String>,
    /// A header for each POST, beside those in LOGTRIAGE_HEADERS, which takes one a line
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// How long a POST may take
    #[arg(long, env = "LOGTRIAGE_TIMEOUT", value_name = "DURATION", default_value = "10s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Deliver at most this many records a second
    #[arg(long, env = "LOGTRIAGE_RATE", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000_000))]
    rate: Option<u32>,
    /// Deliver only these lanes
    #[arg(long, env = "LOGTRIAGE_LANES", value_name = "NAMES", value_delimiter = ',')]
    lanes: Vec<String>,
    /// Each lane is read in the group GROUP.LANE [default: the topology's group, then -deliver]
    #[arg(long, env = "LOGTRIAGE_GROUP")]
    group: Option<String>,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, env = "LOGTRIAGE_METRICS_ADDR", value_name = "ADDRESS", value_parser = address)]
    metrics_addr: Option<SocketAddr>,
    #[command(flatten)]
    kafka: KafkaOptions,
    #[command(flatten)]
    startup: Startup,
    #[command(flatten)]
    logging: LogOptions,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    args.logging.start();
    let topology = args.topology.load()?;
    let lanes = chosen_lanes(&topology, &args.lanes)?;
    let connection = args.kafka.connection()?;
    let group = args.group.clone().unwrap_or_else(|| format!("{}-deliver", topology.input.group));
    let (service, registry) = (Service::start()?, Registry::new(&topology));
    let metrics = DeliverMetrics::new(&registry, &group);
    if let Some(address) = args.metrics_addr {
        info!("metrics are on http://{}/metrics", service.serve_metrics(address, registry)?);
    }

    let topics: Vec<_> = lanes.iter().map(|&(_, topic)| topic).collect();
    let prepared = args.startup.prepare(&connection, &group, &service.status, |cluster| cluster.topics(&topics))?;
    let Some((cluster, _)) = prepared else { return Ok(()) };
    let names = lanes.iter().map(|(lane, _)| lane.name.as_str()).collect::<Vec<_>>().join(", ");
    let destination = if let Some(url) = &args.to {
        let dead_letters = || {
            let topic = &topology.dead_letter;
            ensure!(
                !cluster.lacks_right(topic, Right::Write),
                "this principal needs Write on the topic `{topic}`; grant it"
            );
            Publisher::new(&connection, &cluster.topics(&[topic])?[0])
        };
        // Not left to clap, where --header would replace the variable, and the secrets in it.
        let headers = [&[std::env::var("LOGTRIAGE_HEADERS").unwrap_or_default()], &args.headers[..]].concat();
        let webhook = Webhook::new(url, &headers, args.timeout, dead_letters)?;
        info!("delivering {names} to {}, in the groups `{group}.*`", webhook.host());
        Destination::webhook(webhook, service.runtime.handle().clone())
    } else {
        info!("delivering {names} to stdout, in the groups `{group}.*`");
        Destination::stdout()
    };
    drop(cluster);
    let status = Arc::clone(&service.status);
    Delivery {
        connection: &connection,
        topology: &topology,
        lanes,
        group,
        records_per_second: args.rate,
        metrics,
        status,
    }
    .run(&destination)
}

/// In the topology's order, whatever the order of `names`.
fn chosen_lanes<'t>(topology: &'t Topology, names: &[String]) -> anyhow::Result<Vec<(&'t Lane, &'t str)>> {
    let all = || topology.lanes.iter().filter_map(|lane| Some((lane, lane.topic.as_deref()?)));
    let is_named = |lane: &Lane, name: &String| lane.name.eq_ignore_ascii_case(name.trim());
    if let Some(unknown) = names.iter().find(|name| !all().any(|(lane, _)| is_named(lane, name))) {
        let known = all().map(|(lane, _)| lane.name.as_str()).collect::<Vec<_>>().join(", ");
        bail!("--lanes names `{unknown}`, but the lanes with a topic are: {known}");
    }
    Ok(all().filter(|(lane, _)| names.is_empty() || names.iter().any(|name| is_named(lane, name))).collect())
}
