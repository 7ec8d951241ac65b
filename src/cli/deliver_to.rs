//! The options of `logtriage deliver --to`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::{BoolishValueParser, RangedU64ValueParser};

use super::options::size;
use crate::deliver::{Endpoint, EndpointSettings, Format, Limits, Template};
use crate::kafka::Publisher;
use crate::topology::{Topology, read_text};

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatName {
    /// JSON Lines, for ClickHouse, VictoriaLogs or Vector
    Jsonl,
    /// OTLP/HTTP protobuf, for the OpenTelemetry Collector, Loki and most vendors
    Otlp,
    /// _bulk, for OpenSearch or Elasticsearch
    Bulk,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Endpoint")]
pub struct EndpointOptions {
    /// POST the records to this URL [default: write JSON Lines to stdout]
    #[arg(long, env = "LOGTRIAGE_TO", hide_env_values = true, value_name = "URL")]
    to: Option<String>,
    /// The body of each POST [default: jsonl]
    #[arg(long, env = "LOGTRIAGE_FORMAT", requires = "to", ignore_case = true)]
    format: Option<FormatName>,
    /// Write the body by this minijinja template, such as those in templates/
    #[arg(long, env = "LOGTRIAGE_TEMPLATE", value_name = "FILE", requires = "to", conflicts_with = "format")]
    template: Option<PathBuf>,
    /// A header for each POST, beside those in LOGTRIAGE_HEADERS, which takes one a line
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// Compress each body
    #[arg(long, env = "LOGTRIAGE_GZIP", value_parser = BoolishValueParser::new())]
    gzip: bool,
    /// How many POSTs may be under way; the top lane always has one of them
    #[arg(long, env = "LOGTRIAGE_CONCURRENCY", value_name = "N", default_value = "8", value_parser = RangedU64ValueParser::<usize>::new().range(1..=256))]
    concurrency: usize,
    /// The most records in one POST
    #[arg(long, env = "LOGTRIAGE_MAX_RECORDS", value_name = "N", default_value = "1000", value_parser = RangedU64ValueParser::<usize>::new().range(1..=10_000))]
    max_records: usize,
    /// The most that the records of one POST may take as JSON, unless there is only one
    #[arg(long, env = "LOGTRIAGE_MAX_BYTES", value_name = "SIZE", default_value = "4MiB", value_parser = size::<1, 8>)]
    max_bytes: usize,
    /// How long a POST may take
    #[arg(long, env = "LOGTRIAGE_TIMEOUT", value_name = "DURATION", default_value = "10s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Also trust the certificate authorities in this PEM file
    #[arg(long, env = "LOGTRIAGE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Present this PEM certificate to the endpoint
    #[arg(long, env = "LOGTRIAGE_CLIENT_CERT", value_name = "FILE", requires = "client_key")]
    client_cert: Option<PathBuf>,
    /// The certificate's key, as PKCS #8 PEM
    #[arg(long, env = "LOGTRIAGE_CLIENT_KEY", value_name = "FILE", requires = "client_cert")]
    client_key: Option<PathBuf>,
}

impl EndpointOptions {
    /// It needs no Kafka, so a mistake in a template shows at once.
    pub fn format(&self, topology: &Arc<Topology>) -> anyhow::Result<Format> {
        Ok(match (&self.template, self.format) {
            (Some(path), _) => {
                let variable = |name: &str| std::env::var(name).ok();
                Format::Template(Template::parse(&path.display().to_string(), &read_text(path)?, variable)?.into())
            }
            (_, None | Some(FormatName::Jsonl)) => Format::JsonLines,
            (_, Some(FormatName::Otlp)) => Format::Otlp(Arc::clone(topology)),
            (_, Some(FormatName::Bulk)) => Format::Bulk,
        })
    }

    /// `None` means stdout.
    pub fn open(
        &self,
        format: Format,
        dead_letters: impl FnOnce() -> anyhow::Result<Publisher>,
    ) -> anyhow::Result<Option<(Endpoint, Limits)>> {
        let Some(url) = &self.to else { return Ok(None) };
        let room = if let Format::Template(template) = &format { template.max_records() } else { None };
        let max_records = self.max_records.min(room.unwrap_or(usize::MAX));
        // Not left to clap, where --header would replace the variable, and the secrets in it.
        let headers = [&[std::env::var("LOGTRIAGE_HEADERS").unwrap_or_default()], &self.headers[..]].concat();
        let settings = EndpointSettings {
            url,
            headers: &headers,
            format,
            gzip: self.gzip,
            timeout: self.timeout,
            ca_file: self.ca_file.as_deref(),
            client_files: self.client_cert.as_deref().zip(self.client_key.as_deref()),
        };
        let limits = Limits { concurrency: self.concurrency, max_records, max_bytes: self.max_bytes };
        Ok(Some((settings.open(dead_letters)?, limits)))
    }
}
