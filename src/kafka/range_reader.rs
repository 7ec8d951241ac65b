//! Reads ranges of partitions as `read_committed`, outside any group.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::bail;
use rdkafka::Offset;

use super::connection::Connection;
use super::fetcher::{CONSUMER_FIXED, Fetcher, Halt, Polled, Prefetch};
use super::ffi::Fetched;
use super::offsets::watermarks;
use super::partition::Partition;

/// Longer than a crashed replica's transaction can hold a reader up.
const TIMEOUT: Duration = Duration::from_secs(90);
const PREFETCH: Prefetch = Prefetch::of(8 << 20);

pub struct RangeReader {
    connection: Connection,
    /// librdkafka assigns nothing without a group's name. The group is never joined or changed.
    group: String,
    timeout: Duration,
    /// Kept from one read to the next.
    fetcher: Cell<Option<Fetcher>>,
}

impl RangeReader {
    pub fn new(connection: &Connection, group: &str) -> Self {
        Self { connection: connection.clone(), group: group.to_owned(), timeout: TIMEOUT, fetcher: Cell::new(None) }
    }

    /// For ranges that never end.
    pub fn without_deadline(self) -> Self {
        Self { timeout: Duration::MAX, ..self }
    }

    /// Each partition's end, open transactions included.
    pub fn uncommitted_ends(&self, partitions: &[Partition]) -> anyhow::Result<Vec<i64>> {
        let consumer =
            self.connection.client(&[], &[&CONSUMER_FIXED[..], &[("isolation.level", "read_uncommitted")]].concat())?;
        Ok(watermarks(&consumer, partitions, Offset::End, TIMEOUT)?)
    }

    /// Visits each record, with the index of its range. `Break` ends that range. Records that retention removes
    /// meanwhile are passed over.
    pub fn read(
        &self,
        ranges: &[(Partition, Range<i64>)],
        mut visit: impl FnMut(usize, &Fetched<'_>) -> ControlFlow<()>,
    ) -> anyhow::Result<()> {
        let mut fetcher = self.start(ranges)?;
        let mut open: HashMap<_, _> = (ranges.iter().enumerate())
            .filter(|(_, (_, range))| !range.is_empty())
            .map(|(index, (partition, _))| ((partition.topic.as_bytes(), partition.index), index))
            .collect();
        let mut last_progress = Instant::now();
        while let Some(&waiting) = open.values().next() {
            fetcher.serve_events();
            let mut finished = Vec::new();
            let taken = fetcher.take(512, |polled| {
                let (topic, partition, offset, record) = match polled {
                    Polled::Record(record) => (record.topic, record.partition, record.offset, Some(record)),
                    &Polled::End { topic, partition, offset } => (topic, partition, offset, None),
                };
                let Some(index) = open.get(&(topic, partition)).copied() else { return ControlFlow::Continue(()) };
                let (partition, range) = &ranges[index];
                let is_last = |record: &Fetched<'_>| visit(index, record).is_break() || offset + 1 == range.end;
                if offset >= range.end || record.is_some_and(is_last) {
                    open.remove(&(partition.topic.as_bytes(), partition.index));
                    finished.push(partition);
                }
                ControlFlow::Continue(())
            })?;
            for (partition, halt) in fetcher.halts() {
                if let Halt::Unreadable { offset, reason } = halt
                    && let Some(&index) = open.get(&(partition.topic.as_bytes(), partition.index))
                {
                    anyhow::ensure!(
                        *offset >= ranges[index].1.end,
                        "cannot read {partition} at offset {offset}: {reason}"
                    );
                    open.remove(&(ranges[index].0.topic.as_bytes(), partition.index));
                }
            }
            finished.into_iter().for_each(|partition| fetcher.stop(partition));
            if taken > 0 {
                last_progress = Instant::now();
            } else if last_progress.elapsed() > self.timeout {
                bail!(
                    "{} gave nothing for {TIMEOUT:?}; a broker is down, or a transaction is still open",
                    ranges[waiting].0
                );
            } else {
                thread::park_timeout(Duration::from_millis(100));
            }
        }
        fetcher.read_only(&[])?;
        self.fetcher.set(Some(fetcher));
        Ok(())
    }

    /// Visits each record, until that fails.
    pub fn try_read(
        &self,
        ranges: &[(Partition, Range<i64>)],
        mut visit: impl FnMut(usize, &Fetched<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut visited = Ok(());
        self.read(ranges, |index, record| {
            if visited.is_ok() {
                visited = visit(index, record);
            }
            if visited.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        visited
    }

    fn start(&self, ranges: &[(Partition, Range<i64>)]) -> anyhow::Result<Fetcher> {
        let fixed =
            [("group.id", self.group.as_str()), ("enable.partition.eof", "true"), ("auto.offset.reset", "earliest")];
        // The end of a range shows only in a fetch that finds nothing.
        let connect = || Fetcher::new(&self.connection, PREFETCH, &[("fetch.wait.max.ms", "20")], &fixed);
        let mut fetcher = self.fetcher.take().map_or_else(connect, Ok)?;
        let starts = ranges.iter().filter(|(_, range)| !range.is_empty());
        let starts = starts.map(|(partition, range)| (partition.clone(), Offset::Offset(range.start)));
        fetcher.read_only(&starts.collect::<Vec<_>>())?;
        Ok(fetcher)
    }
}
