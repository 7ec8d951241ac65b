//! How long a consumer needs for what it has not read yet. Pure: the time is an argument.

use std::time::{Duration, Instant};

/// Older reading counts for less and less in the rate, down to a third after this long.
const RATE_MEMORY: Duration = Duration::from_millis(500);
/// A consumer that gets nothing for this long is waiting for Kafka, as behind an open transaction, and not behind.
const STARVED_AFTER: Duration = Duration::from_millis(400);
const LONG: Duration = Duration::from_millis(500);
/// Well below [`LONG`], so that the end of a backlog is covered too.
const SHORT: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    Short,
    Middling,
    /// At two reviews in a row, since one burst after a calm looks long by the calm's rate.
    Long,
}

pub struct Backlog {
    offsets_per_second: f64,
    offsets_since_review: usize,
    reviewed_at: Instant,
    /// Since when every look at the queue has found it empty.
    empty_since: Option<Instant>,
    was_long: bool,
}

impl Backlog {
    pub fn new(now: Instant) -> Self {
        Self { offsets_per_second: 0.0, offsets_since_review: 0, reviewed_at: now, empty_since: None, was_long: false }
    }

    #[inline]
    pub fn took(&mut self, offsets: usize, now: Instant) {
        self.offsets_since_review += offsets;
        self.empty_since = if offsets == 0 { self.empty_since.or(Some(now)) } else { None };
    }

    /// For a consumer that is held up by the router, and not by Kafka.
    pub fn held_up(&mut self) {
        self.empty_since = None;
    }

    pub fn offsets_in(&self, time: Duration) -> i64 {
        (self.offsets_per_second * time.as_secs_f64()) as i64
    }

    pub fn review(&mut self, unread: i64, now: Instant) -> Depth {
        let elapsed = (now - std::mem::replace(&mut self.reviewed_at, now)).max(Duration::from_millis(1));
        let rate = std::mem::take(&mut self.offsets_since_review) as f64 / elapsed.as_secs_f64();
        let kept = (-elapsed.div_duration_f64(RATE_MEMORY)).exp();
        // A rise counts at once, or a consumer would seem slow for a second after each calm.
        self.offsets_per_second = rate.max(self.offsets_per_second * kept + rate * (1.0 - kept));

        let is_starved = self.empty_since.is_some_and(|since| now - since >= STARVED_AFTER);
        let is_long = unread > self.offsets_in(LONG) && !is_starved;
        match std::mem::replace(&mut self.was_long, is_long) {
            true if is_long => Depth::Long,
            _ if unread <= self.offsets_in(SHORT) => Depth::Short,
            _ => Depth::Middling,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Depth::{Long, Middling, Short};
    use super::*;

    /// Each step is 100 ms, with the offsets that were read in it and those that are left.
    fn depths<const N: usize>(steps: [(usize, i64); N]) -> [Depth; N] {
        let mut now = Instant::now();
        let mut backlog = Backlog::new(now);
        steps.map(|(read, unread)| {
            now += Duration::from_millis(100);
            backlog.took(read, now);
            backlog.review(unread, now)
        })
    }

    #[test]
    fn a_backlog_is_long_by_its_time_and_only_if_it_lasts() {
        assert_eq!(depths([(10, 0), (10, 9_000), (9_000, 0)]), [Short, Middling, Short]);
        assert_eq!(depths([(100, 900), (100, 800), (100, 400), (100, 40)]), [Middling, Long, Middling, Short]);
    }

    #[test]
    fn offsets_that_kafka_holds_back_are_no_backlog() {
        assert_eq!(depths([(0, 0), (0, 0), (0, 0), (0, 0), (0, 900), (0, 900), (0, 900)])[4..], [Middling; 3]);
    }
}
