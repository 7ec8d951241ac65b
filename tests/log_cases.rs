//! Every case in `data/log-cases.jsonl` and `data/hard-log-cases.jsonl`, through the library. The cases are model-labelled.

use base64::Engine;
use chrono::{DateTime, Utc};
use logtriage::{Classifier, Record, Topology};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const CASES: &str = include_str!("data/log-cases.jsonl");
/// Written from public bug reports and producers' formats. They pin the lane, and not the time.
const HARD_CASES: &str = include_str!("data/hard-log-cases.jsonl");

fn cases(file: &str) -> impl Iterator<Item = (Value, Vec<u8>)> {
    file.lines().map(|line| {
        let case: Value = serde_json::from_str(line).unwrap();
        let encoded = || base64::prelude::BASE64_STANDARD.decode(case["input_base64"].as_str().unwrap()).unwrap();
        let input = case["input"].as_str().map_or_else(encoded, |text| text.as_bytes().to_vec());
        (case, input)
    })
}

#[test]
fn every_case_gets_one_of_its_lanes_and_its_severity() {
    let mut classifier = Classifier::new(Topology::builtin());
    for (case, input) in cases(CASES).chain(cases(HARD_CASES)) {
        let decision = classifier.classify(&Record::new(&input), Utc::now());
        let (lanes, lane) =
            (case["lanes"].as_array().unwrap(), decision.as_ref().map_or("dead-letter", |decision| decision.lane()));
        assert!(lanes.contains(&lane.into()), "{} went to {lane}", case["name"]);
        if let (Ok(decision), [_]) = (&decision, &lanes[..])
            && !case["name"].as_str().unwrap().starts_with("unclear-")
        {
            assert_eq!(
                decision.severity().as_str(),
                case["severity"].as_str().unwrap_or("UNKNOWN"),
                "{}",
                case["name"]
            );
        }
    }
}

