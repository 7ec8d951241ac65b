//! Runs the examples that a topology carries.

use std::sync::Arc;

use chrono::Utc;
use serde_json::Value;

use super::Classifier;
use crate::record::{HeaderBuf, Record, json};
use crate::topology::{Example, Expectation, Problem, Problems, Topology};

pub fn run_examples(topology: &Arc<Topology>) -> Result<(), Problems> {
    let mut classifier = Classifier::reading_time(Arc::clone(topology));
    let failures: Vec<_> = topology.examples.iter().flat_map(|example| failures(&mut classifier, example)).collect();
    if failures.is_empty() { Ok(()) } else { Err(Problems::errors(&topology.source, failures)) }
}

fn failures(classifier: &mut Classifier, example: &Example) -> Vec<Problem> {
    let mut headers = HeaderBuf::default();
    for (name, value) in &example.headers {
        headers.push(name.as_bytes(), Some(value.as_bytes()));
    }
    let now = Utc::now();
    let record = Record { headers: headers.view(), ..Record::new(example.record.as_bytes()) };
    let mut picked = None;
    if example.index.is_some() {
        classifier.classify_each(&record, now, |each| {
            if each.index == example.index {
                picked = each.record.value.map(<[u8]>::to_vec);
            }
        });
    }
    if let (Some(index), None, Some(first)) = (example.index, &picked, example.expect.first()) {
        return vec![Problem::new(
            &first.span,
            format!("the example fails: it is no batch with a record at index {index}"),
        )];
    }
    let record = Record { value: picked.as_deref().or(record.value), ..record };
    let facts = classifier.classify(&record, now).map(|mut decision| {
        // The example's age stands in for any time in its record, so that it holds on every day.
        decision.facts.time = Some(now - example.age);
        decision.facts
    });
    let failure = |expected: &Expectation| {
        let message = match &facts {
            Ok(facts) if same(&facts.value(expected.name), &expected.value) => return None,
            Ok(facts) => format!("the example fails: expected {}, got {}", expected.value, facts.value(expected.name)),
            Err(reason) => format!("the example fails: {reason}, so it would be a dead letter"),
        };
        Some(Problem::new(&expected.span, message).help("`logtriage explain` shows each step for a record"))
    };
    example.expect.iter().filter_map(failure).collect()
}

/// Compares as rules do: text in any case, and numbers however they are spelt.
fn same(got: &Value, expected: &Value) -> bool {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned).trim().to_lowercase();
    let (got, expected) = (text(got), text(expected));
    let number = |text: &str| json::parse_number(text.as_bytes());
    got == expected || number(&got).is_some_and(|got| number(&expected) == Some(got))
}
