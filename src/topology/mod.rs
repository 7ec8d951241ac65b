//! From a topology file to a checked description.

mod check;
mod condition;
mod description;
mod problem;
mod yaml;

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

pub(crate) use check::is_name_character;
pub(crate) use condition::{Bound, Clause, Condition, Literal, Name, Predicate, Test};
pub use description::Topology;
pub(crate) use description::{
    Aging, Batch, Case, Example, Expectation, Field, Lane, Overtake, Rule, ScoreEffect, Start,
};
pub use problem::Problems;
pub(crate) use problem::{Problem, SourceFile, Span};

/// The largest topology file that is read.
const MAX_FILE_BYTES: u64 = 1 << 20;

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

    /// Checks `text`, and reports every mistake at once under the name `origin`.
    pub fn parse(origin: &str, text: &str) -> Result<Self, Problems> {
        Self::parse_with(origin, text, &|variable| std::env::var(variable).ok())
    }

    fn parse_with(origin: &str, text: &str, environment: &dyn Fn(&str) -> Option<String>) -> Result<Self, Problems> {
        let text = text.trim_start_matches('\u{feff}');
        let source = Arc::new(SourceFile { origin: origin.to_owned(), text: text.to_owned() });
        yaml::parse(text)
            .map_err(|problem| vec![problem])
            .and_then(|root| check::topology(&root, &source, environment))
            .map_err(|problems| Problems::errors(&source, problems))
    }

    /// The JSON Schema of the file, for editors.
    pub fn json_schema() -> serde_json::Value {
        schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<Self>().to_value()
    }

    /// Every topic that is written: the lanes' in order, then the dead letters'.
    pub(crate) fn output_topics(&self) -> impl Iterator<Item = &str> {
        self.lanes.iter().filter_map(|lane| lane.topic.as_deref()).chain([self.dead_letter.as_str()])
    }

    /// The first lane that has a topic.
    pub(crate) fn top_lane(&self) -> usize {
        self.lanes.iter().position(|lane| !lane.drop).unwrap_or_default()
    }
}

pub(crate) fn read_text(path: &Path) -> Result<String, LoadError> {
    let read = || {
        let mut bytes = Vec::new();
        io::copy(&mut io::Read::take(fs::File::open(path)?, MAX_FILE_BYTES + 1), &mut bytes)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other("it is larger than the limit of 1 MiB"));
        }
        match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => Ok(text.into_owned()),
            (text, _, true) => {
                let line = text.split('\u{fffd}').next().map_or(0, |before| before.matches('\n').count()) + 1;
                Err(io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8")))
            }
        }
    };
    read().map_err(|cause| LoadError::Unreadable { path: path.display().to_string(), cause })
}

#[cfg(test)]
mod tests;
