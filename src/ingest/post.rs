//! Writes the records of one post to Kafka, in slices, so that a body of tiny records cannot multiply in memory.

use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::block_in_place;
use tracing::warn;

use super::oversize::{Oversize, Truncated};
use super::refusal::Refusal;
use crate::kafka::{Connection, Publisher, Receipt, TopicInfo};
use crate::metrics::IngestMetrics;
use crate::record::batch::{RECORD_OVERHEAD_BYTES, Records, Splitter};
use crate::rules::CurrentRules;
use crate::topology::Topology;

const SLICE_BYTES: usize = 4 << 20;
/// What librdkafka may hold for all posts together.
const IN_FLIGHT_BYTES: usize = 64 << 20;
/// A post of up to this size is never refused for others' sake: the number of connections bounds these.
const SMALL_BYTES: usize = 16 << 10;
/// Splitting a larger body takes long enough to hold up other requests on its thread.
const INLINE_BODY_BYTES: usize = 256 << 10;
const SPARE_SPLITTERS: usize = 8;

#[derive(Default, Serialize)]
pub struct Reply {
    pub accepted: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub truncated: Vec<Truncated>,
}

pub struct Store {
    input: Publisher,
    oversize: Oversize,
    in_flight: Arc<Semaphore>,
    rules: CurrentRules,
    /// Each with the rules that it was made for.
    splitters: Mutex<Vec<(Arc<Topology>, Splitter)>>,
    metrics: IngestMetrics,
}

impl Store {
    pub fn new(
        connection: &Connection,
        input: &TopicInfo,
        dead_letter: &TopicInfo,
        rules: CurrentRules,
        metrics: IngestMetrics,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            input: Publisher::new(connection, input)?,
            oversize: Oversize::new(connection, dead_letter, metrics.clone())?,
            in_flight: Arc::new(Semaphore::new(IN_FLIGHT_BYTES)),
            splitters: Mutex::default(),
            rules,
            metrics,
        })
    }

    /// Returns once Kafka has every record that `split` adds.
    pub async fn post(
        &self,
        body_bytes: usize,
        split: impl FnOnce(&mut Splitter, &mut dyn FnMut(&[u8])) -> Result<(), Refusal>,
    ) -> Result<Reply, Refusal> {
        let topology = self.rules.get();
        let mut splitter = self.splitter(&topology);
        let (mut reply, mut slice, mut stored) = (Reply::default(), Records::default(), Ok(()));
        let mut add = |record: &[u8]| {
            if weight(&slice) >= SLICE_BYTES && stored.is_ok() {
                stored = block_in_place(|| Handle::current().block_on(self.write(&slice, &topology, &mut reply)));
                slice.clear();
            }
            if stored.is_ok() {
                slice.push(record);
            }
        };
        let split = || split(&mut splitter, &mut add);
        if body_bytes > INLINE_BODY_BYTES { block_in_place(split) } else { split() }?;
        self.keep(&topology, splitter);
        stored?;
        self.write(&slice, &topology, &mut reply).await?;
        self.metrics.bytes.inc_by(body_bytes as u64);
        Ok(reply)
    }

    fn splitter(&self, topology: &Arc<Topology>) -> Splitter {
        let spare = self.splitters.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let current = spare.filter(|(made_for, _)| Arc::ptr_eq(made_for, topology));
        current.map_or_else(|| Splitter::new(&topology.batches), |(_, splitter)| splitter)
    }

    fn keep(&self, topology: &Arc<Topology>, splitter: Splitter) {
        let mut spares = self.splitters.lock().unwrap_or_else(PoisonError::into_inner);
        if spares.len() < SPARE_SPLITTERS {
            spares.push((Arc::clone(topology), splitter));
        }
    }

    async fn write(&self, slice: &Records, topology: &Arc<Topology>, reply: &mut Reply) -> Result<(), Refusal> {
        // librdkafka's copies outlive a client that hangs up, so they hold the room.
        let (receipt, stored) = Receipt::new(self.room(weight(slice), reply).await?);
        let (max_record_bytes, mut too_large) = (self.input.max_record_bytes(), Vec::new());
        for (record, index) in slice.iter().zip(reply.accepted..) {
            if record.len() <= max_record_bytes {
                self.input.send(record, &[], &receipt);
            } else {
                too_large.push((index, record));
            }
        }
        drop(receipt);
        let written = async {
            stored.await.inspect_err(|cause| self.input.recover(cause))?;
            for (index, record) in too_large {
                reply.truncated.push(self.oversize.store(index, record, topology, &self.input).await?);
            }
            Ok(())
        };
        written.await.map_err(Refusal::Kafka).inspect_err(|refusal| warn!("a post is refused: {refusal}"))?;
        reply.accepted += slice.iter().len();
        self.metrics.records.inc_by(slice.iter().len() as u64);
        Ok(())
    }

    async fn room(&self, bytes: usize, reply: &Reply) -> Result<Option<OwnedSemaphorePermit>, Refusal> {
        let (free, wanted) = (Arc::clone(&self.in_flight), bytes.min(IN_FLIGHT_BYTES) as u32);
        match reply.accepted {
            _ if bytes <= SMALL_BYTES => Ok(None),
            0 => free.try_acquire_many_owned(wanted).map(Some).map_err(|_| Refusal::Busy),
            // Once a slice is stored, a refusal would have the client send it again.
            _ => Ok(free.acquire_many_owned(wanted).await.ok()),
        }
    }
}

fn weight(slice: &Records) -> usize {
    slice.byte_count() + slice.iter().len() * RECORD_OVERHEAD_BYTES
}
