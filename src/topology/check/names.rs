//! Checks names: of fields and rules, of lanes, of topics and groups, and paths into a record.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::Checker;
use crate::topology::yaml::Node;
use crate::topology::{Name, Problem, Span};

const MAX_TOPIC_LENGTH: usize = 249;
const MAX_PATH_STEPS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicUse {
    Input,
    Lane,
    Copy,
    DeadLetter,
}

/// What Kafka allows in the name of a topic or an instance.
pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

impl Checker<'_> {
    pub(super) fn declare(&mut self, text: &str, span: &Span, name: Name) {
        let problem = match self.names.get(&text.to_lowercase()) {
            None => return drop(self.names.insert(text.to_lowercase(), (text.to_owned(), name))),
            Some((_, Name::Field(_))) => Problem::new(span, format!("there is already a field named `{text}`")),
            Some((_, Name::Rule(_))) => Problem::new(span, format!("there is already a rule named `{text}`")),
            Some(_) => Problem::new(span, format!("`{text}` is a built-in name"))
                .help(format!("choose another; a field can still read that member, with `paths: [{text}]`")),
        };
        self.problems.push(problem);
    }

    pub(super) fn resolve(&mut self, text: &str, span: &Span) -> Option<Name> {
        if let Some(&(_, name)) = self.names.get(&text.to_lowercase()) {
            return Some(name);
        }
        let problem = Problem::new(span, format!("unknown name `{text}`"));
        let known = self.names.values().map(|(spelling, _)| spelling.as_str());
        self.report(match crate::topology::problem::closest(text, known) {
            Some(meant) => problem.help(format!("did you mean `{meant}`?")),
            None => problem.help(format!("to read it from records, declare it under `fields`, as `{text}: {{}}`")),
        })
    }

    /// A name that is safe in a topic, a group, a metric label and an HTTP header.
    pub(super) fn plain_name(&mut self, text: String, span: &Span, what: &str) -> Option<String> {
        if text.chars().all(is_name_character)
            && (1..=MAX_TOPIC_LENGTH).contains(&text.len())
            && text != "."
            && text != ".."
        {
            return Some(text);
        }
        let problem = Problem::new(span, format!("`{text}` cannot be the name of {what}"));
        self.report(problem.help(format!("use 1 to {MAX_TOPIC_LENGTH} letters, digits, dots, dashes or underscores")))
    }

    pub(super) fn topic(&mut self, node: &Node, purpose: TopicUse) -> Option<String> {
        let topic = self.with_variables(node)?;
        let topic = self.plain_name(topic, &node.span, "a topic")?;
        let message = match self.topics.insert(topic.clone(), purpose) {
            None => return Some(topic),
            Some(TopicUse::Input) if purpose == TopicUse::Input => format!("`{topic}` is listed twice"),
            Some(TopicUse::Input) => format!("`{topic}` is an input topic, so its records would be routed for ever"),
            Some(TopicUse::Lane) => format!("`{topic}` is already another lane's topic"),
            Some(TopicUse::Copy) => format!("`{topic}` is already a copy's topic"),
            Some(TopicUse::DeadLetter) => format!("`{topic}` is already the topic for dead letters"),
        };
        self.report(Problem::new(&node.span, message))
    }

    /// Text with `${VAR}` and `${VAR:-default}` filled in.
    pub(super) fn with_variables(&mut self, node: &Node) -> Option<String> {
        static VARIABLE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$\{([A-Za-z0-9_]+)(?::-([^}]*))?\}").expect("a valid pattern"));
        let text = self.text(node)?;
        let problems_before = self.problems.len();
        let filled = VARIABLE.replace_all(&text, |found: &Captures<'_>| {
            let value = (self.environment)(&found[1]).filter(|value| !value.is_empty());
            value.or_else(|| Some(found.get(2)?.as_str().to_owned())).unwrap_or_else(|| {
                let problem = Problem::new(&node.span, format!("the variable `{}` is not set", &found[1]));
                self.problems.push(problem.help(format!("set it, or give a default: ${{{}:-name}}", &found[1])));
                String::new()
            })
        });
        (self.problems.len() == problems_before).then(|| filled.into_owned())
    }

    pub(super) fn paths(&mut self, list: Option<&Node>) -> Vec<String> {
        self.each(list, |checker, node| {
            let path = checker.text(node)?;
            checker.path(path, &node.span)
        })
    }

    pub(super) fn path(&mut self, path: String, span: &Span) -> Option<String> {
        if path.is_empty() || path.split('.').count() > MAX_PATH_STEPS {
            return self.report(Problem::new(span, format!("a path needs 1 to {MAX_PATH_STEPS} steps")));
        }
        if path.starts_with("$.") || path.contains("[0]") || path.contains("[*]") {
            let problem = Problem::new(span, "a path is not JSONPath");
            return self
                .report(problem.help("write keys with dots between them, such as errors.code; arrays need no index"));
        }
        Some(path)
    }
}
