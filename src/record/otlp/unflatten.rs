//! Writes lane records as an OTLP request, and reads the answer. Each record is one `ResourceLogs`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, Utc};

use super::flatten::{BYTES_KEY, DOUBLE_KEY};
use super::schema::{self, Field, Kind, Schema};
use super::wire::{Decoded, MAX_DEPTH, Message, Undecodable, Value, put_bytes, put_fixed, put_message, put_varint};
use crate::record::Severity;
use crate::record::json::{self, RawStr, Scanner};

/// A record that has none of these did not come as OTLP, or had nothing but a body and attributes.
const TELLING_MEMBERS: [&str; 5] = ["severity_number", "severity_text", "observed_timestamp", "resource", "scope"];

/// A member's name, and its value as JSON.
type Pair<'a> = (RawStr<'a>, &'a [u8]);

/// Appends a record that `flatten` made, with all that it had. Its annotations become attributes, unless it has one of
/// that name. Returns false, with nothing appended, for any other record.
pub fn unflatten(record: &[u8], out: &mut Vec<u8>) -> bool {
    let (start, members) = (out.len(), members_of(record).unwrap_or_default());
    let is_otlp = TELLING_MEMBERS.iter().any(|name| find(&members, name).is_some());
    let is_written = is_otlp && write_record(&members, out).is_some();
    out.truncate(if is_written { out.len() } else { start });
    is_written
}

/// Appends any record, with its JSON as the body.
pub fn wrap(record: &[u8], severity: Severity, time: Option<DateTime<Utc>>, out: &mut Vec<u8>) {
    let number = match severity {
        Severity::Unknown => 0,
        Severity::Trace => 1,
        Severity::Debug => 5,
        Severity::Info => 9,
        Severity::Warn => 13,
        Severity::Error => 17,
        Severity::Critical => 19,
        Severity::Fatal => 21,
    };
    let log_record = |out: &mut Vec<u8>| {
        put_fixed(out, 1, time.and_then(nanos_of).unwrap_or(0).to_le_bytes());
        put_varint(out, 2, number);
        put_bytes(out, 3, if number == 0 { b"" } else { severity.as_str().as_bytes() });
        nested(out, 5, |out| {
            put_bytes(out, 1, String::from_utf8_lossy(record).as_bytes());
            Some(())
        })
    };
    let scope_logs = |out: &mut Vec<u8>| nested(out, schema::LOG_RECORDS.tag, log_record);
    nested(out, schema::RESOURCE_LOGS.tag, |out| nested(out, schema::SCOPE_LOGS.tag, scope_logs));
}

/// The server's message, if its answer says that it rejected records.
pub fn read_rejection(answer: &[u8]) -> Decoded<Option<&[u8]>> {
    let (mut partial_success, mut rejected, mut reason) =
        (Message { bytes: answer, position: 0 }.last(1)?, 0, &b""[..]);
    while let Some(field) = partial_success.next_field()? {
        match field {
            (1, Value::Varint(count)) => rejected = count,
            (2, Value::Bytes(text)) => reason = text.bytes,
            _ => {}
        }
    }
    Ok((rejected > 0).then_some(reason))
}

