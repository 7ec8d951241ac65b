//! `logtriage run` on a healthy broker.

use std::os::unix::fs::symlink;
use std::time::Duration;

use base64::Engine;
use nix::sys::signal::Signal;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::{Message, Offset};
use serde_json::{Value, json};

use crate::support::trial::{LANES, Trial, header, json_of, noise, payload};
use crate::support::{PROTOCOLS, TIMEOUT, project_file, wait_until};

#[test]
fn two_replicas_route_exactly_once_while_they_are_killed() {
    const RECORDS: u64 = 240_000;
    let trial = Trial::new();
    // Small batches, so that every kill finds work under way.
    let arguments = ["--memory", "16MiB"];
    let mut replicas = vec![trial.router(&arguments).ready(), trial.router(&arguments).ready()];
    for round in 0..6 {
        let (before, producer) = (trial.committed(), trial.producer(&[]));
        trial.queue_ids(&producer, RECORDS / 6 * round..RECORDS / 6 * (round + 1));
        wait_until("routing goes on", || trial.committed() > before);
        let port = replicas.remove(0).port;
        replicas.push(trial.start_on("run", port, &arguments));
        producer.flush(TIMEOUT).unwrap();
    }
    assert_eq!(trial.assert_exactly_once(), RECORDS as usize);
}

#[test]
fn every_log_case_reaches_one_of_its_lanes() {
    let trial = Trial::new();
    let cases: Vec<Value> =
        project_file("tests/data/log-cases.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let input = |case: &Value| match case["input"].as_str() {
        Some(text) => text.as_bytes().to_vec(),
        None => base64::prelude::BASE64_STANDARD.decode(case["input_base64"].as_str().unwrap()).unwrap(),
    };
    trial.send("raw", cases.iter().map(input));
    let _router = trial.router(&[]);
    trial.await_routed();

    // Of a batch, the highest lane counts.
    let mut arrived = std::collections::BTreeMap::new();
    for lane in LANES.into_iter().chain(["dead-letter"]) {
        for message in trial.read(lane) {
            let text = String::from_utf8_lossy(message.payload().unwrap()).into_owned();
            let source =
                header(&message, "logtriage-source").unwrap_or_else(|| text.rsplit('"').nth(3).unwrap().to_owned());
            arrived.entry(source.split('/').nth(2).unwrap().parse::<usize>().unwrap()).or_insert(lane);
        }
    }
    assert_eq!(arrived.len(), cases.len());
    for (case, lane) in cases.iter().zip(arrived.into_values()) {
        assert!(case["lanes"].as_array().unwrap().contains(&lane.into()), "{} is in {lane}", case["name"]);
    }
}

#[test]
fn keys_and_headers_pass_through_and_the_timestamp_is_new() {
    let trial = Trial::new();
    let (producer, topic, value) = (trial.producer(&[]), trial.topic("raw"), payload(0));
    let headers = OwnedHeaders::new()
        .insert(Header { key: "same", value: Some(&b"\xff\0"[..]) })
        .insert(Header { key: "same", value: None::<&[u8]> })
        .insert(Header { key: "", value: Some("") });
    // Old, but within the retention, or the broker's next check would delete the input.
    let start_ms = chrono::Utc::now().timestamp_millis();
    let record = || BaseRecord::<[u8], _>::to(&topic).partition(3).payload(&value).timestamp(start_ms - 3_600_000);
    for record in [record().key(b"\0\xff"), record().key(b"").headers(headers), record().key(b"last")] {
        producer.send(record).unwrap();
    }
    producer.flush(TIMEOUT).unwrap();
    let _router = trial.router(&[]);
    trial.await_routed();

    let routed = trial.read("critical");
    assert_eq!(routed.iter().map(|message| message.key().unwrap()).collect::<Vec<_>>(), [&b"\0\xff"[..], b"", b"last"]);
    let headers: Vec<_> = routed[1].headers().unwrap().iter().map(|header| (header.key, header.value)).collect();
    assert_eq!(headers, [("same", Some(&b"\xff\0"[..])), ("same", None), ("", Some(&b""[..]))]);
    assert!(routed.iter().all(|message| message.partition() == 3 && message.timestamp().to_millis() >= Some(start_ms)));
    let annotations = format!(
        r#","severity":"FATAL","priority":"critical","priority_score":80,"logtriage":{{"source":"{topic}/3/0","score":80}}}}"#
    );
    assert_eq!(routed[0].payload_view::<str>().unwrap().unwrap(), value[..value.len() - 1].to_owned() + &annotations);
}

