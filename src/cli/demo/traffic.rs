//! Generated logs, in the shapes of several logging libraries.

use chrono::{SecondsFormat, Utc};
use serde_json::{Value, json};

/// Tells generated records from posted ones.
pub const MARK: &str = "demo_record";
pub const STORM_SERVICE: &str = "search";
pub const FATAL_MESSAGE: &str = "ledger disk failed";

/// Each level's share in a hundred, its word, pino's number, and a message.
const LEVELS: [(u32, &str, u32, &str); 4] = [
    (30, "debug", 20, "cache probe"),
    (55, "info", 30, "request completed"),
    (10, "warn", 40, "slow query"),
    (5, "error", 50, "charge failed"),
];
const SERVICES: [&str; 3] = ["gateway", "gateway", "checkout"];
const TIERS: [&str; 8] = ["free", "free", "free", "free", "free", "premium", "premium", "enterprise"];
const EVENTS: [&str; 6] =
    ["http.request", "http.request", "db.query", "job.finished", "auth.refresh", "payment.captured"];

pub fn calm() -> String {
    let mut draw = fastrand::u32(..100);
    let (_, word, number, message) = LEVELS
        .into_iter()
        .find(|(share, ..)| draw.checked_sub(*share).map(|rest| draw = rest).is_none())
        .unwrap_or(LEVELS[0]);
    let (now, tier, event) = (Utc::now(), fastrand::choice(TIERS), fastrand::choice(EVENTS));
    let (time, millis) = (now.to_rfc3339_opts(SecondsFormat::Millis, true), now.timestamp_millis());
    let pino = json!({ "msg": message, "level": number, "time": millis, "customer_tier": tier, "event_type": event });
    let record = if fastrand::bool() {
        json!({ "message": message, "severity": word, "timestamp": time, "customer_tier": tier, "event_type": event })
    } else {
        pino
    };
    sent_by(SERVICES[fastrand::usize(..SERVICES.len())], record)
}

pub fn storm() -> String {
    sent_by(STORM_SERVICE, json!({ "msg": "retrying", "level": "debug" }))
}

pub fn fatal() -> String {
    sent_by("payments", json!({ "msg": FATAL_MESSAGE, "level": "fatal" }))
}

fn sent_by(service: &str, mut record: Value) -> String {
    (record["service"], record[MARK]) = (service.into(), true.into());
    record.to_string()
}
