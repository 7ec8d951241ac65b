//! A member of a consumer group. Rebalances reach its owner as events, to be answered outside any callback.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerGroupMetadata, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use tracing::{error, warn};

use super::context::{Context, give_up};
use super::fetch::{CONSUMER_FIXED, Prefetch, fetch_error, partition_of};
use super::ffi::{Message, RecordQueue, member_epoch, renew_token, serve_events};
use super::partition::{commit_list, list_at, list_of, offset_of};
use super::{Connection, Partition, cluster};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);
const LEAVE_CALM: Duration = Duration::from_millis(100);

/// KIP-848 groups take these from the broker, and refuse them.
const CLASSIC_DEFAULTS: [(&str, &str); 3] = [
    ("session.timeout.ms", "10000"),
    // A member learns of a rebalance from its next heartbeat.
    ("heartbeat.interval.ms", "300"),
    // Eager: one round, and no commit is refused because the generation moved on beneath it.
    ("partition.assignment.strategy", "roundrobin"),
];

#[derive(Debug, thiserror::Error)]
pub enum GroupError {
    /// A newer member has taken this one's `group.instance.id`.
    #[error("another member has taken this instance id")]
    Replaced,
    /// Under KIP-848, an earlier member with this `group.instance.id` has not timed out yet.
    #[error("an earlier member still holds this instance id")]
    InstanceInUse,
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

#[derive(Clone)]
pub enum Event {
    /// Answer with [`Member::accept`].
    Assigned(Vec<Partition>),
    /// Answer with [`Member::release`].
    Revoked(Vec<Partition>),
}

/// Where reading a partition goes on.
#[derive(Clone, Debug)]
pub struct Resume {
    pub partition: Partition,
    pub offset: i64,
    /// The group's offset and its note. Below `offset`, it means that retention has removed unread records.
    pub committed: Option<(i64, String)>,
}

impl Resume {
    /// Logs and returns how many offsets retention removed before they could be `handled`.
    pub fn report_loss(&self, handled: &str) -> u64 {
        let lost = self.committed.as_ref().map_or(0, |(committed, _)| self.offset.abs_diff(*committed));
        if lost > 0 {
            error!("retention removed {lost} offsets of {} before they were {handled}", self.partition);
        }
        lost
    }
}

pub struct Member {
    queue: RecordQueue,
    consumer: Arc<BaseConsumer<Context>>,
    group: String,
    /// Partitions that have stopped on an offset out of range.
    stopped: HashSet<Partition>,
    /// A rebalance that its owner has been told of and has not answered.
    unanswered: Option<Event>,
    /// Whether the group follows KIP-848.
    broker_assigns: bool,
    assigned: bool,
    next_probe: Instant,
}

impl Member {
    /// The calling thread is unparked when records or events arrive. With `instance`, the member is static.
    pub fn join(
        connection: &Connection,
        group: &str,
        instance: Option<&str>,
        topics: &[&str],
        prefetch: Prefetch,
    ) -> anyhow::Result<Self> {
        let prefetch = prefetch.properties();
        let mut defaults: Vec<_> = prefetch.iter().map(|(name, value)| (*name, value.as_str())).collect();
        // This is how soon new partitions are noticed.
        defaults.push(("topic.metadata.refresh.interval.ms", "10000"));
        let broker_assigns = connection.get("group.protocol").is_some_and(|name| name.eq_ignore_ascii_case("consumer"));
        if !broker_assigns {
            defaults.extend(CLASSIC_DEFAULTS);
        }
        let mut fixed = vec![("group.id", group)];
        fixed.extend(CONSUMER_FIXED.into_iter().chain(instance.map(|instance| ("group.instance.id", instance))));
        let mut consumer: BaseConsumer<Context> = connection.client(&defaults, &fixed)?;
        let waiter = thread::current();
        consumer.set_nonempty_callback(move || waiter.unpark());
        consumer.subscribe(topics)?;
        let consumer = Arc::new(consumer);
        Ok(Self {
            queue: RecordQueue::new(Arc::clone(&consumer)),
            consumer,
            group: group.to_owned(),
            stopped: HashSet::new(),
            unanswered: None,
            broker_assigns,
            assigned: false,
            next_probe: Instant::now(),
        })
    }

