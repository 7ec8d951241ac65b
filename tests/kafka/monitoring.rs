//! The dashboard and the alerts, against a real Prometheus that scrapes two replicas and `deliver`.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::ingest::Door;
use crate::support::process::Process;
use crate::support::trial::{Trial, payload};
use crate::support::{eventually, free_port, project_file, wait_until};

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/dashboards/alerts.yaml");

fn promtool(arguments: &[&str], input: &str) {
    let child = Command::new("promtool").args(arguments).stdin(Stdio::piped()).spawn();
    let mut child = child.expect("this test needs `prometheus` and `promtool`; install Prometheus");
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success(), "promtool {arguments:?}");
}

/// Every text under the key `expr`.
fn expressions(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(expressions).collect(),
        Value::Object(members) => {
            members.values().flat_map(expressions).chain(value["expr"].as_str().map(str::to_owned)).collect()
        }
        _ => Vec::new(),
    }
}

fn query(prometheus: &Process, expression: &str) -> Vec<Value> {
    let request = reqwest::blocking::Client::new().post(format!("http://127.0.0.1:{}/api/v1/query", prometheus.port));
    let answer: Value = serde_json::from_reader(request.form(&[("query", expression)]).send().unwrap()).unwrap();
    assert_eq!(answer["status"], "success", "{expression}: {answer}");
    answer["data"]["result"].as_array().unwrap().iter().filter(|series| series["value"][1] != "NaN").cloned().collect()
}

#[test]
fn the_alerts_pass_their_unit_tests_and_each_has_a_runbook() {
    promtool(&["test", "rules", &ALERTS.replace("alerts.yaml", "alerts-test.yaml")], "");
    let (runbook, tests) = (project_file("docs/monitoring.md"), project_file("dashboards/alerts-test.yaml"));
    let rules: Value = serde_saphyr::from_str(&project_file("dashboards/alerts.yaml")).unwrap();
    for alert in rules["groups"][0]["rules"].as_array().unwrap().iter().map(|rule| rule["alert"].as_str().unwrap()) {
        assert!(runbook.contains(&format!("### {alert}\n")) && tests.contains(alert), "{alert}");
    }
}

#[test]
fn every_dashboard_and_alert_query_finds_data_in_a_live_scrape() {
    let trial = Trial::new();
    let (door, replica, deliver) = (Door::open(&trial, &[]), trial.router(&[]).ready(), trial.deliver(&[]).ready());
    let processes = [&door.router, &replica, &deliver];
    let targets = processes.map(|process| format!("127.0.0.1:{}", process.port));
    let scrape = json!({ "job_name": "logtriage", "static_configs": [{ "targets": targets }] });
    let config = json!({ "global": { "scrape_interval": "500ms", "evaluation_interval": "1s" }, "rule_files": [ALERTS], "scrape_configs": [scrape] });
    std::fs::write(trial.folder.path().join("prometheus.yml"), config.to_string()).unwrap();
    let port = free_port();
    let mut command = Command::new("prometheus");
    command.current_dir(trial.folder.path()).args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let prometheus = Process::start(command.arg(format!("--web.listen-address=127.0.0.1:{port}")), port);
    prometheus.await_status("/-/ready", 200);

    let dashboard: Value = serde_json::from_str(&project_file("dashboards/logtriage.json")).unwrap();
    let filled = |expression: &String| {
        expression.replace("$job", "logtriage").replace("$instance", ".*").replace("$__rate_interval", "1m")
    };
    let panels = expressions(&dashboard["panels"]);
    let (mut ids, mut empty) = (0.., panels.iter().map(filled).collect::<Vec<_>>());
    assert!(empty.len() > 20);
    wait_until("every panel has data", || {
        door.post("/logs", &[], ids.by_ref().take(50).map(payload).collect::<String>());
        empty.retain(|expression| query(&prometheus, expression).is_empty());
        empty.iter().for_each(|expression| eprintln!("still empty: {expression}"));
        empty.is_empty()
    });

    // A healthy system fires no alert, so each series that an alert reads is asked for by itself.
    let alerts = expressions(&serde_saphyr::from_str(&project_file("dashboards/alerts.yaml")).unwrap());
    let selector = regex::Regex::new(r"logtriage_\w+(\{[^}]*\})?").unwrap();
    for alert in &alerts {
        assert_eq!(query(&prometheus, alert).len() * usize::from(!alert.contains("histogram_quantile")), 0, "{alert}");
        for series in selector.find_iter(alert) {
            eventually(series.as_str(), || query(&prometheus, series.as_str()).pop());
        }
    }
    let reference = project_file("docs/monitoring.md");
    for process in processes {
        let (_, page) = process.get("/metrics").unwrap();
        promtool(&["check", "metrics"], &page);
        for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE logtriage_")?.split(' ').next()) {
            assert!(reference.contains(&format!("`{name}")), "{name} is not in the docs");
        }
    }
}
