//! Stopping and finishing runs, and what one run's end means for others.

use belfry_common::id::{AttemptId, RunId};
use belfry_common::job::Definition;
use belfry_common::proto::{Reason, ReasonCode, RunRecord, RunState};
use belfry_common::time::format_duration_ms;

use crate::core::triggers::workflows::Arrival;
use crate::core::{Core, Deadline, RunFilter, RunWithShards, Tag};

/// Put off to the end of the tick, since the caller may be going through runs, and a tree may be deep.
#[derive(Clone)]
pub(in crate::core) enum FollowUp {
    StopChildren(RunId),
    ChildEnded(RunId, u32),
    Arrival(Arrival),
    /// A shard has ended, or without its number a whole run, that a later step's shards may wait for.
    UpstreamEnded(RunId, Option<u32>),
}

impl Core {
    /// Stops an unfinished run and its descendants. Returns false if there is none with this id.
    pub fn cancel(&mut self, id: RunId) -> bool {
        if !self.unpack_run(id) {
            return false;
        }
        let run = &self.runs[id];
        if run.is_service()
            && self.catalog.get(run.records.job()).is_some_and(|job| job.definition.is_service())
        {
            let job = run.records.job();
            self.catalog.stop_service(&mut self.tx, job);
            self.release_slots(job);
        }
        self.stop_run(id, ReasonCode::Cancelled.because("cancelled through the API"));
        true
    }

    pub(in crate::core) fn stop_runs(&mut self, ids: Vec<RunId>, reason: &Reason) {
        for id in ids {
            self.stop_run(id, reason.clone());
        }
    }

    /// The run ends once the last of its processes is gone. Does nothing if it has ended.
    pub(in crate::core) fn stop_run(&mut self, id: RunId, reason: Reason) {
        if !self.unpack_run(id) || self.runs[id].is_stopping() {
            return;
        }
        self.edit_record(id).reason = Some(reason);
        self.runs.get_mut(id).ready.clear();
        self.runs.get_mut(id).awaiting_upstream.clear();
        self.withdraw_request(id);
        self.stop_children_soon(id);
        self.note_replica_change(id);
        for item in 0..self.runs[id].records.run.shard_count {
            let detached = self.runs[id].records.shards[item as usize].detached_attempts();
            for attempt in Vec::from_iter(detached.map(|attempt| AttemptId(attempt.id))) {
                self.kill(attempt);
            }
            match self.runs[id].records.shards[item as usize].state() {
                RunState::Running => self.kill_attempt(id, item),
                // The run's own record says it, so the shard's, which may be large, is not written again.
                RunState::Pending | RunState::Blocked => self.end_shard(id, item, RunState::Cancelled),
                RunState::Succeeded | RunState::Failed | RunState::Cancelled | RunState::Skipped => {}
            }
        }
        self.finish_run_if_done(id);
    }

    pub(in crate::core) fn end_budget(&mut self, id: RunId) {
        let budget =
            self.runs[id].definition.as_ref().and_then(|definition| definition.retry().spec.deadline_ms);
        let why =
            format!("it reached its retry.deadline of {}", format_duration_ms(budget.unwrap_or_default()));
        if !self.runs[id].is_stopping() {
            self.handle_error(id, &why, None);
        }
        self.stop_run(id, ReasonCode::Deadline.because(why));
    }

    /// Turns a scheduled run that has not started into a skipped one.
    pub(in crate::core) fn skip_queued_run(&mut self, id: RunId, reason: Reason) {
        // Only a job's newest skipped run may count more times.
        self.edit_position(self.runs[id].records.job()).open_skip = None;
        self.finish_run(id, RunState::Skipped, Some(reason));
    }

    pub(in crate::core) fn finish_shard(&mut self, id: RunId, item: u32, state: RunState) {
        self.end_shard(id, item, state);
        if self.runs[id].records.shards[item as usize].is_stored() {
            self.runs[id].records.write_shard(&mut self.tx, item);
        }
    }

    fn end_shard(&mut self, id: RunId, item: u32, state: RunState) {
        self.clear_wait(id, item);
        let run = self.runs.get_mut(id);
        run.unfinished_shards -= 1;
        run.records.edit_shard_lazily(item).set_state(state);
        let is_first_success = state == RunState::Succeeded && !std::mem::replace(&mut run.has_success, true);
        if self.has_steps_by_shard(&self.runs[id].records.run.job_name) {
            self.runs.follow_up(FollowUp::UpstreamEnded(id, Some(item)));
            if is_first_success {
                self.announce_first_shard(id);
            }
        }
    }

