//! Where records go. Sending never blocks the caller, so its consumers stay in their groups however slow that is.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Thread};
use std::time::Duration;

use super::Webhook;
use super::round::MAX_RECORDS;
use crate::topology::Batch;

/// About what a pipe holds, so that little stands between an urgent record and a slow reader.
const STDOUT_BYTES: usize = 64 << 10;
const REQUEST_BYTES: usize = 4 << 20;

/// Records of one lane, as JSON Lines.
pub struct Parcel {
    pub lane: String,
    pub body: Vec<u8>,
    /// The record's place in its lane, if it is the only one.
    pub alone: Option<String>,
}

#[derive(Debug)]
pub enum Outcome {
    Delivered,
    /// The one record was refused for its content, and is now a dead letter.
    DeadLettered,
    /// Some record was refused for its content. Send fewer at a time.
    Split,
    Retry {
        after: Duration,
    },
    Closed(io::Error),
}

/// A delivery goes once it has `count` records or has waited `period`, and holds no more than `count` or `bytes`.
#[derive(Clone, Copy)]
pub struct Batching {
    pub count: usize,
    pub bytes: usize,
    pub period: Duration,
}

enum Sink {
    Stdout(Sender<(usize, Parcel)>),
    Webhook(Arc<Webhook>, tokio::runtime::Handle, Reporter),
}

#[derive(Clone)]
struct Reporter(Sender<(usize, Outcome)>, Thread);

impl Reporter {
    fn report(&self, lane: usize, outcome: Outcome) {
        // The receiver has gone only if the process is ending.
        let _ = self.0.send((lane, outcome));
        self.1.unpark();
    }
}

/// The thread that makes one is unparked for each outcome.
pub struct Destination {
    sink: Sink,
    outcomes: Receiver<(usize, Outcome)>,
}

impl Destination {
    pub fn stdout() -> Self {
        let (parcels, queue) = mpsc::channel::<(usize, Parcel)>();
        Self::new(|reporter| {
            thread::spawn(move || {
                for (lane, parcel) in queue {
                    let written = io::stdout().write_all(&parcel.body);
                    reporter.report(lane, written.map_or_else(Outcome::Closed, |()| Outcome::Delivered));
                }
            });
            Sink::Stdout(parcels)
        })
    }

    pub fn webhook(webhook: Webhook, runtime: tokio::runtime::Handle) -> Self {
        Self::new(|reporter| Sink::Webhook(Arc::new(webhook), runtime, reporter))
    }

    fn new(sink: impl FnOnce(Reporter) -> Sink) -> Self {
        let (reports, outcomes) = mpsc::channel();
        Self { sink: sink(Reporter(reports, thread::current())), outcomes }
    }

    pub(super) fn batching(&self, batch: Batch) -> Batching {
        match self.sink {
            Sink::Stdout(_) => Batching { count: MAX_RECORDS, bytes: STDOUT_BYTES, period: Duration::ZERO },
            Sink::Webhook(..) => Batching {
                count: batch.count.unwrap_or(MAX_RECORDS).min(MAX_RECORDS),
                bytes: REQUEST_BYTES,
                period: batch.period,
            },
        }
    }

    pub(super) fn send(&self, lane: usize, parcel: Parcel) {
        match &self.sink {
            Sink::Stdout(parcels) => drop(parcels.send((lane, parcel))),
            Sink::Webhook(webhook, runtime, reporter) => {
                let (webhook, reporter) = (Arc::clone(webhook), reporter.clone());
                runtime.spawn(async move { reporter.report(lane, webhook.post(parcel).await) });
            }
        }
    }

    pub(super) fn outcomes(&self) -> impl Iterator<Item = (usize, Outcome)> {
        self.outcomes.try_iter()
    }
}
