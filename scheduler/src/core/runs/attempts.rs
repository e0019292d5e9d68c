//! Attempts: launching them, taking in their results, and deciding what follows a failure.

use anyhow::Context;
use belfry_common::id::{AttemptId, RunId};
use belfry_common::image::is_image_digest;
use belfry_common::job::Definition;
use belfry_common::proto::{
    AttemptRecord, AttemptState, Demand, LogRecord, Progress, ReasonCode, Report, RunImage, RunState,
    ShardRecord, Usage, leader_message::Kind,
};
use belfry_common::retry::DEFAULT_MAX_ATTEMPTS;
use belfry_common::time::UnixMillis;
use prost::Message;

use super::tasks;
use crate::core::placement::Binding;
use crate::core::placement::fleet::{AgentId, LiveAttempt};
use crate::core::{ConsumerWakeup, Core, Deadline, LinkId, RunWithShards};

/// Lost attempts that `failover` repeats without counting them against `retry`.
const EXCUSED_LOSSES: u32 = 10;
const SERVICE_ATTEMPTS_KEPT: usize = 20;
const TASK_ATTEMPTS_KEPT: usize = 100;
/// With a state and an output beside them, they must fit in one node of ZooKeeper.
const ATTEMPT_BYTES_KEPT: usize = 128 << 10;
/// A service that lived this long was healthy, so its backoff starts afresh.
const SERVICE_HEALTHY_MS: i64 = 60_000;

/// What is asked for if an attempt has failed, beside the job's policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RetryOverride {
    #[default]
    ByPolicy,
    /// It was not the shard's fault, so it does not count.
    AtNoCost,
    After(u64),
    At(UnixMillis),
    Never,
}

impl Core {
    /// Starts a ready shard's next attempt with capacity that the caller has already taken.
    pub(in crate::core) fn launch_attempt(
        &mut self,
        run_id: RunId,
        item: u32,
        binding: Binding,
        demand: Demand,
    ) {
        let Binding { agent, allocation } = binding;
        let run = &self.runs[run_id];
        let (version, is_service) = (self.version_to_start(run, item), run.is_service());
        let of_version = self.rollouts.version(run.records.job(), version);
        let exclusive =
            run.started_with().spec().exclusive || of_version.is_some_and(|own| own.spec().exclusive);
        let attempt = AttemptRecord {
            agent: self.placement.fleet()[agent].name.clone(),
            incarnation: self.placement.fleet()[agent].incarnation,
            demand: Some(demand),
            allocation,
            lease_ms: exclusive.then_some(self.config.exclusive_lease_ms),
            version,
            ..Default::default()
        };
        let id = self.begin_attempt(run_id, item, attempt);
        if is_service {
            self.edit_shard(run_id, item).version = version;
        }
        let live = self.describe_live_attempt(id, 0);
        self.placement.fleet_mut().add_attempt(agent, id, live);
        self.send_launch(agent, run_id, item);
    }

    /// What placement needs to know of an attempt that began this long ago.
    pub(super) fn describe_live_attempt(&self, attempt: AttemptId, elapsed_ms: i64) -> LiveAttempt {
        let (id, item) = self.runs.live_attempts[&attempt];
        let (run, attempt) = (&self.runs[id], self.attempt_record(attempt));
        let (job, spec) = (run.records.job(), run.started_with().spec());
        LiveAttempt {
            run: id,
            job,
            item,
            demand: attempt.demand.clone().unwrap_or_default(),
            started_ms: self.tx.monotonic_ms() as i64 - elapsed_ms,
            estimate_ms: self.estimates.longest_ms(job, spec, run.records.run.submitted_by.as_deref()),
            timeout_ms: spec.timeout_ms,
            preemptible_at: (spec.preemptible && !attempt.is_detached).then_some(spec.priority),
            is_stopping: run.is_stopping() || attempt.preemption.is_some(),
        }
    }

