//! What version 0.1.0 stored is read whole. `data/0.1.0` has its topologies, and what it wrote to one partition of each topic.

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};
use serde_json::{Value, json};

use crate::support::process::logtriage;
use crate::support::trial::{Trial, json_of};
use crate::support::{TIMEOUT, project_file};

fn stored(trial_name: &str) -> Value {
    serde_json::from_str(&project_file("tests/data/0.1.0/kafka.json").replace("logs-raw", &format!("{trial_name}-raw")))
        .unwrap()
}

fn restore(trial: &Trial, stored: &Value) {
    let producer = trial.producer(&[]);
    for (suffix, records) in stored["topics"].as_object().unwrap() {
        let topic = trial.topic(suffix);
        for record in records.as_array().unwrap() {
            let value: Vec<_> = record["value_latin1"].as_str().unwrap().chars().map(|byte| byte as u8).collect();
            let headers = (record["headers"].as_object().unwrap().iter())
                .fold(OwnedHeaders::new(), |headers, (key, value)| {
                    headers.insert(Header { key, value: value.as_str() })
                });
            producer.send(BaseRecord::<(), _>::to(&topic).partition(0).payload(&value).headers(headers)).unwrap();
        }
    }
    producer.flush(TIMEOUT).unwrap();
    for (suffix, group) in [("raw", trial.name.clone()), ("low", format!("{}-deliver.low", trial.name))] {
        let committed = &stored["offsets"][suffix];
        trial.commit_offset(
            &group,
            suffix,
            committed["offset"].as_i64().unwrap(),
            committed["metadata"].as_str().unwrap(),
        );
    }
}

#[test]
fn its_topologies_pass_their_examples_and_keep_their_hashes() {
    for (name, hash) in stored("")["rules_hashes"].as_object().unwrap() {
        let path = format!("{}/tests/data/0.1.0/{name}", env!("CARGO_MANIFEST_DIR"));
        let report: Value =
            serde_json::from_slice(&logtriage().args(["check", "--json", "-t", &path]).output().unwrap().stdout)
                .unwrap();
        assert_eq!((&report["ok"], &report["rules_hash"]), (&json!(true), hash), "{name}: {report}");
    }
}

#[test]
fn its_records_and_offsets_are_audited_and_routing_and_delivery_go_on_from_them() {
    let trial = Trial::new();
    let stored = stored(&trial.name);
    restore(&trial, &stored);
    // Two records came before the group began.
    let routed = stored["topics"]["raw"].as_array().unwrap().len() - 2;
    let clean =
        |present| json!({ "ok": true, "present": present, "dropped": 0, "unchecked": 0, "missing": 0, "doubled": 0 });
    assert_eq!(trial.audit().1, [clean(routed)]);

    let _router = trial.router(&[]).ready();
    trial.send("raw", [r#"{"n":6,"level":"info"}"#]);
    trial.await_routed();
    assert_eq!(trial.audit().1, [clean(routed + 1)]);
    assert_eq!(json!(trial.offset_metadata(&trial.name, "raw")), stored["offsets"]["raw"]["metadata"]);

    let delivered = stored["delivered"].as_array().unwrap();
    let mut rest: Vec<_> =
        trial.read("low").iter().map(json_of).filter(|record| !delivered.contains(&record["n"])).collect();
    let mut deliver = trial.deliver(&["--lanes", "low"]);
    deliver.await_metric("deliver_records_total", rest.len());
    deliver.stop();
    let mut printed: Vec<Value> = deliver.stdout().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    [&mut rest, &mut printed].into_iter().for_each(|records| records.sort_by_key(|record| record["n"].as_u64()));
    assert_eq!(printed, rest);
}
