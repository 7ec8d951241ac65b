//! The runnable form of a topology's tables. Whatever does not depend on the record is worked out here, once.

use super::index::{RowIndex, Scratch};
use crate::record::{FieldValues, Severity};
use crate::topology::{Clause, Condition, Name, Rule, ScoreEffect, Test, Topology};

/// Keeps a score finite, and exact as an integer.
const MAX_SCORE: f64 = 1e15;

/// Up to this many rows, trying each is quicker than an index.
const SHORT_TABLE: usize = 16;

/// A [`Clause`], ready to run.
#[derive(Debug)]
pub enum Check {
    /// Whether each severity passes.
    Severity([bool; 8]),
    Score(Test),
    /// Whether each of the rule's outcomes passes.
    Rule {
        rule: usize,
        passing: Vec<bool>,
    },
    Field {
        field: usize,
        test: Test,
        passes_when_missing: bool,
    },
}

impl Check {
    fn new(Clause { name, test }: &Clause, topology: &Topology) -> Self {
        match *name {
            Name::Severity => Self::Severity(Severity::ALL.map(|severity| match severity {
                Severity::Unknown => test.passes_unknown_severity(),
                known => test.passes_literal(&known.rank()),
            })),
            Name::Rule(rule) => Self::Rule {
                rule,
                passing: topology.rules[rule].values().map(|value| test.passes_literal(value)).collect(),
            },
            Name::Field(field) => {
                let default = topology.fields[field].default.iter().map(|default| default.as_value());
                Self::Field { field, test: test.clone(), passes_when_missing: test.passes(default) }
            }
            _ => Self::Score(test.clone()),
        }
    }

    /// The answer, unless it depends on a field.
    #[inline]
    pub fn decided_by(&self, scoring: &Scoring) -> Option<bool> {
        match self {
            Self::Severity(passing) => Some(passing[scoring.severity as usize]),
            Self::Score(test) => Some(test.passes_number(scoring.score)),
            Self::Rule { rule, passing } => Some(passing[scoring.outcomes[*rule]]),
            Self::Field { .. } => None,
        }
    }

    #[inline]
    fn holds(&self, scoring: &Scoring, fields: &FieldValues) -> bool {
        match self {
            Self::Field { field, test, passes_when_missing } => match fields.get(*field) {
                values if values.len() == 0 => *passes_when_missing,
                values => test.passes(values),
            },
            other => other.decided_by(scoring) == Some(true),
        }
    }
}

/// One alternative of one case.
#[derive(Debug)]
pub struct Row {
    pub checks: Vec<Check>,
    pub outcome: usize,
}

impl Row {
    /// Those that a record passes only if it has the field.
    fn field_tests(&self) -> Vec<(usize, &Test)> {
        let tests = self.checks.iter().filter_map(|check| match check {
            Check::Field { field, test, passes_when_missing: false } => Some((*field, test)),
            _ => None,
        });
        tests.collect()
    }
}

/// A first-match table, the one idea of the language.
#[derive(Debug)]
pub struct Table {
    pub rows: Vec<Row>,
    /// The outcome when no row matches: one past the last case.
    pub otherwise: usize,
    index: Option<RowIndex>,
}

impl Table {
    fn new<'a>(conditions: impl Iterator<Item = &'a Condition>, topology: &Topology) -> Self {
        let mut table = Self { rows: Vec::new(), otherwise: 0, index: None };
        for condition in conditions {
            for clauses in &condition.alternatives {
                let checks = clauses.iter().map(|clause| Check::new(clause, topology)).collect();
                table.rows.push(Row { checks, outcome: table.otherwise });
            }
            table.otherwise += 1;
        }
        table.index = (table.rows.len() > SHORT_TABLE).then(|| RowIndex::new(table.rows.iter().map(Row::field_tests)));
        table
    }

    #[inline]
    fn outcome(&self, scoring: &Scoring, fields: &FieldValues, scratch: &mut Scratch) -> usize {
        let matches = |row: &Row| row.checks.iter().all(|check| check.holds(scoring, fields));
        let row = match &self.index {
            Some(index) => index.find(fields, scratch, |row| matches(&self.rows[row])),
            None => self.rows.iter().position(matches),
        };
        row.map_or(self.otherwise, |row| self.rows[row].outcome)
    }
}