    pub(in crate::core) fn begin_attempt(
        &mut self,
        run_id: RunId,
        item: u32,
        attempt: AttemptRecord,
    ) -> AttemptId {
        let (id, now) = (AttemptId(self.tx.next_id()), self.tx.wall());
        let run = self.runs.get_mut(run_id);
        run.ready.remove(&item);
        run.running_shards += 1;
        let is_service = run.is_service();
        let shard = self.edit_shard(run_id, item);
        shard.set_state(RunState::Running);
        // Most shards have one, and a vector would allocate for four.
        shard.attempts.reserve_exact(1);
        let last = shard.attempts.last();
        shard.waiting_ms += last.and_then(|last| last.ended_at).map_or(0, |end| (now - end).max(0) as u64);
        shard.attempts.push(AttemptRecord {
            id: id.0,
            number: last.map_or(1, |last| last.number + 1),
            ..attempt
        });
        forget_old_attempts(shard, is_service);
        self.runs.live_attempts.insert(id, (run_id, item));
        self.monitoring.count_attempt_begun(self.runs[run_id].records.job());
        id
    }

    pub(in crate::core) fn send_launch(&mut self, agent: AgentId, run: RunId, item: u32) {
        if let Some(link) = self.placement.fleet()[agent].link() {
            self.tx.send(link, Kind::Launch(self.describe_launch(run, item).into()));
        }
    }

    pub(in crate::core) fn kill_attempt(&mut self, run: RunId, item: u32) {
        self.kill(AttemptId(self.last_attempt(run, item).id));
    }

    /// An agent that is away is told when it reconnects, and a consumer when it extends its lease.
    pub(in crate::core) fn kill(&mut self, id: AttemptId) {
        let attempt = self.attempt_record(id);
        let (id, agent) = (attempt.id, self.placement.fleet().find(&attempt.agent));
        if attempt.of_instance {
            self.tx.tell_consumers(ConsumerWakeup::Instance(attempt.agent.clone()));
        } else if let Some(link) = self.link_to(attempt) {
            self.tx.send(link, Kind::Kill(id));
        }
        if let Some(agent) = agent {
            self.placement.fleet_mut().note_stopping(agent, AttemptId(id));
        }
    }

    pub(in crate::core) fn link_to(&self, attempt: &AttemptRecord) -> Option<LinkId> {
        self.placement.fleet().link_of(&attempt.agent).filter(|_| attempt.consumer_lease_ms.is_none())
    }

    pub(in crate::core) fn last_attempt(&self, run: RunId, item: u32) -> &AttemptRecord {
        self.runs[run].records.shards[item as usize].attempts.last().expect("the shard has had an attempt")
    }

    /// Of a live attempt. It is its shard's last, unless it has been detached.
    pub(in crate::core) fn attempt_record(&self, id: AttemptId) -> &AttemptRecord {
        let (run, item) = self.runs.live_attempts[&id];
        let attempts = &self.runs[run].records.shards[item as usize].attempts;
        attempts.iter().rfind(|attempt| attempt.id == id.0).expect("a live attempt is kept")
    }

    pub(in crate::core) fn edit_attempt(&mut self, id: AttemptId) -> &mut AttemptRecord {
        let (run, item) = self.runs.live_attempts[&id];
        self.runs[run].records.write_shard(&mut self.tx, item);
        self.edit_attempt_lazily(id)
    }

    fn edit_attempt_lazily(&mut self, id: AttemptId) -> &mut AttemptRecord {
        let (run, item) = self.runs.live_attempts[&id];
        let attempts = &mut self.runs.get_mut(run).records.edit_shard_lazily(item).attempts;
        attempts.iter_mut().rfind(|attempt| attempt.id == id.0).expect("a live attempt is kept")
    }

    /// Whether its agent has been told to stop it, or will be when it reconnects.
    pub(in crate::core) fn is_being_stopped(&self, id: AttemptId) -> bool {
        let (attempt, fleet) = (self.attempt_record(id), self.placement.fleet());
        fleet.find(&attempt.agent).is_some_and(|agent| fleet[agent].attempts[&id].is_stopping)
    }

