//! What all consumers share: their settings, and what an error among the records means.

use anyhow::anyhow;
use rdkafka::error::RDKafkaErrorCode as Code;
use tracing::warn;

use super::{Message, Partition};

/// How much may be fetched ahead.
#[derive(Clone, Copy)]
pub struct Prefetch {
    pub queue_bytes: usize,
}

impl Prefetch {
    pub(super) fn properties(self) -> [(&'static str, String); 7] {
        // A fetch is decompressed whole, so it is kept well below the queue's size.
        let fetch_bytes = (self.queue_bytes / 8).clamp(16 << 10, 16 << 20);
        [
            ("queued.max.messages.kbytes", (self.queue_bytes >> 10).clamp(1, 1 << 20).to_string()),
            // librdkafka keeps about 400 bytes beside each record.
            ("queued.min.messages", (self.queue_bytes / 400).clamp(100, 1_000_000).to_string()),
            ("fetch.max.bytes", fetch_bytes.to_string()),
            ("max.partition.fetch.bytes", fetch_bytes.to_string()),
            ("fetch.queue.backoff.ms", "2".to_owned()),
            // A seek or a new partition waits for the fetch that is under way.
            ("fetch.wait.max.ms", "200".to_owned()),
            ("fetch.error.backoff.ms", "100".to_owned()),
        ]
    }
}

/// What every consumer here must have.
pub const CONSUMER_FIXED: [(&str, &str); 5] = [
    ("isolation.level", "read_committed"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    // For a consumer this is only a floor for `fetch.max.bytes`.
    ("message.max.bytes", "16384"),
];

pub fn partition_of(message: &Message) -> Partition {
    Partition { topic: String::from_utf8_lossy(message.topic()).into_owned(), index: message.partition() }
}

/// An error that arrived among the records.
pub fn fetch_error(code: Code, message: &Message) -> anyhow::Result<()> {
    let (partition, reason) =
        (partition_of(message), crate::terminal::excerpt(message.value().unwrap_or_default(), 300));
    match code {
        // librdkafka reports a denied read once, and then retries in silence.
        Code::TopicAuthorizationFailed => {
            Err(anyhow!("cannot read {partition}: {reason}; grant this principal Read on the topic"))
        }
        // librdkafka would skip these records.
        Code::BadCompression | Code::BadMessage | Code::NotImplemented => Err(anyhow!(
            "cannot decode {partition} at offset {}: {reason}; move the group past it with kafka-consumer-groups.sh",
            message.offset()
        )),
        _ => {
            warn!("cannot read {partition} for now: {reason}");
            Ok(())
        }
    }
}
