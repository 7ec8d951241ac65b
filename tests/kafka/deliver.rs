//! `logtriage deliver`.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::Value;

use crate::support::door::Door;
use crate::support::trial::{Trial, header, id_of};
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
    assert!(ids(&deliver.stdout()).iter().position(|&id| id == 0) < Some(30_000));
    trial.send("low", (100_001..=300_000).map(scored));
    wait_until("the gauge shows the backlog", || deliver.metric("deliver_backlog_records{lane=\"low\"}") > 250_000.0);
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
        rdkafka::producer::Producer::flush(&producer, crate::support::TIMEOUT).unwrap();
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
fn a_kill_loses_nothing_and_a_restart_does_not_wait_for_the_session() {
    let trial = Trial::new();
    trial.send("low", (0..5_000).map(scored));
    // Longer than the test's patience, so only a member that takes the first one's place gets its partitions.
    let long_session = ["-X", "session.timeout.ms=200000", "--instance", "a", "--rate", "1000"];
    let first = trial.deliver(&long_session);
    wait_until("two rounds have begun", || ids(&first.stdout()).len() > 1_500);
    first.signal(nix::sys::signal::Signal::SIGKILL);
    let second = trial.deliver(&long_session[..4]);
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
fn stdout_that_cannot_be_written_is_an_error_and_nothing_is_committed() {
    let trial = Trial::new();
    trial.send("low", (0..10).map(scored));
    for redirection in [">&-", "1</dev/null"] {
        let (command, mut shell) = (trial.command("deliver"), std::process::Command::new("sh"));
        shell
            .args(["-c", &format!(r#"exec "$@" {redirection}"#), "sh"])
            .arg(command.get_program())
            .args(command.get_args());
        let output = shell.output().unwrap();
        assert!(
            output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains("stdout"),
            "{output:?}"
        );
    }
    trial.deliver(&[]).await_metric("deliver_records_total", 10);
}

#[test]
fn a_new_group_can_start_at_the_end_and_a_compacted_lane_is_refused() {
    let trial = Trial::new();
    trial.send("low", [scored(0)]);
    let mut deliver = trial.deliver(&["--start", "latest"]).ready();
    trial.send("low", [scored(1)]);
    deliver.await_metric("deliver_records_total", 1);
    deliver.stop();
    assert_eq!(ids(&deliver.stdout()), [1]);

    trial.configure("low", "cleanup.policy", "compact");
    trial.deliver(&[]).fails_with("is compacted");
}

#[test]
fn a_post_takes_what_waits_unless_it_is_limited() {
    for (limits, sizes) in [(&[][..], &[3][..]), (&["--max-records", "1", "--concurrency", "1"], &[1, 1, 1])] {
        let (trial, endpoint) = (Trial::new(), Endpoint::start(|_| (200, String::new())));
        trial.send("critical", (0..3).map(scored));
        trial.deliver(&[&["--to", &endpoint.url], limits].concat()).await_metric("deliver_records_total", 3);
        assert_eq!(Vec::from_iter(endpoint.posts().iter().map(|post| ids(&post.body).len())), sizes);
        assert_eq!(endpoint.posts()[0].header("x-priority"), "critical");
    }
}

#[test]
fn a_refused_record_becomes_a_dead_letter_that_says_why_and_holds_no_secret() {
    let trial = Trial::new();
    trial.send("low", (100..400).map(scored));
    let endpoint = Endpoint::start(|post| match ids(&post.body).contains(&222) {
        true => (422, format!("no 222 for {}\n at /in?key=s3cr%2Bt", post.header("authorization"))),
        false => (200, String::new()),
    });
    let url = format!("{}?key=s3cr%2Bt", endpoint.url);
    let deliver =
        trial.deliver(&["--to", &url, "--header", "Authorization: Bearer opensesame", "--max-records", "300"]);
    deliver.await_metric("deliver_records_total", 299);
    trial.send("low", (400..700).map(scored));
    deliver.await_metric("deliver_records_total", 599);
    deliver.await_metric("deliver_refused_records_total", 1);

    assert_eq!(sorted(ids(&endpoint.taken())), Vec::from_iter((100..700).filter(|&id| id != 222)));
    let [letter] = &trial.read("dead-letter")[..] else { panic!("there should be one dead letter") };
    let said = ["lane", "group", "destination", "status", "answer"]
        .map(|name| header(letter, &format!("logtriage-{name}")).unwrap());
    let (group, origin) = (format!("{}-deliver", trial.name), endpoint.url.trim_end_matches("/in"));
    assert_eq!(said, ["low", &group, origin, "422", r"no 222 for Bearer [hidden]\n at /in?key=[hidden]"]);
    assert_eq!(id_of(letter), 222);
    assert!(!deliver.stderr().contains("opensesame") && !deliver.stderr().contains("s3cr"));
}

#[test]
fn a_destination_that_refuses_everything_discards_nothing_across_a_restart_and_says_why() {
    let trial = Trial::new();
    trial.send("critical", (0..50).map(scored));
    let wrong = Endpoint::start(|_| (400, "unknown format".to_owned()));
    let mut deliver = trial.deliver(&["--to", &wrong.url]);
    deliver.await_unready("it answered 400: unknown format");
    wait_until("records are held", || deliver.metric("deliver_held_records") > 2.0);
    deliver.stop();
    assert!(
        trial
            .offset_metadata(&format!("{}-deliver.critical", trial.name), "critical")
            .starts_with("logtriage2 at=0 held=")
    );

    let right = Endpoint::start(|_| (200, String::new()));
    trial.deliver(&["--to", &right.url]).await_metric("deliver_records_total", 50);
    assert_eq!((sorted(ids(&right.taken())), trial.read("dead-letter").len()), (Vec::from_iter(0..50), 0));
}

#[test]
fn a_clean_stop_with_several_requests_under_way_repeats_nothing() {
    let trial = Trial::new();
    trial.send("low", (0..20_000).map(scored));
    let endpoint =
        Endpoint::start(|_| (std::thread::sleep(std::time::Duration::from_millis(30)), (200, String::new())).1);
    let start = || trial.deliver(&["--to", &endpoint.url, "--max-records", "100", "--lanes", "low"]);
    for posts in [10, 60] {
        let mut deliver = start();
        wait_until("requests are under way", || endpoint.posts().len() > posts);
        deliver.stop();
    }
    let mut last = start();
    wait_until("all is delivered", || endpoint.taken().lines().count() >= 20_000);
    last.stop();
    assert!(sorted(ids(&endpoint.taken())) == Vec::from_iter(0..20_000));
}

#[test]
fn an_answer_that_never_ends_holds_nothing_up() {
    let (trial, listener) = (Trial::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    trial.send("critical", [scored(0)]);
    let deliver = trial.deliver(&["--to", &format!("http://{}", listener.local_addr().unwrap()), "--timeout", "1h"]);
    let (mut connection, _) = listener.accept().unwrap();
    assert!(std::io::Read::read(&mut connection, &mut [0; 1024]).unwrap() > 0);
    std::io::Write::write_all(&mut connection, b"HTTP/1.1 200 OK\r\ncontent-length: 99999999999\r\n\r\nand so on")
        .unwrap();
    deliver.await_metric("deliver_records_total", 1);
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
    deliver.await_log("it answered 401: check the credentials");
    deliver.await_status("/readyz", 503);
    low_status.store(200, Ordering::Relaxed);
    deliver.await_metric("deliver_records_total", 11);
    assert_eq!(sorted(ids(&endpoint.taken())), Vec::from_iter([0].into_iter().chain(100..110)));
    assert!(trial.read("dead-letter").is_empty() && !deliver.stderr().contains("opensesame"));
}
