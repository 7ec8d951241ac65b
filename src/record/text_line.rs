//! Finds the level of a plain text line, in the places where log formats put one and never in its message.

use super::json::parse_number;
use super::severity::{Scale, Severity, without_colours};

/// How far a header may run, in tokens other than logfmt pairs.
const MAX_HEADER_TOKENS: usize = 16;

/// Openings with which a runtime, or a format with no other header, gives its verdict.
const OPENINGS: [(&str, Severity); 12] = [
    ("panic: ", Severity::Fatal),
    ("fatal error: ", Severity::Fatal),
    ("FATAL ERROR: ", Severity::Fatal),
    ("Fatal Python error: ", Severity::Fatal),
    ("Kernel panic - ", Severity::Fatal),
    ("PHP Fatal error: ", Severity::Fatal),
    ("crit: ", Severity::Critical),
    ("fail: ", Severity::Error),
    ("warn: ", Severity::Warn),
    ("info: ", Severity::Info),
    ("dbug: ", Severity::Debug),
    ("trce: ", Severity::Trace),
];

const LOGFMT_KEYS: [&str; 5] = ["level", "lvl", "loglevel", "log_level", "log.level"];
/// After a level, this key usually describes the line's subject, such as an alert.
const WEAK_LOGFMT_KEY: &[u8] = b"severity";

/// Level words that are also ordinary ones, so they give way to any other level in the header.
const WEAK_WORDS: [&str; 4] = ["http", "config", "success", "log"];

const CALENDAR_WORDS: [&str; 19] = [
    "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec", "Mon", "Tue", "Wed", "Thu",
    "Fri", "Sat", "Sun",
];

#[derive(Debug, Default, PartialEq)]
pub struct TextLine<'a> {
    pub severity: Severity,
    /// What follows the header, where that is JSON, as behind a syslog or container runtime prefix.
    pub json: Option<&'a [u8]>,
}

pub fn read(text: &[u8]) -> TextLine<'_> {
    let (priority, text) = split_syslog_priority(text.trim_ascii_start());
    let first_line = &text[..memchr::memchr(b'\n', text).unwrap_or(text.len())];
    let header = read_header(first_line);
    TextLine { severity: header.severity.max(priority), ..header }
}

/// `<2>`, where the number is facility times eight plus level.
fn split_syslog_priority(text: &[u8]) -> (Severity, &[u8]) {
    if let Some(rest) = text.strip_prefix(b"<")
        && let Some(end) = rest.iter().take(4).position(|&byte| byte == b'>')
        && let Some(priority @ 0.0..192.0) = parse_number(&rest[..end])
    {
        let rest = &rest[end + 1..];
        // RFC 5424 goes on with its version, the time, and four names.
        let message = rest.strip_prefix(b"1 ").and_then(|fields| fields.splitn(6, |&byte| byte == b' ').nth(5));
        return (Scale::Syslog.read(priority % 8.0), message.unwrap_or(rest));
    }
    (Severity::Unknown, text)
}

/// How sure the header's level is so far.
#[derive(Clone, Copy, PartialEq)]
enum Confidence {
    Open,
    /// A bracketed word that may name a thread or a path. A level that directly follows overrules it.
    Provisional,
    Settled,
}

/// The header ends where prose starts. It may end in JSON, as when an application logs through a runtime's logger.
fn read_header(line: &[u8]) -> TextLine<'_> {
    let (mut rest, mut severity, mut confidence) = (line, Severity::Unknown, Confidence::Open);
    let (mut tokens, mut words_in_a_row) = (0, 0);
    while !rest.is_empty() && tokens < MAX_HEADER_TOKENS {
        if rest.starts_with(b"{\"") {
            return TextLine { severity, json: Some(rest) };
        }
        if let Some(severity) = opening(rest).filter(|_| confidence == Confidence::Open) {
            return TextLine { severity, json: None };
        }
        let is_first = rest.len() == line.len();
        let (token, after) = rest.split_at(token_length(rest));
        let (token, beside_tab) = (without_colours(token), after.starts_with(b"\t"));
        rest = after.trim_ascii_start();
        let is_bracketed = matches!(token, [b'[' | b'(', ..]);

        if confidence == Confidence::Settled {
            if !is_bracketed && !matches!(token, b"-" | b"|" | b":") {
                break;
            }
        } else if let Some((key, value)) = logfmt_pair(token) {
            if LOGFMT_KEYS.iter().any(|name| name.as_bytes() == key)
                || (key == WEAK_LOGFMT_KEY && severity == Severity::Unknown)
            {
                severity = severity.max(Severity::from_label(value));
            }
            continue;
        } else if let Some((level, word)) = level_word(token, beside_tab) {
            let is_weak = WEAK_WORDS.iter().any(|weak| weak.as_bytes().eq_ignore_ascii_case(word));
            let is_doubtful = is_bracketed && !word.iter().all(u8::is_ascii_uppercase);
            severity =
                if is_weak || is_doubtful || confidence == Confidence::Open { severity.max(level) } else { level };
            if !is_weak {
                confidence = if is_doubtful { Confidence::Provisional } else { Confidence::Settled };
            }
        } else if token.starts_with(b"\"") {
            break;
        } else if is_plain_word(token) {
            words_in_a_row += 1;
            if is_first || confidence == Confidence::Provisional || !is_name(token, words_in_a_row, rest) {
                break;
            }
        } else {
            words_in_a_row = 0;
            if confidence == Confidence::Provisional && !is_bracketed && token != b"-" {
                confidence = Confidence::Settled;
            }
        }
        tokens += 1;
    }
    TextLine { severity, json: None }
}

