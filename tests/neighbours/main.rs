//! logtriage beside the real programs that send to it and take from it. `tools/neighbours/run` builds or fetches them.

mod destinations;
mod opentelemetry;
#[path = "../support/mod.rs"]
#[expect(dead_code, reason = "the other test targets use the rest")]
mod support;

use std::process::Command;

fn neighbour(name: &str) -> Command {
    let command = || {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tools/neighbours/run"));
        command.arg(name).env("NEIGHBOURS_CACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/neighbours"));
        command
    };
    // The first run takes minutes, which no test's wait should include, and two must not build at once.
    static BUILDING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _building = BUILDING.lock().unwrap();
    assert!(
        command().arg("--version").status().unwrap().success(),
        "`{name}` needs Go, Python with pip, or Java with Maven"
    );
    command()
}
