//! Attempts that run outside Belfry, under a lease: those of pull jobs, and recorded commands. A lease is
//! the right to run an attempt for a limited time. These are held by consumers; `exclusive.rs` has the agents'.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::proto::{
    AttemptRecord, AttemptState, LogTail, Outcome, Progress, Reason, ReasonCode, Report, RunRecord, RunState,
    Trigger,
};
use belfry_common::time::{UnixMillis, format_duration_ms};

use super::job_runs::JobRuns;
use crate::core::archive::run_index::DELAYED;
use crate::core::catalog::job::Job;
use crate::core::placement::queue::QueueOrder;
use crate::core::{Core, Deadline, Inputs, Refusal, RetryOverride, RunFilter, RunPosition, Submission, Tag};

/// A pull job's runs that have a shard to lease.
#[derive(Clone, Default)]
pub(in crate::core) struct PullQueue {
    all: BTreeSet<QueueOrder>,
    by_tenant: BTreeMap<String, BTreeSet<QueueOrder>>,
}

impl PullQueue {
    pub fn all(&self) -> &BTreeSet<QueueOrder> {
        &self.all
    }
}

/// Which of the consumers that wait may now get another answer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConsumerWakeup {
    All,
    Job(String),
    /// Those of this job that take a run of this tenant.
    Offer(String, Option<String>),
    Instance(String),
    /// Those that follow the endpoints of this job.
    Endpoints(String),
}

#[derive(Clone, Debug)]
pub struct ConsumerRequest {
    pub consumer: String,
    pub duration_ms: u64,
    pub tenant: Option<String>,
    pub run: Option<RunId>,
    /// Those that the consumer is limited to. A run that started before its job moved is still the old group's.
    pub groups: Vec<String>,
}

pub struct ConsumerLease {
    pub id: AttemptId,
    pub run: RunRecord,
    pub item: u32,
    pub attempt: u32,
    pub expires_at: UnixMillis,
    pub parameter: String,
    pub shard_parameter: String,
    /// JSON text.
    pub state: Option<String>,
    pub inputs: Option<Inputs>,
    pub revision: u64,
    pub state_version: Option<u64>,
}

/// How a consumer says that its attempt ended.
#[derive(Default)]
pub struct ConsumerResult {
    pub succeeded: bool,
    pub exit_code: Option<i32>,
    pub outcome: Outcome,
    pub log: Option<LogTail>,
    pub retry: RetryOverride,
}

/// After its job's `timeout`, an instance's attempt is cancelled, and has this long to return with its log.
const TIME_FOR_LOG_MS: u64 = 5000;

fn timed_out(timeout_ms: u64) -> Reason {
    ReasonCode::Timeout.because(format!("timed out after {}", format_duration_ms(timeout_ms)))
}

impl Core {
    /// Whether consumers may ask for the job's runs.
    pub fn check_leasable(&self, job_name: &str) -> Result<(), Refusal> {
        let job = self.catalog.find(job_name)?;
        if !job.spec().pull && self.runs.of(job.uid).pull_queue.all.is_empty() {
            return Err(Refusal::Conflict(format!(
                "job '{job_name}' is run by agents; set pull to lease its runs"
            )));
        }
        Ok(())
    }

    /// Leases a shard of the run that has been due longest.
    pub fn lease(&mut self, job_name: &str, request: &ConsumerRequest) -> Option<ConsumerLease> {
        let id = self.next_leasable(self.catalog.find(job_name).ok()?, request)?;
        self.unpack_run(id);
        self.withdraw_request(id);
        self.start_run(id);
        let Some(&item) = self.runs[id].ready.first() else {
            self.finish_run_if_done(id);
            return self.lease(job_name, request);
        };
        Some(self.begin_consumer_lease(id, item, request))
    }

