//! A run's life until its end: created, given its turn, started, blocked and woken.

use std::sync::Arc;

use belfry_common::id::{JobUid, RunId};
use belfry_common::job::Definition;
use belfry_common::proto::{RunRecord, RunState, ShardRecord, Trigger};
use belfry_common::time::UnixMillis;

use super::run::Run;
use crate::core::placement::queue::{QueueEntry, Request, Work};
use crate::core::{Core, Deadline, RunWithShards, StoredRun};

const TURNS_COMPARED: usize = 100;

impl Core {
    pub(in crate::core) fn edit_record(&mut self, run: RunId) -> &mut RunRecord {
        self.runs.get_mut(run).records.edit(&mut self.tx)
    }

    pub(in crate::core) fn edit_shard(&mut self, run: RunId, item: u32) -> &mut ShardRecord {
        self.runs.get_mut(run).records.edit_shard(&mut self.tx, item)
    }

    /// The one that it started with, or else would start with. `None` if its job was deleted before that.
    pub(in crate::core) fn definition_of<'a>(&'a self, run: &'a Run) -> Option<&'a Arc<Definition>> {
        run.definition.as_ref().or_else(|| Some(&self.catalog.get(run.records.job())?.definition))
    }

    pub(in crate::core) fn new_run_record(
        &mut self,
        job: JobUid,
        trigger: Trigger,
        scheduled_at: UnixMillis,
    ) -> RunRecord {
        let id = self.tx.next_id();

        let spec = self.catalog[job].spec();
        RunRecord {
            id,
            job_uid: job.0,
            job_name: spec.name.clone(),
            group: spec.group.clone(),
            trigger: trigger.into(),
            scheduled_at,
            count: 1,
            ..Default::default()
        }
    }

    pub(in crate::core) fn create_run(&mut self, mut run: RunRecord) -> RunId {
        self.require_approval(&mut run);
        let (id, job) = (RunId(run.id), JobUid(run.job_uid));
        if run.delayed {
            self.delay_run(&run);
        } else {
            self.expect_run(&mut run);
            let records = StoredRun::new(&mut self.tx, RunWithShards { run, shards: Vec::new() });
            self.pin_runs_of(&records);
            self.insert_run(Run::new(records, None));
            self.admit(job);
        }
        id
    }

    pub(in crate::core) fn insert_run(&mut self, run: Run) {
        let id = run.records.id();
        if let Some(runs) = self.runs.by_job.get_mut(&run.records.job()) {
            match run.records.run.state() {
                RunState::Running => runs.started.insert(id),
                RunState::Blocked => runs.blocked.insert(id),
                _ if run.records.run.awaits_approval() => runs.unapproved.insert(id),
                _ => runs.waiting.insert(run.order),
            };
            // One that waits for a person is no earlier run for `overlap`.
            if run.definition.is_none()
                && run.records.run.trigger().is_scheduled()
                && !run.records.run.awaits_approval()
            {
                runs.scheduled_unstarted.insert(id);
            }
        }
        self.archive.index_mut().insert(&run.records.run);
        self.runs.by_id.insert(id, run);
        self.time_approval(id);
        self.watch_run(id);
    }

    pub(in crate::core) fn take_run(&mut self, id: RunId) -> Run {
        let mut run = self.runs.by_id.remove(&id).expect("the run is unfinished");
        run.records.edit(&mut self.tx).alerted_ms = 0;
        self.unwatch_run(&run);
        if run.records.run.awaits_approval() {
            self.tx.cancel_deadline(Deadline::Approval(id));
        }
        self.wake_consumers_below_run_limit(run.records.job(), id);
        self.tx
            .workload()
            .add_bytes(run.records.run.initial_state().len() + run.records.run.parameter().len());
        if let Some(runs) = self.runs.by_job.get_mut(&run.records.job()) {
            runs.waiting.remove(&run.order);
            for set in [
                &mut runs.unapproved,
                &mut runs.admitted,
                &mut runs.started,
                &mut runs.blocked,
                &mut runs.scheduled_unstarted,
            ] {
                set.remove(&id);
            }
        }
        self.archive.index_mut().remove(&run.records.run);
        run
    }