#[derive(Debug)]
pub struct CompiledRule {
    pub table: Table,
    effect: Option<ScoreEffect>,
    numbers: Vec<f64>,
}

impl CompiledRule {
    /// The score after this rule.
    #[inline]
    pub fn apply(&self, score: f64, outcome: usize) -> f64 {
        match self.effect {
            None => score,
            Some(ScoreEffect::Add) => tidy(score + self.numbers[outcome]),
            Some(ScoreEffect::Multiply) => tidy(score * self.numbers[outcome]),
        }
    }
}

/// Rounds to six decimals, so that 0.1 + 0.2 is the 0.3 that a lane asks for.
#[inline]
pub fn tidy(score: f64) -> f64 {
    let score = score.clamp(-MAX_SCORE, MAX_SCORE);
    let whole = score as i64 as f64;
    if whole == score { whole } else { (score * 1e6).round() / 1e6 }
}

/// What the tables made of one record.
#[derive(Clone, Debug, Default)]
pub struct Scoring {
    pub severity: Severity,
    /// The case of `severity.cases` that overruled the reading.
    pub severity_case: Option<usize>,
    pub outcomes: Vec<usize>,
    pub score: f64,
    pub lane: usize,
    /// A bit for each of the topology's copies.
    pub copies: u64,
}

#[derive(Debug)]
pub struct Program {
    pub field_count: usize,
    pub severity_cases: Table,
    severities: Vec<Severity>,
    pub rules: Vec<CompiledRule>,
    pub lanes: Table,
    /// `None` takes every record.
    copies: Vec<Option<Table>>,
}

impl Program {
    pub fn new(topology: &Topology) -> Self {
        let compiled = |rule: &Rule| CompiledRule {
            table: Table::new(rule.cases.iter().map(|case| &case.condition), topology),
            effect: rule.score,
            numbers: rule.values().map(|value| value.number.unwrap_or_default()).collect(),
        };
        Self {
            field_count: topology.fields.len(),
            severity_cases: Table::new(topology.severity.cases.iter().map(|case| &case.condition), topology),
            severities: topology.severity.cases.iter().map(|case| case.then).collect(),
            rules: topology.rules.iter().map(compiled).collect(),
            lanes: Table::new(topology.lanes.iter().filter_map(|lane| lane.condition.as_ref()), topology),
            copies: topology
                .copies
                .iter()
                .map(|copy| copy.condition.as_ref().map(|it| Table::new([it].into_iter(), topology)))
                .collect(),
        }
    }

    pub fn run(&self, severity: Severity, fields: &FieldValues, scoring: &mut Scoring, scratch: &mut Scratch) {
        (scoring.severity, scoring.score) = (severity, 0.0);
        scoring.outcomes.clear();
        let case = self.severity_cases.outcome(scoring, fields, scratch);
        scoring.severity_case = (case < self.severities.len()).then_some(case);
        scoring.severity = self.severities.get(case).copied().unwrap_or(severity);
        for compiled in &self.rules {
            let outcome = compiled.table.outcome(scoring, fields, scratch);
            scoring.score = compiled.apply(scoring.score, outcome);
            scoring.outcomes.push(outcome);
        }
        scoring.lane = self.lanes.outcome(scoring, fields, scratch);
        scoring.copies = 0;
        for (bit, table) in self.copies.iter().enumerate() {
            let holds = table.as_ref().is_none_or(|table| table.outcome(scoring, fields, scratch) == 0);
            scoring.copies |= u64::from(holds) << bit;
        }
    }
}
