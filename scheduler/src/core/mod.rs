//! Every decision of the scheduler, as a deterministic state machine.
//!
//! The core has no clock, socket, lock or `async`. Its driver sets the time, calls a method for each
//! event, and then calls [`Core::settle`]. The writes of that step must be committed before any of its
//! effects is performed or any answer is given. No decision may depend on `HashMap` order.

// What users define.
mod apps;
mod catalog;
mod groups;
mod job;
mod logouts;
mod manifest;
mod principals;
mod revisions;
mod secrets;

// Where runs come from.
mod delayed;
mod firing;
mod idempotency;
mod position;
mod repeats;
mod submissions;
mod workflows;

// Finding room.
mod broadcast;
mod fleet;
mod gains;
mod placement;
mod queue;
mod reservations;
mod roster;
mod route;
mod usage;

// The life of a run and its attempts.
mod attempts;
mod claims;
mod daemon_queue;
mod daemons;
mod endings;
mod exclusive;
mod launch;
mod payloads;
mod residents;
mod results;
mod runs;
mod tasks;
mod timers;

// Agents, and the sources behind them.
mod agents;
mod drain;
mod loans;
mod sources;

// What is stored, and for how long.
mod archiving;
mod audit;
mod capacity;
mod dead_letters;
mod entry;
mod ledger;
mod loading;
mod records;
mod workload;

// What readers and receivers are told.
mod alerts;
mod explain;
mod outbox;
mod overview;
mod queries;
mod run_index;
mod shortages;
mod tally;
mod thresholds;

#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::invalid::Invalid;
use belfry_common::proto::{
    AlertRule, AppLimits, AuditRecord, GroupSpec, LeaseWaitRecord, MemoRecord, PrincipalKind,
    PrincipalRecord, RunState, SecretRecord, leader_message,
};
use belfry_common::time::UnixMillis;
use foldhash::HashMap;

pub use agents::LinkId;
pub use archiving::{ArchiveBatch, ArchiveItem, Refused};
pub use attempts::RetryWish;
pub use capacity::StoreLimit;
pub use claims::{Claim, ClaimNews, ClaimRequest, Verdict};
pub use entry::Entry;
pub use groups::GroupView;
pub use logouts::LoginId;
pub use payloads::{Inputs, PayloadSource};

pub use loading::Loader;
pub use loans::LoanLoss;
pub use manifest::Manifest;
pub use outbox::{Delivery, Letter};
pub use overview::{Concern, Overview};
pub use queries::{AgentView, JobView, LogSource, TaskView};
pub use records::{Key, Write};
pub use repeats::{Repeat, RepeatKind};
pub use run_index::{RunFilter, RunPosition, Tag};
pub use shortages::Naming;
pub use sources::{Appetite, Need};
pub use submissions::{Due, Submission};
pub use tally::{JobTally, LATENESS_BOUNDS_MS};
pub use usage::Offer;

use apps::App;
use archiving::Archiving;
use audit::AuditTrail;
use dead_letters::DeadLetters;
use delayed::Delayed;
use endings::Consequence;
use fleet::{AgentId, Fleet};
use idempotency::IdempotencyKeys;
use job::Job;
use ledger::Ledger;
use outbox::Outbox;
use queue::Queue;
use revisions::Revisions;
use runs::Run;
use shortages::NoRoomReasons;
use tally::Tally;
use thresholds::Thresholds;
use timers::Timers;
use workflows::Workflows;
use workload::Workload;

