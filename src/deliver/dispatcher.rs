//! The loop of `deliver`: take the answers, fill the lanes, and give what capacity there is to the one whose turn it is.

use std::io::ErrorKind;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use chrono::Utc;

use super::Delivery;
use super::destination::{Destination, Landing};
use super::endpoint::LaneName;
use super::ends::Ends;
use super::lane_consumer::LaneConsumer;
use super::parcel::{Fault, Refusal, Response};
use super::schedule::Scheduler;
use super::throttle::Throttle;
use crate::record::Reader;
use crate::service::Part;

const LONGEST_SLEEP: Duration = Duration::from_millis(100);
const TICK_PERIOD: Duration = Duration::from_millis(500);

pub struct Dispatcher<'a> {
    delivery: &'a Delivery<'a>,
    destination: &'a Destination,
    /// Both highest first.
    names: Vec<Arc<LaneName>>,
    consumers: Vec<LaneConsumer>,
    ends: Arc<Ends>,
    scheduler: Scheduler,
    throttle: Throttle,
    time_reader: Reader,
    last_delivery: Option<Instant>,
    tick_at: Instant,
    failure: Option<anyhow::Error>,
}

impl<'a> Dispatcher<'a> {
    pub fn new(
        delivery: &'a Delivery<'a>,
        destination: &'a Destination,
        names: Vec<Arc<LaneName>>,
        consumers: Vec<LaneConsumer>,
        ends: Arc<Ends>,
    ) -> Self {
        Self {
            scheduler: Scheduler::new(delivery.topology.aging.clone()),
            throttle: Throttle::new(delivery.records_per_second, Instant::now()),
            time_reader: Reader::new(&delivery.topology.wanted_for_time()),
            last_delivery: None,
            tick_at: Instant::now(),
            failure: None,
            delivery,
            destination,
            names,
            consumers,
            ends,
        }
    }

    pub fn run(mut self) -> anyhow::Result<()> {
        while !self.delivery.status.is_stopping() || self.flights() > 0 {
            self.turn()?;
        }
        self.consumers.iter_mut().for_each(LaneConsumer::save_last_progress);
        self.failure.map_or(Ok(()), Err)
    }

    fn flights(&self) -> usize {
        self.consumers.iter().map(|consumer| consumer.lane.flights()).sum()
    }

    fn turn(&mut self) -> anyhow::Result<()> {
        let (now, now_ms) = (Instant::now(), Utc::now().timestamp_millis());
        self.delivery.status.beat();
        self.destination.landings().for_each(|landing| self.land(landing, now));
        self.consumers.iter_mut().try_for_each(|consumer| consumer.serve(now, now_ms))?;
        if now >= self.tick_at {
            self.tick_at = now + TICK_PERIOD;
            self.tick(now, now_ms);
        }
        if !self.dispatch(now, now_ms) {
            let deadlines = self.consumers.iter().flat_map(|it| it.lane.deadlines()).chain([self.throttle.free_at()]);
            thread::park_timeout(deadlines.filter(|&time| time > now).fold(now + LONGEST_SLEEP, Instant::min) - now);
        }
        Ok(())
    }

    fn land(&mut self, Landing { lane, flight, outcome }: Landing, now: Instant) {
        let outcome = outcome.unwrap_or_else(|error| {
            // A reader that has had enough, as `head` has, is no failure.
            if error.kind() != ErrorKind::BrokenPipe {
                self.failure = Some(anyhow!("cannot write to stdout: {error}"));
            }
            self.delivery.status.stop();
            Response::Whole(Err(Refusal::new(Fault::Elsewhere, error.to_string())))
        });
        if self.consumers[lane].lane.land(flight, outcome, now) {
            self.last_delivery = Some(now);
        }
    }

    fn dispatch(&mut self, now: Instant, now_ms: i64) -> bool {
        let (flights, concurrency) = (self.flights(), self.destination.concurrency());
        let may_send = flights < concurrency && !self.delivery.status.is_stopping();
        let Some(allowance) = self.throttle.allowance(now).filter(|_| may_send) else { return false };
        // Age matters only to a lane that has another above it.
        for consumer in self.consumers.iter_mut().filter(|it| !it.lane.round.waiting().is_empty()).skip(1) {
            consumer.lane.round.read_times(&mut self.time_reader, now_ms);
        }
        // The lower lanes leave one request to the top lane, unless there is only one.
        let lower_may_send = flights - self.consumers[0].lane.flights() < (concurrency - 1).max(1);
        let lanes = self.consumers.iter_mut().enumerate();
        let views: Vec<_> = lanes.map(|(rank, it)| it.lane.view(rank == 0 || lower_may_send, allowance, now)).collect();
        let Some(pick) = self.scheduler.next(&views, now_ms) else { return false };
        let flight = self.consumers[pick.lane].lane.dispatch(pick, now);
        self.throttle.spend(flight.attempt.parcel.entries().len(), now);
        self.destination.send(pick.lane, &self.names[pick.lane], flight);
        true
    }

    fn tick(&mut self, now: Instant, now_ms: i64) {
        for consumer in &mut self.consumers {
            consumer.lane.round.read_times(&mut self.time_reader, now_ms);
            consumer.save_progress(false);
            consumer.publish_backlog(&self.ends, now_ms);
        }
        let Delivery { metrics, status, .. } = self.delivery;
        let healths: Vec<_> = self.consumers.iter_mut().map(|consumer| consumer.health(now)).collect();
        metrics.paused_partitions.set(healths.iter().map(|health| health.paused_partitions as i64).sum());
        status.report(Part::Input, healths.into_iter().find_map(|health| health.trouble));
        let trouble = self.consumers.iter().zip(&self.names).find_map(|(consumer, name)| {
            let refusal = consumer.lane.trouble(self.last_delivery)?;
            Some(format!("the destination does not take the lane `{}`: {refusal}", name.lane))
        });
        status.report(Part::Output, trouble);
    }
}
