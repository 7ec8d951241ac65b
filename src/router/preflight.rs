//! Checks that the cluster is fit for a topology, and makes the topics that it lacks.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::bail;
use tracing::{info, warn};

use super::brokers::{FIRST_INIT_TIMEOUT, SMALL_CLUSTER_REMEDY};
use crate::kafka::{
    Cluster, Connection, CoordinatorWaker, DEFAULT_MAX_MESSAGE_BYTES, Failure, NEW_TOPIC_TIMEOUT, NewTopic, Partition,
    ProducerSettings, Right, TopicInfo, TopicState, TransactionalProducer,
};
use crate::topology::{Start, Topology};

const DEFAULT_INPUT_PARTITIONS: i32 = 6;
/// With two of three replicas in sync, one broker can be lost, and neither a record nor the topic with it.
const SAFE_REPLICATION: usize = 3;
const SAFE_MIN_INSYNC_REPLICAS: usize = 2;
/// Room for annotations on a record that only just fitted the input.
const LANE_HEADROOM_BYTES: usize = 64 << 10;
/// Room for a record that fitted the input only because it was compressed.
const DEAD_LETTER_BYTES: usize = 8 << 20;

/// How `--create-topics` makes them. `None` takes the default.
#[derive(Clone, Copy, Default)]
pub struct Creation {
    pub partitions: Option<i32>,
    pub replication: Option<i32>,
}

#[derive(Clone, Debug)]
pub struct Topics {
    pub inputs: Vec<TopicInfo>,
    /// Of the lanes that have one, highest first, and then of the copies.
    pub lanes: Vec<TopicInfo>,
    pub dead_letter: TopicInfo,
    /// Where an input partition starts while the group has no offset for it, if not at its beginning.
    pub starts: HashMap<Partition, i64>,
}

impl Topics {
    pub fn outputs(&self) -> impl Iterator<Item = &TopicInfo> {
        self.lanes.iter().chain([&self.dead_letter])
    }

    pub(super) fn input_partitions(&self) -> usize {
        self.inputs.iter().map(|topic| topic.partitions as usize).sum()
    }

    pub(super) fn largest_input_bytes(&self) -> Option<usize> {
        largest_limit(&self.inputs)
    }
}

fn largest_limit(topics: &[TopicInfo]) -> Option<usize> {
    topics.iter().filter_map(TopicInfo::max_message_bytes).max()
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Input,
    Lane,
    DeadLetter,
}

#[derive(Default)]
pub struct Preflight {
    brokers: usize,
    inputs: Vec<TopicInfo>,
    lanes: Vec<TopicInfo>,
    dead_letter: Option<TopicInfo>,
    /// Each stops the router.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Preflight {
    pub fn run(cluster: &Cluster, topology: &Topology, creation: Option<Creation>) -> anyhow::Result<Self> {
        let inputs = topology.input.topics.iter().map(|topic| (topic.as_str(), Role::Input));
        let role = |topic| if topic == topology.dead_letter { Role::DeadLetter } else { Role::Lane };
        let (names, roles): (Vec<_>, Vec<_>) =
            inputs.chain(topology.output_topics().map(|topic| (topic, role(topic)))).unzip();
        let states =
            cluster.topic_states(&names, if creation.is_some() { Duration::ZERO } else { NEW_TOPIC_TIMEOUT })?;
        let mut preflight = Self { brokers: cluster.brokers(names[0])?, ..Self::default() };
        let mut missing = Vec::new();
        for ((name, role), state) in names.iter().zip(roles).zip(states) {
            let right = if role == Role::Input { Right::Read } else { Right::Write };
            match (state, creation) {
                (TopicState::Present(topic), _) if !cluster.lacks_right(name, right) => preflight.add(topic, role),
                (TopicState::Present(_) | TopicState::Denied, _) => {
                    preflight.errors.push(format!("this principal needs {right:?} on the topic `{name}`; grant it"));
                }
                (TopicState::Missing, None) => missing.push(*name),
                (TopicState::Missing, Some(creation)) => {
                    let topic = cluster.create(&preflight.plan(name, role, creation))?;
                    let TopicInfo { partitions, replication, .. } = topic;
                    info!("created the topic `{name}` with {partitions} partitions and replication {replication}");
                    preflight.add(topic, role);
                }
            }
        }
        if !missing.is_empty() {
            let missing = missing.join(", ");
            preflight.errors.push(format!(
                "these topics do not exist: {missing}; create them, or pass --create-topics to `logtriage run`"
            ));
        }
        Ok(preflight)
    }

