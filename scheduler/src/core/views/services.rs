//! A job's endpoints and its rollout, and why a replica gets no traffic.

use std::collections::BTreeMap;

use belfry_common::id::JobUid;
use belfry_common::job::Definition;
use belfry_common::proto::{AttemptState, JobSpec, Reason, ReasonCode, RolloutState, VersionTotals};
use belfry_common::time::UnixMillis;

use crate::core::catalog::job::Job;
use crate::core::{Core, Definitions, Naming, Refusal};

/// Where others reach an agent, if that is not where its connection comes from.
const ADDRESS_LABEL: &str = "address";

#[derive(Clone, Hash)]
pub struct EndpointView {
    pub item: u32,
    pub agent: String,
    pub host: String,
    pub ports: BTreeMap<String, u32>,
    pub is_healthy: bool,
    pub revision: u64,
}

pub struct RolloutView {
    pub state: RolloutState,
    pub message: String,
    pub is_rolling_back: bool,
    pub can_decide: bool,
    pub keeps_own_copy: bool,
    /// Nothing is started, so it makes no progress.
    pub is_paused: bool,
    pub revision: u64,
    pub shards: u32,
    pub updated: u32,
    pub started_at: Option<UnixMillis>,
    pub ended_at: Option<UnixMillis>,
    /// The older first.
    pub versions: Vec<VersionView>,
}

#[derive(Default)]
pub struct VersionView {
    pub revision: u64,
    pub shards: u32,
    /// Of a service.
    pub healthy: Option<u32>,
    pub totals: VersionTotals,
}

impl Core {
    /// The attempts that have started, and are not about to be stopped.
    pub fn endpoints(&self, job_name: &str) -> Result<Vec<EndpointView>, Refusal> {
        let (job, fleet) = (self.catalog.find(job_name)?, self.placement.fleet());
        let mut endpoints = Vec::new();
        for run in self.runs.of(job.uid).started.iter().map(|id| &self.runs[*id]) {
            let is_listed = run.is_service() || !run.started_with().spec().ports.is_empty();
            if !is_listed || run.is_stopping() || run.records.run.group != job.spec().group {
                continue;
            }
            for shard in &run.records.shards {
                for attempt in shard.live_attempts().filter(|own| own.state() == AttemptState::Running) {
                    let Some(agent) = fleet.find(&attempt.agent).map(|id| &fleet[id]) else { continue };
                    if attempt.leaving.is_some() || attempt.preemption.is_some() {
                        continue;
                    }
                    let seen_from = attempt.host.as_ref().map(|host| &host.ip);
                    endpoints.push(EndpointView {
                        item: shard.item,
                        agent: attempt.agent.clone(),
                        host: agent.label(ADDRESS_LABEL).or(seen_from).cloned().unwrap_or_default(),
                        ports: attempt.listening.as_ref().map(|own| own.ports.clone()).unwrap_or_default(),
                        is_healthy: attempt.is_serving(),
                        revision: if attempt.version == 0 {
                            run.records.run.job_revision
                        } else {
                            attempt.version
                        },
                    });
                }
            }
        }
        Ok(endpoints)
    }

    /// A job without `update` has had every change at once.
    pub fn rollout(&self, job_name: &str) -> Result<RolloutView, Refusal> {
        let job = self.catalog.find(job_name)?;
        let (rollout, shards) = (self.rollouts.get(job.uid), job.spec().shard_count);
        let revision = rollout.map_or(job.revision, |own| own.target.unwrap_or(own.stable));
        let versions = self.compare_versions(job);
        let of_goal = versions.iter().find(|version| version.revision == revision);
        let pause = self.catalog.disabled_reason(job).map(|reason| reason.message);
        let pause = pause.or_else(|| job.service_stopped.then(|| "its run was cancelled".to_owned()));
        let mut view = RolloutView {
            state: rollout.map_or(RolloutState::Done, |own| own.state()),
            message: String::new(),
            is_rolling_back: rollout.is_some_and(|own| own.rejected.is_some() && own.ended_at.is_none()),
            can_decide: rollout.is_some_and(|own| own.target.is_some()),
            keeps_own_copy: self.keeps_own_copy(job.uid),
            is_paused: pause.is_some(),
            revision,
            shards,
            updated: of_goal.map_or(shards, |own| own.healthy.unwrap_or(own.shards).min(shards)),
            started_at: rollout.map(|own| own.started_at),
            ended_at: rollout.and_then(|own| own.ended_at),
            versions,
        };
        view.message = self.describe_rollout(job, &view, pause);
        Ok(view)
    }

