//! Copies of the core's state for readers. Nothing here changes it.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use belfry_common::app::artifact_digest;
use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::job::{Definition, JobState};
use belfry_common::labels::Labels;
use belfry_common::proto::{
    AppRecord, AttemptRecord, JobSpec, LastRun, LogTail, RunRecord, RunState, ShardRecord, UsageRecord,
    UsageSample,
};
use belfry_common::resources::Resources;
use belfry_common::time::UnixMillis;
use belfry_common::uses::Uses;

use crate::core::archive::run_index::{Bucket, UNFINISHED};
use crate::core::catalog::job::Job;
use crate::core::placement::fleet::Agent;
use crate::core::runs::run::Run;
use crate::core::triggers::position;
use crate::core::{Core, JobMetrics, LinkId, Now, Refusal, Replicas, RunFilter, RunWithShards};

const REPLICAS_SAMPLED: usize = 16;

pub struct JobView {
    pub uid: JobUid,
    pub revision: u64,
    pub definition: Arc<Definition>,
    pub disabled: bool,
    /// It or its app is disabled.
    pub held: bool,
    pub next_fire_at: Option<UnixMillis>,
    pub runs_waiting: usize,
    pub runs_running: usize,
    pub dead_letters: usize,
    /// It is a service, and a shard of it keeps ending.
    pub is_crashing: bool,
    pub state: JobState,
    /// Why it is failing.
    pub problem: Option<String>,
    pub replicas: Option<Replicas>,
    pub rollout: Option<belfry_common::proto::RolloutState>,
    pub last_run: Option<LastRun>,
    pub succeeded_at: Option<UnixMillis>,
    /// When the longest waiting of its due runs was due.
    pub waiting_since: Option<UnixMillis>,
    pub metrics: JobMetrics,
    pub usage: Option<Arc<UsageRecord>>,
    /// What a shard is charged, and the memory that its app adds.
    pub size: Resources,
    pub app_memory_mb: u64,
    pub estimate_ms: Option<u64>,
}

pub struct AgentView {
    pub name: String,
    pub state: &'static str,
    pub connected: bool,
    pub labels: Labels,
    pub reserved_for: Vec<String>,
    pub attempts: usize,
    /// For how long it has had no attempt and held no daemon's capacity.
    pub idle_ms: Option<u64>,
    pub total: Resources,
    pub used: Resources,
    pub free: Resources,
    pub devices: Uses,
    pub free_devices: Uses,
    pub capabilities: Vec<String>,
    pub isolation: String,
    pub isolation_note: Option<String>,
}

/// An unfinished shard, as ElasticJob's task lists need it.
pub struct TaskView {
    pub job_name: String,
    pub run: RunId,
    pub retry_at: Option<UnixMillis>,
    pub item: u32,
    /// The live attempt, or the failed one that is to be repeated.
    pub attempt: AttemptRecord,
}

/// Where an attempt's output may be had, apart from the history.
pub struct LogSource {
    pub link: Option<LinkId>,
    pub tail: Option<LogTail>,
}

impl Core {
    pub fn app(&self, name: &str) -> Result<AppRecord, Refusal> {
        Ok(self.catalog.find_app(name)?.to_record())
    }

    pub fn app_spec(&self, name: &str) -> Option<&belfry_common::proto::AppSpec> {
        Some(&self.catalog.apps().get(name)?.spec)
    }

    pub fn apps_after(
        &self,
        name: &str,
        limit: usize,
        wanted: impl Fn(&belfry_common::proto::AppSpec) -> bool,
    ) -> Vec<AppRecord> {
        let later = self.catalog.apps().range::<str, _>(after(name)).map(|(_, app)| app);
        later.filter(|app| wanted(&app.spec)).take(limit).map(|app| app.to_record()).collect()
    }

    /// The digests of the uploads that apps use.
    pub fn artifacts_in_use(&self) -> BTreeSet<String> {
        self.catalog
            .apps()
            .values()
            .chain(self.rollouts.all_versions().filter_map(|version| version.app.as_ref()))
            .filter_map(|app| artifact_digest(&app.spec.url))
            .map(str::to_owned)
            .collect()
    }

