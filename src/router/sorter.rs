//! Decides where each record of an input value goes: its lane after any sample and limit, and its copies.

use std::sync::Arc;
use std::time::Instant;

use chrono::{DateTime, Utc};

use super::batch::Batch;
use super::outputs::Outputs;
use super::packer::{Arrival, Packer};
use crate::kafka::Fetched;
use crate::record::trailer::Source;
use crate::record::{Record, Severity, Unroutable};
use crate::rules::{Classifier, Decision, StormControl};
use crate::topology::{Overtake, Topology};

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

impl Sorter {
    /// `outputs` must have every topic that the topology writes.
    pub fn new(topology: Arc<Topology>, outputs: Arc<Outputs>) -> Self {
        Self {
            top_lane: topology.top_lane(),
            overtake: topology.lanes[topology.top_lane()].overtake,
            needs_timestamp: topology.annotates_age(),
            storm: StormControl::default(),
            packer: Packer::new(&topology, outputs),
            classifier: Classifier::for_routing(topology),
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
                packer.lane_record(arrival, &mut decision, is_kept, now.steady, batch);
                decision.copies().for_each(|copy| packer.copy(copy, arrival, &mut decision, now.steady, batch));
            }
            Err(cause) => packer.dead_letter(arrival, cause.into(), now.steady, batch),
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
                    Some(copy) => packer.copy(copy, arrival, &mut decision, now.steady, batch),
                    None => {
                        let is_kept = arrival.meet(storm, &mut decision);
                        packer.lane_record(arrival, &mut decision, is_kept, now.steady, batch);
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

impl Arrival<'_> {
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
}
