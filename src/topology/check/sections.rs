//! Checks each section of the file.

use std::time::Duration;

use indexmap::IndexMap;

use super::Checker;
use super::conditions::Stage;
use super::names::TopicUse;
use super::values::Section;
use crate::record::splice::RESERVED_MEMBERS;
use crate::record::{LEVEL_GROUP, ORIGINAL_SUFFIX, TIME_GROUP};
use crate::topology::condition::Pattern;
use crate::topology::description::{
    AgingStep, Expectation, Input, Overtake, SeverityReading, TextReading, TimeReading,
};
use crate::topology::yaml::{Key, Node, Value};
use crate::topology::{
    Aging, BatchPolicy, Case, Example, Field, Lane, Literal, Name, Problem, Rule, ScoreEffect, Start, Topology,
};

const MAX_SCORE_VALUE: f64 = 1e9;
const MAX_ANNOTATIONS: usize = 64;

impl Checker<'_> {
    pub(super) fn input(&mut self, node: &Node) -> Option<Input> {
        let input = self.section::<Input>(node, "`input`")?;
        let topics = input
            .get("topics")
            .map(|list| self.at_least_one(list, |checker, node| checker.topic(node, TopicUse::Input)));
        let starts = [("earliest", Start::Earliest), ("latest", Start::Latest)];
        let start = input.get("start").and_then(|node| self.choice(node, &starts)).unwrap_or_default();
        let node = input.get("group")?;
        let group = self.with_variables(node)?;
        Some(Input { group: self.plain_name(group, &node.span, "a group")?, topics: topics?, start })
    }

    pub(super) fn fields(&mut self, node: &Node) -> IndexMap<String, Field> {
        let mut fields = IndexMap::new();
        for (key, node) in self.entries(node).unwrap_or_default() {
            self.declare(&key.name, &key.span, Name::Field(fields.len()));
            let mut field = self.field(node).unwrap_or_default();
            if field.paths.is_empty() && field.header.is_none() {
                field.paths.extend(self.path(key.name.clone(), &key.span));
            }
            fields.insert(key.name.clone(), field);
        }
        fields
    }

    fn field(&mut self, node: &Node) -> Option<Field> {
        let field = self.section::<Field>(node, "a field")?;
        if let (Some(_), Some(header)) = (field.get("paths"), field.get("header")) {
            self.problems.push(Problem::new(&header.span, "a field has `paths` or a `header`, not both"));
        }
        Some(Field {
            paths: self.paths(field.get("paths")),
            header: field.get("header").and_then(|node| self.text(node)),
            default: field.get("default").and_then(|node| self.literal(node)),
        })
    }

    pub(super) fn severity_reading(&mut self, node: &Node) -> Option<SeverityReading> {
        let severity = self.section::<SeverityReading>(node, "`severity`")?;
        let cases =
            self.each(severity.get("cases"), |checker, node| checker.case(node, Stage::SeverityCases, Self::severity));
        Some(SeverityReading { paths: self.paths(severity.get("paths")), cases })
    }

    pub(super) fn time_reading(&mut self, node: &Node) -> Option<TimeReading> {
        let time = self.section::<TimeReading>(node, "`time`")?;
        let zones: Vec<_> = chrono_tz::TZ_VARIANTS.iter().map(|zone| (zone.name(), *zone)).collect();
        let zone = time.get("zone").and_then(|node| self.choice(node, &zones));
        Some(TimeReading { paths: self.paths(time.get("paths")), zone })
    }

    pub(super) fn text_reading(&mut self, node: &Node) -> Option<TextReading> {
        let text = self.section::<TextReading>(node, "`text`")?;
        Some(TextReading { patterns: self.each(text.get("patterns"), Self::text_pattern) })
    }

    fn text_pattern(&mut self, node: &Node) -> Option<Pattern> {
        let text = self.text(node)?;
        let pattern = self.pattern(&text, false, node)?;
        let fields = self.names.iter().filter(|(_, (_, name))| matches!(name, Name::Field(_)));
        let known: Vec<_> = fields.map(|(name, _)| name.as_str()).chain([LEVEL_GROUP, TIME_GROUP]).collect();
        let groups: Vec<_> = pattern.0.capture_names().flatten().collect();
        let problem = match groups.iter().find(|group| !known.contains(&group.to_lowercase().as_str())) {
            Some(group) => Problem::new(&node.span, format!("the group `{group}` is not `level`, `time` or a field"))
                .help(format!("to read it, declare it under `fields`, as `{group}: {{}}`")),
            None if groups.is_empty() => {
                Problem::new(&node.span, "this pattern has no named group, so it reads nothing")
                    .help(r"name what it should read, as in (?<level>\w+)")
            }
            None => return Some(pattern),
        };
        self.report(problem)
    }

    pub(super) fn rules(&mut self, list: &Node) -> Vec<Rule> {
        // All names are declared first, so that naming a later rule gets a message of its own.
        let mut sections = Vec::new();
        for node in list.items() {
            let Some(rule) = self.section::<Rule>(node, "a rule") else { continue };
            let name = rule.get("name").and_then(|node| {
                let name = self.text(node)?;
                self.declare(&name, &node.span, Name::Rule(sections.len()));
                self.plain_name(name, &node.span, "a rule")
            });
            sections.push((name, rule));
        }
        let rule = |(index, (name, rule)): (usize, (Option<String>, Section<'_>))| {
            let effects = [("add", ScoreEffect::Add), ("multiply", ScoreEffect::Multiply)];
            let score = rule.get("score").and_then(|node| self.choice(node, &effects));
            let value = if score.is_some() { Self::score_value } else { Self::literal };
            let cases = self.each(rule.get("cases"), |checker, node| checker.case(node, Stage::Rule(index), value));
            Some(Rule { otherwise: value(self, rule.get("else")?)?, name: name?, score, cases })
        };
        sections.into_iter().enumerate().filter_map(rule).collect()
    }

    fn score_value(&mut self, node: &Node) -> Option<Literal> {
        self.number(node, -MAX_SCORE_VALUE..=MAX_SCORE_VALUE)?;
        self.literal(node)
    }

    fn case<T>(&mut self, node: &Node, stage: Stage, value: fn(&mut Self, &Node) -> Option<T>) -> Option<Case<T>> {
        let case = self.section::<Case<Literal>>(node, "a case")?;
        let condition = case.get("if").map(|node| self.condition(node, stage));
        Some(Case { then: value(self, case.get("then")?)?, condition: condition? })
    }

    pub(super) fn lanes(&mut self, list: &Node) -> Vec<Lane> {
        let (mut indices, mut has_top) = (0.., false);
        let lanes = self.at_least_one(list, |checker, _| checker.lane(list.items(), indices.next()?, &mut has_top));
        let mut names = std::collections::HashSet::new();
        for lane in lanes.iter().filter(|lane| !names.insert(lane.name.to_lowercase())) {
            self.problems.push(Problem::new(&lane.span, format!("there is already a lane named `{}`", lane.name)));
        }
        if let Some(first) =
            lanes.first().filter(|_| lanes.len() == list.items().len() && lanes.iter().all(|lane| lane.drop))
        {
            self.problems.push(Problem::new(&first.span, "every lane drops its records; at least one needs a `topic`"));
        }
        lanes
    }

    fn lane(&mut self, lanes: &[Node], index: usize, has_top: &mut bool) -> Option<Lane> {
        let (node, is_last) = (&lanes[index], index + 1 == lanes.len());
        let lane = self.section::<Lane>(node, "a lane")?;
        let span = lane.get("name").map_or(&node.span, |name| &name.span).clone();
        let drop = lane.get("drop").and_then(|node| self.flag(node)).unwrap_or(false);
        if lane.get("topic").is_some() == drop {
            self.problems.push(Problem::new(&span, "a lane needs either a `topic` or `drop: true`"));
        }
        let condition = lane.get("if").map(|node| self.condition(node, Stage::Lanes));
        match (&condition, is_last) {
            (Some(condition), true) => self.problems.push(
                Problem::new(&condition.span, "the last lane takes what is left, so it has no `if`")
                    .help("remove the `if`, or add a lane after this one"),
            ),
            (None, false) => self.problems.push(Problem::new(&span, "only the last lane may go without an `if`")),
            _ => {}
        }
        let topic = lane.get("topic").and_then(|node| self.topic(node, TopicUse::Lane));
        let batch = lane.get("batch").and_then(|node| self.batch(node)).unwrap_or_default();
        let is_top = !drop && !std::mem::replace(has_top, true);
        let overtake = lane.get("overtake").and_then(|node| self.overtake(node, is_top)).unwrap_or_default();
        let limit = lane.get("limit").and_then(|node| self.limit(node, lanes, index));
        let sample = lane.get("sample").and_then(|node| self.sample(node));
        if let Some(node) = lane.get("limit").or(lane.get("sample")).filter(|_| drop) {
            self.problems.push(Problem::new(&node.span, "a lane that drops has nothing to limit or sample"));
        }
        let name = self.text(lane.get("name")?)?;
        Some(Lane {
            name: self.plain_name(name, &span, "a lane")?,
            topic,
            drop,
            condition,
            batch,
            overtake,
            limit,
            sample,
            span,
        })
    }

    fn overtake(&mut self, node: &Node, is_top_lane: bool) -> Option<Overtake> {
        if !is_top_lane {
            return self.report(Problem::new(&node.span, "only the first lane with a `topic` can overtake"));
        }
        self.choice(node, &[("keyless", Overtake::Keyless), ("all", Overtake::All), ("off", Overtake::Off)])
    }

    fn batch(&mut self, node: &Node) -> Option<BatchPolicy> {
        let batch = self.section::<BatchPolicy>(node, "`batch`")?;
        let count = batch.get("count").and_then(|node| self.whole_number(node, 1.0..=1e9));
        let period = batch.get("period").and_then(|node| self.duration(node));
        Some(BatchPolicy { count, period: period.unwrap_or(BatchPolicy::default().period) })
    }

    pub(super) fn aging(&mut self, node: &Node) -> Option<Aging> {
        let aging = self.section::<Aging>(node, "`aging`")?;
        let mut steps = self.each(aging.get("steps"), |checker, node| {
            let step = checker.section::<AgingStep>(node, "an aging step")?;
            let after = step.get("after").and_then(|node| checker.duration(node));
            Some(AgingStep { boost: checker.number(step.get("boost")?, 0.0..=MAX_SCORE_VALUE)?, after: after? })
        });
        steps.sort_by_key(|step| step.after);
        let share = aging.get("overdue_share").and_then(|node| self.number(node, 0.001..=0.5));
        Some(Aging { steps, overdue_share: share.unwrap_or(Aging::default().overdue_share) })
    }

    pub(super) fn annotations(&mut self, node: &Node, lanes: &[Lane]) -> IndexMap<String, Name> {
        let entries = self.entries(node).unwrap_or_default();
        if let Some((key, _)) = entries.get(MAX_ANNOTATIONS) {
            self.problems.push(Problem::new(&key.span, format!("there may be {MAX_ANNOTATIONS} annotations at most")));
        }
        let entries = &entries[..entries.len().min(MAX_ANNOTATIONS)];
        let annotation = |(key, node): &(Key, Node)| {
            let keeps_original = key
                .name
                .strip_suffix(ORIGINAL_SUFFIX)
                .is_some_and(|name| entries.iter().any(|(other, _)| other.name == name));
            let is_implied = Topology::implied_annotations(lanes).any(|(label, _)| label == key.name);
            if keeps_original || is_implied || RESERVED_MEMBERS.contains(&key.name.as_str()) {
                return self
                    .report(Problem::new(&key.span, format!("logtriage writes the member `{}` itself", key.name)));
            }
            let value = self.text(node)?;
            Some((self.path(key.name.clone(), &key.span)?, self.resolve(&value, &node.span)?))
        };
        entries.iter().filter_map(annotation).collect()
    }

    pub(super) fn example(&mut self, node: &Node) -> Option<Example> {
        let example = self.section::<Example>(node, "an example")?;
        let age = example.get("age").and_then(|node| self.duration(node)).unwrap_or(Duration::ZERO);
        let headers = example.get("headers").and_then(|node| self.entries(node)).unwrap_or_default();
        let headers = headers.iter().filter_map(|(key, node)| Some((key.name.clone(), self.text(node)?))).collect();
        let index = example.get("index").and_then(|node| self.number(node, 0.0..=1e6)).map(|index| index as u32);
        let expected = example.get("expect")?;
        let entries = self.entries(expected)?;
        if entries.is_empty() {
            return self.report(Problem::new(&expected.span, "an example needs at least one expected value"));
        }
        let expectation = |(key, node): &(Key, Node)| {
            let name = self.resolve(&key.name, &key.span)?;
            let value = if name == Name::Severity { self.severity(node)?.as_str().into() } else { node.to_json() };
            Some(Expectation { name, value, span: key.span.start..node.span.end })
        };
        let expect = entries.iter().filter_map(expectation).collect();
        let record = match example.get("record")? {
            Node { value: Value::Text(text), .. } => text.clone(),
            node => node.to_json().to_string(),
        };
        Some(Example { record, index, headers, age, expect })
    }
}
