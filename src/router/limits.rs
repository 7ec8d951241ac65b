//! What the output topics take, as far as is known, and what to make of a refusal.

use crate::kafka::{TopicInfo, usable_bytes};

/// Below this, not even a truncated record fits.
const MIN_RECORD_BYTES: usize = 512;
/// Brokers measure a record after compression, so a dead letter of up to this size is tried until one is refused.
const HOPEFUL_DEAD_LETTER_BYTES: usize = 16 << 20;

/// Sizes before compression, without framing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// For each output, the most that a record's key, value and headers may take.
    pub record_bytes: Vec<usize>,
    /// The most that a request with several records may take.
    pub batch_bytes: usize,
}

/// What a refused transaction held for the topic that refused it.
#[derive(Clone, Copy)]
pub struct Refused {
    pub output: usize,
    pub largest_bytes: usize,
    pub total_bytes: usize,
}

impl Limits {
    pub fn new(outputs: &[TopicInfo]) -> Self {
        let stated = |topic: &TopicInfo| usable_bytes(topic.max_message_bytes);
        let mut record_bytes: Vec<_> = outputs.iter().map(stated).collect();
        let batch_bytes = record_bytes.iter().copied().min().unwrap_or_default();
        if let Some(dead_letter) = record_bytes.last_mut() {
            *dead_letter = HOPEFUL_DEAD_LETTER_BYTES.max(*dead_letter);
        }
        Self { record_bytes, batch_bytes }
    }

    /// Shrinks so that the same records cannot be refused for ever. `stated` is the topic's limit, if it can be read.
    /// Returns false once nothing would fit.
    pub fn learn(&mut self, refused: Refused, stated: Option<usize>) -> bool {
        let record_bytes = &mut self.record_bytes[refused.output];
        match stated.map(|limit| usable_bytes(Some(limit))) {
            Some(stated) if stated < *record_bytes || stated < self.batch_bytes => *record_bytes = stated,
            // Smaller requests come first, since they cost no record its tail.
            _ if refused.largest_bytes < self.batch_bytes.min(refused.total_bytes) => {
                self.batch_bytes = (self.batch_bytes.min(refused.total_bytes) / 2).max(refused.largest_bytes);
            }
            _ => *record_bytes = refused.largest_bytes.min(*record_bytes) / 4 * 3,
        }
        self.batch_bytes = self.batch_bytes.min(*record_bytes);
        *record_bytes >= MIN_RECORD_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unreadable() -> Limits {
        let topic = TopicInfo { name: String::new(), partitions: 1, max_message_bytes: None, compacted: false };
        Limits::new(&[topic.clone(), topic])
    }

    #[test]
    fn a_limit_that_can_be_read_is_learnt_at_once() {
        let mut limits = unreadable();
        assert!(limits.learn(Refused { output: 0, largest_bytes: 300, total_bytes: 50_000 }, Some(10_000)));
        assert_eq!(
            (limits.record_bytes[0], limits.batch_bytes),
            (usable_bytes(Some(10_000)), usable_bytes(Some(10_000)))
        );
    }

    #[test]
    fn a_hidden_limit_is_found_without_truncating_what_fits() {
        for (largest, truncated) in [(9_000, false), (400_000, true)] {
            let mut limits = unreadable();
            let mut refusals = 0;
            while limits.batch_bytes.max(largest.min(limits.record_bytes[0])) > 10_000 {
                let largest_bytes = largest.min(limits.record_bytes[0]);
                assert!(limits.learn(Refused { output: 0, largest_bytes, total_bytes: 2_000_000 }, None));
                refusals += 1;
            }
            assert!(refusals < 20, "{refusals}");
            assert_eq!(limits.record_bytes[0] < largest, truncated);
        }
    }
}
