//! The topics that the router writes to, and what each takes, as far as is known.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use crate::kafka::{TopicInfo, usable_bytes};
use crate::record::dead_letter::HOPEFUL_BYTES;

/// Below this, not even a truncated record fits.
const MIN_RECORD_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    pub topic: String,
    pub partitions: i32,
    /// The most that a record's key, value and headers may take, before compression.
    pub record_bytes: usize,
}

/// An output's place in [`Outputs::iter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OutputId(pub usize);

pub type OutputSet = BTreeSet<OutputId>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicHealth {
    Sound {
        partitions: i32,
    },
    /// A partition has no leader, or fewer replicas in sync than a write needs.
    ShortOfReplicas {
        partitions: i32,
    },
    Missing,
}

impl TopicHealth {
    pub fn partitions(self) -> Option<i32> {
        match self {
            Self::Sound { partitions } | Self::ShortOfReplicas { partitions } => Some(partitions),
            Self::Missing => None,
        }
    }

    pub fn trouble(self) -> Option<&'static str> {
        match self {
            Self::Sound { .. } => None,
            Self::ShortOfReplicas { .. } => Some("has too few replicas in sync"),
            Self::Missing => Some("does not exist"),
        }
    }
}

pub trait TopicView {
    /// As last seen. It asks no broker.
    fn health(&self, topic: &str) -> TopicHealth;
}

/// The committer owns these, and the poller has a snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outputs {
    lanes: Vec<Output>,
    dead_letter: Output,
    /// The most that a request with several records may take, before compression.
    pub batch_bytes: usize,
}

/// What a refused transaction held for the topic that refused it.
#[derive(Clone, Copy)]
pub struct Refused {
    pub output: OutputId,
    pub largest_bytes: usize,
    pub total_bytes: usize,
}

impl Outputs {
    pub fn new(lanes: &[TopicInfo], dead_letter: &TopicInfo) -> Self {
        let output = |topic: &TopicInfo| Output {
            topic: topic.name.clone(),
            partitions: topic.partitions,
            record_bytes: usable_bytes(topic.max_message_bytes()),
        };
        let (lanes, mut dead_letter): (Vec<_>, _) = (lanes.iter().map(output).collect(), output(dead_letter));
        let batch_bytes = lanes.iter().map(|lane| lane.record_bytes).fold(dead_letter.record_bytes, usize::min);
        dead_letter.record_bytes = dead_letter.record_bytes.max(HOPEFUL_BYTES);
        Self { lanes, dead_letter, batch_bytes }
    }

    /// Highest first.
    pub fn iter(&self) -> impl Iterator<Item = (OutputId, &Output)> {
        (0..).map(OutputId).zip(self.lanes.iter().chain([&self.dead_letter]))
    }

    pub fn find(&self, topic: &str) -> Option<OutputId> {
        self.iter().find(|(_, output)| output.topic == topic).map(|(id, _)| id)
    }

    pub fn unwritable(&self, topics: &dyn TopicView) -> OutputSet {
        self.iter().filter(|(_, output)| topics.health(&output.topic).trouble().is_some()).map(|(id, _)| id).collect()
    }

    pub fn dead_letter(&self) -> OutputId {
        OutputId(self.lanes.len())
    }

    /// Shrinks so that the same records cannot be refused for ever. `stated` is the topic's limit, if it can be read.
    /// Returns false once nothing would fit.
    pub fn lower_limit(&mut self, refused: Refused, stated: Option<usize>) -> bool {
        let mut record_bytes = self[refused.output].record_bytes;
        match stated.map(|limit| usable_bytes(Some(limit))) {
            Some(stated) if stated < record_bytes || stated < self.batch_bytes => record_bytes = stated,
            // Smaller requests come first, since they cost no record its tail.
            _ if refused.largest_bytes < self.batch_bytes.min(refused.total_bytes) => {
                self.batch_bytes = (self.batch_bytes.min(refused.total_bytes) / 2).max(refused.largest_bytes);
            }
            _ => record_bytes = refused.largest_bytes.min(record_bytes) / 4 * 3,
        }
        self[refused.output].record_bytes = record_bytes;
        self.batch_bytes = self.batch_bytes.min(record_bytes);
        record_bytes >= MIN_RECORD_BYTES
    }
}

impl Index<OutputId> for Outputs {
    type Output = Output;

    #[inline]
    fn index(&self, id: OutputId) -> &Output {
        self.lanes.get(id.0).unwrap_or(&self.dead_letter)
    }
}

impl IndexMut<OutputId> for Outputs {
    fn index_mut(&mut self, id: OutputId) -> &mut Output {
        self.lanes.get_mut(id.0).unwrap_or(&mut self.dead_letter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LANE: OutputId = OutputId(0);

    fn unreadable() -> Outputs {
        let topic = TopicInfo { name: String::new(), partitions: 1, replication: 1, config: Err(String::new()) };
        Outputs::new(std::slice::from_ref(&topic), &topic)
    }

    #[test]
    fn a_limit_that_can_be_read_is_learnt_at_once() {
        let mut outputs = unreadable();
        assert!(outputs.lower_limit(Refused { output: LANE, largest_bytes: 300, total_bytes: 50_000 }, Some(10_000)));
        assert_eq!([outputs[LANE].record_bytes, outputs.batch_bytes], [usable_bytes(Some(10_000)); 2]);
    }

    #[test]
    fn a_hidden_limit_is_found_without_truncating_what_fits() {
        for (largest, truncated) in [(9_000, false), (400_000, true)] {
            let mut outputs = unreadable();
            let mut refusals = 0;
            while outputs.batch_bytes.max(largest.min(outputs[LANE].record_bytes)) > 10_000 {
                let largest_bytes = largest.min(outputs[LANE].record_bytes);
                assert!(outputs.lower_limit(Refused { output: LANE, largest_bytes, total_bytes: 2_000_000 }, None));
                refusals += 1;
            }
            assert!(refusals < 20, "{refusals}");
            assert_eq!(outputs[LANE].record_bytes < largest, truncated);
        }
    }
}
