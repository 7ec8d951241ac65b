//! What a member of a consumer group offers its owner.

use std::ops::ControlFlow;
use std::time::Instant;

use tracing::error;

use super::ffi::Fetched;
use super::offsets::Committed;
use super::partition::Partition;

#[derive(Debug, thiserror::Error)]
pub enum GroupError {
    /// A newer member has taken this one's `group.instance.id`.
    #[error("another member has taken this instance id")]
    Replaced,
    /// Under KIP-848, an earlier member with this `group.instance.id` has not timed out yet.
    #[error("an earlier member still holds this instance id")]
    InstanceInUse,
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

/// Why the owner should commit what it has read, and then call [`GroupConsumer::resume`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    Assigned,
    Revoked,
    /// Revoked, and no commit will be accepted any more.
    Lost,
    /// A partition has to be started again. Unlike in a rebalance, no other member is waiting.
    Halted,
}

/// Where reading a partition goes on.
#[derive(Clone, Debug)]
pub struct Resume {
    pub partition: Partition,
    pub offset: i64,
    /// The group's offset. Below `offset`, it means that retention has removed unread records.
    pub committed: Option<Committed>,
}

impl Resume {
    /// Logs and returns how many offsets retention removed before they could be `handled`. `spared` of those that it
    /// removed had been handled out of order.
    pub fn report_loss(&self, handled: &str, spared: u64) -> u64 {
        let lost = self.committed.as_ref().map_or(0, |committed| self.offset.abs_diff(committed.offset) - spared);
        if lost > 0 {
            error!("retention removed {lost} offsets of {} before they were {handled}", self.partition);
        }
        lost
    }
}

#[derive(Debug, Default)]
pub struct Health {
    /// Why nothing can be read.
    pub trouble: Option<String>,
    pub paused_partitions: usize,
    /// Partitions that were truncated or made anew since the last report.
    pub resets: u64,
}

pub trait GroupConsumer {
    type GroupMetadata;

    /// Must be called often. An interruption is reported until [`Self::resume`] has dealt with it.
    fn poll(&mut self, now: Instant) -> Result<Option<Interruption>, GroupError>;

    /// Hands up to `most` waiting records to `handle`, until that breaks, and tells how many messages there were.
    fn take(&mut self, most: usize, handle: impl FnMut(&Fetched<'_>) -> ControlFlow<()>) -> anyhow::Result<usize>;

    /// Answers the rebalance, if one waits, drops what was fetched ahead, and starts every partition that is left or
    /// new from the group's offsets. `None` means that Kafka cannot give those yet: take nothing, and call it again.
    fn resume(&mut self, now: Instant) -> Result<Option<Vec<Resume>>, GroupError>;

    /// What lets the broker refuse a commit from an earlier generation. `None` once the partitions are lost.
    fn group_metadata(&self) -> Option<Self::GroupMetadata>;

    /// Unlike the last record's offset, these move past transaction markers and aborted records.
    fn positions(&self) -> Vec<(Partition, i64)>;

    /// The partition's end as of the last fetch. It asks no broker.
    fn known_end(&self, partition: &Partition) -> Option<i64>;

    fn health(&mut self, now: Instant) -> Health;
}
