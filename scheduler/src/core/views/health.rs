//! What is wrong with a job, if anything. The overview, the list of jobs and a job's status all ask here.

use std::collections::BTreeSet;

use belfry_common::id::RunId;
use belfry_common::job::JobState;
use belfry_common::proto::{AttemptRecord, Condition, ReasonCode, RolloutState, RunState, ShardRecord};
use belfry_common::time::{UnixMillis, format_time};

use crate::core::archive::run_index::Bucket;
use crate::core::catalog::job::Job;
use crate::core::monitoring::alerts::is_in_crash_loop;
use crate::core::monitoring::outcomes::failed_backfills;
use crate::core::{Concern, Core, RunFilter, RunPosition};

/// A shorter wait is ordinary.
const LONG_WAIT_MS: i64 = 10_000;
const MISS_MATTERS_FOR_MS: i64 = 24 * 3_600_000;
/// One skip only follows from its upstream job's own trouble.
const SKIPS_IN_A_ROW: u64 = 2;

/// Of a service.
#[derive(Clone, Copy)]
pub struct Replicas {
    pub wanted: usize,
    /// Those that have a process.
    pub running: usize,
    /// Those that may get traffic, if it has a health check.
    pub healthy: Option<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum Trouble {
    Unapproved(RunId),
    /// A service lacks processes.
    Down(Option<RunId>),
    /// A replica fails its health check.
    Unhealthy(RunId),
    RolloutStuck,
    RolledBack,
    Failed(RunId),
    /// While the run's other shards go on.
    ShardFailed(RunId, u32),
    BackfillFailed(RunId),
    AlwaysSkipped,
    Waiting(RunId),
    Missed,
    DeadLetters,
}

type Since = Option<UnixMillis>;

impl Trouble {
    /// The gravest is the lowest.
    pub fn gravity(self) -> u8 {
        match self {
            Self::Unapproved(_) | Self::Down(_) | Self::Unhealthy(_) => 0,
            Self::RolloutStuck | Self::Failed(_) | Self::ShardFailed(..) | Self::BackfillFailed(_) => 1,
            Self::AlwaysSkipped | Self::RolledBack => 2,
            Self::Waiting(_) => 3,
            Self::Missed => 4,
            Self::DeadLetters => 5,
        }
    }
}

impl Core {
    /// The first that applies.
    pub(super) fn state_of(&self, job: &Job) -> JobState {
        JobState::BY_GRAVITY.into_iter().find(|state| self.is_in(job, *state)).unwrap_or(JobState::Idle)
    }

    /// A job may be in several, such as failing and running.
    pub(super) fn is_in(&self, job: &Job, state: JobState) -> bool {
        let runs = self.runs.of(job.uid);
        match state {
            JobState::Failing => self.failure_of(job).is_some(),
            JobState::Waiting => runs.unstarted_count() > 0,
            JobState::Running => self.replicas_of(job).map_or(runs.started.len(), |own| own.running) > 0,
            JobState::Disabled => self.catalog.disabled_reason(job).is_some(),
            JobState::Idle => {
                JobState::BY_GRAVITY.into_iter().all(|other| other == state || !self.is_in(job, other))
            }
        }
    }

    pub(in crate::core) fn replicas_of(&self, job: &Job) -> Option<Replicas> {
        let count = |is_counted: fn(&AttemptRecord) -> bool| {
            let wanted = self.started_shards(job).filter(|(_, shard)| !shard.state().is_final());
            wanted.filter(|(_, shard)| shard.live_attempts().any(is_counted)).count()
        };
        job.definition.is_service().then(|| Replicas {
            wanted: job.spec().shard_count as usize,
            running: count(|_| true),
            healthy: job.spec().health_check.as_ref().map(|_| count(AttemptRecord::is_serving)),
        })
    }

    /// When its longest waiting run was due or asked for, whichever is later.
    pub(in crate::core) fn longest_waiting(&self, job: &Job) -> Option<(UnixMillis, RunId)> {
        let runs = self.runs.of(job.uid);
        let first = runs.admitted.first().copied().into_iter().chain(runs.waiting.first().map(|own| own.id));
        let since = |id: RunId| {
            let run = &self.runs[id].records.run;
            run.resumed_at.unwrap_or(run.scheduled_at.max(id.0 as i64 / 1000))
        };
        first.map(|id| (since(id), id)).min()
    }

