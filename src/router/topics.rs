//! Checks that the cluster is fit for a topology, and makes the topics that it lacks.

use std::time::Duration;

use anyhow::bail;
use tracing::{info, warn};

use crate::kafka::{
    Cluster, Connection, DEFAULT_MAX_MESSAGE_BYTES, Failure, NEW_TOPIC_PATIENCE, NewTopic, Right, TopicInfo,
    TopicState, TransactionalProducer,
};
use crate::topology::Topology;

const DEFAULT_INPUT_PARTITIONS: i32 = 6;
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

#[derive(Clone, Debug, Default)]
pub struct Topics {
    pub inputs: Vec<TopicInfo>,
    /// The lanes that have a topic, in order, then the dead letters.
    pub outputs: Vec<TopicInfo>,
}

impl Topics {
    fn largest_input_bytes(&self) -> Option<usize> {
        self.inputs.iter().filter_map(|input| input.max_message_bytes).max()
    }
}

#[derive(Default)]
pub struct Survey {
    topics: Topics,
    /// Each stops the router.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Survey {
    pub fn of(cluster: &Cluster, topology: &Topology, creation: Option<Creation>) -> anyhow::Result<Self> {
        let inputs = topology.input.topics.iter().map(|topic| (topic.as_str(), Right::Read));
        let (names, rights): (Vec<_>, Vec<_>) =
            inputs.chain(topology.output_topics().map(|topic| (topic, Right::Write))).unzip();
        let patience = if creation.is_some() { Duration::ZERO } else { NEW_TOPIC_PATIENCE };
        let mut survey = Self::default();
        let mut missing = Vec::new();
        for ((name, right), state) in names.iter().zip(rights).zip(cluster.topic_states(&names, patience)?) {
            match (state, creation) {
                (TopicState::Present(topic), _) if !cluster.lacks_right(name, right) => survey.add(topic, right),
                (TopicState::Present(_) | TopicState::Denied, _) => {
                    survey.errors.push(format!("this principal needs {right:?} on the topic `{name}`; grant it"));
                }
                (TopicState::Missing, None) => missing.push(*name),
                (TopicState::Missing, Some(creation)) => {
                    let topic = cluster.create(&survey.plan(name, right, *name == topology.dead_letter, creation))?;
                    info!("created the topic `{name}` with {} partitions", topic.partitions);
                    survey.add(topic, right);
                }
            }
        }
        if !missing.is_empty() {
            let missing = missing.join(", ");
            survey.errors.push(format!(
                "these topics do not exist: {missing}; create them, or pass --create-topics to `logtriage run`"
            ));
        }
        Ok(survey)
    }

    fn plan<'a>(&self, name: &'a str, right: Right, is_dead_letter: bool, creation: Creation) -> NewTopic<'a> {
        let like_input =
            self.topics.inputs.iter().map(|input| input.partitions).max().filter(|_| right == Right::Write);
        let lane_bytes =
            self.topics.largest_input_bytes().unwrap_or(DEFAULT_MAX_MESSAGE_BYTES).saturating_add(LANE_HEADROOM_BYTES);
        let max_bytes = if is_dead_letter { lane_bytes.max(DEAD_LETTER_BYTES) } else { lane_bytes };
        NewTopic {
            name,
            partitions: creation.partitions.or(like_input).unwrap_or(DEFAULT_INPUT_PARTITIONS),
            replication: creation.replication,
            max_message_bytes: (right == Right::Write).then_some(max_bytes.min(i32::MAX as usize)),
        }
    }

    fn add(&mut self, topic: TopicInfo, right: Right) {
        let name = &topic.name;
        match (topic.max_message_bytes, self.topics.largest_input_bytes()) {
            (None, _) => self.warnings.push(format!(
                "cannot read the size limit and cleanup policy of `{name}`; grant this principal DescribeConfigs on it"
            )),
            (Some(limit), Some(input)) if right == Right::Write && limit < input => self.warnings.push(format!(
                "`{name}` takes {limit} bytes a record and the input takes {input}, so larger records are truncated; \
                 raise its max.message.bytes"
            )),
            _ => {}
        }
        if right == Right::Read {
            return self.topics.inputs.push(topic);
        }
        if topic.compacted {
            self.errors
                .push(format!("`{name}` is compacted, which would delete unread records; set cleanup.policy=delete"));
        }
        self.topics.outputs.push(topic);
    }

    /// Tries the rights that the router otherwise finds out about by starting. It disturbs no running replica.
    pub fn try_group_and_transactions(&mut self, cluster: &Cluster, connection: &Connection, topology: &Topology) {
        let group = &topology.input.group;
        if cluster.lacks_group_right(&topology.input.topics[0]) {
            self.errors.push(format!("this principal needs Read on the group `{group}`; grant it"));
        }
        let (id, sizes) = (format!("{group}-logtriage-check"), (DEFAULT_MAX_MESSAGE_BYTES, DEFAULT_MAX_MESSAGE_BYTES));
        let started = TransactionalProducer::start(connection, &id, std::iter::empty(), sizes, START_PATIENCE);
        self.errors.extend(started.err().map(|failure| cannot_start(&failure)));
    }

    /// Logs the warnings, and fails with all the errors.
    pub fn into_topics(self) -> anyhow::Result<Topics> {
        if !self.errors.is_empty() {
            bail!(self.errors.join("\n"));
        }
        self.warnings.iter().for_each(|warning| warn!("{warning}"));
        Ok(self.topics)
    }
}

/// A new cluster makes its transaction log during the first start.
pub const START_PATIENCE: Duration = Duration::from_secs(15);

pub fn cannot_start(failure: &Failure) -> String {
    let remedy = match failure {
        Failure::Fatal(_) => "",
        _ => {
            "; with fewer than three brokers, set transaction.state.log.replication.factor and transaction.state.log.min.isr to 1"
        }
    };
    format!("cannot start transactions: {failure}{remedy}")
}
