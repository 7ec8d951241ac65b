//! Finds what is legal and probably wrong: a case or lane that can never match, and a fatal record that can miss the
//! top lane.
//!
//! It follows every severity through every outcome of every rule. A test of a field may go either way, unless it
//! contradicts itself or an earlier row covers it, so "never" is never said wrongly.

use std::collections::BTreeSet;

use super::program::{Check, Program, Row, Scoring, Table};
use crate::record::Severity;
use crate::topology::{Bound, Case, Condition, Predicate, Problem, Problems, Test, Topology};

/// The search gives up, and says nothing more, when a table would take more steps than this.
const MAX_STEPS: usize = 4_000_000;

pub fn warnings(topology: &Topology) -> Problems {
    let mut search = Search { found: topology.conditions().flat_map(foreign_syntax).collect() };
    search.run(topology, &Program::new(topology));
    Problems::warnings(&topology.source, search.found)
}

/// Values such as `>=500` or `prod-*`, which other tools would take as a pattern.
fn foreign_syntax(condition: &Condition) -> impl Iterator<Item = Problem> {
    let predicates = condition.alternatives.iter().flatten().flat_map(|clause| &clause.test.predicates);
    let values = predicates
        .flat_map(|predicate| if let Predicate::OneOf(values) = predicate { &values.literals[..] } else { &[] });
    values.filter_map(|value| {
        let remedy = match &*value.text {
            [b'$', b'{', .., b'}'] => "{ in_file: NAME }; variables work only in the names of topics, groups and files",
            [b'<' | b'>', b'=' | b' ' | b'0'..=b'9', ..] | [b'1'..=b'5', b'x', b'x'] => "{ gte: 500, lt: 600 }",
            [b'*', _, ..] | [.., _, b'*'] => "{ prefix: … }, { suffix: … } or { regex: … }",
            _ => return None,
        };
        let problem = Problem::new(&condition.span, format!("{} matches only that very text", value.json));
        Some(problem.help(format!("for a range, a pattern or a list, write a test such as {remedy}")))
    })
}

struct Search {
    found: Vec<Problem>,
}

impl Search {
    fn run(&mut self, topology: &Topology, program: &Program) -> Option<()> {
        let mut states: Vec<_> = Severity::ALL.map(|severity| Scoring { severity, ..Scoring::default() }).into();
        let conditions = topology.severity.cases.iter().map(|case| &case.condition);
        for (state, outcome) in self.cases(&program.severity_cases, conditions, &states)? {
            let lowers_fatal =
                |case: &&Case<Severity>| state.severity == Severity::Fatal && case.then != Severity::Fatal;
            if let Some(case) = topology.severity.cases.get(outcome).filter(lowers_fatal) {
                let problem =
                    Problem::new(&case.condition.span, format!("this case can turn a fatal record into {}", case.then));
                self.found
                    .push(problem.help("to keep it fatal, add `severity: { not: { gte: critical } }` to the `if`"));
            }
        }

        let tables = || program.rules.iter().map(|compiled| &compiled.table).chain([&program.lanes]);
        let checks = tables().flat_map(|table| &table.rows).flat_map(|row| &row.checks);
        let named: BTreeSet<_> =
            checks.filter_map(|check| if let Check::Rule { rule, .. } = check { Some(*rule) } else { None }).collect();
        for (index, (compiled, rule)) in program.rules.iter().zip(&topology.rules).enumerate() {
            let branches = self.cases(&compiled.table, rule.cases.iter().map(|case| &case.condition), &states)?;
            // States that differ only in an outcome that nothing reads are one state.
            let key = |&(state, outcome): &(&Scoring, usize)| {
                let outcomes = [&state.outcomes[..], &[if named.contains(&index) { outcome } else { 0 }]].concat();
                (state.severity, compiled.apply(state.score, outcome).to_bits(), outcomes)
            };
            let state = |(severity, score, outcomes)| Scoring {
                severity,
                score: f64::from_bits(score),
                outcomes,
                ..Scoring::default()
            };
            states = branches.iter().map(key).collect::<BTreeSet<_>>().into_iter().map(state).collect();
        }
        self.lanes(topology, &branches(&program.lanes, &states)?);
        Some(())
    }

    fn cases<'s, 'c>(
        &mut self,
        table: &Table,
        conditions: impl Iterator<Item = &'c Condition>,
        states: &'s [Scoring],
    ) -> Option<Vec<(&'s Scoring, usize)>> {
        let branches = branches(table, states)?;
        let reached: BTreeSet<_> = branches.iter().map(|&(_, outcome)| outcome).collect();
        for (_, condition) in conditions.enumerate().filter(|(outcome, _)| !reached.contains(outcome)) {
            let problem = Problem::new(&condition.span, "this case can never match");
            self.found.push(problem.help("no record can pass its tests, or the cases above it take all that do"));
        }
        Some(branches)
    }

