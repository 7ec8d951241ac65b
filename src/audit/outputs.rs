//! The topics in which an input record may be, and how far back each reaches.

use std::ops::ControlFlow;

use crate::kafka::{Cluster, RangeReader, Ranges};
use crate::topology::Topology;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Lane,
    DeadLetters,
    Copy(usize),
}

pub struct AuditedTopics<'t> {
    /// The lanes come first, and of them the topology's own.
    pub topics: Vec<(&'t str, Role)>,
    /// All that each of their partitions holds, open transactions included.
    pub ranges: Ranges,
}

impl<'t> AuditedTopics<'t> {
    /// `also` are lanes that the topology no longer has.
    pub fn find(
        cluster: &Cluster,
        reader: &RangeReader,
        topology: &'t Topology,
        also: &'t [String],
    ) -> anyhow::Result<Self> {
        if let Some(copy) = topology.copies.iter().find(|copy| also.contains(&copy.topic)) {
            anyhow::bail!(
                "`{}` is a copy's topic now, so it cannot count as a lane too; use a topology without that copy",
                copy.topic
            );
        }
        let is_new = |topic: &&str| !topology.output_topics().any(|known| known == *topic);
        let also = indexmap::IndexSet::<_>::from_iter(also.iter().map(String::as_str).filter(is_new));
        let lanes = topology.lane_topics().map(|(_, topic)| topic).chain(also).map(|topic| (topic, Role::Lane));
        let copies = topology.copies.iter().enumerate().map(|(index, copy)| (copy.topic.as_str(), Role::Copy(index)));
        let topics: Vec<_> = lanes.chain([(topology.dead_letter.as_str(), Role::DeadLetters)]).chain(copies).collect();
        let partitions = cluster.partitions(topics.iter().map(|&(topic, _)| topic))?;
        let ends = reader.uncommitted_ends(&partitions)?;
        let spans = cluster.earliest(&partitions)?.into_iter().zip(ends).map(|(first, end)| first..end);
        Ok(Self { topics, ranges: partitions.into_iter().zip(spans).collect() })
    }

    pub fn position(&self, topic: &str) -> usize {
        self.topics.iter().position(|&(name, _)| name == topic).unwrap_or_default()
    }

    pub fn lanes(&self) -> usize {
        self.topics.iter().filter(|&&(_, role)| role == Role::Lane).count()
    }

    /// For each topic that has lost records to retention, the time after which it has kept everything.
    pub fn horizons(&self, reader: &RangeReader) -> anyhow::Result<Vec<Option<i64>>> {
        let trimmed: Ranges = self.ranges.iter().filter(|(_, range)| range.start > 0).cloned().collect();
        let mut first_kept_ms = vec![i64::MAX; trimmed.len()];
        reader.read(&trimmed, |index, message| {
            first_kept_ms[index] = message.timestamp_ms.unwrap_or(i64::MAX);
            ControlFlow::Break(())
        })?;
        let mut horizons = vec![None; self.topics.len()];
        for ((partition, _), ms) in trimmed.iter().zip(first_kept_ms) {
            let horizon = &mut horizons[self.position(&partition.topic)];
            *horizon = Some(ms).max(*horizon);
        }
        Ok(horizons)
    }

    /// The topics from which retention has removed records since they were found.
    pub fn trimmed_since(&self, cluster: &Cluster) -> anyhow::Result<Vec<usize>> {
        let partitions: Vec<_> = self.ranges.iter().map(|(partition, _)| partition.clone()).collect();
        let moved =
            self.ranges.iter().zip(cluster.earliest(&partitions)?).filter(|((_, range), first)| *first > range.start);
        Ok(moved.map(|((partition, _), _)| self.position(&partition.topic)).collect())
    }
}
