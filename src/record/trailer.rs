//! The last member of every lane record: `"logtriage":{"source":"logs-raw/3/1234","score":80}`.

use std::fmt;

use super::json;

pub const NAME: &str = "logtriage";
const OPENING: &[u8] = b",\"logtriage\":{\"source\":\"";
const BEFORE_SCORE: &[u8] = b"\",\"score\":";

/// A record's place in the input. Topic names hold nothing that JSON would escape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    /// Its place among the records of a batch. `None` stands for the whole value.
    pub index: Option<u32>,
}

impl<'a> Source<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (topic, place) = str::from_utf8(text).ok()?.split_once('/')?;
        let (partition, offset) = place.split_once('/')?;
        let (offset, index) = match offset.split_once('/') {
            Some((offset, index)) => (offset, Some(index.parse().ok()?)),
            None => (offset, None),
        };
        Some(Self { topic, partition: partition.parse().ok()?, offset: offset.parse().ok()?, index })
    }

    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.topic.as_bytes());
        for number in [Some(self.partition.into()), Some(self.offset), self.index.map(i64::from)].into_iter().flatten()
        {
            out.push(b'/');
            json::write_integer(out, number);
        }
    }
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}/{}", self.topic, self.partition, self.offset)?;
        self.index.map_or(Ok(()), |index| write!(formatter, "/{index}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trailer<'a> {
    pub source: Source<'a>,
    pub score: f64,
}

impl<'a> Trailer<'a> {
    /// Appends the member, with a comma before it.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(OPENING);
        self.source.write(out);
        out.extend_from_slice(BEFORE_SCORE);
        json::write_number(out, self.score);
        out.push(b'}');
    }

    /// Reads it from the end of a lane record, without a look at the rest.
    pub fn read(record: &'a [u8]) -> Option<Self> {
        let rest = record.strip_suffix(b"}}")?;
        let (rest, score) = rest.split_at(memchr::memrchr(b':', rest)? + 1);
        let rest = rest.strip_suffix(BEFORE_SCORE)?;
        let (rest, source) = rest.split_at(memchr::memrchr(b'"', rest)? + 1);
        rest.ends_with(&OPENING[1..]).then_some(())?;
        Some(Self { source: Source::parse(source)?, score: json::parse_number(score).filter(|n| n.is_finite())? })
    }
}
