//! The members of a JSON record that hold a level, that tell who wrote it, and that wrap another record.

use super::evidence::Rank::{self, Default, Doubtful, Hinted, Stamped, Stated};
use super::scales::{self, Scale};
use crate::record::json::parse_number;
use crate::record::severity::{Severity, Usage};

/// What the other members of an object show about its producer, as a set of bits.
pub type Landmarks = u32;

const APP_INSIGHTS: Landmarks = 1;
const AZURE: Landmarks = 1 << 1;
const CHANNEL: Landmarks = 1 << 2;
const CLEF_LEVEL: Landmarks = 1 << 3;
const CLOUD_LOGGING: Landmarks = 1 << 4;
/// A container's runtime has passed it on, and stamps an error on all that came from stderr.
const CONTAINER: Landmarks = 1 << 5;
const DATADOG: Landmarks = 1 << 6;
const EVENT_ID: Landmarks = 1 << 7;
const FALCO: Landmarks = 1 << 8;
const GELF: Landmarks = 1 << 9;
const KUBERNETES: Landmarks = 1 << 10;
const LAMBDA: Landmarks = 1 << 11;
/// A logging library has written the envelope itself.
const LOGGER: Landmarks = 1 << 12;
const MESSAGE: Landmarks = 1 << 13;
const OTEL: Landmarks = 1 << 14;
/// Its `severity` has a numbering that is not built in.
const OTHER_SCALE: Landmarks = 1 << 15;
const PINO: Landmarks = 1 << 16;
const SERILOG_SINK: Landmarks = 1 << 17;
/// MongoDB's, and those of zap in development.
const SHORT_KEYS: Landmarks = 1 << 18;
const SPLUNK: Landmarks = 1 << 19;
const STATUS: Landmarks = 1 << 20;
const SYSLOG: Landmarks = 1 << 21;
const THREAT: Landmarks = 1 << 22;
const WINDOWS: Landmarks = 1 << 23;

/// Any one of the paths shows the landmark.
#[rustfmt::skip]
pub const LANDMARK_KEYS: &[(Landmarks, &str)] = &[
    (APP_INSIGHTS,     "iKey operation_Id OperationId AppRoleName cloud_RoleName TimeGenerated itemType"),
    (AZURE,            "resultDescription LogSource"),
    (CHANNEL,          "channel"),
    (CLEF_LEVEL,       "@l"),
    (CLOUD_LOGGING,    "textPayload jsonPayload"),
    (CONTAINER,        "container_name container_id container_id_full container.id _stream _pod_name"),
    (CONTAINER | GELF, "_container_name _container_id"),
    (DATADOG,          "ddsource ddtags"),
    (EVENT_ID,         "EventID event_id"),
    (FALCO,            "rule output_fields"),
    (GELF,             "short_message source_host gl2_source_input"),
    (KUBERNETES,       "kubernetes"),
    (LAMBDA,           "errorMessage"),
    (LOGGER,           "_logger _logger_name _loggerName _thread _thread_name"),
    (MESSAGE,          "message msg"),
    (SHORT_KEYS,       "t"),
    (OTEL,             "severityText severity_text"),
    (OTHER_SCALE,      "SeverityName severity_name triggerid signature_id cvss"),
    (PINO,             "time pid hostname"),
    (SERILOG_SINK,     "events.MessageTemplate events.RenderedMessage"),
    (SPLUNK,           "sourcetype"),
    (STATUS,           "status"),
    (SYSLOG,           "facility facility_code syslog_facility syslogfacility syslogtag severity_label ident"),
    (THREAT,           "cefVersion deviceVendor leefVersion schemaVersion detectorId"),
    (WINDOWS,          "ProviderName provider_name levelText EventRecordID Computer SourceModuleType"),
];

pub type ValueTest = fn(&[u8]) -> bool;

/// These paths show the landmark only if their value passes the test.
pub const LANDMARK_VALUES: &[(Landmarks, &str, ValueTest)] = &[
    (CONTAINER, "logName", |name| name.ends_with(b"stderr")),
    // Docker's syslog driver tags each line with the container's id.
    (CONTAINER, "appname ident program programname", |tag| tag.len() == 12 && tag.iter().all(u8::is_ascii_hexdigit)),
];

/// A member in which a shipper puts the program's own record or line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wrapper {
    Always,
    /// Data uses the key too, so it is read only beside these landmarks, and where nothing else states a level.
    Fallback(Landmarks),
}

#[rustfmt::skip]
pub const WRAPPERS: &[(Wrapper, &str)] = &[
    (Wrapper::Always,               "log message record short_message body.stringValue jsonPayload textPayload log_processed"),
    (Wrapper::Fallback(0),          "msg _msg @message line raw _raw json parsed structured"),
    (Wrapper::Fallback(0),          "syslog_message SyslogMessage resultDescription LogMessage properties.log"),
    (Wrapper::Fallback(KUBERNETES), "data payload content"),
    (Wrapper::Fallback(SPLUNK),     "event"),
    (Wrapper::Fallback(STATUS),     "attributes"),
];

