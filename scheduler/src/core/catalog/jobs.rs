//! Registering, changing, disabling and deleting jobs.

use std::sync::Arc;

use belfry_common::id::JobUid;
use belfry_common::invalid::Invalid;
use belfry_common::job::Definition;
use belfry_common::proto::{AppSpec, JobSpec, PositionRecord, Reason, ReasonCode, RunState};
use prost::Message;

use super::apps::check_app_of;
use super::job::Job;
use crate::core::runs::run::Run;
use crate::core::state::store_limits::Growth;
use crate::core::{ConsumerWakeup, Core, Refusal};

impl Core {
    /// Creates or replaces a job, and sets its disable flag if one is given. Storing what is already
    /// there changes nothing.
    pub fn put_job(&mut self, spec: JobSpec, disabled: Option<bool>) -> Result<(), Refusal> {
        let definition = Definition::validate(spec)?;
        let spec = definition.spec();
        self.check_needs_of(spec, self.catalog.app_of(spec).map(|app| &app.spec))?;
        self.check_upstream_of(spec)?;
        self.check_calendar_of(spec, None)?;
        self.store_job(definition, disabled);
        Ok(())
    }

    /// All that the job needs but its upstream jobs. `app` is the one that it names, if that exists.
    pub(in crate::core) fn check_needs_of(
        &self,
        spec: &JobSpec,
        app: Option<&AppSpec>,
    ) -> Result<(), Refusal> {
        check_app_of(spec, app)?;
        self.check_secrets_of(spec)?;
        if let Some(why) = self.config.no_broadcasts.filter(|_| spec.broadcast && !spec.pull) {
            return Err(Invalid::new("broadcast", why).into());
        }
        match self.catalog.find(&spec.name) {
            Ok(stored) if spec.encoded_len() <= stored.spec().encoded_len() => Ok(()),
            _ => self.check_store_space_for(Growth::once(spec.encoded_len())),
        }
    }

    pub(in crate::core) fn store_job(&mut self, definition: Definition, disabled: Option<bool>) {
        let definition = self.with_present_calendar(definition);
        let name = definition.spec().name.clone();
        self.tx.workload().add_bytes(definition.size_bytes());
        let Some(&uid) = self.catalog.names.get(&name) else {
            return self.register_job(definition, disabled.unwrap_or(false));
        };
        if self.catalog[uid].spec() != definition.spec() {
            self.redefine_job(uid, definition);
        }
        if let Some(disabled) = disabled.filter(|disabled| *disabled != self.catalog[uid].disabled) {
            self.set_job_disabled(&name, disabled).expect("the job exists");
        }
    }

    /// Enabling also starts a service whose run was cancelled.
    pub fn set_job_disabled(&mut self, name: &str, disabled: bool) -> Result<(), Refusal> {
        let job = self.catalog.find(name)?;
        let uid = job.uid;
        if job.disabled != disabled || job.service_stopped && !disabled {
            self.fire(uid, false);
            self.evict_workers(uid);
            let job = self.catalog.jobs.edit(&mut self.tx, uid);
            job.revision += u64::from(job.disabled != disabled);
            job.disabled = disabled;
            job.service_stopped = false;
            self.apply_disabled_flags(uid);
        }
        Ok(())
    }

    pub fn delete_job(&mut self, name: &str) -> Result<(), Refusal> {
        let uid = self.catalog.find(name)?.uid;
        self.remove_job(uid);
        Ok(())
    }

    /// For a new job, and for one that is being loaded.
    pub(in crate::core) fn add_job(&mut self, job: Job, position: PositionRecord) {
        self.triggers.add_job(&mut self.tx, job.spec(), position);
        self.runs.add_job(job.uid);
        self.catalog.insert_job(&mut self.tx, job);
    }

    fn register_job(&mut self, definition: Definition, disabled: bool) {
        let uid = JobUid(self.tx.next_id());
        let position =
            PositionRecord { job_uid: uid.0, accounted_through: self.tx.wall(), ..Default::default() };
        self.add_job(
            Job { uid, revision: 1, definition: Arc::new(definition), disabled, service_stopped: false },
            position,
        );
        self.arm_schedule(uid);
        self.begin_versions_if_wanted(uid);
        self.replan(uid);
    }

    /// For a change of what its shards run that is no change of its definition. Warm workers go by the revision.
    pub(in crate::core) fn raise_revision(&mut self, uid: JobUid) {
        self.evict_workers(uid);
        self.catalog.jobs.edit(&mut self.tx, uid).revision += 1;
    }

