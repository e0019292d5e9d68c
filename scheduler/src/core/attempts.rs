//! Attempts: launching them, taking in their results, and deciding what follows a failure.

use anyhow::Context;
use belfry_common::id::{AttemptId, RunId};
use belfry_common::job::{DEFAULT_RETRY, Definition};
use belfry_common::proto::{
    AttemptRecord, AttemptState, Demand, LogRecord, ReasonCode, Report, RetrySpec, RunState, ShardRecord,
    leader_message::Kind,
};

use super::fleet::AgentId;
use super::loans::Place;
use super::{Core, Deadline, Effect, Key};

/// Lost attempts that `failover` repeats without counting them against `retry`.
const EXCUSED_LOSSES: u32 = 10;
const SERVICE_ATTEMPTS_KEPT: usize = 20;
const SERVICE_BACKOFF: RetrySpec = RetrySpec { max_delay_ms: 60_000, ..DEFAULT_RETRY };
/// A service that lived this long was healthy, so its backoff starts afresh.
const SERVICE_HEALTHY_MS: i64 = 60_000;

impl Core {
    /// Starts a ready shard's next attempt in room that the caller has already taken.
    pub(super) fn launch_attempt(&mut self, run_id: RunId, item: u32, place: Place, demand: Demand) {
        let Place { agent, loan } = place;
        let id = AttemptId(self.next_in_sequence());
        let run = self.runs.get_mut(&run_id).expect("the run is unfinished");
        run.ready.remove(&item);
        run.running_shards += 1;
        let forgets_oldest = run.is_service();
        let exclusive = run.definition.as_ref().is_some_and(|definition| definition.spec().exclusive);
        let shard = &mut run.entry.shards[item as usize];
        shard.set_state(RunState::Running);
        shard.retry_at = None;
        shard.attempts.push(AttemptRecord {
            id: id.0,
            number: shard.attempts.last().map_or(1, |last| last.number + 1),
            agent: self.fleet[agent].name.clone(),
            incarnation: self.fleet[agent].incarnation,
            demand: Some(demand),
            loan,
            lease_ms: exclusive.then_some(self.config.exclusive_lease_ms),
            ..Default::default()
        });
        if forgets_oldest && shard.attempts.len() > SERVICE_ATTEMPTS_KEPT {
            shard.attempts.remove(0);
        }
        self.changed.insert(Key::Shard(run_id, item));
        self.live_attempts.insert(id, (run_id, item));
        self.fleet[agent].attempts.insert(id);
        self.send_launch(agent, run_id, item);
    }

    pub(super) fn send_launch(&mut self, agent: AgentId, run: RunId, item: u32) {
        if let Some(link) = self.fleet[agent].link() {
            self.send(link, Kind::Launch(self.describe_launch(run, item)));
        }
    }

    /// An agent that is away is told when it reconnects.
    pub(super) fn kill_attempt(&mut self, run: RunId, item: u32) {
        let attempt = self.last_attempt(run, item);
        if let Some(link) = self.fleet.link_of(&attempt.agent) {
            self.send(link, Kind::Kill(attempt.id));
        }
    }

    pub(super) fn last_attempt(&self, run: RunId, item: u32) -> &AttemptRecord {
        self.runs[&run].entry.shards[item as usize].attempts.last().expect("the shard has had an attempt")
    }

    /// Takes in the state of a live attempt.
    pub(super) fn update_attempt(&mut self, agent: AgentId, report: Report) {
        let (run, item) = self.live_attempts[&AttemptId(report.attempt_id)];
        if report.state().is_final() {
            self.end_attempt(agent, report);
        } else if report.state() == AttemptState::Running
            && self.last_attempt(run, item).state() != report.state()
        {
            let attempt = self.edit_shard(run, item).attempts.last_mut().expect("it is live");
            attempt.set_state(AttemptState::Running);
            attempt.started_at = report.started_at;
        }
    }

    pub(super) fn end_retry_delay(&mut self, run: RunId, item: u32) {
        self.run_mut(run).ready.insert(item);
        self.seek_room(run);
    }

    /// Charges a loaded run's live attempts to their agents, and resumes its retry delays.
    pub(super) fn restore_attempts(&mut self, id: RunId) -> anyhow::Result<()> {
        let run = &self.runs[&id];
        let Some(definition) = &run.definition else { return Ok(()) };
        let in_slots = self.holds_slots(run.entry.job());
        for shard in &run.entry.shards {
            if shard.state() == RunState::Running {
                let attempt = shard.attempts.last().context("a running shard has no attempt")?;
                let agent = self.fleet.find_or_add(&attempt.agent);
                self.fleet[agent].attempts.insert(AttemptId(attempt.id));
                self.live_attempts.insert(AttemptId(attempt.id), (id, shard.item));
                if !in_slots {
                    self.fleet.take(agent, attempt.demand.as_ref().context("a live attempt has no size")?);
                }
            } else if let Some(retry_at) = shard.retry_at {
                // The wall clock may have gone back since, so never wait longer than the whole delay.
                let whole = backoff(definition).delay_after(shard.failures.max(shard.losses));
                let left = ((retry_at - self.now.wall()).max(0) as u64).min(whole);
                self.deadlines.set(Deadline::Retry(id, shard.item), self.now.monotonic_ms + left);
            }
        }
        Ok(())
    }

