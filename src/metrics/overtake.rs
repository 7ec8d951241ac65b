//! The metrics of records that overtake a backlog.

use prometheus::{Histogram, IntCounter, IntGauge};

use super::{LATENCY_BUCKETS, Registry};

#[derive(Clone)]
pub struct OvertakeMetrics {
    pub at_work: IntGauge,
    pub ahead: IntGauge,
    pub skipped: IntCounter,
    pub list_full: IntCounter,
    pub(super) overtaken: IntCounter,
    pub(super) top_lane_delay: Histogram,
}

impl OvertakeMetrics {
    pub(super) fn new(registry: &Registry) -> Self {
        Self {
            at_work: registry.gauge("overtaking", "1 while fresh records of the top lane overtake a backlog."),
            ahead: registry.gauge("overtake_listed_offsets", "Offsets that were routed ahead, and are still ahead."),
            skipped: registry.counter(
                "overtake_skipped_offsets_total",
                "Fresh offsets that came too fast to be looked at, and wait their turn.",
            ),
            list_full: registry.counter(
                "overtake_list_full_total",
                "Values with a top-lane record that wait their turn because their partition's list was full.",
            ),
            overtaken: registry.counter("overtaken_records_total", "Top-lane records committed ahead of a backlog."),
            top_lane_delay: registry.histogram(
                "top_lane_delay_seconds",
                "From a top-lane record's input timestamp to its commit, except for those that waited in a backlog.",
                &LATENCY_BUCKETS,
            ),
        }
    }
}
