//! Picks `"key": value` pairs out of JSON that is broken, cut short, escaped once too often or in single quotes.

const MAX_KEY_LENGTH: usize = 64;
/// Enough for a level, a time, a field's value or the header of a text line. It keeps the search linear.
const MAX_VALUE_LENGTH: usize = 256;

pub fn pairs(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    memchr::memchr_iter(b':', text)
        .filter_map(|colon| Some((key_before(&text[..colon])?, value_after(&text[colon + 1..])?)))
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
