//! Puts each input record into the batch: in its lane, as a dead letter, or, if it is too large, both.

use std::sync::Arc;
use std::time::Instant;

use chrono::{DateTime, Utc};

use super::batch::{Batch, Envelope};
use super::outputs::{OutputId, Outputs};
use crate::kafka::Fetched;
use crate::record::dead_letter::{self, CUT_HEADER, DeadReason, REASON_HEADER, SOURCE_HEADER};
use crate::record::trailer::Source;
use crate::record::{HeaderBuf, Headers, Record, Severity};
use crate::rules::{Classifier, Decision};
use crate::topology::{self, Overtake, Topology};

/// librdkafka, and so every reader that is built on it, sees no headers on a record that has more.
const MAX_HEADERS: usize = 100_000;

/// One input record.
struct Arrival<'a> {
    source: Source<'a>,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: Headers<'a>,
    timestamp_ms: i64,
}

impl<'a> Arrival<'a> {
    #[inline]
    fn envelope(&self) -> Envelope<'a> {
        let input_value_bytes = self.value.map_or(0, <[u8]>::len);
        Envelope { key: self.key, headers: self.headers, input_partition: self.source.partition, input_value_bytes }
    }
}

/// Both clocks, read once for many records.
#[derive(Clone, Copy)]
pub struct Now {
    pub steady: Instant,
    pub wall: DateTime<Utc>,
}

impl Now {
    pub fn read() -> Self {
        Self { steady: Instant::now(), wall: Utc::now() }
    }
}

/// A value's right to overtake: it holds a record of the top lane.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    /// Whether such a record is critical or fatal, and does not just score its way in.
    pub is_severe: bool,
}

pub struct Sorter {
    classifier: Classifier,
    top_lane: usize,
    overtake: Overtake,
    needs_timestamp: bool,
    pub packer: Packer,
}

/// Writes decided records into the batch, within their outputs' limits.
pub struct Packer {
    /// `None` for a lane that drops.
    lane_outputs: Vec<Option<OutputId>>,
    pub outputs: Arc<Outputs>,
    dead_headers: HeaderBuf,
}

impl Sorter {
    pub fn new(topology: Arc<Topology>, outputs: Arc<Outputs>) -> Self {
        let lane_outputs = topology.lanes.iter().map(|lane| outputs.find(lane.topic.as_ref()?)).collect();
        Self {
            top_lane: topology.top_lane(),
            overtake: topology.lanes[topology.top_lane()].overtake,
            needs_timestamp: topology.annotates_age(),
            classifier: Classifier::new(topology),
            packer: Packer { lane_outputs, outputs, dead_headers: HeaderBuf::default() },
        }
    }

    pub fn topology(&self) -> &Arc<Topology> {
        self.classifier.topology()
    }

    pub fn may_overtake(&self) -> bool {
        self.overtake != Overtake::Off
    }

    #[inline]
    pub fn claim_to_overtake(&mut self, &Fetched { key, value, headers, .. }: &Fetched<'_>, now: Now) -> Option<Claim> {
        if self.overtake != Overtake::All && (key.is_some() || !self.may_overtake()) {
            return None;
        }
        let (record, mut claim) = (Record { value, headers, timestamp: None }, None);
        self.classifier.classify_keyed(&record, key.map_or(0, <[u8]>::len), now.wall, |classified| {
            if let Ok(Decision { facts, .. }) = classified.decision
                && facts.verdict.lane == self.top_lane
            {
                claim = claim.max(Some(Claim { is_severe: facts.verdict.severity >= Severity::Critical }));
            }
        });
        claim
    }

    /// Sorts a value that overtakes.
    pub fn sort_ahead(&mut self, topic: &str, fetched: &Fetched<'_>, now: Now, batch: &mut Batch) {
        let (weight, held) = (batch.weight(), batch.tally.arrivals_ms(self.top_lane).len());
        self.sort(topic, fetched, now, batch);
        batch.ahead_weight += batch.weight() - weight;
        batch.tally.count_overtaken(self.top_lane, held);
        batch.pace.record_overtook(now.steady);
    }

