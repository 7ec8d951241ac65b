//! A Kafka in memory with one input partition, and a router on it whose two threads take turns on the test's clock.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::kafka::{
    AbortProof, Committed, Failure, Fetched, GroupConsumer, GroupError, Halt, Health, Interruption, Lookahead, Outcome,
    Outgoing, Partition, Producer, Resume, Start, TopicInfo, Transaction,
};
use crate::metrics::{Registry, RouterMetrics};
use crate::record::trailer::Trailer;
use crate::router::committer::{Brokers, Committer, Job, Report, Stepped};
use crate::router::outputs::{Outputs, TopicHealth, TopicView};
use crate::router::poller::{Commits, Poller, Settings, Turn};
use crate::router::scout::Scout;
use crate::router::sorter::Now;
use crate::rules::CurrentRules;
use crate::service::Status;
use crate::topology::Topology;

type Generation = u32;

/// How a commit ends, if not well.
#[derive(Clone, Debug)]
pub enum Ending {
    Abort(Failure),
    Unanswered,
    Unknown { committed: bool },
}

#[derive(Default)]
pub struct Kafka {
    /// Each value with its timestamp.
    pub log: Vec<(&'static str, i64)>,
    pub endings: VecDeque<Ending>,
    pub interruptions: VecDeque<Interruption>,
    pub failing_repairs: usize,
    pub unreadable_offsets: usize,
    pub producer_is_broken: bool,
    pub is_away: bool,
    pub is_over_quota: bool,
    /// How many records the member gets before time passes, if not all.
    pub pace: Option<usize>,
    /// The same for the scout.
    pub scout_pace: Option<usize>,
    pub low_lane: Option<TopicHealth>,
    pub max_metadata_bytes: Option<usize>,
    /// The producer's, in order.
    pub calls: Vec<&'static str>,
    /// The source offset of each committed record.
    pub routed: Vec<i64>,
    pub committed: Option<Committed>,
    /// The offset and records of a transaction whose commit has been asked for.
    open: Option<(Committed, Vec<i64>)>,
    generation: Generation,
    is_owned: bool,
    position: usize,
    taken_in_step: usize,
    scouted_in_step: usize,
    scout_position: Option<usize>,
}

#[derive(Clone, Default)]
struct Client(Rc<RefCell<Kafka>>);

fn partition() -> Partition {
    Partition { topic: "logs-raw".to_owned(), index: 0 }
}

impl GroupConsumer for Client {
    type GroupMetadata = Generation;

    fn poll(&mut self, _: Instant) -> Result<Option<Interruption>, GroupError> {
        Ok(self.0.borrow().interruptions.front().copied())
    }

    /// A few at a time, so that batches end anywhere.
    fn take(&mut self, _: usize, handle: impl FnMut(&Fetched<'_>) -> ControlFlow<()>) -> anyhow::Result<usize> {
        let mut kafka = self.0.borrow_mut();
        let may_give = kafka.is_owned && kafka.pace.is_none_or(|pace| kafka.taken_in_step < pace);
        let taken = kafka.give(kafka.position, if may_give { 2 } else { 0 }, handle);
        kafka.position += taken;
        kafka.taken_in_step += taken;
        Ok(taken)
    }

    fn resume(&mut self, _: Instant) -> Result<Option<Vec<Resume>>, GroupError> {
        let mut kafka = self.0.borrow_mut();
        if let Some(cause) = kafka.interruptions.pop_front().filter(|&cause| cause != Interruption::Halted) {
            kafka.is_owned = cause == Interruption::Assigned;
            kafka.generation += 1;
        }
        if !kafka.is_owned {
            return Ok(Some(Vec::new()));
        }
        if kafka.open.is_some() || kafka.unreadable_offsets > 0 {
            kafka.unreadable_offsets = kafka.unreadable_offsets.saturating_sub(1);
            return Ok(None);
        }
        let offset = kafka.committed.as_ref().map_or(0, |committed| committed.offset);
        kafka.position = offset as usize;
        Ok(Some(vec![Resume { partition: partition(), offset, committed: kafka.committed.clone() }]))
    }

    fn group_metadata(&self) -> Option<Generation> {
        let kafka = self.0.borrow();
        (kafka.interruptions.front() != Some(&Interruption::Lost)).then_some(kafka.generation)
    }

    fn positions(&self) -> Vec<(Partition, i64)> {
        vec![(partition(), self.0.borrow().position as i64)]
    }

    fn known_end(&self, _: &Partition) -> Option<i64> {
        Some(self.0.borrow().log.len() as i64)
    }

    fn health(&mut self, _: Instant) -> Health {
        Health { trouble: self.0.borrow().is_away.then(|| "away".to_owned()), ..Health::default() }
    }
}

impl Kafka {
    fn give(&self, from: usize, most: usize, mut handle: impl FnMut(&Fetched<'_>) -> ControlFlow<()>) -> usize {
        let records = self.log.iter().zip(0..).skip(from).take(most);
        let give = |(&(value, timestamp_ms), offset): (&(&str, _), _)| {
            let (value, timestamp_ms) = (Some(value.as_bytes()), Some(timestamp_ms));
            let _ = handle(&Fetched { topic: b"logs-raw", offset, value, timestamp_ms, ..Fetched::default() });
        };
        records.map(give).count()
    }

    fn end(&mut self) -> Outcome {
        let (commits, outcome) = match self.endings.pop_front() {
            Some(Ending::Unanswered) => return Outcome::Unknown(Failure::Unanswered(String::new())),
            Some(Ending::Unknown { committed }) => (committed, Outcome::Unknown(Failure::Transient(String::new()))),
            Some(Ending::Abort(failure)) => (false, Outcome::faked_abort(failure)),
            None => (true, Outcome::Committed),
        };
        if let Some((committed, records)) = self.open.take().filter(|_| commits) {
            self.committed = Some(committed);
            self.routed.extend(records);
        }
        outcome
    }
}

impl Producer for Client {
    type GroupMetadata = Generation;

