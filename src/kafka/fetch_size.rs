//! Sizes fetches by what they inflate to. Pure: the time is an argument.
//!
//! Kafka limits a fetch in compressed bytes, and librdkafka inflates all of it at once. Logs usually compress about
//! fourfold, but a crash loop in zstd compresses several thousandfold, so no fixed size is both fast and safe.

use std::time::{Duration, Instant};

/// A fetch always holds at least one batch, however small its limit.
const MIN_BYTES: usize = 4 << 10;
/// The size at the start, and while the consumer keeps up. A backlog may build up at any time, and hold anything.
pub const RESTING_BYTES: usize = 16 << 10;
const GROWTH_PERIOD: Duration = Duration::from_millis(5);
const REVIEW_PERIOD: Duration = Duration::from_millis(100);
/// After a fetch that was too large, the size grows slowly for a while: its partition will be fetched again.
const SLOW_GROWTH_PERIOD: Duration = Duration::from_secs(2);
const SLOW_GROWTH_LASTS: Duration = Duration::from_mins(1);

/// Records that were just taken from the queue.
#[derive(Clone, Copy)]
pub struct Take {
    pub records: usize,
    /// The memory that they took.
    pub bytes: usize,
    pub records_left: usize,
}

/// The queue tells its length but not its size, so the records that it held at one moment are weighed as they leave.
#[derive(Default)]
struct Sample {
    records_to_weigh: usize,
    bytes: usize,
    fetch_bytes: usize,
}

pub struct FetchSize {
    bytes: usize,
    max_bytes: usize,
    /// The most that the queue should hold after a fetch.
    queue_budget: usize,
    sample: Sample,
    review_at: Instant,
    grows_slowly_until: Instant,
}

impl FetchSize {
    pub fn new(max_bytes: usize, queue_budget: usize, now: Instant) -> Self {
        let bytes = RESTING_BYTES.min(max_bytes);
        Self { bytes, max_bytes, queue_budget, sample: Sample::default(), review_at: now, grows_slowly_until: now }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// `is_behind` tells whether the brokers had more than they sent. Only then does a small sample prove that the
    /// records compress little.
    pub fn observe(&mut self, take: Take, now: Instant, is_behind: impl FnOnce() -> bool) {
        if self.sample.records_to_weigh == 0 {
            self.sample =
                Sample { records_to_weigh: take.records + take.records_left, bytes: 0, fetch_bytes: self.bytes };
        }
        // A seek may have emptied the queue.
        self.sample.records_to_weigh = self.sample.records_to_weigh.saturating_sub(take.records).min(take.records_left);
        self.sample.bytes += take.bytes;

        if self.sample.bytes > self.queue_budget {
            // At once, since the next fetch leaves before the queue is empty.
            self.bytes = (self.sample.fetch_bytes * self.queue_budget / self.sample.bytes).max(MIN_BYTES);
            (self.review_at, self.grows_slowly_until) = (now + SLOW_GROWTH_PERIOD, now + SLOW_GROWTH_LASTS);
        } else if self.sample.records_to_weigh == 0 && now >= self.review_at {
            self.review(now, is_behind());
        }
    }

    fn review(&mut self, now: Instant, is_behind: bool) {
        self.review_at = now + REVIEW_PERIOD;
        if !is_behind {
            self.bytes = (self.bytes / 2).max(RESTING_BYTES).min(self.bytes);
        } else if self.bytes < self.max_bytes && self.sample.bytes <= self.queue_budget / 2 {
            self.bytes = (self.bytes * 2).min(self.max_bytes);
            self.review_at = now + if now < self.grows_slowly_until { SLOW_GROWTH_PERIOD } else { GROWTH_PERIOD };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX: usize = 256 << 10;
    const BUDGET: usize = 16 << 20;

    struct Consumer {
        size: FetchSize,
        now: Instant,
    }

    impl Consumer {
        fn new() -> Self {
            let now = Instant::now();
            Self { size: FetchSize::new(MAX, BUDGET, now), now }
        }

        /// Fetches in full, reads it at 1 GB a second, and returns what it inflated to.
        fn fetch(&mut self, ratio: usize, is_behind: bool) -> usize {
            let inflated = self.size.bytes() * ratio;
            for records_left in (0..16).rev() {
                self.now += Duration::from_nanos(inflated as u64 / 16) + Duration::from_micros(100);
                self.size.observe(Take { records: 1, bytes: inflated / 16, records_left }, self.now, || is_behind);
            }
            inflated
        }

        fn largest_of(&mut self, fetches: usize, ratio: impl Fn(usize) -> usize) -> usize {
            (0..fetches).map(|fetch| self.fetch(ratio(fetch), true)).max().unwrap()
        }
    }

    #[test]
    fn an_ordinary_backlog_gets_the_largest_fetches_and_gives_them_up_afterwards() {
        let mut consumer = Consumer::new();
        consumer.largest_of(20, |_| 8);
        assert_eq!(consumer.size.bytes(), MAX);
        (0..400).for_each(|_| _ = consumer.fetch(8, false));
        assert_eq!(consumer.size.bytes(), RESTING_BYTES);
    }

    #[test]
    fn a_crash_loop_overshoots_once_even_if_it_is_in_one_partition_of_many() {
        for partitions in [1, 6, 60] {
            let mut consumer = Consumer::new();
            consumer.largest_of(20, |_| 8);
            assert!(consumer.fetch(3_000, true) > 10 * BUDGET);
            let ratio = |fetch| if fetch % partitions == 0 { 3_000 } else { 8 };
            assert!(consumer.largest_of(20_000, ratio) <= 2 * BUDGET, "{partitions}");

            consumer.largest_of(20_000, |_| 8);
            assert_eq!(consumer.size.bytes(), MAX);
        }
    }
}
