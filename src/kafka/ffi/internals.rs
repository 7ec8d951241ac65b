//! The places that lean on more than librdkafka's documented interface.
//!
//! Each holds for the one version that `Cargo.toml` pins, and no client is made under another. Before an upgrade, read
//! the source that each place names; the Kafka tests exercise all of them.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::bindings as rd;
use rdkafka::client::Client;

use super::produce::DeliveryReports;

pub fn is_pinned_version() -> bool {
    rdkafka::util::get_rdkafka_version().1 == "2.16.0"
}

/// The start of `rd_kafka_msg_t` in `rdkafka_msg.h`, as a consumer has it.
#[repr(C)]
struct ConsumedMessage {
    public: rd::rd_kafka_message_t,
    link: [*mut c_void; 2],
    flags: c_int,
    timestamp_type: c_int,
    timestamp: i64,
    parsed_headers: *mut c_void,
    status: c_int,
    broker_id: i32,
    header_bytes: i32,
    headers: *const c_void,
}

/// The record's headers as they were fetched. librdkafka's own reader allocates even where there are none, cuts a name
/// at a NUL, and gives nothing for more than 100,000.
///
/// # Safety
/// `message` is a fetched record, and not an error, and stays alive throughout `'a`.
#[inline]
pub unsafe fn wire_headers<'a>(message: *const rd::rd_kafka_message_t) -> &'a [u8] {
    // SAFETY: a fetched record is the first member of that struct, whose headers lie in the buffer that it keeps alive.
    unsafe {
        let message = message.cast::<ConsumedMessage>();
        super::bytes((*message).headers, (*message).header_bytes.max(0) as usize).unwrap_or_default()
    }
}

/// Changes an integer property of a running client, whose configuration is documented as read-only.
///
/// # Safety
/// The client is alive, and librdkafka reads the property afresh at each use. It is one aligned `int`, so a thread
/// that reads it meanwhile gets the old value or the new one.
unsafe fn reconfigure(client: *mut rd::rd_kafka_t, name: &CStr, value: usize) {
    let value = CString::new(value.to_string()).unwrap_or_default();
    // SAFETY: the caller's promise. Nothing is written to an error text of length 0.
    unsafe {
        rd::rd_kafka_conf_set(rd::rd_kafka_conf(client).cast_mut(), name.as_ptr(), value.as_ptr(), ptr::null_mut(), 0);
    }
}

/// The other way to resize fetches is a new consumer, with new connections and a rebalance.
pub fn set_fetch_bytes(consumer: &Client<impl ClientContext>, bytes: usize) {
    // SAFETY: `rdkafka_fetcher.c` reads it for each request.
    unsafe { reconfigure(consumer.native_ptr(), c"fetch.max.bytes", bytes) }
}

/// The crate has no way to set this callback while it makes a client. Call it before the first record is sent.
pub fn report_throttling<C: DeliveryReports>(producer: &Client<C>) {
    unsafe extern "C" fn callback<C: DeliveryReports>(
        _: *mut rd::rd_kafka_t,
        _: *const c_char,
        _: i32,
        throttle_ms: c_int,
        context: *mut c_void,
    ) {
        // SAFETY: the crate makes its context the client's opaque, and keeps it alive as long as the client.
        unsafe { &*context.cast::<C>() }.throttle_ms().fetch_max(throttle_ms.unsigned_abs(), Relaxed);
    }
    // SAFETY: `rdkafka_op.c` reads the pointer for each response, and `rdkafka.c` calls it from a poll.
    unsafe {
        rd::rd_kafka_conf_set_throttle_cb(rd::rd_kafka_conf(producer.native_ptr()).cast_mut(), Some(callback::<C>))
    }
}

/// Longer than a broker that enforces a quota usually holds a request back.
const WAKE_AFTER: Duration = Duration::from_millis(1_500);
const IDLE_PROPERTY: &CStr = c"connections.max.idle.ms";

/// Lets another thread get `send_offsets_to_transaction` going again.
///
/// While the group's coordinator is down, `rdkafka_coord.c` looks for a new one only when some connection opens or
/// closes, and ignores the call's timeout. If the other connections just stay up, the call never returns. So a call
/// that lasts makes its client close idle connections, which it then keeps opening and closing.
#[derive(Clone, Default)]
pub struct CoordinatorWaker(Arc<Mutex<Option<BlockedCall>>>);

struct BlockedCall {
    client: *mut rd::rd_kafka_t,
    since: Instant,
    woken: bool,
}

// SAFETY: librdkafka's handles may be used from any thread.
unsafe impl Send for BlockedCall {}

impl CoordinatorWaker {
    /// Makes the call, and tells whether it had to be woken.
    pub(in crate::kafka) fn watch<T>(
        &self,
        client: &Client<impl ClientContext>,
        call: impl FnOnce() -> T,
    ) -> (T, bool) {
        *self.call() = Some(BlockedCall { client: client.native_ptr(), since: Instant::now(), woken: false });
        let result = call();
        let woken = self.call().take().is_some_and(|call| call.woken);
        if woken {
            // SAFETY: `rdkafka_broker.c` reads it at each check. 0 turns the check off.
            unsafe { reconfigure(client.native_ptr(), IDLE_PROPERTY, 0) }
        }
        (result, woken)
    }

    pub fn wake_if_blocked(&self, now: Instant) {
        if let Some(call) = self.call().as_mut().filter(|call| !call.woken && now > call.since + WAKE_AFTER) {
            call.woken = true;
            // SAFETY: `watch` borrows the client until it has taken the call back, under the lock that is held here.
            unsafe { reconfigure(call.client, IDLE_PROPERTY, WAKE_AFTER.as_millis() as usize) }
        }
    }

    fn call(&self) -> MutexGuard<'_, Option<BlockedCall>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
