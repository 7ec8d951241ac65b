//! Counts records for the lanes' `limit`, in fixed memory. Counts can be undone until their transaction has committed.

use std::mem;

/// With four slots of 16 bytes in each, the table takes 4 MiB.
const BUCKETS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    key: u64,
    count: u32,
    used_at: u32,
}

/// A new key takes the place of one that has not come for a long time. So a source that floods is never forgotten, and
/// one that is forgotten is let through.
#[derive(Debug, Default)]
pub struct Limiter {
    /// Empty until it is first needed.
    buckets: Vec<[Slot; 4]>,
    clock: u32,
    /// The keys that were counted for the batch that is filling, and for the one that is being committed.
    filling: Vec<u64>,
    sealed: Vec<u64>,
}

impl Limiter {
    /// Counts a record and returns true, unless the key has had its `limit`. The key is a hash, and includes the window.
    pub fn admits(&mut self, key: u64, limit: u32) -> bool {
        self.buckets.resize(BUCKETS, Default::default());
        self.clock = self.clock.wrapping_add(1);
        let (bucket, now) = (&mut self.buckets[key as usize % BUCKETS], self.clock);
        let claim = |slot: &&mut Slot| (slot.key == key, slot.count == 0, now.wrapping_sub(slot.used_at));
        let Some(slot) = bucket.iter_mut().max_by_key(claim) else { return true };
        let count = if slot.key == key { slot.count } else { 0 };
        *slot = Slot { key, count: count + u32::from(count < limit), used_at: now };
        self.filling.extend((count < limit).then_some(key));
        count < limit
    }

    /// A point that [`Self::undo_to`] can return to, until the next seal.
    pub fn mark(&self) -> usize {
        self.filling.len()
    }

    pub fn undo_to(&mut self, mark: usize) {
        for key in self.filling.drain(mark..) {
            let slots = self.buckets[key as usize % BUCKETS].iter_mut().filter(|slot| slot.key == key);
            slots.for_each(|slot| slot.count = slot.count.saturating_sub(1));
        }
    }

    pub fn seal(&mut self) {
        self.sealed.append(&mut self.filling);
    }

    pub fn committed(&mut self) {
        self.sealed.clear();
    }

    /// Undoes all that has not committed, since it will be read again.
    pub fn rewind(&mut self) {
        self.filling.extend(mem::take(&mut self.sealed));
        self.undo_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(limiter: &mut Limiter, key: u64, tries: usize) -> usize {
        (0..tries).filter(|_| limiter.admits(key, 10)).count()
    }

    #[test]
    fn a_rewind_undoes_only_what_has_not_committed() {
        let mut limiter = Limiter::default();
        admitted(&mut limiter, 7, 3);
        limiter.seal();
        limiter.committed();
        admitted(&mut limiter, 7, 4);
        limiter.seal();
        assert_eq!(admitted(&mut limiter, 7, 20), 3);
        limiter.rewind();
        assert_eq!(admitted(&mut limiter, 7, 20), 7);
    }

    #[test]
    fn a_flood_stays_limited_among_a_million_other_keys() {
        let (mut limiter, mut random, mut flood) = (Limiter::default(), fastrand::Rng::with_seed(1), 0);
        for _ in 0..1_000 {
            assert!((0..1_000).all(|_| limiter.admits(random.u64(..), 10)));
            flood += admitted(&mut limiter, 7, 1);
            limiter.seal();
            limiter.committed();
        }
        assert_eq!((flood, size_of_val(&limiter.buckets[..])), (10, 4 << 20));
    }
}
