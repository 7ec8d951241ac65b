//! When to commit. Pure: the time is an argument.

use std::time::{Duration, Instant};

use crate::topology::BatchPolicy;

/// Under a backlog a batch that is due goes on filling for this long, since small transactions would slow the drain.
const BACKLOG_GRACE: Duration = Duration::from_millis(100);
/// The same, for a batch with a record that overtakes.
const OVERTAKING_GRACE: Duration = Duration::from_millis(30);
/// A backlog that gives nothing for this long is not waited for.
const FETCH_GAP: Duration = Duration::from_millis(10);

/// What the consumer had when it was last asked.
#[derive(Clone, Copy, Debug)]
pub enum Flow {
    /// Records, so there may be more at once.
    Flowing,
    /// Nothing, but the broker has much more.
    Backlog {
        last_record: Instant,
    },
    CaughtUp,
}

/// The earliest time by which any record of the filling batch wants its commit.
#[derive(Debug, Default)]
pub struct Pace {
    due: Option<Instant>,
    /// When the first record that overtakes was added.
    overtaken_at: Option<Instant>,
}

impl Pace {
    /// `held` is how many records the lane holds with this one.
    #[inline]
    pub fn record_added(&mut self, batch: BatchPolicy, held: u64, now: Instant) {
        if batch.count.is_some_and(|count| count as u64 == held) {
            self.due_by(now);
        } else if held == 1 {
            self.due_by(now + batch.period);
        }
    }

    pub fn record_overtook(&mut self, now: Instant) {
        self.overtaken_at.get_or_insert(now);
    }

    pub fn due_by(&mut self, time: Instant) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    /// When to seal the batch, if nothing changes until then.
    pub fn seal_at(&self, flow: Flow) -> Option<Instant> {
        let due = self.due?;
        let hurried = self.overtaken_at.map(|time| time + OVERTAKING_GRACE);
        let latest = hurried.map_or(due + BACKLOG_GRACE, |time| time.clamp(due, due + BACKLOG_GRACE));
        Some(match flow {
            Flow::CaughtUp => due,
            Flow::Backlog { last_record } => (last_record + FETCH_GAP).clamp(due, latest),
            Flow::Flowing => latest,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);
    const SLOW: BatchPolicy = BatchPolicy { count: Some(3), period: Duration::from_secs(5) };
    const URGENT: BatchPolicy = BatchPolicy { count: Some(1), period: Duration::from_secs(1) };

    #[test]
    fn a_batch_is_due_by_its_oldest_record_or_its_count() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        assert_eq!(pace.seal_at(Flow::CaughtUp), None);
        pace.record_added(SLOW, 1, start);
        pace.record_added(SLOW, 2, start + MS);
        assert_eq!(pace.seal_at(Flow::CaughtUp), Some(start + SLOW.period));
        pace.record_added(SLOW, 3, start + 2 * MS);
        assert_eq!(pace.seal_at(Flow::CaughtUp), Some(start + 2 * MS));
    }

    #[test]
    fn a_backlog_delays_an_urgent_record_by_a_bounded_time() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        pace.record_added(URGENT, 1, start);
        assert_eq!(pace.seal_at(Flow::CaughtUp), Some(start));
        assert_eq!(pace.seal_at(Flow::Backlog { last_record: start }), Some(start + FETCH_GAP));
        assert_eq!(pace.seal_at(Flow::Backlog { last_record: start + 500 * MS }), Some(start + BACKLOG_GRACE));
        assert_eq!(pace.seal_at(Flow::Flowing), Some(start + BACKLOG_GRACE));
        pace.record_overtook(start + MS);
        assert_eq!(pace.seal_at(Flow::Flowing), Some(start + MS + OVERTAKING_GRACE));
    }
}