    /// What may surprise the owners of running services if the manifest were stored.
    pub fn restarts_by(&self, manifest: &Definitions) -> Vec<(String, String, Reason)> {
        let mut causes = BTreeMap::new();
        for (name, (app, _)) in &manifest.apps {
            if self.app_spec(name).is_some_and(|stored| stored != app) {
                let plain =
                    self.catalog.jobs_of_app(name).filter(|uid| !self.catalog[*uid].definition.is_rolled());
                causes.extend(plain.map(|uid| (uid, "it has no `update`")));
            }
        }
        for (name, (new, _)) in &manifest.jobs {
            let Ok(job) = self.catalog.find(name) else { continue };
            causes.extend(cause_of_restart(&job.definition, new).map(|cause| (job.uid, cause)));
        }
        let running = causes.into_iter().filter(|(uid, _)| self.service_run(*uid).is_some());
        let describe = |(uid, cause): (JobUid, &str)| {
            let spec = self.catalog[uid].spec();
            let what =
                format!("the change stops all its replicas at once and starts them again, since {cause}");
            (spec.name.clone(), spec.group.clone(), ReasonCode::Rollout.because(what))
        };
        let ships_rejected = |(name, (new, _)): (&String, &(Definition, _))| {
            let job = self.catalog.find(name).ok().filter(|job| self.keeps_own_copy(job.uid))?;
            let what = "its rollout takes the stored app and secrets, from which it was last rolled back";
            let is_mended = manifest
                .apps
                .get(new.spec().app())
                .is_some_and(|(app, _)| self.app_spec(&app.name) != Some(app));
            (!job.definition.is_same_version(new) && !is_mended)
                .then(|| (name.clone(), job.spec().group.clone(), ReasonCode::Rollout.because(what)))
        };
        running.map(describe).chain(manifest.jobs.iter().filter_map(ships_rejected)).collect()
    }

    /// For a job whose `spreadBy` can have no effect.
    pub fn doubt_spread(&self, spec: &JobSpec) -> Option<String> {
        let (label, fleet) = (spec.spread_by.as_ref()?, self.placement.fleet());
        let is_unknown = fleet.len() > 0 && fleet.all().all(|id| fleet[id].label(label).is_none());
        is_unknown.then(|| format!("spreadBy: no agent has a label '{label}'"))
    }

    /// For `explain`.
    pub(super) fn service_reasons(&self, job: &Job) -> Vec<Reason> {
        let mut reasons = Vec::new();
        if let Some((item, answer)) = self.first_unhealthy(job, 0) {
            let counts = self.describe_replicas(job);
            reasons.push(ReasonCode::Unhealthy.because(format!("{counts}; shard {item}: {answer}")));
        }
        let state = self.rollouts.get(job.uid).map_or(RolloutState::Done, |own| own.state());
        if state != RolloutState::Done {
            reasons.extend(
                self.rollout(&job.spec().name).ok().map(|view| ReasonCode::Rollout.because(view.message)),
            );
        }
        if let Some((item, why)) = self.rollouts.blocked(job.uid).filter(|_| state != RolloutState::Rolling) {
            reasons
                .push(ReasonCode::Drained.because(format!("shard {item} has yet to leave its agent: {why}")));
        }
        reasons
    }

    /// Among the replicas that are at least this old, with the last answer of its check.
    pub(super) fn first_unhealthy(&self, job: &Job, age_ms: u64) -> Option<(u32, &str)> {
        self.runs[self.service_run(job.uid)?].records.shards.iter().find_map(|shard| {
            let attempt = shard.current_attempt().filter(|own| own.leaving.is_none())?;
            let is_old_enough = self.tx.wall() - attempt.started_at? >= age_ms as i64 || shard.failures > 0;
            Some((shard.item, attempt.health_problem()?)).filter(|_| is_old_enough)
        })
    }

