//! The router's metrics.

use std::time::Duration;

use prometheus::local::LocalHistogram;
use prometheus::{GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec};

use super::{DURATION_BUCKETS, LATENCY_BUCKETS, OvertakeMetrics, Registry, Tally};
use crate::kafka::{Interruption, Partition};
use crate::record::dead_letter::DeadReason;
use crate::topology::{Rule, Topology};

#[derive(Clone, Copy)]
pub enum TransactionOutcome {
    Committed,
    Aborted,
    Fenced,
}

const OUTCOMES: [&str; 3] = ["committed", "aborted", "fenced"];

#[derive(Clone)]
pub struct RouterMetrics {
    pub input_lost: IntCounter,
    pub input_resets: IntCounter,
    pub throttled_transactions: IntCounter,
    pub assigned_partitions: IntGauge,
    pub paused_partitions: IntGauge,
    pub overtake: OvertakeMetrics,
    registry: Registry,
    records: IntCounterVec,
    bytes: IntCounterVec,
    limited: IntCounterVec,
    sampled_out: IntCounterVec,
    copied: IntCounterVec,
    latency: HistogramVec,
    lag_records: IntGaugeVec,
    lag_seconds: GaugeVec,
    transactions: IntCounterVec,
    transaction_duration: Histogram,
    transaction_records: Histogram,
    rebalances: IntCounterVec,
    cases: IntCounterVec,
    unknown_severity: IntCounter,
    wrapped: IntCounter,
    truncated: IntCounter,
    dead: IntCounterVec,
    rules: IntGaugeVec,
    reloads: IntCounterVec,
    last_reload: IntGauge,
}

impl RouterMetrics {
    pub fn new(registry: &Registry) -> Self {
        let (lane, partition) = (&["lane"], &["topic", "partition"]);
        let metrics = Self {
            input_lost: registry
                .counter("input_lost_records_total", "Offsets that retention removed before they were routed."),
            assigned_partitions: registry.gauge("assigned_partitions", "Input partitions that this replica routes."),
            paused_partitions: registry.paused_partitions(),
            input_resets: registry
                .counter("input_resets_total", "Partitions that were truncated or made anew, and read again."),
            throttled_transactions: registry
                .counter("throttled_transactions_total", "Transactions whose records a produce quota held back."),
            overtake: OvertakeMetrics::new(registry),
            registry: registry.clone(),
            records: registry.counters("routed_records_total", "Records committed to a lane, or dropped by it.", lane),
            bytes: registry.counters(
                "routed_bytes_total",
                "Bytes of values committed to a lane, before compression.",
                lane,
            ),
            limited: registry.counters(
                "limited_records_total",
                "Records that a lane's limit sent to a lower lane.",
                lane,
            ),
            sampled_out: registry.counters("sampled_out_records_total", "Records that a lane's sample left out.", lane),
            copied: registry.counters("copied_records_total", "Records committed to a copy.", &["copy"]),
            latency: registry.histograms(
                "routing_latency_seconds",
                "From a record's input timestamp to its commit.",
                lane,
                &LATENCY_BUCKETS,
            ),
            lag_records: registry.gauges("input_lag_records", "Input offsets that are not committed yet.", partition),
            lag_seconds: registry.fractional_gauges(
                "input_lag_seconds",
                "Age of the oldest input that is not committed yet.",
                partition,
            ),
            transactions: registry.counters_for("transactions_total", "Transactions by outcome.", "outcome", &OUTCOMES),
            transaction_duration: registry.histogram(
                "transaction_duration_seconds",
                "How long transactions are open.",
                &DURATION_BUCKETS,
            ),
            transaction_records: registry.histogram(
                "transaction_records",
                "Input records in a transaction.",
                &[1.0, 10.0, 100.0, 1e3, 1e4, 1e5],
            ),
            rebalances: registry.counters_for(
                "rebalances_total",
                "Changes of the assignment.",
                "kind",
                &["assigned", "revoked", "lost"],
            ),
            cases: registry.counters(
                "rule_matches_total",
                "Records by the case of each rule that they matched.",
                &["rule", "case"],
            ),
            unknown_severity: registry
                .counter("unknown_severity_records_total", "Records in which no severity was found."),
            wrapped: registry
                .counter("wrapped_records_total", "Records that were not a JSON object, and were wrapped as raw."),
            truncated: registry.counter("truncated_records_total", "Records that were cut to fit their lane."),
            dead: registry.counters_for(
                "dead_letters_total",
                "Dead letters by reason.",
                "reason",
                &DeadReason::OF_THE_ROUTER.map(DeadReason::as_str),
            ),
            rules: registry.gauges("rules_info", "The hash of the rules in force.", &["hash"]),
            reloads: registry.counters_for(
                "rules_reloads_total",
                "Attempts to reload the rules.",
                "outcome",
                &["applied", "refused"],
            ),
            last_reload: registry.gauge("rules_last_reload_successful", "0 while the topology file is refused."),
        };
        metrics.last_reload.set(1);
        metrics
    }

