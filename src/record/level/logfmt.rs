//! The `key=value` pairs of a text line, wherever they stand in it.

use super::token::Token;

/// A value comes without its quotes, and with its escapes. Text inside quotes holds no pairs.
pub fn pairs(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let line = &text[..memchr::memchr(b'\n', text).unwrap_or(text.len())];
    let mut rest = if memchr::memchr(b'=', line).is_some() { line } else { &[] };
    let tokens = std::iter::from_fn(move || {
        let token = Some(rest.trim_ascii_start()).filter(|rest| !rest.is_empty()).map(Token::first_of)?;
        rest = &rest.trim_ascii_start()[token.text.len()..];
        Some(token)
    });
    tokens.filter_map(Token::as_pair)
}
