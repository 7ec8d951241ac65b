//! Produces records by the array, on cached topic handles, without copying their values.

use std::ffi::{CString, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rdkafka::IntoOpaque;
use rdkafka::bindings::rd_kafka_vtype_t as Argument;
use rdkafka::bindings::{self as rd, rd_kafka_message_t};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{BaseProducer, Producer, ProducerContext};
use rdkafka::types::RDKafkaRespErr::{self, RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR};

use super::internals::report_throttling;
use crate::kafka::receipt::Receipt;
use crate::record::Headers;

/// How many records go to librdkafka in one call. Few enough to stay in the cache.
const RECORDS_PER_CALL: usize = 256;
const FLUSH_SLICE_MS: c_int = 10;
/// With fewer records under way, one request for each partition usually takes them all.
const MANY_RECORDS: i32 = 2_000;
const FLUSH_PULSE_MS: c_int = 1;
const FLUSH_PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    /// An index into the producer's topics.
    pub topic: usize,
    pub partition: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

pub struct Undelivered {
    pub code: RDKafkaErrorCode,
    /// Empty where no record has failed yet.
    pub topic: String,
}

pub struct CommitError {
    pub code: RDKafkaErrorCode,
    pub detail: String,
    pub is_retriable: bool,
}

/// A context that keeps the first failure among the delivery reports.
pub trait DeliveryReports: ProducerContext<DeliveryOpaque = MaybeReceipt> {
    fn take_undelivered(&self) -> Option<Undelivered>;

    /// The longest time for which a broker has said that a quota holds the client back.
    fn throttle_ms(&self) -> &AtomicU32;
}

/// When a write is given up.
#[derive(Clone, Copy)]
pub struct WriteLimits {
    pub deadline: Instant,
    pub yields_to_quota: bool,
}

struct Topic {
    handle: NonNull<rd::rd_kafka_topic_t>,
    name: String,
}

impl Drop for Topic {
    fn drop(&mut self) {
        // SAFETY: we own this reference, and the client outlives it.
        unsafe { rd::rd_kafka_topic_destroy(self.handle.as_ptr()) }
    }
}

pub struct BatchProducer<C: DeliveryReports> {
    /// Before `producer`, since topic handles must go first.
    topics: Vec<Topic>,
    pub producer: BaseProducer<C>,
    /// Records for one partition, not yet handed over.
    run: Vec<rd_kafka_message_t>,
    run_target: (usize, i32),
}

// SAFETY: librdkafka's handles may move between threads, and `run` is empty between calls.
unsafe impl<C: DeliveryReports> Send for BatchProducer<C> {}

impl<C: DeliveryReports> BatchProducer<C> {
    pub fn new(producer: BaseProducer<C>, topics: &[&str]) -> Option<Self> {
        let handle = |name: &str| {
            let c_name = CString::new(name).ok()?;
            // SAFETY: the client is alive, and the name is copied.
            let topic =
                unsafe { rd::rd_kafka_topic_new(producer.client().native_ptr(), c_name.as_ptr(), ptr::null_mut()) };
            Some(Topic { handle: NonNull::new(topic)?, name: name.to_owned() })
        };
        let topics = topics.iter().copied().map(handle).collect::<Option<_>>()?;
        report_throttling(producer.client());
        Some(Self { topics, producer, run: Vec::with_capacity(RECORDS_PER_CALL), run_target: (0, 0) })
    }

    /// Queues the records in order, calls `meanwhile`, and waits until Kafka has them all.
    ///
    /// librdkafka reads the values in place, and after a failure it may hold on to them. So this takes `self`, and
    /// gives it back only when nothing is in flight; otherwise the client is destroyed before the borrow ends.
    pub fn write_all<'a>(
        mut self,
        records: impl Iterator<Item = Outgoing<'a>>,
        limits: WriteLimits,
        meanwhile: impl FnOnce(&BaseProducer<C>),
    ) -> Result<Self, Undelivered> {
        // librdkafka would otherwise read the clock for each record that has headers.
        let now_ms = chrono::Utc::now().timestamp_millis();
        for record in records {
            let has_headers = !record.headers.packed().is_empty();
            if has_headers || self.run_target != (record.topic, record.partition) || self.run.len() == RECORDS_PER_CALL
            {
                self.send_run(limits)?;
                self.run_target = (record.topic, record.partition);
            }
            if has_headers {
                while !self.accepted(self.send_with_headers(&record, now_ms), limits)? {}
            } else {
                self.run.push(message(&record));
            }
        }
        self.send_run(limits)?;
        meanwhile(&self.producer);
        self.flush(limits).map(|()| self)
    }

    /// The crate's call adds a flush to librdkafka's own. Each wakes every broker's thread, and nothing is in flight by now.
    pub fn commit_transaction(&self, timeout: Duration) -> Result<(), CommitError> {
        let timeout_ms = timeout.as_millis().try_into().unwrap_or(c_int::MAX);
        // SAFETY: the client is alive, and an error is ours to read and destroy.
        unsafe {
            let error = rd::rd_kafka_commit_transaction(self.producer.client().native_ptr(), timeout_ms);
            if error.is_null() {
                return Ok(());
            }
            let failed = CommitError {
                code: rd::rd_kafka_error_code(error).into(),
                detail: String::from_utf8_lossy(super::c_text(rd::rd_kafka_error_string(error))).into_owned(),
                is_retriable: rd::rd_kafka_error_is_retriable(error) != 0,
            };
            rd::rd_kafka_error_destroy(error);
            Err(failed)
        }
    }

    fn send_run(&mut self, limits: WriteLimits) -> Result<(), Undelivered> {
        let (topic, partition) = self.run_target;
        while !self.run.is_empty() {
            // SAFETY: `run` is valid for its length, and see `write_all` for the values.
            unsafe {
                rd::rd_kafka_produce_batch(
                    self.topics[topic].handle.as_ptr(),
                    partition,
                    0,
                    self.run.as_mut_ptr(),
                    self.run.len() as c_int,
                );
            }
            // A full queue refuses all that follow too, so the order holds when they are sent again.
            self.run.retain(|message| message.err != NO_ERROR);
            if let Some(refused) = self.run.first() {
                self.accepted(refused.err, limits)?;
            }
        }
        Ok(())
    }

    /// The array call takes no headers.
    fn send_with_headers(&self, record: &Outgoing<'_>, timestamp_ms: i64) -> RDKafkaRespErr {
        let message = message(record);
        // SAFETY: header names and values are copied, each argument has the type that its tag asks for, and
        // librdkafka takes over `headers` only if it succeeds. See `write_all` for the value.
        unsafe {
            let headers = rd::rd_kafka_headers_new(record.headers.count());
            for (name, value) in record.headers {
                let (value, length) = pointer(value);
                rd::rd_kafka_header_add(headers, name.as_ptr().cast(), name.len() as isize, value, length as isize);
            }
            #[rustfmt::skip]
            let outcome = rd::rd_kafka_producev(
                self.producer.client().native_ptr(),
                Argument::RD_KAFKA_VTYPE_RKT, self.topics[record.topic].handle.as_ptr(),
                Argument::RD_KAFKA_VTYPE_PARTITION, record.partition,
                Argument::RD_KAFKA_VTYPE_KEY, message.key, message.key_len,
                Argument::RD_KAFKA_VTYPE_VALUE, message.payload, message.len,
                Argument::RD_KAFKA_VTYPE_HEADERS, headers,
                Argument::RD_KAFKA_VTYPE_TIMESTAMP, timestamp_ms,
                Argument::RD_KAFKA_VTYPE_END,
            );
            if outcome != NO_ERROR {
                rd::rd_kafka_headers_destroy(headers);
            }
            outcome
        }
    }

    /// `false` means that the queue was full and has been drained. Any other refusal must stop the commit, which
    /// would otherwise succeed without the record.
    fn accepted(&self, outcome: RDKafkaRespErr, limits: WriteLimits) -> Result<bool, Undelivered> {
        match outcome.into() {
            RDKafkaErrorCode::NoError => Ok(true),
            RDKafkaErrorCode::QueueFull if Instant::now() < limits.deadline => self.flush(limits).map(|()| false),
            refusal => {
                self.check_reports()?;
                Err(Undelivered { code: refusal, topic: self.topics[self.run_target.0].name.clone() })
            }
        }
    }

    /// The crate's flush waits in steps of 100 ms. A failed record counts as in flight until its report is polled.
    ///
    /// During a flush, librdkafka's threads spin on any partition that has one request under way and more to send. So
    /// a long flush of many records goes on in pulses. Between them, full batches still leave by themselves.
    fn flush(&self, limits: WriteLimits) -> Result<(), Undelivered> {
        let mut slice_ms = FLUSH_SLICE_MS;
        loop {
            // SAFETY: the client is alive.
            let flushed = unsafe { rd::rd_kafka_flush(self.producer.client().native_ptr(), slice_ms) } == NO_ERROR;
            self.check_reports()?;
            if flushed {
                return Ok(());
            }
            if Instant::now() > limits.deadline {
                return Err(Undelivered { code: RDKafkaErrorCode::MessageTimedOut, topic: String::new() });
            }
            if limits.yields_to_quota && self.producer.context().throttle_ms().load(Relaxed) > 0 {
                return Err(Undelivered { code: RDKafkaErrorCode::ThrottlingQuotaExceeded, topic: String::new() });
            }
            slice_ms = if self.producer.in_flight_count() > MANY_RECORDS {
                std::thread::sleep(FLUSH_PAUSE);
                FLUSH_PULSE_MS
            } else {
                FLUSH_SLICE_MS
            };
        }
    }

    fn check_reports(&self) -> Result<(), Undelivered> {
        self.producer.poll(Duration::ZERO);
        self.producer.context().take_undelivered().map_or(Ok(()), Err)
    }
}

