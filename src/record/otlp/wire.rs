//! Protobuf's wire format, read in place.

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

/// Values that are nested more deeply are refused, which bounds the stack.
pub const MAX_DEPTH: usize = 64;

/// Why a request cannot be decoded, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}, at byte {position}{}{path}", if path.is_empty() { "" } else { " in " })]
pub struct Undecodable {
    cause: &'static str,
    position: usize,
    path: String,
}

/// Boxed, so that the results of the hot functions stay small.
pub type Decoded<T = ()> = Result<T, Box<Undecodable>>;

impl Undecodable {
    #[cold]
    pub fn new(cause: &'static str, position: usize) -> Box<Self> {
        Box::new(Self { cause, position, path: String::new() })
    }

    /// Puts a step in front of the path.
    #[cold]
    pub fn within(mut self: Box<Self>, name: &str, index: Option<usize>) -> Box<Self> {
        let (index, dot) = (index.map(|index| format!("[{index}]")), if self.path.is_empty() { "" } else { "." });
        self.path = format!("{name}{}{dot}{}", index.unwrap_or_default(), self.path);
        self.path.truncate(200);
        self
    }
}

/// An encoded message, or the part of one that has not been read yet.
#[derive(Clone, Copy, Default)]
pub struct Message<'a> {
    pub bytes: &'a [u8],
    /// In the request.
    pub position: usize,
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32(u32),
    Bytes(Message<'a>),
}

impl<'a> Message<'a> {
    pub fn error(&self, cause: &'static str) -> Box<Undecodable> {
        Undecodable::new(cause, self.position)
    }

    /// The next field, with its tag.
    #[inline(always)]
    pub fn next_field(&mut self) -> Decoded<Option<(u32, Value<'a>)>> {
        if self.bytes.is_empty() {
            return Ok(None);
        }
        let mut rest = self.bytes;
        let end = self.position + rest.len();
        let field = read_field(&mut rest, end).ok_or_else(|| self.error("a field is cut short or is not protobuf"))?;
        *self = Self { bytes: rest, position: end - rest.len() };
        Ok(Some(field))
    }

    /// Visits each occurrence of a string or a message, with its index.
    #[inline]
    pub fn each(mut self, tag: u32, mut visit: impl FnMut(usize, Self) -> Decoded) -> Decoded {
        let mut index = 0;
        while let Some((found, value)) = self.next_field()? {
            match value {
                _ if found != tag => continue,
                Value::Bytes(message) => visit(index, message)?,
                _ => return Err(self.error("a field has the wrong wire type")),
            }
            index += 1;
        }
        Ok(())
    }

    /// Of a field that is not repeated, the last occurrence counts.
    #[inline]
    pub fn last(self, tag: u32) -> Decoded<Self> {
        let mut last = Self::default();
        self.each(tag, |_, message| {
            last = message;
            Ok(())
        })?;
        Ok(last)
    }
}

#[inline(always)]
fn read_field<'a>(rest: &mut &'a [u8], end: usize) -> Option<(u32, Value<'a>)> {
    let (tag, wire_type) = decode_key(rest).ok()?;
    let value = match wire_type {
        WireType::Varint => Value::Varint(decode_varint(rest).ok()?),
        WireType::SixtyFourBit => Value::Fixed64(u64::from_le_bytes(*rest.split_off(..8)?.first_chunk()?)),
        WireType::ThirtyTwoBit => Value::Fixed32(u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?)),
        WireType::LengthDelimited => {
            let length = decode_varint(rest).ok()?.try_into().ok()?;
            Value::Bytes(Message { position: end - rest.len(), bytes: rest.split_off(..length)? })
        }
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((tag, value))
}

/// A request starts with the key of its one field, which happens to be a line feed, then a length, and then the key of
/// a resource, a scope's logs, a schema or, if the length was 0, the next resource.
#[inline]
pub fn may_be_request(bytes: &[u8]) -> bool {
    let [b'\n', rest @ ..] = bytes else { return false };
    let mut rest = rest;
    decode_varint(&mut rest).is_ok() && matches!(rest, [0x0a | 0x12 | 0x1a, ..])
}

pub fn put_varint(out: &mut Vec<u8>, tag: u32, value: u64) {
    encode_key(tag, WireType::Varint, out);
    encode_varint(value, out);
}

pub fn put_bytes(out: &mut Vec<u8>, tag: u32, bytes: &[u8]) {
    encode_key(tag, WireType::LengthDelimited, out);
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

pub fn put_fixed<const N: usize>(out: &mut Vec<u8>, tag: u32, bytes: [u8; N]) {
    encode_key(tag, if N == 8 { WireType::SixtyFourBit } else { WireType::ThirtyTwoBit }, out);
    out.extend_from_slice(&bytes);
}

/// The length is not known beforehand, so it takes five bytes, as a varint may.
pub fn put_message(out: &mut Vec<u8>, tag: u32, write: impl FnOnce(&mut Vec<u8>) -> Decoded) -> Decoded {
    encode_key(tag, WireType::LengthDelimited, out);
    out.extend_from_slice(&[0x80, 0x80, 0x80, 0x80, 0]);
    let start = out.len();
    write(out)?;
    let length = out.len() - start;
    for (byte, shift) in out[start - 5..start].iter_mut().zip((0..).step_by(7)) {
        *byte |= (length >> shift) as u8 & 0x7f;
    }
    Ok(())
}
