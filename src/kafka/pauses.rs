//! Partitions that cannot be read past some offset, and when to try each again. Pure: the time is an argument.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::partition::Partition;

/// Another broker may have a sound copy by then, or retention or an operator may have removed the batch.
const RETRY_PERIOD: Duration = Duration::from_mins(1);

struct Pause {
    offset: i64,
    /// `None` where only a change of the group's offset can help.
    retry_at: Option<Instant>,
}

#[derive(Default)]
pub struct Pauses(BTreeMap<Partition, Pause>);

impl Pauses {
    /// Tells whether this is news.
    pub fn add(&mut self, partition: &Partition, offset: i64, now: Instant) -> bool {
        let is_news = self.0.get(partition).is_none_or(|pause| pause.offset != offset);
        if is_news {
            self.0.insert(partition.clone(), Pause { offset, retry_at: Some(now + RETRY_PERIOD) });
        }
        is_news
    }

    pub fn add_for_good(&mut self, partition: &Partition, offset: i64) {
        self.0.insert(partition.clone(), Pause { offset, retry_at: None });
    }

    pub fn any_due(&self, now: Instant) -> bool {
        self.0.values().any(|pause| pause.retry_at.is_some_and(|time| now >= time))
    }

    /// Whether a partition that is started again at `offset` should be paused at once.
    pub fn holds(&mut self, partition: &Partition, offset: i64, now: Instant) -> bool {
        let Some(pause) = self.0.get_mut(partition) else { return false };
        let is_due = pause.retry_at.is_some_and(|time| now >= time);
        if is_due {
            pause.retry_at = Some(now + RETRY_PERIOD);
        }
        !is_due && pause.offset == offset
    }

    /// A pause lasts through its retries, so that its alert does too, and ends once the partition has got past it.
    pub fn reached(&mut self, partition: &Partition, position: i64) {
        if self.0.get(partition).is_some_and(|pause| pause.retry_at.is_none() || position > pause.offset) {
            self.remove(partition);
        }
    }

    pub fn remove(&mut self, partition: &Partition) {
        self.0.remove(partition);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_retried_each_minute_and_ends_only_past_its_offset() {
        let (mut pauses, partition) = (Pauses::default(), Partition { topic: "raw".to_owned(), index: 0 });
        let (start, later) = (Instant::now(), Instant::now() + RETRY_PERIOD);
        assert!(pauses.add(&partition, 7, start) && !pauses.add(&partition, 7, later));
        assert!(!pauses.any_due(start) && pauses.holds(&partition, 7, start));
        assert!(!pauses.holds(&partition, 3, start), "the records before it can be read");
        assert!(pauses.any_due(later) && !pauses.holds(&partition, 7, later) && !pauses.any_due(later));

        pauses.reached(&partition, 7);
        assert_eq!(pauses.len(), 1);
        pauses.reached(&partition, 8);
        assert_eq!(pauses.len(), 0);
    }
}
