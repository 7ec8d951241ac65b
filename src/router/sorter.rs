//! Puts each input record into the batch: in its lane, as a dead letter, or, if it is too large, both.

use std::sync::Arc;
use std::time::Instant;

use chrono::{DateTime, Utc};

use super::batch::{Batch, Envelope};
use super::outputs::{OutputId, Outputs};
use crate::kafka::Fetched;
use crate::record::dead_letter::{self, CUT_HEADER, DeadReason, REASON_HEADER, SOURCE_HEADER};
use crate::record::trailer::Source;
use crate::record::{HeaderBuf, Headers, Record, Severity, Unroutable};
use crate::rules::{Classifier, Decision, StormControl};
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
    /// Applies its lane's sample and limit, and tells whether the record is kept.
    #[inline]
    fn meet(&self, storm: &mut StormControl, decision: &mut Decision<'_>) -> bool {
        let is_kept = storm.keeps(decision, self.source);
        if is_kept {
            storm.limit(
                decision,
                &Record { value: self.value, headers: self.headers, timestamp: None },
                self.timestamp_ms,
            );
        }
        is_kept
    }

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
    pub storm: StormControl,
    pub packer: Packer,
}

/// Writes decided records into the batch, within their outputs' limits.
pub struct Packer {
    /// `None` for a lane that drops.
    lane_outputs: Vec<Option<OutputId>>,
    copy_outputs: Vec<OutputId>,
    pub outputs: Arc<Outputs>,
    dead_headers: HeaderBuf,
}

#[derive(Clone, Copy)]
struct Written {
    bytes: usize,
    is_truncated: bool,
}

impl Sorter {
    /// `outputs` must have every topic that the topology writes.
    pub fn new(topology: Arc<Topology>, outputs: Arc<Outputs>) -> Self {
        let lane_outputs = topology.lanes.iter().map(|lane| outputs.find(lane.topic.as_ref()?)).collect();
        let copy_outputs = topology.copies.iter().filter_map(|copy| outputs.find(&copy.topic)).collect();
        Self {
            top_lane: topology.top_lane(),
            overtake: topology.lanes[topology.top_lane()].overtake,
            needs_timestamp: topology.annotates_age(),
            classifier: Classifier::new(topology),
            storm: StormControl::default(),
            packer: Packer { lane_outputs, copy_outputs, outputs, dead_headers: HeaderBuf::default() },
        }
    }

    pub fn reload(&mut self, topology: Arc<Topology>) {
        self.storm.reload();
        *self =
            Self { storm: std::mem::take(&mut self.storm), ..Self::new(topology, Arc::clone(&self.packer.outputs)) };
    }

    pub fn topology(&self) -> &Arc<Topology> {
        self.classifier.topology()
    }

    pub fn may_overtake(&self) -> bool {
        self.overtake != Overtake::Off
    }

    /// A record that its lane's sample or limit would keep out has no claim, so one crash loop cannot fill the list.
    #[inline]
    pub fn claim_to_overtake(&mut self, topic: &str, fetched: &Fetched<'_>, now: Now) -> Option<Claim> {
        if self.overtake != Overtake::All && (fetched.key.is_some() || !self.may_overtake()) {
            return None;
        }
        let (mark, top_lane, mut claim) = (self.storm.limiter.mark(), self.top_lane, None);
        self.for_each_record(topic, fetched, now, |storm, _, arrival, decision| {
            if let Ok(mut decision) = decision
                && decision.facts.lane == top_lane
                && arrival.meet(storm, &mut decision)
                && decision.facts.lane == top_lane
            {
                claim = claim.max(Some(Claim { is_severe: decision.severity() >= Severity::Critical }));
            }
        });
        self.storm.limiter.undo_to(mark);
        claim
    }

    /// Sorts a value without counting it towards any limit.
    pub fn try_out(&mut self, topic: &str, fetched: &Fetched<'_>, now: Now, batch: &mut Batch) {
        let mark = self.storm.limiter.mark();
        self.sort(topic, fetched, now, batch);
        self.storm.limiter.undo_to(mark);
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
        self.for_each_record(topic, fetched, now, |storm, packer, arrival, decision| match decision {
            Ok(mut decision) => {
                let is_kept = arrival.meet(storm, &mut decision);
                packer.lane_record(arrival, &mut decision, is_kept, now, batch);
                decision.copies().for_each(|copy| packer.copy(copy, arrival, &mut decision, now, batch));
            }
            Err(cause) => packer.dead_letter(arrival, cause.into(), now, batch),
        });
    }

