//! `logtriage classify`.

pub(super) mod input;
pub(super) mod live;
mod moves;
mod summary;
mod unknown;

use std::io::{self, IsTerminal, Write};
use std::mem;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::ensure;
use chrono::Utc;
use clap::builder::BoolishValueParser;

use super::options::{JsonOption, KafkaOptions, TopologyOption, WindowOptions};
use super::{Exit, on_interrupt, print};
use crate::record::dead_letter::DeadReason;
use crate::record::{Payload, json, splice};
use crate::rules::Classifier;
use crate::topology::Topology;
use input::Event;
use moves::Moves;
use summary::Summary;

/// Output is written at this size, even in the middle of a batch.
const OUTPUT_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// JSON Lines, a JSON array, pretty-printed objects, plain text or OTLP protobuf [default: stdin]
    files: Vec<PathBuf>,
    #[command(flatten)]
    topology: TopologyOption,
    /// Count by lane, severity and rule case, and show the fields that no record has and the records with no level
    #[arg(long, env = "LOGTRIAGE_SUMMARY", value_parser = BoolishValueParser::new())]
    summary: bool,
    /// Show the records that this older topology would give another lane; exits with 1 if there are any
    #[arg(long, env = "LOGTRIAGE_AGAINST", value_name = "OLD.yaml")]
    against: Option<PathBuf>,
    /// Add to the summary who sends the most, by a field, any path, or `fingerprint`
    #[arg(long, env = "LOGTRIAGE_BY", value_name = "FIELD")]
    by: Option<String>,
    #[command(flatten)]
    window: WindowOptions,
    #[command(flatten)]
    output: JsonOption,
    #[command(flatten)]
    kafka: KafkaOptions,
}

/// What `--summary` and `--against` have found so far.
struct Report {
    summary: Option<Summary>,
    moves: Option<Moves>,
    as_json: bool,
}

impl Report {
    fn print(&mut self) -> anyhow::Result<()> {
        self.summary.iter_mut().for_each(Summary::rank_senders);
        if !self.as_json {
            let parts = self.summary.iter().map(Summary::to_string).chain(self.moves.iter().map(Moves::to_string));
            return print(parts.collect::<Vec<_>>().join("\n"));
        }
        let parts = self.summary.iter().map(Summary::to_json).chain(self.moves.iter().map(Moves::to_json));
        let report: serde_json::Map<_, _> = parts.filter_map(|part| part.as_object().cloned()).flatten().collect();
        print(format_args!("{}\n", serde_json::Value::Object(report)))
    }
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let topology = args.topology.load()?;
    let mut classifier = Classifier::new(Arc::clone(&topology));
    let moves =
        args.against.as_deref().map(Topology::load).transpose()?.map(|old| Moves::new(old, Arc::clone(&topology)));
    let summary = (args.summary || args.by.is_some()).then(|| Summary::new(Arc::clone(&topology), args.by.as_deref()));
    if summary.is_none() && moves.is_none() {
        return annotate(args, &topology, &mut classifier).map(|()| Exit::Fine);
    }

    let report = Arc::new(Mutex::new(Some(Report { summary, moves, as_json: args.output.json })));
    let lock = |report| Mutex::lock(report).unwrap_or_else(PoisonError::into_inner);
    let so_far = Arc::clone(&report);
    // A stream has no end, so Ctrl-C is how its report is asked for.
    on_interrupt(move || so_far.lock().ok().and_then(|mut it| it.take()).map_or(Ok(()), |mut report| report.print()))?;
    let now = Utc::now();
    for_each_value(args, &topology, true, |event| {
        if let (Event::Record(value), Some(Report { summary, moves, .. })) = (event, &mut *lock(&*report)) {
            classifier.classify_each(&value, now, |each| {
                summary.iter_mut().for_each(|summary| summary.count(&each));
                moves.iter_mut().for_each(|moves| moves.compare(&each.record, each.decision.as_ref().ok(), now));
            });
        }
        Ok(())
    })?;
    // Locked first, as the other thread does, which may be printing the report.
    let _stdout = io::stdout().lock();
    let Some(mut report) = lock(&*report).take() else { return Ok(Exit::Fine) };
    report.print()?;
    Ok(Exit::fine_if(report.moves.is_none_or(|moves| moves.moved() == 0)))
}

fn for_each_value(
    args: &Args,
    topology: &Topology,
    show_progress: bool,
    mut handle: impl FnMut(Event<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    if args.window.since.is_none() {
        let wants_kafka = args.kafka.brokers.is_some() && args.files.is_empty() && io::stdin().is_terminal();
        ensure!(
            !wants_kafka && args.window.until.is_none(),
            "to read the input topics, pass --since, as in --since 10m"
        );
        return input::for_each_record(&args.files, show_progress, handle);
    }
    ensure!(args.files.is_empty(), "--since reads the input topics, so it takes no files");
    let (connection, window) = (args.kafka.connection()?, args.window.window()?);
    live::for_each_value(&connection, topology, window, show_progress, |value| handle(Event::Record(*value)))?;
    handle(Event::Pause)
}

fn annotate(args: &Args, topology: &Topology, classifier: &mut Classifier) -> anyhow::Result<()> {
    let (mut stdout, mut now) = (io::stdout().lock(), Utc::now());
    let (mut object, mut lines) = (Vec::new(), Vec::new());
    for_each_value(args, topology, !stdout.is_terminal(), |event| {
        let Event::Record(value) = event else {
            stdout.write_all(&lines)?;
            lines.clear();
            now = Utc::now();
            return Ok(());
        };
        let mut written = Ok(());
        classifier.classify_each(&value, now, |classified| {
            object.clear();
            match classified.decision {
                Ok(mut decision) => decision.write(&mut object),
                Err(reason) => {
                    splice::open_raw(Payload::NotUtf8(value.value.unwrap_or_default()), &mut object);
                    object.extend(format!(r#","dead_letter":"{}"}}"#, DeadReason::from(reason).as_str()).bytes());
                }
            }
            json::write_line(&mut lines, &object);
            if lines.len() > OUTPUT_BYTES {
                written = mem::replace(&mut written, Ok(())).and_then(|()| stdout.write_all(&lines));
                lines.clear();
            }
        });
        Ok(written?)
    })
}