    pub fn jobs_of_app(&self, name: &str) -> impl Iterator<Item = &JobSpec> + use<'_> {
        self.catalog.jobs_of_app(name).map(|job| self.catalog[job].spec())
    }

    pub fn job(&self, name: &str) -> Result<JobView, Refusal> {
        Ok(self.view_job(self.catalog.find(name)?))
    }

    pub fn jobs_after(&self, name: &str, limit: usize) -> Vec<JobView> {
        self.jobs_where(name, limit, |_| true)
    }

    /// In no order.
    pub fn job_specs(&self) -> impl Iterator<Item = &JobSpec> {
        self.catalog.jobs().map(Job::spec)
    }

    /// The job's definition and its disable flag.
    pub fn stored_job(&self, name: &str) -> Option<(&Arc<Definition>, bool)> {
        let job = self.catalog.find(name).ok()?;
        Some((&job.definition, job.disabled))
    }

    pub fn jobs_where(
        &self,
        after_name: &str,
        limit: usize,
        wanted: impl Fn(&JobSpec) -> bool,
    ) -> Vec<JobView> {
        let jobs =
            self.catalog.names().range::<str, _>(after(after_name)).map(|(_, uid)| &self.catalog[*uid]);
        jobs.filter(|job| wanted(job.spec())).take(limit).map(|job| self.view_job(job)).collect()
    }

    /// The next that are `wanted` and in the `state`, by their rank and then their name. Gives each with its rank, which
    /// is 0 unless they go `by_state`.
    pub fn jobs_ranked(
        &self,
        (after_rank, after_name): (usize, &str),
        limit: usize,
        by_state: bool,
        state: Option<JobState>,
        wanted: impl Fn(&JobSpec) -> bool,
    ) -> Vec<(usize, JobView)> {
        let first = if by_state { "" } else { after_name };
        let jobs = self.catalog.names().range::<str, _>(after(first)).map(|(_, uid)| &self.catalog[*uid]);
        let ranked = jobs
            .filter(|job| wanted(job.spec()) && state.is_none_or(|state| self.is_in(job, state)))
            .map(|job| (if by_state { self.state_of(job) as usize } else { 0 }, job))
            .filter(|(rank, job)| (*rank, job.spec().name.as_str()) > (after_rank, after_name));
        let mut found = Vec::from_iter(ranked.take(if by_state { usize::MAX } else { limit }));
        found.sort_by_key(|(rank, _)| *rank);
        found.into_iter().take(limit).map(|(rank, job)| (rank, self.view_job(job))).collect()
    }

    /// An unfinished run comes with the reason why it waits, and one that has not started with its shards to be.
    pub fn run(&self, id: RunId) -> Option<RunWithShards> {
        let run = self.record_with_reason(id)?;
        let shards = match self.catalog.get(JobUid(run.job_uid)) {
            Some(job) if run.state() == RunState::Pending && run.started_at.is_none() => {
                RunWithShards::untried_shards(&*self.record_of(id)?, job.spec().shard_count)
            }
            _ => self.run_with_shards(id).map_or(Vec::new(), |records| records.shards.clone()),
        };
        Some(RunWithShards { run, shards })
    }

    /// Without its initial state and its hook's body, which may be large and are never shown.
    pub fn run_summary(&self, id: RunId) -> Option<RunRecord> {
        let mut run = RunRecord { initial_state: None, ..self.record_with_reason(id)? };
        if let Some(pipeline) = &mut run.pipeline {
            pipeline.hook_body = None;
        }
        Some(run)
    }

    /// The state of a run that the core holds, and when it ended.
    pub fn course_of(&self, id: RunId) -> Option<(RunState, UnixMillis)> {
        self.record_of(id).map(|run| (run.state(), run.ended_at()))
    }

    /// The job's run that should start next.
    pub fn next_waiting_run(&self, job: &str) -> Option<RunId> {
        let runs = self.runs.of(self.catalog.find(job).ok()?.uid);
        runs.admitted.first().copied().or(runs.waiting.first().map(|order| order.id))
    }

    /// The group and the job of a run that the core holds.
    pub fn owner_of(&self, id: RunId) -> Option<(String, String)> {
        self.record_of(id).map(|run| (run.group.clone(), run.job_name.clone()))
    }

    fn record_with_reason(&self, id: RunId) -> Option<RunRecord> {
        let run = self.record_of(id)?.into_owned();
        Some(RunRecord { reason: run.reason.clone().or_else(|| self.waiting_reason(id)), ..run })
    }

    /// Includes withdrawn runs, so that the reader can hide the history's copies of them.
    pub fn runs(&self, filter: &RunFilter) -> Vec<RunRecord> {
        self.archive.index().page(filter).into_iter().filter_map(|id| self.run_summary(id)).collect()
    }

    /// How many of the matching runs the history does not have.
    pub fn count_unarchived(&self, filter: &RunFilter) -> u64 {
        let is_new = |(bucket, id): &(Bucket, RunId)| {
            UNFINISHED.contains(bucket)
                || self.run_with_shards(*id).is_some_and(|records| !records.run.archived)
        };
        self.archive.index().find(filter).filter(is_new).count() as u64
    }

    pub fn agents_after(&self, name: &str, limit: usize) -> Vec<AgentView> {
        self.placement
            .fleet()
            .all_after(name)
            .take(limit)
            .map(|id| view_agent(&self.placement.fleet()[id], self.tx.now()))
            .collect()
    }

    pub fn agent(&self, name: &str) -> Result<AgentView, Refusal> {
        Ok(view_agent(&self.placement.fleet()[self.find_agent(name)?], self.tx.now()))
    }

    pub fn is_paused(&self) -> bool {
        self.status.is_paused()
    }

    /// The shards in this state, of started runs, that have had an attempt.
    pub fn tasks(&self, state: RunState, sees: impl Fn(&str) -> bool) -> Vec<TaskView> {
        self.tasks_where(state, usize::MAX, |group, _| sees(group))
    }

    /// The first of those, in the order of their attempts, that are `wanted` by their group and last attempt.
    pub fn tasks_where(
        &self,
        state: RunState,
        limit: usize,
        wanted: impl Fn(&str, &AttemptRecord) -> bool,
    ) -> Vec<TaskView> {
        let mut found = Vec::new();
        for RunWithShards { run, shards } in self.runs.all().map(|run| &*run.records) {
            for shard in shards.iter().filter(|shard| shard.state() == state) {
                found.extend(
                    shard
                        .attempts
                        .last()
                        .filter(|attempt| wanted(&run.group, attempt))
                        .map(|attempt| (run, shard, attempt)),
                );
            }
        }
        found.sort_unstable_by_key(|(.., attempt)| attempt.id);
        let view = |(run, shard, attempt): (&RunRecord, &Arc<ShardRecord>, &AttemptRecord)| TaskView {
            job_name: run.job_name.clone(),
            run: RunId(run.id),
            retry_at: shard.retry_at,
            item: shard.item,
            attempt: attempt.clone(),
        };
        found.into_iter().take(limit).map(view).collect()
    }

    pub fn is_live(&self, attempt: AttemptId) -> bool {
        self.runs.live_attempts().contains_key(&attempt)
    }

    pub fn awaits_first_attempt(&self, run: RunId, item: u32) -> bool {
        let is_untried =
            |run: &Run| run.records.shards.get(item as usize).is_none_or(|shard| shard.attempts.is_empty());
        self.runs.get(run).map_or_else(|| self.triggers.delayed().get(run).is_some(), is_untried)
    }

    pub fn log_source(&self, attempt: &AttemptRecord) -> LogSource {
        let tail = self.archive.archiving().log(AttemptId(attempt.id)).and_then(|log| log.tail.clone());
        LogSource { link: self.link_to(attempt), tail }
    }

    fn view_job(&self, job: &Job) -> JobView {
        let held = self.catalog.disabled_reason(job).is_some();
        let schedule = job.definition.schedule().filter(|_| !held);
        JobView {
            uid: job.uid,
            revision: job.revision,
            definition: job.definition.clone(),
            disabled: job.disabled,
            held,
            next_fire_at: schedule
                .and_then(|schedule| position::next_time(self.triggers.position(job.uid), schedule))
                .map(|time| time + job.definition.jitter_offset_ms()),
            runs_waiting: self.runs.of(job.uid).unstarted_count(),
            runs_running: self.runs.of(job.uid).started.len(),
            dead_letters: self.archive.dead_letters().count_of(&job.spec().name),
            is_crashing: self.last_crash_of(job).is_some(),
            state: self.state_of(job),
            problem: self
                .failure_of(job)
                .map(|(trouble, since)| self.describe_trouble(job, trouble, since).message),
            replicas: self.replicas_of(job),
            rollout: self.rollouts.get(job.uid).map(|rollout| rollout.state()),
            last_run: self.triggers.position(job.uid).last_run,
            succeeded_at: self.triggers.position(job.uid).succeeded_at,
            waiting_since: self.longest_waiting(job).map(|(since, _)| since),
            metrics: self.monitoring.metrics_of(job.uid),
            usage: self.usage_of(job),
            size: self.estimates.size_of(job.uid, job.spec()),
            app_memory_mb: self.catalog.app_of(job.spec()).map_or(0, |app| app.spec.memory_mb),
            estimate_ms: self.estimates.likely_ms(job.uid, job.spec(), None),
        }
    }

    /// A service's attempts may never end, so those that live count too.
    fn usage_of(&self, job: &Job) -> Option<Arc<UsageRecord>> {
        let mut usage = self.estimates.usage_of(job.uid).cloned();
        let runs = self.runs.of(job.uid).started.iter().take_while(|_| job.definition.is_service());
        let shards = runs.flat_map(|id| &self.runs[*id].records.shards).take(REPLICAS_SAMPLED);
        for attempt in
            shards.filter_map(|shard| shard.attempts.last()).filter(|last| !last.state().is_final())
        {
            let Some((used, started_at)) = attempt.usage.zip(attempt.started_at) else { continue };
            let cpu_milli = used.mean_cpu_milli((self.tx.wall() - started_at).max(0) as u64);
            let sample = UsageSample {
                cpu_milli: Some(cpu_milli),
                memory_mb: Some(used.peak_memory_mb),
                ..Default::default()
            };
            Arc::make_mut(usage.get_or_insert_default()).add(0, sample);
        }
        usage
    }
}

fn view_agent(agent: &Agent, now: Now) -> AgentView {
    AgentView {
        name: agent.name.clone(),
        state: match agent {
            _ if agent.is_lost() => "lost",
            _ if agent.is_in_service() => "ready",
            _ => "draining",
        },
        connected: agent.link().is_some(),
        labels: agent.labels.clone(),
        reserved_for: agent.reserved_for.iter().cloned().collect(),
        attempts: agent.attempts.len(),
        idle_ms: (agent.attempts.is_empty() && agent.slots.is_empty())
            .then(|| now.monotonic_ms.saturating_sub(agent.busy_at_ms)),
        total: agent.total(),
        used: agent.allocated().resources,
        devices: agent.devices().clone(),
        capabilities: agent.capabilities.iter().cloned().collect(),
        free_devices: if agent.is_ready() { agent.free_devices() } else { Uses::new() },
        free: if agent.is_ready() { agent.free() } else { Resources::default() },
        isolation: agent.isolation.clone(),
        isolation_note: agent.isolation_note.clone(),
    }
}

fn after(name: &str) -> (Bound<&str>, Bound<&str>) {
    (Bound::Excluded(name), Bound::Unbounded)
}
