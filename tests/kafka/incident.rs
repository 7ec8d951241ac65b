//! What the person on call does in a storm: look, limit, change the lanes, and bring records back.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use rdkafka::Offset;
use rdkafka::producer::{BaseRecord, Producer};
use serde_json::{Value, json};

use crate::support::process::Process;
use crate::support::trial::{LANES, PARTITIONS, Trial, id_of, json_of, payload};
use crate::support::webhook::Endpoint;
use crate::support::{SLOW_READER, TIMEOUT, eventually, wait_until};

const TOP_LANE: &str = "batch: { count: 1 }";
const LOW_LANE: &str = "  - name: low\n";

/// The exit code, and the last line of JSON.
fn ask(trial: &Trial, command: &str, arguments: &[&str]) -> (Option<i32>, Value) {
    let output = trial.command(command).arg("--json").args(arguments).output().unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    let last = serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).last();
    (output.status.code(), last.unwrap_or_default())
}

/// The default topology with more fields, without its examples, and with these replacements.
fn write_rules(trial: &Trial, changes: &[(&str, &str)]) {
    let rules = trial.topology().replace("fields:\n", "fields:\n  service: {}\n  trace: {}\n");
    let rules = rules.split("\nexamples:").next().unwrap().to_owned();
    let changed = changes.iter().fold(rules, |rules, (from, to)| {
        assert!(rules.contains(from), "{from}");
        rules.replace(from, to)
    });
    std::fs::write(trial.topology_path(), changed).unwrap();
}

fn reload(trial: &Trial, router: &Process, changes: &[(&str, &str)]) {
    write_rules(trial, changes);
    await_rules(trial, router);
}

fn await_rules(trial: &Trial, router: &Process) {
    let hash = &ask(trial, "check", &[]).1["rules_hash"];
    router.await_metric(&format!("rules_info{{hash={hash}}}"), 1);
}

fn dropping(severity: &str) -> String {
    format!("  - {{ name: noise, drop: true, if: {{ severity: {severity} }} }}\n  - name: normal\n")
}

#[track_caller]
fn assert_audit_is_clean(trial: &Trial, arguments: &[&str]) -> Value {
    let (code, report) = ask(trial, "audit", arguments);
    assert_eq!((code, &report["unchecked"]), (Some(0), &json!(0)), "{report}");
    report
}

