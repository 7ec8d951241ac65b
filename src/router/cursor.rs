//! How far each assigned partition has been read, sealed and committed. Pure: it asks the consumer nothing.

use super::metadata::OffsetMetadata;
use crate::kafka::{Commit, Committed, Partition, Resume};

pub struct Cursor {
    pub partition: Partition,
    /// The offset of the next record to route. Anything below it is a repeat.
    next: i64,
    /// `next` as of the last seal. `None` while a start offset is still to be committed.
    sealed: Option<i64>,
    committed: i64,
    metadata: OffsetMetadata,
    /// Kafka timestamps of the first record in the batch being committed, the first in the one filling, and the last.
    oldest_sealed_ms: Option<i64>,
    oldest_unsealed_ms: Option<i64>,
    newest_ms: i64,
}

#[derive(Debug, PartialEq)]
pub struct Lag {
    pub records: i64,
    pub millis: i64,
}

impl Cursor {
    fn new(resume: &Resume, now_ms: i64) -> Self {
        let committed = resume.committed.as_ref();
        Self {
            partition: resume.partition.clone(),
            next: resume.offset,
            sealed: committed.map(|committed| committed.offset),
            committed: resume.offset,
            metadata: committed
                .map_or(OffsetMetadata { from: resume.offset }, |it| OffsetMetadata::parse(&it.metadata)),
            oldest_sealed_ms: None,
            oldest_unsealed_ms: None,
            newest_ms: now_ms,
        }
    }

    /// Takes the record, unless it has been taken before.
    #[inline]
    pub fn advance(&mut self, offset: i64, timestamp_ms: i64) -> bool {
        if offset < self.next {
            return false;
        }
        (self.next, self.newest_ms) = (offset + 1, timestamp_ms);
        self.oldest_unsealed_ms.get_or_insert(timestamp_ms);
        true
    }

    pub fn unread(&self, end: i64) -> i64 {
        end - self.next
    }

    /// What is not committed yet, and the age of the oldest of it.
    pub fn lag(&mut self, end: Option<i64>, now_ms: i64) -> Lag {
        let records = end.unwrap_or(self.next).max(self.next) - self.committed;
        if records == 0 {
            self.newest_ms = now_ms;
        }
        let oldest_ms = self.oldest_sealed_ms.or(self.oldest_unsealed_ms).unwrap_or(self.newest_ms);
        Lag { records, millis: (now_ms - oldest_ms).max(0) }
    }
}

#[derive(Default)]
pub struct Cursors {
    /// Sorted by partition.
    cursors: Vec<Cursor>,
    /// Records come in runs from one partition.
    last_found: usize,
}

impl Cursors {
    pub fn new(resumes: &[Resume], now_ms: i64) -> Self {
        let mut cursors: Vec<_> = resumes.iter().map(|resume| Cursor::new(resume, now_ms)).collect();
        cursors.sort_by(|a, b| a.partition.cmp(&b.partition));
        Self { cursors, last_found: 0 }
    }

    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = &mut Cursor> {
        self.cursors.iter_mut()
    }

    #[inline]
    pub fn find(&mut self, topic: &[u8], index: i32) -> Option<&mut Cursor> {
        if !self.last_found().is_some_and(|cursor| cursor.partition.is(topic, index)) {
            let order =
                |Cursor { partition, .. }: &Cursor| (partition.topic.as_bytes(), partition.index).cmp(&(topic, index));
            self.last_found = self.cursors.binary_search_by(order).ok()?;
        }
        self.cursors.get_mut(self.last_found)
    }

    #[inline]
    pub fn last_found(&self) -> Option<&Cursor> {
        self.cursors.get(self.last_found)
    }

    /// Moves past transaction markers and aborted records, which would otherwise stand as lag for ever.
    /// Every record that the consumer has given must have been routed.
    pub fn catch_up(&mut self, positions: &[(Partition, i64)]) {
        for (partition, position) in positions {
            if let Some(cursor) = self.find(partition.topic.as_bytes(), partition.index) {
                cursor.next = cursor.next.max(*position);
            }
        }
    }

    pub fn has_unsealed(&self) -> bool {
        self.cursors.iter().any(|cursor| cursor.sealed != Some(cursor.next))
    }

    /// The offsets that have moved since the last seal.
    pub fn seal(&mut self) -> Vec<Commit> {
        let seal = |cursor: &mut Cursor| {
            cursor.sealed = Some(cursor.next);
            cursor.oldest_sealed_ms = cursor.oldest_unsealed_ms.take();
            (cursor.partition.clone(), Committed { offset: cursor.next, metadata: cursor.metadata.to_string() })
        };
        self.cursors.iter_mut().filter(|cursor| cursor.sealed != Some(cursor.next)).map(seal).collect()
    }

    pub fn mark_committed(&mut self) {
        for cursor in &mut self.cursors {
            cursor.committed = cursor.committed.max(cursor.sealed.unwrap_or_default());
            cursor.oldest_sealed_ms = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn partition() -> Partition {
        Partition { topic: "raw".to_owned(), index: 0 }
    }

    fn resumed(offset: i64, committed: Option<i64>) -> Cursors {
        let committed = committed.map(|offset| Committed { offset, metadata: String::new() });
        Cursors::new(&[Resume { partition: partition(), offset, committed }], 0)
    }

    fn sealed(cursors: &mut Cursors) -> Vec<(i64, String)> {
        cursors.seal().into_iter().map(|(_, committed)| (committed.offset, committed.metadata)).collect()
    }

    #[test]
    fn a_start_offset_is_committed_at_once_and_remembered() {
        assert_eq!(sealed(&mut resumed(40, None)), [(40, "logtriage1 from=40".to_owned())]);
        assert_eq!(sealed(&mut resumed(40, Some(40))), []);
    }

    #[test]
    fn a_record_that_is_fetched_again_is_not_taken_again() {
        let mut cursors = resumed(5, Some(5));
        let cursor = cursors.find(b"raw", 0).unwrap();
        assert_eq!([5, 6, 5, 6, 9].map(|offset| cursor.advance(offset, 0)), [true, true, false, false, true]);
    }

    #[test]
    fn markers_are_committed_past() {
        let mut cursors = resumed(5, Some(5));
        assert!(!cursors.has_unsealed());
        cursors.catch_up(&[(partition(), 7)]);
        assert_eq!(sealed(&mut cursors), [(7, String::new())]);
    }

    #[test]
    fn lag_lasts_until_the_commit() {
        let mut cursors = resumed(5, Some(5));
        cursors.find(b"raw", 0).unwrap().advance(5, 1_000);
        sealed(&mut cursors);
        assert_eq!(cursors.find(b"raw", 0).unwrap().lag(Some(6), 3_000), Lag { records: 1, millis: 2_000 });
        cursors.mark_committed();
        assert_eq!(cursors.find(b"raw", 0).unwrap().lag(Some(6), 9_000), Lag { records: 0, millis: 0 });
    }
}
