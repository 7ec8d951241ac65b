//! `--rate`. Pure: the time is an argument.

use std::time::{Duration, Instant};

/// One delivery takes at most this much of the rate, so an urgent record never waits longer for its turn.
const SLICE: Duration = Duration::from_millis(20);

pub struct Throttle {
    per_record: Option<Duration>,
    free_at: Instant,
}

impl Throttle {
    pub fn new(records_per_second: Option<u32>, now: Instant) -> Self {
        Self { per_record: records_per_second.map(|rate| Duration::from_secs(1) / rate), free_at: now }
    }

    /// How many records may go now.
    pub fn allowance(&self, now: Instant) -> Option<usize> {
        let Some(per_record) = self.per_record else { return Some(usize::MAX) };
        (now >= self.free_at).then(|| (SLICE.div_duration_f64(per_record) as usize).max(1))
    }

    /// Waking late is made up for; standing idle is not.
    pub fn spend(&mut self, records: usize, now: Instant) {
        if let Some(per_record) = self.per_record {
            let start = if now > self.free_at + SLICE { now } else { self.free_at };
            self.free_at = start + per_record * records as u32;
        }
    }

    pub fn free_at(&self) -> Instant {
        self.free_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_holds_with_late_wake_ups_and_after_a_pause() {
        let start = Instant::now();
        let mut throttle = Throttle::new(Some(1_000), start);
        let ticks = (60_000..70_000).step_by(7).map(|millis| start + Duration::from_millis(millis));
        let sent: usize =
            ticks.filter_map(|now| throttle.allowance(now).inspect(|&count| throttle.spend(count, now))).sum();
        assert!((9_980..=10_020).contains(&sent), "{sent}");
    }
}
