//! What instances say and are told. Each poll lists the attempts that the instance has, so a lost reply
//! is made up for by the next.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::{AttemptId, RunId};
use belfry_common::invalid::Invalid;
use belfry_common::proto::{
    AttemptRecord, AttemptState, InstanceRecord, Launch, Progress, ReasonCode, Report, RunState,
};
use belfry_common::time::format_duration_ms;

use super::run::Run;
use crate::core::catalog::job::Job;
use crate::core::{ConsumerResult, ConsumerWakeup, Core, Deadline, Inputs, Refusal, RetryOverride};

const MAX_INSTANCES: usize = 10_000;
const MAX_ATTEMPTS_AT_ONCE: usize = 1000;
const MAX_BYTES_AT_ONCE: usize = 4 << 20;
/// Runs whose shards are all other instances' must not make each poll slow.
const RUNS_SEARCHED: usize = 1000;
/// Only the instance's silence, or the job's `timeout`, ends such a lease.
const ENDLESS_LEASE_MS: u64 = 1 << 40;

#[derive(Clone, Default)]
pub struct InstancePoll {
    pub id: String,
    pub owner: String,
    pub host: String,
    pub timeout_ms: u64,
    pub stopping: bool,
    /// How many attempts of each job it holds at once.
    pub jobs: BTreeMap<String, usize>,
    pub held: BTreeSet<AttemptId>,
    pub cancelled: BTreeSet<AttemptId>,
    /// Those that its caller is limited to.
    pub groups: Vec<String>,
}

#[derive(Default)]
pub struct InstanceNews {
    pub attempts: Vec<InstanceAttempt>,
    pub cancel: Vec<AttemptId>,
    pub lost: Vec<AttemptId>,
    bytes: usize,
}

pub struct InstanceAttempt {
    pub launch: Launch,
    pub inputs: Option<Inputs>,
}

impl InstancePoll {
    fn sees(&self, group: &String) -> bool {
        self.groups.is_empty() || self.groups.contains(group)
    }
}

impl InstanceNews {
    fn is_full(&self) -> bool {
        self.attempts.len() >= MAX_ATTEMPTS_AT_ONCE || self.bytes >= MAX_BYTES_AT_ONCE
    }
}

impl Core {
    /// Once for each poll, as it arrives.
    pub fn hear_instance(&mut self, poll: &InstancePoll) -> Result<(), Refusal> {
        let known = self.instance_of(&poll.owner, &poll.id)?.cloned();
        if known.is_none() {
            self.check_store_space()?;
            if self.runs.instances.all().len() >= MAX_INSTANCES {
                return Err(Refusal::QueueFull("there are 10,000 instances, the limit".into()));
            }
        }
        let record = InstanceRecord {
            id: poll.id.clone(),
            number: known.as_ref().map_or_else(|| self.tx.next_id(), |known| known.number),
            owner: poll.owner.clone(),
            host: poll.host.clone(),
            jobs: poll.jobs.keys().filter(|name| self.job_to_serve(poll, name).is_ok()).cloned().collect(),
            timeout_ms: poll.timeout_ms,
            stopping: poll.stopping,
        };
        self.await_instance(record.number, record.timeout_ms);
        for (attempt, is_seen) in Vec::from_iter(self.runs.instances.attempts_of(&poll.id)) {
            if is_seen != poll.held.contains(&attempt) {
                self.runs.instances.note_attempt(&poll.id, attempt, !is_seen);
            }
        }
        if known.as_ref() != Some(&record) {
            let jobs = known.iter().chain([&record]).flat_map(|own| own.jobs.clone()).collect();
            self.runs.instances.insert(&mut self.tx, record);
            self.deal_again(jobs);
        }
        Ok(())
    }

    /// The jobs of the poll that the instance cannot have, each with the reason.
    pub fn refused_jobs(&self, poll: &InstancePoll) -> Vec<(String, String)> {
        let refusal = |name: &String| Some((name.clone(), self.job_to_serve(poll, name).err()?.to_string()));
        poll.jobs.keys().filter_map(refusal).collect()
    }

    /// Leases the shards that are the instance's. `None` while there is nothing to tell it.
    pub fn news_for_instance(&mut self, poll: &InstancePoll) -> Option<InstanceNews> {
        let mut news = InstanceNews::default();
        let Some(is_stopping) = self.runs.instances.get(&poll.id).map(|record| record.stopping) else {
            return Some(news);
        };
        let mut held_by_job = BTreeMap::<&str, usize>::new();
        for (attempt, _) in self.runs.instances.attempts_of(&poll.id) {
            let (run, item) = self.runs.live_attempts[&attempt];
            *held_by_job.entry(&self.runs[run].records.run.job_name).or_default() += 1;
            if !poll.held.contains(&attempt) && !news.is_full() {
                self.add_to_news(&mut news, run, item);
            }
            let must_stop = self.runs[run].is_stopping() || self.runs.instances.overdue.contains(&attempt);
            if must_stop && !poll.cancelled.contains(&attempt) {
                news.cancel.push(attempt);
            }
        }
        news.lost.extend(poll.held.iter().filter(|attempt| !self.runs.instances.holds(&poll.id, **attempt)));
        let free_places = Vec::from_iter(poll.jobs.iter().map(|(name, most)| {
            (name, most.saturating_sub(held_by_job.get(name.as_str()).copied().unwrap_or(0)))
        }));
        if !is_stopping && self.launch_hold().is_none() {
            for (name, free) in free_places {
                self.lease_to_instance(poll, name, free, &mut news);
            }
        }
        Some(news)
            .filter(|news| !(news.attempts.is_empty() && news.cancel.is_empty() && news.lost.is_empty()))
    }

