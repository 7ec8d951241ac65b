//! What to look for in a record: the built-in keys, and what a topology adds to them.

use chrono_tz::Tz;
use regex::bytes::Regex;

use super::batch::batch_paths;
use super::fields::FieldPath;
use super::keys::{KeyTree, NodeId, ROOT};
use super::level::{LANDMARK_KEYS, LANDMARK_VALUES, LEVEL_KEYS, Landmarks, LevelKey, ValueTest, WRAPPERS, Wrapper};
use super::patterns::{Group, LEVEL_GROUP, TIME_GROUP, TextPattern};
use super::trailer;

/// The parts of an OTLP record that are read as layers. Other records use these keys for other things, such as the
/// body of an HTTP request, so they count only in one that has the [shape](super::layer) of OTLP's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtlpPart {
    Body,
    Attributes,
    Resource,
}

const OTLP_PARTS: [(&str, OtlpPart); 3] =
    [("body", OtlpPart::Body), ("attributes", OtlpPart::Attributes), ("resource", OtlpPart::Resource)];
const OTLP_BODY: &str = "body.stringValue";

/// Best first: when the event happened, then when a shipper saw it.
const TIME_KEYS: [&str; 21] = [
    "@t",
    "timestamp",
    "time",
    "ts",
    "timeUnixNano",
    "time_unix_nano",
    "timeMillis",
    "instant.epochSecond",
    "time.timestamp",
    "t.$date",
    "t",
    "created",
    "datetime",
    "asctime",
    "@timestamp",
    "date",
    "_SOURCE_REALTIME_TIMESTAMP",
    "__REALTIME_TIMESTAMP",
    "observed_timestamp",
    "observedTimeUnixNano",
    "observed_time_unix_nano",
];

/// Everything that the value at one path is read for.
#[derive(Debug, Default)]
pub struct Roles {
    /// Whether any role needs a string's content, and not just its presence.
    pub reads_value: bool,
    pub level_keys: Vec<LevelKey>,
    pub landmarks: Landmarks,
    pub landmarks_if: Option<(Landmarks, ValueTest)>,
    pub wrapper: Option<Wrapper>,
    pub otlp_part: Option<OtlpPart>,
    /// An array here may be a batch of records.
    pub batch: bool,
    /// The rank among time keys; lower is better.
    pub time: Option<usize>,
    /// log4j2 keeps the fraction of a second in a member of its own.
    pub nanos: bool,
    pub fields: Vec<FieldPath>,
    /// Top-level members that the splice needs to know of, by their exact names.
    pub members: Vec<(Box<[u8]>, MemberId)>,
    /// The path, as `explain` shows it.
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberId {
    Annotation(usize),
    /// The `<name>_original` of an annotation.
    Original(usize),
    Trailer,
}

pub enum FieldSource<'a> {
    Paths(&'a [String]),
    Header(&'a str),
}

/// What a topology asks of the reader.
#[derive(Default)]
pub struct Wanted<'a> {
    pub severity_paths: &'a [String],
    pub wrappers: &'a [String],
    pub batches: &'a [String],
    pub fields: Vec<(&'a str, FieldSource<'a>)>,
    /// Indices into `fields`.
    pub asides: Vec<usize>,
    pub patterns: Vec<&'a Regex>,
    pub annotations: Vec<&'a str>,
    /// Times are parsed only where something uses them.
    pub time: bool,
    pub time_paths: &'a [String],
    pub zone: Option<Tz>,
}

impl Wanted<'_> {
    fn path(&self, field: usize, rank: usize) -> FieldPath {
        FieldPath { field, rank, is_aside: self.asides.contains(&field) }
    }

