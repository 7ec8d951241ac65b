//! Logs on stderr, as text or JSON, with each line of code limited in how often it may complain.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use tracing::callsite::Identifier;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

const WINDOW: Duration = Duration::from_mins(1);
const LINES_PER_WINDOW: u32 = 6;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

/// Whether a last error must be a log line too.
pub fn logs_json() -> bool {
    matches!(FORMAT.get(), Some(LogFormat::Json))
}

pub fn start_logging(format: LogFormat, level: Level) {
    FORMAT.get_or_init(|| format);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // Other crates stay silent: their debug lines can hold a URL or a header.
    let targets = Targets::new().with_target("logtriage", level).with_target("librdkafka", level);
    tracing_subscriber::registry().with(lines).with(targets).with(RateLimit::default()).init();
}

#[derive(Default)]
struct RateLimit(Mutex<HashMap<Identifier, Window>>);

struct Window {
    began: Instant,
    lines: u32,
}

impl Window {
    fn admits(&mut self, now: Instant) -> bool {
        if now - self.began >= WINDOW {
            *self = Self { began: now, lines: 0 };
        }
        self.lines = self.lines.saturating_add(1);
        self.lines <= LINES_PER_WINDOW
    }
}

impl<S: Subscriber> Layer<S> for RateLimit {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        if *event.metadata().level() > Level::WARN {
            return true;
        }
        let (now, mut windows) = (Instant::now(), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        windows.entry(event.metadata().callsite()).or_insert(Window { began: now, lines: 0 }).admits(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_of_complaints_is_cut_short_and_heard_again_later() {
        let began = Instant::now();
        let mut window = Window { began, lines: 0 };
        assert_eq!((0..1000).filter(|_| window.admits(began)).count(), LINES_PER_WINDOW as usize);
        assert!(window.admits(began + WINDOW));
    }
}
