//! The account of one input partition, in about a bit a record. Pure.

use std::ops::Range;

use super::record_set::RecordSet;
use crate::kafka::Partition;

/// Where a record of the input should be.
#[derive(Clone)]
pub enum Expected {
    /// In one of these outputs.
    In(Range<usize>),
    Dropped,
    Unknown,
}

pub struct Ledger {
    pub partition: Partition,
    /// The offsets that the group has routed in order.
    routed: Range<i64>,
    /// Those that went ahead of them, ascending.
    ahead: Vec<i64>,
    seen: RecordSet,
    /// A replay can give such a record a lane too, which then supersedes it.
    dead_letters: RecordSet,
    /// For each output topic, the time after which retention has left it whole; `None` if it has removed nothing.
    horizons: Vec<Option<i64>>,
    /// For each output topic, the lowest offset that is known to have been routed after its horizon. A later
    /// one may have overtaken it, so only one that also arrived after the horizon would surely still be there.
    sure_from: Vec<i64>,
    pub present: u64,
    pub dropped: u64,
    /// Records that retention may have removed from their lane, and offsets that it has removed from the input.
    pub unchecked: u64,
    pub missing: RecordSet,
    pub doubled: RecordSet,
}

impl Ledger {
    pub fn new(partition: Partition, routed: Range<i64>, ahead: Vec<i64>, horizons: Vec<Option<i64>>) -> Self {
        Self {
            partition,
            routed,
            ahead,
            seen: RecordSet::default(),
            dead_letters: RecordSet::default(),
            sure_from: horizons.iter().map(|horizon| if horizon.is_some() { i64::MAX } else { 0 }).collect(),
            horizons,
            present: 0,
            dropped: 0,
            unchecked: 0,
            missing: RecordSet::default(),
            doubled: RecordSet::default(),
        }
    }

    pub(super) fn found_in_output(&mut self, offset: i64, index: Option<u32>, routed_ms: i64) {
        let is_new = self.seen.insert(offset, index);
        self.found(offset, index, is_new, routed_ms);
    }

    pub(super) fn found_dead_letter(&mut self, offset: i64, index: Option<u32>, routed_ms: i64) {
        let is_new = self.dead_letters.insert(offset, index);
        self.found(offset, index, is_new, routed_ms);
    }

    fn found(&mut self, offset: i64, index: Option<u32>, is_new: bool, routed_ms: i64) {
        if !is_new && offset >= self.routed.start {
            self.doubled.insert(offset, index);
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

    /// Returns where the offsets lie that can be checked: those that were routed in order, and those that went ahead.
    pub(super) fn input_starts_at(&mut self, first: i64) -> (Range<i64>, Range<i64>) {
        let (removed, kept) = self.ahead.split_at(self.ahead.partition_point(|&offset| offset < first));
        self.unchecked += removed.len() as u64;
        let ahead = kept.first().zip(kept.last()).map_or(0..0, |(&first, &last)| first..last + 1);
        let first = first.max(self.routed.start).min(self.routed.end);
        self.unchecked += (first - self.routed.start).max(0) as u64;
        (first..self.routed.end, ahead)
    }

    pub(super) fn is_routed(&self, offset: i64) -> bool {
        self.routed.contains(&offset) || self.ahead.binary_search(&offset).is_ok()
    }

    /// Whether the output has a record that stands for the whole value, so that it need not be split.
    pub(super) fn found_whole(&mut self, offset: i64) -> bool {
        let is_present =
            self.seen.contains(offset, None) || (self.dead_letters.contains(offset, None) && !self.has_part_of(offset));
        self.present += u64::from(is_present);
        if is_present && self.seen.has_part_of(offset) {
            self.doubled.insert(offset, None);
        }
        is_present
    }

    pub(super) fn has_part_of(&self, offset: i64) -> bool {
        self.seen.has_part_of(offset)
    }

    /// Tells whether it is missing.
    pub(super) fn found_in_input(
        &mut self,
        offset: i64,
        index: Option<u32>,
        arrived_ms: i64,
        expected: Expected,
    ) -> bool {
        let would_be_there =
            |output: usize| offset >= self.sure_from[output] && Some(arrived_ms) > self.horizons[output];
        match expected {
            _ if self.seen.contains(offset, index) || self.dead_letters.contains(offset, index) => self.present += 1,
            // It was split under other rules, so there is no telling what it held.
            _ if index.is_none() && self.has_part_of(offset) => self.unchecked += 1,
            Expected::Dropped => self.dropped += 1,
            Expected::In(outputs) if outputs.clone().all(would_be_there) => return self.missing.insert(offset, index),
            Expected::In(_) | Expected::Unknown => self.unchecked += 1,
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_retention_cannot_explain_is_missing() {
        // Output 0 is whole. Output 1 is whole after 1,000 ms, and offset 5 was routed later than that.
        let mut ledger =
            Ledger::new(Partition { topic: "raw".to_owned(), index: 0 }, 0..10, vec![12, 14], vec![None, Some(1_000)]);
        for (offset, routed_ms) in [(1, 900), (5, 1_001), (9, 1_002), (9, 1_003)] {
            ledger.found_in_output(offset, None, routed_ms);
        }
        assert_eq!(ledger.input_starts_at(1), (1..10, 12..15));
        for (offset, output) in [
            (1, Some(0)),
            (2, Some(0)),
            (3, Some(1)),
            (4, None),
            (5, Some(0)),
            (6, Some(1)),
            (7, Some(0)),
            (9, Some(0)),
            (12, Some(1)),
            (14, Some(1)),
        ] {
            // Offset 12 arrived in time to have overtaken before the horizon.
            let arrived_ms = if offset == 12 { 999 } else { 1_001 };
            ledger.found_in_input(
                offset,
                None,
                arrived_ms,
                output.map_or(Expected::Dropped, |it| Expected::In(it..it + 1)),
            );
        }
        assert_eq!((ledger.present, ledger.dropped, ledger.unchecked), (3, 1, 3));
        assert_eq!(ledger.missing.runs().map(|run| run.offsets).collect::<Vec<_>>(), [2..=2, 6..=7, 14..=14]);
        assert_eq!([9, 10, 12, 13].map(|offset| ledger.is_routed(offset)), [true, false, true, false]);
        assert_eq!(ledger.doubled.runs().flat_map(|run| run.offsets).collect::<Vec<_>>(), [9]);
    }
}
