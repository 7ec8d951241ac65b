//! Drains the lanes in priority order, at least once, and starves none of them.

mod destination;
mod flight;
mod lane;
mod progress;
mod round;
mod schedule;
mod throttle;
mod webhook;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use chrono::Utc;
pub use destination::Destination;
pub use webhook::Webhook;

use crate::kafka::{Connection, Member, Prefetch};
use crate::metrics::DeliverMetrics;
use crate::record::{Reader, ReadingPlan};
use crate::service::Status;
use crate::topology::{self, Topology};
use destination::Outcome;
use lane::Lane;
use schedule::Scheduler;
use throttle::Throttle;

const LONGEST_SLEEP: Duration = Duration::from_millis(100);
const CHORE_PERIOD: Duration = Duration::from_millis(500);
const PREFETCH: Prefetch = Prefetch { queue_bytes: 4 << 20 };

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
            let member =
                Member::join(self.connection, &format!("{}.{}", self.group, lane.name), None, &[topic], PREFETCH)?;
            Ok(Lane::new(&lane.name, topic, member, destination.batching(lane.batch), self.metrics.lane(&lane.name)))
        };
        let mut dispatcher = Dispatcher {
            lanes: self.lanes.iter().map(join).collect::<anyhow::Result<_>>()?,
            scheduler: Scheduler::new(self.topology.aging.clone()),
            throttle: Throttle::new(self.records_per_second, Instant::now()),
            time_reader: Reader::new(ReadingPlan::new(&self.topology.wanted_for_time())),
            next_chores: Instant::now(),
            destination,
            status: &self.status,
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
    next_chores: Instant,
    destination: &'a Destination,
    status: &'a Status,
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
        if now >= self.next_chores {
            self.next_chores = now + CHORE_PERIOD;
            self.do_chores(now_ms);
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

    fn do_chores(&mut self, now_ms: i64) {
        for lane in &mut self.lanes {
            lane.round.read_times(&mut self.time_reader);
            lane.save_progress(false);
            lane.publish_backlog(now_ms);
        }
        self.status.set_ready(self.lanes.iter_mut().all(Lane::is_ready));
        self.status.set_stalled(self.lanes.iter().any(Lane::is_failing));
    }
}
