//! The polling thread's loop: serve the group, fill a batch, hand it to the committer.
//!
//! It never waits for the committer, and the time is an argument, so the gauges move whatever Kafka does.

use std::mem;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::info;

use super::accounts::Accounts;
use super::backlog::{Backlog, Depth};
use super::batch::Batch;
use super::batch_limit::BatchLimit;
use super::committer::{Job, Report};
use super::cursor::Cursors;
use super::outputs::{OutputSet, Outputs, TopicView};
use super::quota::{Quota, STORM_WEIGHT};
use super::scout::{Allowance, MainConsumer, Scout};
use super::session::{Phase, Session};
use super::sorter::{Now, Sorter};
use super::watchdog::Watchdog;
use crate::kafka::{Failure, GroupConsumer, GroupError, Interruption, Outcome, Transaction};
use crate::metrics::{RouterMetrics, RuleMetrics};
use crate::rules::CurrentRules;
use crate::service::{Part, Status};
use crate::topology::Topology;

/// Also the longest that the loop sleeps.
const REVIEW_PERIOD: Duration = Duration::from_millis(100);
const TICK_PERIOD: Duration = Duration::from_secs(1);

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
    pub topics: Arc<dyn TopicView>,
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
    /// All that was read is committed, for a stop or for rules with other outputs.
    Stopped,
}

/// The batch that the committer has.
struct InFlight {
    weight: usize,
    rule_metrics: Rc<RuleMetrics>,
}

pub struct Poller<C> {
    settings: Settings,
    commits: C,
    session: Session,
    /// As of the last turn, so that each is counted once.
    interruption: Option<Interruption>,
    scout: Scout,
    sorter: Sorter,
    rule_metrics: Rc<RuleMetrics>,
    /// Rules that come into force with the next batch, so that no transaction holds the work of two sets.
    next_rules: Option<Arc<Topology>>,
    /// Set by rules that write to other topics, which take a new poller and committer.
    has_other_outputs: bool,
    in_flight: Option<InFlight>,
    spare: Batch,
    batch_limit: BatchLimit,
    quota: Quota,
    backlog: Backlog,
    depth: Depth,
    unwritable: OutputSet,
    /// Set once a record has needed an output that is unwritable. Only the scout reads until those outputs change.
    is_blocked_on_output: bool,
    accounts: Accounts,
    watchdog: Watchdog,
    review_at: Instant,
    tick_at: Instant,
}

impl<C: Commits> Poller<C> {
    /// The settings' outputs must be those of `topology`.
    pub fn new(settings: Settings, topology: Arc<Topology>, commits: C, scout: Scout, now: Instant) -> Self {
        // The consumer may have its partitions already, so the first turn asks it where they stand.
        let mut session = Session::new(Cursors::default(), Batch::default(), now);
        session.end();
        Self {
            session,
            has_other_outputs: false,
            rule_metrics: Rc::new(settings.metrics.for_rules(&topology)),
            sorter: Sorter::new(topology, Arc::clone(&settings.outputs)),
            interruption: None,
            next_rules: None,
            in_flight: None,
            spare: Batch::default(),
            batch_limit: BatchLimit::new(settings.max_batch_weight),
            quota: Quota::default(),
            backlog: Backlog::new(now),
            depth: Depth::Middling,
            unwritable: OutputSet::default(),
            is_blocked_on_output: false,
            accounts: Accounts::new(settings.metrics.clone()),
            watchdog: Watchdog::new(settings.stuck_after),
            review_at: now,
            tick_at: now,
            settings,
            commits,
            scout,
        }
    }

