//! Reads a layer that is not a valid JSON object: a text line, or JSON that is broken.

use std::mem;

use super::{Layer, MAX_WRAPPER_DEPTH, Pass, Scalar};
use crate::record::fields::Notation;
use crate::record::json::{RawStr, Scanner};
use crate::record::keys::ROOT;
use crate::record::level::{Evidence, Place, Rank, header, logfmt};
use crate::record::patterns::Group;
use crate::record::salvage::{self, Salvaged};
use crate::record::severity::{Severity, strip_colours};

/// A line that has no colour code this early has none in its header.
const COLOUR_SEARCH_BYTES: usize = 128;

impl Pass<'_> {
    /// Reads text that does not start with a brace, and tells whether it starts as an array of objects does.
    pub(super) fn text(&mut self, text: &[u8], depth: usize) -> bool {
        let (trimmed, first_evidence) = (text.trim_ascii(), self.reading.evidence.len());
        let is_array = trimmed.strip_prefix(b"[").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"{"));
        let has_json = self.line(text, depth);
        if is_array || !(has_json || self.reading.has_statement_since(first_evidence)) && salvage::may_be_json(trimmed)
        {
            self.salvage(trimmed, self.layer(depth));
        }
        is_array
    }

    /// Tells whether the line ends in JSON.
    pub(super) fn line(&mut self, text: &[u8], depth: usize) -> bool {
        if memchr::memchr(0x1b, &text[..text.len().min(COLOUR_SEARCH_BYTES)]).is_none() {
            return self.plain_line(text, depth);
        }
        let mut plain = mem::take(&mut self.scratch.plain_lines[depth]);
        strip_colours(text, &mut plain);
        let has_json = self.plain_line(&plain, depth);
        self.scratch.plain_lines[depth] = plain;
        has_json
    }

    fn plain_line(&mut self, text: &[u8], depth: usize) -> bool {
        let json = match self.match_patterns(text, depth) {
            Severity::Unknown => header::read(text, &mut self.scratch.formats, &mut |piece| self.reading.add(piece)),
            severity => {
                self.reading.add(Evidence::new(severity, Rank::Stated, Place::Text, "`text.patterns`"));
                None
            }
        };
        if let Some(json) = json.filter(|_| depth < MAX_WRAPPER_DEPTH) {
            self.object_layer(json.trim_ascii(), depth + 1);
        } else if self.plan.has_fields {
            self.read_pairs(text, depth + 1);
        }
        json.is_some()
    }

    /// Takes the time and fields of the first pattern that matches, and returns its level.
    #[inline]
    pub(super) fn match_patterns(&mut self, text: &[u8], depth: usize) -> Severity {
        let (mut severity, line) = (Severity::Unknown, text.trim_ascii_end());
        for (group, text) in
            self.scratch.patterns.iter_mut().find_map(|pattern| pattern.read(line)).into_iter().flatten()
        {
            match group {
                Group::Level => severity = severity.max(Severity::from_label(text)),
                Group::Time => self.reading.add_time(text, self.plan.zone, depth + 1, 0),
                Group::Field(path) => self.reading.add_field(path, depth + 1, text, Notation::String),
            }
        }
        severity
    }

    fn read_pairs(&mut self, line: &[u8], depth: usize) {
        let keys = &self.plan.keys;
        let paths_of = |key| keys.node(ROOT).child(key).map_or(&[][..], |node| &keys.node(node).data.fields);
        for (key, value) in logfmt::pairs(line, |key| !paths_of(key).is_empty()) {
            for &path in paths_of(key) {
                let text = RawStr { bytes: value, escaped: value.contains(&b'\\') }.decode(&mut self.scratch.key);
                self.reading.add_field(path, depth, text, Notation::String);
            }
        }
    }

    #[cold]
    pub(super) fn salvage<'a>(&mut self, text: &'a [u8], mut layer: Layer<'a>) {
        for (key, value) in salvage::pairs(text) {
            let Some(node) = self.plan.keys.node(ROOT).child(key) else { continue };
            match value {
                Salvaged::Text(text) => {
                    self.scalar(Scalar { key, text: RawStr::plain(text), notation: Notation::String }, node, &mut layer)
                }
                // It has been scanned once, so it cannot fail now.
                Salvaged::Whole(json) => drop(self.value(&mut Scanner::new(json), key, node, &mut layer)),
            }
        }
        self.close(&layer);
    }
}