#[test]
fn every_case_gets_the_time_that_its_producer_meant() {
    let topology = include_str!("../topology/severity.yaml").replace("  priority: lane", "  age: age_seconds");
    let mut classifier = Classifier::new(Topology::parse("ages.yaml", &topology).unwrap());
    for (case, input) in cases(CASES) {
        // One millisecond either side of a whole second of age pins the time down.
        let time = case["time"].as_str().map(|time| time.parse::<DateTime<Utc>>().unwrap());
        for (after_ms, age) in [(100_001, 100), (99_999, 99)] {
            let now = time.unwrap_or(DateTime::<Utc>::MAX_UTC - chrono::Days::new(1))
                + chrono::TimeDelta::milliseconds(after_ms);
            let Ok(mut decision) = classifier.classify(&Record::new(&input), now) else { continue };
            let mut out = Vec::new();
            decision.write(&mut out);
            let expected = format!(r#""age":{}}}"#, if time.is_some() { age } else { 0 });
            let unclear = case["name"].as_str().unwrap().starts_with("unclear-");
            assert!(
                unclear || out.ends_with(expected.as_bytes()),
                "{}: {}",
                case["name"],
                String::from_utf8_lossy(&out)
            );
        }
    }
}

/// The line as each shipper passes it on, with its default stamp or its stamp for stderr.
fn envelopes(line: &str) -> Vec<String> {
    let mut objects = vec![
        json!({ "log": line, "stream": "stderr" }),
        json!({ "facility": "daemon", "severity": "info", "source_type": "syslog", "message": line }),
        json!({ "priority": 30, "severity": 6, "facility": 3, "message": line }),
        json!({ "pri": "30", "ident": "shop", "message": line }),
        json!({ "log": { "syslog": { "severity": { "code": 6, "name": "Informational" } } }, "message": line }),
        json!({ "severity_number": 9, "severity_text": "info", "attributes": { "facility": 3 }, "body": line }),
        json!({ "version": "1.1", "level": 1, "_stream": "stdout", "short_message": line }),
    ];
    for (stream, word, number) in [("stdout", "INFO", 6), ("stderr", "ERROR", 3)] {
        objects.extend([
            json!({ "severity": word, "logName": format!("projects/p/logs/{stream}"), "textPayload": line }),
            json!({ "PRIORITY": number.to_string(), "CONTAINER_NAME": "shop", "MESSAGE": line }),
            json!({ "version": "1.1", "level": number, "_container_name": "shop", "short_message": line }),
            json!({ "status": word.to_lowercase(), "service": "shop", "message": line }),
        ]);
    }
    let prefixes = [
        "<30>Mar 14 09:26:53 web shop[7]: ",
        "<27>Mar 14 09:26:53 web 5790672ab6a0[7]: ",
        "<134>1 2026-03-14T09:26:53Z web shop 7 - - ",
        "2026-03-14T09:26:53.589Z stderr F ",
    ];
    objects.iter().map(Value::to_string).chain(prefixes.map(|prefix| format!("{prefix}{line}"))).collect()
}

/// The cases that are one intact record, whose logger states its level.
fn stated_cases() -> Vec<String> {
    let mut classifier = Classifier::new(Topology::builtin());
    let inputs = cases(CASES).chain(cases(HARD_CASES)).filter_map(|(_, input)| String::from_utf8(input).ok());
    let is_stated = |input: &String| {
        let mut is_stated = !input.contains(['\0', '\u{1}', '\u{feff}']);
        classifier.classify_each(&Record::new(input.as_bytes()), Utc::now(), |each| {
            is_stated &= each.index.is_none() && each.decision.is_ok_and(|decision| decision.is_stated());
        });
        is_stated
    };
    inputs.filter(is_stated).collect()
}

#[test]
fn no_envelope_changes_the_lane_of_a_stated_level() {
    let mut classifier = Classifier::new(Topology::builtin());
    let mut lane =
        |input: &str| classifier.classify(&Record::new(input.as_bytes()), Utc::now()).unwrap().lane().to_owned();
    let (stated, mut moved) = (stated_cases(), Vec::new());
    for line in &stated {
        let own_lane = lane(line);
        moved.extend(envelopes(line).into_iter().filter(|envelope| lane(envelope) != own_lane));
    }
    assert!(stated.len() > 150 && moved.is_empty(), "of {}: {moved:#?}", stated.len());
}

const HEADERS: [&str; 14] = [
    "2026-03-14 09:26:53,589 LEVEL [main] shop.App - ",
    "2026-03-14 09:26:53,589 [main] LEVEL ",
    "2026-03-14 09:26:53,589 - shop - LEVEL - ",
    "2026-03-14 09:26:53.589 | LEVEL | ",
    "2026-03-14 09:26:53.589 UTC [27] LEVEL:  ",
    "2026-03-14T09:26:53.589Z\tlevel\t",
    "2026-03-14T09:26:53.589Z level: ",
    "09:26:53.589 [level] ",
    "[2026-03-14 09:26:53] shop.LEVEL: ",
    "LEVEL ",
    "LEVEL:root:",
    "ts=2026-03-14T09:26:53Z level=LEVEL msg=",
    "<134>Mar 14 09:26:53 web shop[7]: LEVEL ",
    r#"{"severity":"LEVEL","message":""#,
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 2_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_word_of_a_message_changes_its_severity(
        header in prop::sample::select(&HEADERS[..]),
        level in prop::sample::select(&["DEBUG", "INFO", "WARN", "ERROR", "CRITICAL", "FATAL"][..]),
        words in prop::collection::vec(
            r"(FATAL|fatal|ERROR|error|Alert|ALERT|INFO|DEBUG|TRACE|panic|E0314|Traceback|[a-z]{1,8})(|:|!|=fatal)|\[(FATAL|error|debug)\]|<2>|level=fatal",
            0..6,
        ),
    ) {
        let header = header.replace("LEVEL", level).replace("\tlevel", &format!("\t{}", level.to_lowercase()));
        let header = header.replace(" level:", &format!(" {}:", level.to_lowercase())).replace("[level]", &format!("[{}]", level.to_lowercase()));
        let line = format!("{header}{} done{}", words.join(" "), if header.starts_with('{') { "\"}" } else { "" });
        thread_local!(static CLASSIFIER: std::cell::RefCell<Classifier> = Classifier::new(Topology::builtin()).into());
        let severity = CLASSIFIER.with_borrow_mut(|it| it.classify(&Record::new(line.as_bytes()), Utc::now()).unwrap().severity());
        prop_assert_eq!(severity.as_str(), level, "{}", line);
    }
}

#[test]
fn patterns_and_logfmt_pairs_give_rules_their_fields() {
    let patterns = r"text: { patterns: ['^(?<customer_tier>\w+) shop reports (?<level>\w+)'] }";
    let topology = format!("{}{patterns}", include_str!("../topology/default.yaml"));
    let mut classifier = Classifier::new(Topology::parse("patterns.yaml", &topology).unwrap());
    for (record, score) in [
        ("enterprise shop reports warning today", 80.0),
        (r#"{"log":"premium shop reports warning\n"}"#, 60.0),
        (r#"{"level":"error","message":"enterprise shop reports info"}"#, 120.0),
        (r#"{"customer_tier":"free","log":"enterprise shop reports warning"}"#, 40.0),
        (r#"level=warn event_type="auth.login" customer_tier=premium"#, 80.0),
        ("2026/03/14 09:26:53 WARN slow query customer_tier=enterprise", 80.0),
        (r#"level=warn msg="set customer_tier=enterprise now""#, 40.0),
    ] {
        assert_eq!(
            classifier.classify(&Record::new(record.as_bytes()), Utc::now()).unwrap().score(),
            score,
            "{record}"
        );
    }
}
