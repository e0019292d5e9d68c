//! The limit on connections. At the limit, a new one takes the place of the one that has been idle longest.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: u64 = 16_384;
/// For the store, the history, uploads and outgoing calls.
const OTHER_DESCRIPTORS: u64 = 512;
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(50);

pub struct Connections {
    places: Arc<Semaphore>,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// The longest idle first.
    by_number: BTreeMap<u64, CancellationToken>,
    last_number: u64,
}

pub struct Connection {
    all: Arc<Connections>,
    state: Mutex<State>,
    /// Cancelled when it must make way.
    pub evicted: CancellationToken,
    _place: OwnedSemaphorePermit,
}

#[derive(Default)]
struct State {
    calls: usize,
    /// Among the idle ones, while it has no calls.
    number: u64,
}

/// Keeps its connection from counting as idle.
pub struct Call(Arc<Connection>);

impl Connections {
    pub fn within_descriptor_limit() -> Arc<Self> {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = (descriptors - OTHER_DESCRIPTORS.min(descriptors / 2)).min(MAX_CONNECTIONS);
        Arc::new(Self { places: Arc::new(Semaphore::new(limit as usize)), idle: Mutex::default() })
    }

    /// Waits only while every connection has a call under way.
    pub async fn admit(self: &Arc<Self>) -> Arc<Connection> {
        loop {
            if self.places.available_permits() == 0 {
                self.evict_longest_idle();
            }
            if let Ok(Ok(place)) =
                tokio::time::timeout(LOOK_AGAIN_AFTER, self.places.clone().acquire_owned()).await
            {
                let evicted = CancellationToken::new();
                let state = Mutex::new(State { calls: 0, number: self.add_idle(&evicted) });
                return Arc::new(Connection { all: self.clone(), state, evicted, _place: place });
            }
        }
    }

    pub fn evict_longest_idle(&self) {
        if let Some((_, evicted)) = lock(&self.idle).by_number.pop_first() {
            evicted.cancel();
        }
    }

    fn add_idle(&self, evicted: &CancellationToken) -> u64 {
        let idle = &mut *lock(&self.idle);
        idle.last_number += 1;
        idle.by_number.insert(idle.last_number, evicted.clone());
        idle.last_number
    }
}

impl Connection {
    pub fn begin_call(self: &Arc<Self>) -> Call {
        let mut state = lock(&self.state);
        state.calls += 1;
        lock(&self.all.idle).by_number.remove(&state.number);
        Call(self.clone())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let number = lock(&self.state).number;
        lock(&self.all.idle).by_number.remove(&number);
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.calls -= 1;
        if state.calls == 0 {
            state.number = self.0.all.add_idle(&self.0.evicted);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