    /// Works out anew what the job may start, after it, its app or a disable flag changed.
    pub(in crate::core) fn replan(&mut self, uid: JobUid) {
        let admitted = std::mem::take(&mut self.runs.of_mut(uid).admitted);
        for id in &admitted {
            let order = self.runs[*id].order;
            self.runs.of_mut(uid).waiting.insert(order);
        }
        self.reconcile_daemon(uid);
        self.admit(uid);
        for id in admitted.union(&self.runs.of(uid).started).copied().collect::<Vec<_>>() {
            self.request_capacity(id);
        }
    }

    /// Gives waiting runs their turn, as far as `maxConcurrentRuns` allows. For a pull job the limit
    /// applies when a run is leased, or a tenant without a consumer could take up all the turns.
    pub(in crate::core) fn admit(&mut self, uid: JobUid) {
        self.take_turn_from_backfill(uid);
        while let Some(job) = self.catalog.get(uid)
            && let Some(next) = self.runs.of(uid).waiting.first()
            && (job.spec().pull || self.runs.has_turn_for(job, next.id))
            && let Some(order) = self.runs.of_mut(uid).waiting.pop_first()
        {
            self.runs.of_mut(uid).admitted.insert(order.id);
            self.request_capacity(order.id);
        }
        self.arm_delayed(uid);
    }

    /// For another run that waits, if the backfill's run has not begun to use its turn.
    fn take_turn_from_backfill(&mut self, uid: JobUid) {
        let is_unused =
            |id: &&RunId| self.runs[**id].order.is_backfill && self.runs[**id].definition.is_none();
        if let Some(job) = self.catalog.get(uid)
            && !job.spec().pull
            && !self.runs.is_below_run_limit(job)
            && self.runs.of(uid).waiting.first().is_some_and(|first| !first.is_backfill)
            && let Some(&id) = self.runs.of(uid).admitted.iter().rev().take(TURNS_COMPARED).find(is_unused)
        {
            self.withdraw_request(id);
            let order = self.runs[id].order;
            self.runs.of_mut(uid).admitted.remove(&id);
            self.runs.of_mut(uid).waiting.insert(order);
        }
    }

    /// Puts the run where placement or a consumer will find it, or takes it from there if it may start nothing.
    pub(in crate::core) fn request_capacity(&mut self, id: RunId) {
        if !self.runs[id].queue_entry.is_urgent()
            && let Some(latest_start) = self.latest_start_of(&self.runs[id].records.run)
        {
            let run = self.runs.get_mut(id);
            let (old, new) = (run.queue_entry, run.queue_entry.urgent(latest_start));
            run.queue_entry = new;
            self.placement.move_entry(old, new);
        }
        let run = &self.runs[id];
        let job = self.catalog.get(run.records.job()).filter(|job| {
            run.needs_capacity()
                && !run.records.run.awaits_approval()
                && !self.runs.of(job.uid).waiting.contains(&run.order)
                && self.hold_on(job).is_none()
        });
        let Some(job) = job.filter(|job| !self.waits_behind_another(job, id)) else {
            return self.withdraw_request(id);
        };
        let spec = run.definition.as_ref().unwrap_or(&job.definition).spec();
        if spec.pull {
            self.withdraw_request(id);
            self.offer_to_consumers(id);
        } else if run.is_broadcast() {
            self.request_capacity_on_each_agent(id);
        } else if self.runs.of(job.uid).slots.is_none() {
            let together = if spec.gang && run.definition.is_none() { spec.shard_count } else { 1 };
            let class = self.class_for(
                job.uid,
                spec,
                together,
                run.definition.is_some().then_some(Work::Attempts(id)),
            );
            let expectation = self.expectation_for(job.uid, run.records.run.submitted_by.as_deref());
            let ready = if run.definition.is_some() { run.ready.len() as u32 } else { spec.shard_count };
            let shards =
                ready.min(spec.max_concurrent_shards.unwrap_or(u32::MAX) - run.running_shards as u32);
            self.placement.queue_mut().insert(
                run.queue_entry,
                Request { class, expectation, shards },
                self.tx.monotonic_ms(),
            );
            self.withdraw_from_consumers(id);
        } else {
            self.withdraw_request(id);
            self.runs.daemon_runs_to_try.insert(id);
        }
    }

