//! What a transaction is made of, and the three ways in which it ends.

use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode as Code;

use super::ffi::Outgoing;
use super::offsets::Commit;

/// Input offsets, and the group metadata under which their records were read. The broker refuses the offsets if the
/// group has moved on since.
#[derive(Clone)]
pub struct Transaction<G> {
    pub offsets: Vec<Commit>,
    pub group_metadata: G,
    /// Whether to abort if a quota holds its records back, because more urgent ones wait behind it.
    pub yields_to_quota: bool,
}

#[derive(Debug)]
pub enum Outcome {
    Committed,
    /// It has not committed and never will. The next producer with this id ends it, if this one could not.
    Aborted(Failure, AbortProof),
    /// The commit was asked for. If the failure is [`Failure::Unanswered`], it can be asked for again; otherwise only
    /// the group's offsets can tell what came of it.
    Unknown(Failure),
}

/// Shows that a transaction did not commit, so that aborting it once more cannot undo anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortProof(());

impl Outcome {
    pub(super) fn aborted(failure: Failure) -> Self {
        Self::Aborted(failure, AbortProof(()))
    }

    #[cfg(test)]
    pub fn faked_abort(failure: Failure) -> Self {
        Self::aborted(failure)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The group has moved on since the records were read.
    #[error("{0}")]
    StaleGeneration(String),
    /// A broker was away, or slow.
    #[error("{0}")]
    Transient(String),
    #[error("the commit has no answer yet: {0}")]
    Unanswered(String),
    /// The transaction timed out, or another producer has this id.
    #[error("the producer was fenced")]
    Fenced,
    #[error("the topic `{topic}` refused a record or batch for its size")]
    TooLarge { topic: String },
    #[error("Kafka refused the offsets for the size of their metadata; if this lasts, raise offset.metadata.max.bytes")]
    MetadataTooLarge,
    #[error("a quota held back a batch of the backlog, and records that overtake were waiting behind it")]
    Throttled,
    /// Only a person can help. The text says how.
    #[error("{0}")]
    Fatal(String),
}

impl Failure {
    /// What an error of librdkafka's means for a transaction.
    pub(super) fn of(code: Code, detail: &str, topic: &str) -> Self {
        let fatal = |remedy: &str| Self::Fatal(format!("{detail}; {remedy}"));
        match code {
            Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch => Self::Fenced,
            Code::IllegalGeneration | Code::UnknownMemberId | Code::FencedInstanceId | Code::StaleMemberEpoch => {
                Self::StaleGeneration(detail.to_owned())
            }
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => Self::TooLarge { topic: topic.to_owned() },
            Code::ThrottlingQuotaExceeded => Self::Throttled,
            Code::OffsetMetadataTooLarge | Code::InvalidCommitOffsetSize => Self::MetadataTooLarge,
            Code::TransactionalIdAuthorizationFailed => {
                fatal("grant this principal Write on transactional ids with the prefix `<group>-`")
            }
            Code::TopicAuthorizationFailed => {
                fatal("grant this principal Write on the lanes and the dead letters, and Read on the input")
            }
            Code::InvalidRecord => {
                fatal("check that the topic is not compacted, and that the broker validates no schema")
            }
            Code::GroupAuthorizationFailed => fatal("grant this principal Read on the group"),
            Code::InvalidTransactionTimeout => {
                fatal("set transaction.timeout.ms below the broker's transaction.max.timeout.ms")
            }
            Code::UnsupportedCompressionType | Code::UnsupportedForMessageFormat => {
                fatal("if the cluster lacks lz4, pass -X compression.type=gzip, or none")
            }
            Code::UnsupportedFeature => fatal("logtriage needs transactions, and Kafka 2.5 or later"),
            _ => Self::Transient(detail.to_owned()),
        }
    }
}

/// Holding one proves that earlier producers with its id are fenced, and that their transactions have ended.
pub trait Producer {
    type GroupMetadata;

    /// Commits the records and the offsets together.
    fn commit<'a>(
        &mut self,
        transaction: &Transaction<Self::GroupMetadata>,
        records: impl Iterator<Item = Outgoing<'a>>,
    ) -> Outcome;

    /// Only the producer that asked for a commit can learn how it ended, so call this after [`Failure::Unanswered`].
    fn retry_commit(&mut self) -> Outcome;

    /// Writes abort markers to the group's offsets and to these partitions, by aborting a transaction that has them.
    ///
    /// A broker that aborts a timed-out transaction while it starts up can leave out the markers. The offsets then stay
    /// unreadable for ever, and the next commit would take the old records in.
    fn repair_markers(
        &mut self,
        aborted: AbortProof,
        transaction: &Transaction<Self::GroupMetadata>,
        partitions: impl Iterator<Item = (usize, i32)>,
    ) -> Result<(), Failure>;

    /// How long a broker will hold the next request back, if the last commit exceeded a quota.
    fn throttle(&self) -> Option<Duration>;

    /// Whether it is safe to begin a transaction. Call it now and then while idle, since it also serves events.
    fn is_usable(&mut self) -> bool;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_person_must_mend_is_fatal() {
        let of = |code| Failure::of(code, "why", "low");
        for code in [Code::MessageTimedOut, Code::Conflict, Code::Fatal] {
            assert_eq!(of(code), Failure::Transient("why".to_owned()), "{code}");
        }
        for code in [Code::IllegalGeneration, Code::UnknownMemberId, Code::FencedInstanceId] {
            assert_eq!(of(code), Failure::StaleGeneration("why".to_owned()), "{code}");
        }
        for code in [Code::Fenced, Code::InvalidProducerEpoch] {
            assert_eq!(of(code), Failure::Fenced, "{code}");
        }
        for code in
            [Code::TopicAuthorizationFailed, Code::GroupAuthorizationFailed, Code::TransactionalIdAuthorizationFailed]
        {
            assert!(matches!(of(code), Failure::Fatal(text) if text.starts_with("why; grant")), "{code}");
        }
        assert_eq!(of(Code::MessageSizeTooLarge), Failure::TooLarge { topic: "low".to_owned() });
    }
}
