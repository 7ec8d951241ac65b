//! Takes logs over HTTP and writes them to the first input topic, at least once.

mod body;
mod refusal;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use chrono::Utc;
use serde::Serialize;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;
use tracing::warn;

use crate::kafka::{Publisher, Receipt};
use crate::metrics::IngestMetrics;
use crate::record::{Record, Severity, splice, stream};
use crate::rules::Classifier;
use crate::topology::Topology;
use body::Budget;
use refusal::Refusal;

/// Records go to Kafka in slices, so that a body of tiny records cannot multiply in memory.
const RECORDS_PER_SLICE: usize = 10_000;
const RECORDS_IN_FLIGHT: usize = 100_000;

pub struct Settings {
    pub token: Option<String>,
    pub max_body_bytes: usize,
}

pub struct Ingest {
    token: Option<String>,
    budget: Budget,
    record_slots: Arc<Semaphore>,
    publisher: Publisher,
    topology: Arc<Topology>,
    metrics: IngestMetrics,
}

#[derive(Default, Serialize)]
struct Reply {
    accepted: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    truncated: Vec<Truncated>,
}

#[derive(Serialize)]
struct Truncated {
    /// From 0.
    index: usize,
    bytes: usize,
    severity: &'static str,
}

impl Ingest {
    pub fn routes(
        settings: Settings,
        publisher: Publisher,
        topology: Arc<Topology>,
        metrics: IngestMetrics,
    ) -> axum::Router {
        let ingest = Self {
            token: settings.token,
            budget: Budget::new(settings.max_body_bytes),
            record_slots: Arc::new(Semaphore::new(RECORDS_IN_FLIGHT)),
            publisher,
            topology,
            metrics,
        };
        axum::Router::new()
            .route("/logs", post(Self::answer))
            .route("/events", post(Self::answer))
            .fallback(async || Refusal::NotFound)
            .with_state(Arc::new(ingest))
    }

    async fn answer(State(ingest): State<Arc<Self>>, request: Request) -> Response {
        let began = Instant::now();
        let response = ingest.take(request).await.map(axum::Json).into_response();
        ingest.metrics.answered(response.status().as_str(), began.elapsed());
        response
    }

    async fn take(&self, request: Request) -> Result<Reply, Refusal> {
        self.authorise(&request)?;
        let (body, share) = self.budget.read(request).await?;
        if body.trim_ascii().is_empty() {
            return Err(Refusal::Empty);
        }
        // librdkafka's copies outlive a client that hangs up, so they hold the share too.
        let share = Arc::new(share);
        let (mut reply, mut records, mut classifier) = (Reply::default(), stream::split(&body).peekable(), None);
        while records.peek().is_some() {
            let slice: Vec<_> = records.by_ref().take(RECORDS_PER_SLICE).collect();
            let (free, wanted) = (Arc::clone(&self.record_slots), slice.len() as u32);
            // Once a slice is stored, a refusal would have the client send it again.
            let slots = if reply.accepted == 0 {
                free.try_acquire_many_owned(wanted).ok()
            } else {
                free.acquire_many_owned(wanted).await.ok()
            };
            let (slots, max_record_bytes) = (slots.ok_or(Refusal::Busy)?, self.publisher.max_record_bytes());
            let (receipt, settled) = Receipt::new((slots, Arc::clone(&share)));
            for (record, index) in slice.iter().zip(reply.accepted..) {
                if record.len() <= max_record_bytes {
                    self.publisher.send(record, &[], &receipt);
                    continue;
                }
                let classifier = classifier.get_or_insert_with(|| Classifier::new(Arc::clone(&self.topology)));
                let severity = classifier
                    .classify(&Record::new(record), Utc::now())
                    .map(|decision| decision.severity())
                    .unwrap_or_default();
                self.publisher.send(&self.cut_to_fit(record, severity), &[], &receipt);
                reply.truncated.push(Truncated { index, bytes: record.len(), severity: severity.as_str() });
            }
            drop(receipt);
            if let Err(cause) = settled.await {
                warn!("Kafka did not take posted records: {cause}");
                self.publisher.recover();
                return Err(Refusal::Kafka(cause));
            }
            reply.accepted += slice.len();
            self.metrics.records.inc_by(slice.len() as u64);
        }
        self.metrics.bytes.inc_by(body.len() as u64);
        self.metrics.truncated.inc_by(reply.truncated.len() as u64);
        Ok(reply)
    }

    fn authorise(&self, request: &Request) -> Result<(), Refusal> {
        let Some(token) = &self.token else { return Ok(()) };
        let given = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        match given {
            Some((scheme, given))
                if scheme.eq_ignore_ascii_case("bearer") && given.trim().as_bytes().ct_eq(token.as_bytes()).into() =>
            {
                Ok(())
            }
            _ => Err(Refusal::Unauthorised),
        }
    }

    /// Leaves a tenth of the limit free, so that the router's annotations do not get it cut a second time.
    fn cut_to_fit(&self, record: &[u8], severity: Severity) -> Vec<u8> {
        let (mut cut, tail) = (Vec::new(), format!(r#","severity":"{severity}""#));
        splice::write_truncated(record, tail.as_bytes(), self.publisher.max_record_bytes() / 10 * 9, &mut cut);
        cut
    }
}
