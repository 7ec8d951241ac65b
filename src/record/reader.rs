//! Reads one record: its form, severity, time and fields, in one pass and with no allocation in steady state.

use std::ops::Range;

use chrono::{DateTime, TimeDelta, Utc};

use super::fields::{Notation, Offers};
use super::keys::NodeId;
use super::layer::{MAX_WRAPPER_DEPTH, Pass};
use super::payload::{Payload, Unroutable, unframe};
use super::plan::{FieldPath, MemberId, ReadingPlan};
use super::{Record, Severity};

/// Where a severity was found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SeveritySource {
    #[default]
    Nowhere,
    Member {
        path: NodeId,
        /// How many wrappers were opened on the way.
        depth: usize,
    },
    TextLine,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Level {
    pub severity: Severity,
    pub source: SeveritySource,
}

impl Level {
    #[inline]
    pub fn raise(&mut self, other: Self) {
        if other.severity > self.severity {
            *self = other;
        }
    }
}

/// The most severe reading of each kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct Levels {
    pub member: Level,
    pub text: Level,
    pub status: Level,
}

impl Levels {
    /// Makes the text's level compete with the members'.
    pub fn let_text_count(&mut self) {
        if self.member.severity != Severity::Unknown {
            self.member.raise(self.text);
        }
    }

    /// Text counts only where no member gives a level, and `status` only where nothing else does.
    #[inline]
    pub fn best(&self) -> Level {
        [self.member, self.text].into_iter().find(|level| level.severity != Severity::Unknown).unwrap_or(self.status)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct FoundTime {
    pub time: DateTime<Utc>,
    pub nanos: i64,
    pub depth: usize,
    pub rank: usize,
}

/// A top-level member that an annotation may have to replace.
#[derive(Clone, Debug)]
pub struct Member {
    pub id: MemberId,
    pub key_start: usize,
    pub value: Range<usize>,
}

/// What was found in the last record.
#[derive(Debug, Default)]
pub struct Reading {
    pub offers: Offers,
    /// If not, it is certain to be one record, unless it is protobuf.
    pub may_be_batch: bool,
    pub(super) levels: Levels,
    pub(super) time: Option<FoundTime>,
    pub(super) members: Vec<Member>,
}

impl Reading {
    #[inline]
    pub fn severity(&self) -> Severity {
        self.levels.best().severity
    }

    pub fn severity_source(&self) -> SeveritySource {
        self.levels.best().source
    }

    pub fn time(&self) -> Option<DateTime<Utc>> {
        self.time.map(|found| found.time + TimeDelta::nanoseconds(found.nanos))
    }
}

/// Buffers for unescaped text.
#[derive(Debug, Default)]
pub struct Scratch {
    pub key: Vec<u8>,
    /// One for the strings of each layer, since a wrapper's text is in use while the next layer is read.
    pub strings: [Vec<u8>; MAX_WRAPPER_DEPTH + 1],
}

#[derive(Debug)]
pub struct Reader {
    plan: ReadingPlan,
    reading: Reading,
    scratch: Scratch,
}

impl Reader {
    pub fn new(plan: ReadingPlan) -> Self {
        Self { plan, reading: Reading::default(), scratch: Scratch::default() }
    }

    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    pub fn path(&self, node: NodeId) -> &str {
        &self.plan.keys.node(node).data.path
    }

    #[inline]
    pub fn read<'a>(&mut self, record: &Record<'a>) -> Result<Payload<'a>, Unroutable> {
        let value = unframe(record.value.unwrap_or_default());
        let trimmed = value.trim_ascii();
        if trimmed.is_empty() {
            return Err(Unroutable::Empty);
        }
        self.reading.offers.clear();
        self.reading.levels = Levels::default();
        self.reading.time = None;
        self.reading.may_be_batch = false;
        self.reading.members.clear();
        self.read_headers(record);

        let mut pass = Pass::new(&self.plan, &mut self.reading, &mut self.scratch);
        if pass.document(trimmed, 0) && simdutf8::basic::from_utf8(trimmed).is_ok() {
            return Ok(Payload::Object(trimmed));
        }
        self.reading.members.clear();
        if memchr::memchr(0, value).is_some() { Err(Unroutable::Binary) } else { Ok(Payload::other_than_object(value)) }
    }

    #[inline]
    fn read_headers(&mut self, record: &Record<'_>) {
        for (wanted, field) in &self.plan.header_fields {
            for (name, value) in record.headers {
                if let Some(value) = value.filter(|_| name.eq_ignore_ascii_case(wanted)) {
                    self.reading.offers.push(FieldPath { field: *field, rank: 0 }, 0, value, Notation::String);
                }
            }
        }
    }
}
