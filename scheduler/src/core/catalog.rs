//! Registering, changing, disabling and deleting jobs.

use std::sync::Arc;

use belfry_common::id::JobUid;
use belfry_common::invalid::Invalid;
use belfry_common::job::Definition;
use belfry_common::proto::{AppSpec, JobSpec, PositionRecord, Reason, ReasonCode, RunState};
use prost::Message;

use super::apps::check_app_of;
use super::capacity::Growth;
use super::job::Job;
use super::runs::Run;
use super::{ClaimNews, Core, Key, Refusal};

impl Core {
    /// Creates or replaces a job, and sets its disable flag if one is given. Storing what is already
    /// there changes nothing.
    pub fn put_job(&mut self, spec: JobSpec, disabled: Option<bool>) -> Result<(), Refusal> {
        let definition = Definition::validate(spec)?;
        let spec = definition.spec();
        self.check_needs_of(spec, self.app_of(spec).map(|app| &app.spec))?;
        self.check_upstream_of(spec)?;
        self.store_job(definition, disabled);
        Ok(())
    }

    /// All that the job needs but its upstream jobs. `app` is the one that it names, if that exists.
    pub(super) fn check_needs_of(&self, spec: &JobSpec, app: Option<&AppSpec>) -> Result<(), Refusal> {
        check_app_of(spec, app)?;
        self.check_secrets_of(spec)?;
        if let Some(why) = self.config.no_broadcasts.filter(|_| spec.broadcast) {
            return Err(Invalid::new("broadcast", why).into());
        }
        match self.find_job(&spec.name) {
            Ok(stored) if spec.encoded_len() <= stored.spec().encoded_len() => Ok(()),
            _ => self.check_store_room_for(Growth::once(spec.encoded_len())),
        }
    }

    pub(super) fn store_job(&mut self, definition: Definition, disabled: Option<bool>) {
        let name = definition.spec().name.clone();
        self.workload.add_bytes(definition.size_bytes());
        let Some(&uid) = self.job_names.get(&name) else {
            return self.register_job(definition, disabled.unwrap_or(false));
        };
        if self.jobs[&uid].spec() != definition.spec() {
            self.redefine_job(uid, definition);
        }
        if let Some(disabled) = disabled.filter(|disabled| *disabled != self.jobs[&uid].disabled) {
            self.set_job_disabled(&name, disabled).expect("the job exists");
        }
    }

    /// Enabling also starts a service whose run was cancelled.
    pub fn set_job_disabled(&mut self, name: &str, disabled: bool) -> Result<(), Refusal> {
        let job = self.find_job(name)?;
        let uid = job.uid;
        if job.disabled != disabled || job.service_stopped && !disabled {
            self.fire(uid, false);
            self.evict_workers(uid);
            let job = self.edit_job(uid);
            job.revision += u64::from(job.disabled != disabled);
            job.disabled = disabled;
            job.service_stopped = false;
            self.apply_disabled_flags(uid);
        }
        Ok(())
    }

    pub fn delete_job(&mut self, name: &str) -> Result<(), Refusal> {
        let uid = self.find_job(name)?.uid;
        self.remove_job(uid);
        Ok(())
    }

    pub(super) fn find_job(&self, name: &str) -> Result<&Job, Refusal> {
        let job = self.job_names.get(name).map(|uid| &self.jobs[uid]);
        job.ok_or_else(|| Refusal::NotFound(format!("there is no job '{name}'")))
    }

    /// For what is derived and not stored. See `edit_job` and `edit_position` for the rest.
    pub(super) fn job_mut(&mut self, uid: JobUid) -> &mut Job {
        self.jobs.get_mut(&uid).expect("the job exists")
    }

    pub(super) fn edit_job(&mut self, uid: JobUid) -> &mut Job {
        self.changed.insert(Key::Job(uid));
        self.job_mut(uid)
    }

    /// Why the job may start nothing, if it or its app is disabled.
    pub(super) fn disabled_reason(&self, job: &Job) -> Option<Reason> {
        if job.disabled {
            return Some(ReasonCode::Disabled.because("the job is disabled"));
        }
        let app = self.app_of(job.spec()).filter(|app| app.disabled)?;
        Some(ReasonCode::Disabled.because(format!("its app '{}' is disabled", app.spec.name)))
    }

    pub(super) fn insert_job(&mut self, job: Job) {
        self.job_names.insert(job.spec().name.clone(), job.uid);
        if let Some(app) = self.apps.get_mut(job.spec().app()) {
            app.jobs.insert(job.uid);
        }
        self.workflows.link(job.uid, job.spec());
        self.jobs.insert(job.uid, job);
    }

