//! Fresh critical records behind a backlog, or behind a lane that cannot be written.

use std::ops::Range;
use std::thread;

use rdkafka::Offset;

use crate::support::cluster::{Cluster, Extras};
use crate::support::process::Process;
use crate::support::trial::{LANES, PARTITIONS, Trial, payload};
use crate::support::{SLOW_READER, wait_until};

/// A slow reader needs minutes for this many.
const BACKLOG: u64 = 200_000;
const OVERTAKEN: &str = "overtaken_records_total";
const TOP_LANE: &str = "batch: { count: 1 }";

fn behind(trial: &Trial, partitions: i32) -> Process {
    trial.send_keyless(0..BACKLOG, partitions);
    let router = trial.router(SLOW_READER).ready();
    router.await_metric("overtaking", 1);
    // The scout has found the ends once a record has overtaken.
    let mut ids = (2 * BACKLOG..).step_by(5);
    wait_until("the scout reads", || {
        ids.next().into_iter().for_each(|id| trial.send_keyless(id..id + 1, partitions));
        router.metric(OVERTAKEN) > 0.0
    });
    router
}

/// Sends the records, of which a fifth are fatal, and waits until those are in their lane.
#[track_caller]
fn overtake(trial: &Trial, ids: Range<u64>, partitions: i32) {
    trial.send_keyless(ids.clone(), partitions);
    await_critical(trial, ids);
    assert!(trial.committed() < Some(BACKLOG as i64), "the backlog is gone");
}

#[track_caller]
fn await_critical(trial: &Trial, ids: Range<u64>) {
    let fatal = ids.filter(|id| id % 5 == 0);
    wait_until("the fatal records are in their lane", || {
        let found = trial.ids_in("critical");
        fatal.clone().all(|id| found.binary_search(&id).is_ok())
    });
}

#[track_caller]
fn assert_all_follows_once(trial: &Trial, slow_router: Process) {
    let port = slow_router.port;
    drop(slow_router);
    let _router = trial.start_on("run", port, &[]);
    trial.assert_exactly_once();
    assert_eq!(trial.offset_metadata(&trial.name, "raw"), "");
}

#[test]
fn keyless_records_overtake_and_their_list_is_honoured_by_the_audit_and_after_overtaking_is_turned_off() {
    let trial = Trial::new();
    let mut router = behind(&trial, PARTITIONS);
    trial.send_ids(BACKLOG..BACKLOG + 100);
    overtake(&trial, BACKLOG + 100..BACKLOG + 200, PARTITIONS);
    assert!(!trial.ids_in("critical").contains(&BACKLOG), "a keyed record has overtaken");
    assert!(!trial.ids_in("high").contains(&(BACKLOG + 101)), "an error has overtaken");
    assert!(trial.offset_metadata(&trial.name, "raw").starts_with("logtriage2 at="));

    router.stop();
    let routed: usize = LANES.iter().map(|lane| trial.read(lane).len()).sum();
    let (code, report) = trial.audit();
    assert_eq!((code, &report[0]["present"]), (Some(0), &routed.into()), "{report:?}");

    trial.edit_topology(TOP_LANE, &format!("{TOP_LANE}\n    overtake: off"));
    assert_all_follows_once(&trial, router);
}

#[test]
fn records_that_arrive_during_a_restart_overtake() {
    let trial = Trial::new();
    let router = behind(&trial, PARTITIONS);
    overtake(&trial, BACKLOG..BACKLOG + 100, PARTITIONS);
    let port = router.port;
    drop(router);
    trial.send_keyless(BACKLOG + 100..BACKLOG + 2_100, PARTITIONS);
    let router = trial.start_on("run", port, SLOW_READER);
    await_critical(&trial, BACKLOG + 100..BACKLOG + 2_100);
    assert!(trial.committed() < Some(BACKLOG as i64), "the backlog is gone");
    assert_all_follows_once(&trial, router);
}

#[test]
fn a_reload_that_changes_what_is_critical_repeats_and_skips_nothing() {
    let trial = Trial::new();
    let mut router = behind(&trial, PARTITIONS);
    overtake(&trial, BACKLOG..BACKLOG + 100, PARTITIONS);
    let errors_only =
        trial.topology().replace("[{ score: { gte: 100 } }, { severity: [critical, fatal] }]", "{ severity: error }");
    let rules =
        errors_only.split("\nexamples:").next().unwrap().replace(TOP_LANE, &format!("{TOP_LANE}\n    overtake: all"));
    std::fs::write(trial.topology_path(), rules).unwrap();
    router.await_log("are in force");
    trial.send_ids(BACKLOG + 100..BACKLOG + 105);
    wait_until("a keyed error overtakes", || trial.ids_in("critical").contains(&(BACKLOG + 101)));

    router.stop();
    let _router = trial.router(&[]);
    trial.await_routed();
    let mut routed: Vec<_> = LANES.iter().flat_map(|lane| trial.ids_in(lane)).collect();
    routed.sort_unstable();
    assert!(routed == trial.ids_in("raw"));
}

