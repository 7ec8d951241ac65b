//! What was found in one record.

use std::ops::Range;

use chrono::{DateTime, TimeDelta, Utc};
use chrono_tz::Tz;

use super::fields::{FieldPath, Notation, RawFields};
use super::level::{self, Choice, Evidence, Place, Rank};
use super::plan::MemberId;
use super::severity::Severity;
use super::{json, time};

/// Past this many pieces, evidence is kept only if it is of a new kind.
const MAX_REPEATED_EVIDENCE: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct FoundTime {
    pub time: DateTime<Utc>,
    pub nanos: i64,
    pub depth: usize,
    pub rank: usize,
}

/// A top-level member that an annotation may have to replace.
#[derive(Clone, Debug)]
pub struct MemberSpan {
    pub id: MemberId,
    pub key_start: usize,
    pub value: Range<usize>,
}

#[derive(Debug, Default)]
pub struct Reading {
    pub raw_fields: RawFields,
    /// Those of the fields that were set aside.
    pub asides: RawFields,
    /// If not, it is certain to be one record, unless it is protobuf.
    pub may_be_batch: bool,
    pub(super) evidence: Vec<Evidence>,
    pub(super) time: Option<FoundTime>,
    pub(super) members: Vec<MemberSpan>,
}

impl Reading {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.raw_fields.clear();
        self.asides.clear();
        self.evidence.clear();
        self.members.clear();
        (self.may_be_batch, self.time) = (false, None);
    }

    #[inline]
    pub(super) fn add_field(&mut self, path: FieldPath, depth: usize, text: &[u8], notation: Notation) {
        if path.is_aside { &mut self.asides } else { &mut self.raw_fields }.push(path, depth, text, notation);
    }

    #[inline]
    pub(super) fn add(&mut self, piece: Evidence) {
        let is_alike =
            |other: &Evidence| (other.severity, other.rank, other.place) == (piece.severity, piece.rank, piece.place);
        if piece.severity != Severity::Unknown
            && (self.evidence.len() < MAX_REPEATED_EVIDENCE || !self.evidence.iter().any(is_alike))
        {
            self.evidence.push(piece);
        }
    }

    pub(super) fn has_statement_since(&self, index: usize) -> bool {
        self.evidence.iter().skip(index).any(|piece| piece.rank == Rank::Stated)
    }

    /// Beside a level that the logger wrote, text is its message, and what looks like a header there is not one.
    pub(super) fn forget_text_since(&mut self, index: usize) {
        self.evidence.extract_if(index.., |piece| piece.place == Place::Text).for_each(drop);
    }

    /// The innermost layer has the application's own time; within a layer, the lowest rank wins.
    pub(super) fn add_time(&mut self, text: &[u8], zone: Option<Tz>, depth: usize, rank: usize) {
        if self.time.is_none_or(|best| depth > best.depth || (depth == best.depth && rank < best.rank))
            && let Some(time) = time::parse(text, zone)
        {
            self.time = Some(FoundTime { time, nanos: 0, depth, rank });
        }
    }

    pub(super) fn add_nanos(&mut self, text: &[u8]) {
        if let Some(best) = self.time.as_mut().filter(|best| best.time.timestamp_subsec_nanos() == 0)
            && let Some(nanos @ 0.0..1e9) = json::parse_number(text)
        {
            best.nanos = nanos as i64;
        }
    }

    pub fn evidence(&self) -> &[Evidence] {
        &self.evidence
    }

    pub fn choice(&self) -> Choice {
        level::choose(&self.evidence)
    }

    #[inline]
    pub fn severity(&self) -> Severity {
        match self.evidence[..] {
            [Evidence { severity, rank: Rank::Stated, .. }] => severity,
            _ => self.choice().winner.map_or(Severity::Unknown, |index| self.evidence[index].severity),
        }
    }

    pub fn time(&self) -> Option<DateTime<Utc>> {
        self.time.map(|found| found.time + TimeDelta::nanoseconds(found.nanos))
    }
}
