//! Every transaction call goes through here.

use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{BaseProducer, Producer};

use super::context::Context;
use super::failure::{Failure, judge, judge_call};
use super::ffi::{BatchProducer, Outgoing, renew_token};
use super::partition::commit_list;
use super::{Connection, Partition};
use crate::record::Headers;

/// A crashed replica's open transaction holds up readers for this long, plus the broker's sweep of up to 10 s.
const TRANSACTION_TIMEOUT_MS: u64 = 8_000;
/// librdkafka waits this long after a partition's first record before it adds the partition to the transaction.
const REGISTRATION_DELAY: Duration = Duration::from_millis(1);

/// Input offsets, and the group generation under which their records were read.
pub struct Transaction {
    offsets: TopicPartitionList,
    ownership: ConsumerGroupMetadata,
}

impl Transaction {
    pub fn new<'a>(
        offsets: impl IntoIterator<Item = (&'a Partition, i64, &'a str)>,
        ownership: ConsumerGroupMetadata,
    ) -> Self {
        Self { offsets: commit_list(offsets), ownership }
    }

    fn send_offsets(&self, producer: &BaseProducer<Context>, timeout: Duration) -> KafkaResult<()> {
        producer.send_offsets_to_transaction(&self.offsets, &self.ownership, timeout)
    }
}

/// The producer comes back only if it is safe to use again; otherwise the next one settles what it left open.
type Attempt = (Option<TransactionalProducer>, Result<(), Failure>);

/// Holding one proves that earlier producers with its id are fenced, and that their transactions are settled.
pub struct TransactionalProducer {
    inner: BatchProducer,
    timeout: Duration,
    /// When Kafka should have finished the last transaction, which it does only after it has answered.
    settled_at: Instant,
}

