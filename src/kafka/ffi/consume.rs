//! Takes records by the array, from a queue of our own. On the crate's queue, that would mishandle rebalances.

use std::ffi::{CString, c_void};
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use rdkafka::bindings as rd;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;

use super::{bytes, c_text};
use crate::kafka::Partition;
use crate::kafka::context::Context;
use crate::record::HeaderBuf;

/// Serves every event that waits, and yields the errors among them. The crate's `poll` gives `None` both after a log
/// line and on an empty queue.
pub fn serve_events(consumer: &BaseConsumer<Context>) -> impl Iterator<Item = KafkaError> {
    super::renew_token(consumer.client());
    // SAFETY: the client is alive.
    let waiting = unsafe { rd::rd_kafka_outq_len(consumer.client().native_ptr()) };
    // Always once, which also shows the group that this member is alive.
    (0..waiting.max(1)).filter_map(|_| consumer.poll(Duration::ZERO)).map(|polled| polled.err().unwrap_or(STRAY_RECORD))
}

/// Above 0 while the consumer is in a KIP-848 group.
pub fn member_epoch(consumer: &BaseConsumer<Context>) -> i32 {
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

pub struct RecordQueue {
    queue: *mut rd::rd_kafka_queue_t,
    taken: Vec<Message>,
    /// Boxed, since librdkafka holds its address.
    waiter: Box<Thread>,
    /// The queue points into its client, which must outlive it.
    consumer: Arc<BaseConsumer<Context>>,
}

impl RecordQueue {
    /// The calling thread is unparked whenever the queue stops being empty.
    pub fn new(consumer: Arc<BaseConsumer<Context>>) -> Self {
        unsafe extern "C" fn wake(_: *mut rd::rd_kafka_t, waiter: *mut c_void) {
            // SAFETY: this is `waiter`, and `drop` disables the callback before it frees that.
            unsafe { &*waiter.cast::<Thread>() }.unpark();
        }
        // SAFETY: the client is alive.
        let queue = unsafe { rd::rd_kafka_queue_new(consumer.client().native_ptr()) };
        let this = Self { queue, taken: Vec::new(), waiter: Box::new(thread::current()), consumer };
        // SAFETY: the queue is alive, and `Thread` is `Sync`.
        unsafe {
            rd::rd_kafka_queue_cb_event_enable(queue, Some(wake), ptr::from_ref(&*this.waiter).cast_mut().cast())
        };
        this
    }

    /// Sends the partition's records here. Call it before the partition is assigned, or the first go astray.
    pub fn adopt(&self, partition: &Partition) {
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

    /// The partition's end as of the last fetch. It asks no broker.
    pub fn known_end(&self, partition: &Partition) -> Option<i64> {
        let topic = CString::new(partition.topic.as_str()).ok()?;
        let (client, mut low, mut high) = (self.consumer.client().native_ptr(), -1, -1);
        // SAFETY: every pointer is valid for the call.
        unsafe {
            rd::rd_kafka_get_watermark_offsets(client, topic.as_ptr(), partition.index, &raw mut low, &raw mut high)
        };
        (high >= 0).then_some(high)
    }

    /// Up to `most` messages that are already here. The consumer's position moves past all of them at once.
    pub fn take(&mut self, most: usize) -> Taken<'_> {
        self.taken.clear();
        self.taken.reserve(most);
        // SAFETY: there is room for `most` pointers, `Message` is a transparent pointer, and librdkafka hands over
        // as many messages as it says.
        unsafe {
            let count = rd::rd_kafka_consume_batch_queue(self.queue, 0, self.taken.as_mut_ptr().cast(), most);
            self.taken.set_len(count.try_into().unwrap_or(0));
        }
        Taken(&mut self.taken)
    }
}

impl Drop for RecordQueue {
    fn drop(&mut self) {
        self.taken.clear();
        // SAFETY: the queue is alive, and its messages are gone.
        unsafe {
            rd::rd_kafka_queue_cb_event_enable(self.queue, None, ptr::null_mut());
            rd::rd_kafka_queue_destroy(self.queue);
        }
    }
}

/// Frees its messages all at once. Freeing one takes atomic operations, which wait for every pending write.
pub struct Taken<'q>(&'q mut Vec<Message>);

impl Deref for Taken<'_> {
    type Target = [Message];

    fn deref(&self) -> &[Message] {
        self.0
    }
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.0.clear();
    }
}

/// A record, or an error in its place: see [`Self::error`].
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

    /// If this is `Some`, the value is the error's text.
    #[inline]
    pub(in crate::kafka) fn error(&self) -> Option<RDKafkaErrorCode> {
        (self.raw().err != NO_ERROR).then(|| self.raw().err.into())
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

    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: the message keeps its fetch buffer alive.
        unsafe { bytes(self.raw().key, self.raw().key_len) }
    }

    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: the message keeps its fetch buffer alive.
        unsafe { bytes(self.raw().payload, self.raw().len) }
    }

    #[inline]
    pub fn timestamp_ms(&self) -> Option<i64> {
        // SAFETY: the message is alive, and the second argument may be null.
        Some(unsafe { rd::rd_kafka_message_timestamp(self.raw(), ptr::null_mut()) }).filter(|&millis| millis > 0)
    }

    /// librdkafka allocates a parser even to find that there are none, so this looks at the count on the wire.
    #[inline]
    fn has_no_headers(&self) -> bool {
        let message = self.raw();
        // SAFETY: only record format 2 has a leader epoch, and there the header count directly follows the value,
        // in the buffer that a value of one byte or more points into.
        unsafe {
            message.len > 0
                && rd::rd_kafka_message_leader_epoch(message) >= 0
                && *message.payload.cast::<u8>().add(message.len) == 0
        }
    }

    /// Replaces `out` with the headers, undecoded: the crate panics on a name that is not UTF-8.
    #[inline]
    pub fn copy_headers(&self, out: &mut HeaderBuf) {
        out.clear();
        if self.has_no_headers() {
            return;
        }
        let (mut headers, mut name, mut value, mut length) = (ptr::null_mut(), ptr::null(), ptr::null(), 0);
        // SAFETY: the message owns its headers, and the pointers are read only after a call has set them.
        unsafe {
            if rd::rd_kafka_message_headers(self.0.as_ptr(), &raw mut headers) != NO_ERROR {
                return;
            }
            for index in 0.. {
                if rd::rd_kafka_header_get_all(headers, index, &raw mut name, &raw mut value, &raw mut length)
                    != NO_ERROR
                {
                    return;
                }
                out.push(c_text(name), bytes(value, length));
            }
        }
    }
}
