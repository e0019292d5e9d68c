//! Turning the capacity that placement grants into attempts and daemons' slots.

use std::sync::Arc;

use belfry_common::proto::{JobSpec, Reason, ReasonCode};

use crate::core::Core;
use crate::core::placement::pass::Grant;
use crate::core::placement::queue::{RequestClass, Work};

impl Core {
    /// Why nothing at all is launched now.
    pub(in crate::core) fn launch_hold(&self) -> Option<Reason> {
        if self.status.is_shutting_down() {
            return Some(ReasonCode::ShuttingDown.because("the scheduler is shutting down"));
        }
        if self.status.is_paused() {
            let why = "the cluster was restored from a backup; POST /api/v1/cluster/resume starts it";
            return Some(ReasonCode::Paused.because(why));
        }
        let why = "too many finished runs await the history database; see the scheduler's log";
        let is_backlogged = self.archive.archiving().is_backlogged(self.config.max_backlog_log_bytes);
        is_backlogged.then(|| ReasonCode::HistoryBacklog.because(why))
    }

    pub(in crate::core) fn place_waiting_work(&mut self) {
        let budget = self.tx.workload().budget();
        // Placing a daemon changes the shape of its agent, which calls for another pass.
        while self.placement.needs_pass() && !self.tx.workload().has_spent(budget) {
            let mut pass = self.placement.begin_pass(self.tx.monotonic_ms(), budget);
            while let Some(grant) = self.placement.next_grant(&mut self.tx, &mut pass) {
                self.use_grant(grant);
                self.tx.workload().add_small_thing();
            }
            self.placement.end_pass(pass);
        }
    }

    /// `owner` is the queue entry, once it may have shards on agents.
    pub(super) fn class_for(&self, spec: &JobSpec, together: u32, owner: Option<Work>) -> RequestClass {
        RequestClass {
            demand: self.catalog.demand_of(spec),
            together,
            priority: spec.priority,
            constraints: spec.constraints.clone(),
            task_kind: spec.task_kind(),
            only_on: None,
            per_agent: spec.max_shards_per_agent,
            owner: spec.max_shards_per_agent.and(owner),
        }
    }

    /// Starts the shards that must start together. From then on the queue entry asks for one at a time.
    fn use_grant(&mut self, mut grant: Grant) {
        let (queue_entry, together) = (grant.queue_entry, grant.class.together);
        let owner = grant.class.per_agent.and(Some(queue_entry.work));
        if together > 1 || grant.class.owner != owner {
            grant.class = Arc::new(RequestClass { together: 1, owner, ..RequestClass::clone(&grant.class) });
        }
        for left in (0..together).rev() {
            let wants_more = self.place_next_shard(&grant);
            if !wants_more {
                self.placement.queue_mut().remove(queue_entry);
                return;
            }
            if left == 0 || !self.placement.renew(&mut grant) {
                break;
            }
        }
        self.placement.queue_mut().requeue(queue_entry, grant.class, self.tx.monotonic_ms());
    }

    /// Returns whether the queue entry wants more capacity.
    fn place_next_shard(&mut self, grant: &Grant) -> bool {
        let demand = &grant.class.demand;
        match grant.queue_entry.work {
            Work::Attempts(id) => {
                self.start_run(id);
                let run = &self.runs[id];
                let Some(&item) = run.ready.first().filter(|_| !run.is_broadcast()) else {
                    self.request_capacity(id);
                    self.finish_run_if_done(id);
                    return false;
                };
                let spec = run.started_with().spec();
                let agent = self.placement.route(&self.tx, grant, run.records.job(), spec, item);
                let binding = self.placement.allocate(&mut self.tx, agent, demand, &spec.name, item);
                self.launch_attempt(id, item, binding, demand.clone());
                self.runs[id].needs_capacity()
            }
            Work::Shard(id, item) => {
                self.start_run(id);
                self.runs.get_mut(id).queued_shards.remove(&item);
                let job_name = &self.runs[id].records.run.job_name;
                let binding = self.placement.allocate(&mut self.tx, grant.emptiest, demand, job_name, item);
                self.launch_attempt(id, item, binding, demand.clone());
                false
            }
            Work::Slots(job) => {
                let (spec, item) = (self.catalog[job].spec(), self.next_missing_slot(job));
                let agent = self.placement.route(&self.tx, grant, job, spec, item);
                let binding = self.placement.allocate(&mut self.tx, agent, demand, &spec.name, item);
                self.fill_next_slot(job, binding)
            }
        }
    }
}
