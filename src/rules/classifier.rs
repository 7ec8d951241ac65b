//! The one way from a record's bytes to its decision, shared by the router and the offline commands.

use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::cache::{CacheEntry, ScoringCache};
use super::clock::Clock;
use super::decision::{Decision, Facts};
use super::program::Program;
use crate::record::batch::{Splitter, Unsplit};
use crate::record::splice::Splicer;
use crate::record::{Annotations, Payload, Reader, Record, Unroutable, Wanted, otlp};
use crate::topology::{Name, Topology};

/// Reads, scores and annotates records under one topology. It reuses its buffers, so keep it for many records.
#[derive(Debug)]
pub struct Classifier {
    splitter: Splitter,
    scorer: Scorer,
    /// The record of a batch that [`Self::classify`] has picked.
    picked: Vec<u8>,
}

/// One log record of a value.
#[derive(Debug)]
pub struct Classified<'a> {
    /// Its place in its batch, from 0. `None` if the value is no batch.
    pub index: Option<u32>,
    /// The record by itself, with what its batch's envelope said about it.
    pub record: Record<'a>,
    /// Its lane, or why it has none.
    pub decision: Result<Decision<'a>, Unroutable>,
}

/// Decides on one record, which it never takes for a batch.
#[derive(Debug)]
struct Scorer {
    topology: Arc<Topology>,
    program: Program,
    reader: Reader,
    splicer: Splicer,
    cache: ScoringCache,
    /// Whether any annotation depends on the time, so that none can be kept for the next record.
    annotations_expire: bool,
    /// For a record that is written in another way than its cached scoring says.
    spare_annotations: Annotations,
    clock: Clock,
}

impl Classifier {
    /// Compiles the topology's rules.
    pub fn new(topology: impl Into<Arc<Topology>>) -> Self {
        let topology = topology.into();
        let reads_time = topology.annotates_age();
        Self::build(topology, reads_time, Vec::new())
    }

    /// Also reads each record's time where no annotation needs it.
    pub(crate) fn reading_time(topology: impl Into<Arc<Topology>>) -> Self {
        Self::build(topology.into(), true, Vec::new())
    }

    /// Sets aside the fields that no rule or annotation reads. Those serve samples and limits, and a trace's id differs
    /// in every record, so with it no scoring could be cached.
    pub(crate) fn for_routing(topology: Arc<Topology>) -> Self {
        let clauses = topology.conditions().flat_map(|condition| condition.alternatives.iter().flatten());
        let read: Vec<_> = clauses.map(|clause| clause.name).chain(topology.annotate.values().copied()).collect();
        let asides = (0..topology.fields.len()).filter(|&field| !read.contains(&Name::Field(field))).collect();
        Self::build(Arc::clone(&topology), topology.annotates_age(), asides)
    }

    fn build(topology: Arc<Topology>, reads_time: bool, asides: Vec<usize>) -> Self {
        let annotations = || topology.annotations().map(|(label, _)| label);
        let wanted = Wanted {
            severity_paths: &topology.severity.paths,
            fields: topology.fields.iter().map(|(name, field)| (name.as_str(), field.source())).collect(),
            asides,
            annotations: annotations().collect(),
            batches: &topology.batches,
            time: reads_time,
            ..topology.wanted_for_time()
        };
        let writes_now = topology.annotate.values().any(|name| *name == Name::Now);
        let splitter = Splitter::new(&topology.batches);
        let scorer = Scorer {
            program: Program::new(&topology),
            reader: Reader::new(&wanted),
            splicer: Splicer::new(annotations()),
            cache: ScoringCache::new(),
            annotations_expire: writes_now || topology.annotates_age(),
            spare_annotations: Annotations::default(),
            clock: Clock::new(writes_now),
            topology,
        };
        Self { splitter, scorer, picked: Vec::new() }
    }

    pub(crate) fn topology(&self) -> &Arc<Topology> {
        &self.scorer.topology
    }

