//! A span of time, by the records' Kafka timestamps.

/// Timestamps need not ascend, so a reader starts at the first record of the window, and passes over any outside it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    pub since_ms: Option<i64>,
    pub until_ms: Option<i64>,
}

impl Window {
    pub fn contains(self, timestamp_ms: Option<i64>) -> bool {
        timestamp_ms.is_none_or(|ms| {
            self.since_ms.is_none_or(|since| ms >= since) && self.until_ms.is_none_or(|until| ms < until)
        })
    }
}
