//! Questions to the cluster about topics, rights and offsets, and the making of topics.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, bail};
use futures_executor::block_on;
use rdkafka::Offset;
use rdkafka::admin::{self, AdminClient, AdminOptions, ResourceSpecifier, TopicReplication};
use rdkafka::bindings::rd_kafka_AclOperation_t as Operation;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::connection::Connection;
use super::context::{Context, KafkaClient};
use super::fetcher::CONSUMER_FIXED;
use super::ffi::{self, GroupMember};
use super::offsets::{Committed, commit_list, committed, offsets_at, watermarks};
use super::partition::{Partition, Ranges};
use super::topic::{NewTopic, TopicConfig, TopicInfo, TopicState};

const TIMEOUT: Duration = Duration::from_secs(10);
pub const NEW_TOPIC_TIMEOUT: Duration = Duration::from_secs(3);
const OFFSET_TIMEOUT: Duration = Duration::from_secs(30);
const REACH_TIMEOUT: Duration = Duration::from_secs(5);

/// Kafka did not answer. Unlike a refusal, this may pass by itself.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Read,
    Write,
}

/// The shape of a topic.
#[derive(Clone, Copy)]
pub struct Layout {
    pub partitions: i32,
    /// Of the partition that has the fewest replicas.
    pub replication: usize,
    /// Of the partition that has the fewest replicas in sync. One without a leader has none.
    pub in_sync: usize,
}

pub struct Cluster {
    connection: Connection,
    /// It never joins `group`; it only reads the group's offsets.
    probe: BaseConsumer<Context>,
    admin: OnceLock<AdminClient<Context>>,
    /// librdkafka reports this once, among the events.
    group_denied: AtomicBool,
}

impl Cluster {
    /// For a cluster that has been reached before. It waits for nothing.
    pub fn connect(connection: &Connection, group: &str) -> anyhow::Result<Self> {
        Self::with(connection, &[("group.id", group)])
    }

    /// The same, but its offsets are the last that were committed, and it never waits for an open transaction.
    pub fn glance(connection: &Connection, group: &str) -> anyhow::Result<Self> {
        Self::with(connection, &[("group.id", group), ("isolation.level", "read_uncommitted")])
    }

    fn with(connection: &Connection, fixed: &[(&str, &str)]) -> anyhow::Result<Self> {
        let probe: BaseConsumer<Context> = connection.client(&[], &[&CONSUMER_FIXED[..], fixed].concat())?;
        probe.context().inbox().quiet = true;
        Ok(Self { connection: connection.clone(), probe, admin: OnceLock::new(), group_denied: false.into() })
    }

    /// Waits until a broker has answered.
    pub fn reach(connection: &Connection, group: &str) -> anyhow::Result<Self> {
        let cluster = Self::connect(connection, group)?;
        let probe = &cluster.probe;
        let deadline = Instant::now() + REACH_TIMEOUT;
        while probe.client().fetch_cluster_id(Duration::from_millis(100)).is_none() {
            ffi::serve_events(probe).for_each(drop);
            let trouble = probe.context().inbox().last_trouble.clone();
            if matches!(trouble, Some((RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL, _))) {
                bail!(unreachable_message(connection, trouble));
            } else if Instant::now() > deadline {
                bail!(Unavailable(unreachable_message(connection, trouble)));
            }
        }
        Ok(cluster)
    }

    /// Ends the admin client's threads and connections, for a cluster that is kept. They come back on demand.
    pub fn without_admin(self) -> Self {
        Self { admin: OnceLock::new(), ..self }
    }

    fn probe(&self) -> &BaseConsumer<Context> {
        self.probe.renew_token();
        &self.probe
    }

    fn admin(&self) -> anyhow::Result<&AdminClient<Context>> {
        let admin = match self.admin.get() {
            Some(admin) => admin,
            None => self.connection.client(&[], &[]).map(|admin| self.admin.get_or_init(|| admin))?,
        };
        admin.renew_token();
        Ok(admin)
    }

