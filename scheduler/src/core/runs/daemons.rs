//! DAEMON jobs: the capacity that each shard holds between attempts, and the one run of a service.
//!
//! While a job has `Slots`, each of its live attempts runs in its shard's slot and takes no capacity of its
//! own. Acquiring and releasing slots hand the capacity over, so it is always charged exactly once.

use anyhow::Context;
use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{AttemptRecord, Demand, Reason, RunState, SlotRecord, Trigger};

use super::run::Run;
use super::slots::Slots;
use crate::core::catalog::job::Job;
use crate::core::placement::Binding;
use crate::core::placement::fleet::{AgentId, Requirements};
use crate::core::placement::queue::{Expectation, QueueEntry, Request, RequestClass, Work};
use crate::core::{Core, RunWithShards};

impl Core {
    pub(in crate::core) fn holds_slots(&self, job: JobUid) -> bool {
        self.runs.by_job.get(&job).is_some_and(|runs| runs.slots.is_some())
    }

    /// Makes the job's slots and its service run match its definition and its flags.
    pub(in crate::core) fn reconcile_daemon(&mut self, uid: JobUid) {
        let job = &self.catalog[uid];
        let active = job.spec().daemon && !job.service_stopped && self.catalog.disabled_reason(job).is_none();
        if active && job.definition.is_rolled() {
            self.reconcile_rolled_service(uid);
        } else {
            self.reconcile_slots(uid, active);
        }
        for item in 0..self.slot_count(uid) {
            self.vacate_if_misplaced(uid, item);
        }
        self.seek_slots(uid);
        let job = &self.catalog[uid];
        if active
            && job.definition.is_service()
            && self.runs.of(job.uid).started.is_empty()
            && self.runs.of(job.uid).unstarted_count() == 0
        {
            let record = self.new_run_record(uid, Trigger::Service, self.tx.wall());
            self.create_run(record);
        }
    }

    fn reconcile_slots(&mut self, uid: JobUid, is_active: bool) {
        let spec = self.catalog[uid].spec();
        let wanted = is_active.then(|| {
            let mut demand = self.catalog.demand_of(spec);
            self.fit_stable_version(uid, &mut demand);
            (demand, spec.shard_count)
        });
        let held = self
            .runs
            .of(uid)
            .slots
            .as_ref()
            .map(|slots| (slots.demand().clone(), slots.bindings().len() as u32));
        if held != wanted {
            self.release_slots(uid);
            // A run of another size finishes first, or the new slots could take the capacity it still needs.
            if let Some((demand, count)) = wanted.filter(|(demand, count)| self.runs_fit(uid, demand, *count))
            {
                self.acquire_slots(uid, demand, count);
            }
            self.retry_runs_of(uid);
        }
    }

    /// If the job is still enabled, its next run begins when the processes of this one are gone.
    pub(in crate::core) fn stop_service(&mut self, uid: JobUid, reason: &Reason) {
        let services =
            self.runs.of(uid).unfinished_runs().into_iter().filter(|id| self.runs[*id].is_service());
        self.stop_runs(services.collect(), reason);
    }

    /// Those of the stable version come first, so that a new one which fits nowhere does not hold them up.
    pub(in crate::core) fn next_missing_slot(&self, uid: JobUid) -> u32 {
        let (missing, stable) =
            (self.slots(uid).missing(), self.rollouts.get(uid).map(|rollout| rollout.stable));
        let is_stable =
            |item: &&u32| self.version_of_replica(uid, **item).is_none_or(|own| Some(own.number) == stable);
        *missing.iter().find(is_stable).or(missing.first()).expect("a waiting daemon lacks a slot")
    }

    /// Makes a slot with capacity that the caller has already taken. Returns whether more of its kind are missing.
    pub(in crate::core) fn fill_next_slot(&mut self, uid: JobUid, binding: Binding, demand: &Demand) -> bool {
        let item = self.next_missing_slot(uid);
        self.fill_slot(uid, item, binding, demand);
        self.retry_runs_of(uid);
        self.rollouts.look_again(uid);
        let version = |item| self.version_of_replica(uid, item).map(|version| version.number);
        !self.slots(uid).missing().is_empty() && version(self.next_missing_slot(uid)) == version(item)
    }

