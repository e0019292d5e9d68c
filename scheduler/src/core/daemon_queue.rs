//! The runs of a daemon that wait on its agent, one behind another. The agent hands them back when the
//! daemon changes or stops, and they are then as if they had never started.

use belfry_common::id::RunId;
use belfry_common::proto::RunState;

use super::catalog::job_was_updated;
use super::job::Job;
use super::runs::Run;
use super::{Core, Deadline, Entry, Key};

impl Job {
    pub(super) fn serves_in_turn(&self) -> bool {
        self.spec().daemon && self.definition.max_concurrent_runs() > 1
    }
}

impl Run {
    pub(super) fn is_served_in_turn(&self) -> bool {
        self.definition.as_ref().is_some_and(|own| own.spec().daemon && own.max_concurrent_runs() > 1)
    }
}

impl Core {
    /// Whether its launch, if sent again, would begin beside the attempts that it was to follow.
    pub(super) fn has_lost_its_queue(&self, id: RunId, item: u32) -> bool {
        let run = &self.runs[&id];
        run.is_served_in_turn() && (self.is_outdated(run) || self.residence(run.entry.job(), item).is_none())
    }

    /// For a run whose attempt never began.
    pub(super) fn was_only_queued(&self, id: RunId) -> bool {
        let run = &self.runs[&id];
        let is_first = matches!(&run.entry.shards[..], [only] if only.attempts.last().is_some_and(|last| last.number == 1));
        run.is_served_in_turn() && is_first && !run.is_stopping() && self.jobs.contains_key(&run.entry.job())
    }

    pub(super) fn unstart_run(&mut self, id: RunId) {
        self.stop_seeking_room(id);
        self.deadlines.cancel(Deadline::Budget(id));
        self.changed.insert(Key::Shard(id, 0));
        let is_outdated = self.is_outdated(&self.runs[&id]);
        let mut run = self.take_run(id).entry.run;
        self.release_definition(&mut run);
        run.set_state(RunState::Pending);
        // It was to run all of its one shard, and the job may have more by now.
        if is_outdated {
            run.only_items.clear();
        }
        (run.started_at, run.shard_count) = (None, 0);
        self.insert_run(Run::new(Entry { run, shards: Vec::new() }, None));
    }

    pub(super) fn await_turn_again(&mut self, id: RunId) {
        let entry = &self.runs[&id].entry;
        let job = &self.jobs[&entry.job()];
        match self.disabled_reason(job).filter(|_| entry.run.trigger().is_scheduled()) {
            Some(reason) => self.skip_queued_run(id, reason),
            // Under a service's definition it would never end.
            None if job.definition.is_service() => self.stop_run(id, job_was_updated()),
            None => self.tend_job(entry.job()),
        }
    }

    /// Without its slot, nothing else keeps the retries of a daemon's runs apart.
    pub(super) fn waits_behind_another(&self, job: &Job, id: RunId) -> bool {
        let is_running = |other: &RunId| *other != id && self.runs[other].running_shards > 0;
        let is_first = job.started.first().is_none_or(|first| *first == id);
        job.serves_in_turn() && job.slots.is_none() && (!is_first || job.started.iter().any(is_running))
    }

    /// So that a scheduler that is stopping waits only for the attempts that have begun.
    pub(super) fn recall_local_queues(&mut self) {
        for agent in Vec::from_iter(self.local_agents()) {
            for (uid, item) in self.fleet[agent].slots.clone() {
                if self.jobs[&uid].serves_in_turn() {
                    self.evict_worker(agent, uid, item);
                }
            }
        }
    }
}