    /// Sorts every log record of the value.
    #[inline]
    pub fn sort(&mut self, topic: &str, fetched: &Fetched<'_>, now: Now, batch: &mut Batch) {
        let &Fetched { partition, offset, key, value, headers, .. } = fetched;
        let timestamp_ms = fetched.timestamp_ms.unwrap_or_else(|| now.wall.timestamp_millis());
        let timestamp = if self.needs_timestamp { DateTime::from_timestamp_millis(timestamp_ms) } else { None };
        let key_bytes = key.map_or(0, <[u8]>::len);
        self.classifier.classify_keyed(&Record { value, headers, timestamp }, key_bytes, now.wall, |classified| {
            let source = Source { topic, partition, offset, index: classified.index };
            let arrival = &Arrival { source, key, value: classified.record.value, headers, timestamp_ms };
            match classified.decision {
                Ok(decision) => self.packer.lane_record(arrival, decision, now, batch),
                Err(cause) => self.packer.dead_letter(arrival, cause.into(), now, batch),
            }
        });
    }
}

impl Packer {
    #[inline]
    fn lane_record(&mut self, arrival: &Arrival<'_>, mut decision: Decision<'_>, now: Now, batch: &mut Batch) {
        let (verdict, topology) = (decision.facts.verdict, decision.facts.topology);
        let envelope = arrival.envelope();
        let mut truncated = false;
        let bytes = self.lane_outputs[verdict.lane].and_then(|output| {
            let limit = self.outputs[output].record_bytes;
            let whole_limit = if are_too_many(arrival.headers) { 0 } else { limit };
            batch.push(output, &envelope, whole_limit, |out| decision.write_for_lane(arrival.source, out)).or_else(
                || {
                    truncated = true;
                    let envelope = within(envelope, limit / 2);
                    let room = limit - envelope.size();
                    batch.push(output, &envelope, usize::MAX, |out| decision.write_truncated(arrival.source, room, out))
                },
            )
        });

        if bytes.is_none() {
            batch.drop_record();
        }
        let held = batch.tally.count_routed(verdict.lane, &verdict.outcomes, bytes.unwrap_or(0), arrival.timestamp_ms);
        batch.pace.record_added(topology.lanes[verdict.lane].batch, held, now.steady);
        batch.tally.unknown_severity += u64::from(verdict.severity == Severity::Unknown);
        batch.tally.wrapped += u64::from(decision.is_wrapped());
        if truncated {
            batch.tally.truncated += 1;
            self.dead_letter(arrival, DeadReason::Truncated, now, batch);
        }
    }

    /// The copy of a truncated record is written whole or not at all. Any other dead letter is cut to fit.
    #[cold]
    fn dead_letter(&mut self, arrival: &Arrival<'_>, reason: DeadReason, now: Now, batch: &mut Batch) {
        let output = self.outputs.dead_letter();
        let (limit, value) = (self.outputs[output].record_bytes, arrival.value.unwrap_or_default());
        let source = arrival.source.to_string();
        let mark = |headers: &mut HeaderBuf| {
            headers.push(SOURCE_HEADER.as_bytes(), Some(source.as_bytes()));
            headers.push(REASON_HEADER.as_bytes(), Some(reason.as_str().as_bytes()));
        };
        self.dead_headers.clear();
        for (name, value) in arrival.headers {
            if !dead_letter::HEADERS.iter().any(|own| own.as_bytes() == name) {
                self.dead_headers.push(name, value);
            }
        }
        mark(&mut self.dead_headers);
        let whole = Envelope { headers: self.dead_headers.view(), ..arrival.envelope() };
        if batch.push(output, &whole, limit, |out| out.extend_from_slice(value)).is_none() {
            if reason == DeadReason::Truncated {
                return;
            }
            self.dead_headers.clear();
            mark(&mut self.dead_headers);
            self.dead_headers.push(CUT_HEADER.as_bytes(), Some(value.len().to_string().as_bytes()));
            let key = arrival.key.filter(|key| key.len() <= limit / 4);
            let cut = Envelope { key, headers: self.dead_headers.view(), ..arrival.envelope() };
            let room = limit.saturating_sub(cut.size()).min(value.len());
            batch.push(output, &cut, usize::MAX, |out| out.extend_from_slice(&value[..room]));
        }
        if arrival.value.is_none() {
            batch.make_last_null(output);
        }
        batch.tally.dead[reason as usize] += 1;
        batch.pace.due_by(now.steady + topology::Batch::default().period);
    }
}

#[inline]
fn are_too_many(headers: Headers<'_>) -> bool {
    headers.packed().len() > 2 * MAX_HEADERS && headers.count() > MAX_HEADERS
}

/// Leaves off the headers, and then the key, if they would crowd out the record.
fn within(envelope: Envelope<'_>, room: usize) -> Envelope<'_> {
    if envelope.size() <= room && !are_too_many(envelope.headers) {
        return envelope;
    }
    Envelope { headers: Headers::default(), key: envelope.key.filter(|key| key.len() <= room), ..envelope }
}
