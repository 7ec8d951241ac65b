//! The demo's table: what has arrived in each lane, and how long that took.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use chrono::Utc;

use super::traffic::SENT_MEMBER;
use crate::cli::print;
use crate::record::trailer::Trailer;
use crate::terminal::{Table, excerpt};
use crate::topology::Topology;

/// Posts beyond this many between two drawings are counted, not shown.
const MAX_POSTS_SHOWN: usize = 20;

#[derive(Default)]
struct Row {
    name: String,
    topic: String,
    commit: String,
    records: u64,
    timed: i64,
    total_wait_ms: i64,
    longest_wait_ms: i64,
}

pub struct Board {
    rows: Vec<Row>,
    posts: Vec<String>,
    on_terminal: bool,
    drawn_at: Option<Instant>,
}

impl Board {
    pub fn new(topology: &Topology) -> Self {
        let row = |name: &str, topic: &str, commit| Row {
            name: name.to_owned(),
            topic: topic.to_owned(),
            commit,
            ..Row::default()
        };
        let lanes = topology
            .lanes
            .iter()
            .filter_map(|lane| Some(row(&lane.name, lane.topic.as_ref()?, lane.batch.to_string())));
        let dead_letters =
            row("dead letters", &topology.dead_letter, crate::topology::BatchPolicy::default().to_string());
        Self {
            rows: lanes.chain([dead_letters]).collect(),
            posts: Vec::new(),
            on_terminal: std::io::stdout().is_terminal(),
            drawn_at: None,
        }
    }

    pub fn arrived(&mut self, topic: &str, value: &[u8]) {
        let Some(row) = self.rows.iter_mut().find(|row| row.topic == topic) else { return };
        row.records += 1;
        if let Some(sent_ms) =
            serde_json::from_slice::<serde_json::Value>(value).ok().and_then(|record| record[SENT_MEMBER].as_i64())
        {
            let wait_ms = Utc::now().timestamp_millis().saturating_sub(sent_ms).clamp(0, i32::MAX.into());
            (row.timed, row.total_wait_ms, row.longest_wait_ms) =
                (row.timed + 1, row.total_wait_ms + wait_ms, row.longest_wait_ms.max(wait_ms));
        } else if self.posts.len() < MAX_POSTS_SHOWN {
            let score = Trailer::read(value).map(|trailer| format!(", score {}", trailer.score)).unwrap_or_default();
            self.posts.push(format!("posted → {topic}{score}: {}\n", excerpt(value, 200)));
        }
    }

    /// A terminal has its table redrawn in place. Anything else gets a new one now and then.
    pub fn draw(&mut self, last: bool) -> anyhow::Result<()> {
        let period = Duration::from_millis(if self.on_terminal { 200 } else { 5_000 });
        let due = last || self.drawn_at.is_none_or(|time| time.elapsed() >= period);
        if !due && self.posts.is_empty() {
            return Ok(());
        }
        let posts: String = self.posts.drain(..).collect();
        if !due && !self.on_terminal {
            return print(posts);
        }
        let mut table = Table::default();
        table.row([&"lane", &"topic", &"commit", &"records", &"mean ms", &"worst ms"]);
        for row in &self.rows {
            table.row([
                &row.name,
                &row.topic,
                &row.commit,
                &row.records,
                &(row.total_wait_ms / row.timed.max(1)),
                &row.longest_wait_ms,
            ]);
        }
        let erase = if self.on_terminal && self.drawn_at.is_some() {
            format!("\r\x1b[{}A\x1b[J", self.rows.len() + 2)
        } else {
            String::new()
        };
        self.drawn_at = Some(Instant::now());
        print(format_args!("{erase}{posts}{table}\n"))
    }
}