    /// Makes a run for work that the caller is about to do itself, if `maxConcurrentRuns` allows it.
    pub fn record(
        &mut self,
        job_name: &str,
        submission: Submission,
        arguments: Vec<String>,
        request: &ConsumerRequest,
    ) -> Result<ConsumerLease, Refusal> {
        submission.validate()?;
        let job = self.catalog.find(job_name)?;
        let objection = match self.hold_on(job).or_else(|| self.launch_hold()) {
            Some(hold) => Some(hold.message),
            None if job.spec().daemon => Some("it is a DAEMON".to_owned()),
            None if self.runs.is_at_limit(job) || !job.spec().pull && !self.runs.is_below_run_limit(job) => {
                let holder = self
                    .runs
                    .of(job.uid)
                    .started
                    .union(&self.runs.of(job.uid).admitted)
                    .next()
                    .expect("the limit is at least 1");
                Some(format!(
                    "it is already running as run {holder} (maxConcurrentRuns is {})",
                    job.definition.max_concurrent_runs()
                ))
            }
            None => None,
        };
        if let Some(why) = objection {
            return Err(Refusal::Conflict(format!("job '{job_name}' cannot start: {why}")));
        }
        self.check_unfinished_limit(1)?;
        let record = self.submitted_record(job.uid, Trigger::Api, submission);
        let id = self.create_run(RunRecord { recorded: true, delayed: false, arguments, ..record });
        self.withdraw_request(id);
        self.start_run(id);
        Ok(self.begin_consumer_lease(id, 0, request))
    }

    /// Gives when the lease now ends, or `None` if the run is being stopped, which ends its extensions.
    pub fn extend_consumer_lease(
        &mut self,
        id: AttemptId,
        duration_ms: Option<u64>,
        progress: Option<Progress>,
    ) -> Result<Option<UnixMillis>, Refusal> {
        let (run, item) = self.find_consumer_lease(id)?;
        self.note_progress(run, item, progress);
        if self.runs[run].is_stopping() {
            return Ok(None);
        }
        if duration_ms.is_some() && duration_ms != self.last_attempt(run, item).consumer_lease_ms {
            self.edit_shard(run, item).attempts.last_mut().expect("it is live").consumer_lease_ms =
                duration_ms;
        }
        self.renew_consumer_lease(id);
        Ok(Some(self.tx.wall() + self.time_left(id).0 as i64))
    }

    pub fn finish_consumer_lease(&mut self, id: AttemptId, result: ConsumerResult) -> Result<RunId, Refusal> {
        let (run, item) = self.find_consumer_lease(id)?;
        let ConsumerResult { succeeded, exit_code, outcome, log, retry } = result;
        if let Some(timeout) = self.time_left(id).1.filter(|_| self.runs.instances.overdue.contains(&id)) {
            let report =
                Report { tail: log, ..Report::ended(id, AttemptState::TimedOut, timed_out(timeout)) };
            self.end_consumer_lease(report, RetryOverride::ByPolicy);
            return Ok(run);
        }
        if succeeded {
            self.check_wait(run, &outcome).map_err(|reason| match reason.code() {
                ReasonCode::QueueFull => Refusal::QueueFull(reason.message),
                _ => Refusal::Conflict(format!("the attempt {}", reason.message)),
            })?;
        }
        self.make_space_for_result(run, item, &outcome)?;
        let (state, reason) = match (&self.runs[run].records.run.reason, exit_code) {
            _ if succeeded => (AttemptState::Succeeded, None),
            (Some(stop), _) => {
                (AttemptState::Killed, Some(stop.code().because(format!("was stopped: {}", stop.message))))
            }
            (None, Some(code)) => {
                (AttemptState::Failed, Some(ReasonCode::ExitCode.because(format!("exited with {code}"))))
            }
            (None, None) => (AttemptState::Failed, Some(outcome.as_failure())),
        };
        let outcome = Some(outcome.into());
        self.end_consumer_lease(
            Report {
                attempt_id: id.0,
                state: state.into(),
                exit_code,
                reason,
                tail: log,
                outcome,
                ..Default::default()
            },
            retry,
        );
        Ok(run)
    }

    /// The run and the shard of a lease that still holds.
    pub fn find_consumer_lease(&self, id: AttemptId) -> Result<(RunId, u32), Refusal> {
        let holds =
            self.tx.deadline(Deadline::ConsumerLease(id)).is_some_and(|due| due > self.tx.monotonic_ms());
        self.runs.live_attempts.get(&id).copied().filter(|_| holds).ok_or_else(|| {
            Refusal::Conflict(format!("lease {id} has expired or been finished, so nothing was changed"))
        })
    }

