//! From a record's bytes to readings, and from annotations back to bytes. Knows nothing of Kafka.

mod annotations;
pub(crate) mod batch;
pub(crate) mod dead_letter;
mod fields;
mod headers;
pub(crate) mod json;
mod keys;
mod layer;
mod level;
pub(crate) mod otlp;
mod patterns;
mod payload;
mod plan;
mod reader;
mod reading;
mod salvage;
mod severity;
pub(crate) mod splice;
pub(crate) mod stream;
mod time;
pub(crate) mod trailer;

pub(crate) use annotations::{Annotations, ORIGINAL_SUFFIX};
pub(crate) use fields::{FieldValue, FieldValues, Notation, RawFields, normalise};
pub(crate) use headers::HeaderBuf;
pub use headers::Headers;
pub(crate) use level::{Place, Rank};
pub(crate) use patterns::{LEVEL_GROUP, TIME_GROUP};
pub use payload::Unroutable;
pub(crate) use payload::{Payload, unframe};
pub(crate) use plan::{FieldSource, Wanted};
pub(crate) use reader::Reader;
pub use severity::Severity;
pub(crate) use severity::Usage;

use chrono::{DateTime, Utc};

/// One log record as it arrived.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record<'a> {
    /// Any bytes. `None` is Kafka's null value.
    pub value: Option<&'a [u8]>,
    /// Kafka headers, for fields that name a `header`.
    pub headers: Headers<'a>,
    /// The Kafka timestamp, which gives the record's age where the value holds no time.
    pub timestamp: Option<DateTime<Utc>>,
}

impl<'a> Record<'a> {
    /// A record with no headers and no Kafka timestamp.
    pub fn new(value: &'a [u8]) -> Self {
        Self { value: Some(value), ..Self::default() }
    }
}
