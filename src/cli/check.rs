//! `logtriage check`.

use std::fmt::Write;

use clap::builder::BoolishValueParser;
use serde_json::json;

use super::options::{JsonOption, KafkaOptions, TopologyOption};
use super::{Exit, print};
use crate::kafka::Cluster;
use crate::router::Preflight;
use crate::rules::warnings;
use crate::terminal::{Table, counted};
use crate::topology::{ALLOW, LoadError, Topology};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    topology: TopologyOption,
    /// Fail on warnings too
    #[arg(long, env = "LOGTRIAGE_STRICT", value_parser = BoolishValueParser::new())]
    strict: bool,
    #[command(flatten)]
    output: JsonOption,
    #[command(flatten)]
    kafka: KafkaOptions,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let topology = match args.topology.load_tested() {
        Ok(topology) => topology,
        Err(LoadError::Invalid(problems)) => {
            if args.output.json {
                print(format_args!("{}\n", json!({ "ok": false, "errors": problems.to_json(), "warnings": [] })))?;
            } else {
                eprintln!("{problems}\n\n{}", counted(problems.len(), "error"));
            }
            return Ok(Exit::FoundSomething);
        }
        Err(unreadable) => return Err(unreadable.into()),
    };
    let warnings = warnings(&topology);
    let preflight =
        if args.kafka.brokers.is_some() { preflight(&args.kafka, &topology)? } else { Preflight::default() };
    let warning_count = warnings.len() + preflight.warnings.len();
    let ok = preflight.errors.is_empty() && !(args.strict && warning_count > 0);

    if args.output.json {
        let entries =
            |messages: &[String]| messages.iter().map(|message| json!({ "message": message })).collect::<Vec<_>>();
        let warnings = [warnings.to_json(), entries(&preflight.warnings)].concat();
        let examples = topology.examples.len();
        let report = json!({ "ok": ok, "errors": entries(&preflight.errors), "warnings": warnings, "examples": examples, "rules_hash": topology.hash });
        print(format_args!("{report}\n"))?;
        return Ok(Exit::fine_if(ok));
    }
    if !warnings.is_empty() {
        eprintln!("{warnings}\n\nto accept a warning, end its line with `{ALLOW}`\n");
    }
    preflight.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    preflight.errors.iter().for_each(|error| eprintln!("error: {error}"));
    let mut summary = format!("{}\n{}: ", lanes(&topology), if ok { "ok" } else { "failed" });
    write!(
        summary,
        "{}, {} passed, {}",
        counted(topology.rules.len(), "rule"),
        counted(topology.examples.len(), "example"),
        counted(warning_count, "warning")
    )?;
    if args.kafka.brokers.is_some() {
        write!(summary, ", {} in the cluster", counted(preflight.errors.len(), "error"))?;
    }
    print(format_args!("{summary}; rules {}\n", topology.hash))?;
    Ok(Exit::fine_if(ok))
}

fn preflight(kafka: &KafkaOptions, topology: &Topology) -> anyhow::Result<Preflight> {
    let connection = kafka.connection()?;
    let cluster = Cluster::reach(&connection, &topology.input.group)?;
    let mut preflight = Preflight::run(&cluster, topology, None)?;
    preflight.try_group_and_transactions(&cluster, &connection, topology);
    Ok(preflight)
}

fn lanes(topology: &Topology) -> Table {
    let mut table = Table::default();
    table.row([&"lane", &"topic", &"commit", &"if"]);
    for lane in &topology.lanes {
        let condition = lane.condition.as_ref().map_or("(the rest)", |condition| &condition.text);
        table.row([
            &lane.name,
            &lane.topic.as_deref().unwrap_or("(dropped)"),
            &lane.batch,
            &crate::terminal::excerpt(condition.as_bytes(), 80),
        ]);
        topology.storm_control(lane).inspect(|control| table.row([&"", &"", &"", control]));
    }
    for copy in &topology.copies {
        let condition = copy.condition.as_ref().map_or("(all)", |condition| &condition.text);
        table.row([&copy.name, &copy.topic, &"as a copy", &crate::terminal::excerpt(condition.as_bytes(), 80)]);
    }
    table
}
