//! Picks `"key": value` pairs out of JSON that is broken, cut short, escaped once too often or in single quotes.

use super::json::Scanner;

const MAX_KEY_LENGTH: usize = 64;
/// Enough for a level, a time, a field's value or the header of a text line. It keeps the search linear.
const MAX_VALUE_LENGTH: usize = 256;

pub enum Salvaged<'a> {
    Text(&'a [u8]),
    /// An intact object or array, whose own members are not yielded.
    Whole(&'a [u8]),
}

/// Whether text that does not start with a brace is JSON after stray bytes, or the end of a line that was split,
/// and not a sentence that quotes some.
pub fn may_be_json(text: &[u8]) -> bool {
    let count = |brace| memchr::memchr_iter(brace, text).count();
    (text.ends_with(b"}") && count(b'}') > count(b'{'))
        || text.iter().find(|byte| matches!(byte, b'{' | b' ')) == Some(&b'{')
}

pub fn pairs(text: &[u8]) -> impl Iterator<Item = (&[u8], Salvaged<'_>)> {
    // After one container that is broken, no other is scanned, which keeps the search linear.
    let (mut resume_at, mut scans) = (0, true);
    memchr::memchr_iter(b':', text).filter_map(move |colon| {
        let key = key_before(&text[..colon]).filter(|_| colon >= resume_at)?;
        let rest = &text[colon + 1..];
        if scans && matches!(rest, [b'{' | b'[', ..] | [b' ', b'{' | b'[', ..]) {
            let mut scanner = Scanner::new(rest);
            let whole = scanner.raw_value().inspect_err(|_| scans = false).ok()?;
            resume_at = colon + scanner.position();
            return Some((key, Salvaged::Whole(whole)));
        }
        Some((key, Salvaged::Text(value_after(rest)?)))
    })
}

fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

fn key_before(text: &[u8]) -> Option<&[u8]> {
    let text = text[text.len().saturating_sub(MAX_KEY_LENGTH)..].trim_ascii_end();
    let (_, text) = text.split_last().filter(|(quote, _)| is_quote(**quote))?;
    let end = text.iter().rposition(|&byte| byte != b'\\')? + 1;
    let start = text[..end].iter().rposition(|&byte| is_quote(byte))? + 1;
    Some(&text[start..end])
}

fn value_after(text: &[u8]) -> Option<&[u8]> {
    let text = text[..text.len().min(MAX_VALUE_LENGTH)].trim_ascii_start();
    let text = &text[text.iter().position(|&byte| byte != b'\\')?..];
    let (value, ends): (_, &[u8]) = match text {
        [b'{' | b'[', ..] | [b'n', b'u', b'l', b'l', ..] => return None,
        [b'"', rest @ ..] => (rest, b"\"\\"),
        [b'\'', rest @ ..] => (rest, b"'\\"),
        _ => (text, b",}] \t\r\n"),
    };
    value.split(|byte| ends.contains(byte)).next()
}
