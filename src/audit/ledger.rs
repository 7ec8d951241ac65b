//! The account of one input partition, in about a bit a record. Pure.

use std::ops::{Range, RangeInclusive};

use roaring::RoaringTreemap;

use crate::kafka::Partition;

pub struct Ledger {
    pub partition: Partition,
    /// The offsets that the group has routed.
    routed: Range<i64>,
    seen: RoaringTreemap,
    /// For each output topic, the time after which retention has left it whole; `None` if it has removed nothing.
    horizons: Vec<Option<i64>>,
    /// For each output topic, the lowest offset that is known to have been routed after its horizon. Offsets are
    /// routed in order, so every later one would still be there.
    sure_from: Vec<i64>,
    pub present: u64,
    pub dropped: u64,
    /// Records that retention may have removed from their lane, and offsets that it has removed from the input.
    pub unchecked: u64,
    pub missing: RoaringTreemap,
    pub doubled: RoaringTreemap,
}

impl Ledger {
    pub fn new(partition: Partition, routed: Range<i64>, horizons: Vec<Option<i64>>) -> Self {
        Self {
            partition,
            routed,
            seen: RoaringTreemap::new(),
            sure_from: horizons.iter().map(|horizon| if horizon.is_some() { i64::MAX } else { 0 }).collect(),
            horizons,
            present: 0,
            dropped: 0,
            unchecked: 0,
            missing: RoaringTreemap::new(),
            doubled: RoaringTreemap::new(),
        }
    }

    pub(super) fn found_in_output(&mut self, offset: i64, routed_ms: i64) {
        if !self.seen.insert(offset as u64) {
            self.doubled.insert(offset as u64);
        }
        for (horizon, sure_from) in self.horizons.iter().zip(&mut self.sure_from) {
            if horizon.is_some_and(|horizon| routed_ms > horizon) {
                *sure_from = offset.min(*sure_from);
            }
        }
    }

    /// Takes any record that is absent from this output as unchecked.
    pub(super) fn distrust(&mut self, output: usize) {
        self.sure_from[output] = i64::MAX;
    }

    /// Returns the offsets that can be checked.
    pub(super) fn input_starts_at(&mut self, first: i64) -> Range<i64> {
        let first = first.max(self.routed.start).min(self.routed.end);
        self.unchecked += (first - self.routed.start).max(0) as u64;
        first..self.routed.end
    }

    /// `output` tells where the record belongs, or `None` if its lane drops it. It is asked only of an absent record.
    pub(super) fn found_in_input(&mut self, offset: i64, output: impl FnOnce() -> Option<usize>) {
        if self.seen.contains(offset as u64) {
            self.present += 1;
            return;
        }
        match output() {
            None => self.dropped += 1,
            Some(output) if offset < self.sure_from[output] => self.unchecked += 1,
            Some(_) => drop(self.missing.insert(offset as u64)),
        }
    }
}

/// The offsets as runs of neighbours.
pub fn offset_runs(offsets: &RoaringTreemap) -> impl Iterator<Item = RangeInclusive<u64>> {
    let mut offsets = offsets.iter().peekable();
    std::iter::from_fn(move || {
        let first = offsets.next()?;
        let mut last = first;
        while let Some(next) = offsets.next_if_eq(&(last + 1)) {
            last = next;
        }
        Some(first..=last)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_retention_cannot_explain_is_missing() {
        // Output 0 is whole. Output 1 is whole after 1,000 ms, and offset 5 was routed later than that.
        let mut ledger = Ledger::new(Partition { topic: "raw".to_owned(), index: 0 }, 0..10, vec![None, Some(1_000)]);
        for (offset, routed_ms) in [(1, 900), (5, 1_001), (9, 1_002), (9, 1_003)] {
            ledger.found_in_output(offset, routed_ms);
        }
        assert_eq!(ledger.input_starts_at(1), 1..10);
        for (offset, output) in [
            (1, Some(0)),
            (2, Some(0)),
            (3, Some(1)),
            (4, None),
            (5, Some(0)),
            (6, Some(1)),
            (7, Some(0)),
            (9, Some(0)),
        ] {
            ledger.found_in_input(offset, || output);
        }
        assert_eq!((ledger.present, ledger.dropped, ledger.unchecked), (3, 1, 2));
        assert_eq!(offset_runs(&ledger.missing).collect::<Vec<_>>(), [2..=2, 6..=7]);
        assert_eq!(offset_runs(&ledger.doubled).collect::<Vec<_>>(), [9..=9]);
    }
}
