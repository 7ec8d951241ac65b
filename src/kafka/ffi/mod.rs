//! The librdkafka calls that the rdkafka crate lacks or makes slow. All of the crate's `unsafe` is here.

mod admin;
mod consume;
mod gzip;
mod internals;
mod produce;
mod token;

use std::ffi::{CStr, c_char, c_void};

pub use admin::{GroupMember, authorized_operations, group_members};
pub use consume::{Fetched, Message, RecordQueue, has_events, known_end, member_epoch, positions, serve_events};
pub use internals::{CoordinatorWaker, is_pinned_version, set_fetch_bytes};
pub use produce::{BatchProducer, CommitError, DeliveryReports, MaybeReceipt, Outgoing, Undelivered, WriteLimits};
pub use token::set_token;

/// # Safety
/// `pointer` is null, or valid for `length` bytes throughout `'a`.
#[inline]
unsafe fn bytes<'a>(pointer: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { std::slice::from_raw_parts(pointer.cast(), length) })
}

/// # Safety
/// `pointer` is a C string that stays valid throughout `'a`.
unsafe fn c_text<'a>(pointer: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_bytes()
}
