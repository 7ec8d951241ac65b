//! Every case in `data/log-cases.jsonl`, through the library. The cases are model-labelled.

use base64::Engine;
use chrono::{DateTime, Utc};
use logtriage::{Classifier, Record, Topology};
use serde_json::Value;

fn cases() -> impl Iterator<Item = (Value, Vec<u8>)> {
    include_str!("data/log-cases.jsonl").lines().map(|line| {
        let case: Value = serde_json::from_str(line).unwrap();
        let encoded = || base64::prelude::BASE64_STANDARD.decode(case["input_base64"].as_str().unwrap()).unwrap();
        let input = case["input"].as_str().map_or_else(encoded, |text| text.as_bytes().to_vec());
        (case, input)
    })
}

#[test]
fn every_case_gets_one_of_its_lanes_and_its_severity() {
    let mut classifier = Classifier::new(Topology::builtin());
    for (case, input) in cases() {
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
    for (case, input) in cases() {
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
