//! The dashboard and the alerts, against a real Prometheus that scrapes two replicas and `deliver`.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::cluster::{Cluster, Extras};
use crate::support::door::Door;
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

fn prometheus(trial: &Trial, rules: &str, jobs: &[(&str, &[&Process])]) -> Process {
    let scrape = |(job, processes): &(&str, &[&Process])| {
        let targets: Vec<_> = processes.iter().map(|process| format!("127.0.0.1:{}", process.port)).collect();
        json!({ "job_name": job, "static_configs": [{ "targets": targets }] })
    };
    let global = json!({ "scrape_interval": "500ms", "evaluation_interval": "1s" });
    let config = json!({ "global": global, "rule_files": ["alerts.yaml"], "scrape_configs": Vec::from_iter(jobs.iter().map(scrape)) });
    std::fs::write(trial.folder.path().join("prometheus.yml"), config.to_string()).unwrap();
    std::fs::write(trial.folder.path().join("alerts.yaml"), rules).unwrap();
    let (port, mut command) = (free_port(), Command::new("prometheus"));
    command.current_dir(trial.folder.path()).args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let prometheus = Process::start(command.arg(format!("--web.listen-address=127.0.0.1:{port}")), port);
    prometheus.await_status("/-/ready", 200);
    prometheus
}

/// The shipped rules, but for how long each must hold; `alerts-test.yaml` covers that.
#[test]
fn each_outage_fires_its_alert_in_a_real_prometheus() {
    let cluster = Cluster::start(1, &Extras::default());
    let [trial, other] = [(); 2].map(|()| Trial::on(cluster.clone()).with_topics());
    let (router, deliver, other_router) =
        (trial.router(&[]).ready(), trial.deliver(&[]).ready(), other.router(&[]).ready());
    let rules = regex::Regex::new(r"for: \w+")
        .unwrap()
        .replace_all(&project_file("dashboards/alerts.yaml"), "for: 2s")
        .into_owned();
    let prometheus = prometheus(&trial, &rules, &[("one", &[&router, &deliver]), ("other", &[&other_router])]);
    let firing = |labels: &str| !query(&prometheus, &format!("ALERTS{{alertstate='firing',{labels}}}")).is_empty();
    let await_alert =
        |name: &str, job: &str| wait_until(name, || firing(&format!("alertname='Logtriage{name}',job='{job}'")));
    wait_until("all is scraped and quiet", || {
        query(&prometheus, "logtriage_ready == 1").len() == 3 && !firing("severity='critical'")
    });

    drop((deliver, other_router));
    await_alert("DeliveryGone", "one");
    await_alert("NotRouting", "other");
    assert!(!firing("alertname='LogtriageNotRouting',job='one'"));

    router.signal(Signal::SIGSTOP);
    // The fetch that is under way would read the batch before it is corrupt.
    std::thread::sleep(Duration::from_millis(500));
    crate::input::corrupt_a_batch(&trial);
    router.signal(Signal::SIGCONT);
    await_alert("PartitionPaused", "one");

    trial.delete("low");
    await_alert("NotReady", "one");
    trial.create(&trial.topic("low"));
    wait_until("it resolves", || !firing("alertname='LogtriageNotReady'"));

    trial.send_ids(0..200_000);
    cluster.signal(0, "KILL");
    await_alert("NotReady", "one");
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
    // A copy has a series only where the topology has one.
    trial.create(&trial.topic("all"));
    trial.edit_topology("aging:", &format!("copies: [{{ name: all, topic: {} }}]\naging:", trial.topic("all")));
    let (door, replica, deliver) = (Door::open(&trial, &[]), trial.router(&[]).ready(), trial.deliver(&[]).ready());
    let processes = [&door.router, &replica, &deliver];
    let prometheus = prometheus(&trial, &project_file("dashboards/alerts.yaml"), &[("logtriage", &processes)]);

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
        // How slow the top lane is depends on the machine, so that alert is asked about an hour in place of seconds.
        let alert = alert.replace(")) > 5", ")) > 3600");
        wait_until(&format!("{alert} is quiet"), || query(&prometheus, &alert).is_empty());
        for series in selector.find_iter(&alert) {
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
