//! Walks the layers of a record: the record itself, and what shippers' wrappers hold inside it.

use std::mem;

use super::fields::Notation;
use super::json::{self, Key, RawStr, Scan, Scanner};
use super::keys::{Node, NodeId, ROOT};
use super::otlp::LOG_RECORD_MEMBERS;
use super::plan::{Landmark, LevelKey, ReadingPlan, Roles};
use super::reader::{FoundTime, Level, Member, Reading, Scratch, SeveritySource};
use super::salvage::Salvaged;
use super::severity::{Scale, Severity};
use super::{salvage, text_line, time};

pub const MAX_WRAPPER_DEPTH: usize = 2;

/// One reading of one record.
pub struct Pass<'r> {
    plan: &'r ReadingPlan,
    reading: &'r mut Reading,
    scratch: &'r mut Scratch,
}

/// What one object holds that can be judged only once all of its members have been seen.
#[derive(Default)]
pub struct Layer<'a> {
    pub depth: usize,
    landmarks: [bool; 4],
    /// Readings that count only beside their landmark.
    pending: [Level; 4],
    /// A number under `severity`, which counts unless the layer is OpenTelemetry's.
    syslog: Level,
    /// journald and GELF stamp a default level on whatever a program prints, so its text is read as well.
    level_is_stamped: bool,
    /// Wrappers that hold plain text, read if no member gives a level.
    lines: [Option<RawStr<'a>>; 3],
    /// By [`OtlpPart`](super::plan::OtlpPart).
    otlp_parts: [Option<&'a [u8]>; 3],
}

/// A string or a literal, and the key that it stands under.
#[derive(Clone, Copy)]
pub struct Scalar<'a> {
    pub key: &'a [u8],
    pub text: RawStr<'a>,
    pub notation: Notation,
}

impl Layer<'_> {
    #[inline]
    pub fn new(depth: usize) -> Self {
        Self { depth, ..Self::default() }
    }
}

impl<'r> Pass<'r> {
    #[inline]
    pub fn new(plan: &'r ReadingPlan, reading: &'r mut Reading, scratch: &'r mut Scratch) -> Self {
        Self { plan, reading, scratch }
    }

