//! Publishing, disabling and deleting apps.

use std::collections::BTreeSet;

use belfry_common::id::JobUid;
use belfry_common::invalid::Invalid;
use belfry_common::proto::{AppRecord, AppSpec, JobSpec, ReasonCode};

use super::runs::Run;
use super::{Core, Key, Refusal};

pub(super) struct App {
    pub spec: AppSpec,
    pub generation: u64,
    pub disabled: bool,
    pub jobs: BTreeSet<JobUid>,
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
        let uses_app = |run: &Run| run.definition.as_ref().is_some_and(|own| own.spec().app() == name);
        let users =
            self.runs.values().filter(|run| uses_app(run) && self.jobs.contains_key(&run.entry.job()));
        for run in users.map(|run| run.entry.id()).collect::<BTreeSet<_>>() {
            self.stop_run(run, ReasonCode::Cancelled.because("its app was deleted"));
        }
        self.apps.remove(name);
        self.changed.insert(Key::App(name.to_owned()));
        Ok(())
    }

    pub(super) fn find_app(&self, name: &str) -> Result<&App, Refusal> {
        self.apps.get(name).ok_or_else(|| Refusal::NotFound(format!("there is no app '{name}'")))
    }

    pub(super) fn app_of(&self, spec: &JobSpec) -> Option<&App> {
        self.apps.get(spec.app.as_ref()?)
    }
}

pub(super) fn check_app_of(spec: &JobSpec, app: Option<&AppSpec>) -> Result<(), Invalid> {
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
