//! Moves records from the input to the lanes, exactly once.
//!
//! One thread polls, classifies and fills a batch, while a second commits the batch before it.

mod assignment;
mod batch;
mod limits;
mod pace;
mod poller;
mod reload;
mod sorter;
mod start;
mod streak;
mod topics;
mod watch;
mod worker;
mod writer;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tracing::warn;

pub use reload::{Reloads, RulesFile};
pub use start::first_offset;
pub use topics::{Creation, Survey, Topics};

use crate::kafka::{Cluster, Connection, GroupError, Member, Prefetch};
use crate::metrics::RouterMetrics;
use crate::service::Status;
use crate::topology::Topology;
use poller::Poller;
use start::Starts;
use streak::Streak;
use writer::Writer;

/// Longer than a KIP-848 session, which is 45 s by default.
const INSTANCE_PATIENCE: Duration = Duration::from_secs(75);
/// After an outage a replica can be replaced by its own late request. Twins replace each other again and again.
const MAX_REPLACEMENTS: usize = 3;
const PREFETCH_BYTES_PER_PARTITION: usize = 64 << 10;
const REJOIN_PAUSE: Duration = Duration::from_millis(500);

pub struct Router {
    pub connection: Connection,
    pub topology: Arc<Topology>,
    pub topics: Topics,
    pub instance: String,
    /// For records in memory: the prefetch, both batches, and what librdkafka keeps beside them.
    pub memory_bytes: usize,
    pub metrics: RouterMetrics,
    pub status: Arc<Status>,
    pub reloads: Reloads,
}

impl Router {
    /// Routes on the calling thread until `status` says stop. Returns an error only where a person must step in.
    pub fn run(self, cluster: Cluster) -> anyhow::Result<()> {
        let input = self.topology.input.clone();
        let writer = Writer::start(&self)?;
        let starts = Starts::settle(&cluster, &input, &self.topics.inputs)?;
        // Its threads wind down in steps of 100 ms, which routing need not wait for.
        std::thread::spawn(move || drop(cluster));

        let topics: Vec<_> = input.topics.iter().map(String::as_str).collect();
        let (prefetch, member_name) = (self.prefetch(), self.member_name());
        let mut poller = Poller::new(&self, writer, starts);
        let (mut replaced, mut kept_out) = (Streak::default(), Streak::default());
        while !self.status.is_stopping() {
            let mut member = Member::join(&self.connection, &input.group, Some(&member_name), &topics, prefetch)?;
            let gives_up = match poller.run(&mut member) {
                Ok(()) => break,
                Err(GroupError::Other(error)) => return Err(error),
                Err(GroupError::Replaced) => replaced.extend(Instant::now()).0 >= MAX_REPLACEMENTS,
                Err(GroupError::InstanceInUse) => kept_out.extend(Instant::now()).1 > INSTANCE_PATIENCE,
            };
            ensure!(!gives_up, twin_message(&self.instance));
            warn!("another session holds the name `{}`; joining again", self.instance);
            poller.abandon_assignment()?;
            std::thread::sleep(REJOIN_PAUSE);
        }
        Ok(())
    }

    /// Small fetches keep memory low, but each one names every partition, so many partitions need larger ones.
    fn prefetch(&self) -> Prefetch {
        let partitions: usize = self.topics.inputs.iter().map(|topic| topic.partitions as usize).sum();
        let wanted = partitions * PREFETCH_BYTES_PER_PARTITION;
        Prefetch { queue_bytes: wanted.clamp(self.memory_bytes / 64, self.memory_bytes / 16) }
    }

    /// A member that comes back under its old name gets its old partitions with no rebalance. That makes a restart
    /// quick, but would leave a new topic or partition unread, so the name changes with the input.
    fn member_name(&self) -> String {
        let mut input = flate2::Crc::new();
        self.topics
            .inputs
            .iter()
            .for_each(|topic| input.update(format!("{}/{};", topic.name, topic.partitions).as_bytes()));
        format!("{}-{:08x}", self.instance, input.sum())
    }
}

fn twin_message(instance: &str) -> String {
    format!("another running replica is also named `{instance}`; give each replica its own --instance")
}
