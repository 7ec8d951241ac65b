//! Takes the framing off a value, and names the forms that what is left can have.

/// Why no lane can take a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unroutable {
    /// The value is null or blank.
    #[error("the record is empty")]
    Empty,
    /// The value has a NUL byte inside it.
    #[error("the record is binary")]
    Binary,
    /// The value is a batch whose records come to more than the limit.
    #[error("the batch holds too many records")]
    TooMany,
}

/// A value without its framing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload<'a> {
    /// One valid JSON object, from brace to brace.
    Object(&'a [u8]),
    Text(&'a str),
    NotUtf8(&'a [u8]),
}

impl<'a> Payload<'a> {
    pub fn other_than_object(bytes: &'a [u8]) -> Self {
        simdutf8::basic::from_utf8(bytes).map_or(Self::NotUtf8(bytes), Self::Text)
    }

    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Object(bytes) | Self::NotUtf8(bytes) => bytes,
            Self::Text(text) => text.as_bytes(),
        }
    }
}

pub const BOM: &[u8] = b"\xEF\xBB\xBF";

/// Leaves off a Schema Registry prefix, outer NULs and a BOM. White space stays unless a NUL stands inside it.
#[inline]
pub fn unframe(value: &[u8]) -> &[u8] {
    let value = match value {
        [b'{', .., b'}'] => return value,
        [0, _, _, _, _, b'{', ..] => &value[5..],
        _ => value,
    };
    let is_margin = |byte: &&u8| **byte == 0 || byte.is_ascii_whitespace();
    let leading = value.iter().take_while(is_margin).count();
    let value = &value[memchr::memrchr(0, &value[..leading]).map_or(0, |nul| nul + 1)..];
    let core_end = value.len() - value.iter().rev().take_while(is_margin).count();
    let value = &value[..memchr::memchr(0, &value[core_end..]).map_or(value.len(), |nul| core_end + nul)];
    value.trim_prefix(BOM)
}
