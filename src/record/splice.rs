//! Writes a record out as one JSON object: its own bytes, with annotations spliced in.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::annotations::{Annotations, Label};
use super::json;
use super::payload::Payload;
use super::plan::MemberId;
use super::reading::{MemberSpan, Reading};
use super::trailer::{self, Trailer};

/// Members that logtriage writes itself, which no annotation may take.
pub const RESERVED_MEMBERS: [&str; 4] = [trailer::NAME, "raw", "raw_base64", "truncated"];

/// A truncated record keeps the annotations whose values are no longer than this.
const SHORT_VALUE_BYTES: usize = 128;

#[derive(Clone, Copy, Debug)]
enum Edit {
    Keep,
    Remove,
    /// Put this annotation's value in place of the member's.
    Replace(usize),
}

/// Holds buffers that are reused from record to record.
#[derive(Debug, Default)]
pub struct Splicer {
    labels: Vec<Label>,
    /// One for each of the reading's members.
    edits: Vec<Edit>,
    /// The members to append, each with a comma before it.
    tail: Vec<u8>,
}

impl Splicer {
    pub fn new<'a>(annotations: impl IntoIterator<Item = &'a str>) -> Self {
        Self { labels: annotations.into_iter().map(Label::new).collect(), ..Self::default() }
    }

    pub fn labels(&self) -> &[Label] {
        &self.labels
    }

    #[inline]
    pub fn write(
        &mut self,
        payload: Payload<'_>,
        reading: &Reading,
        annotations: &Annotations,
        trailer: Option<&Trailer<'_>>,
        out: &mut Vec<u8>,
    ) {
        self.plan(payload.bytes(), &reading.members, annotations);
        if let Some(trailer) = trailer {
            trailer.write(&mut self.tail);
        }
        let has_members = match payload {
            Payload::Object(object) => self.write_edited(object, &reading.members, annotations, out),
            Payload::Text(_) | Payload::NotUtf8(_) => {
                open_raw(payload, out);
                true
            }
        };
        let skip_comma = usize::from(!has_members && !self.tail.is_empty());
        out.extend_from_slice(&self.tail[skip_comma..]);
        out.push(b'}');
    }

    /// Writes `{"raw": first part, "truncated": true, …}` in at most `max_bytes`, if the trailer alone fits in that.
    pub fn write_truncated(
        &mut self,
        payload: Payload<'_>,
        annotations: &Annotations,
        trailer: &Trailer<'_>,
        max_bytes: usize,
        out: &mut Vec<u8>,
    ) {
        self.tail.clear();
        for annotation in 0..annotations.count() {
            let member = annotations.member(annotation);
            if annotations.value(annotation).len() <= SHORT_VALUE_BYTES
                && self.tail.len() + member.len() <= max_bytes / 4
            {
                self.tail.extend_from_slice(member);
            }
        }
        trailer.write(&mut self.tail);
        write_truncated(payload.bytes(), &self.tail, max_bytes, out);
    }

    /// Decides what becomes of each member that is in the way, and gathers the new ones in `tail`.
    #[inline]
    fn plan(&mut self, object: &[u8], members: &[MemberSpan], annotations: &Annotations) {
        self.tail.clear();
        self.edits.clear();
        let edit = |member: &MemberSpan| if member.id == MemberId::Trailer { Edit::Remove } else { Edit::Keep };
        self.edits.extend(members.iter().map(edit));

        for annotation in 0..annotations.count() {
            let is_namesake = |member: &MemberSpan| member.id == MemberId::Annotation(annotation);
            let Some(first) = members.iter().position(is_namesake) else {
                self.tail.extend_from_slice(annotations.member(annotation));
                continue;
            };
            let value = annotations.value(annotation);
            let differs =
                object[members[first].value.clone()] != *value || members[first + 1..].iter().any(is_namesake);
            if differs && !value.is_empty() {
                self.displace(annotation, object, members, value);
                self.edits[first] = Edit::Replace(annotation);
            }
        }
    }

    /// Removes the annotation's namesakes, and keeps the values that differ under `<name>_original`. Where there are
    /// several, or that member exists already, it holds them all as an array.
    fn displace(&mut self, annotation: usize, object: &[u8], members: &[MemberSpan], new_value: &[u8]) {
        let differs = |member: &MemberSpan| {
            member.id == MemberId::Annotation(annotation)
                && !same_but_for_case(&object[member.value.clone()], new_value)
        };
        let any_differs = members.iter().any(differs);
        let is_moved =
            |member: &MemberSpan| differs(member) || (any_differs && member.id == MemberId::Original(annotation));
        for (member, edit) in members.iter().zip(&mut self.edits) {
            if member.id == MemberId::Annotation(annotation) || is_moved(member) {
                *edit = Edit::Remove;
            }
        }
        if !any_differs {
            return;
        }
        let several = members.iter().filter(|member| is_moved(member)).nth(1).is_some();
        self.tail.extend_from_slice(&self.labels[annotation].original_opening);
        self.tail.extend(several.then_some(b'['));
        for member in members.iter().filter(|member| is_moved(member)) {
            self.tail.extend_from_slice(&object[member.value.clone()]);
            self.tail.push(b',');
        }
        self.tail.pop();
        self.tail.extend(several.then_some(b']'));
    }

    /// Copies the object up to the end of its last remaining member, and tells whether it has one.
    #[inline]
    fn write_edited(
        &self,
        object: &[u8],
        members: &[MemberSpan],
        annotations: &Annotations,
        out: &mut Vec<u8>,
    ) -> bool {
        let mut copied = 0;
        for (member, edit) in members.iter().zip(&self.edits) {
            match edit {
                Edit::Keep => {}
                &Edit::Replace(annotation) => {
                    out.extend_from_slice(&object[copied..member.value.start]);
                    out.extend_from_slice(annotations.value(annotation));
                    copied = member.value.end;
                }
                Edit::Remove => {
                    out.extend_from_slice(&object[copied..member.key_start]);
                    let rest = object[member.value.end..].trim_ascii_start();
                    copied = object.len() - rest.trim_prefix(b",").len();
                }
            }
        }
        let rest = object[copied..object.len() - 1].trim_ascii_end();
        out.extend_from_slice(rest);
        // Reading back what was just written stalls the processor, so that is left to the rare case.
        let last = rest.last().or_else(|| {
            while out.pop_if(|last| *last == b',' || last.is_ascii_whitespace()).is_some() {}
            out.last()
        });
        last != Some(&b'{')
    }
}

