//! `run --ingest-addr`.

use std::io::Write;
use std::net::TcpStream;

use rdkafka::Message;
use serde_json::{Value, json};

use crate::support::door::Door;
use crate::support::process::Process;
use crate::support::trial::{Trial, header, json_of, noise};
use crate::support::{free_port, project_bytes};

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn what_shippers_send_is_in_kafka_as_sent_when_the_answer_comes() {
    let trial = Trial::new();
    let door = Door::open(&trial, &[]);
    let (a, b) = (r#"{"severity": "CRITICAL", "n": 1.50}"#, r#"{"bad":NaN}"#);
    let form = [("content-type", "application/x-www-form-urlencoded")];
    for (path, headers, body, accepted) in [
        ("/logs", &form[..], a.into(), 1),
        ("/events", &[], format!("[{a}, {b}]").into_bytes(), 2),
        ("/logs", &[], format!("\u{feff}{a}\r\n\r\n{b}\r\n").into_bytes(), 2),
        ("/logs", &[], format!("{a}{b}").into_bytes(), 2),
        ("/logs", &[("content-encoding", "gzip")], gzip(format!("{a}\n{b}").as_bytes()), 2),
        ("/logs", &[], b"[]".to_vec(), 0),
    ] {
        assert_eq!(door.post(path, headers, body), (200, false, json!({ "accepted": accepted })));
    }
    let stored = trial.read("raw");
    let count = |record: &str| stored.iter().filter(|message| message.payload() == Some(record.as_bytes())).count();
    assert_eq!((count(a), count(b), stored.len()), (5, 4, 9));
    assert_eq!(door.router.metric("ingest_records_total"), 9.0);
}

#[test]
fn a_record_too_large_for_the_input_is_scored_whole_and_kept_whole_in_the_dead_letters() {
    let trial = Trial::new();
    let door = Door::open(&trial, &[]);
    let with_stack = |stack: String| {
        format!(r#"{{"stack":"{stack}","level":"warn","customer_tier":"enterprise","event_type":"payment.x"}}"#)
    };
    let large = with_stack("x".repeat(2_000_000));
    let reply = json!({ "accepted": 3, "truncated": [{ "index": 1, "bytes": large.len(), "severity": "WARN" }] });
    assert_eq!(door.post("/logs", &[], format!("[{{}},{large},{{}}]")), (200, false, reply));
    trial.await_routed();
    let (routed, dead) = (json_of(&trial.read("critical")[0]), trial.read("dead-letter"));
    assert!(routed["truncated"] == true && large.starts_with(routed["raw"].as_str().unwrap()));
    assert_eq!((&routed["priority_score"], dead[0].payload()), (&json!(110), Some(large.as_bytes())));
    assert_eq!(header(&dead[0], "logtriage-source").as_deref(), routed["logtriage"]["source"].as_str());
    assert_eq!(trial.audit().0, Some(0));

    let (status, _, reply) = door.post("/logs", &[], with_stack(noise(2_000_000)));
    assert_eq!((status, &reply["truncated"][0]["lost"]), (200, &json!(true)));
    door.router.await_log("only the start of a posted record");
    assert_eq!(
        ["truncated", "lost"].map(|kind| door.router.metric(&format!("ingest_{kind}_records_total"))),
        [2.0, 1.0]
    );
}

#[test]
fn otlp_is_taken_in_both_encodings_and_answered_in_kind() {
    let trial = Trial::new();
    let door = Door::open(&trial, &[]);
    let answer = |path, media_type, encoding, body: &[u8]| {
        let response = door.request(path, &[("content-type", media_type), ("content-encoding", encoding)], body);
        let media_type = response.headers()["content-type"].to_str().unwrap().to_owned();
        (response.status().as_u16(), media_type, String::from_utf8_lossy(&response.bytes().unwrap()).into_owned())
    };
    for (extension, media_type, success) in
        [("binpb", "application/x-protobuf", ""), ("json", "application/json", "{}")]
    {
        let request = project_bytes(&format!("tests/data/collector-request.{extension}"));
        let expected = (200, media_type.to_owned(), success.to_owned());
        assert_eq!(answer("/v1/logs", media_type, "identity", &request), expected);
        assert_eq!(answer("/v1/logs", media_type, "gzip", &gzip(&request)), expected);
        assert_eq!(answer("/v1/logs", media_type, "identity", success.as_bytes()), expected);
        assert_eq!(answer("/logs", media_type, "identity", &request).2, r#"{"accepted":20}"#);

        let (status, answered_in, cause) = answer("/v1/logs", media_type, "identity", &request[..request.len() - 30]);
        assert!(status == 400 && answered_in == media_type && cause.contains(", at byte "), "{cause}");
    }
    assert_eq!(answer("/v1/logs", "text/plain", "identity", b"{}").0, 415);
    trial.await_routed();
    assert_eq!([trial.read("raw").len(), trial.read("critical").len()], [120, 6]);

    let record = json!({ "body": { "stringValue": "x".repeat(2_000_000) } });
    let request = json!({ "resourceLogs": [{ "scopeLogs": [{ "logRecords": [record] }] }] }).to_string();
    let reply: Value =
        serde_json::from_str(&answer("/v1/logs", "application/json", "identity", request.as_bytes()).2).unwrap();
    assert!(reply["partialSuccess"]["errorMessage"].as_str().unwrap().contains("whole in the dead letters"));
}

#[test]
fn a_posted_envelope_larger_than_a_kafka_record_is_stored_record_by_record() {
    let trial = Trial::new();
    let door = Door::open(&trial, &[]);
    let record =
        |id| json!({ "severityNumber": if id == 8_000 { 21 } else { 9 }, "body": { "stringValue": noise(400) } });
    let envelope =
        json!({ "resourceLogs": [{ "scopeLogs": [{ "logRecords": Vec::from_iter((0..8_192).map(record)) }] }] });
    assert_eq!(door.post("/logs", &[], envelope.to_string()), (200, false, json!({ "accepted": 8_192 })));
    trial.await_routed();
    assert_eq!([trial.read("critical").len(), trial.read("low").len()], [1, 8_191]);
}

#[test]
fn probes_and_small_posts_go_on_past_idle_connections_and_slow_uploads() {
    rlimit::increase_nofile_limit(4_096).unwrap();
    let (trial, [metrics_port, port]) = (Trial::new(), [free_port(), free_port()]);
    let run = trial.command("run");
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", r#"ulimit -n 1024 && exec "$0" "$@""#]).arg(run.get_program()).args(run.get_args());
    limited.args([
        "--metrics-addr",
        &format!("127.0.0.1:{metrics_port}"),
        "--ingest-addr",
        &format!("127.0.0.1:{port}"),
    ]);
    let door = Door { router: Process::start(&mut limited, metrics_port).ready(), port };
    let connect = |_| TcpStream::connect(("127.0.0.1", port)).unwrap();

    let idle: Vec<_> = (0..1_100).map(connect).collect();
    let mut uploads: Vec<_> = (0..6).map(connect).collect();
    for upload in &mut uploads {
        let head = format!("POST /logs HTTP/1.1\r\ncontent-length: {}\r\n\r\n", 16 << 20);
        // The last ones are refused on the way.
        let _ = upload.write_all(&[head.as_bytes(), &vec![b' '; (16 << 20) - 1]].concat());
    }
    assert_eq!(door.router.get("/healthz").unwrap().0, 200);
    assert_eq!(door.post("/logs", &[], format!(r#"{{"level":"fatal","stack":"{}"}}"#, noise(500_000))).0, 200);
    let (status, retry_after, _) = door.post("/logs", &[("content-encoding", "gzip")], gzip(&vec![b' '; 15 << 20]));
    assert_eq!((status, retry_after), (503, true));
    let newest = idle.last().unwrap();
    newest.set_nonblocking(true).unwrap();
    assert!(newest.peek(&mut [0]).is_err(), "the post went through only once idle connections had timed out");
}

#[test]
fn a_limit_that_is_lowered_later_is_learnt_from_retries() {
    let trial = Trial::new();
    let door = Door::open(&trial, &[]);
    trial.configure("raw", "max.message.bytes", "100000");
    let large = format!(r#"{{"level":"fatal","trace":"{}"}}"#, noise(300_000));
    let (_, _, reply) =
        (0..10).map(|_| door.post("/logs", &[], large.clone())).find(|(status, ..)| *status == 200).unwrap();
    assert_eq!((&reply["truncated"][0]["severity"], trial.read("raw").len()), (&json!("FATAL"), 1));
}

#[test]
fn what_cannot_be_taken_is_refused_with_its_cause() {
    let trial = Trial::new();
    let door = Door::open(&trial, &["--ingest-token", "opensesame\r\n\r\nthe next\r\n", "--ingest-max-body", "64KiB"]);
    let token = ("authorization", "Bearer opensesame");
    for (headers, body, status, cause) in [
        (&[][..], b"{}".to_vec(), 401, "Bearer"),
        (&[("authorization", "Bearer opensesam")], b"{}".to_vec(), 401, "Bearer"),
        (&[token], Vec::new(), 400, "no records"),
        (&[token, ("content-encoding", "gzip")], b"{}".to_vec(), 400, "gzip"),
        (&[token, ("content-encoding", "gzip")], gzip(&vec![b' '; 5_000_000]), 413, "--ingest-max-body"),
        (&[token, ("content-encoding", "zstd")], b"{}".to_vec(), 415, "compression"),
        (&[token, ("content-type", "application/msgpack")], b"\x80".to_vec(), 415, "Format json"),
        (&[token, ("content-type", "application/x-protobuf")], b"\n".to_vec(), 415, "encoding: json"),
    ] {
        let (answer, _, reply) = door.post("/logs", headers, body);
        assert!(answer == status && reply["error"].as_str().unwrap().contains(cause), "{answer} {reply}");
    }
    let headers_only =
        |length| format!("POST /logs HTTP/1.1\r\nauthorization: Bearer opensesame\r\ncontent-length: {length}\r\n\r\n");
    assert_eq!(door.send_raw(&headers_only(70_000)), "HTTP/1.1 413");
    assert_eq!(door.send_raw(&headers_only(10)), "HTTP/1.1 408");
    assert_eq!(door.post("/logs", &[token], "{}").0, 200);
    assert_eq!(door.post("/logs", &[("authorization", "bearer the next")], "{}").0, 200);
    assert_eq!(trial.read("raw").len(), 2);
}
