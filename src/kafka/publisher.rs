//! Writes records outside any transaction, and tells each caller when Kafka has all of its records.

use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer, ThreadedProducer};
use tokio::sync::oneshot;
use tracing::warn;

use super::context::Context;
use super::ffi::{MaybeReceipt, renew_token};
use super::{Connection, TopicInfo, usable_bytes};

const MIN_RECORD_BYTES: usize = 1024;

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
    connection: Connection,
    topic: String,
    /// The producer, and the most that it takes in a record.
    client: RwLock<(ThreadedProducer<Context>, usize)>,
}

impl Publisher {
    pub fn new(connection: &Connection, topic: &TopicInfo) -> anyhow::Result<Self> {
        let client = Self::client(connection, usable_bytes(topic.max_message_bytes))?;
        Ok(Self { connection: connection.clone(), topic: topic.name.clone(), client: RwLock::new(client) })
    }

    fn client(connection: &Connection, max_record_bytes: usize) -> anyhow::Result<(ThreadedProducer<Context>, usize)> {
        let (batch_size, client_limit) = (
            max_record_bytes.clamp(1, 256 << 10).to_string(),
            (max_record_bytes + 1000).min(1_000_000_000).to_string(),
        );
        let defaults = [
            ("compression.type", "lz4"),
            ("linger.ms", "1"),
            ("message.timeout.ms", "5000"),
            ("queue.buffering.max.messages", "0"),
        ];
        let fixed = [("enable.idempotence", "true"), ("batch.size", &batch_size), ("message.max.bytes", &client_limit)];
        Ok((connection.client(&defaults, &fixed)?, max_record_bytes))
    }

    /// The most that a record's value and headers may take together.
    pub fn max_record_bytes(&self) -> usize {
        self.client.read().unwrap_or_else(PoisonError::into_inner).1
    }

    /// Call it after a failure. It replaces a producer that has broken down, or whose records the topic finds too
    /// large, so that a retry can succeed.
    pub fn recover(&self) {
        let mut client = self.client.write().unwrap_or_else(PoisonError::into_inner);
        let cause = client.0.context().inbox().undelivered.take().map(|(cause, _)| cause);
        let max_record_bytes = match (cause, client.0.client().fatal_error()) {
            (Some(RDKafkaErrorCode::MessageSizeTooLarge), _) => (client.1 / 2).max(MIN_RECORD_BYTES),
            (_, Some((fatal, _))) => {
                warn!("the producer for `{}` broke down, and is replaced: {fatal}", self.topic);
                client.1
            }
            _ => return,
        };
        match Self::client(&self.connection, max_record_bytes) {
            Ok(new) => {
                let old = std::mem::replace(&mut *client, new);
                std::thread::spawn(move || drop(old));
            }
            Err(error) => warn!("{error}"),
        }
    }

    pub fn send(&self, value: &[u8], headers: &[(&str, &str)], receipt: &Arc<Receipt>) {
        let (producer, _) = &*self.client.read().unwrap_or_else(PoisonError::into_inner);
        renew_token(producer.client());
        let mut record = BaseRecord::<[u8], _, _>::with_opaque_to(&self.topic, MaybeReceipt(Some(Arc::clone(receipt))))
            .payload(value);
        if !headers.is_empty() {
            let add = |all: OwnedHeaders, &(key, value): &(&str, &str)| all.insert(Header { key, value: Some(value) });
            record = record.headers(headers.iter().fold(OwnedHeaders::new(), add));
        }
        if let Err((error, _)) = producer.send(record) {
            receipt.fail(error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown));
        }
    }
}
