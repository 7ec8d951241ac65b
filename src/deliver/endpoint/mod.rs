//! Delivery by HTTP POST.

mod answer;
mod client;
mod format;
mod template;

use std::io::Write;
use std::time::Duration;

use anyhow::anyhow;
pub use client::EndpointSettings;
use flate2::Compression;
use flate2::write::GzEncoder;
pub use format::Format;
use reqwest::Url;
pub use template::Template;
use tracing::warn;

use super::parcel::{Entry, Fault, Parcel, Refusal, Response, Verdict};
use super::retries::{Attempt, Standing};
use crate::kafka::{Publisher, Receipt};
use crate::record::dead_letter::{self as header, DeadReason};
use crate::record::trailer::Trailer;
use crate::secrets::Secrets;

/// For a dead letter's headers.
const HEADER_ROOM_BYTES: usize = 3_000;
const REASON_CHARACTERS: usize = 400;
/// How long the body of an answer is waited for, where the status has said all that matters.
const BODY_TIMEOUT: Duration = Duration::from_millis(250);

pub struct LaneName {
    pub lane: String,
    pub topic: String,
    pub group: String,
}

impl LaneName {
    fn place_of(&self, entry: &Entry) -> String {
        format!("{}/{}/{}", self.topic, entry.partition, entry.offset)
    }

    /// The record's place in the input, or else in the lane.
    fn source_of(&self, entry: &Entry, record: &[u8]) -> String {
        Trailer::read(record).map_or_else(|| self.place_of(entry), |trailer| trailer.source.to_string())
    }
}

/// Of its URL only the origin is ever shown, and none of its headers: both can hold secrets.
pub struct Endpoint {
    client: reqwest::Client,
    url: Url,
    format: Format,
    gzip: bool,
    secrets: Secrets,
    dead_letters: Publisher,
}

impl Endpoint {
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub(super) async fn send(&self, name: &LaneName, Attempt { parcel, standing, .. }: &Attempt) -> Response {
        let mut outcome = match standing {
            Standing::Blamed(refusal) => Response::Whole(self.write_dead_letters(name, parcel, refusal).await),
            _ => self.post(name, parcel).await.unwrap_or_else(|refusal| Response::Whole(Err(refusal))),
        };
        let verdicts = match &mut outcome {
            Response::Whole(verdict) => std::slice::from_mut(verdict),
            Response::Each(verdicts) => verdicts,
        };
        let is_itemised = verdicts.len() == parcel.entries().len();
        for (verdict, entry) in verdicts.iter_mut().zip(parcel.entries()) {
            let Err(refusal) = verdict else { continue };
            // Hidden first, or the cut could leave half a secret.
            refusal.reason = self.secrets.hide_in(refusal.reason.trim()).chars().take(REASON_CHARACTERS).collect();
            if is_itemised && refusal.fault != Fault::Elsewhere {
                warn!("the destination did not take the record {}, which is held: {refusal}", name.place_of(entry));
            } else {
                warn!("the destination did not take `{}`, and nothing is discarded: {refusal}", name.lane);
            }
        }
        outcome
    }

    async fn post(&self, name: &LaneName, parcel: &Parcel) -> Result<Response, Refusal> {
        let body = tokio::task::block_in_place(|| self.body(name, parcel));
        let body = body.map_err(|error| Refusal::new(Fault::Content, format!("{error:#}")))?;
        let unreachable =
            |cause: reqwest::Error| Refusal::new(Fault::Elsewhere, format!("{:#}", anyhow!(cause.without_url())));
        let request = self.client.post(self.url.clone()).header("X-Priority", &name.lane).body(body);
        let mut response = request.send().await.map_err(unreachable)?;

        // Only a connection whose answer has been read can be used again.
        let (mut text, is_needed) = (Vec::new(), response.status().is_success() && self.format.reads_answers());
        let read = async {
            while text.len() < if is_needed { answer::MAX_BYTES } else { answer::SHOWN_BYTES }
                && let Some(chunk) = response.chunk().await?
            {
                text.extend_from_slice(&chunk);
            }
            Ok(())
        };
        if is_needed {
            read.await.map_err(unreachable)?;
        } else {
            drop(tokio::time::timeout(BODY_TIMEOUT, read).await);
        }
        answer::of_status(response.status().as_u16(), response.headers(), &text)?;
        Ok(self.format.outcome(&text, parcel.entries().len()))
    }

    fn body(&self, name: &LaneName, parcel: &Parcel) -> anyhow::Result<Vec<u8>> {
        let body = self.format.encode(name, parcel)?;
        if !self.gzip {
            return Ok(body);
        }
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&body)?;
        Ok(encoder.finish()?)
    }

    async fn write_dead_letters(&self, name: &LaneName, parcel: &Parcel, refusal: &Refusal) -> Verdict {
        let (status, origin) = (refusal.status.map(|status| status.to_string()), self.origin());
        let room = self.dead_letters.max_record_bytes().saturating_sub(HEADER_ROOM_BYTES);
        let (receipt, stored) = Receipt::new(());
        for (entry, record) in parcel.records() {
            let (source, size) = (name.source_of(entry, record), record.len().to_string());
            let mut headers = vec![
                (header::SOURCE_HEADER, source.as_str()),
                (header::REASON_HEADER, DeadReason::Refused.as_str()),
                (header::LANE_HEADER, &name.lane),
                (header::GROUP_HEADER, &name.group),
                (header::DESTINATION_HEADER, &origin),
                (header::ANSWER_HEADER, &refusal.reason),
            ];
            headers.extend(status.as_deref().map(|status| (header::STATUS_HEADER, status)));
            headers.extend((record.len() > room).then_some((header::CUT_HEADER, size.as_str())));
            self.dead_letters.send(&record[..record.len().min(room)], &headers, &receipt);
            warn!("the record {} becomes a dead letter, since others are taken: {refusal}", name.place_of(entry));
        }
        drop(receipt);
        stored.await.map(drop).map_err(|cause| {
            self.dead_letters.recover(&cause);
            Refusal::new(Fault::Elsewhere, format!("cannot write a refused record as a dead letter: {cause}"))
        })
    }
}
