//! Turns the YAML tree into a [`Topology`], and goes on past each mistake so that all are reported at once.
//!
//! A method that returns `None` has reported why.

mod conditions;
mod names;
mod sections;
mod storm;
mod values;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
pub use names::is_name_character;

use super::yaml::Node;
use super::{Name, Problem, SourceFile, Topology};

struct Checker<'a> {
    source: &'a str,
    environment: &'a dyn Fn(&str) -> Option<String>,
    problems: Vec<Problem>,
    /// Every name by its lower-case form, with its spelling.
    names: IndexMap<String, (String, Name)>,
    /// What each topic so far is used for.
    topics: HashMap<String, names::TopicUse>,
    keys_by_type: HashMap<&'static str, Arc<values::Keys>>,
    /// What is left of the memory that regular expressions may take.
    pattern_budget_bytes: usize,
    /// The folder that `in_file` starts from, the files that it has named, and a checksum of their values.
    folder: &'a Path,
    lists: Vec<PathBuf>,
    lists_crc: flate2::Crc,
}

pub fn topology(
    root: &Node,
    source: &Arc<SourceFile>,
    environment: &dyn Fn(&str) -> Option<String>,
) -> Result<Topology, Vec<Problem>> {
    let mut checker = Checker {
        source: &source.text,
        environment,
        problems: Vec::new(),
        names: Name::BUILT_IN.map(|(text, name)| (text.to_owned(), (text.to_owned(), name))).into(),
        topics: HashMap::new(),
        keys_by_type: HashMap::new(),
        pattern_budget_bytes: conditions::PATTERN_BUDGET_BYTES,
        folder: Path::new(&source.origin).parent().unwrap_or(Path::new("")),
        lists: Vec::new(),
        lists_crc: flate2::Crc::new(),
    };
    let topology = checker.topology(root, source);
    source.lists.get_or_init(|| checker.lists);
    match topology {
        Some(topology) if checker.problems.is_empty() => Ok(topology),
        _ => Err(checker.problems),
    }
}

impl Checker<'_> {
    fn report<T>(&mut self, problem: Problem) -> Option<T> {
        self.problems.push(problem);
        None
    }

    fn topology(&mut self, root: &Node, source: &Arc<SourceFile>) -> Option<Topology> {
        let file = self.section::<Topology>(root, "the topology")?;
        let input = file.get("input").and_then(|node| self.input(node));
        let dead_letter = file.get("dead_letter").and_then(|node| self.topic(node, names::TopicUse::DeadLetter));
        let fields = file.get("fields").map_or_default(|node| self.fields(node));
        let rules = file.get("rules").map_or_default(|node| self.rules(node));
        let lanes = file.get("lanes").map_or_default(|node| self.lanes(node));
        Some(Topology {
            input: input.unwrap_or_default(),
            dead_letter: dead_letter.unwrap_or_default(),
            fields,
            severity: file.get("severity").and_then(|node| self.severity_reading(node)).unwrap_or_default(),
            time: file.get("time").and_then(|node| self.time_reading(node)).unwrap_or_default(),
            text: file.get("text").and_then(|node| self.text_reading(node)).unwrap_or_default(),
            wrappers: self.paths(file.get("wrappers")),
            batches: self.paths(file.get("batches")),
            rules,
            copies: self.copies(file.get("copies"), &lanes),
            aging: file.get("aging").and_then(|node| self.aging(node)).unwrap_or_default(),
            annotate: file.get("annotate").map_or_default(|node| self.annotations(node, &lanes)),
            lanes,
            examples: self.each(file.get("examples"), Self::example),
            hash: rules_hash(&file, &self.lists_crc),
            source: Arc::clone(source),
        })
    }
}

/// Covers what decides a record's lane and annotations, and nothing of the file's layout.
fn rules_hash(file: &values::Section<'_>, lists: &flate2::Crc) -> String {
    let mut crc = flate2::Crc::new();
    for key in ["fields", "severity", "time", "wrappers", "rules", "lanes", "aging", "annotate"] {
        crc.update(file.get(key).map_or_default(Node::to_json).to_string().as_bytes());
    }
    // These count only where they are present, so that a file without them keeps its hash.
    for section in ["batches", "text", "copies"].into_iter().filter_map(|key| file.get(key)) {
        crc.update(section.to_json().to_string().as_bytes());
    }
    crc.combine(lists);
    format!("{:08x}", crc.sum())
}
