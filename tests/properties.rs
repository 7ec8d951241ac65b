//! What must hold for any record and any topology file.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use base64::Engine;
use chrono::DateTime;
use logtriage::{Classifier, Record, Topology};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Value, json};

const TOPOLOGY: &str = "
input: { topics: [raw], group: g }
dead_letter: dead
fields: { f: { paths: [a.b] } }
lanes: [{ name: top, topic: t, if: { severity: fatal } }, { name: rest, topic: r }]
annotate: { severity: severity, p: lane, f: f, age: age_seconds }
";

const LOOKALIKE_TOPOLOGY: &str = "
input: { topics: [raw], group: g }
dead_letter: dead
fields: { x: {}, y: {} }
lanes: [{ name: top, topic: t, if: [{ severity: fatal }, { x: 2 }] }, { name: rest, topic: r }]
annotate: { p: lane, first: x, second: y, CLOCK }
";

fn annotate(input: &[u8]) -> Option<Vec<u8>> {
    thread_local!(static CLASSIFIER: std::cell::RefCell<Classifier> = Classifier::new(Topology::parse("test.yaml", TOPOLOGY).unwrap()).into());
    CLASSIFIER.with_borrow_mut(|classifier| {
        let mut out = Vec::new();
        classifier.classify(&Record::new(input), DateTime::UNIX_EPOCH).ok()?.write(&mut out);
        Some(out)
    })
}

/// An object's members in order, repeats included, each value as it was written. `None` unless it is valid.
fn members(json: &[u8]) -> Option<Vec<(Vec<u8>, String)>> {
    struct Members;
    impl<'de> Visitor<'de> for Members {
        type Value = Vec<(Vec<u8>, String)>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut members = Vec::new();
            // As bytes, since a key may hold a lone surrogate.
            while let Some((key, value)) = map.next_entry::<std::ffi::CString, &RawValue>()? {
                members.push((key.into_bytes(), value.get().to_owned()));
            }
            Ok(members)
        }
    }
    serde_json::from_str::<IgnoredAny>(str::from_utf8(json).ok()?).ok()?;
    serde_json::Deserializer::from_slice(json).deserialize_map(Members).ok()
}

fn is_object(bytes: &[u8]) -> bool {
    str::from_utf8(bytes)
        .is_ok_and(|text| text.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok())
}

fn key() -> impl Strategy<Value = String> + Clone {
    let known = ["severity", "level", "log", "message", "a", "b", "a.b", "p", "f", "p_original", "logtriage", "time"];
    prop_oneof![3 => prop::sample::select(known.to_vec()).prop_map(str::to_owned), 1 => "[^\0]{0,20}"].boxed()
}

fn value() -> impl Strategy<Value = Value> {
    let words = prop::sample::select(vec!["fatal", "Warn", "rest", "", "2026-03-14T09:26:53Z"]);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        words.prop_map(Value::from),
        "(?s).{0,40}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 5, |inner| {
        let object = prop::collection::vec((key(), inner.clone()), 0..5).prop_map(Value::from_iter);
        prop_oneof![
            prop::collection::vec(inner, 0..5).prop_map(Value::from),
            object.clone(),
            object.prop_map(|inner| inner.to_string().into())
        ]
    })
}

/// An object's text, in which keys may repeat and white space varies.
fn object() -> impl Strategy<Value = String> {
    (prop::collection::vec((key(), value()), 0..8), "[ \t\r\n]{0,2}").prop_map(|(members, gap)| {
        let members: Vec<_> =
            members.iter().map(|(key, value)| format!("{gap}{}{gap}:{gap}{value:#}{gap}", json!(key))).collect();
        format!("{{{}{gap}}}", members.join(","))
    })
}

/// Records whose fields have the same text in another place, notation or layer.
fn lookalike() -> impl Strategy<Value = &'static str> {
    prop::sample::select(vec![
        r#"{"x":"1","y":"2"}"#,
        r#"{"y":"1","x":"2"}"#,
        r#"{"x":"12","y":""}"#,
        r#"{"x":1,"y":2}"#,
        r#"{"x":["1","2"]}"#,
        r#"{"x":"1","log":{"x":"2"}}"#,
        r#"{"x":"1","y":"2","level":"fatal"}"#,
    ])
}

