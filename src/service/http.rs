//! An HTTP/1 server whose connections are bounded in number, memory and time. axum's own has no such limits.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};
use tracing::warn;

const BUFFER_BYTES: usize = 64 << 10;
/// Also how long an idle connection is kept.
const HEADER_TIMEOUT: Duration = Duration::from_secs(15);
/// A connection that is told to close first finishes its request. After this long, the next one is told too.
const EVICTION_TIMEOUT: Duration = Duration::from_millis(2);
/// A new connection is spared for this long, since its first request may be on the way.
const MIN_AGE_MS: u64 = 100;

struct Connection {
    last_used_ms: AtomicU64,
    evicted: Notify,
}

/// When all slots are taken, a new client gets that of the connection that was used least recently.
struct Slots {
    free: Arc<Semaphore>,
    connections: Vec<Weak<Connection>>,
    began: Instant,
}

impl Slots {
    async fn take(&mut self) -> Option<(OwnedSemaphorePermit, Arc<Connection>)> {
        let slot = loop {
            if self.free.available_permits() == 0 {
                self.evict();
            }
            if let Ok(slot) = tokio::time::timeout(EVICTION_TIMEOUT, Arc::clone(&self.free).acquire_owned()).await {
                break slot.ok()?;
            }
        };
        let connection = Arc::new(Connection {
            last_used_ms: (millis_since(self.began) + MIN_AGE_MS).into(),
            evicted: Notify::new(),
        });
        if self.connections.len() == self.connections.capacity() {
            self.connections.retain(|connection| connection.strong_count() > 0);
        }
        self.connections.push(Arc::downgrade(&connection));
        Some((slot, connection))
    }

    fn evict(&mut self) {
        let open = self.connections.iter().enumerate().filter_map(|(place, weak)| Some((place, weak.upgrade()?)));
        if let Some((place, oldest)) = open.min_by_key(|(_, connection)| connection.last_used_ms.load(Relaxed))
            && oldest.last_used_ms.load(Relaxed) <= millis_since(self.began)
        {
            oldest.evicted.notify_one();
            self.connections.swap_remove(place);
        }
    }
}

fn millis_since(began: Instant) -> u64 {
    began.elapsed().as_millis() as u64
}

pub async fn serve(
    listener: TcpListener,
    routes: axum::Router,
    max_connections: usize,
    mut closing: watch::Receiver<()>,
) {
    let began = Instant::now();
    let mut slots = Slots { free: Arc::new(Semaphore::new(max_connections)), connections: Vec::new(), began };
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = closing.changed() => return,
        };
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let Some((slot, connection)) = slots.take().await else { return };
        let (routes, mut closing) = (TowerToHyperService::new(routes.clone()), closing.clone());
        tokio::spawn(async move {
            let service = service_fn(|request| {
                connection.last_used_ms.store(millis_since(began), Relaxed);
                routes.call(request)
            });
            // A client that goes away is no news.
            let _ = stream.set_nodelay(true);
            let mut server = hyper::server::conn::http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(BUFFER_BYTES);
            let mut serving = std::pin::pin!(server.serve_connection(TokioIo::new(stream), service));
            let must_close = async {
                tokio::select! { _ = closing.changed() => (), () = connection.evicted.notified() => () }
            };
            tokio::select! {
                // A request that has arrived is read first, and so is answered.
                biased;
                _ = serving.as_mut() => {}
                () = must_close => {
                    serving.as_mut().graceful_shutdown();
                    let _ = serving.await;
                }
            }
            drop(slot);
        });
    }
}
