//! The commands that need no Kafka, as a user runs them.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_logtriage");
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Runs a line of shell at the project's root. Returns the exit code, and stdout with stderr.
fn shell(line: &str) -> (i32, String) {
    let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let output = Command::new("sh")
        .args(["-c", &format!("exec 2>&1; {line}")])
        .env("PATH", path)
        .current_dir(ROOT)
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

fn json_lines(line: &str) -> (i32, Vec<Value>) {
    let (code, output) = shell(line);
    (code, output.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{output}"))).collect())
}

#[test]
fn every_console_block_in_the_docs_shows_what_really_happens() {
    let pages = fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut commands = 0;
    for page in pages
        .chain([Path::new(ROOT).join("README.md")])
        .filter(|page| page.extension().is_some_and(|kind| kind == "md"))
    {
        let text = fs::read_to_string(&page).unwrap();
        for block in text.split("```console").skip(1).map(|block| block.split("\n```").next().unwrap()) {
            for step in block.split("\n$ ").skip(1) {
                let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
                assert_eq!(shell(command).1.trim_end(), shown.trim_end(), "{}: {command}", page.display());
                commands += 1;
            }
        }
    }
    assert!(commands > 0, "no console block was found");
}

#[test]
fn every_shipped_topology_passes_its_examples() {
    for (name, warnings) in [
        ("default", 0),
        ("severity", 0),
        ("multi-criteria", 1),
        ("smart-buffer", 0),
        ("kubernetes", 0),
        ("opentelemetry", 0),
    ] {
        let (code, report) = json_lines(&format!("logtriage check --json --topology topology/{name}.yaml"));
        assert_eq!((code, report[0]["warnings"].as_array().unwrap().len()), (0, warnings), "{name}");
        assert!(report[0]["examples"].as_u64() >= Some(4));
    }
}

#[test]
fn the_published_schema_is_current() {
    let published = fs::read_to_string(format!("{ROOT}/topology/topology.schema.json")).unwrap();
    assert!(shell("logtriage schema").1 == published, "run `logtriage schema > topology/topology.schema.json`");
}

#[test]
fn exit_codes_tell_findings_from_failures() {
    for (line, code) in [
        ("logtriage check", 0),
        ("logtriage check -t topology/multi-criteria.yaml --strict", 1),
        ("logtriage check -t Cargo.toml", 1),
        ("logtriage check -t missing.yaml", 2),
        ("logtriage classify missing.log", 2),
        ("logtriage classify -t Cargo.toml </dev/null", 2),
        ("echo FATAL | logtriage classify --against topology/severity.yaml", 0),
        ("echo FATAL | logtriage classify --against topology/multi-criteria.yaml", 1),
        ("logtriage explain </dev/null", 2),
        ("logtriage explain docs/smaple.log", 2),
        ("logtriage replay --brokers localhost:1", 2),
    ] {
        assert_eq!(shell(line).0, code, "{line}");
    }
}

#[test]
fn classify_gives_one_line_for_each_record_in_any_layout() {
    let lanes = |input: &str| -> Vec<_> {
        let (code, records) = json_lines(&format!("printf '{input}' | logtriage classify"));
        assert_eq!(code, 0);
        records
            .iter()
            .map(|record| record["priority"].as_str().or(record["dead_letter"].as_str()).unwrap().to_owned())
            .collect()
    };
    for input in [
        r#"{"level":"fatal"}\n{"level":"info"}"#,
        r#"\357\273\277{"level":"fatal"}\r\n\r\n{"level":"info"}\r\n"#,
        r#"[\n  {\n    "level": "fatal"\n  },\n  {"level": "info"}\n]"#,
        r#"{\n  "level": "fatal"\n}\n{\n  "level": "info"\n}\n"#,
        r"FATAL no database\nINFO ready\n",
    ] {
        assert_eq!(lanes(input), ["critical", "low"], "{input}");
    }
    assert_eq!(lanes(r"a\000b"), ["binary"]);
}

#[test]
fn each_record_of_a_batch_is_classified_and_explained_by_itself() {
    let captured = "tests/data/collector-request.binpb";
    for input in [captured.to_owned(), captured.replace("binpb", "json")] {
        let (_, summary) = json_lines(&format!("logtriage classify --summary --json <{input}"));
        assert_eq!(summary[0]["lanes"], json!({ "critical": 1, "high": 0, "normal": 0, "low": 19 }), "{input}");
        let (_, reports) = json_lines(&format!("logtriage explain --json {input}"));
        assert_eq!((reports.len(), &reports[7]["index"], &reports[7]["lane"]), (20, &json!(7), &json!("critical")));
    }
    let (_, reports) = json_lines(r#"logtriage explain --json '[{"level":"info"},{"level":"fatal"}]'"#);
    assert_eq!(reports.iter().map(|report| &report["lane"]).collect::<Vec<_>>(), ["low", "critical"]);
}

#[test]
fn classify_ends_quietly_on_a_closed_pipe() {
    assert_eq!(shell("yes INFO | (logtriage classify; echo $? >&2) | head -n 0"), (0, "0\n".to_owned()));
}

#[test]
fn reports_are_json_for_scripts() {
    let (_, summary) = json_lines(
        "printf 'FATAL\\nINFO\\n' | logtriage classify --summary --against topology/multi-criteria.yaml --json",
    );
    assert_eq!(summary[0]["lanes"], json!({ "critical": 1, "high": 0, "normal": 0, "low": 1 }));
    assert_eq!(summary[0]["fields_never_seen"], json!(["customer_tier", "event_type"]));
    assert_eq!(
        summary[0]["moves"],
        json!([{ "from": "high", "to": "critical", "dropped": false, "records": 1, "samples": ["FATAL"] }])
    );
    let (_, explained) = json_lines(r#"logtriage explain --json '{"lvl":"warn","customer_tier":"enterprise"}'"#);
    assert_eq!(
        (&explained[0]["severity_from"], &explained[0]["rules"][1]["score"]),
        (&json!("from `lvl`"), &json!(80.0))
    );
}

#[test]
fn a_record_cannot_steer_the_terminal() {
    let record = r#"printf 'FATAL \033[2J \302\233\n{"customer_tier":"\\u001b[2J\\n"}'"#;
    for command in ["explain", "classify --against topology/multi-criteria.yaml"] {
        let (_, output) = shell(&format!("{record} | logtriage {command}"));
        assert!(output.contains("[2J") && !output.contains(['\x1b', '\u{9b}']), "{output}");
    }
}

#[test]
fn help_has_an_example_for_each_command_and_shows_no_secret() {
    for command in [
        "demo",
        "run",
        "deliver",
        "check",
        "classify",
        "explain",
        "audit",
        "status",
        "top",
        "replay",
        "schema",
        "completions",
    ] {
        let secrets = "LOGTRIAGE_PROPERTIES=hunter2 LOGTRIAGE_INGEST_TOKEN=hunter2 LOGTRIAGE_HEADERS=hunter2 LOGTRIAGE_TO=hunter2";
        let (_, help) = shell(&format!("{secrets} logtriage {command} --help"));
        assert!(
            help.contains(&format!("logtriage {command} ")) && help.contains("Example") && !help.contains("hunter2"),
            "{help}"
        );
    }
    assert!(shell("logtriage completions bash").1.contains("--create-topics"));
}

#[test]
fn the_demo_routes_a_post_and_its_fatal_record_passes_the_storm() {
    let mut demo = Command::new(BINARY)
        .args(["demo", "--ingest-addr", "127.0.0.1:0", "--duration", "2m", "--rate", "200"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("in memory"));
    let curl = lines.find(|line| line.contains("curl")).unwrap();
    let (address, body) =
        (curl.split([' ', '/']).find(|word| word.starts_with("127")).unwrap(), curl.split('\'').nth(1).unwrap());
    let mut connection = std::net::TcpStream::connect(address).unwrap();
    write!(connection, "POST /logs HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();

    let seen: Vec<_> = lines.by_ref().take_while(|line| !line.contains("with logtriage    delivered")).collect();
    let has = |start, part| seen.iter().any(|line| line.starts_with(start) && line.contains(part));
    assert!(has("posted → logs-critical", "disk failed") && has("search", "DEBUG"), "{seen:#?}");
    assert!(lines.next().unwrap().contains("in arrival order  still waiting"));
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(demo.id() as i32), nix::sys::signal::SIGINT).unwrap();
    lines.for_each(drop);
    assert!(demo.wait().unwrap().success());
}

#[test]
fn the_advice_for_records_with_no_level_gives_them_one() {
    let folder = tempfile::tempdir().unwrap();
    let (records, topology) = (folder.path().join("records"), folder.path().join("topology.yaml"));
    for record in [
        "job 17 of the shop's queue ended with error after 3 s",
        r#"{"log":"job 17 of the queue ended with error"}"#,
        r#"{"meta":{"grade":"error"},"text":"no disk"}"#,
        r#"{"data":"{\"level\":\"error\"}"}"#,
    ] {
        fs::write(&records, format!("{record}\n{}\nready", record.replace("17", "4"))).unwrap();
        let summary =
            |flags: &str| json_lines(&format!("logtriage classify --summary --json {flags} {}", records.display())).1;
        let shape = &summary("")[0]["unknown_shapes"][0];
        assert_eq!((&shape["records"], &shape["sample"]), (&json!(2), &json!(record)));
        fs::write(&topology, format!("{}{}", include_str!("../topology/default.yaml"), shape["add"].as_str().unwrap()))
            .unwrap();
        assert_eq!(summary(&format!("-t {}", topology.display()))[0]["severities"]["ERROR"], 2, "{shape}");
    }
}

#[test]
fn a_summary_is_printed_at_ctrl_c() {
    let mut classify = Command::new(BINARY)
        .args(["classify", "--summary", "--json"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stream = classify.stdin.take().unwrap();
    // More than a pipe holds, so that the command has begun to read.
    stream.write_all("FATAL no database\n".repeat(100_000).as_bytes()).unwrap();
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(classify.id() as i32), nix::sys::signal::SIGINT).unwrap();
    let output = classify.wait_with_output().unwrap();
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(output.status.code() == Some(130) && summary["lanes"]["critical"].as_u64() > Some(0), "{summary}");
}
