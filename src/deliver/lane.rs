//! One lane's records, from when they are read until they are delivered. Pure: Kafka and the clock are outside it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::parcel::{Entry, Fault, Refusal, Response};
use super::progress::Progress;
use super::retries::{Attempt, Fate, Retries, Source};
use super::round::Round;
use super::schedule::{LaneState, LaneView, Pick};
use crate::kafka::{Fetched, Interruption, Resume};
use crate::metrics::LaneMetrics;

/// How long a lane that is joining its group keeps lower lanes waiting, and a request keeps the group waiting.
const JOIN_TIMEOUT: Duration = Duration::from_secs(15);
/// The same, for a lane that has not fetched what its partitions hold.
const FETCH_TIMEOUT: Duration = Duration::from_secs(1);
/// Asking for offsets blocks every lane, so a failure is not repeated at once.
const RESUME_BACKOFF: Duration = Duration::from_secs(5);
const MAX_BYTES_IN_HAND: usize = 16 << 20;

/// A request leaves once `count` records wait or one has waited `period`, and takes what waits, up to the limits.
#[derive(Clone, Copy)]
pub struct Batching {
    pub count: usize,
    pub period: Duration,
    pub max_records: usize,
    pub max_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The first round stays open, so that it orders records from every partition.
    Prefetching {
        until: Instant,
    },
    Delivering,
    /// A rebalance waits for the requests under way.
    Draining {
        since: Instant,
    },
    /// The progress is saved and the records are dropped. The group's offsets are still to come.
    Resuming {
        since: Instant,
        ask_at: Instant,
    },
}

/// An attempt, with what its lane needs to know when it comes back.
pub struct Flight {
    pub attempt: Attempt,
    session: u64,
    is_overdue: bool,
}

impl Flight {
    /// One that no lane waits for.
    pub fn alone(attempt: Attempt) -> Self {
        Self { attempt, session: 0, is_overdue: false }
    }
}

pub struct LaneQueue {
    pub round: Round,
    pub partitions: BTreeMap<i32, Progress>,
    phase: Phase,
    batching: Batching,
    metrics: LaneMetrics,
    retries: Retries,
    /// When the round's first record will have waited the lane's period.
    gathered_at: Option<Instant>,
    /// Counts assignments, so that an answer that outlives one changes nothing.
    session: u64,
    flights: usize,
    /// Of the records that have been read and not delivered.
    records_in_hand: usize,
    bytes_in_hand: usize,
}

