//! Delivery by HTTP POST, and what each answer means.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{StatusCode, Url};
use tracing::{error, warn};

use super::destination::{Outcome, Parcel};
use crate::kafka::{NotStored, Publisher, Receipt};
use crate::record::dead_letter::{CUT_HEADER, DeadReason, REASON_HEADER, SOURCE_HEADER, STATUS_HEADER};
use crate::record::trailer::Trailer;

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
const HEADER_ROOM_BYTES: usize = 400;

#[derive(Debug, PartialEq, Eq)]
enum Answer {
    Taken,
    /// Something in this body is at fault.
    BadContent,
    TryLater,
    /// Nothing will get through until a person acts.
    RefusesAll,
}

fn judge(status: StatusCode) -> Answer {
    match status.as_u16() {
        200..300 => Answer::Taken,
        400 | 409 | 413 | 422 => Answer::BadContent,
        408 | 425 | 429 | 500..600 => Answer::TryLater,
        _ => Answer::RefusesAll,
    }
}

/// Seconds, or an HTTP date.
fn retry_after(value: &str, now: DateTime<Utc>) -> Option<Duration> {
    let until = || (DateTime::parse_from_rfc2822(value).ok()?.to_utc() - now).to_std().ok();
    Some(value.trim().parse().ok().map(Duration::from_secs).or_else(until)?.min(LONGEST_RETRY_AFTER))
}

/// Neither the URL nor the headers are ever shown: both can hold secrets.
pub struct Webhook {
    client: reqwest::Client,
    url: Url,
    dead_letters: Publisher,
}

impl Webhook {
    /// `headers` are lines of `Name: value`.
    pub fn new(
        url: &str,
        headers: &[String],
        timeout: Duration,
        dead_letters: impl FnOnce() -> anyhow::Result<Publisher>,
    ) -> anyhow::Result<Self> {
        let url = Url::parse(url).map_err(|cause| anyhow!("--to is not a URL: {cause}"))?;
        ensure!(matches!(url.scheme(), "http" | "https"), "--to must start with http:// or https://");
        let mut all = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/x-ndjson"))]);
        for (line, number) in
            headers.iter().flat_map(|lines| lines.lines()).filter(|line| !line.trim().is_empty()).zip(1..)
        {
            let (name, value) =
                parse_header(line).with_context(|| format!("--header number {number} is not `Name: value`"))?;
            all.insert(name, value);
        }
        let client = reqwest::Client::builder()
            .user_agent(concat!("logtriage/", env!("CARGO_PKG_VERSION")))
            .default_headers(all)
            .timeout(timeout)
            // A redirect would turn the POST into a GET whose success delivers nothing.
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        Ok(Self { client, url, dead_letters: dead_letters()? })
    }

    pub fn host(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub(super) async fn post(&self, Parcel { lane, body, alone }: Parcel) -> Outcome {
        let body = Bytes::from(body);
        let mut response =
            match self.client.post(self.url.clone()).header("X-Priority", &lane).body(body.clone()).send().await {
                Ok(response) => response,
                Err(cause) => {
                    warn!("cannot deliver `{lane}`, and will try again: {:#}", anyhow!(cause.without_url()));
                    return Outcome::Retry { after: Duration::ZERO };
                }
            };
        let status = response.status();
        let after = response.headers().get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?, Utc::now()));
        // Only a connection whose answer has been read can be used again.
        while let Ok(Some(_)) = response.chunk().await {}
        match (judge(status), alone) {
            (Answer::Taken, _) => return Outcome::Delivered,
            (Answer::BadContent, None) => return Outcome::Split,
            (Answer::BadContent, Some(place)) => match self.dead_letter(body.trim_ascii_end(), &place, status).await {
                Ok(()) => {
                    warn!("the destination answered {status} to {place}, which is now a dead letter");
                    return Outcome::DeadLettered;
                }
                Err(cause) => {
                    error!("cannot write the refused record {place} as a dead letter, and will try again: {cause}")
                }
            },
            (Answer::TryLater, _) => warn!("the destination answered {status} to `{lane}`; trying again"),
            (Answer::RefusesAll, _) => {
                error!(
                    "the destination refuses everything with {status}; check --to and --header; nothing is discarded meanwhile"
                );
            }
        }
        Outcome::Retry { after: after.unwrap_or_default() }
    }

    async fn dead_letter(&self, record: &[u8], place: &str, status: StatusCode) -> Result<(), NotStored> {
        let source = Trailer::read(record).map_or_else(|| place.to_owned(), |trailer| trailer.source.to_string());
        let (room, size) =
            (self.dead_letters.max_record_bytes().saturating_sub(HEADER_ROOM_BYTES), record.len().to_string());
        let mut headers = vec![
            (SOURCE_HEADER, source.as_str()),
            (REASON_HEADER, DeadReason::Refused.as_str()),
            (STATUS_HEADER, status.as_str()),
        ];
        headers.extend((record.len() > room).then_some((CUT_HEADER, size.as_str())));
        let (receipt, settled) = Receipt::new(());
        self.dead_letters.send(&record[..record.len().min(room)], &headers, &receipt);
        drop(receipt);
        settled.await.map(drop).inspect_err(|cause| self.dead_letters.recover(cause))
    }
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    let mut value = HeaderValue::from_str(value.trim()).ok()?;
    value.set_sensitive(true);
    Some((name.trim().parse().ok()?, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_of_content_can_discard_a_record() {
        let answer = |code| judge(StatusCode::from_u16(code).unwrap());
        assert_eq!([400, 413, 422].map(answer), [const { Answer::BadContent }; 3]);
        assert_eq!([408, 429, 500, 503].map(answer), [const { Answer::TryLater }; 4]);
        assert_eq!([301, 401, 403, 404, 405, 415].map(answer), [const { Answer::RefusesAll }; 6]);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = DateTime::from_timestamp(1_773_480_413, 0).unwrap();
        let seconds = |value| retry_after(value, now).map(|after| after.as_secs());
        assert_eq!(
            ["7", "Sat, 14 Mar 2026 09:27:00 GMT", "99999", "soon"].map(seconds),
            [Some(7), Some(7), Some(300), None]
        );
    }
}
