//! Applies a lane's `sample` and `limit`. Unlike the rules, these depend on where and when a record arrived.

use xxhash_rust::xxh3::xxh3_64;

use super::decision::Decision;
use super::grouper::Grouper;
use super::limiter::Limiter;
use crate::record::trailer::Source;
use crate::record::{FieldValues, Record};
use crate::topology::{FINGERPRINT, GroupKey, Limit, Name, Sample, Topology};

#[derive(Debug, Default)]
pub struct StormControl {
    pub limiter: Limiter,
    /// Made when it is first needed.
    fingerprints: Option<Grouper>,
    asides: FieldValues,
    key: Vec<u8>,
}

impl StormControl {
    /// For other rules. The counts go on.
    pub fn reload(&mut self) {
        self.fingerprints = None;
    }

    /// Whether the record's lane has no `sample`, or one that keeps it. Every version must answer alike, for `audit`.
    #[inline]
    pub fn keeps(&mut self, decision: &Decision<'_>, source: Source<'_>) -> bool {
        decision.facts.topology.lanes[decision.facts.lane]
            .sample
            .is_none_or(|sample| self.is_in(sample, decision, source))
    }

    fn is_in(&mut self, sample: Sample, decision: &Decision<'_>, source: Source<'_>) -> bool {
        self.key.clear();
        sample.by.inspect(|&field| self.write_field(field, decision));
        if self.key.is_empty() {
            source.write(&mut self.key);
        }
        (xxh3_64(&self.key) as f64) < sample.keep * u64::MAX as f64
    }

    /// Appends the field's first value to the key, if the record has one.
    fn write_field(&mut self, field: usize, Decision { facts, .. }: &Decision<'_>) {
        self.asides.resolve(&facts.reader.reading().asides, facts.topology.fields.len());
        let value = facts.fields.get(field).chain(self.asides.get(field)).next();
        self.key.extend_from_slice(value.map_or(&[], |value| value.text));
    }

    /// Counts the record, or moves it to the first overflow lane that has room.
    #[inline]
    pub fn limit(&mut self, decision: &mut Decision<'_>, record: &Record<'_>, arrived_ms: i64) {
        let topology = decision.facts.topology;
        while let Some(limit) = &topology.lanes[decision.facts.lane].limit
            && !self.admits(limit, topology, decision, record, arrived_ms)
        {
            decision.overflow_to(limit.overflow);
        }
    }

    fn admits(
        &mut self,
        limit: &Limit,
        topology: &Topology,
        decision: &Decision<'_>,
        record: &Record<'_>,
        arrived_ms: i64,
    ) -> bool {
        self.key.clear();
        self.key.extend(arrived_ms.div_euclid(limit.per.as_millis() as i64).to_le_bytes());
        decision.facts.write_value(Name::Lane, &mut self.key);
        for &by in &limit.by {
            self.key.push(0);
            match by {
                GroupKey::Name(Name::Field(field)) => self.write_field(field, decision),
                GroupKey::Name(name) => decision.facts.write_value(name, &mut self.key),
                GroupKey::Fingerprint => {
                    let fingerprints = self.fingerprints.get_or_insert_with(|| Grouper::by(topology, FINGERPRINT));
                    self.key.extend_from_slice(fingerprints.key(record));
                }
            }
        }
        self.limiter.admits(xxh3_64(&self.key), limit.records)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::Classifier;

    const LANES: &str = "
input: { topics: [raw], group: g }
dead_letter: dead
fields: { pod: {} }
annotate: { p: lane }
lanes:
  - { name: a, topic: a, if: { severity: fatal }, limit: { records: 1, per: 1s, by: pod, overflow: b } }
  - { name: b, topic: b, if: { severity: error }, limit: { records: 1, per: 1s, overflow: c } }
  - { name: c, topic: c, sample: { keep: 25%, by: pod } }
";

    /// What is written for each record, which has its Kafka timestamp for its offset.
    fn routed<const N: usize>(records: [(&str, i64); N]) -> [Option<String>; N] {
        let (mut classifier, mut storm) =
            (Classifier::for_routing(Topology::parse("", LANES).unwrap().into()), StormControl::default());
        records.map(|(text, offset)| {
            let (record, mut out) = (Record::new(text.as_bytes()), Vec::new());
            let mut decision = classifier.classify(&record, chrono::DateTime::UNIX_EPOCH).unwrap();
            storm.keeps(&decision, Source { topic: "raw", partition: 0, offset, index: None }).then(|| {
                storm.limit(&mut decision, &record, offset);
                decision.write(&mut out);
                String::from_utf8(out).unwrap().split_once(r#","p":"#).unwrap().1.to_owned()
            })
        })
    }

    #[test]
    fn a_limit_counts_by_key_and_window_and_what_overflows_is_never_sampled() {
        let (x, y) = ("FATAL pod=x", "FATAL pod=y");
        let (a, b, c) = (r#""a"}"#, r#""b","limited_from":"a"}"#, r#""c","limited_from":"a"}"#);
        assert_eq!(
            routed([(x, 0), (x, 1), (x, 2), (y, 3), (x, 999), (x, 1_000)]).map(Option::unwrap),
            [a, b, c, a, c, a]
        );
    }

    /// `audit` works out again what earlier versions have dropped, so these answers can never change.
    #[test]
    fn the_sample_is_fixed() {
        let kept = |written: [Option<String>; 16]| {
            written.iter().map(|it| if it.is_some() { '#' } else { '.' }).collect::<String>()
        };
        let pods: [_; 16] = std::array::from_fn(|pod| format!("INFO pod={pod}"));
        assert_eq!(kept(routed(pods.each_ref().map(|it| (it.as_str(), 0)))), "#......#.#.#..#.");
        let by_source = routed(std::array::from_fn(|offset| ("INFO", offset as i64)));
        assert!(by_source.iter().flatten().all(|written| written == r#""c","sample_rate":4}"#));
        assert_eq!(kept(by_source), "...#...........#");
    }
}
