//! How far each assigned partition has been read, sealed and committed, and what was routed ahead of that. Pure.

use super::metadata::OffsetMetadata;
use crate::kafka::{Commit, Partition, Resume};

/// What the broker is told of a partition.
#[derive(Clone, Copy, PartialEq)]
struct Checkpoint {
    next: i64,
    /// The highest offset that has been taken ahead. It changes whenever the list does without `next`.
    last_ahead: i64,
}

pub struct Cursor {
    pub partition: Partition,
    /// Anything below `next` is a repeat.
    read: Checkpoint,
    /// As of the last seal. `None` while there is something to commit in any case, such as a start offset.
    sealed: Option<Checkpoint>,
    committed: Checkpoint,
    /// Its list holds nothing below `next`. That forgets nothing too early: the broker's copy changes only with its
    /// offset, and if that commit fails, this cursor is dropped.
    metadata: OffsetMetadata,
    /// The scout's place, once it has looked at this partition.
    scouted_to: Option<i64>,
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
    /// Also returns how many offsets retention removed before they were routed.
    fn new(resume: &Resume, now_ms: i64) -> anyhow::Result<(Self, u64)> {
        let Resume { partition, offset, committed } = resume;
        let mut metadata = match committed {
            Some(committed) => OffsetMetadata::read(partition, committed)?,
            None => OffsetMetadata { from: *offset, ..OffsetMetadata::default() },
        };
        let (listed, last_ahead) = (metadata.ahead.len(), metadata.ahead.last().unwrap_or(-1));
        metadata.ahead.pass(*offset);
        let lost = resume.report_loss("routed", (listed - metadata.ahead.len()) as u64);
        let checkpoint = Checkpoint { next: *offset, last_ahead };
        let cursor = Self {
            partition: partition.clone(),
            read: checkpoint,
            sealed: committed.as_ref().map(|committed| Checkpoint { next: committed.offset, last_ahead }),
            committed: checkpoint,
            metadata,
            scouted_to: None,
            oldest_sealed_ms: None,
            oldest_unsealed_ms: None,
            newest_ms: now_ms,
        };
        Ok((cursor, lost))
    }

    /// Moves past the record, and tells whether it is still to be routed.
    #[inline]
    pub fn advance(&mut self, offset: i64, timestamp_ms: i64) -> bool {
        if offset < self.read.next {
            return false;
        }
        (self.read.next, self.newest_ms) = (offset + 1, timestamp_ms);
        self.oldest_unsealed_ms.get_or_insert(timestamp_ms);
        self.metadata.ahead.pass(offset + 1) != Some(offset)
    }

    /// The lowest offset that may be taken ahead.
    pub fn first_takeable(&self) -> i64 {
        self.read.next.max(self.read.last_ahead + 1)
    }

    /// Notes that the scout has come to the record, and tells whether it may be taken.
    #[inline]
    pub fn scout(&mut self, offset: i64) -> bool {
        self.scouted_to = Some(offset + 1);
        offset >= self.first_takeable()
    }

    /// Lists the offset, unless the metadata would outgrow `max_bytes`.
    pub fn take_ahead(&mut self, offset: i64, max_bytes: usize) -> bool {
        let has_room = offset >= self.first_takeable() && self.metadata.bytes_with(offset) <= max_bytes;
        if has_room {
            self.metadata.ahead.push(offset);
            self.read.last_ahead = offset;
        }
        has_room
    }

    /// For a log that was cut back to `end`, so that other records have the later offsets now.
    pub fn forget_ahead_from(&mut self, end: i64) {
        self.metadata.ahead.truncate(end);
        (self.read.last_ahead, self.scouted_to, self.sealed) = (self.read.last_ahead.min(end - 1), None, None);
    }

    /// Where the scout should go on if nothing more of this session commits.
    pub fn rescout_from(&self) -> Option<i64> {
        self.metadata.ahead.iter().find(|&offset| offset > self.committed.last_ahead).or(self.scouted_to)
    }

    pub fn ahead(&self) -> usize {
        self.metadata.ahead.len()
    }

    pub fn unread(&self, end: i64) -> i64 {
        end - self.read.next
    }

    /// What is not committed yet, and the age of the oldest of it.
    pub fn lag(&mut self, end: Option<i64>, now_ms: i64) -> Lag {
        let committed_ahead =
            self.metadata.ahead.iter().take_while(|&offset| offset <= self.committed.last_ahead).count();
        let records = end.unwrap_or_default().max(self.first_takeable()) - self.committed.next - committed_ahead as i64;
        if records == 0 {
            self.newest_ms = now_ms;
        }
        let oldest_ms = self.oldest_sealed_ms.or(self.oldest_unsealed_ms).unwrap_or(self.newest_ms);
        Lag { records, millis: (now_ms - oldest_ms).max(0) }
    }

