//! The commonest keys of a stream, in bounded memory.

use std::cmp::Reverse;
use std::hash::Hash;

use indexmap::{Equivalent, IndexMap};

/// When it is full, the rarer half of the keys is forgotten. So a count is never too high, and is exact for a key that
/// has always been among the commoner half.
pub struct HeavyHitters<K, V> {
    counts: IndexMap<K, (u64, V), foldhash::fast::RandomState>,
    capacity: usize,
}

impl<K: Hash + Eq, V> HeavyHitters<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { counts: IndexMap::default(), capacity }
    }

    /// `first` gives the key and its value, and is called only for a key that is not there.
    pub fn count<Q: Hash + Equivalent<K> + ?Sized>(&mut self, key: &Q, first: impl FnOnce() -> (K, V)) {
        if let Some((count, _)) = self.counts.get_mut(key) {
            *count += 1;
            return;
        }
        if self.counts.len() == self.capacity {
            self.counts.sort_by_key(|_, (count, _)| Reverse(*count));
            self.counts.truncate(self.capacity / 2);
        }
        let (key, value) = first();
        self.counts.insert(key, (1, value));
    }

    pub fn commonest(&self, most: usize) -> Vec<(&K, u64, &V)> {
        let mut entries: Vec<_> = self.counts.iter().map(|(key, (count, value))| (key, *count, value)).collect();
        entries.sort_by_key(|&(_, count, _)| Reverse(count));
        entries.truncate(most);
        entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_common_key_stands_out_among_many_rare_ones() {
        let mut hitters = HeavyHitters::new(16);
        for key in (1..10_000_u32).map(|key| if key > 5_000 && key % 3 == 0 { 0 } else { key }) {
            hitters.count(&key, || (key, ()));
        }
        assert!(matches!(hitters.commonest(1)[..], [(0, 1_600..=1_667, ())]) && hitters.counts.len() <= 16);
    }
}
