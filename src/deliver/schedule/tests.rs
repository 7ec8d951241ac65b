//! Short stories on a virtual clock, with real rounds.

use std::collections::VecDeque;

use super::*;
use crate::deliver::round::Round;
use crate::record::Reader;
use crate::topology::Topology;

const START_MS: i64 = 1_800_000_000_000;
const MINUTE_MS: i64 = 60_000;
const SMART_BUFFER: &str = include_str!("../../../topology/smart-buffer.yaml");

/// A record's score, and the time that its client wrote in it.
type Sent = (f64, i64);

/// Delivers one record every 10 ms.
struct World {
    scheduler: Scheduler,
    reader: Reader,
    lanes: Vec<(VecDeque<Sent>, Round)>,
    now_ms: i64,
}

impl World {
    fn new(topology: &str) -> Self {
        let topology = Topology::parse("test.yaml", topology).unwrap();
        Self {
            scheduler: Scheduler::new(topology.aging.clone()),
            reader: Reader::new(&topology.wanted_for_time()),
            lanes: topology.lanes.iter().map(|_| (VecDeque::new(), Round::new(1))).collect(),
            now_ms: START_MS,
        }
    }

    fn send(&mut self, lane: usize, count: usize, score: f64, age_ms: i64) {
        self.lanes[lane].0.extend(std::iter::repeat_n((score, self.now_ms - age_ms), count));
    }

    /// The lane and score of the record that leaves.
    fn step(&mut self) -> (usize, f64) {
        self.now_ms += 10;
        for (topic, round) in &mut self.lanes {
            while round.room() > 0
                && let Some((score, time)) = topic.pop_front()
            {
                let record = format!(r#"{{"time":{time},"logtriage":{{"source":"raw/0/0","score":{score}}}}}"#);
                round.add(0, 0, record.as_bytes(), self.now_ms);
            }
            round.close();
            round.read_times(&mut self.reader, self.now_ms);
        }
        let state = |round: &Round| if round.waiting().is_empty() { LaneState::Idle } else { LaneState::Ready };
        let views: Vec<_> = self
            .lanes
            .iter()
            .map(|(_, round)| LaneView { state: state(round), waiting: round.waiting(), most: 1 })
            .collect();
        let pick = self.scheduler.next(&views, self.now_ms).unwrap();
        let round = &mut self.lanes[pick.lane].1;
        let score = round.waiting()[0].score;
        round.take(pick.count);
        (pick.lane, score)
    }

    /// How many records each lane delivers in `steps`, while the top lane never runs dry.
    fn flood(&mut self, steps: i64, score: f64, age_ms: i64) -> Vec<i64> {
        let mut delivered = vec![0; self.lanes.len()];
        for _ in 0..steps {
            self.send(0, 1, score, age_ms);
            delivered[self.step().0] += 1;
        }
        delivered
    }
}

#[test]
fn fresh_records_leave_by_lane_and_score() {
    let mut world = World::new(SMART_BUFFER);
    for (lane, score) in [(2, 100.0), (1, 500.0), (1, 530.0), (0, 1050.0)] {
        world.send(lane, 1, score, 0);
    }
    assert_eq!([(); 4].map(|()| world.step().1), [1050.0, 530.0, 500.0, 100.0]);
}

#[test]
fn under_an_endless_flood_every_lane_is_served_once_overdue() {
    let mut world = World::new(SMART_BUFFER);
    world.send(1, 5, 500.0, 119 * MINUTE_MS);
    world.send(2, 5, 100.0, 119 * MINUTE_MS);
    assert_eq!(world.flood(MINUTE_MS / 10, 1050.0, 0)[1..], [0, 0]);
    assert_eq!(world.flood(120, 1050.0, 0)[1..], [5, 5]);
}

#[test]
fn a_boost_that_reaches_the_next_score_makes_a_lane_overdue() {
    let mut world = World::new(SMART_BUFFER);
    world.send(1, 1, 600.0, 31 * MINUTE_MS);
    assert_eq!(world.flood(100, 1050.0, 0)[1], 0);
    assert_eq!(world.flood(100, 1000.0, 0)[1], 1);
}

#[test]
fn behind_a_three_hour_backlog_the_top_lane_keeps_nine_tenths() {
    let mut world = World::new(SMART_BUFFER);
    world.send(1, 5_000, 500.0, 180 * MINUTE_MS);
    world.send(2, 5_000, 100.0, 180 * MINUTE_MS);
    let delivered = world.flood(4_000, 1000.0, 0);
    assert!((3_600..=3_602).contains(&delivered[0]), "{delivered:?}");
    assert!((delivered[1] - delivered[2]).abs() <= 1, "{delivered:?}");
}

#[test]
fn a_free_tier_fatal_among_higher_scores_leaves_with_its_round() {
    let mut world = World::new(include_str!("../../../topology/default.yaml"));
    world.send(0, 1, 80.0, 0);
    world.send(0, 5_000, 190.0, 0);
    assert_eq!((1..).find(|_| world.step().1 == 80.0), Some(1_000));
}

#[test]
fn no_timestamp_that_a_client_sends_starves_a_lane() {
    let year_ms = 365 * 24 * 60 * MINUTE_MS;
    let mut world = World::new(include_str!("../../../topology/severity.yaml"));
    world.send(1, 50_000, 0.0, year_ms);
    world.send(3, 3, 0.0, -year_ms);
    let steps = 5 * MINUTE_MS / 10 + 100;
    let delivered = world.flood(steps, 0.0, year_ms);
    assert!(delivered[0] >= steps * 9 / 10 && delivered[1] > 0, "{delivered:?}");
    assert_eq!(delivered[3], 3, "a record from the future ages from when it joined its round");
}

#[test]
fn a_higher_lane_does_not_wait_for_a_lower_one() {
    let waiting = [Entry { partition: 0, offset: 0, score: 0.0, since_ms: START_MS, line: 0..0 }];
    let next = |high, low| {
        let view = |state| LaneView { state, waiting: &waiting, most: 1 };
        Scheduler::new(Aging::default()).next(&[view(high), view(low)], START_MS).map(|pick| pick.lane)
    };
    assert_eq!(next(LaneState::Ready, LaneState::BackingOff), Some(0));
    assert_eq!(next(LaneState::Ready, LaneState::Busy), Some(0));
    assert_eq!(next(LaneState::BackingOff, LaneState::Ready), None);
    assert_eq!(next(LaneState::Idle, LaneState::Ready), Some(1));
}
