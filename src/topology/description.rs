//! A checked topology. These types mirror the file: its keys, and the JSON Schema with these comments, come from them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use chrono_tz::Tz;
use indexmap::IndexMap;
use schemars::JsonSchema;

use super::condition::{Condition, Literal, Name, OneOrMore, Pattern};
use super::problem::{SourceFile, Span};
use crate::record::Severity;

/// A logtriage topology: where records come from, how they are scored, and the lanes that they go to.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Topology {
    pub(crate) input: Input,
    /// The topic for what no lane can take.
    pub(crate) dead_letter: String,
    /// What rules may read from a record.
    #[schemars(default, with = "IndexMap<String, Option<Field>>")]
    pub(crate) fields: IndexMap<String, Field>,
    #[schemars(default)]
    pub(crate) severity: SeverityReading,
    #[schemars(default)]
    pub(crate) time: TimeReading,
    #[schemars(default)]
    pub(crate) text: TextReading,
    /// More keys, beside built-in ones such as `log` and `message`, in which a shipper wraps the application's own record.
    #[schemars(default, with = "OneOrMore<String>")]
    pub(crate) wrappers: Vec<String>,
    /// Paths of arrays whose objects are each a log record, beside the built-in kinds of batch.
    #[schemars(default, with = "OneOrMore<String>")]
    pub(crate) batches: Vec<String>,
    /// Evaluated in order. Each gives its name a value.
    #[schemars(default)]
    pub(crate) rules: Vec<Rule>,
    /// Highest priority first. The first whose `if` holds takes the record.
    pub(crate) lanes: Vec<Lane>,
    /// Topics that get a record besides its lane, even a lane that drops.
    #[schemars(default)]
    pub(crate) copies: Vec<TopicCopy>,
    #[schemars(default)]
    pub(crate) aging: Aging,
    /// The JSON members to write, each with the name of the value to put in it.
    #[schemars(default, with = "IndexMap<String, String>")]
    pub(crate) annotate: IndexMap<String, Name>,
    /// Records with their expected results. `check` runs them, and so does `run` before it starts or reloads.
    #[schemars(default)]
    pub(crate) examples: Vec<Example>,
    #[schemars(skip)]
    pub(crate) hash: String,
    #[schemars(skip)]
    pub(crate) source: Arc<SourceFile>,
}

/// Where records come from.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Input {
    /// The raw topics. HTTP ingest writes to the first.
    #[schemars(with = "OneOrMore<String>")]
    pub topics: Vec<String>,
    /// The consumer group that the replicas share.
    pub group: String,
    /// Where to start in a topic for which the group has no offset.
    #[schemars(default)]
    pub start: Start,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum Start {
    #[default]
    Earliest,
    Latest,
}

/// A value that rules may read.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Field {
    /// Where to look; the first that is present wins. A dot matches nesting or a literal dot. Default: the name.
    #[schemars(default, with = "OneOrMore<String>")]
    pub paths: Vec<String>,
    /// A Kafka header to read in place of a path.
    pub header: Option<String>,
    /// The value of a record that has none.
    pub default: Option<Literal>,
}

/// Additions to the built-in reading of severity.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct SeverityReading {
    /// More paths that hold a level word.
    #[schemars(default, with = "OneOrMore<String>")]
    pub paths: Vec<String>,
    /// The first case that matches overrules the reading. Conditions may name fields and `severity`.
    #[schemars(default, with = "Vec<Case<String>>")]
    pub cases: Vec<Case<Severity>>,
}

/// Additions to the built-in reading of time.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct TimeReading {
    /// More paths that hold the record's time. They win over the built-in ones.
    #[schemars(default, with = "OneOrMore<String>")]
    pub paths: Vec<String>,
    /// The zone of times that have no offset, such as `Europe/Berlin` or `UTC`.
    #[schemars(with = "Option<String>")]
    pub zone: Option<Tz>,
}

/// Additions to the built-in reading of text lines.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct TextReading {
    /// Regular expressions, of which the first that matches counts. Groups named `level`, `time` or after a field give those.
    #[schemars(default, with = "OneOrMore<String>")]
    pub patterns: Vec<Pattern>,
}

/// A table whose first matching case gives a value.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Rule {
    /// The name by which later conditions and `annotate` read the value.
    pub name: String,
    /// Also applies the value to `score`, which starts at 0.
    pub score: Option<ScoreEffect>,
    pub cases: Vec<Case<Literal>>,
    /// The value when no case matches.
    #[schemars(rename = "else")]
    pub otherwise: Literal,
}

impl Rule {
    /// The value of each case, then that of `else`. An index into these is an *outcome*.
    pub fn values(&self) -> impl Iterator<Item = &Literal> {
        self.cases.iter().map(|case| &case.then).chain([&self.otherwise])
    }

    pub fn value(&self, outcome: usize) -> &Literal {
        self.cases.get(outcome).map_or(&self.otherwise, |case| &case.then)
    }

