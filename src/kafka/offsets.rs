//! A group's committed offsets, their metadata, and the first and last offsets of partitions.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::bail;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Offset, TopicPartitionList};

use super::context::Context;
use super::partition::{Partition, list_at, list_of, offset_of};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Committed {
    pub offset: i64,
    /// The text that Kafka stores beside the offset.
    pub metadata: String,
}

pub type Commit = (Partition, Committed);

/// Metadata that starts with `logtriage<N>` lists records that have been handled. Whoever cannot read that list would
/// handle them again, and then erase it. Any other text is some other tool's, and means nothing.
pub fn ensure_known_version(partition: &Partition, metadata: &str, newest: u32) -> anyhow::Result<()> {
    let first_word = metadata.split_whitespace().next().unwrap_or_default();
    let version = first_word.strip_prefix("logtriage").unwrap_or_default();
    let is_number = !version.is_empty() && version.bytes().all(|byte| byte.is_ascii_digit());
    if is_number && !(1..=newest).any(|known| known.to_string() == version) {
        bail!(
            "the offset metadata of {partition} has the format `{first_word}`, which this version of logtriage cannot \
             read; run the version that wrote it, or a later one"
        );
    }
    Ok(())
}

pub fn commit_list(commits: &[Commit]) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, Committed { offset, metadata }) in commits {
        let mut element = list.add_partition(&partition.topic, partition.index);
        // Only a negative offset fails, and every call skips the entry then.
        let _ = element.set_offset(Offset::Offset(*offset));
        if !metadata.is_empty() {
            element.set_metadata(metadata);
        }
    }
    list
}

/// It waits for offsets that are part of an open transaction.
pub fn committed(
    consumer: &BaseConsumer<Context>,
    partitions: &[Partition],
    timeout: Duration,
) -> KafkaResult<Vec<Option<Committed>>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let list = consumer.committed_offsets(list_of(partitions), timeout)?;
    in_order(partitions, &list, |element| {
        Some(Committed { offset: offset_of(element)?, metadata: element.metadata().to_owned() })
    })
}

/// The offset of each partition's first record that is no older than this. `None` where all are older.
pub fn offsets_at(
    consumer: &BaseConsumer<Context>,
    partitions: &[Partition],
    timestamp_ms: i64,
    timeout: Duration,
) -> KafkaResult<Vec<Option<i64>>> {
    let times = list_at(partitions.iter().map(|partition| (partition, Offset::Offset(timestamp_ms.max(0)))));
    in_order(partitions, &consumer.offsets_for_times(times, timeout)?, offset_of)
}

/// The first or last offset of each partition.
pub fn watermarks(
    consumer: &BaseConsumer<Context>,
    partitions: &[Partition],
    which: Offset,
    timeout: Duration,
) -> KafkaResult<Vec<i64>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let list = consumer.offsets_for_times(list_at(partitions.iter().map(|partition| (partition, which))), timeout)?;
    let unanswered = KafkaError::OffsetFetch(RDKafkaErrorCode::LeaderNotAvailable);
    in_order(partitions, &list, offset_of)?.into_iter().collect::<Option<_>>().ok_or(unanswered)
}

/// librdkafka sorts the lists that it is given, and reports each partition's error in its element.
fn in_order<T>(
    partitions: &[Partition],
    list: &TopicPartitionList,
    read: impl Fn(&TopicPartitionListElem<'_>) -> Option<T>,
) -> KafkaResult<Vec<Option<T>>> {
    let mut answers = HashMap::new();
    for element in list.elements() {
        element.error()?;
        answers.insert(Partition::of(&element), read(&element));
    }
    Ok(partitions.iter().map(|partition| answers.remove(partition).flatten()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_that_is_not_known_is_refused() {
        let partition = Partition { topic: "raw".to_owned(), index: 0 };
        let is_known = |metadata| ensure_known_version(&partition, metadata, 1).is_ok();
        assert_eq!(["", "logtriage1 from=4", "logtriage", "logtriage2x", "by hand"].map(is_known), [true; 5]);
        assert_eq!(
            ["logtriage2", "logtriage0 a", "logtriage10 from=4", "logtriage99999999999"].map(is_known),
            [false; 4]
        );
    }
}
