//! Where a partition starts when the group has no offset for it.

use std::collections::HashMap;
use std::time::Duration;

use crate::kafka::{Cluster, Partition, TopicInfo};
use crate::topology::{Input, Start};

/// Offset notes that start with this give the offset at which routing began, so that `audit` asks for nothing older.
const NOTE_PREFIX: &str = "logtriage1 from=";

#[derive(Default)]
pub struct Starts {
    /// Fixed once, so that a rewind before the first commit skips nothing more.
    latest: HashMap<Partition, i64>,
}

impl Starts {
    /// `latest` applies only to topics that are new to the group. A partition that was added to a known topic is
    /// read from its beginning, or what arrived before it was noticed would be lost.
    pub fn settle(cluster: &Cluster, input: &Input, topics: &[TopicInfo]) -> anyhow::Result<Self> {
        let mut starts = Self::default();
        for topic in topics.iter().filter(|_| input.start == Start::Latest) {
            let partitions: Vec<_> = Partition::all_of(&topic.name, topic.partitions).collect();
            if cluster.committed(&partitions, Duration::from_secs(30))?.iter().all(Option::is_none) {
                let ends = cluster.committed_ends(&partitions)?;
                starts.latest.extend(partitions.into_iter().zip(ends));
            }
        }
        Ok(starts)
    }

    pub fn offset(&self, partition: &Partition) -> Option<i64> {
        self.latest.get(partition).copied()
    }
}

pub fn note(first_offset: i64) -> String {
    if first_offset == 0 { String::new() } else { format!("{NOTE_PREFIX}{first_offset}") }
}

pub fn first_offset(note: &str) -> i64 {
    note.strip_prefix(NOTE_PREFIX).and_then(|offset| offset.parse().ok()).unwrap_or(0)
}
