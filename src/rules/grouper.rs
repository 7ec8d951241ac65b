//! Reads what records are grouped by: a field, any path, or the fingerprint of their message.

use crate::record::{FieldSource, FieldValues, Reader, Record, Wanted};
use crate::topology::{FINGERPRINT, Field, Topology};

const MESSAGE_PATHS: [&str; 9] =
    ["message", "msg", "@mt", "short_message", "textPayload", "body", "_msg", "log", "event"];
/// A fingerprint covers this much of a message.
const MESSAGE_BYTES: usize = 256;

#[derive(Debug)]
pub struct Grouper {
    reader: Reader,
    values: FieldValues,
    is_fingerprint: bool,
    key: Vec<u8>,
}

impl Grouper {
    /// `by` is a field's name, or else `fingerprint`, or else a path.
    pub fn by(topology: &Topology, by: &str) -> Self {
        match topology.fields.iter().find(|(name, _)| name.eq_ignore_ascii_case(by)) {
            Some((name, field)) => Self::reading(topology, name, field, false),
            None if by.eq_ignore_ascii_case(FINGERPRINT) => {
                Self::reading(topology, "", &field_at(&MESSAGE_PATHS), true)
            }
            None => Self::by_first_of(topology, &[by]),
        }
    }

    pub fn by_first_of(topology: &Topology, paths: &[&str]) -> Self {
        Self::reading(topology, "", &field_at(paths), false)
    }

    fn reading(topology: &Topology, name: &str, field: &Field, is_fingerprint: bool) -> Self {
        let wanted = Wanted { fields: vec![(name, field.source())], time: false, ..topology.wanted_for_time() };
        Self { reader: Reader::new(&wanted), values: FieldValues::default(), is_fingerprint, key: Vec::new() }
    }

    /// As rules would see it. Empty if the record has none.
    pub fn key(&mut self, record: &Record<'_>) -> &[u8] {
        let Ok(payload) = self.reader.read(record) else { return &[] };
        self.values.resolve(&self.reader.reading().raw_fields, 1);
        let value = self.values.get(0).next().map(|value| value.text);
        if !self.is_fingerprint {
            return value.unwrap_or_default();
        }
        write_fingerprint(value.unwrap_or(payload.bytes()), &mut self.key);
        &self.key
    }
}

fn field_at(paths: &[&str]) -> Field {
    Field { paths: paths.iter().map(|&path| path.to_owned()).collect(), ..Field::default() }
}

impl Field {
    pub(super) fn source(&self) -> FieldSource<'_> {
        self.header.as_deref().map_or(FieldSource::Paths(&self.paths), FieldSource::Header)
    }
}

/// The message's first line, with `#` for each word that has a digit in it: a number, a time, an address or an id.
fn write_fingerprint(message: &[u8], out: &mut Vec<u8>) {
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
    let line = &message[..memchr::memchr(b'\n', message).unwrap_or(message.len())];
    out.clear();
    for run in line[..line.len().min(8 * MESSAGE_BYTES)].chunk_by(|a, b| in_word(a) == in_word(b)) {
        out.extend_from_slice(if run.iter().any(u8::is_ascii_digit) { b"#" } else { run });
    }
    out.truncate(MESSAGE_BYTES);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_leaves_out_numbers_and_ids_in_any_layer() {
        let mut grouper = Grouper::by(&Topology::builtin(), "Fingerprint");
        for record in [
            "order 17 from 10.0.0.4 failed: 8f5e0c1a-abcd-2222\n  at pay",
            r#"{"pid":7,"msg":"Order 9 from 10.9.9.1 failed: a1"}"#,
            r#"{"message":"{\"message\":\"order 1234 from 1.2.3.4 failed: 5\"}"}"#,
        ] {
            assert_eq!(grouper.key(&Record::new(record.as_bytes())), b"order # from # failed: #", "{record}");
        }
    }
}