    fn edit_shard(&mut self, run: RunId, item: u32) -> &mut ShardRecord {
        self.changed.insert(Key::Shard(run, item));
        &mut self.run_mut(run).entry.shards[item as usize]
    }

    fn end_attempt(&mut self, agent: AgentId, mut report: Report) {
        let id = AttemptId(report.attempt_id);
        let (run_id, item) = self.live_attempts.remove(&id).expect("it is live");
        self.fleet[agent].attempts.remove(&id);
        let moved = self.fleet[agent].moving.remove(&id)
            || self.runs[&run_id].is_service() && self.fleet[agent].is_drained();
        self.run_mut(run_id).running_shards -= 1;
        let run = &self.runs[&run_id];
        let (job, name) = (run.entry.job(), &self.fleet[agent].name);
        // Neither a move nor an agent that shut down before the process started is the shard's fault.
        let mut blameless = false;
        if report.state() == AttemptState::Killed {
            blameless = moved || report.started_at.is_none();
            report.reason = Some(match &run.entry.run.reason {
                Some(stop) => stop.code().because(format!("was stopped: {}", stop.message)),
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
        let now = self.now.wall();
        let shard = self.edit_shard(run_id, item);
        let oldest_number = shard.attempts[0].number;
        let attempt = shard.attempts.last_mut().expect("it is live");
        attempt.state = report.state;
        attempt.exit_code = report.exit_code;
        attempt.reason = report.reason;
        attempt.started_at = report.started_at.or(attempt.started_at);
        attempt.ended_at = report.ended_at.or(Some(now));
        let (number, demand, loan) =
            (attempt.number, attempt.demand.take().unwrap_or_default(), attempt.loan.take());
        if let Some(tail) = report.tail.filter(|tail| !tail.data.is_empty()) {
            let tail = Some(tail);
            self.keep_log(LogRecord {
                attempt_id: id.0,
                run_id: run_id.0,
                item,
                number,
                tail,
                oldest_number,
            });
            self.changed.insert(Key::Log(id));
        }
        self.follow_up(run_id, item, blameless);
        if self.holds_slots(job) {
            self.vacate_if_misplaced(job, item);
        } else {
            self.give_room_back(Place { agent, loan }, &demand);
        }
        // It may have been waiting under `maxConcurrentShards`.
        if self.runs[&run_id].has_shard_limit() {
            self.seek_room(run_id);
        }
        self.finish_run_if_done(run_id);
    }

    /// Finishes the shard, or sets the time of its next attempt.
    fn follow_up(&mut self, run_id: RunId, item: u32, blameless: bool) {
        let run = self.run_mut(run_id);
        let stopping = run.is_stopping();
        let definition = run.definition.clone().expect("the run has started");
        let shard = &mut run.entry.shards[item as usize];
        let succeeded =
            shard.attempts.last().is_some_and(|attempt| attempt.state() == AttemptState::Succeeded);
        if succeeded && !definition.is_service() {
            return self.finish_shard(run_id, item, RunState::Succeeded);
        }
        if stopping {
            return self.finish_shard(run_id, item, RunState::Cancelled);
        }
        let delay = if blameless { Some(0) } else { count_failure(shard, &definition) };
        let Some(delay) = delay else {
            let cause =
                self.last_attempt(run_id, item).reason.as_ref().map_or("failed", |reason| &reason.message);
            let warning = format!("job '{}', run {run_id}: shard {item} {cause}", definition.spec().name);
            self.effects.push(Effect::Warn(warning));
            return self.finish_shard(run_id, item, RunState::Failed);
        };
        // Rounded up, so that the next attempt never starts early.
        let (retry_at, due) = (self.now.wall() + delay as i64 + 1, self.now.monotonic_ms + delay + 1);
        let shard = self.edit_shard(run_id, item);
        shard.set_state(RunState::Pending);
        shard.retry_at = Some(retry_at);
        self.deadlines.set(Deadline::Retry(run_id, item), due);
    }
}

fn backoff(definition: &Definition) -> RetrySpec {
    if definition.is_service() {
        definition.spec().retry.unwrap_or(SERVICE_BACKOFF)
    } else {
        definition.retry()
    }
}

/// Counts the shard's last attempt, and gives the delay before the next one if there is to be one.
fn count_failure(shard: &mut ShardRecord, definition: &Definition) -> Option<u64> {
    let attempt = shard.attempts.last()?;
    let policy = backoff(definition);
    let lost = attempt.state() == AttemptState::Lost;
    if definition.is_service() {
        let lived = attempt.started_at.zip(attempt.ended_at).map_or(0, |(start, end)| end - start);
        shard.failures =
            if lost || lived >= SERVICE_HEALTHY_MS { 1 } else { shard.failures.saturating_add(1) };
        return Some(policy.delay_after(shard.failures));
    }
    if lost && definition.spec().failover && shard.losses < EXCUSED_LOSSES {
        shard.losses += 1;
        return Some(policy.delay_after(shard.losses));
    }
    shard.failures += 1;
    (shard.failures < policy.max_attempts).then(|| policy.delay_after(shard.failures))
}
