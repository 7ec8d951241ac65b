//! The encodings and replies of OTLP/HTTP.

use std::borrow::Cow;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::body::MediaType;
use super::post::Reply;
use super::refusal::Refusal;
use crate::record::otlp::{self, Undecodable, put_bytes, put_varint};
use crate::record::unframe;

#[derive(Clone, Copy)]
pub enum Encoding {
    Protobuf,
    Json,
}

impl Encoding {
    pub fn of(media_type: MediaType) -> Option<Self> {
        match media_type {
            MediaType::Protobuf => Some(Self::Protobuf),
            MediaType::Json => Some(Self::Json),
            MediaType::Msgpack | MediaType::Other => None,
        }
    }

    pub fn to_protobuf(self, body: &[u8]) -> Result<Cow<'_, [u8]>, Box<Undecodable>> {
        let Self::Json = self else { return Ok(body.into()) };
        let mut request = Vec::new();
        otlp::from_json(unframe(body), &mut request).map(|()| request.into())
    }

    /// An `ExportLogsServiceResponse`, or a `google.rpc.Status`.
    pub fn respond(self, taken: Result<Reply, Refusal>) -> Response {
        let mut protobuf = Vec::new();
        let (mut response, json) = match taken.map(|reply| warning(&reply)) {
            Ok(None) => (StatusCode::OK.into_response(), json!({})),
            // No record is rejected, which makes a partial success a warning.
            Ok(Some(warning)) => {
                let mut partial_success = Vec::new();
                put_bytes(&mut partial_success, 2, warning.as_bytes());
                put_bytes(&mut protobuf, 1, &partial_success);
                (StatusCode::OK.into_response(), json!({ "partialSuccess": { "errorMessage": warning } }))
            }
            Err(refusal) => {
                let mut response = refusal.without_body();
                // OTLP's clients do not retry a 408.
                if response.status() == StatusCode::REQUEST_TIMEOUT {
                    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
                }
                let (code, message) = (grpc_code(response.status()), refusal.to_string());
                put_varint(&mut protobuf, 1, code);
                put_bytes(&mut protobuf, 2, message.as_bytes());
                (response, json!({ "code": code, "message": message }))
            }
        };
        let (media_type, body) = match self {
            Self::Protobuf => ("application/x-protobuf", protobuf),
            Self::Json => ("application/json", json.to_string().into_bytes()),
        };
        response.headers_mut().insert(CONTENT_TYPE, axum::http::HeaderValue::from_static(media_type));
        response.map(|_| body.into())
    }
}

fn grpc_code(status: StatusCode) -> u64 {
    const INVALID_ARGUMENT: u64 = 3;
    const UNAVAILABLE: u64 = 14;
    const UNAUTHENTICATED: u64 = 16;
    match status {
        StatusCode::UNAUTHORIZED => UNAUTHENTICATED,
        StatusCode::SERVICE_UNAVAILABLE => UNAVAILABLE,
        _ => INVALID_ARGUMENT,
    }
}

fn warning(reply: &Reply) -> Option<String> {
    let (first, cut) = (reply.truncated.first()?.index, reply.truncated.len());
    let copies = match reply.truncated.iter().filter(|record| record.lost).count() {
        0 => "each is whole in the dead letters".to_owned(),
        lost => format!("{lost} did not fit the dead letters either, and the rest of those is lost"),
    };
    Some(format!(
        "{} had to be cut to fit Kafka, the first at index {first}; {copies}",
        crate::terminal::counted(cut, "record")
    ))
}
