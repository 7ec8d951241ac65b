//! The one way from a record's bytes to its decision, shared by the router and the offline commands.

use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::clock::Clock;
use super::decision::{Decision, Facts};
use super::program::Program;
use super::rulings::{Ruling, Rulings};
use crate::record::splice::Splicer;
use crate::record::{FieldSource, Reader, ReadingPlan, Record, Unroutable, Wanted};
use crate::topology::{Field, Name, Topology};

/// Reads, scores and annotates records under one topology. It reuses its buffers, so keep it for many records.
#[derive(Debug)]
pub struct Classifier {
    topology: Arc<Topology>,
    program: Program,
    reader: Reader,
    splicer: Splicer,
    rulings: Rulings,
    /// Whether any annotation depends on the time, so that none can be kept for the next record.
    annotations_expire: bool,
    clock: Clock,
}

impl Classifier {
    /// Compiles the topology's rules.
    pub fn new(topology: impl Into<Arc<Topology>>) -> Self {
        let topology = topology.into();
        let reads_time = topology.annotates_age();
        Self::build(topology, reads_time)
    }

    /// Also reads each record's time where no annotation needs it.
    pub(crate) fn reading_time(topology: impl Into<Arc<Topology>>) -> Self {
        Self::build(topology.into(), true)
    }

    fn build(topology: Arc<Topology>, reads_time: bool) -> Self {
        let annotations = || topology.annotate.keys().map(String::as_str);
        let wanted = Wanted {
            severity_paths: &topology.severity.paths,
            fields: topology.fields.values().map(source_of).collect(),
            annotations: annotations().collect(),
            time: reads_time,
            ..topology.wanted_for_time()
        };
        let writes_now = topology.annotate.values().any(|name| *name == Name::Now);
        Self {
            program: Program::new(&topology),
            reader: Reader::new(ReadingPlan::new(&wanted)),
            splicer: Splicer::new(annotations()),
            rulings: Rulings::new(),
            annotations_expire: writes_now || topology.annotates_age(),
            clock: Clock::new(writes_now),
            topology,
        }
    }

    pub(crate) fn topology(&self) -> &Arc<Topology> {
        &self.topology
    }

    /// Decides the record's lane. `now` feeds only the annotations about age and time, never the lane.
    #[inline]
    pub fn classify<'a>(&'a mut self, record: &Record<'a>, now: DateTime<Utc>) -> Result<Decision<'a>, Unroutable> {
        let payload = self.reader.read(record)?;
        let reading = self.reader.reading();
        let Ruling { fields, verdict, annotations, .. } =
            self.rulings.of(&self.program, reading.severity(), &reading.offers);
        if self.annotations_expire {
            annotations.clear();
        }
        self.clock.set(now);
        let facts = Facts {
            topology: &self.topology,
            program: &self.program,
            reader: &self.reader,
            fields,
            verdict,
            clock: &self.clock,
            time: reading.time().or(record.timestamp),
        };
        Ok(Decision { facts, payload, annotations, splicer: &mut self.splicer })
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
            time: true,
            time_paths: &self.time.paths,
            zone: self.time.zone,
            ..Wanted::default()
        }
    }
}

fn source_of(field: &Field) -> FieldSource<'_> {
    field.header.as_deref().map_or(FieldSource::Paths(&field.paths), FieldSource::Header)
}