    pub(in crate::core) fn renew_consumer_lease(&mut self, id: AttemptId) {
        self.tx.set_deadline(Deadline::ConsumerLease(id), self.tx.monotonic_ms() + self.time_left(id).0 + 1);
    }

    pub(in crate::core) fn expire_consumer_lease(&mut self, id: AttemptId) {
        let (run, item) = self.runs.live_attempts[&id];
        let attempt = self.last_attempt(run, item);
        let instance = attempt.of_instance.then(|| attempt.agent.clone());
        let report = match (self.time_left(id), instance) {
            ((0, Some(_)), Some(instance)) if self.runs.instances.overdue.insert(id) => {
                self.tx.set_deadline(Deadline::ConsumerLease(id), self.tx.monotonic_ms() + TIME_FOR_LOG_MS);
                return self.tx.tell_consumers(ConsumerWakeup::Instance(instance));
            }
            ((0, Some(timeout)), _) => Report::ended(id, AttemptState::TimedOut, timed_out(timeout)),
            _ => {
                let what = format!("was lost: '{}' let its lease expire", self.last_attempt(run, item).agent);
                Report::ended(id, AttemptState::Lost, ReasonCode::LeaseExpired.because(what))
            }
        };
        self.end_consumer_lease(report, RetryOverride::ByPolicy);
    }

    pub(in crate::core) fn offer_to_consumers(&mut self, id: RunId) {
        if self.runs[id].is_broadcast() {
            self.fail_shards_without_instance(id);
            if !self.runs[id].needs_capacity() {
                return;
            }
        }
        self.wake_instances_of(&self.runs[id].records.run.job_name.clone());
        let run = &self.runs.by_id[&id];
        let pull_queue =
            &mut self.runs.by_job.get_mut(&run.records.job()).expect("the job exists").pull_queue;
        pull_queue.all.insert(run.order);
        if let Some(tenant) = &run.records.run.tags().tenant {
            pull_queue.by_tenant.entry(tenant.clone()).or_default().insert(run.order);
        }
        let RunRecord { job_name, .. } = &run.records.run;
        self.tx
            .tell_consumers(ConsumerWakeup::Offer(job_name.clone(), run.records.run.tags().tenant.clone()));
        self.tx.announce();
    }

    /// For a run that is about to stop counting towards `maxConcurrentRuns`.
    pub(in crate::core) fn wake_consumers_below_run_limit(&mut self, job: JobUid, id: RunId) {
        let is_awaited = |job: &&Job| {
            self.runs.is_at_limit(job)
                && self.runs.of(job.uid).started.contains(&id)
                && !self.runs.of(job.uid).pull_queue.all.is_empty()
        };
        if let Some(job) = self.catalog.get(job).filter(is_awaited) {
            let name = job.spec().name.clone();
            self.wake_instances_of(&name);
            self.tx.tell_consumers(ConsumerWakeup::Job(name));
        }
    }

    pub(in crate::core) fn announce_end_of_hold(&mut self) {
        let is_held = self.launch_hold().is_some();
        if self.runs.were_launches_held && !is_held {
            self.tx.tell_consumers(ConsumerWakeup::All);
        }
        self.runs.were_launches_held = is_held;
    }

    pub(in crate::core) fn withdraw_from_consumers(&mut self, id: RunId) {
        let run = &self.runs.by_id[&id];
        if let Some(JobRuns { pull_queue, .. }) = self.runs.by_job.get_mut(&run.records.job())
            && pull_queue.all.remove(&run.order)
            && let Some(tenant) = &run.records.run.tags().tenant
            && pull_queue
                .by_tenant
                .get_mut(tenant)
                .is_some_and(|runs| runs.remove(&run.order) && runs.is_empty())
        {
            pull_queue.by_tenant.remove(tenant);
        }
    }