fn same_but_for_case(left: &[u8], right: &[u8]) -> bool {
    fn lower(text: &[u8]) -> impl Iterator<Item = char> {
        text.utf8_chunks().flat_map(|chunk| chunk.valid().chars()).flat_map(char::to_lowercase)
    }
    if left.is_ascii() { left.eq_ignore_ascii_case(right) } else { lower(left).eq(lower(right)) }
}

/// Writes `{"raw":"…"` and leaves the object open.
pub fn open_raw(payload: Payload<'_>, out: &mut Vec<u8>) {
    if let Payload::Text(text) = payload {
        out.extend_from_slice(b"{\"raw\":");
        json::write_string(out, text);
    } else {
        out.extend_from_slice(b"{\"raw_base64\":");
        json::write_string(out, &BASE64_STANDARD.encode(payload.bytes()));
    }
}

/// Writes `{"raw": first part, "truncated": true`, then `tail` and a closing brace, in at most `max_bytes`.
pub fn write_truncated(value: &[u8], tail: &[u8], max_bytes: usize, out: &mut Vec<u8>) {
    const MARK: &[u8] = b",\"truncated\":true";
    let room = max_bytes.saturating_sub(br#"{"raw_base64":""}"#.len() + MARK.len() + tail.len());
    let first_part = match Payload::other_than_object(value) {
        Payload::Text(text) => Payload::Text(prefix_within(text, room)),
        _ => Payload::NotUtf8(&value[..value.len().min(room / 4 * 3)]),
    };
    open_raw(first_part, out);
    out.extend_from_slice(MARK);
    out.extend_from_slice(tail);
    out.push(b'}');
}

/// The longest prefix that takes at most `room` bytes once it is escaped.
fn prefix_within(text: &str, room: usize) -> &str {
    let mut used = 0;
    let overflow = text.bytes().position(|byte| {
        used += match byte {
            b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
            ..b' ' => 6,
            _ => 1,
        };
        used > room
    });
    &text[..overflow.map_or(text.len(), |end| text.floor_char_boundary(end))]
}
