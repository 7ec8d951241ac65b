//! From a topology file to a checked description.

mod check;
mod condition;
mod description;
mod problem;
mod values;
mod yaml;

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::{fs, io};

pub(crate) use check::is_name_character;
pub(crate) use condition::{Bound, Clause, Condition, Literal, Name, Predicate, Test};
pub use description::Topology;
pub(crate) use description::{
    Aging, BatchPolicy, Case, Example, Expectation, FINGERPRINT, Field, GroupKey, Lane, Limit, Overtake, Rule, Sample,
    ScoreEffect, Start, TopicCopy,
};
pub use problem::Problems;
pub(crate) use problem::{ALLOW, Problem, SourceFile, Span};
pub(crate) use values::number_key;

/// The largest topology file that is read.
const MAX_FILE_MIB: u64 = 1;

/// The members that a record gains from a `limit`, and from a `sample`.
pub(crate) const LIMITED_FROM: &str = "limited_from";
pub(crate) const SAMPLE_RATE: &str = "sample_rate";

/// Why a topology could not be loaded.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The file could not be read.
    #[error("cannot read the topology {path}: {cause}")]
    Unreadable {
        /// The path as it was given.
        path: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The file has mistakes.
    #[error(transparent)]
    Invalid(#[from] Problems),
}

impl Topology {
    /// The built-in copy of `topology/default.yaml`.
    pub fn builtin() -> Self {
        Self::parse("the built-in topology", include_str!("../../topology/default.yaml"))
            .expect("a test checks the default topology")
    }

    /// Reads and checks a file. `${VAR}` is taken from the environment.
    pub fn load(path: &Path) -> Result<Self, LoadError> {
        Ok(Self::parse(&path.display().to_string(), &read_text(path)?)?)
    }

    /// Checks `text`, and reports every mistake at once under the name `origin`. `in_file` is relative to that.
    pub fn parse(origin: &str, text: &str) -> Result<Self, Problems> {
        Self::parse_with(origin, text, &|variable| std::env::var(variable).ok())
    }

    fn parse_with(origin: &str, text: &str, environment: &dyn Fn(&str) -> Option<String>) -> Result<Self, Problems> {
        let text = text.trim_start_matches('\u{feff}');
        let source = Arc::new(SourceFile { origin: origin.to_owned(), text: text.to_owned(), lists: OnceLock::new() });
        yaml::parse(text)
            .map_err(|problem| vec![problem])
            .and_then(|root| check::topology(&root, &source, environment))
            .map_err(|problems| Problems::errors(&source, problems))
    }

    /// The JSON Schema of the file, for editors.
    pub fn json_schema() -> serde_json::Value {
        schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<Self>().to_value()
    }

    /// The lanes that do not drop, highest first, each with its topic.
    pub(crate) fn lane_topics(&self) -> impl Iterator<Item = (&Lane, &str)> {
        self.lanes.iter().filter_map(|lane| Some((lane, lane.topic.as_deref()?)))
    }

    /// Every topic that is written: the lanes' in order, the copies', and last the dead letters'.
    pub(crate) fn output_topics(&self) -> impl Iterator<Item = &str> {
        let copies = self.copies.iter().map(|copy| copy.topic.as_str());
        self.lane_topics().map(|(_, topic)| topic).chain(copies).chain([self.dead_letter.as_str()])
    }

    /// The members that records gain: the file's `annotate`, and then those of `limit` and `sample`.
    pub(crate) fn annotations(&self) -> impl Iterator<Item = (&str, Name)> {
        let own = self.annotate.iter().map(|(label, name)| (label.as_str(), *name));
        own.chain(Self::implied_annotations(&self.lanes))
    }

    fn implied_annotations<'a>(lanes: &[Lane]) -> impl Iterator<Item = (&'a str, Name)> + use<'a> {
        let limits = lanes.iter().any(|lane| lane.limit.is_some()).then_some((LIMITED_FROM, Name::LimitedFrom));
        let samples = lanes.iter().any(|lane| lane.sample.is_some()).then_some((SAMPLE_RATE, Name::SampleRate));
        limits.into_iter().chain(samples)
    }

    /// What the lane's `sample` and `limit` do, in words that follow "the router".
    pub(crate) fn storm_control(&self, lane: &Lane) -> Option<String> {
        let field = |index| self.fields.get_index(index).map_or("", |(name, _)| name.as_str());
        let sample = lane.sample.map(|sample| {
            format!("keeps {}%{}", sample.percent(), sample.by.map_or_default(|by| format!(" by {}", field(by))))
        });
        let limit = lane.limit.as_ref().map(|Limit { records, per, by, overflow }| {
            let keys = by.iter().map(|key| match *key {
                GroupKey::Name(Name::Field(index)) => field(index),
                GroupKey::Name(Name::Rule(index)) => &self.rules[index].name,
                GroupKey::Name(_) => "severity",
                GroupKey::Fingerprint => FINGERPRINT,
            });
            let by = if by.is_empty() {
                String::new()
            } else {
                format!(" for each {}", keys.collect::<Vec<_>>().join(" and "))
            };
            let (per, overflow) = (humantime::format_duration(*per), &self.lanes[*overflow].name);
            format!("takes {records} per {per}{by}, and sends the rest to `{overflow}`")
        });
        [sample, limit].into_iter().flatten().reduce(|sample, limit| format!("{sample}, then {limit}"))
    }

    pub(crate) fn conditions(&self) -> impl Iterator<Item = &Condition> {
        let severity_cases = self.severity.cases.iter().map(|case| &case.condition);
        let cases = self.rules.iter().flat_map(|rule| &rule.cases).map(|case| &case.condition);
        let lanes = self.lanes.iter().filter_map(|lane| lane.condition.as_ref());
        severity_cases.chain(cases).chain(lanes).chain(self.copies.iter().filter_map(|copy| copy.condition.as_ref()))
    }

    /// The first lane that has a topic.
    pub(crate) fn top_lane(&self) -> usize {
        self.lanes.iter().position(|lane| !lane.drop).unwrap_or_default()
    }
}

pub(crate) fn read_text(path: &Path) -> Result<String, LoadError> {
    read_within(path, MAX_FILE_MIB).map_err(|cause| LoadError::Unreadable { path: path.display().to_string(), cause })
}

fn read_within(path: &Path, max_mib: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    io::copy(&mut io::Read::take(fs::File::open(path)?, (max_mib << 20) + 1), &mut bytes)?;
    if bytes.len() as u64 > max_mib << 20 {
        return Err(io::Error::other(format!("it is larger than the limit of {max_mib} MiB")));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, _, true) => {
            let line = text.split('\u{fffd}').next().map_or(0, |before| before.matches('\n').count()) + 1;
            Err(io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8")))
        }
    }
}

#[cfg(test)]
mod tests;
