//! Everything that talks to librdkafka. The rest of the crate sees only these types.

mod cluster;
mod context;
mod failure;
mod fetch;
#[expect(unsafe_code, reason = "the crate lacks librdkafka's batch calls, which are five times faster")]
mod ffi;
mod member;
mod mock;
mod oidc;
mod partition;
mod publisher;
mod scan;
mod settings;
mod transactions;

pub use cluster::{Cluster, NEW_TOPIC_PATIENCE, NewTopic, Right, TopicInfo, TopicState};
pub use failure::Failure;
pub use fetch::Prefetch;
pub use ffi::{Message, Outgoing};
pub use member::{Event, GroupError, Member, Resume};
pub use mock::InMemoryBroker;
pub use partition::Partition;
pub use publisher::{Publisher, Receipt};
pub use scan::Scanner;
pub use settings::Connection;
pub use transactions::{Transaction, TransactionalProducer};

/// What a record's key, value and headers may take under a topic's limit, after framing and the worst compression.
pub fn usable_bytes(max_message_bytes: Option<usize>) -> usize {
    let limit = max_message_bytes.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES);
    limit.saturating_sub(128 + limit / 1024)
}

/// Kafka's own default, assumed where a topic's limit cannot be read.
pub const DEFAULT_MAX_MESSAGE_BYTES: usize = 1_048_588;
