//! How much the next batch may weigh. Pure.

use std::time::Duration;

const MIN_WEIGHT: usize = 64 << 10;
/// A record that overtakes waits for the transaction under way, and then for its own.
const HURRIED_DURATION: Duration = Duration::from_millis(60);
/// Where even an empty transaction is slow, smaller ones would only slow the drain.
const SHORTEST_TRANSACTIONS: u32 = 3;

pub struct BatchLimit {
    weight: usize,
    max_weight: usize,
    /// What a transaction costs whatever its size.
    shortest: Duration,
}

impl BatchLimit {
    /// It starts small, which shows what a short transaction takes.
    pub fn new(max_weight: usize) -> Self {
        Self { weight: MIN_WEIGHT, max_weight, shortest: Duration::MAX }
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    /// While records overtake, batches are sized by time. Otherwise only memory bounds them.
    pub fn committed(&mut self, weight: usize, duration: Duration, is_hurried: bool) {
        // With the limit at its floor, the cluster may have become slower for good.
        self.shortest = if self.weight == MIN_WEIGHT { duration } else { self.shortest.min(duration) };
        let allowed = HURRIED_DURATION.max(self.shortest.saturating_mul(SHORTEST_TRANSACTIONS));
        let wanted = if is_hurried && duration > allowed {
            (weight.min(self.weight) as f64 * allowed.div_duration_f64(duration)) as usize
        } else {
            self.weight + self.weight / 2
        };
        self.weight = wanted.min(self.max_weight).max(MIN_WEIGHT);
    }

    /// A slow cluster gets batches that it can take in time.
    pub fn failed(&mut self) {
        self.weight = (self.weight / 2).max(MIN_WEIGHT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX: usize = 25 << 20;

    /// The longest of the later transactions, and the last weight, on a cluster with a fixed cost and a rate.
    fn converge(limit: &mut BatchLimit, fixed_ms: u64, bytes_per_ms: usize, is_hurried: bool) -> (u64, usize) {
        let mut commit = || {
            let millis = fixed_ms + (limit.weight() / bytes_per_ms) as u64;
            limit.committed(limit.weight(), Duration::from_millis(millis), is_hurried);
            millis
        };
        (std::iter::repeat_with(&mut commit).take(200).skip(100).max().unwrap(), limit.weight())
    }

    #[test]
    fn batches_fill_the_memory_unless_records_overtake_and_then_the_time() {
        let mut limit = BatchLimit::new(MAX);
        assert_eq!(converge(&mut limit, 3, 50_000, false).1, MAX);
        assert!((60..=95).contains(&converge(&mut limit, 3, 50_000, true).0));
    }

    #[test]
    fn a_cluster_that_becomes_slow_for_good_does_not_get_tiny_batches() {
        let mut limit = BatchLimit::new(MAX);
        converge(&mut limit, 3, 50_000, true);
        let (longest_ms, weight) = converge(&mut limit, 100, 50_000, true);
        assert!(longest_ms < 500 && weight > 5 << 20, "{longest_ms} ms, {weight}");
    }
}
