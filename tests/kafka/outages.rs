//! Brokers, coordinators and topics that go away, one at a time.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;
use rdkafka::Message;

use crate::support::cluster::{Cluster, Extras};
use crate::support::door::Door;
use crate::support::proxy::{Cut, cut_a_commit, proxied_trial};
use crate::support::trial::{Trial, payload};
use crate::support::wait_until;

const FAILED: &str = "a transaction failed";

#[test]
fn a_broker_that_goes_away_is_waited_for_and_the_gauges_say_so() {
    let trial = Trial::on(Cluster::start(1, &Extras::default())).with_topics();
    trial.send_ids(0..200_000);
    let mut door = Door::open(&trial, &["--memory", "16MiB"]);
    wait_until("routing has begun", || trial.committed() > Some(0));
    trial.cluster.signal(0, "KILL");

    door.router.await_unready("no Kafka broker answers");
    let (status, retry_after, _) = door.post("/logs", &[], payload(200_000));
    assert_eq!((status, retry_after), (503, true));
    let late = trial.router(&["--wait-for-kafka"]);
    late.await_unready("cannot reach Kafka");
    sleep(Duration::from_secs(7));
    assert_eq!((door.router.get("/healthz").unwrap().0, late.get("/healthz").unwrap().0), (200, 200));
    assert!(door.router.metric("input_lag_seconds") > 10.0 || door.router.metric("assigned_partitions") == 0.0);
    assert!(door.router.resident_mib() < 16 + 64, "{} MiB", door.router.resident_mib());

    trial.cluster.launch(0);
    door.router.await_status("/readyz", 200);
    assert_eq!(trial.assert_exactly_once(), 200_000);
    door.router.stop();
    late.ready().stop();
}

/// A stalled producer shows as a transaction that fails, after its timeout.
#[test]
fn an_idle_replica_commits_at_the_first_attempt_after_a_restart_and_a_rolling_restart() {
    for (nodes, signal) in [(1, "KILL"), (3, "TERM")] {
        let trial = Trial::on(Cluster::start(nodes, &Extras::default())).with_topics();
        // Longer than a restart, so that the group's generation stands.
        let router = trial.router(&["-X", "session.timeout.ms=100000"]).ready();
        trial.send("raw", [payload(0)]);
        for node in 0..nodes {
            trial.await_routed();
            trial.cluster.restart(node, signal);
            trial.send("raw", [payload(5 + 5 * node as u64)]);
        }
        assert_eq!(trial.assert_exactly_once(), nodes + 1);
        assert!(!router.stderr().contains(FAILED));
    }
}

/// librdkafka then waits for a connection to the dead coordinator, and looks for the new one only if it is woken.
#[test]
fn offsets_that_die_with_the_groups_coordinator_stall_nothing() {
    let (trial, trigger) = proxied_trial(3);
    let mut router = trial.router(&[]).ready();
    trial.send_ids(0..1_000);
    trial.await_routed();
    let describe = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand --describe --state";
    let state = trial.cluster.tool(&format!(
        "{describe} --group {} --bootstrap-server {}",
        trial.name,
        trial.cluster.brokers()
    ));
    let coordinator = (0..3).find(|node| state.contains(&format!("({node})"))).unwrap();

    cut_a_commit(&trigger, Cut::SwallowOffsets, || trial.send_ids(1_000..2_000));
    trial.cluster.signal(coordinator, "KILL");
    router.await_metric("routed_records_total", 2_000);
    assert_eq!(trial.assert_exactly_once(), 2_000);
    router.stop();
}

/// The broker aborts the transaction as it starts up, and may leave out the markers.
#[test]
fn a_commit_that_dies_with_its_broker_is_aborted_once_more() {
    let (trial, trigger) = proxied_trial(1);
    let mut router = trial.router(&["-X", "transaction.timeout.ms=4000"]).ready();
    trial.send_ids(0..1_000);
    trial.await_routed();
    cut_a_commit(&trigger, Cut::Swallow, || trial.send_ids(1_000..2_000));
    trial.cluster.signal(0, "KILL");
    router.await_log("waiting for the answer to a commit");
    // The commit must not reach the broker before that has timed the transaction out.
    router.signal(Signal::SIGSTOP);
    trial.cluster.launch(0);
    trial.cluster.await_all();
    sleep(Duration::from_secs(3));
    router.signal(Signal::SIGCONT);

    assert_eq!(trial.assert_exactly_once(), 2_000);
    let fillers = trial.read_as("read_uncommitted", "critical");
    assert!(fillers.iter().any(|message| message.payload() == Some(b"{}")), "no markers were written again");
    router.stop();
}

#[test]
fn a_pause_during_an_unanswered_commit_loses_and_doubles_nothing() {
    let (trial, trigger) = proxied_trial(1);
    let arguments = ["-X", "transaction.timeout.ms=2000", "-X", "session.timeout.ms=4000"];
    let mut router = trial.router(&arguments).ready();
    for (first, cut) in [(0, Cut::Swallow), (1_000, Cut::BeforeAnswer)] {
        trial.await_routed();
        cut_a_commit(&trigger, cut, || trial.send_ids(first..first + 1_000));
        router.signal(Signal::SIGSTOP);
        sleep(Duration::from_secs(8));
        router.signal(Signal::SIGCONT);
    }
    assert_eq!(trial.assert_exactly_once(), 2_000);
    router.await_metric("routed_records_total", 2_000);
    router.stop();
}

#[test]
fn a_replica_whose_transaction_coordinator_is_away_holds_up_no_rebalance() {
    let (trial, trigger) = proxied_trial(1);
    let stranded = trial.router(&["--instance", "stranded", "-X", "transaction.timeout.ms=200000"]).ready();
    trial.send_ids(0..1_000);
    trial.await_routed();
    *trigger.lock().unwrap() = Some(Cut::Coordinator("stranded"));
    trial.send_ids(1_000..2_000);
    wait_until("it has read the records", || stranded.metric("input_lag_records") > 0.0);

    trial.router(&[]).ready().await_metric("routed_records_total", 500);
    *trigger.lock().unwrap() = None;
    assert_eq!(trial.assert_exactly_once(), 2_000);
}

#[test]
fn memory_stays_bounded_while_a_commit_hangs_before_a_backlog() {
    let (trial, trigger) = proxied_trial(1);
    trial.send_ids(0..400_000);
    *trigger.lock().unwrap() = Some(Cut::Swallow);
    let router = trial.router(&["--memory", "16MiB"]);
    let peak_mib = router.peak_mib_until(|| trial.committed() > Some(20_000));
    assert!(trigger.lock().unwrap().is_none() && peak_mib < 16 + 64, "{peak_mib} MiB");
}

#[test]
fn a_deleted_lane_is_named_and_routing_goes_on_once_it_is_back() {
    let trial = Trial::new();
    let router = trial.router(&["-X", "transaction.timeout.ms=2000"]).ready();
    trial.delete("low");
    router.await_unready(&format!("the topic `{}` does not exist", trial.topic("low")));
    router.await_log(&format!("the topic `{}` does not exist", trial.topic("low")));
    trial.send_ids(0..1_000);
    router.await_metric("overtaking", 1);
    // These records have keys, so none may overtake.
    assert_eq!(router.metric("routed_records_total"), 0.0);

    trial.create(&trial.topic("low"));
    assert_eq!(trial.assert_exactly_once(), 1_000);
    router.await_metric("ready", 1);
}
