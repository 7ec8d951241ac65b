//! A member of a consumer group. Rebalances reach its owner as interruptions, to be answered outside any callback.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerGroupMetadata, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use tracing::{error, warn};

use super::connection::Connection;
use super::context::{Context, Rebalance, give_up};
use super::fetcher::{Fetcher, Halt, Prefetch};
use super::ffi::{Fetched, member_epoch};
use super::group::{GroupConsumer, GroupError, Health, Interruption, Resume};
use super::offsets::{self, Commit, Committed, commit_list, ensure_known_version};
use super::partition::{Partition, list_at, list_of};
use super::pauses::Pauses;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_millis(100);
const PROBE_PERIOD: Duration = Duration::from_secs(1);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);
const LEAVE_POLL_TIMEOUT: Duration = Duration::from_millis(100);

/// KIP-848 groups take these from the broker, and refuse them.
const CLASSIC_DEFAULTS: [(&str, &str); 3] = [
    ("session.timeout.ms", "10000"),
    // A member learns of a rebalance from its next heartbeat.
    ("heartbeat.interval.ms", "300"),
    // Eager: one round, and no commit is refused because the generation moved on beneath it.
    ("partition.assignment.strategy", "roundrobin"),
];

#[derive(Clone)]
pub struct Subscription {
    pub group: String,
    /// With one, the member is static.
    pub instance: Option<String>,
    pub topics: Vec<String>,
    pub prefetch: Prefetch,
    /// Where a partition starts while the group has no offset for it, if not at its beginning.
    pub starts: HashMap<Partition, i64>,
    /// The newest format of offset metadata that the owner can read.
    pub metadata_version: u32,
}

pub struct Member {
    fetcher: Fetcher,
    subscription: Subscription,
    /// Each with the last offset that [`Self::commit`] was given, which the group may have refused.
    owned: BTreeMap<Partition, Option<Committed>>,
    pauses: Pauses,
    resets: u64,
    /// librdkafka waits until this has been answered.
    rebalance: Option<Rebalance>,
    /// Under the eager protocol: the generation that gave the owned partitions, and the one that began `rebalance`.
    ///
    /// If the topics change or the session ends while a rebalance is unanswered, librdkafka joins again with no revoke.
    /// Its current metadata would then vouch for partitions that others have been given.
    granted_under: Option<Arc<ConsumerGroupMetadata>>,
    offered_under: Option<Arc<ConsumerGroupMetadata>>,
    /// Whether the group follows KIP-848.
    broker_assigns: bool,
    assigned: bool,
    /// Why the last [`GroupConsumer::resume`] failed.
    waiting_for: Option<String>,
    bootstrap_servers: String,
    probe_at: Instant,
}

impl Member {
    /// The calling thread is unparked when records or events arrive.
    pub fn join(connection: &Connection, subscription: Subscription) -> anyhow::Result<Self> {
        // This is how soon new partitions are noticed.
        let mut defaults = vec![("topic.metadata.refresh.interval.ms", "10000")];
        let broker_assigns = connection.get("group.protocol").is_some_and(|name| name.eq_ignore_ascii_case("consumer"));
        if !broker_assigns {
            defaults.extend(CLASSIC_DEFAULTS);
        }
        let mut fixed = vec![("group.id", subscription.group.as_str())];
        fixed.extend(subscription.instance.as_deref().map(|instance| ("group.instance.id", instance)));
        let fetcher = Fetcher::new(connection, subscription.prefetch, &defaults, &fixed)?;
        fetcher.consumer.subscribe(&subscription.topics.iter().map(String::as_str).collect::<Vec<_>>())?;
        Ok(Self {
            fetcher,
            subscription,
            owned: BTreeMap::new(),
            pauses: Pauses::default(),
            resets: 0,
            rebalance: None,
            granted_under: None,
            offered_under: None,
            broker_assigns,
            assigned: false,
            waiting_for: None,
            bootstrap_servers: connection.brokers().to_owned(),
            probe_at: Instant::now(),
        })
    }

    fn consumer(&self) -> &BaseConsumer<Context> {
        &self.fetcher.consumer
    }

    fn serve_events(&mut self) -> Result<(), GroupError> {
        self.fetcher.serve_events().iter().try_for_each(|error| self.ensure_recoverable(error))
    }

