//! Conditions, the tests in them, and the names and values that they speak of.

use std::borrow::Cow;

use indexmap::IndexMap;
use regex::bytes::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::problem::Span;
use super::values::{Affixes, OneOf, Substrings};
use crate::record::{FieldValue, Notation, json, normalise};

/// A value that a topology can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    Severity,
    Score,
    Field(usize),
    Rule(usize),
    Lane,
    RulesHash,
    Now,
    AgeSeconds,
    AgeBoost,
    AgeEscalated,
    AgedScore,
    /// These two have no name in the file, and are written only where they apply.
    LimitedFrom,
    SampleRate,
}

impl Name {
    pub const BUILT_IN: [(&str, Self); 9] = [
        ("severity", Self::Severity),
        ("score", Self::Score),
        ("lane", Self::Lane),
        ("rules_hash", Self::RulesHash),
        ("now", Self::Now),
        ("age_seconds", Self::AgeSeconds),
        ("age_boost", Self::AgeBoost),
        ("age_escalated", Self::AgeEscalated),
        ("aged_score", Self::AgedScore),
    ];

    pub fn needs_age(self) -> bool {
        matches!(self, Self::AgeSeconds | Self::AgeBoost | Self::AgeEscalated | Self::AgedScore)
    }
}

/// Text, a number, `true` or `false`, as the file gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Literal {
    pub json: String,
    /// The form in which it is compared: trimmed and in lower case.
    pub text: Box<[u8]>,
    pub number: Option<f64>,
    pub notation: Notation,
}

impl Literal {
    pub fn new(spelling: &str, value: &serde_json::Value) -> Self {
        let mut text = Vec::new();
        normalise(spelling.as_bytes(), &mut text);
        Self {
            json: value.to_string(),
            number: value.as_f64().or_else(|| json::parse_number(&text)),
            text: text.into(),
            notation: if value.is_string() { Notation::String } else { Notation::Literal },
        }
    }

    pub fn as_value(&self) -> FieldValue<'_> {
        FieldValue { text: &self.text, notation: self.notation }
    }
}

/// Holds if every clause of any alternative does.
#[derive(Clone, Debug)]
pub struct Condition {
    pub alternatives: Vec<Vec<Clause>>,
    /// On one line, for reports.
    pub text: String,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Clause {
    pub name: Name,
    pub test: Test,
}

/// In a test of `severity`, the numbers are ranks on its scale.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Test {
    /// One and the same value must pass them all.
    pub predicates: Vec<Predicate>,
    pub exists: Option<bool>,
    pub not: Option<Box<Test>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Predicate {
    OneOf(OneOf),
    Prefix(Affixes),
    Suffix(Affixes),
    Contains(Substrings),
    Regex(Pattern),
    Compare(Bound, f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Gt,
    Gte,
    Lt,
    Lte,
}

#[derive(Clone, Debug)]
pub struct Pattern(pub Regex);

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

/// Tests that must all hold. Text compares without regard to case or outer spaces.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
#[expect(dead_code, reason = "it describes the file's form of a `Test`")]
pub struct Operators {
    prefix: Option<OneOrMore<Literal>>,
    suffix: Option<OneOrMore<Literal>>,
    contains: Option<OneOrMore<Literal>>,
    /// A file with one value a line, relative to the topology. It is reloaded with the topology.
    in_file: Option<String>,
    /// Matches anywhere, unless it is anchored with `^` or `$`.
    regex: Option<String>,
    gt: Option<Literal>,
    gte: Option<Literal>,
    lt: Option<Literal>,
    lte: Option<Literal>,
    /// A missing field passes only `exists: false`.
    exists: Option<bool>,
    /// The field is present and fails this test.
    not: Option<Box<TestForm>>,
}

/// A value, a list of values, or a map of operators.
#[derive(JsonSchema)]
#[schemars(untagged, rename = "Test")]
#[expect(dead_code, reason = "it describes the file's form of a `Test`")]
enum TestForm {
    Values(OneOrMore<Literal>),
    Operators(Box<Operators>),
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "it describes the file's form of a list")]
pub enum OneOrMore<T> {
    One(T),
    More(Vec<T>),
}

impl JsonSchema for Literal {
    fn schema_name() -> Cow<'static, str> {
        "Value".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number", "boolean"] })
    }
}

impl JsonSchema for Condition {
    fn schema_name() -> Cow<'static, str> {
        "Condition".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = OneOrMore::<IndexMap<String, TestForm>>::json_schema(generator);
        let description =
            "A map of name to test, all of which must hold, or a list of such maps, any of which must hold.";
        schema.insert("description".into(), description.into());
        schema
    }
}
