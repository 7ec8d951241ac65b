//! The poller's end of the thread that commits sealed batches.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;
use std::time::Instant;

use anyhow::{anyhow, bail};
use tracing::warn;

use super::Router;
use super::limits::Limits;
use super::topics::{START_PATIENCE, cannot_start};
use super::watch::Watch;
use super::worker::{Job, Report, Worker};
use crate::kafka::Transaction;

pub struct Writer<'r> {
    router: &'r Router,
    jobs: Sender<Job>,
    reports: Receiver<anyhow::Result<Report>>,
    watch: Watch,
    under_way: Option<Arc<Transaction>>,
    pub first_limits: Limits,
}

impl<'r> Writer<'r> {
    /// Returns once earlier producers with this id are fenced. The calling thread is unparked for each report.
    pub fn start(router: &'r Router) -> anyhow::Result<Self> {
        let mut worker = Worker::new(router);
        worker.start_producer(START_PATIENCE).map_err(|failure| anyhow!(cannot_start(&failure)))?;
        Self::spawn(router, worker, None)
    }

    fn spawn(router: &'r Router, mut worker: Worker, under_way: Option<Arc<Transaction>>) -> anyhow::Result<Self> {
        let ((jobs, job_queue), (report_queue, reports)) = (mpsc::channel(), mpsc::channel());
        let (watch, first_limits, inherited) = (worker.watch.clone(), worker.limits.clone(), under_way.clone());
        let poller = thread::current();
        let report = move |report| {
            // No one listens if the process is ending, or this worker has been abandoned.
            let _ = report_queue.send(report);
            poller.unpark();
        };
        thread::Builder::new().name("writer".to_owned()).spawn(move || {
            if let Some(transaction) = inherited {
                report(worker.take_over(&transaction));
            }
            while let Some(job) = worker.next_job(&job_queue) {
                report(worker.commit(job));
            }
        })?;
        Ok(Self { router, jobs, reports, watch, under_way, first_limits })
    }

    pub fn is_busy(&self) -> bool {
        self.under_way.is_some()
    }

    pub fn submit(&mut self, job: Job) -> anyhow::Result<()> {
        self.under_way = Some(Arc::clone(&job.transaction));
        self.jobs.send(job).map_err(|_| anyhow!("the writer has stopped"))
    }

    pub fn report(&mut self) -> anyhow::Result<Option<Report>> {
        match self.reports.try_recv() {
            Ok(report) => {
                self.under_way = None;
                report.map(Some)
            }
            Err(TryRecvError::Empty) => self.replace_if_stuck().map(|()| None),
            Err(TryRecvError::Disconnected) => bail!("the writer has stopped"),
        }
    }

    fn replace_if_stuck(&mut self) -> anyhow::Result<()> {
        if self.watch.abandon_if_overdue(Instant::now()) {
            warn!("a transaction is stuck, so a new producer takes over");
            *self = Self::spawn(self.router, Worker::new(self.router), self.under_way.take())?;
        }
        Ok(())
    }
}
