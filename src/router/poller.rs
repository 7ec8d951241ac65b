//! The polling thread's loop: serve the group, fill a batch, hand it to the committer.
//!
//! It never waits for the committer, and the time is an argument, so the gauges move whatever Kafka does.

use std::mem;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tracing::info;

use super::batch::Batch;
use super::committer::{Job, Report};
use super::outputs::Outputs;
use super::session::{Phase, Session};
use super::sorter::{Now, Sorter};
use crate::kafka::{Commit, Failure, GroupConsumer, GroupError, Interruption, Outcome, Resume, Transaction};
use crate::metrics::{RouterMetrics, RuleMetrics, Tally, TransactionOutcome};
use crate::rules::CurrentRules;
use crate::service::{Part, Status};
use crate::topology::Topology;

const LONGEST_SLEEP: Duration = Duration::from_millis(100);
const TICK_PERIOD: Duration = Duration::from_secs(1);
const SLOW_CALL: Duration = Duration::from_secs(10);
const MIN_BATCH_WEIGHT: usize = 64 << 10;

/// The poller's end of the committer.
pub trait Commits {
    type GroupMetadata;

    fn submit(&mut self, job: Job<Self::GroupMetadata>);

    /// An error means that the router must exit.
    fn report(&mut self, now: Instant) -> anyhow::Result<Option<Box<Report<Self::GroupMetadata>>>>;

    /// A count that stands still only while a call to Kafka lasts.
    fn steps(&self) -> u64;
}

pub struct Settings {
    pub outputs: Arc<Outputs>,
    pub max_batch_weight: usize,
    /// A call of the committer's that lasts this long, while Kafka answers the consumer, will never return.
    pub stuck_after: Duration,
    pub metrics: RouterMetrics,
    pub status: Arc<Status>,
    pub rules: CurrentRules,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Turn {
    Again,
    /// Or until a record, an event or a report arrives.
    SleepUntil(Instant),
    Stopped,
}

/// The batch that the committer has.
struct InFlight {
    weight: usize,
    rule_metrics: Rc<RuleMetrics>,
}

/// A transaction that is counted once the group's offsets show how it ended.
struct Unconfirmed {
    offsets: Vec<Commit>,
    tally: Tally,
    rule_metrics: Rc<RuleMetrics>,
}

pub struct Poller<C> {
    settings: Settings,
    commits: C,
    session: Session,
    sorter: Sorter,
    rule_metrics: Rc<RuleMetrics>,
    /// Rules that come into force with the next batch, so that no transaction holds the work of two sets.
    next_rules: Option<Arc<Topology>>,
    in_flight: Option<InFlight>,
    unconfirmed: Option<Unconfirmed>,
    spare: Batch,
    /// Halved by a failure, so that a slow cluster gets batches that it can take in time.
    full_weight: usize,
    tick_at: Instant,
    /// The committer's steps at the last tick, and for how many ticks' time they have stood still.
    last_steps: u64,
    call_duration: Duration,
}

impl<C: Commits> Poller<C> {
    pub fn new(settings: Settings, commits: C, now: Instant) -> Self {
        let topology = settings.rules.get();
        Self {
            session: Session::new(&[], Batch::default(), now, 0),
            sorter: Sorter::new(Arc::clone(&topology), Arc::clone(&settings.outputs)),
            rule_metrics: Rc::new(settings.metrics.for_rules(&topology)),
            next_rules: None,
            in_flight: None,
            unconfirmed: None,
            spare: Batch::default(),
            full_weight: settings.max_batch_weight,
            tick_at: now,
            last_steps: 0,
            call_duration: Duration::ZERO,
            settings,
            commits,
        }
    }

    pub fn into_commits(self) -> C {
        self.commits
    }

    /// For a membership that has ended without a revoke.
    pub fn lose_membership(&mut self) {
        self.session.end();
        self.settings.status.report(Part::Input, Some("joining the group again".to_owned()));
    }