    fn has_unsealed(&self) -> bool {
        self.sealed != Some(self.read)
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
    /// Also returns how many offsets retention removed before they were routed.
    pub fn new(resumes: &[Resume], now_ms: i64) -> anyhow::Result<(Self, u64)> {
        let (mut cursors, losses): (Vec<_>, Vec<_>) =
            resumes.iter().map(|resume| Cursor::new(resume, now_ms)).collect::<anyhow::Result<_>>()?;
        cursors.sort_by(|a, b| a.partition.cmp(&b.partition));
        Ok((Self { cursors, last_found: 0 }, losses.iter().sum()))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Cursor> {
        self.cursors.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Cursor> {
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
                cursor.read.next = cursor.read.next.max(*position);
                cursor.metadata.ahead.pass(cursor.read.next);
            }
        }
    }

    pub fn has_unsealed(&self) -> bool {
        self.cursors.iter().any(Cursor::has_unsealed)
    }

    /// The partitions whose offset or list has changed since the last seal. A list is committed even where the offset
    /// stands, which is also what lets the broker refuse a replica that has lost the partition.
    pub fn seal(&mut self) -> Vec<Commit> {
        let seal = |cursor: &mut Cursor| {
            cursor.sealed = Some(cursor.read);
            cursor.oldest_sealed_ms = cursor.oldest_unsealed_ms.take();
            (cursor.partition.clone(), cursor.metadata.beside(cursor.read.next))
        };
        self.cursors.iter_mut().filter(|cursor| cursor.has_unsealed()).map(seal).collect()
    }

    pub fn mark_committed(&mut self) {
        for cursor in &mut self.cursors {
            cursor.committed = cursor.sealed.filter(|it| it.next >= cursor.committed.next).unwrap_or(cursor.committed);
            cursor.oldest_sealed_ms = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::Committed;

    fn partition() -> Partition {
        Partition { topic: "raw".to_owned(), index: 0 }
    }

    fn resumed_with(offset: i64, committed: Option<Committed>) -> (Cursors, u64) {
        Cursors::new(&[Resume { partition: partition(), offset, committed }], 0).unwrap()
    }

    fn resumed(offset: i64, committed: Option<i64>) -> Cursors {
        resumed_with(offset, committed.map(|offset| Committed { offset, metadata: String::new() })).0
    }

    fn sealed(cursors: &mut Cursors) -> Vec<(i64, String)> {
        cursors.seal().into_iter().map(|(_, committed)| (committed.offset, committed.metadata)).collect()
    }

    fn only(cursors: &mut Cursors) -> &mut Cursor {
        cursors.find(b"raw", 0).unwrap()
    }

    #[test]
    fn a_start_offset_is_committed_at_once_and_remembered() {
        assert_eq!(sealed(&mut resumed(40, None)), [(40, "logtriage1 from=40".to_owned())]);
        assert_eq!(sealed(&mut resumed(40, Some(40))), []);
    }

    #[test]
    fn a_record_that_is_fetched_again_is_not_taken_again() {
        let mut cursors = resumed(5, Some(5));
        assert_eq!(
            [5, 6, 5, 6, 9].map(|offset| only(&mut cursors).advance(offset, 0)),
            [true, true, false, false, true]
        );
    }

    #[test]
    fn markers_are_committed_past() {
        let mut cursors = resumed(5, Some(5));
        assert!(!cursors.has_unsealed());
        cursors.catch_up(&[(partition(), 7)]);
        assert_eq!(sealed(&mut cursors), [(7, String::new())]);
    }

    #[test]
    fn lag_lasts_until_the_commit_and_leaves_out_what_went_ahead() {
        let mut cursors = resumed(5, Some(5));
        only(&mut cursors).advance(5, 1_000);
        only(&mut cursors).take_ahead(6, 100);
        sealed(&mut cursors);
        assert_eq!(only(&mut cursors).lag(Some(7), 3_000), Lag { records: 2, millis: 2_000 });
        cursors.mark_committed();
        assert_eq!(only(&mut cursors).lag(Some(7), 9_000), Lag { records: 0, millis: 0 });
    }

    #[test]
    fn a_list_is_committed_while_the_offset_stands_and_goes_once_the_offset_has_passed_it() {
        let mut cursors = resumed(5, Some(5));
        let taken = [4, 7, 7, 6, 8].map(|offset| only(&mut cursors).take_ahead(offset, 100));
        assert_eq!(taken, [false, true, false, false, true]);
        assert_eq!(sealed(&mut cursors), [(5, "logtriage2 at=5 from=0 ahead=AgE".to_owned())]);
        assert_eq!([5, 6, 7].map(|offset| only(&mut cursors).advance(offset, 0)), [true, true, false]);
        assert_eq!(sealed(&mut cursors), [(8, "logtriage2 at=8 from=0 ahead=AA".to_owned())]);
        assert_eq!([8, 9].map(|offset| only(&mut cursors).advance(offset, 0)), [false, true]);
        assert_eq!(sealed(&mut cursors), [(10, String::new())]);
    }

    #[test]
    fn what_went_ahead_is_not_lost_when_retention_passes_it() {
        let committed = Committed { offset: 5, metadata: "logtriage2 at=5 from=0 ahead=AgE".to_owned() };
        let (mut cursors, lost) = resumed_with(8, Some(committed));
        assert_eq!((lost, sealed(&mut cursors)), (2, vec![(8, "logtriage2 at=8 from=0 ahead=AA".to_owned())]));
    }

    #[test]
    fn offsets_that_a_truncated_log_gives_out_again_are_routed() {
        let mut cursors = resumed(5, Some(5));
        assert!([6, 8].iter().all(|&offset| only(&mut cursors).take_ahead(offset, 100)));
        sealed(&mut cursors);
        only(&mut cursors).forget_ahead_from(7);
        assert_eq!(sealed(&mut cursors), [(5, "logtriage2 at=5 from=0 ahead=AQ".to_owned())]);
    }
}