    /// Of a service that is in a crash loop.
    pub(in crate::core) fn last_crash_of(&self, job: &Job) -> Option<(RunId, Since)> {
        let mut shards = self.started_shards(job).take_while(|_| job.definition.is_service());
        let (run, shard) = shards.find(|(_, shard)| is_in_crash_loop(shard))?;
        Some((run, shard.attempts.last()?.ended_at))
    }

    /// The gravest only.
    pub(super) fn trouble_of(&self, job: &Job) -> Option<(Trouble, Since)> {
        if self.catalog.disabled_reason(job).is_some() {
            return None;
        }
        if let Some(failure) = self.failure_of(job) {
            return Some(failure);
        }
        let now = self.tx.wall();
        if let Some(rollout) =
            self.rollouts.get(job.uid).filter(|own| own.state() == RolloutState::RolledBack)
            && now - rollout.ended_at() < MISS_MATTERS_FOR_MS
        {
            return Some((Trouble::RolledBack, rollout.ended_at));
        }
        if let Some((since, run)) = self.longest_waiting(job)
            && now - since >= LONG_WAIT_MS
        {
            return Some((Trouble::Waiting(run), Some(since)));
        }
        if let Some(time) = self.triggers.position(job.uid).missed_at
            && now - time < MISS_MATTERS_FOR_MS
        {
            return Some((Trouble::Missed, Some(time)));
        }
        (self.archive.dead_letters().count_of(&job.spec().name) > 0).then_some((Trouble::DeadLetters, None))
    }

    /// A disabled job has been seen to.
    pub(super) fn failure_of(&self, job: &Job) -> Option<(Trouble, Since)> {
        if self.catalog.disabled_reason(job).is_some() {
            return None;
        }
        if job.definition.is_service() {
            return self.outage_of(job);
        }
        let position = self.triggers.position(job.uid);
        if let Some(last) = position.last_run.filter(|last| last.state() == RunState::Failed) {
            return Some((Trouble::Failed(RunId(last.id)), Some(last.ended_at)));
        }
        let failed_shard = self.started_shards(job).find(|(_, shard)| shard.state() == RunState::Failed);
        if let Some((run, shard)) = failed_shard {
            let since = shard.attempts.last().and_then(|attempt| attempt.ended_at);
            return Some((Trouble::ShardFailed(run, shard.item), since));
        }
        if let Some(failed) = failed_backfills(position, self.tx.wall()).last() {
            return Some((Trouble::BackfillFailed(RunId(failed.id)), Some(failed.ended_at)));
        }
        let is_always_skipped = position.upstream_skips >= SKIPS_IN_A_ROW && !job.spec().after.is_empty();
        (is_always_skipped && !self.handles_failures(job)).then_some((Trouble::AlwaysSkipped, None))
    }

    /// Such a step, and each after it, is meant to be skipped.
    fn handles_failures(&self, job: &Job) -> bool {
        let (mut to_visit, mut seen) = (vec![job], BTreeSet::new());
        while let Some(step) = to_visit.pop() {
            for upstream in &step.spec().after {
                if upstream.on() == Condition::Failed {
                    return true;
                }
                to_visit.extend(self.catalog.find(&upstream.job).ok().filter(|own| seen.insert(own.uid)));
            }
        }
        false
    }

    fn outage_of(&self, job: &Job) -> Option<(Trouble, Since)> {
        if job.service_stopped {
            return Some((Trouble::Down(None), None));
        }
        if self.rollouts.get(job.uid).is_some_and(|own| own.state() == RolloutState::Stuck) {
            return Some((Trouble::RolloutStuck, None));
        }
        if let Some((run, since)) = self.last_crash_of(job) {
            return Some((Trouble::Failed(run), since));
        }
        if let Some((since, run)) = self.longest_waiting(job)
            && self.tx.wall() - since >= LONG_WAIT_MS
        {
            return Some((Trouble::Down(Some(run)), Some(since)));
        }
        if let Some(check) = &job.spec().health_check
            && self.first_unhealthy(job, check.time_to_start_ms()).is_some()
        {
            return Some((Trouble::Unhealthy(self.service_run(job.uid)?), None));
        }
        let is_down = |shard: &ShardRecord| {
            shard.state() == RunState::Pending && shard.live_attempts().next().is_none()
        };
        let (run, shard) = self.started_shards(job).find(|(_, shard)| is_down(shard))?;
        Some((Trouble::Down(Some(run)), shard.attempts.last().and_then(|attempt| attempt.ended_at)))
    }

