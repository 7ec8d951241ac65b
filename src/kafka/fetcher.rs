//! The fetching half of a consumer: its queue, the size of its fetches, and the partitions that cannot go on.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;
use std::{mem, thread};

use anyhow::bail;
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use tracing::warn;

use super::connection::Connection;
use super::context::{Context, KafkaClient};
use super::fetch_size::{FetchSize, RESTING_BYTES, Take};
use super::ffi::{self, Fetched, Message, RecordQueue};
use super::partition::{Partition, list_at, list_of, offset_of, unread_offsets};

/// What librdkafka keeps beside each fetched record.
const RECORD_OVERHEAD_BYTES: usize = 400;
/// Fewer unfetched offsets than this may be only transaction markers.
const BEHIND_OFFSETS: i64 = 64;

/// What every consumer here must have.
pub const CONSUMER_FIXED: [(&str, &str); 5] = [
    ("isolation.level", "read_committed"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    // For a consumer this is only a floor for `fetch.max.bytes`.
    ("message.max.bytes", "16384"),
];

/// How much may be fetched ahead.
#[derive(Clone, Copy)]
pub struct Prefetch {
    pub queue_bytes: usize,
    /// The most that one zstd batch may inflate to. librdkafka has no such limit for the other codecs.
    pub max_inflated_bytes: usize,
}

impl Prefetch {
    /// librdkafka finds the size of Java's zstd batches by tripling a buffer, so only a third of this is sure to fit.
    pub const DEFAULT_MAX_INFLATED_BYTES: usize = 1536 << 20;

    pub const fn of(queue_bytes: usize) -> Self {
        Self { queue_bytes, max_inflated_bytes: Self::DEFAULT_MAX_INFLATED_BYTES }
    }
}

/// Why a partition gives no more records until it is started again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Halt {
    /// It is not known yet where to read.
    Parked,
    OutOfRange,
    /// The log was cut back to `end`, and what follows that is not what was read there before.
    Truncated {
        end: i64,
    },
    /// The topic was deleted and made anew.
    Recreated,
    /// The batch at `offset` is corrupt, or inflates past the limit. librdkafka would skip it, or retry without end.
    Unreadable {
        offset: i64,
        reason: String,
    },
}

/// What a partition gave.
pub enum Polled<'a> {
    Record(Fetched<'a>),
    /// Only under `enable.partition.eof`.
    End {
        topic: &'a [u8],
        partition: i32,
        offset: i64,
    },
}

pub struct Fetcher {
    queue: RecordQueue<Context>,
    pub consumer: Arc<BaseConsumer<Context>>,
    size: FetchSize,
    state: State,
}

#[derive(Default)]
struct State {
    /// The partitions that are being read, and where each began. That is negative if it was counted from the end.
    started: BTreeMap<Partition, i64>,
    halts: Vec<(Partition, Halt)>,
    errors: Vec<KafkaError>,
}

