//! Fresh top-lane records behind a backlog.

use super::fake::{Ending, Rig};
use super::{FATAL, INFO, OVERTAKE_OFF, TOP_LANE, away};
use crate::kafka::Interruption;
use crate::router::outputs::TopicHealth;

const BACKLOG: i64 = 600;

/// It needs half a minute for its backlog.
fn behind() -> Rig {
    let mut rig = Rig::routing();
    rig.kafka().pace = Some(2);
    (0..BACKLOG).for_each(|_| rig.append(INFO));
    rig.run_for_millis(1_000);
    rig
}

/// The record after the backlog has overtaken it.
fn with_a_list() -> Rig {
    let mut rig = behind();
    rig.append(FATAL);
    rig.run_for_millis(1);
    rig
}

#[track_caller]
fn assert_all_follows_once(rig: &mut Rig) {
    rig.kafka().pace = None;
    rig.run_for_millis(10_000);
    let appended = rig.kafka().log.len() as i64;
    assert_eq!(rig.routed(), Vec::from_iter(0..appended));
    assert_eq!(rig.kafka().committed.as_ref().unwrap().metadata, "");
    assert_eq!(["overtaking", "overtake_listed_offsets", "input_lag_records"].map(|name| rig.metric(name)), [0.0; 3]);
}

#[test]
fn a_fresh_fatal_record_goes_ahead_and_a_fresh_info_record_waits() {
    let mut rig = behind();
    rig.append(INFO);
    rig.append(FATAL);
    rig.run_for_millis(1);
    assert_eq!(rig.routed().iter().filter(|&&offset| offset >= BACKLOG).collect::<Vec<_>>(), [&(BACKLOG + 1)]);
    assert_eq!(["overtaken_records_total", "top_lane_delay_seconds_count"].map(|name| rig.metric(name)), [1.0; 2]);
    assert_all_follows_once(&mut rig);
}

#[test]
fn a_record_whose_transaction_aborted_goes_ahead_again() {
    let mut rig = behind();
    rig.kafka().endings.push_back(Ending::Abort(away()));
    rig.append(FATAL);
    rig.run_for_millis(300);
    assert_eq!(rig.routed().last(), Some(&BACKLOG));
    assert_all_follows_once(&mut rig);
}

#[test]
fn a_list_outlasts_a_rebalance_and_rules_that_forbid_overtaking() {
    let mut rig = with_a_list();
    rig.reload(TOP_LANE, OVERTAKE_OFF);
    rig.kafka().interruptions.extend([Interruption::Revoked, Interruption::Assigned]);
    rig.run_for_millis(2_000);
    rig.append(FATAL);
    rig.run_for_millis(1_000);
    assert_eq!(rig.routed().last(), Some(&BACKLOG));
    assert_all_follows_once(&mut rig);
}

#[test]
fn a_record_that_arrives_during_a_restart_goes_ahead() {
    let mut rig = with_a_list();
    rig.append(FATAL);
    (0..100).for_each(|_| rig.append(INFO));
    let mut rig = rig.restart();
    rig.run_for_millis(500);
    assert_eq!(rig.routed().last(), Some(&(BACKLOG + 1)));
    assert_all_follows_once(&mut rig);
}

#[test]
fn a_list_that_ends_far_back_delays_a_fresh_record_little_and_raises_no_alarm() {
    let mut rig = with_a_list();
    (0..3_000).for_each(|_| rig.append(INFO));
    rig.kafka().scout_pace = Some(30);
    let mut rig = rig.restart();
    rig.run_for_millis(300);
    rig.append(FATAL);
    rig.run_for_millis(500);
    assert_eq!(rig.routed().last(), Some(&(BACKLOG + 3_001)));
    assert_eq!(rig.metric("overtake_skipped_offsets_total"), 0.0);
    assert_all_follows_once(&mut rig);
}

#[test]
fn a_scout_that_is_outrun_jumps_to_the_end_and_counts_what_it_skipped() {
    let mut rig = with_a_list().restart();
    rig.run_for_millis(3_000);
    rig.kafka().scout_pace = Some(30);
    (0..3_000).for_each(|_| rig.append(INFO));
    rig.run_for_millis(300);
    assert!((2_900.0..3_000.0).contains(&rig.metric("overtake_skipped_offsets_total")));
    rig.append(FATAL);
    rig.run_for_millis(200);
    assert_eq!(rig.routed().last(), Some(&(BACKLOG + 3_001)));
    assert_all_follows_once(&mut rig);
}

#[test]
fn a_lower_limit_on_metadata_is_learnt_and_what_does_not_fit_waits_its_turn() {
    let mut rig = behind();
    rig.kafka().max_metadata_bytes = Some(150);
    (0..200).for_each(|_| rig.append(FATAL));
    rig.run_for_millis(3_000);
    assert!((1.0..200.0).contains(&rig.metric("overtaken_records_total")));
    assert!(rig.metric("overtake_list_full_total") > 0.0);
    assert_all_follows_once(&mut rig);
}

#[test]
fn fatal_records_pass_an_unwritable_lane_and_the_rest_follows_when_it_is_back() {
    for health in [TopicHealth::Missing, TopicHealth::ShortOfReplicas { partitions: 1 }] {
        let mut rig = Rig::routing();
        rig.kafka().low_lane = Some(health);
        rig.run_for_millis(200);
        [INFO, FATAL, r#"[{"level":"fatal"},{"level":"info"}]"#, FATAL].into_iter().for_each(|value| rig.append(value));
        rig.run_for_millis(500);
        assert_eq!(rig.routed(), [1, 3]);
        rig.kafka().low_lane = None;
        rig.run_for_millis(6_000);
        assert_eq!(rig.routed(), [0, 1, 2, 2, 3]);
    }
}

#[test]
fn a_router_that_is_caught_up_starts_no_scout() {
    let mut rig = Rig::routing();
    for burst in [1, 300, 0, 0, 5] {
        (0..burst).for_each(|_| rig.append(INFO));
        rig.run_for_millis(1_100);
        assert_eq!(rig.metric("overtaking"), 0.0);
    }
}
