//! `logtriage audit`, with faults planted for it to find.

use rdkafka::{Message, Offset};
use serde_json::json;

use crate::support::trial::{PARTITIONS, Trial, payload};

fn route(trial: &Trial, ids: std::ops::Range<u64>) {
    trial.send("raw", ids.map(payload));
    let mut router = trial.router(&[]);
    trial.await_routed();
    router.stop();
}

#[test]
fn a_planted_loss_and_a_planted_duplicate_are_both_reported() {
    let trial = Trial::new();
    route(&trial, 0..10);
    assert_eq!(trial.audit().0, Some(0));

    trial.send("raw", (10..13).map(payload));
    trial.commit_offset(&trial.name, "raw", 13, "");
    route(&trial, 13..20);
    let routed = trial.read("high");
    trial.send(
        "low",
        routed
            .iter()
            .filter(|message| crate::support::trial::id_of(message) == 6)
            .map(|message| message.payload().unwrap()),
    );

    let (code, report) = trial.audit();
    let topic = trial.topic("raw");
    assert_eq!(
        report,
        [
            json!({ "finding": "missing", "topic": topic, "partition": 0, "first": 10, "last": 12 }),
            json!({ "finding": "doubled", "topic": topic, "partition": 0, "first": 6, "last": 6 }),
            json!({ "ok": false, "present": 17, "dropped": 0, "unchecked": 0, "missing": 3, "doubled": 1 }),
        ]
    );
    assert_eq!(code, Some(1));
}

#[test]
fn drops_and_retention_are_no_loss() {
    let trial = Trial::new();
    trial.edit_topology("lanes:\n", "lanes:\n  - { name: noise, drop: true, if: { severity: debug } }\n");
    route(&trial, 0..50);
    trial.delete_records("raw", 0, Offset::Offset(10));
    (0..PARTITIONS).for_each(|partition| trial.delete_records("high", partition, Offset::End));

    let (code, report) = trial.audit();
    assert_eq!(
        report,
        [json!({ "ok": true, "present": 24, "dropped": 8, "unchecked": 18, "missing": 0, "doubled": 0 })]
    );
    assert_eq!(code, Some(0));
}
