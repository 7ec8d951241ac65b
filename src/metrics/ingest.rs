//! The metrics of HTTP ingest.

use std::time::Duration;

use prometheus::{Histogram, IntCounter, IntCounterVec};

use super::{DURATION_BUCKETS, Registry};

const CODES: [&str; 7] = ["200", "400", "401", "408", "413", "415", "503"];

#[derive(Clone)]
pub struct IngestMetrics {
    pub records: IntCounter,
    pub bytes: IntCounter,
    pub truncated: IntCounter,
    pub lost: IntCounter,
    requests: IntCounterVec,
    duration: Histogram,
}

impl IngestMetrics {
    pub fn new(registry: &Registry) -> Self {
        Self {
            records: registry.counter("ingest_records_total", "Posted records that Kafka has acknowledged."),
            bytes: registry.counter("ingest_bytes_total", "Bytes of the bodies that were accepted, after inflating."),
            truncated: registry
                .counter("ingest_truncated_records_total", "Posted records that were cut to fit the input topic."),
            lost: registry
                .counter("ingest_lost_records_total", "Posted records that were cut, and have no whole copy."),
            requests: registry.counters_for("ingest_requests_total", "Posts by status code.", "code", &CODES),
            duration: registry.histogram(
                "ingest_request_duration_seconds",
                "From a post's headers to its answer.",
                &DURATION_BUCKETS,
            ),
        }
    }

    pub fn answered(&self, code: &str, took: Duration) {
        self.requests.with_label_values(&[code]).inc();
        self.duration.observe(took.as_secs_f64());
    }
}
