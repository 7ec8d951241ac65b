//! The `key=value` pairs of a text line, wherever they stand in it.

use super::token::{Token, is_key_byte};

/// A value comes without its quotes, and with its escapes. Text inside quotes holds no pairs.
///
/// A line is cut into tokens only if a key that `is_wanted` stands before one of its equals signs.
pub fn pairs<'a>(text: &'a [u8], is_wanted: impl Fn(&'a [u8]) -> bool) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    let key_before = |at: usize| text[..at].rsplit(|byte| !is_key_byte(byte)).next().unwrap_or_default();
    let has_pair = memchr::memchr_iter(b'=', text).any(|at| is_wanted(key_before(at)));
    let mut rest = if has_pair { &text[..memchr::memchr(b'\n', text).unwrap_or(text.len())] } else { &[] };
    let tokens = std::iter::from_fn(move || {
        let token = Some(rest.trim_ascii_start()).filter(|rest| !rest.is_empty()).map(Token::first_of)?;
        rest = &rest.trim_ascii_start()[token.text.len()..];
        Some(token)
    });
    tokens.filter_map(Token::as_pair)
}
