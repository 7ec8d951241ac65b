//! Which records of one partition have been delivered, in a form that fits an offset commit. Pure.
//!
//! Records leave by score and in several requests at once, so some beyond the first undelivered one may have gone. The
//! metadata has one bit for each record of that window. Bits count records, not offsets, so markers and aborted records
//! take none. A record that is held for long is listed apart, so that the window can move on.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;

use crate::kafka::{Committed, OffsetList, Resume};

const WITHOUT_HELD: &str = "logtriage1";
const WITH_HELD: &str = "logtriage2";
/// With these two, the metadata stays within Kafka's default of 4,096 bytes.
const MAX_WINDOW: usize = 16_000;
const MAX_HELD: usize = 100;

#[derive(Debug, Default)]
pub struct Progress {
    /// The offset after the last record that has arrived.
    next: i64,
    /// From the first undelivered record that is not held: each offset, and whether it has gone or is held.
    window: VecDeque<(i64, bool)>,
    held: BTreeSet<i64>,
    /// The metadata's window: where it begins, and its bits for records that have yet to arrive.
    inherited_from: i64,
    inherited: VecDeque<bool>,
}

impl Progress {
    pub const VERSION: u32 = 2;

    /// Also returns how many offsets retention removed before they were delivered.
    pub fn resume(resume: &Resume) -> (Self, u64) {
        let Some(committed) = &resume.committed else { return (Self { next: resume.offset, ..Self::default() }, 0) };
        let mut progress =
            Self::read(committed).unwrap_or(Self { inherited_from: committed.offset, ..Self::default() });
        progress.next = resume.offset;
        let kept = progress.held.split_off(&resume.offset);
        let lost_held = std::mem::replace(&mut progress.held, kept).range(..progress.inherited_from).count() as u64;
        // Bits count records from the window's start, so they are void once some of those are gone.
        if resume.offset > progress.inherited_from {
            progress.inherited.clear();
        }
        let passed = resume.offset.min(progress.inherited_from).abs_diff(committed.offset);
        (progress, resume.report_loss("delivered", passed - lost_held))
    }