fn pointer(bytes: Option<&[u8]>) -> (*mut c_void, usize) {
    bytes.map_or((ptr::null_mut(), 0), |bytes| (bytes.as_ptr().cast_mut().cast(), bytes.len()))
}

#[inline]
fn message(record: &Outgoing<'_>) -> rd_kafka_message_t {
    let ((payload, len), (key, key_len)) = (pointer(record.value), pointer(record.key));
    let (rkt, _private) = (ptr::null_mut(), ptr::null_mut());
    rd_kafka_message_t {
        err: NO_ERROR,
        rkt,
        partition: record.partition,
        payload,
        len,
        key,
        key_len,
        offset: 0,
        _private,
    }
}

/// A record's opaque. The crate reads one from every delivery report, and those of [`BatchProducer`] are null.
pub struct MaybeReceipt(pub Option<Arc<Receipt>>);

impl IntoOpaque for MaybeReceipt {
    fn into_ptr(self) -> *mut c_void {
        self.0.map_or(ptr::null_mut(), IntoOpaque::into_ptr)
    }

    unsafe fn from_ptr(pointer: *mut c_void) -> Self {
        // SAFETY: a pointer that is not null came from `into_ptr`.
        Self((!pointer.is_null()).then(|| unsafe { Arc::from_ptr(pointer) }))
    }
}
