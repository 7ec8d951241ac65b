//! The numberings of levels. The same number means different things in each.

use crate::record::Severity::{self, Critical, Debug, Error, Fatal, Info, Trace, Unknown, Warn};

pub type Scale = fn(f64) -> Severity;

/// `steps` holds the lowest number of each severity, in ascending order, and ends with the first that is too high.
fn step(number: f64, steps: &[(u16, Severity)]) -> Severity {
    steps.iter().rfind(|&&(lowest, _)| number >= f64::from(lowest)).map_or(Unknown, |&(_, severity)| severity)
}

fn whole_step(number: f64, steps: &[(u16, Severity)]) -> Severity {
    if f64::from(number as u16) == number { step(number, steps) } else { Unknown }
}

pub fn syslog(number: f64) -> Severity {
    whole_step(number, &[(0, Fatal), (1, Critical), (3, Error), (4, Warn), (5, Info), (7, Debug), (8, Unknown)])
}

/// The facility times eight, plus the level.
pub fn syslog_priority(number: f64) -> Severity {
    if number < 192.0 { syslog(number % 8.0) } else { Unknown }
}

pub fn otel(number: f64) -> Severity {
    whole_step(number, &[(1, Trace), (5, Debug), (9, Info), (13, Warn), (17, Error), (21, Fatal), (25, Unknown)])
}

pub fn python(number: f64) -> Severity {
    whole_step(number, &[(1, Trace), (10, Debug), (20, Info), (30, Warn), (40, Error), (50, Critical)])
}

pub fn pino(number: f64) -> Severity {
    whole_step(number, &[(10, Trace), (20, Debug), (30, Info), (40, Warn), (50, Error), (60, Fatal), (61, Unknown)])
}

pub fn cloud_logging(number: f64) -> Severity {
    whole_step(
        number,
        &[(100, Debug), (200, Info), (400, Warn), (500, Error), (600, Critical), (800, Fatal), (801, Unknown)],
    )
}

pub fn monolog(number: f64) -> Severity {
    whole_step(
        number,
        &[(100, Debug), (200, Info), (300, Warn), (400, Error), (500, Critical), (600, Fatal), (601, Unknown)],
    )
}

pub fn windows(number: f64) -> Severity {
    whole_step(number, &[(0, Info), (1, Critical), (2, Error), (3, Warn), (4, Info), (5, Debug), (6, Unknown)])
}

pub fn app_insights(number: f64) -> Severity {
    whole_step(number, &[(0, Debug), (1, Info), (2, Warn), (3, Error), (4, Critical), (5, Unknown)])
}

/// CEF, LEEF and GuardDuty count from 0 to 10.
pub fn threat(number: f64) -> Severity {
    step(number, &[(0, Info), (4, Warn), (7, Error), (9, Critical), (11, Unknown)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_means_what_its_scale_says() {
        assert_eq!([pino, python, otel, syslog_priority].map(|scale| scale(30.0)), [Info, Warn, Unknown, Info]);
        assert_eq!([syslog, windows, app_insights, threat].map(|scale| scale(2.0)), [Critical, Error, Warn, Info]);
        assert_eq!([2.5, -1.0, 8.0].map(syslog), [Unknown; 3]);
    }
}
