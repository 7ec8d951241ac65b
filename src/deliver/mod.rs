//! Drains the lanes in priority order, at least once, and starves none of them.

mod destination;
mod flight;
mod lane;
mod progress;
mod round;
mod schedule;
mod throttle;
mod webhook;

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use chrono::Utc;
pub use destination::Destination;
pub use webhook::Webhook;

use crate::kafka::{Connection, Member, Prefetch, Subscription};
use crate::metrics::DeliverMetrics;
use crate::record::{Reader, ReadingPlan};
use crate::service::{Part, Status};
use crate::topology::{self, Topology};
use destination::Outcome;
use lane::Lane;
use progress::Progress;
use schedule::Scheduler;
use throttle::Throttle;

const LONGEST_SLEEP: Duration = Duration::from_millis(100);
const TICK_PERIOD: Duration = Duration::from_millis(500);
const PREFETCH: Prefetch = Prefetch::of(4 << 20);

pub struct Delivery<'a> {
    pub connection: &'a Connection,
    pub topology: &'a Topology,
    /// Highest first, each with its topic.
    pub lanes: Vec<(&'a topology::Lane, &'a str)>,
    pub group: String,
    pub records_per_second: Option<u32>,
    pub metrics: DeliverMetrics,
    pub status: Arc<Status>,
}

impl Delivery<'_> {
    /// Delivers on the calling thread until `status` says stop, or the reader of stdout goes away.
    pub fn run(self, destination: &Destination) -> anyhow::Result<()> {
        let join = |&(lane, topic): &(&topology::Lane, &str)| {
            let subscription = Subscription {
                group: format!("{}.{}", self.group, lane.name),
                instance: None,
                topics: vec![topic.to_owned()],
                prefetch: PREFETCH,
                starts: HashMap::new(),
                metadata_version: Progress::VERSION,
            };
            let member = Member::join(self.connection, subscription)?;
            Ok(Lane::new(&lane.name, topic, member, destination.batching(lane.batch), self.metrics.lane(&lane.name)))
        };
        let mut dispatcher = Dispatcher {
            lanes: self.lanes.iter().map(join).collect::<anyhow::Result<_>>()?,
            scheduler: Scheduler::new(self.topology.aging.clone()),
            throttle: Throttle::new(self.records_per_second, Instant::now()),
            time_reader: Reader::new(ReadingPlan::new(&self.topology.wanted_for_time())),
            tick_at: Instant::now(),
            destination,
            status: &self.status,
            metrics: &self.metrics,
            failure: None,
        };
        while !self.status.is_stopping() || dispatcher.lanes.iter().any(Lane::is_in_flight) {
            dispatcher.turn()?;
        }
        dispatcher.lanes.iter_mut().for_each(|lane| lane.save_progress(true));
        dispatcher.failure.map_or(Ok(()), Err)
    }
}

struct Dispatcher<'a> {
    lanes: Vec<Lane>,
    scheduler: Scheduler,
    throttle: Throttle,
    time_reader: Reader,
    tick_at: Instant,
    destination: &'a Destination,
    status: &'a Status,
    metrics: &'a DeliverMetrics,
    failure: Option<anyhow::Error>,
}

impl Dispatcher<'_> {
    fn turn(&mut self) -> anyhow::Result<()> {
        let (now, now_ms) = (Instant::now(), Utc::now().timestamp_millis());
        self.status.beat();
        for (lane, outcome) in self.destination.outcomes() {
            if let Outcome::Closed(error) = &outcome {
                // A reader that has had enough, as `head` has, is no failure.
                if error.kind() != std::io::ErrorKind::BrokenPipe {
                    self.failure = Some(anyhow::anyhow!("cannot write to stdout: {error}"));
                }
                self.status.stop();
            }
            self.lanes[lane].settle(&outcome, now);
        }
        for lane in &mut self.lanes {
            lane.serve(now, now_ms)?;
        }
        if now >= self.tick_at {
            self.tick_at = now + TICK_PERIOD;
            self.tick(now, now_ms);
        }
        if !self.dispatch(now, now_ms) {
            let deadlines = self.lanes.iter().filter_map(Lane::deadline).chain([self.throttle.free_at()]);
            thread::park_timeout(deadlines.filter(|&time| time > now).fold(now + LONGEST_SLEEP, Instant::min) - now);
        }
        Ok(())
    }

    fn dispatch(&mut self, now: Instant, now_ms: i64) -> bool {
        let Some(allowance) = self.throttle.allowance(now).filter(|_| !self.status.is_stopping()) else { return false };
        // Age matters only to a lane that has another above it.
        for lane in self.lanes.iter_mut().filter(|lane| !lane.round.waiting().is_empty()).skip(1) {
            lane.round.read_times(&mut self.time_reader);
        }
        let views: Vec<_> = self.lanes.iter().map(|lane| lane.view(now, allowance)).collect();
        let Some(pick) = self.scheduler.next(&views, now_ms) else { return false };
        let parcel = self.lanes[pick.lane].dispatch(&pick);
        self.throttle.spend(pick.count, now);
        self.destination.send(pick.lane, parcel);
        true
    }

    fn tick(&mut self, now: Instant, now_ms: i64) {
        for lane in &mut self.lanes {
            lane.round.read_times(&mut self.time_reader);
            lane.save_progress(false);
            lane.publish_backlog(now_ms);
        }
        let healths: Vec<_> = self.lanes.iter_mut().map(|lane| lane.health(now)).collect();
        self.metrics.paused_partitions.set(healths.iter().map(|health| health.paused_partitions as i64).sum());
        self.status.report(Part::Input, healths.into_iter().find_map(|health| health.trouble));
        self.status.report(Part::Output, self.lanes.iter().find_map(Lane::destination_trouble));
    }
}
