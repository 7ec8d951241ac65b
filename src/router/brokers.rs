//! The committer's way to the real Kafka.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::committer::Brokers;
use super::outputs::{Outputs, TopicHealth, TopicView};
use super::topic_watch::TopicWatch;
use crate::kafka::{Cluster, Connection, CoordinatorWaker, Failure, Producer, ProducerSettings, TransactionalProducer};

const INIT_TIMEOUT: Duration = Duration::from_secs(5);
const TRANSACTIONAL_IDS: usize = 4;
/// A new cluster makes its transaction log during the first start.
pub const FIRST_INIT_TIMEOUT: Duration = Duration::from_secs(15);
pub const SMALL_CLUSTER_REMEDY: &str = "with fewer than three brokers, set transaction.state.log.replication.factor and transaction.state.log.min.isr to 1";

pub struct KafkaBrokers {
    connection: Connection,
    group: String,
    instance: String,
    /// Which of the replica's transactional ids is in use. It outlasts a reload, since an earlier id may still be stuck.
    id_turn: Arc<AtomicUsize>,
    watch: Arc<TopicWatch>,
    waker: CoordinatorWaker,
    /// `None` once a producer has started.
    first_tried: Option<Instant>,
}

impl KafkaBrokers {
    pub fn new(
        connection: &Connection,
        group: &str,
        instance: &str,
        watch: Arc<TopicWatch>,
        id_turn: Arc<AtomicUsize>,
    ) -> Self {
        Self {
            connection: connection.clone(),
            group: group.to_owned(),
            instance: instance.to_owned(),
            id_turn,
            watch,
            waker: CoordinatorWaker::default(),
            first_tried: Some(Instant::now()),
        }
    }

    pub fn waker(&self) -> CoordinatorWaker {
        self.waker.clone()
    }

    fn transactional_id(&self) -> String {
        match self.id_turn.load(Relaxed) % TRANSACTIONAL_IDS {
            0 => format!("{}-{}", self.group, self.instance),
            spare => format!("{}-{}.spare{spare}", self.group, self.instance),
        }
    }

    fn has_no_transaction_log(&self) -> bool {
        self.first_tried.is_some_and(|time| time.elapsed() >= FIRST_INIT_TIMEOUT)
            && self.watch.is_missing("__transaction_state")
    }
}

impl TopicView for KafkaBrokers {
    fn health(&self, topic: &str) -> TopicHealth {
        self.watch.health(topic)
    }
}

impl Brokers for KafkaBrokers {
    type GroupMetadata = <TransactionalProducer as Producer>::GroupMetadata;
    type Producer = TransactionalProducer;

    fn connect(&mut self, outputs: &Outputs, record_bytes: usize) -> Result<TransactionalProducer, Failure> {
        let settings = ProducerSettings {
            transactional_id: &self.transactional_id(),
            topics: outputs.iter().map(|(_, output)| output.topic.as_str()).collect(),
            batch_bytes: outputs.batch_bytes,
            record_bytes,
            init_timeout: INIT_TIMEOUT,
            waker: self.waker(),
        };
        let producer = TransactionalProducer::start(&self.connection, settings).map_err(|failure| {
            // Kafka cannot end a transaction that wrote to such a topic, and starts no other under its id. Another id
            // is as safe as another replica: the group's offsets cannot be read while a transaction holds them.
            let is_stuck = outputs.iter().any(|(_, output)| self.watch.is_short_of_replicas(&output.topic));
            self.id_turn.fetch_add(is_stuck.into(), Relaxed);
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

    fn max_message_bytes(&self, topic: &str) -> Option<usize> {
        Cluster::reach(&self.connection, &self.group).ok()?.topics(&[topic]).ok()?.pop()?.max_message_bytes()
    }
}
