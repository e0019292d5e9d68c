//! The runs of a daemon that wait on its agent, one behind another. The agent hands them back when the
//! daemon changes or stops, and they are then as if they had never started.

use belfry_common::id::RunId;
use belfry_common::proto::RunState;

use super::run::Run;
use crate::core::catalog::job::Job;
use crate::core::catalog::job_was_updated;
use crate::core::{Core, Deadline, RunWithShards, StoredRun};

impl Run {
    pub(in crate::core) fn is_served_in_turn(&self) -> bool {
        self.definition.as_ref().is_some_and(|own| own.spec().daemon && own.max_concurrent_runs() > 1)
    }
}

impl Core {
    /// Whether its launch, if sent again, would begin beside the attempts that it was to follow.
    pub(in crate::core) fn has_lost_its_queue(&self, id: RunId, item: u32) -> bool {
        let run = &self.runs[id];
        run.is_served_in_turn()
            && (self.is_outdated(run) || self.worker_slot(run.records.job(), item).is_none())
    }

    /// For a run whose attempt never began.
    pub(in crate::core) fn was_only_queued(&self, id: RunId) -> bool {
        let run = &self.runs[id];
        let is_first = matches!(&run.records.shards[..], [only] if only.attempts.last().is_some_and(|last| last.number == 1));
        run.is_served_in_turn() && is_first && !run.is_stopping() && self.catalog.contains(run.records.job())
    }

    pub(in crate::core) fn unstart_run(&mut self, id: RunId) {
        self.withdraw_request(id);
        self.tx.cancel_deadline(Deadline::Budget(id));
        // The shard is gone by the end of the tick, so this deletes its record.
        self.runs[id].records.write_shard(&mut self.tx, 0);
        let is_outdated = self.is_outdated(&self.runs[id]);
        let mut run = self.take_run(id).records.into_entry(&mut self.tx).run;
        self.release_definition(&mut run);
        run.set_state(RunState::Pending);
        // It was to run all of its one shard, and the job may have more by now.
        if is_outdated {
            run.only_items.clear();
        }
        run.started_at = None;
        run.shard_count = 0;
        let records = StoredRun::new(&mut self.tx, RunWithShards { run, shards: Vec::new() });
        self.insert_run(Run::new(records, None));
    }

    pub(in crate::core) fn await_turn_again(&mut self, id: RunId) {
        let records = &self.runs[id].records;
        let job = &self.catalog[records.job()];
        match self.catalog.disabled_reason(job).filter(|_| records.run.trigger().is_scheduled()) {
            Some(reason) => self.skip_queued_run(id, reason),
            // Under a service's definition it would never end.
            None if job.definition.is_service() => self.stop_run(id, job_was_updated()),
            None => self.reconcile_job(records.job()),
        }
    }

    /// Without its slot, nothing else keeps the retries of a daemon's runs apart.
    pub(in crate::core) fn waits_behind_another(&self, job: &Job, id: RunId) -> bool {
        let is_running = |other: &RunId| *other != id && self.runs[*other].running_shards > 0;
        let is_first = self.runs.of(job.uid).started.first().is_none_or(|first| *first == id);
        job.serves_in_turn()
            && self.runs.of(job.uid).slots.is_none()
            && (!is_first || self.runs.of(job.uid).started.iter().any(is_running))
    }

    /// So that a scheduler that is stopping waits only for the attempts that have begun.
    pub(in crate::core) fn recall_local_queues(&mut self) {
        for agent in Vec::from_iter(self.local_agents()) {
            for (uid, item) in self.placement.fleet()[agent].slots.clone() {
                if self.catalog[uid].serves_in_turn() {
                    self.evict_worker(agent, uid, item);
                }
            }
        }
    }
}
