//! Everything that talks to librdkafka. The rest of the crate sees only these types.

mod cluster;
mod connection;
mod context;
mod fetch_size;
mod fetcher;
#[expect(unsafe_code, reason = "the crate lacks librdkafka's batch calls, which are five times faster")]
mod ffi;
mod group;
mod lookahead;
mod member;
mod mock;
mod offset_list;
mod offsets;

mod partition;
mod pauses;
mod producer;
mod publisher;
mod range_reader;
mod receipt;
mod secrets;
mod tokens;
mod topic;
mod transaction;
mod window;

pub use cluster::{Cluster, Layout, NEW_TOPIC_TIMEOUT, Right, Unavailable};
pub use connection::Connection;
pub use fetcher::{Halt, Prefetch};
pub use ffi::{CoordinatorWaker, Fetched, GroupMember, Outgoing};
pub use group::{GroupConsumer, GroupError, Health, Interruption, Resume};
pub use lookahead::{Lookahead, LookaheadConsumer, Start};
pub use member::{Member, Subscription};
pub use mock::InMemoryBroker;
pub use offset_list::OffsetList;
pub use offsets::{Commit, Committed, ensure_known_version};
pub use partition::{Partition, Ranges, unread_offsets};
pub use producer::{ProducerSettings, TransactionalProducer, transaction_timeout};
pub use publisher::Publisher;
pub use range_reader::RangeReader;
pub use receipt::{NotStored, Receipt};
pub use topic::{DEFAULT_MAX_MESSAGE_BYTES, NewTopic, TopicInfo, TopicState, usable_bytes};
pub use transaction::{AbortProof, Failure, Outcome, Producer, Transaction};
pub use window::Window;
