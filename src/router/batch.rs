//! The records of one transaction, in buffers that are reused.

use super::outputs::{OutputId, OutputSet, Outputs, Refused};
use super::pace::Pace;
use crate::kafka::Outgoing;
use crate::metrics::Tally;
use crate::record::Headers;

/// What librdkafka and the batch keep beside each record.
const OVERHEAD_BYTES: usize = 200;
/// Keyless records move on to the next partition after this many blocks, so that a large batch is written side by side.
const BLOCKS_PER_STRIPE: usize = 16;
const BLOCK_BYTES: usize = 128 << 10;
/// A guess at what annotations add. A block that it misleads just grows.
const ANNOTATION_BYTES: usize = 512;
const ABSENT: u32 = u32::MAX;

/// A record's key, headers and value follow one another in a block.
#[derive(Clone, Copy)]
struct RecordLayout {
    key_bytes: u32,
    header_bytes: u32,
    value_bytes: u32,
    input_partition: i32,
}

/// Records of one output topic, back to back, so that the committer reads memory in order.
struct Block {
    bytes: Vec<u8>,
    entries: Vec<RecordLayout>,
}

impl Block {
    /// Another core read this memory last. Claiming it a record or two early spares each write the wait.
    #[inline]
    fn prefetch(&self) {
        let end = self.bytes.as_ptr_range().end;
        for distance in (1024..1536).step_by(64) {
            branches::prefetch_write_data::<u8, 0>(end.wrapping_add(distance));
        }
    }
}

impl RecordLayout {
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
    pub input_value_bytes: usize,
}

impl Envelope<'_> {
    #[inline]
    pub fn size(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.headers.packed().len()
    }
}

#[derive(Default)]
pub struct Batch {
    /// One list for each output, up to the last that has had a record.
    outputs: Vec<Vec<Block>>,
    /// Any output may take one, so memory is bounded whichever lane a storm fills.
    free_blocks: Vec<Block>,
    bytes: usize,
    largest_record_bytes: usize,
    records: usize,
    /// The part of the weight that has overtaken.
    pub ahead_weight: usize,
    pub tally: Tally,
    pub pace: Pace,
}

impl Batch {
    pub fn clear(&mut self) {
        for mut block in self.outputs.iter_mut().flat_map(|blocks| blocks.drain(..)) {
            if block.bytes.capacity() == BLOCK_BYTES {
                block.bytes.clear();
                block.entries.clear();
                self.free_blocks.push(block);
            }
        }
        (self.bytes, self.largest_record_bytes, self.records, self.pace) = (0, 0, 0, Pace::default());
        self.ahead_weight = 0;
        self.tally.clear();
    }

    /// Frees the buffers that an outsize batch has left behind.
    pub fn shrink_to(&mut self, bytes: usize) {
        self.free_blocks.truncate(bytes / BLOCK_BYTES);
    }

    /// Whether it has taken no input record, not even one that is dropped.
    pub fn is_empty(&self) -> bool {
        self.tally.records() == 0
    }

    /// The memory that the batch takes while it is written.
    #[inline]
    pub fn weight(&self) -> usize {
        self.bytes + self.records * OVERHEAD_BYTES
    }

    /// Whether it holds more than what has overtaken.
    pub fn has_backlog(&self) -> bool {
        self.weight() > self.ahead_weight
    }

    /// A dropped record counts towards the weight, so that a stream of nothing else still fills the batch.
    pub fn drop_record(&mut self) {
        self.records += 1;
    }

    pub fn needs_any(&self, outputs: &OutputSet) -> bool {
        let has_records = |blocks: &Vec<Block>| blocks.iter().any(|block| !block.entries.is_empty());
        outputs.iter().any(|output| self.outputs.get(output.0).is_some_and(has_records))
    }

    pub fn largest_record_bytes(&self) -> usize {
        self.largest_record_bytes
    }

