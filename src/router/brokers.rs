//! The committer's way to the real Kafka.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::committer::Brokers;
use super::outputs::Outputs;
use super::topic_watch::TopicWatch;
use crate::kafka::{Cluster, Connection, Failure, Producer, ProducerSettings, TransactionalProducer, Waker};

const INIT_TIMEOUT: Duration = Duration::from_secs(5);
/// A new cluster makes its transaction log during the first start.
pub const FIRST_INIT_TIMEOUT: Duration = Duration::from_secs(15);
pub const SMALL_CLUSTER_REMEDY: &str = "with fewer than three brokers, set transaction.state.log.replication.factor and transaction.state.log.min.isr to 1";

pub struct KafkaBrokers {
    connection: Connection,
    group: String,
    transactional_id: String,
    watch: Arc<TopicWatch>,
    waker: Waker,
    /// `None` once a producer has started.
    first_tried: Option<Instant>,
}

impl KafkaBrokers {
    pub fn new(connection: &Connection, group: &str, instance: &str, watch: Arc<TopicWatch>) -> Self {
        Self {
            connection: connection.clone(),
            group: group.to_owned(),
            transactional_id: format!("{group}-{instance}"),
            watch,
            waker: Waker::default(),
            first_tried: Some(Instant::now()),
        }
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    fn has_no_transaction_log(&self) -> bool {
        self.first_tried.is_some_and(|time| time.elapsed() >= FIRST_INIT_TIMEOUT)
            && self.watch.is_missing("__transaction_state")
    }
}

impl Brokers for KafkaBrokers {
    type GroupMetadata = <TransactionalProducer as Producer>::GroupMetadata;
    type Producer = TransactionalProducer;

    fn connect(&mut self, outputs: &Outputs, record_bytes: usize) -> Result<TransactionalProducer, Failure> {
        let settings = ProducerSettings {
            transactional_id: &self.transactional_id,
            topics: outputs.iter().map(|(_, output)| output.topic.as_str()).collect(),
            batch_bytes: outputs.batch_bytes,
            record_bytes,
            init_timeout: INIT_TIMEOUT,
            waker: self.waker(),
        };
        let producer = TransactionalProducer::start(&self.connection, settings).map_err(|failure| {
            let message = format!("cannot start transactions: {failure}");
            match failure {
                Failure::Fatal(_) => Failure::Fatal(message),
                _ if self.has_no_transaction_log() => Failure::Fatal(format!("{message}; {SMALL_CLUSTER_REMEDY}")),
                _ => Failure::Transient(message),
            }
        })?;
        self.first_tried = None;
        Ok(producer)
    }

    fn partitions(&self, topic: &str) -> Option<i32> {
        self.watch.partitions(topic)
    }

    fn max_message_bytes(&self, topic: &str) -> Option<usize> {
        Cluster::reach(&self.connection, &self.group).ok()?.topics(&[topic]).ok()?.pop()?.max_message_bytes()
    }
}
