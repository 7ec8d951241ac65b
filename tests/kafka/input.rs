//! Input that is hard to read: it inflates, is corrupt, is replaced beneath the router, or has foreign metadata.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::{Message, Offset};

use crate::support::cluster::{Cluster, Extras};
use crate::support::trial::{Trial, payload};
use crate::support::{PROTOCOLS, TIMEOUT};

/// Repeats one stack trace through Kafka's Java producer, whose zstd frames do not say what they inflate to.
fn crash_loop(trial: &Trial, record_bytes: usize, records: usize, settings: &str) {
    let trace = "at com.example.Checkout.pay(Checkout.java:42) ".repeat(record_bytes / 46);
    let (name, topic, brokers) = (&trial.name, trial.topic("raw"), trial.cluster.brokers());
    trial.cluster.host.run(&format!(r#"echo '{{"level":"error","trace":"{trace}"}}' >{name}.json"#));
    trial.cluster.tool(&format!(
        "-Xmx2g org.apache.kafka.tools.ProducerPerformance --topic {topic} --num-records {records} --throughput -1 \
         --payload-file {name}.json --producer-props bootstrap.servers={brokers} compression.type=zstd {settings}"
    ));
}

/// The records are dropped, which spares the broker as many lane records.
fn dropping_errors() -> Trial {
    let trial = Trial::new();
    trial.edit_topology("lanes:\n", "lanes:\n  - { name: loop, drop: true, if: { trace: { exists: true } } }\n");
    let text = std::fs::read_to_string(trial.topology_path()).unwrap().replace("fields:\n", "fields:\n  trace: {}\n");
    std::fs::write(trial.topology_path(), text).unwrap();
    trial
}

#[test]
fn a_zstd_batch_of_500_mb_is_routed_and_past_the_limit_pauses_only_its_partition() {
    let trial = dropping_errors();
    crash_loop(
        &trial,
        16_000,
        31_250,
        "batch.size=540000000 buffer.memory=600000000 linger.ms=60000 delivery.timeout.ms=200000",
    );
    assert!(trial.ends(&trial.topic("raw")).unwrap().contains(&31_250), "it is one batch");
    trial.send_ids(0..100);

    let mut limited = trial.router(&["--max-inflated", "64MiB"]);
    limited.await_metric("paused_partitions", 1);
    limited.await_log("--max-inflated");
    limited.await_metric("routed_records_total", 75);
    limited.await_metric("ready", 1);
    limited.stop();

    let router = trial.router(&[]);
    router.await_metric("routed_records_total", 31_250 + 25);
    assert_eq!(router.metric("paused_partitions"), 0.0);
}

#[test]
fn a_lasting_crash_loop_in_zstd_stays_near_the_memory_budget() {
    let trial = dropping_errors();
    crash_loop(&trial, 4_000, 200_000, "");
    let router = trial.router(&["--memory", "128MiB"]);
    let peak_mib = router.peak_mib_until(|| trial.committed() == Some(200_000));
    // The promise is 100 MiB above the budget. These records are dropped, so the half that batches take is left out.
    assert!(peak_mib < 128 / 2 + 100, "{peak_mib} MiB");
}

fn segment(trial: &Trial) -> String {
    format!("data0/{}-0/00000000000000000000.log", trial.topic("raw"))
}

fn segment_bytes(trial: &Trial) -> usize {
    trial.cluster.host.run(&format!("wc -c <{}", segment(trial))).trim().parse().unwrap()
}

pub fn corrupt_a_batch(trial: &Trial) {
    let (producer, topic) = (trial.producer(&[("compression.type", "none")]), trial.topic("raw"));
    producer.send(BaseRecord::<(), _>::to(&topic).partition(0).payload(&payload(1_000_000))).unwrap();
    producer.flush(TIMEOUT).unwrap();
    let place = segment_bytes(trial) - 10;
    trial.cluster.host.run(&format!("printf X | dd of={} bs=1 seek={place} conv=notrunc", segment(trial)));
}

#[test]
fn a_corrupt_batch_pauses_its_partition_until_it_is_deleted() {
    let trial = Trial::new();
    trial.send("raw", [payload(1_000)]);
    corrupt_a_batch(&trial);
    trial.send_ids(0..100);
    let mut router = trial.router(&[]);
    router.await_log(&format!("{}/0 is paused at offset 1", trial.topic("raw")));
    router.await_metric("routed_records_total", 76);
    router.await_metric("paused_partitions", 1);
    router.stop();

    trial.delete_records("raw", 0, Offset::Offset(2));
    let router = trial.router(&[]);
    router.await_metric("routed_records_total", 25);
    assert_eq!([router.metric("input_lost_records_total"), router.metric("paused_partitions")], [1.0, 0.0]);
}

#[test]
fn an_input_that_is_made_anew_is_read_from_its_beginning() {
    for protocol in PROTOCOLS {
        let trial = Trial::new();
        let router = trial.router(protocol).ready();
        trial.send_ids(0..1_000);
        trial.await_routed();
        router.signal(Signal::SIGSTOP);
        trial.delete("raw");
        trial.create(&trial.topic("raw"));
        trial.send_ids(1_000..4_000);
        router.signal(Signal::SIGCONT);

        router.await_metric("routed_records_total", 4_000);
        trial.await_routed();
        assert_eq!(trial.ids_in("critical"), Vec::from_iter((0..4_000).step_by(5)), "{protocol:?}");
    }
}

#[test]
fn a_truncated_log_is_read_again_from_where_it_was_cut() {
    let trial = Trial::on(Cluster::start(1, &Extras::default())).with_topics();
    let router = trial.router(&["-X", "session.timeout.ms=100000"]).ready();
    trial.send("raw", (0..10).map(payload));
    let kept_bytes = segment_bytes(&trial);
    trial.send("raw", (10..20).map(payload));
    trial.await_routed();

    router.signal(Signal::SIGSTOP);
    trial.cluster.stop(0, "KILL");
    trial.cluster.host.run(&format!("dd if=/dev/null of={} bs=1 seek={kept_bytes}", segment(&trial)));
    trial.cluster.launch(0);
    trial.cluster.await_all();
    trial.send("raw", (20..50).map(payload));
    router.signal(Signal::SIGCONT);

    router.await_log("is read again from offset 10: Kafka has lost the end of its log");
    router.await_metric("routed_records_total", 50);
    router.await_metric("input_resets_total", 1);
    assert_eq!(trial.ids_in("critical"), Vec::from_iter((0..50).step_by(5)));
}

#[test]
fn an_offset_past_the_end_pauses_its_partition() {
    let trial = Trial::new();
    trial.commit_offset(&trial.name, "raw", 30, "");
    trial.send_ids(0..100);
    let router = trial.router(&[]);
    router.await_log("it ends at offset 25, and the group");
    trial.send_ids(100..200);
    router.await_metric("routed_records_total", 150);
    sleep(Duration::from_secs(2));
    assert_eq!([router.metric("paused_partitions"), router.metric("routed_records_total")], [1.0, 150.0]);
}

#[test]
fn a_record_with_more_headers_than_librdkafka_reads_is_counted_and_kept_whole() {
    let trial = Trial::new();
    let headers = (0..100_001).fold(OwnedHeaders::new(), |all, _| all.insert(Header { key: "k", value: Some("v") }));
    let (producer, topic, value) = (trial.producer(&[]), trial.topic("raw"), payload(0));
    producer.send(BaseRecord::<(), _>::to(&topic).partition(0).payload(&value).headers(headers)).unwrap();
    producer.flush(TIMEOUT).unwrap();
    let router = trial.router(&[]);
    assert_eq!(trial.assert_exactly_once(), 1);
    router.await_metric("truncated_records_total", 1);

    assert_eq!(trial.read("dead-letter")[0].payload(), Some(value.as_bytes()));
    let consumer = "org.apache.kafka.tools.consumer.ConsoleConsumer --from-beginning --max-messages 1 --property print.headers=true";
    let printed = trial.cluster.tool(&format!(
        "{consumer} --topic {} --bootstrap-server {}",
        trial.topic("dead-letter"),
        trial.brokers
    ));
    assert_eq!(printed.matches("k:v,").count(), 100_001);
}

#[test]
fn offset_metadata_of_a_later_version_stops_the_reader_and_stays() {
    let trial = Trial::new();
    trial.send_ids(0..100);
    trial.send("low", [payload(3)]);
    let (later, lane_group) = ("logtriage77 new=1", format!("{}-deliver.low", trial.name));
    trial.commit_offset(&trial.name, "raw", 0, later);
    trial.commit_offset(&lane_group, "low", 0, later);
    trial.router(&[]).fails_with("has the format `logtriage77`");
    trial.deliver(&[]).fails_with("has the format `logtriage77`");
    assert_eq!([trial.offset_metadata(&trial.name, "raw"), trial.offset_metadata(&lane_group, "low")], [later; 2]);

    trial.commit_offset(&trial.name, "raw", 0, "reset by hand");
    trial.router(&[]).await_metric("routed_records_total", 100);
}
