//! The transactional producer. Every transaction call goes through here.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, Producer as _};

use super::connection::Connection;
use super::context::{Context, KafkaClient};
use super::ffi::{BatchProducer, CommitError, CoordinatorWaker, DeliveryReports, Outgoing, Undelivered, WriteLimits};
use super::offsets::commit_list;
use super::transaction::{AbortProof, Failure, Outcome, Producer, Transaction};
use crate::record::Headers;

/// A crashed replica's open transaction holds up readers for this long, plus the broker's sweep of up to 10 s.
const DEFAULT_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(8);
/// librdkafka waits this long after a partition's first record before it adds the partition to the transaction.
const REGISTRATION_DELAY: Duration = Duration::from_millis(1);

pub fn transaction_timeout(connection: &Connection) -> Duration {
    let given = connection.number("transaction.timeout.ms");
    given.map_or(DEFAULT_TRANSACTION_TIMEOUT, |millis| Duration::from_millis(millis as u64))
}

pub struct ProducerSettings<'a> {
    pub transactional_id: &'a str,
    pub topics: Vec<&'a str>,
    /// No request is larger than this, unless it is one record.
    pub batch_bytes: usize,
    pub record_bytes: usize,
    pub init_timeout: Duration,
    pub waker: CoordinatorWaker,
}

pub struct TransactionalProducer {
    /// `None` once a transaction has failed in a way that only a new producer can end.
    client: Option<BatchProducer<Context>>,
    timeout: Duration,
    waker: CoordinatorWaker,
    /// When Kafka should have written the last transaction's markers, which it does only after it has answered.
    markers_written_at: Instant,
}

type Offsets = Transaction<Arc<ConsumerGroupMetadata>>;

impl TransactionalProducer {
    pub fn start(connection: &Connection, settings: ProducerSettings<'_>) -> Result<Self, Failure> {
        let timeout = transaction_timeout(connection);
        let batch_bytes = connection.number("batch.size").unwrap_or(1_000_000).min(settings.batch_bytes).max(1);
        let defaults = [
            ("transaction.timeout.ms", &*timeout.as_millis().to_string()),
            ("compression.type", "lz4"),
            // Full batches leave at once, and the flush sends the rest.
            ("linger.ms", &*(timeout.as_millis() / 2).min(1000).to_string()),
            // Each request reserves room for this many, however few it takes.
            ("batch.num.messages", "4000"),
            // The batch that is being written bounds the queue.
            ("queue.buffering.max.messages", "0"),
            // Kafka answers a commit before it has finished it, and tells the next transaction to come back.
            ("retry.backoff.ms", "1"),
            ("retry.backoff.max.ms", "100"),
        ];
        let fixed = [
            ("transactional.id", settings.transactional_id),
            ("delivery.report.only.error", "true"),
            // `has_lost_a_connection` learns of that from the log.
            ("log.connection.close", "true"),
            // Bootstrapping again retires the broker handles, but leaves one in the cache of coordinators, where
            // `send_offsets_to_transaction` then waits on it. A new producer bootstraps instead.
            ("metadata.recovery.strategy", "none"),
            ("batch.size", &*batch_bytes.to_string()),
            ("message.max.bytes", &*(settings.record_bytes + 1000).min(1_000_000_000).to_string()),
        ];
        let producer: BaseProducer<Context> =
            connection.client(&defaults, &fixed).map_err(|error| Failure::Fatal(error.to_string()))?;
        let client = BatchProducer::new(producer, &settings.topics)
            .ok_or_else(|| Failure::Fatal("cannot open the topics; check -F and -X".to_owned()))?;
        client.producer.init_transactions(settings.init_timeout).map_err(|error| failure(&error, &client.producer))?;
        Ok(Self { client: Some(client), timeout, waker: settings.waker, markers_written_at: Instant::now() })
    }

