//! Drains the lanes in priority order, at least once, and starves none of them.

mod destination;
mod dispatcher;
mod endpoint;
mod ends;
mod lane;
mod lane_consumer;
mod parcel;
mod progress;
mod refused;
mod retries;
mod round;
mod schedule;
mod throttle;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

pub use destination::{Destination, Limits};
pub use endpoint::{Endpoint, EndpointSettings, Format, Template};
pub use refused::Redelivery;

use crate::kafka::{Cluster, Connection, Prefetch, Subscription, TopicInfo};
use crate::metrics::DeliverMetrics;
use crate::service::Status;
use crate::topology::{self, Start, Topology};
use dispatcher::Dispatcher;
use endpoint::LaneName;
use ends::Ends;
use lane::LaneQueue;
use lane_consumer::LaneConsumer;
use progress::Progress;

const PREFETCH: Prefetch = Prefetch::of(4 << 20);

pub fn default_group(topology: &Topology) -> String {
    format!("{}-deliver", topology.input.group)
}

pub fn lane_group(group: &str, lane: &str) -> String {
    format!("{group}.{lane}")
}

pub struct Delivery<'a> {
    pub connection: &'a Connection,
    pub topology: &'a Topology,
    /// Highest first, each with its topic.
    pub lanes: Vec<(&'a topology::Lane, TopicInfo)>,
    pub group: String,
    /// With one, a replica that is killed gets its partitions back as soon as it is restarted.
    pub instance: Option<String>,
    /// Of a lane that is new to the group.
    pub start: Start,
    pub records_per_second: Option<u32>,
    pub metrics: DeliverMetrics,
    pub status: Arc<Status>,
}

impl Delivery<'_> {
    /// Delivers on the calling thread until `status` says stop, or the reader of stdout goes away.
    pub fn run(&self, cluster: Cluster, destination: &Destination) -> anyhow::Result<()> {
        let join = |(lane, topic): &(&topology::Lane, TopicInfo)| {
            let name = LaneName { lane: lane.name.clone(), topic: topic.name.clone(), group: self.group.clone() };
            let state = LaneQueue::new(destination.batching(lane.batch), self.metrics.lane(&lane.name), Instant::now());
            let consumer = LaneConsumer::join(state, self.connection, self.subscription(&lane.name, topic)?)?;
            Ok((Arc::new(name), consumer))
        };
        let (names, consumers) = self.lanes.iter().map(join).collect::<anyhow::Result<_>>()?;
        let ends = Ends::watch(cluster, self.lanes.iter().map(|(_, topic)| topic.name.clone()).collect())?;
        Dispatcher::new(self, destination, names, consumers, ends).run()
    }

    fn subscription(&self, lane: &str, topic: &TopicInfo) -> anyhow::Result<Subscription> {
        let group = lane_group(&self.group, lane);
        let starts = match self.start {
            Start::Earliest => HashMap::new(),
            Start::Latest => Cluster::reach(self.connection, &group)?.latest_starts(std::slice::from_ref(topic))?,
        };
        Ok(Subscription {
            group,
            // A member that comes back under its old name gets its old partitions, and would leave new ones unread.
            instance: self.instance.as_ref().map(|instance| format!("{instance}-{}", topic.partitions)),
            topics: vec![topic.name.clone()],
            prefetch: PREFETCH,
            starts,
            metadata_version: Progress::VERSION,
        })
    }
}
