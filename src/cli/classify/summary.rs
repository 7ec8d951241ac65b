//! `classify --summary`: where the records would go, and which rules they met.

use std::fmt;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::unknown::Unknown;
use crate::overview::{Sender, Senders};
use crate::record::Severity;
use crate::rules::Classified;
use crate::terminal::{Table, counted, excerpt};
use crate::topology::Topology;

pub struct Summary {
    topology: Arc<Topology>,
    records: u64,
    dead_letters: u64,
    wrapped: u64,
    lanes: Vec<u64>,
    severities: [u64; 8],
    cases: Vec<Vec<u64>>,
    fields_seen: Vec<bool>,
    unknown: Unknown,
    copies: Vec<u64>,
    by: Option<(String, Senders)>,
    senders: Vec<Sender>,
}

impl Summary {
    pub fn new(topology: Arc<Topology>, by: Option<&str>) -> Self {
        Self {
            records: 0,
            dead_letters: 0,
            wrapped: 0,
            lanes: vec![0; topology.lanes.len()],
            severities: [0; 8],
            cases: topology.rules.iter().map(|rule| vec![0; rule.cases.len() + 1]).collect(),
            fields_seen: vec![false; topology.fields.len()],
            unknown: Unknown::default(),
            copies: vec![0; topology.copies.len()],
            by: by.map(|by| (by.to_owned(), Senders::new(&topology, Some(by)))),
            senders: Vec::new(),
            topology,
        }
    }

    pub fn rank_senders(&mut self) {
        self.senders = self.by.as_mut().map_or_default(|(_, senders)| senders.take(self.records as f64));
    }

    pub fn count(&mut self, record: &Classified<'_>) {
        self.records += 1;
        self.by.iter_mut().for_each(|(_, senders)| senders.count(record, 1.0));
        let Ok(decision) = &record.decision else {
            self.dead_letters += 1;
            return;
        };
        let scoring = decision.facts.scoring;
        if scoring.severity == Severity::Unknown {
            self.unknown.count(decision.payload);
        }
        self.wrapped += u64::from(decision.is_wrapped());
        self.lanes[scoring.lane] += 1;
        decision.copies().for_each(|copy| self.copies[copy] += 1);
        self.severities[scoring.severity as usize] += 1;
        self.cases.iter_mut().zip(&scoring.outcomes).for_each(|(counts, &outcome)| counts[outcome] += 1);
        self.fields_seen.iter_mut().enumerate().for_each(|(field, seen)| *seen |= decision.facts.has_field(field));
    }

    fn lane_counts(&self) -> impl Iterator<Item = (&str, u64)> {
        self.topology.lanes.iter().map(|lane| lane.name.as_str()).zip(self.lanes.iter().copied())
    }

    fn copy_counts(&self) -> impl Iterator<Item = (&str, u64)> {
        self.topology.copies.iter().map(|copy| copy.name.as_str()).zip(self.copies.iter().copied())
    }

    fn severity_counts(&self) -> impl Iterator<Item = (&str, u64)> {
        Severity::ALL
            .iter()
            .rev()
            .map(|&severity| (severity.as_str(), self.severities[severity as usize]))
            .filter(|&(_, count)| count > 0)
    }

    /// The rule, the case's label and condition, and the count.
    fn case_counts(&self) -> impl Iterator<Item = (&str, String, Option<&str>, u64)> {
        self.topology.rules.iter().zip(&self.cases).flat_map(|(rule, counts)| {
            let condition = |outcome: usize| rule.cases.get(outcome).map(|case| case.condition.text.as_str());
            counts.iter().enumerate().map(move |(outcome, &count)| {
                (rule.name.as_str(), rule.outcome_label(outcome), condition(outcome), count)
            })
        })
    }

    fn fields_never_seen(&self) -> Vec<&str> {
        self.topology
            .fields
            .keys()
            .zip(&self.fields_seen)
            .filter(|(_, seen)| !**seen)
            .map(|(name, _)| name.as_str())
            .collect()
    }

    pub fn to_json(&self) -> Value {
        let entry = |(name, count): (&str, u64)| (name.to_owned(), count.into());
        let case = |(rule, case, condition, records)| json!({ "rule": rule, "case": case, "if": condition, "records": records });
        json!({
            "records": self.records,
            "dead_letters": self.dead_letters,
            "wrapped": self.wrapped,
            "lanes": self.lane_counts().map(entry).collect::<Map<_, _>>(),
            "copies": self.copy_counts().map(entry).collect::<Map<_, _>>(),
            "senders": self.senders,
            "severities": self.severity_counts().map(entry).collect::<Map<_, _>>(),
            "cases": self.case_counts().map(case).collect::<Vec<_>>(),
            "fields_never_seen": self.fields_never_seen(),
            "unknown_shapes": self.unknown.commonest(),
        })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let share = |count: u64| format!("{:.1}%", 100.0 * count as f64 / self.records.max(1) as f64);
        let table = |heading: &str, counts: &mut dyn Iterator<Item = (&str, u64)>| {
            let mut table = Table::default();
            table.row([&heading, &"records", &"share"]);
            counts.for_each(|(name, count)| table.row([&name, &count, &share(count)]));
            table
        };
        let dead_letters = counted(self.dead_letters, "dead letter");
        writeln!(formatter, "{}: {} wrapped as raw, {dead_letters}\n", counted(self.records, "record"), self.wrapped)?;
        write!(
            formatter,
            "{}\n{}",
            table("lane", &mut self.lane_counts()),
            table("severity", &mut self.severity_counts())
        )?;
        for (lane, count) in self.topology.lanes.iter().zip(&self.lanes) {
            if let Some(control) = self.topology.storm_control(lane) {
                writeln!(formatter, "\nof the {count} in `{}`, the router {control}", lane.name)?;
            }
        }
        if !self.copies.is_empty() {
            write!(formatter, "\n{}", table("copy", &mut self.copy_counts()))?;
        }
        if let Some((by, _)) = &self.by {
            let mut senders = Table::default();
            senders.row([by, &"records", &"share", &"worst", &"sample"]);
            for Sender { key, records, severity, sample, .. } in &self.senders {
                let key = if key.is_empty() { "(none)".to_owned() } else { excerpt(key.as_bytes(), 50) };
                senders.row([&key, records, &share(*records as u64), severity, &excerpt(sample.as_bytes(), 60)]);
            }
            write!(formatter, "\n{senders}")?;
        }
        if !self.cases.is_empty() {
            let mut cases = Table::default();
            cases.row([&"rule", &"case", &"records", &"share", &"if"]);
            for (rule, case, condition, count) in self.case_counts() {
                cases.row([
                    &rule,
                    &case,
                    &count,
                    &share(count),
                    &excerpt(condition.unwrap_or_default().as_bytes(), 80),
                ]);
            }
            write!(formatter, "\n{cases}")?;
        }
        write!(formatter, "{}", self.unknown)?;
        match &self.fields_never_seen()[..] {
            [] => Ok(()),
            fields => {
                writeln!(formatter, "\nfields that no record has: {}", crate::terminal::printable(&fields.join(", ")))
            }
        }
    }
}
