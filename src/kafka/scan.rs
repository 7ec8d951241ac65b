//! Reads ranges of partitions as `read_committed`, outside any group.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::bail;
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::context::Context;
use super::fetch::{CONSUMER_FIXED, fetch_error};
use super::ffi::{Message, RecordQueue, serve_events};
use super::partition::list_at;
use super::{Connection, Partition, Prefetch, cluster};

/// Longer than a crashed replica's transaction can hold a reader up.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Scanner {
    connection: Connection,
    /// librdkafka assigns nothing without a group's name. The group is never joined or changed.
    group: String,
    patience: Duration,
}

impl Scanner {
    pub fn new(connection: &Connection, group: &str) -> Self {
        Self { connection: connection.clone(), group: group.to_owned(), patience: PATIENCE }
    }

    /// For ranges that never end.
    pub fn without_deadline(self) -> Self {
        Self { patience: Duration::MAX, ..self }
    }

    /// Each partition's end, open transactions included.
    pub fn uncommitted_ends(&self, partitions: &[Partition]) -> anyhow::Result<Vec<i64>> {
        let consumer =
            self.connection.client(&[], &[&CONSUMER_FIXED[..], &[("isolation.level", "read_uncommitted")]].concat())?;
        Ok(cluster::edge(&consumer, partitions, Offset::End, PATIENCE)?)
    }

    /// Visits each record, with the index of its range. `Break` ends that range. Records that retention removes
    /// meanwhile are passed over.
    pub fn scan(
        &self,
        ranges: &[(Partition, Range<i64>)],
        mut visit: impl FnMut(usize, &Message) -> ControlFlow<()>,
    ) -> anyhow::Result<()> {
        let (consumer, mut queue) = self.start(ranges)?;
        let mut open: HashMap<_, _> = (ranges.iter().enumerate())
            .filter(|(_, (_, range))| !range.is_empty())
            .map(|(index, (partition, _))| ((partition.topic.as_bytes(), partition.index), index))
            .collect();
        let mut last_progress = Instant::now();
        while let Some(&waiting) = open.values().next() {
            serve_events(&consumer).for_each(drop);
            let messages = queue.take(512);
            if messages.is_empty() {
                if last_progress.elapsed() > self.patience {
                    bail!(
                        "{} gave nothing for {PATIENCE:?}; a broker is down, or a transaction is still open",
                        ranges[waiting].0
                    );
                }
                thread::park_timeout(Duration::from_millis(100));
                continue;
            }
            for message in messages.iter() {
                let Some(index) = open.get(&(message.topic(), message.partition())).copied() else { continue };
                let (partition, range) = &ranges[index];
                let finished = match message.error() {
                    None => message.offset() >= range.end || visit(index, message).is_break(),
                    Some(Code::PartitionEOF) => message.offset() >= range.end,
                    Some(code) => fetch_error(code, message).map(|()| false)?,
                };
                if finished {
                    open.remove(&(partition.topic.as_bytes(), partition.index));
                    consumer.pause(&super::partition::list_of([partition]))?;
                }
            }
            last_progress = Instant::now();
        }
        Ok(())
    }

    fn start(&self, ranges: &[(Partition, Range<i64>)]) -> anyhow::Result<(Arc<BaseConsumer<Context>>, RecordQueue)> {
        let prefetch = Prefetch { queue_bytes: 8 << 20 }.properties();
        let defaults: Vec<_> = prefetch.iter().map(|(name, value)| (*name, value.as_str())).collect();
        let own =
            [("group.id", self.group.as_str()), ("enable.partition.eof", "true"), ("auto.offset.reset", "earliest")];
        let consumer: Arc<BaseConsumer<Context>> =
            Arc::new(self.connection.client(&defaults, &[&CONSUMER_FIXED[..], &own].concat())?);
        let queue = RecordQueue::new(Arc::clone(&consumer));
        consumer.assign(&list_at(ranges.iter().filter(|(_, range)| !range.is_empty()).map(|(partition, range)| {
            queue.adopt(partition);
            (partition, Offset::Offset(range.start))
        })))?;
        Ok((consumer, queue))
    }
}