    /// Adds a record whose value `write` appends, unless it comes to more than `limit`. Returns the value's size.
    #[inline]
    pub fn push(
        &mut self,
        output: OutputId,
        envelope: &Envelope<'_>,
        limit: usize,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> Option<usize> {
        let expected_bytes = envelope.size() + envelope.input_value_bytes + ANNOTATION_BYTES;
        if output.0 >= self.outputs.len() {
            self.outputs.resize_with(output.0 + 1, Vec::new);
        }
        let blocks = &mut self.outputs[output.0];
        let block = match blocks.last_mut() {
            Some(block) if block.bytes.capacity() - block.bytes.len() >= expected_bytes => block,
            _ => {
                let free = if expected_bytes <= BLOCK_BYTES { self.free_blocks.pop() } else { None };
                let new = || Block { bytes: Vec::with_capacity(expected_bytes.max(BLOCK_BYTES)), entries: Vec::new() };
                blocks.push_mut(free.unwrap_or_else(new))
            }
        };
        block.prefetch();
        let start = block.bytes.len();
        if let Some(key) = envelope.key {
            block.bytes.extend_from_slice(key);
        }
        if !envelope.headers.packed().is_empty() {
            block.bytes.extend_from_slice(envelope.headers.packed());
        }
        let value_start = block.bytes.len();
        write(&mut block.bytes);
        if block.bytes.len() - start > limit {
            block.bytes.truncate(start);
            // The block keeps the room that the attempt took.
            self.bytes += expected_bytes;
            return None;
        }
        let value_bytes = block.bytes.len() - value_start;
        self.bytes += block.bytes.len() - start;
        self.largest_record_bytes = self.largest_record_bytes.max(block.bytes.len() - start);
        block.entries.push(RecordLayout {
            key_bytes: envelope.key.map_or(ABSENT, |key| key.len() as u32),
            header_bytes: envelope.headers.packed().len() as u32,
            value_bytes: value_bytes as u32,
            input_partition: envelope.input_partition,
        });
        self.records += 1;
        Some(value_bytes)
    }

    /// Makes the output's last record a tombstone. Its value must be empty.
    pub fn make_last_null(&mut self, output: OutputId) {
        if let Some(entry) = self.outputs[output.0].last_mut().and_then(|block| block.entries.last_mut()) {
            entry.value_bytes = ABSENT;
        }
    }

    /// The records in the order of their lanes. A keyed record goes to its input partition modulo the topic's count;
    /// keyless ones share a partition, chosen by `turn`, since each partition adds to a transaction's latency.
    pub fn outgoing<'a>(&'a self, outputs: &'a Outputs, turn: usize) -> impl Iterator<Item = Outgoing<'a>> {
        self.outputs.iter().zip(outputs.iter()).flat_map(move |(blocks, (OutputId(topic), output))| {
            let partitions = output.partitions;
            blocks.iter().enumerate().flat_map(move |(index, block)| {
                let keyless_partition = ((turn + index / BLOCKS_PER_STRIPE) % partitions as usize) as i32;
                let mut rest = &block.bytes[..];
                block.entries.iter().map(move |entry| {
                    let mut part = |bytes| if bytes == ABSENT { None } else { rest.split_off(..bytes as usize) };
                    let (key, headers, value) =
                        (part(entry.key_bytes), part(entry.header_bytes), part(entry.value_bytes));
                    if key.is_some() || entry.header_bytes > 0 {
                        // Unlike values, keys and headers are read on this core, and the next record's begin here.
                        for distance in [0, 64] {
                            branches::prefetch_read_data::<u8, 0>(rest.as_ptr().wrapping_add(distance));
                        }
                    }
                    let partition = if key.is_some() { entry.input_partition % partitions } else { keyless_partition };
                    Outgoing {
                        topic,
                        partition,
                        key,
                        value,
                        headers: Headers::from_packed(headers.unwrap_or_default()),
                    }
                })
            })
        })
    }

    pub fn refused_by(&self, output: OutputId) -> Refused {
        let sizes = || {
            self.outputs.get(output.0).into_iter().flatten().flat_map(|block| &block.entries).map(|entry| entry.size())
        };
        Refused { output, largest_bytes: sizes().max().unwrap_or_default(), total_bytes: sizes().sum() }
    }
}