    pub fn announce_rules(&self) {
        info!("the rules {} are in force", self.sorter.topology().hash);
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
        let (interruption, is_stopping) =
            (consumer.poll(now.steady)?, self.settings.status.is_stopping() || self.has_other_outputs);
        if mem::replace(&mut self.interruption, interruption) != interruption {
            interruption.inspect(|&cause| self.settings.metrics.interrupted(cause));
        }
        if interruption.is_some() || is_stopping {
            self.session.finish(interruption, now.steady);
        }
        if now.steady >= self.review_at {
            self.review(consumer, now.steady)?;
        }
        if now.steady >= self.tick_at {
            self.tick(consumer, now)?;
        }

        let (is_busy, wait) = (self.in_flight.is_some(), Turn::SleepUntil(self.review_at));
        let group_waits = interruption.is_some_and(|cause| cause != Interruption::Halted);
        match self.session.phase() {
            Phase::Routing => return Ok(self.route(consumer, now)?),
            Phase::Finishing { .. } if is_busy => return Ok(wait),
            Phase::Finishing { .. } if self.session.filling.is_empty() => self.session.end(),
            Phase::Finishing { .. } => self.seal(consumer, now.steady),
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
            self.rule_metrics = Rc::new(self.settings.metrics.for_rules(&topology));
            self.sorter.reload(topology);
            self.announce_rules();
        }
        // The records of one value commit together, so a batch can outgrow its share. The next one then gets less.
        let (share, in_flight) =
            (self.settings.max_batch_weight, self.in_flight.as_ref().map_or(0, |batch| batch.weight));
        let room = if self.next_rules.is_some() { 0 } else { share.min((2 * share).saturating_sub(in_flight)) };
        let allowance =
            Allowance { weight: if self.scout.is_at_work() { room / 5 } else { 0 }, unwritable: &self.unwritable };
        let full_weight = self.batch_limit.weight().min(room - allowance.weight);

        let is_backlog_paused = self.is_backlog_paused(now.steady);
        let Session { cursors, filling, .. } = &mut self.session;
        let mut has_read = self.scout.read(cursors, &mut self.sorter, filling, &allowance, now)?;
        let is_full = filling.weight() >= full_weight;
        if is_full || is_backlog_paused {
            self.backlog.held_up();
        } else {
            let taken = self.session.read(consumer, &mut self.sorter, full_weight, now)?;
            self.backlog.took(taken, now.steady);
            has_read |= taken > 0;
        }

        let seal_at = if is_full { Some(now.steady) } else { self.session.seal_at() };
        let seal_at = seal_at.map(|time| if self.scout.is_at_work() { self.quota.next_request_at(time) } else { time });
        Ok(match seal_at.filter(|_| self.in_flight.is_none()) {
            Some(time) if time <= now.steady => {
                self.seal(consumer, now.steady);
                Turn::Again
            }
            _ if has_read => Turn::Again,
            time => Turn::SleepUntil(time.map_or(self.review_at, |time| time.min(self.review_at))),
        })
    }

    fn is_backlog_paused(&self, now: Instant) -> bool {
        self.is_blocked_on_output || (self.sorter.may_overtake() && self.quota.backlog_pauses(now))
    }

    /// The committer must be free.
    fn seal(&mut self, consumer: &impl GroupConsumer<GroupMetadata = C::GroupMetadata>, now: Instant) {
        if self.session.filling.needs_any(&self.unwritable) {
            self.is_blocked_on_output = true;
            return self.session.end();
        }
        let Some(group_metadata) = consumer.group_metadata() else { return self.session.end() };
        let offsets = self.session.cursors.seal();
        if offsets.is_empty() {
            return self.session.filling.clear();
        }
        self.sorter.storm.limiter.seal();
        let mut batch = mem::replace(&mut self.session.filling, mem::take(&mut self.spare));
        batch.tally.is_backlog = self.sorter.may_overtake() && self.depth != Depth::Short;
        self.in_flight = Some(InFlight { weight: batch.weight(), rule_metrics: Rc::clone(&self.rule_metrics) });
        // A storm can meet a quota before it has made a backlog.
        let is_storm = self.scout.is_at_work() || (self.sorter.may_overtake() && batch.weight() > STORM_WEIGHT);
        // A session's last batch may hold the only copy of its records.
        let is_last = self.session.phase() != Phase::Routing;
        let yields_to_quota = is_storm && !is_last && batch.has_backlog() && self.quota.backlog_yields(now);
        self.commits.submit(Job { batch, transaction: Transaction { offsets, group_metadata, yields_to_quota } });
    }

