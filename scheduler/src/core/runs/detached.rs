//! Attempts that live on beside their shard: a replica that serves until its replacement is healthy, or one whose
//! shard has been removed. Such an attempt has capacity of its own, and its end changes nothing for the shard.

use belfry_common::id::{AttemptId, RunId};
use belfry_common::proto::{AttemptState, LogRecord, Report, RunState};

use crate::core::Core;
use crate::core::placement::Binding;
use crate::core::placement::fleet::AgentId;

impl Core {
    /// For a service's shard that is running. The shard then waits for another slot.
    pub(in crate::core) fn detach(&mut self, id: RunId, item: u32) {
        let uid = self.runs[id].records.job();
        self.vacate_slot(uid, item);
        let shard = self.edit_shard(id, item);
        shard.set_state(RunState::Pending);
        let attempt = shard.attempts.last_mut().expect("it is live");
        attempt.is_detached = true;
        let (attempt, agent) = (AttemptId(attempt.id), attempt.agent.clone());
        let run = self.runs.get_mut(id);
        run.running_shards -= 1;
        run.detached_attempts += 1;
        run.ready.insert(item);
        // It can no longer be preempted.
        if let Some(agent) = self.placement.fleet().find(&agent) {
            let was_stopping = self.is_being_stopped(attempt);
            self.placement.fleet_mut().remove_attempt(agent, attempt);
            let mut live = self.describe_live_attempt(attempt, 0);
            live.is_stopping |= was_stopping;
            self.placement.fleet_mut().add_attempt(agent, attempt, live);
        }
        self.request_capacity(id);
    }

    pub(super) fn end_detached(&mut self, agent: AgentId, report: Report) {
        let id = AttemptId(report.attempt_id);
        let ((run, item), now) = (self.runs.live_attempts[&id], self.tx.wall());
        let of_run = self.runs[run].records.run.reason.as_ref();
        let of_run = of_run.map(|stop| stop.code().because(format!("was stopped: {}", stop.message)));
        let is_asked_for = report.state() == AttemptState::Killed;
        let attempt = self.edit_attempt(id);
        let asked = attempt.leaving.take().map(|reason| *reason).or(of_run).filter(|_| is_asked_for);
        attempt.is_detached = false;
        attempt.state = report.state;
        attempt.exit_code = report.exit_code;
        attempt.reason = asked.or(report.reason);
        attempt.usage = report.usage.map(|usage| usage.bounded()).or(attempt.usage);
        attempt.ended_at = report.ended_at.or(Some(now));
        attempt.preemption = None;
        let (demand, allocation) = (attempt.demand.take().unwrap_or_default(), attempt.allocation.take());
        let attempt = attempt.clone();

        self.runs.live_attempts.remove(&id);
        self.runs.get_mut(run).detached_attempts -= 1;
        self.placement.fleet_mut().remove_attempt(agent, id);
        self.placement.release(&mut self.tx, Binding { agent, allocation }, &demand);
        if let Some(tail) = report.tail.filter(|tail| !tail.data.is_empty()) {
            let oldest_number = self.runs[run].records.shards[item as usize].attempts[0].number;
            let (number, tail) = (attempt.number, Some(tail));
            self.keep_log(LogRecord { attempt_id: id.0, run_id: run.0, item, number, tail, oldest_number });
        }
        self.count_attempt(run, attempt.state());
        self.add_to_totals(run, &attempt);
        self.note_replica_change(run);
        self.finish_run_if_done(run);
    }
}
