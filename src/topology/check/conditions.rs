//! Checks an `if` and the tests in it.

use aho_corasick::AhoCorasick;
use regex::bytes::RegexBuilder;

use super::Checker;
use crate::record::Severity;
use crate::topology::condition::{Operators, Pattern};
use crate::topology::values::{Affixes, OneOf, Substrings};
use crate::topology::yaml::{Key, Node, Value};
use crate::topology::{Bound, Clause, Condition, Literal, Name, Predicate, Problem, Test, read_within};

/// The memory that all compiled regular expressions may take together.
pub const PATTERN_BUDGET_BYTES: usize = 128 << 20;
/// A pattern is charged the first of these sizes that it fits in.
const PATTERN_SIZES_BYTES: [usize; 3] = [16 << 10, 256 << 10, 8 << 20];
const MAX_LIST_MIB: u64 = 16;

/// Where a condition stands, which decides the names that have a value by then.
#[derive(Clone, Copy)]
pub enum Stage {
    SeverityCases,
    Rule(usize),
    Lanes,
}

impl Checker<'_> {
    pub(super) fn condition(&mut self, node: &Node, stage: Stage) -> Condition {
        let alternatives = self.at_least_one(node, |checker, alternative| {
            let entries = checker.entries(alternative)?;
            if entries.is_empty() {
                return checker.report(Problem::new(&alternative.span, "a condition needs at least one test"));
            }
            Some(entries.iter().filter_map(|(key, test)| checker.clause(key, test, stage)).collect())
        });
        let first_key = node.items().first().and_then(|first| match &first.value {
            Value::Map(entries) => entries.first(),
            _ => None,
        });
        let text = node.items().iter().map(Node::to_flow).collect::<Vec<_>>().join(" or ");
        Condition { alternatives, text, span: first_key.map_or(&node.span, |(key, _)| &key.span).clone() }
    }

    fn clause(&mut self, key: &Key, test: &Node, stage: Stage) -> Option<Clause> {
        let name = self.resolve(&key.name, &key.span)?;
        let too_early = match (name, stage) {
            (Name::Severity | Name::Field(_), _) => None,
            (_, Stage::SeverityCases) => Some("`severity.cases` may name only fields and `severity`"),
            (Name::Rule(rule), Stage::Rule(current)) if rule >= current => {
                Some("a rule may name only the rules above it")
            }
            (Name::Rule(_) | Name::Score, _) => None,
            _ => Some("a lane never depends on the clock or on itself; use this in `annotate` or `expect`"),
        };
        if let Some(reason) = too_early {
            return self.report(Problem::new(&key.span, format!("`{}` has no value here", key.name)).help(reason));
        }
        Some(Clause { name, test: self.test(test, name)? })
    }

    fn test(&mut self, node: &Node, name: Name) -> Option<Test> {
        match &node.value {
            Value::Map(entries) if !entries.is_empty() => {}
            Value::Map(_) | Value::Null => {
                let problem = Problem::new(&node.span, "expected a test");
                return self.report(problem.help("to match a missing field, write `{ exists: false }`"));
            }
            _ => {
                let values = self.at_least_one(node, |checker, value| checker.operand(value, name));
                return Some(Test { predicates: vec![Predicate::OneOf(OneOf::new(values))], ..Test::default() });
            }
        }
        let mut test = Test::default();
        for (operator, operand) in self.section::<Operators>(node, "a test")?.iter() {
            match operator {
                "exists" => test.exists = self.flag(operand),
                "not" => test.not = self.test(operand, name).map(Box::new),
                _ => test.predicates.extend(self.predicate(operator, operand, name)),
            }
        }
        Some(test)
    }

    fn predicate(&mut self, operator: &str, operand: &Node, name: Name) -> Option<Predicate> {
        let bound = match operator {
            "gt" => Bound::Gt,
            "gte" => Bound::Gte,
            "lt" => Bound::Lt,
            "lte" => Bound::Lte,
            _ if matches!(name, Name::Severity | Name::Score) => {
                let problem = Problem::new(&operand.span, format!("`{operator}` tests text"));
                return self.report(problem.help("compare with a value, a list, or gt, gte, lt or lte"));
            }
            _ => return self.text_predicate(operator, operand),
        };
        match self.operand(operand, name)?.number {
            Some(0.0) if name == Name::Severity => {
                let problem = Problem::new(&operand.span, "`unknown` is outside the order of severities");
                self.report(problem.help("write `severity: unknown`"))
            }
            Some(limit) => Some(Predicate::Compare(bound, limit)),
            None => self.mismatch(operand, "a number"),
        }
    }

    fn text_predicate(&mut self, operator: &str, operand: &Node) -> Option<Predicate> {
        if operator == "regex" {
            let pattern = self.text(operand)?;
            return self.pattern(&pattern, true, operand).map(Predicate::Regex);
        }
        if operator == "in_file" {
            return self.list_in_file(operand).map(Predicate::OneOf);
        }
        let parts = self.at_least_one(operand, |checker, node| match checker.literal(node)?.text {
            text if text.is_empty() => checker.report(Problem::new(&node.span, "blank text would match every value")),
            text => Some(text),
        });
        match operator {
            "prefix" => Some(Predicate::Prefix(Affixes::new(parts))),
            "suffix" => Some(Predicate::Suffix(Affixes::new(parts))),
            _ => match AhoCorasick::new(&parts) {
                Ok(searcher) => Some(Predicate::Contains(Substrings { parts, searcher })),
                Err(cause) => self.report(Problem::new(&operand.span, format!("this list is too large: {cause}"))),
            },
        }
    }

    fn list_in_file(&mut self, node: &Node) -> Option<OneOf> {
        let path = self.folder.join(self.with_variables(node)?);
        self.lists.push(path.clone());
        let text = read_within(&path, MAX_LIST_MIB).map_err(|cause| format!("cannot read {}: {cause}", path.display()));
        let text = text.map_or_else(|message| self.report(Problem::new(&node.span, message)), Some)?;
        let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
        let values: Vec<_> = lines.map(|line| Literal::new(line, &line.into())).collect();
        values
            .iter()
            .for_each(|value| [&value.text[..], b"\n"].into_iter().for_each(|part| self.lists_crc.update(part)));
        Some(OneOf::new(values))
    }

    pub(super) fn pattern(&mut self, pattern: &str, fold_case: bool, node: &Node) -> Option<Pattern> {
        for size in PATTERN_SIZES_BYTES {
            let Some(left) = self.pattern_budget_bytes.checked_sub(size) else {
                let problem = Problem::new(&node.span, "the patterns up to this one take more than 128 MiB together");
                return self.report(problem.help("use prefix, suffix, contains or in_file where no pattern is needed"));
            };
            self.pattern_budget_bytes = left;
            match RegexBuilder::new(pattern).case_insensitive(fold_case).size_limit(size).build() {
                Ok(regex) => return Some(Pattern(regex)),
                Err(regex::Error::Syntax(report)) => {
                    let cause = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
                    return self.report(Problem::new(&node.span, format!("not a valid regular expression: {cause}")));
                }
                Err(_) => {}
            }
        }
        let problem = Problem::new(&node.span, "this pattern is too large");
        self.report(problem.help("compiled, a pattern may take 8 MiB"))
    }

    /// A value to compare `name` with.
    fn operand(&mut self, node: &Node, name: Name) -> Option<Literal> {
        match (name, self.literal(node)?) {
            (Name::Severity, _) => self.severity(node).map(Severity::rank),
            (Name::Score, Literal { number: None, .. }) => self.mismatch(node, "a number"),
            (_, literal) => Some(literal),
        }
    }

    pub(super) fn severity(&mut self, node: &Node) -> Option<Severity> {
        let names = Severity::ALL.map(|severity| severity.as_str().to_lowercase());
        let text = self.text(node)?.trim().to_lowercase();
        // Other level words would hide mistakes: `eror` is one, and `notice` would match every info record.
        match text.as_str() {
            "warning" => Some(Severity::Warn),
            _ if names.contains(&text) => Some(Severity::from_label(text.as_bytes())),
            _ => {
                let problem = Problem::new(&node.span, format!("unknown severity `{text}`"));
                let compares = text.starts_with(['<', '>']);
                self.report(if compares {
                    problem.help("to compare, write `{ gte: error }`")
                } else {
                    problem.suggest(&text, names.iter().map(String::as_str))
                })
            }
        }
    }
}

impl Severity {
    /// The form in which a [`Test`] sees a severity. `Unknown` is 0.
    pub(crate) fn rank(self) -> Literal {
        Literal::new(&(self as u8).to_string(), &(self as u8).into())
    }
}
