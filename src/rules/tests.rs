use chrono::{DateTime, Utc};

use super::*;
use crate::record::{HeaderBuf, Record};
use crate::topology::Topology;

fn topology(rest: &str) -> Topology {
    let text = format!("input: {{ topics: [raw], group: g }}\ndead_letter: dead\n{rest}");
    Topology::parse("test.yaml", &text).unwrap_or_else(|problems| panic!("{problems}"))
}

fn two_lanes(fields: &str, condition: &str) -> Topology {
    topology(&format!(
        "fields: {fields}\nlanes:\n- {{ name: yes, topic: a, if: {condition} }}\n- {{ name: no, topic: b }}"
    ))
}

fn matches(topology: Topology, record: &Record<'_>) -> bool {
    Classifier::new(topology).classify(record, Utc::now()).unwrap().lane() == "yes"
}

fn annotated(topology: Topology, record: &str) -> String {
    let mut out = Vec::new();
    Classifier::new(topology).classify(&Record::new(record.as_bytes()), DateTime::UNIX_EPOCH).unwrap().write(&mut out);
    String::from_utf8(out).unwrap()
}

#[test]
fn each_test_passes_what_the_reference_says() {
    for (test, passing, failing) in [
        ("Gold", &[r#"" gOLD ""#, r#"["x","gold"]"#, r#""g\u006fld""#][..], &[r#""golden""#, "null", "[]", "{}"][..]),
        ("[503, true]", &["503", r#""503""#, "503.0", "true", r#""TRUE""#], &["504", "false"]),
        ("9007199254740993", &["9007199254740993"], &["9007199254740992"]),
        ("'1.10'", &[r#""1.10""#], &[r#""1.1""#]),
        ("Ärger", &[r#""äRGER""#], &[r#""arger""#]),
        ("{ prefix: [10., a] }", &[r#""10.0.0.1""#, r#""Ab""#], &[r#""100""#, r#""ba""#]),
        ("{ suffix: .x }", &[r#""a.X ""#], &[r#""ax""#]),
        ("{ contains: [a.b, Z] }", &[r#""xA.Bx""#, r#""z""#], &[r#""axb""#]),
        ("{ regex: '^E\\d+$' }", &[r#"" e12 ""#], &[r#""e12x""#]),
        ("{ gte: 500, lt: 600 }", &["500", r#""599""#, "[1,550]"], &["600", "[400,700]", r#""inf""#]),
        ("{ exists: true }", &[r#""""#, "{}", "0"], &["null"]),
        ("{ exists: false }", &["null"], &["0"]),
        ("{ not: [a, b] }", &[r#""c""#, r#"["c","d"]"#], &[r#""a""#, r#"["a","c"]"#, "null"]),
    ] {
        for (values, expected) in [(passing, true), (failing, false)] {
            for value in values {
                let record = format!(r#"{{"v":{value}}}"#);
                let topology = two_lanes("{ v: {} }", &format!("{{ v: {test} }}"));
                assert_eq!(matches(topology, &Record::new(record.as_bytes())), expected, "{test} on {value}");
            }
        }
    }
}

#[test]
fn unknown_is_outside_the_order_of_severities() {
    let record = Record::new(b"{}");
    assert!(!matches(two_lanes("{}", "{ severity: { lte: debug } }"), &record));
    assert!(!matches(two_lanes("{}", "{ severity: { gte: trace } }"), &record));
    assert!(matches(two_lanes("{}", "{ severity: { not: { gte: error } } }"), &record));
    assert!(matches(two_lanes("{}", "{ severity: [unknown] }"), &record));
}

#[test]
fn a_field_takes_its_first_path_and_its_outermost_layer() {
    for (record, value) in [
        (r#"{"b":"second","a":{"x.y":"First"}}"#, r#""first""#),
        (r#"{"log":"{\"b\":\"inner\"}","b":"outer"}"#, r#""outer""#),
        (r#"{"log":"{\"a.x.y\":1}","b":2}"#, "1"),
        (r#"{"a":[{"x":{"y":1}},{"x":{"y":"Z"}}]}"#, r#"[1,"z"]"#),
        (r#"{"message":"{\"message\":\"inner\"}"}"#, r#""inner""#),
        (r#"{"n":NaN,"b":"after"}"#, r#""after""#),
        (
            r#"{"resourceLogs":[{"resource":{"attributes":[{"key":"b","value":{"intValue":7}}]},"scopeLogs":[{"logRecords":[{}]}]}]}"#,
            "7",
        ),
        ("{}", r#""none""#),
    ] {
        let topology = topology(
            "fields: { f: { paths: [a.x.y, b, message], default: None } }\nlanes: [{ name: l, topic: t }]\nannotate: { out: f }",
        );
        let written = annotated(topology, record);
        assert!(written.ends_with(&format!(r#""out":{value}}}"#)), "{written}");
    }
}

#[test]
fn a_field_can_read_a_header() {
    let mut headers = HeaderBuf::default();
    headers.push(b"\xff", None);
    headers.push(b"X-Tier", Some(b"Gold"));
    let topology = two_lanes("{ tier: { header: x-tier } }", "{ tier: gold }");
    assert!(matches(topology.clone(), &Record { headers: headers.view(), ..Record::new(b"{}") }));
    assert!(!matches(topology, &Record::new(br#"{"tier":"gold"}"#)));
}

#[test]
fn a_topology_can_add_to_the_reading_of_severity() {
    let rest = "fields: { code: {} }\nwrappers: [data]\nseverity:\n  paths: [meta.grade]\n  cases: [{ if: { code: 5, severity: unknown }, then: fatal }]\nlanes: [{ name: l, topic: t }]";
    for (record, severity) in [
        (r#"{"data":{"meta":{"grade":"warn"}}}"#, "WARN"),
        (r#"{"code":5}"#, "FATAL"),
        (r#"{"code":5,"level":"info"}"#, "INFO"),
    ] {
        let mut classifier = Classifier::new(topology(rest));
        assert_eq!(
            classifier.classify(&Record::new(record.as_bytes()), Utc::now()).unwrap().severity().as_str(),
            severity
        );
    }
}

#[test]
fn annotations_replace_their_namesakes_and_keep_what_differed() {
    for (record, written) in [
        ("{}", r#"{"severity":"UNKNOWN","p":"l"}"#),
        (r#"{"severity":"warn", "n":1.50}"#, r#"{"severity":"WARN", "n":1.50,"p":"l"}"#),
        (r#"{"severity":"warning"}"#, r#"{"severity":"WARN","severity_original":"warning","p":"l"}"#),
        (r#"{"\u0070":1,"a":0,"p":"L","p":2}"#, r#"{"\u0070":"l","a":0,"severity":"UNKNOWN","p_original":[1,2]}"#),
        (r#"{"p_original":1,"p":2}"#, r#"{"p":"l","severity":"UNKNOWN","p_original":[1,2]}"#),
        (r#"{"P":1,"x":{"p":2}}"#, r#"{"P":1,"x":{"p":2},"severity":"UNKNOWN","p":"l"}"#),
        (r#"{ "logtriage":{} }"#, r#"{"severity":"UNKNOWN","p":"l"}"#),
        (" FATAL \"x\"\n", r#"{"raw":" FATAL \"x\"\n","severity":"FATAL","p":"l"}"#),
    ] {
        let topology = topology("lanes: [{ name: l, topic: t }]\nannotate: { severity: severity, p: lane }");
        assert_eq!(annotated(topology, record), written);
    }
}

#[test]
fn scores_add_up_as_decimals_do() {
    let rules =
        "rules:\n- { name: a, score: add, cases: [], else: 0.1 }\n- { name: b, score: add, cases: [], else: 0.2 }\n";
    let topology = topology(&format!("{rules}lanes: [{{ name: l, topic: t }}]\nannotate: {{ s: score }}"));
    assert_eq!(annotated(topology, "{}"), r#"{"s":0.3}"#);
}

#[test]
fn a_failing_example_names_both_values() {
    let topology = topology(
        "lanes: [{ name: l, topic: t }]\nexamples: [{ record: { level: warn }, expect: { severity: error, lane: L } }]",
    );
    let failures = run_examples(&topology.into()).unwrap_err().to_json();
    assert_eq!(failures.len(), 1);
    assert_eq!(failures[0]["message"], r#"the example fails: expected "ERROR", got "WARN""#);
}

#[test]
fn a_case_that_can_never_match_is_found() {
    for (first, second, dead) in [
        ("{ severity: { gte: warn } }", "{ severity: error, v: a }", true),
        ("{ v: { prefix: pay } }", "{ v: [payment.failed] }", true),
        ("{ v: { prefix: pay } }", "{ v: { prefix: payment. } }", true),
        ("{ v: { gte: 400 } }", "{ v: { gte: 500 } }", true),
        ("{ v: a }", "{ v: { gt: 5, lte: 5 } }", true),
        ("{ v: a }", "{ d: { exists: false } }", true),
        ("{ v: a }", "{ score: { gt: 0 } }", true),
        ("{ v: a }", "{ v: 5xx }", true),
        ("{ v: { gte: 500 } }", "{ v: { gte: 400 } }", false),
        ("{ v: a }", "{ v: { gte: 5, lte: 5 } }", false),
        ("{ v: a, severity: info }", "{ v: a }", false),
    ] {
        let rule = format!(
            "rules: [{{ name: r, cases: [{{ if: {first}, then: 1 }}, {{ if: {second}, then: 2 }}], else: 0 }}]"
        );
        let found = warnings(&topology(&format!(
            "fields: {{ v: , d: {{ default: x }} }}\n{rule}\nlanes: [{{ name: l, topic: t }}]"
        )));
        assert_eq!(found.len(), usize::from(dead), "{first} then {second}: {found}");
    }
}

#[test]
fn lanes_that_fatal_records_miss_or_no_record_reaches_are_found() {
    let messages = |text: &str| -> Vec<_> {
        let found = warnings(&Topology::parse("test.yaml", text).unwrap()).to_json();
        found.iter().map(|warning| warning["message"].as_str().unwrap().to_owned()).collect()
    };
    let by_score = include_str!("../../topology/multi-criteria.yaml");
    assert_eq!(messages(by_score), ["a fatal record can miss the lane `critical`"]);
    assert_eq!(messages(&by_score.replace("gte: 40", "gte: 400"))[1], "no record can reach the lane `normal`");
    let default = include_str!("../../topology/default.yaml");
    let lowering = format!("{default}severity: {{ cases: [{{ if: {{ event_type: x }}, then: error }}] }}");
    assert_eq!(messages(&lowering), ["this case can turn a fatal record into ERROR"]);
    assert!(messages(default).is_empty());
    assert!(messages(include_str!("../../topology/smart-buffer.yaml")).is_empty());
}

#[test]
fn otlps_body_and_attributes_are_read_only_in_a_record_of_its_shape() {
    let mut classifier = Classifier::new(Topology::builtin());
    for (record, lane) in [
        (r#"{"body":"panic: nil map"}"#, "critical"),
        (r#"{"severity_number":9,"body":{"level":"error"},"host":"a"}"#, "high"),
        (r#"{"attributes":{"level":"warn","customer_tier":"enterprise"},"resource":{"customer_tier":"free"}}"#, "high"),
        (r#"{"severity_text":"warn","resource":{"customer_tier":"enterprise","level":"fatal"}}"#, "high"),
        (r#"{"level":"info","body":{"severity":"critical"},"attributes":{"level":"fatal"}}"#, "low"),
        (r#"[ {"level":"info"}, {"level":"fatal"}, {"cut"#, "critical"),
        (r#"{"log":{"resourceLogs":[{"scopeLogs":[{"logRecords":[{},{"severityNumber":21}]}]}]}}"#, "critical"),
    ] {
        assert_eq!(
            classifier.classify(&Record::new(record.as_bytes()), chrono::Utc::now()).unwrap().lane(),
            lane,
            "{record}"
        );
    }
}

#[test]
fn a_record_that_is_cut_to_fit_gets_the_decision_of_the_whole() {
    let text = include_str!("../../topology/kubernetes.yaml")
        .replace("fields:\n", "fields:\n  stack: {}\n  level: {}\n  tags: {}\n")
        .replace(
            "  - name: health-checks\n",
            "  - { name: oom, topic: oom, if: { stack: { suffix: memory }, tags: b } }\n  - name: health-checks\n",
        );
    let mut classifier = Classifier::new(Topology::parse("test.yaml", &text).unwrap());
    let stack = "\u{1}é at frame\n".repeat(10_000) + "out of memory";
    let kubernetes =
        serde_json::json!({ "namespace_name": "prod", "labels": { "app": "Shop", "criticality": "high" } });
    for inner in [
        serde_json::json!({ "stack": stack, "level": "info", "res": { "statusCode": 503 } }),
        serde_json::json!({ "stack": stack, "level": "info", "tags": ["a", "b"] }),
        serde_json::json!({ "tags": vec!["a"; 10_000], "path": "/healthz" }),
    ] {
        let whole = serde_json::json!({ "log": inner.to_string(), "kubernetes": kubernetes }).to_string();
        let (now, mut cut) = (chrono::Utc::now(), Vec::new());
        let decision = classifier.classify(&Record::new(whole.as_bytes()), now).unwrap();
        decision.write_stand_in(4_000, &mut cut);
        let expected = (decision.lane().to_owned(), decision.score(), decision.severity());
        let decision = classifier.classify(&Record::new(&cut), now).unwrap();
        assert_eq!((decision.lane().to_owned(), decision.score(), decision.severity()), expected);
        assert!(cut.len() <= 4_000 && !decision.is_wrapped(), "{}", cut.len());
    }
}

#[test]
fn a_variable_in_a_test_and_a_sample_of_fatal_records_are_warnings_that_can_be_accepted() {
    for lanes in [
        "lanes:\n- { name: a, topic: a, if: [{ f: '${VIPS}' }, { severity: fatal }] } MARK\n- { name: b, topic: b }",
        "lanes:\n  MARK\n  - { name: a, topic: a, sample: { keep: 1% } }",
    ] {
        let count =
            |mark| warnings(&topology(&format!("fields: {{ f: {{}} }}\n{}", lanes.replace("MARK", mark)))).len();
        assert_eq!([count(""), count("# logtriage: allow")], [1, 0], "{lanes}");
    }
}

mod properties {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn test() -> impl Strategy<Value = &'static str> {
        #[rustfmt::skip]
        let tests = vec![
            "ab", "[b, 2, '3']", "1.0", "{ prefix: [a, 1] }", "{ suffix: ba }", "{ contains: [bb, a 1] }", "{ gte: 2 }",
            "{ gt: 1, lte: 12 }", "{ lt: 1 }", "{ not: ab }", "{ exists: false }", "{ regex: '^A.*b$' }", "{ regex: 'a b|(ba)+' }",
            "{ regex: 'b?a' }", "{ regex: '\\d\\d' }", "{ regex: 'ä1' }", "{ regex: as }", "{ prefix: a, not: { suffix: a } }",
        ];
        prop::sample::select(tests)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 30, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_long_table_gives_the_first_case_that_matches_by_itself(
            cases in prop::collection::vec((test(), test()), 20..80),
            values in prop::collection::vec(("[abÄſ12 ]{0,3}", prop::collection::vec("[ab12]{1,2}", 0..3)), 40),
        ) {
            let fields = "{ f: {}, g: { default: b } }";
            let conditions: Vec<_> = cases.iter().map(|(f, g)| format!("{{ f: {f}, g: {g} }}")).collect();
            let rows: Vec<_> = conditions.iter().enumerate().map(|(index, it)| format!("{{ if: {it}, then: {index} }}")).collect();
            let rules = format!("rules: [{{ name: r, score: add, cases: [{}], else: -1 }}]", rows.join(","));
            let mut table = Classifier::new(topology(&format!("fields: {fields}\n{rules}\nlanes: [{{ name: a, topic: a }}]")));
            let mut alone: Vec<_> = conditions.iter().map(|condition| Classifier::new(two_lanes(fields, condition))).collect();
            for (f, g) in values {
                let text = serde_json::json!({ "f": f, "g": g }).to_string();
                let record = Record::new(text.as_bytes());
                let first = alone.iter_mut().position(|case| case.classify(&record, Utc::now()).unwrap().lane() == "yes");
                prop_assert_eq!(table.classify(&record, Utc::now()).unwrap().score(), first.map_or(-1.0, |it| it as f64), "{}", text);
            }
        }
    }
}
