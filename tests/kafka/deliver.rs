//! `logtriage deliver`.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::Value;

use crate::support::door::Door;
use crate::support::trial::{Trial, id_of};
use crate::support::webhook::Endpoint;
use crate::support::{PROTOCOLS, wait_until};

/// A record as the router would have written it, with a score that scrambles each round.
fn scored(id: u64) -> String {
    format!(r#"{{"id":{id},"logtriage":{{"source":"raw/0/{id}","score":{}}}}}"#, id * 7 % 5)
}

fn ids(lines: &str) -> Vec<u64> {
    let whole = &lines[..lines.rfind('\n').map_or(0, |end| end + 1)];
    whole.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["id"].as_u64().unwrap()).collect()
}

fn sorted(mut ids: Vec<u64>) -> Vec<u64> {
    ids.sort_unstable();
    ids
}

#[test]
fn waiting_records_leave_by_lane_then_score_each_as_one_line_of_json() {
    let trial = Trial::new();
    trial.send("low", [scored(5), scored(2), "plain\ntext".to_owned(), "{\n  \"id\": 9\n}".to_owned()]);
    trial.send("critical", [scored(0)]);
    trial.send("normal", [scored(1)]);
    let deliver = trial.deliver(&[]);
    deliver.await_metric("deliver_records_total", 6);
    let expected =
        [scored(0), scored(1), scored(2), scored(5), r#"{"raw":"plain\ntext"}"#.to_owned(), r#"{"id": 9}"#.to_owned()];
    assert_eq!(deliver.stdout().lines().collect::<Vec<_>>(), expected);
    deliver.await_metric("deliver_backlog_records", 0);
}

#[test]
fn a_posted_critical_record_passes_a_backlog() {
    let trial = Trial::new();
    trial.send("low", (1..=100_000).map(scored));
    let (door, deliver) = (Door::open(&trial, &[]), trial.deliver(&["--rate", "500"]));
    wait_until("delivery has begun", || !deliver.stdout().is_empty());
    door.post("/logs", &[], r#"{"id":0,"severity":"CRITICAL","message":"disk failed"}"#);
    wait_until("the critical record is out", || ids(&deliver.stdout()).contains(&0));
    assert!(ids(&deliver.stdout()).iter().position(|&id| id == 0) < Some(70_000));
    wait_until("the gauge shows the backlog", || deliver.metric("deliver_backlog_records{lane=\"low\"}") > 30_000.0);
}

#[test]
fn clean_stops_and_rebalances_repeat_nothing() {
    for protocol in PROTOCOLS {
        let trial = Trial::new();
        let (producer, topic) = (trial.producer(&[]), trial.topic("low"));
        for id in 0..20_000 {
            producer
                .send(rdkafka::producer::BaseRecord::<(), _>::to(&topic).partition(id as i32 % 4).payload(&scored(id)))
                .unwrap();
        }
        rdkafka::producer::Producer::flush(&producer, crate::support::PATIENCE).unwrap();
        let start = |rate| trial.deliver(&[&["--rate", rate, "--lanes", "low"], protocol].concat());
        let (mut first, mut output) = (start("300"), String::new());
        for _ in 0..2 {
            wait_until("a round is under way", || ids(&first.stdout()).len() > 30);
            let second = start("300");
            wait_until("the second has partitions", || ids(&second.stdout()).len() > 30);
            first.stop();
            output += &std::mem::replace(&mut first, second).stdout();
        }
        first.stop();
        let mut last = start("1000000");
        output += &first.stdout();
        wait_until("all is delivered", || ids(&output).len() + ids(&last.stdout()).len() >= 20_000);
        last.stop();
        assert!(sorted(ids(&(output + &last.stdout()))) == Vec::from_iter(0..20_000), "{protocol:?}");
    }
}

#[test]
fn a_kill_loses_nothing() {
    let trial = Trial::new();
    trial.send("low", (0..5_000).map(scored));
    let short_session = ["-X", "session.timeout.ms=2000", "--rate", "1000"];
    let first = trial.deliver(&short_session);
    wait_until("two rounds have begun", || ids(&first.stdout()).len() > 1_500);
    first.signal(nix::sys::signal::Signal::SIGKILL);
    let second = trial.deliver(&short_session[..2]);
    wait_until("every record is out", || {
        ids(&first.stdout()).into_iter().chain(ids(&second.stdout())).collect::<BTreeSet<_>>().len() == 5_000
    });
    assert!(ids(&second.stdout()).len() < 5_000, "no progress was saved");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let trial = Trial::new();
    trial.send("low", (0..10).map(scored));
    let mut child = trial
        .command("deliver")
        .args(["--log-level", "warn"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr).as_ref()), (Some(0), ""));
    trial.deliver(&[]).await_metric("deliver_records_total", 10);
}

#[test]
fn posts_follow_each_lanes_batch_and_a_refused_record_goes_alone() {
    let trial = Trial::new();
    trial.send("critical", (0..3).map(scored));
    trial.send("low", (100..400).map(scored));
    let endpoint = Endpoint::start(|post| (if ids(&post.body).contains(&222) { 422 } else { 200 }, String::new()));
    let deliver = trial.deliver(&["--to", &endpoint.url, "--header", "Authorization: Bearer opensesame"]);
    deliver.await_metric("deliver_records_total", 302);
    deliver.await_metric("deliver_refused_records_total", 1);

    assert_eq!(sorted(ids(&endpoint.taken())), Vec::from_iter((0..3).chain(100..400).filter(|&id| id != 222)));
    let posts = endpoint.posts();
    let shapes: Vec<_> = posts[..4].iter().map(|post| (post.header("x-priority"), ids(&post.body).len())).collect();
    assert_eq!(shapes, [("critical", 1), ("critical", 1), ("critical", 1), ("low", 300)]);
    assert!(posts.iter().all(|post| post.header("authorization") == "Bearer opensesame"));
    assert_eq!(trial.read("dead-letter").iter().map(id_of).collect::<Vec<_>>(), [222]);
    assert!(!deliver.stderr().contains("opensesame"));
}

#[test]
fn a_failing_destination_loses_nothing_and_holds_no_higher_lane_back() {
    let trial = Trial::new();
    trial.send("low", (100..110).map(scored));
    let low_status = Arc::new(AtomicU16::new(503));
    let status = Arc::clone(&low_status);
    let endpoint = Endpoint::start(move |post| {
        (if post.header("x-priority") == "low" { status.load(Ordering::Relaxed) } else { 200 }, String::new())
    });
    let deliver = trial.deliver(&["--to", &format!("{}?key=opensesame", endpoint.url)]);
    wait_until("it has retried", || deliver.metric("deliver_retries_total") >= 3.0);
    trial.send("critical", [scored(0)]);
    wait_until("the critical record is taken", || ids(&endpoint.taken()) == [0]);

    low_status.store(401, Ordering::Relaxed);
    deliver.await_log("refuses everything with 401");
    deliver.await_status("/readyz", 503);
    low_status.store(200, Ordering::Relaxed);
    deliver.await_metric("deliver_records_total", 11);
    assert_eq!(sorted(ids(&endpoint.taken())), Vec::from_iter([0].into_iter().chain(100..110)));
    assert!(trial.read("dead-letter").is_empty() && !deliver.stderr().contains("opensesame"));
}
