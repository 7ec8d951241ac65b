//! Checks a lane's `limit` and `sample`, and `copies`.

use std::time::Duration;

use super::Checker;
use super::conditions::Stage;
use super::names::TopicUse;
use crate::record::json::parse_number;
use crate::topology::yaml::Node;
use crate::topology::{FINGERPRINT, GroupKey, Limit, Name, Problem, Sample, TopicCopy};

/// A record's copies are the bits of one word.
const MAX_COPIES: usize = u64::BITS as usize;

impl Checker<'_> {
    /// `lanes` are the file's, and this limit is on the one at `own`.
    pub(super) fn limit(&mut self, node: &Node, lanes: &[Node], own: usize) -> Option<Limit> {
        let limit = self.section::<Limit>(node, "`limit`")?;
        let records = limit.get("records").and_then(|node| self.whole_number(node, 1.0..=1e9));
        let per = limit.get("per").and_then(|node| match self.duration(node)? {
            per if per >= Duration::from_millis(1) => Some(per),
            _ => self.report(Problem::new(&node.span, "a window is at least 1ms")),
        });
        let by = self.each(limit.get("by"), Self::group_key);
        let overflow = self.overflow(limit.get("overflow")?, lanes, own)?;
        Some(Limit { records: records? as u32, per: per?, by, overflow })
    }

    fn group_key(&mut self, node: &Node) -> Option<GroupKey> {
        let text = self.text(node)?;
        if text.eq_ignore_ascii_case(FINGERPRINT) && !self.names.contains_key(FINGERPRINT) {
            return Some(GroupKey::Fingerprint);
        }
        match self.resolve(&text, &node.span)? {
            name @ (Name::Field(_) | Name::Rule(_) | Name::Severity) => Some(GroupKey::Name(name)),
            _ => self.report(Problem::new(&node.span, "`by` may name fields, rules, `severity` and `fingerprint`")),
        }
    }

    fn overflow(&mut self, node: &Node, lanes: &[Node], own: usize) -> Option<usize> {
        let wanted = self.text(node)?;
        let names: Vec<_> = lanes.iter().map(|lane| lane.member("name").map_or_default(Node::to_flow)).collect();
        let problem = |message: &str| Problem::new(&node.span, message);
        match names.iter().position(|name| name.eq_ignore_ascii_case(&wanted)) {
            None => self.report(
                problem(&format!("there is no lane `{wanted}`"))
                    .suggest(&wanted, names[own + 1..].iter().map(String::as_str)),
            ),
            Some(lane) if lane <= own => self.report(problem("the overflow lane must be a lower one")),
            Some(lane) if lanes[lane].member("topic").is_none() => {
                self.report(problem("the overflow lane needs a `topic`, since a limit discards nothing"))
            }
            lane => lane,
        }
    }

    pub(super) fn sample(&mut self, node: &Node) -> Option<Sample> {
        let sample = self.section::<Sample>(node, "`sample`")?;
        let by = sample.get("by").and_then(|node| {
            let text = self.text(node)?;
            match self.resolve(&text, &node.span)? {
                Name::Field(field) => Some(field),
                _ => self.report(Problem::new(&node.span, "a sample is taken by a field")),
            }
        });
        let node = sample.get("keep")?;
        // A bare 1 could mean all or one in a hundred.
        match self.text(node)?.strip_suffix('%').and_then(|percent| parse_number(percent.trim().as_bytes())) {
            Some(percent @ 0.0001..=100.0) => Some(Sample { keep: percent / 100.0, by }),
            _ => self.report(Problem::new(&node.span, "expected a percentage from 0.0001% to 100%, such as 1%")),
        }
    }

    pub(super) fn copies(&mut self, list: Option<&Node>, lanes: &[crate::topology::Lane]) -> Vec<TopicCopy> {
        if let Some(extra) = list.and_then(|list| list.items().get(MAX_COPIES)) {
            self.problems.push(Problem::new(&extra.span, format!("there may be {MAX_COPIES} copies at most")));
        }
        let mut names: Vec<_> = lanes.iter().map(|lane| lane.name.to_lowercase()).collect();
        self.each(list, |checker, node| {
            let copy = checker.section::<TopicCopy>(node, "a copy")?;
            let topic = copy.get("topic").and_then(|node| checker.topic(node, TopicUse::Copy));
            let condition = copy.get("if").map(|node| checker.condition(node, Stage::Lanes));
            let node = copy.get("name")?;
            let name = checker.text(node)?;
            if names.contains(&name.to_lowercase()) {
                return checker
                    .report(Problem::new(&node.span, format!("there is already a lane or copy named `{name}`")));
            }
            names.push(name.to_lowercase());
            Some(TopicCopy { name: checker.plain_name(name, &node.span, "a copy")?, topic: topic?, condition })
        })
    }
}
