//! What the writer's thread does: it commits sealed batches, and gets a working producer back after a failure.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use tracing::{info, warn};

use super::batch::Batch;
use super::limits::Limits;
use super::streak::Streak;
use super::watch::Watch;
use super::{Router, twin_message};
use crate::kafka::{
    Cluster, Connection, DEFAULT_MAX_MESSAGE_BYTES, Failure, TopicInfo, Transaction, TransactionalProducer,
};
use crate::metrics::{RouterMetrics, TransactionOutcome};
use crate::service::Status;

const RESTART_PATIENCE: Duration = Duration::from_secs(5);
/// A pause fences a producer once. A streak this long means that it has a twin.
const MAX_FENCES: usize = 6;
/// From this many failures in a row, the replica is not ready, and pauses between attempts.
const STALLED_FAILURES: u32 = 3;
const STALLED_PAUSE: Duration = Duration::from_millis(500);
const ABORT_ATTEMPTS: usize = 3;

pub struct Job {
    pub batch: Batch,
    pub transaction: Arc<Transaction>,
}

/// When one arrives, the transaction is settled for good, one way or the other.
pub struct Report {
    /// For reuse.
    pub batch: Batch,
    /// If false, it is not known to have committed, and only the group's offsets can tell.
    pub committed: bool,
    /// Set if a refusal has changed them.
    pub limits: Option<Limits>,
}

pub struct Worker {
    connection: Connection,
    group: String,
    instance: String,
    transactional_id: String,
    outputs: Vec<TopicInfo>,
    pub limits: Limits,
    pub watch: Watch,
    metrics: RouterMetrics,
    status: Arc<Status>,
    producer: Option<TransactionalProducer>,
    /// The largest record that the producer takes. Its buffers have this size, so it grows only when it must.
    producer_record_bytes: usize,
    fences: Streak,
    failures_in_a_row: u32,
    /// Picks the partition for keyless records.
    turn: usize,
}

impl Worker {
    pub fn new(router: &Router) -> Self {
        let group = &router.topology.input.group;
        Self {
            connection: router.connection.clone(),
            group: group.clone(),
            instance: router.instance.clone(),
            transactional_id: format!("{group}-{}", router.instance),
            limits: Limits::new(&router.topics.outputs),
            watch: Watch::default(),
            outputs: router.topics.outputs.clone(),
            metrics: router.metrics.clone(),
            status: Arc::clone(&router.status),
            producer: None,
            producer_record_bytes: DEFAULT_MAX_MESSAGE_BYTES,
            fences: Streak::default(),
            failures_in_a_row: 0,
            turn: fastrand::usize(..1 << 20),
        }
    }

    /// Settles the transaction in which an earlier worker is stuck. That worker still has the batch.
    pub fn take_over(&mut self, transaction: &Transaction) -> anyhow::Result<Report> {
        let outputs = self.outputs.iter().enumerate();
        let everywhere =
            outputs.flat_map(|(output, topic)| (0..topic.partitions).map(move |partition| (output, partition)));
        self.make_sure_of_abort(transaction, &everywhere.collect())?;
        self.restore_producer()?;
        Ok(Report { batch: Batch::new(self.outputs.len()), committed: false, limits: None })
    }

    pub fn next_job(&self, jobs: &Receiver<Job>) -> Option<Job> {
        loop {
            match jobs.recv_timeout(Duration::from_secs(1)) {
                Err(RecvTimeoutError::Timeout) => self.producer.iter().for_each(TransactionalProducer::serve_events),
                job => return job.ok(),
            }
        }
    }

    pub fn commit(&mut self, Job { batch, transaction }: Job) -> anyhow::Result<Report> {
        if batch.largest_record_bytes() > self.producer_record_bytes {
            (self.producer, self.producer_record_bytes) = (None, batch.largest_record_bytes().next_power_of_two());
            self.restore_producer()?;
        }
        let producer = self.producer.take().ok_or_else(|| anyhow!("the writer has no producer"))?;
        let partitions: Vec<_> = self.outputs.iter().map(|topic| topic.partitions).collect();
        let began = Instant::now();
        self.turn += 1;
        let patience = producer.longest_silence();
        self.watch.promise(Some(began + patience))?;
        let keep_asking = |failure: &Failure| {
            warn!("waiting for the answer to a commit: {failure}");
            let in_charge = self.watch.promise(Some(Instant::now() + patience)).is_ok();
            if in_charge {
                self.status.set_stalled(true);
            }
            in_charge && !self.status.is_stopping()
        };
        let (producer, result) = producer.commit(&transaction, batch.outgoing(&partitions, self.turn), keep_asking);
        self.watch.promise(None)?;
        self.producer = producer;
        let outcome = match &result {
            Ok(()) => TransactionOutcome::Committed,
            Err(Failure::Fenced) => TransactionOutcome::Fenced,
            Err(_) => TransactionOutcome::Aborted,
        };
        self.metrics.transaction_ended(outcome, began.elapsed(), batch.tally.records());

        let limits_before = self.limits.clone();
        self.failures_in_a_row = if result.is_ok() { 0 } else { self.failures_in_a_row.saturating_add(1) };
        self.status.set_stalled(self.failures_in_a_row >= STALLED_FAILURES);
        if let Err(failure) = &result {
            self.respond(failure, &batch)?;
        }
        if self.producer.is_none() && matches!(result, Err(Failure::Transient(_))) {
            let places = batch.outgoing(&partitions, self.turn).map(|record| (record.topic, record.partition));
            self.make_sure_of_abort(&transaction, &places.collect())?;
        }
        self.restore_producer()?;
        let limits = (self.limits != limits_before).then(|| self.limits.clone());
        Ok(Report { batch, committed: result.is_ok(), limits })
    }