    /// Gives the run the place and the waiting time of one that it replaced before that could start.
    /// Otherwise a job that is replaced often would never wait long enough to reserve an agent.
    pub(in crate::core) fn inherit_place(&mut self, id: RunId, replaced: QueueEntry, since: u64) {
        let own = self.runs[id].queue_entry;
        // Urgency belongs to one time.
        if own.is_urgent() || replaced.is_urgent() {
            return;
        }
        self.runs.get_mut(id).queue_entry = own.in_place_of(replaced);
        self.placement.inherit_place(own, replaced, since);
    }

    pub(in crate::core) fn withdraw_request(&mut self, id: RunId) {
        self.placement.queue_mut().remove(self.runs[id].queue_entry);
        self.runs.daemon_runs_to_try.remove(&id);
        self.withdraw_from_consumers(id);
        for item in std::mem::take(&mut self.runs.get_mut(id).queued_shards) {
            self.placement.queue_mut().remove(QueueEntry::shard(self.runs[id].order, item));
        }
    }

    /// Counts the run as started. The first time, that fixes its definition and makes its shards.
    pub(in crate::core) fn start_run(&mut self, id: RunId) {
        if self.runs[id].records.run.state() == RunState::Running {
            return;
        }
        let mut run = self.take_run(id);
        let job = run.records.job();
        run.records.edit(&mut self.tx).set_state(RunState::Running);
        let is_first_start = run.definition.is_none();
        if is_first_start {
            let definition = self.catalog[job].definition.clone();
            let record = run.records.into_entry(&mut self.tx).run;
            let records = self.with_shards(record, &definition);
            if let Some(budget) = definition.retry().spec.deadline_ms {
                self.tx.set_deadline(Deadline::Budget(id), self.tx.monotonic_ms() + budget);
            }
            run = Run { queue_entry: run.queue_entry, ..Run::new(records, Some(definition)) };
        } else {
            run.records.edit(&mut self.tx).resumed_at = Some(self.tx.wall());
        }
        self.insert_run(run);
        if is_first_start {
            self.await_upstream_shards(id);
        }
        self.arm_delayed(job);
    }

    /// A run whose unfinished shards are all blocked gives up its turn. When one is woken, it waits for another.
    pub(in crate::core) fn update_blocked(&mut self, id: RunId) {
        let run = &self.runs[id];
        let is_blocked = run.blocked_shards == run.unfinished_shards;
        if is_blocked == (run.records.run.state() == RunState::Blocked) {
            return;
        }
        self.withdraw_request(id);
        let mut run = self.take_run(id);
        let record = run.records.edit(&mut self.tx);
        record.set_state(if is_blocked { RunState::Blocked } else { RunState::Pending });
        record.resumed_at = Some(self.tx.wall());
        // Behind what waits already, so that a durable task with many steps starves no other run.
        run.order.since = self.tx.next_id();
        run.queue_entry = QueueEntry::run(run.order);
        let job = run.records.job();
        self.insert_run(run);
        self.tx.announce();
        self.reconcile_job(job);
    }

    /// After a run has given up its turn.
    pub(in crate::core) fn reconcile_job(&mut self, job: JobUid) {
        if self.catalog.contains(job) {
            self.reconcile_daemon(job);
            self.admit(job);
        }
    }

    fn with_shards(&mut self, mut run: RunRecord, definition: &Definition) -> StoredRun {
        let spec = definition.spec();
        run.started_at = Some(self.tx.wall());
        run.group.clone_from(&spec.group);
        run.job_revision = self.catalog[JobUid(run.job_uid)].revision;
        self.count_start(&mut run, spec);
        for (name, default) in spec.parameter_defaults() {
            run.pipeline.get_or_insert_default().parameters.entry(name.clone()).or_insert(default.clone());
        }
        run.shard_count = if run.recorded { 1 } else { spec.shard_count };
        if spec.broadcast && !run.recorded {
            let earlier = self.resumed_by(&run).map(|earlier| earlier.run.agents.clone());
            run.agents =
                earlier.filter(|agents| !agents.is_empty()).unwrap_or_else(|| self.broadcast_agents(spec));
            run.shard_count = run.agents.len() as u32;
        }
        let mut records = RunWithShards { shards: RunWithShards::untried_shards(&run, run.shard_count), run };
        self.resume_shards(&mut records);
        StoredRun::new(&mut self.tx, records)
    }
}
