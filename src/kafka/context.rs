//! Receives librdkafka's callbacks. It logs or stores them; acting on them is left to the client's owner.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rdkafka::admin::AdminClient;
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Message, TopicPartitionList};
use tracing::{debug, info, warn};

use super::ffi::{self, DeliveryReports, MaybeReceipt, Undelivered};
use super::partition::Partition;
use super::receipt::Place;
use super::tokens::Tokens;
use crate::secrets::Secrets;

/// The id of a topic that the client has not heard of yet.
const NO_TOPIC_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

pub enum Rebalance {
    Assign(Vec<Partition>),
    Revoke(Vec<Partition>),
}

pub struct Context {
    pub secrets: Secrets,
    tokens: Option<Arc<Tokens>>,
    /// Tells which token the client has.
    token_expires_ms: AtomicI64,
    /// Whether the operator has asked for debug lines.
    shows_debug: bool,
    throttle_ms: AtomicU32,
    inbox: Mutex<Inbox>,
}

#[derive(Default)]
pub struct Inbox {
    /// While set, trouble is only stored, for the one message that reports it.
    pub quiet: bool,
    /// The last reason that a connection failed, which explains a time-out better than the time-out does.
    pub last_trouble: Option<(RDKafkaErrorCode, String)>,
    pub connection_broke: bool,
    pub all_brokers_down: bool,
    /// The first record that was not delivered.
    pub undelivered: Option<Undelivered>,
    /// Topics whose id has changed.
    pub recreated_topics: Vec<String>,
    pub commit_failed: bool,
    /// librdkafka waits until the owner has answered each.
    pub rebalances: VecDeque<Rebalance>,
    /// While set, rebalances are answered at once by giving everything up.
    pub closing: bool,
}

impl Context {
    pub fn new(secrets: Secrets, tokens: Option<Arc<Tokens>>, shows_debug: bool) -> Self {
        Self {
            secrets,
            tokens,
            token_expires_ms: AtomicI64::new(0),
            shows_debug,
            throttle_ms: 0.into(),
            inbox: Mutex::default(),
        }
    }

    pub fn commit_failed(&self, error: &KafkaError) {
        warn!("progress was not saved, so a restart now would repeat records: {error}");
        self.inbox().commit_failed = true;
    }

    pub fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Any of the crate's client types.
pub trait KafkaClient: FromClientConfigAndContext<Context> {
    fn core(&self) -> &Client<Context>;

    /// Does nothing unless there is a newer OAUTHBEARER token than the client has. Call it every few seconds at least.
    #[inline]
    fn renew_token(&self) {
        let context = self.core().context();
        if let Some(token) = context.tokens.as_ref().map(|tokens| tokens.current())
            && context.token_expires_ms.swap(token.expires_ms, Relaxed) != token.expires_ms
        {
            ffi::set_token(self.core(), &token);
        }
    }
}

impl KafkaClient for BaseConsumer<Context> {
    fn core(&self) -> &Client<Context> {
        self.client()
    }
}

impl KafkaClient for BaseProducer<Context> {
    fn core(&self) -> &Client<Context> {
        self.client()
    }
}

impl KafkaClient for ThreadedProducer<Context> {
    fn core(&self) -> &Client<Context> {
        self.client()
    }
}

impl KafkaClient for AdminClient<Context> {
    fn core(&self) -> &Client<Context> {
        self.inner()
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        let mut inbox = self.inbox();
        if matches!(level, RDKafkaLogLevel::Debug) {
            inbox.recreated_topics.extend(recreated_topic(message).map(str::to_owned));
            if !self.shows_debug {
                return;
            }
        } else {
            // An address that refuses connections, as `localhost` over IPv6 often does, was sent no request.
            inbox.connection_broke |= matches!(facility, "FAIL" | "REQTMOUT") && !message.contains("in state CONNECT");
        }
        let message = self.secrets.hide_in(message);
        match level {
            RDKafkaLogLevel::Debug => info!(target: "librdkafka", facility, "{message}"),
            // One set of properties serves consumers and producers; the others are retries, or come as errors too.
            _ if inbox.quiet || matches!(facility, "CONFWARN" | "FAIL" | "FATAL" | "GETPID" | "TERMINATE") => {
                debug!(target: "librdkafka", facility, "{message}");
            }
            RDKafkaLogLevel::Info | RDKafkaLogLevel::Notice => debug!(target: "librdkafka", facility, "{message}"),
            _ => warn!(target: "librdkafka", facility, "{message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let (code, reason) =
            (error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown), self.secrets.hide_in(reason));
        let mut inbox = self.inbox();
        if code == RDKafkaErrorCode::AllBrokersDown {
            inbox.all_brokers_down = true;
            return;
        }
        if !inbox.quiet && code != RDKafkaErrorCode::Fatal {
            warn!(target: "librdkafka", "{reason}");
        }
        inbox.last_trouble = Some((code, reason));
    }
}

/// librdkafka notices a topic's new id, says so in a debug line, and goes on fetching at the old offsets.
fn recreated_topic(line: &str) -> Option<&str> {
    let (start, ids) = line.split_once(" changed id from ")?;
    start.rsplit(' ').next().filter(|_| !ids.contains(NO_TOPIC_ID))
}

impl ConsumerContext for Context {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let assigned = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let partitions = list.elements().iter().map(Partition::of).collect();
        let rebalance = if assigned { Rebalance::Assign(partitions) } else { Rebalance::Revoke(partitions) };
        let mut inbox = self.inbox();
        if !inbox.closing {
            return inbox.rebalances.push_back(rebalance);
        }
        drop(inbox);
        give_up(consumer, &rebalance);
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        if let Err(error) = result {
            self.commit_failed(&error);
        }
    }
}

/// Answers a rebalance without taking anything on.
pub fn give_up(consumer: &BaseConsumer<Context>, rebalance: &Rebalance) {
    let answered = match (consumer.rebalance_protocol(), rebalance) {
        (RebalanceProtocol::Cooperative, Rebalance::Assign(_)) => {
            consumer.incremental_assign(&TopicPartitionList::new())
        }
        // The group may revoke partitions that were never taken on. Naming those fails, and the close then hangs.
        (RebalanceProtocol::Cooperative, Rebalance::Revoke(_)) => {
            consumer.assignment().and_then(|held| consumer.incremental_unassign(&held))
        }
        (_, Rebalance::Assign(_)) => consumer.assign(&TopicPartitionList::new()),
        (_, Rebalance::Revoke(_)) => consumer.unassign(),
    };
    if let Err(error) = answered {
        debug!("a rebalance could not be answered while closing: {error}");
    }
}

/// A transactional producer's records carry a null opaque, which is `None`.
impl ProducerContext for Context {
    type DeliveryOpaque = MaybeReceipt;

    fn delivery(&self, result: &DeliveryResult<'_>, receipt: Self::DeliveryOpaque) {
        let (error, message) = match result {
            Ok(stored) => {
                let place = Place { partition: stored.partition(), offset: stored.offset() };
                return receipt.0.iter().for_each(|receipt| receipt.stored(place));
            }
            Err(failure) => failure,
        };
        let code = error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Unknown);
        self.inbox().undelivered.get_or_insert_with(|| Undelivered { code, topic: message.topic().to_owned() });
        receipt.0.iter().for_each(|receipt| receipt.fail(code));
    }
}

impl DeliveryReports for Context {
    fn take_undelivered(&self) -> Option<Undelivered> {
        self.inbox().undelivered.take()
    }

    fn throttle_ms(&self) -> &AtomicU32 {
        &self.throttle_ms
    }
}