    /// Sorts only what is missing of a value: of each record by its index, its lane record or some copies.
    pub fn sort_missing(
        &mut self,
        topic: &str,
        fetched: &Fetched<'_>,
        missing: &[(Option<u32>, Option<usize>)],
        batch: &mut Batch,
    ) {
        let now = Now::read();
        self.for_each_record(topic, fetched, now, |storm, packer, arrival, decision| {
            let Ok(mut decision) = decision else { return };
            let own = &missing[missing.partition_point(|&(index, _)| index < arrival.source.index)..];
            for &(_, copy) in own.iter().take_while(|&&(index, _)| index == arrival.source.index) {
                match copy {
                    Some(copy) => packer.copy(copy, arrival, &mut decision, now, batch),
                    None => {
                        let is_kept = arrival.meet(storm, &mut decision);
                        packer.lane_record(arrival, &mut decision, is_kept, now, batch);
                    }
                }
            }
        });
    }

    #[inline]
    fn for_each_record(
        &mut self,
        topic: &str,
        fetched: &Fetched<'_>,
        now: Now,
        mut visit: impl FnMut(&mut StormControl, &mut Packer, &Arrival<'_>, Result<Decision<'_>, Unroutable>),
    ) {
        let &Fetched { partition, offset, key, value, headers, .. } = fetched;
        let timestamp_ms = fetched.timestamp_ms.unwrap_or_else(|| now.wall.timestamp_millis());
        let timestamp = if self.needs_timestamp { DateTime::from_timestamp_millis(timestamp_ms) } else { None };
        let key_bytes = key.map_or(0, <[u8]>::len);
        self.classifier.classify_keyed(&Record { value, headers, timestamp }, key_bytes, now.wall, |classified| {
            let source = Source { topic, partition, offset, index: classified.index };
            let arrival = &Arrival { source, key, value: classified.record.value, headers, timestamp_ms };
            visit(&mut self.storm, &mut self.packer, arrival, classified.decision);
        });
    }
}

impl Packer {
    /// `is_kept` is false for a record that a sample has left out.
    #[inline]
    fn lane_record(
        &mut self,
        arrival: &Arrival<'_>,
        decision: &mut Decision<'_>,
        is_kept: bool,
        now: Now,
        batch: &mut Batch,
    ) {
        let (verdict, topology, lane) = (decision.facts.verdict, decision.facts.topology, decision.facts.lane);
        let output = self.lane_outputs[lane].filter(|_| is_kept);
        let written = output.map(|output| self.write(output, arrival, decision, batch));
        if written.is_none() {
            batch.drop_record();
        }
        batch.tally.count_cases(&verdict.outcomes);
        batch.tally.unknown_severity += u64::from(verdict.severity == Severity::Unknown);
        batch.tally.wrapped += u64::from(decision.is_wrapped());
        if !is_kept {
            batch.tally.lane(lane).sampled_out += 1;
            return batch.pace.due_by(now.steady + topology.lanes[lane].batch.period);
        }
        if lane != verdict.lane {
            batch.tally.lane(verdict.lane).limited += 1;
        }
        let held = batch.tally.count_routed(lane, written.map_or(0, |it| it.bytes), arrival.timestamp_ms);
        batch.pace.record_added(topology.lanes[lane].batch, held, now.steady);
        if written.is_some_and(|it| it.is_truncated) {
            batch.tally.truncated += 1;
            self.dead_letter(arrival, DeadReason::Truncated, now, batch);
        }
    }

    /// Call it after [`Self::lane_record`].
    fn copy(&mut self, copy: usize, arrival: &Arrival<'_>, decision: &mut Decision<'_>, now: Now, batch: &mut Batch) {
        decision.become_copy();
        batch.tally.count_copy(copy);
        batch.pace.due_by(now.steady + topology::Batch::default().period);
        if self.write(self.copy_outputs[copy], arrival, decision, batch).is_truncated {
            batch.tally.truncated += 1;
            self.dead_letter(arrival, DeadReason::Truncated, now, batch);
        }
    }

    #[inline]
    fn write(
        &self,
        output: OutputId,
        arrival: &Arrival<'_>,
        decision: &mut Decision<'_>,
        batch: &mut Batch,
    ) -> Written {
        let (envelope, limit) = (arrival.envelope(), self.outputs[output].record_bytes);
        let whole_limit = if are_too_many(arrival.headers) { 0 } else { limit };
        if let Some(bytes) =
            batch.push(output, &envelope, whole_limit, |out| decision.write_for_lane(arrival.source, out))
        {
            return Written { bytes, is_truncated: false };
        }
        let envelope = within(envelope, limit / 2);
        let room = limit - envelope.size();
        let bytes =
            batch.push(output, &envelope, usize::MAX, |out| decision.write_truncated(arrival.source, room, out));
        Written { bytes: bytes.unwrap_or_default(), is_truncated: true }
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
