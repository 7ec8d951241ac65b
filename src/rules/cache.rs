//! Remembers what the rules made of recent records. Logs repeat themselves, so most records need no rule run.

use std::hash::BuildHasher;
use std::mem;

use foldhash::fast::FixedState;

use super::index::Scratch;
use super::program::{Program, Scoring};
use crate::record::{Annotations, FieldValues, RawFields, Severity};

const SLOTS: usize = 1024;
/// Larger values seldom repeat, and would make every slot grow.
const MAX_KEY_BYTES: usize = 1024;

/// All that follows from a record's severity and the values at its fields' paths.
#[derive(Debug, Default)]
pub struct CacheEntry {
    /// What it follows from. `None` matches nothing.
    severity: Option<Severity>,
    raw_fields: RawFields,
    pub fields: FieldValues,
    pub scoring: Scoring,
    /// Empty until they are first written.
    pub annotations: Annotations,
}

#[derive(Debug)]
pub struct ScoringCache {
    /// An entry has one place, and pushes out whichever was there.
    slots: Vec<CacheEntry>,
    /// The last hash at each place. An entry gets its slot only when it is needed again, since filling one is slow.
    hashes: Vec<u64>,
    uncached: CacheEntry,
    scratch: Scratch,
}

impl ScoringCache {
    pub fn new() -> Self {
        Self {
            slots: std::iter::repeat_with(CacheEntry::default).take(SLOTS).collect(),
            hashes: vec![0; SLOTS],
            uncached: CacheEntry::default(),
            scratch: Scratch::default(),
        }
    }

    /// `program` must always be the same.
    #[inline]
    pub fn get_or_score(&mut self, program: &Program, severity: Severity, raw_fields: &RawFields) -> &mut CacheEntry {
        let Some(place) = self.place_of_repeat(severity, raw_fields) else {
            self.uncached.work_out(program, severity, raw_fields, &mut self.scratch);
            return &mut self.uncached;
        };
        let entry = &mut self.slots[place];
        if entry.severity != Some(severity) || entry.raw_fields != *raw_fields {
            entry.severity = Some(severity);
            entry.raw_fields.copy_from(raw_fields);
            entry.work_out(program, severity, raw_fields, &mut self.scratch);
        }
        entry
    }

    #[inline]
    fn place_of_repeat(&mut self, severity: Severity, raw_fields: &RawFields) -> Option<usize> {
        if raw_fields.size() > MAX_KEY_BYTES {
            return None;
        }
        let hash = FixedState::with_seed(severity as u64).hash_one(raw_fields.text());
        let place = hash as usize % SLOTS;
        (mem::replace(&mut self.hashes[place], hash) == hash).then_some(place)
    }
}

impl CacheEntry {
    fn work_out(&mut self, program: &Program, severity: Severity, raw_fields: &RawFields, scratch: &mut Scratch) {
        self.fields.resolve(raw_fields, program.field_count);
        program.run(severity, &self.fields, &mut self.scoring, scratch);
        self.annotations.clear();
    }
}