    fn redefine_job(&mut self, uid: JobUid, definition: Definition) {
        let definition = Arc::new(definition);
        // Times that are already due belong to the old schedule.
        let schedule_changed = self.catalog[uid].spec().schedule != definition.spec().schedule;
        if schedule_changed {
            self.close_schedule(uid, definition.catch_up())
        } else {
            self.fire(uid, false)
        }
        let (old, new) = (self.catalog[uid].definition.clone(), definition.spec());
        let steps = |spec: &JobSpec| {
            Vec::from_iter(
                spec.after.iter().map(|upstream| (upstream.job.clone(), upstream.on, upstream.by_shard)),
            )
        };
        if steps(old.spec()) != steps(new) {
            self.abandon_joins(uid, "the job's after was changed");
            // Their upstream jobs would no longer tell them of a shard's end.
            let mut runs = self.runs.of(uid).unfinished_runs();
            let is_ahead = |run: &crate::core::runs::run::Run| {
                old.spec().is_by_shard()
                    && run.definition.is_none()
                    && !run.records.run.lineage().inputs.is_empty()
            };
            runs.retain(|id| !self.runs[*id].awaiting_upstream.is_empty() || is_ahead(&self.runs[*id]));
            self.stop_runs(runs, &ReasonCode::Cancelled.because("the job's after was changed"));
        }
        if (old.spec().shard_count, old.spec().broadcast) != (new.shard_count, new.broadcast) {
            self.widen_unstarted_runs(uid);
        }
        let (becomes_service, becomes_daemon) = (definition.is_service(), new.daemon);
        if becomes_service {
            self.orphan_delayed_runs(uid);
        }
        self.prepare_rollout(uid, &definition);
        self.keep_revision(uid);
        self.evict_workers(uid);
        self.triggers.relink_job(uid, old.spec(), definition.spec());
        if old.spec().size() != definition.spec().size() {
            self.estimates.forget_size(&mut self.tx, uid);
        }
        self.tx.tell_consumers(ConsumerWakeup::Job(old.spec().name.clone()));
        let job = self.catalog.remove_job(&mut self.tx, uid);
        let job = Job { definition, revision: job.revision + 1, service_stopped: false, ..job };
        self.catalog.insert_job(&mut self.tx, job);
        self.begin_versions_if_wanted(uid);
        if old.spec().finish_by != self.catalog[uid].spec().finish_by {
            self.revise_deadlines(uid);
        }
        if schedule_changed {
            self.restart_schedule(uid);
        }
        self.arm_schedule(uid);
        // A run that started under a service's definition would never end, so none may wait for one.
        // A daemon's slots hold one run, and have no place for one that comes back from being blocked.
        let has_waited = |run: &Run| run.blocked_shards > 0 || run.records.run.state() != RunState::Running;
        let outdated = |run: &Run| match run.definition {
            None => becomes_service || run.is_service(),
            Some(_) => run.is_service() && self.is_outdated(run) || becomes_daemon && has_waited(run),
        };
        let runs =
            self.runs.of(uid).unfinished_runs().into_iter().filter(|id| outdated(&self.runs[*id])).collect();
        self.stop_runs(runs, &job_was_updated());
        self.resize(uid, self.catalog[uid].definition.clone().spec());
        self.revise_expectation(uid);
        self.replan(uid);
    }

    pub(in crate::core) fn remove_job(&mut self, uid: JobUid) {
        self.close_schedule(uid, 0);
        self.keep_revision(uid);
        self.forget_rollout(uid);
        self.release_slots(uid);
        self.abandon_joins(uid, "the job was deleted");
        self.orphan_delayed_runs(uid);
        let job = self.catalog.remove_job(&mut self.tx, uid);
        self.catalog.disown(&mut self.tx, "job", &job.spec().name);
        let runs = self.runs.remove_job(uid);
        self.triggers.remove_job(&mut self.tx, uid, job.spec());
        self.placement.forget_job(uid);
        self.monitoring.forget_job(uid);
        self.revise_deadlines(uid);
        self.estimates.forget_job(&mut self.tx, uid);
        self.tx.tell_consumers(ConsumerWakeup::Job(job.spec().name.clone()));
        self.dismiss_dead_letters_of(&job.spec().name);
        for id in runs.unfinished_runs() {
            // Those that have no process can wait for the next ticks.
            if self.has_enough_for_a_tick() && !runs.started.contains(&id) {
                self.withdraw_request(id);
                self.orphan_run(id);
            } else {
                self.stop_run(id, job_was_deleted());
                self.tx.workload().add_small_thing();
            }
        }
        self.trim_recent_runs(uid);
    }

    /// A retry of some shards means nothing once the job has other shards, so it runs them all.
    fn widen_unstarted_runs(&mut self, uid: JobUid) {
        for id in self.runs.of(uid).unfinished_runs() {
            let run = &self.runs[id];
            if run.definition.is_none() && !run.records.run.only_items.is_empty() {
                self.edit_record(id).only_items.clear();
            }
        }
    }

    pub(in crate::core) fn apply_disabled_flags(&mut self, uid: JobUid) {
        if let Some(reason) = self.catalog.disabled_reason(&self.catalog[uid]) {
            let runs = self.runs.of(uid);
            let unapproved =
                runs.unapproved.iter().filter(|id| self.runs[**id].records.run.trigger().is_scheduled());
            for run in Vec::from_iter(runs.scheduled_unstarted.iter().chain(unapproved).copied()) {
                self.skip_queued_run(run, reason.clone());
            }
            self.stop_service(uid, &reason);
        }
        self.arm_schedule(uid);
        self.replan(uid);
    }
}

pub(in crate::core) fn job_was_deleted() -> Reason {
    ReasonCode::Cancelled.because("the job was deleted")
}

pub(in crate::core) fn job_was_updated() -> Reason {
    ReasonCode::Cancelled.because("the job was updated")
}
