//! What to do after each outcome of a transaction. This is the router's whole failure policy, and it is pure.

use std::time::{Duration, Instant};

use super::streak::Streak;
use crate::kafka::{AbortProof, Failure, Outcome};

/// A pause fences a producer once. A streak this long means that it has a twin.
const MAX_FENCES: usize = 6;
/// From this many failures in a row, the replica is not ready, and backs off between attempts.
const LASTING_FAILURES: u32 = 3;
const BACKOFF: Duration = Duration::from_millis(200);
/// Failures are forgotten if no attempt follows them, as when the partitions have gone to another replica.
const FAILURE_EXPIRY: Duration = Duration::from_secs(30);

/// Every step but the first two ends in a rewind to the group's offsets.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Proceed,
    /// Keep the producer, and ask for the commit again.
    RetryCommit,
    Rewind,
    /// The broker ended the transaction, or will, and may leave out its markers.
    RepairMarkers(AbortProof),
    LowerLimit {
        topic: String,
    },
    Exit(String),
}

pub struct Recovery {
    instance: String,
    fences: Streak,
    failures_in_a_row: u32,
    last_failure: Option<(Instant, Failure)>,
}

impl Recovery {
    pub fn new(instance: &str) -> Self {
        Self { instance: instance.to_owned(), fences: Streak::default(), failures_in_a_row: 0, last_failure: None }
    }

    pub fn after(&mut self, outcome: &Outcome, now: Instant) -> Step {
        let (Outcome::Aborted(failure, _) | Outcome::Unknown(failure)) = outcome else {
            (self.failures_in_a_row, self.last_failure) = (0, None);
            return Step::Proceed;
        };
        if let Err(message) = self.count(failure, now) {
            return Step::Exit(message);
        }
        match (outcome, failure) {
            (Outcome::Unknown(_), Failure::Unanswered(_)) => Step::RetryCommit,
            (&Outcome::Aborted(_, proof), Failure::Transient(_) | Failure::Fenced) => Step::RepairMarkers(proof),
            (Outcome::Aborted(..), Failure::TooLarge { topic }) => Step::LowerLimit { topic: topic.clone() },
            _ => Step::Rewind,
        }
    }

    /// Counts a failure of any call. The error is the message with which to exit.
    pub fn count(&mut self, failure: &Failure, now: Instant) -> Result<(), String> {
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        self.last_failure = Some((now, failure.clone()));
        match failure {
            Failure::Fatal(message) => Err(message.clone()),
            Failure::Fenced if self.fences.extend(now).events >= MAX_FENCES => Err(twin_message(&self.instance)),
            _ => Ok(()),
        }
    }

    /// The last failure, once failures have lasted.
    pub fn lasting_failure(&self, now: Instant) -> Option<&Failure> {
        let (time, failure) = self.last_failure.as_ref()?;
        (self.failures_in_a_row >= LASTING_FAILURES && now < *time + FAILURE_EXPIRY).then_some(failure)
    }

    pub fn retry_at(&self) -> Option<Instant> {
        let (time, _) = self.last_failure.as_ref()?;
        (self.failures_in_a_row >= LASTING_FAILURES).then(|| *time + BACKOFF)
    }
}

pub fn twin_message(instance: &str) -> String {
    format!("another running replica is also named `{instance}`; give each replica its own --instance")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transient() -> Outcome {
        Outcome::faked_abort(Failure::Transient("away".to_owned()))
    }

    #[test]
    fn each_outcome_and_failure_has_its_step() {
        let Outcome::Aborted(_, proof) = transient() else { unreachable!() };
        let text = || "low".to_owned();
        #[rustfmt::skip]
        let grid = [
            // The failure, the step if it aborted the transaction, and the step if it left the outcome unknown.
            (Failure::StaleGeneration(text()),    Step::Rewind,                       Step::Rewind),
            (Failure::Transient(text()),          Step::RepairMarkers(proof),         Step::Rewind),
            (Failure::Unanswered(text()),         Step::Rewind,                       Step::RetryCommit),
            (Failure::Fenced,                     Step::RepairMarkers(proof),         Step::Rewind),
            (Failure::TooLarge { topic: text() }, Step::LowerLimit { topic: text() }, Step::Rewind),
            (Failure::MetadataTooLarge,           Step::Rewind,                       Step::Rewind),
            (Failure::Throttled,                  Step::Rewind,                       Step::Rewind),
            (Failure::Fatal(text()),              Step::Exit(text()),                 Step::Exit(text())),
        ];
        let step = |outcome| Recovery::new("a").after(&outcome, Instant::now());
        assert_eq!(step(Outcome::Committed), Step::Proceed);
        for (failure, if_aborted, if_unknown) in grid {
            assert_eq!(step(Outcome::faked_abort(failure.clone())), if_aborted, "{failure:?}");
            assert_eq!(step(Outcome::Unknown(failure.clone())), if_unknown, "{failure:?}");
        }
    }

    #[test]
    fn fences_in_quick_succession_mean_a_twin_and_occasional_ones_do_not() {
        let (fenced, start) = (Outcome::faked_abort(Failure::Fenced), Instant::now());
        for (gap_seconds, exits) in [(1, true), (60, false)] {
            let mut recovery = Recovery::new("a");
            let mut steps =
                (0..20).map(|turn| recovery.after(&fenced, start + Duration::from_secs(turn * gap_seconds)));
            assert_eq!(steps.any(|step| step == Step::Exit(twin_message("a"))), exits);
        }
    }

    #[test]
    fn only_lasting_failures_back_off_and_a_commit_or_time_ends_them() {
        let (mut recovery, now) = (Recovery::new("a"), Instant::now());
        for _ in 0..LASTING_FAILURES {
            assert_eq!((recovery.lasting_failure(now), recovery.retry_at()), (None, None));
            recovery.after(&transient(), now);
        }
        assert_eq!(recovery.retry_at(), Some(now + BACKOFF));
        assert!(recovery.lasting_failure(now).is_some() && recovery.lasting_failure(now + FAILURE_EXPIRY).is_none());
        recovery.after(&Outcome::Committed, now);
        assert_eq!((recovery.lasting_failure(now), recovery.retry_at()), (None, None));
    }
}
