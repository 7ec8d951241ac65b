//! What goes next. Pure: it sees the lanes' rounds and the time, and touches nothing.

use std::time::Duration;

use super::parcel::Entry;
use crate::topology::Aging;

/// When a lane becomes overdue in a topology with no aging steps.
const DEFAULT_OVERDUE_AGE: Duration = Duration::from_secs(5 * 60);
/// Records. More would let overdue lanes save up for a long run.
const MAX_CREDIT: f64 = 1_000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaneState {
    /// Empty, gathering a batch, or only waiting for answers. It holds up no other lane.
    Idle,
    Ready,
    /// Waiting for capacity, or about to have records. Lower lanes get only their share.
    Busy,
    /// Waiting to retry. Lower lanes wait too, unless they are overdue.
    BackingOff,
}

pub struct LaneView<'a> {
    pub state: LaneState,
    /// What is left of the round, in the order in which it leaves.
    pub waiting: &'a [Entry],
    /// The most that may go in one delivery.
    pub most: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pick {
    pub lane: usize,
    pub count: usize,
    pub is_overdue: bool,
}

pub struct Scheduler {
    aging: Aging,
    /// How many records overdue lanes have earned.
    credit: f64,
    last_overdue_lane: usize,
}

impl Scheduler {
    pub fn new(aging: Aging) -> Self {
        Self { aging, credit: 0.0, last_overdue_lane: 0 }
    }

    pub fn next(&mut self, lanes: &[LaneView<'_>], now_ms: i64) -> Option<Pick> {
        let top = lanes.iter().position(|lane| lane.state != LaneState::Idle)?;
        let top_state = lanes[top].state;
        if top_state == LaneState::Busy && self.credit < 1.0 {
            return None;
        }
        let rival_score = lanes[top].waiting.first().map_or(f64::INFINITY, |record| record.score);
        let is_overdue =
            |lane: &LaneView<'_>| lane.waiting.iter().any(|record| self.is_overdue(record, rival_score, now_ms));
        let overdue: Vec<_> = (top + 1..lanes.len()).filter(|&lane| is_overdue(&lanes[lane])).collect();
        let pick = |lane: usize, most: usize, is_overdue| {
            Some(Pick { lane, count: lanes[lane].waiting.len().min(lanes[lane].most).min(most), is_overdue })
        };

        let ready = overdue.iter().copied().filter(|&lane| lanes[lane].state == LaneState::Ready);
        let in_turn = ready.min_by_key(|&lane| (lane <= self.last_overdue_lane, lane));
        if let Some(lane) = in_turn.filter(|_| self.credit >= 1.0 || top_state == LaneState::BackingOff) {
            let earned = if top_state == LaneState::BackingOff { usize::MAX } else { self.credit as usize };
            let pick = pick(lane, earned, true)?;
            (self.credit, self.last_overdue_lane) = ((self.credit - pick.count as f64).max(0.0), lane);
            return Some(pick);
        }
        let pick = pick(top, usize::MAX, false).filter(|_| top_state == LaneState::Ready)?;
        let share = self.aging.overdue_share;
        let earned = self.credit + pick.count as f64 * share / (1.0 - share);
        self.credit = if overdue.is_empty() { 0.0 } else { earned.min(MAX_CREDIT) };
        Some(pick)
    }

    fn is_overdue(&self, record: &Entry, rival_score: f64, now_ms: i64) -> bool {
        let age = Duration::from_millis((now_ms - record.since_ms).max(0) as u64);
        let boost = self.aging.boost(age);
        age > self.aging.steps.last().map_or(DEFAULT_OVERDUE_AGE, |step| step.after)
            || (boost > 0.0 && record.score + boost >= rival_score)
    }
}

#[cfg(test)]
mod tests;