    /// Takes in the state of a live attempt.
    pub(in crate::core) fn update_attempt(&mut self, agent: AgentId, report: Report) {
        let id = AttemptId(report.attempt_id);
        let (run, item) = self.runs.live_attempts[&id];
        if let Some(digest) = report.image_digest.as_ref().filter(|digest| is_image_digest(digest)) {
            self.note_image(agent, run, digest, &report);
        }
        if report.state().is_final() && self.attempt_record(id).is_detached {
            return self.end_detached(agent, report);
        } else if report.state().is_final() {
            return self.end_attempt(agent, report);
        }
        let is_running = report.state() == AttemptState::Running;
        let attempt = self.edit_attempt_lazily(id);
        let (has_started, was_serving) =
            (is_running && attempt.state() != report.state(), attempt.is_serving());
        if has_started {
            attempt.set_state(AttemptState::Running);
            attempt.started_at = report.started_at;
            attempt.host = report.host;
        }
        attempt.listening = report.listening.map(|own| own.bounded().into()).or(attempt.listening.take());
        attempt.progress = report.progress.or(attempt.progress.take());
        attempt.usage = report.usage.map(Usage::bounded).or(attempt.usage);
        // A start is stored a moment later, if the attempt has not ended by then. Until that, its agent would tell the
        // next leader. Endpoints and rollouts cannot wait for agents to reconnect, so what they go by is stored at once.
        let is_followed = attempt.listening.is_some() || attempt.version != 0;
        if has_started || was_serving != attempt.is_serving() {
            self.tx.announce();
            self.note_replica_change(run);
            if is_followed {
                self.edit_attempt(id);
            }
        }
        if has_started {
            self.trace_shard(run, item);
        }
    }

    /// The first digest is the version's, or else the run's. An attempt that has yet to start is told which that is, once it is stored.
    fn note_image(&mut self, agent: AgentId, run: RunId, digest: &str, report: &Report) {
        let version = self.attempt_record(AttemptId(report.attempt_id)).version;
        let of_version = self.agree_on_image(self.runs[run].records.job(), version, digest);
        if version == 0 && self.runs[run].records.run.image_digest.is_none() {
            self.edit_record(run).image_digest = Some(digest.to_owned());
        }
        let of_run = self.runs[run].records.run.image_digest.clone().filter(|_| version == 0);
        if report.state() == AttemptState::Starting
            && let Some(link) = self.placement.fleet()[agent].link()
        {
            let digest = of_version.or(of_run).unwrap_or_else(|| digest.to_owned());
            self.tx.send(link, Kind::RunImage(RunImage { attempt_id: report.attempt_id, digest }));
        }
    }

    /// Not worth a commit: it is stored with the shard's next change.
    pub(in crate::core) fn note_progress(&mut self, run: RunId, item: u32, progress: Option<Progress>) {
        let attempt =
            self.runs.get_mut(run).records.edit_shard_lazily(item).attempts.last_mut().expect("it is live");
        attempt.progress = progress.or(attempt.progress.take());
    }

    /// Charges a loaded run's live attempts to their agents, and resumes its waits.
    pub(in crate::core) fn restore_attempts(&mut self, id: RunId) -> anyhow::Result<()> {
        let Some(definition) = self.runs[id].definition.clone() else { return Ok(()) };
        let records = RunWithShards::clone(&self.runs[id].records);
        let (in_slots, now) = (self.holds_slots(records.job()), self.tx.now());
        if let Some(budget) = definition.retry().spec.deadline_ms {
            self.tx.set_deadline(
                Deadline::Budget(id),
                now.rest_of(budget, records.run.started_at() + budget as i64),
            );
        }
        let mut leases = Vec::new();
        for shard in &records.shards {
            for attempt in shard.detached_attempts() {
                self.runs.live_attempts.insert(AttemptId(attempt.id), (id, shard.item));
                self.monitoring.count_attempt_begun(records.job());
                self.restore_on_agent(attempt, false)?;
            }
            match (shard.state(), shard.retry_at, shard.wait_ms) {
                (RunState::Running, ..) => {
                    let attempt = shard.attempts.last().context("a running shard has no attempt")?;
                    self.runs.live_attempts.insert(AttemptId(attempt.id), (id, shard.item));
                    self.monitoring.count_attempt_begun(records.job());
                    if attempt.of_instance {
                        self.runs.instances.note_attempt(&attempt.agent, AttemptId(attempt.id), true);
                    }
                    if attempt.consumer_lease_ms.is_some() {
                        leases.push(AttemptId(attempt.id));
                        continue;
                    }
                    self.restore_on_agent(attempt, in_slots)?;
                }
                (_, Some(until), Some(whole)) => {
                    self.tx.set_deadline(Deadline::Wait(id, shard.item), now.rest_of(whole, until))
                }
                (_, Some(until), None) => self.runs.wake_times.set((id, shard.item), until),
                (_, None, _) => {}
            }
        }
        // Their consumers could not extend them while there was no leader.
        for lease in leases {
            self.renew_consumer_lease(lease);
        }
        Ok(())
    }

