//! The severity scale, and the words that producers use for it.

use std::fmt;

use Severity::{Critical, Debug, Error, Fatal, Info, Trace, Unknown, Warn};
use Usage::{Common, Faint, Ordinary};

/// How bad a record is. `Unknown` compares lowest, so that any reading beats none; rules keep it out of the order.
#[derive(Clone, Copy, fmt::Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(missing_docs, reason = "the levels name themselves")]
pub enum Severity {
    #[default]
    Unknown,
    Trace,
    Debug,
    Info,
    Warn,
    Error,
    Critical,
    Fatal,
}

/// How far a level word can be trusted where it need not be a level.
#[derive(Clone, Copy, fmt::Debug, PartialEq, Eq)]
pub enum Usage {
    Common,
    /// It has other uses too, such as the HTTP method `TRACE`.
    Faint,
    /// It is far more often no level.
    Ordinary,
}

impl Severity {
    pub(crate) const ALL: [Self; 8] = [Unknown, Trace, Debug, Info, Warn, Error, Critical, Fatal];

    /// The name in upper case, as it is written to records.
    pub fn as_str(self) -> &'static str {
        ["UNKNOWN", "TRACE", "DEBUG", "INFO", "WARN", "ERROR", "CRITICAL", "FATAL"][self as usize]
    }

    /// A whole level word of two letters or more, in any case.
    #[inline]
    pub(crate) fn from_word(word: &[u8]) -> Option<(Self, Usage)> {
        Some(match lower_case(word, &mut [0; 16]) {
            b"fatal" | b"ftl" | b"fata" | b"panic" | b"pnc" | b"pani" | b"emerg" => (Fatal, Common),
            b"critical" | b"crit" | b"crt" | b"dpanic" => (Critical, Common),
            b"error" | b"err" | b"erro" | b"eror" | b"severe" | b"schwerwiegend" => (Error, Common),
            b"warn" | b"warning" | b"wrn" | b"warnung" => (Warn, Common),
            b"info" | b"inf" | b"information" | b"informational" | b"notice" => (Info, Common),
            b"debug" | b"dbg" | b"debu" | b"dbug" => (Debug, Common),
            b"trc" | b"trac" | b"trce" => (Trace, Common),
            b"emergency" => (Fatal, Faint),
            b"note" => (Info, Faint),
            b"verbose" | b"vrb" | b"fine" | b"finer" => (Debug, Faint),
            b"trace" | b"finest" | b"silly" => (Trace, Faint),
            b"alert" => (Critical, Ordinary),
            b"fail" | b"exception" => (Error, Ordinary),
            b"log" | b"http" | b"success" => (Info, Ordinary),
            b"config" => (Debug, Ordinary),
            _ => return None,
        })
    }

    fn from_letter(letter: u8) -> Self {
        match letter.to_ascii_uppercase() {
            b'F' => Fatal,
            b'C' => Critical,
            b'E' => Error,
            b'W' => Warn,
            b'I' | b'N' => Info,
            b'D' | b'V' => Debug,
            b'T' => Trace,
            _ => Unknown,
        }
    }

    /// The value of a member that is known to hold a level: a word or a letter, however it is dressed.
    #[inline]
    pub(crate) fn from_label(label: &[u8]) -> Self {
        Self::from_word(label).map_or_else(|| Self::from_dressed_label(label), |(severity, _)| severity)
    }

    fn from_dressed_label(label: &[u8]) -> Self {
        let label = without_colours(label);
        let label = label.trim_prefix(b"SEVERITY_NUMBER_");
        let (word, suffix) = label.split_at(label.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
        let base = if let [letter] = word {
            Self::from_letter(*letter)
        } else {
            Self::from_word(word).map_or(Unknown, |(base, _)| base)
        };
        match suffix {
            [] | [b'1'..=b'5'] => base,
            [b'+' | b'-', ..] => super::json::parse_number(suffix).map_or(Unknown, |steps| base.plus_slog(steps)),
            _ => Unknown,
        }
    }

    /// slog spaces its levels four apart, as OpenTelemetry does, and writes others as `ERROR+4`.
    fn plus_slog(self, steps: f64) -> Self {
        let start = match self {
            Debug => 1.0,
            Info => 2.0,
            Warn => 3.0,
            Error => 4.0,
            other => return other,
        };
        [Trace, Debug, Info, Warn, Error, Fatal][f64::clamp(start + steps / 4.0, 0.0, 5.0) as usize]
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

/// A word that is too long for the buffer is given as it is.
#[inline]
pub fn lower_case<'a>(word: &'a [u8], buffer: &'a mut [u8; 16]) -> &'a [u8] {
    let Some(lower) = buffer.get_mut(..word.len()) else { return word };
    lower.iter_mut().zip(word).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
    lower
}

/// Trims white space and terminal colour codes from both ends.
fn without_colours(mut text: &[u8]) -> &[u8] {
    text = text.trim_ascii();
    while let Some(code) = text.strip_prefix(b"\x1b[")
        && let Some(end) = memchr::memchr(b'm', code)
    {
        text = code[end + 1..].trim_ascii_start();
    }
    text[..memchr::memchr(0x1b, text).unwrap_or(text.len())].trim_ascii_end()
}

/// Replaces `plain` with the text without its colour codes.
pub fn strip_colours(mut text: &[u8], plain: &mut Vec<u8>) {
    plain.clear();
    while let Some(start) = memchr::memchr(0x1b, text) {
        plain.extend_from_slice(&text[..start]);
        let code = &text[start + 1..];
        let length = code.iter().take_while(|byte| matches!(byte, b'[' | b';' | b'0'..=b'9')).count();
        text = code.get(length + 1..).unwrap_or_default();
    }
    plain.extend_from_slice(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_read_however_they_are_dressed() {
        for (label, severity) in [
            (" Warn ", Warn),
            ("\x1b[1m\x1b[31merror\x1b[39m", Error),
            ("ERROR+4", Fatal),
            ("ERROR+2", Error),
            ("INFO-4", Debug),
            ("FATAL3", Fatal),
            ("SEVERITY_NUMBER_WARN2", Warn),
            ("D2", Debug),
            ("f", Fatal),
            ("fatality", Unknown),
            ("error handler", Unknown),
            ("E404", Unknown),
            ("", Unknown),
        ] {
            assert_eq!(Severity::from_label(label.as_bytes()), severity, "{label:?}");
        }
    }
}
