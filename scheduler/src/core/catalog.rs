//! Apps and jobs: registering, changing, disabling and deleting them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;
use belfry_common::id::{JobUid, RunId};
use belfry_common::invalid::Invalid;
use belfry_common::job::Definition;
use belfry_common::proto::{
    AppRecord, AppSpec, Demand, JobRecord, JobSpec, PositionRecord, Reason, ReasonCode, RunState,
};
use belfry_common::time::UnixMillis;
use prost::Message;

use super::claims::Claimable;
use super::daemons::Slots;
use super::queue::{Size, Wants};
use super::route::RouteMemory;
use super::runs::{Run, Turn};
use super::{Core, JobTally, Key, Refusal};

pub(super) struct App {
    pub spec: AppSpec,
    pub generation: u64,
    pub disabled: bool,
    pub jobs: BTreeSet<JobUid>,
}

pub(super) struct Job {
    pub uid: JobUid,
    pub revision: u64,
    pub definition: Arc<Definition>,
    pub disabled: bool,
    pub service_stopped: bool,
    pub position: PositionRecord,
    /// Unfinished runs that are due are in exactly one of these four sets. First: behind `maxConcurrentRuns`.
    pub waiting: BTreeSet<Turn>,
    /// Their turn has come, and they look for room.
    pub admitted: BTreeSet<RunId>,
    pub started: BTreeSet<RunId>,
    pub blocked: BTreeSet<RunId>,
    pub claimable: Claimable,
    /// Stretches, by first and last time, in which each millisecond has a run. Only a shortcut.
    pub taken_times: BTreeMap<UnixMillis, UnixMillis>,
    /// The runs in `waiting` and `admitted` that stand for a scheduled time.
    pub scheduled_unstarted: BTreeSet<RunId>,
    pub slots: Option<Slots>,
    pub route_memory: RouteMemory,
    pub tally: JobTally,
}

impl App {
    pub fn from_record(record: AppRecord) -> Option<Self> {
        let AppRecord { spec, generation, disabled } = record;
        Some(Self { spec: spec?, generation, disabled, jobs: BTreeSet::new() })
    }

    pub fn to_record(&self) -> AppRecord {
        AppRecord { spec: Some(self.spec.clone()), generation: self.generation, disabled: self.disabled }
    }
}

impl Job {
    fn new(uid: JobUid, definition: Definition, position: PositionRecord) -> Self {
        Self {
            uid,
            revision: 1,
            definition: Arc::new(definition),
            disabled: false,
            service_stopped: false,
            position,
            waiting: BTreeSet::new(),
            admitted: BTreeSet::new(),
            started: BTreeSet::new(),
            blocked: BTreeSet::new(),
            claimable: Claimable::default(),
            taken_times: BTreeMap::new(),
            scheduled_unstarted: BTreeSet::new(),
            slots: None,
            route_memory: RouteMemory::default(),
            tally: JobTally::default(),
        }
    }

    pub fn from_record(record: JobRecord, position: PositionRecord) -> anyhow::Result<Self> {
        let JobRecord { uid, revision, spec, disabled, service_stopped } = record;
        let spec = spec.context("a job record has no definition")?;
        let name = spec.name.clone();
        let definition = Definition::restore(spec).with_context(|| format!("job '{name}' cannot be read"))?;
        Ok(Self { revision, disabled, service_stopped, ..Self::new(JobUid(uid), definition, position) })
    }

    pub fn to_record(&self) -> JobRecord {
        JobRecord {
            uid: self.uid.0,
            revision: self.revision,
            spec: Some(self.spec().clone()),
            disabled: self.disabled,
            service_stopped: self.service_stopped,
        }
    }

    pub fn spec(&self) -> &JobSpec {
        self.definition.spec()
    }

    pub fn unstarted_count(&self) -> usize {
        self.waiting.len() + self.admitted.len()
    }