    /// Gives up the agent's slots in which nothing runs, so that they are placed again.
    pub(in crate::core) fn vacate_idle_slots(&mut self, agent: AgentId) {
        for (uid, item) in self.placement.fleet()[agent].slots.clone() {
            if self.attempt_in_slot(&self.catalog[uid], item).is_none() {
                self.vacate_slot(uid, item);
                self.seek_slots(uid);
            }
        }
    }

    /// Gives up the slot if nothing runs in it, and it has the wrong size or its agent is gone, draining or no longer a match.
    pub(in crate::core) fn vacate_if_misplaced(&mut self, uid: JobUid, item: u32) {
        let job = &self.catalog[uid];
        let Some(slots) = &self.runs.of(uid).slots else { return };
        let Some(Binding { agent, .. }) = slots.bindings()[item as usize] else { return };
        let version = self.version_of_replica(uid, item);
        let spec = version.map_or(job.spec(), |version| version.spec());
        let is_right =
            self.placement.fleet().serves(agent, Requirements::of_job(spec, &self.needs_of_job(uid, spec)))
                && version.is_none_or(|version| version.demand == *slots.demand_of(item));
        if !is_right && self.attempt_in_slot(job, item).is_none() {
            self.vacate_slot(uid, item);
            self.seek_slots(uid);
        }
    }

    /// Gives up the slot, if there is one, whose allocation has ended.
    pub(in crate::core) fn vacate_allocation(&mut self, agent: AgentId, allocation: u64) {
        for (uid, item) in self.placement.fleet()[agent].slots.clone() {
            if self.slots(uid).bindings()[item as usize]
                .is_some_and(|binding| binding.allocation == Some(allocation))
            {
                self.vacate_slot(uid, item);
                self.seek_slots(uid);
            }
        }
    }

    pub(in crate::core) fn release_slots(&mut self, uid: JobUid) {
        for item in 0..self.slot_count(uid) {
            self.vacate_slot(uid, item);
        }
        self.runs.of_mut(uid).slots = None;
        self.placement.queue_mut().remove(QueueEntry::daemon(uid));
    }

    /// Looks again at the runs whose turn has come, after the job's slots changed or came within reach.
    pub(in crate::core) fn retry_runs_of(&mut self, uid: JobUid) {
        let job = &self.catalog[uid];
        for id in
            self.runs.of(job.uid).admitted.union(&self.runs.of(job.uid).started).copied().collect::<Vec<_>>()
        {
            self.request_capacity(id);
        }
    }

    pub(in crate::core) fn start_daemon_shards(&mut self) {
        while let Some(id) = self.runs.daemon_runs_to_try.pop_first() {
            self.start_in_slots(id);
        }
    }

    pub(in crate::core) fn slot_record(&self, uid: JobUid, item: u32) -> Option<SlotRecord> {
        let slots = self.runs.by_job.get(&uid)?.slots.as_ref()?;
        let Binding { agent, allocation } = (*slots.bindings().get(item as usize)?)?;
        Some(SlotRecord {
            job_uid: uid.0,
            item,
            agent: self.placement.fleet()[agent].name.clone(),
            demand: Some(slots.demand_of(item).clone()),
            allocation,
        })
    }

    pub(in crate::core) fn restore_slot(&mut self, record: SlotRecord) -> anyhow::Result<()> {
        let uid = JobUid(record.job_uid);
        let demand = record.demand.context("a daemon's slot has no size")?;
        let job = self.catalog.get(uid).filter(|job| record.item < job.spec().shard_count);
        let job = job.context("a daemon's slot belongs to no shard")?;
        let count = job.spec().shard_count;
        self.runs.of_mut(uid).slots.get_or_insert_with(|| Slots::vacant(uid, demand.clone(), count));
        let agent = self.placement.fleet_mut().find_or_add(&mut self.tx, &record.agent);
        self.placement.fleet_mut().take(agent, &demand);
        self.fill_slot(uid, record.item, Binding { agent, allocation: record.allocation }, &demand);
        Ok(())
    }

