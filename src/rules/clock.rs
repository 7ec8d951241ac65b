//! The time that annotations see.

use chrono::{DateTime, SecondsFormat, Utc};

/// The last time that was given, and its text where an annotation needs it.
#[derive(Debug)]
pub struct Clock {
    pub now: DateTime<Utc>,
    pub text: Option<String>,
}

impl Clock {
    pub fn new(keeps_text: bool) -> Self {
        Self { now: DateTime::UNIX_EPOCH, text: keeps_text.then(|| time_text(DateTime::UNIX_EPOCH)) }
    }

    #[inline]
    pub fn set(&mut self, now: DateTime<Utc>) {
        if self.text.is_some() && self.now.timestamp_millis() != now.timestamp_millis() {
            self.text = Some(time_text(now));
        }
        self.now = now;
    }
}

pub fn time_text(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}