    pub fn turn<G>(&mut self, consumer: &mut G, now: Now) -> Result<Turn, GroupError>
    where
        G: GroupConsumer<GroupMetadata = C::GroupMetadata>,
    {
        self.settings.status.beat();
        if let Some(report) = self.commits.report(now.steady)? {
            self.collect(*report, now);
        }
        let (interruption, is_stopping) = (consumer.poll(now.steady)?, self.settings.status.is_stopping());
        if interruption.is_some() || is_stopping {
            self.session.finish(interruption, now.steady);
        }
        if now.steady >= self.tick_at {
            self.tick(consumer, now)?;
        }

        let (is_busy, wait) = (self.in_flight.is_some(), Turn::SleepUntil(now.steady + LONGEST_SLEEP));
        let group_waits = interruption.is_some_and(|cause| cause != Interruption::Halted);
        match self.session.phase() {
            Phase::Routing => return Ok(self.route(consumer, now)?),
            Phase::Finishing { .. } if is_busy => return Ok(wait),
            Phase::Finishing { .. } if self.session.filling.is_empty() => self.session.end(),
            Phase::Finishing { .. } => self.seal(consumer),
            Phase::Ended if is_busy && !group_waits => return Ok(wait),
            Phase::Ended if is_stopping && !is_busy => return Ok(Turn::Stopped),
            Phase::Ended => return Ok(if self.resume(consumer, interruption, now)? { Turn::Again } else { wait }),
        }
        Ok(Turn::Again)
    }

    fn route<G>(&mut self, consumer: &mut G, now: Now) -> anyhow::Result<Turn>
    where
        G: GroupConsumer<GroupMetadata = C::GroupMetadata>,
    {
        if let Some(topology) = self.next_rules.take_if(|_| self.session.filling.is_empty()) {
            info!("the rules {} are in force", topology.hash);
            self.rule_metrics = Rc::new(self.settings.metrics.for_rules(&topology));
            self.sorter = Sorter::new(topology, Arc::clone(&self.sorter.packer.outputs));
        }
        // The records of one value commit together, so a batch can outgrow its share. The next one then gets less.
        let in_flight = self.in_flight.as_ref().map_or(0, |batch| batch.weight);
        let full_weight = self.full_weight.min((2 * self.settings.max_batch_weight).saturating_sub(in_flight));
        let is_closed = self.session.filling.weight() >= full_weight || self.next_rules.is_some();
        let has_read = !is_closed && self.session.read(consumer, &mut self.sorter, full_weight, now)?;
        let seal_at = if is_closed { Some(now.steady) } else { self.session.seal_at() };
        Ok(match seal_at.filter(|_| self.in_flight.is_none()) {
            Some(time) if time <= now.steady => {
                self.seal(consumer);
                Turn::Again
            }
            _ if has_read => Turn::Again,
            time => Turn::SleepUntil(time.into_iter().fold(now.steady + LONGEST_SLEEP, Instant::min)),
        })
    }

    /// The committer must be free.
    fn seal(&mut self, consumer: &impl GroupConsumer<GroupMetadata = C::GroupMetadata>) {
        let Some(group_metadata) = consumer.group_metadata() else { return self.session.end() };
        let offsets = self.session.cursors.seal();
        if offsets.is_empty() {
            return self.session.filling.clear();
        }
        let batch = mem::replace(&mut self.session.filling, mem::take(&mut self.spare));
        self.in_flight = Some(InFlight { weight: batch.weight(), rule_metrics: Rc::clone(&self.rule_metrics) });
        self.commits.submit(Job { batch, transaction: Transaction { offsets, group_metadata } });
    }

    fn collect(&mut self, report: Report<C::GroupMetadata>, now: Now) {
        let Report { job: Job { mut batch, transaction }, outcome, duration, outputs } = report;
        let (metrics, Some(InFlight { rule_metrics, .. })) = (&self.settings.metrics, self.in_flight.take()) else {
            return;
        };
        metrics.transaction_took(duration, batch.tally.records());
        match outcome {
            Outcome::Committed => {
                metrics.transaction_ended(TransactionOutcome::Committed);
                rule_metrics.publish(&batch.tally, now.wall.timestamp_millis());
                self.session.cursors.mark_committed();
            }
            Outcome::Aborted(Failure::Fenced, _) => metrics.transaction_ended(TransactionOutcome::Fenced),
            Outcome::Aborted(..) => metrics.transaction_ended(TransactionOutcome::Aborted),
            Outcome::Unknown(_) => {
                let tally = mem::take(&mut batch.tally);
                self.unconfirmed = Some(Unconfirmed { offsets: transaction.offsets, tally, rule_metrics });
            }
        }
        if let Outcome::Committed = outcome {
            self.full_weight = (self.full_weight + self.full_weight / 4).min(self.settings.max_batch_weight);
        } else {
            // The batch that is filling follows records that may not have committed, so it must not commit either.
            self.session.end();
            self.full_weight = (self.full_weight / 2).max(MIN_BATCH_WEIGHT);
        }
        self.sorter.packer.outputs = outputs;
        batch.clear();
        batch.shrink_to(self.settings.max_batch_weight);
        self.spare = batch;
    }

