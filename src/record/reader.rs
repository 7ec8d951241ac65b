//! Reads one record: its form, severity, time and fields, in one pass and with no allocation in steady state.

use super::Record;
use super::fields::Notation;
use super::keys::NodeId;
use super::layer::{Pass, Scratch};
use super::payload::{Payload, Unroutable, unframe};
use super::plan::{ReadingPlan, Wanted};
use super::reading::Reading;

#[derive(Debug)]
pub struct Reader {
    plan: ReadingPlan,
    reading: Reading,
    scratch: Scratch,
}

impl Reader {
    pub fn new(wanted: &Wanted<'_>) -> Self {
        Self {
            plan: ReadingPlan::new(wanted),
            reading: Reading::default(),
            scratch: Scratch::new(wanted.text_patterns()),
        }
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
        self.reading.clear();
        self.read_headers(record);

        let mut pass = Pass::new(&self.plan, &mut self.reading, &mut self.scratch);
        if pass.record(value) && simdutf8::basic::from_utf8(trimmed).is_ok() {
            return Ok(Payload::Object(trimmed));
        }
        self.reading.members.clear();
        if memchr::memchr(0, value).is_some() { Err(Unroutable::Binary) } else { Ok(Payload::other_than_object(value)) }
    }

    #[inline]
    fn read_headers(&mut self, record: &Record<'_>) {
        for (wanted, path) in &self.plan.header_fields {
            for (name, value) in record.headers {
                if let Some(value) = value.filter(|_| name.eq_ignore_ascii_case(wanted)) {
                    self.reading.add_field(*path, 0, value, Notation::String);
                }
            }
        }
    }
}
