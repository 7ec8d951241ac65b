//! The reader, the rules and the splice, on records of several sizes and shapes: `cargo bench`.

use std::hint::black_box;

use chrono::Utc;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use logtriage::{Classifier, Record, Topology};
use serde_json::json;

const NO_RULES: &str = "input: { topics: [raw], group: g }\ndead_letter: dead\nlanes: [{ name: all, topic: all }]\n";

/// Records that differ, so that the processor cannot learn their branches by heart.
fn records(bytes: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut record = || {
        let mut record = json!({
            "timestamp": "2026-03-14T09:26:53.589Z",
            "severity": random.choice(["DEBUG", "INFO", "INFO", "WARN", "ERROR", "CRITICAL"]),
            "customer_tier": random.choice(["free", "premium", "enterprise"]),
            "event_type": random.choice(["http.request", "auth.refresh", "payment.captured"]),
            "message": "x".repeat(random.usize(10..60)),
        });
        for index in 0..bytes.saturating_sub(200) / 50 {
            record[format!("attribute_{index}")] =
                json!({ "n": random.u16(..), "text": "y".repeat(random.usize(5..20)) });
        }
        record.to_string()
    };
    (0..(1 << 20) / bytes + 1).map(|_| record()).collect()
}

fn measure(criterion: &mut Criterion, name: &str, topology: &str, records: &[String], write: bool) {
    let mut classifier = Classifier::new(Topology::parse(name, topology).unwrap());
    let (now, mut out, mut next) = (Utc::now(), Vec::new(), records.iter().cycle());
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Bytes((records.iter().map(String::len).sum::<usize>() / records.len()) as u64));
    group.bench_function("record", |bencher| {
        bencher.iter(|| {
            let mut decision = classifier.classify(&Record::new(next.next().unwrap().as_bytes()), now).unwrap();
            if write {
                out.clear();
                decision.write(&mut out);
            }
            black_box(decision.score())
        });
    });
}

fn reader(criterion: &mut Criterion) {
    for (name, bytes) in [("reader/200B", 200), ("reader/4KB", 4_000), ("reader/1MB", 1_000_000)] {
        measure(criterion, name, NO_RULES, &records(bytes), false);
    }
    for (name, bytes) in [("reader/wrapped-200B", 200), ("reader/wrapped-1MB", 1_000_000)] {
        let wrapped: Vec<_> =
            records(bytes).iter().map(|line| json!({ "log": line, "stream": "stdout" }).to_string()).collect();
        measure(criterion, name, NO_RULES, &wrapped, false);
    }
    let lines: Vec<_> =
        (0..1_000).map(|n| format!("2026-03-14 09:26:53,{n:03} [main] WARN shop.Pay - {}", "z".repeat(150))).collect();
    measure(criterion, "reader/text-200B", NO_RULES, &lines, false);
}

fn rules(criterion: &mut Criterion) {
    measure(criterion, "rules/default", include_str!("../topology/default.yaml"), &records(200), false);
    // The field differs in every record, so that no scoring is cached and every record meets the table.
    let distinct: Vec<_> = (records(200).iter().cycle().take(50_000).enumerate())
        .map(|(n, record)| {
            record.replace(r#""event_type":""#, &format!(r#""number":{},"event_type":"service{}."#, n * 7, n * 7))
        })
        .collect();
    measure(criterion, "rules/default-distinct", include_str!("../topology/default.yaml"), &distinct, false);
    let mut measure_cases = |name: &str, conditions: Vec<String>| {
        let cases: Vec<_> = conditions.iter().map(|condition| format!("{{ if: {condition}, then: 1 }}")).collect();
        let rules = format!("rules: [{{ name: r, cases: [{}], else: 0 }}]", cases.join(","));
        let topology = format!("{NO_RULES}fields: {{ event_type: {{}}, number: {{}} }}\n{rules}");
        measure(criterion, &format!("rules/{name}"), &topology, &distinct, false);
    };
    let list = |prefix: &str| (0..100_000).map(|n| format!("{prefix}{n}")).collect::<Vec<_>>().join(",");
    measure_cases("100000-numbers", vec![format!("{{ number: [{}] }}", list(""))]);
    measure_cases("100000-texts", vec![format!("{{ event_type: [{}] }}", list("s"))]);
    for (kind, condition) in [
        ("equal", "{ event_type: serviceN.http.request }"),
        ("prefix", "{ event_type: { prefix: serviceN. } }"),
        ("suffix", "{ event_type: { suffix: N.http.request } }"),
        ("contains", "{ event_type: { contains: viceN. } }"),
        ("regex", r"{ event_type: { regex: '^serviceN\.[a-z]+\.req' } }"),
        ("range", "{ number: { gte: N0, lte: N5 } }"),
    ] {
        measure_cases(&format!("5000-{kind}"), (1..=5_000).map(|n| condition.replace('N', &n.to_string())).collect());
    }
}

fn splice(criterion: &mut Criterion) {
    for (name, bytes) in [("splice/200B", 200), ("splice/4KB", 4_000), ("splice/1MB", 1_000_000)] {
        measure(criterion, name, include_str!("../topology/default.yaml"), &records(bytes), true);
    }
    measure(criterion, "splice/smart-buffer", include_str!("../topology/smart-buffer.yaml"), &records(200), true);
}

criterion_group!(benches, reader, rules, splice);
criterion_main!(benches);
