//! Every decision of the scheduler, as a deterministic state machine.
//!
//! The core has no clock, socket, lock or `async`. Its driver sets the time, calls a method for each
//! event, and then calls [`Core::settle`]. The writes of that tick must be committed before any of its
//! effects is performed or any answer is given. No decision may depend on `HashMap` order.
//!
//! Its state is divided among the owners that are the fields of [`Core`], each in its own folder with private
//! fields. An owner's methods take a `Tx`, never the `Core`. Work that spans owners is a method of `Core`, in the
//! folder of the owner that it changes most.

mod access;
mod admin;
mod agents;
mod archive;
mod catalog;
mod deadlines;
mod estimates;
mod forecast;
mod monitoring;
mod placement;
mod rollouts;
mod runs;
mod state;
#[cfg(test)]
mod tests;
mod triggers;
mod views;

use std::time::Duration;

use belfry_common::invalid::Invalid;
use belfry_common::proto::AppLimits;
use belfry_common::time::UnixMillis;

pub use access::Access;
pub use access::logouts::LoginId;
pub use agents::allocations::AllocationLoss;
pub use agents::heartbeats::AgentTimeout;
pub use agents::presence::LinkId;
pub use agents::providers::{DemandVersion, PendingDemand};
pub use archive::archiving::{ArchiveBatch, ArchiveItem, Refused};
pub use archive::run_index::{RunFilter, RunPosition, Tag};
pub use catalog::manifest::Definitions;
pub use catalog::owners::Named as NamedDefinition;
pub use forecast::{Forecast, Foreseen, Horizon, Miss};
pub use monitoring::deliveries::{Delivery, DeliveryBody, DeliveryFailure};
pub use monitoring::metrics::{JobMetrics, LATENESS_BOUNDS_MS};
pub use placement::capacity::Offer;
pub use placement::groups::GroupView;
pub use placement::queue::QueuePolicy;
pub use placement::shortages::Naming;
pub use runs::attempts::RetryOverride;
pub use runs::consumer_leases::{ConsumerLease, ConsumerRequest, ConsumerResult, ConsumerWakeup};
pub use runs::instance_polls::{InstanceAttempt, InstanceNews, InstancePoll};
pub use runs::payloads::{Inputs, PayloadSource};
pub use state::keys::{Key, Write};
pub use state::loading::Loader;
pub use state::run_with_shards::RunWithShards;
pub use state::store_limits::StoreLimit;
pub use state::tx::{Effect, Now, Tick};
pub use triggers::backfill::Backfill;
pub use triggers::repeats::{Repeat, RepeatKind};
pub use triggers::submissions::{Due, Submission};
pub use views::agent_work::WorkView;
pub use views::doubts::doubt_step;
pub use views::health::Replicas;
pub use views::instances::InstanceView;
pub use views::overview::{Concern, Overview};
pub use views::queries::{AgentView, JobView, LogSource, TaskView};
pub use views::resources::ResourceView;
pub use views::run_json;
pub use views::services::{EndpointView, RolloutView, VersionView};

use state::run_with_shards::StoredRun;
use state::table::{HashTable, Stored, Table};
use state::timers::Timers;
use state::tx::{Deadline, Tx};

