//! Generated logs, in the shapes of several logging libraries.

use chrono::{SecondsFormat, Utc};
use serde_json::json;

/// The member that tells generated records from posted ones. It holds the time of sending.
pub const SENT_MEMBER: &str = "demo_sent_ms";

/// Each level's share in a thousand, its word, pino's number, and a message.
const LEVELS: [(u32, &str, u32, &str); 5] = [
    (300, "debug", 20, "cache probe"),
    (550, "info", 30, "request completed"),
    (100, "warn", 40, "slow query"),
    (45, "error", 50, "charge failed"),
    (5, "fatal", 60, "heap exhausted"),
];
const TIERS: [&str; 8] = ["free", "free", "free", "free", "free", "premium", "premium", "enterprise"];
const EVENTS: [&str; 6] =
    ["http.request", "http.request", "db.query", "job.finished", "auth.refresh", "payment.captured"];

pub fn record() -> String {
    let mut draw = fastrand::u32(..1000);
    let (_, word, number, message) = LEVELS
        .into_iter()
        .find(|(share, ..)| draw.checked_sub(*share).map(|rest| draw = rest).is_none())
        .unwrap_or(LEVELS[0]);
    let (now, tier, event) = (Utc::now(), fastrand::choice(TIERS), fastrand::choice(EVENTS));
    let (time, millis) = (now.to_rfc3339_opts(SecondsFormat::Millis, true), now.timestamp_millis());
    let pino = json!({ "level": number, "time": millis, "msg": message, "customer_tier": tier, "event_type": event });
    let mut record = match fastrand::u8(..3) {
        0 => {
            json!({ "timestamp": time, "severity": word, "message": message, "customer_tier": tier, "event_type": event })
        }
        1 => json!({ "time": time, "stream": "stdout", "log": pino.to_string() }),
        _ => pino,
    };
    record[SENT_MEMBER] = millis.into();
    record.to_string()
}