#[derive(Default)]
pub struct Core {
    config: Config,
    now: Now,
    cluster_id: String,
    epoch: u64,
    sequence: u64,
    apps: BTreeMap<String, App>,
    jobs: HashMap<JobUid, Job>,
    job_names: BTreeMap<String, JobUid>,
    revisions: Revisions,
    /// Unfinished runs. Finished ones move to the ledger.
    runs: HashMap<RunId, Run>,
    /// Those that were submitted for later, until they are due.
    delayed: Delayed,
    idempotency_keys: IdempotencyKeys,
    workflows: Workflows,
    dead_letters: DeadLetters,
    outbox: Outbox,
    alert_rules: BTreeMap<String, AlertRule>,
    thresholds: Thresholds,
    groups: BTreeMap<String, GroupSpec>,
    /// Those with `reservedAgents`.
    reserving_groups: BTreeSet<String>,
    logouts: BTreeSet<LoginId>,
    principals: BTreeMap<(PrincipalKind, String), PrincipalRecord>,
    secrets: BTreeMap<String, SecretRecord>,
    /// Rises when a secret changes.
    secrets_version: u64,
    audit_trail: AuditTrail,
    tally: Tally,
    /// Rises with each step that a reader may want to know of.
    version: u64,
    /// What the ends of runs in this step mean for other runs.
    consequences: VecDeque<Consequence>,
    /// The run and shard of each attempt that has not ended.
    live_attempts: HashMap<AttemptId, (RunId, u32)>,
    /// How often each large launch has been sent again because its agent had not received it.
    resent_launches: HashMap<AttemptId, u32>,
    /// By the name of the job.
    lease_waits: BTreeMap<String, LeaseWaitRecord>,
    ledger: Ledger,
    archiving: Archiving,
    fleet: Fleet,
    /// The lenders whose offers end with this step.
    open_offers: Vec<AgentId>,
    memos: BTreeMap<String, MemoRecord>,
    source_problems: BTreeMap<&'static str, String>,
    queue: Queue,
    /// Those that have been asked for since the last step.
    no_room_reasons: RefCell<NoRoomReasons>,
    appetite_version: u64,
    /// Daemon runs that may have a shard to start in room that they already hold.
    daemon_runs_to_try: BTreeSet<RunId>,
    next_fires: Timers<JobUid, UnixMillis>,
    /// On the monotonic clock: the first free moment for counting a disabled job's times.
    next_count_ms: u64,
    /// Blocked shards with a `wakeAt`.
    wake_times: Timers<(RunId, u32), UnixMillis>,
    deadlines: Timers<Deadline, u64>,
    shutting_down: bool,
    paused: bool,
    /// What the store held after the last commit, and what this step has been promised of it.
    store_bytes: usize,
    workload: Workload,
    claim_news: BTreeSet<ClaimNews>,
    were_launches_held: bool,
    needs_fence: bool,
    has_news: bool,
    changed: foldhash::HashSet<Key>,
    effects: Vec<Effect>,
}