    /// Begins a session from the group's offsets, which alone know what has committed. Tells whether it could.
    fn resume(
        &mut self,
        consumer: &mut impl GroupConsumer,
        interruption: Option<Interruption>,
        now: Now,
    ) -> Result<bool, GroupError> {
        let metrics = &self.settings.metrics;
        interruption.inspect(|&cause| metrics.interrupted(cause));
        // While a transaction is under way the offsets may yet change, and the call only answers the group.
        let Some(resumes) = consumer.resume(now.steady)?.filter(|_| self.in_flight.is_none()) else { return Ok(false) };
        if interruption == Some(Interruption::Assigned) {
            info!("routing {} partitions", resumes.len());
        }
        metrics.input_lost.inc_by(resumes.iter().map(|resume| resume.report_loss("routed")).sum());
        self.session.cursors.iter_mut().for_each(|cursor| metrics.forget_lag(&cursor.partition));
        self.confirm(&resumes, now);
        let filling = mem::take(&mut self.session.filling);
        self.session = Session::new(&resumes, filling, now.steady, now.wall.timestamp_millis());
        self.tick_at = now.steady;
        Ok(true)
    }

    fn confirm(&mut self, resumes: &[Resume], now: Now) {
        let committed = self.unconfirmed.iter().flat_map(|it| &it.offsets).find_map(|(partition, sealed)| {
            let resume = resumes.iter().find(|resume| resume.partition == *partition)?;
            Some(resume.committed.as_ref() == Some(sealed))
        });
        match self.unconfirmed.take_if(|_| committed.is_some()) {
            Some(Unconfirmed { tally, rule_metrics, .. }) if committed == Some(true) => {
                self.settings.metrics.transaction_ended(TransactionOutcome::Committed);
                rule_metrics.publish(&tally, now.wall.timestamp_millis());
            }
            Some(_) => self.settings.metrics.transaction_ended(TransactionOutcome::Aborted),
            None => {}
        }
    }

    /// The periodic work.
    fn tick(&mut self, consumer: &mut impl GroupConsumer, now: Now) -> anyhow::Result<()> {
        self.tick_at = now.steady + TICK_PERIOD;
        self.next_rules = Some(self.settings.rules.get()).filter(|rules| !Arc::ptr_eq(rules, self.sorter.topology()));
        if self.session.phase() == Phase::Routing {
            self.session.catch_up(consumer, now.steady);
        }
        let (metrics, health) = (&self.settings.metrics, consumer.health(now.steady));
        metrics.assigned_partitions.set(self.session.cursors.iter_mut().len() as i64);
        metrics.paused_partitions.set(health.paused_partitions as i64);
        metrics.input_resets.inc_by(health.resets);
        for cursor in self.session.cursors.iter_mut() {
            let lag = cursor.lag(consumer.known_end(&cursor.partition), now.wall.timestamp_millis());
            metrics.set_lag(&cursor.partition, lag.records, lag.millis);
        }

        // Counted in ticks, so that a pause of the whole process does not count.
        let stands_still = mem::replace(&mut self.last_steps, self.commits.steps()) == self.last_steps;
        let is_stuck = stands_still && health.trouble.is_none();
        self.call_duration = if is_stuck { self.call_duration + TICK_PERIOD } else { Duration::ZERO };
        let stuck_after = self.settings.stuck_after;
        ensure!(
            self.call_duration < stuck_after,
            "a transaction call has not returned for {stuck_after:?}; a restart ends it"
        );
        let slow = (self.call_duration >= SLOW_CALL).then(|| "a transaction is waiting for Kafka".to_owned());
        self.settings.status.report(Part::Input, health.trouble.or(slow));
        Ok(())
    }
}
