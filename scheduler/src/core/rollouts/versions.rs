//! Versions, and which of them an attempt is started from.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use belfry_common::app::artifact_digest;
use belfry_common::id::{JobUid, RunId};
use belfry_common::job::Definition;
use belfry_common::proto::{
    AppSpec, AttemptRecord, AttemptState, Demand, JobSpec, SecretRecord, VersionRecord,
};

use crate::core::catalog::apps::App;
use crate::core::catalog::demand_of;
use crate::core::runs::run::Run;
use crate::core::{Core, Key, Stored};

#[derive(Clone)]
pub(in crate::core) struct Version {
    pub job: JobUid,
    pub number: u64,
    pub definition: Arc<Definition>,
    pub app: Option<App>,
    /// The generation of each secret, by its name.
    pub secrets: BTreeMap<String, u64>,
    pub image_digest: Option<String>,
    pub demand: Demand,
}

#[derive(Clone)]
pub(in crate::core) struct EarlierSecret(pub SecretRecord);

/// What an attempt's process is made from: a version, or else its run's definition with today's app and secrets.
#[derive(Clone, Copy)]
pub(in crate::core) struct Source<'a> {
    pub definition: &'a Definition,
    pub app: Option<&'a App>,
    pub version: Option<&'a Version>,
}

impl Stored for Version {
    type Id = (JobUid, u64);

    fn key((job, number): Self::Id) -> Key {
        Key::Version(job, number)
    }
}

impl Stored for EarlierSecret {
    type Id = (String, u64);

    fn key((name, generation): Self::Id) -> Key {
        Key::EarlierSecret(name, generation)
    }
}

impl Version {
    pub fn from_record(record: VersionRecord) -> anyhow::Result<Self> {
        let VersionRecord { job_uid, number, spec, app, secrets, image_digest } = record;
        let definition = Arc::new(Definition::restore(spec.context("a job's version has no definition")?)?);
        let app = app.and_then(App::from_record);
        let demand = demand_of(definition.spec(), app.as_ref());
        Ok(Self { job: JobUid(job_uid), number, definition, app, secrets, image_digest, demand })
    }

    pub fn to_record(&self) -> VersionRecord {
        VersionRecord {
            job_uid: self.job.0,
            number: self.number,
            spec: Some(self.spec().clone()),
            app: self.app.as_ref().map(App::to_record),
            secrets: self.secrets.clone(),
            image_digest: self.image_digest.clone(),
        }
    }

    pub fn spec(&self) -> &JobSpec {
        self.definition.spec()
    }

    pub fn has_same_app_and_secrets(&self, other: &Self) -> bool {
        self.secrets == other.secrets && self.app.as_ref().map(as_seen) == other.app.as_ref().map(as_seen)
    }
}

/// Without a checksum, only the generation says whether a URL may serve other bytes.
fn as_seen(app: &App) -> (AppSpec, Option<u64>) {
    let has_checksum = app.spec.sha256.is_some() || artifact_digest(&app.spec.url).is_some();
    let spec =
        AppSpec { event_trace_sampling_count: 0, group: String::new(), cache: true, ..app.spec.clone() };
    (spec, (!has_checksum).then_some(app.generation))
}

impl Core {
    /// The definitions that replicas still run, or that a rollback would restore.
    pub fn versions_with_app<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a JobSpec> {
        self.rollouts.all_versions().map(Version::spec).filter(move |spec| spec.app() == name)
    }

    /// What the catalog has now.
    pub(super) fn present_version(&self, uid: JobUid) -> Version {
        let job = &self.catalog[uid];
        let app = self.catalog.app_of(job.spec());
        let generation = |name: &String| Some((name.clone(), self.catalog.secrets().get(name)?.generation));
        Version {
            job: uid,
            number: job.revision,
            definition: job.definition.clone(),
            app: app.cloned(),
            secrets: job.spec().secrets.values().filter_map(generation).collect(),
            image_digest: None,
            demand: demand_of(job.spec(), app),
        }
    }

    /// The one that the shard is to have, for a job with `update`.
    pub(in crate::core) fn due_version(&self, uid: JobUid, item: u32) -> Option<&Version> {
        let (rollout, job) = (self.rollouts.get(uid)?, &self.catalog[uid]);
        let (stable, canary) = (self.rollouts.version(uid, rollout.stable)?, job.spec().update?.canary());
        let is_new_shard = item >= stable.spec().shard_count;
        match rollout.target {
            Some(target) if rollout.is_promoted || canary == 0 || item < canary || is_new_shard => {
                self.rollouts.version(uid, target)
            }
            _ => Some(stable),
        }
    }

