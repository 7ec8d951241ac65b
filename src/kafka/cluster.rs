//! Questions to the cluster about topics, rights and offsets, and the making of topics.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, bail};
use futures_executor::block_on;
use rdkafka::Offset;
use rdkafka::admin::{self, AdminClient, AdminOptions, ConfigResource, ResourceSpecifier, TopicReplication};
use rdkafka::bindings::rd_kafka_AclOperation_t as Operation;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

use super::context::Context;
use super::fetch::CONSUMER_FIXED;
use super::partition::{commit_list, list_at, list_of, offset_of};
use super::{Connection, Partition, ffi};

const TIMEOUT: Duration = Duration::from_secs(10);
pub const NEW_TOPIC_PATIENCE: Duration = Duration::from_secs(3);
const REACH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct TopicInfo {
    pub name: String,
    pub partitions: i32,
    /// `None` where the topic's configuration cannot be read.
    pub max_message_bytes: Option<usize>,
    pub compacted: bool,
}

#[derive(Clone, Debug)]
pub enum TopicState {
    Present(TopicInfo),
    Missing,
    /// The principal may not even describe it, so it may or may not exist.
    Denied,
}

pub struct NewTopic<'a> {
    pub name: &'a str,
    pub partitions: i32,
    /// `None` takes the broker's default.
    pub replication: Option<i32>,
    pub max_message_bytes: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Read,
    Write,
}

/// Holding one proves that a broker has answered.
pub struct Cluster {
    /// It never joins `group`; it only reads the group's offsets.
    probe: BaseConsumer<Context>,
    admin: AdminClient<Context>,
}

impl Cluster {
    pub fn reach(connection: &Connection, group: &str) -> anyhow::Result<Self> {
        let fixed = [&CONSUMER_FIXED[..], &[("group.id", group)]].concat();
        let probe: BaseConsumer<Context> = connection.client(&[], &fixed)?;
        probe.context().inbox().quiet = true;
        let deadline = Instant::now() + REACH_TIMEOUT;
        while probe.client().fetch_cluster_id(Duration::from_millis(100)).is_none() {
            ffi::serve_events(&probe).for_each(drop);
            let trouble = probe.context().inbox().last_trouble.clone();
            let refused = matches!(trouble, Some((RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL, _)));
            if refused || Instant::now() > deadline {
                bail!(unreachable_message(connection, trouble));
            }
        }
        Ok(Self { admin: connection.client(&[], &[])?, probe })
    }

