//! The open links, by which orders and requests for logs reach the machines.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use belfry_common::proto::{Heartbeat, LeaderMessage, LogChunk, ReadLog, leader_message::Kind};
use tokio::sync::{mpsc, oneshot};

use crate::core::LinkId;

/// Longer than an agent holds a request for a log that is being followed.
const LOG_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Default)]
pub struct Links(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    links: HashMap<LinkId, Link>,
    last_number: u64,
    /// What the core wants between heartbeats.
    heartbeat_ms: u64,
}

struct Link {
    /// Bounded by the agent's attempts, and closed when the agent has been silent too long.
    deliver: Box<dyn Fn(LinkId, Kind) + Send>,
    log_requests: HashMap<u64, oneshot::Sender<LogChunk>>,
    /// If set, acknowledgements wait here for the next other order, at the latest the answer to a heartbeat.
    held: Option<Vec<u64>>,
    _open: oneshot::Sender<()>,
}

/// A provider's end of a link.
pub struct OpenLink {
    pub id: LinkId,
    pub orders: mpsc::UnboundedReceiver<LeaderMessage>,
    /// Completes when the link is closed.
    pub closed: oneshot::Receiver<()>,
}

impl Table {
    fn send(&mut self, link: LinkId, order: Kind) {
        let Some(open) = self.links.get_mut(&link) else { return };
        match (&mut open.held, order) {
            (Some(held), Kind::Acknowledge(attempt)) => held.push(attempt),
            (held, order) => {
                let held = held.iter_mut().flat_map(|held| held.drain(..)).map(Kind::Acknowledge);
                for order in [order].into_iter().chain(held) {
                    (open.deliver)(link, order);
                }
            }
        }
    }
}

impl Links {
    pub fn open(&self) -> OpenLink {
        let (sender, orders) = mpsc::unbounded_channel();
        let (id, closed) = self.open_with(move |_, order| drop(sender.send(order.into())));
        OpenLink { id, orders, closed }
    }

    /// For a provider that takes the orders of many links in one place.
    pub fn open_with(
        &self,
        deliver: impl Fn(LinkId, Kind) + Send + 'static,
    ) -> (LinkId, oneshot::Receiver<()>) {
        let (open, closed) = oneshot::channel();
        let mut table = self.table();
        table.last_number += 1;
        let id = LinkId(table.last_number);
        table.links.insert(
            id,
            Link { deliver: Box::new(deliver), log_requests: HashMap::new(), held: None, _open: open },
        );
        (id, closed)
    }

    /// An order for a closed link is dropped; reconciliation repeats it.
    pub fn send(&self, link: LinkId, order: Kind) {
        self.table().send(link, order);
    }

    pub fn set_heartbeat_ms(&self, interval_ms: u64) {
        self.table().heartbeat_ms = interval_ms;
    }

    /// Gives the answer. It names an interval only to an agent that `adapts`.
    pub fn answer_heartbeat(&self, link: LinkId, adapts: bool) -> Heartbeat {
        let mut table = self.table();
        let answer = Heartbeat { interval_ms: if adapts { table.heartbeat_ms } else { 0 } };
        table.send(link, Kind::Heartbeat(answer));
        answer
    }

    /// Sending each alone would cost as much as sending a launch. Only an agent that is leaving waits for them.
    pub fn hold_acknowledgements(&self, link: LinkId, holds: bool) {
        if let Some(open) = self.table().links.get_mut(&link) {
            let held = std::mem::replace(&mut open.held, holds.then(Vec::new));
            for attempt in held.into_iter().flatten() {
                (open.deliver)(link, Kind::Acknowledge(attempt));
            }
        }
    }

    pub fn close(&self, link: LinkId) {
        self.table().links.remove(&link);
    }

    /// `None` if the agent cannot be reached or has no such log.
    pub async fn read_log(&self, link: LinkId, mut read: ReadLog) -> Option<LogChunk> {
        let (reply, answer) = oneshot::channel();
        {
            let mut table = self.table();
            table.last_number += 1;
            read.request = table.last_number;
            table.links.get_mut(&link)?.log_requests.insert(read.request, reply);
        }
        self.send(link, Kind::ReadLog(read));
        tokio::time::timeout(LOG_TIMEOUT, answer).await.ok()?.ok().filter(|chunk| !chunk.missing)
    }

    pub fn deliver_log(&self, link: LinkId, chunk: LogChunk) {
        if let Some(reply) =
            self.table().links.get_mut(&link).and_then(|link| link.log_requests.remove(&chunk.request))
        {
            let _ = reply.send(chunk);
        }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
