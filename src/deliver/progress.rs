//! Which records of one partition have been delivered, in a form that fits an offset commit.
//!
//! A round leaves by score, so records beyond the first undelivered one may have gone already. The committed offset
//! is that first record, and the note holds one bit for it and each record after it. Bits count records, not
//! offsets, so markers and aborted records take none, and a round's worth is under 200 bytes.

use std::collections::VecDeque;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;

const NOTE_PREFIX: &str = "logtriage1 sent=";

#[derive(Debug, PartialEq, Eq)]
pub enum Novelty {
    New,
    /// It was delivered before this progress was resumed.
    Delivered,
    /// It was fetched twice.
    Repeat,
}

#[derive(Debug, Default)]
pub struct Progress {
    /// The offset after the last record that has arrived.
    next: i64,
    /// From the first undelivered record on: each offset, and whether it has gone.
    window: VecDeque<(i64, bool)>,
    /// The note's bits for records that have yet to arrive.
    inherited: VecDeque<bool>,
}

impl Progress {
    pub const VERSION: u32 = 1;

    /// A note that logtriage did not write says nothing.
    pub fn resume(offset: i64, note: &str) -> Self {
        let bytes = note
            .strip_prefix(NOTE_PREFIX)
            .and_then(|bits| BASE64_STANDARD_NO_PAD.decode(bits).ok())
            .unwrap_or_default();
        let inherited = bytes.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 == 1)).collect();
        Self { next: offset, window: VecDeque::new(), inherited }
    }

    #[inline]
    pub fn arrive(&mut self, offset: i64) -> Novelty {
        if offset < self.next {
            return Novelty::Repeat;
        }
        self.next = offset + 1;
        let delivered = self.inherited.pop_front().unwrap_or(false);
        if !(delivered && self.window.is_empty()) {
            self.window.push_back((offset, delivered));
        }
        if delivered { Novelty::Delivered } else { Novelty::New }
    }

    #[inline]
    pub fn mark_delivered(&mut self, offset: i64) {
        let is_first = self.window.front().is_some_and(|&(first, _)| first == offset);
        if let Ok(place) =
            if is_first { Ok(0) } else { self.window.binary_search_by_key(&offset, |&(offset, _)| offset) }
        {
            self.window[place].1 = true;
        }
        while self.window.pop_front_if(|(_, delivered)| *delivered).is_some() {}
    }

    /// Moves past markers and aborted records.
    pub fn catch_up(&mut self, position: i64) {
        self.next = self.next.max(position);
    }

    pub fn next(&self) -> i64 {
        self.next
    }

    /// The offset and note to commit.
    pub fn checkpoint(&self) -> (i64, String) {
        let bits: Vec<_> =
            self.window.iter().map(|&(_, delivered)| delivered).chain(self.inherited.iter().copied()).collect();
        let bits = &bits[..bits.iter().rposition(|&delivered| delivered).map_or(0, |last| last + 1)];
        let bytes: Vec<_> =
            bits.chunks(8).map(|bits| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit))).collect();
        let note = if bytes.is_empty() {
            String::new()
        } else {
            format!("{NOTE_PREFIX}{}", BASE64_STANDARD_NO_PAD.encode(bytes))
        };
        (self.window.front().map_or(self.next, |&(offset, _)| offset), note)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let mut progress = Progress::resume(10, "");
        assert!((10..20).all(|offset| progress.arrive(offset) == Novelty::New));
        [10, 12, 19].into_iter().for_each(|offset| progress.mark_delivered(offset));
        assert_eq!(progress.checkpoint(), (11, "logtriage1 sent=AgE".to_owned()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// Each life reads some records, delivers some of those in any order, and stops cleanly.
        #[test]
        fn clean_restarts_deliver_each_record_once(
            offsets in prop::collection::btree_set(0..300_i64, 0..100),
            lives in prop::collection::vec((0..60_usize, any::<u64>()), 0..8),
        ) {
            let (mut stored, mut delivered) = ((0, String::new()), Vec::new());
            for (reads, choice) in lives.into_iter().chain([(usize::MAX, u64::MAX)]) {
                let mut progress = Progress::resume(stored.0, &stored.1);
                let round: Vec<_> = offsets.range(stored.0..).take(reads).filter(|&&offset| progress.arrive(offset) == Novelty::New).collect();
                for &offset in round.into_iter().rev().filter(|&offset| choice >> (offset % 64) & 1 == 1) {
                    progress.mark_delivered(offset);
                    delivered.push(offset);
                }
                stored = progress.checkpoint();
            }
            delivered.sort_unstable();
            prop_assert_eq!(delivered, Vec::from_iter(offsets));
        }
    }
}