    /// A topic that was made a moment ago takes a while to reach every broker, so a missing one is asked for again.
    pub fn topic_states(&self, names: &[&str], patience: Duration) -> anyhow::Result<Vec<TopicState>> {
        let deadline = Instant::now() + patience;
        let awaited = |name: &&str| loop {
            match self.topic_state(name).map_err(|cause| anyhow!("cannot look up `{name}`: {cause}"))? {
                TopicState::Missing if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(100)),
                state => return Ok(state),
            }
        };
        names.iter().map(awaited).collect()
    }

    fn topic_state(&self, name: &str) -> anyhow::Result<TopicState> {
        let metadata = self.probe.fetch_metadata(Some(name), TIMEOUT).map_err(|error| self.explain(&error))?;
        let topic = metadata.topics().first().context("the broker's answer is empty")?;
        if topic.error().map(RDKafkaErrorCode::from) == Some(RDKafkaErrorCode::TopicAuthorizationFailed) {
            return Ok(TopicState::Denied);
        }
        if topic.partitions().is_empty() {
            return Ok(TopicState::Missing);
        }
        let config = self.config(name);
        let setting = |setting| config.as_ref()?.get(setting)?.value.as_deref();
        Ok(TopicState::Present(TopicInfo {
            name: name.to_owned(),
            partitions: topic.partitions().len() as i32,
            max_message_bytes: setting("max.message.bytes").and_then(|bytes| bytes.parse().ok()),
            compacted: setting("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
        }))
    }

    /// Topics that must exist.
    pub fn topics(&self, names: &[&str]) -> anyhow::Result<Vec<TopicInfo>> {
        self.awaited_topics(names, NEW_TOPIC_PATIENCE)
    }

    fn awaited_topics(&self, names: &[&str], patience: Duration) -> anyhow::Result<Vec<TopicInfo>> {
        let present = |(state, name)| match state {
            TopicState::Present(info) => Ok(info),
            TopicState::Missing => bail!("the topic `{name}` does not exist; `logtriage run --create-topics` makes it"),
            TopicState::Denied => bail!("the topic `{name}` may not be described; grant this principal Read on it"),
        };
        self.topic_states(names, patience)?.into_iter().zip(names).map(present).collect()
    }

    fn config(&self, name: &str) -> Option<ConfigResource> {
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
        block_on(self.admin.describe_configs([&ResourceSpecifier::Topic(name)], &options)).ok()?.pop()?.ok()
    }

    /// Makes the topic, unless another replica has just done so, and waits until it can be seen.
    pub fn create(&self, topic: &NewTopic<'_>) -> anyhow::Result<TopicInfo> {
        let limit = topic.max_message_bytes.map(|bytes| bytes.to_string());
        let replication = TopicReplication::Fixed(topic.replication.unwrap_or(-1));
        let mut request =
            admin::NewTopic::new(topic.name, topic.partitions, replication).set("cleanup.policy", "delete");
        if let Some(limit) = &limit {
            request = request.set("max.message.bytes", limit);
        }
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT));
        let results = block_on(self.admin.create_topics([&request], &options)).map_err(|error| self.explain(&error))?;
        if let Some(Err((name, code))) = results.first() {
            let remedy = match code {
                RDKafkaErrorCode::TopicAlreadyExists => None,
                RDKafkaErrorCode::InvalidReplicationFactor => Some("lower --replication to the number of brokers"),
                RDKafkaErrorCode::TopicAuthorizationFailed => Some("grant this principal Create on it"),
                _ => Some("create it with your own tools"),
            };
            remedy.map_or(Ok(()), |remedy| Err(anyhow!("cannot create the topic `{name}`: {code}; {remedy}")))?;
        }
        Ok(self.awaited_topics(&[topic.name], TIMEOUT)?.remove(0))
    }

    /// True only if the broker says so.
    pub fn lacks_right(&self, topic: &str, right: Right) -> bool {
        let needed = match right {
            Right::Read => Operation::RD_KAFKA_ACL_OPERATION_READ,
            Right::Write => Operation::RD_KAFKA_ACL_OPERATION_WRITE,
        };
        ffi::authorized_operations(self.admin.inner(), topic, TIMEOUT).is_some_and(|granted| !granted.contains(&needed))
    }

    /// Commits to a partition that cannot exist. That changes nothing, and the broker checks the group first.
    pub fn lacks_group_right(&self, topic: &str) -> bool {
        let nowhere = Partition { topic: topic.to_owned(), index: i32::MAX };
        // Without even Describe, the coordinator stays hidden and a commit would wait for it.
        match committed(&self.probe, std::slice::from_ref(&nowhere), Duration::from_secs(3)) {
            Ok(_) => self
                .probe
                .commit(&commit_list([(&nowhere, 0, "")]), CommitMode::Sync)
                .is_err_and(|error| self.is_group_denied(&error)),
            Err(error) => self.is_group_denied(&error),
        }
    }

    fn is_group_denied(&self, error: &KafkaError) -> bool {
        let mut errors = ffi::serve_events(&self.probe).chain([error.clone()]);
        errors.any(|error| error.rdkafka_error_code() == Some(RDKafkaErrorCode::GroupAuthorizationFailed))
    }

    /// The group's offsets with their notes. It waits for offsets that are part of an open transaction.
    pub fn committed(
        &self,
        partitions: &[Partition],
        patience: Duration,
    ) -> anyhow::Result<Vec<Option<(i64, String)>>> {
        committed(&self.probe, partitions, patience)
            .map_err(|error| anyhow!("cannot read the group's offsets: {}", self.explain(&error)))
    }

    pub fn earliest(&self, partitions: &[Partition]) -> anyhow::Result<Vec<i64>> {
        ffi::renew_token(self.probe.client());
        edge(&self.probe, partitions, Offset::Beginning, TIMEOUT).map_err(|error| self.explain(&error))
    }

    /// Where a `read_committed` reader would stop now.
    pub fn committed_ends(&self, partitions: &[Partition]) -> anyhow::Result<Vec<i64>> {
        edge(&self.probe, partitions, Offset::End, TIMEOUT).map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &KafkaError) -> anyhow::Error {
        if self.is_group_denied(error) {
            return anyhow!("access is denied; grant this principal Read on the group");
        }
        match &self.probe.context().inbox().last_trouble {
            Some((_, trouble)) => anyhow!("{error}, after this: {trouble}; check the brokers' advertised.listeners"),
            None => anyhow!("{error}"),
        }
    }
}

fn unreachable_message(connection: &Connection, trouble: Option<(RDKafkaErrorCode, String)>) -> String {
    let remedy = match trouble {
        Some((RDKafkaErrorCode::Authentication, _)) => "check sasl.mechanism and the credentials in -F or -X",
        Some((RDKafkaErrorCode::SSL, _)) => "check ssl.ca.location and the other ssl.* properties in -F or -X",
        _ => "check --brokers, and that security.protocol in -F or -X matches the listener",
    };
    let cause = trouble.map_or_else(|| "no broker answered".to_owned(), |(_, reason)| reason);
    format!("cannot reach Kafka at {}: {cause}; {remedy}", connection.brokers())
}

pub fn committed(
    consumer: &BaseConsumer<Context>,
    partitions: &[Partition],
    timeout: Duration,
) -> KafkaResult<Vec<Option<(i64, String)>>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let list = consumer.committed_offsets(list_of(partitions), timeout)?;
    in_order(partitions, &list, |element| offset_of(element).map(|offset| (offset, element.metadata().to_owned())))
}

/// The first or last offset of each partition.
pub fn edge(
    consumer: &BaseConsumer<Context>,
    partitions: &[Partition],
    edge: Offset,
    timeout: Duration,
) -> KafkaResult<Vec<i64>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let list = consumer.offsets_for_times(list_at(partitions.iter().map(|partition| (partition, edge))), timeout)?;
    let unanswered = KafkaError::OffsetFetch(RDKafkaErrorCode::LeaderNotAvailable);
    in_order(partitions, &list, offset_of)?.into_iter().collect::<Option<_>>().ok_or(unanswered)
}

/// librdkafka sorts the lists that it is given, and reports each partition's error in its element.
fn in_order<T>(
    partitions: &[Partition],
    list: &rdkafka::TopicPartitionList,
    read: impl Fn(&rdkafka::topic_partition_list::TopicPartitionListElem<'_>) -> Option<T>,
) -> KafkaResult<Vec<Option<T>>> {
    let mut answers = HashMap::new();
    for element in list.elements() {
        element.error()?;
        answers.insert(Partition::of(&element), read(&element));
    }
    Ok(partitions.iter().map(|partition| answers.remove(partition).flatten()).collect())
}
