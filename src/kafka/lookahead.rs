//! A consumer outside any group, for partitions that a member of one is reading further back.

use std::ops::ControlFlow;

use rdkafka::Offset;

use super::connection::Connection;
use super::fetcher::{Fetcher, Halt, Prefetch};
use super::ffi::Fetched;
use super::partition::Partition;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    At(i64),
    /// This many offsets before wherever the end is by then.
    BeforeEnd(i64),
}

pub trait Lookahead {
    /// Reads these partitions in place of any others.
    fn start(&mut self, starts: &[(Partition, Start)]) -> anyhow::Result<()>;

    /// Hands up to `most` waiting records to `handle`, until that breaks, and tells how many messages there were.
    fn take(&mut self, most: usize, handle: &mut dyn FnMut(&Fetched<'_>) -> ControlFlow<()>) -> anyhow::Result<usize>;

    /// Of the partitions whose position is known, and that have not halted.
    fn positions(&self) -> Vec<(Partition, i64)>;

    fn known_end(&self, partition: &Partition) -> Option<i64>;

    /// Call it often, since it also serves events.
    fn halts(&mut self) -> Vec<(Partition, Halt)>;
}

/// It makes its client when it is first started.
pub struct LookaheadConsumer {
    connection: Connection,
    /// librdkafka assigns nothing without a group's name. The group is never joined or changed.
    group: String,
    prefetch: Prefetch,
    fetcher: Option<Fetcher>,
}

impl LookaheadConsumer {
    pub fn new(connection: &Connection, group: &str, prefetch: Prefetch) -> Self {
        Self { connection: connection.clone(), group: group.to_owned(), prefetch, fetcher: None }
    }

    fn connect(&self) -> anyhow::Result<Fetcher> {
        // It is there to be prompt, whatever the operator has set for the main consumer. A fetch for each write would
        // slow the drain, though.
        let fixed = [
            ("group.id", self.group.as_str()),
            ("fetch.wait.max.ms", "20"),
            ("fetch.min.bytes", "16384"),
            ("fetch.queue.backoff.ms", "2"),
        ];
        Fetcher::new(&self.connection, self.prefetch, &[], &fixed)
    }
}

impl Lookahead for LookaheadConsumer {
    fn start(&mut self, starts: &[(Partition, Start)]) -> anyhow::Result<()> {
        let fetcher = match &mut self.fetcher {
            Some(fetcher) => fetcher,
            None => self.fetcher.insert(self.connect()?),
        };
        let offset = |(partition, start): &(Partition, Start)| match *start {
            Start::At(offset) => (partition.clone(), Offset::Offset(offset)),
            Start::BeforeEnd(0) => (partition.clone(), Offset::End),
            Start::BeforeEnd(offsets) => (partition.clone(), Offset::OffsetTail(offsets)),
        };
        Ok(fetcher.read_only(&starts.iter().map(offset).collect::<Vec<_>>())?)
    }

    fn take(&mut self, most: usize, handle: &mut dyn FnMut(&Fetched<'_>) -> ControlFlow<()>) -> anyhow::Result<usize> {
        self.fetcher.as_mut().map_or(Ok(0), |fetcher| fetcher.take_records(most, handle))
    }

    fn positions(&self) -> Vec<(Partition, i64)> {
        self.fetcher.as_ref().map_or_default(Fetcher::positions)
    }

    fn known_end(&self, partition: &Partition) -> Option<i64> {
        self.fetcher.as_ref()?.known_end(partition)
    }

    fn halts(&mut self) -> Vec<(Partition, Halt)> {
        let Some(fetcher) = &mut self.fetcher else { return Vec::new() };
        // The member meets the same errors, and acts on them.
        fetcher.serve_events();
        fetcher.halts().to_vec()
    }
}
