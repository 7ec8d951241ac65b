//! Splits a value that holds several log records. Everything that reads records gets them from here.

mod envelope;

use std::iter;

use super::json::{self, Scanner};
use super::otlp::{self, Flattened, Undecodable};
use super::payload::unframe;
use envelope::{Contents, Envelopes, Inherited};

pub use envelope::batch_paths;

/// The most that one value may become. An envelope that is repeated into each record can grow a thousandfold.
pub const MAX_BATCH_BYTES: usize = 256 << 20;
/// What a record counts for beside its text, which bounds their number too.
pub const RECORD_OVERHEAD_BYTES: usize = 320;
/// Larger batches are split twice, once to check them and once to hand them on, in place of being held in memory.
const BUFFER_BYTES: usize = 8 << 20;
/// A batch inside a batch is split too, as when CloudWatch's envelopes come back to back, down to this depth.
const MAX_DEPTH: usize = 3;

/// Why no record was handed on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsplit {
    #[error("it holds no batch of records")]
    NoBatch,
    #[error("its records come to more than {} MiB", MAX_BATCH_BYTES >> 20)]
    TooMany,
    #[error(transparent)]
    Undecodable(#[from] Box<Undecodable>),
}

/// Records, back to back.
#[derive(Debug, Default)]
pub struct Records {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Records {
    #[inline]
    pub fn push(&mut self, record: &[u8]) {
        self.bytes.extend_from_slice(record);
        self.ends.push(self.bytes.len());
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let mut start = 0;
        self.ends.iter().map(move |&end| &self.bytes[std::mem::replace(&mut start, end)..end])
    }

    pub fn byte_count(&self) -> usize {
        self.bytes.len()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }
}

/// Takes the next record, and tells whether it wants more.
type Emit<'e> = dyn FnMut(&[u8]) -> bool + 'e;

/// It reuses its buffers, so keep it for many values.
#[derive(Debug)]
pub struct Splitter {
    envelopes: Envelopes,
    flattened: Flattened,
    records: Records,
}

impl Splitter {
    /// `paths` are the topology's `batches`.
    pub fn new(paths: &[String]) -> Self {
        Self { envelopes: Envelopes::new(paths), flattened: Flattened::default(), records: Records::default() }
    }

    /// Hands on all of the value's records, or none. Each counts for `shared_bytes` more, such as its Kafka headers.
    pub fn split(&mut self, value: &[u8], shared_bytes: usize, mut visit: impl FnMut(&[u8])) -> Result<(), Unsplit> {
        if otlp::may_be_request(value) && !json::is_object(value) {
            match self.split_protobuf(value, shared_bytes, &mut visit) {
                Err(Unsplit::Undecodable(_) | Unsplit::NoBatch) => {}
                split => return split,
            }
        }
        let text = unframe(value).trim_ascii();
        all_or_none(&mut self.records, shared_bytes, visit, |emit| {
            Walk { envelopes: &self.envelopes, flattened: &mut self.flattened, emit, goes_on: true }.value(text)
        })
    }

    /// The same for what must be an OTLP request, so that the reason why it is not one is kept.
    pub fn split_protobuf(
        &mut self,
        request: &[u8],
        shared_bytes: usize,
        visit: impl FnMut(&[u8]),
    ) -> Result<(), Unsplit> {
        all_or_none(&mut self.records, shared_bytes, visit, |emit| {
            Ok(otlp::flatten(request, &mut self.flattened, emit)?)
        })
    }
}

fn all_or_none(
    records: &mut Records,
    shared_bytes: usize,
    mut visit: impl FnMut(&[u8]),
    mut walk: impl FnMut(&mut Emit<'_>) -> Result<(), Unsplit>,
) -> Result<(), Unsplit> {
    let mut total_bytes = 0;
    records.clear();
    walk(&mut |record| {
        total_bytes += record.len() + shared_bytes + RECORD_OVERHEAD_BYTES;
        if total_bytes <= BUFFER_BYTES {
            records.push(record);
        }
        total_bytes <= MAX_BATCH_BYTES
    })?;
    match total_bytes {
        0 => return Err(Unsplit::NoBatch),
        1..=BUFFER_BYTES => records.iter().for_each(visit),
        _ if total_bytes > MAX_BATCH_BYTES => return Err(Unsplit::TooMany),
        _ => walk(&mut |record| {
            visit(record);
            true
        })?,
    }
    Ok(())
}

/// One pass over a batch in JSON.
struct Walk<'w, 'e> {
    envelopes: &'w Envelopes,
    flattened: &'w mut Flattened,
    emit: &'w mut Emit<'e>,
    goes_on: bool,
}

impl Walk<'_, '_> {
    fn value(&mut self, text: &[u8]) -> Result<(), Unsplit> {
        let mut scanner = Scanner::new(text);
        let scanned = if text.starts_with(b"[") {
            scanner.elements(|scanner| self.envelopes.survey(scanner).map(|object| self.object(&object, 1)))
        } else {
            let first = self.envelopes.survey(&mut scanner).map_err(|_| Unsplit::NoBatch)?;
            if scanner.finish().is_ok() {
                self.open(&first, 1);
                return Ok(());
            }
            let envelopes = self.envelopes;
            let rest = iter::from_fn(|| scanner.peek().is_ok().then(|| envelopes.survey(&mut scanner)));
            iter::once(Ok(first)).chain(rest).try_for_each(|object| object.map(|object| self.object(&object, 1)))
        };
        scanned.and_then(|()| scanner.finish()).map_err(|_| Unsplit::NoBatch)
    }

    /// Hands on its records, or else the object itself.
    fn object(&mut self, object: &Contents<'_>, depth: usize) {
        if self.goes_on && !(depth < MAX_DEPTH && self.open(object, depth + 1)) {
            self.goes_on = (self.emit)(object.text);
        }
    }

    /// Hands on the records of an envelope, and tells whether it is one that has any.
    fn open(&mut self, envelope: &Contents<'_>, depth: usize) -> bool {
        if envelope.is_otlp() {
            return self.open_otlp(envelope);
        }
        let (mut inherited, mut buffer) = (None, Vec::new());
        for own in envelope.records() {
            if !self.goes_on {
                break;
            }
            let record = inherited.get_or_insert_with(|| Inherited::of(envelope)).write(own, &mut buffer);
            if let Ok(object) = self.envelopes.survey(&mut Scanner::new(record)) {
                self.object(&object, depth);
            }
        }
        inherited.is_some()
    }

    fn open_otlp(&mut self, envelope: &Contents<'_>) -> bool {
        let (mut request, mut buffer, mut has_records) = (Vec::new(), Vec::new(), false);
        let inherited = Inherited::of(envelope);
        // What converts also flattens, so no record is handed on before an error.
        let flattened = otlp::from_json(envelope.text, &mut request).and_then(|()| {
            otlp::flatten(&request, self.flattened, &mut |own| {
                has_records = true;
                self.goes_on = (self.emit)(inherited.write(own, &mut buffer));
                self.goes_on
            })
        });
        flattened.is_ok() && has_records
    }
}

#[cfg(test)]
mod tests;