    fn take_job(&mut self, uid: JobUid) -> Job {
        let job = self.jobs.remove(&uid).expect("the job exists");
        self.job_names.remove(&job.spec().name);
        self.workflows.unlink(uid, job.spec());
        if let Some(app) = self.apps.get_mut(job.spec().app()) {
            app.jobs.remove(&uid);
        }
        self.changed.insert(Key::Job(uid));
        self.claim_news.insert(ClaimNews::Job(job.spec().name.clone()));
        job
    }

    fn register_job(&mut self, definition: Definition, disabled: bool) {
        let uid = JobUid(self.next_in_sequence());
        let position =
            PositionRecord { job_uid: uid.0, accounted_through: self.now.wall(), ..Default::default() };
        self.insert_job(Job { disabled, ..Job::new(uid, definition, position) });
        self.changed.extend([Key::Job(uid), Key::Position(uid)]);
        self.arm_schedule(uid);
        self.replan(uid);
    }

    fn redefine_job(&mut self, uid: JobUid, definition: Definition) {
        // Times that are already due belong to the old schedule.
        let schedule_changed = self.jobs[&uid].spec().schedule != definition.spec().schedule;
        if schedule_changed {
            self.close_schedule(uid, definition.catch_up())
        } else {
            self.fire(uid, false)
        }
        let (old, new) = (self.jobs[&uid].definition.clone(), definition.spec());
        let steps = |spec: &JobSpec| {
            Vec::from_iter(spec.after.iter().map(|upstream| (upstream.job.clone(), upstream.on)))
        };
        if steps(old.spec()) != steps(new) {
            self.abandon_joins(uid, "the job's after was changed");
        }
        if (old.spec().shard_count, old.spec().broadcast) != (new.shard_count, new.broadcast) {
            self.widen_unstarted_runs(uid);
        }
        let (becomes_service, becomes_daemon) = (definition.is_service(), new.daemon);
        if becomes_service {
            self.orphan_delayed_runs(uid);
        }
        self.keep_revision(uid);
        self.evict_workers(uid);
        let mut job = self.take_job(uid);
        job.definition = Arc::new(definition);
        job.revision += 1;
        job.service_stopped = false;
        self.insert_job(job);
        if schedule_changed {
            self.restart_schedule(uid);
        }
        self.arm_schedule(uid);
        // A run that started under a service's definition would never end, so none may wait for one.
        // A daemon's slots hold one run, and have no place for one that comes back from being blocked.
        let has_waited = |run: &Run| run.blocked_shards > 0 || run.entry.run.state() != RunState::Running;
        let outdated = |run: &Run| match run.definition {
            None => becomes_service || run.is_service(),
            Some(_) => run.is_service() || becomes_daemon && has_waited(run),
        };
        let runs =
            self.jobs[&uid].unfinished_runs().into_iter().filter(|id| outdated(&self.runs[id])).collect();
        self.stop_runs(runs, &job_was_updated());
        self.replan(uid);
    }

    pub(super) fn remove_job(&mut self, uid: JobUid) {
        self.close_schedule(uid, 0);
        self.keep_revision(uid);
        self.release_slots(uid);
        self.abandon_joins(uid, "the job was deleted");
        self.orphan_delayed_runs(uid);
        let job = self.take_job(uid);
        self.dismiss_dead_letters_of(&job.spec().name);
        self.changed.insert(Key::Position(uid));
        self.next_fires.cancel(uid);
        for id in job.unfinished_runs() {
            // Those that have no process can wait for the next steps.
            if self.has_enough_for_a_step() && !job.started.contains(&id) {
                self.stop_seeking_room(id);
                self.orphan_run(id);
            } else {
                self.stop_run(id, job_was_deleted());
                self.workload.add_small_thing();
            }
        }
        self.trim_recent_runs(uid);
    }

    /// A retry of some shards means nothing once the job has other shards, so it runs them all.
    fn widen_unstarted_runs(&mut self, uid: JobUid) {
        for id in self.jobs[&uid].unfinished_runs() {
            let run = self.run_mut(id);
            if run.definition.is_none() && !std::mem::take(&mut run.entry.run.only_items).is_empty() {
                self.changed.insert(Key::Run(id));
            }
        }
    }

    pub(super) fn apply_disabled_flags(&mut self, uid: JobUid) {
        if let Some(reason) = self.disabled_reason(&self.jobs[&uid]) {
            for run in self.jobs[&uid].scheduled_unstarted.clone() {
                self.skip_queued_run(run, reason.clone());
            }
            self.stop_service(uid, &reason);
        }
        self.arm_schedule(uid);
        self.replan(uid);
    }
}

pub(super) fn job_was_deleted() -> Reason {
    ReasonCode::Cancelled.because("the job was deleted")
}

pub(super) fn job_was_updated() -> Reason {
    ReasonCode::Cancelled.because("the job was updated")
}
