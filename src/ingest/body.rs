//! Reads a request's body, within limits on its size, on its time, and on the memory of all bodies together.

use std::io::{self, Read};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderName};
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::refusal::Refusal;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
/// All bodies together may take this many times the limit of one, and at least `MIN_BUDGET_BYTES`.
const BODIES_IN_BUDGET: usize = 5;
const MIN_BUDGET_BYTES: usize = 80 << 20;
/// This much of a body is outside the budget, since the number of connections bounds it.
const FREE_BYTES: usize = 16 << 10;
const INFLATE_STEP_BYTES: u64 = 64 << 10;

pub struct Budget {
    max_body_bytes: usize,
    free_bytes: Arc<Semaphore>,
}

/// A body's part of the budget, which is taken as its bytes arrive: a header alone reserves nothing.
struct Share(OwnedSemaphorePermit);

pub struct ReadBody {
    bytes: Vec<u8>,
    _share: Share,
}

impl Deref for ReadBody {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Budget {
    pub fn new(max_body_bytes: usize) -> Self {
        Self {
            max_body_bytes,
            free_bytes: Arc::new(Semaphore::new((max_body_bytes * BODIES_IN_BUDGET).max(MIN_BUDGET_BYTES))),
        }
    }

    pub async fn read(&self, request: Request) -> Result<ReadBody, Refusal> {
        let gzipped = is_gzipped(request.headers())?;
        if request.body().size_hint().lower() > self.max_body_bytes as u64 {
            return Err(Refusal::TooLarge(self.max_body_bytes));
        }
        let mut share = Share(self.take(0)?);
        let bytes = self.receive(request.into_body(), &mut share).await?;
        if !gzipped {
            return Ok(ReadBody { bytes, _share: share });
        }
        let mut inflated_share = Share(self.take(0)?);
        Ok(ReadBody { bytes: self.inflate(&bytes, &mut inflated_share).await?, _share: inflated_share })
    }

    async fn receive(&self, mut body: Body, share: &mut Share) -> Result<Vec<u8>, Refusal> {
        let (deadline, mut bytes) = (Instant::now() + BODY_TIMEOUT, Vec::new());
        while let Some(frame) = timeout_at(deadline.min(Instant::now() + SILENCE_TIMEOUT), body.frame())
            .await
            .map_err(|_| Refusal::TooSlow)?
        {
            if let Some(data) = frame.map_err(|cause| Refusal::Unreadable(cause.to_string()))?.data_ref() {
                self.grow(share, bytes.len() + data.len())?;
                bytes.extend_from_slice(data);
            }
        }
        Ok(bytes)
    }

    async fn inflate(&self, body: &[u8], share: &mut Share) -> Result<Vec<u8>, Refusal> {
        let (mut decoder, mut bytes) = (flate2::bufread::MultiGzDecoder::new(body), Vec::new());
        let unreadable = |cause: io::Error| Refusal::Unreadable(format!("it is not valid gzip: {cause}"));
        while decoder.by_ref().take(INFLATE_STEP_BYTES).read_to_end(&mut bytes).map_err(unreadable)? > 0 {
            self.grow(share, bytes.len())?;
            tokio::task::consume_budget().await;
        }
        Ok(bytes)
    }

    fn grow(&self, share: &mut Share, total_bytes: usize) -> Result<(), Refusal> {
        if total_bytes > self.max_body_bytes {
            return Err(Refusal::TooLarge(self.max_body_bytes));
        }
        let needed = total_bytes.saturating_sub(FREE_BYTES);
        share.0.merge(self.take(needed - share.0.num_permits())?);
        // Each body leaves as much free as it holds, so large ones can never shut smaller ones out.
        if self.free_bytes.available_permits() < needed { Err(Refusal::Busy) } else { Ok(()) }
    }

    fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
        Arc::clone(&self.free_bytes).try_acquire_many_owned(bytes as u32).map_err(|_| Refusal::Busy)
    }
}

/// What the `Content-Type` says, as far as that matters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MediaType {
    Protobuf,
    Msgpack,
    Json,
    Other,
}

impl MediaType {
    pub fn of(headers: &HeaderMap) -> Self {
        let given = header(headers, CONTENT_TYPE);
        let known =
            [("protobuf", Self::Protobuf), ("grpc", Self::Protobuf), ("msgpack", Self::Msgpack), ("json", Self::Json)];
        known.into_iter().find(|(word, _)| given.contains(word)).map_or(Self::Other, |(_, media_type)| media_type)
    }
}

fn header(headers: &HeaderMap, name: HeaderName) -> String {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().trim().to_ascii_lowercase()
}

fn is_gzipped(headers: &HeaderMap) -> Result<bool, Refusal> {
    match header(headers, CONTENT_ENCODING).as_str() {
        "" | "identity" => Ok(false),
        "gzip" | "x-gzip" => Ok(true),
        _ => Err(Refusal::Unsupported(
            "this Content-Encoding is not read; set the shipper's compression to gzip or none",
        )),
    }
}
