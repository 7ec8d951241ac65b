pub mod cluster;
pub mod door;
mod host;
pub mod process;
pub mod proxy;
pub mod trial;
pub mod webhook;
pub mod wire;

use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

/// Only a bound on failure: no test measures time.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// Arguments for an eager, a cooperative and a KIP-848 group, each with a short session.
pub const PROTOCOLS: [&[&str]; 3] = [
    &["-X", "session.timeout.ms=4000"],
    &["-X", "session.timeout.ms=4000", "-X", "partition.assignment.strategy=cooperative-sticky"],
    &["-X", "group.protocol=consumer"],
];
/// Makes the main consumer take one small fetch each quarter of a second, so that a small backlog lasts.
pub const SLOW_READER: &[&str] =
    &["-X", "fetch.max.bytes=16384", "-X", "fetch.queue.backoff.ms=240", "-X", "queued.min.messages=1"];

#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Below the ephemeral range, so that no outgoing connection takes it while its server restarts.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 21_000 + (std::process::id() % 20) as u16 * 500;
    let candidates = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Ordering::Relaxed));
    candidates.take(1_000).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).expect("a free port")
}

pub fn project_bytes(path: &str) -> Vec<u8> {
    std::fs::read(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub fn project_file(path: &str) -> String {
    String::from_utf8(project_bytes(path)).unwrap()
}
