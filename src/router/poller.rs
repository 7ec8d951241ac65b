//! The polling thread's loop: serve the group, fill a batch, hand it to the writer.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use tracing::info;

use super::Router;
use super::assignment::{Assignment, Cursor};
use super::batch::Batch;
use super::pace::Input;
use super::sorter::{Arrival, Now, Sorter};
use super::start::Starts;
use super::worker::Job;
use super::writer::Writer;
use crate::kafka::{Event, GroupError, Member, Partition, Resume, Transaction};
use crate::metrics::RuleMetrics;
use crate::record::HeaderBuf;
use crate::record::trailer::Source;

const RECORDS_PER_TURN: usize = 256;
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
const CHORE_PERIOD: Duration = Duration::from_secs(1);
/// More unread records than this in a partition are a backlog.
const BACKLOG_RECORDS: i64 = 1_000;
const MIN_BATCH_WEIGHT: usize = 64 << 10;

pub struct Poller<'r> {
    router: &'r Router,
    starts: Starts,
    writer: Writer<'r>,
    sorter: Sorter,
    rule_metrics: RuleMetrics,
    assignment: Assignment,
    filling: Batch,
    /// `None` while the writer has it.
    spare: Option<Batch>,
    /// Halved by a failure, so that a slow cluster gets batches that it can take in time.
    full_weight: usize,
    /// Set when what was read can no longer be committed. Nothing is read until the rewind.
    must_rewind: bool,
    headers: HeaderBuf,
    last_record: Instant,
    next_chores: Instant,
}

impl<'r> Poller<'r> {
    pub fn new(router: &'r Router, writer: Writer<'r>, starts: Starts) -> Self {
        let batch = || Batch::new(router.topics.outputs.len());
        Self {
            sorter: Sorter::new(Arc::clone(&router.topology), writer.first_limits.record_bytes.clone()),
            rule_metrics: router.metrics.for_rules(&router.topology),
            assignment: Assignment::default(),
            filling: batch(),
            spare: Some(batch()),
            full_weight: Self::max_weight(router),
            must_rewind: false,
            headers: HeaderBuf::default(),
            last_record: Instant::now(),
            next_chores: Instant::now(),
            router,
            starts,
            writer,
        }
    }

    fn max_weight(router: &Router) -> usize {
        router.memory_bytes / 5
    }

    pub fn run(&mut self, member: &mut Member) -> Result<(), GroupError> {
        while !self.router.status.is_stopping() {
            self.turn(member)?;
        }
        self.router.status.set_ready(false);
        Ok(self.commit_all(member)?)
    }

    /// Forgets all that was read under a membership that has ended without a revoke.
    pub fn abandon_assignment(&mut self) -> anyhow::Result<()> {
        self.router.status.set_ready(false);
        self.await_writer()?;
        self.filling.clear();
        mem::take(&mut self.assignment).iter_mut().for_each(|cursor| self.router.metrics.forget_lag(&cursor.partition));
        Ok(())
    }

    fn turn(&mut self, member: &mut Member) -> Result<(), GroupError> {
        self.collect_report()?;
        // An event must be answered before anything more is read or sealed.
        if let Some(event) = member.poll()? {
            return Ok(self.rebalance(event, member)?);
        }
        if member.has_stopped() && !self.must_rewind {
            // If retention has overtaken a partition, the batch holds the last copy of its records.
            self.commit_all(member)?;
            self.must_rewind = true;
        }
        if self.must_rewind && !self.writer.is_busy() {
            return Ok(self.rewind(member)?);
        }
        let now = Now::read();
        self.router.status.beat();
        let is_full = self.filling.weight() >= self.full_weight;
        let taken = if is_full || self.must_rewind { 0 } else { self.take_records(member, now)? };
        if now.steady >= self.next_chores {
            self.do_chores(member, now)?;
        }

        let mut wake_at = now.steady + LONGEST_SLEEP;
        if !self.writer.is_busy() && !self.must_rewind {
            let seal_at = if is_full { Some(now.steady) } else { self.filling.pace.seal_at(self.input(member, taken)) };
            match seal_at {
                Some(time) if time <= now.steady => return Ok(self.seal(member)?),
                Some(time) => wake_at = wake_at.min(time),
                None => {}
            }
        }
        if taken == 0 {
            thread::park_timeout(wake_at - now.steady);
        }
        Ok(())
    }

    fn take_records(&mut self, member: &mut Member, now: Now) -> anyhow::Result<usize> {
        let now_ms = now.wall.timestamp_millis();
        let taken = member.take(RECORDS_PER_TURN, |message| {
            let Some(cursor) = self.assignment.find(message.topic(), message.partition()) else { return };
            let timestamp_ms = message.timestamp_ms().unwrap_or(now_ms);
            if cursor.advance(message.offset(), timestamp_ms) {
                message.copy_headers(&mut self.headers);
                let Partition { topic, index } = &cursor.partition;
                let source = Source { topic, partition: *index, offset: message.offset() };
                let arrival = Arrival {
                    source,
                    key: message.key(),
                    value: message.value(),
                    headers: self.headers.view(),
                    timestamp_ms,
                };
                self.sorter.sort(&arrival, now, &mut self.filling);
            }
        })?;
        if taken > 0 {
            self.last_record = now.steady;
        }
        Ok(taken)
    }

    fn input(&self, member: &Member, taken: usize) -> Input {
        let unread = |cursor: &Cursor| Some(cursor.unread(member.known_end(&cursor.partition)?));
        if taken == RECORDS_PER_TURN {
            Input::Flowing
        } else if self.assignment.last_found().and_then(unread).is_some_and(|unread| unread > BACKLOG_RECORDS) {
            Input::Backlog(self.last_record)
        } else {
            Input::CaughtUp
        }
    }

