//! Writes decided records into the batch, within their outputs' limits: whole, truncated, or as dead letters.

use std::sync::Arc;
use std::time::Instant;

use super::batch::{Batch, Envelope};
use super::outputs::{OutputId, Outputs};
use crate::record::dead_letter::{self, CUT_HEADER, DeadReason, REASON_HEADER, SOURCE_HEADER};
use crate::record::trailer::Source;
use crate::record::{HeaderBuf, Headers, Severity};
use crate::rules::Decision;
use crate::topology::{self, Topology};

/// librdkafka, and so every reader that is built on it, sees no headers on a record that has more.
const MAX_HEADERS: usize = 100_000;

/// One input record.
pub struct Arrival<'a> {
    pub source: Source<'a>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    pub timestamp_ms: i64,
}

impl<'a> Arrival<'a> {
    #[inline]
    fn envelope(&self) -> Envelope<'a> {
        let input_value_bytes = self.value.map_or(0, <[u8]>::len);
        Envelope { key: self.key, headers: self.headers, input_partition: self.source.partition, input_value_bytes }
    }
}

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

impl Packer {
    pub fn new(topology: &Topology, outputs: Arc<Outputs>) -> Self {
        let lane_outputs = topology.lanes.iter().map(|lane| outputs.find(lane.topic.as_ref()?)).collect();
        let copy_outputs = topology.copies.iter().filter_map(|copy| outputs.find(&copy.topic)).collect();
        Self { lane_outputs, copy_outputs, outputs, dead_headers: HeaderBuf::default() }
    }

    /// `is_kept` is false for a record that a sample has left out.
    #[inline]
    pub fn lane_record(
        &mut self,
        arrival: &Arrival<'_>,
        decision: &mut Decision<'_>,
        is_kept: bool,
        now: Instant,
        batch: &mut Batch,
    ) {
        let (scoring, topology, lane) = (decision.facts.scoring, decision.facts.topology, decision.facts.lane);
        let output = self.lane_outputs[lane].filter(|_| is_kept);
        let written = output.map(|output| self.write(output, arrival, decision, batch));
        if written.is_none() {
            batch.drop_record();
        }
        batch.tally.count_cases(&scoring.outcomes);
        batch.tally.unknown_severity += u64::from(scoring.severity == Severity::Unknown);
        batch.tally.wrapped += u64::from(decision.is_wrapped());
        if !is_kept {
            batch.tally.lane(lane).sampled_out += 1;
            return batch.pace.due_by(now + topology.lanes[lane].batch.period);
        }
        if lane != scoring.lane {
            batch.tally.lane(scoring.lane).limited += 1;
        }
        let held = batch.tally.count_routed(lane, written.map_or(0, |it| it.bytes), arrival.timestamp_ms);
        batch.pace.record_added(topology.lanes[lane].batch, held, now);
        if written.is_some_and(|it| it.is_truncated) {
            batch.tally.truncated += 1;
            self.dead_letter(arrival, DeadReason::Truncated, now, batch);
        }
    }

    /// Call it after [`Self::lane_record`].
    pub fn copy(
        &mut self,
        copy: usize,
        arrival: &Arrival<'_>,
        decision: &mut Decision<'_>,
        now: Instant,
        batch: &mut Batch,
    ) {
        decision.become_copy();
        batch.tally.count_copy(copy);
        batch.pace.due_by(now + topology::BatchPolicy::default().period);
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
    pub fn dead_letter(&mut self, arrival: &Arrival<'_>, reason: DeadReason, now: Instant, batch: &mut Batch) {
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
        batch.pace.due_by(now + topology::BatchPolicy::default().period);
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
