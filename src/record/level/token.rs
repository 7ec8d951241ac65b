//! Cuts a line's header into tokens, and says what each looks like.

use crate::record::severity::{Severity, Usage};

const LOWER: u8 = 1;
const UPPER: u8 = 1 << 1;
const DIGIT: u8 = 1 << 2;
const COLON: u8 = 1 << 3;
const EQUALS: u8 = 1 << 4;
const OTHER: u8 = 1 << 5;
/// It may end a token, or hold one together.
const SPECIAL: u8 = 1 << 6;

const CLASSES: [u8; 256] = {
    let (mut classes, mut byte) = ([OTHER; 256], 0);
    while byte < 128 {
        classes[byte] = match byte as u8 {
            b'a'..=b'z' => LOWER,
            b'A'..=b'Z' => UPPER,
            b'0'..=b'9' => DIGIT,
            b':' => COLON,
            b'=' => EQUALS,
            b' ' | b'\t' | b'\r' | b'\n' | b'|' | b'[' | b'(' | b'"' | b'\'' => SPECIAL,
            _ => OTHER,
        };
        byte += 1;
    }
    classes
};

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a [u8],
    /// The classes of its bytes, apart from those in brackets or quotes.
    classes: u8,
}

/// How a level word stands out from the words around it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dress {
    Bracketed,
    UpperCase,
    /// In a place that only a level has: `shop.ALERT:`, `[core:alert]`.
    Sure,
    /// `error:`
    Label,
    Bare,
}

#[derive(Clone, Copy)]
pub struct LevelWord {
    pub severity: Severity,
    pub usage: Usage,
    pub dress: Dress,
}

impl<'a> Token<'a> {
    /// A token runs to white space or a bar. Brackets and quotes hold one together, and a closing bracket ends it.
    #[inline]
    pub fn first_of(text: &'a [u8]) -> Self {
        let (mut at, mut classes) = (0, 0);
        while let Some(&byte) = text.get(at) {
            if CLASSES[usize::from(byte)] != SPECIAL {
                classes |= CLASSES[usize::from(byte)];
                at += 1;
                continue;
            }
            let closer = match byte {
                b'[' if classes & EQUALS == 0 => b']',
                b'(' if at == 0 => b')',
                b'"' => b'"',
                b'\'' if text[..at].ends_with(b"=") => b'\'',
                b'[' | b'(' | b'\'' => 0,
                _ => break,
            };
            classes |= OTHER;
            at += 1 + if closer == 0 { 0 } else { length_to(closer, &text[at + 1..]) };
            if matches!(closer, b']' | b')') {
                break;
            }
        }
        Self { text: &text[..at.max(1)], classes }
    }

    pub fn is_separator(self) -> bool {
        matches!(self.text, b"-" | b"|" | b":" | b"--" | b"---" | b"::" | b">")
    }

    pub fn is_bracketed(self) -> bool {
        matches!(self.text, [b'[', .., b']'] | [b'(', .., b')'] | [b'<', .., b'>'])
    }

    /// A date, a time of day or an epoch.
    #[inline]
    pub fn is_time(self) -> bool {
        match self.text {
            [b'0'..=b'9', ..] => self.text.len() >= 6,
            [b'[', inside @ ..] => inside.windows(3).any(|part| matches!(part, [b'0'..=b'9', b':', b'0'..=b'9'])),
            _ => false,
        }
    }

