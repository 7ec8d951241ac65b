//! Checks the plain building blocks: maps with known keys, lists, text, numbers and durations.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;

use super::Checker;
use crate::topology::problem::closest;
use crate::topology::yaml::{Key, Node, Value};
use crate::topology::{Literal, Problem};

const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// The keys of one type's schema.
pub struct Keys {
    known: Vec<String>,
    required: Vec<String>,
}

impl Keys {
    fn of<T: JsonSchema>() -> Self {
        let schema = T::json_schema(&mut schemars::SchemaGenerator::default()).to_value();
        Self {
            known: schema["properties"].as_object().into_iter().flat_map(|known| known.keys().cloned()).collect(),
            required: serde_json::from_value(schema["required"].clone()).unwrap_or_default(),
        }
    }
}

/// A map whose keys have been checked.
pub struct Section<'n>(Vec<(String, &'n Node)>);

impl<'n> Section<'n> {
    pub fn get(&self, key: &str) -> Option<&'n Node> {
        self.0.iter().find(|(name, _)| name == key).map(|&(_, node)| node)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &'n Node)> {
        self.0.iter().map(|(name, node)| (name.as_str(), *node))
    }
}

impl Checker<'_> {
    pub(super) fn mismatch<T>(&mut self, node: &Node, expected: &str) -> Option<T> {
        self.report(Problem::new(&node.span, format!("expected {expected}, found {}", node.kind())))
    }

    pub(super) fn entries<'n>(&mut self, node: &'n Node) -> Option<&'n [(Key, Node)]> {
        match &node.value {
            Value::Map(entries) => Some(entries),
            Value::Null => Some(&[]),
            _ => self.mismatch(node, "a map, such as { name: value }"),
        }
    }

    /// Checks a map's keys against those of `T`. A misspelt key is reported, then read as the one that was meant.
    pub(super) fn section<'n, T: JsonSchema>(&mut self, node: &'n Node, what: &str) -> Option<Section<'n>> {
        let keys = self.keys_by_type.entry(std::any::type_name::<T>()).or_insert_with(|| Arc::new(Keys::of::<T>()));
        let keys = Arc::clone(keys);
        let known = || keys.known.iter().map(String::as_str);
        let entries = self.entries(node)?;
        let given: HashSet<_> = entries.iter().map(|(key, _)| key.name.to_lowercase()).collect();
        let mut section = Section(Vec::new());
        for (key, value) in entries {
            let name = known().find(|known| known.eq_ignore_ascii_case(&key.name)).or_else(|| {
                let problem = Problem::new(&key.span, format!("unknown key `{}` in {what}", key.name));
                let unused = || known().filter(|known| !given.contains(*known));
                self.problems.push(problem.suggest(&key.name, unused()));
                closest(&key.name, unused())
            });
            match name {
                Some(name) if section.get(name).is_none() => section.0.push((name.to_owned(), value)),
                Some(name) => self.problems.push(Problem::new(&key.span, format!("`{name}` is given twice"))),
                None => {}
            }
        }
        for missing in keys.required.iter().filter(|required| section.get(required).is_none()) {
            let span = entries.first().map_or(&node.span, |(key, _)| &key.span);
            self.problems.push(Problem::new(span, format!("{what} needs `{missing}`")));
        }
        Some(section)
    }

    /// Checks each element of a list that may be absent.
    pub(super) fn each<T>(
        &mut self,
        list: Option<&Node>,
        mut check: impl FnMut(&mut Self, &Node) -> Option<T>,
    ) -> Vec<T> {
        list.map_or(&[][..], Node::items).iter().filter_map(|item| check(self, item)).collect()
    }

    pub(super) fn at_least_one<T>(&mut self, list: &Node, check: impl FnMut(&mut Self, &Node) -> Option<T>) -> Vec<T> {
        if list.items().is_empty() {
            self.problems.push(Problem::new(&list.span, "expected at least one entry here"));
        }
        self.each(Some(list), check)
    }

    /// A number counts as the text that spells it, so that `prefix: 10.` keeps its dot.
    pub(super) fn text(&mut self, node: &Node) -> Option<String> {
        match &node.value {
            Value::Text(text) => Some(text.clone()),
            Value::Bool(value) => Some(value.to_string()),
            Value::Number(number) => Some(self.source.get(node.span.clone()).map_or(number.to_string(), str::to_owned)),
            _ => self.mismatch(node, "a single value"),
        }
    }

    pub(super) fn literal(&mut self, node: &Node) -> Option<Literal> {
        Some(Literal::new(&self.text(node)?, &node.to_json()))
    }

    pub(super) fn number(&mut self, node: &Node, range: RangeInclusive<f64>) -> Option<f64> {
        match self.literal(node)?.number {
            Some(number) if range.contains(&number) => Some(number),
            Some(_) => self.report(Problem::new(
                &node.span,
                format!("expected a number from {} to {}", range.start(), range.end()),
            )),
            None => self.mismatch(node, "a number"),
        }
    }

    pub(super) fn whole_number(&mut self, node: &Node, range: RangeInclusive<f64>) -> Option<usize> {
        match self.number(node, range)? {
            number if number.fract() == 0.0 => Some(number as usize),
            _ => self.report(Problem::new(&node.span, "expected a whole number")),
        }
    }

    pub(super) fn flag(&mut self, node: &Node) -> Option<bool> {
        self.choice(node, &[("true", true), ("false", false)])
    }

    pub(super) fn choice<T: Copy>(&mut self, node: &Node, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text(node)?;
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim())) {
            Some(&(_, value)) => Some(value),
            None => {
                let problem = Problem::new(&node.span, format!("unknown value `{text}`"));
                self.report(problem.suggest(&text, choices.iter().map(|(name, _)| *name)))
            }
        }
    }

    pub(super) fn duration(&mut self, node: &Node) -> Option<Duration> {
        let text = self.text(node)?;
        // humantime reads a capital M as months, which nobody means here.
        match humantime::parse_duration(&text.to_lowercase()) {
            Ok(duration) if duration <= MAX_DURATION => Some(duration),
            Ok(_) => self.report(Problem::new(&node.span, "a duration may be a year at most")),
            Err(_) => {
                let problem = Problem::new(&node.span, format!("`{text}` is not a duration"));
                self.report(problem.help("write a number and a unit, such as 100ms, 5s, 30m or 2h"))
            }
        }
    }
}
