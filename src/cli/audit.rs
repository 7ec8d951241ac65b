//! `logtriage audit`.

use std::io::{self, BufWriter, Write};

use serde_json::json;

use super::Exit;
use super::options::{AlsoOption, JsonOption, KafkaOptions, TopologyOption, WindowOptions, record_progress};
use crate::audit::{Audit, Ledger, Purpose, RecordSet, Run};
use crate::terminal::Table;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    topology: TopologyOption,
    #[command(flatten)]
    window: WindowOptions,
    #[command(flatten)]
    also: AlsoOption,
    #[command(flatten)]
    output: JsonOption,
    #[command(flatten)]
    kafka: KafkaOptions,
}

type Finding = (&'static str, fn(&Ledger) -> &RecordSet);
const FINDINGS: [Finding; 2] = [("missing", |ledger| &ledger.missing), ("doubled", |ledger| &ledger.doubled)];

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let topology = args.topology.load()?;
    let (connection, window, also) = (&args.kafka.connection()?, args.window.window()?, &args.also.topics);
    let audit = Audit {
        connection,
        topology: &topology,
        purpose: Purpose::Audit,
        window,
        also,
        whole_since_ms: None,
        progress: record_progress(),
    };
    let accounts = audit.run(&mut |_, _, _| Ok(()))?.accounts;
    let copy_names = || topology.copies.iter().map(|copy| Some(copy.name.as_str()));
    let ledgers: Vec<_> =
        accounts.iter().flat_map(|it| [(None, &it.lanes)].into_iter().chain(copy_names().zip(&it.copies))).collect();
    let total = |count: fn(&Ledger) -> u64| accounts.iter().map(|account| count(&account.lanes)).sum::<u64>();
    let (present, dropped, unchecked) =
        (total(|ledger| ledger.present), total(|ledger| ledger.dropped), total(|ledger| ledger.unchecked));
    let copied: u64 = accounts.iter().flat_map(|account| &account.copies).map(|ledger| ledger.present).sum();
    let [missing, doubled] = FINDINGS.map(|(_, set)| ledgers.iter().map(|(_, ledger)| set(ledger).len()).sum::<u64>());
    let ok = missing + doubled == 0;
    let findings = FINDINGS.iter().flat_map(|&(kind, offsets)| {
        ledgers.iter().flat_map(move |&(copy, ledger)| {
            offsets(ledger).runs().map(move |run| (kind, copy, &ledger.partition, run))
        })
    });

    let mut out = BufWriter::new(io::stdout().lock());
    if args.output.json {
        for (kind, copy, partition, Run { offsets, indices }) in findings {
            let mut finding = json!({ "finding": kind, "topic": partition.topic, "partition": partition.index, "first": offsets.start(), "last": offsets.end() });
            if let Some(indices) = indices {
                (finding["first_index"], finding["last_index"]) = (json!(indices.start()), json!(indices.end()));
            }
            if let Some(copy) = copy {
                finding["copy"] = json!(copy);
            }
            writeln!(out, "{finding}")?;
        }
        let mut totals = json!({ "ok": ok, "present": present, "dropped": dropped, "unchecked": unchecked, "missing": missing, "doubled": doubled });
        if !topology.copies.is_empty() {
            totals["copied"] = json!(copied);
        }
        writeln!(out, "{totals}")?;
    } else {
        for (kind, copy, partition, Run { offsets, indices }) in findings {
            let batch = indices.as_ref().map_or_default(|_| format!("{}/", offsets.start()));
            let run = indices.unwrap_or(offsets);
            let last = if run.start() == run.end() { String::new() } else { format!(" to {}", run.end()) };
            let copy = copy.map_or_default(|name| format!(", in the copy `{name}`"));
            writeln!(out, "{kind} {partition}/{batch}{}{last}{copy}", run.start())?;
        }
        let mut table = Table::default();
        table.row([&"input records", &"count", &""]);
        table.row([&"present", &present, &"in a lane, or a dead letter"]);
        table.row([
            &"dropped",
            &dropped,
            &"by the given topology, or its samples; if the rules have changed, this can mislead either way",
        ]);
        table.row([
            &"unchecked",
            &unchecked,
            &"retention has removed the input or may have removed the output, or 0.1.0 may have dropped the batch",
        ]);
        if !topology.copies.is_empty() {
            table.row([&"copied", &copied, &"in a copy besides"]);
        }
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
    Ok(Exit::fine_if(ok))
}
