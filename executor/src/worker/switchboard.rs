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

pub struct Switchboard {
    address: Option<SocketAddr>,
    doors: Mutex<HashMap<String, oneshot::Sender<Worker>>>,
}

/// Lets one connection in for one process.
pub struct Door {
    switchboard: Arc<Switchboard>,
    key: String,
    arrival: oneshot::Receiver<Worker>,
}

impl Switchboard {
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
        let switchboard = Arc::new(Self { address, doors: Mutex::default() });
        listener.map(|listener| tokio::spawn(switchboard.clone().accept(listener)));
        switchboard
    }

    pub fn open_door(self: &Arc<Self>) -> Door {
        let (key, (sender, arrival)) = (format!("{:032x}", rand::random::<u128>()), oneshot::channel());
        self.doors().insert(key.clone(), sender);
        Door { switchboard: self.clone(), key, arrival }
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
        while let Ok(place) = strangers.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let switchboard = self.clone();
            tokio::spawn(async move { (switchboard.greet(stream).await, place) });
        }
    }

    async fn greet(&self, stream: TcpStream) {
        let mut worker = Worker::new(stream, TIME_TO_GREET);
        let Ok(line) = worker.next_line(MAX_HELLO_BYTES).await else { return };
        let refusal = match read_hello(&line).map(|key| self.doors().remove(&key)) {
            Some(Some(door)) => {
                let _ = door.send(worker);
                return;
            }
            Some(None) => "the key is wrong, or another connection has used it".to_owned(),
            None => format!(
                r#"begin with {{"type": "hello", "version": {VERSION}, "key": "$BELFRY_SOCKET_KEY"}}"#
            ),
        };
        worker.send(json!({ "type": "refused", "message": refusal }).to_string());
    }

    fn doors(&self) -> MutexGuard<'_, HashMap<String, oneshot::Sender<Worker>>> {
        self.doors.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Door {
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let both = |address: SocketAddr| {
            [("BELFRY_SOCKET", address.to_string()), ("BELFRY_SOCKET_KEY", self.key.clone())]
        };
        self.switchboard.address.into_iter().flat_map(both).map(|(name, value)| (name.to_owned(), value))
    }

    /// Completes once at most.
    pub async fn visitor(&mut self) -> Worker {
        if !self.arrival.is_terminated()
            && let Ok(worker) = (&mut self.arrival).await
        {
            return worker;
        }
        std::future::pending().await
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.switchboard.doors().remove(&self.key);
    }
}

/// Gives the key. A worker that speaks a later version is answered in ours.
fn read_hello(line: &str) -> Option<String> {
    let mut fields = RawFields::parse("hello", line).ok()?;
    let is_hello =
        fields.take::<String>("type").ok()?? == "hello" && fields.take::<u64>("version").ok()?? >= VERSION;
    fields.take("key").ok()?.filter(|_| is_hello)
}
