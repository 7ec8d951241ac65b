//! Finds the level of a plain text line, in the places where log formats put one and never in its message.

use super::json::parse_number;
use super::severity::{Scale, Severity, without_colours};

/// How far a header may run, in tokens other than logfmt pairs.
const MAX_HEADER_TOKENS: usize = 16;

/// Openings with which a runtime, or a format with no other header, gives its verdict.
const OPENINGS: [(&str, Severity); 10] = [
    ("panic: ", Severity::Fatal),
    ("fatal error: ", Severity::Fatal),
    ("FATAL ERROR: ", Severity::Fatal),
    ("PHP Fatal error: ", Severity::Fatal),
    ("crit: ", Severity::Critical),
    ("fail: ", Severity::Error),
    ("warn: ", Severity::Warn),
    ("info: ", Severity::Info),
    ("dbug: ", Severity::Debug),
    ("trce: ", Severity::Trace),
];

const LOGFMT_KEYS: [&str; 6] = ["level", "lvl", "severity", "loglevel", "log_level", "log.level"];

/// Level words that also name threads and modules, so a later level word in the header overrules them.
const WEAK_WORDS: [&str; 4] = ["http", "config", "success", "trace"];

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
        return (Scale::Syslog.read(priority % 8.0), &rest[end + 1..]);
    }
    (Severity::Unknown, text)
}

/// The header ends at its level, or where prose starts. One lower-case word may be a host's or a logger's name.
fn read_header(line: &[u8]) -> TextLine<'_> {
    let mut rest = line;
    let mut found = Severity::Unknown;
    let (mut tokens, mut name_allowed) = (0, false);
    while !rest.is_empty() && tokens < MAX_HEADER_TOKENS {
        if rest.starts_with(b"{\"") {
            return TextLine { severity: found, json: Some(rest) };
        }
        if let Some(severity) = opening(rest) {
            return TextLine { severity, json: None };
        }
        let (token, after) = rest.split_at(token_length(rest));
        let beside_tab = after.starts_with(b"\t");
        rest = after.trim_ascii_start();
        let token = without_colours(token);

        if let Some((key, value)) = logfmt_pair(token) {
            if LOGFMT_KEYS.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(key)) {
                found = found.max(Severity::from_label(value));
            }
            continue;
        }
        tokens += 1;
        if let Some((severity, word)) = level_word(token, beside_tab) {
            found = found.max(severity);
            if !WEAK_WORDS.iter().any(|weak| weak.as_bytes().eq_ignore_ascii_case(word)) {
                break;
            }
        } else if token.starts_with(b"\"") {
            break;
        } else if !is_plain_word(token) {
            name_allowed = true;
        } else if name_allowed && !is_capitalised(token) {
            name_allowed = false;
        } else {
            break;
        }
    }
    TextLine { severity: found, json: None }
}

/// A fixed opening, or klog's `F0102 15:04:05`.
fn opening(text: &[u8]) -> Option<Severity> {
    if let [letter @ (b'I' | b'W' | b'E' | b'F'), b'0' | b'1', day @ .., b' ', _, _, b':'] =
        text.get(..9).unwrap_or(&[])
        && day.iter().all(u8::is_ascii_digit)
    {
        return Some(Severity::from_letter(*letter));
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
            (Some(b']'), b']') => return at + 1,
            (Some(b'"'), b'"') => closer = None,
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

fn is_capitalised(word: &[u8]) -> bool {
    matches!(word, [b'A'..=b'Z', b'a'..=b'z', ..])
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
            ("started\nFATAL on the second line", Unknown),
        ] {
            assert_eq!(read(line.as_bytes()).severity, severity, "{line}");
        }
    }
}