#[derive(Default)]
pub struct Core {
    config: Config,
    tx: Tx,
    status: state::status::Status,
    catalog: catalog::Catalog,
    access: Access,
    triggers: triggers::Triggers,
    runs: runs::Runs,
    placement: placement::Placement,
    estimates: estimates::Estimates,
    archive: archive::Archive,
    monitoring: monitoring::Monitoring,
    deadlines: deadlines::Deadlines,
    rollouts: rollouts::Rollouts,
    /// Only the copy that makes a forecast has one.
    journal: Option<forecast::Journal>,
}

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub agent_timeout: AgentTimeout,
    pub exclusive_lease_ms: u64,
    pub history_retention_ms: u64,
    /// Of what one shard leaves for later steps.
    pub max_files_bytes: u64,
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
    /// Why the provider cannot run broadcasts, if it cannot.
    pub no_broadcasts: Option<&'static str>,
    pub app_limits: AppLimits,
    pub logs_each_run: bool,
    pub queue_policy: QueuePolicy,
    pub queue_max_wait_ms: u64,
    /// An autoscaler adds agents, so those that are there say little of what could fit.
    pub agents_come_on_demand: bool,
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
        self.tx.set_time(now);
    }

    pub fn set_cluster_id(&mut self, id: &str) {
        self.status.set_cluster_id(id);
    }

    pub fn epoch(&self) -> u64 {
        self.status.epoch()
    }

    /// Differs whenever anything may look different, also under another leader.
    pub fn version(&self) -> String {
        format!("{:x}-{:x}", self.status.epoch(), self.tx.version())
    }

    /// Acts on due timers and on the events since the last tick, and hands over the outcome.
    pub fn settle(&mut self) -> Tick {
        self.follow_fleet_size();
        self.review_changes();
        self.within_budget(Self::meet_next_due_deadline);
        self.within_budget(Self::fire_next_due_schedule);
        self.within_budget(Self::wake_next_due_shard);
        self.within_budget(Self::cancel_next_orphan);
        self.expire_idempotency_keys();
        self.expire_dead_letters();
        self.expire_finished_runs();
        self.shed_archived_runs();
        loop {
            self.run_follow_ups();
            self.release_due_runs();
            self.advance_rollouts();
            if self.launch_hold().is_none() {
                self.place_waiting_work();
                self.start_daemon_shards();
            }
            if !self.runs.has_follow_ups() && !self.rollouts.has_work_left() {
                break;
            }
        }
        self.placement.finish_tick();
        self.check_thresholds();
        self.within_budget(Self::raise_next_late_deadline);
        self.send_deliveries();
        self.sample_load();
        self.announce_end_of_hold();
        self.finish_workload();
        self.take_tick()
    }

    fn meet_next_due_deadline(&mut self) -> Option<()> {
        let (deadline, due) = self.tx.pop_due_deadline()?;
        match deadline {
            Deadline::Wait(run, item) => self.end_wait(run, item),
            Deadline::Budget(run) => self.end_budget(run),
            Deadline::Approval(run) => self.expire_approval(run),
            Deadline::ConsumerLease(attempt) => self.expire_consumer_lease(attempt),
            Deadline::Join(job, time) => self.expire_join(job, time),
            // A forecast's copy has no outbox and no history, and hears from no instance.
            Deadline::Delivery(_)
            | Deadline::Archive
            | Deadline::ArchiveRefused
            | Deadline::InstanceSilence(_)
                if self.journal.is_some() => {}
            Deadline::Delivery(id) => self.monitoring.note_delivery_due(id),
            Deadline::AgentSilence(agent) => self.on_agent_silence(agent, due),
            Deadline::InstanceSilence(number) => self.on_instance_silence(number),
            Deadline::LeaseWait(attempt) => self.end_lease_wait(attempt),
            Deadline::RunEnd(run) => self.finish_run_if_done(run),
            Deadline::Reservation => self.placement.replan(),
            Deadline::Rollout(job) => self.rollouts.look_again(job),
            Deadline::Respread => self.look_at_spread_services(),
            Deadline::Archive => self.send_to_history(),
            Deadline::ArchiveRefused => self.retry_refused(),
        }
        Some(())
    }

    /// How long the driver may sleep if no event comes.
    pub fn idle_time(&self) -> Option<Duration> {
        let now = self.tx.now();
        let until_wall = |time: UnixMillis| (time.saturating_mul(1000) - now.wall_micros).max(0) as u64;
        let until_deadline = |due: u64| due.saturating_sub(now.monotonic_ms) * 1000;
        let waits = [
            self.triggers.next_time().map(until_wall),
            self.runs.next_wake_time().map(until_wall),
            self.monitoring.next_time().map(until_wall),
            self.deadlines.next_time().map(until_wall),
            self.archive.dead_letters().next_expiry().map(until_wall),
            self.next_expiry().map(until_wall),
            self.tx.next_deadline().map(until_deadline),
            self.has_work_left().then_some(0),
        ];
        waits.into_iter().flatten().min().map(Duration::from_micros)
    }
}
