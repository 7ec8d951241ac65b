//! Tells trouble that keeps coming back from trouble that happens now and then. Pure: the time is an argument.

use std::time::{Duration, Instant};

/// A longer calm ends a streak.
const CALM: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Streak {
    events: usize,
    first_and_last: Option<(Instant, Instant)>,
}

impl Streak {
    /// Counts an event, and returns how many the streak has and how long it has lasted.
    pub fn extend(&mut self, now: Instant) -> (usize, Duration) {
        let ongoing = self.first_and_last.filter(|&(_, last)| now - last <= CALM);
        let first = ongoing.map_or(now, |(first, _)| first);
        *self = Self { events: ongoing.map_or(0, |_| self.events) + 1, first_and_last: Some((first, now)) };
        (self.events, now - first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_calm_starts_the_count_again() {
        let (mut streak, start) = (Streak::default(), Instant::now());
        let counts = [0, 2, 4, 60].map(|seconds| streak.extend(start + Duration::from_secs(seconds)));
        assert_eq!(counts.map(|(events, length)| (events, length.as_secs())), [(1, 0), (2, 2), (3, 4), (1, 0)]);
    }
}
