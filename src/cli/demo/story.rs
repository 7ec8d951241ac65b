//! What the demo sends when. Pure: the time is an argument.

use std::time::{Duration, Instant};

const STORM_BEGINS: Duration = Duration::from_secs(5);
const FATAL_AT: Duration = Duration::from_secs(10);
const STORM_ENDS: Duration = Duration::from_secs(11);
/// Records a second, on top of the calm traffic.
pub const STORM_RATE: u32 = 20_000;
/// What a destination can take beyond the calm traffic. With it, the storm's backlog is gone within a minute.
const SPARE_RATE: u32 = 3_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    Calm,
    Storm,
    Aftermath,
}

#[derive(Clone, Copy, Default)]
pub struct Records {
    pub calm: u64,
    pub storm: u64,
    pub fatal: u64,
}

#[derive(Clone, Copy)]
pub struct Fatal {
    pub sent_at: Instant,
    pub records_before: u64,
}

pub struct Story {
    pub calm_rate: u32,
    /// `None` until it has been sent.
    pub fatal: Option<Fatal>,
    began: Instant,
    sent: Records,
}

/// Records a second that a destination takes.
pub fn capacity(calm_rate: u32) -> u32 {
    calm_rate + SPARE_RATE
}

impl Story {
    pub fn new(calm_rate: u32, now: Instant) -> Self {
        Self { calm_rate, fatal: None, began: now, sent: Records::default() }
    }

    pub fn elapsed(&self, now: Instant) -> Duration {
        now - self.began
    }

    /// The records to send now, in the order of their fields.
    pub fn advance(&mut self, now: Instant) -> Records {
        let (elapsed, before) = (self.elapsed(now), self.sent);
        let records = |time: Duration, rate: u32| (time.as_secs_f64() * f64::from(rate)) as u64;
        let calm = records(elapsed, self.calm_rate);
        let storm = records(elapsed.min(STORM_ENDS).saturating_sub(STORM_BEGINS), STORM_RATE);
        if elapsed >= FATAL_AT {
            self.fatal.get_or_insert(Fatal { sent_at: now, records_before: calm + storm });
        }
        self.sent = Records { calm, storm, fatal: self.fatal.is_some().into() };
        Records { calm: calm - before.calm, storm: storm - before.storm, fatal: self.sent.fatal - before.fatal }
    }

    pub fn act(&self, now: Instant) -> Act {
        match self.elapsed(now) {
            elapsed if elapsed < STORM_BEGINS => Act::Calm,
            elapsed if elapsed < STORM_ENDS => Act::Storm,
            _ => Act::Aftermath,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_any_calm_rate_one_fatal_record_meets_a_backlog_that_is_gone_within_a_minute() {
        for calm_rate in [0, 2_000, 20_000] {
            let (began, capacity) = (Instant::now(), u64::from(capacity(calm_rate)));
            let mut story = Story::new(calm_rate, began);
            let ticks = (0..=50_000).step_by(10).map(|millis| began + Duration::from_millis(millis));
            let sent: Vec<_> = ticks.map(|now| story.advance(now)).collect();
            assert_eq!(sent.iter().map(|records| records.fatal).sum::<u64>(), 1);
            assert!(story.fatal.unwrap().records_before > FATAL_AT.as_secs() * capacity);
            let backlog = |waiting: u64, it: &Records| (waiting + it.calm + it.storm).saturating_sub(capacity / 100);
            assert_eq!(sent.iter().fold(0, backlog), 0);
        }
    }
}
