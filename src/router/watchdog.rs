//! Notices a call of the committer's that does not return. Pure.

use std::time::Duration;

use anyhow::ensure;

const SLOW_CALL: Duration = Duration::from_secs(10);

pub struct Watchdog {
    stuck_after: Duration,
    last_steps: u64,
    call_duration: Duration,
}

impl Watchdog {
    pub fn new(stuck_after: Duration) -> Self {
        Self { stuck_after, last_steps: 0, call_duration: Duration::ZERO }
    }

    /// Call it once each `period`. It counts those calls and reads no clock, so a pause of the whole process does not
    /// count. Nor does any time in which Kafka does not answer the consumer either. Returns the trouble, if there is any.
    pub fn tick(&mut self, steps: u64, kafka_answers: bool, period: Duration) -> anyhow::Result<Option<String>> {
        let stands_still = std::mem::replace(&mut self.last_steps, steps) == steps;
        self.call_duration = if stands_still && kafka_answers { self.call_duration + period } else { Duration::ZERO };
        let limit = self.stuck_after;
        ensure!(self.call_duration < limit, "a transaction call has not returned for {limit:?}; a restart ends it");
        Ok((self.call_duration >= SLOW_CALL).then(|| "a transaction is waiting for Kafka".to_owned()))
    }
}