    fn restore_on_agent(&mut self, attempt: &AttemptRecord, is_in_slot: bool) -> anyhow::Result<()> {
        let (id, agent) =
            (AttemptId(attempt.id), self.placement.fleet_mut().find_or_add(&mut self.tx, &attempt.agent));
        // Its id is the time of its launch, in microseconds.
        let live = self.describe_live_attempt(id, (self.tx.wall() - attempt.id as i64 / 1000).max(0));
        self.placement.fleet_mut().add_attempt(agent, id, live);
        if !is_in_slot {
            self.placement
                .fleet_mut()
                .take(agent, attempt.demand.as_ref().context("a live attempt has no size")?);
        }
        Ok(())
    }

    fn end_attempt(&mut self, agent: AgentId, mut report: Report) {
        let id = AttemptId(report.attempt_id);
        let (run_id, item) = self.runs.live_attempts[&id];
        let was_moving = self.placement.fleet_mut().remove_attempt(agent, id);
        let moved =
            was_moving || self.runs[run_id].is_service() && self.placement.fleet()[agent].is_drained();
        let attempt = self.edit_attempt(id);
        let (preemption, leaving) = (attempt.preemption.take(), attempt.leaving.take());
        let gave_way = preemption.is_some();
        let run = &self.runs[run_id];
        let (job, name) = (run.records.job(), &self.placement.fleet()[agent].name);
        // A move, a preemption and an agent that shut down before the process started are not the shard's fault.
        let mut blameless = false;
        if report.state() == AttemptState::Killed {
            blameless = moved || gave_way || leaving.is_some() || report.started_at.is_none();
            report.reason = Some(match &run.records.run.reason {
                Some(stop) => stop.code().because(format!("was stopped: {}", stop.message)),
                None if let Some(why) = preemption => ReasonCode::Preempted.because(why),
                None if let Some(reason) = leaving => *reason,
                None if moved => {
                    ReasonCode::Drained.because(format!("was stopped: agent '{name}' is draining"))
                }
                None => {
                    report.set_state(AttemptState::Lost);
                    let own = report.reason.take().filter(|reason| reason.code() == ReasonCode::AgentLost);
                    own.unwrap_or_else(|| {
                        ReasonCode::AgentLost.because(format!("was lost: agent '{name}' shut down"))
                    })
                }
            });
        }
        let attempt = self.edit_shard(run_id, item).attempts.last_mut().expect("it is live");
        let (demand, allocation) = (attempt.demand.take().unwrap_or_default(), attempt.allocation.take());
        let is_handed_back = blameless && report.started_at.is_none() && self.was_only_queued(run_id);
        if is_handed_back {
            self.runs.live_attempts.remove(&id);
            self.count_attempt(run_id, AttemptState::Killed);
            self.unstart_run(run_id);
        } else {
            let retry_override = if blameless { RetryOverride::AtNoCost } else { RetryOverride::ByPolicy };
            self.conclude_attempt(report, retry_override, demand.memory_mb);
        }
        if self.holds_slots(job) && gave_way && self.placement.fleet()[agent].slots.contains(&(job, item)) {
            self.give_up_slot(job, item);
        } else if self.holds_slots(job) {
            self.reuse_slot(job, item);
        } else {
            self.placement.release(&mut self.tx, Binding { agent, allocation }, &demand);
        }
        if is_handed_back {
            return self.await_turn_again(run_id);
        }
        self.after_attempt(run_id);
        if self.catalog.get(job).is_some_and(|job| job.serves_in_turn() && !self.holds_slots(job.uid)) {
            self.retry_runs_of(job);
        }
    }

