//! This process as one instance of a job. It has three threads: `watcher` keeps its place in the registry,
//! `clock` says when a time is due, and `runner` runs one firing at a time.

mod barrier;
mod clock;
mod failover;
mod handle;
mod item_locks;
mod membership;
mod runner;
mod sharding;
mod watcher;

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

pub use handle::RunningJob;

use super::alerts::Outbox;
use super::items::Occasion;
use super::nodes::Nodes;
use super::setup::Setup;
use super::{Error, Lite, Result, Work};
use crate::context::lock;
use item_locks::ItemLock;

struct LiteInstance {
    job: String,
    id: String,
    ip: String,
    host: Lite,
    work: Work,
    outbox: Arc<Mutex<Outbox>>,
    /// Tells streaming jobs to end after their batch.
    yields: Arc<AtomicBool>,
    state: Mutex<State>,
    change: Condvar,
    /// Wakes the watcher, which waits on ZooKeeper and not on `change`.
    nudge: Notify,
}

struct State {
    setup: Arc<Setup>,
    phase: Phase,
    /// Set while this instance is connected and registered.
    session: Option<Nodes>,
    /// Counts the changes in the registry, so that one who waits knows when to look again.
    changes: u64,
    /// With its source, for the traces.
    due: Option<(Occasion, &'static str)>,
    triggers: VecDeque<Occasion>,
    has_orphans: bool,
    is_firing: bool,
    /// By run.
    item_locks: BTreeMap<u64, Arc<ItemLock>>,
    /// Why it stopped, if nobody asked it to.
    failure: Option<Error>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Working,
    /// It finishes its firing and begins no other.
    Finishing,
    Cancelling,
    /// The runner has ended.
    Leaving,
    Gone,
}

impl LiteInstance {
    fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&lock(&self.state))
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut lock(&self.state));
        self.change.notify_all();
        outcome
    }

    fn setup(&self) -> Arc<Setup> {
        self.read(|state| state.setup.clone())
    }

    fn has_reached(&self, phase: Phase) -> bool {
        self.read(|state| state.phase >= phase)
    }

    fn advance_to(&self, phase: Phase) {
        self.update(|state| {
            if phase > state.phase {
                state.phase = phase;
            }
            if phase == Phase::Cancelling {
                for item_lock in state.item_locks.values() {
                    item_lock.cancel_all();
                }
            }
            self.yields.store(true, Ordering::Relaxed);
        });
        self.nudge.notify_one();
    }

    /// Returns when it holds, or the time is up.
    fn wait_until(&self, limit: Duration, holds: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.change.wait_timeout_while(lock(&self.state), limit, |state| !holds(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Looks at the registry, again after each change and at the deadline, until `look` finds what it wants. `None` if the
    /// instance reaches the phase `until` first.
    fn watch_for<T>(
        &self,
        until: Phase,
        deadline: Option<Instant>,
        mut look: impl FnMut(&Nodes) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        loop {
            let (seen, phase) = self.read(|state| (state.changes, state.phase));
            if phase >= until {
                return Ok(None);
            }
            if let Some(found) = self.persistently(&mut look)? {
                return Ok(Some(found));
            }
            let left =
                deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
            drop(self.wait_until(left, |state| state.changes != seen || state.phase != phase));
        }
    }

    /// Tries until the registry has answered, on a later session if need be. An instance that is stopping
    /// does not wait for one.
    fn persistently<T>(&self, mut work: impl FnMut(&Nodes) -> Result<T>) -> Result<T> {
        loop {
            let is_ready = |state: &State| state.session.is_some() || state.phase > Phase::Working;
            let session = self.wait_until(Duration::MAX, is_ready).session.clone();
            match work(
                &session.ok_or_else(|| Error::Unavailable("it stopped while ZooKeeper was away".into()))?,
            ) {
                Err(Error::Unavailable(_)) if !self.has_reached(Phase::Finishing) => self.pause(),
                outcome => return outcome,
            }
        }
    }

    /// Before trying the registry again.
    fn pause(&self) {
        let seen = self.read(|state| (state.changes, state.phase));
        drop(
            self.wait_until(self.host.registry.config().pause(0), |state| {
                (state.changes, state.phase) != seen
            }),
        );
    }
}
