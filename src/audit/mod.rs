//! Checks the guarantee from outside: every input record that the group's offsets vouch for is in the output exactly once.

mod ledger;
mod outputs;
mod record_set;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use ledger::Expected;
pub use ledger::Ledger;
use outputs::{AuditedTopics, Role};
pub use record_set::{RecordSet, Run};

use crate::kafka::{Cluster, Committed, Connection, Fetched, Partition, RangeReader, Ranges, Window};
use crate::record::trailer::{Source, Trailer};
use crate::record::{Record, Unroutable, dead_letter};
use crate::router::OffsetMetadata;
use crate::rules::{Classifier, Decision, StormControl};
use crate::topology::Topology;

/// Longer than a crashed replica's transaction stays open.
const OFFSET_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To find what has gone wrong. A dead letter counts as present.
    Audit,
    /// To find what can safely be written: what is certain to be in no lane.
    Replay,
}

/// A record that should be somewhere, and is not.
#[derive(Clone, Copy)]
pub struct Missing {
    /// In its batch.
    pub index: Option<u32>,
    /// `None` is its lane.
    pub copy: Option<usize>,
    pub lane: usize,
}

/// The ledgers of one input partition: that of the lanes, and one for each copy.
pub struct Account {
    pub lanes: Ledger,
    pub copies: Vec<Ledger>,
}

pub struct Findings {
    pub accounts: Vec<Account>,
    /// Of the lanes' topics that have lost records to retention, the one that reaches back least far.
    pub shortest_lane: Option<String>,
}

/// Takes an input value with its topic, and what is missing of it, by index and with a record's lane before its copies.
pub type OnMissing<'a> = dyn FnMut(&str, &Fetched<'_>, &[Missing]) -> anyhow::Result<()> + 'a;

pub struct Audit<'a> {
    pub connection: &'a Connection,
    pub topology: &'a Arc<Topology>,
    pub purpose: Purpose,
    pub window: Window,
    /// Lanes that the topology no longer has.
    pub also: &'a [String],
    /// The operator's word that the outputs have lost nothing that was routed since this time.
    pub whole_since_ms: Option<i64>,
    pub progress: indicatif::ProgressBar,
}

