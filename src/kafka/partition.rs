//! One partition of one topic, and lists of them in librdkafka's form.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Range;

use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Offset, TopicPartitionList};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: String,
    pub index: i32,
}

/// Some offsets of each of some partitions.
pub type Ranges = Vec<(Partition, Range<i64>)>;

impl Partition {
    pub fn all_of(topic: &str, count: i32) -> impl Iterator<Item = Self> {
        (0..count).map(|index| Self { topic: topic.to_owned(), index })
    }

    #[inline]
    pub fn is(&self, topic: &[u8], index: i32) -> bool {
        self.index == index && self.topic.as_bytes() == topic
    }

    pub(super) fn of(element: &TopicPartitionListElem<'_>) -> Self {
        Self { topic: element.topic().to_owned(), index: element.partition() }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.topic, self.index)
    }
}

pub fn list_at(positions: impl IntoIterator<Item = (impl Borrow<Partition>, Offset)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in positions {
        let partition = partition.borrow();
        // Only a negative offset fails, and the entry then stays invalid, which every call rejects or skips.
        let _ = list.add_partition(&partition.topic, partition.index).set_offset(offset);
    }
    list
}

pub fn list_of<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> TopicPartitionList {
    list_at(partitions.into_iter().map(|partition| (partition, Offset::Invalid)))
}

pub fn offset_of(element: &TopicPartitionListElem<'_>) -> Option<i64> {
    if let Offset::Offset(offset) = element.offset() { Some(offset) } else { None }
}

/// How many offsets lie between these positions and the ends that are known.
pub fn unread_offsets(positions: &[(Partition, i64)], known_end: impl Fn(&Partition) -> Option<i64>) -> i64 {
    positions.iter().filter_map(|(partition, position)| Some((known_end(partition)? - position).max(0))).sum()
}
