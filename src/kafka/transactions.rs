//! Every transaction call goes through here, and every error leaves as one of a few outcomes.

use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, Producer};

use super::context::Context;
use super::ffi::{BatchProducer, Outgoing, renew_token};
use super::partition::commit_list;
use super::{Connection, Partition};
use crate::record::Headers;

/// A crashed replica's open transaction holds up readers for this long, plus the broker's sweep of up to 10 s.
const TRANSACTION_TIMEOUT_MS: u64 = 8_000;

/// Why a transaction is not known to have committed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The group has moved on, or a broker was away. The transaction did not commit, and never will.
    #[error("{0}")]
    Transient(String),
    /// The commit was asked for, and only the group's offsets can tell what came of it.
    #[error("{0}")]
    InDoubt(String),
    /// The transaction timed out, or another producer has this id.
    #[error("the producer was fenced")]
    Fenced,
    #[error("the topic `{topic}` refused a record or batch for its size")]
    TooLarge { topic: String },
    /// Only a person can help. The text says how.
    #[error("{0}")]
    Fatal(String),
}

/// What an error means for the router.
fn judge(code: Code, detail: &str, topic: &str) -> Failure {
    let fatal = |remedy: &str| Failure::Fatal(format!("{detail}; {remedy}"));
    match code {
        Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch => Failure::Fenced,
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => Failure::TooLarge { topic: topic.to_owned() },
        Code::TransactionalIdAuthorizationFailed => {
            fatal("grant this principal Write on transactional ids with the prefix `<group>-`")
        }
        Code::TopicAuthorizationFailed => {
            fatal("grant this principal Write on the lanes and the dead letters, and Read on the input")
        }
        Code::InvalidRecord => fatal("check that the topic is not compacted, and that the broker validates no schema"),
        Code::GroupAuthorizationFailed => fatal("grant this principal Read on the group"),
        Code::InvalidTransactionTimeout => {
            fatal("set transaction.timeout.ms below the broker's transaction.max.timeout.ms")
        }
        Code::UnsupportedFeature | Code::UnsupportedForMessageFormat => fatal("logtriage needs Kafka 2.5 or later"),
        _ => Failure::Transient(detail.to_owned()),
    }
}

fn judge_call(error: &KafkaError, producer: &BaseProducer<Context>) -> Failure {
    let (code, detail) = match (producer.client().fatal_error(), error) {
        (Some(fatal), _) => fatal,
        (None, KafkaError::Transaction(error)) => (error.code(), error.string()),
        (None, other) => (other.rdkafka_error_code().unwrap_or(Code::Unknown), other.to_string()),
    };
    judge(code, &producer.context().secrets.hide_in(&detail), "")
}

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
}

/// Holding one proves that earlier producers with its id are fenced, and that their transactions are settled.
pub struct TransactionalProducer {
    inner: BatchProducer,
    timeout: Duration,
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
        Ok(Self { inner, timeout: Duration::from_millis(timeout_ms) })
    }

    /// Commits the records and the offsets together. The producer comes back only if it is safe to use again;
    /// otherwise the next [`Self::start`] settles what it left open.
    ///
    /// A commit that gets no answer is asked for again while `keep_asking` agrees.
    pub fn commit<'a>(
        self,
        transaction: &Transaction,
        records: impl Iterator<Item = Outgoing<'a>>,
        keep_asking: impl FnMut(&Failure) -> bool,
    ) -> (Option<Self>, Result<(), Failure>) {
        let Self { inner, timeout } = self;
        // Offsets go first: that request backs off by `retry.backoff.ms`, where one for records waits a fixed 20 ms.
        let opened = (inner.producer.begin_transaction()).and_then(|()| {
            inner.producer.send_offsets_to_transaction(&transaction.offsets, &transaction.ownership, timeout)
        });
        if let Err(error) = opened {
            let failure = judge_call(&error, &inner.producer);
            let abortable = matches!(&error, KafkaError::Transaction(error) if error.txn_requires_abort());
            let aborted = abortable && inner.producer.abort_transaction(timeout).is_ok();
            return (Self { inner, timeout }.unless_resent().filter(|_| aborted), Err(failure));
        }
        match inner.write_all(records, Instant::now() + timeout) {
            Ok(inner) => Self { inner, timeout }.end(keep_asking),
            Err((code, topic)) => (None, Err(judge(code, &format!("cannot write to `{topic}`: {code}"), &topic))),
        }
    }

    /// Only this producer can learn how its commit ended, and [`Self::abort_again`] is safe only after an abort.
    fn end(self, mut keep_asking: impl FnMut(&Failure) -> bool) -> (Option<Self>, Result<(), Failure>) {
        let mut asked_again = false;
        while let Err(error) = self.inner.producer.commit_transaction(self.timeout) {
            let unanswered = matches!(&error, KafkaError::Transaction(error) if error.is_retriable());
            let failure = match judge_call(&error, &self.inner.producer) {
                Failure::Transient(cause) => Failure::InDoubt(cause),
                Failure::Fenced if asked_again || self.has_lost_a_connection() => {
                    Failure::Transient("it timed out while its broker was away".to_owned())
                }
                other => other,
            };
            if !(unanswered && keep_asking(&failure)) {
                return (None, Err(failure));
            }
            asked_again = true;
        }
        (self.unless_resent().filter(|_| !asked_again), Ok(()))
    }

    /// Writes abort markers to the group's offsets and to these partitions, by aborting a transaction that has them.
    ///
    /// A broker that aborts a timed-out transaction while it starts up can leave out the markers. The offsets then stay
    /// unreadable for ever, and the next commit would take the old records in.
    pub fn abort_again(self, transaction: &Transaction, places: impl Iterator<Item = (usize, i32)>) -> Option<Self> {
        let Self { inner, timeout } = self;
        let filler = |(topic, partition)| Outgoing {
            topic,
            partition,
            key: None,
            value: Some(b"{}"),
            headers: Headers::default(),
        };
        inner.producer.begin_transaction().ok()?;
        let inner = inner.write_all(places.map(filler), Instant::now() + timeout).ok()?;
        // The group's partition joins the transaction even if the offsets are then refused as stale.
        let _ = inner.producer.send_offsets_to_transaction(&transaction.offsets, &transaction.ownership, timeout);
        inner.producer.abort_transaction(timeout).ok()?;
        Self { inner, timeout }.unless_resent()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_person_must_mend_is_fatal() {
        for code in [
            Code::IllegalGeneration,
            Code::UnknownMemberId,
            Code::FencedInstanceId,
            Code::MessageTimedOut,
            Code::Conflict,
            Code::Fatal,
        ] {
            assert_eq!(judge(code, "why", ""), Failure::Transient("why".to_owned()), "{code}");
        }
        for code in [Code::Fenced, Code::InvalidProducerEpoch] {
            assert_eq!(judge(code, "why", ""), Failure::Fenced, "{code}");
        }
        for code in
            [Code::TopicAuthorizationFailed, Code::GroupAuthorizationFailed, Code::TransactionalIdAuthorizationFailed]
        {
            assert!(matches!(judge(code, "why", ""), Failure::Fatal(text) if text.starts_with("why; grant")), "{code}");
        }
        assert_eq!(judge(Code::MessageSizeTooLarge, "why", "low"), Failure::TooLarge { topic: "low".to_owned() });
    }
}