impl Audit<'_> {
    /// The router may go on running meanwhile.
    pub fn run(&self, on_missing: &mut OnMissing<'_>) -> anyhow::Result<Findings> {
        let group = &self.topology.input.group;
        let (cluster, reader) = (Cluster::reach(self.connection, group)?, RangeReader::new(self.connection, group));
        let mut inputs = cluster.partitions(self.topology.input.topics.iter().map(String::as_str))?;
        inputs.sort();
        let committed = cluster.committed(&inputs, OFFSET_TIMEOUT)?;
        anyhow::ensure!(
            committed.iter().any(Option::is_some),
            "the group `{group}` has no offsets, so it has routed nothing"
        );
        // Ends are taken after the offsets, so that they cover every record that those offsets vouch for.
        let outputs = AuditedTopics::find(&cluster, &reader, self.topology, self.also)?;
        let mut horizons = outputs.horizons(&reader)?;
        horizons
            .iter_mut()
            .flatten()
            .for_each(|horizon| *horizon = self.whole_since_ms.unwrap_or(i64::MAX).min(*horizon));
        let starts = self.window.since_ms.map(|since| cluster.offsets_at(&inputs, since)).transpose()?;
        let starts = starts.unwrap_or_else(|| vec![0; inputs.len()]);
        let open = |((partition, committed), start): ((&Partition, Option<Committed>), i64)| {
            self.open_account(partition, &committed.unwrap_or_default(), start, &outputs, &horizons)
        };
        let mut accounts = inputs.iter().zip(committed).zip(starts).map(open).collect::<anyhow::Result<Vec<_>>>()?;

        self.read_outputs(&reader, &outputs, &mut accounts)?;
        for output in outputs.trimmed_since(&cluster)? {
            accounts.iter_mut().flat_map(Account::ledgers).for_each(|ledger| ledger.distrust(output));
        }
        let firsts = cluster.earliest(&inputs)?;
        let (in_order, ahead): (Vec<_>, Vec<_>) =
            accounts.iter_mut().zip(firsts).map(|(account, first)| account.lanes.input_starts_at(first)).unzip();
        // Read apart, since a whole backlog can lie between them.
        for spans in [in_order, ahead] {
            self.read_inputs(
                &reader,
                &inputs.iter().cloned().zip(spans).collect(),
                &outputs,
                &mut accounts,
                on_missing,
            )?;
        }
        self.progress.finish_and_clear();
        let shortest = horizons[..outputs.lanes()]
            .iter()
            .zip(&outputs.topics)
            .filter_map(|(ms, (topic, _))| Some((*ms.as_ref()?, *topic)))
            .max();
        Ok(Findings { accounts, shortest_lane: shortest.map(|(_, topic)| topic.to_owned()) })
    }

    fn open_account(
        &self,
        partition: &Partition,
        committed: &Committed,
        start: i64,
        outputs: &AuditedTopics<'_>,
        horizons: &[Option<i64>],
    ) -> anyhow::Result<Account> {
        let OffsetMetadata { from, ahead } = OffsetMetadata::read(partition, committed)?;
        // A copy may be younger than the group, so an audit asks it only for what follows the first record that it has.
        let horizon = |(&(_, role), &horizon): (&(&str, Role), &Option<i64>)| match (role, self.purpose) {
            (Role::Copy(_), Purpose::Audit) => horizon.or(Some(i64::MIN)),
            _ => horizon,
        };
        let ledger = || {
            let ahead = ahead.iter().filter(|&offset| offset >= start).collect();
            let horizons = outputs.topics.iter().zip(horizons).map(horizon).collect();
            Ledger::new(partition.clone(), from.max(start)..committed.offset, ahead, horizons)
        };
        Ok(Account { lanes: ledger(), copies: self.topology.copies.iter().map(|_| ledger()).collect() })
    }

    /// Reads them whole, whatever the window: a producer's clock says nothing of when its record was routed.
    fn read_outputs(
        &self,
        reader: &RangeReader,
        outputs: &AuditedTopics<'_>,
        accounts: &mut [Account],
    ) -> anyhow::Result<()> {
        self.begin("reading the lanes", &outputs.ranges);
        let roles: Vec<_> =
            outputs.ranges.iter().map(|(it, _)| outputs.topics[outputs.position(&it.topic)].1).collect();
        reader.read(&outputs.ranges, |range, message| {
            self.progress.inc(1);
            let source = match roles[range] {
                Role::DeadLetters => dead_letter::stands_for(message.headers),
                Role::Lane | Role::Copy(_) => message.value.and_then(Trailer::read).map(|trailer| trailer.source),
            };
            if let Some(Source { topic, partition, offset, index }) = source
                && let Ok(found) = accounts.binary_search_by(|Account { lanes, .. }| {
                    (lanes.partition.topic.as_str(), lanes.partition.index).cmp(&(topic, partition))
                })
            {
                let (account, routed_ms) = (&mut accounts[found], message.timestamp_ms.unwrap_or_default());
                match roles[range] {
                    Role::Lane => account.lanes.found_in_output(offset, index, routed_ms),
                    Role::Copy(copy) => account.copies[copy].found_in_output(offset, index, routed_ms),
                    Role::DeadLetters if self.purpose == Purpose::Replay => {}
                    Role::DeadLetters => account.lanes.found_dead_letter(offset, index, routed_ms),
                }
            }
            ControlFlow::Continue(())
        })
    }

    fn begin(&self, work: &'static str, ranges: &Ranges) {
        self.progress.reset();
        self.progress.set_message(work);
        self.progress.set_length(ranges.iter().map(|(_, range)| (range.end - range.start).max(0) as u64).sum());
    }

    fn read_inputs(
        &self,
        reader: &RangeReader,
        ranges: &Ranges,
        outputs: &AuditedTopics<'_>,
        accounts: &mut [Account],
        on_missing: &mut OnMissing<'_>,
    ) -> anyhow::Result<()> {
        self.begin("reading the input", ranges);
        let (mut classifier, mut storm) = (Classifier::new(Arc::clone(self.topology)), StormControl::default());
        reader.try_read(ranges, |range, message| {
            self.progress.inc(1);
            let account = &mut accounts[range];
            if !account.lanes.is_routed(message.offset) || !self.window.contains(message.timestamp_ms) {
                return Ok(());
            }
            let missing = self.check_value(message, account, outputs, &mut classifier, &mut storm);
            if missing.is_empty() { Ok(()) } else { on_missing(&ranges[range].0.topic, message, &missing) }
        })
    }

    fn check_value(
        &self,
        message: &Fetched<'_>,
        Account { lanes, copies }: &mut Account,
        outputs: &AuditedTopics<'_>,
        classifier: &mut Classifier,
        storm: &mut StormControl,
    ) -> Vec<Missing> {
        let (offset, arrived_ms, now) = (message.offset, message.timestamp_ms.unwrap_or_default(), Utc::now());
        let is_whole = lanes.found_whole(offset);
        let whole_copies: Vec<_> = copies.iter_mut().map(|copy| copy.found_whole(offset)).collect();
        if is_whole && !whole_copies.contains(&false) {
            return Vec::new();
        }
        let value = message.record();
        let mut records = Vec::new();
        classifier.classify_keyed(&value, message.key.map_or(0, <[u8]>::len), now, |record| {
            let source =
                Source { topic: &lanes.partition.topic, partition: message.partition, offset, index: record.index };
            let decision = record.decision.as_ref().ok();
            let is_kept = decision.is_none_or(|decision| storm.keeps(decision, source));
            let expected = if is_kept { self.expected(outputs, &record.decision) } else { Expected::Dropped };
            records.push((record.index, expected, decision.map(|it| (it.facts.lane, it.copies()))));
        });
        let is_absent_batch = !lanes.has_part_of(offset) && records.iter().any(|(index, ..)| index.is_some());
        let is_excused = self.purpose == Purpose::Audit
            && is_absent_batch
            && may_have_been_dropped_whole(classifier, &value, &records[0].1, now);
        let mut missing = Vec::new();
        for (index, expected, placement) in records {
            let expected = if is_excused && matches!(expected, Expected::In(_)) { Expected::Unknown } else { expected };
            let is_missing = !is_whole && lanes.found_in_input(offset, index, arrived_ms, expected);
            let Some((lane, own_copies)) = placement else { continue };
            missing.extend(is_missing.then_some(Missing { index, copy: None, lane }));
            for copy in own_copies.filter(|&copy| !whole_copies[copy]) {
                let output = outputs.position(&self.topology.copies[copy].topic);
                let is_missing =
                    copies[copy].found_in_input(offset, index, arrived_ms, Expected::In(output..output + 1));
                missing.extend(is_missing.then_some(Missing { index, copy: Some(copy), lane }));
            }
        }
        missing
    }

    fn expected(&self, outputs: &AuditedTopics<'_>, decision: &Result<Decision<'_>, Unroutable>) -> Expected {
        let topic = decision.as_ref().map_or(Some(self.topology.dead_letter.as_str()), Decision::topic);
        let Some(output) = topic.map(|topic| outputs.position(topic)) else { return Expected::Dropped };
        match (decision, self.purpose) {
            (Err(_), Purpose::Replay) => Expected::Dropped,
            // Earlier rules may have put it in any lane.
            (Ok(_), Purpose::Replay) => Expected::In(0..outputs.lanes()),
            (Ok(it), _) if self.topology.lanes[it.facts.lane].limit.is_some() => Expected::In(output..outputs.lanes()),
            _ => Expected::In(output..output + 1),
        }
    }
}

impl Account {
    fn ledgers(&mut self) -> impl Iterator<Item = &mut Ledger> {
        [&mut self.lanes].into_iter().chain(&mut self.copies)
    }
}

/// Version 0.1.0 routed a batch as one record: by its first or most severe record, or else by its envelope.
fn may_have_been_dropped_whole(
    classifier: &mut Classifier,
    batch: &Record<'_>,
    first: &Expected,
    now: DateTime<Utc>,
) -> bool {
    let drops = |decision: Result<Decision<'_>, _>| decision.is_ok_and(|decision| decision.topic().is_none());
    matches!(first, Expected::Dropped)
        || drops(classifier.classify(batch, now))
        || drops(classifier.classify_whole(batch, now))
}
