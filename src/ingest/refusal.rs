//! Why a post was not taken, and how the client is told.

use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the body holds no records")]
    Empty,
    #[error("the body cannot be read: {0}")]
    Unreadable(String),
    #[error("send the token as `Authorization: Bearer TOKEN`")]
    Unauthorised,
    #[error("post to /logs or /events")]
    NotFound,
    #[error("the body arrived too slowly")]
    TooSlow,
    #[error("the body is larger than {0} bytes, after inflating; send smaller batches, or raise --ingest-max-body")]
    TooLarge(usize),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("too many records are waiting for Kafka; try again")]
    Busy,
    #[error("Kafka did not take every record ({0}); try again")]
    Kafka(String),
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, header) = match self {
            Self::Empty | Self::Unreadable(_) => (StatusCode::BAD_REQUEST, None),
            Self::Unauthorised => (StatusCode::UNAUTHORIZED, Some((WWW_AUTHENTICATE, "Bearer"))),
            Self::NotFound => (StatusCode::NOT_FOUND, None),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, None),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, None),
            Self::Unsupported(_) => (StatusCode::UNSUPPORTED_MEDIA_TYPE, None),
            Self::Busy => (StatusCode::TOO_MANY_REQUESTS, Some((RETRY_AFTER, "1"))),
            Self::Kafka(_) => (StatusCode::SERVICE_UNAVAILABLE, Some((RETRY_AFTER, "5"))),
        };
        let mut response = (status, axum::Json(serde_json::json!({ "error": self.to_string() }))).into_response();
        response.headers_mut().extend(header.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
