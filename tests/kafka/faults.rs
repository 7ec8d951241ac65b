//! Exactly once under faults, judged by the ids in the payloads.
//!
//! `LOGTRIAGE_TEST_FAULTS` sets how many faults the storm has, and `LOGTRIAGE_TEST_SEED` their order.

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::Duration;

use nix::sys::signal::Signal;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::support::process::Process;
use crate::support::proxy::{Cut, Trigger, cut_a_commit, proxied_cluster};
use crate::support::trial::{PARTITIONS, Trial, kind_of, noise, payload};
use crate::support::{PROTOCOLS, SLOW_READER, eventually, free_port, wait_until};

const NODES: usize = 3;
const BACKLOG: u64 = 20_000;
const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
/// Past both the session and the transaction timeout.
const ZOMBIE_SLEEP: Duration = Duration::from_millis(5_500);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Zombie,
    Join,
    Leave,
    CutCommit(Cut),
    AddPartition,
    /// Each node leads some partitions, and holds some of the coordinators.
    LoseBroker(usize),
    /// The lane starts to refuse its largest records in mid-transaction.
    LowerLimit,
}

struct Storm<'t> {
    trial: &'t Trial,
    arguments: Vec<&'static str>,
    replicas: Vec<Process>,
    trigger: Trigger,
    partitions: &'t AtomicI32,
    lane_limit: usize,
    random: fastrand::Rng,
}

impl Storm<'_> {
    /// Most replicas fall behind, so lists of records that went ahead pass between those that are and are not.
    fn start_replica(&mut self, port: u16) {
        let is_slow = self.replicas.len() < 2 || self.random.bool();
        let arguments = [&self.arguments[..], if is_slow { SLOW_READER } else { &[] }].concat();
        self.replicas.push(self.trial.start_on("run", port, &arguments));
    }

    fn inflict(&mut self, fault: Fault) {
        sleep(Duration::from_millis(self.random.u64(..300)));
        let victim = self.random.usize(..self.replicas.len());
        match fault {
            Fault::Kill => {
                let port = self.replicas.swap_remove(victim).port;
                self.start_replica(port);
            }
            Fault::Zombie => {
                self.replicas[victim].signal(Signal::SIGSTOP);
                sleep(ZOMBIE_SLEEP);
                self.replicas[victim].signal(Signal::SIGCONT);
            }
            Fault::Leave if self.replicas.len() > 2 => self.replicas.swap_remove(victim).stop(),
            Fault::Join | Fault::Leave => self.start_replica(free_port()),
            Fault::CutCommit(cut) => cut_a_commit(&self.trigger, cut, || ()),
            Fault::AddPartition => {
                let count = self.partitions.load(Relaxed) + 1;
                self.trial.grow_input(count);
                self.partitions.store(count, Relaxed);
            }
            Fault::LoseBroker(node) => {
                self.trial.cluster.signal(node, "KILL");
                sleep(Duration::from_secs(1));
                self.await_progress();
                self.trial.cluster.launch(node);
                self.trial.cluster.await_all();
            }
            Fault::LowerLimit => {
                self.lane_limit = self.lane_limit * 9 / 10;
                self.trial.configure("low", "max.message.bytes", &self.lane_limit.to_string());
            }
        }
        self.await_progress();
    }

    fn await_progress(&mut self) {
        let before = eventually("the offsets can be read", || self.trial.committed());
        wait_until("routing resumes", || {
            assert!(self.replicas.iter_mut().all(Process::is_running), "a replica has exited");
            self.trial.committed() > Some(before + 100)
        });
        for replica in &self.replicas {
            replica.await_status("/readyz", 200);
        }
    }
}

/// Writes in every codec, in and out of transactions, of which some are aborted. What Kafka commits is the truth.
fn feed(trial: &Trial, partitions: &AtomicI32, done: &AtomicBool) {
    let (topic, transactional_id, timeout) = (trial.topic("raw"), trial.topic("feeder"), Duration::from_secs(10));
    let mut ids = BACKLOG..;
    for (round, codec) in CODECS.iter().cycle().enumerate().take_while(|_| !done.load(Relaxed)) {
        let transactional = round % 2 == 1;
        let settings = [
            ("compression.type", *codec),
            ("message.timeout.ms", "8000"),
            ("transaction.timeout.ms", "8000"),
            ("transactional.id", &transactional_id),
        ];
        let producer = trial.producer(&settings[..if transactional { 4 } else { 2 }]);
        let mut write = |abort| {
            if transactional {
                producer.begin_transaction()?;
            }
            ids.by_ref().take(800).for_each(|id| send(&producer, &topic, id, partitions.load(Relaxed)));
            producer.flush(timeout)?;
            match (transactional, abort) {
                (true, true) => producer.abort_transaction(timeout),
                (true, false) => producer.commit_transaction(timeout),
                (false, _) => Ok(()),
            }
        };
        // After a failure the next round simply makes a new producer.
        if !transactional || producer.init_transactions(timeout).is_ok() {
            let _ = (0..12).try_for_each(|step| write(step % 4 == 2));
        }
    }
}