    fn commit<'a>(
        &mut self,
        transaction: &Transaction<Generation>,
        records: impl Iterator<Item = Outgoing<'a>>,
    ) -> Outcome {
        let mut kafka = self.0.borrow_mut();
        kafka.calls.push("commit");
        if transaction.group_metadata != kafka.generation {
            return Outcome::faked_abort(Failure::StaleGeneration(String::new()));
        }
        if kafka.is_over_quota && transaction.yields_to_quota {
            return Outcome::faked_abort(Failure::Throttled);
        }
        if kafka.max_metadata_bytes.is_some_and(|limit| transaction.offsets[0].1.metadata.len() > limit) {
            return Outcome::faked_abort(Failure::MetadataTooLarge);
        }
        let sources = records.map(|record| Trailer::read(record.value.unwrap()).unwrap().source.offset);
        kafka.open = Some((transaction.offsets[0].1.clone(), sources.collect()));
        kafka.end()
    }

    fn retry_commit(&mut self) -> Outcome {
        self.0.borrow_mut().calls.push("ask");
        self.0.borrow_mut().end()
    }

    fn repair_markers(
        &mut self,
        _: AbortProof,
        _: &Transaction<Generation>,
        _: impl Iterator<Item = (usize, i32)>,
    ) -> Result<(), Failure> {
        let mut kafka = self.0.borrow_mut();
        kafka.calls.push("repair");
        kafka.producer_is_broken = kafka.failing_repairs > 0;
        kafka.failing_repairs = kafka.failing_repairs.saturating_sub(1);
        if kafka.producer_is_broken { Err(Failure::Transient(String::new())) } else { Ok(()) }
    }

    fn throttle(&self) -> Option<Duration> {
        None
    }

    fn is_usable(&mut self) -> bool {
        !self.0.borrow().producer_is_broken
    }
}

impl Lookahead for Client {
    fn start(&mut self, starts: &[(Partition, Start)]) -> anyhow::Result<()> {
        let mut kafka = self.0.borrow_mut();
        kafka.scout_position = starts.first().map(|(_, start)| match *start {
            Start::At(offset) => offset as usize,
            Start::BeforeEnd(offsets) => kafka.log.len().saturating_sub(offsets as usize),
        });
        Ok(())
    }

    fn take(&mut self, _: usize, handle: &mut dyn FnMut(&Fetched<'_>) -> ControlFlow<()>) -> anyhow::Result<usize> {
        let mut kafka = self.0.borrow_mut();
        let Some(position) = kafka.scout_position else { return Ok(0) };
        let may_give = kafka.scout_pace.is_none_or(|pace| kafka.scouted_in_step < pace);
        let taken = kafka.give(position, if may_give { 3 } else { 0 }, handle);
        kafka.scouted_in_step += taken;
        kafka.scout_position = Some(position + taken);
        Ok(taken)
    }

    fn positions(&self) -> Vec<(Partition, i64)> {
        self.0.borrow().scout_position.iter().map(|&position| (partition(), position as i64)).collect()
    }

    fn known_end(&self, partition: &Partition) -> Option<i64> {
        GroupConsumer::known_end(self, partition)
    }

    fn halts(&mut self) -> Vec<(Partition, Halt)> {
        Vec::new()
    }
}

impl TopicView for Client {
    fn health(&self, topic: &str) -> TopicHealth {
        self.0.borrow().low_lane.filter(|_| topic == "logs-low").unwrap_or(TopicHealth::Sound { partitions: 1 })
    }
}

impl Brokers for Client {
    type GroupMetadata = Generation;
    type Producer = Self;

    fn connect(&mut self, _: &Outputs, _: usize) -> Result<Self, Failure> {
        let mut kafka = self.0.borrow_mut();
        kafka.calls.push("connect");
        (kafka.producer_is_broken, kafka.open) = (false, None);
        Ok(self.clone())
    }

    fn max_message_bytes(&self, _: &str) -> Option<usize> {
        None
    }
}

struct Thread {
    committer: Committer<Client>,
    report: Option<Box<Report<Generation>>>,
    steps: u64,
}

impl Commits for Rc<RefCell<Thread>> {
    type GroupMetadata = Generation;