    /// Passes over what librdkafka recovers from by itself; the context has logged that.
    fn ensure_recoverable(&self, error: &KafkaError) -> Result<(), GroupError> {
        let (code, reason) = match self.consumer().client().fatal_error() {
            Some((Code::FencedInstanceId, _)) => return Err(GroupError::Replaced),
            Some((Code::UnreleasedInstanceId, _)) => return Err(GroupError::InstanceInUse),
            Some((_, reason)) => (Code::Fatal, self.consumer().context().secrets.hide_in(&reason)),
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
        Err(anyhow!("cannot consume in the group `{}`: {reason}; {remedy}", self.subscription.group).into())
    }

    /// Moves the group's offsets back where they stand for records that are gone, and others have taken their place.
    /// This comes before a revoke is answered, since the next owner would not know.
    fn reset_replaced_partitions(&mut self) -> Result<KafkaResult<()>, GroupError> {
        let refresh = |topic: &String| self.consumer().fetch_metadata(Some(topic), REQUEST_TIMEOUT).map(drop);
        let refreshed = self.subscription.topics.iter().try_for_each(refresh);
        self.serve_events()?;
        let mut resets = Vec::new();
        for (partition, halt) in self.fetcher.halts() {
            match *halt {
                Halt::Recreated => resets.push((partition.clone(), 0, "its topic was made anew")),
                Halt::Truncated { end } => resets.push((partition.clone(), end, "Kafka has lost the end of its log")),
                Halt::Parked | Halt::OutOfRange | Halt::Unreadable { .. } => {}
            }
        }
        let reset = |(partition, offset, cause): (Partition, i64, &str)| {
            let group_offset = offsets::committed(self.consumer(), std::slice::from_ref(&partition), REQUEST_TIMEOUT)?;
            // Metadata can list records past the offset.
            let is_stale = |it: &Committed| it.offset > offset || (it.offset == offset && !it.metadata.is_empty());
            if group_offset.iter().flatten().any(is_stale) {
                let commit = (partition.clone(), Committed { offset, metadata: String::new() });
                self.consumer().commit(&commit_list(&[commit]), CommitMode::Sync)?;
            }
            error!("{partition} is read again from offset {offset}: {cause}, with any records that were still unread");
            self.resets += 1;
            self.subscription.starts.remove(&partition);
            self.owned.entry(partition.clone()).and_modify(|saved| *saved = None);
            self.pauses.remove(&partition);
            self.fetcher.mark_out_of_range(&partition);
            Ok(())
        };
        Ok(refreshed.and_then(|()| resets.into_iter().try_for_each(reset)))
    }

    /// The group's offsets, or else the subscription's starts, or else the earliest.
    fn resume_points(&mut self) -> KafkaResult<Vec<Resume>> {
        let partitions: Vec<_> = self.owned.keys().cloned().collect();
        let committed = offsets::committed(self.consumer(), &partitions, REQUEST_TIMEOUT)?;
        let resume = |((partition, saved), committed): ((&Partition, &Option<Committed>), _)| {
            let (committed, start) = (saved.clone().or(committed), self.subscription.starts.get(partition));
            let offset = committed.as_ref().map(|committed| committed.offset).or(start.copied()).unwrap_or(0);
            Resume { partition: partition.clone(), offset, committed }
        };
        let mut resumes: Vec<_> = self.owned.iter().zip(committed).map(resume).collect();

        let is_doubtful = |resume: &&mut Resume| {
            resume.committed.is_none() || self.fetcher.halts().contains(&(resume.partition.clone(), Halt::OutOfRange))
        };
        let doubtful: Vec<_> = resumes.iter_mut().filter(is_doubtful).collect();
        let partitions: Vec<_> = doubtful.iter().map(|resume| resume.partition.clone()).collect();
        let watermarks = |which| offsets::watermarks(self.consumer(), &partitions, which, REQUEST_TIMEOUT);
        let ranges = watermarks(Offset::Beginning)?.into_iter().zip(watermarks(Offset::End)?);
        for (Resume { partition, offset, .. }, (first, end)) in doubtful.into_iter().zip(ranges) {
            *offset = first.max(*offset);
            if *offset > end {
                error!(
                    "{partition} is paused: it ends at offset {end}, and the group `{}` is at {offset}, so Kafka has \
                     lost data; stop the group, and reset its offset with kafka-consumer-groups.sh",
                    self.subscription.group
                );
                self.pauses.add_for_good(partition, *offset);
            }
        }
        Ok(resumes)
    }

    fn ensure_known_version(&self, Resume { partition, committed, .. }: &Resume) -> anyhow::Result<()> {
        let metadata = committed.as_ref().map_or("", |committed| &committed.metadata);
        ensure_known_version(partition, metadata, self.subscription.metadata_version)
    }

    fn start_reading(&mut self, resumes: &[Resume], added: Option<&[Partition]>, now: Instant) -> anyhow::Result<()> {
        let is_added = |resume: &&Resume| added.is_some_and(|added| added.contains(&resume.partition));
        let at = |resume: &Resume| (resume.partition.clone(), Offset::Offset(resume.offset));
        let (new, kept): (Vec<_>, Vec<_>) = resumes.iter().partition(is_added);
        for Resume { partition, offset, .. } in resumes {
            self.fetcher.start(partition, *offset);
            if self.pauses.holds(partition, *offset, now) {
                self.fetcher.halt(partition, Halt::Unreadable { offset: *offset, reason: String::new() });
            }
        }
        if added.is_some() {
            self.assign(&new.into_iter().map(at).collect::<Vec<_>>())?;
        }
        // Kept partitions are moved even if their offset stands. librdkafka pauses them during a cooperative
        // rebalance, and skips the prefetch of one that had not given a record yet.
        let kept: Vec<_> = kept.into_iter().map(at).collect();
        if kept.is_empty() || self.seek(&kept).is_ok() {
            return Ok(());
        }
        // A partition that stopped on an offset out of range refuses a seek.
        if self.is_cooperative() {
            self.unassign(&kept.iter().map(|(partition, _)| partition.clone()).collect::<Vec<_>>())?;
        }
        self.assign(&kept)
    }

    /// Answers the group with partitions whose offsets are not known yet.
    ///
    /// Never use a logical offset here, such as the end. If a seek overtakes its lookup, librdkafka looks it up again
    /// and goes there, past any records between.
    fn park(&mut self, partitions: Vec<Partition>) -> anyhow::Result<()> {
        for partition in &partitions {
            self.fetcher.start(partition, 0);
            self.fetcher.halt(partition, Halt::Parked);
        }
        self.assign(&partitions.into_iter().map(|partition| (partition, Offset::Offset(0))).collect::<Vec<_>>())
    }

    fn seek(&self, positions: &[(Partition, Offset)]) -> KafkaResult<()> {
        let sought = self.consumer().seek_partitions(list_at(positions.iter().cloned()), REQUEST_TIMEOUT)?;
        sought.elements().iter().try_for_each(|element| element.error())
    }

    fn assign(&self, positions: &[(Partition, Offset)]) -> anyhow::Result<()> {
        self.unless_fatal(self.fetcher.assign(positions, self.is_cooperative()))
    }

    fn release(&mut self, partitions: &[Partition]) -> anyhow::Result<()> {
        self.assigned = self.is_cooperative() && !self.assignment_lost();
        for partition in partitions {
            self.owned.remove(partition);
            self.pauses.remove(partition);
        }
        self.unassign(partitions)?;
        partitions.iter().for_each(|partition| self.fetcher.forget(partition));
        Ok(())
    }

    fn unassign(&self, partitions: &[Partition]) -> anyhow::Result<()> {
        let consumer = self.consumer();
        self.unless_fatal(if self.is_cooperative() {
            consumer.incremental_unassign(&list_of(partitions))
        } else {
            consumer.unassign()
        })
    }

    /// After a fatal error every call fails, and the next poll has the better message.
    fn unless_fatal(&self, result: KafkaResult<()>) -> anyhow::Result<()> {
        match result {
            Err(error) if self.consumer().client().fatal_error().is_none() => {
                Err(anyhow!("cannot change the assignment: {error}"))
            }
            _ => Ok(()),
        }
    }

    fn wait_for_offsets(&mut self, error: &KafkaError) -> Result<(), GroupError> {
        self.ensure_recoverable(error)?;
        let reason = format!("waiting for the offsets of the group `{}`: {error}", self.subscription.group);
        let tool = format!("kafka-transactions.sh --bootstrap-server {}", self.bootstrap_servers);
        warn!(
            "{reason}; if the brokers are up and this lasts a minute, a transaction hangs: for each broker's ID run \
             `{tool} find-hanging --max-transaction-timeout 1 --broker-id ID`, and for each row that it shows, with \
             __consumer_offsets last, `{tool} abort --topic TOPIC --partition PARTITION --start-offset STARTOFFSET`"
        );
        self.waiting_for = Some(reason);
        Ok(())
    }

    /// librdkafka joins as soon as a loss is answered. If the coordinator is still starting, it refuses, and librdkafka
    /// waits 2 s before it tries again. No transaction can hold the offset of a partition that does not exist.
    fn coordinator_answers(&mut self) -> Result<bool, GroupError> {
        let nowhere = Partition { topic: self.subscription.topics[0].clone(), index: i32::MAX };
        let error = offsets::committed(self.consumer(), &[nowhere], REQUEST_TIMEOUT).err();
        error.iter().try_for_each(|error| self.ensure_recoverable(error))?;
        let code = error.as_ref().and_then(KafkaError::rdkafka_error_code);
        let is_away = matches!(
            code,
            Some(
                Code::OperationTimedOut
                    | Code::WaitingForCoordinator
                    | Code::NotCoordinator
                    | Code::CoordinatorNotAvailable
                    | Code::CoordinatorLoadInProgress
            )
        );
        self.waiting_for =
            is_away.then(|| format!("waiting for the coordinator of the group `{}`", self.subscription.group));
        Ok(!is_away)
    }

    fn is_cooperative(&self) -> bool {
        matches!(self.consumer().rebalance_protocol(), RebalanceProtocol::Cooperative)
    }

    pub fn assignment_lost(&self) -> bool {
        self.consumer().assignment_lost()
    }

    /// A commit outside any transaction. A failure is logged.
    pub fn commit(&mut self, commits: Vec<Commit>, wait: bool) {
        let mode = if wait { CommitMode::Sync } else { CommitMode::Async };
        if !commits.is_empty()
            && let Err(error) = self.consumer().commit(&commit_list(&commits), mode)
        {
            self.consumer().context().commit_failed(&error);
        }
        for (partition, committed) in commits {
            self.owned.entry(partition).and_modify(|saved| *saved = Some(committed));
        }
    }

    /// Whether a commit has failed since this was last asked.
    pub fn take_commit_failure(&self) -> bool {
        std::mem::take(&mut self.consumer().context().inbox().commit_failed)
    }

    /// Whether the group has said which partitions are this member's.
    pub fn is_assigned(&self) -> bool {
        self.assigned
    }

    /// Under KIP-848 a member joins before it is assigned, and no event tells one that gets no partition.
    pub fn is_in_group(&self) -> bool {
        self.assigned || (self.broker_assigns && self.rebalance.is_none() && member_epoch(self.consumer()) > 0)
    }

    /// librdkafka says when the last broker goes, but not when one is back.
    fn has_lost_kafka(&mut self, now: Instant) -> bool {
        if self.consumer().context().inbox().all_brokers_down && now >= self.probe_at {
            let probe = self.consumer().fetch_metadata(Some(&self.subscription.topics[0]), PROBE_TIMEOUT);
            self.consumer().context().inbox().all_brokers_down = probe.is_err();
            self.probe_at = now + PROBE_PERIOD;
        }
        self.consumer().context().inbox().all_brokers_down
    }
}

impl GroupConsumer for Member {
    type GroupMetadata = Arc<ConsumerGroupMetadata>;

