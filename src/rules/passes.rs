//! What it means for values to pass a test.

use crate::record::json::parse_number;
use crate::record::{FieldValue, Notation};
use crate::topology::{Bound, Literal, Predicate, Test};

impl Test {
    /// `values` is empty for a missing field, and has an array's elements.
    #[inline]
    pub fn passes<'a>(&self, values: impl ExactSizeIterator<Item = FieldValue<'a>> + Clone) -> bool {
        if values.len() == 0 {
            return self.exists == Some(false);
        }
        let all_predicates = |value: FieldValue<'_>| {
            value.notation != Notation::Object && self.predicates.iter().all(|predicate| predicate.holds(value.text))
        };
        self.exists != Some(false)
            && (self.predicates.is_empty() || values.clone().any(all_predicates))
            && self.not.as_ref().is_none_or(|not| !not.passes(values))
    }

    pub fn passes_literal(&self, literal: &Literal) -> bool {
        self.passes(std::iter::once(literal.as_value()))
    }

    #[inline]
    pub fn passes_number(&self, number: f64) -> bool {
        self.exists != Some(false)
            && self.predicates.iter().all(|predicate| predicate.holds_for_number(number))
            && self.not.as_ref().is_none_or(|not| !not.passes_number(number))
    }

    /// `unknown` is outside the order of severities: it fails every comparison.
    pub fn passes_unknown_severity(&self) -> bool {
        let holds = |predicate: &Predicate| matches!(predicate, Predicate::OneOf(_)) && predicate.holds_for_number(0.0);
        self.exists != Some(false)
            && self.predicates.iter().all(holds)
            && self.not.as_ref().is_none_or(|not| !not.passes_unknown_severity())
    }
}

impl Predicate {
    #[inline]
    pub fn holds(&self, text: &[u8]) -> bool {
        match self {
            Self::OneOf(values) => values.contains(text),
            Self::Prefix(prefixes) => prefixes.holds(text, |length| &text[..length]),
            Self::Suffix(suffixes) => suffixes.holds(text, |length| &text[text.len() - length..]),
            Self::Contains(substrings) => substrings.searcher.is_match(text),
            Self::Regex(pattern) => pattern.0.is_match(text),
            Self::Compare(..) => parse_number(text).is_some_and(|number| self.holds_for_number(number)),
        }
    }

    #[inline]
    pub fn holds_for_number(&self, number: f64) -> bool {
        match *self {
            Self::OneOf(ref values) => values.literals.iter().any(|literal| literal.number == Some(number)),
            Self::Compare(Bound::Gt, limit) => number > limit,
            Self::Compare(Bound::Gte, limit) => number >= limit,
            Self::Compare(Bound::Lt, limit) => number < limit,
            Self::Compare(Bound::Lte, limit) => number <= limit,
            Self::Prefix(_) | Self::Suffix(_) | Self::Contains(_) | Self::Regex(_) => false,
        }
    }
}
