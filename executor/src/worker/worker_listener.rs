//! The agent's one socket for workers. It is TCP on loopback because Java 8 has no other kind, so any
//! local user can connect, and a key in each process's environment says whose a connection is.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use belfry_common::outcome::RawFields;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};

use super::{VERSION, Worker};

const TIME_TO_GREET: Duration = Duration::from_secs(10);
const MAX_HELLO_BYTES: usize = 4096;
const MAX_STRANGERS: usize = 512;

pub struct WorkerListener {
    address: Option<SocketAddr>,
    pending_connections: Mutex<HashMap<String, oneshot::Sender<Worker>>>,
}

/// Lets one connection in for one process.
pub struct PendingConnection {
    worker_listener: Arc<WorkerListener>,
    key: String,
    arrival: oneshot::Receiver<Worker>,
}

impl WorkerListener {
    /// Without loopback, scripts can still run.
    pub fn start() -> Arc<Self> {
        let listen = || {
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            listener.set_nonblocking(true)?;
            TcpListener::from_std(listener)
        };
        let listener = listen()
            .inspect_err(|error| {
                tracing::warn!("cannot listen on loopback, so no job can be a worker: {error}")
            })
            .ok();
        let address = listener.as_ref().and_then(|listener| listener.local_addr().ok());
        let worker_listener = Arc::new(Self { address, pending_connections: Mutex::default() });
        listener.map(|listener| tokio::spawn(worker_listener.clone().accept(listener)));
        worker_listener
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    pub fn expect_connection(self: &Arc<Self>) -> PendingConnection {
        let (key, (sender, arrival)) = (format!("{:032x}", rand::random::<u128>()), oneshot::channel());
        self.pending_connections().insert(key.clone(), sender);
        PendingConnection { worker_listener: self.clone(), key, arrival }
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
        while let Ok(place) = strangers.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let worker_listener = self.clone();
            tokio::spawn(async move { (worker_listener.greet(stream).await, place) });
        }
    }

    async fn greet(&self, stream: TcpStream) {
        let mut worker = Worker::new(stream, TIME_TO_GREET);
        let Ok(line) = worker.next_line(MAX_HELLO_BYTES).await else { return };
        let refusal = match read_hello(&line).map(|key| self.pending_connections().remove(&key)) {
            Some(Some(pending_connection)) => {
                let _ = pending_connection.send(worker);
                return;
            }
            Some(None) => "the key is wrong, or another connection has used it".to_owned(),
            None => format!(
                r#"begin with {{"type": "hello", "version": {VERSION}, "key": "$BELFRY_SOCKET_KEY"}}"#
            ),
        };
        worker.send(json!({ "type": "refused", "message": refusal }).to_string());
    }

    fn pending_connections(&self) -> MutexGuard<'_, HashMap<String, oneshot::Sender<Worker>>> {
        self.pending_connections.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PendingConnection {
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let both = |address: SocketAddr| {
            [("BELFRY_SOCKET", address.to_string()), ("BELFRY_SOCKET_KEY", self.key.clone())]
        };
        self.worker_listener.address.into_iter().flat_map(both).map(|(name, value)| (name.to_owned(), value))
    }

    /// Completes once at most.
    pub async fn connected(&mut self) -> Worker {
        if !self.arrival.is_terminated()
            && let Ok(worker) = (&mut self.arrival).await
        {
            return worker;
        }
        std::future::pending().await
    }
}

impl Drop for PendingConnection {
    fn drop(&mut self) {
        self.worker_listener.pending_connections().remove(&self.key);
    }
}

/// Gives the key. A worker that speaks a later version is answered in ours.
fn read_hello(line: &str) -> Option<String> {
    let mut fields = RawFields::parse("hello", line).ok()?;
    let is_hello =
        fields.take::<String>("type").ok()?? == "hello" && fields.take::<u64>("version").ok()?? >= VERSION;
    fields.take("key").ok()?.filter(|_| is_hello)
}
