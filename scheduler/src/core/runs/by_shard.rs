//! Steps whose shards each wait for one upstream shard.
//!
//! Such a step gets its run when the first upstream shard succeeds. Which shards wait is not stored, but follows from
//! the upstream run, which is pinned.

use std::sync::Arc;

use belfry_common::id::RunId;
use belfry_common::proto::{Named, Reason, ReasonCode, RunRecord, RunState, ShardRecord};

use super::run::Run;
use crate::core::{Core, RunFilter, RunWithShards};

enum Verdict {
    Start,
    Wait,
    Fail(String),
}

impl Core {
    /// For a run that has just started.
    pub(in crate::core) fn await_upstream_shards(&mut self, id: RunId) {
        if self.runs[id].started_with().spec().is_by_shard() {
            let run = self.runs.get_mut(id);
            run.awaiting_upstream = std::mem::take(&mut run.ready);
            for item in run.awaiting_upstream.clone() {
                self.follow_verdict(id, item);
            }
        }
    }

    /// Once all runs are loaded.
    pub(in crate::core) fn restore_upstream_waits(&mut self) {
        let is_by_shard = |run: &&Run| run.definition.as_ref().is_some_and(|own| own.spec().is_by_shard());
        for id in Vec::from_iter(self.runs.all().filter(is_by_shard).map(|run| run.records.id())) {
            let run = &self.runs[id];
            let must_wait = |item: &u32| {
                run.records.shards[*item as usize].attempts.is_empty()
                    && !matches!(self.verdict(run, *item), Verdict::Start)
            };
            let waiting = run.ready.iter().copied().filter(must_wait).collect();
            let run = self.runs.get_mut(id);
            run.ready = &run.ready - &waiting;
            run.awaiting_upstream = waiting;
        }
    }

    /// After one shard of the upstream run has ended, or without an `item` the whole of it.
    pub(in crate::core) fn release_shards_after(&mut self, upstream: RunId, item: Option<u32>) {
        let Some(record) = self.run_with_shards(upstream).map(|records| &records.run) else { return };
        for id in self.steps_reading(&record.job_name, record.scheduled_at, upstream) {
            let Some(waiting) = self.runs.get(id).map(|run| &run.awaiting_upstream) else { continue };
            let items =
                Vec::from_iter(item.map_or(waiting.range(..), |item| waiting.range(item..=item)).copied());
            for item in &items {
                self.follow_verdict(id, *item);
            }
            if !items.is_empty() {
                self.request_capacity(id);
                self.finish_run_if_done(id);
            }
        }
    }

    /// The unfinished runs of later steps that have this run among their inputs.
    pub(in crate::core) fn steps_reading(&self, job: &str, time: i64, upstream: RunId) -> Vec<RunId> {
        let mut found = Vec::new();
        for step in self.triggers.workflows().dependents_of(job).map(|uid| self.catalog[uid].spec()) {
            if step.follows_by_shard(job) {
                found.extend(self.archive.index().unfinished(&RunFilter::of_job(&step.name).latest_at(time)));
            }
        }
        found.retain(|id| {
            self.runs.get(*id).is_some_and(|run| {
                !run.is_stopping() && run.records.run.lineage().inputs.contains(&upstream.0)
            })
        });
        found
    }

    /// Lets an unfinished step read the retry of its upstream run, and gives its shards that failed for that another chance.
    pub(in crate::core) fn follow_retry(&mut self, step: RunId, old: RunId, new: RunId) {
        self.archive.pin(new);
        for input in &mut self.edit_record(step).lineage.get_or_insert_default().inputs {
            if *input == old.0 {
                *input = new.0;
            }
        }
        self.unpin(old);
        let records = &self.runs[step].records;
        let (job, time) = (records.run.job_name.clone(), records.run.scheduled_at);
        let items = Vec::from_iter(
            records.shards.iter().filter(|shard| failed_for_upstream(shard)).map(|shard| shard.item),
        );
        for &item in &items {
            let shard = self.edit_shard(step, item);
            shard.reason = None;
            shard.set_state(RunState::Pending);
            let run = self.runs.get_mut(step);
            run.unfinished_shards += 1;
            run.awaiting_upstream.insert(item);
            self.follow_verdict(step, item);
        }
        if !items.is_empty() {
            for later in self.steps_reading(&job, time, step) {
                self.follow_retry(later, step, step);
            }
            self.request_capacity(step);
            self.finish_run_if_done(step);
        }
    }

    /// A retry that has not started has no shards yet, and those that it keeps are still the earlier run's.
    pub(super) fn upstream_shard<'a>(
        &'a self,
        upstream: &'a RunWithShards,
        item: u32,
    ) -> Option<&'a Arc<ShardRecord>> {
        let RunRecord { only_items, .. } = &upstream.run;
        let is_kept =
            upstream.shards.is_empty() && !only_items.is_empty() && only_items.binary_search(&item).is_err();
        if is_kept { self.resumed_by(&upstream.run)? } else { upstream }.shards.get(item as usize)
    }

    pub(in crate::core) fn upstream_shard_reason(&self, run: &Run) -> Option<Reason> {
        let (first, count) = (run.awaiting_upstream.first()?, run.awaiting_upstream.len());
        let jobs = run
            .started_with()
            .spec()
            .after
            .iter()
            .filter(|own| own.by_shard)
            .map(|own| format!("job '{}'", own.job));
        let others =
            if count > 1 { format!(", and {} more shards for theirs", count - 1) } else { String::new() };
        Some(ReasonCode::Upstream.because(format!(
            "shard {first} waits for shard {first} of {}{others}",
            Vec::from_iter(jobs).join(" and ")
        )))
    }

    fn follow_verdict(&mut self, id: RunId, item: u32) {
        match self.verdict(&self.runs[id], item) {
            Verdict::Wait => return,
            Verdict::Start => _ = self.runs.get_mut(id).ready.insert(item),
            Verdict::Fail(why) => {
                self.edit_shard(id, item).reason =
                    Some(ReasonCode::Upstream.because(format!("did not run, because {why}")));
                self.finish_shard(id, item, RunState::Failed);
            }
        }
        self.runs.get_mut(id).awaiting_upstream.remove(&item);
    }

    fn verdict(&self, run: &Run, item: u32) -> Verdict {
        let (record, mut verdict) = (&run.records.run, Verdict::Start);
        let inputs = record.lineage().inputs.iter().filter_map(|id| self.run_with_shards(RunId(*id)));
        for upstream in inputs.filter(|own| run.started_with().spec().follows_by_shard(&own.run.job_name)) {
            let RunRecord { job_name, shard_count, .. } = &upstream.run;
            if ![0, record.shard_count].contains(shard_count) {
                return Verdict::Fail(format!(
                    "job '{job_name}' has {shard_count} shards and this job {}, and byShard needs the same number",
                    record.shard_count
                ));
            }
            let state = self.upstream_shard(upstream, item).map(|shard| shard.state());
            match (state, upstream.run.state()) {
                // A retry shows the shards that it keeps as skipped.
                (Some(RunState::Succeeded | RunState::Skipped), _) => {}
                (Some(state), _) | (None, state) if state.is_final() => {
                    return Verdict::Fail(format!(
                        "shard {item} of job '{job_name}' ended as {}",
                        state.name()
                    ));
                }
                _ => verdict = Verdict::Wait,
            }
        }
        verdict
    }
}

pub(in crate::core) fn failed_for_upstream(shard: &ShardRecord) -> bool {
    shard.state() == RunState::Failed
        && shard.reason.as_ref().is_some_and(|reason| reason.code() == ReasonCode::Upstream)
}
