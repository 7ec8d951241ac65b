//! Tells the sender of a group of records when Kafka has all of them.

use std::sync::{Arc, OnceLock};

use rdkafka::error::RDKafkaErrorCode;
use tokio::sync::oneshot;

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotStored(RDKafkaErrorCode);

impl NotStored {
    pub fn is_too_large(&self) -> bool {
        matches!(self.0, RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::MessageBatchTooLarge)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Place {
    pub partition: i32,
    pub offset: i64,
}

/// Where the first record to be acknowledged is, if there was any.
type Stored = Result<Option<Place>, NotStored>;

/// Shared by a group of records. When the last of them is stored or has failed, it is dropped and reports for them all.
pub struct Receipt {
    first: OnceLock<Place>,
    failure: OnceLock<NotStored>,
    report: Option<oneshot::Sender<Stored>>,
    _held: Box<dyn Send + Sync>,
}

impl Receipt {
    /// `held` lives as long as librdkafka has any of the records. Drop the receipt before awaiting the outcome.
    pub fn new(held: impl Send + Sync + 'static) -> (Arc<Self>, impl Future<Output = Stored>) {
        let (report, outcome) = oneshot::channel();
        let receipt =
            Self { first: OnceLock::new(), failure: OnceLock::new(), report: Some(report), _held: Box::new(held) };
        (Arc::new(receipt), async { outcome.await.unwrap_or(Err(NotStored(RDKafkaErrorCode::Unknown))) })
    }

    pub(super) fn stored(&self, place: Place) {
        self.first.get_or_init(|| place);
    }

    pub(super) fn fail(&self, cause: RDKafkaErrorCode) {
        self.failure.get_or_init(|| NotStored(cause));
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if let Some(report) = self.report.take() {
            // Nobody listens if the client has hung up.
            let _ = report.send(self.failure.take().map_or(Ok(self.first.take()), Err));
        }
    }
}
