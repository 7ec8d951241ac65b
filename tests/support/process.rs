//! A running command, whose output is kept and shown if the test fails.

use std::fs;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use super::{eventually, wait_until};

pub fn logtriage() -> Command {
    let mut command =
        Command::new(std::env::var("LOGTRIAGE_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_logtriage").to_owned()));
    command.env_remove("KAFKA_BROKERS");
    command
}

pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    /// Where it serves HTTP, if it does.
    pub port: u16,
}

impl Process {
    pub fn start(command: &mut Command, port: u16) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {:?}; is it installed? {error}", command.get_program()));
        Self { child, stdout, stderr, port }
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.stdout.path()).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.stderr.path()).unwrap()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the process exits", || self.child.try_wait().unwrap()).code()
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        assert_eq!(self.exit_code(), Some(0));
    }

    /// Returns stderr.
    #[track_caller]
    pub fn fails_with(mut self, message: &str) -> String {
        assert_eq!(self.exit_code(), Some(2));
        assert!(self.stderr().contains(message), "expected `{message}`");
        self.stderr()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        wait_until(&format!("the log says `{text}`"), || self.stderr().contains(text));
    }

    pub fn get(&self, path: &str) -> Option<(u16, String)> {
        let response = reqwest::blocking::get(format!("http://127.0.0.1:{}{path}", self.port)).ok()?;
        Some((response.status().as_u16(), response.text().ok()?))
    }

    #[track_caller]
    pub fn await_status(&self, path: &str, status: u16) {
        wait_until(&format!("{path} answers {status}"), || self.get(path).is_some_and(|(answer, _)| answer == status));
    }

    #[track_caller]
    pub fn ready(self) -> Self {
        self.await_status("/readyz", 200);
        self
    }

    /// The sum of the series that start with `logtriage_` and `prefix`.
    pub fn metric(&self, prefix: &str) -> f64 {
        let (_, page) = self.get("/metrics").unwrap_or_default();
        let lines =
            page.lines().filter(|line| line.strip_prefix("logtriage_").is_some_and(|line| line.starts_with(prefix)));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    #[track_caller]
    pub fn await_metric(&self, prefix: &str, value: usize) {
        wait_until(&format!("{prefix} is {value}"), || self.metric(prefix) == value as f64);
    }

    /// Also checks that the gauge agrees.
    #[track_caller]
    pub fn await_unready(&self, reason: &str) {
        wait_until(&format!("/readyz says `{reason}`"), || {
            self.get("/readyz")
                .is_some_and(|(status, text)| status == 503 && text.contains(reason) && text.lines().count() == 1)
                && self.metric("ready") == 0.0
        });
    }

    #[track_caller]
    pub fn peak_mib_until(&self, mut is_done: impl FnMut() -> bool) -> usize {
        let mut peak_mib = 0;
        wait_until("the work is done", || {
            peak_mib = self.resident_mib().max(peak_mib);
            is_done()
        });
        peak_mib
    }

    pub fn resident_mib(&self) -> usize {
        let output = Command::new("ps").args(["-o", "rss=", "-p", &self.child.id().to_string()]).output().unwrap();
        String::from_utf8_lossy(&output.stdout).trim().parse::<usize>().unwrap() >> 10
    }
}

/// SIGKILL.
impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if let Some(folder) = std::env::var_os("LOGTRIAGE_TEST_KEEP") {
            let _ = fs::copy(
                self.stderr.path(),
                std::path::Path::new(&folder).join(format!("{}-{}.log", self.port, self.child.id())),
            );
        }
        if std::thread::panicking() {
            let log = self.stderr();
            eprintln!(
                "--- stderr of the process on port {} ---\n{}",
                self.port,
                &log[log.floor_char_boundary(log.len().saturating_sub(6_000))..]
            );
        }
    }
}
