//! Some offsets of one partition, in a form that fits an offset's metadata. Pure.

use std::collections::VecDeque;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use prost::encoding::{decode_varint, encode_varint, encoded_len_varint};

/// The longest varint. The first gap is counted as this, since it changes as the committed offset moves.
const FIRST_GAP_BYTES: usize = 10;

/// Ascending.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OffsetList {
    offsets: VecDeque<i64>,
    /// Of the varints between neighbours.
    gap_bytes: usize,
}

fn gap_bytes(from: i64, to: i64) -> usize {
    encoded_len_varint(to.abs_diff(from))
}

impl OffsetList {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = i64> + ExactSizeIterator {
        self.offsets.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.offsets.len()
    }

    pub fn is_empty(&self) -> bool {
        self.offsets.is_empty()
    }

    pub fn last(&self) -> Option<i64> {
        self.offsets.back().copied()
    }

    /// At least the length of [`Self::encode`]'s text with `offset` added, wherever the committed offset is.
    pub fn text_bytes_with(&self, offset: i64) -> usize {
        (FIRST_GAP_BYTES + self.gap_bytes + self.last().map_or(0, |last| gap_bytes(last, offset))).div_ceil(3) * 4
    }

    /// `offset` must be past the last.
    pub fn push(&mut self, offset: i64) {
        self.gap_bytes += self.last().map_or(0, |last| gap_bytes(last, offset));
        self.offsets.push_back(offset);
    }

    /// Removes the offsets below `end`, and returns the highest of them.
    #[inline]
    pub fn pass(&mut self, end: i64) -> Option<i64> {
        let mut passed = None;
        while let Some(offset) = self.offsets.pop_front_if(|offset| *offset < end) {
            self.gap_bytes -= self.offsets.front().map_or(0, |&next| gap_bytes(offset, next));
            passed = Some(offset);
        }
        passed
    }

    /// Removes the offsets from `end` on.
    pub fn truncate(&mut self, end: i64) {
        *self = self.iter().take_while(|&offset| offset < end).collect();
    }

    /// Each offset as a varint of its distance from the one before, the first from `at`, in base64.
    pub fn encode(&self, at: i64) -> String {
        let mut bytes = Vec::with_capacity(FIRST_GAP_BYTES + self.gap_bytes);
        self.iter().fold(at, |before, offset| {
            encode_varint(offset.abs_diff(before), &mut bytes);
            offset
        });
        BASE64_STANDARD_NO_PAD.encode(bytes)
    }

    pub fn decode(at: i64, text: &str) -> Option<Self> {
        let (mut list, bytes) = (Self::default(), BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()?);
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let offset = list.last().unwrap_or(at).checked_add_unsigned(decode_varint(&mut rest).ok()?)?;
            (list.last() < Some(offset)).then(|| list.push(offset))?;
        }
        Some(list)
    }
}

impl FromIterator<i64> for OffsetList {
    fn from_iter<T: IntoIterator<Item = i64>>(ascending: T) -> Self {
        let mut list = Self::default();
        ascending.into_iter().for_each(|offset| list.push(offset));
        list
    }
}
