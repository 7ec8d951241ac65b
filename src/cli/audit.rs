//! `logtriage audit`.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use serde_json::json;

use super::Verdict;
use super::options::{JsonOption, KafkaOptions, TopologyOption, progress};
use crate::audit::{Audit, Ledger, RecordSet, Run};
use crate::terminal::Table;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    topology: TopologyOption,
    #[command(flatten)]
    output: JsonOption,
    #[command(flatten)]
    kafka: KafkaOptions,
}

type Finding = (&'static str, fn(&Ledger) -> &RecordSet);
const FINDINGS: [Finding; 2] = [("missing", |ledger| &ledger.missing), ("doubled", |ledger| &ledger.doubled)];

pub fn run(args: &Args) -> anyhow::Result<Verdict> {
    let topology = args.topology.load()?;
    let ledgers =
        Audit::new(&args.kafka.connection()?, Arc::clone(&topology), progress("{spinner} {msg}: {human_pos} records"))?
            .run()?;
    let total = |count: fn(&Ledger) -> u64| ledgers.iter().map(count).sum::<u64>();
    let (present, dropped, unchecked) =
        (total(|ledger| ledger.present), total(|ledger| ledger.dropped), total(|ledger| ledger.unchecked));
    let (missing, doubled) = (total(|ledger| ledger.missing.len()), total(|ledger| ledger.doubled.len()));
    let ok = missing + doubled == 0;
    let findings = FINDINGS.iter().flat_map(|&(kind, offsets)| {
        ledgers.iter().flat_map(move |ledger| offsets(ledger).runs().map(move |run| (kind, &ledger.partition, run)))
    });

    let mut out = BufWriter::new(io::stdout().lock());
    if args.output.json {
        for (kind, partition, Run { offsets, indices }) in findings {
            let mut finding = json!({ "finding": kind, "topic": partition.topic, "partition": partition.index, "first": offsets.start(), "last": offsets.end() });
            if let Some(indices) = indices {
                (finding["first_index"], finding["last_index"]) = (json!(indices.start()), json!(indices.end()));
            }
            writeln!(out, "{finding}")?;
        }
        writeln!(
            out,
            "{}",
            json!({ "ok": ok, "present": present, "dropped": dropped, "unchecked": unchecked, "missing": missing, "doubled": doubled })
        )?;
    } else {
        for (kind, partition, Run { offsets, indices }) in findings {
            let batch = indices.as_ref().map(|_| format!("{}/", offsets.start())).unwrap_or_default();
            let run = indices.unwrap_or(offsets);
            let last = if run.start() == run.end() { String::new() } else { format!(" to {}", run.end()) };
            writeln!(out, "{kind} {partition}/{batch}{}{last}", run.start())?;
        }
        let mut table = Table::default();
        table.row([&"input records", &"count", &""]);
        table.row([&"present", &present, &"in a lane, or a dead letter"]);
        table.row([
            &"dropped",
            &dropped,
            &"by the given topology; if the rules have changed, this can mislead either way",
        ]);
        table.row([
            &"unchecked",
            &unchecked,
            &"retention has removed the input or may have removed the output, or 0.1.0 may have dropped the batch",
        ]);
        table.row([&"missing", &missing]);
        table.row([&"doubled", &doubled]);
        writeln!(
            out,
            "{}{table}\n{}",
            if ok { "" } else { "\n" },
            if ok { "ok: nothing is missing or doubled" } else { "failed" }
        )?;
    }
    out.flush()?;
    Ok(Verdict::fine_if(ok))
}