impl Fetcher {
    /// The calling thread is unparked when records or events arrive.
    pub fn new(
        connection: &Connection,
        prefetch: Prefetch,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> anyhow::Result<Self> {
        let Prefetch { queue_bytes, max_inflated_bytes } = prefetch;
        // Well below the queue's size, since even ordinary logs inflate several times.
        let fetch_bytes = (queue_bytes / 8).clamp(RESTING_BYTES, 16 << 20);
        let own = [
            ("queued.max.messages.kbytes", &*(queue_bytes >> 10).clamp(1, 1 << 20).to_string()),
            ("queued.min.messages", &*(queue_bytes / RECORD_OVERHEAD_BYTES).clamp(100, 1_000_000).to_string()),
            ("fetch.max.bytes", &*fetch_bytes.to_string()),
            ("max.partition.fetch.bytes", &*fetch_bytes.to_string()),
            ("receive.message.max.bytes", &*max_inflated_bytes.min(i32::MAX as usize).to_string()),
            ("fetch.queue.backoff.ms", "2"),
            // A seek or a new partition waits for the fetch that is under way.
            ("fetch.wait.max.ms", "200"),
            ("fetch.error.backoff.ms", "100"),
            // A corrupt batch would otherwise be passed on under a new checksum.
            ("check.crcs", "true"),
        ];
        // Only these debug lines tell of a topic that was made anew.
        let debug = connection.get("debug").map_or("metadata".to_owned(), |given| format!("{given},metadata"));
        let fixed = [&CONSUMER_FIXED, fixed, &[("debug", &debug)]].concat();
        let mut consumer: BaseConsumer<Context> = connection.client(&[&own, defaults].concat(), &fixed)?;
        let waiter = thread::current();
        consumer.set_nonempty_callback(move || waiter.unpark());
        let consumer = Arc::new(consumer);

        let max_bytes = connection.number("fetch.max.bytes").unwrap_or(fetch_bytes);
        let size = FetchSize::new(max_bytes, 4 * queue_bytes.max(8 * max_bytes) + (8 << 20), Instant::now());
        ffi::set_fetch_bytes(consumer.client(), size.bytes());
        Ok(Self { queue: RecordQueue::new(Arc::clone(&consumer)), consumer, size, state: State::default() })
    }

    /// Assigns the partitions, beside the others if `is_incremental`, and sends their records to this fetcher.
    pub fn assign(&self, positions: &[(Partition, Offset)], is_incremental: bool) -> KafkaResult<()> {
        let forward = || positions.iter().for_each(|(partition, _)| self.queue.forward(partition));
        let (consumer, list) = (&self.consumer, list_at(positions.iter().cloned()));
        forward();
        let assigned = if is_incremental { consumer.incremental_assign(&list) } else { consumer.assign(&list) };
        // A fetcher that was running is stopped first, which undoes its forwarding. Any answer from librdkafka's main
        // thread shows that this has happened.
        drop(consumer.assignment());
        forward();
        assigned
    }

    /// For a consumer outside any group: reads these partitions in place of any others.
    pub fn read_only(&mut self, positions: &[(Partition, Offset)]) -> KafkaResult<()> {
        self.consumer.unassign()?;
        // The answer shows that the fetchers have stopped.
        drop(self.consumer.assignment());
        mem::take(&mut self.state.started).keys().for_each(|partition| self.forget(partition));
        positions.iter().for_each(|(partition, offset)| self.start(partition, offset.to_raw().unwrap_or(-1)));
        self.assign(positions, false)
    }

    /// Notes that the partition is about to be assigned or moved to `offset`.
    pub fn start(&mut self, partition: &Partition, offset: i64) {
        self.forget(partition);
        self.state.started.insert(partition.clone(), offset);
    }

    pub fn forget(&mut self, partition: &Partition) {
        self.state.started.remove(partition);
        self.queue.discard(partition);
        if let Some(place) = self.state.halts.iter().position(|(halted, _)| halted == partition) {
            self.state.halts.swap_remove(place);
            // A pause outlasts an assignment. Only a partition that librdkafka has never heard of fails.
            let _ = self.consumer.resume(&list_of([partition]));
        }
    }

    /// Ends the reading of a partition that stays assigned.
    pub fn stop(&mut self, partition: &Partition) {
        self.halt(partition, Halt::Parked);
    }

    pub fn halt(&mut self, partition: &Partition, halt: Halt) {
        self.state.halt(&self.consumer, partition.clone(), halt);
    }

    /// Replaces the cause of a halt, once the group's offset has been put right.
    pub fn mark_out_of_range(&mut self, partition: &Partition) {
        let halts = self.state.halts.iter_mut().filter(|(halted, _)| halted == partition);
        halts.for_each(|(_, halt)| *halt = Halt::OutOfRange);
    }

    pub fn halts(&self) -> &[(Partition, Halt)] {
        &self.state.halts
    }

    /// Must be called often. Returns the errors among the events, all of which the context has logged.
    pub fn serve_events(&mut self) -> Vec<KafkaError> {
        self.state.serve_events(&self.consumer);
        mem::take(&mut self.state.errors)
    }

    /// Hands up to `most` waiting messages to `handle`, until that breaks, and tells how many there were.
    #[inline]
    pub fn take(
        &mut self,
        most: usize,
        mut handle: impl FnMut(&Polled<'_>) -> ControlFlow<()>,
    ) -> anyhow::Result<usize> {
        let messages = self.queue.peek(most);
        if messages.is_empty() {
            return Ok(0);
        }
        // The news of a topic that was made anew is queued before any of its records.
        if ffi::has_events(&self.consumer) {
            self.state.serve_events(&self.consumer);
        }
        let (mut records, mut bytes) = (0, 0);
        for message in messages {
            records += 1;
            let polled = match message.fetched() {
                Ok(record) => {
                    bytes += record.size() + RECORD_OVERHEAD_BYTES;
                    if self.state.is_halted(record.topic, record.partition) {
                        continue;
                    }
                    Polled::Record(record)
                }
                Err(Code::PartitionEOF) => {
                    Polled::End { topic: message.topic(), partition: message.partition(), offset: message.offset() }
                }
                Err(code) => {
                    self.state.fetch_failed(&self.consumer, code, message)?;
                    continue;
                }
            };
            if handle(&polled).is_break() {
                break;
            }
        }
        self.queue.consume(records);
        self.resize(Take { records, bytes, records_left: self.queue.len() });
        Ok(records)
    }

    /// [`Self::take`] for a consumer that is not told of ends.
    #[inline]
    pub fn take_records(
        &mut self,
        most: usize,
        mut handle: impl FnMut(&Fetched<'_>) -> ControlFlow<()>,
    ) -> anyhow::Result<usize> {
        self.take(most, |polled| match polled {
            Polled::Record(record) => handle(record),
            Polled::End { .. } => ControlFlow::Continue(()),
        })
    }

    fn resize(&mut self, take: Take) {
        let before = self.size.bytes();
        self.size.observe(take, Instant::now(), || {
            let positions = self.state.positions(&self.consumer);
            let unread = unread_offsets(&positions, |partition| ffi::known_end(&self.consumer, partition));
            unread - take.records_left as i64 > BEHIND_OFFSETS
        });
        if self.size.bytes() != before {
            ffi::set_fetch_bytes(self.consumer.client(), self.size.bytes());
        }
    }

    /// Unlike the last record's offset, these move past transaction markers and aborted records.
    pub fn positions(&self) -> Vec<(Partition, i64)> {
        let handed_on = |(partition, position): (Partition, i64)| match self.queue.first_peeked(&partition) {
            Some(message) => Some((partition, message.fetched().ok()?.offset)),
            None => Some((partition, position)),
        };
        self.state.positions(&self.consumer).into_iter().filter_map(handed_on).collect()
    }

    /// The partition's end as of the last fetch. It asks no broker.
    pub fn known_end(&self, partition: &Partition) -> Option<i64> {
        ffi::known_end(&self.consumer, partition)
    }
}

impl State {
    fn serve_events(&mut self, consumer: &BaseConsumer<Context>) {
        consumer.renew_token();
        self.errors.extend(ffi::serve_events(consumer));
        let recreated = mem::take(&mut consumer.context().inbox().recreated_topics);
        let affected = recreated.iter().flat_map(|topic| self.started.keys().filter(move |each| each.topic == *topic));
        for partition in affected.cloned().collect::<Vec<_>>() {
            self.halt(consumer, partition, Halt::Recreated);
        }
    }

    #[inline]
    fn is_halted(&self, topic: &[u8], index: i32) -> bool {
        self.halts.iter().any(|(partition, _)| partition.is(topic, index))
    }

    /// The first cause stands, unless the topic has been made anew since.
    fn halt(&mut self, consumer: &BaseConsumer<Context>, partition: Partition, halt: Halt) {
        match self.halts.iter_mut().find(|(halted, _)| *halted == partition) {
            Some((_, first)) if halt == Halt::Recreated => *first = halt,
            None if self.started.contains_key(&partition) => {
                let _ = consumer.pause(&list_of([&partition]));
                self.halts.push((partition, halt));
            }
            _ => {}
        }
    }

    #[cold]
    fn fetch_failed(&mut self, consumer: &BaseConsumer<Context>, code: Code, error: &Message) -> anyhow::Result<()> {
        let partition =
            Partition { topic: String::from_utf8_lossy(error.topic()).into_owned(), index: error.partition() };
        let reason = crate::terminal::excerpt(error.payload().unwrap_or_default(), 300);
        let halt = match code {
            Code::AutoOffsetReset => truncated_to(&reason).map_or(Halt::OutOfRange, |end| Halt::Truncated { end }),
            Code::BadCompression | Code::BadMessage | Code::NotImplemented | Code::CriticalSystemResource => {
                let start = self.started.get(&partition).copied().unwrap_or_default();
                let is_zstd = code == Code::BadCompression && reason.contains("codec 0x4");
                let hint = if is_zstd { "; it may inflate to more than a third of --max-inflated" } else { "" };
                Halt::Unreadable { offset: error.offset().max(start), reason: reason + hint }
            }
            // librdkafka reports a denied read once, and then retries in silence.
            Code::TopicAuthorizationFailed => {
                bail!("cannot read {partition}: {reason}; grant this principal Read on the topic")
            }
            _ => {
                warn!("cannot read {partition} for now: {reason}");
                return Ok(());
            }
        };
        self.halt(consumer, partition, halt);
        Ok(())
    }

    /// A halted partition's position may be past records that were not handed on.
    fn positions(&self, consumer: &BaseConsumer<Context>) -> Vec<(Partition, i64)> {
        let running = || {
            self.started.iter().filter(|(partition, _)| !self.is_halted(partition.topic.as_bytes(), partition.index))
        };
        let list = ffi::positions(consumer, list_of(running().map(|(partition, _)| partition)));
        let position = |((partition, start), element): ((&Partition, &i64), _)| {
            (partition.clone(), offset_of(&element).unwrap_or(*start))
        };
        running().zip(list.elements()).map(position).filter(|&(_, position)| position >= 0).collect()
    }
}

/// librdkafka gives a truncated log the same code as an offset out of range, and its new end only in the text.
fn truncated_to(reason: &str) -> Option<i64> {
    let (_, rest) = reason.split_once("log truncation detected")?.1.split_once("broker end offset is ")?;
    rest.split(' ').next()?.parse().ok()
}