    fn start_in_slots(&mut self, id: RunId) {
        let run = &self.runs[id];
        let job = &self.catalog[run.records.job()];
        let Some(slots) = &self.runs.of(job.uid).slots else { return };
        let reachable = |item: u32| {
            let binding = slots.bindings()[item as usize]
                .filter(|binding| self.placement.fleet().is_ready(binding.agent))?;
            Some((item, binding)).filter(|_| self.may_join_slot(run, item))
        };
        let wanted: Vec<_> = match run.definition {
            Some(_) => run.ready.iter().copied().collect(),
            None => {
                let shards = RunWithShards::untried_shards(&run.records.run, job.spec().shard_count);
                shards.iter().filter(|shard| !shard.state().is_final()).map(|shard| shard.item).collect()
            }
        };
        let startable: Vec<_> = wanted.iter().copied().filter_map(reachable).collect();
        if run.definition.is_none() && job.spec().gang && startable.len() < wanted.len() {
            return;
        }
        for (item, binding) in startable {
            let demand = self.slots(self.runs[id].records.job()).demand_of(item).clone();
            self.start_run(id);
            if !self.runs[id].needs_capacity() {
                return;
            }
            self.launch_attempt(id, item, binding, demand);
        }
    }

    /// Whether the slot is idle, or its agent can keep the attempt until those before it have ended.
    pub(in crate::core) fn may_join_slot(&self, run: &Run, item: u32) -> bool {
        let job = &self.catalog[run.records.job()];
        let binding =
            self.runs.of(job.uid).slots.as_ref().and_then(|slots| *slots.bindings().get(item as usize)?);
        let Some((occupant, _)) = self.runs_in_slot(job, item).next() else { return true };
        // A run from before an update is not in the agent's queue, or is about to be handed back.
        let can_queue = |binding: Binding| {
            job.definition.max_concurrent_runs() > 1
                && [run, occupant].iter().all(|run| !self.is_outdated(run))
                && binding.allocation.is_none()
                && self
                    .placement
                    .fleet()
                    .serves(binding.agent, Requirements::of_job(job.spec(), &self.needs_of(job.spec())))
        };
        binding.is_some_and(can_queue)
    }

    /// After its attempt has given way. The shard then waits for capacity like any other.
    pub(super) fn give_up_slot(&mut self, uid: JobUid, item: u32) {
        self.vacate_slot(uid, item);
        self.seek_slots(uid);
    }

    /// After an attempt in it has ended.
    pub(in crate::core) fn reuse_slot(&mut self, uid: JobUid, item: u32) {
        self.vacate_if_misplaced(uid, item);
        let job = &self.catalog[uid];
        if self.runs.of(job.uid).started.len() + self.runs.of(job.uid).admitted.len() > 1
            && self.attempt_in_slot(job, item).is_none()
        {
            self.retry_runs_of(uid);
        }
    }

    /// Whether the job's started runs could go on in slots of this size.
    fn runs_fit(&self, uid: JobUid, demand: &Demand, count: u32) -> bool {
        let job = &self.catalog[uid];
        let Some(id) = self.runs.of(job.uid).started.first() else { return true };
        // Its agent does not know that it would be in the slot, and so would queue no run behind it.
        let can_stay =
            |attempt: &AttemptRecord| attempt.demand.as_ref() == Some(demand) && !job.serves_in_turn();
        self.runs.of(job.uid).started.len() == 1
            && !self.runs[*id].is_broadcast()
            && self.runs[*id].records.run.shard_count == count
            && self.runs[*id].definition.as_ref().is_some_and(|started| {
                !started.spec().pull && self.catalog.demand_of(started.spec()) == *demand
            })
            && (0..count).all(|item| self.attempt_in_slot(job, item).is_none_or(can_stay))
    }

