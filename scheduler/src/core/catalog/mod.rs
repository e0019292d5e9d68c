//! What users define: apps, jobs and secrets. It knows nothing of runs or agents; the operations in this
//! folder tell the other parts what a change means for them.

pub(super) mod apps;
mod calendars;
mod jobs;
pub(super) mod manifest;
pub(super) mod owners;
mod revisions;
mod secrets;

pub(super) mod job;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use belfry_common::id::JobUid;
use belfry_common::proto::{Demand, JobSpec, Reason, ReasonCode, SecretRecord};
use belfry_common::secret::{Quotable, secrets_among};

pub(super) use jobs::{job_was_deleted, job_was_updated};

use crate::core::{HashTable, Refusal, Table, Tx};
use apps::App;
use job::Job;
use revisions::Revisions;

#[derive(Clone, Default)]
pub(super) struct Catalog {
    /// How many jobs have a `finishBy`.
    with_deadlines: usize,
    apps: Table<App>,
    jobs: HashTable<Job>,
    names: BTreeMap<String, JobUid>,
    /// By the app's name.
    jobs_of_app: BTreeMap<String, BTreeSet<JobUid>>,
    revisions: Revisions,
    secrets: Table<SecretRecord>,
    calendars: Table<belfry_common::proto::CalendarSpec>,
    owners: Table<belfry_common::proto::OwnerRecord>,
    /// Rises when a secret changes.
    secrets_version: u64,
}

impl Catalog {
    pub fn get(&self, uid: JobUid) -> Option<&Job> {
        self.jobs.get(&uid)
    }

    pub fn contains(&self, uid: JobUid) -> bool {
        self.jobs.contains_key(&uid)
    }

    pub fn find(&self, name: &str) -> Result<&Job, Refusal> {
        let job = self.names.get(name).map(|uid| &self[*uid]);
        job.ok_or_else(|| Refusal::NotFound(format!("there is no job '{name}'")))
    }

    /// In no order.
    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values()
    }

    pub fn has_deadlines(&self) -> bool {
        self.with_deadlines > 0
    }

    pub fn job_count(&self) -> usize {
        self.jobs.len()
    }

    pub fn names(&self) -> &BTreeMap<String, JobUid> {
        &self.names
    }

    pub fn apps(&self) -> &Table<App> {
        &self.apps
    }

    pub fn find_app(&self, name: &str) -> Result<&App, Refusal> {
        self.apps.get(name).ok_or_else(|| Refusal::NotFound(format!("there is no app '{name}'")))
    }

    pub fn app_of(&self, spec: &JobSpec) -> Option<&App> {
        self.apps.get(spec.app.as_ref()?)
    }

    pub fn jobs_of_app(&self, name: &str) -> impl Iterator<Item = JobUid> + use<'_> {
        self.jobs_of_app.get(name).into_iter().flatten().copied()
    }

    pub fn revisions(&self) -> &Revisions {
        &self.revisions
    }

    pub fn secrets(&self) -> &Table<SecretRecord> {
        &self.secrets
    }

    pub fn secrets_version(&self) -> u64 {
        self.secrets_version
    }

    /// Why the job may start nothing, if it or its app is disabled.
    pub fn disabled_reason(&self, job: &Job) -> Option<Reason> {
        if job.disabled {
            return Some(ReasonCode::Disabled.because("the job is disabled"));
        }
        let app = self.app_of(job.spec()).filter(|app| app.disabled)?;
        Some(ReasonCode::Disabled.because(format!("its app '{}' is disabled", app.spec.name)))
    }

    /// What one shard of the job takes from an agent.
    pub fn demand_of(&self, spec: &JobSpec) -> Demand {
        demand_of(spec, self.app_of(spec))
    }

    /// Each variable that is to hold a secret, with its value.
    pub fn secret_variables<'a>(
        &'a self,
        spec: &'a JobSpec,
    ) -> impl Iterator<Item = (&'a String, &'a String)> {
        spec.secrets.iter().filter_map(|(variable, name)| Some((variable, &self.secrets.get(name)?.value)))
    }

    /// The stored secrets that the job gets, and those in its own definition.
    pub fn secrets_of(&self, spec: &JobSpec) -> Quotable {
        let own = secrets_among(spec.env.iter().chain(&spec.props));
        Quotable::of(own.iter().chain(self.secret_variables(spec).map(|(_, value)| value)))
    }

    /// Its run was cancelled, and must not be started again unasked.
    pub fn stop_service(&mut self, tx: &mut Tx, uid: JobUid) {
        self.jobs.edit(tx, uid).service_stopped = true;
    }

    pub fn insert_app(&mut self, tx: &mut Tx, app: App) {
        self.apps.insert(tx, app.spec.name.clone(), app);
    }

    pub fn insert_secret(&mut self, tx: &mut Tx, secret: SecretRecord) {
        self.secrets_version += 1;
        self.secrets.insert(tx, secret.name.clone(), secret);
    }

    fn insert_job(&mut self, tx: &mut Tx, job: Job) {
        self.with_deadlines += usize::from(job.spec().finish_by.is_some());
        self.names.insert(job.spec().name.clone(), job.uid);
        if let Some(app) = &job.spec().app {
            self.jobs_of_app.entry(app.clone()).or_default().insert(job.uid);
        }
        self.jobs.insert(tx, job.uid, job);
    }

    fn remove_job(&mut self, tx: &mut Tx, uid: JobUid) -> Job {
        self.with_deadlines -= usize::from(self[uid].spec().finish_by.is_some());
        let job = self.jobs.remove(tx, uid).expect("the job exists");
        self.names.remove(&job.spec().name);
        if let Some(jobs) = self.jobs_of_app.get_mut(job.spec().app()) {
            jobs.remove(&uid);
        }
        job
    }
}

pub(super) fn demand_of(spec: &JobSpec, app: Option<&App>) -> Demand {
    let app = app.map(|app| &app.spec);
    Demand {
        cpu_milli: spec.cpu_milli,
        memory_mb: spec.memory_mb + app.map_or(0, |app| app.memory_mb),
        app: spec.app().to_owned(),
        app_cpu_milli: app.map_or(0, |app| app.cpu_milli),
        group: spec.group.clone(),
        uses: spec.uses.clone(),
    }
}

impl Index<JobUid> for Catalog {
    type Output = Job;

    fn index(&self, uid: JobUid) -> &Job {
        &self.jobs[&uid]
    }
}
