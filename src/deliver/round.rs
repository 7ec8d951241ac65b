//! The records that one lane has in hand. A round leaves by score, then offset, and ends before the next begins.

use std::ops::Range;

use super::schedule::Waiting;
use crate::record::trailer::Trailer;
use crate::record::{Payload, Reader, Record, json, splice};

pub const MAX_RECORDS: usize = 1_000;
const MAX_BYTES: usize = 8 << 20;

struct Slot {
    line: Range<usize>,
    partition: i32,
    offset: i64,
    joined_ms: i64,
}

#[derive(Default)]
pub struct Round {
    /// Each record as one line of JSON.
    lines: Vec<u8>,
    slots: Vec<Slot>,
    order: Vec<Waiting>,
    /// How many of `order` have left.
    done: usize,
    /// Records that an earlier owner of their partition sent. They count, which bounds the stored progress.
    skipped: usize,
    /// How many of `slots` have had their own time read.
    timed: usize,
    closed: bool,
}

impl Round {
    /// How many more records may join.
    pub fn room(&self) -> usize {
        if self.closed || self.lines.len() >= MAX_BYTES { 0 } else { MAX_RECORDS - self.slots.len() - self.skipped }
    }

    /// A record that logtriage did not write has score 0, and is wrapped if it is not a JSON object.
    #[inline]
    pub fn add(&mut self, partition: i32, offset: i64, value: &[u8], timestamp_ms: i64, now_ms: i64) {
        let (start, trailer) = (self.lines.len(), Trailer::read(value));
        if trailer.is_some() || json::is_object(value) {
            json::write_line(&mut self.lines, value);
        } else {
            splice::open_raw(Payload::other_than_object(value), &mut self.lines);
            self.lines.extend_from_slice(b"}\n");
        }
        let score = trailer.map_or(0.0, |trailer| trailer.score);
        self.order.push(Waiting { score, since_ms: timestamp_ms.min(now_ms), slot: self.slots.len() });
        self.slots.push(Slot { line: start..self.lines.len(), partition, offset, joined_ms: now_ms });
    }

    pub fn skip(&mut self) {
        self.skipped += usize::from(!self.slots.is_empty());
    }

    /// Fixes the round's records and their order.
    pub fn close(&mut self) {
        if !self.closed && !self.order.is_empty() {
            self.closed = true;
            let offset = |record: &Waiting| self.slots[record.slot].offset;
            self.order.sort_by(|a, b| b.score.total_cmp(&a.score).then_with(|| offset(a).cmp(&offset(b))));
        }
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Makes ages count from each record's own time, where it has one. A time in the future counts from when the
    /// record joined, or it would never age.
    pub fn read_times(&mut self, reader: &mut Reader) {
        if self.timed == self.slots.len() {
            return;
        }
        for record in self.order[self.done..].iter_mut().filter(|record| record.slot >= self.timed) {
            let slot = &self.slots[record.slot];
            if reader.read(&Record::new(&self.lines[slot.line.clone()])).is_ok()
                && let Some(time) = reader.reading().time()
            {
                record.since_ms = time.timestamp_millis().min(slot.joined_ms);
            }
        }
        self.timed = self.slots.len();
    }

    pub fn waiting(&self) -> &[Waiting] {
        &self.order[self.done..]
    }

    /// The waiting records' lines, with their partitions and offsets.
    pub fn lines(&self) -> impl Iterator<Item = (&[u8], i32, i64)> {
        self.waiting()
            .iter()
            .map(|record| &self.slots[record.slot])
            .map(|slot| (&self.lines[slot.line.clone()], slot.partition, slot.offset))
    }

    /// Lets the next `count` records go, telling `gone` the partition and offset of each.
    pub fn finish(&mut self, count: usize, mut gone: impl FnMut(i32, i64)) {
        self.lines().take(count).for_each(|(_, partition, offset)| gone(partition, offset));
        self.done += count;
        if self.waiting().is_empty() {
            self.clear();
        }
    }

    pub fn clear(&mut self) {
        self.lines.clear();
        self.slots.clear();
        self.order.clear();
        (self.done, self.skipped, self.timed, self.closed) = (0, 0, 0, false);
    }
}
