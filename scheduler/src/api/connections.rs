//! The limit on connections. At the limit, a new one takes the place of the one that has been idle longest.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

/// It bounds the memory that strangers can take. Agents that have joined are bounded only by the descriptors.
const MAX_CONNECTIONS: u64 = 16_384;
/// For the store, the history, uploads and outgoing calls.
const OTHER_DESCRIPTORS: u64 = 512;
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(50);

pub struct Connections {
    places: Arc<Semaphore>,
    /// The descriptors that are left beyond `places`.
    agent_places: Arc<Semaphore>,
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
}

struct State {
    place: OwnedSemaphorePermit,
    calls: usize,
    /// Among the idle ones, while it has no calls.
    number: u64,
}

/// Keeps its connection from counting as idle.
pub struct Call(Arc<Connection>);

impl Connections {
    pub fn within_descriptor_limit() -> Arc<Self> {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let usable = descriptors - OTHER_DESCRIPTORS.min(descriptors / 2);
        let limit = usable.min(MAX_CONNECTIONS);
        Self::with_places(limit as usize, (usable - limit).min(u32::MAX.into()) as usize)
    }

    fn with_places(for_all: usize, for_agents: usize) -> Arc<Self> {
        let [places, agent_places] = [for_all, for_agents].map(|count| Arc::new(Semaphore::new(count)));
        Arc::new(Self { places, agent_places, idle: Mutex::default() })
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
                let state = Mutex::new(State { place, calls: 0, number: self.add_idle(&evicted) });
                return Arc::new(Connection { all: self.clone(), state, evicted });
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

impl Call {
    /// Frees the connection's place for another client, if there are descriptors to spare.
    pub fn count_as_agent(&self) {
        if let Ok(place) = self.0.all.agent_places.clone().try_acquire_owned() {
            lock(&self.0.state).place = place;
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn agents_take_the_places_of_other_clients_only_once_the_descriptors_are_short() {
        let connections = Connections::with_places(2, 3);
        let mut calls = Vec::new();
        for free in [2, 2, 2, 1] {
            let call = connections.admit().await.begin_call();
            call.count_as_agent();
            calls.push(call);
            assert_eq!(connections.places.available_permits(), free);
        }
        calls.clear();
        assert_eq!(
            [&connections.places, &connections.agent_places].map(|all| all.available_permits()),
            [2, 3]
        );
    }
}
