//! Remembers what the rules made of recent records. Logs repeat themselves, so most records need no rule run.

use std::hash::BuildHasher;
use std::mem;

use foldhash::fast::FixedState;

use super::index::Scratch;
use super::program::{Program, Verdict};
use crate::record::{Annotations, FieldValues, Offers, Severity};

const SLOTS: usize = 1024;
/// Larger offers seldom repeat, and would make every slot grow.
const MAX_OFFERS_BYTES: usize = 1024;

/// All that follows from a record's severity and the values at its fields' paths.
#[derive(Debug, Default)]
pub struct Ruling {
    /// What it follows from. `None` matches nothing.
    severity: Option<Severity>,
    offers: Offers,
    pub fields: FieldValues,
    pub verdict: Verdict,
    /// Empty until they are first written.
    pub annotations: Annotations,
}

#[derive(Debug)]
pub struct Rulings {
    /// A ruling has one place, and pushes out whichever was there.
    slots: Vec<Ruling>,
    /// The last hash at each place. A ruling gets its slot only when it is needed again, since filling one is slow.
    hashes: Vec<u64>,
    unremembered: Ruling,
    scratch: Scratch,
}

impl Rulings {
    pub fn new() -> Self {
        Self {
            slots: std::iter::repeat_with(Ruling::default).take(SLOTS).collect(),
            hashes: vec![0; SLOTS],
            unremembered: Ruling::default(),
            scratch: Scratch::default(),
        }
    }

    /// `program` must always be the same.
    #[inline]
    pub fn of(&mut self, program: &Program, severity: Severity, offers: &Offers) -> &mut Ruling {
        let Some(place) = self.place_of_repeat(severity, offers) else {
            self.unremembered.work_out(program, severity, offers, &mut self.scratch);
            return &mut self.unremembered;
        };
        let ruling = &mut self.slots[place];
        if ruling.severity != Some(severity) || ruling.offers != *offers {
            ruling.severity = Some(severity);
            ruling.offers.copy_from(offers);
            ruling.work_out(program, severity, offers, &mut self.scratch);
        }
        ruling
    }

    #[inline]
    fn place_of_repeat(&mut self, severity: Severity, offers: &Offers) -> Option<usize> {
        if offers.size() > MAX_OFFERS_BYTES {
            return None;
        }
        let hash = FixedState::with_seed(severity as u64).hash_one(offers.text());
        let place = hash as usize % SLOTS;
        (mem::replace(&mut self.hashes[place], hash) == hash).then_some(place)
    }
}

impl Ruling {
    fn work_out(&mut self, program: &Program, severity: Severity, offers: &Offers, scratch: &mut Scratch) {
        self.fields.settle(offers, program.field_count);
        program.run(severity, &self.fields, &mut self.verdict, scratch);
        self.annotations.clear();
    }
}
