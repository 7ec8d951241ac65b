//! The Collector and an SDK, set up as `docs/sending.md` says.

use serde_json::json;

use crate::neighbour;
use crate::support::door::Door;
use crate::support::process::Process;
use crate::support::project_file;
use crate::support::trial::{Trial, json_of};

pub const LOGS: usize = 5_000;
const TOKEN: &str = "opensesame";

/// Reads a file of which one line is fatal, and sends it through the docs' exporter of this name.
pub fn collector(trial: &Trial, exporter: &str, ingest_port: u16) -> Process {
    let line = |id| {
        json!({ "level": if id == 4_321 { "fatal" } else { "info" }, "msg": format!("line {id}") }).to_string() + "\n"
    };
    let (logs, config) = (trial.folder.path().join("app.log"), trial.folder.path().join("collector.yaml"));
    std::fs::write(&logs, String::from_iter((0..LOGS).map(line))).unwrap();

    let page = project_file("docs/sending.md");
    let mut blocks = page.split("```yaml\n").map(|block| block.split("```").next().unwrap());
    let exporters = blocks.find(|block| block.starts_with(&format!("exporters:\n  {exporter}:"))).unwrap();
    let exporters = exporters
        .replace("kafka:9092", &trial.brokers)
        .replace("logs-raw", &trial.topic("raw"))
        .replace("logtriage:8080", &format!("127.0.0.1:{ingest_port}"));
    let parser = json!({ "type": "json_parser", "severity": { "parse_from": "attributes.level" } });
    let receiver = json!({ "include": [logs], "start_at": "beginning", "resource": { "service.name": "shop" }, "operators": [parser] });
    let pipeline = json!({ "receivers": ["file_log"], "processors": ["batch"], "exporters": [exporter] });
    let service = json!({ "telemetry": { "metrics": { "level": "none" } }, "pipelines": { "logs": pipeline } });
    let text = format!(
        "receivers: {{ file_log: {receiver} }}\nprocessors: {{ batch: {{}} }}\n{exporters}service: {service}\n"
    );
    std::fs::write(&config, text).unwrap();
    Process::start(neighbour("collector").arg("--config").arg(config).env("LOGTRIAGE_INGEST_TOKEN", TOKEN), 0)
}

#[track_caller]
fn assert_only_the_fatal_log_is_critical(trial: &Trial, router: &Process, logs: usize) -> serde_json::Value {
    router.await_metric("routed_records_total", logs);
    let critical: Vec<_> = trial.read("critical").iter().map(json_of).collect();
    assert_eq!([critical.len(), trial.read("low").len(), trial.read("dead-letter").len()], [1, logs - 1, 0]);
    assert_eq!((&critical[0]["severity"], &critical[0]["resource"]["service.name"]), (&json!("FATAL"), &json!("shop")));
    assert_eq!(trial.audit().1[0]["present"], logs);
    critical[0].clone()
}

#[test]
fn the_collector_sends_through_kafka_and_through_http() {
    for exporter in ["kafka", "otlp_http"] {
        let trial = Trial::new();
        let door = Door::open(&trial, &["--ingest-token", TOKEN]);
        let _collector = collector(&trial, exporter, door.port);
        let fatal = assert_only_the_fatal_log_is_critical(&trial, &door.router, LOGS);
        assert_eq!(fatal["attributes"]["msg"], "line 4321", "{exporter}");
    }
}

#[test]
fn pythons_sdk_sends_through_http() {
    let trial = Trial::new();
    let door = Door::open(&trial, &["--ingest-token", TOKEN]);
    let mut python = neighbour("python");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/neighbours/sdk.py")).envs([
        ("OTEL_SERVICE_NAME", "shop".to_owned()),
        ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", format!("http://127.0.0.1:{}/v1/logs", door.port)),
        ("OTEL_EXPORTER_OTLP_LOGS_HEADERS", format!("Authorization=Bearer%20{TOKEN}")),
    ]);
    assert!(python.status().unwrap().success());
    let fatal = assert_only_the_fatal_log_is_critical(&trial, &door.router, 1_000);
    assert_eq!((&fatal["body"], &fatal["attributes"]["order"]), (&json!("no database"), &json!(700)));
}