    pub(super) fn text_patterns(&self) -> Vec<TextPattern> {
        // A group ranks with the field's last path, and lies a layer deeper, so a member always wins.
        let group = |(field, (name, source)): (usize, &(_, FieldSource<'_>))| {
            let rank = if let FieldSource::Paths(paths) = source { paths.len().saturating_sub(1) } else { 0 };
            (*name, Group::Field(self.path(field, rank)))
        };
        let mut meanings: Vec<_> = self.fields.iter().enumerate().map(group).collect();
        meanings.push((LEVEL_GROUP, Group::Level));
        meanings.extend(self.time.then_some((TIME_GROUP, Group::Time)));
        self.patterns.iter().map(|regex| TextPattern::new(regex, &meanings)).collect()
    }
}

#[derive(Debug)]
pub struct ReadingPlan {
    pub(super) keys: KeyTree<Roles>,
    pub(super) header_fields: Vec<(Box<[u8]>, FieldPath)>,
    pub(super) zone: Option<Tz>,
    /// The wrapper as which an OTLP body is read.
    pub(super) otlp_body: NodeId,
    pub(super) has_fields: bool,
}

impl ReadingPlan {
    pub fn new(wanted: &Wanted<'_>) -> Self {
        let mut plan = Self {
            keys: KeyTree::new(),
            header_fields: Vec::new(),
            zone: wanted.zone,
            otlp_body: ROOT,
            has_fields: !wanted.fields.is_empty(),
        };
        plan.add_levels(wanted);
        if wanted.time {
            plan.add_times(wanted);
        }
        plan.add_fields(wanted);
        plan.add_member(trailer::NAME, MemberId::Trailer);
        for (index, name) in wanted.annotations.iter().enumerate() {
            plan.add_member(name, MemberId::Annotation(index));
            plan.add_member(&format!("{name}{}", super::ORIGINAL_SUFFIX), MemberId::Original(index));
        }
        plan
    }

    fn at(&mut self, path: &str) -> &mut Roles {
        let roles = self.keys.entry(path);
        if roles.path.is_empty() {
            roles.path = path.to_owned();
        }
        roles
    }

    fn value_at(&mut self, path: &str) -> &mut Roles {
        let roles = self.at(path);
        roles.reads_value = true;
        roles
    }

    fn add_levels(&mut self, wanted: &Wanted<'_>) {
        for row in LEVEL_KEYS {
            row.paths.split_whitespace().for_each(|path| self.value_at(path).level_keys.push(*row));
        }
        // `severity` and `level` are read wherever they stand already, and a stamp stays one.
        let is_new = |path: &&String| !["severity", "level"].iter().any(|known| known.eq_ignore_ascii_case(path));
        for path in wanted.severity_paths.iter().filter(is_new) {
            self.value_at(path).level_keys.insert(0, LevelKey::named_by_user(path));
        }
        for &(landmarks, paths) in LANDMARK_KEYS {
            paths.split(' ').for_each(|path| self.at(path).landmarks |= landmarks);
        }
        for &(landmarks, paths, test) in LANDMARK_VALUES {
            paths.split(' ').for_each(|path| self.value_at(path).landmarks_if = Some((landmarks, test)));
        }
        for &(wrapper, paths) in WRAPPERS {
            paths.split(' ').for_each(|path| self.at(path).wrapper = Some(wrapper));
        }
        for path in wanted.wrappers {
            self.at(path).wrapper = Some(Wrapper::Always);
        }
        for (path, part) in OTLP_PARTS {
            self.at(path).otlp_part = Some(part);
        }
        self.otlp_body = self.keys.node(ROOT).child(OTLP_BODY.as_bytes()).unwrap_or(ROOT);
        for path in batch_paths(wanted.batches) {
            self.at(path).batch = true;
        }
    }

    fn add_times(&mut self, wanted: &Wanted<'_>) {
        for (rank, path) in wanted.time_paths.iter().map(String::as_str).chain(TIME_KEYS).enumerate() {
            self.value_at(path).time.get_or_insert(rank);
        }
        self.value_at("instant.nanoOfSecond").nanos = true;
    }

    fn add_fields(&mut self, wanted: &Wanted<'_>) {
        for (field, (_, source)) in wanted.fields.iter().enumerate() {
            match source {
                FieldSource::Header(name) => self.header_fields.push((name.as_bytes().into(), wanted.path(field, 0))),
                FieldSource::Paths(paths) => {
                    for (rank, path) in paths.iter().enumerate() {
                        self.value_at(path).fields.push(wanted.path(field, rank));
                    }
                }
            }
        }
    }

    fn add_member(&mut self, name: &str, id: MemberId) {
        self.at(name).members.push((name.as_bytes().into(), id));
    }
}
