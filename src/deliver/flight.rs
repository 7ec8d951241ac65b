//! A lane's delivery under way, and what the outcomes so far mean for its next one.

use std::mem;
use std::time::{Duration, Instant};

use super::destination::Outcome;
use super::schedule::Pick;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
const FAILING_STREAK: u32 = 3;

#[derive(Default)]
enum State {
    #[default]
    Free,
    Sent(Pick),
    /// Its round has gone, so its outcome will finish no record.
    Abandoned,
}

pub struct Flight {
    state: State,
    batch_count: usize,
    /// Halved when a batch is refused, until the record to blame stands alone.
    most: usize,
    failures: u32,
    retry_at: Option<Instant>,
}

impl Flight {
    pub fn new(batch_count: usize) -> Self {
        Self { state: State::Free, batch_count, most: batch_count, failures: 0, retry_at: None }
    }

    pub fn send(&mut self, pick: Pick) {
        self.state = State::Sent(pick);
    }

    pub fn abandon(&mut self) {
        if self.holds_records() {
            self.state = State::Abandoned;
        }
    }

    /// Returns what was sent, if its records are now done with.
    pub fn land(&mut self, outcome: &Outcome, now: Instant) -> Option<Pick> {
        let State::Sent(pick) = mem::take(&mut self.state) else { return None };
        match outcome {
            Outcome::Delivered | Outcome::DeadLettered => {
                (self.failures, self.retry_at, self.most) = (0, None, (self.most * 2).min(self.batch_count));
                return Some(pick);
            }
            Outcome::Split => self.most = pick.count.div_ceil(2),
            Outcome::Retry { after } => {
                let backoff = FIRST_BACKOFF.saturating_mul(1 << self.failures.min(10)).min(LONGEST_BACKOFF);
                self.retry_at = Some(now + backoff.mul_f64(0.5 + fastrand::f64() / 2.0).max(*after));
                self.failures = self.failures.saturating_add(1);
            }
            Outcome::Closed(_) => {}
        }
        None
    }

    /// The most records that the next delivery may have.
    pub fn most(&self) -> usize {
        self.most
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    pub fn is_under_way(&self) -> bool {
        !matches!(self.state, State::Free)
    }

    /// Whether the round must stay as it is until the outcome comes.
    pub fn holds_records(&self) -> bool {
        matches!(self.state, State::Sent(_))
    }

    pub fn is_failing(&self) -> bool {
        self.failures >= FAILING_STREAK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn try_once(flight: &mut Flight, outcome: &Outcome, now: Instant) -> Option<usize> {
        flight.send(Pick { lane: 0, count: flight.most(), overdue: false });
        flight.land(outcome, now).map(|pick| pick.count)
    }

    #[test]
    fn refusals_halve_a_batch_down_to_one_record_and_successes_double_it() {
        let (mut flight, now) = (Flight::new(5), Instant::now());
        (0..4).for_each(|_| assert_eq!(try_once(&mut flight, &Outcome::Split, now), None));
        let counts = [(); 5].map(|()| try_once(&mut flight, &Outcome::Delivered, now));
        assert_eq!(counts, [1, 2, 4, 5, 5].map(Some));
    }

    #[test]
    fn the_back_off_is_bounded_unless_the_destination_asks_for_more() {
        let (mut flight, now) = (Flight::new(5), Instant::now());
        (0..40).for_each(|_| assert_eq!(try_once(&mut flight, &Outcome::Retry { after: Duration::ZERO }, now), None));
        assert!(flight.is_failing());
        assert!((now + LONGEST_BACKOFF / 2..=now + LONGEST_BACKOFF).contains(&flight.retry_at().unwrap()));
        try_once(&mut flight, &Outcome::Retry { after: LONGEST_BACKOFF * 3 }, now);
        assert_eq!(flight.retry_at(), Some(now + LONGEST_BACKOFF * 3));
    }

    #[test]
    fn an_abandoned_delivery_is_awaited_but_finishes_nothing() {
        let mut flight = Flight::new(5);
        flight.send(Pick { lane: 0, count: 5, overdue: false });
        flight.abandon();
        assert!(flight.is_under_way() && !flight.holds_records());
        assert!(flight.land(&Outcome::Delivered, Instant::now()).is_none() && !flight.is_under_way());
    }
}
