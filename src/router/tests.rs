//! The poller and the committer, stepped by hand against a Kafka in memory.

mod fake;
mod overtaking;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::outputs::TopicHealth;
use super::poller::Turn;
use crate::kafka::{Failure, Interruption};
use fake::{Ending, Rig};

const FATAL: &str = r#"{"level":"fatal"}"#;
const INFO: &str = r#"{"level":"info"}"#;
const TOP_LANE: &str = "    topic: logs-critical\n";
const OVERTAKE_OFF: &str = "    topic: logs-critical\n    overtake: off\n";

fn away() -> Failure {
    Failure::Transient("away".to_owned())
}

#[test]
fn a_fatal_record_commits_at_once_and_an_info_record_after_its_period() {
    let mut rig = Rig::routing();
    rig.append(INFO);
    rig.run_for_millis(4_000);
    assert_eq!((rig.routed(), rig.metric("input_lag_records")), (vec![], 1.0));
    rig.run_for_millis(1_100);
    assert_eq!(rig.routed(), [0]);

    rig.append(FATAL);
    rig.run_for_millis(1);
    assert_eq!((rig.routed(), rig.metric("routed_records_total")), (vec![0, 1], 2.0));
}

#[test]
fn an_abort_discards_the_batch_that_is_filling_and_its_markers_are_repaired_first() {
    let mut rig = Rig::routing();
    rig.kafka().endings.push_back(Ending::Abort(away()));
    rig.append(FATAL);
    rig.poll_for_millis(1);
    rig.append(FATAL);
    rig.poll_for_millis(1);
    rig.kafka().calls.clear();
    rig.run_for_millis(1_000);
    assert_eq!(rig.kafka().calls, ["commit", "connect", "repair", "commit"]);
    assert_eq!((rig.routed(), rig.metric("routed_records_total")), (vec![0, 1], 2.0));
}

#[test]
fn a_repair_that_fails_is_tried_again_and_nothing_commits_before_it() {
    let mut rig = Rig::routing();
    rig.kafka().endings.push_back(Ending::Abort(away()));
    rig.kafka().failing_repairs = 5;
    rig.append(FATAL);
    rig.run_for_millis(5_000);
    let calls = rig.kafka().calls.join(" ");
    assert!(calls.ends_with(&format!("commit {}commit", "connect repair ".repeat(6))), "{calls}");
}

#[test]
fn an_unknown_outcome_is_counted_as_what_it_turns_out_to_be_and_never_repaired() {
    for (committed, aborts) in [(true, 0.0), (false, 1.0)] {
        let mut rig = Rig::routing();
        rig.kafka().endings.push_back(Ending::Unknown { committed });
        rig.append(FATAL);
        rig.run_for_millis(1_000);
        assert_eq!((rig.routed(), rig.metric("routed_records_total")), (vec![0], 1.0));
        assert_eq!(rig.metric("transactions_total{outcome=\"aborted\"}"), aborts);
        assert!(!rig.kafka().calls.contains(&"repair"));
    }
}

#[test]
fn an_unanswered_commit_is_asked_for_again_by_the_same_producer() {
    let mut rig = Rig::routing();
    rig.kafka().endings.extend([Ending::Unanswered, Ending::Unanswered]);
    rig.kafka().calls.clear();
    rig.append(FATAL);
    rig.run_for_millis(1_000);
    assert_eq!(rig.kafka().calls, ["commit", "ask", "ask"]);
    assert_eq!(rig.routed(), [0]);
}

#[test]
fn an_idle_producer_is_replaced_as_soon_as_its_connection_breaks() {
    let mut rig = Rig::routing();
    rig.kafka().calls.clear();
    rig.kafka().producer_is_broken = true;
    rig.run_for_millis(100);
    assert_eq!(rig.kafka().calls, ["connect"]);
}

#[test]
fn a_revoke_is_answered_after_a_last_commit() {
    let mut rig = Rig::routing();
    rig.append(INFO);
    rig.run_for_millis(1);
    rig.kafka().interruptions.push_back(Interruption::Revoked);
    rig.run_for_millis(200);
    assert_eq!((rig.routed(), rig.metric("assigned_partitions")), (vec![0], 0.0));
}

#[test]
fn a_commit_that_hangs_holds_no_rebalance_up_and_the_gauges_move_meanwhile() {
    let mut rig = Rig::routing();
    rig.append(FATAL);
    rig.poll_for_millis(1);
    rig.kafka().interruptions.extend([Interruption::Revoked, Interruption::Assigned]);
    rig.poll_for_millis(12_000);
    assert!(rig.kafka().interruptions.is_empty());
    assert!(rig.metric("input_lag_seconds") > 10.0);
    assert_eq!(rig.status.readiness(), Err("a transaction is waiting for Kafka".to_owned()));

    rig.run_for_millis(2_000);
    assert_eq!((rig.routed(), rig.status.readiness()), (vec![0], Ok(())));
}

