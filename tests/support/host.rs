//! Where brokers run: in a container if a Docker engine answers, and otherwise on the local JVM.
//!
//! `LOGTRIAGE_TEST_KAFKA=docker` or `jvm` chooses, and `LOGTRIAGE_TEST_IMAGE` names another image.
//! `LOGTRIAGE_TEST_KAFKA_VERSION` names another version. With `LOGTRIAGE_TEST_KEEP=DIR`, the local brokers' folders stay,
//! and each process's log is copied to that folder.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use testcontainers::core::{ExecCommand, IntoContainerPort};
use testcontainers::runners::SyncRunner;
use testcontainers::{Container, GenericImage, ImageExt};

const POM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tools/harness/pom.xml");
const INSTALL: &str = "these tests need Apache Kafka: start a Docker engine, or install Java 25 and Maven 3.10";

pub enum Host {
    Docker(Box<Container<GenericImage>>),
    /// The child cleans up when its stdin closes, which happens however this process ends.
    Jvm(PathBuf, Child),
}

impl Host {
    pub fn start(ports: &[u16]) -> Self {
        static DOCKER: LazyLock<bool> = LazyLock::new(|| match std::env::var("LOGTRIAGE_TEST_KAFKA").as_deref() {
            Ok("docker") => true,
            Ok("jvm") => false,
            Ok(other) => panic!("LOGTRIAGE_TEST_KAFKA is `{other}`, not `docker` or `jvm`"),
            Err(_) => docker_answers(),
        });
        if *DOCKER {
            let image = std::env::var("LOGTRIAGE_TEST_IMAGE").unwrap_or(format!("apache/kafka:{}", version()));
            let (name, tag) = image.rsplit_once(':').unwrap_or((&image, "latest"));
            let idle = GenericImage::new(name, tag).with_entrypoint("sh").with_cmd(["-c", "while sleep 1; do :; done"]);
            let mapped = ports.iter().fold(idle, |request, &port| request.with_mapped_port(port, port.tcp()));
            return Self::Docker(Box::new(
                mapped.start().unwrap_or_else(|error| panic!("cannot start {image}: {error}")),
            ));
        }
        let home = tempfile::Builder::new().prefix("logtriage-kafka-").tempdir().unwrap().keep();
        let clean_up = r#"trap '' INT; read -r _; kill -9 $(cat "$0"/*.pid) 2>/dev/null; sleep 1; [ "$LOGTRIAGE_TEST_KEEP" ] || rm -rf "$0""#;
        let janitor = Command::new("sh").args(["-c", clean_up]).arg(&home).stdin(Stdio::piped()).spawn().unwrap();
        Self::Jvm(home, janitor)
    }

    /// The address that brokers listen on.
    pub fn interface(&self) -> &'static str {
        if matches!(self, Self::Docker(_)) { "0.0.0.0" } else { "127.0.0.1" }
    }

    /// Runs a shell script in the brokers' folder, with their jars on the class path.
    pub fn run(&self, script: &str) -> String {
        let (succeeded, output) = match self {
            Self::Docker(container) => {
                let script = format!("exec 2>&1; export CLASSPATH='/opt/kafka/libs/*'; cd /tmp; set -e; {script}");
                let mut result = container.exec(ExecCommand::new(["sh", "-c", &script])).unwrap();
                let output = result.stdout_to_vec().unwrap();
                (super::eventually("the script ends", || result.exit_code().unwrap()) == 0, output)
            }
            Self::Jvm(home, _) => {
                let mut shell = Command::new("sh");
                shell.args(["-c", &format!("exec 2>&1; set -e; {script}")]).env("CLASSPATH", jars().join("*"));
                let output = shell.current_dir(home).output().unwrap();
                (output.status.success(), output.stdout)
            }
        };
        let output = String::from_utf8_lossy_owned(output);
        assert!(succeeded, "{script}\nfailed:\n{output}");
        output
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if let Self::Jvm(_, janitor) = self {
            drop(janitor.stdin.take());
        }
    }
}

fn docker_answers() -> bool {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        match testcontainers::bollard::Docker::connect_with_defaults() {
            Ok(docker) => docker.ping().await.is_ok(),
            Err(_) => false,
        }
    })
}

fn version() -> String {
    std::env::var("LOGTRIAGE_TEST_KAFKA_VERSION").unwrap_or_else(|_| {
        let pom = std::fs::read_to_string(POM).unwrap();
        pom.split("<kafka.version>").nth(1).and_then(|rest| rest.split('<').next()).unwrap().to_owned()
    })
}

fn jars() -> &'static Path {
    static JARS: LazyLock<PathBuf> = LazyLock::new(|| {
        Command::new("java").arg("-version").output().expect(INSTALL);
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("kafka-{}", version()));
        if !cache.exists() {
            let partial = cache.with_extension("partial");
            let mut maven = Command::new("mvn");
            maven.args(["-q", "-B", "-f", POM, "dependency:copy-dependencies", "-DincludeScope=runtime"]);
            maven.arg(format!("-Dkafka.version={}", version()));
            let output = maven.arg(format!("-DoutputDirectory={}", partial.display())).output().expect(INSTALL);
            assert!(output.status.success(), "Maven cannot fetch Kafka:\n{}", String::from_utf8_lossy(&output.stdout));
            std::fs::rename(partial, &cache).unwrap();
        }
        cache
    });
    &JARS
}