fn send(producer: &BaseProducer, topic: &str, id: u64, partitions: i32) {
    let partition = id as i32 % partitions;
    let value = if id % 500 == 3 {
        let noise = noise(fastrand::usize(10_000..60_000));
        format!(r#"{{"id":{id},"level":"{}","noise":"{noise}"}}"#, kind_of(id).0)
    } else {
        payload(id)
    };
    let key = [0xff, 0, partition as u8, (id % 3) as u8];
    let mut record = BaseRecord::to(topic).partition(partition).payload(&value);
    record.key = (!id.is_multiple_of(11)).then_some(&key[..]);
    record.headers = id.is_multiple_of(7).then(|| OwnedHeaders::new().insert(Header { key: "", value: None::<&str> }));
    // A record that is not queued is not in the input, so nothing is expected of it.
    let _ = producer.send(record);
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

#[test]
fn a_storm_of_faults_loses_and_doubles_nothing() {
    let trigger = Trigger::default();
    let (cluster, brokers) = proxied_cluster(NODES, &trigger);
    let mut random = fastrand::Rng::with_seed(setting("LOGTRIAGE_TEST_SEED").unwrap_or(1));

    for (index, protocol) in PROTOCOLS.into_iter().enumerate() {
        let mut trial = Trial::on(cluster.clone()).with_topics();
        trial.brokers.clone_from(&brokers);
        trial.configure("low", "max.message.bytes", "50000");
        trial.create(&trial.topic("copy"));
        let limit = "limit: { records: 200, per: 1s, by: [fingerprint], overflow: low }";
        let copies =
            format!("copies: [{{ name: copy, topic: {}, if: {{ severity: [fatal, debug] }} }}]", trial.topic("copy"));
        let rules = trial.topology().replace("batch: { period: 1s }", &format!("batch: {{ period: 1s }}\n    {limit}"));
        std::fs::write(trial.topology_path(), format!("{rules}{copies}")).unwrap();
        // The small queue makes sends fail at once, which a commit would not notice by itself.
        let arguments =
            [protocol, &["-X", "transaction.timeout.ms=3000", "-X", "queue.buffering.max.messages=300"]].concat();
        let (partitions, done) = (AtomicI32::new(PARTITIONS), AtomicBool::new(false));
        trial.send_keyless(0..BACKLOG, PARTITIONS);
        let mut storm = Storm {
            trial: &trial,
            arguments,
            replicas: Vec::new(),
            trigger: trigger.clone(),
            partitions: &partitions,
            lane_limit: 50_000,
            random: random.fork(),
        };
        (0..2).for_each(|_| storm.start_replica(free_port()));
        let deck = |turn: usize| {
            use Fault::*;
            [
                Kill,
                Kill,
                Zombie,
                Join,
                Leave,
                CutCommit(Cut::BeforeRequest),
                CutCommit(Cut::BeforeAnswer),
                AddPartition,
                LoseBroker(turn % NODES),
                LowerLimit,
            ]
        };
        let count = setting("LOGTRIAGE_TEST_FAULTS")
            .map_or(deck(0).len(), |faults| (faults as usize).div_ceil(PROTOCOLS.len()));
        let mut faults: Vec<_> = (index..).flat_map(deck).take(count).collect();
        random.shuffle(&mut faults);

        thread::scope(|scope| {
            scope.spawn(|| feed(&trial, &partitions, &done));
            let inflicted = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                storm.await_progress();
                let has_overtaken = |replica: &Process| replica.metric("overtaken_records_total") > 0.0;
                wait_until("records overtake", || storm.replicas.iter().any(has_overtaken));
                for &fault in &faults {
                    eprintln!("{protocol:?}: {fault:?}");
                    storm.inflict(fault);
                }
            }));
            done.store(true, Relaxed);
            inflicted.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        });
        let (code, report) = trial.audit();
        assert_eq!(code, Some(0), "while records are ahead: {report:?}");
        storm.replicas = vec![trial.router(&storm.arguments)];
        let records = trial.assert_exactly_once();
        let copied =
            Vec::from_iter(trial.ids_in("raw").into_iter().filter(|&id| matches!(kind_of(id).0, "fatal" | "debug")));
        assert!(trial.ids_in("copy") == copied, "the copy has lost or doubled records");
        let (code, report) = trial.audit();
        assert_eq!((code, &report[0]["present"]), (Some(0), &records.into()), "{report:?}");
        eprintln!("{protocol:?}: {count} faults, {records} records, none lost or doubled");
    }
}

#[test]
fn of_two_replicas_with_one_name_one_stops_with_a_clear_message() {
    for protocol in [PROTOCOLS[0], PROTOCOLS[2]] {
        let trial = Trial::new();
        let arguments = [protocol, &["--instance", "twin"]].concat();
        let mut twins = vec![trial.router(&arguments).ready(), trial.router(&arguments)];
        let mut ids = (0..).step_by(100);
        let stopped = eventually("one of them stops", || {
            ids.next().into_iter().for_each(|first| trial.send_ids(first..first + 100));
            twins.iter_mut().position(|twin| !twin.is_running())
        });
        twins.remove(stopped).fails_with("give each replica its own --instance");
        trial.assert_exactly_once();
    }
}

#[test]
fn spare_replicas_are_ready_and_all_stop_cleanly_in_the_middle_of_a_rebalance() {
    for protocol in PROTOCOLS {
        let trial = Trial::new();
        let mut replicas = [(); PARTITIONS as usize + 2].map(|()| trial.router(protocol)).map(Process::ready);
        replicas.iter().for_each(|replica| replica.signal(Signal::SIGSTOP));
        trial.send_ids(0..1_000);
        sleep(ZOMBIE_SLEEP);
        // Each finds its session gone, and is stopped at another point on its way back.
        for (index, replica) in replicas.iter().enumerate() {
            replica.signal(Signal::SIGCONT);
            sleep(Duration::from_millis(4 << index));
            replica.signal(Signal::SIGTERM);
        }
        replicas.iter_mut().for_each(|replica| assert_eq!(replica.exit_code(), Some(0)));
        let _last = trial.router(protocol);
        trial.assert_exactly_once();
    }
}