    fn lanes(&mut self, topology: &Topology, branches: &[(&Scoring, usize)]) {
        let overflows = topology.lanes.iter().filter_map(|lane| Some(lane.limit.as_ref()?.overflow));
        let reached: BTreeSet<_> = branches.iter().map(|&(_, lane)| lane).chain(overflows).collect();
        let fatal_lanes =
            BTreeSet::from_iter(branches.iter().filter(|(state, _)| state.severity == Severity::Fatal).map(|it| it.1));
        for lane in fatal_lanes.into_iter().map(|lane| &topology.lanes[lane]).filter(|lane| lane.sample.is_some()) {
            let problem =
                Problem::new(&lane.span, format!("the sample of the lane `{}` can drop a fatal record", lane.name));
            self.found.push(problem.help("put a lane for fatal records above it"));
        }
        for (_, lane) in topology.lanes.iter().enumerate().filter(|(index, _)| !reached.contains(index)) {
            let problem = Problem::new(&lane.span, format!("no record can reach the lane `{}`", lane.name));
            self.found.push(problem.help("no record can pass its tests, or the lanes above it take all that do"));
        }
        let top = topology.lanes.iter().position(|lane| !lane.drop).unwrap_or_default();
        let missing = branches.iter().filter(|(state, lane)| state.severity == Severity::Fatal && *lane != top);
        if let Some((state, lane)) = missing.max_by_key(|(_, lane)| (topology.lanes[*lane].drop, *lane)) {
            let (top, other) = (&topology.lanes[top], &topology.lanes[*lane]);
            let message = format!("a fatal record can miss the lane `{}`", top.name);
            let remedy = if other.drop {
                "add `severity: { not: { gte: critical } }` to that lane's `if`, or put it lower"
            } else {
                "add `{ severity: fatal }` to this lane's `if`, as an alternative"
            };
            let help = format!("with a score of {} it can go to `{}`; {remedy}", state.score, other.name);
            self.found.push(Problem::new(&top.span, message).help(help));
        }
    }
}

/// Each outcome that each state can have.
fn branches<'s>(table: &Table, states: &'s [Scoring]) -> Option<Vec<(&'s Scoring, usize)>> {
    let depth = states.first().map_or(0, |state| state.outcomes.len()) + 1;
    if (table.rows.len() + 1) * (states.len() * depth).max(table.rows.len()) > MAX_STEPS {
        return None;
    }
    let covered_by: Vec<Vec<_>> = (0..table.rows.len())
        .map(|row| (0..row).filter(|&above| covers(&table.rows[above], &table.rows[row])).collect())
        .collect();
    let mut branches = Vec::new();
    'states: for state in states {
        let open =
            |row: &Row| row.checks.iter().all(|check| check.decided_by(state).unwrap_or_else(|| can_pass(check)));
        for (row, covered_by) in table.rows.iter().zip(&covered_by) {
            if open(row) && !covered_by.iter().any(|&above| open(&table.rows[above])) {
                branches.push((state, row.outcome));
                if row.checks.iter().all(|check| check.decided_by(state).is_some()) {
                    continue 'states;
                }
            }
        }
        branches.push((state, table.otherwise));
    }
    Some(branches)
}

fn can_pass(check: &Check) -> bool {
    let Check::Field { test, passes_when_missing, .. } = check else { return true };
    let bounds = |lower| {
        test.predicates.iter().filter_map(move |predicate| match *predicate {
            Predicate::Compare(bound, limit) if is_lower(bound) == lower => Some((predicate, limit)),
            _ => None,
        })
    };
    let empty_range = bounds(true).any(|(lower, low)| {
        bounds(false).any(|(upper, high)| !lower.holds_for_number(high) || !upper.holds_for_number(low))
    });
    *passes_when_missing || (test.exists != Some(false) && !empty_range)
}

fn is_lower(bound: Bound) -> bool {
    matches!(bound, Bound::Gt | Bound::Gte)
}

/// Whether `above`'s field tests pass whenever `below`'s do.
fn covers(above: &Row, below: &Row) -> bool {
    above.checks.iter().all(|wide| {
        let Check::Field { field, test: wide, .. } = wide else { return true };
        below.checks.iter().any(
            |narrow| matches!(narrow, Check::Field { field: other, test, .. } if other == field && implies(test, wide)),
        )
    })
}

fn implies(narrow: &Test, wide: &Test) -> bool {
    let implied = |wide| narrow.predicates.iter().any(|narrow| predicate_implies(narrow, wide));
    (narrow.exists == Some(false)) == (wide.exists == Some(false))
        && (wide.not.is_none() || wide.not == narrow.not)
        && wide.predicates.iter().all(implied)
}

fn predicate_implies(narrow: &Predicate, wide: &Predicate) -> bool {
    match (narrow, wide) {
        (Predicate::OneOf(values), _) => values.literals.iter().all(|value| wide.holds(&value.text)),
        (Predicate::Prefix(parts), Predicate::Prefix(_) | Predicate::Contains(_))
        | (Predicate::Suffix(parts), Predicate::Suffix(_) | Predicate::Contains(_)) => {
            parts.parts.iter().all(|part| wide.holds(part))
        }
        (&Predicate::Compare(bound, limit), &Predicate::Compare(wide_bound, _)) => {
            narrow == wide || (is_lower(bound) == is_lower(wide_bound) && wide.holds_for_number(limit))
        }
        _ => narrow == wide,
    }
}