    /// Opens the transaction, and writes the offsets and the records.
    ///
    /// It is quickest to queue the records first, and send the offsets during the [`REGISTRATION_DELAY`]. But while
    /// Kafka is finishing the last transaction it refuses the next, and only the offsets are retried promptly then;
    /// the records would wait a fixed 20 ms.
    fn write<'a>(&mut self, offsets: &Offsets, records: impl Iterator<Item = Outgoing<'a>>) -> Result<(), Failure> {
        let client = self.begin()?;
        let records_first = Instant::now() + REGISTRATION_DELAY >= self.markers_written_at;
        if !records_first {
            self.send_offsets(offsets, &client.producer).map_err(|error| failure(&error, &client.producer))?;
        }
        let mut offsets_sent = Ok(());
        let written = client.write_all(records, self.limits(offsets.yields_to_quota), |producer| {
            if records_first {
                let registration_due = Instant::now() + REGISTRATION_DELAY;
                offsets_sent = self.send_offsets(offsets, producer).map_err(|error| failure(&error, producer));
                run_timers_at(registration_due, producer);
            }
        });
        // Report the root cause: when the records or the offsets fail, the other then fails in a way that looks transient.
        match (written.map_err(write_failure), offsets_sent) {
            (Ok(client), Ok(())) => self.client = Some(client),
            (Ok(_) | Err(Failure::Transient(_)), Err(failure)) | (Err(failure), _) => return Err(failure),
        }
        Ok(())
    }

    /// Commits records with no offsets. After a failure, or a lost connection, every further call fails.
    pub fn commit_records<'a>(&mut self, records: impl Iterator<Item = Outgoing<'a>>) -> Result<(), Failure> {
        // A connection that broke before this transaction cannot have held its commit.
        self.serve_events();
        let (limits, client) = (self.limits(false), self.begin()?);
        client.producer.context().inbox().connection_broke = false;
        self.client = Some(client.write_all(records, limits, |_| ()).map_err(write_failure)?);
        let outcome = self.end();
        if self.has_lost_a_connection() {
            self.client = None;
        }
        match outcome {
            Outcome::Committed => Ok(()),
            Outcome::Aborted(failure, _) | Outcome::Unknown(failure) => Err(failure),
        }
    }

    /// Writes a compressed record to the first topic, and aborts it.
    pub fn try_transaction(&mut self) -> Result<(), Failure> {
        let value = format!(r#"{{"logtriage":"check{}"}}"#, " ".repeat(256));
        let record =
            Outgoing { topic: 0, partition: 0, key: None, value: Some(value.as_bytes()), headers: Headers::default() };
        let limits = self.limits(false);
        let client = self.begin()?.write_all([record].into_iter(), limits, |_| ()).map_err(write_failure)?;
        client.producer.abort_transaction(self.timeout).map_err(|error| failure(&error, &client.producer))
    }

    fn limits(&self, yields_to_quota: bool) -> WriteLimits {
        WriteLimits { deadline: Instant::now() + self.timeout, yields_to_quota }
    }

    /// The client is put back only after a success, so any early return destroys it.
    fn begin(&mut self) -> Result<BatchProducer<Context>, Failure> {
        let client = self.client.take().ok_or_else(producer_failed)?;
        client.producer.begin_transaction().map_err(|error| failure(&error, &client.producer))?;
        client.producer.context().throttle_ms().store(0, Relaxed);
        Ok(client)
    }

    fn send_offsets(&self, transaction: &Offsets, producer: &BaseProducer<Context>) -> KafkaResult<()> {
        let offsets = commit_list(&transaction.offsets);
        let send = || producer.send_offsets_to_transaction(&offsets, &transaction.group_metadata, self.timeout);
        let (sent, woken) = self.waker.watch(producer.client(), send);
        producer.context().inbox().connection_broke |= woken;
        sent
    }

    fn end(&mut self) -> Outcome {
        let Some(client) = self.client.take() else { return Outcome::Unknown(producer_failed()) };
        let Err(CommitError { code, detail, is_retriable }) = client.commit_transaction(self.timeout) else {
            self.client = Some(client);
            return Outcome::Committed;
        };
        match failure_of(code, detail, &client.producer) {
            // It did not commit, since a repeat of a commit that had succeeded succeeds. Either it timed out, or another
            // producer with this id aborted it and has waited for its markers, after which a further abort undoes nothing.
            Failure::Fenced => Outcome::aborted(Failure::Fenced),
            Failure::Transient(cause) if is_retriable => {
                client.producer.context().inbox().connection_broke = true;
                self.client = Some(client);
                Outcome::Unknown(Failure::Unanswered(cause))
            }
            other => Outcome::Unknown(other),
        }
    }

    /// After a broken connection librdkafka sends EndTxn again, and the first could still arrive and end a later
    /// transaction (KAFKA-17754). A new producer has a new epoch, which makes the straggler harmless.
    /// Any break counts, even one between commits, since librdkafka does not log the same failure twice.
    fn has_lost_a_connection(&self) -> bool {
        self.serve_events();
        self.client.as_ref().is_none_or(|client| client.producer.context().inbox().connection_broke)
    }

    fn serve_events(&self) {
        let Some(BatchProducer { producer, .. }) = &self.client else { return };
        producer.renew_token();
        while producer.in_flight_count() > 0 {
            producer.poll(Duration::ZERO);
        }
    }
}

impl Producer for TransactionalProducer {
    type GroupMetadata = Arc<ConsumerGroupMetadata>;