    /// Such as `3 of 4 healthy`.
    pub(in crate::core) fn describe_replicas(&self, job: &Job) -> String {
        match self.replicas_of(job) {
            Some(own) if let Some(healthy) = own.healthy => format!("{healthy} of {} healthy", own.wanted),
            Some(own) => format!("shards with a process: {} of {}", own.running, own.wanted),
            None => String::new(),
        }
    }

    pub(in crate::core) fn why_not_serving(&self, uid: JobUid, item: u32) -> String {
        let shard = self.service_run(uid).and_then(|run| self.runs[run].records.shards.get(item as usize));
        let own = shard
            .into_iter()
            .flat_map(|shard| shard.attempts.iter().rev().take_while(|own| own.version == shard.version));
        let last_end = own.clone().find_map(|attempt| attempt.reason.as_ref());
        let answer = own
            .take(1)
            .filter(|attempt| !attempt.state().is_final())
            .find_map(|attempt| attempt.health_problem());
        let shortage = || self.slot_shortage(uid, Naming::OwnGroup).map(|reason| reason.message);
        let told = last_end.map(|reason| format!("it {}", reason.message)).or(answer.map(str::to_owned));
        told.or_else(shortage).unwrap_or_else(|| "it has not started".to_owned())
    }

    fn compare_versions(&self, job: &Job) -> Vec<VersionView> {
        let Some(rollout) = self.rollouts.get(job.uid) else { return Vec::new() };
        let is_service = job.definition.is_service();
        let mut views = BTreeMap::new();
        for revision in rollout
            .totals
            .keys()
            .copied()
            .chain([rollout.stable])
            .chain(rollout.target)
            .chain(rollout.rejected)
        {
            let totals = rollout.totals.get(&revision).copied().unwrap_or_default();
            views.insert(
                revision,
                VersionView { revision, shards: 0, healthy: is_service.then_some(0), totals },
            );
        }
        if !is_service {
            for due in (0..job.spec().shard_count).filter_map(|item| self.due_version(job.uid, item)) {
                views.entry(due.number).or_default().shards += 1;
            }
        }
        let shards = self.service_run(job.uid).into_iter().flat_map(|run| &self.runs[run].records.shards);
        for attempt in shards.flat_map(|shard| shard.live_attempts()) {
            let view = views.entry(attempt.version).or_default();
            view.revision = attempt.version;
            view.shards += 1;
            *view.healthy.get_or_insert(0) += u32::from(attempt.is_serving());
            view.totals.add(attempt, self.tx.wall());
        }
        views.into_values().collect()
    }

    fn describe_rollout(&self, job: &Job, view: &RolloutView, pause: Option<String>) -> String {
        let RolloutView { revision, shards, updated, .. } = view;
        let Some(rollout) = self.rollouts.get(job.uid) else {
            return "it has no `update`, so a change applies to all its shards at once".to_owned();
        };
        let rejected =
            rollout.rejected.map(|rejected| format!("revision {rejected} was given up: {}", rollout.message));
        let progress = format!("{updated} of {shards} replicas have revision {revision} and are healthy");
        match rollout.state() {
            RolloutState::Done => format!("all {shards} shards have revision {revision}"),
            RolloutState::RolledBack => {
                let stored = if view.keeps_own_copy { "; its app or secret is still stored so" } else { "" };
                format!("back at revision {revision}; {}{stored}", rejected.unwrap_or_default())
            }
            RolloutState::Stuck => format!("stopped, since {}", rollout.message),
            RolloutState::Canary => {
                format!("{updated} of {shards} shards have revision {revision}; promote it, or roll it back")
            }
            RolloutState::Rolling => match (pause, rejected, self.rollouts.blocked(job.uid)) {
                (Some(pause), ..) => format!("revision {revision} waits, since {pause}"),
                (None, Some(rejected), _) => format!("rolling back, and {progress}; {rejected}"),
                (None, None, Some((item, why))) => format!("{progress}; shard {item} waits: {why}"),
                (None, None, None) => progress,
            },
        }
    }
}

fn cause_of_restart(old: &Definition, new: &Definition) -> Option<&'static str> {
    if old.spec() == new.spec() || Core::can_roll(old, new) {
        None
    } else if new.spec().update.is_none() {
        Some("it has no `update`")
    } else {
        Some("its group or its kind changes")
    }
}