    /// Records the result, and finishes the shard, blocks it or sets the time of its next attempt.
    /// `memory_mb` is what the attempt had.
    pub(in crate::core) fn conclude_attempt(
        &mut self,
        mut report: Report,
        mut retry_override: RetryOverride,
        memory_mb: u64,
    ) {
        let id = AttemptId(report.attempt_id);
        let (run_id, item) = self.runs.live_attempts.remove(&id).expect("it is live");
        self.runs.resent_launches.remove(&id);
        let mut outcome = report.outcome.take().unwrap_or_default();
        if report.state() == AttemptState::Succeeded
            && let Err(reason) = self.check_wait(run_id, &outcome)
        {
            report.set_state(AttemptState::Failed);
            report.reason = Some(reason);
        }
        self.mask_secrets(run_id, &mut report, &mut outcome);
        self.fit_result(run_id, item, &mut report, &mut outcome);
        let (succeeded, now) = (report.state() == AttemptState::Succeeded, self.tx.wall());
        let ran_out_of_memory = report.state() == AttemptState::OutOfMemory;
        let was_check = report.reason.as_ref().is_some_and(|reason| reason.code() == ReasonCode::WaitFor);
        // A check that does not pass is no failure.
        self.count_attempt(run_id, if was_check { AttemptState::Succeeded } else { report.state() });
        self.trace_shard(run_id, item);
        self.runs.get_mut(run_id).running_shards -= 1;
        self.note_progress(run_id, item, report.progress);
        let shard = self.edit_shard(run_id, item);
        let oldest_number = shard.attempts[0].number;
        let attempt = shard.attempts.last_mut().expect("it is live");
        attempt.usage = report.usage.map(Usage::bounded).or(attempt.usage);
        attempt.state = report.state;
        attempt.exit_code = report.exit_code;
        attempt.reason = report.reason;
        attempt.message = outcome.message.take();
        attempt.error = outcome.error.take();
        attempt.started_at = report.started_at.or(attempt.started_at);
        attempt.host = report.host.or(attempt.host.take());
        attempt.ended_at = report.ended_at.or(Some(now));
        let number = attempt.number;
        shard.running_ms += lifetime(attempt).max(0) as u64;
        if succeeded && let Some(mut files) = report.files {
            files.entries.truncate(belfry_common::files::ENTRIES_LISTED);
            shard.files = Some(files);
        }
        // A state that counts on a wait must not be saved without it.
        if succeeded || !outcome.waits() {
            tasks::save_checkpoint(shard, &mut outcome);
        }
        if let Some(tail) = report.tail.filter(|tail| !tail.data.is_empty()) {
            self.keep_log(LogRecord {
                attempt_id: id.0,
                run_id: run_id.0,
                item,
                number,
                tail: Some(tail),
                oldest_number,
            });
        }
        if !was_check {
            self.learn_from(run_id, item, memory_mb);
        }
        if !was_check && self.last_attempt(run_id, item).version != 0 {
            self.add_to_totals(run_id, &self.last_attempt(run_id, item).clone());
        }
        self.note_replica_change(run_id);
        if ran_out_of_memory && let Some(larger_mb) = self.larger_memory_for(run_id, memory_mb) {
            let attempt = self.edit_shard(run_id, item).attempts.last_mut().expect("it has just ended");
            attempt.reason.get_or_insert_default().message +=
                &format!("; autoSize gives the next attempt {larger_mb} MB");
            retry_override = RetryOverride::AtNoCost;
        }
        let run = &self.runs[run_id];
        if succeeded && !outcome.waits() && !run.is_service() {
            self.finish_shard(run_id, item, RunState::Succeeded);
        } else if run.is_stopping() {
            self.finish_shard(run_id, item, RunState::Cancelled);
        } else if was_check {
            self.check_again_later(run_id, item);
        } else if succeeded && outcome.waits() {
            self.block_shard(run_id, item, *outcome);
        } else {
            self.retry_or_fail(run_id, item, retry_override);
        }
    }

