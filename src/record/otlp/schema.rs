//! The messages of `opentelemetry/proto/logs/v1/logs.proto`, and the member that each field becomes.

use Kind::{Bool, Bytes, Double, Fixed32, Id, Int, List, Map, Message, Severity, Text, Texts, Time, Value};

pub type Schema = [Field];

#[derive(Clone, Copy)]
pub struct Field {
    pub tag: u32,
    /// As the `.proto` file spells it. OTLP's JSON has it in camel case.
    pub name: &'static str,
    pub member: &'static str,
    pub kind: Kind,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Texts,
    Bool,
    Int,
    Severity,
    Fixed32,
    Double,
    /// Nanoseconds since the epoch.
    Time,
    /// Bytes that JSON has in hexadecimal.
    Id,
    Bytes,
    /// An `AnyValue`.
    Value,
    /// Repeated `KeyValue`s.
    Map,
    Message(&'static Schema),
    /// A repeated message.
    List(&'static Schema),
}

impl Kind {
    pub fn is_repeated(self) -> bool {
        matches!(self, Texts | Map | List(_))
    }
}

const fn field(tag: u32, name: &'static str, kind: Kind) -> Field {
    Field { tag, name, member: name, kind }
}

const fn renamed(tag: u32, name: &'static str, member: &'static str, kind: Kind) -> Field {
    Field { tag, name, member, kind }
}

pub const REQUEST_KEYS: [&str; 2] = ["resourceLogs", "resource_logs"];

pub const RESOURCE_LOGS: Field = field(1, "resource_logs", List(&[RESOURCE, SCOPE_LOGS, RESOURCE_SCHEMA_URL]));
pub const RESOURCE: Field = field(1, "resource", Message(&RESOURCE_FIELDS));
pub const SCOPE_LOGS: Field = field(2, "scope_logs", List(&[SCOPE, LOG_RECORDS, SCOPE_SCHEMA_URL]));
pub const RESOURCE_SCHEMA_URL: Field = renamed(3, "schema_url", "resource_schema_url", Text);
pub const SCOPE: Field = field(1, "scope", Message(&SCOPE_FIELDS));
pub const LOG_RECORDS: Field = field(2, "log_records", List(&LOG_RECORD));
pub const SCOPE_SCHEMA_URL: Field = renamed(3, "schema_url", "scope_schema_url", Text);

/// `resource` is the attributes themselves, as people write paths, so the rest stands beside it.
pub static RESOURCE_FIELDS: [Field; 3] = [
    renamed(1, "attributes", "resource", Map),
    renamed(2, "dropped_attributes_count", "resource_dropped_attributes_count", Int),
    renamed(3, "entity_refs", "resource_entity_refs", List(&ENTITY_REF)),
];

static ENTITY_REF: [Field; 4] = [
    field(1, "schema_url", Text),
    field(2, "type", Text),
    field(3, "id_keys", Texts),
    field(4, "description_keys", Texts),
];

static SCOPE_FIELDS: [Field; 4] = [
    field(1, "name", Text),
    field(2, "version", Text),
    field(3, "attributes", Map),
    field(4, "dropped_attributes_count", Int),
];

pub static LOG_RECORD: [Field; 11] = [
    renamed(1, "time_unix_nano", "timestamp", Time),
    renamed(11, "observed_time_unix_nano", "observed_timestamp", Time),
    field(3, "severity_text", Text),
    field(2, "severity_number", Severity),
    field(12, "event_name", Text),
    field(5, "body", Value),
    field(6, "attributes", Map),
    field(7, "dropped_attributes_count", Int),
    field(9, "trace_id", Id),
    field(10, "span_id", Id),
    field(8, "flags", Fixed32),
];

pub static KEY_VALUE: [Field; 2] = [field(1, "key", Text), field(2, "value", Value)];

pub static ANY_VALUE: [Field; 7] = [
    field(1, "string_value", Text),
    field(2, "bool_value", Bool),
    field(3, "int_value", Int),
    field(4, "double_value", Double),
    field(5, "array_value", Message(&[field(1, "values", List(&ANY_VALUE))])),
    field(6, "kvlist_value", Message(&[field(1, "values", Map)])),
    field(7, "bytes_value", Bytes),
];

/// Every top-level member that a record can have.
pub static LOG_RECORD_MEMBERS: std::sync::LazyLock<Vec<&str>> = std::sync::LazyLock::new(|| {
    let fields = LOG_RECORD.iter().chain(&RESOURCE_FIELDS).chain([&RESOURCE_SCHEMA_URL, &SCOPE, &SCOPE_SCHEMA_URL]);
    fields.map(|field| field.member).collect()
});
