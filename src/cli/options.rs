//! Options that several commands share.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use chrono::{DateTime, TimeDelta, Utc};
use clap::builder::BoolishValueParser;

use crate::kafka::{Connection, Window};
use crate::rules::run_examples;
use crate::service::{LogFormat, start_logging};
use crate::topology::{LoadError, Topology};

#[derive(clap::Args)]
pub struct TopologyOption {
    /// The topology file [default: the built-in copy of topology/default.yaml]
    #[arg(short = 't', long = "topology", env = "LOGTRIAGE_TOPOLOGY", value_name = "FILE")]
    pub path: Option<PathBuf>,
}

impl TopologyOption {
    pub fn load(&self) -> Result<Arc<Topology>, LoadError> {
        self.path.as_deref().map_or_else(|| Ok(Topology::builtin()), Topology::load).map(Arc::new)
    }

    /// Also runs the topology's examples.
    pub fn load_tested(&self) -> Result<Arc<Topology>, LoadError> {
        let topology = self.load()?;
        run_examples(&topology)?;
        Ok(topology)
    }
}

#[derive(clap::Args)]
pub struct JsonOption {
    /// Report as JSON, for scripts
    #[arg(long, env = "LOGTRIAGE_JSON", value_parser = BoolishValueParser::new())]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct WindowOptions {
    /// Only input from this time on, by its Kafka timestamp: an age such as 10m, or a time such as 2026-03-14T09:00:00Z
    #[arg(long, env = "LOGTRIAGE_SINCE", value_name = "TIME", value_parser = time_ms)]
    pub since: Option<i64>,
    /// Only input before this time
    #[arg(long, env = "LOGTRIAGE_UNTIL", value_name = "TIME", value_parser = time_ms)]
    pub until: Option<i64>,
}

impl WindowOptions {
    pub fn window(&self) -> anyhow::Result<Window> {
        anyhow::ensure!(
            self.until.is_none() || self.since < self.until,
            "--since must be earlier than --until, as in --since 2h --until 1h"
        );
        Ok(Window { since_ms: self.since, until_ms: self.until })
    }
}

pub fn time_ms(text: &str) -> Result<i64, &'static str> {
    // humantime reads a capital M as months, which nobody means here.
    let age = humantime::parse_duration(&text.to_lowercase()).ok().and_then(|age| TimeDelta::from_std(age).ok());
    let time = age.and_then(|age| Utc::now().checked_sub_signed(age)).or_else(|| text.parse::<DateTime<Utc>>().ok());
    Ok(time
        .ok_or("expected an age such as 10m, or a time with its offset, such as 2026-03-14T09:00:00Z")?
        .timestamp_millis())
}

#[derive(clap::Args)]
pub struct AlsoOption {
    /// The topic of a lane that the topology no longer has
    #[arg(long = "also", env = "LOGTRIAGE_ALSO", value_name = "TOPIC", value_delimiter = ',')]
    pub topics: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Kafka")]
pub struct KafkaOptions {
    /// Bootstrap brokers, as host:port with commas between; KAFKA_BROKERS works too
    #[arg(short, long, env = "LOGTRIAGE_BROKERS", value_name = "LIST")]
    pub brokers: Option<String>,
    /// A file of librdkafka properties, one name=value a line
    #[arg(short = 'F', long, env = "LOGTRIAGE_PROPERTIES_FILE", value_name = "FILE")]
    properties_file: Option<PathBuf>,
    /// A librdkafka property, which wins over -F and over LOGTRIAGE_PROPERTIES, which takes one a line
    #[arg(short = 'X', long = "property", value_name = "NAME=VALUE")]
    properties: Vec<String>,
}

impl KafkaOptions {
    pub fn connection(&self) -> anyhow::Result<Connection> {
        let brokers =
            self.brokers.clone().or_else(|| std::env::var("KAFKA_BROKERS").ok()).filter(|list| !list.trim().is_empty());
        let brokers = brokers
            .context("no brokers are named; pass --brokers or set KAFKA_BROKERS (`logtriage demo` needs none)")?;
        let mut connection = Connection::new(&brokers);
        if let Some(path) = &self.properties_file {
            let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            connection.add_properties(&path.display().to_string(), &encoding_rs::UTF_8.decode(&bytes).0)?;
        }
        // Not left to clap, where -X would replace the variable, and the secrets in it.
        connection
            .add_properties("LOGTRIAGE_PROPERTIES", &std::env::var("LOGTRIAGE_PROPERTIES").unwrap_or_default())?;
        connection.add_properties("-X", &self.properties.join("\n"))?;
        connection.logged_in()
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct LogOptions {
    /// How logs are written to stderr
    #[arg(long, env = "LOGTRIAGE_LOG_FORMAT", value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
    /// error, warn, info or debug
    #[arg(long, env = "LOGTRIAGE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

impl LogOptions {
    pub fn start(&self) {
        start_logging(self.log_format, self.log_level);
    }
}

/// Parses a size such as `16MiB`, within the given number of KiB and MiB.
pub fn size<const MIN_KIB: u64, const MAX_MIB: u64>(text: &str) -> Result<usize, String> {
    let (min, max) = (bytesize::ByteSize::kib(MIN_KIB), bytesize::ByteSize::mib(MAX_MIB));
    match text.parse::<bytesize::ByteSize>() {
        Ok(size) if (min..=max).contains(&size) => Ok(size.as_u64() as usize),
        _ => Err(format!("expected a size from {min} to {max}, such as 64MiB")),
    }
}

/// A spinner on stderr, shown only on a terminal.
pub fn progress(template: &str) -> indicatif::ProgressBar {
    let style = indicatif::ProgressStyle::with_template(template)
        .unwrap_or_else(|_| indicatif::ProgressStyle::default_spinner());
    indicatif::ProgressBar::no_length().with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}

pub fn record_progress() -> indicatif::ProgressBar {
    progress("{msg} {wide_bar} {human_pos}/{human_len}, {eta} left")
}

/// Parses `host:port`.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let addresses = text.to_socket_addrs().into_iter().flatten();
    addresses
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or("expected an address and a port, such as 127.0.0.1:9464 or 0.0.0.0:9464")
}