    /// Gives the attempts that are no longer the instance's.
    pub fn hear_reports(
        &mut self,
        owner: &str,
        id: &str,
        results: Vec<(AttemptId, Result<ConsumerResult, Invalid>)>,
        progress: Vec<(AttemptId, Progress)>,
    ) -> Result<Vec<AttemptId>, Refusal> {
        self.instance_of(owner, id)?;
        let mut lost = Vec::new();
        for (attempt, progress) in progress {
            if self.runs.instances.holds(id, attempt) {
                let (run, item) = self.runs.live_attempts[&attempt];
                self.note_progress(run, item, Some(progress));
            } else {
                lost.push(attempt);
            }
        }
        for (attempt, result) in results {
            if !self.runs.instances.holds(id, attempt) || self.find_consumer_lease(attempt).is_err() {
                lost.push(attempt);
                continue;
            }
            let finished =
                result.map_err(Refusal::from).and_then(|result| self.finish_consumer_lease(attempt, result));
            if let Err(problem) = finished {
                let reason = ReasonCode::BadResult.because(format!("gave a bad result: {problem}"));
                let report = Report::ended(attempt, AttemptState::Failed, reason);
                self.end_consumer_lease(report, RetryOverride::ByPolicy);
            }
        }
        Ok(lost)
    }

    pub fn instance_left(&mut self, owner: &str, id: &str) -> Result<(), Refusal> {
        if self.instance_of(owner, id)?.is_some() {
            self.remove_instance(id, "left without a result", RetryOverride::AtNoCost);
        }
        Ok(())
    }

    pub(in crate::core) fn on_instance_silence(&mut self, number: u64) {
        let id = self.runs.instances.id_of(number).to_owned();
        let timeout = format_duration_ms(self.runs.instances.get(&id).map_or(0, |own| own.timeout_ms));
        self.remove_instance(&id, &format!("was silent for {timeout}"), RetryOverride::ByPolicy);
    }

    /// They could not poll while there was no leader.
    pub(in crate::core) fn await_known_instances(&mut self) {
        for (number, timeout_ms) in
            Vec::from_iter(self.runs.instances.all().map(|own| (own.number, own.timeout_ms)))
        {
            self.await_instance(number, timeout_ms);
        }
    }

    pub(super) fn wake_instances_of(&mut self, job_name: &str) {
        for id in self.runs.instances.serving(job_name) {
            self.tx.tell_consumers(ConsumerWakeup::Instance(id.clone()));
        }
    }

    /// Fails the shards of a broadcast that wait for an instance which has gone, or has given the job up.
    pub(super) fn fail_shards_without_instance(&mut self, id: RunId) {
        let run = &self.runs[id];
        let instance = |item: &u32| run.records.run.agents[*item as usize].clone();
        let all = run.ready.iter().map(|item| (*item, instance(item)));
        let has_job = |id: &str| {
            self.runs.instances.get(id).is_some_and(|own| own.jobs.contains(&run.records.run.job_name))
        };
        for (item, instance) in Vec::from_iter(all.filter(|(_, id)| !has_job(id))) {
            let why = format!("could not start: instance '{instance}' has gone, or no longer runs the job");
            self.fail_unstarted_shard(id, item, ReasonCode::LeaseExpired.because(why));
        }
    }

    fn instance_of(&self, owner: &str, id: &str) -> Result<Option<&InstanceRecord>, Refusal> {
        match self.runs.instances.get(id) {
            Some(record) if record.owner != owner => {
                Err(Refusal::Conflict(format!("instance '{id}' belongs to another account or token")))
            }
            known => Ok(known),
        }
    }

    fn job_to_serve(&self, poll: &InstancePoll, name: &str) -> Result<&Job, Refusal> {
        let job = self.catalog.find(name)?;
        if !poll.sees(&job.spec().group) {
            let groups = poll.groups.join(", ");
            return Err(Refusal::Conflict(format!("job '{name}' is outside the token's groups: {groups}")));
        }
        self.check_leasable(name).map(|()| job)
    }

    fn await_instance(&mut self, number: u64, timeout_ms: u64) {
        self.tx.set_deadline(Deadline::InstanceSilence(number), self.tx.monotonic_ms() + timeout_ms);
    }