/// For each path, the first row that applies and can read the value gives the evidence.
#[rustfmt::skip]
pub const LEVEL_KEYS: &[LevelKey] = &[
    key("Cloud Logging",        Default,  "severity").beside(CLOUD_LOGGING | CONTAINER).only(Severity::Error),
    key("Cloud Logging",        Stamped,  "severity").beside(CLOUD_LOGGING).or(scales::cloud_logging),
    key("Docker",               Default,  PARSED_SYSLOG).beside(CONTAINER).or(scales::syslog).only(Severity::Error),
    key("Docker",               Default,  SYSLOG_OR_NOT).beside(SYSLOG | CONTAINER).or(scales::syslog).only(Severity::Error),
    key("Docker",               Default,  "PRIORITY").exactly().beside(CONTAINER).or(scales::syslog).only(Severity::Error),
    key("Docker",               Default,  "level").beside(GELF | CONTAINER).numbers(scales::syslog).only(Severity::Error),
    key("Docker",               Default,  "pri syslog_pri priority").beside(SYSLOG | CONTAINER).numbers(scales::syslog_priority).only(Severity::Error),
    key("Docker",               Default,  "syslog.priority log.syslog.priority").beside(CONTAINER).numbers(scales::syslog_priority).only(Severity::Error),
    key("Azure",                Default,  "level loglevel").beside(AZURE).only(Severity::Error),
    key("Azure",                Stamped,  "level loglevel").beside(AZURE),
    key("journald",             Stamped,  "PRIORITY").exactly().or(scales::syslog),
    key("parsed syslog",        Stamped,  PARSED_SYSLOG).or(scales::syslog),
    key("parsed syslog",        Stamped,  SYSLOG_OR_NOT).beside(SYSLOG).or(scales::syslog),
    key("parsed syslog",        Stamped,  "severity_number severityNumber").beside(SYSLOG).numbers(scales::otel),
    key("parsed syslog",        Stamped,  "pri syslog_pri priority").beside(SYSLOG).numbers(scales::syslog_priority),
    key("parsed syslog",        Stamped,  "syslog.priority log.syslog.priority").numbers(scales::syslog_priority),
    key("GELF",                 Stated,   "level").beside(GELF | LOGGER).numbers(scales::syslog),
    key("GELF",                 Doubtful, "level").beside(GELF | CONTAINER).numbers(gelf_default),
    key("GELF",                 Default,  "level").beside(GELF).numbers(gelf_default),
    key("GELF",                 Stamped,  "level").beside(GELF).numbers(scales::syslog),
    key("GELF",                 Stated,   "level").beside(GELF).numbers(scales::pino),
    key("Windows",              Stated,   "level").beside(WINDOWS).numbers(scales::windows),
    key("Windows",              Stated,   "level").beside(EVENT_ID | CHANNEL).numbers(scales::windows),
    key("Windows",              Stated,   "System.Level").numbers(scales::windows),
    key("Windows",              Stated,   "EventType").beside(WINDOWS).common_words(),
    key("parsed syslog",        Stamped,  "level SeverityLevel severity_code").beside(SYSLOG).or(scales::syslog),
    key("a level key",          Stated,   "severity level log.level level.name levelname level_name lvl @l @level levelText"),
    key("a level key",          Stated,   "level.levelStr _meta.logLevelName LevelDisplayName error_severity SeverityLevel"),
    key("a level key",          Hinted,   "loglevel log_level log-level log_severity @severity _level sev").by_the_logger(),
    key("a level key",          Hinted,   "fields.level labels.level"),
    key("a level key",          Stated,   "l").beside(SHORT_KEYS).common_words(),
    key("Monolog",              Stated,   "level").beside(CHANNEL).numbers(scales::monolog),
    key("pino, Bunyan",         Stated,   "level").beside(PINO).numbers(scales::pino),
    key("Python",               Stated,   "levelno level_number").or(scales::python),
    key("OpenTelemetry",        Stated,   "severityText severity_text resourceLogs.scopeLogs.logRecords.severityText"),
    key("OpenTelemetry",        Stated,   "severityNumber severity_number resourceLogs.scopeLogs.logRecords.severityNumber").or(scales::otel),
    key("OpenTelemetry",        Stated,   "severity").beside(OTEL).numbers(scales::otel),
    key("Application Insights", Stated,   "severity SeverityLevel").beside(APP_INSIGHTS).numbers(scales::app_insights),
    key("Application Insights", Stated,   "data.baseData.severityLevel").or(scales::app_insights),
    key("CEF, GuardDuty",       Stated,   "severity").beside(THREAT).numbers(scales::threat),
    key("MongoDB",              Stated,   "s").beside(SHORT_KEYS),
    key("Falco",                Stated,   "priority").beside(FALCO),
    key("Serilog",              Stated,   "events.Level").beside(SERILOG_SINK),
    key("Serilog",              Stated,   "@mt @m").unless(CLEF_LEVEL).means(Severity::Info),
    key("Lambda",               Hinted,   "errorType").beside(LAMBDA).means(Severity::Error),
    key("Loki",                 Hinted,   "detected_level"),
    key("Datadog",              Default,  "status").exactly().beside(MESSAGE).common_words().only(Severity::Error),
    key("Datadog",              Default,  "status").exactly().beside(MESSAGE).common_words().only(Severity::Info),
    key("Datadog",              Hinted,   "status").exactly().beside(MESSAGE).common_words(),
    key("Datadog",              Hinted,   "status").exactly().beside(MESSAGE).only(Severity::Fatal),
    key("Datadog",              Hinted,   "status").exactly().beside(DATADOG),
    key("a key of data",        Doubtful, "status priority").common_words(),
    key("a bare number",        Hinted,   "severity").unless(OTEL | APP_INSIGHTS | THREAT | OTHER_SCALE).numbers(scales::syslog),
    key("a bare number",        Doubtful, "level").numbers(scales::python).only(Severity::Critical),
];