    /// Metadata that logtriage did not write for this offset says nothing.
    fn read(Committed { offset, metadata }: &Committed) -> Option<Self> {
        let value = |name| metadata.split(' ').find_map(|word| word.strip_prefix(name));
        let (inherited_from, held) = match metadata.split(' ').next()? {
            WITHOUT_HELD => (*offset, BTreeSet::new()),
            WITH_HELD if value("at=")?.parse() == Ok(*offset) => {
                let window = value("window=")?.parse().ok().filter(|window| window >= offset)?;
                (window, OffsetList::decode(*offset, value("held=")?)?.iter().collect())
            }
            _ => return None,
        };
        let bytes = BASE64_STANDARD_NO_PAD.decode(value("sent=")?).ok()?;
        let inherited = bytes.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 == 1)).collect();
        Some(Self { held, inherited_from, inherited, ..Self::default() })
    }

    /// How many more records may arrive.
    pub fn room(&self) -> usize {
        MAX_WINDOW.saturating_sub(self.window.len())
    }

    /// Tells whether the record is still to be delivered.
    #[inline]
    pub fn arrive(&mut self, offset: i64) -> bool {
        if offset < self.next {
            return false;
        }
        self.next = offset + 1;
        let is_done = offset < self.inherited_from || self.inherited.pop_front().unwrap_or(false);
        if !(is_done && self.window.is_empty()) {
            self.window.push_back((offset, is_done));
        }
        !is_done || self.held.contains(&offset)
    }

    #[inline]
    pub fn mark_delivered(&mut self, offset: i64) {
        self.held.remove(&offset);
        self.leave_window(offset);
    }

    /// With a full list the record stays in the window, which then stops the reading in time.
    pub fn hold(&mut self, offset: i64) {
        if self.held.len() < MAX_HELD {
            self.held.insert(offset);
            self.leave_window(offset);
        }
    }

    #[inline]
    fn leave_window(&mut self, offset: i64) {
        let is_first = self.window.front().is_some_and(|&(first, _)| first == offset);
        if let Ok(place) = if is_first { Ok(0) } else { self.window.binary_search_by_key(&offset, |&(it, _)| it) } {
            self.window[place].1 = true;
        }
        while self.window.pop_front_if(|(_, is_done)| *is_done).is_some() {}
    }

    /// Moves past markers and aborted records.
    pub fn catch_up(&mut self, position: i64) {
        self.next = self.next.max(position);
    }

    pub fn next(&self) -> i64 {
        self.next
    }

    /// The first undelivered record's offset, and the metadata.
    pub fn checkpoint(&self) -> Committed {
        let bits: Vec<_> = self.window.iter().map(|&(_, bit)| bit).chain(self.inherited.iter().copied()).collect();
        let bits = &bits[..bits.iter().rposition(|&bit| bit).map_or(0, |last| last + 1)];
        let bytes = bits.chunks(8).map(|bits| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit)));
        let sent = BASE64_STANDARD_NO_PAD.encode(bytes.collect::<Vec<_>>());
        let window = self.window.front().map_or(self.next.max(self.inherited_from), |&(offset, _)| offset);
        let offset = self.held.first().map_or(window, |&first| first.min(window));
        let mut metadata = String::new();
        let _ = if !self.held.is_empty() {
            let held = self.held.iter().copied().collect::<OffsetList>().encode(offset);
            write!(metadata, "{WITH_HELD} at={offset} held={held} window={window} sent={sent}")
        } else if !sent.is_empty() {
            write!(metadata, "{WITHOUT_HELD} sent={sent}")
        } else {
            Ok(())
        };
        Committed { offset, metadata }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::kafka::Partition;

    fn resume(offset: i64, committed: Committed) -> (Progress, u64) {
        Progress::resume(&Resume {
            partition: Partition { topic: String::new(), index: 0 },
            offset,
            committed: Some(committed),
        })
    }

    fn stored(offset: i64, metadata: &str) -> Committed {
        Committed { offset, metadata: metadata.to_owned() }
    }

    #[test]
    fn the_stored_forms_are_fixed() {
        let (mut progress, _) = resume(10, stored(10, ""));
        assert!((10..20).all(|offset| progress.arrive(offset)));
        [10, 12, 19].into_iter().for_each(|offset| progress.mark_delivered(offset));
        assert_eq!(progress.checkpoint(), stored(11, "logtriage1 sent=AgE"));
        progress.hold(11);
        assert_eq!(progress.checkpoint(), stored(11, "logtriage2 at=11 held=AA window=13 sent=QA"));

        let (mut progress, _) = resume(11, stored(11, "logtriage1 sent=AgE"));
        assert_eq!(Vec::from_iter((11..21).filter(|&offset| !progress.arrive(offset))), [12, 19]);
    }

    #[test]
    fn retention_loses_only_what_was_held_or_had_not_been_read() {
        let metadata = || stored(11, "logtriage2 at=11 held=AA window=50 sent=Ag");
        let (mut progress, lost) = resume(40, metadata());
        assert_eq!((lost, Vec::from_iter((40..53).filter(|&offset| progress.arrive(offset)))), (1, vec![50, 52]));
        assert_eq!(resume(53, metadata()).1, 4);
    }

    #[test]
    fn the_longest_note_fits_kafkas_limit() {
        let (mut progress, _) = resume(0, stored(0, ""));
        for offset in (1..200).map(|step| step << 55).take(MAX_HELD) {
            progress.arrive(offset);
            progress.hold(offset);
        }
        while progress.room() > 0 {
            progress.arrive(progress.next());
        }
        progress.mark_delivered(progress.next() - 1);
        assert!((3_000..=4_096).contains(&progress.checkpoint().metadata.len()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// Each life reads some records, delivers or holds some of those in any order, and stops cleanly.
        #[test]
        fn clean_restarts_deliver_each_record_once(
            offsets in prop::collection::btree_set(0..300_i64, 0..100),
            lives in prop::collection::vec((0..60_usize, any::<u64>(), any::<u64>()), 0..8),
        ) {
            let (mut committed, mut delivered) = (Committed::default(), Vec::new());
            for (reads, delivers, holds) in lives.into_iter().chain([(usize::MAX, u64::MAX, 0)]) {
                let (mut progress, _) = resume(committed.offset, committed.clone());
                let round: Vec<_> = offsets.range(committed.offset..).take(reads).filter(|&&offset| progress.arrive(offset)).collect();
                for &offset in round.into_iter().rev() {
                    if holds >> (offset % 64) & 1 == 1 {
                        progress.hold(offset);
                    }
                    if delivers >> (offset % 64) & 1 == 1 {
                        progress.mark_delivered(offset);
                        delivered.push(offset);
                    }
                }
                committed = progress.checkpoint();
            }
            delivered.sort_unstable();
            prop_assert_eq!(delivered, Vec::from_iter(offsets));
        }
    }
}