impl LaneQueue {
    pub fn new(batching: Batching, metrics: LaneMetrics, now: Instant) -> Self {
        Self {
            round: Round::new(batching.max_records),
            partitions: BTreeMap::new(),
            phase: Phase::Prefetching { until: now + JOIN_TIMEOUT },
            retries: Retries::default(),
            gathered_at: None,
            session: 0,
            flights: 0,
            records_in_hand: 0,
            bytes_in_hand: 0,
            batching,
            metrics,
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn is_reading(&self) -> bool {
        matches!(self.phase, Phase::Prefetching { .. } | Phase::Delivering)
    }

    pub fn interrupt(&mut self, cause: Interruption, now: Instant) {
        // If retention has overtaken a partition, the lane holds the last copy of its records.
        let has_unsent = !self.round.waiting().is_empty() || self.retries.has_queue();
        if self.is_reading() && !(cause == Interruption::Halted && has_unsent) {
            self.phase = Phase::Draining { since: now };
        }
    }

    /// A destination that hangs must not hold up the whole group. Its records may then be sent twice.
    pub fn should_resume(&self, now: Instant) -> bool {
        match self.phase {
            Phase::Draining { since } => self.flights == 0 || now >= since + JOIN_TIMEOUT,
            Phase::Resuming { ask_at, .. } => now >= ask_at,
            Phase::Prefetching { .. } | Phase::Delivering => false,
        }
    }

    /// Drops every record. With `resumes` it starts again from those, and without it waits to be asked again.
    pub fn resume(&mut self, resumes: Option<&[Resume]>, now: Instant) {
        self.round.clear();
        self.retries.clear();
        self.partitions.clear();
        (self.gathered_at, self.records_in_hand, self.bytes_in_hand) = (None, 0, 0);
        self.session += 1;
        for resume in resumes.unwrap_or_default() {
            let (progress, lost) = Progress::resume(resume);
            self.metrics.lost.inc_by(lost);
            self.partitions.insert(resume.partition.index, progress);
        }
        self.phase = match (resumes, self.phase) {
            (None, Phase::Draining { since } | Phase::Resuming { since, .. }) => {
                Phase::Resuming { since, ask_at: now + RESUME_BACKOFF }
            }
            _ => Phase::Prefetching { until: now + JOIN_TIMEOUT },
        };
    }

    /// How many more records may arrive.
    pub fn room(&self) -> usize {
        let has_room = self.is_reading() && self.bytes_in_hand < MAX_BYTES_IN_HAND;
        self.partitions.values().map(Progress::room).fold(if has_room { self.round.room() } else { 0 }, usize::min)
    }

    /// Tells whether there is room for the bytes of another.
    #[inline]
    pub fn arrive(&mut self, record: &Fetched<'_>, now: Instant, now_ms: i64) -> bool {
        if self.partitions.get_mut(&record.partition).is_some_and(|progress| progress.arrive(record.offset)) {
            let since_ms = record.timestamp_ms.map_or(now_ms, |timestamp_ms| timestamp_ms.min(now_ms));
            let entry = self.round.add(record.partition, record.offset, record.value.unwrap_or_default(), since_ms);
            self.bytes_in_hand += entry.line.len();
            self.records_in_hand += 1;
            self.gathered_at.get_or_insert(now + self.batching.period);
        }
        self.bytes_in_hand < MAX_BYTES_IN_HAND && self.round.room() > 0
    }

    /// Begins to deliver once the round is as complete as it will be soon.
    pub fn finish_prefetch(&mut self, is_in_group: bool, has_read_all: bool, now: Instant) {
        if let Phase::Prefetching { until } = self.phase {
            let until = if is_in_group { until.min(now + FETCH_TIMEOUT) } else { until };
            let is_over = now >= until || has_read_all || self.room() == 0;
            self.phase = if is_over { Phase::Delivering } else { Phase::Prefetching { until } };
        }
    }

    fn next_source(&self, now: Instant) -> Option<Source> {
        let waiting = self.round.waiting().len();
        let is_gathered = || self.gathered_at.is_some_and(|time| now >= time);
        let is_full = || waiting >= self.batching.count.min(self.batching.max_records) || self.room() == 0;
        self.retries.next(waiting > 0 && (self.round.is_closed() || is_gathered() || is_full()), now)
    }

    /// The round is closed only now that it could leave, so that it takes all that has come meanwhile.
    pub fn view(&mut self, has_capacity: bool, allowance: usize, now: Instant) -> LaneView<'_> {
        let source = self.next_source(now);
        let state = match (self.phase, self.retries.pause(now)) {
            (Phase::Draining { since } | Phase::Resuming { since, .. }, _) if now >= since + JOIN_TIMEOUT => {
                LaneState::Idle
            }
            (Phase::Prefetching { .. } | Phase::Draining { .. } | Phase::Resuming { .. }, _) => LaneState::Busy,
            _ if source.is_none() => LaneState::Idle,
            (_, Some(Fault::Content)) => LaneState::Idle,
            (_, Some(_)) => LaneState::BackingOff,
            _ if self.retries.is_probing() && self.flights > 0 => LaneState::BackingOff,
            _ if has_capacity => LaneState::Ready,
            _ => LaneState::Busy,
        };
        if state == LaneState::Ready && source == Some(Source::Round) {
            self.round.close();
        }
        if let Some(waiting) = source.and_then(|source| self.retries.peek(source)) {
            return LaneView { state, waiting, most: waiting.len() };
        }
        let (waiting, mut bytes) = (self.round.waiting(), 0);
        let most = if state == LaneState::Ready { self.batching.max_records.min(allowance) } else { 0 };
        let fitting = waiting.iter().take(most).take_while(|entry| {
            bytes += entry.line.len();
            bytes <= self.batching.max_bytes
        });
        LaneView { state, waiting, most: fitting.count().max(1) }
    }

    /// `pick` must come from a view at the same time.
    pub fn dispatch(&mut self, pick: Pick, now: Instant) -> Flight {
        let source = self.next_source(now).unwrap_or(Source::Round);
        let attempt = self.retries.send(source, || self.round.take(pick.count));
        self.gathered_at.take_if(|_| self.round.waiting().is_empty());
        self.flights += 1;
        Flight { attempt, session: self.session, is_overdue: pick.is_overdue }
    }

    /// Tells whether the destination took anything.
    pub fn land(&mut self, Flight { attempt, session, is_overdue }: Flight, outcome: Response, now: Instant) -> bool {
        self.flights -= 1;
        if session != self.session {
            return false;
        }
        let (sent, mut delivered, mut dead) = (attempt.parcel.entries().len(), 0, 0);
        self.retries.land(attempt, outcome, now, &mut |entries: &[Entry], fate| {
            for entry in entries {
                let Some(progress) = self.partitions.get_mut(&entry.partition) else { continue };
                if fate == Fate::Held {
                    progress.hold(entry.offset);
                    continue;
                }
                progress.mark_delivered(entry.offset);
                self.bytes_in_hand -= entry.line.len();
                *(if fate == Fate::Delivered { &mut delivered } else { &mut dead }) += 1;
            }
        });
        self.records_in_hand -= delivered + dead;
        self.metrics.delivered.inc_by(delivered as u64);
        self.metrics.overdue.inc_by(if is_overdue { delivered as u64 } else { 0 });
        self.metrics.refused.inc_by(dead as u64);
        self.metrics.retries.inc_by((delivered + dead < sent).into());
        delivered > 0
    }

    pub fn publish_backlog(&self, end_of: impl Fn(i32) -> Option<i64>, now_ms: i64) {
        let unread = |(&index, progress): (&i32, &Progress)| Some((end_of(index)? - progress.next()).max(0));
        self.metrics.backlog.set(self.partitions.iter().filter_map(unread).sum::<i64>() + self.records_in_hand as i64);
        let oldest_ms = self.round.waiting().iter().chain(self.retries.entries()).map(|entry| entry.since_ms).min();
        self.metrics.oldest_age.set((now_ms - oldest_ms.unwrap_or(now_ms)).max(0) as f64 / 1e3);
        self.metrics.held.set(self.retries.held() as i64);
    }

    /// The times at which the lane changes by itself.
    pub fn deadlines(&self) -> impl Iterator<Item = Instant> {
        let prefetch_until = if let Phase::Prefetching { until } = self.phase { Some(until) } else { None };
        [prefetch_until, self.gathered_at, self.retries.paused_until()].into_iter().flatten()
    }

    pub fn flights(&self) -> usize {
        self.flights
    }

    pub fn trouble(&self, last_delivery: Option<Instant>) -> Option<&Refusal> {
        self.retries.trouble(last_delivery)
    }
}

#[cfg(test)]
mod tests;