    /// Counts those that are up. `topic` is any name, which spares the broker a list of all.
    pub fn brokers(&self, topic: &str) -> anyhow::Result<usize> {
        Ok(self.probe().fetch_metadata(Some(topic), TIMEOUT).map_err(|error| self.explain(&error))?.brokers().len())
    }

    pub fn layout(&self, name: &str) -> anyhow::Result<TopicState<Layout>> {
        self.serve_events();
        let metadata = self.probe().fetch_metadata(Some(name), TIMEOUT).map_err(|error| self.explain(&error))?;
        let topic = metadata.topics().first().context("the broker's answer is empty")?;
        let replication = topic.partitions().iter().map(|partition| partition.replicas().len()).min();
        Ok(match (topic.error().map(RDKafkaErrorCode::from), replication) {
            (Some(RDKafkaErrorCode::TopicAuthorizationFailed), _) => TopicState::Denied,
            (_, None) => TopicState::Missing,
            (_, Some(replication)) => {
                let in_sync = topic.partitions().iter().map(|it| if it.leader() < 0 { 0 } else { it.isr().len() });
                let (partitions, in_sync) = (in_sync.len() as i32, in_sync.min().unwrap_or_default());
                TopicState::Present(Layout { partitions, replication, in_sync })
            }
        })
    }

