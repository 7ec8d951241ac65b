//! What was decided about one record, and the value of each name that a topology can annotate it with.

use std::time::Duration;

use chrono::{DateTime, Utc};
use indexmap::IndexMap;

use super::clock::{Clock, time_text};
use super::program::{Program, Scoring, tidy};
use crate::record::splice::{self, RESERVED_MEMBERS, Splicer};
use crate::record::trailer::{Source, Trailer};
use crate::record::{Annotations, FieldValue, FieldValues, Notation, Payload, Rank, Reader, Severity, json};
use crate::topology::{Name, Topology};

/// The lane and score of one record. It borrows the record and its [`Classifier`](super::Classifier).
#[derive(Debug)]
pub struct Decision<'a> {
    pub(crate) facts: Facts<'a>,
    pub(crate) payload: Payload<'a>,
    pub(super) annotations: &'a mut Annotations,
    pub(super) spare_annotations: Option<&'a mut Annotations>,
    pub(super) splicer: &'a mut Splicer,
}

impl<'a> Decision<'a> {
    /// The lane's name.
    pub fn lane(&self) -> &'a str {
        &self.facts.topology.lanes[self.facts.lane].name
    }

    /// The lane's topic, or `None` if the lane drops its records.
    pub fn topic(&self) -> Option<&'a str> {
        self.facts.topology.lanes[self.facts.lane].topic.as_deref()
    }

    /// The severity that the rules saw.
    pub fn severity(&self) -> Severity {
        self.facts.scoring.severity
    }

    /// Whether the severity that was read is one that the program's own logger stated, and no stamp or hint.
    pub fn is_stated(&self) -> bool {
        let reading = self.facts.reader.reading();
        reading.choice().winner.is_some_and(|index| reading.evidence()[index].rank == Rank::Stated)
    }

    /// The score before aging.
    pub fn score(&self) -> f64 {
        self.facts.scoring.score
    }

    /// Appends the record with its annotations, as one valid JSON object.
    pub fn write(&mut self, out: &mut Vec<u8>) {
        self.annotate();
        self.splicer.write(self.payload, self.facts.reader.reading(), self.annotations, None, out);
    }

    /// Appends the record as its lane gets it.
    #[inline]
    pub(crate) fn write_for_lane(&mut self, source: Source<'_>, out: &mut Vec<u8>) {
        let trailer = Trailer { source, score: self.score() };
        self.annotate();
        self.splicer.write(self.payload, self.facts.reader.reading(), self.annotations, Some(&trailer), out);
    }

    pub(crate) fn write_truncated(&mut self, source: Source<'_>, max_bytes: usize, out: &mut Vec<u8>) {
        let trailer = Trailer { source, score: self.score() };
        self.annotate();
        self.splicer.write_truncated(self.payload, self.annotations, &trailer, max_bytes, out);
    }

    /// Appends the record cut to `max_bytes`, with all that the rules read from it, so that it gets the same decision.
    pub(crate) fn write_stand_in(&self, max_bytes: usize, out: &mut Vec<u8>) {
        let Facts { topology, fields, reader, .. } = self.facts;
        let mut found = IndexMap::new();
        for (index, field) in topology.fields.values().enumerate().filter(|(index, _)| self.facts.has_field(*index)) {
            let path =
                field.paths.get(fields.path_rank(index)).filter(|path| !RESERVED_MEMBERS.contains(&path.as_str()));
            found.extend(path.map(|path| (path.to_lowercase(), (path, index))));
        }
        let level_key = ["severity", "level", "loglevel"].into_iter().find(|key| !found.contains_key(*key));
        let mut tail = format!(r#","{}":"{}""#, level_key.unwrap_or("lvl"), reader.reading().severity()).into_bytes();
        for &(path, index) in found.values() {
            tail.push(b',');
            json::write_string(&mut tail, path);
            tail.push(b':');
            write_values_within(&mut tail, fields.get(index), max_bytes / 2 / found.len());
        }
        splice::write_truncated(self.payload.bytes(), &tail, max_bytes, out);
    }

    pub(super) fn overflow_to(&mut self, lane: usize) {
        self.facts.lane = lane;
        self.forget_annotations();
    }

    /// The indices of the topology's copies that take this record.
    pub(crate) fn copies(&self) -> impl Iterator<Item = usize> + use<> {
        let bits = self.facts.scoring.copies;
        (0..(u64::BITS - bits.leading_zeros()) as usize).filter(move |bit| bits >> bit & 1 == 1)
    }

    /// From now on it is written for a copy, which no sample has thinned.
    pub(crate) fn become_copy(&mut self) {
        if !std::mem::replace(&mut self.facts.is_copy, true)
            && self.facts.topology.lanes[self.facts.scoring.lane].sample.is_some()
        {
            self.forget_annotations();
        }
    }

    /// Switches to a spare buffer, so that the cached annotations stay valid for the next record.
    fn forget_annotations(&mut self) {
        if let Some(spare) = self.spare_annotations.take() {
            self.annotations = spare;
        }
        self.annotations.clear();
    }

    /// Writes the annotations out, unless an earlier record with the same cached scoring has.
    #[inline]
    fn annotate(&mut self) {
        if self.annotations.count() == 0 {
            for (label, (_, name)) in self.splicer.labels().iter().zip(self.facts.topology.annotations()) {
                self.annotations.push(label, |out| self.facts.write_value(name, out));
            }
        }
    }

    /// Whether the record is written as `raw` or `raw_base64`.
    pub(crate) fn is_wrapped(&self) -> bool {
        !matches!(self.payload, Payload::Object(_))
    }
}

