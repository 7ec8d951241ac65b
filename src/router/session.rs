//! All that has been read under one assignment since the last rewind. It is never reset, only replaced.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::batch::Batch;
use super::cursor::{Cursor, Cursors};
use super::pace::Flow;
use super::sorter::{Now, Sorter};
use crate::kafka::{GroupConsumer, Interruption, unread_offsets};

const RECORDS_PER_TURN: usize = 256;
/// More unread records than this in a partition are a backlog.
const BACKLOG_RECORDS: i64 = 1_000;
/// The other members wait this long for a last commit. After that the broker refuses it, or makes them wait for it.
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Routing,
    /// Nothing more is read, and what has been read is committed.
    Finishing {
        deadline: Option<Instant>,
    },
    /// Nothing more is committed. The cursors stay for the lag gauges until the next session begins.
    Ended,
}

pub struct Session {
    phase: Phase,
    pub cursors: Cursors,
    pub filling: Batch,
    flow: Flow,
    last_record: Instant,
}

impl Session {
    pub fn new(cursors: Cursors, mut filling: Batch, now: Instant) -> Self {
        filling.clear();
        Self { phase: Phase::Routing, cursors, filling, flow: Flow::CaughtUp, last_record: now }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// `None` is a stop. Only a rebalance has a deadline: otherwise the batch may hold the last copy of its records.
    pub fn finish(&mut self, cause: Option<Interruption>, now: Instant) {
        let limit = cause.filter(|&cause| cause != Interruption::Halted).map(|_| now + REBALANCE_TIMEOUT);
        self.phase = match self.phase {
            Phase::Routing | Phase::Finishing { deadline: None } => Phase::Finishing { deadline: limit },
            Phase::Finishing { deadline: Some(deadline) } if now < deadline => self.phase,
            Phase::Finishing { .. } | Phase::Ended => Phase::Ended,
        };
    }

    pub fn end(&mut self) {
        self.phase = Phase::Ended;
    }

    /// Sorts the next records into the batch, and tells how many there were.
    #[inline]
    pub fn read(
        &mut self,
        consumer: &mut impl GroupConsumer,
        sorter: &mut Sorter,
        full_weight: usize,
        now: Now,
    ) -> anyhow::Result<usize> {
        let now_ms = now.wall.timestamp_millis();
        let taken = consumer.take(RECORDS_PER_TURN, |record| {
            if let Some(cursor) = self.cursors.find(record.topic, record.partition)
                && cursor.advance(record.offset, record.timestamp_ms.unwrap_or(now_ms))
            {
                sorter.sort(&cursor.partition.topic, record, now, &mut self.filling);
            }
            // One value can become very many records.
            if self.filling.weight() < full_weight { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        if taken > 0 {
            self.last_record = now.steady;
        }
        let unread = |cursor: &Cursor| Some(cursor.unread(consumer.known_end(&cursor.partition)?));
        self.flow = if taken == RECORDS_PER_TURN {
            Flow::Flowing
        } else if self.cursors.last_found().and_then(unread).is_some_and(|unread| unread > BACKLOG_RECORDS) {
            Flow::Backlog { last_record: self.last_record }
        } else {
            Flow::CaughtUp
        };
        Ok(taken)
    }

    pub fn seal_at(&self) -> Option<Instant> {
        self.filling.pace.seal_at(self.flow)
    }

    /// Moves past markers, and returns the offsets that are left. A partition that is paused has none.
    pub fn catch_up(&mut self, consumer: &impl GroupConsumer) -> i64 {
        let positions = consumer.positions();
        self.cursors.catch_up(&positions);
        unread_offsets(&positions, |partition| consumer.known_end(partition))
    }

    /// Makes offsets that moved with no record, such as a start offset, due for a commit.
    pub fn commit_bare_offsets(&mut self, now: Instant) {
        if self.filling.is_empty() && self.cursors.has_unsealed() {
            self.filling.pace.due_by(now);
        }
    }
}
