//! The attempts that an instance holds: their threads, and what is still to be reported of them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};

use super::run_log::LogTail;
use crate::context::{Attempt, lock};
use crate::worker::within_limits;
use crate::{Canceller, Context, Jobs};

pub(super) struct Shards {
    jobs: Jobs,
    state: Mutex<State>,
    changed: Condvar,
    /// Changes only under the lock on `state`.
    phase: watch::Sender<Phase>,
    /// Has streaming jobs end after their batch.
    yields: Arc<AtomicBool>,
    pub has_reports: Notify,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Phase {
    Serving,
    Stopping,
    /// The attempts are cancelled. A job that returns now has not done its work, so its result is dropped.
    Abandoning,
    Leaving,
}

/// All by the attempt's id.
#[derive(Default)]
pub(super) struct State {
    /// Until a report of the result is answered, or the attempt is lost.
    pub held: BTreeMap<String, Canceller>,
    /// As JSON.
    pub results: BTreeMap<String, String>,
    pub progress: BTreeMap<String, Value>,
    /// Also of attempts that are lost.
    pub thread_count: usize,
    /// What the scheduler last refused, by job. `None` until it has answered.
    pub refusals: Option<BTreeMap<String, String>>,
}

/// The reply to a poll.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct News {
    attempts: Vec<Attempt>,
    cancel: Vec<String>,
    lost: Vec<String>,
    pub refused: Vec<RefusedJob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RefusedJob {
    pub job_name: String,
    pub message: String,
}

impl State {
    pub fn is_idle(&self) -> bool {
        self.held.is_empty() && self.thread_count == 0
    }

    pub fn forget(&mut self, id: &str) -> Option<Canceller> {
        self.results.remove(id);
        self.progress.remove(id);
        self.held.remove(id)
    }
}

impl Shards {
    pub fn new(jobs: Jobs) -> Self {
        Self {
            jobs,
            state: Mutex::default(),
            changed: Condvar::new(),
            phase: watch::Sender::new(Phase::Serving),
            yields: Arc::default(),
            has_reports: Notify::new(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn change<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let outcome = edit(&mut self.state());
        self.changed.notify_all();
        outcome
    }

    pub fn wait_until(&self, limit: Duration, holds: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(self.state(), limit, |state| !holds(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    pub fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub async fn reached(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|current| *current >= phase).await;
    }

    pub fn enter(&self, phase: Phase, state: &mut State) {
        self.phase.send_replace(phase);
        self.yields.store(true, Ordering::Relaxed);
        if phase >= Phase::Abandoning {
            state.held.values().for_each(Canceller::cancel);
        }
    }

    pub fn take_news(self: &Arc<Self>, News { attempts, cancel, lost, .. }: News) {
        self.change(|state| {
            // Once it leaves, the scheduler gives the attempts that no poll has listed to others.
            for attempt in attempts.into_iter().filter(|_| self.phase() < Phase::Abandoning) {
                if !state.held.contains_key(&attempt.id) {
                    self.begin(attempt, state);
                }
            }
            cancel.iter().filter_map(|id| state.held.get(id)).for_each(Canceller::cancel);
            lost.iter().filter_map(|id| state.forget(id)).for_each(|canceller| canceller.cancel());
        });
    }

    pub fn fail(&self, id: &str, why: String, state: &mut State) {
        self.finish(id, json!({ "id": id, "status": "failed", "message": why }).to_string(), state);
    }

    fn begin(self: &Arc<Self>, attempt: Attempt, state: &mut State) {
        let (id, canceller, shards) = (attempt.id.clone(), Canceller::default(), self.clone());
        state.held.insert(id.clone(), canceller.clone());
        let thread = std::thread::Builder::new().name(format!("belfry-shard-{}", attempt.sharding_item));
        match thread.spawn(move || shards.execute(attempt, canceller)) {
            Ok(_) => state.thread_count += 1,
            Err(error) => self.fail(&id, format!("the instance cannot start a thread: {error}"), state),
        }
    }

    fn execute(self: Arc<Self>, attempt: Attempt, canceller: Canceller) {
        let (id, log) = (attempt.id.clone(), LogTail::default());
        log.use_on_this_thread();
        let (shards, own_id, lines) = (self.clone(), id.clone(), log.clone());
        let on_progress = move |percent, text: &str| shards.note_progress(&own_id, percent, text);
        let mut context = Context::new(attempt, canceller, on_progress);
        context.on_log = Box::new(move |line| lines.add(format!("{line}\n").as_bytes()));
        context.yields = self.yields.clone();
        let mut result = within_limits(self.jobs.run(context));
        result.extend([("id".to_owned(), id.as_str().into()), ("log".to_owned(), log.text().into())]);
        let result = Value::from(result).to_string();
        self.change(|state| {
            self.finish(&id, result, state);
            state.thread_count -= 1;
        });
    }

    fn finish(&self, id: &str, result: String, state: &mut State) {
        if state.held.contains_key(id) && self.phase() < Phase::Abandoning {
            state.results.insert(id.to_owned(), result);
            self.has_reports.notify_one();
        }
    }

    fn note_progress(&self, id: &str, percent: u8, text: &str) {
        let (mut state, text) = (self.state(), String::from_iter(text.chars().take(1000)));
        if state.held.contains_key(id) {
            state.progress.insert(id.to_owned(), json!({ "id": id, "percent": percent, "text": text }));
            self.has_reports.notify_one();
        }
    }
}
