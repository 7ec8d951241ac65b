//! The lists of values in a test, in forms whose cost does not grow with their length.

use std::collections::BTreeSet;

use aho_corasick::AhoCorasick;
use foldhash::HashSet;

use super::condition::Literal;
use crate::record::Notation;
use crate::record::json::parse_number;

/// Up to this many values, comparing each is quicker than hashing.
const SHORT_LIST: usize = 4;
/// From here on, different integers can be the same `f64`, so only their text tells them apart.
const EXACT_INTEGERS: f64 = (1_u64 << 53) as f64;

/// The form in which a number is hashed. Adding zero makes `-0` positive.
pub fn number_key(number: f64) -> u64 {
    (number + 0.0).to_bits()
}

#[derive(Clone, Debug, PartialEq)]
pub struct OneOf {
    pub literals: Vec<Literal>,
    texts: HashSet<Box<[u8]>>,
    /// Those that were written without quotes, and so equal any spelling of their value.
    numbers: HashSet<u64>,
}

impl OneOf {
    pub fn new(literals: Vec<Literal>) -> Self {
        let is_exact = |literal: &&Literal| literal.notation == Notation::Literal;
        let numbers = literals.iter().filter(is_exact).filter_map(|literal| literal.number);
        Self {
            numbers: numbers.filter(|number| number.abs() < EXACT_INTEGERS).map(number_key).collect(),
            texts: literals.iter().map(|literal| literal.text.clone()).collect(),
            literals,
        }
    }

    #[inline]
    pub fn contains(&self, text: &[u8]) -> bool {
        let has_text = match self.literals.len() {
            ..=SHORT_LIST => self.literals.iter().any(|literal| *literal.text == *text),
            _ => self.texts.contains(text),
        };
        has_text
            || (!self.numbers.is_empty() && parse_number(text).is_some_and(|it| self.numbers.contains(&number_key(it))))
    }

    pub fn number_keys(&self) -> impl Iterator<Item = u64> {
        self.numbers.iter().copied()
    }
}

/// Prefixes, or suffixes.
#[derive(Clone, Debug, PartialEq)]
pub struct Affixes {
    pub parts: HashSet<Box<[u8]>>,
    /// Ascending.
    lengths: Vec<usize>,
}

impl Affixes {
    pub fn new(parts: Vec<Box<[u8]>>) -> Self {
        let lengths = BTreeSet::from_iter(parts.iter().map(|part| part.len()));
        Self { parts: parts.into_iter().collect(), lengths: lengths.into_iter().collect() }
    }

    /// `cut` gives the end of the text that has this length.
    #[inline]
    pub fn holds<'t>(&self, text: &'t [u8], cut: impl Fn(usize) -> &'t [u8]) -> bool {
        self.lengths.iter().take_while(|&&length| length <= text.len()).any(|&length| self.parts.contains(cut(length)))
    }
}

#[derive(Clone, Debug)]
pub struct Substrings {
    pub parts: Vec<Box<[u8]>>,
    pub searcher: AhoCorasick,
}

impl PartialEq for Substrings {
    fn eq(&self, other: &Self) -> bool {
        self.parts == other.parts
    }
}