#[test]
fn a_call_that_never_returns_ends_the_router_unless_kafka_is_away_or_the_process_was_paused() {
    let mut rig = Rig::routing();
    rig.pass_millis(3_600_000);
    rig.poll_for_millis(100);
    rig.kafka().is_away = true;
    rig.poll_for_millis(600_000);
    rig.kafka().is_away = false;
    let error = (0..1_000).find_map(|_| (rig.pass_millis(100), rig.turn()).1.err()).unwrap();
    assert!(error.to_string().contains("has not returned"), "{error}");
}

#[test]
fn a_last_batch_is_not_given_up_for_a_quota() {
    let mut rig = Rig::routing();
    // Batches may grow with each commit, so that the large record does not fill one by itself.
    for _ in 0..5 {
        rig.append(FATAL);
        rig.run_for_millis(10);
    }
    rig.kafka().is_over_quota = true;
    rig.append(format!(r#"{{"level":"info","text":"{}"}}"#, "x".repeat(300_000)).leak());
    rig.run_for_millis(1);
    rig.status.stop();
    rig.run_for_millis(200);
    assert_eq!(rig.routed(), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn a_stop_commits_what_was_read() {
    let mut rig = Rig::routing();
    rig.append(INFO);
    rig.run_for_millis(1);
    rig.status.stop();
    rig.run_for_millis(200);
    assert_eq!((rig.routed(), rig.turn().unwrap()), (vec![0], Turn::Stopped));
}

#[derive(Clone, Debug)]
enum Event {
    Append(&'static str),
    Poll,
    Commit,
    Wait(u64),
    End(Ending),
    Rebalance(Interruption),
    OffsetsUnreadable(usize),
    Backlog(usize),
    Reload(&'static str),
    LowLane(Option<TopicHealth>),
}

fn event() -> impl Strategy<Value = Event> {
    let endings = vec![
        Ending::Abort(away()),
        Ending::Unanswered,
        Ending::Unknown { committed: true },
        Ending::Unknown { committed: false },
    ];
    prop_oneof![
        4 => prop::sample::select(vec![FATAL, INFO]).prop_map(Event::Append),
        8 => Just(Event::Poll),
        4 => Just(Event::Commit),
        3 => prop_oneof![0..300_u64, 0..3_000_u64].prop_map(Event::Wait),
        1 => prop::sample::select(endings).prop_map(Event::End),
        1 => prop::sample::select(vec![Interruption::Revoked, Interruption::Lost, Interruption::Halted]).prop_map(Event::Rebalance),
        1 => (0..3_usize).prop_map(Event::OffsetsUnreadable),
        1 => (0..40_usize).prop_map(Event::Backlog),
        1 => prop::sample::select(vec![TOP_LANE, OVERTAKE_OFF]).prop_map(Event::Reload),
        1 => prop::option::weighted(0.3, Just(TopicHealth::Missing)).prop_map(Event::LowLane),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_interleaving_routes_each_offset_once(events in prop::collection::vec(event(), 0..200)) {
        let mut rig = Rig::routing();
        for event in events {
            match event {
                Event::Append(record) => rig.append(record),
                Event::Poll => drop(rig.turn().unwrap()),
                Event::Commit => drop(rig.step_committer()),
                Event::Wait(millis) => rig.pass_millis(millis),
                Event::End(ending) => rig.kafka().endings.push_back(ending),
                Event::Rebalance(Interruption::Halted) => rig.kafka().interruptions.push_back(Interruption::Halted),
                Event::Rebalance(cause) => rig.kafka().interruptions.extend([cause, Interruption::Assigned]),
                Event::OffsetsUnreadable(times) => rig.kafka().unreadable_offsets = times,
                Event::Backlog(records) => (0..records).for_each(|_| rig.append(INFO)),
                Event::Reload(top_lane) => rig.reload(TOP_LANE, top_lane),
                Event::LowLane(health) => rig.kafka().low_lane = health,
            }
        }
        rig.kafka().endings.clear();
        rig.kafka().low_lane = None;
        rig.run_for_millis(20_000);
        let appended = rig.kafka().log.len() as i64;
        prop_assert_eq!(rig.routed(), Vec::from_iter(0..appended));
    }
}
