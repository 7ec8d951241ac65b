//! Lets fresh records of the top lane overtake a backlog.
//!
//! While the backlog is long, a second consumer reads each partition near its end. A value that holds a top-lane
//! record joins the batch, and its offset joins the partition's list, which the cursor skips when it gets there. The
//! list is committed with the records, so nothing here bears on exactly-once: the scout may miss or repeat anything.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::backlog::{Backlog, Depth};
use super::batch::Batch;
use super::cursor::{Cursor, Cursors};
use super::metadata::OffsetMetadata;
use super::outputs::OutputSet;
use super::sorter::{Now, Sorter};
use crate::kafka::{Halt, Lookahead, Partition, Start, unread_offsets};
use crate::metrics::OvertakeMetrics;

/// Twice the main consumer's, which takes about twice as long for a record.
const RECORDS_PER_TURN: usize = 512;
/// The scout goes on where it was, or starts at the cursor, if that is no further from the end than this.
const REACH: Duration = Duration::from_millis(500);
/// Otherwise it looks back this far. Both count in what the main consumer reads in that time.
const LOOKBACK: Duration = Duration::from_millis(50);
/// A scout that goes on from another replica's list knows within this time whether that was too far back.
const TAKEOVER: Duration = Duration::from_secs(2);
/// The metadata of all partitions is one record batch of `__consumer_offsets`, which takes 1 MiB by default.
const ALL_METADATA_BYTES: usize = 512 << 10;

/// What the scout may do in this turn.
pub struct Allowance<'a> {
    /// For the values that it has put into the batch.
    pub weight: usize,
    pub unwritable: &'a OutputSet,
}

