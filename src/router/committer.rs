//! Commits sealed batches, and carries out the steps of [`Recovery`]. It never sleeps, and the time is an argument.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use tracing::{info, warn};

use super::batch::Batch;
use super::outputs::{OutputId, Outputs, TopicHealth, TopicView};
use super::recovery::{Recovery, Step};
use crate::kafka::{AbortProof, DEFAULT_MAX_MESSAGE_BYTES, Failure, Outcome, Producer, Transaction};

/// What the committer needs of Kafka.
pub trait Brokers: TopicView {
    type GroupMetadata: Clone;
    type Producer: Producer<GroupMetadata = Self::GroupMetadata>;

    /// A producer that takes records of up to `record_bytes`.
    fn connect(&mut self, outputs: &Outputs, record_bytes: usize) -> Result<Self::Producer, Failure>;

    /// Asks the cluster.
    fn max_message_bytes(&self, topic: &str) -> Option<usize>;
}

pub struct Job<G> {
    pub batch: Batch,
    pub transaction: Transaction<G>,
}

/// After one arrives, the group's offsets show the transaction's outcome, or cannot be read until they do.
pub struct Report<G> {
    pub job: Job<G>,
    pub outcome: Outcome,
    pub duration: Duration,
    /// How long the next request will be held back, if this one exceeded a quota.
    pub throttle: Option<Duration>,
    pub outputs: Arc<Outputs>,
}

pub enum Stepped<G> {
    Finished(Box<Report<G>>),
    /// Step again at once.
    Working,
    /// Step again soon, or when a job comes.
    Waiting,
}

enum Task<G> {
    Commit(Job<G>),
    RetryCommit { job: Job<G>, began: Instant },
}

/// An aborted transaction whose markers may be missing. Nothing commits until they have been written.
struct Repair<G> {
    proof: AbortProof,
    transaction: Transaction<G>,
    partitions: BTreeSet<(OutputId, i32)>,
    /// Whether only topics that were short of replicas are left. Commits that do without them need not wait.
    is_deferred: bool,
}

pub struct Committer<B: Brokers> {
    brokers: B,
    outputs: Arc<Outputs>,
    recovery: Recovery,
    producer: Option<B::Producer>,
    /// The largest record that the producer takes. Its buffers have this size, so it grows only when it must.
    record_bytes: usize,
    /// Whether an earlier producer may have left a transaction open, which the next one ends as it starts.
    must_fence: bool,
    repair: Option<Repair<B::GroupMetadata>>,
    task: Option<Task<B::GroupMetadata>>,
    /// Why the last attempt to get a producer, or the answer to a commit, came to nothing.
    waiting_for: Option<Failure>,
    /// Picks the partition for keyless records.
    turn: usize,
}

impl<B: Brokers> Committer<B> {
    pub fn new(brokers: B, outputs: Arc<Outputs>, instance: &str) -> Self {
        Self {
            brokers,
            outputs,
            recovery: Recovery::new(instance),
            producer: None,
            record_bytes: DEFAULT_MAX_MESSAGE_BYTES,
            must_fence: true,
            repair: None,
            task: None,
            waiting_for: None,
            turn: fastrand::usize(..1 << 20),
        }
    }

    /// The last job must have been reported.
    pub fn submit(&mut self, job: Job<B::GroupMetadata>) {
        if job.batch.largest_record_bytes() > self.record_bytes {
            self.record_bytes = job.batch.largest_record_bytes().next_power_of_two();
            self.producer = None;
        }
        self.task = Some(Task::Commit(job));
    }

    /// Whether the process could end now, and leave no transaction open or hanging.
    pub fn is_quiescent(&self) -> bool {
        self.task.is_none() && self.repair.as_ref().is_none_or(|repair| repair.is_deferred) && !self.must_fence
    }

    pub fn waiting_for(&self) -> Option<&Failure> {
        self.waiting_for.as_ref()
    }

    /// Why batches are not getting through.
    pub fn trouble(&self, now: Instant) -> Option<&Failure> {
        self.waiting_for().or(self.recovery.lasting_failure(now))
    }