    /// Must be called often. Gives nothing more until the last event has been answered.
    pub fn poll(&mut self) -> Result<Option<Event>, GroupError> {
        serve_events(&self.consumer).try_for_each(|error| self.judge(&error))?;
        if self.unanswered.is_some() {
            return Ok(None);
        }
        self.unanswered = self.consumer.context().inbox().rebalances.pop_front();
        Ok(self.unanswered.clone())
    }

    /// Passes over what librdkafka recovers from by itself; the context has logged that.
    fn judge(&self, error: &KafkaError) -> Result<(), GroupError> {
        let (code, reason) = match self.consumer.client().fatal_error() {
            Some((Code::FencedInstanceId, _)) => return Err(GroupError::Replaced),
            Some((Code::UnreleasedInstanceId, _)) => return Err(GroupError::InstanceInUse),
            Some((_, reason)) => (Code::Fatal, self.consumer.context().secrets.hide_in(&reason)),
            None => (error.rdkafka_error_code().unwrap_or(Code::Unknown), error.to_string()),
        };
        let remedy = match code {
            Code::Fatal => "check -F and -X; group.protocol=consumer needs Kafka 4",
            Code::GroupAuthorizationFailed => "grant this principal Read on the group",
            Code::TopicAuthorizationFailed => "grant this principal Read on the group's topics",
            Code::InvalidSessionTimeout => {
                "set session.timeout.ms within the broker's group.min.session.timeout.ms and maximum"
            }
            Code::InconsistentGroupProtocol => {
                "its other members use another assignor; give logtriage a group of its own"
            }
            _ => return Ok(()),
        };
        Err(anyhow!("cannot consume in the group `{}`: {reason}; {remedy}", self.group).into())
    }

    /// Hands up to `most` waiting records to `handle`, and tells how many messages there were.
    #[inline]
    pub fn take(&mut self, most: usize, mut handle: impl FnMut(&Message)) -> anyhow::Result<usize> {
        let messages = self.queue.take(most);
        for message in messages.iter() {
            match message.error() {
                None => handle(message),
                Some(Code::AutoOffsetReset) => drop(self.stopped.insert(partition_of(message))),
                Some(code) => fetch_error(code, message)?,
            }
        }
        Ok(messages.len())
    }

    /// Whether a partition needs [`Self::resume_points`] and [`Self::reposition`] before it gives records again.
    pub fn has_stopped(&self) -> bool {
        !self.stopped.is_empty()
    }

