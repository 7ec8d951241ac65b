//! Draws snapshots as lines of text, for `status` and `top`. Pure.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use console::{Alignment, Style, pad_str, truncate_str};

use super::{Sender, Snapshot};
use crate::terminal::{counted, printable};

const HISTORY: usize = 120;
const NAME_WIDTH: usize = 14;
const FIGURE_WIDTH: usize = 10;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub struct Screen {
    pub has_colour: bool,
    pub max_lag: Duration,
    /// What the senders are told apart by. `None` leaves them out, and the sparklines too.
    pub by: Option<String>,
    /// The recent values of each row, newest last.
    history: HashMap<String, VecDeque<f64>>,
}

impl Screen {
    pub fn new(has_colour: bool, max_lag: Duration, by: Option<String>) -> Self {
        Self { has_colour, max_lag, by, history: HashMap::new() }
    }

    /// No line is wider than `width`.
    pub fn draw(&mut self, snapshot: &Snapshot, width: usize) -> Vec<String> {
        let mut lines = self.heading(snapshot);
        let spark_width =
            if self.by.is_some() { width.saturating_sub(NAME_WIDTH + 2 * FIGURE_WIDTH + 4).min(HISTORY) } else { 0 };
        let mut row = |screen: &mut Self, name: &str, style: &str, rate: f64, waiting: Option<i64>| {
            let sparkline = screen.sparkline(name, rate, spark_width);
            lines.push(format!(
                "{} {:>FIGURE_WIDTH$} {:>FIGURE_WIDTH$}  {}",
                screen.paint(style, &cell(name.trim_start(), NAME_WIDTH)),
                grouped(rate),
                waiting.map_or("-".to_owned(), |records| grouped(records as f64)),
                screen.paint(style, &sparkline),
            ));
        };
        // The space keeps its history apart from that of a lane with this name.
        row(self, " input", "bold", snapshot.input_per_second, Some(snapshot.backlog_records));
        for (lane, style) in
            snapshot.lanes.iter().zip(["red", "yellow", "green"].into_iter().chain(std::iter::repeat("blue")))
        {
            row(self, &lane.name, style, lane.per_second, lane.deliver_backlog);
        }
        let dead: Vec<_> = snapshot
            .dead_letters
            .iter()
            .map(|(reason, &count)| format!("{} {}", grouped(count as f64), printable(reason)))
            .collect();
        lines.extend([
            String::new(),
            format!("{} {}", cell("oldest waiting", NAME_WIDTH), age(snapshot.backlog_seconds)),
            format!("{} {}", cell("sent ahead", NAME_WIDTH), grouped(snapshot.ahead_records as f64)),
            format!(
                "{} {}",
                cell("dead letters", NAME_WIDTH),
                if dead.is_empty() { "none".to_owned() } else { dead.join(", ") }
            ),
        ]);
        if let Some(by) = &self.by {
            lines.push(String::new());
            lines.extend(self.senders(by, &snapshot.senders, width));
        }
        lines.iter().map(|line| truncate_str(line.trim_end(), width, "…").into_owned()).collect()
    }

    fn heading(&self, snapshot: &Snapshot) -> Vec<String> {
        let verdict = match snapshot.trouble(self.max_lag) {
            Some(trouble) => self.paint("white.on_red.bold", &format!(" {trouble} ")),
            None => self.paint("green.bold", "routing"),
        };
        let members =
            snapshot.members.as_ref().map_or("unknown replicas".to_owned(), |all| counted(all.len(), "replica"));
        let mut lines = vec![format!("{}  {members}  {verdict}", self.paint("bold", &snapshot.group))];
        for member in snapshot.members.iter().flatten().filter(|_| self.by.is_none()) {
            let (name, host) = (printable(&member.name), printable(member.host.trim_start_matches('/')));
            lines.push(format!("  {name} on {host}, with {}", counted(member.partitions, "partition")));
        }
        let columns = format!("{:NAME_WIDTH$} {:>FIGURE_WIDTH$} {:>FIGURE_WIDTH$}", "", "records/s", "waiting");
        lines.extend([String::new(), self.paint("dim", &columns)]);
        lines
    }