    pub(in crate::core) fn finish_run_if_done(&mut self, id: RunId) {
        let run = &self.runs[id];
        if run.unfinished_shards > 0 {
            return self.update_blocked(id);
        }
        if run.detached_attempts > 0 {
            return;
        }
        let (state, reason) = match (&run.records.run.reason, failure_of(&run.records)) {
            (Some(stop), _) if matches!(stop.code(), ReasonCode::Deadline | ReasonCode::Rejected) => {
                (RunState::Failed, Some(stop.clone()))
            }
            (Some(stop), _) => (RunState::Cancelled, Some(stop.clone())),
            (None, Some(failure)) => (RunState::Failed, Some(failure)),
            (None, None) => (RunState::Succeeded, None),
        };
        self.finish_run(id, state, reason);
    }

    pub(in crate::core) fn run_follow_ups(&mut self) {
        while let Some(follow_up) = self.runs.follow_ups.pop_front() {
            match follow_up {
                FollowUp::StopChildren(parent) => self.stop_children(parent),
                FollowUp::ChildEnded(parent, item) => self.on_child_ended(parent, item),
                FollowUp::Arrival(arrival) => self.pass_downstream(&arrival),
                FollowUp::UpstreamEnded(run, item) => self.release_shards_after(run, item),
            }
        }
    }

    fn finish_run(&mut self, id: RunId, state: RunState, reason: Option<Reason>) {
        self.withdraw_request(id);
        self.stop_children_soon(id);
        self.tx.cancel_deadline(Deadline::RunEnd(id));
        self.tx.cancel_deadline(Deadline::Budget(id));
        let definition = self.definition_of(&self.runs[id]).cloned();
        let mut records = self.take_run(id).records.into_entry(&mut self.tx);
        records.run.set_state(state);
        records.run.reason = reason;
        records.run.ended_at = Some(self.tx.wall());
        if records.run.started_at.is_some() {
            self.release_definition(&mut records.run);
        }
        self.unpin_runs_of(&records);
        let lineage = records.run.lineage();
        if let Some(parent) = lineage.parent_run {
            self.runs.follow_up(FollowUp::ChildEnded(RunId(parent), lineage.parent_item));
        }
        if self.has_steps_by_shard(&records.run.job_name) {
            self.runs.follow_up(FollowUp::UpstreamEnded(id, None));
        }
        self.announce_end(&records);
        self.count_end(&records.run);
        self.alert_of_end(&records, definition.as_deref());
        if let Some(definition) = definition {
            self.apply_end_policies(&records.run, &definition);
        }
        let job = records.job();
        let deleted_name = (!self.catalog.contains(job)).then(|| records.run.job_name.clone());
        let had_started = records.run.started_at.is_some();
        self.add_finished_run(records);
        match deleted_name {
            Some(name) if had_started => self.retry_runs_named(&name),
            _ => self.reconcile_job(job),
        }
    }

    fn apply_end_policies(&mut self, run: &RunRecord, definition: &Definition) {
        let spec = definition.spec();
        if let Some(url) = spec.callback.as_ref().filter(|_| run.state() != RunState::Skipped) {
            self.call_back(url, RunId(run.id));
        }
        match run.state() {
            RunState::Succeeded if spec.close_alternatives => self.close_alternatives_of(run),
            RunState::Failed if !run.recorded && (spec.retry.is_some() || spec.failover || spec.pull) => {
                self.add_dead_letter(run);
            }
            _ => {}
        }
    }

    fn close_alternatives_of(&mut self, winner: &RunRecord) {
        let Some(correlation_id) = &winner.tags().correlation_id else { return };
        let correlated =
            RunFilter { tags: vec![Tag::new("correlationId", correlation_id)], ..RunFilter::default() };
        let is_idle_alternative = |id: &RunId| {
            self.runs.get(*id).is_none_or(|run| run.running_shards == 0)
                && self
                    .record_of(*id)
                    .is_some_and(|run| run.tags().tenant == winner.tags().tenant && run.group == winner.group)
        };
        let alternatives = self.archive.index().unfinished(&correlated).filter(is_idle_alternative).collect();
        let why = format!("run {} has succeeded with the same correlationId", RunId(winner.id));
        self.stop_runs(alternatives, &ReasonCode::Correlated.because(why));
    }
}

fn failure_of(records: &RunWithShards) -> Option<Reason> {
    let mut failed = records.shards.iter().filter(|shard| shard.state() == RunState::Failed);
    let first = failed.next()?;
    let cause = first.failure().cloned().unwrap_or_default();
    let others = match failed.count() {
        0 => String::new(),
        more => format!(", and {more} more failed"),
    };
    Some(cause.code().because(format!("shard {} {}{others}", first.item, cause.message)))
}
