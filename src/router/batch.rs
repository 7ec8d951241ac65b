//! The records of one transaction, in buffers that are reused.

use super::limits::Refused;
use super::pace::Pace;
use crate::kafka::Outgoing;
use crate::metrics::Tally;
use crate::record::Headers;

/// What librdkafka and the batch keep beside each record.
const OVERHEAD_BYTES: usize = 200;
/// Keyless records move on to the next partition after this much, so that a large batch is written side by side.
const STRIPE_BYTES: usize = 4 << 20;
const ABSENT: u32 = u32::MAX;

/// A record's place in the arena, where its key, headers and value follow one another.
#[derive(Clone, Copy)]
struct Entry {
    start: usize,
    key_bytes: u32,
    header_bytes: u32,
    value_bytes: u32,
    input_partition: i32,
}

impl Entry {
    fn size(self) -> usize {
        [self.key_bytes, self.header_bytes, self.value_bytes]
            .iter()
            .filter(|&&bytes| bytes != ABSENT)
            .map(|&bytes| bytes as usize)
            .sum()
    }
}

/// The parts of a record that pass through unchanged.
#[derive(Clone, Copy)]
pub struct Envelope<'a> {
    pub key: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    pub input_partition: i32,
}

impl Envelope<'_> {
    #[inline]
    pub fn size(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.headers.packed().len()
    }
}

#[derive(Default)]
pub struct Batch {
    arena: Vec<u8>,
    /// One list for each output topic.
    outputs: Vec<Vec<Entry>>,
    records: usize,
    pub tally: Tally,
    pub pace: Pace,
}

impl Batch {
    pub fn new(outputs: usize) -> Self {
        Self { outputs: vec![Vec::new(); outputs], ..Self::default() }
    }

    pub fn clear(&mut self) {
        self.arena.clear();
        self.outputs.iter_mut().for_each(Vec::clear);
        (self.records, self.pace) = (0, Pace::default());
        self.tally.clear();
    }

    /// The memory that the batch takes while it is written. Dropped records count too, as each is timed.
    pub fn weight(&self) -> usize {
        self.arena.len() + self.records.max(self.tally.records() as usize) * OVERHEAD_BYTES
    }

    /// Adds a record whose value `write` appends, unless it comes to more than `limit`. Returns the value's size.
    #[inline]
    pub fn push(
        &mut self,
        output: usize,
        envelope: &Envelope<'_>,
        limit: usize,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> Option<usize> {
        let start = self.arena.len();
        if let Some(key) = envelope.key {
            self.arena.extend_from_slice(key);
        }
        if !envelope.headers.packed().is_empty() {
            self.arena.extend_from_slice(envelope.headers.packed());
        }
        let value_start = self.arena.len();
        write(&mut self.arena);
        if self.arena.len() - start > limit {
            self.arena.truncate(start);
            return None;
        }
        let value_bytes = self.arena.len() - value_start;
        self.outputs[output].push(Entry {
            start,
            key_bytes: envelope.key.map_or(ABSENT, |key| key.len() as u32),
            header_bytes: envelope.headers.packed().len() as u32,
            value_bytes: value_bytes as u32,
            input_partition: envelope.input_partition,
        });
        self.records += 1;
        Some(value_bytes)
    }

    /// Makes the output's last record a tombstone. Its value must be empty.
    pub fn make_last_null(&mut self, output: usize) {
        if let Some(entry) = self.outputs[output].last_mut() {
            entry.value_bytes = ABSENT;
        }
    }

    /// The records in the order of their lanes. A keyed record goes to its input partition modulo the topic's count;
    /// keyless ones share a partition, chosen by `turn`, since each partition adds to a transaction's latency.
    pub fn outgoing<'a>(&'a self, partitions: &'a [i32], turn: usize) -> impl Iterator<Item = Outgoing<'a>> {
        self.outputs.iter().zip(partitions).enumerate().flat_map(move |(topic, (entries, &partitions))| {
            let mut keyless_bytes = 0;
            entries.iter().map(move |entry| {
                let mut rest = &self.arena[entry.start..];
                let mut part = |bytes| if bytes == ABSENT { None } else { rest.split_off(..bytes as usize) };
                let (key, headers, value) = (part(entry.key_bytes), part(entry.header_bytes), part(entry.value_bytes));
                let partition = if key.is_some() {
                    entry.input_partition % partitions
                } else {
                    keyless_bytes += entry.size();
                    ((turn + keyless_bytes / STRIPE_BYTES) % partitions as usize) as i32
                };
                Outgoing { topic, partition, key, value, headers: Headers::from_packed(headers.unwrap_or_default()) }
            })
        })
    }

    pub fn refused_by(&self, output: usize) -> Refused {
        let sizes = || self.outputs[output].iter().map(|entry| entry.size());
        Refused { output, largest_bytes: sizes().max().unwrap_or_default(), total_bytes: sizes().sum() }
    }
}
