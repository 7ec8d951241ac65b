//! Walks the layers of a record: the record itself, and what shippers' wrappers hold inside it.

mod text;

use std::mem;

use super::fields::Notation;
use super::json::{self, Key, RawStr, Scan, Scanner};
use super::keys::{Node, NodeId, ROOT};
use super::level::{Evidence, Formats, Landmarks, LevelValue, Place, Wrapper, header};
use super::otlp::LOG_RECORD_MEMBERS;
use super::patterns::TextPattern;
use super::plan::{ReadingPlan, Roles};
use super::reading::{MemberSpan, Reading};

const MAX_WRAPPER_DEPTH: usize = 4;
/// How many wrappers of one object can wait until its other members have been seen.
const MAX_WAITING: usize = 4;

/// One reading of one record.
pub struct Pass<'r> {
    plan: &'r ReadingPlan,
    reading: &'r mut Reading,
    scratch: &'r mut Scratch,
}

/// What is kept from record to record, so that none allocates.
#[derive(Debug, Default)]
pub struct Scratch {
    key: Vec<u8>,
    /// One for each layer, since a wrapper's text is in use while the next layer is read.
    strings: [Vec<u8>; MAX_WRAPPER_DEPTH + 1],
    plain_lines: [Vec<u8>; MAX_WRAPPER_DEPTH + 1],
    /// The level keys of the layers that are open. What they mean depends on their neighbours.
    levels: Vec<(NodeId, LevelValue)>,
    formats: Formats,
    patterns: Vec<TextPattern>,
}

