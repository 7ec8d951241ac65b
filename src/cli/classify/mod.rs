//! `logtriage classify`.

pub(super) mod input;
mod moves;
mod summary;
mod unknown;

use std::io::{self, IsTerminal, Write};
use std::mem;
use std::path::PathBuf;
use std::sync::Arc;

use chrono::Utc;
use clap::builder::BoolishValueParser;

use super::options::{JsonOption, TopologyOption};
use super::{Verdict, print};
use crate::record::dead_letter::DeadReason;
use crate::record::{Payload, Record, json, splice};
use crate::rules::{Classified, Classifier};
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
    #[command(flatten)]
    output: JsonOption,
}

pub fn run(args: &Args) -> anyhow::Result<Verdict> {
    let topology = args.topology.load()?;
    let mut classifier = Classifier::new(Arc::clone(&topology));
    let mut moves = args.against.as_deref().map(Topology::load).transpose()?.map(|old| Moves::new(old, &topology));
    let mut summary = args.summary.then(|| Summary::new(&topology));
    if summary.is_none() && moves.is_none() {
        return annotate(&args.files, &mut classifier).map(|()| Verdict::Fine);
    }

    let now = Utc::now();
    input::for_each_record(&args.files, true, |event| {
        let Some(record) = event.record().map(Record::new) else { return Ok(()) };
        classifier.classify_each(&record, now, |Classified { record, decision, .. }| {
            summary.iter_mut().for_each(|summary| summary.count(decision.as_ref().ok()));
            moves.iter_mut().for_each(|moves| moves.compare(&record, decision.as_ref().ok(), now));
        });
        Ok(())
    })?;
    if args.output.json {
        let parts = summary.iter().map(Summary::to_json).chain(moves.iter().map(Moves::to_json));
        let report: serde_json::Map<_, _> = parts.filter_map(|part| part.as_object().cloned()).flatten().collect();
        print(format_args!("{}\n", serde_json::Value::Object(report)))?;
    } else {
        print(
            summary
                .iter()
                .map(Summary::to_string)
                .chain(moves.iter().map(Moves::to_string))
                .collect::<Vec<_>>()
                .join("\n"),
        )?;
    }
    Ok(Verdict::fine_if(moves.is_none_or(|moves| moves.moved() == 0)))
}

fn annotate(files: &[PathBuf], classifier: &mut Classifier) -> anyhow::Result<()> {
    let (mut stdout, mut now) = (io::stdout().lock(), Utc::now());
    let (mut object, mut lines) = (Vec::new(), Vec::new());
    input::for_each_record(files, !stdout.is_terminal(), |event| {
        let Event::Record(value) = event else {
            stdout.write_all(&lines)?;
            lines.clear();
            now = Utc::now();
            return Ok(());
        };
        let mut written = Ok(());
        classifier.classify_each(&Record::new(value), now, |classified| {
            object.clear();
            match classified.decision {
                Ok(mut decision) => decision.write(&mut object),
                Err(reason) => {
                    splice::open_raw(Payload::NotUtf8(value), &mut object);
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
