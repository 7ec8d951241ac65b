//! Takes records by the array, from a queue of our own. On the crate's queue, that would mishandle rebalances.

use std::ffi::{CString, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use chrono::DateTime;
use rdkafka::TopicPartitionList;
use rdkafka::bindings as rd;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;

use super::internals::wire_headers;
use super::{bytes, c_text};
use crate::kafka::partition::Partition;
use crate::record::{Headers, Record};

fn waiting_events(consumer: &BaseConsumer<impl ConsumerContext>) -> i32 {
    // SAFETY: the client is alive.
    unsafe { rd::rd_kafka_outq_len(consumer.client().native_ptr()) }
}

pub fn has_events(consumer: &BaseConsumer<impl ConsumerContext>) -> bool {
    waiting_events(consumer) > 0
}

/// Serves every event that waits, and yields the errors among them. The crate's `poll` gives `None` both after a log
/// line and on an empty queue.
pub fn serve_events(consumer: &BaseConsumer<impl ConsumerContext>) -> impl Iterator<Item = KafkaError> {
    // Always once, which also shows the group that this member is alive.
    let polls = (0..waiting_events(consumer).max(1)).filter_map(|_| consumer.poll(Duration::ZERO));
    polls.map(|polled| polled.err().unwrap_or(STRAY_RECORD))
}

/// Fills in the consumer's positions. The crate's call first waits for librdkafka's main thread.
pub fn positions(consumer: &BaseConsumer<impl ConsumerContext>, list: TopicPartitionList) -> TopicPartitionList {
    // SAFETY: the client and the list are alive.
    unsafe { rd::rd_kafka_position(consumer.client().native_ptr(), list.ptr()) };
    list
}

/// The partition's end as of the last fetch. It asks no broker.
pub fn known_end(consumer: &BaseConsumer<impl ConsumerContext>, partition: &Partition) -> Option<i64> {
    let topic = CString::new(partition.topic.as_str()).ok()?;
    let (client, mut low, mut high) = (consumer.client().native_ptr(), -1, -1);
    // SAFETY: every pointer is valid for the call.
    unsafe { rd::rd_kafka_get_watermark_offsets(client, topic.as_ptr(), partition.index, &raw mut low, &raw mut high) };
    (high >= 0).then_some(high)
}

/// Above 0 while the consumer is in a KIP-848 group.
pub fn member_epoch(consumer: &BaseConsumer<impl ConsumerContext>) -> i32 {
    // SAFETY: the client is alive, and the metadata is ours to read and destroy.
    unsafe {
        let Some(metadata) = NonNull::new(rd::rd_kafka_consumer_group_metadata(consumer.client().native_ptr())) else {
            return 0;
        };
        let epoch = rd::rd_kafka_consumer_group_metadata_generation_id(metadata.as_ptr());
        rd::rd_kafka_consumer_group_metadata_destroy(metadata.as_ptr());
        epoch
    }
}

/// Stands for a record that reached the crate's queue, where it would be lost.
const STRAY_RECORD: KafkaError = KafkaError::MessageConsumptionFatal(RDKafkaErrorCode::Fatal);

pub struct RecordQueue<C: ConsumerContext> {
    queue: *mut rd::rd_kafka_queue_t,
    peeked: Vec<Message>,
    /// Boxed, since librdkafka holds its address.
    waiter: Box<Thread>,
    /// The queue points into its client, which must outlive it.
    consumer: Arc<BaseConsumer<C>>,
}

impl<C: ConsumerContext> RecordQueue<C> {
    /// The calling thread is unparked whenever the queue stops being empty.
    pub fn new(consumer: Arc<BaseConsumer<C>>) -> Self {
        unsafe extern "C" fn wake(_: *mut rd::rd_kafka_t, waiter: *mut c_void) {
            // SAFETY: this is `waiter`, and `drop` disables the callback before it frees that.
            unsafe { &*waiter.cast::<Thread>() }.unpark();
        }
        // SAFETY: the client is alive.
        let queue = unsafe { rd::rd_kafka_queue_new(consumer.client().native_ptr()) };
        let this = Self { queue, peeked: Vec::new(), waiter: Box::new(thread::current()), consumer };
        // SAFETY: the queue is alive, and `Thread` is `Sync`.
        unsafe {
            rd::rd_kafka_queue_cb_event_enable(queue, Some(wake), ptr::from_ref(&*this.waiter).cast_mut().cast())
        };
        this
    }

    /// Sends the partition's records here. Call it before the partition is assigned, or the first go astray.
    pub fn forward(&self, partition: &Partition) {
        let topic = CString::new(partition.topic.as_str()).unwrap_or_default();
        // SAFETY: the client and the queue are alive. Dropping our reference leaves the forwarding in place.
        unsafe {
            let own =
                rd::rd_kafka_queue_get_partition(self.consumer.client().native_ptr(), topic.as_ptr(), partition.index);
            if !own.is_null() {
                rd::rd_kafka_queue_forward(own, self.queue);
                rd::rd_kafka_queue_destroy(own);
            }
        }
    }

    pub fn len(&self) -> usize {
        // SAFETY: the queue is alive.
        self.peeked.len() + unsafe { rd::rd_kafka_queue_length(self.queue) }
    }

    /// Up to `most` messages that are already here. The consumer's position moves past all of them at once, but they
    /// come again until they are consumed.
    pub fn peek(&mut self, most: usize) -> &[Message] {
        if self.peeked.is_empty() {
            self.peeked.reserve(most);
            // SAFETY: there is room for `most` pointers, `Message` is a transparent pointer, and librdkafka hands over
            // as many messages as it says.
            unsafe {
                let count = rd::rd_kafka_consume_batch_queue(self.queue, 0, self.peeked.as_mut_ptr().cast(), most);
                self.peeked.set_len(count.try_into().unwrap_or(0));
            }
        }
        &self.peeked[..most.min(self.peeked.len())]
    }

    /// Frees the first messages all at once. Freeing one takes atomic operations, which wait for every pending write.
    pub fn consume(&mut self, count: usize) {
        self.peeked.drain(..count);
    }

    pub fn first_peeked(&self, partition: &Partition) -> Option<&Message> {
        self.peeked.iter().find(|message| partition.is(message.topic(), message.partition()))
    }

    /// Drops the partition's peeked messages, which a seek does not reach.
    pub fn discard(&mut self, partition: &Partition) {
        self.peeked.retain(|message| !partition.is(message.topic(), message.partition()));
    }
}

impl<C: ConsumerContext> Drop for RecordQueue<C> {
    fn drop(&mut self) {
        self.peeked.clear();
        // SAFETY: the queue is alive, and its messages are gone.
        unsafe {
            rd::rd_kafka_queue_cb_event_enable(self.queue, None, ptr::null_mut());
            rd::rd_kafka_queue_destroy(self.queue);
        }
    }
}

/// A record as Kafka gave it.
#[derive(Clone, Copy, Default)]
pub struct Fetched<'a> {
    pub topic: &'a [u8],
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

impl Fetched<'_> {
    #[inline]
    pub fn size(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len) + self.headers.packed().len()
    }
}

