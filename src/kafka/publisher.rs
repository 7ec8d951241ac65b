//! Writes records outside any transaction, and tells each caller when Kafka has all of its records.

use std::sync::{Arc, PoisonError, RwLock, Weak};
use std::thread;
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer, ThreadedProducer};
use tracing::warn;

use super::connection::Connection;
use super::context::{Context, KafkaClient};
use super::ffi::MaybeReceipt;
use super::receipt::{NotStored, Receipt};
use super::topic::{TopicInfo, usable_bytes};

const MIN_RECORD_BYTES: usize = 1024;
const TOKEN_CHECK_PERIOD: Duration = Duration::from_millis(500);

struct Client {
    producer: ThreadedProducer<Context>,
    max_record_bytes: usize,
}

pub struct Publisher {
    connection: Connection,
    topic: String,
    client: Arc<RwLock<Client>>,
}

impl Publisher {
    pub fn new(connection: &Connection, topic: &TopicInfo) -> anyhow::Result<Self> {
        Self::hopeful(connection, topic, 0)
    }

    /// Also sends records of up to `bytes` that are over the topic's limit, in case compression makes them fit.
    pub fn hopeful(connection: &Connection, topic: &TopicInfo, bytes: usize) -> anyhow::Result<Self> {
        let client =
            Arc::new(RwLock::new(Self::client(connection, usable_bytes(topic.max_message_bytes()).max(bytes))?));
        if connection.has_tokens() {
            let client = Arc::downgrade(&client);
            thread::Builder::new().name("token".to_owned()).spawn(move || keep_token_fresh(&client))?;
        }
        Ok(Self { connection: connection.clone(), topic: topic.name.clone(), client })
    }

    fn client(connection: &Connection, max_record_bytes: usize) -> anyhow::Result<Client> {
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
        Ok(Client { producer: connection.client(&defaults, &fixed)?, max_record_bytes })
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The most that a record's value and headers may take together.
    pub fn max_record_bytes(&self) -> usize {
        self.client.read().unwrap_or_else(PoisonError::into_inner).max_record_bytes
    }

    /// Call it after a failure. It replaces a producer that has broken down, or whose records the topic finds too
    /// large, so that a retry can succeed.
    pub fn recover(&self, cause: &NotStored) {
        let mut client = self.client.write().unwrap_or_else(PoisonError::into_inner);
        let max_record_bytes = match client.producer.client().fatal_error() {
            _ if cause.is_too_large() => (client.max_record_bytes / 2).max(MIN_RECORD_BYTES),
            Some((fatal, _)) => {
                warn!("the producer for `{}` broke down, and is replaced: {fatal}", self.topic);
                client.max_record_bytes
            }
            None => return,
        };
        match Self::client(&self.connection, max_record_bytes) {
            Ok(new) => {
                let old = std::mem::replace(&mut *client, new);
                thread::spawn(move || drop(old));
            }
            Err(error) => warn!("{error}"),
        }
    }

    pub fn send(&self, value: &[u8], headers: &[(&str, &str)], receipt: &Arc<Receipt>) {
        let Client { producer, .. } = &*self.client.read().unwrap_or_else(PoisonError::into_inner);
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

/// A producer that is idle must log in again too, or the broker closes its connections.
fn keep_token_fresh(client: &Weak<RwLock<Client>>) -> Option<()> {
    loop {
        thread::sleep(TOKEN_CHECK_PERIOD);
        client.upgrade()?.read().unwrap_or_else(PoisonError::into_inner).producer.renew_token();
    }
}