    fn poll(&mut self, now: Instant) -> Result<Option<Interruption>, GroupError> {
        self.serve_events()?;
        if self.rebalance.is_none() {
            self.rebalance = self.fetcher.consumer.context().inbox().rebalances.pop_front();
            if self.rebalance.is_some() {
                self.offered_under = self.consumer().group_metadata().map(Arc::new);
            }
        }
        let mut halted = self.pauses.any_due(now);
        for (partition, halt) in self.fetcher.halts() {
            match halt {
                Halt::Unreadable { offset, reason } if self.pauses.add(partition, *offset, now) => {
                    error!("{partition} is paused at offset {offset}, and is tried again each minute: {reason}");
                }
                Halt::Parked | Halt::Unreadable { .. } => {}
                Halt::OutOfRange | Halt::Truncated { .. } | Halt::Recreated => halted = true,
            }
        }
        Ok(match self.rebalance {
            Some(Rebalance::Assign(_)) => Some(Interruption::Assigned),
            Some(Rebalance::Revoke(_)) if self.assignment_lost() => Some(Interruption::Lost),
            Some(Rebalance::Revoke(_)) => Some(Interruption::Revoked),
            None => halted.then_some(Interruption::Halted),
        })
    }

    #[inline]
    fn take(&mut self, most: usize, handle: impl FnMut(&Fetched<'_>) -> ControlFlow<()>) -> anyhow::Result<usize> {
        self.fetcher.take_records(most, handle)
    }

    fn resume(&mut self, now: Instant) -> Result<Option<Vec<Resume>>, GroupError> {
        if matches!(self.rebalance, Some(Rebalance::Revoke(_)))
            && self.assignment_lost()
            && !self.coordinator_answers()?
        {
            return Ok(None);
        }
        let is_assign = matches!(self.rebalance, Some(Rebalance::Assign(_)));
        let has_partitions = is_assign || !(self.owned.is_empty() || self.assignment_lost());
        let reset = if has_partitions { self.reset_replaced_partitions()? } else { Ok(()) };
        let added = match self.rebalance.take() {
            Some(Rebalance::Revoke(partitions)) if self.is_cooperative() => self.release(&partitions).map(|()| None)?,
            Some(Rebalance::Revoke(_)) => {
                self.release(&self.owned.keys().cloned().collect::<Vec<_>>()).map(|()| None)?
            }
            Some(Rebalance::Assign(partitions)) => {
                // An eager assignment replaces the last, even one that was not revoked.
                if !self.is_cooperative() {
                    std::mem::take(&mut self.owned).keys().for_each(|partition| self.fetcher.forget(partition));
                    self.pauses = Pauses::default();
                    self.granted_under = self.offered_under.clone();
                }
                self.assigned = true;
                self.owned.extend(partitions.iter().map(|partition| (partition.clone(), None)));
                Some(partitions)
            }
            None => None,
        };
        let found = if self.owned.is_empty() { Ok(Vec::new()) } else { reset.and_then(|()| self.resume_points()) };
        match found {
            Ok(resumes) => {
                self.waiting_for = None;
                if let Err(unknown) = resumes.iter().try_for_each(|resume| self.ensure_known_version(resume)) {
                    // Leaving the group answers it.
                    self.rebalance = added.map(Rebalance::Assign);
                    return Err(unknown.into());
                }
                self.start_reading(&resumes, added.as_deref(), now)?;
                Ok(Some(resumes))
            }
            Err(error) => {
                added.map_or(Ok(()), |added| self.park(added))?;
                self.wait_for_offsets(&error).map(|()| None)
            }
        }
    }

    fn group_metadata(&self) -> Option<Self::GroupMetadata> {
        let metadata = self.granted_under.clone().or_else(|| self.consumer().group_metadata().map(Arc::new));
        // In this order: metadata that is taken after a loss is blank.
        metadata.filter(|_| !self.assignment_lost())
    }

    fn positions(&self) -> Vec<(Partition, i64)> {
        self.fetcher.positions()
    }

    fn known_end(&self, partition: &Partition) -> Option<i64> {
        self.fetcher.known_end(partition)
    }

    fn health(&mut self, now: Instant) -> Health {
        if self.pauses.len() > 0 {
            self.positions().iter().for_each(|(partition, position)| self.pauses.reached(partition, *position));
        }
        let trouble = if self.has_lost_kafka(now) {
            Some("no Kafka broker answers".to_owned())
        } else if !self.is_in_group() {
            Some(format!("waiting to join the group `{}`", self.subscription.group))
        } else {
            self.waiting_for.clone()
        };
        Health { trouble, paused_partitions: self.pauses.len(), resets: std::mem::take(&mut self.resets) }
    }
}

impl Drop for Member {
    /// A static member leaves its group only if it unsubscribes first.
    fn drop(&mut self) {
        let consumer = &self.fetcher.consumer;
        let mut inbox = consumer.context().inbox();
        (inbox.closing, inbox.quiet) = (true, true);
        let unanswered: Vec<_> = self.rebalance.take().into_iter().chain(inbox.rebalances.drain(..)).collect();
        drop(inbox);
        unanswered.iter().for_each(|rebalance| give_up(consumer, rebalance));
        consumer.unsubscribe();
        let deadline = Instant::now() + LEAVE_TIMEOUT;
        let holds_partitions = || consumer.assignment().is_ok_and(|assignment| assignment.count() > 0);
        // The request to leave goes out once the partitions are given up. A poll that ends early has served an event.
        while Instant::now() < deadline && consumer.client().fatal_error().is_none() {
            let quiet_at = Instant::now() + LEAVE_POLL_TIMEOUT;
            consumer.poll(LEAVE_POLL_TIMEOUT);
            if Instant::now() >= quiet_at && !holds_partitions() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests;
