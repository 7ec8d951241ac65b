//! The demo's screen: that of `top`, between a caption and the fatal record's two waits.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use console::{Term, style, truncate_str};
use indicatif::HumanCount;

use super::store::{Store, Stores};
use super::story::{Act, Fatal, STORM_RATE, Story, capacity};
use super::traffic::STORM_SERVICE;
use crate::cli::print;
use crate::kafka::GroupMember;
use crate::metrics::Registry;
use crate::overview::{LaneSummary, Screen, Senders, Snapshot};
use crate::record::Record;
use crate::rules::Classifier;
use crate::topology::{Lane, Topology};

const PERIOD: Duration = Duration::from_secs(1);
/// Output that is not a terminal gets only one screen in this many, and each that has a new caption.
const PLAIN_EVERY: u64 = 5;
const PLAIN_SIZE: (u16, u16) = (100, 80);
const POSTS_SHOWN: usize = 2;

pub struct Board<'a> {
    topology: Arc<Topology>,
    /// The broker in memory stores no transactional offsets, so the figures come from the metrics.
    router: Registry,
    stores: &'a Stores,
    classifier: Classifier,
    senders: Senders,
    sent: u64,
    routed: BTreeMap<String, f64>,
    screen: Screen,
    terminal: Option<Term>,
    posts: VecDeque<String>,
    looked_at: Instant,
    looks: u64,
    caption: String,
    lines_drawn: usize,
}

impl<'a> Board<'a> {
    pub fn new(topology: Arc<Topology>, router: Registry, stores: &'a Stores, now: Instant) -> Self {
        Self {
            classifier: Classifier::new(Arc::clone(&topology)),
            senders: Senders::new(&topology, None),
            sent: 0,
            routed: BTreeMap::new(),
            screen: Screen::new(console::colors_enabled(), Duration::MAX, Some("service".to_owned())),
            terminal: Some(Term::stdout()).filter(Term::is_term),
            posts: VecDeque::new(),
            looked_at: now,
            looks: 0,
            caption: String::new(),
            lines_drawn: 0,
            topology,
            router,
            stores,
        }
    }

    pub fn count_sent(&mut self, record: &str) {
        self.sent += 1;
        self.classifier.classify_each(&Record::new(record.as_bytes()), Utc::now(), |it| self.senders.count(&it, 1.0));
    }

    pub fn show_post(&mut self, line: String) -> anyhow::Result<()> {
        if self.terminal.is_none() {
            return print(line + "\n");
        }
        self.posts.push_back(line);
        self.posts.drain(..self.posts.len().saturating_sub(POSTS_SHOWN));
        Ok(())
    }

    pub fn is_due(&self, now: Instant) -> bool {
        now >= self.looked_at + PERIOD
    }

    /// A terminal has its screen redrawn in place.
    pub fn draw(&mut self, story: &Story, now: Instant, last: bool) -> anyhow::Result<()> {
        let (rows, columns) = self.terminal.as_ref().map_or(PLAIN_SIZE, Term::size);
        let snapshot = self.look(now);
        let top = self.screen.draw(&snapshot, columns.into());
        let has_news = std::mem::replace(&mut self.caption, caption(story, &snapshot, now)) != self.caption;
        if self.terminal.is_none() && !(last || has_news || self.looks.is_multiple_of(PLAIN_EVERY)) {
            return Ok(());
        }
        let head = [format!("{:>2} s  {}", story.elapsed(now).as_secs(), style(&self.caption).bold()), String::new()];
        let waits = story.fatal.map(|fatal| waits(fatal, self.stores, now));
        let foot: Vec<_> = waits.into_iter().flatten().chain(self.posts.iter().cloned()).collect();
        let room = usize::from(rows).saturating_sub(head.len() + foot.len() + 1);
        let lines: Vec<_> = head.into_iter().chain(top.into_iter().take(room)).chain(foot).collect();
        let erase = match std::mem::replace(&mut self.lines_drawn, lines.len()) {
            drawn @ 1.. if self.terminal.is_some() => format!("\r\x1b[{drawn}A\x1b[J"),
            _ => "\n".to_owned(),
        };
        print(lines.iter().fold(erase, |text, line| text + &truncate_str(line, columns.into(), "…") + "\n"))
    }

