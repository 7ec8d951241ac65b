//! Who sends the most: records counted by a field, a path or their fingerprint.

use serde::Serialize;

use crate::heavy_hitters::HeavyHitters;
use crate::record::Severity;
use crate::rules::{Classified, Grouper};
use crate::topology::Topology;

const KEYS_KEPT: usize = 4096;
const KEYS_SHOWN: usize = 20;
/// A sender that comes in bursts stays on the screen for this many updates that find nothing.
const QUIET_UPDATES: u32 = 5;
const TEXT_BYTES: usize = 400;

/// Where shippers name a record's sender, best first.
#[rustfmt::skip]
const SERVICE_PATHS: [&str; 24] = [
    "service.name", "service", "service_name", "serviceName", "app", "app_name", "appname", "application",
    "kubernetes.labels.app.kubernetes.io/name", "kubernetes.pod_labels.app.kubernetes.io/name", "kubernetes.labels.app",
    "kubernetes.container_name", "kubernetes.container.name", "container_name", "container.name", "_container_name",
    "resource.labels.container_name", "SYSLOG_IDENTIFIER", "ident", "program", "logGroup", "host.name", "hostname", "host",
];

#[derive(Clone, Serialize)]
pub struct Sender {
    /// Empty for the records that have none.
    pub key: String,
    /// Of all that were counted, from 0 to 1.
    pub share: f64,
    /// Its share of the total that was given.
    pub records: f64,
    /// Of its most severe record, which is also its sample.
    pub severity: &'static str,
    pub sample: String,
}

pub struct Senders {
    grouper: Grouper,
    counts: HeavyHitters<Vec<u8>, (Severity, Vec<u8>)>,
    total: f64,
    last: Vec<Sender>,
    quiet_updates: u32,
}

impl Senders {
    /// Without `by`, they are told apart by the usual names of a service.
    pub fn new(topology: &Topology, by: Option<&str>) -> Self {
        let grouper = by.map_or_else(|| Grouper::by_first_of(topology, &SERVICE_PATHS), |by| Grouper::by(topology, by));
        Self { grouper, counts: HeavyHitters::new(KEYS_KEPT), total: 0.0, last: Vec::new(), quiet_updates: 0 }
    }

    pub fn count(&mut self, Classified { record, decision, .. }: &Classified<'_>, weight: f64) {
        let cut = |text: &[u8]| text.trim_ascii().iter().take(TEXT_BYTES).copied().collect::<Vec<_>>();
        let (key, value) = (self.grouper.key(record), record.value.unwrap_or_default());
        let key = &key[..key.len().min(TEXT_BYTES)];
        let severity = decision.as_ref().map_or(Severity::Unknown, |decision| decision.severity());
        let worst = self.counts.count(key, weight, || (key.to_vec(), (severity, cut(value))));
        if severity > worst.0 {
            *worst = (severity, cut(value));
        }
        self.total += weight;
    }

    /// The heaviest, which share `records` between them. Counting then starts anew.
    pub fn take(&mut self, records: f64) -> Vec<Sender> {
        self.quiet_updates = if self.total > 0.0 { 0 } else { self.quiet_updates.saturating_add(1) };
        if (1..=QUIET_UPDATES).contains(&self.quiet_updates) {
            return self.last.iter().map(|sender| Sender { records: 0.0, ..sender.clone() }).collect();
        }
        let (counts, total) =
            (std::mem::replace(&mut self.counts, HeavyHitters::new(KEYS_KEPT)), std::mem::take(&mut self.total));
        let sender = |(key, count, (severity, sample)): (&Vec<u8>, f64, &(Severity, Vec<u8>))| Sender {
            key: String::from_utf8_lossy(key).into_owned(),
            share: count / total,
            records: (records * count / total).round(),
            severity: severity.as_str(),
            sample: String::from_utf8_lossy(sample).into_owned(),
        };
        self.last = counts.commonest(KEYS_SHOWN).into_iter().map(sender).collect();
        self.last.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Record;
    use crate::rules::Classifier;

    #[test]
    fn a_sender_stays_for_a_few_quiet_updates() {
        let mut senders = Senders::new(&Topology::builtin(), None);
        let record = Record::new(br#"{"service":"search"}"#);
        Classifier::new(Topology::builtin()).classify_each(&record, chrono::Utc::now(), |it| senders.count(&it, 1.0));
        let updates: Vec<_> = (0..7).map(|_| senders.take(9.0).first().map(|sender| sender.records)).collect();
        assert_eq!(updates, [Some(9.0), Some(0.0), Some(0.0), Some(0.0), Some(0.0), Some(0.0), None]);
    }
}
