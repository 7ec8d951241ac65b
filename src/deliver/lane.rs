//! One lane's consumer, which fills its round and saves its progress.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::destination::{Batching, Outcome, Parcel};
use super::flight::Flight;
use super::progress::{Novelty, Progress};
use super::round::Round;
use super::schedule::{LaneState, LaneView, Pick};
use crate::kafka::{Committed, GroupConsumer, Health, Interruption, Member, Partition, Resume};
use crate::metrics::LaneMetrics;

/// How long a lane that has not yet joined its group, or fetched what its partitions hold, keeps lower lanes waiting.
const JOIN_TIMEOUT: Duration = Duration::from_secs(15);
const FETCH_TIMEOUT: Duration = Duration::from_secs(1);
const RECORDS_PER_TAKE: usize = 128;

struct OwnedPartition {
    progress: Progress,
    saved: Option<Committed>,
}

pub struct Lane {
    pub round: Round,
    name: String,
    topic: String,
    member: Member,
    batching: Batching,
    metrics: LaneMetrics,
    partitions: BTreeMap<i32, OwnedPartition>,
    /// A rebalance that waits for the delivery under way.
    event: Option<Interruption>,
    event_came_at: Instant,
    /// Asking for offsets blocks every lane, so a failure is not repeated at once.
    may_ask_at: Instant,
    /// Until then the round stays open, so that it orders records from every partition.
    settling_until: Option<Instant>,
    /// When the round's first record will have waited the lane's period.
    gathered_at: Option<Instant>,
    flight: Flight,
}

impl Lane {
    pub fn new(name: &str, topic: &str, member: Member, batching: Batching, metrics: LaneMetrics) -> Self {
        Self {
            round: Round::default(),
            name: name.to_owned(),
            topic: topic.to_owned(),
            partitions: BTreeMap::new(),
            event: None,
            event_came_at: Instant::now(),
            may_ask_at: Instant::now(),
            settling_until: Some(Instant::now() + JOIN_TIMEOUT),
            gathered_at: None,
            flight: Flight::new(batching.count),
            member,
            batching,
            metrics,
        }
    }

    /// Serves the group, and fills the round.
    pub fn serve(&mut self, now: Instant, now_ms: i64) -> anyhow::Result<()> {
        let interruption = self.member.poll(now)?;
        // If retention has overtaken a partition, the round holds the last copy of its records.
        let is_due = |cause: &Interruption| *cause != Interruption::Halted || self.round.waiting().is_empty();
        if let Some(cause) = interruption.filter(is_due).filter(|_| self.event.is_none()) {
            (self.event, self.event_came_at) = (Some(cause), now);
        }
        if self.event.is_some() {
            // A destination that hangs must not hold up the whole group. Its records may then be sent twice.
            if now >= self.event_came_at + JOIN_TIMEOUT {
                self.flight.abandon();
            }
            return if self.flight.holds_records() { Ok(()) } else { self.rebalance(now) };
        }
        while self.round.room() > 0 && self.take_records(now_ms)? > 0 {}
        if self.settling_until > Some(now + FETCH_TIMEOUT) && self.member.is_in_group() {
            self.settling_until = Some(now + FETCH_TIMEOUT);
        }
        if self.settling_until.is_some_and(|until| now >= until || self.round.room() == 0 || self.has_read_all()) {
            self.settling_until = None;
        }
        if !self.round.waiting().is_empty() && !self.round.is_closed() {
            let gathered = now >= *self.gathered_at.get_or_insert(now + self.batching.period);
            let full = self.round.room() == 0 || self.round.waiting().len() >= self.batching.count;
            if self.settling_until.is_none() && (gathered || full) {
                self.round.close();
                self.gathered_at = None;
            }
        }
        Ok(())
    }

    fn take_records(&mut self, now_ms: i64) -> anyhow::Result<usize> {
        self.member.take(self.round.room().min(RECORDS_PER_TAKE), |message| {
            let (partition, offset) = (message.partition, message.offset);
            match self.partitions.get_mut(&partition).map(|owned| owned.progress.arrive(offset)) {
                Some(Novelty::New) => {
                    let (value, timestamp_ms) =
                        (message.value.unwrap_or_default(), message.timestamp_ms.unwrap_or(now_ms));
                    self.round.add(partition, offset, value, timestamp_ms, now_ms);
                }
                Some(Novelty::Delivered) => self.round.skip(),
                Some(Novelty::Repeat) | None => {}
            }
            ControlFlow::Continue(())
        })
    }

    fn has_read_all(&mut self) -> bool {
        self.catch_up();
        let is_read = |(&index, owned): (&i32, &OwnedPartition)| {
            self.end_of(index).is_some_and(|end| owned.progress.next() >= end)
        };
        self.member.is_assigned() && self.partitions.iter().all(is_read)
    }

    /// Saves the progress, drops the round, and resumes every partition that is left or new from what was saved.
    fn rebalance(&mut self, now: Instant) -> anyhow::Result<()> {
        if now < self.may_ask_at {
            return Ok(());
        }
        self.may_ask_at = now + JOIN_TIMEOUT / 3;
        self.save_progress(true);
        self.round.clear();
        self.gathered_at = None;
        self.partitions.clear();
        if let Some(resumes) = self.member.resume(now)? {
            self.begin(&resumes);
            (self.event, self.may_ask_at) = (None, now);
            self.settling_until = Some(now + JOIN_TIMEOUT);
        }
        Ok(())
    }

