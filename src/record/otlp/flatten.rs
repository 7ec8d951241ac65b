//! From a protobuf request to one JSON object for each log record.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, SecondsFormat};

use super::schema::{self, Field, Kind, Schema};
use super::wire::{Decoded, MAX_DEPTH, Message, Value};
use crate::record::json;

/// Above every tag of the schema.
const TAGS: usize = 13;
/// A value that JSON has no notation for is an object with one of these as its only key.
pub const BYTES_KEY: &str = "$bytes";
pub const DOUBLE_KEY: &str = "$double";

/// Buffers that are reused from request to request.
#[derive(Debug, Default)]
pub struct Flattened {
    record: Vec<u8>,
    resource: Vec<u8>,
    scope: Vec<u8>,
    /// The last second that was written, and its text. A batch's times lie close together.
    second: Option<(u64, String)>,
}

/// Hands each record to `emit`, until that returns false.
pub fn flatten(request: &[u8], buffers: &mut Flattened, emit: &mut dyn FnMut(&[u8]) -> bool) -> Decoded {
    let Flattened { record, resource, scope, second } = buffers;
    let mut goes_on = true;
    each(Message { bytes: request, position: 0 }, schema::RESOURCE_LOGS, |resource_logs| {
        let mut writer = Writer::new(resource, second);
        writer.members(resource_logs.last(schema::RESOURCE.tag)?, &schema::RESOURCE_FIELDS)?;
        writer.members(resource_logs, &[schema::RESOURCE_SCHEMA_URL])?;
        each(resource_logs, schema::SCOPE_LOGS, |scope_logs| {
            Writer::new(scope, second).members(scope_logs, &[schema::SCOPE, schema::SCOPE_SCHEMA_URL])?;
            each(scope_logs, schema::LOG_RECORDS, |log_record| {
                if goes_on {
                    Writer::new(record, second).enclosed(b'{', b'}', |writer| {
                        writer.members(log_record, &schema::LOG_RECORD)?;
                        writer.out.extend_from_slice(resource);
                        writer.out.extend_from_slice(scope);
                        Ok(())
                    })?;
                    goes_on = emit(record);
                }
                Ok(())
            })
        })
    })
}

#[inline]
fn each<'a>(message: Message<'a>, field: Field, mut visit: impl FnMut(Message<'a>) -> Decoded) -> Decoded {
    message.each(field.tag, |index, item| visit(item).map_err(|error| error.within(field.name, Some(index))))
}

/// Writes each member and element with a comma before it. The first comma then becomes the opening bracket.
struct Writer<'w> {
    out: &'w mut Vec<u8>,
    second: &'w mut Option<(u64, String)>,
    depth: usize,
}

impl<'w> Writer<'w> {
    fn new(out: &'w mut Vec<u8>, second: &'w mut Option<(u64, String)>) -> Self {
        out.clear();
        Self { out, second, depth: 0 }
    }

    #[inline]
    fn enclosed(&mut self, open: u8, close: u8, write: impl FnOnce(&mut Self) -> Decoded) -> Decoded {
        let start = self.out.len();
        write(self)?;
        match self.out.get_mut(start) {
            Some(comma) => *comma = open,
            None => self.out.push(open),
        }
        self.out.push(close);
        Ok(())
    }

    /// Protobuf cannot tell an absent field from a zero or an empty one, so all of those are left out.
    fn members(&mut self, message: Message<'_>, schema: &Schema) -> Decoded {
        let (mut last, mut rest) = ([None; TAGS], message);
        while let Some((tag, value)) = rest.next_field()? {
            if let Some(slot) = last.get_mut(tag as usize) {
                *slot = Some(value);
            }
        }
        for field in schema {
            let value = match last[field.tag as usize] {
                None | Some(Value::Varint(0) | Value::Fixed64(0) | Value::Fixed32(0)) => continue,
                Some(Value::Bytes(Message { bytes: [], .. })) if !field.kind.is_repeated() => continue,
                Some(value) => value,
            };
            let start = self.out.len();
            self.out.extend_from_slice(b",\"");
            self.out.extend_from_slice(field.member.as_bytes());
            self.out.extend_from_slice(b"\":");
            self.field(message, field, value).map_err(|error| error.within(field.name, None))?;
            if matches!(field.kind, Kind::Message(_))
                && self.out[start + field.member.len()..].len() == r#","":{}"#.len()
            {
                self.out.truncate(start);
            }
        }
        Ok(())
    }

    /// `last` is the field's last value in `message`.
    #[inline]
    fn field(&mut self, message: Message<'_>, field: &Field, last: Value<'_>) -> Decoded {
        match (field.kind, last) {
            (Kind::Text, Value::Bytes(text)) => json::write_lossy_string(self.out, text.bytes),
            (Kind::Int | Kind::Severity, Value::Varint(number)) => json::write_integer(self.out, number as i64),
            (Kind::Fixed32, Value::Fixed32(number)) => json::write_integer(self.out, number.into()),
            (Kind::Time, Value::Fixed64(nanos)) => self.time(nanos),
            (Kind::Id, Value::Bytes(id)) => self.hex(id.bytes),
            (Kind::Value, Value::Bytes(value)) => self.any_value(value)?,
            (Kind::Message(schema), Value::Bytes(inner)) => self.object(inner, schema)?,
            (Kind::Map, _) => self.map(message, field.tag)?,
            (Kind::List(schema), _) => self.array(message, field.tag, |writer, item| writer.object(item, schema))?,
            (Kind::Texts, _) => self.array(message, field.tag, |writer, text| {
                json::write_lossy_string(writer.out, text.bytes);
                Ok(())
            })?,
            _ => return Err(message.error("a field has the wrong wire type")),
        }
        Ok(())
    }