    /// A topic that was made a moment ago takes a while to reach every broker, so a missing one is asked for again.
    pub fn topic_states(&self, names: &[&str], timeout: Duration) -> anyhow::Result<Vec<TopicState>> {
        let deadline = Instant::now() + timeout;
        let awaited = |name: &&str| loop {
            match self.layout(name).with_context(|| format!("cannot look up `{name}`"))? {
                TopicState::Missing if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(100)),
                TopicState::Missing => return Ok(TopicState::Missing),
                TopicState::Denied => return Ok(TopicState::Denied),
                TopicState::Present(Layout { partitions, replication, .. }) => {
                    let config = self.config(name).with_context(|| format!("cannot read the settings of `{name}`"))?;
                    return Ok(TopicState::Present(TopicInfo {
                        name: (*name).to_owned(),
                        partitions,
                        replication,
                        config,
                    }));
                }
            }
        };
        names.iter().map(awaited).collect()
    }

    /// Topics that must exist.
    pub fn topics(&self, names: &[&str]) -> anyhow::Result<Vec<TopicInfo>> {
        self.awaited_topics(names, NEW_TOPIC_TIMEOUT)
    }

    fn awaited_topics(&self, names: &[&str], timeout: Duration) -> anyhow::Result<Vec<TopicInfo>> {
        let present = |(state, name)| match state {
            TopicState::Present(info) => Ok(info),
            TopicState::Missing => bail!("the topic `{name}` does not exist; `logtriage run --create-topics` makes it"),
            TopicState::Denied => bail!("the topic `{name}` may not be described; grant this principal Read on it"),
        };
        self.topic_states(names, timeout)?.into_iter().zip(names).map(present).collect()
    }

    /// The outer error is Kafka's silence, and the inner one its refusal.
    pub fn config(&self, name: &str) -> anyhow::Result<Result<TopicConfig, String>> {
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
        let described = block_on(self.admin()?.describe_configs([&ResourceSpecifier::Topic(name)], &options));
        let resource = match described {
            Ok(mut resources) => resources.pop().and_then(Result::ok),
            Err(error) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::UnsupportedFeature) => None,
            Err(error) => return Err(self.explain(&error)),
        };
        let setting = |setting| resource.as_ref()?.get(setting)?.value.as_deref();
        let number = |name| setting(name)?.parse().ok();
        // The crate drops a resource's error, so the rights have to tell why an answer is empty.
        Ok(match number("max.message.bytes") {
            Some(max_message_bytes) => Ok(TopicConfig {
                max_message_bytes,
                min_insync_replicas: number("min.insync.replicas").unwrap_or(1),
                compacted: setting("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
            }),
            None if self.lacks(name, Operation::RD_KAFKA_ACL_OPERATION_DESCRIBE_CONFIGS) => {
                Err("grant this principal DescribeConfigs on it".to_owned())
            }
            None => Err("the cluster does not give them".to_owned()),
        })
    }

    /// Makes the topic, unless another replica has just done so, and waits until it can be seen.
    pub fn create(&self, topic: &NewTopic<'_>) -> anyhow::Result<TopicInfo> {
        let settings =
            [("max.message.bytes", topic.max_message_bytes), ("min.insync.replicas", topic.min_insync_replicas)];
        let settings: Vec<_> = settings.iter().filter_map(|&(name, value)| Some((name, value?.to_string()))).collect();
        let replication = TopicReplication::Fixed(topic.replication.unwrap_or(-1));
        let request = admin::NewTopic::new(topic.name, topic.partitions, replication).set("cleanup.policy", "delete");
        let request = settings.iter().fold(request, |request, (name, value)| request.set(name, value));
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT));
        let results =
            block_on(self.admin()?.create_topics([&request], &options)).map_err(|error| self.explain(&error))?;
        if let Some(Err((name, code))) = results.first() {
            let remedy = match code {
                RDKafkaErrorCode::TopicAlreadyExists => None,
                // Managed clusters cap the size of a record, often at just what the input has.
                RDKafkaErrorCode::InvalidConfig | RDKafkaErrorCode::PolicyViolation
                    if topic.max_message_bytes.is_some() =>
                {
                    return self.create(&NewTopic { max_message_bytes: None, ..*topic });
                }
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
        match right {
            Right::Read => self.lacks(topic, Operation::RD_KAFKA_ACL_OPERATION_READ),
            Right::Write => self.lacks(topic, Operation::RD_KAFKA_ACL_OPERATION_WRITE),
        }
    }

    fn lacks(&self, topic: &str, needed: Operation) -> bool {
        let granted = self.admin().ok().and_then(|admin| ffi::authorized_operations(admin.inner(), topic, TIMEOUT));
        granted.is_some_and(|granted| !granted.contains(&needed))
    }

    /// Commits to a partition that cannot exist. That changes nothing, and the broker checks the group first.
    pub fn lacks_group_right(&self, topic: &str) -> bool {
        let nowhere = Partition { topic: topic.to_owned(), index: i32::MAX };
        // Without even Describe, the coordinator stays hidden and a commit would wait for it.
        match committed(&self.probe, std::slice::from_ref(&nowhere), Duration::from_secs(3)) {
            Ok(_) => self
                .probe
                .commit(&commit_list(&[(nowhere, Committed::default())]), CommitMode::Sync)
                .is_err_and(|error| self.is_group_denied(&error)),
            Err(error) => self.is_group_denied(&error),
        }
    }

    fn serve_events(&self) {
        ffi::serve_events(&self.probe).filter(denies_the_group).for_each(|_| self.group_denied.store(true, Relaxed));
    }

    fn is_group_denied(&self, error: &KafkaError) -> bool {
        self.serve_events();
        denies_the_group(error) || self.group_denied.load(Relaxed)
    }

    /// The group's offsets. It waits for offsets that are part of an open transaction.
    pub fn committed(&self, partitions: &[Partition], timeout: Duration) -> anyhow::Result<Vec<Option<Committed>>> {
        let deadline = Instant::now() + timeout;
        loop {
            match committed(self.probe(), partitions, timeout) {
                // librdkafka looks for the new coordinator, but does not ask it again.
                Err(error) if has_coordinator_moved(&error) && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(100));
                }
                answer => {
                    return answer.map_err(|error| self.explain(&error)).context("cannot read the group's offsets");
                }
            }
        }
    }

    pub fn earliest(&self, partitions: &[Partition]) -> anyhow::Result<Vec<i64>> {
        watermarks(self.probe(), partitions, Offset::Beginning, TIMEOUT).map_err(|error| self.explain(&error))
    }

    pub fn partitions<'t>(&self, topics: impl IntoIterator<Item = &'t str>) -> anyhow::Result<Vec<Partition>> {
        let mut all = Vec::new();
        for topic in topics {
            let count = match self.layout(topic)? {
                TopicState::Present(layout) => layout.partitions,
                _ => self.topics(&[topic])?[0].partitions,
            };
            all.extend(Partition::all_of(topic, count));
        }
        Ok(all)
    }

    /// What a `read_committed` reader would find now.
    pub fn extents(&self, partitions: Vec<Partition>) -> anyhow::Result<Ranges> {
        let firsts = self.earliest(&partitions)?;
        let ends = watermarks(self.probe(), &partitions, Offset::End, TIMEOUT).map_err(|error| self.explain(&error))?;
        Ok(partitions.into_iter().zip(firsts.into_iter().zip(ends).map(|(first, end)| first.min(end)..end)).collect())
    }

    /// Where each partition's records from this time on begin. Where it has none, that is past any end.
    pub fn offsets_at(&self, partitions: &[Partition], timestamp_ms: i64) -> anyhow::Result<Vec<i64>> {
        let offsets =
            offsets_at(self.probe(), partitions, timestamp_ms, TIMEOUT).map_err(|error| self.explain(&error))?;
        Ok(offsets.into_iter().map(|offset| offset.unwrap_or(i64::MAX)).collect())
    }

    pub fn members(&self, group: &str) -> Option<Vec<GroupMember>> {
        ffi::group_members(self.admin().ok()?.inner(), group, TIMEOUT)
    }

    /// For a group that has no members.
    pub fn commit(&self, partition: &Partition, offset: i64) -> anyhow::Result<()> {
        let list = commit_list(&[(partition.clone(), Committed { offset, metadata: String::new() })]);
        self.probe()
            .commit(&list, CommitMode::Sync)
            .map_err(|error| self.explain(&error))
            .context("cannot save the progress")
    }

    /// Where a `read_committed` reader would stop now.
    pub fn ends_of(&self, topic: &str) -> anyhow::Result<Vec<(Partition, i64)>> {
        let TopicState::Present(layout) = self.layout(topic)? else { bail!("the topic `{topic}` cannot be read") };
        let partitions: Vec<_> = Partition::all_of(topic, layout.partitions).collect();
        let ends = watermarks(self.probe(), &partitions, Offset::End, TIMEOUT).map_err(|error| self.explain(&error))?;
        Ok(partitions.into_iter().zip(ends).collect())
    }

    /// Fixed once, so that a rewind before the first commit skips nothing more, and only for topics that are new to the
    /// group. A partition that was added to a known topic is read from its beginning, or what arrived before it was
    /// noticed would be lost.
    pub fn latest_starts(&self, topics: &[TopicInfo]) -> anyhow::Result<HashMap<Partition, i64>> {
        let mut starts = HashMap::new();
        for topic in topics {
            let partitions: Vec<_> = Partition::all_of(&topic.name, topic.partitions).collect();
            if self.committed(&partitions, OFFSET_TIMEOUT)?.iter().all(Option::is_none) {
                starts.extend(self.ends_of(&topic.name)?);
            }
        }
        Ok(starts)
    }

    fn explain(&self, error: &KafkaError) -> anyhow::Error {
        if self.is_group_denied(error) {
            return anyhow!("access is denied; grant this principal Read on the group");
        }
        anyhow!(Unavailable(match &self.probe.context().inbox().last_trouble {
            Some((_, trouble)) => format!("{error}, after this: {trouble}; check the brokers' advertised.listeners"),
            None => error.to_string(),
        }))
    }
}

fn has_coordinator_moved(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator};
    matches!(error.rdkafka_error_code(), Some(NotCoordinator | CoordinatorNotAvailable | CoordinatorLoadInProgress))
}

fn denies_the_group(error: &KafkaError) -> bool {
    error.rdkafka_error_code() == Some(RDKafkaErrorCode::GroupAuthorizationFailed)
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
