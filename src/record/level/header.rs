//! Reads the header of a text line: its time, names and level, up to where the message begins.
//!
//! The first level wins, so that no word of the message can change it.

use std::ops::ControlFlow::{self, Break, Continue};

use super::evidence::{Evidence, Place, Rank};
use super::formats::Formats;
use super::token::{Dress, LevelWord, Token};
use crate::record::severity::{Severity, Usage, lower_case};

/// How far a header may run, in tokens other than logfmt pairs.
const MAX_TOKENS: usize = 20;
/// How many plain words, such as a host and a program, may stand between the time and the level.
const MAX_NAMES: usize = 2;
const HEADER: &str = "a level in the header";
const LOGFMT: &str = "logfmt";

const LOGFMT_KEYS: [&str; 4] = ["level", "lvl", "log.level", "levelname"];
const MESSAGE_KEYS: [&str; 4] = ["msg", "message", "cmd", "command"];
/// These often describe the line's subject, such as an alert or a setting, so they give way to a level.
const WEAK_LOGFMT_KEYS: [&str; 4] = ["severity", "at", "loglevel", "log_level"];

/// Reports the evidence of the header, and returns what follows it if that is JSON.
pub fn read<'a>(line: &'a [u8], formats: &mut Formats, report: &mut impl FnMut(Evidence)) -> Option<&'a [u8]> {
    let mut header = Header::new(without_frame(line));
    let mut tokens = 0;
    let level = loop {
        if header.rest.is_empty() || header.rest[0] == b'\n' || starts_json(header.rest) || tokens == MAX_TOKENS {
            break None;
        }
        let found = header.may_open_format().then(|| formats.find(header.rest)).flatten();
        if let Some((format, length)) = found.filter(|(format, _)| header.names == 0 || format.may_follow_word) {
            let (matched, rest) = header.rest.split_at(length);
            let evidence = Evidence::new(format.severity(matched), format.rank, Place::Text, format.producer);
            if !format.is_prefix {
                header.rest = rest;
                break Some(evidence);
            }
            report(evidence);
            header = Header::new(rest);
        } else if let Break(level) = header.step() {
            break level;
        }
        tokens += usize::from(header.previous != Previous::Pair);
    };
    level.or(header.fallback).into_iter().for_each(report);
    if level.is_some() {
        header.skip_tags();
    }
    starts_json(header.rest).then_some(header.rest)
}

/// Over TCP, a syslog line comes after its length.
fn without_frame(line: &[u8]) -> &[u8] {
    match &line[line.iter().take_while(|byte| byte.is_ascii_digit()).count()..] {
        rest @ [b' ', b'<', b'0'..=b'9', ..] => &rest[1..],
        _ => line,
    }
}

/// It may be in single quotes, or encoded once too often.
pub fn starts_json(text: &[u8]) -> bool {
    matches!(text, [b'{', b'"' | b'\'', ..] | [b'{', b' ', b'"', ..] | [b'"', b'{', b'\\', ..])
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Previous {
    /// The line starts here, or may: after a label such as `shop[7]:`.
    Start,
    Time,
    Separator,
    Bar,
    /// A plain word and a colon, which may name a program, or the value that follows.
    Label,
    Pair,
    Other,
}

struct Header<'a> {
    rest: &'a [u8],
    previous: Previous,
    is_indented: bool,
    has_time: bool,
    /// Plain words since the last time, label or separator.
    names: usize,
    max_names: usize,
    /// Whether those follow a time, and do not look like the start of a sentence.
    names_are_sure: bool,
    /// After `msg=`, only pairs belong to the header.
    in_message: bool,
    /// Counts if no better level follows.
    fallback: Option<Evidence>,
}

impl<'a> Header<'a> {
    fn new(line: &'a [u8]) -> Self {
        Self {
            rest: line.trim_ascii_start(),
            previous: Previous::Start,
            is_indented: matches!(line, [b'\t', ..] | [b' ', b' ', ..]),
            has_time: false,
            names: 0,
            max_names: 1,
            names_are_sure: false,
            in_message: false,
            fallback: None,
        }
    }

    /// A format that begins with a number, such as a date, begins a line.
    fn may_open_format(&self) -> bool {
        let may_start_line = matches!(self.previous, Previous::Start | Previous::Label | Previous::Bar);
        may_start_line || (self.previous != Previous::Pair && !self.in_message && !self.rest[0].is_ascii_digit())
    }

