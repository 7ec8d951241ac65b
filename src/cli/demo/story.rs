//! What happens when, and how long the one fatal record waits. Pure: the time is an argument.

use std::time::{Duration, Instant};

use crate::deliver::Throttle;

const STORM_BEGINS: Duration = Duration::from_secs(5);
const FATAL_AT: Duration = Duration::from_secs(10);
const STORM_ENDS: Duration = Duration::from_secs(11);
/// Records a second, on top of the calm traffic.
pub const STORM_RATE: u32 = 20_000;
/// What the destination can take beyond the calm traffic. With it, the storm's backlog is gone within a minute.
const SPARE_RATE: u32 = 3_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    Calm,
    Storm,
    /// The storm is over, and its records still wait for the destination.
    Backlog,
    Over,
}

/// Records to send now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Due {
    pub calm: u64,
    pub storm: u64,
    pub fatal: u64,
}

impl Due {
    fn total(self) -> u64 {
        self.calm + self.storm + self.fatal
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Lasting(Duration),
    Over(Duration),
}

pub struct Story {
    pub calm_rate: u32,
    began: Instant,
    sent: Due,
    fatal_sent_at: Option<Instant>,
    /// For comparison, every record also queues in arrival order for a second destination of the same speed.
    queue: Throttle,
    dequeued: u64,
    /// Counted from 1.
    fatal_place: u64,
    fatal_dequeued_at: Option<Instant>,
}

/// Records a second that the destination takes.
pub fn capacity(calm_rate: u32) -> u32 {
    calm_rate + SPARE_RATE
}

impl Story {
    pub fn new(calm_rate: u32, now: Instant) -> Self {
        Self {
            calm_rate,
            began: now,
            sent: Due::default(),
            fatal_sent_at: None,
            queue: Throttle::new(Some(capacity(calm_rate)), now),
            dequeued: 0,
            fatal_place: 0,
            fatal_dequeued_at: None,
        }
    }

    pub fn elapsed(&self, now: Instant) -> Duration {
        now - self.began
    }

    pub fn advance(&mut self, now: Instant) -> Due {
        let (elapsed, before) = (self.elapsed(now), self.sent);
        let records = |time: Duration, rate: u32| (time.as_secs_f64() * f64::from(rate)) as u64;
        self.sent = Due {
            calm: records(elapsed, self.calm_rate),
            storm: records(elapsed.min(STORM_ENDS).saturating_sub(STORM_BEGINS), STORM_RATE),
            fatal: (elapsed >= FATAL_AT).into(),
        };
        if self.sent.fatal > before.fatal {
            (self.fatal_sent_at, self.fatal_place) = (Some(now), self.sent.total());
        }
        while let Some(allowance) = self.queue.allowance(now).filter(|_| self.queued() > 0) {
            let taken = self.queued().min(allowance as u64);
            self.queue.spend(taken as usize, now);
            self.dequeued += taken;
        }
        if self.fatal_sent_at.is_some() && self.ahead_of_fatal().is_none() {
            self.fatal_dequeued_at.get_or_insert(now);
        }
        Due {
            calm: self.sent.calm - before.calm,
            storm: self.sent.storm - before.storm,
            fatal: self.sent.fatal - before.fatal,
        }
    }

    fn queued(&self) -> u64 {
        self.sent.total() - self.dequeued
    }

    pub fn act(&self, now: Instant) -> Act {
        match self.elapsed(now) {
            elapsed if elapsed < STORM_BEGINS => Act::Calm,
            elapsed if elapsed < STORM_ENDS => Act::Storm,
            _ if self.queued() > SPARE_RATE.into() => Act::Backlog,
            _ => Act::Over,
        }
    }

    /// The records in front of the fatal one, while that waits in arrival order.
    pub fn ahead_of_fatal(&self) -> Option<u64> {
        self.fatal_place.checked_sub(self.dequeued + 1)
    }

    /// `None` until the fatal record has been sent.
    pub fn fatal_wait(&self, arrived_at: Option<Instant>, now: Instant) -> Option<Wait> {
        let sent_at = self.fatal_sent_at?;
        Some(arrived_at.map_or(Wait::Lasting(now - sent_at), |time| Wait::Over(time - sent_at)))
    }

    pub fn fatal_wait_in_arrival_order(&self, now: Instant) -> Option<Wait> {
        self.fatal_wait(self.fatal_dequeued_at, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_any_calm_rate_one_fatal_record_waits_for_the_storm_and_all_is_over_in_a_minute() {
        for calm_rate in [0, 2_000, 20_000] {
            let began = Instant::now();
            let (mut story, end) = (Story::new(calm_rate, began), began + Duration::from_secs(50));
            let ticks = (0..=50_000).step_by(10).map(|millis| began + Duration::from_millis(millis));
            assert_eq!(ticks.map(|now| story.advance(now).fatal).sum::<u64>(), 1);
            assert_eq!(story.act(end), Act::Over);

            let Some(Wait::Over(wait)) = story.fatal_wait_in_arrival_order(end) else { panic!("it still waits") };
            let ahead = (FATAL_AT - STORM_BEGINS).as_secs_f64() * f64::from(STORM_RATE - SPARE_RATE);
            assert!((wait.as_secs_f64() - ahead / f64::from(capacity(calm_rate))).abs() < 0.1, "{wait:?}");
        }
    }
}
