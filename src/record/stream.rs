//! Splits a stream into records: JSON Lines, an array, objects back to back or pretty-printed, and text lines.
//!
//! Only brackets and quotes are matched, so a record that is not valid JSON takes no neighbour with it.

use std::io::{self, Read};
use std::ops::Range;

use super::json::from_next_special;

/// The longest record that [`RecordStream`] takes.
pub const MAX_RECORD_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
struct Framer {
    in_array: bool,
    at: usize,
}

impl Framer {
    /// The next record's place. `None` means the end if `text` is `complete`, and otherwise that more is needed.
    fn next(&mut self, text: &[u8], complete: bool) -> Option<Range<usize>> {
        loop {
            let rest = &text[self.at..];
            let content = rest.trim_ascii_start();
            let start = text.len() - content.len();
            let end = match (content, self.in_array) {
                ([], _) => {
                    self.at += last_break(rest).unwrap_or(0);
                    return None;
                }
                ([b',' | b']', ..], true) => {
                    (self.in_array, self.at) = (content[0] == b',', start + 1);
                    continue;
                }
                ([b'[', inside @ ..], false) if opens_array(inside, complete)? => {
                    (self.in_array, self.at) = (true, start + 1);
                    continue;
                }
                // A line that no array could go on with shows that the array was cut short.
                ([first, ..], true) if !b"{\"".contains(first) && matches!(text[..start], [.., b'\n' | b'\r']) => {
                    self.in_array = false;
                    continue;
                }
                ([b'{', ..], _) | (_, true) => self.value_length(content),
                (_, false) => next_break(content),
            };
            let end = end.map(|length| start + length).or(complete.then_some(text.len()))?;
            // A text line keeps its indentation.
            let line_start = self.at + last_break(&text[self.at..start]).map_or(0, |newline| newline + 1);
            let start = if content[0] == b'{' || self.in_array { start } else { line_start };
            self.at = end;
            return Some(start..start + text[start..end].trim_ascii_end().len());
        }
    }

    fn value_length(&self, text: &[u8]) -> Option<usize> {
        let pretty = matches!(text, [b'{', b'\n' | b'\r', ..]);
        let (mut at, mut depth) = (0, 0_usize);
        loop {
            match (*text.get(at)?, depth) {
                (b'"', _) => match string_end(text, at + 1)? {
                    end if text[end] == b'"' => at = end,
                    newline => return Some(newline),
                },
                (b'{' | b'[', _) => depth += 1,
                (b',' | b']' | b'\n' | b'\r', 0) => return Some(at),
                (b'}', 1) if self.in_array => return Some(at + 1),
                (b'}', 1) => {
                    // Anything but another object makes this the start of a text line.
                    let after = &text[at + 1..];
                    let next = after.iter().position(|byte| !b" \t".contains(byte))?;
                    let rest_of_line = if after[next] == b'{' { 0 } else { next_break(after)? };
                    return Some(at + 1 + rest_of_line);
                }
                (b'}' | b']', _) => depth = depth.saturating_sub(1),
                // A line that cannot go on with this value shows that the value was cut short.
                (b'\n' | b'\r', _) if (!pretty || depth == 1) && !b" \t\r\n\"}]".contains(text.get(at + 1)?) => {
                    return Some(at);
                }
                _ => {}
            }
            at += 1;
        }
    }
}

/// A line ends in LF, CR or both.
fn next_break(text: &[u8]) -> Option<usize> {
    memchr::memchr2(b'\n', b'\r', text)
}

fn last_break(text: &[u8]) -> Option<usize> {
    memchr::memrchr2(b'\n', b'\r', text)
}

/// Whether what follows a `[` is an array of records, and not a text line such as `[{req-1}] …`. `None` needs more.
fn opens_array(inside: &[u8], complete: bool) -> Option<bool> {
    let (first, rest) = inside.trim_ascii_start().split_first().unzip();
    let rest = rest.unwrap_or_default();
    let (next, wanted) = match first {
        Some(b'{') => (rest.trim_ascii_start().first(), &b"\"}"[..]),
        Some(b']') => (rest.iter().find(|byte| **byte != b' ').or(complete.then_some(&b'\n')), &b"\r\n"[..]),
        Some(_) => return Some(false),
        None => (None, &[][..]),
    };
    next.map(|next| wanted.contains(next)).or(complete.then_some(false))
}

/// The position of the closing quote, or of the line break that cuts the string short.
fn string_end(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = text.len() - from_next_special(text.get(at..)?).len();
        match text.get(at..)? {
            [] => return None,
            [b'"' | b'\n' | b'\r', ..] => return Some(at),
            [b'\\', b'"' | b'\\', ..] => at += 2,
            _ => at += 1,
        }
    }
}

