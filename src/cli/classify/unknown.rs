//! The commonest shapes of the records that have no level, and what a topology would need to read one.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::heavy_hitters::HeavyHitters;
use crate::record::{Payload, Severity, Usage, json};
use crate::terminal::{counted, excerpt, printable};

const SHAPES_KEPT: usize = 1024;
const SHAPES_SHOWN: usize = 5;
const SAMPLE_BYTES: usize = 16 << 10;
/// How many keys of an object, or tokens of a line, make its shape.
const SHAPE_KEYS: usize = 12;
const SHAPE_TOKENS: usize = 4;
const LINE_KEYS: [&str; 5] = ["log", "message", "msg", "textPayload", "short_message"];

/// Each shape with its first record.
pub struct Unknown(HeavyHitters<String, Vec<u8>>);

#[derive(Serialize)]
pub struct Shape {
    shape: String,
    records: u64,
    sample: String,
    /// YAML for the topology, if the sample shows a level anywhere.
    add: Option<String>,
}

impl Default for Unknown {
    fn default() -> Self {
        Self(HeavyHitters::new(SHAPES_KEPT))
    }
}

impl Unknown {
    pub fn count(&mut self, payload: Payload<'_>) {
        let shape = match payload {
            Payload::Object(object) => shape_of_object(object),
            Payload::Text(_) | Payload::NotUtf8(_) => shape_of_line(payload.bytes()),
        };
        self.0.count(&shape, 1.0, || (shape.clone(), payload.bytes().iter().take(SAMPLE_BYTES).copied().collect()));
    }

    pub fn commonest(&self) -> Vec<Shape> {
        let shape = |(shape, records, sample): (&String, f64, &Vec<u8>)| {
            let sample = String::from_utf8_lossy(sample).into_owned();
            let add = match serde_json::from_str(&sample) {
                Ok(object @ Value::Object(_)) => advice_for_member("", &object),
                _ => advice_for_line(&sample),
            };
            Shape { shape: shape.clone(), records: records as u64, sample, add }
        };
        self.0.commonest(SHAPES_SHOWN).into_iter().map(shape).collect()
    }
}

impl fmt::Display for Unknown {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Shape { shape, records, sample, add } in self.commonest() {
            writeln!(formatter, "\nno level in {}", counted(records, "record"))?;
            writeln!(formatter, "  shape   {}", excerpt(shape.as_bytes(), 80))?;
            writeln!(formatter, "  sample  {}", excerpt(sample.as_bytes(), 110))?;
            match add {
                Some(yaml) => writeln!(formatter, "  add     {}", printable(&yaml))?,
                None => {
                    writeln!(formatter, "  add     a field that tells its severity, and a case in `severity.cases`")?
                }
            }
        }
        Ok(())
    }
}

/// Its keys, and the shape of any line that it wraps.
fn shape_of_object(object: &[u8]) -> String {
    let members = json::members(object).take(SHAPE_KEYS).map(|(key, member)| {
        let name = String::from_utf8_lossy(&key.name.bytes[..key.name.bytes.len().min(64)]);
        match member[key.name.bytes.len() + 2..].trim_ascii_start()[1..].trim_ascii_start() {
            [b'"', line @ .., b'"'] if is_line_key(&name) => format!("{name}: {}", shape_of_line(line)),
            _ => name.into_owned(),
        }
    });
    format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
}

/// Its first tokens, with `9` for each run of digits and `a` for each word or id.
fn shape_of_line(line: &[u8]) -> String {
    let mut shape = String::new();
    for token in
        line[..line.len().min(128)].split(u8::is_ascii_whitespace).filter(|it| !it.is_empty()).take(SHAPE_TOKENS)
    {
        let is_punctuation = |byte: &u8| byte.is_ascii_punctuation();
        shape.extend(token.chunk_by(|a, b| !is_punctuation(a) && !is_punctuation(b)).map(|run| match run {
            [byte] if is_punctuation(byte) => char::from(*byte),
            _ if run.iter().all(u8::is_ascii_digit) => '9',
            _ => 'a',
        }));
        shape.push(' ');
    }
    shape + "…"
}

fn is_line_key(key: &str) -> bool {
    LINE_KEYS.iter().any(|known| known.eq_ignore_ascii_case(key))
}

fn is_level(word: &str) -> bool {
    Severity::from_word(word.as_bytes()).is_some_and(|(_, usage)| usage == Usage::Common)
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn advice_for_member(path: &str, value: &Value) -> Option<String> {
    let names_level = ["level", "lvl", "sev", "prio"].iter().any(|part| path.to_lowercase().contains(part));
    match value {
        Value::Object(members) => members.iter().find_map(|(key, value)| {
            advice_for_member(&if path.is_empty() { key.clone() } else { format!("{path}.{key}") }, value)
        }),
        Value::Array(elements) => elements.iter().find_map(|element| advice_for_member(path, element)),
        Value::String(word) if is_level(word.trim()) => Some(format!("severity: {{ paths: [{}] }}", quoted(path))),
        Value::String(line) if is_line_key(path) => advice_for_line(line),
        Value::String(inner) if inner.starts_with('{') || inner.split([' ', '[', ']', ':']).take(8).any(is_level) => {
            Some(format!("wrappers: [{}]", quoted(path)))
        }
        Value::String(_) | Value::Number(_) if names_level => Some(format!(
            "fields: {{ grade: {{ paths: [{}] }} }}, and for each value a case such as \
             severity: {{ cases: [{{ if: {{ grade: {value} }}, then: error }}] }}",
            quoted(path)
        )),
        _ => None,
    }
}

/// A pattern that passes over as many tokens as stand before the line's first level word.
fn advice_for_line(line: &str) -> Option<String> {
    let (before, token, word) = line.lines().next()?.split_whitespace().enumerate().find_map(|(before, token)| {
        Some((before, token, token.split(|it: char| !it.is_alphabetic()).find(|word| is_level(word))?))
    })?;
    let previous = before.checked_sub(1).and_then(|index| line.split_whitespace().nth(index));
    // The word before it keeps the pattern from matching lines of other kinds.
    let lead = match previous.filter(|word| word.chars().all(char::is_alphabetic)) {
        Some(word) => format!(r"(?:\S+\s+){{{}}}{word}\s+", before - 1),
        None => format!(r"(?:\S+\s+){{{before}}}"),
    };
    let opening = regex::escape(&token[..token.find(word)?]).replace(char::is_numeric, r"\d");
    Some(format!("text: {{ patterns: [{}] }}", quoted(&format!(r"^\s*{lead}{opening}(?<level>[A-Za-z]+)"))))
}
