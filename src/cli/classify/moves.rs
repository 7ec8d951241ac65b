//! `classify --against`: the records whose lane a change of rules would change.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::record::Record;
use crate::rules::{Classifier, Decision};
use crate::terminal::{Table, counted, excerpt};
use crate::topology::{Lane, Topology};

const SAMPLES_PER_MOVE: usize = 3;
const SAMPLE_BYTES: usize = 4096;

#[derive(Default)]
struct Move {
    records: u64,
    samples: Vec<Vec<u8>>,
}

pub struct Moves {
    old: Classifier,
    new: Arc<Topology>,
    records: u64,
    /// By the old lane and the new.
    moves: BTreeMap<(usize, usize), Move>,
}

impl Moves {
    pub fn new(old: Topology, new: Arc<Topology>) -> Self {
        Self { old: Classifier::new(old), new, records: 0, moves: BTreeMap::new() }
    }

    /// `new` is `None` for a dead letter, which is one under any rules.
    pub fn compare(&mut self, record: &Record<'_>, new: Option<&Decision<'_>>, now: DateTime<Utc>) {
        self.records += 1;
        let (Some(new), Ok(old)) = (new, self.old.classify(record, now)) else { return };
        if old.lane() != new.lane() || old.topic() != new.topic() {
            let found = self.moves.entry((old.facts.scoring.lane, new.facts.scoring.lane)).or_default();
            found.records += 1;
            if found.samples.len() < SAMPLES_PER_MOVE {
                found.samples.push(new.payload.bytes().iter().take(SAMPLE_BYTES).copied().collect());
            }
        }
    }

    pub fn moved(&self) -> u64 {
        self.moves.values().map(|found| found.records).sum()
    }

    fn each(&self) -> impl Iterator<Item = (&Lane, &Lane, &Move)> {
        self.moves.iter().map(|(&(from, to), found)| (&self.old.topology().lanes[from], &self.new.lanes[to], found))
    }

    pub fn to_json(&self) -> Value {
        let entry = |(from, to, found): (&Lane, &Lane, &Move)| {
            let samples: Vec<_> = found.samples.iter().map(|sample| String::from_utf8_lossy(sample)).collect();
            json!({ "from": from.name, "to": to.name, "dropped": to.drop, "records": found.records, "samples": samples })
        };
        json!({ "records": self.records, "moved": self.moved(), "moves": self.each().map(entry).collect::<Vec<_>>() })
    }
}

impl fmt::Display for Moves {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{} of {} would change lane", self.moved(), counted(self.records, "record"))?;
        let label = |lane: &Lane| format!("{}{}", lane.name, if lane.drop { " (dropped)" } else { "" });
        let mut table = Table::default();
        table.row([&"from", &"to", &"records", &"such as"]);
        for (from, to, found) in self.each() {
            for (index, sample) in found.samples.iter().map(|sample| excerpt(sample, 120)).enumerate() {
                if index == 0 {
                    table.row([&label(from), &label(to), &found.records, &sample])
                } else {
                    table.row([&"", &"", &"", &sample])
                }
            }
        }
        if self.moves.is_empty() { Ok(()) } else { write!(formatter, "\n{table}") }
    }
}
