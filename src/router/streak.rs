//! Tells trouble that keeps coming back from trouble that happens now and then. Pure: the time is an argument.

use std::time::{Duration, Instant};

/// A longer gap between events ends a streak.
const MAX_GAP: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Streak {
    pub events: usize,
    first_and_last: Option<(Instant, Instant)>,
}

impl Streak {
    pub fn extend(&mut self, now: Instant) -> &Self {
        let ongoing = self.first_and_last.filter(|&(_, last)| now - last <= MAX_GAP);
        let first = ongoing.map_or(now, |(first, _)| first);
        *self = Self { events: ongoing.map_or(0, |_| self.events) + 1, first_and_last: Some((first, now)) };
        self
    }

    pub fn duration(&self) -> Duration {
        self.first_and_last.map_or(Duration::ZERO, |(first, last)| last - first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_gap_starts_the_count_again() {
        let (mut streak, start) = (Streak::default(), Instant::now());
        let extended = [0, 2, 4, 60].map(|seconds| {
            let streak = streak.extend(start + Duration::from_secs(seconds));
            (streak.events, streak.duration().as_secs())
        });
        assert_eq!(extended, [(1, 0), (2, 2), (3, 4), (1, 0)]);
    }
}
