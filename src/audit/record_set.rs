//! A set of one partition's records, in about a bit each. Pure.

use std::ops::RangeInclusive;

use roaring::RoaringTreemap;

use crate::record::batch::{MAX_BATCH_BYTES, RECORD_OVERHEAD_BYTES};

const INDEX_BITS: u32 = 20;
const OFFSET_BITS: u32 = u64::BITS - INDEX_BITS;
const _: () = assert!(MAX_BATCH_BYTES / RECORD_OVERHEAD_BYTES < 1 << INDEX_BITS);

/// Neighbouring whole values, or neighbouring records of the batch at one offset.
#[derive(Debug, PartialEq, Eq)]
pub struct Run {
    pub offsets: RangeInclusive<u64>,
    pub indices: Option<RangeInclusive<u64>>,
}

#[derive(Default)]
pub struct RecordSet {
    whole: RoaringTreemap,
    /// By index and then offset, which is dense even where batches are small.
    indexed: RoaringTreemap,
    /// The offsets that `indexed` has any record of.
    batches: RoaringTreemap,
}

impl RecordSet {
    /// Tells whether it is new.
    pub fn insert(&mut self, offset: i64, index: Option<u32>) -> bool {
        let Some(index) = index else { return self.whole.insert(offset as u64) };
        self.batches.insert(offset as u64);
        self.indexed.insert(u64::from(index) << OFFSET_BITS | offset as u64)
    }

    pub fn contains(&self, offset: i64, index: Option<u32>) -> bool {
        index.map_or_else(
            || self.whole.contains(offset as u64),
            |index| self.indexed.contains(u64::from(index) << OFFSET_BITS | offset as u64),
        )
    }

    pub fn has_part_of(&self, offset: i64) -> bool {
        self.batches.contains(offset as u64)
    }

    pub fn len(&self) -> u64 {
        self.whole.len() + self.indexed.len()
    }

    pub fn runs(&self) -> impl Iterator<Item = Run> {
        let index_of = |key: u64| key & ((1 << INDEX_BITS) - 1);
        let by_offset: RoaringTreemap = self.indexed.iter().map(|key| key.rotate_left(INDEX_BITS)).collect();
        let within_batches = runs(by_offset.into_iter()).map(move |run| Run {
            offsets: run.start() >> INDEX_BITS..=run.start() >> INDEX_BITS,
            indices: Some(index_of(*run.start())..=index_of(*run.end())),
        });
        runs(self.whole.iter()).map(|offsets| Run { offsets, indices: None }).chain(within_batches)
    }
}

fn runs(numbers: impl Iterator<Item = u64>) -> impl Iterator<Item = RangeInclusive<u64>> {
    let mut numbers = numbers.peekable();
    std::iter::from_fn(move || {
        let first = numbers.next()?;
        let mut last = first;
        while let Some(next) = numbers.next_if_eq(&(last + 1)) {
            last = next;
        }
        Some(first..=last)
    })
}