/// A record, or an error in its place: see [`Self::fetched`].
#[repr(transparent)]
pub struct Message(NonNull<rd::rd_kafka_message_t>);

impl Drop for Message {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: we own the message.
        unsafe { rd::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

impl Message {
    #[inline]
    fn raw(&self) -> &rd::rd_kafka_message_t {
        // SAFETY: we own the message.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn fetched(&self) -> Result<Fetched<'_>, RDKafkaErrorCode> {
        let raw = self.raw();
        if raw.err != NO_ERROR {
            return Err(raw.err.into());
        }
        // SAFETY: it is a record, which keeps its fetch buffer alive. The timestamp's type need not be asked for.
        let (key, headers, timestamp_ms) = unsafe {
            let message = self.0.as_ptr();
            (
                bytes(raw.key, raw.key_len),
                wire_headers(message),
                rd::rd_kafka_message_timestamp(message, ptr::null_mut()),
            )
        };
        Ok(Fetched {
            topic: self.topic(),
            partition: raw.partition,
            offset: raw.offset,
            timestamp_ms: (timestamp_ms > 0).then_some(timestamp_ms),
            key,
            value: self.payload(),
            headers: Headers::from_wire(headers),
        })
    }

    #[inline]
    pub fn topic(&self) -> &[u8] {
        // SAFETY: the message keeps its topic alive.
        NonNull::new(self.raw().rkt).map_or(&[], |topic| unsafe { c_text(rd::rd_kafka_topic_name(topic.as_ptr())) })
    }

    #[inline]
    pub fn partition(&self) -> i32 {
        self.raw().partition
    }

    #[inline]
    pub fn offset(&self) -> i64 {
        self.raw().offset
    }

    /// A record's value, or an error's text.
    #[inline]
    pub fn payload(&self) -> Option<&[u8]> {
        // SAFETY: the message keeps it alive.
        unsafe { bytes(self.raw().payload, self.raw().len) }
    }
}

impl<'a> Fetched<'a> {
    pub fn record(&self) -> Record<'a> {
        let timestamp = self.timestamp_ms.and_then(DateTime::from_timestamp_millis);
        Record { value: self.value, headers: self.headers, timestamp }
    }
}
