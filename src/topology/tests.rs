use super::*;

const DEFAULT: &str = include_str!("../../topology/default.yaml");

fn parse(text: &str) -> Result<Topology, Problems> {
    Topology::parse_with("test.yaml", text, &|name| (name == "STAGE").then(|| "prod".to_owned()))
}

/// Each problem as `line:column message (help)`.
fn problems(text: &str) -> Vec<String> {
    let describe = |problem: &serde_json::Value| {
        let help = problem["help"].as_str().map_or_default(|help| format!(" ({help})"));
        format!("{}:{} {}{help}", problem["line"], problem["column"], problem["message"].as_str().unwrap())
    };
    parse(text).unwrap_err().to_json().iter().map(describe).collect()
}

#[test]
fn mistakes_of_every_kind_are_reported_at_once() {
    let text = DEFAULT
        .replace("dead_letter:", "dead_leter:")
        .replace("{ severity: error }, then: 60", "{ severity: eror }, then: sixty")
        .replace("{ customer_tier: premium }", "{ customer_teir: premium }")
        .replace("prefix: auth.", "prefx: auth.")
        .replace("period: 5s", "period: 5");
    assert_eq!(
        problems(&text),
        [
            "6:1 unknown key `dead_leter` in the topology (did you mean `dead_letter`?)",
            "17:27 unknown severity `eror` (did you mean `error`?)",
            "17:41 expected a number, found text",
            "24:17 unknown name `customer_teir` (did you mean `customer_tier`?)",
            "30:31 unknown key `prefx` in a test (did you mean `prefix`?)",
            "48:22 `5` is not a duration (write a number and a unit, such as 100ms, 5s, 30m or 2h)",
        ]
    );
}

#[test]
fn each_broken_rule_of_the_language_has_its_own_message() {
    for (from, to, message) in [
        ("topic: logs-low", "topic: logs-raw", "would be routed for ever"),
        ("dead_letter: logs-dead-letter", "dead_letter: logs-raw", "would be routed for ever"),
        ("topic: logs-low", "topic: logs-high", "already another lane's topic"),
        ("topic: logs-low", "topic: logs low", "cannot be the name of a topic"),
        ("topic: logs-low", "topic: ${NOPE}", "the variable `NOPE` is not set"),
        ("[logs-raw]", "[${STAGE}]", "put \"${VAR}\" in quotes"),
        ("    topic: logs-low\n", "", "either a `topic` or `drop: true`"),
        ("name: low", "name: High", "already a lane named"),
        ("{ severity: warn }", "{ tier_multiplier: 1 }", "only the rules above it"),
        ("{ severity: unknown }", "{ age_boost: 1 }", "never depends on the clock"),
        ("{ severity: unknown }", "{ severity: { gte: unknown } }", "outside the order"),
        ("prefix: auth.", "regex: '('", "not a valid regular expression: unclosed group"),
        ("prefix: auth.", r"regex: '\w{999}'", "too large"),
        ("  priority: lane", "  logtriage: lane", "writes the member `logtriage` itself"),
        ("  event_type: {", "  score: {}\n  event_type: {", "`score` is a built-in name"),
        ("rules:", "text: { patterns: '(?<who>.+)' }\nrules:", "the group `who` is not `level`, `time` or a field"),
        ("rules:", "text: { patterns: '(.+)' }\nrules:", "no named group"),
        ("prefix: auth.", "in_file: no-such.txt", "cannot read no-such.txt"),
        ("tier: premium", "tier: !include vip.txt", "write { in_file: NAME }"),
        ("{ count: 1 }", "{}\n    limit: { records: 9, per: 1m, overflow: critical }", "must be a lower one"),
        ("{ count: 1 }", "{}\n    limit: { records: 9, per: 1m, overflow: hihg }", "did you mean `high`?"),
        ("{ count: 1 }", "{}\n    limit: { records: 9, per: 1m, overflow: low, by: pod }", "declare it under `fields`"),
        ("{ count: 1 }", "{}\n    sample: { keep: 1 }", "expected a percentage"),
        ("aging:", "copies: [{ name: c, topic: logs-low }]\naging:", "already another lane's topic"),
        ("    else: 20\n", "", "a rule needs `else`"),
    ] {
        let found = problems(&DEFAULT.replacen(from, to, 1));
        assert!(matches!(&found[..], [only] if only.contains(message)), "{to}: {found:?}");
    }
}

#[test]
fn variables_fill_in_topic_and_group_names() {
    let text = DEFAULT.replace("[logs-raw]", "[\"${STAGE}-raw\"]").replace("group: logtriage", "group: ${TEAM:-ops}");
    let input = parse(&text).unwrap().input;
    assert_eq!((input.topics, input.group), (vec!["prod-raw".to_owned()], "ops".to_owned()));
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    let clean = parse(DEFAULT).unwrap();
    for saved in [DEFAULT.replace('\n', "\r\n"), format!("\u{feff}{DEFAULT}"), DEFAULT.replace('\n', "\n\n")] {
        assert_eq!(parse(&saved).unwrap().hash, clean.hash);
    }
    let typed = parse(&DEFAULT.replace("lanes:", "Lanes:").replace("after: 5m", "After: 5M")).unwrap();
    assert_eq!(typed.aging.steps[0].after, clean.aging.steps[0].after);
    assert_ne!(parse(&DEFAULT.replace("then: 60", "then: 61")).unwrap().hash, clean.hash);
}