/// What one object holds that can be read only once all of its members have been seen.
struct Layer<'a> {
    depth: usize,
    landmarks: Landmarks,
    first_level: usize,
    first_evidence: usize,
    /// The content of each wrapper that has not been opened, and the landmarks that it needs.
    waiting: [Option<(RawStr<'a>, Landmarks)>; MAX_WAITING],
    /// By [`OtlpPart`](super::plan::OtlpPart).
    otlp_parts: [Option<&'a [u8]>; 3],
}

/// A string or a literal, and the key that it stands under.
#[derive(Clone, Copy)]
struct Scalar<'a> {
    key: &'a [u8],
    text: RawStr<'a>,
    notation: Notation,
}

impl Scratch {
    pub fn new(patterns: Vec<TextPattern>) -> Self {
        Self { patterns, ..Self::default() }
    }
}

impl<'a> Layer<'a> {
    #[inline]
    fn defer(&mut self, content: RawStr<'a>, wrapper: Wrapper) {
        if let Some(free) = self.waiting.iter_mut().find(|slot| slot.is_none()) {
            *free = Some((content, if let Wrapper::Fallback(landmarks) = wrapper { landmarks } else { 0 }));
        }
    }
}

impl<'r> Pass<'r> {
    #[inline]
    pub fn new(plan: &'r ReadingPlan, reading: &'r mut Reading, scratch: &'r mut Scratch) -> Self {
        Self { plan, reading, scratch }
    }

    /// Reads a record of any form, and tells whether it is exactly one JSON object.
    #[inline]
    pub fn record(&mut self, value: &[u8]) -> bool {
        if starts_like_object(value) {
            return self.object_layer(value.trim_ascii(), 0);
        }
        self.reading.may_be_batch = self.text(value, 0);
        false
    }

    #[inline]
    fn layer<'a>(&self, depth: usize) -> Layer<'a> {
        let (first_level, first_evidence) = (self.scratch.levels.len(), self.reading.evidence.len());
        Layer { depth, landmarks: 0, first_level, first_evidence, waiting: [None; MAX_WAITING], otlp_parts: [None; 3] }
    }

    fn object_layer(&mut self, text: &[u8], depth: usize) -> bool {
        let mut layer = self.layer(depth);
        let mut scanner = Scanner::new(text);
        let mut understood = 0;
        let root = self.plan.keys.node(ROOT);
        let scanned = scanner.members(
            #[inline(always)]
            |scanner, key| {
                match self.child(root, key.name) {
                    None => scanner.skip()?,
                    Some(node) => self.top_level_member(scanner, key, node, &mut layer)?,
                }
                understood = scanner.position();
                Ok(())
            },
        );
        let valid = scanned.and_then(|()| scanner.finish()).is_ok();
        if valid {
            if layer.otlp_parts.iter().any(Option::is_some) {
                self.otlp_parts(text, &mut layer);
            }
            self.close(&layer);
        } else {
            self.reading.may_be_batch |= depth == 0;
            if understood == 0 && !header::starts_json(text) {
                self.line(text, depth);
            }
            self.salvage(&text[understood..], layer);
        }
        valid
    }

    /// The attributes count as members of the record, the body as a wrapper, and the resource only for fields.
    fn otlp_parts<'a>(&mut self, record: &[u8], layer: &mut Layer<'a>) {
        if !has_otlp_shape(record) {
            return;
        }
        let [body, attributes, resource] = layer.otlp_parts;
        self.members(attributes, layer);
        if let Some(body) = body {
            // It has been scanned once, so it cannot fail now.
            let _ = self.value(&mut Scanner::new(body), b"body", self.plan.otlp_body, layer);
        }
        if self.plan.has_fields {
            let (mut apart, time) = (self.layer(MAX_WRAPPER_DEPTH), self.reading.time);
            self.members(resource, &mut apart);
            self.scratch.levels.truncate(apart.first_level);
            self.reading.time = time;
        }
    }

    /// Passes over a value that is not an object.
    fn members<'a>(&mut self, object: Option<&'a [u8]>, layer: &mut Layer<'a>) {
        let root = self.plan.keys.node(ROOT);
        let _ = Scanner::new(object.unwrap_or_default()).members(|scanner, key| match self.child(root, key.name) {
            None => scanner.skip(),
            Some(node) => self.value(scanner, key.name.bytes, node, layer),
        });
    }

    #[inline(always)]
    fn child(&mut self, node: &Node<Roles>, key: RawStr<'_>) -> Option<NodeId> {
        node.child(key.decode(&mut self.scratch.key))
    }

    #[inline]
    fn top_level_member<'a>(
        &mut self,
        scanner: &mut Scanner<'a>,
        key: Key<'a>,
        node: NodeId,
        layer: &mut Layer<'a>,
    ) -> Scan {
        scanner.peek()?;
        let start = scanner.position();
        self.value(scanner, key.name.bytes, node, layer)?;
        let Roles { members, otlp_part, .. } = &self.plan.keys.node(node).data;
        if let Some(part) = otlp_part {
            layer.otlp_parts[*part as usize] = Some(scanner.since(start));
        }
        if !members.is_empty() && layer.depth == 0 {
            let name = key.name.decode(&mut self.scratch.key);
            if let Some(&(_, id)) = members.iter().find(|(exact, _)| **exact == *name) {
                self.reading.members.push(MemberSpan { id, key_start: key.start, value: start..scanner.position() });
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn value<'a>(&mut self, scanner: &mut Scanner<'a>, key: &'a [u8], node: NodeId, layer: &mut Layer<'a>) -> Scan {
        let (text, notation) = match scanner.peek()? {
            b'"' => (scanner.string()?, Notation::String),
            b'{' => return scanner.aside(|scanner| self.object(scanner, node, layer)),
            b'[' => return scanner.aside(|scanner| self.array(scanner, key, node, layer)),
            b'n' => return scanner.skip(),
            _ => (RawStr::plain(scanner.literal()?), Notation::Literal),
        };
        self.scalar(Scalar { key, text, notation }, node, layer);
        Ok(())
    }

    fn array<'a>(&mut self, scanner: &mut Scanner<'a>, key: &'a [u8], node: NodeId, layer: &mut Layer<'a>) -> Scan {
        self.reading.may_be_batch |= layer.depth == 0 && self.plan.keys.node(node).data.batch;
        scanner.elements(|scanner| self.value(scanner, key, node, layer))
    }

    fn object<'a>(&mut self, scanner: &mut Scanner<'a>, node: NodeId, layer: &mut Layer<'a>) -> Scan {
        let node = self.plan.keys.node(node);
        let start = scanner.position();
        if node.is_leaf() {
            scanner.skip()?;
        } else {
            scanner.members(|scanner, key| match self.child(node, key.name) {
                None => scanner.skip(),
                Some(child) => self.value(scanner, key.name.bytes, child, layer),
            })?;
        }
        layer.landmarks |= node.data.landmarks;
        let opened = node.data.wrapper == Some(Wrapper::Always) && layer.depth < MAX_WRAPPER_DEPTH;
        if opened {
            self.object_layer(scanner.since(start), layer.depth + 1);
        } else if let Some(wrapper) = node.data.wrapper {
            layer.defer(RawStr::plain(scanner.since(start)), wrapper);
        }
        self.add_to_fields(&node.data, scanner.since(start), Notation::Object, layer.depth, opened);
        Ok(())
    }

    #[inline]
    fn scalar<'a>(&mut self, scalar: Scalar<'a>, node: NodeId, layer: &mut Layer<'a>) {
        let roles = &self.plan.keys.node(node).data;
        layer.landmarks |= roles.landmarks;
        let opened = roles.wrapper == Some(Wrapper::Always)
            && layer.depth < MAX_WRAPPER_DEPTH
            && starts_like_object(scalar.text.bytes);
        if let Some(wrapper) = roles.wrapper.filter(|_| !opened && scalar.notation == Notation::String) {
            layer.defer(scalar.text, wrapper);
        }
        if opened || roles.reads_value {
            self.with_decoded(
                scalar.text,
                layer.depth,
                #[inline(always)]
                |pass, text| {
                    if !roles.level_keys.is_empty() {
                        pass.scratch.levels.push((node, LevelValue::new(text, scalar.key == roles.path.as_bytes())));
                    }
                    if let Some((landmarks, _)) = roles.landmarks_if.filter(|(_, test)| test(text)) {
                        layer.landmarks |= landmarks;
                    }
                    if let Some(rank) = roles.time {
                        pass.reading.add_time(text, pass.plan.zone, layer.depth, rank);
                    } else if roles.nanos {
                        pass.reading.add_nanos(text);
                    }
                    if opened {
                        pass.object_layer(text.trim_ascii(), layer.depth + 1);
                    }
                    pass.add_to_fields(roles, text, scalar.notation, layer.depth, opened);
                },
            );
        }
    }

    #[inline(always)]
    fn with_decoded(&mut self, text: RawStr<'_>, depth: usize, read: impl FnOnce(&mut Self, &[u8])) {
        let mut buffer = if text.escaped { mem::take(&mut self.scratch.strings[depth]) } else { Vec::new() };
        read(self, text.decode(&mut buffer));
        if text.escaped {
            self.scratch.strings[depth] = buffer;
        }
    }

    /// A wrapper that was opened gives way to a member of the same name inside it.
    #[inline]
    fn add_to_fields(&mut self, roles: &Roles, text: &[u8], notation: Notation, depth: usize, opened: bool) {
        let depth = if opened { usize::MAX - depth } else { depth };
        for &path in &roles.fields {
            self.reading.add_field(path, depth, text, notation);
        }
    }

    /// Turns the layer's level keys into evidence, and reads its wrappers unless the logger has given a level.
    #[inline]
    fn close(&mut self, layer: &Layer<'_>) {
        let (inner_evidence, mut logger_has_spoken) = (self.reading.evidence.len(), false);
        for (path, value) in &self.scratch.levels[layer.first_level..] {
            let rows = &self.plan.keys.node(*path).data.level_keys;
            if let Some((row, severity)) = rows.iter().find_map(|row| Some((row, row.read(value, layer.landmarks)?))) {
                let place = Place::Member { path: *path, depth: layer.depth as u8 };
                self.reading.add(Evidence::new(severity, row.rank, place, row.producer));
                logger_has_spoken |= row.is_the_loggers;
            }
        }
        self.scratch.levels.truncate(layer.first_level);
        if logger_has_spoken && inner_evidence > layer.first_evidence {
            self.reading.forget_text_since(layer.first_evidence);
        }
        if !(logger_has_spoken && self.scratch.patterns.is_empty()) {
            self.read_waiting(layer, logger_has_spoken);
        }
    }

    fn read_waiting(&mut self, layer: &Layer<'_>, logger_has_spoken: bool) {
        let is_stated = logger_has_spoken || self.reading.has_statement_since(layer.first_evidence);
        for &(content, _) in layer.waiting.iter().flatten().filter(|(_, needed)| needed & !layer.landmarks == 0) {
            self.with_decoded(content, layer.depth, |pass, text| match (is_stated, starts_like_object(text)) {
                (true, false) => drop(pass.match_patterns(text, layer.depth)),
                _ if is_stated || layer.depth == MAX_WRAPPER_DEPTH => {}
                (_, true) => drop(pass.object_layer(text.trim_ascii(), layer.depth + 1)),
                (_, false) => drop(pass.text(text, layer.depth + 1)),
            });
        }
    }
}

/// Whether it has a member that only OTLP's records have, or none that they do not have.
fn has_otlp_shape(record: &[u8]) -> bool {
    let mut is_foreign = false;
    for (Key { name, .. }, _) in json::members(record) {
        if matches!(name.bytes, b"observed_timestamp" | b"severity_text" | b"severity_number") {
            return true;
        }
        is_foreign = is_foreign || !LOG_RECORD_MEMBERS.iter().any(|member| member.as_bytes() == name.bytes);
    }
    !is_foreign
}

#[inline]
fn starts_like_object(text: &[u8]) -> bool {
    text.trim_ascii_start().starts_with(b"{")
}
