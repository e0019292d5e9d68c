//! Durable tasks: shards that save a state, wait without a process, and spawn children.

use std::collections::BTreeMap;

use belfry_common::id::RunId;
use belfry_common::proto::{
    Child, Lineage, Named, Outcome, Reason, ReasonCode, RunRecord, RunState, RunTags, ShardRecord, Trigger,
};

use super::endings::FollowUp;
use crate::core::{Core, Deadline, Due, Refusal, RunFilter, Submission, Tag};

const MAX_DEPTH: u32 = 100;

impl Core {
    /// Ends whatever the run waits for: its time, a sleep, its children or a retry delay.
    pub fn wake(&mut self, id: RunId) -> Result<(), Refusal> {
        if self.triggers.delayed().get(id).is_some_and(|run| run.scheduled_at > self.tx.wall()) {
            return self.edit_run(id, |run| {
                run.due = Due::After(0);
                Ok(())
            });
        }
        let Some(run) = self.runs.get(id) else {
            let ended = || Refusal::Conflict(format!("run {id} has ended"));
            return self.triggers.delayed().get(id).map(drop).ok_or_else(ended);
        };
        for item in 0..run.records.run.shard_count {
            let shard = &self.runs[id].records.shards[item as usize];
            if shard.state() == RunState::Running {
                self.edit_shard(id, item).woken_early = true;
            } else if shard.state() == RunState::Blocked || shard.retry_at.is_some() {
                self.end_wait(id, item);
            }
        }
        Ok(())
    }

    /// Whether the sleep or the spawn that an attempt asks for can be granted in whole.
    pub(in crate::core) fn check_wait(&self, id: RunId, outcome: &Outcome) -> Result<(), Reason> {
        let run = &self.runs[id];
        if !outcome.waits() || run.is_stopping() {
            return Ok(());
        }
        let is_daemon = run
            .definition
            .iter()
            .chain(self.catalog.get(run.records.job()).map(|job| &job.definition))
            .any(|definition| definition.spec().daemon);
        if is_daemon || run.records.run.recorded {
            return Err(ReasonCode::BadResult
                .because("asked to sleep or spawn, which a DAEMON or a recorded run cannot"));
        }
        let children = outcome.spawn.as_ref().map_or(&[][..], |spawn| &spawn.items);
        self.check_children(&run.records.run, children).map_err(|refusal| {
            let code = if matches!(refusal, Refusal::QueueFull(_)) {
                ReasonCode::QueueFull
            } else {
                ReasonCode::BadResult
            };
            code.because(format!("could not spawn: {refusal}"))
        })
    }

    /// For an outcome that `check_wait` has passed. With both a time and children, the first to come wakes it.
    pub(in crate::core) fn block_shard(&mut self, id: RunId, item: u32, outcome: Outcome) {
        self.runs.get_mut(id).blocked_shards += 1;
        let shard = self.edit_shard(id, item);
        shard.set_state(RunState::Blocked);
        shard.failures = 0;
        shard.losses = 0;
        shard.awaits_children = outcome.spawn.is_some();
        let sleeps = outcome.wake_at.is_some() || outcome.sleep_ms.is_some();
        if std::mem::take(&mut shard.woken_early) && sleeps {
            self.wait_for(id, item, 0);
        } else if let Some(time) = outcome.wake_at {
            shard.retry_at = Some(time);
            self.runs.wake_times.set((id, item), time);
        } else if let Some(delay) = outcome.sleep_ms {
            self.wait_for(id, item, delay);
        }
        match outcome.spawn {
            Some(spawn) if !spawn.items.is_empty() => self.spawn_children(id, item, spawn.items),
            Some(_) => self.runs.follow_ups.push_back(FollowUp::ChildEnded(id, item)),
            None => {}
        }
    }

    pub(in crate::core) fn wait_for(&mut self, id: RunId, item: u32, delay_ms: u64) {
        // Rounded up, so that the next attempt never starts early.
        let (delay_ms, now) = (delay_ms + 1, self.tx.now());
        let shard = self.edit_shard(id, item);
        shard.retry_at = Some(now.wall() + delay_ms as i64);
        shard.wait_ms = Some(delay_ms);
        self.tx.set_deadline(Deadline::Wait(id, item), now.monotonic_ms + delay_ms);
    }

    pub(in crate::core) fn end_wait(&mut self, id: RunId, item: u32) {
        self.clear_wait(id, item);
        self.edit_shard(id, item).set_state(RunState::Pending);
        self.runs.get_mut(id).ready.insert(item);
        self.update_blocked(id);
        self.request_capacity(id);
    }

    pub(in crate::core) fn wake_next_due_shard(&mut self) -> Option<()> {
        let ((run, item), _) = self.runs.wake_times.pop_due(self.tx.wall())?;
        self.end_wait(run, item);
        Some(())
    }