    /// It gives up after a few attempts, since the failure may be one that no transaction gets past.
    fn make_sure_of_abort(&mut self, transaction: &Transaction, places: &BTreeSet<(usize, i32)>) -> anyhow::Result<()> {
        for _ in 0..ABORT_ATTEMPTS {
            self.restore_producer()?;
            let Some(producer) = self.producer.take() else { break };
            self.watch.promise(Some(Instant::now() + producer.longest_silence()))?;
            self.producer = producer.abort_again(transaction, places.iter().copied());
            self.watch.promise(None)?;
            if self.producer.is_some() {
                break;
            }
        }
        Ok(())
    }

    fn respond(&mut self, failure: &Failure, batch: &Batch) -> anyhow::Result<()> {
        match failure {
            Failure::Fatal(message) => bail!("{message}"),
            Failure::Stale(_) | Failure::Transient(_) | Failure::InDoubt(_) => {
                if self.failures_in_a_row >= STALLED_FAILURES {
                    self.look_at_outputs_again();
                    thread::sleep(STALLED_PAUSE);
                }
            }
            Failure::Fenced => {
                anyhow::ensure!(self.fences.extend(Instant::now()).0 < MAX_FENCES, twin_message(&self.instance));
            }
            Failure::TooLarge { topic } => self.learn_limit(topic, batch)?,
        }
        warn!("a transaction failed, so reading goes on from the group's offsets: {failure}");
        Ok(())
    }

    fn learn_limit(&mut self, topic: &str, batch: &Batch) -> anyhow::Result<()> {
        let Some(output) = self.outputs.iter().position(|output| output.name == topic) else { return Ok(()) };
        self.look_at_outputs_again();
        anyhow::ensure!(
            self.limits.learn(batch.refused_by(output), self.outputs[output].max_message_bytes),
            "the topic `{topic}` refuses even the smallest records; raise its max.message.bytes"
        );
        Ok(())
    }

    /// A topic may have been reconfigured, or made anew with fewer partitions.
    fn look_at_outputs_again(&mut self) {
        let names: Vec<_> = self.outputs.iter().map(|topic| topic.name.as_str()).collect();
        match Cluster::reach(&self.connection, &self.group).and_then(|cluster| cluster.topics(&names)) {
            Ok(outputs) => self.outputs = outputs,
            Err(error) => warn!("{error}"),
        }
    }

    /// Waits for the brokers for as long as it takes.
    fn restore_producer(&mut self) -> anyhow::Result<()> {
        let mut waited = false;
        while self.producer.is_none() {
            match self.start_producer(RESTART_PATIENCE) {
                Ok(()) => {}
                Err(Failure::Fatal(message)) => bail!(message),
                Err(failure) if self.status.is_stopping() => bail!("stopped without a last commit: {failure}"),
                Err(failure) => {
                    warn!("waiting for Kafka: {failure}");
                    waited = true;
                    self.status.set_stalled(true);
                    thread::sleep(Duration::from_millis(100));
                }
            }
        }
        if waited {
            self.status.set_stalled(false);
            info!("Kafka is back");
        }
        Ok(())
    }

    /// Returns once earlier producers with this id are fenced.
    pub fn start_producer(&mut self, patience: Duration) -> Result<(), Failure> {
        let topics = self.outputs.iter().map(|topic| topic.name.as_str());
        let sizes = (self.limits.batch_bytes, self.producer_record_bytes);
        self.producer =
            Some(TransactionalProducer::start(&self.connection, &self.transactional_id, topics, sizes, patience)?);
        Ok(())
    }
}
