//! Kafka values that hold many records.

use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};
use serde_json::{Value, json};

use crate::support::trial::{Trial, header, json_of, noise};
use crate::support::{TIMEOUT, project_bytes};

fn envelope(records: impl Iterator<Item = Value>) -> String {
    json!({ "resourceLogs": [{ "scopeLogs": [{ "logRecords": Vec::from_iter(records) }] }] }).to_string()
}

fn request_to(path: &str) -> Value {
    json!({ "severityNumber": 9, "attributes": [{ "key": "path", "value": { "stringValue": path } }] })
}

fn totals(present: u64, dropped: u64, unchecked: u64, missing: u64, doubled: u64) -> Value {
    json!({ "ok": missing + doubled == 0, "present": present, "dropped": dropped, "unchecked": unchecked, "missing": missing, "doubled": doubled })
}

#[test]
fn each_record_of_the_collectors_request_gets_its_lane_with_the_key_the_headers_and_its_index() {
    let trial = Trial::new();
    let (producer, topic, request) =
        (trial.producer(&[]), trial.topic("raw"), project_bytes("tests/data/collector-request.binpb"));
    let headers = OwnedHeaders::new().insert(Header { key: "tenant", value: Some("acme") });
    producer.send(BaseRecord::to(&topic).partition(2).key("k").payload(&request).headers(headers)).unwrap();
    producer.flush(TIMEOUT).unwrap();
    let _router = trial.router(&[]);
    trial.await_routed();

    let (critical, low) = (trial.read("critical"), trial.read("low"));
    assert_eq!((critical.len(), low.len()), (1, 19));
    let fatal = json_of(&critical[0]);
    assert_eq!(
        (&fatal["resource"]["service.name"], &fatal["logtriage"]["source"]),
        (&json!("shop"), &json!(format!("{topic}/2/0/7")))
    );
    assert!(low.iter().all(|record| record.key() == Some(b"k") && header(record, "tenant").as_deref() == Some("acme")));
    assert_eq!(trial.audit().1, [totals(20, 0, 0, 0, 0)]);
}

#[test]
fn a_health_check_is_dropped_alone_and_the_audit_checks_each_record() {
    let trial = Trial::new();
    trial.use_topology("kubernetes");
    trial.create(&trial.topic("debug"));
    trial.send("raw", [envelope((0..100).map(|index| request_to(if index == 0 { "/healthz" } else { "/pay" })))]);
    let mut router = trial.router(&[]);
    trial.await_routed();
    router.stop();
    assert_eq!((trial.read("low").len(), trial.audit().1), (99, vec![totals(99, 1, 0, 0, 0)]));

    let lane_record =
        |source: &str| format!(r#"{{"a":1,"logtriage":{{"source":"{}/0/{source}","score":10}}}}"#, trial.topic("raw"));
    let three = |first| envelope([first, "/pay", "/pay"].into_iter().map(request_to));
    // Offsets 1 and 2 are as 0.1.0 left them: routed whole, and dropped whole. Offset 3 has lost two records.
    trial.send("raw", [three("/pay"), three("/healthz"), three("/pay")]);
    trial.send("low", ["1", "3/0", "0/5"].map(lane_record));
    trial.commit_offset(&trial.name, "raw", 4, "");
    let finding = |kind: &str, offset: u64, [first, last]: [u64; 2]| json!({ "finding": kind, "topic": trial.topic("raw"), "partition": 0, "first": offset, "last": offset, "first_index": first, "last_index": last });
    assert_eq!(
        trial.audit(),
        (Some(1), vec![finding("missing", 3, [1, 2]), finding("doubled", 0, [5, 5]), totals(101, 2, 2, 2, 1)])
    );
}

#[test]
fn a_value_that_would_grow_past_the_limit_is_a_dead_letter() {
    let trial = Trial::new();
    let bomb = format!(r#"{{"logGroup":"{}","logEvents":[{}{{}}]}}"#, noise(100_000), "{},".repeat(100_000));
    trial.send("raw", [&bomb]);
    let router = trial.router(&[]);
    let peak_mib = router.peak_mib_until(|| trial.committed() == Some(1));
    let dead = trial.read("dead-letter");
    assert_eq!(
        (dead[0].payload(), header(&dead[0], "logtriage-reason")),
        (Some(bomb.as_bytes()), Some("too-many".to_owned()))
    );
    assert!(peak_mib < 100, "{peak_mib} MiB");
    assert_eq!(trial.audit().1, [totals(1, 0, 0, 0, 0)]);
}

#[test]
fn many_small_values_that_each_grow_a_hundredfold_stay_within_the_memory_budget() {
    let trial = Trial::new();
    let envelope = format!(r#"{{"logGroup":"{}","logEvents":[{}{{}}]}}"#, "x".repeat(2_000), "{},".repeat(499));
    trial.send("raw", vec![envelope; 200]);
    let router = trial.router(&["--memory", "32MiB"]);
    let peak_mib = router.peak_mib_until(|| trial.committed() == Some(200));
    router.await_metric("routed_records_total", 100_000);
    assert!(peak_mib < 32 + 64, "{peak_mib} MiB");
}
