//! Publishing, disabling and deleting apps.

use std::collections::BTreeSet;

use belfry_common::invalid::{Invalid, require};
use belfry_common::proto::{AppRecord, AppSpec, JobSpec, ReasonCode};

use crate::core::runs::run::Run;
use crate::core::{Core, Key, Refusal, Stored};

#[derive(Clone)]
pub(in crate::core) struct App {
    pub spec: AppSpec,
    pub generation: u64,
    pub disabled: bool,
}

impl Stored for App {
    type Id = String;

    fn key(name: String) -> Key {
        Key::App(name)
    }
}

impl App {
    pub fn from_record(record: AppRecord) -> Option<Self> {
        let AppRecord { spec, generation, disabled } = record;
        Some(Self { spec: spec?, generation, disabled })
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
        if !self.catalog.apps.contains_key(&spec.name) {
            self.check_store_space()?;
        }
        self.check_jobs_of(&spec, |_| true)?;
        self.store_app(spec);
        Ok(())
    }

    /// Whether those of its present jobs that `stay` as they are can still run.
    pub(in crate::core) fn check_jobs_of(
        &self,
        app: &AppSpec,
        stay: impl Fn(&str) -> bool,
    ) -> Result<(), Invalid> {
        let name = &app.name;
        if !app.group.is_empty() && self.app_spec(name).is_some_and(|stored| stored.group != app.group) {
            let jobs = self.jobs_of_app(name).filter(|job| job.group != app.group && stay(&job.name)).count();
            let problem = format!(
                "{jobs} of its jobs are not in that group; move them first. `belfry jobs --app {name}` lists them"
            );
            require(jobs == 0, "group", &problem)?;
        }
        if app.bootstrap_script.is_some() {
            return Ok(());
        }
        let mut jobs = self.catalog.jobs_of_app(&app.name).map(|job| self.catalog[job].spec());
        jobs.find(|job| job.needs_bootstrap_script() && stay(&job.name)).map_or(Ok(()), |job| {
            let problem = format!("is required, because job '{}' has no command of its own", job.name);
            Err(Invalid::new("bootstrapScript", problem))
        })
    }

    pub(in crate::core) fn store_app(&mut self, spec: AppSpec) {
        let disabled = self.catalog.apps.get(&spec.name).is_some_and(|app| app.disabled);
        let jobs: Vec<_> = self.catalog.jobs_of_app(&spec.name).collect();
        let generation = self.tx.next_id();
        for job in &jobs {
            self.evict_workers(*job);
        }
        self.catalog.insert_app(&mut self.tx, App { spec, generation, disabled });
        for job in jobs {
            self.rollouts.note_new_app_or_secret(job);
            if !self.catalog[job].definition.is_rolled() {
                self.stop_service(job, &ReasonCode::Cancelled.because("its app was published again"));
            }
            self.replan(job);
        }
    }

    pub fn set_app_disabled(&mut self, name: &str, disabled: bool) -> Result<(), Refusal> {
        if self.catalog.find_app(name)?.disabled != disabled {
            let jobs: Vec<_> = self.catalog.jobs_of_app(name).collect();
            for job in &jobs {
                self.fire(*job, false);
            }
            self.catalog.apps.edit(&mut self.tx, name.to_owned()).disabled = disabled;
            for job in jobs {
                self.apply_disabled_flags(job);
            }
        }
        Ok(())
    }

    /// Deletes the app and its jobs.
    pub fn delete_app(&mut self, name: &str) -> Result<(), Refusal> {
        self.catalog.find_app(name)?;
        for job in self.catalog.jobs_of_app(name).collect::<Vec<_>>() {
            self.remove_job(job);
        }
        // A run may still use the app although its job has since moved to another.
        let uses_app = |run: &Run| run.definition.as_ref().is_some_and(|own| own.spec().app() == name);
        let users = self.runs.all().filter(|run| uses_app(run) && self.catalog.contains(run.records.job()));
        for run in users.map(|run| run.records.id()).collect::<BTreeSet<_>>() {
            self.stop_run(run, ReasonCode::Cancelled.because("its app was deleted"));
        }
        self.catalog.apps.remove(&mut self.tx, name.to_owned());
        self.catalog.jobs_of_app.remove(name);
        self.catalog.disown(&mut self.tx, "app", name);
        Ok(())
    }
}

pub(in crate::core) fn check_app_of(spec: &JobSpec, app: Option<&AppSpec>) -> Result<(), Invalid> {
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