    pub(in crate::core) fn after_attempt(&mut self, run_id: RunId) {
        // It may have been waiting under `maxConcurrentShards`, or have been woken at once.
        // The other shards of a broadcast are each in the queue already.
        let run = &self.runs[run_id];
        if run.has_shard_limit() || run.needs_capacity() && !run.is_broadcast() {
            self.request_capacity(run_id);
        }
        self.finish_run_if_done(run_id);
    }

    fn retry_or_fail(&mut self, run_id: RunId, item: u32, retry_override: RetryOverride) {
        let now = self.tx.wall();
        let run = &self.runs[run_id];
        let definition = run.definition.clone().expect("the run has started");
        let last_start =
            definition.retry().spec.deadline_ms.map(|budget| run.records.run.started_at() + budget as i64);
        let retry_override = if run.records.run.recorded { RetryOverride::Never } else { retry_override };
        let delay = count_failure(self.edit_shard(run_id, item), &definition, retry_override, now);
        match delay.filter(|delay| last_start.is_none_or(|last| now + (*delay as i64) < last)) {
            Some(delay) => {
                if definition.is_service() && retry_override != RetryOverride::AtNoCost {
                    self.alert_of_restart(run_id, item);
                }
                self.edit_shard(run_id, item).set_state(RunState::Pending);
                self.wait_for(run_id, item, delay);
            }
            None => {
                self.handle_failure(run_id, item);
                self.finish_shard(run_id, item, RunState::Failed);
            }
        }
    }
}

fn lifetime(attempt: &AttemptRecord) -> i64 {
    attempt.started_at.zip(attempt.ended_at).map_or(0, |(start, end)| end - start)
}

fn forget_old_attempts(shard: &mut ShardRecord, is_service: bool) {
    // The newest is always kept, so one alone need not be measured.
    if shard.attempts.len() == 1 {
        return;
    }
    let kept = match shard.revision {
        _ if is_service => SERVICE_ATTEMPTS_KEPT,
        0 => usize::MAX,
        _ => TASK_ATTEMPTS_KEPT,
    };
    let sizes = shard.attempts.iter().rev().take(kept).scan(0, |bytes, attempt| {
        *bytes += attempt.encoded_len();
        Some(*bytes)
    });
    let kept = sizes.take_while(|bytes| *bytes <= ATTEMPT_BYTES_KEPT).count().max(1);
    let mut excess = shard.attempts.len() - kept;
    shard.attempts.retain(|attempt| {
        let is_old = excess > 0;
        excess = excess.saturating_sub(1);
        !is_old || attempt.is_detached
    });
}

/// Counts the shard's last attempt, and gives the delay before the next one if there is to be one.
fn count_failure(
    shard: &mut ShardRecord,
    definition: &Definition,
    retry_override: RetryOverride,
    now: UnixMillis,
) -> Option<u64> {
    let (attempt, policy) = (shard.attempts.last()?, definition.retry());
    let asked = match retry_override {
        RetryOverride::AtNoCost => return Some(0),
        RetryOverride::Never => return None,
        RetryOverride::ByPolicy => None,
        RetryOverride::After(delay) => Some(delay),
        RetryOverride::At(time) => Some((time - now).max(0) as u64),
    };
    let lost = attempt.state() == AttemptState::Lost;
    if definition.is_service() {
        let is_healthy = lost || lifetime(attempt) >= SERVICE_HEALTHY_MS;
        shard.failures = if is_healthy { 1 } else { shard.failures.saturating_add(1) };
        return policy.delay_after(shard.failures, now, attempt.id);
    }
    if lost && definition.spec().failover && shard.losses < EXCUSED_LOSSES {
        shard.losses += 1;
        return policy.delay_after(shard.losses, now, attempt.id);
    }
    shard.failures += 1;
    let is_excepted = attempt.state() == AttemptState::Failed
        && attempt.exit_code.is_some_and(|code| policy.spec.except_exit_codes.contains(&code));
    // A consumer that names a time gets its retries even from a job that has no policy.
    let has_no_policy = asked.is_some() && definition.spec().retry.is_none();
    let limit = if has_no_policy { DEFAULT_MAX_ATTEMPTS } else { policy.spec.max_attempts };
    if is_excepted || shard.failures >= limit {
        return None;
    }
    asked.or_else(|| policy.delay_after(shard.failures, now, attempt.id))
}
