//! What a loop and the world outside it tell each other.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, Thread};
use std::time::Instant;

/// Longer than any one wait that a healthy loop makes.
const MAX_SILENCE_SECONDS: u64 = 60;

#[derive(Debug)]
pub struct Status {
    began: Instant,
    last_beat_seconds: AtomicU64,
    ready: AtomicBool,
    stalled: AtomicBool,
    stopping: AtomicBool,
    owner: Thread,
}

impl Status {
    /// The calling thread is the one that runs the loop.
    pub fn new() -> Self {
        let flag = || AtomicBool::new(false);
        Self {
            began: Instant::now(),
            last_beat_seconds: 0.into(),
            ready: flag(),
            stalled: flag(),
            stopping: flag(),
            owner: thread::current(),
        }
    }

    /// The loop calls this on each turn, also while it waits for the brokers.
    pub fn beat(&self) {
        self.last_beat_seconds.store(self.began.elapsed().as_secs(), Relaxed);
    }

    pub fn is_alive(&self) -> bool {
        self.began.elapsed().as_secs().saturating_sub(self.last_beat_seconds.load(Relaxed)) < MAX_SILENCE_SECONDS
    }

    /// Whether the input side works.
    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Relaxed);
    }

    /// Whether the output side is held up.
    pub fn set_stalled(&self, stalled: bool) {
        self.stalled.store(stalled, Relaxed);
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Relaxed) && !self.stalled.load(Relaxed) && !self.is_stopping()
    }

    pub fn stop(&self) {
        self.stopping.store(true, Relaxed);
        self.owner.unpark();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }
}
