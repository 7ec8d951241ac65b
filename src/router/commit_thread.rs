//! Runs the committer on a thread of its own, since transaction calls block.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::bail;

use super::brokers::KafkaBrokers;
use super::committer::{Brokers, Committer, Job, Report, Stepped};
use super::poller::Commits;
use crate::kafka::CoordinatorWaker;
use crate::service::{Part, Status};

const STEP_PERIOD: Duration = Duration::from_millis(100);

type GroupMetadata = <KafkaBrokers as Brokers>::GroupMetadata;
type Reported = anyhow::Result<Box<Report<GroupMetadata>>>;

struct Shared {
    steps: AtomicU64,
    is_quiescent: AtomicBool,
    status: Arc<Status>,
    poller: Thread,
}

pub struct CommitThread {
    jobs: Sender<Job<GroupMetadata>>,
    reports: Receiver<Reported>,
    shared: Arc<Shared>,
    waker: CoordinatorWaker,
}

impl CommitThread {
    /// The calling thread is unparked for each report.
    pub fn spawn(
        committer: Committer<KafkaBrokers>,
        waker: CoordinatorWaker,
        status: Arc<Status>,
    ) -> anyhow::Result<Self> {
        let ((jobs, job_queue), (report_queue, reports)) = (mpsc::channel(), mpsc::channel());
        let shared =
            Arc::new(Shared { steps: 0.into(), is_quiescent: false.into(), status, poller: thread::current() });
        let theirs = Arc::clone(&shared);
        thread::Builder::new().name("committer".to_owned()).spawn(move || {
            let send = |report| {
                // No one listens if the process is ending.
                let _ = report_queue.send(report);
                theirs.poller.unpark();
            };
            run(committer, &job_queue, &theirs, |report| send(Ok(report))).unwrap_or_else(|error| send(Err(error)));
        })?;
        Ok(Self { jobs, reports, shared, waker })
    }

    /// Waits until no transaction with this replica's id is open or hanging. No job may be under way.
    pub fn await_quiescence(&mut self, gives_up: impl Fn() -> bool) -> anyhow::Result<()> {
        while !self.shared.is_quiescent.load(Relaxed) && !gives_up() {
            self.shared.status.beat();
            self.report(Instant::now())?;
            thread::park_timeout(STEP_PERIOD);
        }
        Ok(())
    }
}

fn run(
    mut committer: Committer<KafkaBrokers>,
    jobs: &Receiver<Job<GroupMetadata>>,
    shared: &Shared,
    report: impl Fn(Box<Report<GroupMetadata>>),
) -> anyhow::Result<()> {
    loop {
        let progress = committer.step(Instant::now)?;
        shared.steps.fetch_add(1, Relaxed);
        shared.status.report(Part::Output, committer.trouble(Instant::now()).map(ToString::to_string));
        if !shared.is_quiescent.swap(committer.is_quiescent(), Relaxed) {
            shared.poller.unpark();
        }
        if let Some(failure) =
            committer.waiting_for().filter(|_| shared.status.is_stopping() && !committer.is_quiescent())
        {
            bail!("stopped without a last commit: {failure}");
        }
        match progress {
            Stepped::Finished(finished) => report(finished),
            Stepped::Working => {}
            Stepped::Waiting => match jobs.recv_timeout(STEP_PERIOD) {
                Ok(job) => committer.submit(job),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            },
        }
    }
}

impl Commits for CommitThread {
    type GroupMetadata = GroupMetadata;

    fn submit(&mut self, job: Job<GroupMetadata>) {
        // If the thread has ended, its last report says why.
        let _ = self.jobs.send(job);
    }

    fn report(&mut self, now: Instant) -> anyhow::Result<Option<Box<Report<GroupMetadata>>>> {
        self.waker.wake_if_blocked(now);
        match self.reports.try_recv() {
            Ok(report) => report.map(Some),
            Err(TryRecvError::Empty) => Ok(None),
            Err(TryRecvError::Disconnected) => bail!("the committer has stopped"),
        }
    }

    fn steps(&self) -> u64 {
        self.shared.steps.load(Relaxed)
    }
}
