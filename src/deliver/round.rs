//! The records that one lane has read and not yet sent. A round leaves by score, then offset, before the next begins.

use super::parcel::{Entry, Parcel};
use crate::record::trailer::Trailer;
use crate::record::{Payload, Reader, Record, json, splice};

/// Unless one request may take more.
const USUAL_RECORDS: usize = 1_000;
const MAX_BYTES: usize = 8 << 20;

pub struct Round {
    capacity: usize,
    /// Each record as one line of JSON.
    lines: Vec<u8>,
    entries: Vec<Entry>,
    /// How many of `entries` have left.
    gone: usize,
    /// Where the lines begin whose own time has not been read.
    timed_bytes: usize,
    is_closed: bool,
}

impl Round {
    pub fn new(max_request_records: usize) -> Self {
        let capacity = max_request_records.max(USUAL_RECORDS);
        Self { capacity, lines: Vec::new(), entries: Vec::new(), gone: 0, timed_bytes: 0, is_closed: false }
    }

    /// How many more records may join.
    pub fn room(&self) -> usize {
        if self.is_closed || self.lines.len() >= MAX_BYTES { 0 } else { self.capacity - self.entries.len() }
    }

    /// A record that logtriage did not write has score 0, and is wrapped if it is not a JSON object.
    #[inline]
    pub fn add(&mut self, partition: i32, offset: i64, value: &[u8], since_ms: i64) -> &Entry {
        let (start, trailer) = (self.lines.len(), Trailer::read(value));
        if trailer.is_some() || json::is_object(value) {
            json::write_line(&mut self.lines, value);
        } else {
            splice::open_raw(Payload::other_than_object(value), &mut self.lines);
            self.lines.extend_from_slice(b"}\n");
        }
        let score = trailer.map_or(0.0, |trailer| trailer.score);
        self.entries.push_mut(Entry { partition, offset, score, since_ms, line: start..self.lines.len() })
    }

    /// Fixes the round's records and their order.
    pub fn close(&mut self) {
        if !self.is_closed && !self.entries.is_empty() {
            self.is_closed = true;
            self.entries.sort_by(|a, b| b.score.total_cmp(&a.score).then(a.offset.cmp(&b.offset)));
        }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Makes ages count from each record's own time, where it has one. A time in the future counts from now, or it
    /// would never age.
    pub fn read_times(&mut self, reader: &mut Reader, now_ms: i64) {
        let timed_bytes = std::mem::replace(&mut self.timed_bytes, self.lines.len());
        if timed_bytes == self.lines.len() {
            return;
        }
        for entry in self.entries[self.gone..].iter_mut().filter(|entry| entry.line.start >= timed_bytes) {
            if reader.read(&Record::new(&self.lines[entry.line.clone()])).is_ok()
                && let Some(time) = reader.reading().time()
            {
                entry.since_ms = time.timestamp_millis().min(now_ms);
            }
        }
    }

    pub fn waiting(&self) -> &[Entry] {
        &self.entries[self.gone..]
    }

    /// Lets the next `count` records of a closed round go.
    pub fn take(&mut self, count: usize) -> Parcel {
        let parcel = Parcel::pack(&self.waiting()[..count], &self.lines);
        self.gone += count;
        if self.waiting().is_empty() {
            self.clear();
        }
        parcel
    }

    pub fn clear(&mut self) {
        self.lines.clear();
        self.entries.clear();
        (self.gone, self.timed_bytes, self.is_closed) = (0, 0, false);
    }
}
