//! Leaves a produce quota to the records that overtake. Pure: the time is an argument.
//!
//! A broker measures a client's rate over about ten seconds. It lets a burst through, and then delays each request until
//! the burst has left that window. A batch of the backlog is a request for each lane and more, so it would wait many
//! times over, with the urgent records behind it. So such a batch is given up, and the backlog pauses.

use std::time::{Duration, Instant};

/// The broker's window moves in steps of a second, so a shorter calm proves nothing.
const PAUSE: Duration = Duration::from_millis(1_200);
/// Throttling that outlasts the window comes from other clients, and a longer pause would only starve the backlog.
const MAX_STANDSTILL: Duration = Duration::from_secs(15);
/// Above this many bytes, a throttled batch is aborted even if the scout is idle. Smaller ones wait out the throttle.
pub const STORM_WEIGHT: usize = 256 << 10;

#[derive(Default)]
pub struct Quota {
    /// The first and the last time that a transaction was throttled, since the backlog last moved freely.
    throttled: Option<(Instant, Instant)>,
    held_until: Option<Instant>,
}

impl Quota {
    pub fn transaction_ended(&mut self, throttle: Option<Duration>, had_backlog: bool, now: Instant) {
        self.held_until = throttle.map(|throttle| now + throttle.min(PAUSE));
        if throttle.is_some() {
            self.throttled = Some((self.throttled.map_or(now, |(first, _)| first), now));
        } else if had_backlog {
            self.throttled = None;
        }
    }

    /// A batch that is sealed while the broker would hold it anyway shuts out the records that arrive meanwhile.
    pub fn next_request_at(&self, wanted: Instant) -> Instant {
        self.held_until.map_or(wanted, |time| time.max(wanted))
    }

    /// Whether a batch of the backlog is given up when it is throttled.
    pub fn backlog_yields(&self, now: Instant) -> bool {
        self.throttled.is_none_or(|(first, _)| now < first + MAX_STANDSTILL)
    }

    pub fn backlog_pauses(&self, now: Instant) -> bool {
        self.throttled.is_some_and(|(_, last)| now < last + PAUSE) && self.backlog_yields(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_backlog_pauses_while_transactions_are_throttled_but_not_for_ever() {
        let (mut quota, start) = (Quota::default(), Instant::now());
        assert!(quota.backlog_yields(start) && !quota.backlog_pauses(start));
        quota.transaction_ended(Some(PAUSE / 2), true, start);
        assert_eq!(quota.next_request_at(start), start + PAUSE / 2);
        quota.transaction_ended(None, false, start);
        assert!(quota.backlog_pauses(start) && !quota.backlog_pauses(start + PAUSE));

        let late = start + MAX_STANDSTILL;
        quota.transaction_ended(Some(PAUSE), false, late);
        assert!(!quota.backlog_yields(late) && !quota.backlog_pauses(late));
        quota.transaction_ended(None, true, late);
        assert!(quota.backlog_yields(late));
    }
}