    fn plan<'a>(&self, name: &'a str, role: Role, creation: Creation) -> NewTopic<'a> {
        let like_input = self.inputs.iter().map(|input| input.partitions).max().filter(|_| role != Role::Input);
        let lane_bytes = largest_limit(&self.inputs).unwrap_or(DEFAULT_MAX_MESSAGE_BYTES) + LANE_HEADROOM_BYTES;
        let max_message_bytes = match role {
            Role::Input => None,
            Role::Lane => Some(lane_bytes),
            Role::DeadLetter => Some(lane_bytes.max(DEAD_LETTER_BYTES)),
        };
        let replication =
            creation.replication.or((self.brokers >= SAFE_REPLICATION).then_some(SAFE_REPLICATION as i32));
        NewTopic {
            name,
            partitions: creation.partitions.or(like_input).unwrap_or(DEFAULT_INPUT_PARTITIONS),
            replication,
            min_insync_replicas: (replication >= Some(SAFE_REPLICATION as i32)).then_some(SAFE_MIN_INSYNC_REPLICAS),
            max_message_bytes: max_message_bytes.map(|bytes| bytes.min(i32::MAX as usize)),
        }
    }

    fn add(&mut self, topic: TopicInfo, role: Role) {
        self.check(&topic, role);
        match role {
            Role::Input => self.inputs.push(topic),
            Role::Lane => self.lanes.push(topic),
            Role::DeadLetter => self.dead_letter = Some(topic),
        }
    }

    fn check(&mut self, TopicInfo { name, replication, config, .. }: &TopicInfo, role: Role) {
        let (brokers, mut warn) = (self.brokers, |warning| self.warnings.push(warning));
        let possible = brokers.min(SAFE_REPLICATION);
        if *replication < possible {
            warn(format!(
                "`{name}` has replication {replication} on {brokers} brokers, so the loss of one can lose records or \
                 stop routing; raise it to {possible}"
            ));
        }
        let config = match config {
            Ok(config) => config,
            Err(remedy) => return warn(format!("cannot read the size limit and cleanup policy of `{name}`; {remedy}")),
        };
        if *replication >= SAFE_REPLICATION && config.min_insync_replicas < SAFE_MIN_INSYNC_REPLICAS {
            warn(format!("`{name}` takes records that only one broker has; set its min.insync.replicas to 2"));
        }
        let limit = config.max_message_bytes;
        if let Some(input) = largest_limit(&self.inputs).filter(|&input| role != Role::Input && limit < input) {
            warn(format!(
                "`{name}` takes {limit} bytes a record and the input takes {input}, so larger records are truncated; \
                 raise its max.message.bytes"
            ));
        }
        if config.compacted {
            let problems = if role == Role::Input { &mut self.warnings } else { &mut self.errors };
            problems
                .push(format!("`{name}` is compacted, which would delete unread records; set cleanup.policy=delete"));
        }
    }

    /// Tries what the router otherwise finds out by starting. It disturbs no running replica.
    pub fn try_group_and_transactions(&mut self, cluster: &Cluster, connection: &Connection, topology: &Topology) {
        let group = &topology.input.group;
        if cluster.lacks_group_right(&topology.input.topics[0]) {
            self.errors.push(format!("this principal needs Read on the group `{group}`; grant it"));
        }
        // A transaction that writes to a topic which is short of replicas cannot be ended.
        let is_whole = matches!(cluster.layout(&topology.dead_letter), Ok(TopicState::Present(it)) if it.in_sync >= it.replication);
        let writes = self.errors.is_empty() && is_whole;
        let settings = ProducerSettings {
            transactional_id: &format!("{group}-logtriage-check"),
            topics: if writes { vec![&topology.dead_letter] } else { Vec::new() },
            batch_bytes: DEFAULT_MAX_MESSAGE_BYTES,
            record_bytes: DEFAULT_MAX_MESSAGE_BYTES,
            init_timeout: FIRST_INIT_TIMEOUT,
            waker: CoordinatorWaker::default(),
        };
        self.errors.extend(match TransactionalProducer::start(connection, settings) {
            Err(failure @ Failure::Fatal(_)) => Some(format!("cannot start transactions: {failure}")),
            Err(failure) => Some(format!("cannot start transactions: {failure}; {SMALL_CLUSTER_REMEDY}")),
            Ok(mut producer) if writes => {
                producer.try_transaction().err().map(|failure| format!("a trial transaction failed: {failure}"))
            }
            Ok(_) => None,
        });
    }

    /// Logs the warnings, and fails with all the errors.
    pub fn into_topics(self, cluster: &Cluster, start: Start) -> anyhow::Result<Topics> {
        let Some(dead_letter) = self.dead_letter.filter(|_| self.errors.is_empty()) else {
            bail!(self.errors.join("\n"))
        };
        self.warnings.iter().for_each(|warning| warn!("{warning}"));
        let starts = if start == Start::Latest { cluster.latest_starts(&self.inputs)? } else { HashMap::new() };
        Ok(Topics { inputs: self.inputs, lanes: self.lanes, dead_letter, starts })
    }
}