    /// Returns the next token, and the white space that follows it.
    #[inline]
    fn take(&mut self) -> (Token<'a>, &'a [u8]) {
        let token = Token::first_of(self.rest);
        let after = &self.rest[token.text.len()..];
        let (gap, rest) = after.split_at(after.iter().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r')).count());
        self.rest = rest;
        (token, gap)
    }

    /// Passes the threads and separators that may stand between a level and a message.
    fn skip_tags(&mut self) {
        for _ in 0..MAX_TOKENS {
            if !matches!(self.rest, [b'[' | b'(', ..] | [b'-' | b'|' | b':', b' ', ..]) {
                return;
            }
            self.take();
        }
    }

    /// Reads one token. `Break` ends the header, with its level if it has one.
    #[inline]
    fn step(&mut self) -> ControlFlow<Option<Evidence>> {
        let (token, gap) = self.take();
        if let Some((key, value)) = token.as_pair() {
            return self.pair(key, value);
        }
        let is_time = token.is_time();
        self.has_time |= is_time;
        let word = token.level_word(self.has_time).filter(|_| !self.in_message);
        if self.fallback.is_some_and(|fallback| fallback.rank == Rank::Stated) && word.is_none() {
            return Break(None);
        }
        if let Some(word) = word {
            self.level(word, token, gap)?;
        }
        self.previous = if is_time {
            (self.names, self.max_names, self.names_are_sure) = (0, MAX_NAMES, true);
            Previous::Time
        } else if token.is_separator() || token.text.ends_with(b":") {
            (self.names, self.max_names, self.names_are_sure) = (0, 1, false);
            kind_of_separator(token.text, gap)?
        } else if token.text.starts_with(b"\"") {
            return Break(None);
        } else {
            token.as_word().map_or(Continue(()), |word| self.name(word))?;
            Previous::Other
        };
        Continue(())
    }

    fn pair(&mut self, key: &[u8], value: &[u8]) -> ControlFlow<Option<Evidence>> {
        self.previous = Previous::Pair;
        self.in_message |= MESSAGE_KEYS.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(key));
        let is_level = LOGFMT_KEYS.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(key));
        if is_level || WEAK_LOGFMT_KEYS.iter().any(|name| name.as_bytes() == key) {
            let rank = self.rank_here(if is_level { Rank::Stated } else { Rank::Hinted });
            match Evidence::new(Severity::from_label(value), rank, Place::Text, LOGFMT) {
                Evidence { severity: Severity::Unknown, .. } => {}
                evidence if is_level => return Break(Some(evidence)),
                evidence => self.fallback = self.fallback.or(Some(evidence)),
            }
        }
        Continue(())
    }

    /// After words that may be prose, any level is in doubt.
    fn rank_here(&self, rank: Rank) -> Rank {
        if self.names == 0 || self.names_are_sure { rank } else { Rank::Doubtful }
    }

    fn level(&mut self, word: LevelWord, token: Token<'_>, gap: &[u8]) -> ControlFlow<Option<Evidence>> {
        let Some(rank) = self.rank_of(word, token, gap) else { return Continue(()) };
        let evidence = Evidence::new(word.severity, rank, Place::Text, HEADER);
        // `[trace]` may be a thread's name, which a level in the next token would show.
        if rank == Rank::Doubtful || (word.usage == Usage::Faint && word.dress == Dress::Bracketed) {
            self.fallback = self.fallback.or(Some(evidence));
            return Continue(());
        }
        Break(Some(evidence))
    }

    fn rank_of(&self, LevelWord { usage, dress, .. }: LevelWord, token: Token<'_>, gap: &[u8]) -> Option<Rank> {
        let ends_line = matches!(self.rest, [] | [b'\n', ..]);
        let follows_name = self.names > 0 || matches!(self.previous, Previous::Label | Previous::Separator);
        if self.rest.starts_with(b"= ") || (ends_line && follows_name && dress != Dress::Bracketed) {
            // `FATAL = 50`, or `Result: FATAL`.
            return None;
        }
        if token.text.ends_with(b",") && dress == Dress::UpperCase || token.text.ends_with(b":") && is_count(self.rest)
        {
            // A summary, such as `0 CRITICAL, 2 HIGH` or `CRITICAL: 0`.
            return Some(Rank::Doubtful);
        }
        // PostgreSQL puts two spaces after its level, and loguru a bar on each side.
        let is_fenced = (token.text.ends_with(b":") && gap == b"  ")
            || (self.previous == Previous::Bar && self.rest.starts_with(b"|"));
        let follows_column = matches!(self.previous, Previous::Time | Previous::Separator | Previous::Bar);
        let ends_column = gap.len() > 1 || matches!(self.rest, [b'|', ..] | [b'-', b' ', ..]);
        let next = || Token::first_of(self.rest).text;
        let precedes_name = || !ends_line && next()[0] != b'/' && next().iter().any(|byte| b"[.:".contains(byte));
        Some(match (dress, usage) {
            (Dress::Sure, _) => Rank::Stated,
            (Dress::UpperCase, _) if is_fenced => Rank::Stated,
            (Dress::UpperCase | Dress::Bracketed, Usage::Common) => self.rank_here(Rank::Stated),
            (Dress::UpperCase | Dress::Bracketed, Usage::Faint) if self.has_time || precedes_name() => {
                if self.rest.starts_with(b"/") { Rank::Doubtful } else { self.rank_here(Rank::Stated) }
            }
            (Dress::UpperCase | Dress::Bracketed, _) => Rank::Doubtful,
            (Dress::Bare, Usage::Common | Usage::Faint) if gap == b"\t" || (follows_column && ends_column) => {
                self.rank_here(Rank::Stated)
            }
            (Dress::Label | Dress::Bare, _) if self.is_indented && !self.has_time => return None,
            // With one word after it, it may be a setting: `fatal: true`.
            (Dress::Label, Usage::Common) if self.names == 0 && (self.has_time || self.rest.contains(&b' ')) => {
                Rank::Hinted
            }
            (Dress::Label, _) => Rank::Doubtful,
            (Dress::Bare, Usage::Common) if self.previous == Previous::Time && precedes_name() => Rank::Hinted,
            (Dress::Bare, Usage::Common) if self.previous == Previous::Time => Rank::Doubtful,
            // Yarn's `error Command failed`.
            (Dress::Bare, Usage::Common) if self.previous == Previous::Start && token.text[0].is_ascii_lowercase() => {
                self.rest.first().filter(|first| first.is_ascii_uppercase()).map(|_| Rank::Doubtful)?
            }
            (Dress::Bare, _) => return None,
        })
    }

    /// A plain word names a host, a logger or a thread, unless it starts the message.
    fn name(&mut self, word: &[u8]) -> ControlFlow<Option<Evidence>> {
        if self.in_message || is_calendar_word(word) {
            return Continue(());
        }
        let next = if self.rest.is_empty() { return Break(None) } else { Token::first_of(self.rest) };
        let precedes_tag = next.is_separator() || (self.previous == Previous::Time && self.starts_with_tag(next));
        let is_capitalised = matches!(word, [b'A'..=b'Z', b'a'..=b'z', ..]);
        // Sentences are not in upper case, so any number of such names may follow.
        self.names = if word.iter().all(u8::is_ascii_uppercase) { self.names.max(1) } else { self.names + 1 };
        if !precedes_tag && (is_prose(word, is_capitalised) || self.names > self.max_names) {
            return Break(None);
        }
        // `Disk usage CRITICAL` may be a sentence, where `Worker CRITICAL` and `web shop CRITICAL` are headers.
        let may_be_sentence = word.ends_with(b"ing") || (is_capitalised && next.level_word(false).is_none());
        self.names_are_sure &= !may_be_sentence;
        Continue(())
    }

    /// Syslog's `kernel:` or `shop[7]:`.
    fn starts_with_tag(&self, token: Token<'_>) -> bool {
        token.text.ends_with(b":") || self.rest[token.text.len()..].starts_with(b":")
    }
}