    fn senders(&self, by: &str, senders: &[Sender], width: usize) -> Vec<String> {
        let (key_width, bar_width) = ((width / 4).clamp(NAME_WIDTH, 48), (width / 10).min(20));
        let columns = format!(
            "{} {:>FIGURE_WIDTH$}  {}  worst     sample",
            cell(by, key_width),
            "records/s",
            cell("share", bar_width + 5)
        );
        let line = |sender: &Sender| {
            let key = if sender.key.is_empty() {
                self.paint("dim", &cell("(none)", key_width))
            } else {
                cell(&sender.key, key_width)
            };
            let bar = "█".repeat((sender.share * bar_width as f64).round() as usize);
            let style = match sender.severity {
                "FATAL" | "CRITICAL" => "red.bold",
                "ERROR" => "yellow",
                _ => "",
            };
            format!(
                "{key} {:>FIGURE_WIDTH$}  {:>3.0}% {}  {}  {}",
                grouped(sender.records),
                sender.share * 100.0,
                self.paint("cyan", &cell(&bar, bar_width)),
                self.paint(style, &cell(sender.severity, 8)),
                self.paint("dim", &printable(&sender.sample)),
            )
        };
        let mut lines: Vec<_> = [self.paint("dim", &columns)].into_iter().chain(senders.iter().map(line)).collect();
        match senders {
            [] => lines.push("nothing is arriving".to_owned()),
            [only] if only.key.is_empty() => {
                lines.push("no record has that; try --by fingerprint, or --by PATH".to_owned())
            }
            _ => {}
        }
        lines
    }

    fn sparkline(&mut self, row: &str, value: f64, width: usize) -> String {
        let history = self.history.entry(row.to_owned()).or_default();
        history.push_back(value);
        history.drain(..history.len().saturating_sub(HISTORY));
        let shown = history.range(history.len().saturating_sub(width)..);
        let highest = shown.clone().copied().fold(1.0, f64::max);
        shown.map(|value| BARS[(value / highest * 7.0).round() as usize]).collect()
    }

    fn paint(&self, style: &str, text: &str) -> String {
        Style::from_dotted_str(style).force_styling(self.has_colour).apply_to(text).to_string()
    }
}

/// Exactly `width` columns wide, and safe to print.
fn cell(text: &str, width: usize) -> String {
    pad_str(&printable(text), width, Alignment::Left, Some("…")).into_owned()
}

fn grouped(number: f64) -> String {
    indicatif::HumanCount(number as u64).to_string()
}

fn age(seconds: f64) -> String {
    match seconds {
        ..60.0 => format!("{seconds:.1} s"),
        ..7_200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.0} h", seconds / 3_600.0),
    }
}

#[cfg(test)]
mod tests {
    use super::super::LaneSummary;
    use super::*;

    #[test]
    fn every_line_fits_and_no_record_can_steer_the_terminal() {
        let sender = |key: &str, share| Sender {
            key: key.to_owned(),
            share,
            records: 5e5 * share,
            severity: "FATAL",
            sample: key.repeat(40),
        };
        let snapshot = Snapshot {
            group: "logtriage".to_owned(),
            members: Some(Vec::new()),
            input_per_second: 5e5,
            backlog_records: 12_345_678,
            backlog_seconds: 31.0,
            ahead_records: 3,
            lanes: vec![LaneSummary {
                name: "critical".to_owned(),
                topic: String::new(),
                per_second: 9.0,
                deliver_backlog: None,
            }],
            dead_letters: [("\x1b[2J".to_owned(), 1)].into(),
            senders: vec![sender("結帳服務", 0.9), sender("\x1b[H\r\n\u{9b}2J", 0.1)],
        };
        let colour = regex::Regex::new("\x1b\\[[0-9;]*m").unwrap();
        for (width, has_colour) in [(20, false), (80, false), (80, true), (200, true)] {
            let lines = Screen::new(has_colour, Duration::MAX, Some("service".to_owned())).draw(&snapshot, width);
            assert!(lines.iter().all(|line| console::measure_text_width(line) <= width), "{lines:#?}");
            let without_colours = colour.replace_all(&lines.concat(), "").into_owned();
            assert!(!without_colours.contains(char::is_control), "{lines:#?}");
            assert_eq!(lines.concat().contains('\x1b'), has_colour);
            assert!(
                width < 80
                    || ["no replica is running", "450,000", "31.0 s"].iter().all(|it| without_colours.contains(it))
            );
        }
    }
}