    fn submit(&mut self, job: Job<Generation>) {
        self.borrow_mut().committer.submit(job);
    }

    fn report(&mut self, _: Instant) -> anyhow::Result<Option<Box<Report<Generation>>>> {
        Ok(self.borrow_mut().report.take())
    }

    fn steps(&self) -> u64 {
        self.borrow().steps
    }
}

pub struct Rig {
    pub status: Arc<Status>,
    rules: CurrentRules,
    client: Client,
    poller: Poller<Rc<RefCell<Thread>>>,
    thread: Rc<RefCell<Thread>>,
    registry: Registry,
    now: Now,
}

impl Rig {
    /// It has its partition, and has committed its start.
    pub fn routing() -> Self {
        Self::on(Kafka::default())
    }

    /// A new process, which has only what Kafka stores.
    pub fn restart(self) -> Self {
        Self::on(Kafka { is_owned: false, scout_position: None, ..self.client.0.take() })
    }

    fn on(kafka: Kafka) -> Self {
        let (topology, client) = (Arc::new(Topology::builtin()), Client(Rc::new(RefCell::new(kafka))));
        let now = Now::read();
        let topic =
            |name: &str| TopicInfo { name: name.to_owned(), partitions: 1, replication: 1, config: Err(String::new()) };
        let lanes: Vec<_> = topology.lanes.iter().filter_map(|lane| lane.topic.as_deref()).map(topic).collect();
        let outputs = Arc::new(Outputs::new(&lanes, &topic(&topology.dead_letter)));
        let committer = Committer::new(client.clone(), Arc::clone(&outputs), "a");
        let thread = Rc::new(RefCell::new(Thread { committer, report: None, steps: 0 }));
        let (registry, status) = (Registry::new(&topology), Arc::new(Status::new()));
        let (metrics, rules) = (RouterMetrics::new(&registry), CurrentRules::new(topology));
        let scout = Scout::new(Box::new(client.clone()), 1, metrics.overtake.clone());
        #[expect(clippy::arc_with_non_send_sync, reason = "the rig has one thread")]
        let settings = Settings {
            outputs,
            topics: Arc::new(client.clone()),
            max_batch_weight: 1 << 20,
            stuck_after: Duration::from_secs(54),
            metrics,
            status: Arc::clone(&status),
            rules: rules.clone(),
        };
        let topology = settings.rules.get();
        let poller = Poller::new(settings, topology, Rc::clone(&thread), scout, now.steady);
        let mut rig = Self { status, rules, client, poller, thread, registry, now };
        rig.kafka().interruptions.push_back(Interruption::Assigned);
        rig.run_for_millis(100);
        rig
    }

    pub fn kafka(&self) -> RefMut<'_, Kafka> {
        self.client.0.borrow_mut()
    }

    pub fn append(&mut self, value: &'static str) {
        self.kafka().log.push((value, self.now.wall.timestamp_millis()));
    }

    /// Brings the default topology into force, with one text replaced.
    pub fn reload(&self, from: &str, to: &str) {
        let text = &Topology::builtin().source.text;
        assert!(text.contains(from));
        self.rules.replace(Arc::new(Topology::parse("reloaded", &text.replace(from, to)).unwrap()));
    }

    pub fn routed(&self) -> Vec<i64> {
        let mut routed = self.kafka().routed.clone();
        routed.sort_unstable();
        routed
    }

    /// The sum of the series that start with `logtriage_` and `prefix`.
    pub fn metric(&self, prefix: &str) -> f64 {
        let (page, prefix) = (self.registry.render(true), format!("logtriage_{prefix}"));
        let lines = page.lines().filter(|line| line.starts_with(&prefix));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub fn pass_millis(&mut self, millis: u64) {
        let time = Duration::from_millis(millis);
        self.kafka().taken_in_step = 0;
        self.kafka().scouted_in_step = 0;
        self.now = Now { steady: self.now.steady + time, wall: self.now.wall + time };
    }

    pub fn turn(&mut self) -> Result<Turn, GroupError> {
        self.poller.turn(&mut self.client, self.now)
    }

    /// Tells whether it did anything.
    pub fn step_committer(&mut self) -> bool {
        let mut thread = self.thread.borrow_mut();
        thread.steps += 1;
        match thread.committer.step(|| self.now.steady).unwrap() {
            Stepped::Finished(report) => thread.report = Some(report),
            Stepped::Working => {}
            Stepped::Waiting => return false,
        }
        true
    }

    pub fn run_for_millis(&mut self, millis: u64) {
        self.run(millis, Self::step_committer);
    }

    /// As if the committer were blocked in a call.
    pub fn poll_for_millis(&mut self, millis: u64) {
        self.run(millis, |_| false);
    }

    fn run(&mut self, millis: u64, commit: impl Fn(&mut Self) -> bool) {
        for passed in (0..millis).step_by(100) {
            while (self.turn().unwrap() == Turn::Again) | commit(self) {}
            self.pass_millis((millis - passed).min(100));
        }
    }
}