    /// The group's offsets, or else `start`, or else the earliest. `None` means: ask again.
    pub fn resume_points(
        &self,
        partitions: &[Partition],
        start: impl Fn(&Partition) -> Option<i64>,
    ) -> anyhow::Result<Option<Vec<Resume>>> {
        renew_token(self.consumer.client());
        let ask = || {
            let committed = cluster::committed(&self.consumer, partitions, REQUEST_TIMEOUT)?;
            let doubtful = |(partition, committed): &(&Partition, &Option<_>)| {
                committed.is_none() || self.stopped.contains(partition)
            };
            let doubtful: Vec<_> =
                partitions.iter().zip(&committed).filter(doubtful).map(|(partition, _)| partition.clone()).collect();
            let edge = |edge| cluster::edge(&self.consumer, &doubtful, edge, REQUEST_TIMEOUT);
            let ranges = edge(Offset::Beginning)?.into_iter().zip(edge(Offset::End)?);
            KafkaResult::Ok((
                committed,
                doubtful.iter().cloned().zip(ranges).collect::<std::collections::HashMap<_, _>>(),
            ))
        };
        let (committed, ranges) = match ask() {
            Ok(answers) => answers,
            Err(error) => {
                self.judge(&error)?;
                let remedy = "if this lasts, run kafka-transactions.sh find-hanging";
                warn!("waiting for the offsets of the group `{}`: {error}; {remedy}", self.group);
                thread::sleep(Duration::from_millis(100));
                return Ok(None);
            }
        };
        let resume = |(partition, committed): (&Partition, Option<(i64, String)>)| {
            let (first, end) = ranges.get(partition).copied().unwrap_or((0, i64::MAX));
            let wanted = committed.as_ref().map(|(offset, _)| *offset).or_else(|| start(partition)).unwrap_or(first);
            anyhow::ensure!(
                wanted <= end,
                "the group `{}` is at offset {wanted} of {partition}, which ends at {end}, so the topic was made anew or \
                 lost data; reset the group's offsets with kafka-consumer-groups.sh",
                self.group
            );
            Ok(Resume { partition: partition.clone(), offset: wanted.max(first), committed })
        };
        partitions.iter().zip(committed).map(resume).collect::<anyhow::Result<_>>().map(Some)
    }

    pub fn accept(&mut self, resumes: &[Resume]) -> anyhow::Result<()> {
        (self.unanswered, self.assigned) = (None, true);
        self.assign(resumes.iter().map(|resume| (&resume.partition, resume.offset)))
    }

    pub fn release(&mut self, partitions: &[Partition]) -> anyhow::Result<()> {
        self.assigned = self.is_cooperative() && !self.assignment_lost();
        self.unanswered = None;
        self.unassign(partitions)
    }

    /// Moves partitions, and drops what was fetched ahead for them. If any has stopped, pass every assigned one.
    ///
    /// Call it for kept partitions after a cooperative rebalance too: librdkafka pauses them meanwhile, and skips
    /// the prefetch of one that had not given a record yet.
    pub fn reposition(&mut self, positions: &[(Partition, i64)]) -> anyhow::Result<()> {
        let at = || positions.iter().map(|(partition, offset)| (partition, *offset));
        let seek = || {
            let sought = self.consumer.seek_partitions(
                list_at(at().map(|(partition, offset)| (partition, Offset::Offset(offset)))),
                REQUEST_TIMEOUT,
            )?;
            sought.elements().iter().try_for_each(|element| element.error())
        };
        // A stopped partition refuses a seek.
        if positions.is_empty() || (self.stopped.is_empty() && seek().is_ok()) {
            return Ok(());
        }
        if self.is_cooperative() {
            self.unassign(&at().map(|(partition, _)| partition.clone()).collect::<Vec<_>>())?;
        }
        self.assign(at())
    }