    /// Reads trimmed text of any form as one layer, and tells whether it is exactly one JSON object.
    #[inline]
    pub fn document(&mut self, text: &[u8], depth: usize) -> bool {
        if text.starts_with(b"{") {
            return self.object_layer(text, depth);
        }
        let is_array = text.strip_prefix(b"[").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"{"));
        self.reading.may_be_batch = is_array;
        self.line(text, depth);
        if is_array || (self.reading.severity() == Severity::Unknown && salvage::may_be_json(text)) {
            self.salvage(text, Layer::new(depth));
        }
        false
    }

    pub fn object_layer(&mut self, text: &[u8], depth: usize) -> bool {
        let mut layer = Layer::new(depth);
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
            if understood == 0 && !text.starts_with(b"{\"") {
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
            let (levels, time) = (self.reading.levels, self.reading.time);
            self.members(resource, &mut Layer::new(MAX_WRAPPER_DEPTH));
            (self.reading.levels, self.reading.time) = (levels, time);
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
    pub fn child(&mut self, node: &Node<Roles>, key: RawStr<'_>) -> Option<NodeId> {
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
                self.reading.members.push(Member { id, key_start: key.start, value: start..scanner.position() });
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn value<'a>(&mut self, scanner: &mut Scanner<'a>, key: &'a [u8], node: NodeId, layer: &mut Layer<'a>) -> Scan {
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
        if let Some(landmark) = node.data.landmark {
            layer.landmarks[landmark as usize] = true;
        }
        let opened = node.data.wrapper && layer.depth < MAX_WRAPPER_DEPTH;
        if opened {
            self.object_layer(scanner.since(start), layer.depth + 1);
        }
        self.offer_to_fields(&node.data, scanner.since(start), Notation::Object, layer.depth, opened);
        Ok(())
    }

    #[inline]
    pub fn scalar<'a>(&mut self, scalar: Scalar<'a>, node: NodeId, layer: &mut Layer<'a>) {
        let roles = &self.plan.keys.node(node).data;
        if let Some(landmark) = roles.landmark {
            layer.landmarks[landmark as usize] = true;
        }
        let opened = roles.wrapper && layer.depth < MAX_WRAPPER_DEPTH && starts_like_object(scalar.text.bytes);
        if roles.wrapper
            && !opened
            && let Some(free) = layer.lines.iter_mut().find(|line| line.is_none())
        {
            *free = Some(scalar.text);
        }
        if opened || roles.level.is_some() || roles.time.is_some() || roles.nanos || !roles.fields.is_empty() {
            self.with_decoded(
                scalar.text,
                layer.depth,
                #[inline(always)]
                |pass, text| {
                    if let Some(key) = roles.level {
                        pass.level(key, scalar.key, text, node, layer);
                    }
                    if roles.time.is_some() || roles.nanos {
                        pass.time(roles, text, layer.depth);
                    }
                    if opened {
                        pass.object_layer(text.trim_ascii(), layer.depth + 1);
                    }
                    pass.offer_to_fields(roles, text, scalar.notation, layer.depth, opened);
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
    fn offer_to_fields(&mut self, roles: &Roles, text: &[u8], notation: Notation, depth: usize, opened: bool) {
        let depth = if opened { usize::MAX - depth } else { depth };
        for &path in &roles.fields {
            self.reading.offers.push(path, depth, text, notation);
        }
    }

    #[inline]
    fn level(&mut self, key: LevelKey, key_name: &[u8], text: &[u8], path: NodeId, layer: &mut Layer<'_>) {
        let found = |severity| Level { severity, source: SeveritySource::Member { path, depth: layer.depth } };
        let levels = &mut self.reading.levels;
        let number = || json::parse_number(text.trim_ascii());
        match key {
            LevelKey::Status => levels.status.raise(found(Severity::from_word(text.trim_ascii()))),
            LevelKey::Mongo => layer.pending[Landmark::Mongo as usize].raise(found(Severity::from_label(text))),
            LevelKey::Journald if key_name != b"PRIORITY" => {}
            LevelKey::Journald if let Some(number) = number() => {
                layer.level_is_stamped = true;
                levels.member.raise(found(Scale::Syslog.read(number)));
            }
            LevelKey::Severity if let Some(number) = number() => {
                layer.syslog.raise(found(Scale::Syslog.read(number)));
                layer.pending[Landmark::Otel as usize].raise(found(Scale::Otel.read(number)));
            }
            LevelKey::Scaled(scale) if let Some(number) = number() => levels.member.raise(found(scale.read(number))),
            LevelKey::Level if let Some(number) = number() => {
                layer.pending[Landmark::Gelf as usize].raise(found(Scale::Syslog.read(number)));
                layer.pending[Landmark::Pino as usize].raise(found(Scale::Pino.read(number)));
            }
            _ => levels.member.raise(found(Severity::from_label(text))),
        }
    }

    /// The innermost layer has the application's own time; within a layer, the best key wins.
    fn time(&mut self, roles: &Roles, text: &[u8], depth: usize) {
        let best = &mut self.reading.time;
        if let Some(rank) = roles.time {
            if best.is_none_or(|best| depth > best.depth || (depth == best.depth && rank < best.rank))
                && let Some(time) = time::parse(text, self.plan.zone)
            {
                *best = Some(FoundTime { time, nanos: 0, depth, rank });
            }
        } else if let Some(best) = best
            && best.time.timestamp_subsec_nanos() == 0
            && let Some(nanos @ 0.0..1e9) = json::parse_number(text)
        {
            best.nanos = nanos as i64;
        }
    }

    #[inline]
    pub fn close(&mut self, layer: &Layer<'_>) {
        for (seen, level) in layer.landmarks.iter().zip(&layer.pending) {
            if *seen {
                self.reading.levels.member.raise(*level);
            }
        }
        if !layer.landmarks[Landmark::Otel as usize] {
            self.reading.levels.member.raise(layer.syslog);
        }
        let gelf = layer.pending[Landmark::Gelf as usize].severity != Severity::Unknown
            && layer.landmarks[Landmark::Gelf as usize];
        let stamped = layer.level_is_stamped || gelf;
        if stamped || self.reading.levels.member.severity == Severity::Unknown {
            for &line in layer.lines.iter().flatten() {
                self.with_decoded(line, layer.depth, |pass, text| pass.line(text, layer.depth));
            }
        }
        if stamped {
            self.reading.levels.let_text_count();
        }
    }

    fn line(&mut self, text: &[u8], depth: usize) {
        let line = text_line::read(text);
        self.reading.levels.text.raise(Level { severity: line.severity, source: SeveritySource::TextLine });
        if let Some(json) = line.json.filter(|_| depth < MAX_WRAPPER_DEPTH) {
            self.object_layer(json.trim_ascii(), depth + 1);
            // The prefix is a layer of its own, so the more severe of the two wins.
            self.reading.levels.let_text_count();
        }
    }

    #[cold]
    fn salvage<'a>(&mut self, text: &'a [u8], mut layer: Layer<'a>) {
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
