//! The router's place in its group, which it takes again when another session has held its name.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tracing::warn;

use super::commit_thread::CommitThread;
use super::poller::{Poller, Turn};
use super::recovery::twin_message;
use super::sorter::Now;
use super::streak::Streak;
use crate::kafka::{Connection, GroupError, Member, Subscription};
use crate::service::Status;

/// Longer than a KIP-848 session, which is 45 s by default.
const INSTANCE_TIMEOUT: Duration = Duration::from_secs(75);
/// After an outage a replica can be replaced by its own late request. Twins replace each other again and again.
const MAX_REPLACEMENTS: usize = 3;
const REJOIN_BACKOFF: Duration = Duration::from_millis(500);

pub struct Membership<'r> {
    connection: &'r Connection,
    instance: &'r str,
    status: &'r Status,
    subscription: Subscription,
    member: Option<Member>,
    replaced: Streak,
    kept_out: Streak,
}

impl<'r> Membership<'r> {
    pub fn new(connection: &'r Connection, instance: &'r str, status: &'r Status, subscription: Subscription) -> Self {
        Self {
            connection,
            instance,
            status,
            subscription,
            member: None,
            replaced: Streak::default(),
            kept_out: Streak::default(),
        }
    }

    pub fn has_joined(&self) -> bool {
        self.member.is_some()
    }

    /// Until the poller stops.
    pub fn route(&mut self, poller: &mut Poller<CommitThread>) -> anyhow::Result<()> {
        let Self { connection, instance, status, .. } = *self;
        while !status.is_stopping() {
            let join = || Member::join(connection, self.subscription.clone());
            let mut member = self.member.take().map_or_else(join, Ok)?;
            let gives_up = match route(poller, &mut member) {
                Ok(()) => {
                    self.member = Some(member);
                    break;
                }
                Err(GroupError::Other(error)) => return Err(error),
                Err(GroupError::Replaced) => self.replaced.extend(Instant::now()).events >= MAX_REPLACEMENTS,
                Err(GroupError::InstanceInUse) => self.kept_out.extend(Instant::now()).duration() > INSTANCE_TIMEOUT,
            };
            ensure!(!gives_up, twin_message(instance));
            warn!("another session holds the name `{instance}`; joining again");
            poller.lose_membership();
            thread::sleep(REJOIN_BACKOFF);
        }
        Ok(())
    }
}

fn route(poller: &mut Poller<CommitThread>, member: &mut Member) -> Result<(), GroupError> {
    loop {
        let now = Now::read();
        match poller.turn(member, now)? {
            Turn::Again => {}
            Turn::SleepUntil(time) => thread::park_timeout(time - now.steady),
            Turn::Stopped => return Ok(()),
        }
    }
}