    fn begin(&mut self, resumes: &[Resume]) {
        for resume in resumes {
            let lost = resume.report_loss("delivered", 0);
            self.metrics.lost.inc_by(lost);
            // The note counts records from the committed offset, so it is void once some of them are gone.
            let note = resume.committed.as_ref().filter(|_| lost == 0).map_or("", |committed| &committed.metadata);
            let owned =
                OwnedPartition { progress: Progress::resume(resume.offset, note), saved: resume.committed.clone() };
            self.partitions.insert(resume.partition.index, owned);
        }
    }

    pub fn view(&self, now: Instant, allowance: usize) -> LaneView<'_> {
        let state = if self.event.is_some() && now >= self.event_came_at + JOIN_TIMEOUT {
            LaneState::Idle
        } else if self.is_in_flight() || self.event.is_some() || self.settling_until.is_some() {
            LaneState::Busy
        } else if !self.round.is_closed() {
            LaneState::Idle
        } else if self.flight.retry_at().is_some_and(|time| now < time) {
            LaneState::BackingOff
        } else {
            LaneState::Ready
        };
        let mut bytes = 0;
        let fitting = self.round.lines().take(self.flight.most().min(allowance)).take_while(|(line, ..)| {
            bytes += line.len();
            bytes <= self.batching.bytes
        });
        LaneView {
            state,
            waiting: self.round.waiting(),
            most: if state == LaneState::Ready { fitting.count().max(1) } else { 0 },
        }
    }

    pub fn dispatch(&mut self, pick: &Pick) -> Parcel {
        self.flight.send(*pick);
        let lines = || self.round.lines().take(pick.count);
        let mut body = Vec::with_capacity(lines().map(|(line, ..)| line.len()).sum());
        lines().for_each(|(line, ..)| body.extend_from_slice(line));
        let alone = lines()
            .next()
            .filter(|_| pick.count == 1)
            .map(|(_, partition, offset)| format!("{}/{partition}/{offset}", self.topic));
        Parcel { lane: self.name.clone(), body, alone }
    }

    pub fn settle(&mut self, outcome: &Outcome, now: Instant) {
        if let Outcome::Retry { .. } = outcome {
            self.metrics.retries.inc();
        }
        let Some(Pick { count, overdue, .. }) = self.flight.land(outcome, now) else { return };
        if let Outcome::DeadLettered = outcome {
            self.metrics.refused.inc();
        } else {
            self.metrics.delivered.inc_by(count as u64);
            self.metrics.overdue.inc_by(if overdue { count as u64 } else { 0 });
        }
        self.round.finish(count, |partition, offset| {
            if let Some(owned) = self.partitions.get_mut(&partition) {
                owned.progress.mark_delivered(offset);
            }
        });
    }

    fn catch_up(&mut self) {
        for (partition, position) in self.member.positions() {
            if let Some(owned) = self.partitions.get_mut(&partition.index) {
                owned.progress.catch_up(position);
            }
        }
    }

    pub fn save_progress(&mut self, wait: bool) {
        if self.member.assignment_lost() {
            return;
        }
        if self.event.is_none() {
            self.catch_up();
        }
        let (mut changed, all) = (Vec::new(), self.member.take_commit_failure() || wait);
        for (&index, owned) in &mut self.partitions {
            let (offset, metadata) = owned.progress.checkpoint();
            let checkpoint = Committed { offset, metadata };
            if owned.saved.replace(checkpoint.clone()).as_ref() != Some(&checkpoint) || all {
                changed.push((Partition { topic: self.topic.clone(), index }, checkpoint));
            }
        }
        self.member.commit(changed, wait);
    }

    fn end_of(&self, index: i32) -> Option<i64> {
        self.member.known_end(&Partition { topic: self.topic.clone(), index })
    }

    pub fn publish_backlog(&self, now_ms: i64) {
        let unread =
            |(&index, owned): (&i32, &OwnedPartition)| Some((self.end_of(index)? - owned.progress.next()).max(0));
        self.metrics
            .backlog
            .set(self.partitions.iter().filter_map(unread).sum::<i64>() + self.round.waiting().len() as i64);
        let oldest_ms = self.round.waiting().iter().map(|record| record.since_ms).min().unwrap_or(now_ms);
        self.metrics.oldest_age.set((now_ms - oldest_ms).max(0) as f64 / 1e3);
    }

    /// The next time at which the lane changes by itself.
    pub fn deadline(&self) -> Option<Instant> {
        self.settling_until.or(self.gathered_at).or(self.flight.retry_at())
    }

    pub fn is_in_flight(&self) -> bool {
        self.flight.is_under_way()
    }

    pub fn health(&mut self, now: Instant) -> Health {
        self.member.health(now)
    }

    pub fn destination_trouble(&self) -> Option<String> {
        self.flight.is_failing().then(|| format!("the destination does not take the lane `{}`", self.name))
    }
}
