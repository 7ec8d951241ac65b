//! The values that one record gives to a topology's fields, as rules see them: trimmed and in lower case.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldPath {
    pub field: usize,
    /// The path's place in the field's list; lower wins.
    pub rank: usize,
    /// Whether its values are kept apart from those that rules read.
    pub is_aside: bool,
}

/// How a value is written back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    String,
    /// A number, `true` or `false`.
    Literal,
    /// An object, kept as it was written. It exists, and passes no other test.
    Object,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldValue<'a> {
    /// Always UTF-8.
    pub text: &'a [u8],
    pub notation: Notation,
}

/// What a record holds at its fields' paths, as it was written and in its order.
#[derive(Debug, Default)]
pub struct RawFields {
    text: Vec<u8>,
    list: Vec<RawField>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct RawField {
    path: FieldPath,
    depth: usize,
    notation: Notation,
    text_end: usize,
}

impl PartialEq for RawFields {
    /// Equal lists mean texts of one length. glibc's `memcmp` is slow on the dangling pointer of an empty `Vec`.
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.list == other.list && (self.text.is_empty() || self.text == other.text)
    }
}

impl RawFields {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.text.clear();
        self.list.clear();
    }

    #[inline]
    pub(super) fn push(&mut self, path: FieldPath, depth: usize, text: &[u8], notation: Notation) {
        self.text.extend_from_slice(text);
        self.list.push(RawField { path, depth, notation, text_end: self.text.len() });
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.text.clone_from(&other.text);
        self.list.clone_from(&other.list);
    }

    /// All the values, back to back.
    #[inline]
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// The memory that they take.
    #[inline]
    pub fn size(&self) -> usize {
        self.text.len() + size_of_val(&self.list[..])
    }
}

/// Reused from record to record.
#[derive(Debug, Default)]
pub struct FieldValues {
    text: Vec<u8>,
    slots: Vec<Slot>,
}

#[derive(Clone, Debug, Default)]
struct Slot {
    /// The path's rank and the layer's depth. The first path wins, then the outermost layer.
    precedence: (usize, usize),
    values: Vec<(Range<usize>, Notation)>,
}

impl FieldValues {
    pub fn resolve(&mut self, raw_fields: &RawFields, field_count: usize) {
        self.text.clear();
        self.slots.resize_with(field_count, Slot::default);
        self.slots.iter_mut().for_each(|slot| slot.values.clear());
        let mut start = 0;
        for &RawField { path, depth, notation, text_end } in &raw_fields.list {
            self.add_field(path, depth, &raw_fields.text[start..text_end], notation);
            start = text_end;
        }
    }

    /// Values of equal precedence gather, as the elements of an array do.
    fn add_field(&mut self, path: FieldPath, depth: usize, text: &[u8], notation: Notation) {
        let (slot, precedence) = (&mut self.slots[path.field], (path.rank, depth));
        if slot.values.is_empty() || precedence < slot.precedence {
            slot.values.clear();
            slot.precedence = precedence;
        }
        if precedence == slot.precedence {
            let start = self.text.len();
            match notation {
                Notation::Object => self.text.extend_from_slice(String::from_utf8_lossy(text).as_bytes()),
                Notation::String | Notation::Literal => normalise(text, &mut self.text),
            }
            slot.values.push((start..self.text.len(), notation));
        }
    }

    /// The place, among the field's paths, of the one that gave its values.
    pub fn path_rank(&self, field: usize) -> usize {
        self.slots[field].precedence.0
    }

    #[inline]
    pub fn get(&self, field: usize) -> impl ExactSizeIterator<Item = FieldValue<'_>> + Clone {
        let values = self.slots[field].values.iter();
        values.map(|(range, notation)| FieldValue { text: &self.text[range.clone()], notation: *notation })
    }
}

/// Appends `text` in the form in which all text is compared.
#[inline]
pub fn normalise(text: &[u8], out: &mut Vec<u8>) {
    if text.is_ascii() {
        out.extend(text.trim_ascii().iter().map(u8::to_ascii_lowercase));
    } else {
        for character in String::from_utf8_lossy(text).trim().chars().flat_map(char::to_lowercase) {
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
}
