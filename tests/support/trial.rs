//! One test's own topology, topics and group, and an outside view of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::process::{Process, logtriage};
use super::{TIMEOUT, eventually, free_port, project_file, wait_until};

pub const LANES: [&str; 4] = ["critical", "high", "normal", "low"];
pub const PARTITIONS: i32 = 4;
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A broker that has caught up as a follower can leave an aborted transaction out of a fetch that ends in mid-partition,
/// as `docs/guarantees.md` explains. So the readers that judge a test take each partition in one fetch.
const WHOLE_FETCHES: [&str; 2] = ["fetch.max.bytes", "max.partition.fetch.bytes"];
const WHOLE_FETCH_BYTES: &str = "90000000";

/// The severity of the record with this id, and the lane that the default topology gives it.
pub fn kind_of(id: u64) -> (&'static str, &'static str) {
    [("fatal", "critical"), ("error", "high"), ("warn", "normal"), ("info", "low"), ("debug", "low")][id as usize % 5]
}

pub fn payload(id: u64) -> String {
    format!(r#"{{"id":{id},"level":"{}","message":"a line of the usual length, give or take"}}"#, kind_of(id).0)
}

/// Text that does not compress, since brokers measure a record after compression.
pub fn noise(length: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(length).collect()
}

/// It is found in a truncated record too.
pub fn id_of(message: &OwnedMessage) -> u64 {
    let (value, place) = (message.payload().unwrap(), (message.topic(), message.partition(), message.offset()));
    let start = value.get(..24).unwrap_or_else(|| panic!("{place:?} has no id: {}", value.escape_ascii()));
    let digits = start.split(|byte| !byte.is_ascii_digit()).find(|digits| !digits.is_empty()).unwrap();
    str::from_utf8(digits).unwrap().parse().unwrap()
}

pub fn header(message: &OwnedMessage, name: &str) -> Option<String> {
    let found = message.headers()?.iter().find(|header| header.key == name)?;
    Some(String::from_utf8_lossy(found.value?).into_owned())
}

pub fn json_of(message: &OwnedMessage) -> Value {
    serde_json::from_slice(message.payload().unwrap()).unwrap()
}

pub struct Trial {
    pub cluster: Arc<Cluster>,
    /// The group, and the start of every topic's name.
    pub name: String,
    /// What logtriage is told, which need not be what the test itself uses.
    pub brokers: String,
    pub folder: tempfile::TempDir,
    observer: BaseConsumer,
}

impl Trial {
    pub fn new() -> Self {
        Self::on(Cluster::shared()).with_topics()
    }

    pub fn on(cluster: Arc<Cluster>) -> Self {
        let name = format!("t{:08x}", fastrand::u32(..));
        let observer =
            cluster.config().set("group.id", &name).set("isolation.level", "read_uncommitted").create().unwrap();
        let trial = Self { brokers: cluster.brokers(), cluster, name, folder: tempfile::tempdir().unwrap(), observer };
        std::fs::write(trial.topology_path(), trial.topology()).unwrap();
        trial
    }

    pub fn with_topics(self) -> Self {
        for suffix in LANES.into_iter().chain(["raw", "dead-letter"]) {
            self.create(&self.topic(suffix));
        }
        self
    }

    pub fn create(&self, topic: &str) {
        let request = NewTopic::new(topic, PARTITIONS, TopicReplication::Fixed(-1));
        block_on(self.admin().create_topics([&request], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_until("the topic has leaders", || self.ends(topic).is_some_and(|ends| ends.len() == PARTITIONS as usize));
    }

    pub fn grow_input(&self, partitions: i32) {
        let topic = self.topic("raw");
        let request = NewPartitions::new(&topic, partitions as usize);
        block_on(self.admin().create_partitions([&request], &AdminOptions::new())).unwrap();
    }

    pub fn delete(&self, suffix: &str) {
        let topic = self.topic(suffix);
        block_on(self.admin().delete_topics(&[&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_until("the topic is gone", || self.ends(&topic).is_some_and(|ends| ends.is_empty()));
    }

    /// Sets the offset of partition 0, in a group that has no members.
    pub fn commit_offset(&self, group: &str, suffix: &str, offset: i64, metadata: &str) {
        let mut list = TopicPartitionList::new();
        let mut element = list.add_partition(&self.topic(suffix), 0);
        element.set_offset(Offset::Offset(offset)).unwrap();
        element.set_metadata(metadata);
        let outsider: BaseConsumer = self.cluster.config().set("group.id", group).create().unwrap();
        outsider.commit(&list, CommitMode::Sync).unwrap();
    }

    pub fn offset_metadata(&self, group: &str, suffix: &str) -> String {
        let mut list = TopicPartitionList::new();
        list.add_partition(&self.topic(suffix), 0);
        let outsider: BaseConsumer = self.cluster.config().set("group.id", group).create().unwrap();
        outsider.committed_offsets(list, TIMEOUT).unwrap().elements()[0].metadata().to_owned()
    }

    pub fn topic(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.name)
    }

    /// The default topology under this trial's names, with shorter waits.
    pub fn topology(&self) -> String {
        self.localised("default")
    }

    fn localised(&self, name: &str) -> String {
        let text = project_file(&format!("topology/{name}.yaml")).replace("logs-", &self.topic(""));
        text.replace("group: logtriage", &format!("group: {}", self.name)).replace("period: 5s", "period: 300ms")
    }

    pub fn topology_path(&self) -> PathBuf {
        self.folder.path().join("topology.yaml")
    }

    /// A shipped topology under this trial's names.
    pub fn use_topology(&self, name: &str) {
        std::fs::write(self.topology_path(), self.localised(name)).unwrap();
    }

    pub fn edit_topology(&self, from: &str, to: &str) {
        assert!(self.topology().contains(from));
        std::fs::write(self.topology_path(), self.topology().replace(from, to)).unwrap();
    }

    pub fn command(&self, name: &str) -> Command {
        let mut command = logtriage();
        command.args([name, "--brokers", &self.brokers, "--topology"]).arg(self.topology_path());
        command
    }

    /// Starts `run` or `deliver`. A replica that is restarted on the same port has the same identity.
    pub fn start_on(&self, name: &str, port: u16, arguments: &[&str]) -> Process {
        Process::start(self.command(name).args(["--metrics-addr", &format!("127.0.0.1:{port}")]).args(arguments), port)
    }

    pub fn router(&self, arguments: &[&str]) -> Process {
        self.start_on("run", free_port(), arguments)
    }

    pub fn deliver(&self, arguments: &[&str]) -> Process {
        self.start_on("deliver", free_port(), arguments)
    }

    /// The exit code, and each line of JSON.
    pub fn audit(&self) -> (Option<i32>, Vec<Value>) {
        let output = self
            .command("audit")
            .arg("--json")
            .args(WHOLE_FETCHES.map(|name| format!("-X{name}={WHOLE_FETCH_BYTES}")))
            .output()
            .unwrap();
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        (
            output.status.code(),
            serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect(),
        )
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.cluster.config().create().unwrap()
    }

    pub fn setting(&self, suffix: &str, setting: &str) -> Option<String> {
        let topic = self.topic(suffix);
        let mut described =
            block_on(self.admin().describe_configs([&ResourceSpecifier::Topic(&topic)], &AdminOptions::new())).unwrap();
        described.remove(0).unwrap().get(setting)?.value.clone()
    }

    pub fn configure(&self, suffix: &str, setting: &str, value: &str) {
        let topic = self.topic(suffix);
        let change = AlterConfig::new(ResourceSpecifier::Topic(&topic)).set(setting, value);
        block_on(self.admin().alter_configs([&change], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_until("the setting applies", || self.setting(suffix, setting).as_deref() == Some(value));
    }

    /// Does what retention would.
    pub fn delete_records(&self, suffix: &str, partition: i32, before: Offset) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic(suffix), partition, before).unwrap();
        block_on(self.admin().delete_records(&list, &AdminOptions::new())).unwrap();
    }

    pub fn producer(&self, settings: &[(&str, &str)]) -> BaseProducer {
        let mut config = self.cluster.config();
        config
            .set("enable.idempotence", "true")
            .set("message.max.bytes", "30000000")
            .set("queue.buffering.max.messages", "0");
        config
            .set("compression.type", "lz4")
            .extend(settings.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        config.create().unwrap()
    }

    pub fn send(&self, suffix: &str, values: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let (producer, topic) = (self.producer(&[]), self.topic(suffix));
        for value in values {
            producer.send(BaseRecord::<(), _>::to(&topic).partition(0).payload(value.as_ref())).unwrap();
        }
        producer.flush(TIMEOUT).unwrap();
    }

    /// Keyed records, spread over the partitions.
    pub fn send_ids(&self, ids: std::ops::Range<u64>) {
        let producer = self.producer(&[]);
        self.queue_ids(&producer, ids);
        producer.flush(TIMEOUT).unwrap();
    }

    /// In small batches, spread over this many partitions.
    pub fn send_keyless(&self, ids: std::ops::Range<u64>, partitions: i32) {
        let producer = self.producer(&[("compression.type", "none"), ("batch.num.messages", "50")]);
        let topic = self.topic("raw");
        for id in ids {
            let value = payload(id);
            producer.send(BaseRecord::<(), _>::to(&topic).partition(id as i32 % partitions).payload(&value)).unwrap();
        }
        producer.flush(TIMEOUT).unwrap();
    }

    pub fn queue_ids(&self, producer: &BaseProducer, ids: std::ops::Range<u64>) {
        let topic = self.topic("raw");
        for id in ids {
            let (key, value) = (format!("key-{}", id % 28), payload(id));
            producer.send(BaseRecord::to(&topic).partition(id as i32 % PARTITIONS).key(&key).payload(&value)).unwrap();
        }
    }

    pub fn ends(&self, topic: &str) -> Option<Vec<i64>> {
        let metadata = self.observer.fetch_metadata(Some(topic), CALL_TIMEOUT).ok()?;
        let end = |partition| Some(self.observer.fetch_watermarks(topic, partition, CALL_TIMEOUT).ok()?.1);
        (0..metadata.topics()[0].partitions().len() as i32).map(end).collect()
    }

    /// The sum of the router's committed offsets.
    pub fn committed(&self) -> Option<i64> {
        let (mut list, topic) = (TopicPartitionList::new(), self.topic("raw"));
        let partitions = self.observer.fetch_metadata(Some(&topic), CALL_TIMEOUT).ok()?.topics()[0].partitions().len();
        list.add_partition_range(&topic, 0, partitions as i32 - 1);
        let committed = self.observer.committed_offsets(list, CALL_TIMEOUT).ok()?;
        Some(committed.elements().iter().map(|element| element.offset().to_raw().unwrap().max(0)).sum())
    }

    #[track_caller]
    pub fn await_routed(&self) {
        let total = || Some(self.ends(&self.topic("raw"))?.iter().sum());
        wait_until("the group has committed all the input", || {
            total().is_some_and(|total| self.committed() == Some(total))
        });
    }

    /// Everything that a `read_committed` reader finds, up to the topic's present end.
    pub fn read(&self, suffix: &str) -> Vec<OwnedMessage> {
        self.read_as("read_committed", suffix)
    }

    pub fn read_as(&self, isolation_level: &str, suffix: &str) -> Vec<OwnedMessage> {
        let topic = self.topic(suffix);
        let ends = eventually("the topic's end is known", || self.ends(&topic));
        let mut config = self.cluster.config();
        config.set("group.id", "reader").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        config.set("isolation.level", isolation_level);
        config.extend(WHOLE_FETCHES.map(|name| (name.to_owned(), WHOLE_FETCH_BYTES.to_owned())));
        let reader: BaseConsumer =
            config.set("fetch.wait.max.ms", "10").set("fetch.queue.backoff.ms", "10").create().unwrap();
        let mut list = TopicPartitionList::new();
        let mut open: HashSet<_> = (0..ends.len() as i32).filter(|&partition| ends[partition as usize] > 0).collect();
        open.iter().for_each(|&partition| list.add_partition_offset(&topic, partition, Offset::Beginning).unwrap());
        reader.assign(&list).unwrap();
        let (mut messages, mut next) = (Vec::new(), vec![0; ends.len()]);
        while !open.is_empty() {
            match reader.poll(TIMEOUT).unwrap_or_else(|| panic!("a transaction stays open in {topic}")) {
                // librdkafka starts a partition again when it has looked its beginning up twice.
                Ok(message) if message.offset() < next[message.partition() as usize] => {}
                Ok(message) => {
                    next[message.partition() as usize] = message.offset() + 1;
                    messages.push(message.detach());
                }
                Err(KafkaError::PartitionEOF(partition)) => {
                    let position = reader.position().unwrap().find_partition(&topic, partition).unwrap().offset();
                    let first = || reader.fetch_watermarks(&topic, partition, TIMEOUT).unwrap().0;
                    if position.to_raw().filter(|&offset| offset >= 0).unwrap_or_else(first) >= ends[partition as usize]
                    {
                        open.remove(&partition);
                    }
                }
                Err(error) => eprintln!("while reading {topic}: {error}"),
            }
        }
        messages
    }

    pub fn ids_in(&self, suffix: &str) -> Vec<u64> {
        let mut ids: Vec<_> = self.read(suffix).iter().map(id_of).collect();
        ids.sort_unstable();
        ids
    }

    /// Judges by the ids in the payloads alone: each committed input record is in its lane once, in its key's order.
    #[track_caller]
    pub fn assert_exactly_once(&self) -> usize {
        self.await_routed();
        let input = self.read("raw");
        let offsets: HashMap<_, _> = input.iter().map(|message| (id_of(message), message.offset())).collect();
        let mut copies: BTreeMap<_, _> = offsets.keys().map(|&id| (id, 0)).collect();
        assert!(!copies.is_empty() && copies.len() == input.len(), "the input itself is empty or has repeats");
        let mut places = HashMap::new();
        for lane in LANES {
            let mut latest = HashMap::new();
            for message in self.read(lane) {
                let id = id_of(&message);
                let has_overflowed = || json_of(&message)["limited_from"] == kind_of(id).1;
                assert!(lane == kind_of(id).1 || has_overflowed(), "record {id} is in the wrong lane, {lane}");
                *copies.get_mut(&id).unwrap_or_else(|| panic!("record {id} was aborted in the input")) += 1;
                let place = format!("{lane}/{}/{} at {:?}", message.partition(), message.offset(), message.timestamp());
                if let Some(first) = places.insert(id, place.clone()) {
                    eprintln!("record {id}, of offset {}, is in {first} and in {place}", offsets[&id]);
                }
                let before = message.key().and_then(|key| latest.insert(key.to_vec(), offsets[&id]));
                assert!(copies[&id] > 1 || before < Some(offsets[&id]), "record {id} is out of its key's order");
            }
        }
        for message in input.iter().filter(|message| copies[&id_of(message)] == 0) {
            eprintln!("record {}, of raw/{}/{}, is in no lane", id_of(message), message.partition(), message.offset());
        }
        let count = |wanted: fn(i32) -> bool| copies.values().filter(|&&copies| wanted(copies)).count();
        let found = json!({ "lost": count(|copies| copies == 0), "doubled": count(|copies| copies > 1) });
        assert_eq!(found, json!({ "lost": 0, "doubled": 0 }), "of {} records", copies.len());
        copies.len()
    }
}
