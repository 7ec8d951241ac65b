//! The members that a topology adds to a record, as text.

use super::json;

pub const ORIGINAL_SUFFIX: &str = "_original";

/// An annotation's name, ready to write.
#[derive(Debug)]
pub struct Label {
    /// `,"name":`
    opening: Vec<u8>,
    /// `,"name_original":`
    pub(super) original_opening: Vec<u8>,
}

impl Label {
    pub fn new(name: &str) -> Self {
        let opening = |name: &str| {
            let mut opening = b",".to_vec();
            json::write_string(&mut opening, name);
            opening.push(b':');
            opening
        };
        Self { opening: opening(name), original_opening: opening(&format!("{name}{ORIGINAL_SUFFIX}")) }
    }
}

#[derive(Clone, Copy, Debug)]
struct Span {
    start: usize,
    value_start: usize,
    end: usize,
}

/// Each annotation of one record, as `,"name":value`.
#[derive(Debug, Default)]
pub struct Annotations {
    text: Vec<u8>,
    spans: Vec<Span>,
}

impl Annotations {
    #[inline]
    pub fn clear(&mut self) {
        self.text.clear();
        self.spans.clear();
    }

    /// An annotation for which nothing is written is absent, and its member and value are empty.
    pub fn push(&mut self, label: &Label, write_value: impl FnOnce(&mut Vec<u8>)) {
        let start = self.text.len();
        self.text.extend_from_slice(&label.opening);
        let value_start = self.text.len();
        write_value(&mut self.text);
        if self.text.len() == value_start {
            self.text.truncate(start);
        }
        self.spans.push(Span { start, value_start: value_start.min(self.text.len()), end: self.text.len() });
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.spans.len()
    }

    /// With its comma.
    #[inline]
    pub(super) fn member(&self, annotation: usize) -> &[u8] {
        let Span { start, end, .. } = self.spans[annotation];
        &self.text[start..end]
    }

    #[inline]
    pub(super) fn value(&self, annotation: usize) -> &[u8] {
        let Span { value_start, end, .. } = self.spans[annotation];
        &self.text[value_start..end]
    }
}