#[derive(Debug)]
pub struct Facts<'a> {
    pub topology: &'a Topology,
    pub(super) program: &'a Program,
    pub reader: &'a Reader,
    pub(super) fields: &'a FieldValues,
    pub scoring: &'a Scoring,
    /// The lane that the rules chose, unless a limit has moved the record.
    pub lane: usize,
    pub(super) is_copy: bool,
    pub(super) clock: &'a Clock,
    /// The record's own time, or else its Kafka timestamp.
    pub time: Option<DateTime<Utc>>,
}

impl Facts<'_> {
    /// A record from the future, or with no time at all, has age 0.
    pub fn age(&self) -> Duration {
        self.time.and_then(|time| (self.clock.now - time).to_std().ok()).unwrap_or_default()
    }

    fn age_boost(&self) -> f64 {
        self.topology.aging.boost(self.age())
    }

    /// The score after each rule.
    pub fn running_scores(&self) -> impl Iterator<Item = f64> {
        self.program.rules.iter().zip(&self.scoring.outcomes).scan(0.0, |score, (compiled, &outcome)| {
            *score = compiled.apply(*score, outcome);
            Some(*score)
        })
    }

    pub fn has_field(&self, field: usize) -> bool {
        self.fields.get(field).len() > 0
    }

    /// The value as an annotation would have it. An object that `serde_json` cannot hold is given as text.
    pub fn value(&self, name: Name) -> serde_json::Value {
        let mut text = Vec::new();
        self.write_value(name, &mut text);
        serde_json::from_slice(&text).unwrap_or_else(|_| String::from_utf8_lossy(&text).into())
    }

    /// Writes nothing for a name that does not apply to this record.
    pub(super) fn write_value(&self, name: Name, out: &mut Vec<u8>) {
        match name {
            Name::Severity => write_plain(out, self.scoring.severity.as_str()),
            Name::Score => json::write_number(out, self.scoring.score),
            Name::Lane => write_plain(out, &self.topology.lanes[self.lane].name),
            Name::Field(field) => self.write_field(field, out),
            Name::Rule(rule) => {
                out.extend_from_slice(self.topology.rules[rule].value(self.scoring.outcomes[rule]).json.as_bytes());
            }
            Name::LimitedFrom if self.lane == self.scoring.lane => {}
            Name::LimitedFrom => write_plain(out, &self.topology.lanes[self.scoring.lane].name),
            Name::SampleRate => {
                let sample = self.topology.lanes[self.scoring.lane].sample.filter(|_| !self.is_copy);
                sample.inspect(|sample| json::write_number(out, sample.rate()));
            }
            Name::RulesHash => write_plain(out, &self.topology.hash),
            Name::Now => match &self.clock.text {
                Some(text) => write_plain(out, text),
                None => write_plain(out, &time_text(self.clock.now)),
            },
            Name::AgeSeconds => json::write_integer(out, self.age().as_secs() as i64),
            Name::AgeBoost => json::write_number(out, self.age_boost()),
            Name::AgeEscalated => out.extend_from_slice(if self.age_boost() > 0.0 { b"true" } else { b"false" }),
            Name::AgedScore => json::write_number(out, tidy(self.scoring.score + self.age_boost())),
        }
    }

    fn write_field(&self, field: usize, out: &mut Vec<u8>) {
        let values = self.fields.get(field);
        match (values.len(), &self.topology.fields[field].default) {
            (0, None) => out.extend_from_slice(b"null"),
            (0, Some(default)) if default.notation == Notation::Literal => {
                out.extend_from_slice(default.json.as_bytes())
            }
            (0, Some(default)) => write_field_value(out, default.as_value()),
            (1, _) => values.for_each(|value| write_field_value(out, value)),
            _ => {
                for (index, value) in values.enumerate() {
                    out.push(if index == 0 { b'[' } else { b',' });
                    write_field_value(out, value);
                }
                out.push(b']');
            }
        }
    }
}

/// Of a text that is too long, the start and the end are kept. An object only has to exist.
fn write_values_within<'a>(out: &mut Vec<u8>, values: impl ExactSizeIterator<Item = FieldValue<'a>>, max_bytes: usize) {
    let (is_array, end) = (values.len() > 1, out.len() + max_bytes);
    out.extend(is_array.then_some(b'['));
    for (index, value) in values.enumerate() {
        let room = end.saturating_sub(out.len());
        if index > 0 && room < 2 {
            break;
        }
        out.extend((index > 0).then_some(b','));
        let before = out.len();
        match value.notation {
            Notation::Object => out.extend_from_slice(b"{}"),
            Notation::String | Notation::Literal => write_field_value(out, value),
        }
        if out.len() > end && value.text.len() > room / 6 {
            // An escape takes up to six bytes.
            let (text, half) = (value.text, room / 12);
            out.truncate(before);
            json::write_lossy_string(out, &[&text[..half], "…".as_bytes(), &text[text.len() - half..]].concat());
        }
    }
    out.extend(is_array.then_some(b']'));
}

fn write_field_value(out: &mut Vec<u8>, value: FieldValue<'_>) {
    match value.notation {
        Notation::String => json::write_lossy_string(out, value.text),
        Notation::Literal | Notation::Object => out.extend_from_slice(value.text),
    }
}

/// Writes a string that is known to need no escapes.
#[inline]
fn write_plain(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}
