//! The headers that say where a dead letter came from, and why it is one.

use super::trailer::Source;
use super::{Headers, Unroutable};

pub const SOURCE_HEADER: &str = "logtriage-source";
pub const REASON_HEADER: &str = "logtriage-reason";
/// On a dead letter that its topic could not take whole. It gives the value's full size.
pub const CUT_HEADER: &str = "logtriage-cut-from";
/// The HTTP status with which the destination refused it.
pub const STATUS_HEADER: &str = "logtriage-status";
/// The start of what it said.
pub const ANSWER_HEADER: &str = "logtriage-answer";
pub const LANE_HEADER: &str = "logtriage-lane";
pub const GROUP_HEADER: &str = "logtriage-group";
/// Its scheme, host and port.
pub const DESTINATION_HEADER: &str = "logtriage-destination";
pub const HEADERS: [&str; 8] = [
    SOURCE_HEADER,
    REASON_HEADER,
    CUT_HEADER,
    STATUS_HEADER,
    ANSWER_HEADER,
    LANE_HEADER,
    GROUP_HEADER,
    DESTINATION_HEADER,
];
/// Brokers measure a record after compression, so a dead letter of up to this size is tried whatever its topic takes.
pub const HOPEFUL_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadReason {
    Empty,
    Binary,
    TooMany,
    /// The whole copy of a record that its lane, or the input, got in part.
    Truncated,
    /// The copy of a lane record that `deliver`'s destination would not take.
    Refused,
}

impl DeadReason {
    pub const OF_THE_ROUTER: [Self; 4] = [Self::Empty, Self::Binary, Self::TooMany, Self::Truncated];

    pub fn as_str(self) -> &'static str {
        ["empty", "binary", "too-many", "truncated", "refused"][self as usize]
    }
}

impl From<Unroutable> for DeadReason {
    fn from(cause: Unroutable) -> Self {
        match cause {
            Unroutable::Empty => Self::Empty,
            Unroutable::Binary => Self::Binary,
            Unroutable::TooMany => Self::TooMany,
        }
    }
}

pub fn header<'a>(mut headers: Headers<'a>, wanted: &str) -> Option<&'a [u8]> {
    headers.find(|(name, _)| *name == wanted.as_bytes())?.1
}

/// The input record that a dead letter stands for. `None` if it is only a copy of a lane record.
pub fn stands_for(headers: Headers<'_>) -> Option<Source<'_>> {
    let reason = header(headers, REASON_HEADER)?;
    let is_copy = [DeadReason::Truncated, DeadReason::Refused].iter().any(|copy| copy.as_str().as_bytes() == reason);
    Source::parse(header(headers, SOURCE_HEADER).filter(|_| !is_copy)?)
}
