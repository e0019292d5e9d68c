//! The unfinished runs and their attempts, from a run's making to its end.

pub(super) mod approvals;
pub(super) mod attempts;
mod broadcast;
pub(super) mod by_shard;
pub(super) mod checks;
pub(super) mod consumer_leases;
mod daemon_queue;
mod daemons;
mod detached;
pub(super) mod endings;
mod exclusive;
mod files;
pub(super) mod instance_polls;
pub(super) mod instances;
pub(super) mod job_runs;
mod launch;
mod lifecycle;
pub(super) mod payloads;
mod preempting;
mod results;
pub(super) mod run;
mod services;
mod slots;
mod starting;
pub(super) mod tasks;
mod warm_workers;

use std::collections::{BTreeSet, VecDeque};
use std::ops::Index;

use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::proto::LeaseWaitRecord;
use belfry_common::time::UnixMillis;
use foldhash::HashMap;

use crate::core::catalog::job::Job;
use crate::core::{Table, Timers};
use endings::FollowUp;
use instances::Instances;
use job_runs::JobRuns;
use run::Run;

#[derive(Clone, Default)]
pub(super) struct Runs {
    by_id: HashMap<RunId, Run>,
    /// For each job that exists. The runs of a deleted job are in none.
    by_job: HashMap<JobUid, JobRuns>,
    /// The run and shard of each attempt that has not ended.
    live_attempts: HashMap<AttemptId, (RunId, u32)>,
    /// How often each large launch has been sent again because its agent had not received it.
    resent_launches: HashMap<AttemptId, u32>,
    /// Blocked shards with a `wakeAt`.
    wake_times: Timers<(RunId, u32), UnixMillis>,
    /// What the ends of runs in this tick mean for other runs.
    follow_ups: VecDeque<FollowUp>,
    /// Daemon runs that may have a shard to start in capacity that they already hold.
    daemon_runs_to_try: BTreeSet<RunId>,
    /// By the name of the job.
    lease_waits: Table<LeaseWaitRecord>,
    instances: Instances,
    /// At the end of the last tick.
    were_launches_held: bool,
}

impl Runs {
    pub fn get(&self, id: RunId) -> Option<&Run> {
        self.by_id.get(&id)
    }

    pub fn contains(&self, id: RunId) -> bool {
        self.by_id.contains_key(&id)
    }

    /// In no order.
    pub fn all(&self) -> impl Iterator<Item = &Run> {
        self.by_id.values()
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn of(&self, job: JobUid) -> &JobRuns {
        &self.by_job[&job]
    }

    pub fn live_attempts(&self) -> &HashMap<AttemptId, (RunId, u32)> {
        &self.live_attempts
    }

    pub fn lease_waits(&self) -> &Table<LeaseWaitRecord> {
        &self.lease_waits
    }

    pub fn instances(&self) -> &Instances {
        &self.instances
    }

    pub fn instances_mut(&mut self) -> &mut Instances {
        &mut self.instances
    }

    pub fn is_below_run_limit(&self, job: &Job) -> bool {
        let runs = self.of(job.uid);
        // A daemon gets its slot back only once its runs have ended.
        let limit =
            if job.spec().daemon && runs.slots.is_none() { 1 } else { job.definition.max_concurrent_runs() };
        runs.started.len() + runs.admitted.len() < limit
    }

    /// The same for one run, whose backfill may say how many of its times run at once.
    pub fn has_turn_for(&self, job: &Job, id: RunId) -> bool {
        let (spec, runs) = (job.spec(), self.of(job.uid));
        let parallel = self[id].records.run.pipeline().parallel as usize;
        let is_fixed = spec.max_concurrent_runs.is_some() || spec.exclusive || spec.daemon;
        (parallel == 0 || runs.started.len() + runs.admitted.len() < parallel)
            && (parallel > 0 && !is_fixed || self.is_below_run_limit(job))
    }

    pub fn is_at_limit(&self, job: &Job) -> bool {
        self.of(job.uid).started.len() >= job.definition.max_concurrent_runs()
    }

    pub fn next_wake_time(&self) -> Option<UnixMillis> {
        self.wake_times.earliest()
    }

    pub fn add_job(&mut self, job: JobUid) {
        self.by_job.insert(job, JobRuns::default());
    }

    pub fn remove_job(&mut self, job: JobUid) -> JobRuns {
        self.by_job.remove(&job).expect("the job exists")
    }

    /// Has it done before the tick ends.
    pub fn follow_up(&mut self, follow_up: FollowUp) {
        self.follow_ups.push_back(follow_up);
    }

    pub fn has_follow_ups(&self) -> bool {
        !self.follow_ups.is_empty()
    }

    fn get_mut(&mut self, id: RunId) -> &mut Run {
        self.by_id.get_mut(&id).expect("the run is unfinished")
    }

    fn of_mut(&mut self, job: JobUid) -> &mut JobRuns {
        self.by_job.get_mut(&job).expect("the job exists")
    }
}

impl Index<RunId> for Runs {
    type Output = Run;

    fn index(&self, id: RunId) -> &Run {
        &self.by_id[&id]
    }
}