#[derive(Clone, Debug, Default)]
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
    pub store_limit: Option<StoreLimit>,
    pub user: Option<String>,
    /// Why the source of room cannot run broadcasts, if it cannot.
    pub no_broadcasts: Option<&'static str>,
    pub app_limits: AppLimits,
    pub logs_each_run: bool,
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

    /// The deadline for a stored wait. The wall clock may have gone back since, so it is never longer than the whole.
    fn rest_of(self, whole_ms: u64, until: UnixMillis) -> u64 {
        self.monotonic_ms + ((until - self.wall()).max(0) as u64).min(whole_ms)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Deadline {
    /// The end of a shard's retry delay or sleep.
    Wait(RunId, u32),
    /// The end of a run's `retry.deadline`.
    Budget(RunId),
    Claim(AttemptId),
    Join(JobUid, UnixMillis),
    Delivery(u64),
    AgentSilence(AgentId),
    LeaseWait(AttemptId),
    /// A shard has ended without an attempt, and may have been the last.
    RunEnd(RunId),
    Archive,
    /// The next try for what the history has refused.
    ArchiveRefused,
}

/// What a batch of events came to.
pub struct Step {
    pub writes: Vec<Write>,
    pub effects: Vec<Effect>,
    /// Even without writes, the store must confirm the epoch before the effects are performed.
    pub needs_fence: bool,
    /// Even without writes, something has changed that a reader may be waiting for.
    pub has_news: bool,
    pub claim_news: BTreeSet<ClaimNews>,
}

#[derive(Debug)]
pub enum Effect {
    Send(LinkId, Box<leader_message::Kind>),
    Close(LinkId),
    /// To be answered with [`Core::archived`]. Only one batch is out at a time.
    Archive(ArchiveBatch),
    /// To be answered with [`Core::delivered`].
    Deliver(Box<Delivery>),
    /// Something that the operator should find in the log.
    Warn(String),
    Audited(Box<AuditRecord>),
    /// A shard has failed for good.
    Failure {
        job: String,
        run: RunId,
        cause: String,
        is_error: bool,
    },
    RunEnded {
        job: String,
        run: RunId,
        state: RunState,
    },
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

    pub fn set_cluster_id(&mut self, id: &str) {
        id.clone_into(&mut self.cluster_id);
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Differs whenever anything may look different, also under another leader.
    pub fn version(&self) -> String {
        format!("{:x}-{:x}", self.epoch, self.version)
    }

    /// Acts on due timers and on the events since the last step, and hands over the outcome.
    pub fn settle(&mut self) -> Step {
        self.within_budget(|core| {
            let (deadline, due) = core.deadlines.pop_due(core.now.monotonic_ms)?;
            core.on_deadline(deadline, due);
            Some(())
        });
        self.within_budget(|core| {
            let (job, _) = core.next_fires.pop_due(core.now.wall())?;
            core.fire(job, false);
            Some(())
        });
        self.within_budget(|core| {
            let ((run, item), _) = core.wake_times.pop_due(core.now.wall())?;
            core.end_wait(run, item);
            Some(())
        });
        self.within_budget(Self::cancel_next_orphan);
        self.expire_idempotency_keys();
        self.expire_dead_letters();
        self.expire_finished_runs();
        self.shed_archived_runs();
        loop {
            self.draw_consequences();
            self.release_due_runs();
            if self.launch_hold().is_none() {
                self.place_waiting_work();
                self.start_daemon_shards();
            }
            if self.consequences.is_empty() {
                break;
            }
        }
        self.close_offers();
        self.no_room_reasons.take();
        self.check_thresholds();
        self.send_deliveries();
        self.sample_load();
        self.announce_end_of_hold();
        self.finish_workload();
        self.version += u64::from(!self.changed.is_empty() || self.has_news);
        Step {
            writes: self.take_writes(),
            effects: std::mem::take(&mut self.effects),
            needs_fence: std::mem::take(&mut self.needs_fence),
            has_news: std::mem::take(&mut self.has_news),
            claim_news: std::mem::take(&mut self.claim_news),
        }
    }

    fn on_deadline(&mut self, deadline: Deadline, due: u64) {
        match deadline {
            Deadline::Wait(run, item) => self.end_wait(run, item),
            Deadline::Budget(run) => self.end_budget(run),
            Deadline::Claim(attempt) => self.expire_claim(attempt),
            Deadline::Join(job, time) => self.expire_join(job, time),
            Deadline::Delivery(id) => self.queue_delivery(id),
            Deadline::AgentSilence(agent) => self.on_agent_silence(agent, due),
            Deadline::LeaseWait(attempt) => self.end_lease_wait(attempt),
            Deadline::RunEnd(run) => self.finish_run_if_done(run),
            Deadline::Archive => self.send_to_history(),
            Deadline::ArchiveRefused => self.retry_refused(),
        }
    }

    /// How long the driver may sleep if no event comes.
    pub fn idle_time(&self) -> Option<Duration> {
        let until_wall = |time: UnixMillis| (time.saturating_mul(1000) - self.now.wall_micros).max(0) as u64;
        let until_deadline = |due: u64| due.saturating_sub(self.now.monotonic_ms) * 1000;
        let waits = [
            self.next_fires.earliest().map(until_wall),
            self.delayed.next_due.earliest().map(until_wall),
            self.wake_times.earliest().map(until_wall),
            self.thresholds.overdue_at.earliest().map(until_wall),
            self.idempotency_keys.next_expiry().map(until_wall),
            self.dead_letters.next_expiry().map(until_wall),
            self.next_expiry().map(until_wall),
            self.tally.end_of_minute().map(until_wall),
            self.deadlines.earliest().map(until_deadline),
            self.has_work_left().then_some(0),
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