    /// The writer must be free.
    fn seal(&mut self, member: &Member) -> anyhow::Result<()> {
        if !self.assignment.has_unsealed() {
            self.filling.clear();
            return Ok(());
        }
        let Some(ownership) = member.proof_of_ownership() else {
            self.must_rewind = true;
            return Ok(());
        };
        let transaction = Arc::new(Transaction::new(self.assignment.seal(), ownership));
        let batch = mem::replace(&mut self.filling, self.spare.take().unwrap_or_default());
        self.writer.submit(Job { batch, transaction })
    }

    fn collect_report(&mut self) -> anyhow::Result<()> {
        let Some(mut report) = self.writer.report()? else { return Ok(()) };
        if report.committed {
            self.assignment.mark_committed();
            self.rule_metrics.publish(&report.batch.tally, Now::read().wall.timestamp_millis());
            self.full_weight = (self.full_weight + self.full_weight / 4).min(Self::max_weight(self.router));
        } else {
            // The batch that is filling follows records that did not commit, so it must not commit either.
            self.must_rewind = true;
            self.full_weight = (self.full_weight / 2).max(MIN_BATCH_WEIGHT);
        }
        if let Some(limits) = report.limits {
            self.sorter.limits = limits.record_bytes;
        }
        report.batch.clear();
        self.spare = Some(report.batch);
        Ok(())
    }

    /// Commits whatever has been read, if that is still possible, and waits for the outcome.
    fn commit_all(&mut self, member: &Member) -> anyhow::Result<()> {
        self.await_writer()?;
        if !self.must_rewind && self.filling.tally.records() > 0 {
            self.seal(member)?;
        }
        self.await_writer()
    }

    fn await_writer(&mut self) -> anyhow::Result<()> {
        loop {
            self.router.status.beat();
            self.collect_report()?;
            if !self.writer.is_busy() {
                return Ok(());
            }
            thread::park_timeout(LONGEST_SLEEP);
        }
    }

    fn rebalance(&mut self, event: Event, member: &mut Member) -> anyhow::Result<()> {
        self.commit_all(member)?;
        let kept = match event {
            Event::Revoked(partitions) => {
                self.router.metrics.rebalanced(if member.assignment_lost() { "lost" } else { "revoked" });
                self.assignment.remove(&partitions);
                partitions.iter().for_each(|partition| self.router.metrics.forget_lag(partition));
                member.release(&partitions)?;
                self.assignment.next_offsets()
            }
            Event::Assigned(partitions) => {
                self.router.metrics.rebalanced("assigned");
                let kept = self.assignment.next_offsets();
                let resumes = loop {
                    match self.resume(member, &partitions)? {
                        Some(resumes) => break resumes,
                        None if self.router.status.is_stopping() => return Ok(()),
                        None => {}
                    }
                };
                member.accept(&resumes)?;
                info!("routing {} partitions", kept.len() + resumes.len());
                kept
            }
        };
        member.reposition(&kept)?;
        self.next_chores = Instant::now();
        Ok(())
    }

    /// Discards what was read, and reads again from the group's offsets: after an unknown outcome, only they know.
    fn rewind(&mut self, member: &mut Member) -> anyhow::Result<()> {
        self.filling.clear();
        let partitions: Vec<_> = self.assignment.iter_mut().map(|cursor| cursor.partition.clone()).collect();
        if self.resume(member, &partitions)?.is_some() {
            member.reposition(&self.assignment.next_offsets())?;
            self.must_rewind = false;
            self.next_chores = Instant::now();
        }
        Ok(())
    }

    /// Finds where the partitions go on, and starts their cursors there. `None` means that Kafka cannot say yet.
    fn resume(&mut self, member: &Member, partitions: &[Partition]) -> anyhow::Result<Option<Vec<Resume>>> {
        self.router.status.beat();
        let Some(resumes) = member.resume_points(partitions, |partition| self.starts.offset(partition))? else {
            self.router.status.set_ready(false);
            return Ok(None);
        };
        self.router.metrics.input_lost.inc_by(resumes.iter().map(|resume| resume.report_loss("routed")).sum());
        self.assignment.resume(&resumes, Now::read().wall.timestamp_millis());
        Ok(Some(resumes))
    }

    fn do_chores(&mut self, member: &mut Member, now: Now) -> anyhow::Result<()> {
        self.next_chores = now.steady + CHORE_PERIOD;
        if !self.must_rewind {
            self.assignment.catch_up(&member.positions());
            if self.filling.tally.records() == 0 && self.assignment.has_unsealed() {
                self.filling.pace.due_by(now.steady);
            }
        }
        let metrics = &self.router.metrics;
        metrics.assigned_partitions.set(self.assignment.iter_mut().len() as i64);
        for cursor in self.assignment.iter_mut() {
            let lag = cursor.lag(member.known_end(&cursor.partition), now.wall.timestamp_millis());
            metrics.set_lag(&cursor.partition, lag.records, lag.millis);
        }
        self.router.status.set_ready(member.is_ready(&self.sorter.topology().input.topics[0]));
        self.reload(member)
    }

    fn reload(&mut self, member: &Member) -> anyhow::Result<()> {
        if let Some(topology) = self.router.reloads.take() {
            // No transaction holds the work of two sets of rules.
            self.commit_all(member)?;
            self.rule_metrics = self.router.metrics.for_rules(&topology);
            info!("the rules {} are in force", topology.hash);
            self.sorter = Sorter::new(topology, mem::take(&mut self.sorter.limits));
        }
        Ok(())
    }
}