    /// The caller must then give the shard another state.
    pub(in crate::core) fn clear_wait(&mut self, id: RunId, item: u32) {
        let run = self.runs.get_mut(id);
        let shard = run.records.edit_shard_lazily(item);
        run.blocked_shards -= usize::from(shard.state() == RunState::Blocked);
        let had_time = shard.retry_at.is_some();
        forget_wait(shard);
        if had_time {
            self.tx.cancel_deadline(Deadline::Wait(id, item));
            self.runs.wake_times.cancel((id, item));
        }
    }

    pub(in crate::core) fn on_child_ended(&mut self, parent: RunId, item: u32) {
        let shard = self.runs.get(parent).map(|run| &run.records.shards[item as usize]);
        if shard
            .is_some_and(|shard| shard.awaits_children && self.unfinished_children(shard).next().is_none())
        {
            self.end_wait(parent, item);
        }
    }

    /// The youngest first, as those usually end last.
    pub(in crate::core) fn unfinished_children(&self, shard: &ShardRecord) -> impl Iterator<Item = RunId> {
        shard.children.iter().rev().map(|id| RunId(*id)).filter(|id| self.runs.contains(*id))
    }

    /// No child outlives its parent.
    pub(in crate::core) fn stop_children_soon(&mut self, id: RunId) {
        if self.runs[id].records.shards.iter().any(|shard| !shard.children.is_empty()) {
            self.runs.follow_ups.push_back(FollowUp::StopChildren(id));
        }
    }

    pub(in crate::core) fn stop_children(&mut self, parent: RunId) {
        let named =
            RunFilter { tags: vec![Tag::new("parentId", &parent.to_string())], ..RunFilter::default() };
        let is_spawned = |id: &RunId| {
            self.runs.get(*id).is_some_and(|run| run.records.run.lineage().parent_run == Some(parent.0))
        };
        let children = self.archive.index().unfinished(&named).filter(is_spawned).collect();
        let state =
            self.run_with_shards(parent).map(|records| records.run.state()).filter(|state| state.is_final());
        let why = format!("its parent {parent} ended as {}", state.unwrap_or(RunState::Cancelled).name());
        self.stop_runs(children, &ReasonCode::Cancelled.because(why));
    }

    fn check_children(&self, parent: &RunRecord, children: &[Child]) -> Result<(), Refusal> {
        if !children.is_empty() && parent.lineage().depth >= MAX_DEPTH {
            return Err(Refusal::Conflict(format!("the tree is at its limit of {MAX_DEPTH} levels")));
        }
        let mut counts = BTreeMap::<_, usize>::new();
        for child in children.iter() {
            *counts.entry(&child.job).or_default() += 1;
        }
        for (name, count) in counts {
            let job = self.catalog.find(name)?;
            if !parent.group.is_empty() && job.spec().group != parent.group {
                return Err(Refusal::Conflict(format!("job '{name}' is not in group '{}'", parent.group)));
            }
            self.check_queue_limit(job, count)?;
            belfry_common::parameters::complete(
                &job.spec().parameters,
                parent.pipeline().parameters.clone(),
            )?;
        }
        self.check_unfinished_limit(children.len())
    }

    fn spawn_children(&mut self, parent: RunId, item: u32, children: Vec<Child>) {
        let record = &self.runs[parent].records.run;
        let tags = RunTags {
            parent_id: Some(parent.to_string()),
            tenant: record.tags().tenant.clone(),
            ..RunTags::default()
        };
        let depth = record.lineage().depth + 1;
        let pipeline = self.pipeline_of_child(record, self.runs[parent].started_with());
        let lineage = Lineage { parent_run: Some(parent.0), parent_item: item, depth, ..Lineage::default() };
        let spawn = |Child { job, parameter, state }| {
            let submission = Submission { parameter, state, tags: tags.clone(), ..Submission::default() };
            let record = self.submitted_record(self.catalog.names()[&job], Trigger::Parent, submission);
            self.archive.pin(RunId(record.id));
            self.create_run(RunRecord {
                lineage: Some(lineage.clone().into()),
                pipeline: pipeline.clone().stored(),
                ..record
            })
            .0
        };
        let ids = children.into_iter().map(spawn).collect();
        for earlier in std::mem::replace(&mut self.edit_shard(parent, item).children, ids) {
            self.unpin(RunId(earlier));
        }
    }
}

pub(in crate::core) fn forget_wait(shard: &mut ShardRecord) {
    shard.retry_at = None;
    shard.wait_ms = None;
    shard.awaits_children = false;
}

/// Keeps what the outcome has for the shard's next attempt and for other runs.
pub(in crate::core) fn save_checkpoint(shard: &mut ShardRecord, outcome: &mut Outcome) {
    shard.revision += u64::from(outcome.state.is_some() || outcome.waits());
    shard.output = outcome.output.take().or(shard.output.take());
    if let Some(state) = outcome.state.take() {
        shard.saved_state = Some(state);
        shard.state_version = outcome.state_version.or(shard.state_version);
    }
}