#[test]
fn retention_that_passes_listed_offsets_loses_only_the_others() {
    let trial = Trial::new();
    let mut router = behind(&trial, 1);
    overtake(&trial, BACKLOG..BACKLOG + 100, 1);
    router.stop();
    let routed: usize = LANES.iter().map(|lane| trial.read(lane).len()).sum();
    let unrouted = trial.read("raw").len() - routed;
    trial.delete_records("raw", 0, Offset::End);

    let router = trial.router(&[]).ready();
    trial.send("raw", [payload(3 * BACKLOG)]);
    trial.await_routed();
    assert_eq!(router.metric("input_lost_records_total"), unrouted as f64);
    assert_eq!(LANES.iter().map(|lane| trial.read(lane).len()).sum::<usize>(), routed + 1);
    assert_eq!(trial.offset_metadata(&trial.name, "raw"), "");
}

#[test]
fn records_wait_their_turn_once_the_list_is_full_under_the_default_limit_and_a_lower_one() {
    let lowered = Extras { settings: "offset.metadata.max.bytes=300".to_owned(), ..Extras::default() };
    for (cluster, fitting) in [(Cluster::shared(), 2_500.0..3_100.0), (Cluster::start(1, &lowered), 50.0..225.0)] {
        let trial = Trial::on(cluster).with_topics();
        let router = behind(&trial, 1);
        trial.send_keyless(BACKLOG..BACKLOG + 20_000, 1);
        wait_until("the list is full", || {
            router.metric("overtake_list_full_total") > 0.0 && fitting.contains(&router.metric(OVERTAKEN))
        });
        assert_all_follows_once(&trial, router);
    }
}

#[test]
fn records_overtake_in_each_of_600_partitions() {
    let trial = Trial::on(Cluster::start(1, &Extras::default())).with_topics();
    trial.grow_input(600);
    wait_until("the partitions have leaders", || trial.ends(&trial.topic("raw")).is_some_and(|ends| ends.len() == 600));
    let router = behind(&trial, 599);
    overtake(&trial, BACKLOG..BACKLOG + 3_000, 599);
    assert_all_follows_once(&trial, router);
}

/// Breaks a lane while records flow, so that a transaction is likely to meet the fault before the router has seen it.
fn assert_fatal_records_pass(trial: &Trial, router: &Process, reason: &str, break_lane: impl FnOnce() + Send) {
    let mut next = 0;
    let mut send = || {
        trial.send_keyless(next..next + 5, PARTITIONS);
        next += 5;
        next
    };
    thread::scope(|scope| {
        let breaking = scope.spawn(break_lane);
        while !breaking.is_finished() {
            send();
        }
    });
    for _ in 0..3 {
        let last = send();
        await_critical(trial, last - 5..last);
    }
    router.await_unready(reason);
}

#[test]
fn fatal_records_pass_a_deleted_lane_and_deleted_dead_letters() {
    let trial = Trial::new();
    let router = trial.router(&[]).ready();
    trial.delete("dead-letter");
    trial.delete("low");
    assert_fatal_records_pass(&trial, &router, "does not exist", || ());
    ["low", "dead-letter"].iter().for_each(|suffix| trial.create(&trial.topic(suffix)));
    trial.assert_exactly_once();
}

/// Kafka can neither commit nor abort a transaction that has met such a lane.
#[test]
fn fatal_records_pass_a_lane_that_is_short_of_replicas() {
    let trial = Trial::on(Cluster::start(3, &Extras::default())).with_topics();
    trial.cluster.stop(2, "TERM");
    let router = trial.router(&[]).ready();
    assert_fatal_records_pass(&trial, &router, "has too few replicas in sync", || {
        trial.configure("low", "min.insync.replicas", "3");
    });
    trial.cluster.launch(2);
    trial.assert_exactly_once();
}

#[test]
fn fatal_records_pass_a_backlog_that_a_quota_holds_back() {
    let cluster = Cluster::start(1, &Extras::default());
    let trial = Trial::on(cluster).with_topics();
    trial.send_keyless(0..2 * BACKLOG, PARTITIONS);
    trial.cluster.limit_produce_rate("logtriage", 50_000);
    let router = trial.router(&[]).ready();
    wait_until("the quota is met", || {
        router.metric("throttled_transactions_total") > 0.0 && router.metric("overtaking") > 0.0
    });
    let mut ids = (4 * BACKLOG..).step_by(5);
    wait_until("fatal records overtake", || {
        ids.next().into_iter().for_each(|id| trial.send_keyless(id..id + 1, PARTITIONS));
        router.metric(OVERTAKEN) > 10.0
    });
    assert!(trial.committed() < Some(2 * BACKLOG as i64), "the backlog is gone");
    trial.cluster.limit_produce_rate("logtriage", 1_000_000_000);
    trial.assert_exactly_once();
}