/// A number that ends the line, or an item of a list.
fn is_count(text: &[u8]) -> bool {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    digits > 0 && matches!(text[digits..], [] | [b',' | b')' | b'\r' | b'\n', ..])
}

fn kind_of_separator(token: &[u8], gap: &[u8]) -> ControlFlow<Option<Evidence>, Previous> {
    let label = &token[..token.len() - 1];
    let ends_with = |end: &[u8]| label.len() >= end.len() && label[label.len() - end.len()..].eq_ignore_ascii_case(end);
    match token {
        b"|" => Continue(Previous::Bar),
        b":" => Continue(Previous::Start),
        // What follows is a setting's value, or PostgreSQL's `STATEMENT:  …`.
        _ if ends_with(b"level") || ends_with(b"severity") || ends_with(b"status") => Break(None),
        [.., b'A'..=b'Z', b':'] if gap == b"  " => Break(None),
        [.., b':'] if label.iter().all(|byte| byte.is_ascii_alphabetic() || *byte == b'_') => Continue(Previous::Label),
        [.., b':'] => Continue(Previous::Start),
        _ => Continue(Previous::Separator),
    }
}

#[rustfmt::skip]
fn is_calendar_word(word: &[u8]) -> bool {
    matches!(
        word,
        b"Jan" | b"Feb" | b"Mar" | b"Apr" | b"May" | b"Jun" | b"Jul" | b"Aug" | b"Sep" | b"Oct" | b"Nov" | b"Dec"
            | b"Mon" | b"Tue" | b"Wed" | b"Thu" | b"Fri" | b"Sat" | b"Sun" | b"AM" | b"PM" | b"UTC" | b"GMT" | [_, b'S' | b'D', b'T']
            | [b'A'..=b'Z', _, _, .., b'd', b'a', b'y']
    )
}

/// Words that begin a sentence or a request, and name nothing.
#[rustfmt::skip]
fn is_prose(word: &[u8], is_capitalised: bool) -> bool {
    (word.len() > 4 && (word.ends_with(b"ed") || (is_capitalised && word.ends_with(b"ing"))))
        || matches!(
            lower_case(word, &mut [0; 16]),
            b"an" | b"and" | b"any" | b"are" | b"as" | b"at" | b"be" | b"by" | b"delete" | b"for" | b"found" | b"from"
                | b"get" | b"got" | b"has" | b"head" | b"if" | b"ignore" | b"in" | b"is" | b"last" | b"level" | b"no"
                | b"not" | b"of" | b"on" | b"options" | b"or" | b"patch" | b"post" | b"put" | b"read" | b"saw" | b"see"
                | b"send" | b"sent" | b"set" | b"skip" | b"the" | b"to" | b"use" | b"was" | b"with"
        )
}
