//! What a loop and the world outside it tell each other.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::Instant;

/// Longer than any one wait that a healthy loop makes.
const LIVENESS_TIMEOUT_SECONDS: u64 = 60;

/// What can keep a process from being ready. Trouble in one part causes more in the later ones, so the first is named.
#[derive(Clone, Copy)]
pub enum Part {
    Topics,
    Input,
    Output,
}

#[derive(Debug)]
pub struct Status {
    began: Instant,
    last_beat_seconds: AtomicU64,
    /// One for each [`Part`].
    troubles: Mutex<[Option<String>; 3]>,
    stopping: AtomicBool,
    owner: Thread,
}

impl Status {
    /// The calling thread is the one that runs the loop.
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            last_beat_seconds: 0.into(),
            troubles: Mutex::new([None, Some("starting".to_owned()), None]),
            stopping: false.into(),
            owner: thread::current(),
        }
    }

    /// The loop calls this on each turn, also while it waits for the brokers.
    pub fn beat(&self) {
        self.last_beat_seconds.store(self.began.elapsed().as_secs(), Relaxed);
    }

    pub fn liveness(&self) -> Result<(), String> {
        let silence = self.began.elapsed().as_secs().saturating_sub(self.last_beat_seconds.load(Relaxed));
        if silence < LIVENESS_TIMEOUT_SECONDS { Ok(()) } else { Err("the loop has stopped turning".to_owned()) }
    }

    /// `None` says that the part works.
    pub fn report(&self, part: Part, trouble: Option<String>) {
        self.troubles.lock().unwrap_or_else(PoisonError::into_inner)[part as usize] = trouble;
    }

    /// The error is the one reason that applies.
    pub fn readiness(&self) -> Result<(), String> {
        if self.is_stopping() {
            return Err("stopping".to_owned());
        }
        self.liveness()?;
        self.troubles
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .flatten()
            .next()
            .cloned()
            .map_or(Ok(()), Err)
    }

    pub fn stop(&self) {
        self.stopping.store(true, Relaxed);
        self.owner.unpark();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }
}