    fn acquire_slots(&mut self, uid: JobUid, demand: Demand, count: u32) {
        self.runs.of_mut(uid).slots = Some(Slots::vacant(uid, demand.clone(), count));
        for item in 0..count {
            let busy = self.attempt_in_slot(&self.catalog[uid], item);
            if let Some(binding) = busy.and_then(|attempt| {
                Some(Binding {
                    agent: self.placement.fleet().find(&attempt.agent)?,
                    allocation: attempt.allocation,
                })
            }) {
                self.fill_slot(uid, item, binding, &demand);
            }
        }
    }

    pub(in crate::core) fn seek_slots(&mut self, uid: JobUid) {
        let Some(slots) = self.runs.of(uid).slots.as_ref().filter(|slots| !slots.missing().is_empty()) else {
            return;
        };
        let (job, shards) = (&self.catalog[uid], slots.missing().len() as u32);
        // A fire ends only when every shard has run, so part of the capacity would be held for nothing.
        let all_or_none = job.spec().gang || !job.definition.is_service();
        let together = if all_or_none { shards } else { 1 };
        let class = match self.version_of_replica(uid, self.next_missing_slot(uid)) {
            Some(version) => RequestClass { together, ..self.class_of_replacement(uid, version.number) },
            None => RequestClass {
                demand: slots.demand().clone(),
                ..self.class_for(uid, job.spec(), together, Some(Work::Slots(uid)))
            },
        };
        self.runs.of_mut(uid).slots.as_mut().expect("the job holds slots").set_demand(&class.demand);
        let expectation = Expectation { job: uid, estimate_ms: None, magnitude: 0 };
        let request = Request { class, expectation, shards };
        self.placement.queue_mut().insert(QueueEntry::daemon(uid), request, self.tx.monotonic_ms());
    }

    fn fill_slot(&mut self, uid: JobUid, item: u32, binding: Binding, demand: &Demand) {
        let slots = self.runs.of_mut(uid).slots.as_mut().expect("the job holds slots");
        slots.fill(&mut self.tx, item, binding, demand);
        self.placement.fleet_mut().hold(binding.agent, (uid, item), demand);
    }

    pub(super) fn vacate_slot(&mut self, uid: JobUid, item: u32) {
        let slots = self.runs.of_mut(uid).slots.as_mut().expect("the job holds slots");
        let Some((binding, demand)) = slots.vacate(&mut self.tx, item) else { return };
        self.placement.fleet_mut().stop_holding(binding.agent, (uid, item), &demand);
        self.evict_worker(binding.agent, uid, item);
        // From here on each live attempt has capacity of its own, and the first gets the slot's.
        match self.runs_in_slot(&self.catalog[uid], item).count() {
            0 => self.placement.release(&mut self.tx, binding, &demand),
            live => {
                for _ in 1..live {
                    self.placement.fleet_mut().take(binding.agent, &demand);
                }
            }
        }
    }

    fn attempt_in_slot<'a>(&'a self, job: &'a Job, item: u32) -> Option<&'a AttemptRecord> {
        self.runs_in_slot(job, item).next().map(|(_, attempt)| attempt)
    }

    /// Each with its live attempt.
    fn runs_in_slot<'a>(
        &'a self,
        job: &'a Job,
        item: u32,
    ) -> impl Iterator<Item = (&'a Run, &'a AttemptRecord)> {
        self.runs.of(job.uid).started.iter().map(|id| &self.runs[*id]).filter_map(move |run| {
            let shard =
                run.records.shards.get(item as usize).filter(|shard| shard.state() == RunState::Running)?;
            Some((run, shard.attempts.last()?))
        })
    }

    pub(super) fn slot_count(&self, uid: JobUid) -> u32 {
        self.runs.of(uid).slots.as_ref().map_or(0, |slots| slots.bindings().len() as u32)
    }

    fn slots(&self, uid: JobUid) -> &Slots {
        self.runs.of(uid).slots.as_ref().expect("the job holds slots")
    }
}
