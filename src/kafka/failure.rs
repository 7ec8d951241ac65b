//! Every error of a transaction becomes one of a few outcomes.

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, Producer};

use super::context::Context;

/// Why a transaction is not known to have committed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The group has moved on since the records were read.
    #[error("{0}")]
    Stale(String),
    /// A broker was away, or slow. The transaction is aborted, or will be.
    #[error("{0}")]
    Transient(String),
    /// The commit was asked for, and only the group's offsets can tell what came of it.
    #[error("{0}")]
    InDoubt(String),
    /// The transaction timed out, or another producer has this id.
    #[error("the producer was fenced")]
    Fenced,
    #[error("the topic `{topic}` refused a record or batch for its size")]
    TooLarge { topic: String },
    /// Only a person can help. The text says how.
    #[error("{0}")]
    Fatal(String),
}

/// What an error means for the router.
pub fn judge(code: Code, detail: &str, topic: &str) -> Failure {
    let fatal = |remedy: &str| Failure::Fatal(format!("{detail}; {remedy}"));
    match code {
        Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch => Failure::Fenced,
        Code::IllegalGeneration | Code::UnknownMemberId | Code::FencedInstanceId | Code::StaleMemberEpoch => {
            Failure::Stale(detail.to_owned())
        }
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => Failure::TooLarge { topic: topic.to_owned() },
        Code::TransactionalIdAuthorizationFailed => {
            fatal("grant this principal Write on transactional ids with the prefix `<group>-`")
        }
        Code::TopicAuthorizationFailed => {
            fatal("grant this principal Write on the lanes and the dead letters, and Read on the input")
        }
        Code::InvalidRecord => fatal("check that the topic is not compacted, and that the broker validates no schema"),
        Code::GroupAuthorizationFailed => fatal("grant this principal Read on the group"),
        Code::InvalidTransactionTimeout => {
            fatal("set transaction.timeout.ms below the broker's transaction.max.timeout.ms")
        }
        Code::UnsupportedFeature | Code::UnsupportedForMessageFormat => fatal("logtriage needs Kafka 2.5 or later"),
        _ => Failure::Transient(detail.to_owned()),
    }
}

pub fn judge_call(error: &KafkaError, producer: &BaseProducer<Context>) -> Failure {
    let (code, detail) = match (producer.client().fatal_error(), error) {
        (Some(fatal), _) => fatal,
        (None, KafkaError::Transaction(error)) => (error.code(), error.string()),
        (None, other) => (other.rdkafka_error_code().unwrap_or(Code::Unknown), other.to_string()),
    };
    judge(code, &producer.context().secrets.hide_in(&detail), "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_person_must_mend_is_fatal() {
        for code in [Code::MessageTimedOut, Code::Conflict, Code::Fatal] {
            assert_eq!(judge(code, "why", ""), Failure::Transient("why".to_owned()), "{code}");
        }
        for code in [Code::IllegalGeneration, Code::UnknownMemberId, Code::FencedInstanceId] {
            assert_eq!(judge(code, "why", ""), Failure::Stale("why".to_owned()), "{code}");
        }
        for code in [Code::Fenced, Code::InvalidProducerEpoch] {
            assert_eq!(judge(code, "why", ""), Failure::Fenced, "{code}");
        }
        for code in
            [Code::TopicAuthorizationFailed, Code::GroupAuthorizationFailed, Code::TransactionalIdAuthorizationFailed]
        {
            assert!(matches!(judge(code, "why", ""), Failure::Fatal(text) if text.starts_with("why; grant")), "{code}");
        }
        assert_eq!(judge(Code::MessageSizeTooLarge, "why", "low"), Failure::TooLarge { topic: "low".to_owned() });
    }
}
