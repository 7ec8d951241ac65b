//! What to look for in a record: the built-in tables of keys, and what a topology adds to them.

use chrono_tz::Tz;

use super::batch::batch_paths;
use super::keys::{KeyTree, NodeId, ROOT};
use super::severity::Scale;
use super::trailer;

/// What a key says about the level that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LevelKey {
    /// Words only: a number here has no known scale.
    Word,
    Scaled(Scale),
    /// `severity`, whose numbers are syslog's, or OpenTelemetry's beside `severityText`.
    Severity,
    /// `level`, whose numbers are syslog's beside `short_message` and pino's beside `time` or `pid`.
    Level,
    /// journald's `PRIORITY`. In any other case the key means something else.
    Journald,
    /// `s`, which is a level only beside `t`.
    Mongo,
    /// `status`, which counts only where nothing else gives a level.
    Status,
}

const LEVEL_KEYS: [(&str, LevelKey); 28] = [
    ("severity", LevelKey::Severity),
    ("level", LevelKey::Level),
    ("log.level", LevelKey::Word),
    ("level.name", LevelKey::Word),
    ("levelname", LevelKey::Word),
    ("level_name", LevelKey::Word),
    ("loglevel", LevelKey::Word),
    ("log_level", LevelKey::Word),
    ("lvl", LevelKey::Word),
    ("@l", LevelKey::Word),
    ("@level", LevelKey::Word),
    ("level.levelStr", LevelKey::Word),
    ("_meta.logLevelName", LevelKey::Word),
    ("LevelDisplayName", LevelKey::Word),
    ("syslog_severity", LevelKey::Word),
    ("log.syslog.severity.name", LevelKey::Word),
    ("severityText", LevelKey::Word),
    ("severity_text", LevelKey::Word),
    ("error_severity", LevelKey::Word),
    ("severityNumber", LevelKey::Scaled(Scale::Otel)),
    ("severity_number", LevelKey::Scaled(Scale::Otel)),
    // For an OTLP request that is not split, as inside a wrapper.
    ("resourceLogs.scopeLogs.logRecords.severityText", LevelKey::Word),
    ("resourceLogs.scopeLogs.logRecords.severityNumber", LevelKey::Scaled(Scale::Otel)),
    ("levelno", LevelKey::Scaled(Scale::Python)),
    ("level_number", LevelKey::Scaled(Scale::Python)),
    ("PRIORITY", LevelKey::Journald),
    ("s", LevelKey::Mongo),
    ("status", LevelKey::Status),
];

/// Keys whose presence tells which producer wrote their neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landmark {
    Gelf,
    Pino,
    Mongo,
    Otel,
}

const LANDMARKS: [(&str, Landmark); 5] = [
    ("short_message", Landmark::Gelf),
    ("time", Landmark::Pino),
    ("pid", Landmark::Pino),
    ("t", Landmark::Mongo),
    ("severityText", Landmark::Otel),
];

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

const WRAPPERS: [&str; 7] = ["log", "message", "record", "short_message", OTLP_BODY, "jsonPayload", "textPayload"];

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
    pub level: Option<LevelKey>,
    pub landmark: Option<Landmark>,
    pub wrapper: bool,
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
pub struct FieldPath {
    pub field: usize,
    /// The path's place in the field's list; lower wins.
    pub rank: usize,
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
    pub fields: Vec<FieldSource<'a>>,
    pub annotations: Vec<&'a str>,
    /// Times are parsed only where something uses them.
    pub time: bool,
    pub time_paths: &'a [String],
    pub zone: Option<Tz>,
}

#[derive(Debug)]
pub struct ReadingPlan {
    pub(super) keys: KeyTree<Roles>,
    pub(super) header_fields: Vec<(Box<[u8]>, usize)>,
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

    fn add_levels(&mut self, wanted: &Wanted<'_>) {
        for (path, key) in LEVEL_KEYS {
            self.at(path).level = Some(key);
        }
        for path in wanted.severity_paths {
            // A path that the user names holds a level whatever stands beside it.
            let level = &mut self.at(path).level;
            if !matches!(level, Some(LevelKey::Scaled(_) | LevelKey::Severity | LevelKey::Level)) {
                let journald = *level == Some(LevelKey::Journald);
                *level = Some(if journald { LevelKey::Scaled(Scale::Syslog) } else { LevelKey::Word });
            }
        }
        for (path, landmark) in LANDMARKS {
            self.at(path).landmark = Some(landmark);
        }
        for path in WRAPPERS.into_iter().chain(wanted.wrappers.iter().map(String::as_str)) {
            self.at(path).wrapper = true;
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
            self.at(path).time.get_or_insert(rank);
        }
        self.at("instant.nanoOfSecond").nanos = true;
    }

    fn add_fields(&mut self, wanted: &Wanted<'_>) {
        for (field, source) in wanted.fields.iter().enumerate() {
            match source {
                FieldSource::Header(name) => self.header_fields.push((name.as_bytes().into(), field)),
                FieldSource::Paths(paths) => {
                    for (rank, path) in paths.iter().enumerate() {
                        self.at(path).fields.push(FieldPath { field, rank });
                    }
                }
            }
        }
    }

    fn add_member(&mut self, name: &str, id: MemberId) {
        self.at(name).members.push((name.as_bytes().into(), id));
    }
}