    /// Does the next thing that needs Kafka, which blocks for a bounded time. An error means that the router must exit.
    pub fn step(&mut self, clock: impl Fn() -> Instant) -> anyhow::Result<Stepped<B::GroupMetadata>> {
        let now = clock();
        if self.recovery.retry_at().is_some_and(|time| now < time) {
            return Ok(Stepped::Waiting);
        }
        let is_retrying = matches!(self.task, Some(Task::RetryCommit { .. }));
        // An idle producer is replaced too, so that the next record does not wait for that.
        self.producer.take_if(|producer| !is_retrying && !producer.is_usable());
        let Some(producer) = &mut self.producer else { return self.connect() };

        if let Some(repair) = self.repair.as_mut().filter(|_| !is_retrying) {
            let health = |output: OutputId| self.brokers.health(&self.outputs[output].topic);
            repair.partitions.retain(|&(output, index)| health(output).partitions() > Some(index));
            let (due, deferred): (BTreeSet<_>, _) =
                repair.partitions.iter().partition(|(output, _)| matches!(health(*output), TopicHealth::Sound { .. }));
            if !repair.is_deferred || !due.is_empty() {
                let due = due.into_iter().map(|(OutputId(topic), index)| (topic, index));
                match producer.repair_markers(repair.proof, &repair.transaction, due) {
                    Ok(()) if deferred.is_empty() => self.repair = None,
                    Ok(()) => (repair.partitions, repair.is_deferred) = (deferred, true),
                    Err(failure) => {
                        warn!("cannot make sure that a failed transaction is aborted, and will try again: {failure}");
                        self.recovery.count(&failure, clock()).map_err(anyhow::Error::msg)?;
                    }
                }
                return Ok(Stepped::Working);
            }
        }
        let (outcome, job, began) = match self.task.take() {
            None => return Ok(Stepped::Waiting),
            Some(Task::RetryCommit { job, began }) => (producer.retry_commit(), job, began),
            Some(Task::Commit(job)) => {
                self.turn += 1;
                (producer.commit(&job.transaction, job.batch.outgoing(&self.outputs, self.turn)), job, now)
            }
        };
        self.recover(outcome, job, began, clock())
    }

    fn connect(&mut self) -> anyhow::Result<Stepped<B::GroupMetadata>> {
        match self.brokers.connect(&self.outputs, self.record_bytes) {
            Ok(producer) => {
                self.producer = Some(producer);
                self.must_fence = false;
                self.waiting_for.take().inspect(|_| info!("transactions can be started again"));
                Ok(Stepped::Working)
            }
            Err(Failure::Fatal(message)) => bail!(message),
            Err(failure) => {
                warn!("{failure}");
                self.waiting_for = Some(failure);
                Ok(Stepped::Waiting)
            }
        }
    }

    fn recover(
        &mut self,
        outcome: Outcome,
        job: Job<B::GroupMetadata>,
        began: Instant,
        now: Instant,
    ) -> anyhow::Result<Stepped<B::GroupMetadata>> {
        self.waiting_for = None;
        let throttle = match outcome {
            // The next producer's connection is not held back.
            Outcome::Aborted(Failure::Throttled, _) => Some(Duration::ZERO),
            _ => self.producer.as_ref().and_then(Producer::throttle),
        };
        let step = self.recovery.after(&outcome, now);
        if let Outcome::Aborted(failure, _) | Outcome::Unknown(failure) = &outcome {
            match step {
                Step::Exit(message) => bail!(message),
                Step::RetryCommit => {
                    warn!("waiting for the answer to a commit: {failure}");
                    self.waiting_for = Some(failure.clone());
                    self.task = Some(Task::RetryCommit { job, began });
                    return Ok(Stepped::Working);
                }
                Step::RepairMarkers(proof) => {
                    let records = job.batch.outgoing(&self.outputs, self.turn);
                    let mut partitions = self.repair.take().map_or_default(|deferred| deferred.partitions);
                    partitions.extend(records.map(|record| (OutputId(record.topic), record.partition)));
                    let transaction = job.transaction.clone();
                    self.repair = Some(Repair { proof, transaction, partitions, is_deferred: false });
                }
                Step::LowerLimit { topic } => self.lower_limit(&topic, &job.batch)?,
                Step::Proceed | Step::Rewind => {}
            }
            warn!("a transaction failed, so reading goes on from the group's offsets: {failure}");
            self.producer = None;
            self.must_fence = true;
            self.count_partitions();
        }
        let outputs = Arc::clone(&self.outputs);
        Ok(Stepped::Finished(Box::new(Report { job, outcome, duration: now - began, throttle, outputs })))
    }

    fn lower_limit(&mut self, topic: &str, batch: &Batch) -> anyhow::Result<()> {
        let Some(output) = self.outputs.find(topic) else { return Ok(()) };
        ensure!(
            Arc::make_mut(&mut self.outputs)
                .lower_limit(batch.refused_by(output), self.brokers.max_message_bytes(topic)),
            "the topic `{topic}` refuses even the smallest records; raise its max.message.bytes"
        );
        Ok(())
    }

    /// A topic may have been made anew with fewer partitions.
    fn count_partitions(&mut self) {
        let counts =
            self.outputs.iter().filter_map(|(id, output)| Some((id, self.brokers.health(&output.topic).partitions()?)));
        for (id, count) in counts.collect::<Vec<_>>() {
            Arc::make_mut(&mut self.outputs)[id].partitions = count;
        }
    }
}