    fn started_shards(&self, job: &Job) -> impl Iterator<Item = (RunId, &ShardRecord)> {
        let shards_of = |id: &RunId| {
            let id = *id;
            self.runs[id].records.shards.iter().map(move |shard| (id, &**shard))
        };
        self.runs.of(job.uid).started.iter().flat_map(shards_of)
    }

    pub(super) fn describe_trouble(&self, job: &Job, trouble: Trouble, since: Since) -> Concern {
        let (name, position) = (&job.spec().name, self.triggers.position(job.uid));
        // A run that started before its job moved is still the old group's.
        let reason_of = |run: RunId| {
            Some(self.run_summary(run).filter(|run| run.group == job.spec().group)?.reason?.message)
        };
        let because =
            |run: Option<RunId>| run.and_then(reason_of).map_or(String::new(), |why| format!(": {why}"));
        let (kind, run, message) = match trouble {
            Trouble::Unapproved(run) => {
                let time = format_time(self.runs[run].records.run.scheduled_at);
                ("approval", Some(run), format!("its run for {time} waits for someone to approve it"))
            }
            Trouble::Down(None) => {
                ("down", None, "its run was cancelled; enable the job to start it again".to_owned())
            }
            Trouble::Down(run) => ("down", run, format!("{}{}", self.describe_replicas(job), because(run))),
            Trouble::Unhealthy(run) => {
                let (item, answer) = self.first_unhealthy(job, 0).unwrap_or_default();
                ("unhealthy", Some(run), format!("{}; shard {item}: {answer}", self.describe_replicas(job)))
            }
            Trouble::RolloutStuck | Trouble::RolledBack => {
                ("rollout", None, self.rollout(name).map(|view| view.message).unwrap_or_default())
            }
            Trouble::Failed(run) if job.spec().health_check.is_some() => {
                ("failed", Some(run), format!("{}{}", self.describe_replicas(job), because(Some(run))))
            }
            Trouble::Failed(run) => {
                ("failed", Some(run), reason_of(run).unwrap_or("its last run failed".into()))
            }
            Trouble::ShardFailed(run, item) => {
                let records = &self.runs[run].records;
                let why =
                    records.shards[item as usize].failure().filter(|_| records.run.group == job.spec().group);
                let why = why.map_or("failed", |reason| &reason.message);
                ("failed", Some(run), format!("shard {item} {why}, and the run's other shards go on"))
            }
            Trouble::BackfillFailed(run) => {
                let all = Vec::from_iter(failed_backfills(position, self.tx.wall()));
                let time = all.last().map_or(String::new(), |last| format_time(last.scheduled_at));
                let others =
                    if all.len() > 1 { format!(" (as did {} more)", all.len() - 1) } else { String::new() };
                ("failed", Some(run), format!("the backfill of {time} failed{others}{}", because(Some(run))))
            }
            Trouble::AlwaysSkipped => {
                let run = self.latest_skip(name, |code| code == ReasonCode::Upstream);
                (
                    "skipped",
                    run,
                    format!("its last {} times were skipped{}", position.upstream_skips, because(run)),
                )
            }
            Trouble::Waiting(run) => {
                ("waiting", Some(run), reason_of(run).unwrap_or("a run is waiting".into()))
            }
            Trouble::Missed => {
                let run = self.latest_skip(name, ReasonCode::is_miss);
                ("missed", run, run.and_then(reason_of).unwrap_or("it missed a scheduled time".into()))
            }
            Trouble::DeadLetters => {
                let count = self.archive.dead_letters().count_of(name);
                ("deadLetters", None, format!("runs that used up their retries: {count}"))
            }
        };
        Concern { kind, name: Some(name.clone()), run, since, message }
    }

    fn latest_skip(&self, job: &str, is_wanted: impl Fn(ReasonCode) -> bool) -> Option<RunId> {
        let has_reason = |found: &RunPosition| {
            let reason = self.run_with_shards(found.id).and_then(|records| records.run.reason.as_ref());
            reason.is_some_and(|reason| is_wanted(reason.code()))
        };
        let filter = RunFilter::of_job(job);
        self.archive
            .index()
            .matches(RunState::Skipped as Bucket, &filter)
            .rfind(has_reason)
            .map(|found| found.id)
    }
}
