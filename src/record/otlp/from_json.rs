//! Rewrites a request in OTLP's JSON as protobuf, in one pass.
//!
//! It also takes what protobuf's general JSON mapping writes: names in snake case, ids in base64, and named severities.

use base64::Engine;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::schema::{self, Field, Kind, Schema};
use super::wire::{Decoded, MAX_DEPTH, Undecodable, put_bytes, put_fixed, put_message, put_varint};
use crate::record::json::{Malformed, RawStr, Scan, Scanner};

const SEVERITY_NAMES: [&str; 6] = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"];

/// Replaces `out` with the request. Members that OTLP does not have are ignored, as it asks.
pub fn from_json(json: &[u8], out: &mut Vec<u8>) -> Decoded {
    out.clear();
    let mut reader = Reader { scratch: Vec::new(), depth: 0 };
    let mut scanner = Scanner::new(json);
    reader.message(&mut scanner, &[schema::RESOURCE_LOGS], out)?;
    scanner.finish().map_err(|Malformed| Undecodable::new("there is more after the request", scanner.position()))
}

struct Reader {
    scratch: Vec<u8>,
    depth: usize,
}

/// Keeps the cause of an error, which the scanner's own type has no room for.
#[inline]
fn scan<'a>(
    scanner: &mut Scanner<'a>,
    expected: &'static str,
    scan: impl FnOnce(&mut Scanner<'a>, &mut dyn FnMut(Decoded) -> Scan) -> Scan,
) -> Decoded {
    let mut cause = None;
    let scanned = scan(scanner, &mut |decoded| decoded.map_err(|error| cause = Some(error)).map_err(|()| Malformed));
    scanned.map_err(|Malformed| cause.unwrap_or_else(|| Undecodable::new(expected, scanner.position())))
}

impl Reader {
    fn message(&mut self, scanner: &mut Scanner<'_>, schema: &Schema, out: &mut Vec<u8>) -> Decoded {
        let levels = usize::from(std::ptr::eq(schema, &schema::ANY_VALUE));
        self.depth += levels;
        // A pair that has no value gets a null one, on the next level.
        if self.depth + usize::from(std::ptr::eq(schema, &schema::KEY_VALUE)) > MAX_DEPTH {
            return Err(Undecodable::new("a value is nested too deeply", scanner.position()));
        }
        scan(scanner, "expected a JSON object", |scanner, check| {
            scanner.members(|scanner, key| match schema.iter().find(|field| is_named(field, key.name.bytes)) {
                Some(field) if scanner.peek()? != b'n' => check(self.field(scanner, field, out)),
                _ => scanner.skip(),
            })
        })?;
        self.depth -= levels;
        Ok(())
    }

    fn field(&mut self, scanner: &mut Scanner<'_>, field: &Field, out: &mut Vec<u8>) -> Decoded {
        let mut index = None;
        let decoded = if field.kind.is_repeated() {
            scan(scanner, "expected a JSON array", |scanner, check| {
                scanner.elements(|scanner| {
                    index = Some(index.map_or(0, |index| index + 1));
                    check(self.value(scanner, field, out))
                })
            })
        } else {
            self.value(scanner, field, out)
        };
        decoded.map_err(|error| error.within(field.name, index))
    }

    fn value(&mut self, scanner: &mut Scanner<'_>, &Field { tag, kind, .. }: &Field, out: &mut Vec<u8>) -> Decoded {
        let schema = match kind {
            Kind::Value => &schema::ANY_VALUE[..],
            Kind::Map => &schema::KEY_VALUE,
            Kind::Message(schema) | Kind::List(schema) => schema,
            _ => {
                let position = scanner.position();
                return self
                    .scalar(scanner, tag, kind, out)
                    .ok_or_else(|| Undecodable::new(expectation(kind), position));
            }
        };
        put_message(out, tag, |out| self.message(scanner, schema, out))
    }

    #[inline]
    fn scalar(&mut self, scanner: &mut Scanner<'_>, tag: u32, kind: Kind, out: &mut Vec<u8>) -> Option<()> {
        let is_string = scanner.peek().ok()? == b'"';
        let raw = if is_string { scanner.string() } else { scanner.literal().map(RawStr::plain) };
        let bytes = raw.ok()?.decode(&mut self.scratch);
        let text = || str::from_utf8(bytes).ok();
        match kind {
            Kind::Text | Kind::Texts if is_string => put_bytes(out, tag, bytes),
            Kind::Bool => put_varint(out, tag, text()?.parse::<bool>().ok()?.into()),
            Kind::Int => put_varint(out, tag, i64::try_from(integer(text()?)?).ok()? as u64),
            Kind::Severity => put_varint(out, tag, severity(text()?)? as u64),
            Kind::Fixed32 => put_fixed(out, tag, u32::try_from(integer(text()?)?).ok()?.to_le_bytes()),
            Kind::Time => put_fixed(out, tag, u64::try_from(integer(text()?)?).ok()?.to_le_bytes()),
            Kind::Double => put_fixed(out, tag, text()?.parse::<f64>().ok()?.to_le_bytes()),
            Kind::Id if is_string => put_bytes(out, tag, &const_hex::decode(bytes).ok().or_else(|| base64_id(bytes))?),
            Kind::Bytes if is_string => put_bytes(out, tag, &base64(bytes)?),
            _ => return None,
        }
        Some(())
    }
}

fn expectation(kind: Kind) -> &'static str {
    match kind {
        Kind::Bool => "expected true or false",
        Kind::Int | Kind::Fixed32 | Kind::Severity => "expected an integer",
        Kind::Time => "expected nanoseconds since 1970, as an integer",
        Kind::Double => "expected a number",
        Kind::Id => "expected an id in hexadecimal",
        Kind::Bytes => "expected base64",
        _ => "expected a string",
    }
}

/// In camel case or snake case.
#[inline]
fn is_named(field: &Field, key: &[u8]) -> bool {
    let letters = |name| <[u8]>::iter(name).filter(|&&byte| byte != b'_').map(u8::to_ascii_lowercase);
    key.first() == field.name.as_bytes().first() && letters(key).eq(letters(field.name.as_bytes()))
}

/// JavaScript writes large integers with an exponent.
fn integer(text: &str) -> Option<i128> {
    text.parse()
        .ok()
        .or_else(|| text.parse::<f64>().ok().filter(|number| number.fract() == 0.0).map(|whole| whole as i128))
}

fn severity(text: &str) -> Option<i32> {
    let Some(name) = text.strip_prefix("SEVERITY_NUMBER_") else { return integer(text)?.try_into().ok() };
    let step = |(band, word): (i32, &str)| match name.strip_prefix(word)? {
        "" => Some(4 * band + 1),
        digit => digit.parse().ok().filter(|step| (2..=4).contains(step)).map(|step: i32| 4 * band + step),
    };
    (0..).zip(SEVERITY_NAMES).find_map(step).or((name == "UNSPECIFIED").then_some(0))
}

fn base64(text: &[u8]) -> Option<Vec<u8>> {
    const CONFIG: GeneralPurposeConfig =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    static ENGINES: [GeneralPurpose; 2] =
        [GeneralPurpose::new(&STANDARD, CONFIG), GeneralPurpose::new(&URL_SAFE, CONFIG)];
    ENGINES.iter().find_map(|engine| engine.decode(text).ok())
}

/// Only at the sizes that ids have, since almost any word is base64.
fn base64_id(text: &[u8]) -> Option<Vec<u8>> {
    base64(text).filter(|id| matches!(id.len(), 8 | 16))
}
