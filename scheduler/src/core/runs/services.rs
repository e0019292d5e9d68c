//! The one run of a service with `update`, which goes on through new definitions and shard counts.

use std::sync::Arc;

use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::job::Definition;
use belfry_common::proto::{ReasonCode, RunState};

use super::slots::Slots;
use crate::core::placement::queue::{QueueEntry, RequestClass, Work};
use crate::core::{ConsumerWakeup, Core};

impl Core {
    /// The one that has started, unless it is being stopped.
    pub(in crate::core) fn service_run(&self, uid: JobUid) -> Option<RunId> {
        let run = &self.runs[*self.runs.of(uid).started.first()?];
        (run.is_service() && !run.is_stopping()).then(|| run.records.id())
    }

    pub(in crate::core) fn adopt_definition(
        &mut self,
        id: RunId,
        definition: Arc<Definition>,
        revision: u64,
    ) {
        self.edit_record(id).job_revision = revision;
        self.runs.get_mut(id).definition = Some(definition.clone());
        let spec = definition.spec();
        let live = self.runs[id].records.shards.iter().filter_map(|shard| shard.current_attempt());
        for (attempt, agent) in Vec::from_iter(live.map(|own| (AttemptId(own.id), own.agent.clone()))) {
            let agent = self.placement.fleet().find(&agent).expect("the attempt lives");
            self.placement.fleet_mut().set_preemptible(
                agent,
                attempt,
                spec.preemptible.then_some(spec.priority),
            );
        }
    }

    /// After an attempt has started, ended, left the endpoints or changed its health.
    pub(in crate::core) fn note_replica_change(&mut self, id: RunId) {
        let run = &self.runs[id];
        if run.is_service() || run.definition.as_ref().is_some_and(|own| !own.spec().ports.is_empty()) {
            self.tx.tell_consumers(ConsumerWakeup::Endpoints(run.records.run.job_name.clone()));
        }
        if run.is_service() {
            self.rollouts.look_again(run.records.job());
        }
    }

    /// For one that is enabled. A run from before it finishes first.
    pub(super) fn reconcile_rolled_service(&mut self, uid: JobUid) {
        if !self.holds_slots(uid) && (self.runs.of(uid).started.is_empty() || self.service_run(uid).is_some())
        {
            let demand = self.catalog.demand_of(self.catalog[uid].spec());
            self.runs.of_mut(uid).slots = Some(Slots::vacant(uid, demand, 0));
        }
        if self.holds_slots(uid) {
            self.resize_service(uid);
        }
        self.rollouts.look_again(uid);
    }

    /// A removed shard stays in the run as `cancelled`, so that its attempts stay on record.
    pub(in crate::core) fn resize_service(&mut self, uid: JobUid) {
        let (count, held) = (self.catalog[uid].spec().shard_count, self.slot_count(uid));
        if let Some(id) = self.service_run(uid) {
            for item in 0..count.max(self.runs[id].records.run.shard_count) {
                match self.runs[id].records.shards.get(item as usize) {
                    None => self.add_replica(id, item),
                    Some(shard) if item >= count && !shard.state().is_final() => {
                        self.remove_replica(id, item)
                    }
                    // An exclusive shard must not have two copies.
                    Some(shard)
                        if item < count
                            && shard.state().is_final()
                            && shard.live_attempts().next().is_none() =>
                    {
                        self.add_replica(id, item)
                    }
                    Some(_) => {}
                }
            }
        }
        for item in count..held {
            self.vacate_slot(uid, item);
        }
        if count != held {
            self.runs.of_mut(uid).slots.as_mut().expect("the job holds slots").resize(count);
            self.placement.queue_mut().remove(QueueEntry::daemon(uid));
            self.retry_runs_of(uid);
        }
    }

    /// Whether it would get a slot at once, or when transient attempts have ended.
    pub(in crate::core) fn has_capacity_for_replacement(&self, uid: JobUid, version: u64) -> bool {
        self.placement.could_add_slot(uid, &self.class_of_replacement(uid, version), self.tx.monotonic_ms())
    }

    pub(in crate::core) fn class_of_replacement(&self, uid: JobUid, version: u64) -> RequestClass {
        let version = self.rollouts.version(uid, version).expect("a shard has the version");
        RequestClass {
            demand: version.demand.clone(),
            ..self.class_for(uid, version.spec(), 1, Some(Work::Slots(uid)))
        }
    }

    fn add_replica(&mut self, id: RunId, item: u32) {
        let run = self.runs.get_mut(id);
        if item == run.records.run.shard_count {
            run.records.add_shard(&mut self.tx);
        } else {
            let shard = run.records.edit_shard(&mut self.tx, item);
            shard.set_state(RunState::Pending);
            shard.reason = None;
            shard.version = 0;
            shard.failures = 0;
        }
        run.unfinished_shards += 1;
        run.ready.insert(item);
        self.request_capacity(id);
    }

    fn remove_replica(&mut self, id: RunId, item: u32) {
        if self.runs[id].records.shards[item as usize].state() == RunState::Running {
            self.detach(id, item);
        }
        let why = "shardingTotalCount was lowered";
        let shard = self.edit_shard(id, item);
        shard.reason = Some(ReasonCode::Cancelled.because(format!("was removed: {why}")));
        for attempt in Vec::from_iter(shard.detached_attempts().map(|attempt| AttemptId(attempt.id))) {
            self.retire(attempt, ReasonCode::Cancelled.because(format!("was stopped: {why}")));
        }
        self.runs.get_mut(id).ready.remove(&item);
        self.finish_shard(id, item, RunState::Cancelled);
    }
}
