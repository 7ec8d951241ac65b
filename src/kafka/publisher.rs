//! Writes records outside any transaction, and tells each caller when Kafka has all of its records.

use std::sync::{Arc, OnceLock};

use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer, ThreadedProducer};
use tokio::sync::oneshot;

use super::Connection;
use super::context::Context;
use super::ffi::{MaybeReceipt, renew_token};

/// Shared by a group of records. When the last of them is settled, it is dropped and reports for them all.
pub struct Receipt {
    failure: OnceLock<RDKafkaErrorCode>,
    report: Option<oneshot::Sender<Result<(), String>>>,
    _held: Box<dyn Send + Sync>,
}

impl Receipt {
    /// `held` lives as long as librdkafka has any of the records. Drop the receipt before awaiting the outcome.
    pub fn new(held: impl Send + Sync + 'static) -> (Arc<Self>, impl Future<Output = Result<(), String>>) {
        let (report, outcome) = oneshot::channel();
        let receipt = Self { failure: OnceLock::new(), report: Some(report), _held: Box::new(held) };
        (Arc::new(receipt), async { outcome.await.map_err(|cause| cause.to_string())? })
    }

    pub(super) fn fail(&self, cause: RDKafkaErrorCode) {
        self.failure.get_or_init(|| cause);
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if let Some(report) = self.report.take() {
            // Nobody listens if the client has hung up.
            let _ = report.send(self.failure.get().map_or(Ok(()), |cause| Err(cause.to_string())));
        }
    }
}

pub struct Publisher {
    producer: ThreadedProducer<Context>,
    topic: String,
    max_record_bytes: usize,
}

impl Publisher {
    pub fn new(connection: &Connection, topic: &super::TopicInfo) -> anyhow::Result<Self> {
        let limit = topic.max_message_bytes.unwrap_or(super::DEFAULT_MAX_MESSAGE_BYTES);
        let max_record_bytes = limit.saturating_sub(super::framing_bytes(limit));
        let (batch_size, client_limit) =
            (max_record_bytes.clamp(1, 256 << 10).to_string(), limit.clamp(1000, 1_000_000_000).to_string());
        let defaults = [
            ("compression.type", "lz4"),
            ("linger.ms", "1"),
            ("message.timeout.ms", "5000"),
            ("queue.buffering.max.messages", "0"),
        ];
        let fixed = [("enable.idempotence", "true"), ("batch.size", &batch_size), ("message.max.bytes", &client_limit)];
        Ok(Self { producer: connection.client(&defaults, &fixed)?, topic: topic.name.clone(), max_record_bytes })
    }

    /// The most that a record's value and headers may take together.
    pub fn max_record_bytes(&self) -> usize {
        self.max_record_bytes
    }

    pub fn send(&self, value: &[u8], headers: &[(&str, &str)], receipt: &Arc<Receipt>) {
        renew_token(self.producer.client());
        let mut record = BaseRecord::<[u8], _, _>::with_opaque_to(&self.topic, MaybeReceipt(Some(Arc::clone(receipt))))
            .payload(value);
        if !headers.is_empty() {
            let add = |all: OwnedHeaders, &(key, value): &(&str, &str)| all.insert(Header { key, value: Some(value) });
            record = record.headers(headers.iter().fold(OwnedHeaders::new(), add));
        }
        if let Err((error, _)) = self.producer.send(record) {
            receipt.fail(error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown));
        }
    }
}
