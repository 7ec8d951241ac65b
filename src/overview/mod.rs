//! What is happening, as Kafka alone can tell: it needs no running replica, and joins no group.

mod screen;
mod senders;

use std::collections::{BTreeMap, HashMap};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use serde::Serialize;

pub use screen::Screen;
pub use senders::{Sender, Senders};

use crate::deliver;
use crate::kafka::{Cluster, Committed, Connection, Fetched, GroupMember, Partition, RangeReader, Ranges};
use crate::record::dead_letter;
use crate::router::OffsetMetadata;
use crate::rules::{Classified, Classifier};
use crate::topology::Topology;

const OFFSET_TIMEOUT: Duration = Duration::from_secs(10);
/// How many of a topic's newest offsets are read at each look. The rest are taken to be like them.
const SAMPLE_OFFSETS: i64 = 2_000;
/// Where the input's values are batches, fewer are read, so that they hold about this many records.
const SAMPLE_RECORDS: i64 = 20_000;

#[derive(Serialize)]
pub struct Snapshot {
    pub group: String,
    /// `None` if the broker does not say.
    pub members: Option<Vec<GroupMember>>,
    pub input_per_second: f64,
    pub backlog_records: i64,
    /// The age of the oldest record that has not been routed.
    pub backlog_seconds: f64,
    pub ahead_records: usize,
    /// Then the copies.
    pub lanes: Vec<LaneSummary>,
    /// All that the topic holds. Beyond the newest, their reasons are estimated.
    pub dead_letters: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub senders: Vec<Sender>,
}

#[derive(Serialize)]
pub struct LaneSummary {
    pub name: String,
    pub topic: String,
    pub per_second: f64,
    /// In offsets. `None` where `deliver` has never read it.
    pub deliver_backlog: Option<i64>,
}

impl Snapshot {
    pub fn trouble(&self, max_lag: Duration) -> Option<String> {
        if self.members.as_ref().is_some_and(Vec::is_empty) {
            return Some("no replica is running, so nothing is routed".to_owned());
        }
        let lag = Duration::from_secs(self.backlog_seconds as u64);
        (self.backlog_seconds > max_lag.as_secs_f64())
            .then(|| format!("routing is {} behind", humantime::format_duration(lag)))
    }
}

pub struct Observer {
    topology: Arc<Topology>,
    classifier: Classifier,
    cluster: Cluster,
    reader: RangeReader,
    /// These read the offsets of the router's group, and of `deliver`'s for each lane's topic.
    router_group: Cluster,
    deliver_groups: HashMap<String, Cluster>,
    last_ends: HashMap<Partition, i64>,
    looked_at: Instant,
    /// The most records that a value of the input had at the last look.
    largest_batch: i64,
}

impl Observer {
    /// Rates count from now on.
    pub fn start(connection: &Connection, topology: Arc<Topology>, deliver_group: &str) -> anyhow::Result<Self> {
        let group = &topology.input.group;
        let lanes = topology.lane_topics().map(|(lane, topic)| (topic.to_owned(), &lane.name));
        let glance =
            |(topic, lane)| Ok((topic, Cluster::glance(connection, &deliver::lane_group(deliver_group, lane))?));
        let mut observer = Self {
            cluster: Cluster::reach(connection, group)?,
            reader: RangeReader::new(connection, group),
            router_group: Cluster::glance(connection, group)?,
            deliver_groups: lanes.map(|(topic, lane)| glance((topic, lane.as_str()))).collect::<anyhow::Result<_>>()?,
            classifier: Classifier::new(Arc::clone(&topology)),
            last_ends: HashMap::new(),
            looked_at: Instant::now(),
            largest_batch: 0,
            topology,
        };
        observer.last_ends = observer.extents()?.into_iter().map(|(partition, range)| (partition, range.end)).collect();
        observer.looked_at = Instant::now();
        Ok(observer)
    }

    fn extents(&self) -> anyhow::Result<Ranges> {
        let inputs = self.topology.input.topics.iter().map(String::as_str);
        self.cluster.extents(self.cluster.partitions(inputs.chain(self.topology.output_topics()))?)
    }

