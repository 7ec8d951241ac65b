//! Counts that are staged with a batch, and published only once it has committed.

use crate::record::dead_letter::DeadReason;

#[derive(Clone, Default)]
pub struct LaneTally {
    pub bytes: u64,
    /// Records that its limit sent to a lower lane, and that its sample left out.
    pub limited: u64,
    pub sampled_out: u64,
    /// The Kafka timestamp of each record.
    pub arrivals_ms: Vec<i64>,
}

/// Its lists grow to fit the topology.
#[derive(Default)]
pub struct Tally {
    pub(super) lanes: Vec<LaneTally>,
    pub(super) copies: Vec<u64>,
    /// By rule and outcome.
    pub(super) cases: Vec<Vec<u64>>,
    /// The Kafka timestamps of the top lane's records that have overtaken.
    pub(super) overtaken_ms: Vec<i64>,
    /// Whether the other records come from a backlog, so that their delay is not the top lane's own.
    pub is_backlog: bool,
    pub unknown_severity: u64,
    pub wrapped: u64,
    pub truncated: u64,
    pub dead: [u64; DeadReason::OF_THE_ROUTER.len()],
}

impl Tally {
    pub fn clear(&mut self) {
        for lane in &mut self.lanes {
            (lane.bytes, lane.limited, lane.sampled_out) = (0, 0, 0);
            lane.arrivals_ms.clear();
        }
        self.cases.iter_mut().for_each(|outcomes| outcomes.fill(0));
        (self.unknown_severity, self.wrapped, self.truncated) = (0, 0, 0);
        self.dead.fill(0);
        self.copies.fill(0);
        self.overtaken_ms.clear();
    }

    pub fn arrivals_ms(&self, lane: usize) -> &[i64] {
        self.lanes.get(lane).map_or(&[], |lane| &lane.arrivals_ms)
    }

    /// The lane's records after the first `held` have overtaken.
    pub fn count_overtaken(&mut self, lane: usize, held: usize) {
        self.overtaken_ms.extend(&grown_to(&mut self.lanes, lane).arrivals_ms[held..]);
    }

    /// How many input records there are.
    pub fn records(&self) -> u64 {
        let routed: u64 = self.lanes.iter().map(|lane| lane.arrivals_ms.len() as u64 + lane.sampled_out).sum();
        routed + self.dead.iter().sum::<u64>() - self.dead[DeadReason::Truncated as usize]
    }

    #[inline]
    pub fn lane(&mut self, lane: usize) -> &mut LaneTally {
        grown_to(&mut self.lanes, lane)
    }

    #[inline]
    pub fn count_cases(&mut self, outcomes: &[usize]) {
        for (rule, &outcome) in outcomes.iter().enumerate() {
            *grown_to(grown_to(&mut self.cases, rule), outcome) += 1;
        }
    }

    pub fn count_copy(&mut self, copy: usize) {
        *grown_to(&mut self.copies, copy) += 1;
    }

    /// Returns how many records the lane has now.
    #[inline]
    pub fn count_routed(&mut self, lane: usize, bytes: usize, arrival_ms: i64) -> u64 {
        let lane = self.lane(lane);
        lane.bytes += bytes as u64;
        lane.arrivals_ms.push(arrival_ms);
        lane.arrivals_ms.len() as u64
    }
}

#[inline]
fn grown_to<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if index >= list.len() {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}