/// The records of a text that is all in memory.
pub fn split(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let text = text.trim_prefix(super::payload::BOM);
    let mut framer = Framer::default();
    std::iter::from_fn(move || framer.next(text, true).map(|place| &text[place]))
}

/// The records of a reader, in memory bounded by the longest one.
pub struct RecordStream<R> {
    source: R,
    buffer: Vec<u8>,
    filled: usize,
    framer: Framer,
    ended: bool,
}

impl<R: Read> RecordStream<R> {
    pub fn new(source: R) -> Self {
        Self { source, buffer: Vec::new(), filled: 0, framer: Framer::default(), ended: false }
    }

    /// The next record that has already been read.
    pub fn buffered(&mut self) -> Option<&[u8]> {
        self.framer.next(&self.buffer[..self.filled], self.ended).map(|place| &self.buffer[place])
    }

    /// Waits for more input, and tells whether [`Self::buffered`] may have more to give.
    pub fn fill(&mut self) -> io::Result<bool> {
        if self.ended {
            return Ok(false);
        }
        self.buffer.copy_within(self.framer.at..self.filled, 0);
        self.filled -= std::mem::take(&mut self.framer.at);
        let pending = self.filled;
        if pending > MAX_RECORD_BYTES {
            return Err(io::Error::other(format!("the record is longer than {} MiB", MAX_RECORD_BYTES >> 20)));
        }
        self.buffer.resize(self.buffer.len().max(2 * pending + READ_BYTES), 0);
        // A long record is searched again only once it has doubled, which keeps the work linear.
        loop {
            let count = self.source.read(&mut self.buffer[self.filled..])?;
            self.filled += count;
            self.ended = count == 0;
            if self.ended || self.filled >= 2 * pending || matches!(self.buffer[self.filled - 1], b'\n' | b'\r') {
                return Ok(true);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Trickle<'a>(&'a [u8]);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..1])
        }
    }

    fn assert_records(text: &str, expected: &[&str]) {
        let whole: Vec<_> = split(text.as_bytes()).map(String::from_utf8_lossy).collect();
        assert_eq!(whole, expected);

        let mut stream = RecordStream::new(Trickle(text.as_bytes()));
        let mut streamed = Vec::new();
        while stream.fill().unwrap() {
            while let Some(record) = stream.buffered() {
                streamed.push(String::from_utf8_lossy(record).into_owned());
            }
        }
        assert_eq!(streamed, expected);
    }

    #[test]
    fn every_layout_gives_the_same_records() {
        let records = [r#"{"a":"}\"["}"#, r#"{"b":[{}]}"#];
        let [a, b] = records;
        for text in
            [format!("{a}\n{b}"), format!("\r\n{a}\r\n\r\n{b}\r\n"), format!("{a}{b}"), format!("[ {a},\n {b}\n]\n")]
        {
            assert_records(&text, &records);
        }
        assert_records("{\n  \"a\": [\n{}\n]\n}\n{\n}", &["{\n  \"a\": [\n{}\n]\n}", "{\n}"]);
        assert_records("[]", &[]);
    }

    #[test]
    fn text_lines_stay_whole() {
        let lines = ["[2026-03-14] ERROR a, b]", "  at frame", "{main} WARN slow", "[{req-1}] FATAL gone", "[] x"];
        ["\n", "\r\n", "\r"].iter().for_each(|end| assert_records(&lines.join(end), &lines));
    }

    #[test]
    fn a_broken_record_takes_no_neighbour_with_it() {
        let lines = [r#"{"a":"cut"#, r#"{"b":1,"#, r#"{"c":NaN}"#, "{}", "FATAL x"];
        ["\n", "\r\n", "\r"].iter().for_each(|end| assert_records(&lines.join(end), &lines));
        assert_records("{\n  \"a\": 1,\n{}\n", &["{\n  \"a\": 1,", "{}"]);
        assert_records("[{},\n09:26:53,589 FATAL a, b", &["{}", "09:26:53,589 FATAL a, b"]);
        assert_records(r#"[{"a":NaN},7,"x,y",{}]"#, &[r#"{"a":NaN}"#, "7", r#""x,y""#, "{}"]);
    }

    #[test]
    fn a_record_past_the_limit_is_refused() {
        let mut stream = RecordStream::new(io::repeat(b'x'));
        let error = std::iter::repeat_with(|| stream.fill()).find_map(Result::err).unwrap();
        assert_eq!(error.to_string(), "the record is longer than 16 MiB");
    }
}
