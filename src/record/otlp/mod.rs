//! OpenTelemetry's logs protocol. Each log record becomes one plain JSON object, with its resource and scope.
//!
//! JSON is first rewritten as protobuf, so there is one way from a request to its records. That way reads the wire
//! itself: generated types would hold a whole request in memory several times over, and would refuse all of its
//! records for one string that is not UTF-8, which the Collector does send. A property test holds it to those types.

mod flatten;
mod from_json;
mod schema;
mod unflatten;
mod wire;

pub use flatten::{Flattened, flatten};
pub use from_json::from_json;
pub use schema::{LOG_RECORD_MEMBERS, REQUEST_KEYS};
pub use unflatten::{read_rejection, unflatten, wrap};
pub use wire::{Undecodable, may_be_request, put_bytes, put_varint};

#[cfg(test)]
mod tests;