    /// Letters alone, perhaps before a comma.
    pub fn as_word(self) -> Option<&'a [u8]> {
        let word = self.text.strip_suffix(b",").unwrap_or(self.text);
        (word.len() > 1 && word.iter().all(u8::is_ascii_alphabetic)).then_some(word)
    }

    #[inline]
    pub fn as_pair(self) -> Option<(&'a [u8], &'a [u8])> {
        if self.classes & EQUALS == 0 {
            return None;
        }
        let key_length = self.text.iter().take_while(|byte| is_key_byte(byte)).count();
        let (key, value) = self.text.split_at(key_length);
        match value.strip_prefix(b"=").filter(|_| key_length > 0)? {
            [b'"', value @ .., b'"'] | [b'\'', value @ .., b'\''] | value => Some((key, value)),
        }
    }

    /// A word inside a longer token counts only in a line that has shown a time.
    #[inline]
    pub fn level_word(self, has_time: bool) -> Option<LevelWord> {
        if self.is_bracketed() {
            return in_brackets(self.text[1..self.text.len() - 1].trim_ascii());
        }
        if self.classes & (LOWER | UPPER) == 0 {
            return None;
        }
        let text = &self.text[self.text.iter().take_while(|byte| matches!(byte, b'*' | b'{')).count()..];
        let (word, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
        let leading = match rest {
            [] | [b':' | b'[' | b'/' | b'!' | b',' | b';' | b'*' | b'}' | b'>', ..] | [b'.'] if is_upper(word) => {
                dressed(word, Dress::UpperCase)
            }
            [] => dressed(word, Dress::Bare),
            [b':'] | [b'[', b'A'..=b'Z', .., b']'] => dressed(word, Dress::Label),
            _ => None,
        };
        leading.or_else(|| (has_time && self.classes & UPPER != 0).then(|| joined(self.text))?)
    }
}

#[inline]
pub fn is_key_byte(byte: &u8) -> bool {
    CLASSES[usize::from(*byte)] & (LOWER | UPPER | DIGIT) != 0 || matches!(byte, b'_' | b'.' | b'-' | b'@')
}

/// Up to and with the closer, or else to the end of the line.
fn length_to(closer: u8, text: &[u8]) -> usize {
    let mut at = 0;
    while let Some(&byte) = text.get(at).filter(|&&byte| byte != b'\n') {
        if byte == closer {
            return at + 1;
        }
        at += if byte == b'\\' { 2 } else { 1 };
    }
    at.min(text.len())
}

fn is_upper(word: &[u8]) -> bool {
    word.iter().all(u8::is_ascii_uppercase)
}

#[inline]
fn dressed(word: &[u8], dress: Dress) -> Option<LevelWord> {
    Severity::from_word(word).map(|(severity, usage)| LevelWord { severity, usage, dress })
}

/// `[warn]`, Apache's `[core:crit]`, or one part in upper case, as in `[main/INFO]`. `[Alert Dispatcher]` is a name.
fn in_brackets(inside: &[u8]) -> Option<LevelWord> {
    if inside.iter().all(u8::is_ascii_alphabetic) {
        return dressed(inside, Dress::Bracketed);
    }
    let module = inside.iter().take_while(|byte| matches!(byte, b'a'..=b'z' | b'_' | b'0'..=b'9')).count();
    let after_module = inside[module..].strip_prefix(b":").and_then(|word| dressed(word, Dress::Sure));
    after_module.filter(|word| word.usage != Usage::Ordinary || word.severity == Severity::Critical).or_else(|| {
        let parts = inside.split(|byte| matches!(byte, b' ' | b'/' | b':' | b'|' | b','));
        // A path, or a list such as `(HIGH: 1, CRITICAL: 0)`.
        let is_data = inside.starts_with(b"/") || matches!(inside, [.., b':', b' ', b'0'..=b'9']);
        let mut upper = parts.filter(|part| !is_data && is_upper(part));
        upper.find_map(|part| dressed(part, Dress::UpperCase))
    })
}

/// `shop.ERROR:`, `09:26:53,589::ERROR::` or `09:26:53,589-shop-ERROR-`.
fn joined(token: &[u8]) -> Option<LevelWord> {
    let starts_with_time = token[0].is_ascii_digit();
    let mut at = 1;
    while at < token.len() {
        let length = token[at..].iter().take_while(|byte| byte.is_ascii_uppercase()).count();
        let dress = match (token[at - 1], token.get(at + length)) {
            _ if length < 3 => None,
            (b'.', Some(b':')) => Some(Dress::Sure),
            (b':', Some(b':')) => Some(Dress::UpperCase),
            (b'-' | b':' | b',' | b';', Some(b'-' | b':' | b',' | b';') | None) if starts_with_time => {
                Some(Dress::UpperCase)
            }
            _ => None,
        };
        if let Some(word) = dress.and_then(|dress| dressed(&token[at..at + length], dress)) {
            return Some(word);
        }
        at += length + 1;
    }
    None
}