impl TransactionalProducer {
    /// No request will be larger than `batch_bytes`, unless it is one record, of at most `record_bytes`.
    pub fn start<'a>(
        connection: &Connection,
        id: &str,
        topics: impl Iterator<Item = &'a str>,
        (batch_bytes, record_bytes): (usize, usize),
        patience: Duration,
    ) -> Result<Self, Failure> {
        let given = |name| connection.get(name).and_then(|value| value.parse::<u64>().ok());
        let timeout_ms = given("transaction.timeout.ms").unwrap_or(TRANSACTION_TIMEOUT_MS);
        let batch_bytes = given("batch.size").unwrap_or(1_000_000).min(batch_bytes as u64).max(1);
        let defaults = [
            ("transaction.timeout.ms", &*timeout_ms.to_string()),
            ("compression.type", "lz4"),
            // Full batches leave at once, and the flush sends the rest.
            ("linger.ms", &*(timeout_ms / 2).min(1000).to_string()),
            // Each request reserves room for this many, however few it takes.
            ("batch.num.messages", "4000"),
            // The batch that is being written bounds the queue.
            ("queue.buffering.max.messages", "0"),
            // Kafka answers a commit before it has finished it, and tells the next transaction to come back.
            ("retry.backoff.ms", "1"),
            ("retry.backoff.max.ms", "100"),
        ];
        let fixed = [
            ("transactional.id", id),
            ("delivery.report.only.error", "true"),
            // `unless_resent` learns of broken connections from the log.
            ("log.connection.close", "true"),
            ("batch.size", &*batch_bytes.to_string()),
            ("message.max.bytes", &*(record_bytes + 1000).min(1_000_000_000).to_string()),
        ];
        let producer: BaseProducer<Context> =
            connection.client(&defaults, &fixed).map_err(|error| Failure::Fatal(error.to_string()))?;
        let inner = BatchProducer::new(producer, topics)
            .ok_or_else(|| Failure::Fatal("cannot open the topics; check -F and -X".to_owned()))?;
        inner.producer.init_transactions(patience).map_err(|error| judge_call(&error, &inner.producer))?;
        Ok(Self { inner, timeout: Duration::from_millis(timeout_ms), settled_at: Instant::now() })
    }

    /// A commit or an abort that has neither returned nor asked whether to go on after this long is stuck.
    pub fn longest_silence(&self) -> Duration {
        self.timeout * 3
    }

    /// Commits the records and the offsets together. A commit that gets no answer is asked for again while
    /// `keep_asking` agrees.
    pub fn commit<'a>(
        self,
        transaction: &Transaction,
        records: impl Iterator<Item = Outgoing<'a>>,
        keep_asking: impl FnMut(&Failure) -> bool,
    ) -> Attempt {
        let began = Instant::now();
        let (producer, result) = match self.write(transaction, records) {
            (Some(producer), Ok(())) => producer.end(keep_asking),
            failed => failed,
        };
        // Finishing takes two writes, where the transaction took five or more.
        let settled_at = Instant::now() + began.elapsed() / 2;
        (producer.map(|producer| Self { settled_at, ..producer }), result)
    }

    /// Opens the transaction, and writes the offsets and the records.
    ///
    /// It is quickest to queue the records first, and send the offsets during the [`REGISTRATION_DELAY`]. But while
    /// Kafka is finishing the last transaction it refuses the next, and only the offsets are retried promptly then;
    /// the records would wait a fixed 20 ms.
    fn write<'a>(self, transaction: &Transaction, records: impl Iterator<Item = Outgoing<'a>>) -> Attempt {
        let Self { inner, timeout, settled_at } = self;
        let records_first = Instant::now() + REGISTRATION_DELAY >= settled_at;
        let mut opened = inner.producer.begin_transaction();
        if !records_first {
            opened = opened.and_then(|()| transaction.send_offsets(&inner.producer, timeout));
        }
        if let Err(error) = opened {
            return Self { inner, timeout, settled_at }.abort(&error);
        }
        let mut offsets_sent = Ok(());
        let written = inner.write_all(records, Instant::now() + timeout, |producer| {
            if records_first {
                let registration_due = Instant::now() + REGISTRATION_DELAY;
                offsets_sent =
                    transaction.send_offsets(producer, timeout).map_err(|error| judge_call(&error, producer));
                run_timers_at(registration_due, producer);
            }
        });
        let written =
            written.map_err(|(code, topic)| judge(code, &format!("cannot write to `{topic}`: {code}"), &topic));
        // Either failure causes the other, and a secondary one looks transient.
        match (written, offsets_sent) {
            (Ok(inner), Ok(())) => (Some(Self { inner, timeout, settled_at }), Ok(())),
            (Ok(_) | Err(Failure::Transient(_)), Err(failure)) | (Err(failure), _) => (None, Err(failure)),
        }
    }

    fn abort(self, cause: &KafkaError) -> Attempt {
        let failure = judge_call(cause, &self.inner.producer);
        let abortable = matches!(cause, KafkaError::Transaction(error) if error.txn_requires_abort());
        let aborted = abortable && self.inner.producer.abort_transaction(self.timeout).is_ok();
        (self.unless_resent().filter(|_| aborted), Err(failure))
    }

    /// Only this producer can learn how its commit ended, and [`Self::abort_again`] is safe only after an abort.
    fn end(self, mut keep_asking: impl FnMut(&Failure) -> bool) -> Attempt {
        let mut asked_again = false;
        while let Err(error) = self.inner.producer.commit_transaction(self.timeout) {
            let unanswered = matches!(&error, KafkaError::Transaction(error) if error.is_retriable());
            let failure = match judge_call(&error, &self.inner.producer) {
                Failure::Transient(cause) => Failure::InDoubt(cause),
                // Or a successor has fenced this producer, and then a further abort does no harm.
                Failure::Fenced if asked_again || self.has_lost_a_connection() => {
                    Failure::Transient("the producer was fenced while its broker was away".to_owned())
                }
                other => other,
            };
            if !(unanswered && keep_asking(&failure)) {
                return (None, Err(failure));
            }
            self.serve_events();
            asked_again = true;
        }
        (self.unless_resent().filter(|_| !asked_again), Ok(()))
    }

    /// Writes abort markers to the group's offsets and to these partitions, by aborting a transaction that has them.
    ///
    /// A broker that aborts a timed-out transaction while it starts up can leave out the markers. The offsets then stay
    /// unreadable for ever, and the next commit would take the old records in.
    pub fn abort_again(self, transaction: &Transaction, places: impl Iterator<Item = (usize, i32)>) -> Option<Self> {
        let Self { inner, timeout, .. } = self;
        let filler = |(topic, partition)| Outgoing {
            topic,
            partition,
            key: None,
            value: Some(b"{}"),
            headers: Headers::default(),
        };
        inner.producer.begin_transaction().ok()?;
        let inner = inner.write_all(places.map(filler), Instant::now() + timeout, |_| ()).ok()?;
        // The group's partition joins the transaction even if the offsets are then refused as stale.
        let _ = transaction.send_offsets(&inner.producer, timeout);
        inner.producer.abort_transaction(timeout).ok()?;
        Self { inner, timeout, settled_at: Instant::now() }.unless_resent()
    }

    /// After a broken connection librdkafka sends EndTxn again, and the first could still arrive and end a later
    /// transaction (KAFKA-17754). A new producer has a new epoch, which makes the straggler harmless.
    /// Any break counts, even one between commits, since librdkafka does not log the same failure twice.
    fn unless_resent(self) -> Option<Self> {
        (!self.has_lost_a_connection()).then_some(self)
    }

    fn has_lost_a_connection(&self) -> bool {
        self.serve_events();
        self.inner.producer.context().inbox().connection_broke
    }

    /// Logs and errors queue up until this is called.
    pub fn serve_events(&self) {
        renew_token(self.inner.producer.client());
        while self.inner.producer.in_flight_count() > 0 {
            self.inner.producer.poll(Duration::ZERO);
        }
    }
}

/// librdkafka's main thread rounds each sleep up to a whole millisecond, so any work makes its timers late. A request
/// wakes it on time, and a second `begin` is one that it refuses at once and to no effect.
fn run_timers_at(time: Instant, producer: &BaseProducer<Context>) {
    std::thread::sleep(time.saturating_duration_since(Instant::now()));
    let _ = producer.begin_transaction();
}