    fn assign<'a>(&mut self, positions: impl Iterator<Item = (&'a Partition, i64)>) -> anyhow::Result<()> {
        let list = list_at(positions.map(|(partition, offset)| {
            self.queue.adopt(partition);
            self.stopped.remove(partition);
            (partition, Offset::Offset(offset))
        }));
        let assigned =
            if self.is_cooperative() { self.consumer.incremental_assign(&list) } else { self.consumer.assign(&list) };
        // A fetcher that was running is stopped first, which undoes its adoption. Any answer from librdkafka's main
        // thread shows that this has happened.
        drop(self.consumer.assignment());
        list.elements().iter().for_each(|element| self.queue.adopt(&Partition::of(element)));
        self.unless_fatal(assigned)
    }

    fn unassign(&mut self, partitions: &[Partition]) -> anyhow::Result<()> {
        self.stopped.retain(|stopped| !partitions.contains(stopped));
        let unassigned = if self.is_cooperative() {
            self.consumer.incremental_unassign(&list_of(partitions))
        } else {
            self.consumer.unassign()
        };
        self.unless_fatal(unassigned)
    }

    /// After a fatal error every call fails, and the next poll has the better message.
    fn unless_fatal(&self, outcome: KafkaResult<()>) -> anyhow::Result<()> {
        match outcome {
            Err(error) if self.consumer.client().fatal_error().is_none() => {
                Err(anyhow!("cannot change the assignment: {error}"))
            }
            _ => Ok(()),
        }
    }

    fn is_cooperative(&self) -> bool {
        matches!(self.consumer.rebalance_protocol(), RebalanceProtocol::Cooperative)
    }

    pub fn assignment_lost(&self) -> bool {
        self.consumer.assignment_lost()
    }

    /// What lets the broker refuse a commit from an earlier generation. `None` once the partitions are lost.
    pub fn proof_of_ownership(&self) -> Option<ConsumerGroupMetadata> {
        // In this order: metadata that is taken after a loss is blank.
        self.consumer.group_metadata().filter(|_| !self.assignment_lost())
    }

    /// Unlike the last record's offset, these move past transaction markers and aborted records.
    pub fn positions(&self) -> Vec<(Partition, i64)> {
        let list = self.consumer.position().unwrap_or_default();
        list.elements().iter().filter_map(|element| Some((Partition::of(element), offset_of(element)?))).collect()
    }

    pub fn known_end(&self, partition: &Partition) -> Option<i64> {
        self.queue.known_end(partition)
    }

    /// A commit outside any transaction. A failure is logged.
    pub fn commit<'a>(&self, offsets: impl IntoIterator<Item = (&'a Partition, i64, &'a str)>, wait: bool) {
        let list = commit_list(offsets);
        if list.count() > 0
            && let Err(error) = self.consumer.commit(&list, if wait { CommitMode::Sync } else { CommitMode::Async })
        {
            self.consumer.context().commit_failed(&error);
        }
    }

    /// Whether a commit has failed since this was last asked.
    pub fn take_commit_failure(&self) -> bool {
        std::mem::take(&mut self.consumer.context().inbox().commit_failed)
    }

    /// Whether the group has said which partitions are this member's.
    pub fn is_assigned(&self) -> bool {
        self.assigned
    }

    /// Under KIP-848 a member joins before it is assigned, and no event tells one that gets no partition.
    pub fn is_in_group(&self) -> bool {
        self.assigned || (self.broker_assigns && self.unanswered.is_none() && member_epoch(&self.consumer) > 0)
    }

    /// In the group, with a broker in reach.
    pub fn is_ready(&mut self, topic: &str) -> bool {
        let mut down = self.consumer.context().inbox().all_brokers_down;
        // librdkafka says when the last broker goes, but not when one is back.
        if down && Instant::now() > self.next_probe {
            down = self.consumer.fetch_metadata(Some(topic), Duration::from_millis(100)).is_err();
            self.consumer.context().inbox().all_brokers_down = down;
            self.next_probe = Instant::now() + Duration::from_secs(1);
        }
        self.is_in_group() && !down
    }
}

impl Drop for Member {
    /// A static member leaves its group only if it unsubscribes first.
    fn drop(&mut self) {
        let mut inbox = self.consumer.context().inbox();
        (inbox.closing, inbox.quiet) = (true, true);
        let unanswered: Vec<_> = self.unanswered.take().into_iter().chain(inbox.rebalances.drain(..)).collect();
        drop(inbox);
        unanswered.iter().for_each(|event| give_up(&self.consumer, event));
        self.consumer.unsubscribe();
        let deadline = Instant::now() + LEAVE_TIMEOUT;
        let holds_partitions = || self.consumer.assignment().is_ok_and(|assignment| assignment.count() > 0);
        // The request to leave goes out once the partitions are given up. A poll that ends early has served an event.
        while Instant::now() < deadline && self.consumer.client().fatal_error().is_none() {
            let calm_at = Instant::now() + LEAVE_CALM;
            self.consumer.poll(LEAVE_CALM);
            if Instant::now() >= calm_at && !holds_partitions() {
                return;
            }
        }
    }
}
