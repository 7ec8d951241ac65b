//! `run --ingest-addr`.

use std::io::{Read, Write};
use std::net::TcpStream;

use rdkafka::Message;
use serde_json::{Value, json};

use crate::support::free_port;
use crate::support::process::Process;
use crate::support::trial::{Trial, json_of, noise};

pub struct Door {
    pub router: Process,
    port: u16,
}

impl Door {
    pub fn open(trial: &Trial, arguments: &[&str]) -> Self {
        let port = free_port();
        Self {
            router: trial.router(&[&["--ingest-addr", &format!("127.0.0.1:{port}")], arguments].concat()).ready(),
            port,
        }
    }

    /// The status, the Retry-After header and the reply.
    pub fn post(&self, path: &str, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> (u16, bool, Value) {
        let request =
            reqwest::blocking::Client::new().post(format!("http://127.0.0.1:{}{path}", self.port)).body(body.into());
        let response =
            headers.iter().fold(request, |request, &(name, value)| request.header(name, value)).send().unwrap();
        (
            response.status().as_u16(),
            response.headers().contains_key("retry-after"),
            serde_json::from_reader(response).unwrap(),
        )
    }

    fn send_raw(&self, request: &str) -> String {
        let mut connection = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        connection.write_all(request.as_bytes()).unwrap();
        let mut status_line = [0; 12];
        connection.read_exact(&mut status_line).unwrap();
        String::from_utf8_lossy(&status_line).into_owned()
    }
}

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
fn a_record_too_large_for_the_input_is_cut_and_keeps_its_severity() {
    let trial = Trial::new();
    let door = Door::open(&trial, &[]);
    let large = format!(r#"{{"trace":"{}","level":"fatal"}}"#, "x".repeat(2_000_000));
    let reply = json!({ "accepted": 3, "truncated": [{ "index": 1, "bytes": large.len(), "severity": "FATAL" }] });
    assert_eq!(door.post("/logs", &[], format!("[{{}},{large},{{}}]")), (200, false, reply));
    trial.await_routed();
    let routed = json_of(&trial.read("critical")[0]);
    assert!(routed["truncated"] == true && large.starts_with(routed["raw"].as_str().unwrap()));
    assert_eq!(door.router.metric("ingest_truncated_records_total"), 1.0);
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
    let door = Door::open(&trial, &["--ingest-token", "opensesame", "--ingest-max-body", "64KiB"]);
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
    assert_eq!(trial.read("raw").len(), 1);
}
