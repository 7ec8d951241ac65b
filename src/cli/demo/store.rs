//! A slow destination, which the code of `deliver --rate` fills. It only counts, and looks out for the fatal record.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use memchr::memmem;

use super::traffic::FATAL_MESSAGE;
use crate::deliver::{Delivery, Destination};
use crate::kafka::{Cluster, Connection, TopicInfo};
use crate::metrics::{DeliverMetrics, Registry};
use crate::service::Status;
use crate::topology::{Lane, Start, Topology};

pub struct Store {
    pub status: Arc<Status>,
    group: &'static str,
    records_per_second: u32,
    registry: Registry,
    fatal_arrived_at: Arc<OnceLock<Instant>>,
}

impl Store {
    pub fn new(group: &'static str, records_per_second: u32, topology: &Topology) -> Self {
        let (status, registry) = (Arc::new(Status::new()), Registry::new(topology));
        Self { status, group, records_per_second, registry, fatal_arrived_at: Arc::default() }
    }

    /// Delivers these topics, highest first, until `status` says stop.
    pub fn fill(
        &self,
        connection: &Connection,
        topology: &Topology,
        lanes: Vec<(&Lane, TopicInfo)>,
    ) -> anyhow::Result<()> {
        let fatal_arrived_at = Arc::clone(&self.fatal_arrived_at);
        let destination = Destination::stream(move |lines| {
            if memmem::find(lines, FATAL_MESSAGE.as_bytes()).is_some() {
                fatal_arrived_at.get_or_init(Instant::now);
            }
            Ok(())
        });
        let delivery = Delivery {
            connection,
            topology,
            lanes,
            group: self.group.to_owned(),
            instance: None,
            start: Start::Earliest,
            records_per_second: Some(self.records_per_second),
            metrics: DeliverMetrics::new(&self.registry, self.group),
            status: Arc::clone(&self.status),
        };
        delivery.run(Cluster::reach(connection, self.group)?, &destination)
    }

    pub fn records_by_lane(&self) -> BTreeMap<String, f64> {
        self.registry.series("deliver_records_total").into_iter().collect()
    }

    pub fn fatal_arrived_at(&self) -> Option<Instant> {
        self.fatal_arrived_at.get().copied()
    }
}

/// Two destinations of the same speed.
pub struct Stores {
    /// It is filled from the lanes.
    pub by_priority: Store,
    /// It is filled straight from the input topic, as it would be without logtriage.
    pub in_arrival_order: Store,
}