    fn collect(&mut self, mut report: Report<C::GroupMetadata>, now: Now) {
        let Some(InFlight { weight, rule_metrics }) = self.in_flight.take() else { return };
        self.accounts.record_outcome(&mut report, rule_metrics, now.wall.timestamp_millis());
        let Report { job: Job { mut batch, transaction }, outcome, duration, throttle, outputs } = report;
        if let Outcome::Aborted(Failure::MetadataTooLarge, _) = outcome {
            let sizes = transaction.offsets.iter().map(|(_, committed)| committed.metadata.len());
            self.scout.metadata_refused(sizes.max().unwrap_or_default());
        }
        if let Outcome::Committed = outcome {
            self.session.cursors.mark_committed();
            self.sorter.storm.limiter.committed();
            self.batch_limit.committed(weight, duration, self.scout.is_at_work());
        } else {
            // The batch that is filling follows records that may not have committed, so it must not commit either.
            self.session.end();
            self.batch_limit.failed();
        }
        // A throttle on a small batch, with nothing overtaking, must not pause the main consumer.
        let throttle = throttle.filter(|_| transaction.yields_to_quota || self.scout.is_at_work());
        self.quota.transaction_ended(throttle, batch.has_backlog(), now.steady);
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
        let (metrics, now_ms) = (&self.settings.metrics, now.wall.timestamp_millis());
        // While a transaction is under way the offsets may yet change, and the call only answers the group.
        let Some(resumes) = consumer.resume(now.steady)?.filter(|_| self.in_flight.is_none()) else { return Ok(false) };
        if interruption == Some(Interruption::Assigned) {
            info!("routing {} partitions", resumes.len());
        }
        let (cursors, lost) = Cursors::new(&resumes, now_ms)?;
        metrics.input_lost.inc_by(lost);
        self.accounts.confirm(&resumes, now_ms);
        self.session.cursors.iter().for_each(|cursor| metrics.forget_lag(&cursor.partition));
        self.sorter.storm.limiter.rewind();
        self.scout.bookmark(&self.session.cursors);
        self.session = Session::new(cursors, mem::take(&mut self.session.filling), now.steady);
        if self.scout.is_at_work() {
            self.start_scout(consumer, now.steady)?;
        }
        (self.depth, self.tick_at) = (Depth::Middling, now.steady);
        Ok(true)
    }

    fn start_scout(&mut self, consumer: &impl GroupConsumer, now: Instant) -> anyhow::Result<()> {
        let main = match (self.is_blocked_on_output, self.quota.backlog_pauses(now)) {
            (true, _) => MainConsumer::Blocked,
            (_, true) => MainConsumer::Pauses(&self.backlog),
            _ => MainConsumer::Reads(&self.backlog),
        };
        self.scout.start(&self.session.cursors, |partition| consumer.known_end(partition), main, now)
    }

    /// Looks at the outputs and the backlog, and starts or stops the scout.
    fn review(&mut self, consumer: &impl GroupConsumer, now: Instant) -> anyhow::Result<()> {
        self.review_at = now + REVIEW_PERIOD;
        let unwritable = self.sorter.packer.outputs.unwritable(&*self.settings.topics);
        self.is_blocked_on_output &= self.unwritable.is_subset(&unwritable);
        self.unwritable = unwritable;
        if self.session.phase() != Phase::Routing {
            return Ok(());
        }
        let unread = self.session.catch_up(consumer);
        let depth = self.backlog.review(unread, now);
        self.depth = if self.is_backlog_paused(now) { Depth::Long } else { depth };
        match self.depth {
            _ if !self.sorter.may_overtake() => self.scout.stop()?,
            Depth::Short => self.scout.stop()?,
            Depth::Long if !self.scout.is_at_work() => self.start_scout(consumer, now)?,
            Depth::Long | Depth::Middling => {}
        }
        if self.scout.review(&mut self.session.cursors, now)?.is_break() {
            self.session.end();
        }
        Ok(())
    }

    /// The work of each second: reloads, gauges and readiness.
    fn tick(&mut self, consumer: &mut impl GroupConsumer, now: Now) -> anyhow::Result<()> {
        self.tick_at = now.steady + TICK_PERIOD;
        let (rules, old_rules) = (self.settings.rules.get(), self.sorter.topology());
        self.has_other_outputs |= !rules.output_topics().eq(old_rules.output_topics());
        self.next_rules = Some(rules).filter(|rules| !Arc::ptr_eq(rules, old_rules) && !self.has_other_outputs);
        self.session.commit_bare_offsets(now.steady);

        let (metrics, health, cursors) =
            (&self.settings.metrics, consumer.health(now.steady), &mut self.session.cursors);
        metrics.assigned_partitions.set(cursors.iter().len() as i64);
        metrics.overtake.ahead.set(cursors.iter().map(|cursor| cursor.ahead() as i64).sum());
        metrics.paused_partitions.set(health.paused_partitions as i64);
        metrics.input_resets.inc_by(health.resets);
        for cursor in cursors.iter_mut() {
            // A consumer whose queue is full does not fetch, and so does not learn where the end is.
            let end = consumer.known_end(&cursor.partition).max(self.scout.known_end(&cursor.partition));
            let lag = cursor.lag(end, now.wall.timestamp_millis());
            metrics.set_lag(&cursor.partition, lag.records, lag.millis);
        }
        let slow_call = self.watchdog.tick(self.commits.steps(), health.trouble.is_none(), TICK_PERIOD)?;
        self.settings.status.report(Part::Input, health.trouble.or(slow_call));
        Ok(())
    }
}