    pub fn unfinished_runs(&self) -> Vec<RunId> {
        let waiting = self.waiting.iter().map(|turn| &turn.id);
        waiting.chain(&self.admitted).chain(&self.started).chain(&self.blocked).copied().collect()
    }

    pub fn has_free_turn(&self) -> bool {
        // A daemon gets its slot back only once its runs have ended.
        let limit = if self.spec().daemon && self.slots.is_none() {
            1
        } else {
            self.definition.max_concurrent_runs()
        };
        self.started.len() + self.admitted.len() < limit
    }

    pub fn is_at_limit(&self) -> bool {
        self.started.len() >= self.definition.max_concurrent_runs()
    }
}

impl Core {
    /// Creates or replaces an app. Even an unchanged one gets a new generation, as its URL may now
    /// serve other bytes.
    pub fn publish_app(&mut self, spec: AppSpec) -> Result<(), Refusal> {
        spec.validate()?;
        if !self.apps.contains_key(&spec.name) {
            self.check_store_room()?;
        }
        self.check_jobs_of(&spec, |_| true)?;
        self.store_app(spec);
        Ok(())
    }

    /// Whether those of its present jobs that `stay` as they are can still run.
    pub(super) fn check_jobs_of(&self, app: &AppSpec, stay: impl Fn(&str) -> bool) -> Result<(), Invalid> {
        let jobs = self.apps.get(&app.name).filter(|_| app.bootstrap_script.is_none()).into_iter();
        let mut jobs = jobs.flat_map(|app| &app.jobs).map(|job| self.jobs[job].spec());
        jobs.find(|job| job.needs_bootstrap_script() && stay(&job.name)).map_or(Ok(()), |job| {
            let problem = format!("is required, because job '{}' has no command of its own", job.name);
            Err(Invalid::new("bootstrapScript", problem))
        })
    }

    pub(super) fn store_app(&mut self, spec: AppSpec) {
        let name = spec.name.clone();
        let (disabled, jobs) =
            self.apps.get(&name).map(|app| (app.disabled, app.jobs.clone())).unwrap_or_default();
        let generation = self.next_in_sequence();
        jobs.iter().for_each(|job| self.evict_workers(*job));
        self.apps.insert(name.clone(), App { spec, generation, disabled, jobs: jobs.clone() });
        self.changed.insert(Key::App(name));
        for job in jobs {
            self.stop_service(job, &ReasonCode::Cancelled.because("its app was published again"));
            self.replan(job);
        }
    }

    pub fn set_app_disabled(&mut self, name: &str, disabled: bool) -> Result<(), Refusal> {
        if self.find_app(name)?.disabled != disabled {
            let jobs = self.apps[name].jobs.clone();
            jobs.iter().for_each(|job| self.fire(*job, false));
            self.apps.get_mut(name).expect("found above").disabled = disabled;
            self.changed.insert(Key::App(name.to_owned()));
            jobs.into_iter().for_each(|job| self.apply_disabled_flags(job));
        }
        Ok(())
    }