    fn next_leasable(&self, job: &Job, request: &ConsumerRequest) -> Option<RunId> {
        if self.hold_on(job).is_some() || self.launch_hold().is_some() || job.spec().broadcast {
            return None;
        }
        let offered = match &request.tenant {
            Some(tenant) => self.runs.of(job.uid).pull_queue.by_tenant.get(tenant),
            None => Some(&self.runs.of(job.uid).pull_queue.all),
        };
        let Some(offered) = offered.filter(|offered| !offered.is_empty()) else {
            return self
                .due_behind_the_queue(job, request)
                .filter(|_| request.run.is_none() && !self.runs.is_at_limit(job));
        };
        let may_start = |id: &RunId| {
            self.runs.get(*id).is_some_and(|run| {
                let record = &run.records.run;
                let is_visible = request.groups.is_empty()
                    || run.definition.is_none()
                    || request.groups.contains(&record.group);
                offered.contains(&run.order)
                    && is_visible
                    && (record.state() == RunState::Running || !self.runs.is_at_limit(job))
            })
        };
        match request.run {
            Some(id) => Some(id).filter(may_start),
            None if self.runs.is_at_limit(job) && self.runs.of(job.uid).started.len() < offered.len() => {
                self.runs.of(job.uid).started.iter().copied().find(may_start)
            }
            None => offered.iter().map(|order| order.id).find(may_start),
        }
    }

    /// Other tenants may have filled the job's queue.
    fn due_behind_the_queue(&self, job: &Job, request: &ConsumerRequest) -> Option<RunId> {
        let tags = vec![Tag::new("tenant", request.tenant.as_ref().filter(|_| job.spec().pull)?)];
        let before = RunPosition::first_at(self.tx.wall() + 1);
        let due = RunFilter { tags, before, ..RunFilter::of_job(&job.spec().name) };
        self.archive.index().matches(DELAYED, &due).next().map(|position| position.id)
    }

    fn begin_consumer_lease(&mut self, run_id: RunId, item: u32, request: &ConsumerRequest) -> ConsumerLease {
        let attempt = AttemptRecord {
            agent: request.consumer.clone(),
            state: AttemptState::Running.into(),
            started_at: Some(self.tx.wall()),
            consumer_lease_ms: Some(request.duration_ms),
            ..Default::default()
        };
        let id = self.begin_attempt(run_id, item, attempt);
        self.renew_consumer_lease(id);
        self.request_capacity(run_id);
        let run = &self.runs[run_id];
        let (definition, shard) =
            (run.definition.as_ref().expect("it has started"), &run.records.shards[item as usize]);
        ConsumerLease {
            id,
            run: run.records.run.clone(),
            item,
            attempt: self.last_attempt(run_id, item).number,
            expires_at: self.tx.wall() + self.time_left(id).0 as i64,
            parameter: run.parameter(definition).to_owned(),
            shard_parameter: definition.shard_parameter(item).unwrap_or_default().to_owned(),
            state: run.records.state_of(item).map(str::to_owned),
            inputs: self.inputs_of(run, item),
            revision: shard.revision,
            state_version: shard.state_version,
        }
    }

    pub(super) fn end_consumer_lease(&mut self, report: Report, retry_override: RetryOverride) {
        let id = AttemptId(report.attempt_id);
        let (run, item) = self.runs.live_attempts[&id];
        if self.last_attempt(run, item).of_instance {
            let instance = self.last_attempt(run, item).agent.clone();
            self.runs.instances.forget_attempt(&instance, id);
            // It has a free place, or must learn that the attempt is over.
            let has_work = self
                .runs
                .by_job
                .get(&self.runs[run].records.job())
                .is_some_and(|runs| !runs.pull_queue.all.is_empty());
            if has_work || report.state() == AttemptState::TimedOut {
                self.tx.tell_consumers(ConsumerWakeup::Instance(instance));
            }
        }
        self.tx.cancel_deadline(Deadline::ConsumerLease(id));
        self.conclude_attempt(report, retry_override, 0);
        self.after_attempt(run);
    }

    /// How long the lease would last if it were renewed now, and the job's `timeout`, which caps that.
    fn time_left(&self, id: AttemptId) -> (u64, Option<u64>) {
        let (run, item) = self.runs.live_attempts[&id];
        let attempt = self.last_attempt(run, item);
        let timeout = self.runs[run].definition.as_ref().and_then(|definition| definition.spec().timeout_ms);
        let age = (self.tx.wall() - attempt.started_at()).max(0) as u64;
        (
            attempt.consumer_lease_ms().min(timeout.map_or(u64::MAX, |timeout| timeout.saturating_sub(age))),
            timeout,
        )
    }
}
