//! The runnable form of a topology's tables. Whatever does not depend on the record is worked out here, once.

use crate::record::{FieldValues, Severity};
use crate::topology::{Clause, Condition, Name, Rule, ScoreEffect, Test, Topology};

/// Keeps a score finite, and exact as an integer.
const MAX_SCORE: f64 = 1e15;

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
    pub fn settled_by(&self, verdict: &Verdict) -> Option<bool> {
        match self {
            Self::Severity(passing) => Some(passing[verdict.severity as usize]),
            Self::Score(test) => Some(test.passes_number(verdict.score)),
            Self::Rule { rule, passing } => Some(passing[verdict.outcomes[*rule]]),
            Self::Field { .. } => None,
        }
    }

    #[inline]
    fn holds(&self, verdict: &Verdict, fields: &FieldValues) -> bool {
        match self {
            Self::Field { field, test, passes_when_missing } => match fields.get(*field) {
                values if values.len() == 0 => *passes_when_missing,
                values => test.passes(values),
            },
            other => other.settled_by(verdict) == Some(true),
        }
    }
}

/// One alternative of one case.
#[derive(Debug)]
pub struct Row {
    pub checks: Vec<Check>,
    pub outcome: usize,
}

/// A first-match table, the one idea of the language.
#[derive(Debug)]
pub struct Table {
    pub rows: Vec<Row>,
    /// The outcome when no row matches: one past the last case.
    pub otherwise: usize,
}

impl Table {
    fn new<'a>(conditions: impl Iterator<Item = &'a Condition>, topology: &Topology) -> Self {
        let mut table = Self { rows: Vec::new(), otherwise: 0 };
        for condition in conditions {
            for clauses in &condition.alternatives {
                let checks = clauses.iter().map(|clause| Check::new(clause, topology)).collect();
                table.rows.push(Row { checks, outcome: table.otherwise });
            }
            table.otherwise += 1;
        }
        table
    }

    #[inline]
    fn outcome(&self, verdict: &Verdict, fields: &FieldValues) -> usize {
        let matches = |row: &&Row| row.checks.iter().all(|check| check.holds(verdict, fields));
        self.rows.iter().find(matches).map_or(self.otherwise, |row| row.outcome)
    }
}

#[derive(Debug)]
pub struct Step {
    pub table: Table,
    effect: Option<ScoreEffect>,
    numbers: Vec<f64>,
}

impl Step {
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
pub struct Verdict {
    pub severity: Severity,
    /// The case of `severity.cases` that overruled the reading.
    pub severity_case: Option<usize>,
    pub outcomes: Vec<usize>,
    pub score: f64,
    pub lane: usize,
}

#[derive(Debug)]
pub struct Program {
    pub field_count: usize,
    pub severity_cases: Table,
    severities: Vec<Severity>,
    pub steps: Vec<Step>,
    pub lanes: Table,
}

impl Program {
    pub fn new(topology: &Topology) -> Self {
        let step = |rule: &Rule| Step {
            table: Table::new(rule.cases.iter().map(|case| &case.condition), topology),
            effect: rule.score,
            numbers: rule.values().map(|value| value.number.unwrap_or_default()).collect(),
        };
        Self {
            field_count: topology.fields.len(),
            severity_cases: Table::new(topology.severity.cases.iter().map(|case| &case.condition), topology),
            severities: topology.severity.cases.iter().map(|case| case.then).collect(),
            steps: topology.rules.iter().map(step).collect(),
            lanes: Table::new(topology.lanes.iter().filter_map(|lane| lane.condition.as_ref()), topology),
        }
    }

    pub fn run(&self, severity: Severity, fields: &FieldValues, verdict: &mut Verdict) {
        (verdict.severity, verdict.score) = (severity, 0.0);
        verdict.outcomes.clear();
        let case = self.severity_cases.outcome(verdict, fields);
        verdict.severity_case = (case < self.severities.len()).then_some(case);
        verdict.severity = self.severities.get(case).copied().unwrap_or(severity);
        for step in &self.steps {
            let outcome = step.table.outcome(verdict, fields);
            verdict.score = step.apply(verdict.score, outcome);
            verdict.outcomes.push(outcome);
        }
        verdict.lane = self.lanes.outcome(verdict, fields);
    }
}
