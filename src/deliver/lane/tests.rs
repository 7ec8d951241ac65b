//! A lane on a virtual clock, before a destination that answers as the test says.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::deliver::parcel::Verdict;
use crate::deliver::retries::Standing;
use crate::kafka::{Committed, Partition};
use crate::metrics::{DeliverMetrics, Registry};
use crate::topology::Topology;

const STEP: Duration = Duration::from_millis(50);

struct Rig {
    lane: LaneQueue,
    now: Instant,
    /// The partition's end, and where the consumer is.
    end: i64,
    position: i64,
    requests: usize,
    delivered: Vec<i64>,
    dead: Vec<i64>,
}

fn refused(fault: Fault) -> Verdict {
    Err(Refusal::new(fault, "no".to_owned()))
}

fn offsets(flight: &Flight) -> Vec<i64> {
    flight.attempt.parcel.entries().iter().map(|entry| entry.offset).collect()
}

/// Refuses any request that holds one of these.
fn poisoned(poison: &[i64], fault: Fault) -> impl Fn(&[i64]) -> Response {
    move |sent| Response::Whole(if sent.iter().any(|offset| poison.contains(offset)) { refused(fault) } else { Ok(()) })
}

impl Rig {
    fn new(end: i64) -> Self {
        let batching = Batching { count: 1, period: Duration::from_secs(1), max_records: 100, max_bytes: 1 << 20 };
        let (metrics, now) =
            (DeliverMetrics::new(&Registry::new(&Topology::builtin()), "g").lane("low"), Instant::now());
        let lane = LaneQueue::new(batching, metrics, now);
        let mut rig = Self { lane, now, end, position: 0, requests: 0, delivered: Vec::new(), dead: Vec::new() };
        rig.resume(Committed::default());
        rig
    }

    fn resume(&mut self, committed: Committed) {
        self.position = committed.offset;
        let partition = Partition { topic: "low".to_owned(), index: 0 };
        self.lane.resume(Some(&[Resume { partition, offset: committed.offset, committed: Some(committed) }]), self.now);
    }

    fn restart(&mut self) {
        self.resume(self.lane.partitions[&0].checkpoint());
    }

    fn send(&mut self) -> Option<Flight> {
        while self.position < self.end && self.lane.room() > 0 {
            self.lane.arrive(&Fetched { offset: self.position, value: Some(b"{}"), ..Fetched::default() }, self.now, 0);
            self.position += 1;
        }
        self.lane.finish_prefetch(true, true, self.now);
        let view = self.lane.view(true, usize::MAX, self.now);
        let pick = (view.state == LaneState::Ready).then_some(Pick { lane: 0, count: view.most, is_overdue: false })?;
        Some(self.lane.dispatch(pick, self.now))
    }

    fn land(&mut self, flight: Flight, answer: impl Fn(&[i64]) -> Response) {
        let sent = offsets(&flight);
        if let Standing::Blamed(_) = flight.attempt.standing {
            self.dead.extend(sent);
            self.lane.land(flight, Response::Whole(Ok(())), self.now);
            return;
        }
        self.requests += 1;
        let outcome = answer(&sent);
        let is_taken = |place: usize| match &outcome {
            Response::Whole(verdict) => verdict.is_ok(),
            Response::Each(verdicts) => verdicts[place].is_ok(),
        };
        self.delivered.extend((0..sent.len()).filter(|&place| is_taken(place)).map(|place| sent[place]));
        self.delivered.sort_unstable();
        self.lane.land(flight, outcome, self.now);
    }

    /// Four requests at a time.
    fn run(&mut self, seconds: u64, answer: impl Fn(&[i64]) -> Response) {
        let until = self.now + Duration::from_secs(seconds);
        while self.now < until {
            let flights: Vec<_> = (0..4).map_while(|_| self.send()).collect();
            self.now += STEP;
            flights.into_iter().for_each(|flight| self.land(flight, &answer));
        }
    }
}

#[test]
fn a_request_takes_what_waits_and_others_follow_without_waiting_for_its_answer() {
    let mut rig = Rig::new(1);
    assert_eq!(rig.send().map(|flight| offsets(&flight)), Some(vec![0]));
    rig.end = 131;
    assert_eq!([(); 3].map(|()| rig.send().map(|flight| offsets(&flight).len())), [Some(100), Some(30), None]);
    assert_eq!(rig.lane.view(true, usize::MAX, rig.now).state, LaneState::Idle);
}

#[test]
fn a_bad_record_is_blamed_only_once_a_later_one_has_been_taken() {
    let mut rig = Rig::new(100);
    rig.run(60, poisoned(&[40, 99], Fault::Content));
    assert_eq!((rig.delivered.len(), &rig.dead[..]), (98, &[40][..]));
    rig.restart();
    rig.run(60, poisoned(&[99], Fault::Content));
    assert_eq!((rig.delivered.len(), rig.dead.len()), (98, 1));
    rig.end += 1;
    rig.run(1, poisoned(&[99], Fault::Content));
    assert_eq!((rig.delivered.len(), &rig.dead[..]), (99, &[40, 99][..]));
}