    /// Announces the rules, and gives the series that depend on them. Cases count from zero under new rules.
    pub fn for_rules(&self, topology: &Topology) -> RuleMetrics {
        self.registry.set_lanes(topology);
        self.rules.reset();
        self.rules.with_label_values(&[&topology.hash]).set(1);
        self.cases.reset();
        let lane = |name: &[&String]| LaneMetrics {
            records: self.records.with_label_values(name),
            bytes: self.bytes.with_label_values(name),
            limited: self.limited.with_label_values(name),
            sampled_out: self.sampled_out.with_label_values(name),
            latency: self.latency.with_label_values(name).local(),
        };
        let cases = |rule: &Rule| {
            (0..=rule.cases.len())
                .map(|case| self.cases.with_label_values(&[&rule.name, &rule.outcome_label(case)]))
                .collect()
        };
        RuleMetrics {
            lanes: topology.lanes.iter().map(|each| lane(&[&each.name])).collect(),
            copies: topology.copies.iter().map(|copy| self.copied.with_label_values(&[&copy.name])).collect(),
            cases: topology.rules.iter().map(cases).collect(),
            dead: DeadReason::OF_THE_ROUTER.map(|reason| self.dead.with_label_values(&[reason.as_str()])),
            top_lane: topology.top_lane(),
            top_lane_delay: self.overtake.top_lane_delay.local(),
            all: self.clone(),
        }
    }

    pub fn transaction_ended(&self, outcome: TransactionOutcome) {
        self.transactions.with_label_values(&[OUTCOMES[outcome as usize]]).inc();
    }

    pub fn transaction_took(&self, took: Duration, records: u64) {
        self.transaction_duration.observe(took.as_secs_f64());
        self.transaction_records.observe(records as f64);
    }

    pub fn interrupted(&self, cause: Interruption) {
        let kind = match cause {
            Interruption::Assigned => "assigned",
            Interruption::Revoked => "revoked",
            Interruption::Lost => "lost",
            Interruption::Halted => return,
        };
        self.rebalances.with_label_values(&[kind]).inc();
    }

    pub fn reload_ended(&self, applied: bool) {
        self.reloads.with_label_values(&[if applied { "applied" } else { "refused" }]).inc();
        self.last_reload.set(applied.into());
    }

    pub fn set_lag(&self, partition: &Partition, records: i64, millis: i64) {
        let labels = [&partition.topic, &partition.index.to_string()];
        self.lag_records.with_label_values(&labels).set(records);
        self.lag_seconds.with_label_values(&labels).set(millis as f64 / 1e3);
    }

    pub fn forget_lag(&self, partition: &Partition) {
        let labels = [&partition.topic, &partition.index.to_string()];
        // There is no series yet if the partition was revoked at once.
        let _ = (self.lag_records.remove_label_values(&labels), self.lag_seconds.remove_label_values(&labels));
    }
}

struct LaneMetrics {
    records: IntCounter,
    bytes: IntCounter,
    limited: IntCounter,
    sampled_out: IntCounter,
    latency: LocalHistogram,
}

/// The series of one set of rules, looked up once.
pub struct RuleMetrics {
    lanes: Vec<LaneMetrics>,
    copies: Vec<IntCounter>,
    cases: Vec<Vec<IntCounter>>,
    dead: [IntCounter; DeadReason::OF_THE_ROUTER.len()],
    top_lane: usize,
    top_lane_delay: LocalHistogram,
    all: RouterMetrics,
}

impl RuleMetrics {
    pub fn publish(&self, tally: &Tally, now_ms: i64) {
        let observe = |delays: &LocalHistogram, arrivals_ms: &[i64]| {
            arrivals_ms.iter().for_each(|arrival_ms| delays.observe((now_ms - arrival_ms).max(0) as f64 * 1e-3));
            delays.flush();
        };
        for (lane, metrics) in tally.lanes.iter().zip(&self.lanes) {
            metrics.records.inc_by(lane.arrivals_ms.len() as u64);
            metrics.bytes.inc_by(lane.bytes);
            metrics.limited.inc_by(lane.limited);
            metrics.sampled_out.inc_by(lane.sampled_out);
            observe(&metrics.latency, &lane.arrivals_ms);
        }
        tally.copies.iter().zip(&self.copies).for_each(|(count, counter)| counter.inc_by(*count));
        let fresh_ms = if tally.is_backlog { &tally.overtaken_ms } else { tally.arrivals_ms(self.top_lane) };
        observe(&self.top_lane_delay, fresh_ms);
        self.all.overtake.overtaken.inc_by(tally.overtaken_ms.len() as u64);
        let cases = tally.cases.iter().zip(&self.cases).flat_map(|(counts, counters)| counts.iter().zip(counters));
        cases.chain(tally.dead.iter().zip(&self.dead)).for_each(|(count, counter)| counter.inc_by(*count));
        self.all.unknown_severity.inc_by(tally.unknown_severity);
        self.all.wrapped.inc_by(tally.wrapped);
        self.all.truncated.inc_by(tally.truncated);
    }
}