/// Whether a word in a header names a host, a logger or a user, and does not start a sentence.
fn is_name(word: &[u8], words_in_a_row: usize, rest: &[u8]) -> bool {
    let next = &rest[..token_length(rest)];
    let starts_sentence = matches!(word, [b'A'..=b'Z', tail @ ..] if tail.iter().all(u8::is_ascii_lowercase));
    let before_label = next.ends_with(b":") || (next.ends_with(b"]") && rest[next.len()..].starts_with(b":"));
    match words_in_a_row {
        1 => !starts_sentence || before_label || matches!(next, b"-" | b"|"),
        2 => before_label && next[0].is_ascii_uppercase(),
        _ => false,
    }
}

/// A fixed opening, klog's `F0102 15:04:05`, or Rust's `thread 'main' panicked at`.
fn opening(text: &[u8]) -> Option<Severity> {
    if let [letter @ (b'I' | b'W' | b'E' | b'F'), b'0' | b'1', day @ .., b' ', _, _, b':'] =
        text.get(..9).unwrap_or(&[])
        && day.iter().all(u8::is_ascii_digit)
    {
        return Some(Severity::from_letter(*letter));
    }
    if text.starts_with(b"thread '") && memchr::memmem::find(text, b" panicked at ").is_some() {
        return Some(Severity::Fatal);
    }
    OPENINGS.iter().find(|(opening, _)| text.starts_with(opening.as_bytes())).map(|&(_, severity)| severity)
}

/// A token runs to white space or a bar. Brackets and quotes hold one together, and a closing bracket ends it.
fn token_length(text: &[u8]) -> usize {
    let mut closer = None;
    let mut bytes = text.iter().enumerate();
    while let Some((at, &byte)) = bytes.next() {
        match (closer, byte) {
            (Some(b'"'), b'\\') | (_, 0x1b) => drop(bytes.next()),
            (Some(b']'), b']') | (Some(b')'), b')') => return at + 1,
            (Some(b'"'), b'"') => closer = None,
            (None, b'(') if at == 0 => closer = Some(b')'),
            (None, b'[') if !text[..at].contains(&b'=') => closer = Some(b']'),
            (None, b'[') => return at + text[at..].iter().take_while(|byte| !byte.is_ascii_whitespace()).count(),
            (None, b'"') => closer = Some(b'"'),
            (None, b' ' | b'\t' | b'\r' | b'|') => return at.max(1),
            _ => {}
        }
    }
    text.len()
}

fn logfmt_pair(token: &[u8]) -> Option<(&[u8], &[u8])> {
    let key_length = token.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"_.-@".contains(byte)).count();
    let (key, value) = token.split_at(key_length);
    let value = value.strip_prefix(b"=")?;
    Some((key, value.strip_prefix(b"\"").and_then(|inner| inner.strip_suffix(b"\"")).unwrap_or(value)))
}

/// A level word that is in upper case, in brackets or in a column of its own: `shop.CRITICAL:`, `[core:crit]`.
fn level_word(token: &[u8], own_column: bool) -> Option<(Severity, &[u8])> {
    let bracketed = matches!(token, [b'[', .., b']'] | [b'<', .., b'>'] | [b'(', .., b')']);
    let separators: &[u8] = if bracketed { b"[]<>(): /" } else { b"[]:.,*!" };
    token.split(|byte| separators.contains(byte)).find_map(|word| {
        let set_apart = bracketed || (own_column && word == token) || word.iter().all(u8::is_ascii_uppercase);
        let severity = if set_apart { Severity::from_word(word) } else { Severity::Unknown };
        (severity != Severity::Unknown).then_some((severity, word))
    })
}

fn is_plain_word(token: &[u8]) -> bool {
    let word = token.strip_suffix(b",").unwrap_or(token);
    word.len() > 1
        && word.iter().all(u8::is_ascii_alphabetic)
        && !CALENDAR_WORDS.iter().any(|calendar| calendar.as_bytes() == word)
}

