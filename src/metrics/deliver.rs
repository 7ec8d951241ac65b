//! The metrics of `deliver`.

use prometheus::{Gauge, GaugeVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec};

use super::Registry;

pub struct DeliverMetrics {
    pub paused_partitions: IntGauge,
    delivered: IntCounterVec,
    overdue: IntCounterVec,
    refused: IntCounterVec,
    retries: IntCounterVec,
    lost: IntCounterVec,
    backlog: IntGaugeVec,
    held: IntGaugeVec,
    oldest_age: GaugeVec,
}

pub struct LaneMetrics {
    pub delivered: IntCounter,
    pub overdue: IntCounter,
    pub refused: IntCounter,
    pub retries: IntCounter,
    pub lost: IntCounter,
    pub backlog: IntGauge,
    pub held: IntGauge,
    pub oldest_age: Gauge,
}

impl DeliverMetrics {
    pub fn new(registry: &Registry, group: &str) -> Self {
        registry
            .gauges("deliver_info", "The group in which this replica delivers.", &["group"])
            .with_label_values(&[group])
            .set(1);
        let lane = &["lane"];
        Self {
            paused_partitions: registry.paused_partitions(),
            delivered: registry.counters("deliver_records_total", "Records that the destination has taken.", lane),
            overdue: registry.counters(
                "deliver_overdue_records_total",
                "Records that went ahead of a higher lane because of age.",
                lane,
            ),
            refused: registry.counters(
                "deliver_refused_records_total",
                "Records that were refused, and are dead letters.",
                lane,
            ),
            retries: registry.counters("deliver_retries_total", "Requests that failed and will be sent again.", lane),
            lost: registry.counters(
                "deliver_lost_records_total",
                "Offsets that retention removed before they were delivered.",
                lane,
            ),
            backlog: registry.gauges(
                "deliver_backlog_records",
                "Offsets that wait in this replica's partitions.",
                lane,
            ),
            held: registry.gauges(
                "deliver_held_records",
                "Records that were refused alone, and are tried again.",
                lane,
            ),
            oldest_age: registry.fractional_gauges(
                "deliver_oldest_age_seconds",
                "Age of the oldest record in hand.",
                lane,
            ),
        }
    }

    pub fn lane(&self, name: &str) -> LaneMetrics {
        let lane = &[name];
        LaneMetrics {
            delivered: self.delivered.with_label_values(lane),
            overdue: self.overdue.with_label_values(lane),
            refused: self.refused.with_label_values(lane),
            retries: self.retries.with_label_values(lane),
            lost: self.lost.with_label_values(lane),
            backlog: self.backlog.with_label_values(lane),
            held: self.held.with_label_values(lane),
            oldest_age: self.oldest_age.with_label_values(lane),
        }
    }
}
