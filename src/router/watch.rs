//! Lets the poller give up on a writer that is stuck in a call.
//!
//! librdkafka sets no limit on sending offsets, and after a broker's loss it can stop looking for the group's
//! coordinator. Nothing can end that call, so its thread is left behind.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Unwatched,
    DueBy(Instant),
    Abandoned,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("another writer has taken over")]
pub struct Abandoned;

/// Shared by the poller and one writer thread.
#[derive(Clone, Default)]
pub struct Watch(Arc<Mutex<State>>);

impl Watch {
    /// The writer promises to call again by `deadline`, or with `None` takes its promise back.
    pub fn promise(&self, deadline: Option<Instant>) -> Result<(), Abandoned> {
        let mut state = self.state();
        if *state == State::Abandoned {
            return Err(Abandoned);
        }
        *state = deadline.map_or(State::Unwatched, State::DueBy);
        Ok(())
    }

    /// True once, if the promise is broken.
    pub fn abandon_if_overdue(&self, now: Instant) -> bool {
        let mut state = self.state();
        let overdue = matches!(*state, State::DueBy(deadline) if now > deadline);
        if overdue {
            *state = State::Abandoned;
        }
        overdue
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_a_broken_promise_abandons_the_writer_and_then_for_good() {
        let (watch, start) = (Watch::default(), Instant::now());
        let late = start + Duration::from_secs(1);
        assert_eq!((watch.promise(Some(start)), watch.abandon_if_overdue(start)), (Ok(()), false));
        assert_eq!((watch.promise(None), watch.abandon_if_overdue(late)), (Ok(()), false));
        assert_eq!((watch.promise(Some(start)), watch.abandon_if_overdue(late)), (Ok(()), true));
        assert_eq!((watch.promise(None), watch.abandon_if_overdue(late)), (Err(Abandoned), false));
    }
}