    /// `if_unseen` is for the attempts that no poll has listed.
    fn remove_instance(&mut self, id: &str, why: &str, if_unseen: RetryOverride) {
        let Some(record) = self.runs.instances.remove(&mut self.tx, id) else { return };
        self.tx.cancel_deadline(Deadline::InstanceSilence(record.number));
        self.tx.tell_consumers(ConsumerWakeup::Instance(record.id));
        for (attempt, is_seen) in Vec::from_iter(self.runs.instances.attempts_of(id)) {
            let reason = ReasonCode::LeaseExpired.because(format!("was lost: instance '{id}' {why}"));
            let retry = if is_seen { RetryOverride::ByPolicy } else { if_unseen };
            self.end_consumer_lease(Report::ended(attempt, AttemptState::Lost, reason), retry);
        }
        self.deal_again(record.jobs.into_iter().collect());
    }

    fn deal_again(&mut self, jobs: BTreeSet<String>) {
        for name in jobs {
            self.wake_instances_of(&name);
            if self.catalog.find(&name).is_ok_and(|job| job.spec().broadcast) {
                self.retry_runs_named(&name);
            }
        }
    }

    fn lease_to_instance(
        &mut self,
        poll: &InstancePoll,
        job_name: &str,
        mut free: usize,
        news: &mut InstanceNews,
    ) {
        let is_served = self.runs.instances.serving(job_name).contains(&poll.id);
        while is_served
            && free > 0
            && !news.is_full()
            && let Some(id) = self.next_run_for_instance(poll, job_name)
        {
            self.withdraw_request(id);
            self.start_run(id);
            let run = &self.runs[id];
            let below_limit = run.started_with().max_concurrent_shards().saturating_sub(run.running_shards);
            let own = run.ready.iter().copied().filter(|item| self.is_for_instance(&poll.id, run, *item));
            for item in Vec::from_iter(own.take(free.min(below_limit))) {
                if news.is_full() {
                    break;
                }
                self.begin_instance_attempt(&poll.id, id, item);
                self.add_to_news(news, id, item);
                free -= 1;
            }
            self.request_capacity(id);
            self.finish_run_if_done(id);
        }
    }

    /// The one that has been due longest, of those that have a shard for the instance.
    fn next_run_for_instance(&self, poll: &InstancePoll, job_name: &str) -> Option<RunId> {
        let job = self.job_to_serve(poll, job_name).ok().filter(|job| self.hold_on(job).is_none())?;
        let (runs, instances) = (self.runs.of(job.uid), &self.runs.instances);
        if runs.pull_queue.all().is_empty() {
            return None;
        }
        let has_a_shard = (0..job.spec().shard_count)
            .any(|item| instances.owner_of(&job.definition, item).is_none_or(|owner| *owner == poll.id));
        let has_work = |run: &&Run| match run.definition {
            None => has_a_shard,
            Some(_) => {
                poll.sees(&run.records.run.group)
                    && runs.pull_queue.all().contains(&run.order)
                    && run.needs_capacity()
                    && run.ready.iter().any(|item| self.is_for_instance(&poll.id, run, *item))
            }
        };
        let found = if self.runs.is_at_limit(job) {
            let started = runs.started.iter().take(RUNS_SEARCHED).map(|id| &self.runs[*id]);
            started.filter(|run| run.records.run.state() == RunState::Running).find(has_work)
        } else {
            runs.pull_queue.all().iter().take(RUNS_SEARCHED).map(|order| &self.runs[order.id]).find(has_work)
        };
        found.map(|run| run.records.id())
    }

    /// Of a run that has started. `None` if any instance may take it.
    pub(in crate::core) fn instance_of_shard<'a>(&'a self, run: &'a Run, item: u32) -> Option<&'a String> {
        let of_broadcast = run.records.run.agents.get(item as usize);
        of_broadcast.or_else(|| self.runs.instances.owner_of(run.started_with(), item))
    }

    fn is_for_instance(&self, id: &str, run: &Run, item: u32) -> bool {
        self.instance_of_shard(run, item).is_none_or(|owner| owner == id)
    }

    fn begin_instance_attempt(&mut self, id: &str, run: RunId, item: u32) {
        let attempt = AttemptRecord {
            agent: id.to_owned(),
            state: AttemptState::Running.into(),
            started_at: Some(self.tx.wall()),
            consumer_lease_ms: Some(ENDLESS_LEASE_MS),
            of_instance: true,
            ..Default::default()
        };
        let attempt = self.begin_attempt(run, item, attempt);
        self.renew_consumer_lease(attempt);
        self.runs.instances.note_attempt(id, attempt, false);
    }

    fn add_to_news(&self, news: &mut InstanceNews, id: RunId, item: u32) {
        let run = &self.runs[id];
        let mut launch = self.describe_command(self.source_of(run, item));
        launch.assignment.get_or_insert_default().parameter = run.parameter(run.started_with()).to_owned();
        launch.state = run.records.state_of(item).map(str::to_owned);
        self.add_assignment(&mut launch, id, item);
        news.bytes += prost::Message::encoded_len(&launch);
        news.attempts.push(InstanceAttempt { launch, inputs: self.inputs_of(run, item) });
    }
}
