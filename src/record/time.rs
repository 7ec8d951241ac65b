//! Reads the times that producers write.

use std::ops::Range;

use chrono::{DateTime, FixedOffset, NaiveDateTime, Utc};
use chrono_tz::Tz;

/// The years 2000 to 2099, within which seconds, milliseconds, microseconds and nanoseconds cannot be confused.
const PLAUSIBLE_SECONDS: Range<i64> = 946_684_800..4_102_444_800;
const MAX_LENGTH: usize = 64;

/// Spellings that chrono's lenient RFC 3339 parser does not take. Anything may follow the offset, as Go's `UTC` does.
const ZONED_FORMATS: [&str; 4] =
    ["%Y-%m-%d %H:%M:%S%.f %#z", "%Y-%m-%dT%H:%M:%S%.f%#z", "%d/%b/%Y:%H:%M:%S %z", "%Y%m%dT%H%M%S%.f%#z"];
const LOCAL_FORMATS: [&str; 3] = ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f", "%Y/%m/%d %H:%M:%S%.f"];

/// A time with no offset is read only when `zone` says where it was written.
pub fn parse(text: &[u8], zone: Option<Tz>) -> Option<DateTime<Utc>> {
    let text = str::from_utf8(text.trim_ascii()).ok().filter(|text| text.len() <= MAX_LENGTH)?;
    let time = match DateTime::parse_from_rfc3339(text) {
        Ok(time) => time.to_utc(),
        Err(_) if text.bytes().all(|byte| byte.is_ascii_digit() || b".eE+".contains(&byte)) => from_epoch(text)?,
        Err(_) => from_other_spelling(text, zone)?,
    };
    PLAUSIBLE_SECONDS.contains(&time.timestamp()).then_some(time)
}

fn from_epoch(text: &str) -> Option<DateTime<Utc>> {
    if text.contains(['e', 'E']) {
        return from_epoch(&text.parse::<f64>().ok()?.to_string());
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let whole: i64 = whole.parse().ok()?;
    let per_second =
        [1, 1_000, 1_000_000, 1_000_000_000].into_iter().find(|unit| PLAUSIBLE_SECONDS.contains(&(whole / unit)))?;
    let mut digit_nanos = 1_000_000_000 / per_second;
    let mut nanos = whole * digit_nanos;
    for digit in fraction.chars() {
        digit_nanos /= 10;
        nanos += i64::from(digit.to_digit(10)?) * digit_nanos;
    }
    Some(DateTime::from_timestamp_nanos(nanos))
}

fn from_other_spelling(original: &str, zone: Option<Tz>) -> Option<DateTime<Utc>> {
    // Python and log4j write a comma before the fraction.
    let mut buffer = [0; MAX_LENGTH];
    for (slot, byte) in buffer.iter_mut().zip(original.bytes()) {
        *slot = if byte == b',' { b'.' } else { byte };
    }
    let text = str::from_utf8(&buffer[..original.len()]).ok()?;

    if let Some(local) = LOCAL_FORMATS.iter().find_map(|format| NaiveDateTime::parse_from_str(text, format).ok()) {
        return Some(local.and_local_timezone(zone?).earliest()?.to_utc());
    }
    text.parse::<DateTime<FixedOffset>>()
        .ok()
        .or_else(|| ZONED_FORMATS.iter().find_map(|format| Some(DateTime::parse_and_remainder(text, format).ok()?.0)))
        .or_else(|| DateTime::parse_from_rfc2822(original).ok())
        .map(|time| time.to_utc())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_spellings_give_the_same_time() {
        let expected = DateTime::from_timestamp(1_773_480_413, 0);
        for text in [
            "2026-03-14T09:26:53Z",
            "2026-03-14 10:26:53+01:00",
            "2026-03-14T10:26:53,000+0100",
            "2026-03-14 10:26:53+01",
            "2026-03-14 09:26:53 UTC",
            "2026-03-14 09:26:53.000 +0000 UTC",
            "14/Mar/2026:09:26:53 +0000",
            "Sat, 14 Mar 2026 09:26:53 GMT",
            "1773480413",
            "1.773480413e9",
            "1773480413000.0",
            "1773480413000000000",
        ] {
            assert_eq!(parse(text.as_bytes(), None), expected, "{text}");
        }
    }

    #[test]
    fn a_time_without_an_offset_needs_a_zone() {
        let text = b"2026-03-14 18:26:53,000";
        assert_eq!(parse(text, None), None);
        assert_eq!(parse(text, Some(chrono_tz::Asia::Tokyo)), DateTime::from_timestamp(1_773_480_413, 0));
    }

    #[test]
    fn numbers_outside_the_century_are_not_times() {
        for text in ["0", "12345", "5000000000", "1e400", "-1773480413", ""] {
            assert_eq!(parse(text.as_bytes(), None), None, "{text}");
        }
    }
}
