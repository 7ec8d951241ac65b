//! Checks the guarantee from outside: every input record that the group's offsets vouch for is in the output exactly once.

mod ledger;
mod record_set;

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use ledger::Expected;
pub use ledger::Ledger;
pub use record_set::{RecordSet, Run};

use crate::kafka::{Cluster, Committed, Connection, Partition, RangeReader};
use crate::record::trailer::{Source, Trailer};
use crate::record::{Record, Unroutable, dead_letter};
use crate::router::OffsetMetadata;
use crate::rules::{Classifier, Decision};
use crate::topology::Topology;

/// Longer than a crashed replica's transaction stays open.
const OFFSET_TIMEOUT: Duration = Duration::from_secs(60);

type Ranges = Vec<(Partition, Range<i64>)>;

pub struct Audit {
    cluster: Cluster,
    reader: RangeReader,
    topology: Arc<Topology>,
    progress: indicatif::ProgressBar,
}

impl Audit {
    pub fn new(
        connection: &Connection,
        topology: Arc<Topology>,
        progress: indicatif::ProgressBar,
    ) -> anyhow::Result<Self> {
        let group = &topology.input.group;
        Ok(Self {
            cluster: Cluster::reach(connection, group)?,
            reader: RangeReader::new(connection, group),
            topology,
            progress,
        })
    }

    /// One ledger for each input partition. The router may go on running meanwhile.
    pub fn run(&self) -> anyhow::Result<Vec<Ledger>> {
        let inputs = self.partitions(&self.topology.input.topics.iter().map(String::as_str).collect::<Vec<_>>())?;
        let committed = self.cluster.committed(&inputs, OFFSET_TIMEOUT)?;
        anyhow::ensure!(
            committed.iter().any(Option::is_some),
            "the group `{}` has no offsets, so there is nothing to audit",
            self.topology.input.group
        );
        // Ends are taken after the offsets, so that they cover every record that those offsets vouch for.
        let topics: Vec<_> = self.topology.output_topics().collect();
        let outputs = self.partitions(&topics)?;
        let ends = self.reader.uncommitted_ends(&outputs)?;
        let ranges: Ranges = self
            .cluster
            .earliest(&outputs)?
            .into_iter()
            .zip(ends)
            .zip(outputs)
            .map(|((first, end), partition)| (partition, first..end))
            .collect();

        let horizons = self.horizons(&topics, &ranges)?;
        let ledger = |(partition, committed): (Partition, Option<Committed>)| {
            let committed = committed.unwrap_or_default();
            let OffsetMetadata { from, ahead } = OffsetMetadata::read(&partition, &committed)?;
            Ok(Ledger::new(partition, from..committed.offset, ahead.iter().collect(), horizons.clone()))
        };
        let mut ledgers = inputs.into_iter().zip(committed).map(ledger).collect::<anyhow::Result<Vec<_>>>()?;
        ledgers.sort_by(|a, b| a.partition.cmp(&b.partition));
        self.read_outputs(&ranges, &mut ledgers)?;

        // Retention may have gone on while the lanes were read.
        let partitions: Vec<_> = ranges.iter().map(|(partition, _)| partition.clone()).collect();
        let firsts = self.cluster.earliest(&partitions)?;
        let moved = ranges.iter().zip(firsts).filter(|((_, range), first)| *first > range.start);
        for output in moved.filter_map(|((partition, _), _)| topics.iter().position(|topic| *topic == partition.topic))
        {
            ledgers.iter_mut().for_each(|ledger| ledger.distrust(output));
        }
        self.read_inputs(&topics, &mut ledgers)?;
        Ok(ledgers)
    }

    fn partitions(&self, topics: &[&str]) -> anyhow::Result<Vec<Partition>> {
        Ok(self
            .cluster
            .topics(topics)?
            .iter()
            .flat_map(|topic| Partition::all_of(&topic.name, topic.partitions))
            .collect())
    }