#[test]
fn a_later_record_is_proof_though_the_suspect_was_sent_again_before_its_answer() {
    let (mut rig, answer) = (Rig::new(1), poisoned(&[0], Fault::Content));
    rig.run(1, &answer);
    rig.end += 1;
    let slow = rig.send().unwrap();
    rig.run(10, &answer);
    assert!(offsets(&slow) == [1] && rig.dead.is_empty());
    rig.land(slow, &answer);
    rig.run(1, &answer);
    assert_eq!(rig.dead, [0]);
}

#[test]
fn a_record_taken_before_an_outage_is_no_proof_at_its_end() {
    let mut rig = Rig::new(1);
    rig.run(1, poisoned(&[0], Fault::Server));
    rig.end += 1;
    rig.run(1, poisoned(&[0], Fault::Server));
    rig.run(300, |_| Response::Whole(refused(Fault::Server)));
    assert_eq!((&rig.delivered[..], rig.dead.len()), (&[1][..], 0));
}

#[test]
fn a_destination_that_takes_nothing_discards_nothing_is_spared_and_is_reported() {
    for fault in [Fault::Content, Fault::Server, Fault::Elsewhere] {
        let mut rig = Rig::new(3_000);
        rig.run(300, |_| Response::Whole(refused(fault)));
        assert!(rig.dead.is_empty() && rig.lane.trouble(Some(rig.now)).is_some(), "{fault:?}");
        assert!(rig.requests < if fault == Fault::Content { 12_000 } else { 1_500 }, "{fault:?}: {}", rig.requests);
        rig.run(120, |_| Response::Whole(Ok(())));
        assert!(rig.delivered == Vec::from_iter(0..3_000) && rig.lane.trouble(None).is_none(), "{fault:?}");
    }
}

#[test]
fn a_record_that_breaks_the_server_waits_alone_and_is_blamed_after_minutes() {
    let mut rig = Rig::new(0);
    for second in 1..=140 {
        rig.end += 200;
        rig.run(1, poisoned(&[7], Fault::Server));
        assert!(second < 10 || rig.delivered.len() as i64 == rig.end - 1, "{second}");
        assert!(second > 120 || rig.dead.is_empty());
    }
    assert_eq!(rig.dead, [7]);
}

#[test]
fn items_are_judged_one_by_one_and_a_rate_limit_blames_none() {
    let mut rig = Rig::new(10);
    let each = |limited: i64| {
        move |sent: &[i64]| {
            let verdict = |&offset: &i64| match offset {
                3 => refused(Fault::Content),
                _ if offset == limited => refused(Fault::Elsewhere),
                _ => Ok(()),
            };
            Response::Each(sent.iter().map(verdict).collect())
        }
    };
    rig.run(600, each(5));
    assert_eq!(rig.delivered, [0, 1, 2, 4, 6, 7, 8, 9]);
    rig.run(20, each(-1));
    assert_eq!((rig.delivered.len(), &rig.dead[..]), (9, &[3][..]));
}

#[test]
fn retry_after_is_honoured_though_another_request_succeeds() {
    let mut rig = Rig::new(300);
    let [first, second] = [(); 2].map(|()| rig.send().unwrap());
    let limited = Refusal { retry_after: Duration::from_secs(30), ..Refusal::new(Fault::Elsewhere, String::new()) };
    rig.land(first, |_| Response::Whole(Err(limited.clone())));
    rig.land(second, |_| Response::Whole(Ok(())));
    rig.run(29, |_| panic!("it was asked to wait"));
    rig.run(2, |_| Response::Whole(Ok(())));
    assert_eq!(rig.delivered.len(), 300);
}

#[test]
fn a_rebalance_waits_for_the_requests_under_way_but_not_for_ever() {
    let mut rig = Rig::new(300);
    let [answered, hanging] = [(); 2].map(|()| rig.send().unwrap());
    rig.lane.interrupt(Interruption::Revoked, rig.now);
    rig.land(answered, |_| Response::Whole(Ok(())));
    assert!(rig.send().is_none() && !rig.lane.should_resume(rig.now));
    assert!(rig.lane.should_resume(rig.now + JOIN_TIMEOUT));
    rig.restart();
    assert!(!rig.lane.land(hanging, Response::Whole(Ok(())), rig.now));
    assert_eq!(rig.lane.partitions[&0].checkpoint().offset, 100);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn through_outages_and_clean_restarts_good_records_arrive_once_and_only_bad_ones_are_blamed(
        poison in prop::collection::btree_set(0..400_i64, 0..12),
        spells in prop::collection::vec((1..4_u64, prop::option::of(prop::sample::select(vec![Fault::Server, Fault::Elsewhere])), any::<bool>()), 0..6),
    ) {
        let (mut rig, poison) = (Rig::new(400), Vec::from_iter(poison));
        for (seconds, outage, restarts) in spells {
            match outage {
                Some(fault) => rig.run(seconds, |_| Response::Whole(refused(fault))),
                None => rig.run(seconds, poisoned(&poison, Fault::Content)),
            }
            if restarts {
                rig.restart();
            }
        }
        for _ in 0..3 {
            rig.run(20, poisoned(&poison, Fault::Content));
            rig.end += 1;
        }
        rig.run(1, poisoned(&poison, Fault::Content));
        rig.dead.sort_unstable();
        prop_assert_eq!(rig.delivered, Vec::from_iter((0..rig.end).filter(|offset| !poison.contains(offset))));
        prop_assert_eq!(rig.dead, poison);
    }
}