#[test]
fn a_header_name_that_is_not_utf8_stalls_nothing() {
    let trial = Trial::new();
    crate::support::wire::produce_with_header(&trial, payload(0).as_bytes(), b"caf\xe9");
    let _router = trial.router(&[]);
    assert_eq!(trial.assert_exactly_once(), 1);
}

#[test]
fn every_member_of_a_gzip_batch_is_routed() {
    let trial = Trial::new();
    crate::support::wire::produce_gzip_members(&trial, &[payload(0).as_bytes(), payload(1).as_bytes()]);
    let _router = trial.router(&[]);
    trial.await_routed();
    let mut ids = ["critical", "high", "normal", "low"].map(|lane| trial.ids_in(lane)).concat();
    ids.sort_unstable();
    assert_eq!(ids, [0, 1]);
}

#[test]
fn null_blank_and_binary_values_become_dead_letters_as_they_are() {
    let trial = Trial::new();
    let (producer, topic) = (trial.producer(&[]), trial.topic("raw"));
    let values = [None, Some(&b""[..]), Some(b" \n"), Some(b"a\0b")];
    for payload in values {
        producer.send(BaseRecord::<str, [u8]> { payload, ..BaseRecord::to(&topic).partition(0).key("k") }).unwrap();
    }
    producer.flush(TIMEOUT).unwrap();
    let router = trial.router(&[]);
    trial.await_routed();

    let dead = trial.read("dead-letter");
    assert_eq!(dead.iter().map(Message::payload).collect::<Vec<_>>(), values);
    assert_eq!(
        dead.iter().map(|message| header(message, "logtriage-reason").unwrap()).collect::<Vec<_>>(),
        ["empty", "empty", "empty", "binary"]
    );
    assert_eq!(header(&dead[3], "logtriage-source"), Some(format!("{topic}/0/3")));
    router.await_metric("dead_letters_total{reason=\"empty\"}", 3);
}

