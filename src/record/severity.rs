//! The severity scale, and the words and numbers that producers use for it.

use std::fmt;

use Severity::{Critical, Debug, Error, Fatal, Info, Trace, Unknown, Warn};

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

impl Severity {
    pub(crate) const ALL: [Self; 8] = [Unknown, Trace, Debug, Info, Warn, Error, Critical, Fatal];

    /// The name in upper case, as it is written to records.
    pub fn as_str(self) -> &'static str {
        ["UNKNOWN", "TRACE", "DEBUG", "INFO", "WARN", "ERROR", "CRITICAL", "FATAL"][self as usize]
    }

    /// A whole level word of two letters or more, in any case.
    #[inline]
    pub(crate) fn from_word(word: &[u8]) -> Self {
        let mut buffer = [0; 16];
        if word.len() > buffer.len() {
            return Unknown;
        }
        buffer.iter_mut().zip(word).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
        match &buffer[..word.len()] {
            b"fatal" | b"ftl" | b"fata" | b"panic" | b"pnc" | b"pani" | b"emerg" | b"emergency" => Fatal,
            b"critical" | b"crit" | b"crt" | b"alert" | b"dpanic" => Critical,
            b"error" | b"err" | b"erro" | b"eror" | b"severe" => Error,
            b"warn" | b"warning" | b"wrn" => Warn,
            b"info" | b"inf" | b"information" | b"informational" | b"notice" | b"log" | b"http" | b"success" => Info,
            b"debug" | b"dbg" | b"debu" | b"dbug" | b"verbose" | b"vrb" | b"fine" | b"finer" | b"config" => Debug,
            b"trace" | b"trc" | b"trac" | b"trce" | b"finest" | b"silly" => Trace,
            _ => Unknown,
        }
    }

    pub(crate) fn from_letter(letter: u8) -> Self {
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
        match Self::from_word(label) {
            Unknown => Self::from_dressed_label(label),
            severity => severity,
        }
    }

    fn from_dressed_label(label: &[u8]) -> Self {
        let label = without_colours(label);
        let label = label.strip_prefix(b"SEVERITY_NUMBER_").unwrap_or(label);
        let (word, suffix) = label.split_at(label.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
        let base = if let [letter] = word { Self::from_letter(*letter) } else { Self::from_word(word) };
        match suffix {
            [] | [b'1'..=b'5'] => base,
            [b'+' | b'-', ..] => super::json::parse_number(suffix).map_or(Unknown, |steps| base.plus_slog(steps)),
            _ => Unknown,
        }
    }

    /// slog spaces its levels four apart, as OpenTelemetry does, and writes others as `ERROR+4`.
    fn plus_slog(self, steps: f64) -> Self {
        let otel = match self {
            Debug => 5.0,
            Info => 9.0,
            Warn => 13.0,
            Error => 17.0,
            other => return other,
        };
        Scale::Otel.read((otel + steps).clamp(1.0, 24.0))
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

/// Trims white space and terminal colour codes from both ends.
pub fn without_colours(mut text: &[u8]) -> &[u8] {
    text = text.trim_ascii();
    while let Some(code) = text.strip_prefix(b"\x1b[")
        && let Some(end) = memchr::memchr(b'm', code)
    {
        text = code[end + 1..].trim_ascii_start();
    }
    text[..memchr::memchr(0x1b, text).unwrap_or(text.len())].trim_ascii_end()
}

/// A numbering of levels. The same number means different things in each.
#[derive(Clone, Copy, fmt::Debug, PartialEq, Eq)]
pub enum Scale {
    Otel,
    Python,
    Syslog,
    Pino,
}

impl Scale {
    pub fn read(self, number: f64) -> Severity {
        if number.fract() != 0.0 {
            return Unknown;
        }
        match (self, number as i64) {
            (Self::Otel, 21..=24) | (Self::Syslog, 0) | (Self::Pino, 60) => Fatal,
            (Self::Python, 50..) | (Self::Syslog, 1..=2) => Critical,
            (Self::Otel, 17..=20) | (Self::Python, 40..) | (Self::Syslog, 3) | (Self::Pino, 50..60) => Error,
            (Self::Otel, 13..=16) | (Self::Python, 30..) | (Self::Syslog, 4) | (Self::Pino, 40..50) => Warn,
            (Self::Otel, 9..=12) | (Self::Python, 20..) | (Self::Syslog, 5..=6) | (Self::Pino, 30..40) => Info,
            (Self::Otel, 5..=8) | (Self::Python, 10..) | (Self::Syslog, 7) | (Self::Pino, 20..30) => Debug,
            (Self::Otel, 1..=4) | (Self::Python, 1..) | (Self::Pino, 10..20) => Trace,
            _ => Unknown,
        }
    }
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

    #[test]
    fn a_number_means_what_its_scale_says() {
        assert_eq!(Scale::Pino.read(30.0), Info);
        assert_eq!(Scale::Python.read(30.0), Warn);
        assert_eq!(Scale::Otel.read(30.0), Unknown);
        assert_eq!(Scale::Syslog.read(2.0), Critical);
        assert_eq!(Scale::Syslog.read(2.5), Unknown);
    }
}