#[cfg(test)]
mod tests {
    use super::*;
    use Severity::*;

    #[test]
    fn the_level_is_found_where_formats_put_it() {
        for (line, severity) in [
            (r#"time="2026-03-14T09:26:53Z" msg="said level=debug \" here" level=fatal"#, Fatal),
            (r#"t=2026-03-14T09:26:53+0000 ids=[1,2] lvl="eror" msg=x"#, Error),
            ("<2>disk gone", Critical),
            ("<134>1 2026-03-14T09:26:53Z web-1 shop 7 - - FATAL no database", Fatal),
            ("F0314 09:26:53.589793       1 boot.go:7] no lease", Fatal),
            ("2026-03-14T09:26:53.5Z stderr F panic: nil map", Fatal),
            ("2026-03-14T09:26:53.5Z stderr F E0314 09:26:53.5 1 a.go:7] lost", Error),
            ("thread 'main' (7) panicked at src/main.rs:4:5:", Fatal),
            ("fatal error: all goroutines are asleep", Fatal),
            ("CRITICAL:root:no database", Critical),
            ("2026-03-14 09:26:53,589 - shop - CRITICAL - no database", Critical),
            ("2026-03-14 09:26:53,589 root ERROR no database", Error),
            ("2026-03-14 09:26:53.589 | CRITICAL | shop:run:7 - gone", Critical),
            ("2026-03-14 09:26:53.5890|FATAL|Shop.Worker|gone", Fatal),
            ("09:26:53.589 [http] ERROR c.e.Pay - charge failed", Error),
            ("2026/03/14 09:26:53 [emerg] 1#1: bind() failed", Fatal),
            ("[Sat Mar 14 09:26:53.5 2026] [core:crit] [pid 1] gone", Critical),
            ("[2026-03-14T09:26:53,589][WARN ][o.e.c.r] watermark", Warn),
            ("[2026-03-14T09:26:53+00:00] shop.EMERGENCY: gone", Fatal),
            ("[09:26:53 FTL] Host stopped", Fatal),
            ("2026-03-14 09:26:53.589 UTC [90] PANIC:  could not write", Fatal),
            ("Mar 14 09:26:53 web shop[7]: ERROR gone", Error),
            ("2026-03-14T09:26:53.589Z\tfatal\tshop/main.go:41\tno config", Fatal),
            ("F, [2026-03-14T09:26:53.5 #7] FATAL -- : gone", Fatal),
            ("FATA[0000] no config", Fatal),
            ("\x1b[2m2026-03-14T09:26:53Z\x1b[0m \x1b[31mERROR\x1b[0m shop: gone", Error),
            ("crit: Shop.Worker[0]", Critical),
            ("2026-03-14 09:26:53,589 [Log Flusher] FATAL a.B - disk gone", Fatal),
            ("2026-03-14 09:26:53 [/debug/pprof] FATAL disk gone", Fatal),
            ("2026-03-14 09:26:53,589 [Alert Dispatcher] INFO a.B - sent", Info),
            ("2026/03/14 09:26:53 [crit] 1#1: INFO is the file's name", Critical),
            ("<14>1 2026-03-14T09:26:53Z web shop 7 - - FATAL no database", Fatal),
            ("<30>Mar 14 09:26:53 Gateway app[1]: FATAL db gone", Fatal),
            ("2026-03-14 09:26:53,589 - Shop - CRITICAL - x", Critical),
            ("2026-03-14 09:26:53,589 MainThread CRITICAL x", Critical),
            ("2026-03-14 09:26:53.589 UTC [1] postgres shop FATAL:  x", Fatal),
            ("Mar 14 09:26:53 web kernel: Kernel panic - not syncing", Fatal),
        ] {
            assert_eq!(read(line.as_bytes()).severity, severity, "{line}");
        }
    }

    #[test]
    fn the_message_is_never_searched() {
        for (line, severity) in [
            ("no FATAL error was found", Unknown),
            ("2026-03-14 09:26:53 Recovered FATAL state", Unknown),
            ("2026-03-14 09:26:53 user set the level=fatal", Unknown),
            ("2026-03-14 09:26:53 INFO FATAL is a word", Info),
            ("level=info msg=\"a FATAL thing\"", Info),
            ("2026-03-14T09:26:53.5Z stdout F ready", Unknown),
            (r#"10.0.0.1 - - [14/Mar/2026:09:26:53 +0000] "GET /ERROR HTTP/1.1" 200"#, Unknown),
            ("level=info msg=firing severity=critical", Info),
            ("LOG_LEVEL=FATAL", Unknown),
            ("thread 'main' started", Unknown),
            ("started\nFATAL on the second line", Unknown),
        ] {
            assert_eq!(read(line.as_bytes()).severity, severity, "{line}");
        }
    }
}