#[test]
fn a_record_too_large_for_its_lane_is_truncated_there_and_kept_whole() {
    // The second time, the limit is lowered behind the router's back.
    for known_at_start in [true, false] {
        let trial = Trial::new();
        let early = (!known_at_start).then(|| trial.router(&[]).ready());
        trial.configure("critical", "max.message.bytes", "4096");
        let router = early.unwrap_or_else(|| trial.router(&[]));
        let large = format!(r#"{{"id":5,"level":"fatal","trace":"{}"}}"#, noise(50_000));
        trial.send("raw", (0..2_000).map(|id| if id == 5 { large.clone() } else { payload(id) }));
        assert_eq!(trial.assert_exactly_once(), 2_000);

        let truncated: Vec<_> =
            trial.read("critical").iter().map(json_of).filter(|record| record["truncated"] == true).collect();
        assert!(
            matches!(&truncated[..], [only] if only["severity"] == "FATAL" && large.starts_with(only["raw"].as_str().unwrap()))
        );
        let dead = trial.read("dead-letter");
        assert_eq!((dead.len(), dead[0].payload().unwrap()), (1, large.as_bytes()));
        router.await_metric("truncated_records_total", 1);
        assert_eq!(trial.audit().0, Some(0));
    }
}

#[test]
fn no_key_header_or_size_can_stall_a_partition() {
    let trial = Trial::new();
    trial.configure("critical", "max.message.bytes", "2048");
    trial.configure("dead-letter", "max.message.bytes", "2048");
    let (producer, topic, big) = (trial.producer(&[]), trial.topic("raw"), noise(20_000));
    let (first, second, binary) = (payload(0), payload(5), format!("{big}\0{big}"));
    let record = |value| BaseRecord::<String, String>::to(&topic).partition(0).payload(value);
    producer.send(record(&first).key(&big)).unwrap();
    producer
        .send(record(&second).headers(OwnedHeaders::new().insert(Header { key: "big", value: Some(&big) })))
        .unwrap();
    producer.send(record(&binary).key(&big)).unwrap();
    producer.flush(TIMEOUT).unwrap();
    let _router = trial.router(&[]);
    trial.await_routed();

    assert_eq!(trial.ids_in("critical"), [0, 5]);
    let dead = trial.read("dead-letter");
    assert_eq!(
        dead.iter().map(|message| header(message, "logtriage-cut-from")).collect::<Vec<_>>(),
        [Some("40001".to_owned())]
    );
}

#[test]
fn a_record_that_fitted_only_because_it_was_compressed_is_kept_whole() {
    let trial = Trial::new();
    let large = format!(r#"{{"id":0,"level":"fatal","trace":"{}"}}"#, "frame ".repeat(500_000));
    trial.send("raw", [&large]);
    let _router = trial.router(&[]);
    assert_eq!(trial.assert_exactly_once(), 1);
    assert_eq!(trial.read("dead-letter")[0].payload().unwrap(), large.as_bytes());
}

#[test]
fn memory_stays_bounded_with_records_of_a_megabyte() {
    let trial = Trial::new();
    let trace = noise(1_000_000);
    trial.send("raw", (0..300).map(|id| format!(r#"{{"id":{id},"level":"info","trace":"{trace}"}}"#)));
    let router = trial.router(&["--memory", "32MiB"]);
    let peak_mib = router.peak_mib_until(|| trial.committed() == Some(300));
    assert!(peak_mib < 32 + 64, "{peak_mib} MiB");
}

#[test]
fn markers_and_aborted_input_leave_no_lag_and_an_idle_replica_starts_no_transaction() {
    let trial = Trial::new();
    let router = trial.router(&[]).ready();
    let producer = trial.producer(&[("transactional.id", &trial.topic("input"))]);
    producer.init_transactions(TIMEOUT).unwrap();
    for (ids, commit) in [(0..50, true), (50..100, false), (100..150, true), (150..200, false)] {
        producer.begin_transaction().unwrap();
        trial.queue_ids(&producer, ids);
        producer.flush(TIMEOUT).unwrap();
        if commit { producer.commit_transaction(TIMEOUT) } else { producer.abort_transaction(TIMEOUT) }.unwrap();
    }
    wait_until("the last marker is written", || {
        trial.ends(&trial.topic("raw")).is_some_and(|ends| ends.iter().sum::<i64>() == 216)
    });
    assert_eq!(trial.assert_exactly_once(), 100);
    router.await_metric("input_lag_records", 0);
    router.await_metric("input_lag_seconds", 0);

    let transactions = router.metric("transactions_total");
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(router.metric("transactions_total"), transactions);
    assert_eq!(
        trial.audit().1,
        [json!({ "ok": true, "present": 100, "dropped": 0, "unchecked": 0, "missing": 0, "doubled": 0 })]
    );
}

#[test]
fn sigterm_commits_what_waits_and_leaves_the_group() {
    let trial = Trial::new();
    trial.edit_topology("period: 300ms", "period: 1h");
    // Were the first replica not to leave, the second would wait for this.
    let long_session = ["-X", "session.timeout.ms=290000"];
    let mut first = trial.router(&long_session).ready();
    wait_until("the start offsets are committed", || first.metric("transactions_total") > 0.0);
    trial.send("raw", [payload(3)]);
    first.await_metric("input_lag_records", 1);
    first.stop();
    assert_eq!((trial.committed(), trial.ids_in("low")), (Some(1), vec![3]));
    trial.router(&long_session).await_metric("assigned_partitions", 4);
}

#[test]
fn a_topic_that_is_added_during_a_crash_is_read() {
    let (trial, short_session) = (Trial::new(), ["-X", "session.timeout.ms=5000"]);
    trial.create(&trial.topic("more"));
    trial.send("more", [payload(0)]);
    let port = trial.router(&short_session).ready().port;
    trial.edit_topology("-raw]", &format!("-raw, {}]", trial.topic("more")));
    trial.start_on("run", port, &short_session).await_metric("routed_records_total", 1);
}

#[test]
fn start_latest_applies_once_and_the_audit_knows_it() {
    let trial = Trial::new();
    trial.edit_topology("  group:", "  start: latest\n  group:");
    trial.send_ids(0..20);
    let mut router = trial.router(&[]);
    trial.await_routed();
    router.stop();
    trial.send_ids(20..30);
    let _router = trial.router(&[]);
    trial.await_routed();
    assert_eq!(trial.ids_in("critical"), [20, 25]);
    assert_eq!(trial.audit().1[0]["present"], 10);
}

#[test]
fn input_lost_to_retention_is_counted_and_routing_goes_on() {
    for protocol in PROTOCOLS {
        let trial = Trial::new();
        trial.send("raw", (0..10).map(payload));
        let mut router = trial.router(protocol);
        trial.await_routed();
        router.stop();
        trial.send("raw", (10..40).map(payload));
        trial.delete_records("raw", 0, Offset::Offset(30));
        let router = trial.router(protocol);
        trial.await_routed();
        assert_eq!(trial.ids_in("critical"), [0, 5, 30, 35], "{protocol:?}");
        assert_eq!(router.metric("input_lost_records_total"), 20.0);
        router.await_log("retention removed 20 offsets");
    }
}

#[test]
fn rules_reload_under_load_when_a_config_map_is_swapped() {
    let trial = Trial::new();
    let at = |name: &str| trial.folder.path().join(name);
    // The kubelet points `..data` at a new folder, with one rename.
    let publish = |version: &str, text: String| {
        std::fs::create_dir(at(version)).unwrap();
        std::fs::write(at(version).join("topology.yaml"), text).unwrap();
        symlink(version, at("..new")).unwrap();
        std::fs::rename(at("..new"), at("..data")).unwrap();
    };
    publish("v1", trial.topology());
    std::fs::remove_file(trial.topology_path()).unwrap();
    symlink("..data/topology.yaml", trial.topology_path()).unwrap();
    let router = trial.router(&[]).ready();
    let mut next_id = 0;
    let mut under_load_until = |metric: &str, value: f64| {
        wait_until(metric, || {
            trial.send_ids(next_id..next_id + 2_000);
            next_id += 2_000;
            router.metric(metric) == value
        });
    };

    publish("v2", trial.topology().replace("  priority: lane", "  priority: lane\n  rules: rules_hash"));
    under_load_until("rules_reloads_total{outcome=\"applied\"}", 1.0);
    publish("v3", trial.topology().replace(&trial.topic("low"), "no-such-topic"));
    under_load_until("rules_last_reload_successful", 0.0);
    router.await_log("these topics do not exist: no-such-topic");
    publish("v4", trial.topology().replace("then: 80", "then: 8"));
    router.signal(Signal::SIGHUP);
    router.await_log("the example fails");
    trial.send_ids(1_000_000..1_000_001);

    trial.assert_exactly_once();
    let newest = trial.read("critical").iter().map(json_of).find(|record| record["id"] == 1_000_000).unwrap();
    assert_eq!(router.metric(&format!("rules_info{{hash={}}}", newest["rules"])), 1.0);
    assert_eq!(router.metric("rebalances_total"), 1.0);
}