    pub fn look(&mut self, mut senders: Option<&mut Senders>) -> anyhow::Result<Snapshot> {
        let topology = Arc::clone(&self.topology);
        let is_input = |partition: &Partition| topology.input.topics.contains(&partition.topic);
        let extents = self.extents()?;
        let seconds = std::mem::replace(&mut self.looked_at, Instant::now()).elapsed().as_secs_f64();
        let mut fresh = extents.clone();
        for (partition, range) in fresh.iter_mut().filter(|(partition, _)| partition.topic != topology.dead_letter) {
            range.start = self.last_ends.insert(partition.clone(), range.end).unwrap_or(range.end).max(range.start);
        }

        let inputs: Ranges = extents.iter().filter(|(partition, _)| is_input(partition)).cloned().collect();
        if self.largest_batch == 0 {
            self.largest_batch = self.probe_batches(&inputs)?;
        }
        let input_offsets = (SAMPLE_RECORDS / std::mem::take(&mut self.largest_batch).max(1)).min(SAMPLE_OFFSETS);
        let budget = |partition: &Partition| if is_input(partition) { input_offsets } else { SAMPLE_OFFSETS };
        let (mut rates, mut dead_letters) = (HashMap::<&str, f64>::new(), BTreeMap::new());
        let Self { classifier, largest_batch, .. } = self;
        sample(&self.reader, &fresh, budget, |partition, message, weight| {
            let rate = rates.entry(&partition.topic).or_default();
            if partition.topic == topology.dead_letter {
                let reason = dead_letter::header(message.headers, dead_letter::REASON_HEADER).unwrap_or(b"unknown");
                *dead_letters.entry(String::from_utf8_lossy(reason).into_owned()).or_insert(0.0) += weight;
            } else if !is_input(partition) {
                *rate += weight / seconds;
            } else {
                classifier.classify_each(&message.record(), Utc::now(), |each| {
                    *rate += weight / seconds;
                    *largest_batch = records_up_to(&each).max(*largest_batch);
                    senders.iter_mut().for_each(|senders| senders.count(&each, weight));
                });
            }
        })?;

        let (backlog_records, backlog_seconds, ahead_records) = self.backlog(&inputs)?;
        let lanes = topology.lane_topics().map(|(lane, topic)| (&lane.name, topic));
        let lane = |(name, topic): (&String, &str)| LaneSummary {
            name: name.clone(),
            topic: topic.to_owned(),
            per_second: rates.get(topic).map_or(0.0, |rate| rate.round()),
            deliver_backlog: self.deliver_backlog(topic, &extents),
        };
        let input_per_second = topology
            .input
            .topics
            .iter()
            .filter_map(|topic| rates.get(topic.as_str()))
            .fold(0.0, |sum, rate| sum + rate);
        Ok(Snapshot {
            group: topology.input.group.clone(),
            members: self.cluster.members(&topology.input.group),
            input_per_second: f64::round(input_per_second),
            backlog_records,
            backlog_seconds,
            ahead_records,
            lanes: lanes
                .chain(topology.copies.iter().map(|copy| (&copy.name, copy.topic.as_str())))
                .map(lane)
                .collect(),
            dead_letters: dead_letters.into_iter().map(|(reason, count)| (reason, f64::round(count) as u64)).collect(),
            senders: senders.map_or_default(|senders| senders.take(input_per_second)),
        })
    }

    fn probe_batches(&mut self, inputs: &Ranges) -> anyhow::Result<i64> {
        let mut largest = 0;
        sample(
            &self.reader,
            inputs,
            |_| 0,
            |_, message, _| {
                self.classifier
                    .classify_each(&message.record(), Utc::now(), |each| largest = records_up_to(&each).max(largest));
            },
        )?;
        Ok(largest)
    }

    /// The records that wait, the age of the oldest in seconds, and the records that have gone ahead of them.
    fn backlog(&self, inputs: &Ranges) -> anyhow::Result<(i64, f64, usize)> {
        let partitions: Vec<_> = inputs.iter().map(|(partition, _)| partition.clone()).collect();
        let (mut waiting, mut ahead) = (Vec::new(), 0);
        for ((partition, extent), committed) in
            inputs.iter().zip(self.router_group.committed(&partitions, OFFSET_TIMEOUT)?)
        {
            let committed = committed.unwrap_or_default();
            ahead += OffsetMetadata::read(partition, &committed)?.ahead.len();
            waiting.push((partition.clone(), unread(extent, &committed)));
        }
        // Offsets with no record behind them are transaction markers.
        let (mut records, mut oldest_ms, now_ms) = (0, i64::MAX, Utc::now().timestamp_millis());
        self.reader.read(&waiting, |index, message| {
            records += waiting[index].1.end - message.offset;
            oldest_ms = oldest_ms.min(message.timestamp_ms.unwrap_or(now_ms));
            ControlFlow::Break(())
        })?;
        Ok(((records - ahead as i64).max(0), now_ms.saturating_sub(oldest_ms).max(0) as f64 / 1e3, ahead))
    }

    fn deliver_backlog(&self, topic: &str, extents: &Ranges) -> Option<i64> {
        let (partitions, extents): (Vec<_>, Vec<_>) =
            extents.iter().filter(|(it, _)| it.topic == topic).cloned().unzip();
        let committed = self.deliver_groups.get(topic)?.committed(&partitions, OFFSET_TIMEOUT).ok()?;
        let is_known = committed.iter().any(Option::is_some);
        let waiting =
            extents.iter().zip(committed).map(|(extent, committed)| unread(extent, &committed.unwrap_or_default()));
        is_known.then(|| waiting.map(|range| range.end - range.start).sum())
    }
}

fn records_up_to(record: &Classified<'_>) -> i64 {
    record.index.map_or(1, |index| i64::from(index) + 1)
}

fn unread(extent: &Range<i64>, committed: &Committed) -> Range<i64> {
    committed.offset.max(extent.start).min(extent.end)..extent.end
}

/// Visits the last records of each range, each with the number of records that it stands for. `budget` gives the offsets
/// to read of a partition's topic.
fn sample<'r>(
    reader: &RangeReader,
    ranges: &'r Ranges,
    budget: impl Fn(&Partition) -> i64,
    mut visit: impl FnMut(&'r Partition, &Fetched<'_>, f64),
) -> anyhow::Result<()> {
    let mut totals = HashMap::<&str, i64>::new();
    ranges
        .iter()
        .for_each(|(partition, range)| *totals.entry(&partition.topic).or_default() += range.end - range.start);
    let tail = |(partition, range): &(Partition, Range<i64>)| {
        let length = range.end - range.start;
        let share = length.saturating_mul(budget(partition)) / totals[partition.topic.as_str()].max(1);
        // The last offset may be a transaction's marker.
        (partition.clone(), range.end - share.max(2).min(length)..range.end)
    };
    let tails: Ranges = ranges.iter().map(tail).collect();
    reader.read(&tails, |index, message| {
        let ((partition, whole), (_, tail)) = (&ranges[index], &tails[index]);
        visit(partition, message, (whole.end - whole.start) as f64 / (tail.end - tail.start) as f64);
        ControlFlow::Continue(())
    })
}
