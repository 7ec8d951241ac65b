//! What Prometheus sees. Every label's values come from the topology, the assignment or a fixed list.

mod deliver;
mod ingest;
mod overtake;
mod router;
mod tally;

pub use deliver::{DeliverMetrics, LaneMetrics};
pub use ingest::IngestMetrics;
pub use overtake::OvertakeMetrics;
use prometheus::core::Collector;
use prometheus::proto::Metric;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, TextEncoder,
};
pub use router::{RouterMetrics, RuleMetrics, TransactionOutcome};
pub use tally::Tally;

use crate::topology::Topology;

const LATENCY_BUCKETS: [f64; 15] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0];
const DURATION_BUCKETS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

#[derive(Clone)]
pub struct Registry {
    inner: prometheus::Registry,
    ready: IntGauge,
    lanes: IntGaugeVec,
}

impl Registry {
    pub fn new(topology: &Topology) -> Self {
        let ready = IntGauge::with_opts(options("ready", "1 while /readyz answers 200.")).expect("the name is valid");
        let lanes = options("lane_info", "Each lane that has a topic. Rank 1 is the top lane.");
        let lanes = IntGaugeVec::new(lanes, &["lane", "topic", "rank"]).expect("the names are valid");
        let registry = Self { inner: prometheus::Registry::new(), ready, lanes };
        registry.register(registry.ready.clone());
        registry.register(registry.lanes.clone());
        #[cfg(target_os = "linux")]
        registry.register(prometheus::process_collector::ProcessCollector::for_self());
        let build = registry.gauges("build_info", "The version of logtriage.", &["version"]);
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        registry.set_lanes(topology);
        registry
    }

    fn set_lanes(&self, topology: &Topology) {
        self.lanes.reset();
        for ((lane, topic), rank) in topology.lane_topics().zip(1_u32..) {
            self.lanes.with_label_values(&[&lane.name, topic, &rank.to_string()]).set(1);
        }
    }

    pub fn render(&self, is_ready: bool) -> String {
        self.ready.set(is_ready.into());
        TextEncoder::new().encode_to_string(&self.inner.gather()).unwrap_or_default()
    }

    /// Each series of a counter or a gauge: its first label's value, and its own.
    pub fn series(&self, name: &str) -> Vec<(String, f64)> {
        let name = options(name, "").fq_name();
        let families = self.inner.gather();
        let series = families.iter().filter(|family| family.name() == name).flat_map(|family| family.get_metric());
        let labelled = |series: &Metric| {
            let label = series.get_label().first().map_or("", |label| label.value());
            (label.to_owned(), series.get_counter().get_value() + series.get_gauge().get_value())
        };
        series.map(labelled).collect()
    }

    fn register(&self, collector: impl Collector + 'static) {
        self.inner.register(Box::new(collector)).expect("metric names are fixed and distinct");
    }

    fn add<T: Collector + Clone + 'static>(&self, metric: prometheus::Result<T>) -> T {
        let metric = metric.expect("metric names are fixed and valid");
        self.register(metric.clone());
        metric
    }

    fn counter(&self, name: &str, help: &str) -> IntCounter {
        self.add(IntCounter::with_opts(options(name, help)))
    }

    fn counters(&self, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
        self.add(IntCounterVec::new(options(name, help), labels))
    }

    /// Each series exists from the start, so that `increase` sees its first event.
    fn counters_for(&self, name: &str, help: &str, label: &str, values: &[&str]) -> IntCounterVec {
        let counters = self.counters(name, help, &[label]);
        values.iter().for_each(|value| drop(counters.with_label_values(&[value])));
        counters
    }

    fn gauge(&self, name: &str, help: &str) -> IntGauge {
        self.add(IntGauge::with_opts(options(name, help)))
    }

    fn paused_partitions(&self) -> IntGauge {
        self.gauge("paused_partitions", "Partitions that cannot be read past some offset.")
    }

    fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
        self.add(IntGaugeVec::new(options(name, help), labels))
    }

    fn fractional_gauges(&self, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        self.add(GaugeVec::new(options(name, help), labels))
    }

    fn histograms(&self, name: &str, help: &str, labels: &[&str], buckets: &[f64]) -> HistogramVec {
        self.add(HistogramVec::new(HistogramOpts::from(options(name, help)).buckets(buckets.to_vec()), labels))
    }

    fn histogram(&self, name: &str, help: &str, buckets: &[f64]) -> prometheus::Histogram {
        self.histograms(name, help, &[], buckets).with_label_values::<&str>(&[])
    }
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("logtriage")
}
