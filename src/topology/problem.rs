//! Mistakes in a topology, and how they are shown.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde_json::json;

/// Further problems are counted, not shown.
const MAX_SHOWN: usize = 100;

pub const ALLOW: &str = "# logtriage: allow";

/// Byte positions in the file.
pub type Span = Range<usize>;

#[derive(Debug)]
pub struct SourceFile {
    pub origin: String,
    pub text: String,
    /// The files that its `in_file` tests name, whether or not they could be read.
    pub lists: OnceLock<Vec<PathBuf>>,
}

impl SourceFile {
    /// Whether the line ends in the comment that acknowledges a warning, or has only that comment above it.
    fn allows(&self, span: &Span) -> bool {
        let (before, after) = self.text.split_at(self.text.floor_char_boundary(span.start));
        let above = before.rsplit('\n').nth(1).filter(|line| line.trim_start().starts_with('#'));
        after.lines().take(1).chain(above).any(|line| line.to_lowercase().contains(ALLOW))
    }
}

#[derive(Clone, Debug)]
pub struct Problem {
    pub span: Span,
    pub message: String,
    pub help: Option<String>,
}

impl Problem {
    pub fn new(span: &Span, message: impl Into<String>) -> Self {
        Self { span: span.clone(), message: message.into(), help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Suggests the closest of `choices`, or else lists them.
    pub fn suggest<'a>(self, given: &str, choices: impl IntoIterator<Item = &'a str>) -> Self {
        let choices: Vec<_> = choices.into_iter().collect();
        match closest(given, choices.iter().copied()) {
            Some(choice) => self.help(format!("did you mean `{choice}`?")),
            None if choices.is_empty() => self,
            None => self.help(format!("expected one of: {}", choices[..choices.len().min(20)].join(", "))),
        }
    }
}

pub fn closest<'a>(given: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let given = given.to_lowercase();
    choices
        .filter(|choice| choice.len().abs_diff(given.len()) <= 4 && choice.len() <= 256)
        .map(|choice| (strsim::osa_distance(&given, &choice.to_lowercase()), choice))
        .filter(|(distance, choice)| *distance <= choice.len().max(given.len()).div_ceil(3).min(4))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, choice)| choice)
}

/// Everything that is wrong with a topology. Displays each problem with its line and column, as a compiler does.
#[derive(Debug)]
pub struct Problems {
    source: Arc<SourceFile>,
    level: Level<'static>,
    list: Vec<Problem>,
}

impl Problems {
    pub(crate) fn errors(source: &Arc<SourceFile>, list: Vec<Problem>) -> Self {
        Self::new(source, Level::ERROR, list)
    }

    /// Leaves out those that the file has acknowledged.
    pub(crate) fn warnings(source: &Arc<SourceFile>, mut list: Vec<Problem>) -> Self {
        list.retain(|problem| !source.allows(&problem.span));
        Self::new(source, Level::WARNING, list)
    }

    fn new(source: &Arc<SourceFile>, level: Level<'static>, mut list: Vec<Problem>) -> Self {
        for problem in &mut list {
            let Span { start, end } = problem.span;
            problem.span = source.text.floor_char_boundary(start)..source.text.floor_char_boundary(end.max(start));
        }
        list.sort_by_key(|problem| problem.span.start);
        list.dedup_by(|a, b| a.span == b.span && a.message == b.message);
        Self { source: Arc::clone(source), level, list }
    }

    pub(crate) fn source(&self) -> &SourceFile {
        &self.source
    }

    pub(crate) fn len(&self) -> usize {
        self.list.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub(crate) fn to_json(&self) -> Vec<serde_json::Value> {
        let entry = |problem: &Problem| {
            let before = &self.source.text[..problem.span.start];
            let column = before.chars().rev().take_while(|&character| character != '\n').count() + 1;
            let line = before.matches('\n').count() + 1;
            json!({ "line": line, "column": column, "message": problem.message, "help": problem.help })
        };
        self.list.iter().take(MAX_SHOWN).map(entry).collect()
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, problem) in self.list.iter().take(MAX_SHOWN).enumerate() {
            let snippet = Snippet::source(&self.source.text)
                .path(&self.source.origin)
                .annotation(AnnotationKind::Primary.span(problem.span.clone()));
            let help = problem.help.as_deref().map(|help| Level::HELP.message(crate::terminal::printable(help)));
            let group = self.level.clone().primary_title(&problem.message).element(snippet).elements(help);
            write!(formatter, "{}{}", if index == 0 { "" } else { "\n\n" }, Renderer::plain().render(&[group]))?;
        }
        match self.list.len().saturating_sub(MAX_SHOWN) {
            0 => Ok(()),
            more => write!(formatter, "\n\n… and {more} more"),
        }
    }
}

impl std::error::Error for Problems {}
