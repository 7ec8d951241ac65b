//! Why a post was not taken, and how the client is told.

use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};

use crate::kafka::NotStored;
use crate::record::batch::Unsplit;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the body holds no records")]
    Empty,
    #[error("the body cannot be read: {0}")]
    Unreadable(String),
    #[error("send the token as `Authorization: Bearer TOKEN`")]
    Unauthorised,
    #[error("post to /logs, /events or /v1/logs")]
    NotFound,
    #[error("the body arrived too slowly")]
    TooSlow,
    #[error("the body is larger than {0} bytes, after inflating; send smaller batches, or raise --ingest-max-body")]
    TooLarge(usize),
    #[error("{}; send smaller batches", Unsplit::TooMany)]
    TooMany,
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("too many records are waiting for Kafka; try again")]
    Busy,
    #[error("Kafka did not take every record ({0}); try again")]
    Kafka(NotStored),
}

impl Refusal {
    pub const NOT_OTLP: Self =
        Self::Unsupported("the only protobuf that is read is OTLP's logs; set the shipper to `encoding: json`");

    pub fn without_body(&self) -> Response {
        let (status, header) = match self {
            Self::Empty | Self::Unreadable(_) => (StatusCode::BAD_REQUEST, None),
            Self::Unauthorised => (StatusCode::UNAUTHORIZED, Some((WWW_AUTHENTICATE, "Bearer"))),
            Self::NotFound => (StatusCode::NOT_FOUND, None),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, None),
            Self::TooLarge(_) | Self::TooMany => (StatusCode::PAYLOAD_TOO_LARGE, None),
            Self::Unsupported(_) => (StatusCode::UNSUPPORTED_MEDIA_TYPE, None),
            // Not 429, on which Fluentd drops its records.
            Self::Busy => (StatusCode::SERVICE_UNAVAILABLE, Some((RETRY_AFTER, "1"))),
            Self::Kafka(_) => (StatusCode::SERVICE_UNAVAILABLE, Some((RETRY_AFTER, "5"))),
        };
        let mut response = status.into_response();
        response.headers_mut().extend(header.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (head, _) = self.without_body().into_parts();
        (head, axum::Json(serde_json::json!({ "error": self.to_string() }))).into_response()
    }
}
