//! What every long-running command has around its loop: signals, probes, metrics and logs.

mod http;
mod logging;
mod status;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use axum::http::{StatusCode, header};
use axum::routing::get;
pub use logging::{LogFormat, logs_json, start_logging};
pub use status::{Part, Status};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::warn;

use crate::metrics::Registry;

/// Below the 30 s after which Kubernetes kills a pod.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
const FINISH_TIMEOUT: Duration = Duration::from_secs(6);
const MAX_CONNECTIONS: u64 = 2048;
const MAX_PROBE_CONNECTIONS: u64 = 64;
/// Open files that ingest's clients leave for the probes and for Kafka.
const RESERVED_FILES: u64 = 320;
const FILE_CHECK_PERIOD: Duration = Duration::from_millis(500);

pub struct Service {
    pub runtime: Runtime,
    pub status: Arc<Status>,
    /// Each connection holds a receiver, and is told to close by a message.
    closing: watch::Sender<()>,
    max_connections: u64,
}

impl Service {
    /// From here on, SIGTERM and SIGINT ask the loop to stop. A second one ends the process at once.
    pub fn start() -> anyhow::Result<Self> {
        // Under the usual soft limit of 1,024, HTTP clients could leave librdkafka no socket.
        let files = rlimit::increase_nofile_limit(u64::from(u16::MAX)).unwrap_or(1024);
        let max_connections = files.saturating_sub(RESERVED_FILES).clamp(16, MAX_CONNECTIONS);
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
        let status = Arc::new(Status::new());
        let _context = runtime.enter();
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let stopping = Arc::clone(&status);
        runtime.spawn(async move {
            let mut asked = async || tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () };
            asked().await;
            stopping.stop();
            let _ = tokio::time::timeout(STOP_TIMEOUT, asked()).await;
            warn!("stopping without a last commit; the next start goes on from the one before");
            std::process::exit(1);
        });
        Ok(Self { runtime, status, closing: watch::Sender::new(()), max_connections })
    }

    /// Serves `/metrics`, `/healthz` and `/readyz`, and returns the address that was bound.
    pub fn serve_metrics(&self, address: SocketAddr, registry: Registry) -> anyhow::Result<SocketAddr> {
        let probe = |check: fn(&Status) -> Result<(), String>| {
            let status = Arc::clone(&self.status);
            get(async move || match check(&status) {
                Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
                Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
            })
        };
        let status = Arc::clone(&self.status);
        let metrics = async move || {
            ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], registry.render(status.readiness().is_ok()))
        };
        let routes = axum::Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", probe(Status::liveness))
            .route("/readyz", probe(Status::readiness));
        let listener = listen(address, "--metrics-addr")?;
        let address = listener.local_addr()?;
        self.serve_up_to(MAX_PROBE_CONNECTIONS, listener, routes)?;
        Ok(address)
    }

    pub fn serve(&self, listener: TcpListener, routes: axum::Router) -> anyhow::Result<()> {
        self.serve_up_to(self.max_connections, listener, routes)
    }

    fn serve_up_to(&self, connections: u64, listener: TcpListener, routes: axum::Router) -> anyhow::Result<()> {
        let _context = self.runtime.enter();
        listener.set_nonblocking(true)?;
        self.runtime.spawn(http::serve(
            tokio::net::TcpListener::from_std(listener)?,
            routes,
            connections as usize,
            self.closing.subscribe(),
        ));
        Ok(())
    }

    /// Stops taking requests, and answers those that are under way.
    pub fn finish(&self) {
        self.closing.send_replace(());
        // A client that is cut off sends its records again.
        let _ = self.runtime.block_on(async { tokio::time::timeout(FINISH_TIMEOUT, self.closing.closed()).await });
    }

    /// Calls `look` twice a second, and with `true` on SIGHUP.
    pub fn on_tick_or_hangup(&self, mut look: impl FnMut(bool) + Send + 'static) -> anyhow::Result<()> {
        let _context = self.runtime.enter();
        let mut hangups = signal(SignalKind::hangup())?;
        self.runtime.spawn(async move {
            loop {
                let forced = tokio::time::timeout(FILE_CHECK_PERIOD, hangups.recv()).await.is_ok();
                tokio::task::block_in_place(|| look(forced));
            }
        });
        Ok(())
    }
}

pub fn listen(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| match error.kind() {
        std::io::ErrorKind::AddrInUse => anyhow!("{address} is in use; give this process another port with {flag}"),
        _ => anyhow!("cannot listen on {address}: {error}; check {flag}"),
    })
}