    fn object(&mut self, message: Message<'_>, schema: &Schema) -> Decoded {
        self.enclosed(b'{', b'}', |writer| writer.members(message, schema))
    }

    fn array(&mut self, message: Message<'_>, tag: u32, write: impl Fn(&mut Self, Message<'_>) -> Decoded) -> Decoded {
        self.enclosed(b'[', b']', |writer| {
            message.each(tag, |_, item| {
                writer.out.push(b',');
                write(writer, item)
            })
        })
    }

    fn map(&mut self, message: Message<'_>, tag: u32) -> Decoded {
        self.enclosed(b'{', b'}', |writer| {
            message.each(tag, |_, mut pair| {
                let [mut key, mut value] = [Message::default(); 2];
                while let Some(field) = pair.next_field()? {
                    match field {
                        (1, Value::Bytes(found)) => key = found,
                        (2, Value::Bytes(found)) => value = found,
                        (1 | 2, _) => return Err(pair.error("a field has the wrong wire type")),
                        _ => {}
                    }
                }
                writer.out.push(b',');
                writer.key(key.bytes);
                writer.out.push(b':');
                writer.any_value(value)
            })
        })
    }

    /// A key that could be taken for one of ours gains a `$`.
    #[inline]
    fn key(&mut self, key: &[u8]) {
        let dollars = key.iter().take_while(|&&byte| byte == b'$').count();
        if dollars > 0 && [BYTES_KEY, DOUBLE_KEY].iter().any(|own| *own.as_bytes() == key[dollars - 1..]) {
            json::write_lossy_string(self.out, &[b"$", key].concat());
        } else {
            json::write_lossy_string(self.out, key);
        }
    }

    fn any_value(&mut self, mut message: Message<'_>) -> Decoded {
        let mut last = None;
        while let Some(field) = message.next_field()? {
            if field.0 as usize <= schema::ANY_VALUE.len() {
                last = Some(field);
            }
        }
        self.depth += 1;
        match last {
            _ if self.depth > MAX_DEPTH => return Err(message.error("a value is nested too deeply")),
            None => self.out.extend_from_slice(b"null"),
            Some((1, Value::Bytes(text))) => json::write_lossy_string(self.out, text.bytes),
            Some((2, Value::Varint(flag))) => self.out.extend_from_slice(if flag == 0 { b"false" } else { b"true" }),
            Some((3, Value::Varint(number))) => json::write_integer(self.out, number as i64),
            Some((4, Value::Fixed64(bits))) => self.double(f64::from_bits(bits)),
            Some((5, Value::Bytes(array))) => self.array(array, 1, Self::any_value)?,
            Some((6, Value::Bytes(map))) => self.map(map, 1)?,
            Some((7, Value::Bytes(bytes))) => self.tagged(BYTES_KEY, &BASE64_STANDARD.encode(bytes.bytes)),
            Some(_) => return Err(message.error("a field has the wrong wire type")),
        }
        self.depth -= 1;
        Ok(())
    }

    /// Always with a fraction or an exponent, which tells it from an integer.
    fn double(&mut self, number: f64) {
        match number {
            f64::INFINITY => self.tagged(DOUBLE_KEY, "Infinity"),
            f64::NEG_INFINITY => self.tagged(DOUBLE_KEY, "-Infinity"),
            _ if number.is_nan() => self.tagged(DOUBLE_KEY, "NaN"),
            _ => json::write_float(self.out, number),
        }
    }

    fn tagged(&mut self, key: &str, text: &str) {
        write!(self.out, r#"{{"{key}":"{text}"}}"#).expect("text can always be written to a Vec");
    }

    fn time(&mut self, nanos: u64) {
        const SECOND: u64 = 1_000_000_000;
        self.second.take_if(|(second, _)| *second != nanos / SECOND);
        let (_, text) = self.second.get_or_insert_with(|| {
            let time = DateTime::from_timestamp_secs((nanos / SECOND) as i64).unwrap_or_default();
            (nanos / SECOND, format!("\"{}.", time.to_rfc3339_opts(SecondsFormat::Secs, true).trim_end_matches('Z')))
        });
        self.out.extend_from_slice(text.as_bytes());
        // The leading 1 keeps the fraction's zeros.
        self.out.extend_from_slice(&itoa::Buffer::new().format(SECOND + nanos % SECOND).as_bytes()[1..]);
        self.out.extend_from_slice(b"Z\"");
    }

    fn hex(&mut self, bytes: &[u8]) {
        let start = self.out.len() + 1;
        self.out.resize(start + 2 * bytes.len() + 1, b'"');
        let digits = &mut self.out[start..start + 2 * bytes.len()];
        const_hex::encode_to_slice(bytes, digits).expect("there are two digits for each byte");
    }
}