    /// Decides the lane of each log record in the value, as the router does: there is one, unless it is a batch.
    /// `now` feeds only the annotations about age and time, never the lane.
    pub fn classify_each(&mut self, value: &Record<'_>, now: DateTime<Utc>, visit: impl FnMut(Classified<'_>)) {
        self.classify_keyed(value, 0, now, visit);
    }

    /// Each record gets the value's key and headers, so they count towards the limit on a batch.
    #[inline]
    pub(crate) fn classify_keyed(
        &mut self,
        value: &Record<'_>,
        key_bytes: usize,
        now: DateTime<Utc>,
        mut visit: impl FnMut(Classified<'_>),
    ) {
        let payload = match self.scorer.read_unless_batch(value) {
            Some(payload) => payload,
            None => match self.classify_batch(value, key_bytes, now, &mut visit) {
                Ok(()) => return,
                Err(Unsplit::TooMany) => Err(Unroutable::TooMany),
                Err(Unsplit::NoBatch | Unsplit::Undecodable(_)) => self.scorer.reader.read(value),
            },
        };
        visit(Classified {
            index: None,
            record: *value,
            decision: payload.map(|it| self.scorer.decide(it, value, now)),
        });
    }

    #[inline(never)]
    fn classify_batch(
        &mut self,
        value: &Record<'_>,
        key_bytes: usize,
        now: DateTime<Utc>,
        visit: &mut dyn FnMut(Classified<'_>),
    ) -> Result<(), Unsplit> {
        let mut indices = 0..;
        self.splitter.split(value.value.unwrap_or_default(), key_bytes + value.headers.packed().len(), |record| {
            let record = Record { value: Some(record), ..*value };
            visit(Classified { index: indices.next(), record, decision: self.scorer.classify(&record, now) });
        })
    }

    /// Decides the lane of one log record. Of a batch, that is the first of its most severe ones.
    #[inline]
    pub fn classify<'a>(&'a mut self, value: &Record<'a>, now: DateTime<Utc>) -> Result<Decision<'a>, Unroutable> {
        if let Some(payload) = self.scorer.read_unless_batch(value) {
            return Ok(self.scorer.decide(payload?, value, now));
        }
        let (mut picked, mut most_severe) = (std::mem::take(&mut self.picked), None);
        let split = self.classify_batch(value, 0, now, &mut |Classified { record, decision, .. }| {
            let severity = decision.ok().map(|decision| decision.facts.reader.reading().severity());
            if severity > most_severe {
                most_severe = severity;
                record.value.unwrap_or_default().clone_into(&mut picked);
            }
        });
        self.picked = picked;
        match split {
            Ok(()) => self.scorer.classify(&Record { value: Some(&self.picked), ..*value }, now),
            Err(Unsplit::TooMany) => Err(Unroutable::TooMany),
            Err(Unsplit::NoBatch | Unsplit::Undecodable(_)) => self.scorer.classify(value, now),
        }
    }

    /// Decides on the value as one record, even if it is a batch.
    pub(crate) fn classify_whole<'a>(
        &'a mut self,
        value: &Record<'a>,
        now: DateTime<Utc>,
    ) -> Result<Decision<'a>, Unroutable> {
        self.scorer.classify(value, now)
    }
}

impl Scorer {
    /// The one pass that a plain record needs also shows whether it may be a batch, and then gives `None`.
    #[inline]
    fn read_unless_batch<'a>(&mut self, value: &Record<'a>) -> Option<Result<Payload<'a>, Unroutable>> {
        if otlp::may_be_request(value.value.unwrap_or_default()) {
            return None;
        }
        let payload = self.reader.read(value);
        (!self.reader.reading().may_be_batch).then_some(payload)
    }

    #[inline]
    fn classify<'a>(&'a mut self, record: &Record<'a>, now: DateTime<Utc>) -> Result<Decision<'a>, Unroutable> {
        let payload = self.reader.read(record)?;
        Ok(self.decide(payload, record, now))
    }

    /// For the record that was read last.
    #[inline]
    fn decide<'a>(&'a mut self, payload: Payload<'a>, record: &Record<'_>, now: DateTime<Utc>) -> Decision<'a> {
        let reading = self.reader.reading();
        let CacheEntry { fields, scoring, annotations, .. } =
            self.cache.get_or_score(&self.program, reading.severity(), &reading.raw_fields);
        if self.annotations_expire {
            annotations.clear();
        }
        self.clock.set(now);
        let facts = Facts {
            topology: &self.topology,
            program: &self.program,
            reader: &self.reader,
            fields,
            lane: scoring.lane,
            is_copy: false,
            scoring,
            clock: &self.clock,
            time: reading.time().or(record.timestamp),
        };
        Decision {
            facts,
            payload,
            annotations,
            spare_annotations: Some(&mut self.spare_annotations),
            splicer: &mut self.splicer,
        }
    }
}

impl Topology {
    pub(crate) fn annotates_age(&self) -> bool {
        self.annotate.values().any(|name| name.needs_age())
    }

    /// What it takes to read a record's time, and nothing more.
    pub(crate) fn wanted_for_time(&self) -> Wanted<'_> {
        Wanted {
            wrappers: &self.wrappers,
            patterns: self.text.patterns.iter().map(|pattern| &pattern.0).collect(),
            time: true,
            time_paths: &self.time.paths,
            zone: self.time.zone,
            ..Wanted::default()
        }
    }
}
