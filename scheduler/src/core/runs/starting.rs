//! Turning the capacity that placement grants into attempts and daemons' slots.

use std::sync::Arc;

use belfry_common::id::JobUid;
use belfry_common::proto::{Demand, JobSpec, Reason, ReasonCode};

use crate::core::placement::pass::Grant;
use crate::core::placement::queue::{Expectation, RequestClass, Work};
use crate::core::{Core, QueuePolicy};

impl Core {
    /// Why nothing at all is launched now.
    pub(in crate::core) fn launch_hold(&self) -> Option<Reason> {
        if self.status.is_shutting_down() {
            return Some(ReasonCode::ShuttingDown.because("the scheduler is shutting down"));
        }
        if self.status.is_paused() {
            let why = "the cluster was restored from a backup; `belfry cluster --resume` starts it";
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
            let mut pass = self.placement.begin_pass(&self.tx, self.config.queue_max_wait_ms, budget);
            while let Some(grant) = self.placement.next_grant(&mut self.tx, &mut pass) {
                self.use_grant(grant);
                self.tx.workload().add_small_thing();
            }
            for preemption in self.placement.end_pass(&mut self.tx, pass) {
                self.preempt(preemption);
            }
        }
    }

    /// For a job that exists. `submitter` is that of the run which is queued.
    pub(super) fn expectation_for(&self, job: JobUid, submitter: Option<&str>) -> Expectation {
        let spec = self.catalog[job].spec();
        let magnitude = match self.config.queue_policy {
            QueuePolicy::Oldest => 0,
            QueuePolicy::Smallest => {
                self.estimates.size_of(job, spec).magnitude() * u64::from(spec.shard_count)
            }
        };
        Expectation { job, estimate_ms: self.estimates.likely_ms(job, spec, submitter), magnitude }
    }

    /// After the job's history or its definition has changed. A daemon's slots have no end to expect.
    pub(in crate::core) fn revise_expectation(&mut self, job: JobUid) {
        if !self.holds_slots(job) {
            let next = self.runs.of(job).admitted.first().or(self.runs.of(job).started.first());
            let expectation = self
                .expectation_for(job, next.and_then(|id| self.runs[*id].records.run.submitted_by.as_deref()));
            self.placement.queue_mut().revise(expectation);
        }
    }

    /// `owner` is the queue entry, once it may have shards on agents.
    pub(in crate::core) fn class_for(
        &self,
        job: JobUid,
        spec: &JobSpec,
        together: u32,
        owner: Option<Work>,
    ) -> RequestClass {
        let (asked, size) = (self.catalog.demand_of(spec), self.estimates.size_of(job, spec));
        let mut demand = Demand {
            cpu_milli: size.cpu_milli,
            memory_mb: asked.memory_mb - spec.memory_mb + size.memory_mb,
            ..asked
        };
        self.fit_stable_version(job, &mut demand);
        RequestClass {
            demand,
            together,
            priority: spec.priority,
            constraints: spec.constraints.clone(),
            needs: self.needs_of_job(job, spec),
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
            if left == 0 || !self.placement.renew(&mut grant, self.tx.monotonic_ms()) {
                break;
            }
        }
        self.placement.queue_mut().requeue(queue_entry, grant.class, together, self.tx.monotonic_ms());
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
                let binding = self.placement.allocate(&mut self.tx, agent, grant, &spec.name, item);
                self.launch_attempt(id, item, binding, demand.clone());
                self.runs[id].needs_capacity()
            }
            Work::Shard(id, item) => {
                self.start_run(id);
                self.runs.get_mut(id).queued_shards.remove(&item);
                let job_name = &self.runs[id].records.run.job_name;
                let binding = self.placement.allocate(&mut self.tx, grant.emptiest, grant, job_name, item);
                self.launch_attempt(id, item, binding, demand.clone());
                false
            }
            Work::Slots(job) => {
                let (spec, item) = (self.catalog[job].spec(), self.next_missing_slot(job));
                let agent = self.placement.route(&self.tx, grant, job, spec, item);
                let binding = self.placement.allocate(&mut self.tx, agent, grant, &spec.name, item);
                self.fill_next_slot(job, binding, demand)
            }
        }
    }
}
