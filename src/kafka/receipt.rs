//! Tells the sender of a group of records when Kafka has all of them.

use std::sync::{Arc, OnceLock};

use rdkafka::error::RDKafkaErrorCode;
use tokio::sync::oneshot;

/// Shared by a group of records. When the last of them is settled, it is dropped and reports for them all.
pub struct Receipt {
    failure: OnceLock<RDKafkaErrorCode>,
    report: Option<oneshot::Sender<Result<(), String>>>,
    _held: Box<dyn Send + Sync>,
}

impl Receipt {
    /// `held` lives as long as librdkafka has any of the records. Drop the receipt before awaiting the outcome.
    pub fn new(held: impl Send + Sync + 'static) -> (Arc<Self>, impl Future<Output = Result<(), String>>) {
        let (report, outcome) = oneshot::channel();
        let receipt = Self { failure: OnceLock::new(), report: Some(report), _held: Box::new(held) };
        (Arc::new(receipt), async { outcome.await.map_err(|cause| cause.to_string())? })
    }

    pub(super) fn fail(&self, cause: RDKafkaErrorCode) {
        self.failure.get_or_init(|| cause);
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if let Some(report) = self.report.take() {
            // Nobody listens if the client has hung up.
            let _ = report.send(self.failure.get().map_or(Ok(()), |cause| Err(cause.to_string())));
        }
    }
}
