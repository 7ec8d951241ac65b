//! A record that is too large for the input topic goes there cut to fit, and whole to the dead letters.

use std::sync::Arc;

use chrono::Utc;
use serde::Serialize;
use tokio::task::block_in_place;
use tracing::error;

use crate::kafka::{Connection, NotStored, Publisher, Receipt, TopicInfo};
use crate::metrics::IngestMetrics;
use crate::record::dead_letter::{self, DeadReason, REASON_HEADER, SOURCE_HEADER};
use crate::record::{Record, Severity, splice};
use crate::rules::Classifier;
use crate::topology::Topology;

#[derive(Serialize)]
pub struct Truncated {
    /// From 0.
    pub index: usize,
    bytes: usize,
    severity: &'static str,
    /// Whether it has no whole copy.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lost: bool,
}

pub struct Oversize {
    dead_letters: Publisher,
    metrics: IngestMetrics,
}

impl Oversize {
    pub fn new(connection: &Connection, dead_letter: &TopicInfo, metrics: IngestMetrics) -> anyhow::Result<Self> {
        Ok(Self { dead_letters: Publisher::hopeful(connection, dead_letter, dead_letter::HOPEFUL_BYTES)?, metrics })
    }

    pub async fn store(
        &self,
        index: usize,
        record: &[u8],
        topology: &Arc<Topology>,
        input: &Publisher,
    ) -> Result<Truncated, NotStored> {
        // A tenth of the limit stays free, so that the router's annotations do not get it cut a second time.
        let (cut, severity) = block_in_place(|| cut(record, topology, input.max_record_bytes() / 10 * 9));
        let source = send(input, &cut, &[]).await.inspect_err(|cause| input.recover(cause))?;
        let headers = [(SOURCE_HEADER, source.as_str()), (REASON_HEADER, DeadReason::Truncated.as_str())];
        let lost = match send(&self.dead_letters, record, &headers).await {
            Ok(_) => false,
            Err(cause) if cause.is_too_large() => true,
            Err(cause) => {
                self.dead_letters.recover(&cause);
                return Err(cause);
            }
        };
        if lost {
            error!(
                "only the start of a posted record of {} bytes is kept, as {source}; raise max.message.bytes of `{}`",
                record.len(),
                topology.dead_letter
            );
        }
        self.metrics.truncated.inc();
        self.metrics.lost.inc_by(lost.into());
        Ok(Truncated { index, bytes: record.len(), severity: severity.as_str(), lost })
    }
}

fn cut(record: &[u8], topology: &Arc<Topology>, max_bytes: usize) -> (Vec<u8>, Severity) {
    let (mut classifier, mut cut) = (Classifier::new(Arc::clone(topology)), Vec::new());
    let Ok(decision) = classifier.classify_whole(&Record::new(record), Utc::now()) else {
        splice::write_truncated(record, b"", max_bytes, &mut cut);
        return (cut, Severity::Unknown);
    };
    decision.write_stand_in(max_bytes, &mut cut);
    (cut, decision.severity())
}

/// Returns the record's topic, partition and offset, as a source is written.
async fn send(publisher: &Publisher, value: &[u8], headers: &[(&str, &str)]) -> Result<String, NotStored> {
    let (receipt, stored) = Receipt::new(());
    publisher.send(value, headers, &receipt);
    drop(receipt);
    let place = stored.await?.unwrap_or_default();
    Ok(format!("{}/{}/{}", publisher.topic(), place.partition, place.offset))
}