    /// For each output topic that has lost records to retention, the time after which it has kept everything.
    fn horizons(&self, topics: &[&str], ranges: &Ranges) -> anyhow::Result<Vec<Option<i64>>> {
        let trimmed: Ranges = ranges.iter().filter(|(_, range)| range.start > 0).cloned().collect();
        let mut first_kept_ms = vec![i64::MAX; trimmed.len()];
        self.reader.read(&trimmed, |index, message| {
            first_kept_ms[index] = message.timestamp_ms.unwrap_or(i64::MAX);
            ControlFlow::Break(())
        })?;
        let horizon = |topic: &&str| {
            trimmed
                .iter()
                .zip(&first_kept_ms)
                .filter(|((partition, _), _)| partition.topic == *topic)
                .map(|(_, &ms)| ms)
                .max()
        };
        Ok(topics.iter().map(horizon).collect())
    }

    fn read_outputs(&self, ranges: &Ranges, ledgers: &mut [Ledger]) -> anyhow::Result<()> {
        self.progress.set_message("reading the lanes");
        self.reader.read(ranges, |index, message| {
            self.progress.inc(1);
            let source = if ranges[index].0.topic == self.topology.dead_letter {
                dead_letter::stands_for(message.headers)
            } else {
                message.value.and_then(Trailer::read).map(|trailer| trailer.source)
            };
            if let Some(Source { topic, partition, offset, index }) = source
                && let Ok(found) = ledgers.binary_search_by(|ledger| {
                    (ledger.partition.topic.as_str(), ledger.partition.index).cmp(&(topic, partition))
                })
            {
                ledgers[found].found_in_output(offset, index, message.timestamp_ms.unwrap_or_default());
            }
            ControlFlow::Continue(())
        })
    }

    fn read_inputs(&self, topics: &[&str], ledgers: &mut [Ledger]) -> anyhow::Result<()> {
        let partitions: Vec<_> = ledgers.iter().map(|ledger| ledger.partition.clone()).collect();
        let firsts = self.cluster.earliest(&partitions)?;
        let (in_order, ahead): (Vec<_>, Vec<_>) =
            ledgers.iter_mut().zip(firsts).map(|(ledger, first)| ledger.input_starts_at(first)).unzip();
        self.progress.set_message("reading the input");
        // Read apart, since a whole backlog can lie between them.
        for ranges in [in_order, ahead] {
            self.check_inputs(&partitions.iter().cloned().zip(ranges).collect(), topics, ledgers)?;
        }
        Ok(())
    }

    fn check_inputs(&self, ranges: &Ranges, topics: &[&str], ledgers: &mut [Ledger]) -> anyhow::Result<()> {
        let (mut classifier, now) = (Classifier::new(Arc::clone(&self.topology)), Utc::now());
        self.reader.read(ranges, |index, message| {
            self.progress.inc(1);
            let (ledger, offset) = (&mut ledgers[index], message.offset);
            if !ledger.is_routed(offset) || ledger.found_whole(offset) {
                return ControlFlow::Continue(());
            }
            let value = Record { value: message.value, headers: message.headers, timestamp: None };
            let mut records = Vec::new();
            classifier.classify_keyed(&value, message.key.map_or(0, <[u8]>::len), now, |record| {
                records.push((record.index, self.expected(topics, &record.decision)));
            });
            let is_absent_batch = !ledger.has_part_of(offset) && records.iter().any(|(index, _)| index.is_some());
            let is_excused = is_absent_batch && may_have_been_dropped_whole(&mut classifier, &value, records[0].1, now);
            for (index, expected) in records {
                let is_doubtful = is_excused && matches!(expected, Expected::In(_));
                let expected = if is_doubtful { Expected::Unknown } else { expected };
                ledger.found_in_input(offset, index, message.timestamp_ms.unwrap_or_default(), expected);
            }
            ControlFlow::Continue(())
        })
    }

    fn expected(&self, topics: &[&str], decision: &Result<Decision<'_>, Unroutable>) -> Expected {
        let topic = decision.as_ref().map_or(Some(self.topology.dead_letter.as_str()), Decision::topic);
        topics.iter().position(|output| Some(*output) == topic).map_or(Expected::Dropped, Expected::In)
    }
}

/// Version 0.1.0 routed a batch as one record: by its first or most severe record, or else by its envelope.
fn may_have_been_dropped_whole(
    classifier: &mut Classifier,
    batch: &Record<'_>,
    first: Expected,
    now: DateTime<Utc>,
) -> bool {
    let drops = |decision: Result<Decision<'_>, _>| decision.is_ok_and(|decision| decision.topic().is_none());
    matches!(first, Expected::Dropped)
        || drops(classifier.classify(batch, now))
        || drops(classifier.classify_whole(batch, now))
}