    /// The case's number, from 1, or `else`.
    pub fn outcome_label(&self, outcome: usize) -> String {
        if outcome < self.cases.len() { (outcome + 1).to_string() } else { "else".to_owned() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum ScoreEffect {
    Add,
    Multiply,
}

#[derive(Clone, Debug, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Case<T> {
    #[schemars(rename = "if")]
    pub condition: Condition,
    pub then: T,
}

/// A priority topic.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Lane {
    pub name: String,
    pub topic: Option<String>,
    /// In place of `topic`: discards the lane's records, and counts them.
    #[schemars(default)]
    pub drop: bool,
    /// Every lane has one but the last, which takes what is left.
    #[schemars(rename = "if")]
    pub condition: Option<Condition>,
    #[schemars(default)]
    pub batch: BatchPolicy,
    /// Which fresh records go ahead of a backlog. Only the first lane with a `topic` has this.
    #[schemars(default)]
    pub overtake: Overtake,
    pub limit: Option<Limit>,
    pub sample: Option<Sample>,
    #[schemars(skip)]
    pub span: Span,
}

/// Keeps one source from filling a lane. Each replica counts for itself.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Limit {
    /// How many records the lane takes for each key in each window.
    #[schemars(range(min = 1))]
    pub records: u32,
    /// The window, such as `1m`, by the input's Kafka timestamps.
    #[schemars(with = "String")]
    pub per: Duration,
    /// What makes the key: fields, rules, `severity` or `fingerprint`. Default: one key for the whole lane.
    #[schemars(default, with = "OneOrMore<String>")]
    pub by: Vec<GroupKey>,
    /// The lower lane that gets the rest.
    #[schemars(with = "String")]
    pub overflow: usize,
}

/// A message without its numbers and ids.
pub const FINGERPRINT: &str = "fingerprint";

#[derive(Clone, Copy, Debug)]
pub enum GroupKey {
    Name(Name),
    Fingerprint,
}

/// Keeps a share of a lane's records, and drops the rest.
#[derive(Clone, Copy, Debug, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Sample {
    /// A percentage, such as `1%`.
    #[schemars(with = "String")]
    pub keep: f64,
    /// A field, such as a trace's id. Records with the same value are kept or dropped together.
    #[schemars(with = "Option<String>")]
    pub by: Option<usize>,
}

impl Sample {
    /// How many records a kept one stands for.
    pub fn rate(self) -> f64 {
        (1e6 / self.keep).round() / 1e6
    }

    pub fn percent(self) -> f64 {
        (self.keep * 1e8).round() / 1e6
    }
}

/// A topic that gets records besides their lane, in the same transaction.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(deny_unknown_fields, rename = "Copy")]
pub struct TopicCopy {
    pub name: String,
    pub topic: String,
    /// Default: every record.
    #[schemars(rename = "if")]
    pub condition: Option<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum Overtake {
    /// Records without a key, which have no order to keep.
    #[default]
    Keyless,
    /// Keyed records too, at the price of their order.
    All,
    Off,
}

/// How long a lane's records may wait for a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct BatchPolicy {
    /// Commit when the lane holds this many records.
    #[schemars(range(min = 1))]
    pub count: Option<usize>,
    /// Commit when its oldest record has waited this long, such as `100ms` or `5s`. Default: `1s`.
    #[schemars(with = "Option<String>")]
    pub period: Duration,
}

impl Default for BatchPolicy {
    fn default() -> Self {
        Self { count: None, period: Duration::from_secs(1) }
    }
}

impl fmt::Display for BatchPolicy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = humantime::format_duration(self.period);
        match self.count {
            Some(1) => write!(formatter, "at once"),
            Some(count) => write!(formatter, "at {count} records or within {period}"),
            None => write!(formatter, "within {period}"),
        }
    }
}

/// How waiting records gain score in `deliver`. The lane never depends on it.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Aging {
    /// The last step whose `after` is exceeded gives `age_boost`.
    #[schemars(default)]
    pub steps: Vec<AgingStep>,
    /// The share of deliveries that overdue lanes get. Default: 0.1.
    #[schemars(with = "Option<f64>", range(min = 0.001, max = 0.5))]
    pub overdue_share: f64,
}

impl Default for Aging {
    fn default() -> Self {
        Self { steps: Vec::new(), overdue_share: 0.1 }
    }
}

impl Aging {
    pub fn boost(&self, age: Duration) -> f64 {
        self.steps.iter().rfind(|step| age > step.after).map_or(0.0, |step| step.boost)
    }
}

#[derive(Clone, Copy, Debug, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct AgingStep {
    /// An age, such as `5m`.
    #[schemars(with = "String")]
    pub after: Duration,
    pub boost: f64,
}

/// A record and what should become of it.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Example {
    /// A map, or text that is taken as the record's exact bytes.
    #[schemars(with = "serde_json::Value")]
    pub record: String,
    /// Which record of a batch is meant, from 0. Default: the most severe.
    pub index: Option<u32>,
    /// Kafka headers of the record.
    #[schemars(default, with = "IndexMap<String, Literal>")]
    pub headers: Vec<(String, String)>,
    /// The record's age, such as `10m`. Default: `0s`.
    #[schemars(with = "Option<String>")]
    pub age: Duration,
    /// Values by name: `lane`, `score`, `severity`, a field, a rule, and so on.
    #[schemars(with = "IndexMap<String, Option<Literal>>")]
    pub expect: Vec<Expectation>,
}

#[derive(Clone, Debug)]
pub struct Expectation {
    pub name: Name,
    pub value: serde_json::Value,
    pub span: Span,
}