const PARSED_SYSLOG: &str = "syslog_severity syslog_severity_code syslogseverity syslogseverity-text syslog.severity \
    syslog.severity_label log.syslog.severity.name log.syslog.severity.code";
/// Keys that are a program's own, except beside syslog's facility.
const SYSLOG_OR_NOT: &str = "severity severity_text severityText";

/// GELF's level for a sender that has none is alert.
fn gelf_default(number: f64) -> Severity {
    if number == 1.0 { Severity::Critical } else { Severity::Unknown }
}

#[derive(Clone, Copy, Debug)]
pub struct LevelKey {
    pub producer: &'static str,
    pub rank: Rank,
    /// With white space between them.
    pub paths: &'static str,
    /// Whether the logger wrote it beside its message, which is then prose and has no header.
    pub is_the_loggers: bool,
    beside: Landmarks,
    unless: Landmarks,
    is_exact: bool,
    words: Words,
    scale: Option<Scale>,
    only: Option<Severity>,
}

#[derive(Clone, Copy, Debug)]
enum Words {
    None,
    Common,
    All,
    /// The member says this by being there.
    Presence(Severity),
}

/// What a member holds, read before it is known whose it is.
#[derive(Clone, Copy, Debug)]
pub struct LevelValue {
    word: Severity,
    is_common: bool,
    number: Option<f64>,
    /// Whether the key has the letter case of the table.
    is_exact: bool,
}

impl LevelValue {
    #[inline]
    pub fn new(text: &[u8], is_exact: bool) -> Self {
        let (word, usage, number) = match Severity::from_word(text) {
            Some((word, usage)) => (word, usage, None),
            None => match parse_number(text.trim_ascii()) {
                None => (Severity::from_label(text), Usage::Ordinary, None),
                number => (Severity::Unknown, Usage::Ordinary, number),
            },
        };
        Self { word, is_common: usage == Usage::Common, number, is_exact }
    }
}

/// A row that reads level words, however they are dressed.
const fn key(producer: &'static str, rank: Rank, paths: &'static str) -> LevelKey {
    let is_the_loggers = matches!(rank, Stated);
    let (words, scale, only) = (Words::All, None, None);
    LevelKey { producer, rank, paths, is_the_loggers, beside: 0, unless: 0, is_exact: false, words, scale, only }
}

impl LevelKey {
    /// The row for a path in `severity.paths`, which holds a level whatever stands beside it.
    pub fn named_by_user(path: &str) -> Self {
        let row = key("`severity.paths`", Stated, "");
        if path.eq_ignore_ascii_case("priority") { row.or(scales::syslog) } else { row }
    }

    /// Needs all of them.
    const fn beside(self, beside: Landmarks) -> Self {
        Self { beside, ..self }
    }

    /// Is ruled out by any of them.
    const fn unless(self, unless: Landmarks) -> Self {
        Self { unless, ..self }
    }

    const fn exactly(self) -> Self {
        Self { is_exact: true, ..self }
    }

    const fn by_the_logger(self) -> Self {
        Self { is_the_loggers: true, ..self }
    }

    const fn or(self, scale: Scale) -> Self {
        Self { scale: Some(scale), ..self }
    }

    const fn numbers(self, scale: Scale) -> Self {
        Self { words: Words::None, ..self.or(scale) }
    }

    const fn common_words(self) -> Self {
        Self { words: Words::Common, ..self }
    }

    const fn means(self, severity: Severity) -> Self {
        Self { words: Words::Presence(severity), ..self }
    }

    const fn only(self, severity: Severity) -> Self {
        Self { only: Some(severity), ..self }
    }

    #[inline]
    pub fn read(&self, value: &LevelValue, landmarks: Landmarks) -> Option<Severity> {
        if self.beside & !landmarks != 0 || self.unless & landmarks != 0 || (self.is_exact && !value.is_exact) {
            return None;
        }
        let severity = match (self.words, value.number) {
            (Words::Presence(severity), _) => severity,
            (_, Some(number)) => self.scale?(number),
            (Words::All, None) => value.word,
            (Words::Common, None) if value.is_common => value.word,
            (Words::Common | Words::None, None) => return None,
        };
        (severity != Severity::Unknown && self.only.is_none_or(|only| only == severity)).then_some(severity)
    }
}