fn mutated(text: impl Strategy<Value = String>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), prop::sample::select(b"{}[]\",:\\u0e-. \n#&*".to_vec())];
    (text, prop::collection::vec((any::<prop::sample::Index>(), prop::option::of(byte)), 0..3)).prop_map(
        |(text, edits)| {
            let mut bytes = text.into_bytes();
            for (place, byte) in edits {
                let at = place.index(bytes.len() + 1);
                bytes.splice(at..bytes.len().min(at + usize::from(at % 2 == 0)), byte);
            }
            bytes
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_scanner_agrees_with_serde_json_on_what_is_an_object(input in mutated(object())) {
        prop_assume!(!input.contains(&0));
        let Some(output) = annotate(&input) else { return Ok(()) };
        let wrapped = output.starts_with(br#"{"raw"#);
        prop_assert_eq!(wrapped, !is_object(&input));
    }

    #[test]
    fn a_field_is_read_as_serde_json_reads_it(text in "(?s).{0,60}", escape_all in any::<bool>()) {
        let escaped: String = text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
        let spelling = if escape_all { format!("\"{escaped}\"") } else { json!(text).to_string() };
        let output: Value = serde_json::from_slice(&annotate(format!(r#"{{"a":{{"b":{spelling}}}}}"#).as_bytes()).unwrap()).unwrap();
        let trimmed = if text.is_ascii() { text.trim_ascii() } else { text.trim() };
        prop_assert_eq!(output["f"].as_str().unwrap(), trimmed.chars().flat_map(char::to_lowercase).collect::<String>());
    }

    #[test]
    fn any_bytes_give_one_valid_object_or_a_dead_letter(input in prop_oneof![any::<Vec<u8>>(), mutated(object())]) {
        match annotate(&input) {
            Some(output) => prop_assert!(is_object(&output)),
            None => prop_assert!(input.contains(&0) || input.trim_ascii().is_empty()),
        }
    }

    #[test]
    fn what_is_not_an_object_is_kept_whole(input in prop::collection::vec(1..=255_u8, 0..60)) {
        let input = [b"x", &input[..]].concat();
        let output: Value = serde_json::from_slice(&annotate(&input).unwrap()).unwrap();
        let decoded = || base64::prelude::BASE64_STANDARD.decode(output["raw_base64"].as_str().unwrap()).unwrap();
        prop_assert_eq!(output["raw"].as_str().map_or_else(decoded, |raw| raw.as_bytes().to_vec()), input);
    }

    #[test]
    fn annotating_twice_repeats_no_key_and_leaves_other_members_alone(input in object()) {
        let own = |key: &[u8]| ["severity", "p", "f", "age", "logtriage"].iter().any(|name| key.trim_suffix(b"_original") == name.as_bytes());
        let (written, kept): (Vec<_>, Vec<_>) = members(&annotate(&annotate(input.as_bytes()).unwrap()).unwrap()).unwrap().into_iter().partition(|(key, _)| own(key));
        let (theirs, others): (Vec<_>, Vec<_>) = members(input.as_bytes()).unwrap().into_iter().partition(|(key, _)| own(key));
        prop_assert_eq!(kept, others);
        // Repeats that the input had of `p_original` are its own business.
        let repeats = |members: &[(Vec<u8>, String)], all: bool| {
            let keys: Vec<_> = members.iter().map(|(key, _)| key).filter(|key| all || key.ends_with(b"_original")).collect();
            keys.len() - keys.iter().collect::<HashSet<_>>().len()
        };
        prop_assert!(repeats(&written, true) <= repeats(&theirs, false));
        let everything = written.iter().map(|(_, value)| value.to_lowercase()).collect::<String>();
        prop_assert!(theirs.iter().all(|(key, value)| key == b"logtriage" || everything.contains(&value.to_lowercase())));
    }

    #[test]
    fn a_fatal_member_wins_whatever_stands_beside_it(before in object(), depth in 0..3_usize) {
        let inner = (0..depth).fold(r#"{"level":"FATAL"}"#.to_owned(), |inner, _| json!({ "log": inner }).to_string());
        let separator = if before[1..].trim_start().starts_with('}') { "" } else { "," };
        let output = annotate(format!("{}{separator}{}", &before[..before.len() - 1], &inner[1..]).as_bytes()).unwrap();
        prop_assert!(members(&output).unwrap().contains(&(b"p".to_vec(), r#""top""#.to_owned())));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn earlier_records_never_change_what_a_record_gets(
        records in prop::collection::vec(lookalike(), 1..6),
        order in prop::collection::vec(any::<prop::sample::Index>(), 20),
        clock in prop::sample::select(vec!["", "at: now"]),
    ) {
        let topology = Arc::new(Topology::parse("test.yaml", &LOOKALIKE_TOPOLOGY.replace("CLOCK", clock)).unwrap());
        let mut used = Classifier::new(Arc::clone(&topology));
        for (second, index) in (0..).zip(order) {
            let output = |classifier: &mut Classifier| {
                let (record, mut out) = (Record::new(index.get(&records).as_bytes()), Vec::new());
                classifier.classify(&record, DateTime::from_timestamp_secs(second).unwrap()).unwrap().write(&mut out);
                String::from_utf8(out).unwrap()
            };
            prop_assert_eq!(output(&mut used), output(&mut Classifier::new(Arc::clone(&topology))));
        }
    }

    #[test]
    fn a_damaged_topology_works_or_names_a_place(text in mutated(Just(include_str!("../topology/smart-buffer.yaml").to_owned()))) {
        match Topology::parse("damaged.yaml", &String::from_utf8_lossy(&text)) {
            Ok(topology) => prop_assert!(Classifier::new(topology).classify(&Record::new(b"INFO"), DateTime::UNIX_EPOCH).is_ok()),
            Err(problems) => prop_assert!(problems.to_string().contains("--> damaged.yaml:")),
        }
    }
}

#[test]
fn nesting_past_the_limit_is_wrapped_and_still_routed() {
    for (depth, wrapped) in [(511, false), (512, true), (1_000_000, true)] {
        let output =
            annotate(format!(r#"{{"a":{}{},"level":"fatal"}}"#, "[".repeat(depth), "]".repeat(depth)).as_bytes())
                .unwrap();
        assert_eq!(output.starts_with(br#"{"raw""#), wrapped, "{depth}");
        assert!(String::from_utf8(output).unwrap().contains(r#""p":"top""#), "{depth}");
    }
}