fn write_record(members: &[Pair<'_>], out: &mut Vec<u8>) -> Option<()> {
    let log_record = |out: &mut Vec<u8>| {
        write_fields(members, &schema::LOG_RECORD, out)?;
        let attributes = find(members, "attributes").and_then(members_of).unwrap_or_default();
        for member in members.iter().filter(|(name, _)| !is_among(name, &schema::LOG_RECORD_MEMBERS)) {
            if !attributes.iter().any(|(name, _)| name.bytes == member.0.bytes) {
                write_pair(member, 6, 0, out)?;
            }
        }
        Some(())
    };
    nested(out, schema::RESOURCE_LOGS.tag, |out| {
        nested(out, schema::RESOURCE.tag, |out| write_fields(members, &schema::RESOURCE_FIELDS, out))?;
        write_fields(members, &[schema::RESOURCE_SCHEMA_URL], out)?;
        nested(out, schema::SCOPE_LOGS.tag, |out| {
            write_fields(members, &[schema::SCOPE, schema::SCOPE_SCHEMA_URL], out)?;
            nested(out, schema::LOG_RECORDS.tag, log_record)
        })
    })
}

fn write_fields(members: &[Pair<'_>], schema: &Schema, out: &mut Vec<u8>) -> Option<()> {
    schema
        .iter()
        .try_for_each(|field| find(members, field.member).map_or(Some(()), |json| write_field(field, json, out)))
}

fn write_object(tag: u32, schema: &Schema, json: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let members = members_of(json)?;
    let is_known = |(name, _): &Pair<'_>| schema.iter().any(|field| field.member.as_bytes() == name.bytes);
    members.iter().all(is_known).then(|| nested(out, tag, |out| write_fields(&members, schema, out)))?
}

fn write_field(&Field { tag, kind, .. }: &Field, json: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match kind {
        Kind::Text => put_bytes(out, tag, text_of(json)?.as_bytes()),
        Kind::Int | Kind::Severity => put_varint(out, tag, number::<i64>(json)? as u64),
        Kind::Fixed32 => put_fixed(out, tag, number::<u32>(json)?.to_le_bytes()),
        Kind::Time => put_fixed(out, tag, nanos_of(text_of(json)?.parse().ok()?)?.to_le_bytes()),
        Kind::Id => {
            put_bytes(out, tag, &const_hex::decode(text_of(json)?).ok().filter(|id| matches!(id.len(), 8 | 16))?)
        }
        Kind::Value => nested(out, tag, |out| write_value(json, 0, out))?,
        Kind::Map => members_of(json)?.iter().try_for_each(|member| write_pair(member, tag, 0, out))?,
        Kind::Message(schema) => write_object(tag, schema, json, out)?,
        Kind::List(schema) => elements_of(json)?.try_for_each(|item| write_object(tag, schema, item, out))?,
        Kind::Texts => {
            elements_of(json)?.try_for_each(|item| text_of(item).map(|text| put_bytes(out, tag, text.as_bytes())))?
        }
        Kind::Bool | Kind::Double | Kind::Bytes => return None,
    }
    Some(())
}

fn write_pair((name, json): &Pair<'_>, tag: u32, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    let mut scratch = Vec::new();
    let key = str::from_utf8(name.decode(&mut scratch)).ok()?;
    let is_escaped =
        key.starts_with("$$") && [&BYTES_KEY[1..], &DOUBLE_KEY[1..]].contains(&key.trim_start_matches('$'));
    nested(out, tag, |out| {
        put_bytes(out, 1, &key.as_bytes()[usize::from(is_escaped)..]);
        nested(out, 2, |out| write_value(json, depth, out))
    })
}

/// The fields of an `AnyValue`.
fn write_value(json: &[u8], depth: usize, out: &mut Vec<u8>) -> Option<()> {
    let double = |number: f64, out: &mut Vec<u8>| put_fixed(out, 4, number.to_le_bytes());
    match json.first().filter(|_| depth < MAX_DEPTH)? {
        b'n' => {}
        b'"' => put_bytes(out, 1, text_of(json)?.as_bytes()),
        b't' | b'f' => put_varint(out, 2, (json == b"true").into()),
        b'[' => nested(out, 5, |out| {
            json::elements(json).try_for_each(|item| nested(out, 1, |out| write_value(item, depth + 1, out)))
        })?,
        b'{' => match &members_of(json)?[..] {
            [(key, text)] if is_among(key, &[BYTES_KEY]) => {
                put_bytes(out, 7, &BASE64_STANDARD.decode(text_of(text)?).ok()?)
            }
            [(key, text)] if is_among(key, &[DOUBLE_KEY]) => double(text_of(text)?.parse().ok()?, out),
            members => {
                nested(out, 6, |out| members.iter().try_for_each(|member| write_pair(member, 1, depth + 1, out)))?
            }
        },
        _ if json.iter().any(|byte| b".eE".contains(byte)) => double(number(json)?, out),
        _ => put_varint(out, 3, number::<i64>(json)? as u64),
    }
    Some(())
}

fn nested(out: &mut Vec<u8>, tag: u32, write: impl FnOnce(&mut Vec<u8>) -> Option<()>) -> Option<()> {
    put_message(out, tag, |out| write(out).ok_or_else(|| Undecodable::new("it does not fit OTLP", 0))).ok()
}

fn members_of(json: &[u8]) -> Option<Vec<Pair<'_>>> {
    let mut members = Vec::new();
    Scanner::new(json).members(|scanner, key| scanner.raw_value().map(|value| members.push((key.name, value)))).ok()?;
    Some(members)
}

fn elements_of(json: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    json.starts_with(b"[").then(|| json::elements(json))
}

fn is_among(name: &RawStr<'_>, names: &[&str]) -> bool {
    names.iter().any(|each| each.as_bytes() == name.bytes)
}

fn find<'a>(members: &[Pair<'a>], wanted: &str) -> Option<&'a [u8]> {
    members.iter().find(|(name, _)| name.bytes == wanted.as_bytes()).map(|&(_, json)| json)
}

fn text_of(json: &[u8]) -> Option<String> {
    serde_json::from_slice(json).ok()
}

fn number<T: std::str::FromStr>(json: &[u8]) -> Option<T> {
    str::from_utf8(json).ok()?.parse().ok()
}

fn nanos_of(time: DateTime<Utc>) -> Option<u64> {
    u64::try_from(time.timestamp()).ok()?.checked_mul(1_000_000_000)?.checked_add(time.timestamp_subsec_nanos().into())
}
