//! Every decision of the scheduler, as a deterministic state machine.
//!
//! The core has no clock, socket, lock or `async`. Its driver sets the time, calls a method for each
//! event, and then calls [`Core::settle`]. The writes of that step must be committed before any of its
//! effects is performed or any answer is given. No decision may depend on `HashMap` order.

mod agents;
mod attempts;
mod broadcast;
mod capacity;
mod catalog;
mod daemons;
mod drain;
mod exclusive;
mod explain;
mod firing;
mod fleet;
mod launch;
mod ledger;
mod loans;
mod placement;
mod position;
mod queries;
mod queue;
mod records;
mod route;
mod run_index;
mod runs;
mod sources;
mod timers;
mod usage;

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::invalid::Invalid;
use belfry_common::proto::{AppLimits, LeaseWaitRecord, MemoRecord, leader_message};
use belfry_common::time::UnixMillis;

pub use agents::LinkId;
pub use capacity::Fullness;
pub use launch::task_id;
pub use ledger::{ArchiveBatch, Entry};
pub use loans::LoanLoss;
pub use queries::{AgentView, JobView, LogSource, TaskView};
pub use records::{Key, Write};
pub use run_index::{RunFilter, RunPosition};
pub use sources::{Appetite, Need};
pub use usage::Offer;

use catalog::{App, Job};
use fleet::{AgentId, Fleet};
use ledger::Ledger;
use queue::Queue;
use runs::Run;
use timers::Timers;

pub struct Core {
    config: Config,
    now: Now,
    cluster_id: String,
    epoch: u64,
    sequence: u64,
    apps: BTreeMap<String, App>,
    jobs: HashMap<JobUid, Job>,
    job_names: BTreeMap<String, JobUid>,
    /// Unfinished runs. Finished ones move to the ledger.
    runs: HashMap<RunId, Run>,
    /// The run and shard of each attempt that has not ended.
    live_attempts: HashMap<AttemptId, (RunId, u32)>,
    /// By the name of the job.
    lease_waits: BTreeMap<String, LeaseWaitRecord>,
    ledger: Ledger,
    fleet: Fleet,
    /// The lenders whose offers end with this step.
    open_offers: Vec<AgentId>,
    memos: BTreeMap<String, MemoRecord>,
    source_problems: BTreeMap<&'static str, String>,
    queue: Queue,
    appetite_version: u64,
    /// Daemon runs that may have a shard to start in room that they already hold.
    daemon_runs_to_try: BTreeSet<RunId>,
    next_fires: Timers<JobUid, UnixMillis>,
    deadlines: Timers<Deadline, u64>,
    shutting_down: bool,
    paused: bool,
    fullness: Fullness,
    needs_fence: bool,
    changed: BTreeSet<Key>,
    effects: Vec<Effect>,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub agent_timeout_ms: u64,
    pub exclusive_lease_ms: u64,
    pub history_retention_ms: u64,
    /// Each scheduler of the cluster has a history of its own.
    pub history_is_scattered: bool,
    /// Runs of one job that may wait to start.
    pub queue_size: usize,
    /// Of all jobs together.
    pub max_unfinished_runs: usize,
    /// Output that may await the history before launches stop.
    pub max_backlog_log_bytes: usize,
    pub user: Option<String>,
    /// Why the source of room cannot run broadcasts, if it cannot.
    pub no_broadcasts: Option<&'static str>,
    pub app_limits: AppLimits,
}

/// Schedules follow the wall clock; deadlines follow the monotonic one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub wall_micros: i64,
    pub monotonic_ms: u64,
}

impl Now {
    pub fn wall(self) -> UnixMillis {
        self.wall_micros.div_euclid(1000)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Deadline {
    Retry(RunId, u32),
    AgentSilence(AgentId),
    LeaseWait(AttemptId),
    /// A shard has ended without an attempt, and may have been the last.
    RunEnd(RunId),
    Archive,
}

/// What a batch of events came to.
pub struct Step {
    pub writes: Vec<Write>,
    pub effects: Vec<Effect>,
    /// Even without writes, the store must confirm the epoch before the effects are performed.
    pub needs_fence: bool,
}

#[derive(Debug)]
pub enum Effect {
    Send(LinkId, Box<leader_message::Kind>),
    Close(LinkId),
    /// To be answered with [`Core::archived`]. Only one batch is out at a time.
    Archive(ArchiveBatch),
    /// Something that the operator should find in the log.
    Warn(String),
}

/// Why a request changed nothing.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    QueueFull(String),
}

impl Core {
    pub fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Acts on due timers and on the events since the last step, and hands over the outcome.
    pub fn settle(&mut self) -> Step {
        while let Some((deadline, due)) = self.deadlines.pop_due(self.now.monotonic_ms) {
            match deadline {
                Deadline::Retry(run, item) => self.end_retry_delay(run, item),
                Deadline::AgentSilence(agent) => self.on_agent_silence(agent, due),
                Deadline::LeaseWait(attempt) => self.end_lease_wait(attempt),
                Deadline::RunEnd(run) => self.finish_run_if_done(run),
                Deadline::Archive => self.send_to_history(),
            }
        }
        while let Some((job, _)) = self.next_fires.pop_due(self.now.wall()) {
            self.fire(job, false);
        }
        self.expire_finished_runs();
        self.shed_archived_runs();
        if self.launch_hold().is_none() {
            self.place_waiting_work();
            self.start_daemon_shards();
        }
        self.close_offers();
        let needs_fence = std::mem::take(&mut self.needs_fence);
        Step { writes: self.take_writes(), effects: std::mem::take(&mut self.effects), needs_fence }
    }

    /// How long the driver may sleep if no event comes.
    pub fn idle_time(&self) -> Option<Duration> {
        let until_wall = |time: UnixMillis| (time * 1000 - self.now.wall_micros).max(0) as u64;
        let until_deadline = |due: u64| due.saturating_sub(self.now.monotonic_ms) * 1000;
        let waits = [
            self.next_fires.earliest().map(until_wall),
            self.next_expiry().map(until_wall),
            self.deadlines.earliest().map(until_deadline),
        ];
        waits.into_iter().flatten().min().map(Duration::from_micros)
    }

    /// Follows the wall clock so that numbers still grow after a restore from an older backup.
    fn next_in_sequence(&mut self) -> u64 {
        self.sequence = (self.sequence + 1).max(self.now.wall_micros.max(0) as u64);
        self.changed.insert(Key::Sequence);
        self.sequence
    }

    fn send(&mut self, link: LinkId, message: leader_message::Kind) {
        self.effects.push(Effect::Send(link, Box::new(message)));
    }
}