    fn look(&mut self, now: Instant) -> Snapshot {
        self.looks += 1;
        let seconds = (now - std::mem::replace(&mut self.looked_at, now)).as_secs_f64();
        let before =
            std::mem::replace(&mut self.routed, self.router.series("routed_records_total").into_iter().collect());
        let delivered = self.stores.by_priority.records_by_lane();
        let lane = |(Lane { name, .. }, topic): (&Lane, &str)| {
            let [routed, before, delivered] =
                [&self.routed, &before, &delivered].map(|counts| counts.get(name).copied().unwrap_or_default());
            LaneSummary {
                name: name.clone(),
                topic: topic.to_owned(),
                per_second: (routed - before) / seconds,
                deliver_backlog: Some((routed - delivered) as i64),
            }
        };
        let values = |name| self.router.series(name).into_iter().map(|(_, value)| value);
        let dead_letters = self.router.series("dead_letters_total").into_iter();
        let input_per_second = std::mem::take(&mut self.sent) as f64 / seconds;
        Snapshot {
            group: self.topology.input.group.clone(),
            members: Some(vec![GroupMember { name: "demo".to_owned(), host: String::new(), partitions: 0 }]),
            input_per_second,
            backlog_records: values("input_lag_records").sum::<f64>() as i64,
            backlog_seconds: values("input_lag_seconds").fold(0.0, f64::max),
            ahead_records: values("overtake_listed_offsets").sum::<f64>() as usize,
            lanes: self.topology.lane_topics().map(lane).collect(),
            dead_letters: dead_letters.filter(|&(_, n)| n > 0.0).map(|(reason, n)| (reason, n as u64)).collect(),
            senders: self.senders.take(input_per_second),
        }
    }
}

fn caption(story: &Story, snapshot: &Snapshot, now: Instant) -> String {
    let waiting: i64 = snapshot.lanes.iter().filter_map(|lane| lane.deliver_backlog).sum();
    let is_behind = waiting > capacity(story.calm_rate).into();
    let [calm, capacity, storm] =
        [story.calm_rate, capacity(story.calm_rate), STORM_RATE].map(|rate| HumanCount(rate.into()));
    match (story.act(now), is_behind) {
        (Act::Calm, _) => format!("Calm: {calm} records a second, for a destination that takes {capacity}."),
        (Act::Storm, false) => format!("Storm: `{STORM_SERVICE}` adds {storm} a second."),
        (Act::Storm, true) => {
            format!("Storm: `{STORM_SERVICE}` adds {storm} a second, and the destination falls behind.")
        }
        (Act::Aftermath, true) => "The storm is over. Its records wait behind those that matter more.".to_owned(),
        (Act::Aftermath, false) => "Calm again. Ctrl-C ends the demo.".to_owned(),
    }
}

fn waits(fatal: Fatal, Stores { by_priority, in_arrival_order }: &Stores, now: Instant) -> [String; 4] {
    let wait = |store: &Store, behind: &str| match store.fatal_arrived_at() {
        Some(time) => format!("delivered after {:.3} s", (time - fatal.sent_at).as_secs_f64()),
        None => format!("still waiting after {:.0} s{behind}", (now - fatal.sent_at).as_secs_f64()),
    };
    let ahead = fatal.records_before.saturating_sub(in_arrival_order.records_by_lane().values().sum::<f64>() as u64);
    let behind = format!(", behind {} records", HumanCount(ahead));
    [
        String::new(),
        "In the middle of the storm, `payments` logged one fatal record:".to_owned(),
        format!("  with logtriage    {}", style(wait(by_priority, "")).green().bold()),
        format!("  in arrival order  {}", style(wait(in_arrival_order, &behind)).red().bold()),
    ]
}
