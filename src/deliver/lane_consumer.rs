//! One lane's member of its group, which feeds the lane and saves its progress.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::thread;
use std::time::{Duration, Instant};

use tracing::warn;

use super::ends::Ends;
use super::lane::{LaneQueue, Phase};
use crate::kafka::{
    Committed, Connection, Fetched, GroupConsumer, GroupError, Health, Member, Partition, Subscription,
};

const RECORDS_PER_TAKE: usize = 256;
const LAST_SAVE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct LaneConsumer {
    pub lane: LaneQueue,
    connection: Connection,
    subscription: Subscription,
    member: Member,
    saved: BTreeMap<i32, Committed>,
}

impl LaneConsumer {
    /// The subscription has one topic.
    pub fn join(lane: LaneQueue, connection: &Connection, subscription: Subscription) -> anyhow::Result<Self> {
        let member = Member::join(connection, subscription.clone())?;
        Ok(Self { lane, connection: connection.clone(), subscription, member, saved: BTreeMap::new() })
    }

    /// Serves the group, and fills the round.
    pub fn serve(&mut self, now: Instant, now_ms: i64) -> anyhow::Result<()> {
        match self.serve_group(now) {
            Ok(()) => self.fill(now, now_ms),
            Err(GroupError::Other(error)) => Err(error),
            Err(GroupError::Replaced | GroupError::InstanceInUse) => {
                let instance = self.subscription.instance.take().unwrap_or_default();
                warn!("another session holds the name `{instance}`, so this one joins without a name");
                self.lane.resume(Some(&[]), now);
                self.member = Member::join(&self.connection, self.subscription.clone())?;
                Ok(())
            }
        }
    }

    fn serve_group(&mut self, now: Instant) -> Result<(), GroupError> {
        if let Some(cause) = self.member.poll(now)? {
            self.lane.interrupt(cause, now);
        }
        if self.lane.should_resume(now) {
            self.save_progress(true);
            let resumes = self.member.resume(now)?;
            let committed = resumes.iter().flatten().filter_map(|it| Some((it.partition.index, it.committed.clone()?)));
            self.saved = committed.collect();
            self.lane.resume(resumes.as_deref(), now);
        }
        Ok(())
    }

    fn fill(&mut self, now: Instant, now_ms: i64) -> anyhow::Result<()> {
        // Bounded, since the records after one that is held are passed over without filling anything.
        for _ in 0..64 {
            let room = self.lane.room().min(RECORDS_PER_TAKE);
            let arrive = |record: &Fetched<'_>| {
                if self.lane.arrive(record, now, now_ms) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            if room == 0 || self.member.take(room, arrive)? == 0 {
                break;
            }
            thread::current().unpark();
        }
        if let Phase::Prefetching { .. } = self.lane.phase() {
            self.catch_up();
            let is_read = |index: &i32| {
                self.member
                    .known_end(&self.partition(*index))
                    .is_some_and(|end| self.lane.partitions[index].next() >= end)
            };
            let has_read_all = self.member.is_assigned() && self.lane.partitions.keys().all(is_read);
            self.lane.finish_prefetch(self.member.is_in_group(), has_read_all, now);
        }
        Ok(())
    }

    fn partition(&self, index: i32) -> Partition {
        Partition { topic: self.subscription.topics[0].clone(), index }
    }

    fn catch_up(&mut self) {
        for (partition, position) in self.member.positions() {
            if let Some(progress) = self.lane.partitions.get_mut(&partition.index) {
                progress.catch_up(position);
            }
        }
    }

    pub fn save_progress(&mut self, wait: bool) {
        if self.member.assignment_lost() {
            return;
        }
        if self.lane.is_reading() {
            self.catch_up();
        }
        let (mut changed, all) = (Vec::new(), self.member.take_commit_failure() || wait);
        for (&index, progress) in &self.lane.partitions {
            let checkpoint = progress.checkpoint();
            if self.saved.insert(index, checkpoint.clone()).as_ref() != Some(&checkpoint) || all {
                changed.push((self.partition(index), checkpoint));
            }
        }
        self.member.commit(changed, wait);
    }

    /// The group refuses commits in the middle of a rebalance, so that is seen through first.
    pub fn save_last_progress(&mut self) {
        let deadline = Instant::now() + LAST_SAVE_TIMEOUT;
        self.save_progress(true);
        while self.member.take_commit_failure() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(100));
            if self.serve_group(Instant::now()).is_ok() {
                self.save_progress(true);
            }
        }
    }

    pub fn publish_backlog(&self, ends: &Ends, now_ms: i64) {
        let end_of = |partition| self.member.known_end(&partition).max(ends.of(&partition));
        self.lane.publish_backlog(|index| end_of(self.partition(index)), now_ms);
    }

    pub fn health(&mut self, now: Instant) -> Health {
        self.member.health(now)
    }
}