    /// Of the next attempt of a service's shard. It keeps its version through restarts until its turn comes.
    pub(in crate::core) fn version_of_replica(&self, uid: JobUid, item: u32) -> Option<&Version> {
        self.catalog.get(uid).filter(|job| job.definition.is_rolled())?;
        let shard = self.service_run(uid).and_then(|run| self.runs[run].records.shards.get(item as usize));
        let own = shard.and_then(|shard| self.rollouts.version(uid, shard.version));
        own.or_else(|| self.due_version(uid, item))
    }

    /// 0 if it is to be started from the run's definition.
    pub(in crate::core) fn version_to_start(&self, run: &Run, item: u32) -> u64 {
        let uid = run.records.job();
        let Some(rollout) = self.rollouts.get(uid) else { return 0 };
        let version = if run.is_service() {
            self.version_of_replica(uid, item)
        } else {
            // A run from before the new version stays as it began.
            self.due_version(uid, item).filter(|due| {
                self.runs_stable_beside_definition(uid)
                    && (due.number == rollout.stable || !self.is_outdated(run))
            })
        };
        version.map_or(0, |version| version.number)
    }

    /// For a job that is no service. Its shards share one size, which must then do for both versions.
    pub(in crate::core) fn fit_stable_version(&self, uid: JobUid, demand: &mut Demand) {
        let stable = self.stable_beside_definition(uid).map(|stable| &stable.demand);
        let Some(stable) = stable else { return };
        demand.cpu_milli = demand.cpu_milli.max(stable.cpu_milli);
        demand.memory_mb = demand.memory_mb.max(stable.memory_mb);
        for (name, amount) in &stable.uses {
            let larger = demand.uses.entry(name.clone()).or_default();
            *larger = (*larger).max(*amount);
        }
    }

    /// Of a job that is no service, while it has a canary or is rolled back.
    pub(in crate::core) fn stable_beside_definition(&self, uid: JobUid) -> Option<&Version> {
        let rollout = self.rollouts.get(uid).filter(|own| own.target.is_some() || own.rejected.is_some())?;
        self.rollouts.version(uid, rollout.stable).filter(|stable| !stable.definition.is_service())
    }

    fn runs_stable_beside_definition(&self, uid: JobUid) -> bool {
        self.stable_beside_definition(uid).is_some()
    }

    /// Of the shard's last attempt.
    pub(in crate::core) fn source_of<'a>(&'a self, run: &'a Run, item: u32) -> Source<'a> {
        let number = run.records.shards[item as usize].attempts.last().map_or(0, |attempt| attempt.version);
        match self.rollouts.version(run.records.job(), number) {
            Some(version) => {
                Source { definition: &version.definition, app: version.app.as_ref(), version: Some(version) }
            }
            None => {
                let definition = run.started_with();
                Source { definition, app: self.catalog.app_of(definition.spec()), version: None }
            }
        }
    }

    pub(in crate::core) fn secret_value<'a>(&'a self, source: Source<'a>, name: &str) -> Option<&'a String> {
        let generation = source.version.and_then(|version| version.secrets.get(name));
        let earlier = generation.and_then(|generation| self.rollouts.earlier_secret(name, *generation));
        earlier.or_else(|| self.catalog.secrets().get(name)).map(|secret| &secret.value)
    }

    /// Gives the version's digest, which is this one if it had none.
    pub(in crate::core) fn agree_on_image(
        &mut self,
        uid: JobUid,
        number: u64,
        digest: &str,
    ) -> Option<String> {
        if self.rollouts.version(uid, number)?.image_digest.is_none() {
            self.rollouts.versions.edit(&mut self.tx, (uid, number)).image_digest = Some(digest.to_owned());
        }
        self.rollouts.version(uid, number)?.image_digest.clone()
    }

    /// For an attempt that has just ended, so that the versions can be compared.
    pub(in crate::core) fn add_to_totals(&mut self, run: RunId, attempt: &AttemptRecord) {
        let (uid, is_service) = (self.runs[run].records.job(), self.runs[run].is_service());
        let is_compared = self.rollouts.get(uid).is_some_and(|rollout| {
            let newer = rollout.target.or(rollout.rejected.filter(|_| rollout.ended_at.is_none()));
            newer.is_some_and(|newer| [newer, rollout.stable].contains(&attempt.version))
        });
        if !is_compared {
            return;
        }
        let totals = self.rollouts.records.edit(&mut self.tx, uid).totals.entry(attempt.version).or_default();
        let has_failed = match attempt.state() {
            AttemptState::Killed => false,
            AttemptState::Succeeded => is_service,
            _ => true,
        };
        totals.add(attempt, attempt.ended_at());
        totals.failures += u64::from(has_failed);
    }
}
