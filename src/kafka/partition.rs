//! One partition of one topic, and lists of them in librdkafka's form.

use std::fmt;

use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Offset, TopicPartitionList};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: String,
    pub index: i32,
}

impl Partition {
    pub fn all_of(topic: &str, count: i32) -> impl Iterator<Item = Self> {
        (0..count).map(|index| Self { topic: topic.to_owned(), index })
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

pub fn list_at<'a>(positions: impl IntoIterator<Item = (&'a Partition, Offset)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in positions {
        // Only a negative offset fails, and the entry then stays invalid, which every call rejects or skips.
        let _ = list.add_partition(&partition.topic, partition.index).set_offset(offset);
    }
    list
}

pub fn list_of<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> TopicPartitionList {
    list_at(partitions.into_iter().map(|partition| (partition, Offset::Invalid)))
}

/// Offsets to commit, each with the note that is stored beside it.
pub fn commit_list<'a>(offsets: impl IntoIterator<Item = (&'a Partition, i64, &'a str)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset, note) in offsets {
        let mut element = list.add_partition(&partition.topic, partition.index);
        let _ = element.set_offset(Offset::Offset(offset));
        if !note.is_empty() {
            element.set_metadata(note);
        }
    }
    list
}

pub fn offset_of(element: &TopicPartitionListElem<'_>) -> Option<i64> {
    if let Offset::Offset(offset) = element.offset() { Some(offset) } else { None }
}