#[test]
fn a_storm_is_seen_traced_to_its_source_and_limited() {
    let trial = Trial::new();
    write_rules(&trial, &[]);
    trial.send_ids(0..100);
    let (code, status) = ask(&trial, "status", &[]);
    assert_eq!((code, &status["members"], &status["backlog_records"]), (Some(1), &json!([]), &json!(100)), "{status}");

    let (router, done) = (trial.router(&[]).ready(), AtomicBool::new(false));
    let crash = |id: u64, service| {
        format!(r#"{{"id":{id},"level":"fatal","service":"{service}","message":"worker {id} died"}}"#)
    };
    let (storm, watched) = (
        || {
            for first in (1_000..).step_by(200).take_while(|_| !done.load(Relaxed)) {
                trial.send(
                    "raw",
                    (first..first + 200).map(|id| crash(id, if id % 200 == 0 { "search" } else { "Cart" })),
                );
            }
        },
        || {
            let top = eventually("top has a sample", || {
                Some(ask(&trial, "top", &["-n", "3"]).1).filter(|top| top["senders"][0]["share"].is_f64())
            });
            assert_eq!(
                (&top["senders"][0]["key"], &top["senders"][0]["severity"]),
                (&json!("cart"), &json!("FATAL")),
                "{top}"
            );
            assert_eq!(
                (top["members"][0]["partitions"].as_i64(), &top["ok"]),
                (Some(PARTITIONS.into()), &json!(true)),
                "{top}"
            );
            let summary = ask(&trial, "classify", &["--since", "1h", "--by", "fingerprint"]).1;
            assert_eq!(summary["senders"][0]["key"], "worker # died", "{summary}");

            let limited = format!("{TOP_LANE}\n    limit: {{ records: 10, per: 365d, by: [service], overflow: high }}");
            reload(&trial, &router, &[(TOP_LANE, &limited)]);
            wait_until("the limit acts", || router.metric("limited_records_total") > 1_000.0);
        },
    );
    thread::scope(|scope| {
        scope.spawn(storm);
        let watched = std::panic::catch_unwind(std::panic::AssertUnwindSafe(watched));
        done.store(true, Relaxed);
        watched.unwrap();
    });
    trial.await_routed();
    let before = trial.read("critical").len();
    trial.send("raw", [crash(7, "cart"), crash(8, "pay")]);
    trial.await_routed();
    let overflowed =
        trial.read("high").iter().map(json_of).find(|record| record["message"] == "worker 7 died").unwrap();
    assert_eq!((&overflowed["limited_from"], &overflowed["priority"]), (&json!("critical"), &json!("high")));
    assert_eq!(trial.read("critical").len(), before + 1);
    assert_audit_is_clean(&trial, &[]);

    let explained = ask(&trial, "explain", &[overflowed["logtriage"]["source"].as_str().unwrap()]).1;
    assert!(explained["output"].as_str().unwrap().contains("worker 7 died"), "{explained}");
    assert!(explained["storm_control"].as_str().unwrap().contains("for each service"), "{explained}");
}

#[test]
fn a_limit_keeps_a_crash_loop_from_overtaking_and_others_still_do() {
    let trial = Trial::new();
    let limited = format!("{TOP_LANE}\n    limit: {{ records: 5, per: 365d, by: [service], overflow: high }}");
    write_rules(&trial, &[(TOP_LANE, &limited)]);
    trial.send("raw", (0..200_000).map(|id| payload(5 * id + 3)));
    let router = trial.router(SLOW_READER).ready();
    let fatal = |service: &str| format!(r#"{{"id":0,"level":"fatal","service":"{service}"}}"#);
    wait_until("the loop overtakes", || {
        trial.send("raw", vec![fatal("cart"); 1_000]);
        router.metric("overtaken_records_total") > 0.0
    });
    trial.send("raw", [fatal("pay")]);
    wait_until("another service overtakes", || trial.read("critical").iter().any(|it| json_of(it)["service"] == "pay"));
    router.await_metric("overtaken_records_total", 6);
}

#[test]
fn a_reload_adds_and_removes_lanes_copies_samples_and_lists_without_a_rebalance() {
    let trial = Trial::new();
    write_rules(&trial, &[]);
    let router = trial.router(&["--create-topics"]).ready();
    let send = |ids: std::ops::Range<u64>| {
        let record =
            |id: u64| format!(r#"{{"id":{id},"level":"debug","service":"s{}","trace":"t{}"}}"#, id % 2, id / 10);
        trial.send("raw", ids.map(record));
        trial.await_routed();
    };
    let list = trial.folder.path().join("vip.txt");
    std::fs::write(&list, "\u{feff}S0\r\n\r\n").unwrap();
    let (debug, audit) = (trial.topic("debug"), trial.topic("audit"));
    let lane = format!(
        "  - {{ name: debug, topic: {debug}, if: {{ severity: debug }}, sample: {{ keep: 10%, by: trace }} }}\n{LOW_LANE}"
    );
    let copies =
        format!("copies: [{{ name: audit, topic: {audit}, if: {{ service: {{ in_file: vip.txt }} }} }}]\naging:");
    reload(&trial, &router, &[(LOW_LANE, &lane), ("aging:", &copies)]);
    router.await_metric(&format!(r#"lane_info{{lane="debug",rank="4",topic="{debug}"}}"#), 1);
    send(0..10_000);

    let kept = trial.read("debug");
    let traces = BTreeSet::from_iter(kept.iter().map(|record| id_of(record) / 10));
    assert!((70..130).contains(&traces.len()) && kept.len() == 10 * traces.len(), "{} of {traces:?}", kept.len());
    assert!(kept.iter().all(|record| json_of(record)["sample_rate"] == 10));
    assert_eq!(trial.ids_in("audit"), Vec::from_iter((0..10_000).step_by(2)));
    assert!(trial.read("audit").iter().all(|record| json_of(record).get("sample_rate").is_none()));
    router.await_metric("sampled_out_records_total", 10_000 - kept.len());
    let report = assert_audit_is_clean(&trial, &[]);
    assert_eq!((&report["dropped"], &report["copied"]), (&json!(10_000 - kept.len()), &json!(5_000)));

    std::fs::write(&list, "s1").unwrap();
    await_rules(&trial, &router);
    send(10_000..10_002);
    assert_eq!(trial.ids_in("audit").last(), Some(&10_001));

    thread::scope(|scope| {
        scope.spawn(|| (20_000..40_000).step_by(500).for_each(|first| trial.send_ids(first..first + 500)));
        reload(&trial, &router, &[]);
    });
    send(50_000..50_001);
    assert_eq!((trial.ids_in("low").last(), router.metric("rebalances_total")), (Some(&50_000), 1.0));
    // Today's rules sample nothing, so what was left out can be brought back.
    assert_eq!(ask(&trial, "replay", &["--since", "1h", "--also", &debug, "--write"]).0, Some(0));
    assert_eq!(assert_audit_is_clean(&trial, &["--also", &debug])["present"], 30_003);
}

#[test]
fn replay_brings_back_what_a_rule_dropped_and_doubles_nothing_when_it_is_killed_or_run_twice() {
    const RECORDS: u64 = 150_000;
    let trial = Trial::new();
    write_rules(&trial, &[("  - name: normal\n", &dropping("[warn, info]"))]);
    let router = trial.router(&[]).ready();
    trial.send_keyless(0..RECORDS, PARTITIONS);
    trial.await_routed();
    reload(&trial, &router, &[]);
    assert_eq!(ask(&trial, "audit", &[]).1["missing"], RECORDS / 5 * 2);
    let report = ask(&trial, "replay", &["--since", "1h"]).1;
    assert_eq!(
        (&report["lanes"], trial.read("normal").len()),
        (&json!({ "normal": RECORDS / 5, "low": RECORDS / 5 }), 0)
    );
    assert_eq!(ask(&trial, "replay", &["--since", "2h", "--until", "1h", "--write"]).1["records"], 0);

    let start = || Process::start(trial.command("replay").args(["--since", "1h", "--write"]), 0);
    let killed = start();
    wait_until("it writes", || trial.ends(&trial.topic("normal")).is_some_and(|ends| ends.iter().any(|&end| end > 0)));
    drop(killed);
    let mut twins = [start(), start()];
    trial.send_ids(RECORDS..RECORDS + 1_000);
    assert!(twins.iter_mut().map(Process::exit_code).collect::<Vec<_>>().contains(&Some(0)));
    trial.assert_exactly_once();
    assert_audit_is_clean(&trial, &[]);
}

#[test]
fn replay_skips_what_retention_may_have_removed_and_audit_takes_a_window() {
    let trial = Trial::new();
    let (producer, topic) = (trial.producer(&[]), trial.topic("raw"));
    let hour_ago_ms = chrono::Utc::now().timestamp_millis() - 3_600_000;
    for id in 0..100 {
        let value = payload(id);
        producer.send(BaseRecord::<(), _>::to(&topic).partition(0).payload(&value).timestamp(hour_ago_ms)).unwrap();
    }
    producer.flush(TIMEOUT).unwrap();
    let _router = trial.router(&[]).ready();
    trial.send_ids(100..150);
    trial.await_routed();
    assert_eq!(assert_audit_is_clean(&trial, &["--since", "30m"])["present"], 50);
    assert_eq!(assert_audit_is_clean(&trial, &["--until", "30m"])["present"], 100);

    (0..PARTITIONS).for_each(|partition| trial.delete_records("low", partition, Offset::End));
    let report = ask(&trial, "replay", &["--since", "2h", "--write"]).1;
    assert_eq!((&report["records"], &report["skipped"]), (&json!(0), &json!(60)), "{report}");
    assert_eq!(LANES.iter().map(|lane| trial.read(lane).len()).sum::<usize>(), 90);
    // One of the twenty comes first in its partition, so no other record shows that it was routed in that time.
    assert_eq!(ask(&trial, "replay", &["--since", "2h", "--lanes-whole-since", "30m"]).1["records"], 19);
}

#[test]
fn replay_writes_no_part_of_a_value_that_its_lane_and_its_copy_have_whole() {
    let trial = Trial::new();
    let copies = format!("copies: [{{ name: all, topic: {} }}]\naging:", trial.topic("all"));
    write_rules(&trial, &[("aging:", &copies)]);
    let _router = trial.router(&["--create-topics"]).ready();
    trial.send("raw", [r#"{"items":[{"level":"info"},{"level":"fatal"}]}"#]);
    trial.await_routed();
    write_rules(&trial, &[("aging:", &format!("batches: [items]\n{copies}"))]);
    assert_eq!(ask(&trial, "replay", &["--since", "1h", "--write"]).1["records"], 0);
    assert_eq!(assert_audit_is_clean(&trial, &[])["copied"], 1);
}

#[test]
fn refused_records_are_delivered_again_once_and_stay_dead_letters_while_they_are_refused() {
    let trial = Trial::new();
    let strict = Endpoint::start(|post| (if post.body.contains(r#""id":3,"#) { 422 } else { 200 }, String::new()));
    let deliver = trial.deliver(&["--to", &strict.url]);
    trial.send("low", (0..10).map(payload));
    let mut later = 100..;
    wait_until("the record is a dead letter", || {
        trial.send("low", later.next().map(payload));
        deliver.metric("deliver_refused_records_total") > 0.0
    });
    let status = ask(&trial, "status", &[]).1;
    assert!(
        status["dead_letters"] == json!({ "refused": 1 }) && status["lanes"][3]["deliver_backlog"].is_i64(),
        "{status}"
    );

    let again = |url: &str| trial.command("deliver").args(["--refused", "--to", url]).status().unwrap().code();
    let (down, mended) = (Endpoint::start(|_| (401, String::new())), Endpoint::start(|_| (200, String::new())));
    assert_eq!([&down, &strict, &mended, &mended].map(|endpoint| again(&endpoint.url)), [2, 1, 0, 0].map(Some));
    assert_eq!((mended.taken(), mended.posts()[0].header("x-priority")), (payload(3) + "\n", "low"));
}
