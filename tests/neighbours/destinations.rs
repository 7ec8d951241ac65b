//! `deliver` and the real stores and pagers, set up as `docs/delivery.md` says.

use std::process::Command;

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};

use crate::neighbour;
use crate::opentelemetry::{LOGS, collector};
use crate::support::process::Process;
use crate::support::trial::{Trial, header, id_of, payload};
use crate::support::{eventually, free_port, wait_until};

fn call(method: Method, url: &str, body: &str) -> Option<String> {
    let request = reqwest::blocking::Client::new().request(method, url).header("content-type", "application/json");
    request.body(body.to_owned()).send().ok()?.error_for_status().ok()?.text().ok()
}

fn get_json(url: &str) -> Value {
    call(Method::GET, url, "").map_or(Value::Null, |text| serde_json::from_str(&text).unwrap())
}

fn routed(records: u64) -> (Trial, Process) {
    let trial = Trial::new();
    trial.send_ids(0..records);
    let router = trial.router(&[]);
    trial.await_routed();
    (trial, router)
}

#[test]
fn opensearch_holds_each_record_once_through_kills_a_bad_record_and_a_full_disk() {
    let ((trial, _router), port) = (routed(20_000), free_port());
    let _node =
        Process::start(neighbour("opensearch").arg(trial.folder.path().join("home")).arg(port.to_string()), port);
    let index = format!("http://127.0.0.1:{port}/logs");
    let mapping = json!({ "settings": { "number_of_replicas": 0 }, "mappings": { "properties": { "took": { "type": "long" } } } });
    eventually("OpenSearch is up", || call(Method::PUT, &index, &mapping.to_string()));
    let count = || {
        call(Method::POST, &format!("{index}/_refresh"), "")
            .and_then(|_| get_json(&format!("{index}/_count"))["count"].as_u64())
    };
    let (url, deliver_port) = (format!("{index}/_bulk"), free_port());
    let start =
        |rate| trial.start_on("deliver", deliver_port, &["--to", &url, "--format", "bulk", "--gzip", "--rate", rate]);

    trial.deliver(&["--to", &url]).await_unready("it answered 400");
    trial.deliver(&["--to", &url.replace("logs", "LOGS"), "--format", "bulk"]).await_unready("must be lowercase");
    for _ in 0..5 {
        let (before, deliver) = (count(), start("1000"));
        wait_until("it has stored some more", || count() > before.map(|count| count + 200));
        deliver.signal(Signal::SIGKILL);
    }

    // This is the block that a full disk brings, and its items are answered with 429.
    let block = |is_on: bool| {
        let setting = json!({ "index.blocks.read_only_allow_delete": is_on }).to_string();
        call(Method::PUT, &format!("{index}/_settings"), &setting).unwrap();
    };
    block(true);
    let deliver = start("100000");
    deliver.await_unready("it answered 429");
    block(false);

    trial.send("raw", [r#"{"id":20000,"level":"fatal","took":"long"}"#.to_owned()]);
    deliver.await_log("mapper_parsing_exception");
    trial.send("raw", [payload(20_005)]);
    deliver.await_metric("deliver_refused_records_total", 1);
    deliver.await_metric("deliver_backlog_records", 0);
    wait_until("every record is there, once", || count() == Some(20_001));
    let [letter] = &trial.read("dead-letter")[..] else { panic!("there should be one dead letter") };
    assert!(
        id_of(letter) == 20_000 && header(letter, "logtriage-answer").unwrap().contains("failed to parse field [took]")
    );
}

#[test]
fn a_record_goes_from_collector_to_collector_with_all_that_it_had() {
    let (trial, port) = (Trial::new(), free_port());
    let (out, config) = (trial.folder.path().join("out.json"), trial.folder.path().join("sink.yaml"));
    let settings = json!({
        "receivers": { "otlp": { "protocols": { "http": { "endpoint": format!("127.0.0.1:{port}") } } } },
        "exporters": { "file": { "path": out } },
        "service": {
            "telemetry": { "metrics": { "level": "none" } },
            "pipelines": { "logs": { "receivers": ["otlp"], "exporters": ["file"] } },
        },
    });
    std::fs::write(&config, settings.to_string()).unwrap();
    let _sink = Process::start(neighbour("collector").arg("--config").arg(config), port);
    let (_router, _source) = (trial.router(&[]), collector(&trial, "kafka", 0));
    trial.send("raw", [payload(0)]);
    let deliver = trial.deliver(&["--to", &format!("http://127.0.0.1:{port}/v1/logs"), "--format", "otlp"]);
    deliver.await_metric("deliver_records_total", LOGS + 1);

    let logs = eventually("the file is complete", || {
        let text = std::fs::read_to_string(&out).ok()?;
        let requests = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let logs = Vec::from_iter(requests.flat_map(|request| request["resourceLogs"].as_array().unwrap().clone()));
        (logs.len() == LOGS + 1).then_some(logs)
    });
    let record = |log: &Value| log["scopeLogs"][0]["logRecords"][0].clone();
    let (plain, fatal): (Vec<_>, Vec<_>) = logs
        .iter()
        .filter(|log| record(log)["severityNumber"] == 21)
        .partition(|log| record(log)["attributes"].is_null());
    assert!(record(plain[0])["body"]["stringValue"].as_str().unwrap().starts_with(r#"{"id":0,"#));
    let text = |key: &str, text: &str| json!({ "key": key, "value": { "stringValue": text } });
    assert_eq!(fatal[0]["resource"]["attributes"], json!([text("service.name", "shop")]));
    let fatal = record(fatal[0]);
    assert_eq!((&fatal["severityText"], fatal["observedTimeUnixNano"].is_string()), (&json!("fatal"), true));
    assert!(fatal["body"]["stringValue"].as_str().unwrap().contains("line 4321"));
    for attribute in [text("msg", "line 4321"), text("log.file.name", "app.log"), text("priority", "critical")] {
        assert!(fatal["attributes"].as_array().unwrap().contains(&attribute), "{attribute} in {fatal}");
    }
}

#[test]
fn alertmanager_shows_the_alert() {
    let (trial, port, message) = (Trial::new(), free_port(), "disk \"sda\" failed\n{{ $labels }} <!channel>");
    std::fs::write(trial.folder.path().join("am.yml"), "route: { receiver: none }\nreceivers: [{ name: none }]")
        .unwrap();
    let mut command = Command::new("prometheus-alertmanager");
    command.current_dir(trial.folder.path()).args([
        "--config.file=am.yml",
        "--storage.path=data",
        "--cluster.listen-address=",
    ]);
    let _alertmanager = Process::start(command.arg(format!("--web.listen-address=127.0.0.1:{port}")), port);
    let (url, template) = (
        format!("http://127.0.0.1:{port}/api/v2/alerts"),
        concat!(env!("CARGO_MANIFEST_DIR"), "/templates/alertmanager.j2"),
    );
    let _router = trial.router(&[]);
    let _pager =
        trial.deliver(&["--lanes", "critical", "--start", "latest", "--template", template, "--to", &url]).ready();

    trial.send("raw", [payload(3), json!({ "level": "fatal", "service": "shop", "message": message }).to_string()]);
    let alerts = eventually("there is an alert", || get_json(&url).as_array().filter(|all| !all.is_empty()).cloned());
    let labels = json!({ "alertname": "LogRecord", "lane": "critical", "severity": "fatal", "service": "shop" });
    assert_eq!(
        (alerts.len(), &alerts[0]["labels"], &alerts[0]["annotations"]["summary"]),
        (1, &labels, &json!(message))
    );
}

#[test]
fn clickhouse_gets_every_record() {
    let ((trial, _router), port) = (routed(10_000), free_port());
    let config = format!(
        "<yandex><listen_host>127.0.0.1</listen_host><http_port>{port}</http_port><path>./data/</path>\
         <mark_cache_size>1000000</mark_cache_size><logger><console>1</console><level>error</level></logger>\
         <users><default><password/><networks><ip>127.0.0.1</ip></networks><profile>default</profile>\
         <quota>default</quota></default></users><profiles><default/></profiles><quotas><default/></quotas></yandex>"
    );
    std::fs::write(trial.folder.path().join("config.xml"), config).unwrap();
    let mut command = Command::new("/usr/sbin/clickhouse-server");
    let _server = Process::start(command.current_dir(trial.folder.path()).arg("--config-file=config.xml"), port);
    let query = |sql| call(Method::POST, &format!("http://127.0.0.1:{port}/"), sql);
    eventually("ClickHouse is up", || {
        query("CREATE TABLE logs (id UInt64, priority String, message String) ENGINE = Memory")
    });

    let url = format!(
        "http://127.0.0.1:{port}/?query=INSERT+INTO+logs+FORMAT+JSONEachRow&input_format_skip_unknown_fields=1"
    );
    trial.deliver(&["--to", &url]).await_metric("deliver_records_total", 10_000);
    assert_eq!(
        query("SELECT count(), uniqExact(id), countIf(priority = 'critical') FROM logs").unwrap(),
        "10000\t10000\t2000\n"
    );
}
