//! What one lane does about records that were not taken. Pure: the time is an argument.
//!
//! A refused parcel is halved until each record in doubt stands alone. Such a *suspect* is blamed only on proof: the
//! destination has taken a record that was sent later, and has then refused the suspect again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::parcel::{Entry, Fault, Parcel, Refusal, Response, Verdict};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// A server that fails on a record for this long, and takes others, will not get better.
const LASTING_FAILURE: Duration = Duration::from_secs(120);
const FAILING_STREAK: u32 = 3;

fn backoff(failures: u32) -> Duration {
    FIRST_BACKOFF.saturating_mul(1 << failures.min(10)).min(LONGEST_BACKOFF).mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[derive(Clone, Copy, Debug)]
pub struct Suspicion {
    since: Instant,
    fault: Fault,
    refusals: u32,
    /// Of the refused attempt that a later record must follow, to count as proof.
    serial: u64,
    retry_at: Instant,
}

#[derive(Debug)]
pub enum Standing {
    Untried,
    /// One part of a parcel that was refused.
    Half,
    /// `is_on_trial` once a later record has been taken.
    Suspect {
        suspicion: Suspicion,
        is_on_trial: bool,
    },
    /// It goes to the dead letters.
    Blamed(Refusal),
}

/// A parcel on its way.
#[derive(Debug)]
pub struct Attempt {
    pub parcel: Parcel,
    pub standing: Standing,
    /// Of its first record. Serials count the lane's records in the order in which they were sent, from 1.
    serial: u64,
}

impl Attempt {
    pub fn alone(parcel: Parcel, standing: Standing) -> Self {
        Self { parcel, standing, serial: 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Delivered,
    DeadLettered,
    Held,
}

/// Failures with no success between them.
struct Streak {
    since: Instant,
    failures: u32,
    /// Those that a lone bad record would not explain.
    unexplained: u32,
    last: Refusal,
}

#[derive(Default)]
pub struct Retries {
    queue: VecDeque<(Parcel, Standing)>,
    suspects: VecDeque<(Parcel, Suspicion)>,
    sent: u64,
    /// The highest serial that was taken.
    taken: u64,
    /// Halves go one by one, so that some are left to vouch for the destination once a suspect is found.
    is_halving: bool,
    streak: Option<Streak>,
    /// How often the lane has backed off since a success, and the last serial that was sent before it did.
    backoffs: u32,
    backed_off_at: u64,
    pause: Option<(Instant, Fault)>,
}

/// Where the next parcel comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Queue,
    Suspect(usize),
    Round,
}

impl Retries {
    /// Why nothing may be sent for now.
    pub fn pause(&self, now: Instant) -> Option<Fault> {
        self.pause.filter(|&(until, _)| now < until).map(|(_, fault)| fault)
    }

    /// A destination that is in trouble gets one request at a time.
    pub fn is_probing(&self) -> bool {
        self.backoffs > 0
    }

    /// Proof goes first, and a suspect that would prove nothing goes last.
    pub fn next(&self, round_is_due: bool, now: Instant) -> Option<Source> {
        let suspect = |is_ready: &dyn Fn(&Suspicion) -> bool| self.suspects.iter().position(|(_, it)| is_ready(it));
        let on_trial = || suspect(&|it| self.taken > it.serial && (it.fault == Fault::Content || now >= it.retry_at));
        let may_go = |(_, standing): &(_, Standing)| !(self.is_halving && matches!(standing, Standing::Half));
        (self.queue.front().is_some_and(may_go).then_some(Source::Queue))
            .or_else(|| on_trial().map(Source::Suspect))
            .or(round_is_due.then_some(Source::Round))
            .or_else(|| suspect(&|it| now >= it.retry_at).map(Source::Suspect))
    }

    pub fn peek(&self, source: Source) -> Option<&[Entry]> {
        match source {
            Source::Queue => self.queue.front().map(|(parcel, _)| parcel.entries()),
            Source::Suspect(place) => self.suspects.get(place).map(|(parcel, _)| parcel.entries()),
            Source::Round => None,
        }
    }

    pub fn send(&mut self, source: Source, from_round: impl FnOnce() -> Parcel) -> Attempt {
        let retried = match source {
            Source::Queue => self.queue.pop_front(),
            Source::Suspect(place) => self.suspects.remove(place).map(|(parcel, suspicion)| {
                (parcel, Standing::Suspect { suspicion, is_on_trial: self.taken > suspicion.serial })
            }),
            Source::Round => None,
        };
        let (parcel, standing) = retried.unwrap_or_else(|| (from_round(), Standing::Untried));
        self.is_halving |= matches!(standing, Standing::Half);
        let serial = self.sent + 1;
        self.sent += parcel.entries().len() as u64;
        Attempt { parcel, standing, serial }
    }

    /// Tells `set_fate` of each record that is done with, or that will wait for long.
    pub fn land(
        &mut self,
        attempt: Attempt,
        outcome: Response,
        now: Instant,
        set_fate: &mut impl FnMut(&[Entry], Fate),
    ) {
        self.is_halving &= !matches!(attempt.standing, Standing::Half);
        let mut verdicts = match outcome {
            Response::Whole(verdict) => return self.apply_verdict(attempt, verdict, now, set_fate),
            Response::Each(verdicts) if verdicts.len() == 1 => {
                return self.apply_verdict(attempt, verdicts.into_iter().collect(), now, set_fate);
            }
            Response::Each(verdicts) => verdicts.into_iter(),
        };
        let (mut again, mut last_refusal) = (Vec::new(), None);
        for (entry, serial) in attempt.parcel.entries().iter().zip(attempt.serial..) {
            let entry = std::slice::from_ref(entry);
            match verdicts.next() {
                Some(Ok(())) => self.took(entry, serial, set_fate),
                Some(Err(refusal)) if refusal.fault == Fault::Content => {
                    let alone = Attempt { parcel: attempt.parcel.part(entry), standing: Standing::Untried, serial };
                    self.apply_verdict(alone, Err(refusal), now, set_fate);
                }
                other => {
                    again.extend_from_slice(entry);
                    last_refusal = other.and_then(Result::err).or(last_refusal);
                }
            }
        }
        if let Some(refusal) = last_refusal {
            self.apply_verdict(Attempt { parcel: attempt.parcel.part(&again), ..attempt }, Err(refusal), now, set_fate);
        }
    }

    fn took(&mut self, entries: &[Entry], serial: u64, set_fate: &mut impl FnMut(&[Entry], Fate)) {
        self.taken = self.taken.max(serial + entries.len() as u64 - 1);
        (self.streak, self.backoffs) = (None, 0);
        set_fate(entries, Fate::Delivered);
    }

    fn apply_verdict(
        &mut self,
        attempt: Attempt,
        verdict: Verdict,
        now: Instant,
        set_fate: &mut impl FnMut(&[Entry], Fate),
    ) {
        let refusal = match (verdict, &attempt.standing) {
            (Ok(()), Standing::Blamed(_)) => return set_fate(attempt.parcel.entries(), Fate::DeadLettered),
            (Ok(()), _) => return self.took(attempt.parcel.entries(), attempt.serial, set_fate),
            (Err(refusal), _) => refusal,
        };
        self.back_off(&attempt, &refusal, now);
        let (Attempt { parcel, standing, serial }, fault) = (attempt, refusal.fault);
        match standing {
            Standing::Suspect { suspicion, .. } if fault == Fault::Elsewhere => {
                self.suspects.push_back((parcel, suspicion))
            }
            Standing::Suspect { suspicion, is_on_trial: true }
                if fault == suspicion.fault
                    && (fault == Fault::Content || now >= suspicion.since + LASTING_FAILURE) =>
            {
                self.queue.push_front((parcel, Standing::Blamed(refusal)));
            }
            Standing::Suspect { suspicion, is_on_trial } => {
                // A trial uses its proof up. A mere retry does not, for the later record may still be on its way.
                let serial = if is_on_trial || fault != suspicion.fault { serial } else { suspicion.serial };
                let refusals = suspicion.refusals + 1;
                let retry_at = now + backoff(refusals);
                self.suspects.push_back((parcel, Suspicion { fault, refusals, serial, retry_at, ..suspicion }));
            }
            _ if fault == Fault::Elsewhere => self.queue.push_front((parcel, standing)),
            _ if parcel.entries().len() > 1 => {
                let (first, second) = parcel.entries().split_at(parcel.entries().len() / 2);
                [second, first].into_iter().for_each(|half| self.queue.push_front((parcel.part(half), Standing::Half)));
            }
            _ => {
                set_fate(parcel.entries(), Fate::Held);
                let retry_at = now + backoff(1);
                self.suspects.push_back((parcel, Suspicion { since: now, fault, refusals: 1, serial, retry_at }));
            }
        }
    }

    fn back_off(&mut self, attempt: &Attempt, refusal: &Refusal, now: Instant) {
        let is_elsewhere = refusal.fault == Fault::Elsewhere;
        let is_explained = matches!(attempt.standing, Standing::Suspect { .. }) && !is_elsewhere;
        let is_alone = attempt.parcel.entries().len() == 1;
        let streak =
            self.streak.get_or_insert(Streak { since: now, failures: 0, unexplained: 0, last: refusal.clone() });
        streak.failures = streak.failures.saturating_add(1);
        streak.unexplained = streak.unexplained.saturating_add((!is_explained && (is_alone || is_elsewhere)).into());
        streak.last.clone_from(refusal);

        let wait = if refusal.fault == Fault::Content {
            // Only a destination that refuses everything is spared; a bad record is isolated at full speed.
            if streak.unexplained >= FAILING_STREAK { FIRST_BACKOFF } else { Duration::ZERO }
        } else if is_explained || attempt.serial <= self.backed_off_at {
            Duration::ZERO
        } else {
            let wait = backoff(self.backoffs);
            let is_halving = matches!(attempt.standing, Standing::Half) && !is_alone && !is_elsewhere;
            (self.backoffs, self.backed_off_at) = (self.backoffs.saturating_add((!is_halving).into()), self.sent);
            wait
        };
        let until = now + wait.max(refusal.retry_after);
        if until > self.pause.map_or(now, |(current, _)| current.max(now)) {
            self.pause = Some((until, refusal.fault));
        }
    }

    /// Why the destination takes nothing. A suspect alone is no sign of that if another lane has got through since.
    pub fn trouble(&self, last_delivery: Option<Instant>) -> Option<&Refusal> {
        let streak = self.streak.as_ref().filter(|streak| streak.failures >= FAILING_STREAK)?;
        (streak.unexplained >= FAILING_STREAK || last_delivery < Some(streak.since)).then_some(&streak.last)
    }

    pub fn held(&self) -> usize {
        self.suspects.len()
    }

    pub fn has_queue(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let parcels = self.queue.iter().map(|(parcel, _)| parcel).chain(self.suspects.iter().map(|(parcel, _)| parcel));
        parcels.flat_map(Parcel::entries)
    }

    pub fn paused_until(&self) -> Option<Instant> {
        self.pause.map(|(until, _)| until)
    }

    /// Forgets the records, and not the destination's state.
    pub fn clear(&mut self) {
        self.queue.clear();
        self.suspects.clear();
        self.is_halving = false;
    }
}
