//! From a record's bytes to readings, and from annotations back to bytes. Knows nothing of Kafka.

mod annotations;
pub(crate) mod batch;
pub(crate) mod dead_letter;
mod fields;
mod headers;
pub(crate) mod json;
mod keys;
mod layer;
pub(crate) mod otlp;
mod payload;
mod plan;
mod reader;
mod salvage;
mod severity;
pub(crate) mod splice;
pub(crate) mod stream;
mod text_line;
mod time;
pub(crate) mod trailer;

pub(crate) use annotations::{Annotations, ORIGINAL_SUFFIX};
pub(crate) use fields::{FieldValue, FieldValues, Notation, Offers, normalise};
pub(crate) use headers::HeaderBuf;
pub use headers::Headers;
pub use payload::Unroutable;
pub(crate) use payload::{Payload, unframe};
pub(crate) use plan::{FieldSource, ReadingPlan, Wanted};
pub(crate) use reader::{Reader, SeveritySource};
pub use severity::Severity;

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
