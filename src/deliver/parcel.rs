//! Records of one lane that travel together, and what a destination can say to them.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

/// A record in hand.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub partition: i32,
    pub offset: i64,
    pub score: f64,
    /// What its age counts from.
    pub since_ms: i64,
    /// Where its line is, with the line's end.
    pub line: Range<usize>,
}

#[derive(Debug, Default)]
pub struct Parcel {
    /// Each record as one line of JSON.
    lines: Vec<u8>,
    entries: Vec<Entry>,
}

impl Parcel {
    /// Copies the entries' lines out of `store`.
    pub fn pack(entries: &[Entry], store: &[u8]) -> Self {
        let mut lines = Vec::with_capacity(entries.iter().map(|entry| entry.line.len()).sum());
        let copy = |entry: &Entry| {
            lines.extend_from_slice(&store[entry.line.clone()]);
            Entry { line: lines.len() - entry.line.len()..lines.len(), ..*entry }
        };
        let entries = entries.iter().map(copy).collect();
        Self { lines, entries }
    }

    /// A parcel of some of this one's entries.
    pub fn part(&self, entries: &[Entry]) -> Self {
        Self::pack(entries, &self.lines)
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn json_lines(&self) -> &[u8] {
        &self.lines
    }

    /// Without the lines' ends.
    pub fn records(&self) -> impl Iterator<Item = (&Entry, &[u8])> {
        self.entries.iter().map(|entry| (entry, &self.lines[entry.line.start..entry.line.end - 1]))
    }
}

/// What may be at fault when a destination does not take something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A record, or the format of them all.
    Content,
    /// The server, or a record that it cannot cope with.
    Server,
    /// Never a record: a timeout, a rate limit, a wrong address or a wrong token.
    Elsewhere,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub fault: Fault,
    pub status: Option<u16>,
    /// One printable line, without secrets.
    pub reason: String,
    pub retry_after: Duration,
}

impl Refusal {
    pub fn new(fault: Fault, reason: String) -> Self {
        Self { fault, status: None, reason, retry_after: Duration::ZERO }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.status.map_or(Ok(()), |status| write!(formatter, "it answered {status}: "))?;
        formatter.write_str(&self.reason)
    }
}

pub type Verdict = Result<(), Refusal>;

#[derive(Debug)]
pub enum Response {
    Whole(Verdict),
    /// One for each record.
    Each(Vec<Verdict>),
}