    fn commit<'a>(&mut self, transaction: &Offsets, records: impl Iterator<Item = Outgoing<'a>>) -> Outcome {
        let began = Instant::now();
        let outcome = self.write(transaction, records).map_or_else(Outcome::aborted, |()| self.end());
        // The broker needs about half as long again to write the markers.
        self.markers_written_at = Instant::now() + began.elapsed() / 2;
        outcome
    }

    fn retry_commit(&mut self) -> Outcome {
        self.serve_events();
        self.end()
    }

    fn repair_markers(
        &mut self,
        _: AbortProof,
        transaction: &Offsets,
        partitions: impl Iterator<Item = (usize, i32)>,
    ) -> Result<(), Failure> {
        let filler = |(topic, partition)| Outgoing {
            topic,
            partition,
            key: None,
            value: Some(b"{}"),
            headers: Headers::default(),
        };
        let limits = self.limits(false);
        let client = self.begin()?.write_all(partitions.map(filler), limits, |_| ()).map_err(write_failure)?;
        // The group's partition joins the transaction even if the offsets are then refused as stale.
        let _ = self.send_offsets(transaction, &client.producer);
        client.producer.abort_transaction(self.timeout).map_err(|error| failure(&error, &client.producer))?;
        self.client = Some(client);
        Ok(())
    }

    fn throttle(&self) -> Option<Duration> {
        let millis = self.client.as_ref()?.producer.context().throttle_ms().load(Relaxed);
        (millis > 0).then(|| Duration::from_millis(millis.into()))
    }

    fn is_usable(&mut self) -> bool {
        !self.has_lost_a_connection()
    }
}

fn producer_failed() -> Failure {
    Failure::Transient("the producer has failed".to_owned())
}

fn failure(error: &KafkaError, producer: &BaseProducer<Context>) -> Failure {
    match error {
        KafkaError::Transaction(error) => failure_of(error.code(), error.string(), producer),
        other => failure_of(other.rdkafka_error_code().unwrap_or(Code::Unknown), other.to_string(), producer),
    }
}

/// A fatal error is the cause of any other.
fn failure_of(code: Code, detail: String, producer: &BaseProducer<Context>) -> Failure {
    let (code, detail) = producer.client().fatal_error().unwrap_or((code, detail));
    Failure::of(code, &producer.context().secrets.hide_in(&detail), "")
}

/// When one topic holds a transaction up, the records of all its topics time out or are purged.
fn write_failure(Undelivered { code, topic }: Undelivered) -> Failure {
    let detail = match code {
        Code::MessageTimedOut
        | Code::PurgeQueue
        | Code::PurgeInflight
        | Code::State
        | Code::Fatal
        | Code::QueueFull => {
            format!("cannot write the records: {code}")
        }
        _ => format!("cannot write to `{topic}`: {code}"),
    };
    Failure::of(code, &detail, &topic)
}

/// librdkafka's main thread rounds each sleep up to a whole millisecond, so any work makes its timers late. A request
/// wakes it on time, and a second `begin` is one that it refuses at once and to no effect.
fn run_timers_at(time: Instant, producer: &BaseProducer<Context>) {
    std::thread::sleep(time.saturating_duration_since(Instant::now()));
    let _ = producer.begin_transaction();
}

#[cfg(test)]
mod tests {
    use std::thread;

    use rdkafka::consumer::{BaseConsumer, Consumer};
    use rdkafka::mocking::{MockCluster, MockCoordinator};

    use super::*;
    use crate::kafka::offsets::Committed;
    use crate::kafka::partition::Partition;

    /// On a real cluster this takes a race, which librdkafka's mock can be made to lose each time.
    #[test]
    fn offsets_for_a_coordinator_that_has_left_the_cluster_are_sent_once_the_call_is_woken() {
        let cluster = MockCluster::new(2).unwrap();
        let move_group_to = |broker| cluster.coordinator(MockCoordinator::Group("g".to_owned()), broker).unwrap();
        cluster.create_topic("raw", 1, 1).unwrap();
        cluster.partition_leader("raw", 0, Some(1)).unwrap();
        cluster.coordinator(MockCoordinator::Transaction("t".to_owned()), 1).unwrap();
        move_group_to(2);
        let connection = Connection::new(cluster.bootstrap_servers().split(',').next().unwrap());
        let consumer: BaseConsumer<Context> = connection.client(&[], &[("group.id", "g")]).unwrap();
        let offsets = vec![(Partition { topic: "raw".to_owned(), index: 0 }, Committed::default())];
        let transaction = Transaction {
            offsets,
            group_metadata: Arc::new(consumer.group_metadata().unwrap()),
            yields_to_quota: false,
        };
        let waker = CoordinatorWaker::default();
        let settings = ProducerSettings {
            transactional_id: "t",
            topics: vec!["raw"],
            batch_bytes: 1_000,
            record_bytes: 1_000,
            init_timeout: Duration::from_mins(1),
            waker: waker.clone(),
        };
        let mut producer = TransactionalProducer::start(&connection, settings).unwrap();
        assert!(matches!(producer.commit(&transaction, std::iter::empty()), Outcome::Committed));

        cluster.broker_down(2).unwrap();
        move_group_to(1);
        // An answer without the broker makes the client retire its handle.
        producer.client.as_ref().unwrap().producer.client().fetch_metadata(None, Duration::from_mins(1)).unwrap();
        thread::sleep(Duration::from_secs(1));
        let commit = thread::spawn(move || producer.commit(&transaction, std::iter::empty()));
        thread::sleep(Duration::from_secs(2));
        assert!(!commit.is_finished(), "librdkafka no longer hangs here, so the waker can go");
        waker.wake_if_blocked(Instant::now());
        assert!(matches!(commit.join().unwrap(), Outcome::Committed));
    }
}
