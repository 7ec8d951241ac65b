//! Everything that talks to librdkafka. The rest of the crate sees only these types.

mod cluster;
mod context;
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

pub use cluster::{Cluster, NewTopic, Right, TopicInfo, TopicState};
pub use ffi::{Message, Outgoing};
pub use member::{Event, GroupError, Member, Prefetch, Resume};
pub use mock::InMemoryBroker;
pub use partition::Partition;
pub use publisher::{Publisher, Receipt};
pub use scan::Scanner;
pub use settings::Connection;
pub use transactions::{Failure, Transaction, TransactionalProducer};

/// An upper bound on what Kafka's framing adds to a record that is alone in its batch, compression included.
pub fn framing_bytes(limit: usize) -> usize {
    128 + limit / 1024
}

/// Kafka's own default, assumed where a topic's limit cannot be read.
pub const DEFAULT_MAX_MESSAGE_BYTES: usize = 1_048_588;
