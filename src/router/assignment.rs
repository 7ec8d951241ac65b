//! How far each assigned partition has been read, sealed and committed. Pure: it asks the consumer nothing.

use super::start;
use crate::kafka::{Partition, Resume};

pub struct Cursor {
    pub partition: Partition,
    /// The offset of the next record to route. Anything below it is a repeat.
    next: i64,
    /// `next` as of the last seal. `None` while a start offset is still to be committed.
    sealed: Option<i64>,
    committed: i64,
    note: String,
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
pub struct Assignment {
    /// Sorted by partition.
    partitions: Vec<Cursor>,
    /// Records come in runs from one partition.
    last_found: usize,
}

impl Assignment {
    /// Adds the partitions, or starts them afresh.
    pub fn resume(&mut self, resumes: &[Resume], now_ms: i64) {
        for resume in resumes {
            let (committed, note) = match &resume.committed {
                Some((offset, note)) => (Some(*offset), start::note(start::first_offset(note))),
                None => (None, start::note(resume.offset)),
            };
            let cursor = Cursor {
                partition: resume.partition.clone(),
                next: resume.offset,
                sealed: committed,
                committed: resume.offset,
                note,
                oldest_sealed_ms: None,
                oldest_unsealed_ms: None,
                newest_ms: now_ms,
            };
            match self.search(resume.partition.topic.as_bytes(), resume.partition.index) {
                Ok(place) => self.partitions[place] = cursor,
                Err(place) => self.partitions.insert(place, cursor),
            }
        }
    }

    pub fn remove(&mut self, partitions: &[Partition]) {
        self.partitions.retain(|cursor| !partitions.contains(&cursor.partition));
    }

    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = &mut Cursor> {
        self.partitions.iter_mut()
    }

    pub fn next_offsets(&self) -> Vec<(Partition, i64)> {
        self.partitions.iter().map(|cursor| (cursor.partition.clone(), cursor.next)).collect()
    }

    fn search(&self, topic: &[u8], index: i32) -> Result<usize, usize> {
        self.partitions.binary_search_by(|Cursor { partition, .. }| {
            (partition.topic.as_bytes(), partition.index).cmp(&(topic, index))
        })
    }

    #[inline]
    pub fn find(&mut self, topic: &[u8], index: i32) -> Option<&mut Cursor> {
        let is_it = |Cursor { partition, .. }: &Cursor| partition.index == index && partition.topic.as_bytes() == topic;
        if !self.partitions.get(self.last_found).is_some_and(is_it) {
            self.last_found = self.search(topic, index).ok()?;
        }
        self.partitions.get_mut(self.last_found)
    }

    pub fn last_found(&self) -> Option<&Cursor> {
        self.partitions.get(self.last_found)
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
        self.partitions.iter().any(|cursor| cursor.sealed != Some(cursor.next))
    }

    /// The offsets that have moved since the last seal, with their notes.
    pub fn seal(&mut self) -> impl Iterator<Item = (&Partition, i64, &str)> {
        self.partitions.iter_mut().filter(|cursor| cursor.sealed != Some(cursor.next)).map(|cursor| {
            cursor.sealed = Some(cursor.next);
            cursor.oldest_sealed_ms = cursor.oldest_unsealed_ms.take();
            (&cursor.partition, cursor.next, cursor.note.as_str())
        })
    }

    pub fn mark_committed(&mut self) {
        for cursor in &mut self.partitions {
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

    fn resumed(offset: i64, committed: Option<i64>) -> Assignment {
        let mut assignment = Assignment::default();
        let committed = committed.map(|offset| (offset, String::new()));
        assignment.resume(&[Resume { partition: partition(), offset, committed }], 0);
        assignment
    }

    fn sealed(assignment: &mut Assignment) -> Vec<(i64, String)> {
        assignment.seal().map(|(_, offset, note)| (offset, note.to_owned())).collect()
    }

    #[test]
    fn a_start_offset_is_committed_at_once_and_remembered() {
        assert_eq!(sealed(&mut resumed(40, None)), [(40, "logtriage1 from=40".to_owned())]);
        assert_eq!(sealed(&mut resumed(40, Some(40))), []);
    }

    #[test]
    fn a_record_that_is_fetched_again_is_not_taken_again() {
        let mut assignment = resumed(5, Some(5));
        let cursor = assignment.find(b"raw", 0).unwrap();
        assert_eq!([5, 6, 5, 6, 9].map(|offset| cursor.advance(offset, 0)), [true, true, false, false, true]);
    }

    #[test]
    fn markers_are_committed_past() {
        let mut assignment = resumed(5, Some(5));
        assert!(!assignment.has_unsealed());
        assignment.catch_up(&[(partition(), 7)]);
        assert_eq!(sealed(&mut assignment), [(7, String::new())]);
    }

    #[test]
    fn lag_lasts_until_the_commit() {
        let mut assignment = resumed(5, Some(5));
        assignment.find(b"raw", 0).unwrap().advance(5, 1_000);
        sealed(&mut assignment);
        assert_eq!(assignment.find(b"raw", 0).unwrap().lag(Some(6), 3_000), Lag { records: 1, millis: 2_000 });
        assignment.mark_committed();
        assert_eq!(assignment.find(b"raw", 0).unwrap().lag(Some(6), 9_000), Lag { records: 0, millis: 0 });
    }
}
