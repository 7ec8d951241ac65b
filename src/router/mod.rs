//! Moves records from the input to the lanes, exactly once.
//!
//! The poller reads, classifies and fills a batch, while the committer, on a second thread, commits the batch before it.

mod accounts;
mod backlog;
mod batch;
mod batch_limit;
mod brokers;
mod commit_thread;
mod committer;
mod cursor;
mod membership;
mod metadata;
mod outputs;
mod pace;
mod packer;
mod poller;
mod preflight;
mod quota;
mod recovery;
mod reload;
mod replay;
mod scout;
mod session;
mod sorter;
mod streak;
#[cfg(test)]
mod tests;
mod topic_watch;
mod watchdog;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

pub use metadata::OffsetMetadata;
pub use preflight::{Creation, Preflight, Topics};
pub use reload::{CurrentPlan, Plan, Reloads, RulesFile};
pub use replay::Replayer;

use crate::kafka::{Cluster, Connection, LookaheadConsumer, Prefetch, Subscription, transaction_timeout};
use crate::metrics::RouterMetrics;
use crate::service::Status;
use crate::topology::Topology;
use brokers::KafkaBrokers;
use commit_thread::CommitThread;
use committer::Committer;
use membership::Membership;
use outputs::Outputs;
use poller::Poller;
use scout::Scout;
use topic_watch::TopicWatch;

const PREFETCH_BYTES_PER_PARTITION: usize = 64 << 10;

pub struct Router {
    pub connection: Connection,
    pub plan: CurrentPlan,
    pub instance: String,
    /// For records in memory: the prefetch, both batches, and what librdkafka keeps beside them.
    pub memory_bytes: usize,
    /// The most that one zstd batch of the input may inflate to, on top of that.
    pub max_inflated_bytes: usize,
    pub metrics: RouterMetrics,
    pub status: Arc<Status>,
}

impl Router {
    /// Routes on the calling thread until `status` says stop. Returns an error only where a person must step in.
    pub fn run(self, cluster: Cluster) -> anyhow::Result<()> {
        let Plan { topology, topics } = self.plan.get();
        let mut membership =
            Membership::new(&self.connection, &self.instance, &self.status, self.subscription(&topology, &topics));
        let (mut cluster, id_turn) = (Some(cluster), Arc::default());
        // Once for each set of output topics. The member stays in its group meanwhile.
        while !self.status.is_stopping() {
            let is_reload = cluster.is_none();
            let cluster =
                cluster.take().map_or_else(|| Cluster::connect(&self.connection, &topology.input.group), Ok)?;
            let mut poller = self.poller(cluster, Arc::clone(&id_turn))?;
            if is_reload {
                poller.announce_rules();
            }
            membership.route(&mut poller)?;
            poller.into_commits().await_quiescence(|| !membership.has_joined())?;
        }
        Ok(())
    }

    fn poller(&self, cluster: Cluster, id_turn: Arc<AtomicUsize>) -> anyhow::Result<Poller<CommitThread>> {
        let (Plan { topology, topics }, status) = (self.plan.get(), &self.status);
        let outputs = Arc::new(Outputs::new(&topics.lanes, &topics.dead_letter));
        let watch = TopicWatch::start(cluster, &topics, Arc::clone(status))?;
        let brokers =
            KafkaBrokers::new(&self.connection, &topology.input.group, &self.instance, Arc::clone(&watch), id_turn);
        let waker = brokers.waker();
        let committer = Committer::new(brokers, Arc::clone(&outputs), &self.instance);
        let mut commits = CommitThread::spawn(committer, waker, Arc::clone(status))?;
        // A replica that cannot commit should not take partitions from those that can.
        commits.await_quiescence(|| status.is_stopping())?;

        let settings = poller::Settings {
            outputs,
            topics: watch,
            max_batch_weight: self.memory_bytes / 5,
            // Sending the offsets, writing the records and committing may each take the whole timeout.
            stuck_after: 3 * transaction_timeout(&self.connection) + Duration::from_secs(30),
            metrics: self.metrics.clone(),
            status: Arc::clone(status),
            rules: self.plan.rules.clone(),
        };
        let scout = self.scout(&topology, &topics);
        Ok(Poller::new(settings, topology, commits, scout, Instant::now()))
    }

    fn scout(&self, topology: &Topology, topics: &Topics) -> Scout {
        // A batch that inflates past this only makes the scout jump over it.
        let prefetch = Prefetch {
            queue_bytes: self.memory_bytes / 64,
            max_inflated_bytes: (self.memory_bytes / 2).max(Self::min_response_bytes(topics)),
        };
        let consumer = LookaheadConsumer::new(&self.connection, &topology.input.group, prefetch);
        Scout::new(Box::new(consumer), topics.input_partitions(), self.metrics.overtake.clone())
    }

    /// librdkafka holds whole responses to the limit on inflating too, and one that fails stops all of a broker's partitions.
    fn min_response_bytes(topics: &Topics) -> usize {
        2 * topics.largest_input_bytes().unwrap_or(0)
    }

    fn subscription(&self, topology: &Topology, topics: &Topics) -> Subscription {
        // Small fetches keep memory low, but each one names every partition, so many partitions need larger ones.
        let queue_bytes = topics.input_partitions() * PREFETCH_BYTES_PER_PARTITION;
        Subscription {
            group: topology.input.group.clone(),
            instance: Some(self.member_name(topics)),
            topics: topology.input.topics.clone(),
            prefetch: Prefetch {
                queue_bytes: queue_bytes.clamp(self.memory_bytes / 64, self.memory_bytes / 16),
                max_inflated_bytes: self.max_inflated_bytes.max(Self::min_response_bytes(topics)),
            },
            starts: topics.starts.clone(),
            metadata_version: OffsetMetadata::VERSION,
        }
    }

    /// A member that comes back under its old name gets its old partitions with no rebalance. That makes a restart
    /// quick, but would leave a new topic or partition unread, so the name changes with the input.
    fn member_name(&self, topics: &Topics) -> String {
        let mut input = flate2::Crc::new();
        topics.inputs.iter().for_each(|topic| input.update(format!("{}/{};", topic.name, topic.partitions).as_bytes()));
        format!("{}-{:08x}", self.instance, input.sum())
    }
}