/// Its pace tells the scout how far from the end it may start.
#[derive(Clone, Copy)]
pub enum MainConsumer<'a> {
    Reads(&'a Backlog),
    /// For a quota. Its pace then understates the scout's, which goes on where it was.
    Pauses(&'a Backlog),
    /// The scout begins at the cursor, and leaves it to [`Scout::review`] to find that too far.
    Blocked,
}

pub struct Scout {
    consumer: Box<dyn Lookahead>,
    metrics: OvertakeMetrics,
    /// Its own distance from the end. `None` while it is not at work.
    backlog: Option<Backlog>,
    /// Where it got to in each partition, for the next session.
    bookmarks: HashMap<Partition, i64>,
    /// When it went on from a list that it has no bookmark for, unless it has jumped since.
    took_over_at: Option<Instant>,
    max_metadata_bytes: usize,
    /// Shows which outputs a value needs.
    trial: Batch,
}

impl Scout {
    /// `partitions` counts the whole input, since one replica may inherit every list.
    pub fn new(consumer: Box<dyn Lookahead>, partitions: usize, metrics: OvertakeMetrics) -> Self {
        let max_metadata_bytes = OffsetMetadata::MAX_BYTES.min(ALL_METADATA_BYTES / partitions.max(1));
        Self {
            consumer,
            metrics,
            backlog: None,
            bookmarks: HashMap::new(),
            took_over_at: None,
            max_metadata_bytes,
            trial: Batch::default(),
        }
    }

    pub fn is_at_work(&self) -> bool {
        self.backlog.is_some()
    }

    pub fn known_end(&self, partition: &Partition) -> Option<i64> {
        self.backlog.as_ref().and_then(|_| self.consumer.known_end(partition))
    }

    /// Kafka has refused offset metadata, of which the longest had this size. A longer one than the scout would have
    /// written was stored before, and nothing can be learnt from it.
    pub fn metadata_refused(&mut self, bytes: usize) {
        if bytes <= self.max_metadata_bytes {
            self.max_metadata_bytes = bytes / 4 * 3;
        }
    }

    /// `end_of` is as the main consumer knows it.
    pub fn start(
        &mut self,
        cursors: &Cursors,
        end_of: impl Fn(&Partition) -> Option<i64>,
        main: MainConsumer<'_>,
        now: Instant,
    ) -> anyhow::Result<()> {
        let start = |cursor: &Cursor| {
            let bookmark = self.bookmarks.get(&cursor.partition).copied().filter(|&at| at > cursor.first_takeable());
            let floor = bookmark.unwrap_or(cursor.first_takeable());
            let is_far =
                |backlog| end_of(&cursor.partition).is_some_and(|end| end - floor > share(backlog, REACH, cursors));
            let start = match main {
                // The last owner's scout got at least to the end of the list. A new replica's first batches are small,
                // so its pace would put even a restart's few records out of reach.
                _ if cursor.ahead() > 0 && bookmark.is_none() => {
                    self.took_over_at = Some(now);
                    Start::At(floor)
                }
                MainConsumer::Pauses(_) if bookmark.is_some() => Start::At(floor),
                MainConsumer::Reads(backlog) | MainConsumer::Pauses(backlog) if is_far(backlog) => {
                    Start::BeforeEnd(share(backlog, LOOKBACK, cursors))
                }
                _ => Start::At(floor),
            };
            (cursor.partition.clone(), start)
        };
        let starts: Vec<_> = cursors.iter().map(start).collect();
        self.consumer.start(&starts)?;
        if self.backlog.replace(Backlog::new(now)).is_none() {
            info!("fresh records of the top lane now overtake the backlog");
        }
        self.metrics.at_work.set(1);
        Ok(())
    }

    /// Call it before the cursors are dropped.
    pub fn bookmark(&mut self, cursors: &Cursors) {
        self.bookmarks
            .extend(cursors.iter().filter_map(|cursor| Some((cursor.partition.clone(), cursor.rescout_from()?))));
    }

    pub fn stop(&mut self) -> anyhow::Result<()> {
        if self.backlog.take().is_some() {
            info!("records are routed in order again");
            self.metrics.at_work.set(0);
            self.consumer.start(&[])?;
        }
        Ok(())
    }

    /// Sorts the next values that may overtake into the batch, and tells whether it looked at any.
    pub fn read(
        &mut self,
        cursors: &mut Cursors,
        sorter: &mut Sorter,
        batch: &mut Batch,
        allowance: &Allowance<'_>,
        now: Now,
    ) -> anyhow::Result<bool> {
        let Some(backlog) = &mut self.backlog else { return Ok(false) };
        if batch.ahead_weight >= allowance.weight {
            backlog.held_up();
            return Ok(false);
        }
        let taken = self.consumer.take(RECORDS_PER_TURN, &mut |record| {
            let Some(cursor) = cursors.find(record.topic, record.partition) else { return ControlFlow::Continue(()) };
            let Some(claim) = cursor
                .scout(record.offset)
                .then(|| sorter.claim_to_overtake(&cursor.partition.topic, record, now))
                .flatten()
            else {
                return ControlFlow::Continue(());
            };
            if !allowance.unwritable.is_empty() {
                self.trial.clear();
                sorter.try_out(&cursor.partition.topic, record, now, &mut self.trial);
                if self.trial.needs_any(allowance.unwritable) {
                    return ControlFlow::Continue(());
                }
            }
            // Records that only score their way into the top lane leave the last eighth to those that are severe.
            let max_bytes = self.max_metadata_bytes - if claim.is_severe { 0 } else { self.max_metadata_bytes / 8 };
            if cursor.take_ahead(record.offset, max_bytes) {
                sorter.sort_ahead(&cursor.partition.topic, record, now, batch);
            } else {
                self.metrics.list_full.inc();
            }
            if batch.ahead_weight < allowance.weight { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        backlog.took(taken, now.steady);
        Ok(taken > 0)
    }

    /// Jumps to the end if it has fallen behind, or cannot read on. `Break` means that the session must end, because an
    /// input was made anew.
    pub fn review(&mut self, cursors: &mut Cursors, now: Instant) -> anyhow::Result<ControlFlow<()>> {
        let halts = self.consumer.halts();
        let Some(backlog) = &mut self.backlog else { return Ok(ControlFlow::Continue(())) };
        for (partition, halt) in &halts {
            match (halt, cursors.find(partition.topic.as_bytes(), partition.index)) {
                (Halt::Recreated, _) => return Ok(ControlFlow::Break(())),
                (&Halt::Truncated { end }, Some(cursor)) => cursor.forget_ahead_from(end),
                _ => {}
            }
        }
        let positions = self.consumer.positions();
        let unread = unread_offsets(&positions, |partition| self.consumer.known_end(partition));
        let is_behind = backlog.review(unread, now) == Depth::Long;
        let mut lookback = 0;
        if is_behind {
            if self.took_over_at.take().is_some_and(|time| now < time + TAKEOVER) {
                // Top-lane records are rare here, and the last owner has seen most of what is unread.
                lookback = share(backlog, LOOKBACK, cursors);
            } else {
                warn!("records arrive faster than they can be looked at, so {unread} of them cannot overtake");
                self.metrics.skipped.inc_by(unread as u64);
            }
            *backlog = Backlog::new(now);
        }
        if is_behind || !halts.is_empty() {
            let kept: HashMap<_, _> = positions.into_iter().filter(|_| !is_behind).collect();
            let start = |Cursor { partition, .. }: &Cursor| {
                (partition.clone(), kept.get(partition).map_or(Start::BeforeEnd(lookback), |&offset| Start::At(offset)))
            };
            self.consumer.start(&cursors.iter().map(start).collect::<Vec<_>>())?;
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// Each partition's part of the offsets that a consumer reads in this time.
fn share(backlog: &Backlog, time: Duration, cursors: &Cursors) -> i64 {
    backlog.offsets_in(time) / cursors.iter().len().max(1) as i64
}