    /// Deletes the app and its jobs.
    pub fn delete_app(&mut self, name: &str) -> Result<(), Refusal> {
        for job in self.find_app(name)?.jobs.clone() {
            self.remove_job(job);
        }
        // A run may still use the app although its job has since moved to another.
        let uses_app = |spec: &JobSpec| spec.app.as_deref() == Some(name);
        let pinned =
            self.runs.iter().filter(|(_, run)| run.entry.run.pinned.as_deref().is_some_and(uses_app));
        for run in pinned.map(|(id, _)| *id).collect::<BTreeSet<_>>() {
            self.stop_run(run, ReasonCode::Cancelled.because("its app was deleted"));
        }
        self.apps.remove(name);
        self.changed.insert(Key::App(name.to_owned()));
        Ok(())
    }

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
            _ => self.check_store_room(),
        }
    }

    pub(super) fn store_job(&mut self, definition: Definition, disabled: Option<bool>) {
        let name = definition.spec().name.clone();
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

    pub(super) fn find_app(&self, name: &str) -> Result<&App, Refusal> {
        self.apps.get(name).ok_or_else(|| Refusal::NotFound(format!("there is no app '{name}'")))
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

    pub(super) fn app_of(&self, spec: &JobSpec) -> Option<&App> {
        self.apps.get(spec.app.as_ref()?)
    }

    /// Why the job may start nothing, if it or its app is disabled.
    pub(super) fn disabled_reason(&self, job: &Job) -> Option<Reason> {
        if job.disabled {
            return Some(ReasonCode::Disabled.because("the job is disabled"));
        }
        let app = self.app_of(job.spec()).filter(|app| app.disabled)?;
        Some(ReasonCode::Disabled.because(format!("its app '{}' is disabled", app.spec.name)))
    }

    pub(super) fn demand_of(&self, spec: &JobSpec) -> Demand {
        let app = self.app_of(spec).map(|app| &app.spec);
        Demand {
            cpu_milli: spec.cpu_milli,
            memory_mb: spec.memory_mb + app.map_or(0, |app| app.memory_mb),
            app: spec.app().to_owned(),
            app_cpu_milli: app.map_or(0, |app| app.cpu_milli),
            group: spec.group.clone(),
        }
    }

    /// `owner` is the waiter, once it may have shards on agents.
    pub(super) fn size_for(&self, spec: &JobSpec, together: u32, owner: Option<Wants>) -> Size {
        Size {
            demand: self.demand_of(spec),
            together,
            priority: spec.priority,
            constraints: spec.constraints.clone(),
            only_on: None,
            per_agent: spec.max_shards_per_agent,
            owner: spec.max_shards_per_agent.and(owner),
        }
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
        self.pin_started_runs(uid);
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
        self.stop_runs(runs, &ReasonCode::Cancelled.because("the job was updated"));
        self.replan(uid);
    }

    fn remove_job(&mut self, uid: JobUid) {
        self.close_schedule(uid, 0);
        self.pin_started_runs(uid);
        self.release_slots(uid);
        self.abandon_joins(uid, "the job was deleted");
        self.orphan_delayed_runs(uid);
        let job = self.take_job(uid);
        self.dismiss_dead_letters_of(&job.spec().name);
        self.changed.insert(Key::Position(uid));
        self.next_fires.cancel(uid);
        self.stop_runs(job.unfinished_runs(), &ReasonCode::Cancelled.because("the job was deleted"));
        self.trim_recent_runs(uid);
    }

    /// Keeps the definition with the runs that use it, before the job's own is replaced.
    fn pin_started_runs(&mut self, uid: JobUid) {
        let job = &self.jobs[&uid];
        for id in job.unfinished_runs() {
            let run = self.runs.get_mut(&id).expect("the run is unfinished");
            if run.definition.is_some() && run.entry.run.pinned.is_none() {
                run.entry.run.pinned = Some(job.spec().clone().into());
                self.changed.insert(Key::Run(id));
            }
        }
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

    fn apply_disabled_flags(&mut self, uid: JobUid) {
        if let Some(reason) = self.disabled_reason(&self.jobs[&uid]) {
            for run in self.jobs[&uid].scheduled_unstarted.clone() {
                self.skip_queued_run(run, reason.clone());
            }
            self.stop_service(uid, &reason);
        }
        self.replan(uid);
    }
}

fn check_app_of(spec: &JobSpec, app: Option<&AppSpec>) -> Result<(), Invalid> {
    let Some(name) = &spec.app else { return Ok(()) };
    let app = app.ok_or_else(|| {
        Invalid::new("appName", format!("there is no app '{name}'; publish it first"))
            .in_elasticjob(format!("Register app '{name}' firstly."))
    })?;
    if spec.needs_bootstrap_script() && app.bootstrap_script.is_none() {
        let problem = format!("app '{name}' has none, so the job needs a command or a script.command.line");
        return Err(Invalid::new("bootstrapScript", problem));
    }
    Ok(())
}
