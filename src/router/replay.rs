//! Writes records that the group has passed and that are in no lane, as the router would, but with no offsets.

use std::sync::Arc;

use anyhow::{Context, anyhow};

use super::batch::Batch;
use super::brokers::FIRST_INIT_TIMEOUT;
use super::outputs::Outputs;
use super::preflight::Topics;
use super::sorter::Sorter;
use crate::kafka::{Connection, CoordinatorWaker, Fetched, ProducerSettings, TransactionalProducer};
use crate::topology::Topology;

const BATCH_WEIGHT: usize = 4 << 20;

/// Holding one proves that any earlier replay has ended, and can write no more.
pub struct Replayer {
    producer: TransactionalProducer,
    sorter: Sorter,
    batch: Batch,
    transactions: usize,
}

impl Replayer {
    pub fn start(connection: &Connection, topology: Arc<Topology>, topics: &Topics) -> anyhow::Result<Self> {
        let outputs = Arc::new(Outputs::new(&topics.lanes, &topics.dead_letter));
        let settings = ProducerSettings {
            transactional_id: &format!("{}-logtriage-replay", topology.input.group),
            topics: outputs.iter().map(|(_, output)| output.topic.as_str()).collect(),
            batch_bytes: outputs.batch_bytes,
            // A second producer would lift the fence on another replay, so this one must take any record.
            record_bytes: outputs.iter().map(|(_, output)| output.record_bytes).max().unwrap_or_default(),
            init_timeout: FIRST_INIT_TIMEOUT,
            waker: CoordinatorWaker::default(),
        };
        let producer = TransactionalProducer::start(connection, settings).context("cannot start transactions")?;
        Ok(Self { producer, sorter: Sorter::new(topology, outputs), batch: Batch::default(), transactions: 0 })
    }

    /// `missing` has each record's index, with `None` for its lane record or else the number of a copy, in ascending order.
    pub fn write(
        &mut self,
        topic: &str,
        value: &Fetched<'_>,
        missing: &[(Option<u32>, Option<usize>)],
    ) -> anyhow::Result<()> {
        self.sorter.sort_missing(topic, value, missing, &mut self.batch);
        if self.batch.weight() < BATCH_WEIGHT { Ok(()) } else { self.commit() }
    }

    pub fn commit(&mut self) -> anyhow::Result<()> {
        if self.batch.weight() == 0 {
            return Ok(());
        }
        self.transactions += 1;
        let committed =
            self.producer.commit_records(self.batch.outgoing(&self.sorter.packer.outputs, self.transactions));
        self.batch.clear();
        self.sorter.storm.limiter.seal();
        self.sorter.storm.limiter.committed();
        let advice = "nothing is doubled, so run it again, unless another replay has taken over";
        committed.map_err(|failure| anyhow!("the replay has stopped: {failure}; {advice}"))
    }
}
