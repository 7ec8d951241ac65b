//! Takes logs over HTTP and writes each record to the first input topic, at least once.

mod body;
mod otlp;
mod oversize;
mod post;
mod refusal;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use subtle::ConstantTimeEq;

use crate::kafka::{Connection, TopicInfo};
use crate::metrics::IngestMetrics;
use crate::record::batch::{Splitter, Unsplit};
use crate::record::{otlp::may_be_request, stream};
use crate::rules::CurrentRules;
use body::{Budget, MediaType};
use otlp::Encoding;
use post::{Reply, Store};
use refusal::Refusal;

pub struct Settings {
    /// With none, anyone may post.
    pub tokens: Vec<String>,
    pub max_body_bytes: usize,
}

pub struct Ingest {
    tokens: Vec<String>,
    budget: Budget,
    store: Store,
    metrics: IngestMetrics,
}

impl Ingest {
    pub fn new(
        settings: Settings,
        connection: &Connection,
        [input, dead_letter]: [&TopicInfo; 2],
        rules: CurrentRules,
        metrics: IngestMetrics,
    ) -> anyhow::Result<Self> {
        let store = Store::new(connection, input, dead_letter, rules, metrics.clone())?;
        Ok(Self { tokens: settings.tokens, budget: Budget::new(settings.max_body_bytes), store, metrics })
    }

    pub fn routes(self) -> axum::Router {
        axum::Router::new()
            .route("/logs", post(Self::answer))
            .route("/events", post(Self::answer))
            .route("/v1/logs", post(Self::answer_otlp))
            .fallback(async || Refusal::NotFound)
            .with_state(Arc::new(self))
    }

    async fn answer(State(ingest): State<Arc<Self>>, request: Request) -> Response {
        let began = Instant::now();
        ingest.counted(ingest.take(request).await.map(axum::Json).into_response(), began)
    }

    async fn answer_otlp(State(ingest): State<Arc<Self>>, request: Request) -> Response {
        let (began, encoding) = (Instant::now(), Encoding::of(MediaType::of(request.headers())));
        let taken = ingest.take_otlp(request, encoding).await;
        ingest.counted(encoding.unwrap_or(Encoding::Json).respond(taken), began)
    }

    fn counted(&self, response: Response, began: Instant) -> Response {
        self.metrics.answered(response.status().as_str(), began.elapsed());
        response
    }

    async fn take(&self, request: Request) -> Result<Reply, Refusal> {
        self.authorise(&request)?;
        let media_type = MediaType::of(request.headers());
        if media_type == MediaType::Msgpack {
            return Err(Refusal::Unsupported("msgpack is not read; set `Format json` in Fluent Bit's http output"));
        }
        let body = self.budget.read(request).await?;
        let split = |splitter: &mut Splitter, add: &mut dyn FnMut(&[u8])| {
            if media_type == MediaType::Protobuf || may_be_request(&body) {
                match splitter.split_protobuf(&body, 0, &mut *add) {
                    Ok(()) => return Ok(()),
                    Err(Unsplit::TooMany) => return Err(Refusal::TooMany),
                    Err(_) if media_type == MediaType::Protobuf => return Err(Refusal::NOT_OTLP),
                    Err(_) => {}
                }
            }
            if body.trim_ascii().is_empty() {
                return Err(Refusal::Empty);
            }
            // A batch past the limit is stored as it is, and the router makes it a dead letter.
            stream::split(&body).for_each(|value| splitter.split(value, 0, &mut *add).unwrap_or_else(|_| add(value)));
            Ok(())
        };
        self.store.post(body.len(), split).await
    }

    async fn take_otlp(&self, request: Request, encoding: Option<Encoding>) -> Result<Reply, Refusal> {
        self.authorise(&request)?;
        let encoding = encoding.ok_or(Refusal::Unsupported("send application/x-protobuf or application/json"))?;
        let body = self.budget.read(request).await?;
        let split = |splitter: &mut Splitter, add: &mut dyn FnMut(&[u8])| {
            let protobuf = encoding.to_protobuf(&body).map_err(Unsplit::from);
            match protobuf.and_then(|request| splitter.split_protobuf(&request, 0, add)) {
                Ok(()) | Err(Unsplit::NoBatch) => Ok(()),
                Err(Unsplit::TooMany) => Err(Refusal::TooMany),
                Err(Unsplit::Undecodable(cause)) => Err(Refusal::Unreadable(cause.to_string())),
            }
        };
        self.store.post(body.len(), split).await
    }

    fn authorise(&self, request: &Request) -> Result<(), Refusal> {
        let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let given = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        let is_given = |token: &String| given.is_some_and(|given| given.as_bytes().ct_eq(token.as_bytes()).into());
        if self.tokens.is_empty() || self.tokens.iter().any(is_given) { Ok(()) } else { Err(Refusal::Unauthorised) }
    }
}
