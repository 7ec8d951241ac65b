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
mod topics;
mod writer;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use tracing::warn;

pub use reload::{Reloads, RulesFile};
pub use sorter::{CUT_HEADER, REASON_HEADER, SOURCE_HEADER};
pub use start::first_offset;
pub use topics::{Creation, Survey, Topics};

use crate::kafka::{Cluster, Connection, GroupError, Member, Prefetch};
use crate::metrics::RouterMetrics;
use crate::service::Status;
use crate::topology::Topology;
use poller::Poller;
use start::Starts;
use writer::Writer;

/// Longer than a KIP-848 session, which is 45 s by default.
const INSTANCE_PATIENCE: Duration = Duration::from_secs(75);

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
        let writer = Writer::start(&self, &format!("{}-{}", input.group, self.instance))?;
        let starts = Starts::settle(&cluster, &input, &self.topics.inputs)?;
        // Its threads wind down in steps of 100 ms, which routing need not wait for.
        std::thread::spawn(move || drop(cluster));

        let topics: Vec<_> = input.topics.iter().map(String::as_str).collect();
        let prefetch = Prefetch { queue_bytes: self.memory_bytes / 32 };
        let mut poller = Poller::new(&self, writer, starts);
        let began = Instant::now();
        while !self.status.is_stopping() {
            let mut member = Member::join(&self.connection, &input.group, Some(&self.instance), &topics, prefetch)?;
            match poller.run(&mut member) {
                Ok(()) => break,
                Err(GroupError::InstanceInUse) if began.elapsed() < INSTANCE_PATIENCE => {
                    warn!("waiting for the session of the last replica named `{}` to end", self.instance);
                    self.status.beat();
                    std::thread::sleep(Duration::from_millis(500));
                }
                Err(GroupError::InstanceInUse | GroupError::Replaced) => bail!(twin_message(&self.instance)),
                Err(GroupError::Other(error)) => return Err(error),
            }
        }
        Ok(())
    }
}

fn twin_message(instance: &str) -> String {
    format!("another running replica is also named `{instance}`; give each replica its own --instance")
}
