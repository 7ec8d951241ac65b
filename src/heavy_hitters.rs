//! The commonest keys of a stream, in bounded memory.

use std::hash::Hash;

use indexmap::{Equivalent, IndexMap};

/// When it is full, the rarer half of the keys is forgotten. So a count is never too high, and is exact for a key that
/// has always been among the commoner half.
pub struct HeavyHitters<K, V> {
    counts: IndexMap<K, (f64, V), foldhash::fast::RandomState>,
    capacity: usize,
}

impl<K: Hash + Eq, V> HeavyHitters<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { counts: IndexMap::default(), capacity }
    }

    /// `first` gives the key and its value, and is called only for a key that is not there.
    pub fn count<Q: Hash + Equivalent<K> + ?Sized>(
        &mut self,
        key: &Q,
        weight: f64,
        first: impl FnOnce() -> (K, V),
    ) -> &mut V {
        let index = self.counts.get_index_of(key).unwrap_or_else(|| {
            if self.counts.len() == self.capacity {
                self.counts.sort_by(|_, (a, _), _, (b, _)| b.total_cmp(a));
                self.counts.truncate(self.capacity / 2);
            }
            let (key, value) = first();
            self.counts.insert_full(key, (0.0, value)).0
        });
        let (count, value) = &mut self.counts[index];
        *count += weight;
        value
    }

    pub fn commonest(&self, most: usize) -> Vec<(&K, f64, &V)> {
        let mut entries: Vec<_> = self.counts.iter().map(|(key, (count, value))| (key, *count, value)).collect();
        entries.sort_by(|a, b| b.1.total_cmp(&a.1));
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
            hitters.count(&key, 1.0, || (key, ()));
        }
        assert!(matches!(hitters.commonest(1)[..], [(0, 1_600.0..=1_667.0, ())]) && hitters.counts.len() <= 16);
    }
}
