//! What an endpoint's answer means. Pure. Reasons still hold whatever secrets the endpoint put in them.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde::Deserialize;
use serde_json::Value;

use crate::deliver::parcel::{Fault, Refusal, Response, Verdict};
use crate::record::otlp;

/// The most that is read of an answer that says what became of each record, and of any other.
pub const MAX_BYTES: usize = 16 << 20;
pub const SHOWN_BYTES: usize = 16 << 10;
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(5);

fn fault_of(status: u16) -> Option<Fault> {
    match status {
        200..300 => None,
        400 | 409 | 413 | 422 => Some(Fault::Content),
        500..600 => Some(Fault::Server),
        _ => Some(Fault::Elsewhere),
    }
}

fn start_of(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(SHOWN_BYTES)]).into_owned()
}

pub fn of_status(status: u16, headers: &HeaderMap, text: &[u8]) -> Verdict {
    let Some(fault) = fault_of(status) else { return Ok(()) };
    let after = headers.get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?, Utc::now()));
    let advice = match status {
        401 | 403 => "check the credentials in --to and --header; ",
        300..=399 | 404 | 405 => "check --to; ",
        406 | 415 => "check --format; ",
        _ => "",
    };
    let reason = format!("{advice}{}", if text.is_empty() { "no text".to_owned() } else { start_of(text) });
    Err(Refusal { fault, status: Some(status), reason, retry_after: after.unwrap_or_default() })
}

/// Seconds, or an HTTP date.
fn retry_after(value: &str, now: DateTime<Utc>) -> Option<Duration> {
    let until = || (DateTime::parse_from_rfc2822(value).ok()?.to_utc() - now).to_std().ok();
    Some(value.trim().parse().ok().map(Duration::from_secs).or_else(until)?.min(LONGEST_RETRY_AFTER))
}

/// A success from something else, such as a login page, has stored nothing.
fn foreign(protocol: &str, text: &[u8]) -> Response {
    let reason = format!("its answer is not {protocol}; check --to and --format; {}", start_of(text));
    Response::Whole(Err(Refusal::new(Fault::Elsewhere, reason)))
}

pub fn of_bulk(text: &[u8], records: usize) -> Response {
    #[derive(Deserialize)]
    struct Answer<'a> {
        #[serde(borrow)]
        items: Vec<BTreeMap<&'a str, Item>>,
    }
    #[derive(Deserialize)]
    struct Item {
        status: u16,
        error: Option<Value>,
    }
    let items = serde_json::from_slice::<Answer<'_>>(text).map_or_default(|answer| answer.items);
    let verdict = |Item { status, error }| {
        // The document is there already, from an attempt whose answer was lost.
        let Some(fault) = fault_of(status).filter(|_| status != 409) else { return Ok(()) };
        Err(Refusal { status: Some(status), ..Refusal::new(fault, error.unwrap_or_default().to_string()) })
    };
    let verdicts: Vec<_> = items.into_iter().flat_map(BTreeMap::into_values).map(verdict).collect();
    if verdicts.len() == records { Response::Each(verdicts) } else { foreign("that of _bulk", text) }
}

/// OTLP does not say which records it rejected, so they have to be found as in any refused request.
pub fn of_otlp(text: &[u8]) -> Response {
    match otlp::read_rejection(text) {
        Ok(None) => Response::Whole(Ok(())),
        Ok(Some(reason)) => Response::Whole(Err(Refusal::new(Fault::Content, start_of(reason)))),
        // Some vendors answer with an empty JSON object whatever they were sent.
        Err(_) if text.trim_ascii() == b"{}" => Response::Whole(Ok(())),
        Err(_) => foreign("OTLP", text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(outcome: Response) -> Vec<Option<Fault>> {
        let verdicts = match outcome {
            Response::Whole(verdict) => vec![verdict],
            Response::Each(verdicts) => verdicts,
        };
        verdicts.into_iter().map(|verdict| verdict.err().map(|refusal| refusal.fault)).collect()
    }

    #[test]
    fn only_a_refusal_of_content_or_a_failure_can_be_a_records_fault() {
        assert_eq!([400, 413, 422].map(fault_of), [Some(Fault::Content); 3]);
        assert_eq!([500, 503].map(fault_of), [Some(Fault::Server); 2]);
        assert_eq!([301, 401, 403, 404, 408, 415, 429].map(fault_of), [Some(Fault::Elsewhere); 7]);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = DateTime::from_timestamp(1_773_480_413, 0).unwrap();
        let seconds = |value| retry_after(value, now).map(|after| after.as_secs());
        let expected = [Some(7), Some(7), Some(300), None];
        assert_eq!(["7", "Sat, 14 Mar 2026 09:27:00 GMT", "99999", "soon"].map(seconds), expected);
    }

    #[test]
    fn each_bulk_item_is_read_and_any_other_success_delivers_nothing() {
        let items = [201, 409, 400, 429].map(|status| format!(r#"{{"create":{{"status":{status}}}}}"#)).join(",");
        let answer = format!(r#"{{"errors":true,"items":[{items}]}}"#);
        assert_eq!(faults(of_bulk(answer.as_bytes(), 4)), [None, None, Some(Fault::Content), Some(Fault::Elsewhere)]);
        for other in [&answer, "", "<html>", "{}"] {
            assert_eq!(faults(of_bulk(other.as_bytes(), 5)), [Some(Fault::Elsewhere)], "{other}");
        }
    }

    #[test]
    fn a_partial_success_with_rejected_records_is_a_refusal_and_a_warning_is_not() {
        let fault = |answer: &[u8]| faults(of_otlp(answer))[0];
        assert_eq!([fault(b""), fault(b"\x0a\x00"), fault(b"\x0a\x04\x12\x02hm")], [None; 3]);
        assert_eq!(
            [fault(b"\x0a\x06\x08\x01\x12\x02no"), fault(b"<html>")],
            [Some(Fault::Content), Some(Fault::Elsewhere)]
        );
    }
}
