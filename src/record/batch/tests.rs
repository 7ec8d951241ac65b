use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

fn split_with(paths: &[&str], value: &[u8]) -> Result<Vec<String>, Unsplit> {
    let mut records = Vec::new();
    let mut splitter = Splitter::new(&Vec::from_iter(paths.iter().map(|&path| path.to_owned())));
    let split = splitter.split(value, 0, |record| records.push(String::from_utf8_lossy(record).into_owned()));
    assert_eq!(split.is_ok(), !records.is_empty());
    split.map(|()| records)
}

fn split(value: &str) -> Vec<String> {
    split_with(&["data.events"], value.as_bytes()).unwrap_or_default()
}

#[test]
fn each_kind_of_batch_gives_its_records_with_what_the_envelope_says() {
    let cloudwatch = r#"{"logGroup":"/shop","logEvents":[{"id":"1"},{}],"id":7}"#;
    let from_cloudwatch = [r#"{"id":"1","logGroup":"/shop","envelope_id":7}"#, r#"{"logGroup":"/shop","id":7}"#];
    assert_eq!(split("\u{feff} [ {\"a\":1} ,\r\n{} ]\n"), [r#"{"a":1}"#, "{}"]);
    assert_eq!(split("{\"a\":1}{}\r\n{\"b\":[2]}\n"), [r#"{"a":1}"#, "{}", r#"{"b":[2]}"#]);
    assert_eq!(split(cloudwatch), from_cloudwatch);
    assert_eq!(split(&cloudwatch.repeat(2)), from_cloudwatch.repeat(2));
    assert_eq!(split(r#"{"records":[{"time":1},{"time":2}]}"#), [r#"{"time":1}"#, r#"{"time":2}"#]);
    assert_eq!(split(r#"{"data":{"zone":"a" , "events":[{"n":1}]},"v":2}"#), [r#"{"n":1,"data":{"zone":"a"},"v":2}"#]);
    assert_eq!(
        split(r#"{"resource_logs":[{"scope_logs":[{"log_records":[{"severity_number":21}]}]}],"host":"a"}"#),
        [r#"{"severity_number":21,"host":"a"}"#]
    );
}

#[test]
fn anything_else_stays_one_record() {
    for value in [
        "[]",
        "{}",
        "[{},7]",
        "[{},{}",
        "[{}] x",
        "{}{",
        "{},{}",
        "{} text",
        "\n{\n}",
        "\n\x02\x12\0",
        r#"{"logEvents":[{}]}"#,
        r#"{"logGroup":"a","logEvents":[]}"#,
        r#"{"records":[{"time":1}],"page":2}"#,
        r#"{"records":[{"time":1},{}]}"#,
        r#"{"data":{"events":["a"]}}"#,
        r#"{"resourceLogs":[]}"#,
        r#"{"resourceLogs":[{"scopeLogs":[{"logRecords":[{},{"traceId":7}]}]}]}"#,
    ] {
        assert_eq!(split_with(&["data.events"], value.as_bytes()), Err(Unsplit::NoBatch), "{value}");
    }
}

#[test]
fn a_batch_past_the_buffer_is_whole_and_one_past_the_limit_gives_nothing() {
    let envelope = |records: usize| {
        format!(r#"{{"logGroup":"{}","logEvents":[{}{{}}]}}"#, "x".repeat(1 << 16), "{},".repeat(records - 1))
    };
    assert_eq!(split(&envelope(200)).len(), 200);
    assert_eq!(split_with(&[], envelope(100_000).as_bytes()), Err(Unsplit::TooMany));
    assert_eq!(Splitter::new(&[]).split(b"[{},{},{}]", 100 << 20, |_| panic!()), Err(Unsplit::TooMany));
}

fn object() -> impl Strategy<Value = Value> {
    let value =
        prop_oneof![any::<i32>().prop_map(Value::from), "(?s).{0,8}".prop_map(Value::from), Just(json!([{ "a": {} }]))];
    prop::collection::vec(("[a-c]", value), 0..4).prop_map(Value::from_iter)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_member_of_an_envelope_and_its_records_arrives(
        before in object(), after in object(), records in prop::collection::vec(object(), 1..4), pretty in any::<bool>(),
    ) {
        let mut envelope = before.as_object().unwrap().clone();
        envelope.insert("events".to_owned(), records.clone().into());
        envelope.extend(after.as_object().unwrap().clone());
        let text = if pretty { format!("{:#}", json!(envelope)) } else { json!(envelope).to_string() };
        envelope.remove("events");

        let split = split_with(&["events"], text.as_bytes()).unwrap();
        prop_assert_eq!(split.len(), records.len());
        for (got, mut expected) in split.iter().zip(records) {
            for (key, value) in &envelope {
                let key = if expected.get(key).is_some() { format!("envelope_{key}") } else { key.clone() };
                expected[key] = value.clone();
            }
            prop_assert_eq!(serde_json::from_str::<Value>(got).unwrap(), expected);
        }
    }
}
