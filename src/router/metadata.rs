//! The text that the router stores beside each of the group's offsets.

use std::fmt;

const FROM: &str = "logtriage1 from=";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OffsetMetadata {
    /// The offset at which routing began, so that `audit` asks for nothing older.
    pub from: i64,
}

impl OffsetMetadata {
    pub const VERSION: u32 = 1;

    /// Text that logtriage did not write says nothing.
    pub fn parse(text: &str) -> Self {
        Self { from: text.strip_prefix(FROM).and_then(|offset| offset.parse().ok()).unwrap_or(0) }
    }
}

impl fmt::Display for OffsetMetadata {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.from == 0 { Ok(()) } else { write!(formatter, "{FROM}{}", self.from) }
    }
}
