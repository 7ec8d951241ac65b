//! Where records go. Sending never blocks the caller, so its consumers stay in their groups however slow that is.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Thread};
use std::time::Duration;

use anyhow::ensure;

use super::endpoint::{Endpoint, LaneName};
use super::lane::{Batching, Flight};
use super::parcel::{Parcel, Response, Verdict};
use super::retries::{Attempt, Standing};
use crate::topology::BatchPolicy;

/// About what a pipe holds, so that little stands between an urgent record and a slow reader.
const STDOUT_LIMITS: Limits = Limits { concurrency: 1, max_records: 1_000, max_bytes: 64 << 10 };

/// Of the requests under way, and of each.
#[derive(Clone, Copy)]
pub struct Limits {
    pub concurrency: usize,
    pub max_records: usize,
    pub max_bytes: usize,
}

/// A flight that has come back. An error means that stdout takes no more.
pub struct Landing {
    pub lane: usize,
    pub flight: Flight,
    pub outcome: io::Result<Response>,
}

enum Sink {
    Stdout(Sender<(usize, Flight)>),
    Endpoint(Arc<Endpoint>, tokio::runtime::Handle, Reporter),
}

#[derive(Clone)]
struct Reporter(Sender<Landing>, Thread);

impl Reporter {
    fn report(&self, landing: Landing) {
        // The receiver has gone only if the process is ending.
        let _ = self.0.send(landing);
        self.1.unpark();
    }
}

/// The thread that makes one is unparked for each landing.
pub struct Destination {
    sink: Sink,
    limits: Limits,
    landings: Receiver<Landing>,
}

impl Destination {
    pub fn stdout() -> anyhow::Result<Self> {
        // Rust's own handle takes a descriptor that cannot be written for a success.
        let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        // Rust replaces a closed stdout with /dev/null, which it opens for reading too. A shell does not.
        let is_device = stdout.metadata()?.file_type().is_char_device() && !stdout.is_terminal();
        ensure!(
            !(is_device && stdout.read(&mut [0]).is_ok_and(|bytes| bytes == 0)),
            "stdout is closed, so every record would be lost; redirect it, or pass --to"
        );
        Ok(Self::stream(move |lines| stdout.write_all(lines)))
    }

    /// `write` gets whole lines of JSON, on a thread of its own.
    pub fn stream(mut write: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static) -> Self {
        let (flights, queue) = mpsc::channel::<(usize, Flight)>();
        Self::new(STDOUT_LIMITS, |reporter| {
            thread::spawn(move || {
                for (lane, flight) in queue {
                    let outcome = write(flight.attempt.parcel.json_lines()).map(|()| Response::Whole(Ok(())));
                    reporter.report(Landing { lane, flight, outcome });
                }
            });
            Sink::Stdout(flights)
        })
    }

    pub fn endpoint(endpoint: Endpoint, limits: Limits, runtime: tokio::runtime::Handle) -> Self {
        Self::new(limits, |reporter| Sink::Endpoint(Arc::new(endpoint), runtime, reporter))
    }

    fn new(limits: Limits, sink: impl FnOnce(Reporter) -> Sink) -> Self {
        let (reports, landings) = mpsc::channel();
        Self { sink: sink(Reporter(reports, thread::current())), limits, landings }
    }

    pub(super) fn concurrency(&self) -> usize {
        self.limits.concurrency
    }

    pub(super) fn batching(&self, batch: BatchPolicy) -> Batching {
        let Limits { max_records, max_bytes, .. } = self.limits;
        let period = if let Sink::Stdout(_) = self.sink { Duration::ZERO } else { batch.period };
        Batching { count: batch.count.unwrap_or(max_records), period, max_records, max_bytes }
    }

    pub(super) fn send(&self, lane: usize, name: &Arc<LaneName>, flight: Flight) {
        match &self.sink {
            Sink::Stdout(flights) => drop(flights.send((lane, flight))),
            Sink::Endpoint(endpoint, runtime, reporter) => {
                let (endpoint, name, reporter) = (Arc::clone(endpoint), Arc::clone(name), reporter.clone());
                runtime.spawn(async move {
                    let outcome = Ok(endpoint.send(&name, &flight.attempt).await);
                    reporter.report(Landing { lane, flight, outcome });
                });
            }
        }
    }

    /// For a parcel of one record, while no other is under way.
    pub(super) fn send_and_wait(
        &self,
        name: &Arc<LaneName>,
        parcel: Parcel,
        standing: Standing,
    ) -> anyhow::Result<Verdict> {
        self.send(0, name, Flight::alone(Attempt::alone(parcel, standing)));
        Ok(match self.landings.recv()?.outcome? {
            Response::Whole(verdict) => verdict,
            Response::Each(verdicts) => verdicts.into_iter().collect(),
        })
    }

    pub(super) fn landings(&self) -> impl Iterator<Item = Landing> {
        self.landings.try_iter()
    }
}
