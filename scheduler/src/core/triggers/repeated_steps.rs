//! What a retry or a restart means in a workflow: which upstream runs it reads, and which later steps follow it.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{Condition, JoinRecord, Named, Pipeline, RunRecord, RunState, Upstream};
use belfry_common::time::UnixMillis;

use super::repeats::{Repeat, RepeatKind};
use crate::core::runs::by_shard::failed_for_upstream;
use crate::core::runs::run::Run;
use crate::core::{Core, Refusal, RunFilter, RunPosition, RunWithShards};

impl Core {
    /// The newest run of its time of each upstream job, and what the repeat gets from those.
    pub(super) fn newest_inputs(
        &self,
        job: JobUid,
        old: &RunRecord,
        related: &[RunWithShards],
    ) -> Result<(Vec<u64>, Pipeline), Refusal> {
        let (spec, had_inputs) = (self.catalog[job].spec(), !old.lineage().inputs.is_empty());
        let mut inputs = Vec::new();
        for upstream in &spec.after {
            let needs_results = upstream.by_shard
                || self.catalog.find(&upstream.job).is_ok_and(|job| job.spec().output_files);
            let Some(run) = self
                .latest_record(&upstream.job, old.scheduled_at, related)
                .filter(|run| upstream.may_read(&run.group))
            else {
                if needs_results && (had_inputs || old.state() == RunState::Skipped) {
                    let job = &upstream.job;
                    return Err(Refusal::Conflict(format!(
                        "job '{job}' no longer has a run for that time, whose results this step needs; backfill it"
                    )));
                }
                continue;
            };
            let (id, state) = (RunId(run.id), run.state());
            let is_usable = upstream.on().is_met_by(state)
            || old.lineage().inputs.contains(&run.id)
            || upstream.by_shard && state != RunState::Skipped
            // Someone wants a step that was skipped to run all the same.
            || !had_inputs && !needs_results && state.is_final();
            if !is_usable {
                return Err(Refusal::Conflict(format!(
                    "the newest run of job '{}' for that time, {id}, is {}; wait for it or mend it first",
                    upstream.job,
                    state.name()
                )));
            }
            inputs.push(run);
        }
        if inputs.is_empty() {
            return Ok((old.lineage().inputs.clone(), Pipeline { approval: None, ..old.pipeline().clone() }));
        }
        let ids = inputs.iter().map(|run| run.id).collect();
        // A run that was skipped has no parameters to pass on.
        if inputs.iter().any(|run| run.pipeline().parameters.is_empty()) {
            let roots = self.roots_of(&spec.name)?;
            let is_readable = |run: &&RunRecord| run.group == spec.group;
            inputs.extend(
                roots
                    .iter()
                    .filter_map(|root| self.latest_record(&root.spec().name, old.scheduled_at, related))
                    .filter(is_readable),
            );
        }
        Ok((ids, self.pipeline_after(spec, &inputs)?))
    }

    /// Whether each input is one that the old run had, or with `byShard` a retry, which keeps the shards that succeeded.
    pub(super) fn are_retries_of(
        &self,
        job: JobUid,
        inputs: &[u64],
        old: &RunRecord,
        related: &[RunWithShards],
    ) -> bool {
        let find = |id: u64| {
            self.run_with_shards(RunId(id))
                .or(related.iter().find(|own| own.run.id == id))
                .map(|own| &own.run)
        };
        let is_known = |id: u64| old.lineage().inputs.contains(&id);
        inputs.iter().all(|&id| {
            let is_by_shard =
                find(id).is_some_and(|run| self.catalog[job].spec().follows_by_shard(&run.job_name));
            is_known(id)
                || is_by_shard
                    && std::iter::successors(Some(id), |id| find(*id)?.lineage().resumes).any(is_known)
        })
    }

    /// A step with `byShard` has had its run although upstream shards failed, so no join would bring it back.
    pub(super) fn repeat_steps_by_shard(
        &mut self,
        kind: RepeatKind,
        (old, was_unfinished): (&RunRecord, bool),
        new: RunId,
        related: &[RunWithShards],
    ) {
        for step in Vec::from_iter(self.triggers.workflows.dependents_of(&old.job_name)) {
            let spec = self.catalog[step].spec();
            let latest = self
                .latest_record(&spec.name, old.scheduled_at, related)
                .filter(|_| spec.follows_by_shard(&old.job_name));
            let Some((id, input)) =
                latest.and_then(|run| Some((RunId(run.id), self.input_of(run, &old.job_name, related)?)))
            else {
                continue;
            };
            let Some(original) =
                self.run_with_shards(id).or(related.iter().find(|own| own.id() == id)).cloned()
            else {
                continue;
            };
            let has_failed = original.shards.iter().any(|shard| failed_for_upstream(shard));
            let own_kind = match self.runs.get(id) {
                Some(run) if run.is_stopping() => continue,
                Some(run) if run.definition.is_none() || kind == RepeatKind::Retry && input.0 == old.id => {
                    if kind != RepeatKind::Retry || input.0 != old.id {
                        self.forget_kept_shards(id);
                    }
                    self.follow_retry(id, input, new);
                    continue;
                }
                Some(_) if was_unfinished || has_failed => RepeatKind::Restart,
                None if has_failed => RepeatKind::Retry,
                _ => continue,
            };
            // If its queue is full, it stays as it is, and can be repeated by itself.
            let _ = self.repeat(own_kind, Repeat { original, related: related.to_vec() });
        }
    }

    /// For a retry that has not started. The shards that it would keep were made from other inputs.
    fn forget_kept_shards(&mut self, id: RunId) {
        let record = self.edit_record(id);
        record.only_items.clear();
        let lineage = record.lineage.get_or_insert_default();
        let read = Vec::from_iter(
            lineage.resumes.take().into_iter().chain(std::mem::take(&mut lineage.resumed_children)),
        );
        for run in read {
            self.unpin(RunId(run));
        }
        self.replan(self.runs[id].records.job());
    }

    /// A step that still waits, as for an approval, would go on to read the old run. Gives their jobs.
    pub(super) fn stop_unstarted_steps_after(
        &mut self,
        job: &str,
        time: UnixMillis,
        new: RunId,
    ) -> BTreeSet<String> {
        let mut stopped = BTreeSet::new();
        for step in Vec::from_iter(self.triggers.workflows.dependents_of(job)) {
            let definition = self.catalog[step].definition.clone();
            let reads_whole =
                |own: &Upstream| own.job == job && !own.by_shard && own.on() == Condition::Succeeded;
            let same_time = RunFilter::of_job(&definition.spec().name).latest_at(time);
            for id in Vec::from_iter(self.archive.index().unfinished(&same_time)) {
                let is_waiting =
                    |run: &Run| run.definition.is_none() && !run.records.run.lineage().inputs.is_empty();
                if definition.spec().after.iter().any(reads_whole)
                    && self.runs.get(id).is_some_and(is_waiting)
                {
                    self.supersede(id, format!("an earlier step was restarted as run {new}"));
                    stopped.insert(definition.spec().name.clone());
                }
            }
        }
        stopped
    }

    fn input_of(&self, step: &RunRecord, job: &str, related: &[RunWithShards]) -> Option<RunId> {
        let position =
            self.catalog.get(JobUid(step.job_uid))?.spec().after.iter().position(|own| own.job == job);
        let is_of_job = |id: &&u64| {
            self.run_with_shards(RunId(**id))
                .or(related.iter().find(|own| own.run.id == **id))
                .is_some_and(|own| own.run.job_name == job)
        };
        let inputs = &step.lineage().inputs;
        inputs.iter().find(is_of_job).or(inputs.get(position?)).map(|id| RunId(*id))
    }

    /// They read what is about to be made again.
    pub(super) fn stop_steps_after(&mut self, root: &str, time: UnixMillis, new: RunId) {
        for job in self.downstream_of(root) {
            let same_time = RunFilter::of_job(&self.catalog[job].spec().name).latest_at(time);
            for id in Vec::from_iter(self.archive.index().unfinished(&same_time)) {
                if self.runs.contains(id) {
                    self.supersede(id, format!("an earlier step was restarted as run {new}"));
                }
            }
        }
    }

    /// Opens a join again for each step that this repeat could let run: those that were skipped or `stopped`, or `all`.
    pub(super) fn reopen_steps_after(
        &mut self,
        root: &str,
        time: UnixMillis,
        related: &[RunWithShards],
        all: bool,
        mut stopped: BTreeSet<String>,
    ) {
        let mut repeating = BTreeSet::from([root.to_owned()]);
        for job in self.downstream_of(root) {
            let definition = self.catalog[job].definition.clone();
            let spec = definition.spec();
            let (again, others): (Vec<_>, Vec<_>) =
                spec.after.iter().partition(|upstream| repeating.contains(&upstream.job));
            let latest = self.latest_run(&spec.name, time, related);
            let is_skipped = latest.as_ref().is_some_and(|(_, state, _)| *state == RunState::Skipped);
            // It has not heard of the stopped step, and a repeat begins no join.
            if latest.is_none() && again.iter().any(|upstream| stopped.contains(&upstream.job)) {
                stopped.insert(spec.name.clone());
            }
            if again.is_empty() || !(all || is_skipped || stopped.contains(&spec.name)) {
                continue;
            }
            let (mut arrived, mut is_possible) = (BTreeMap::new(), true);
            for upstream in others {
                let is_awaited = |uid| self.triggers.workflows.is_open(uid, time);
                let latest = self.latest_run(&upstream.job, time, related);
                let ended = latest.filter(|(_, state, _)| {
                    state.is_final()
                        && !self.catalog.names().get(&upstream.job).copied().is_some_and(is_awaited)
                });
                if let Some((run, state, group)) = ended {
                    is_possible &= (upstream.on().is_met_by(state)
                        || upstream.by_shard && state == RunState::Failed)
                        && upstream.may_read(&group);
                    arrived.insert(upstream.job.clone(), run.0);
                }
            }
            // An open one may hold the earlier run of a job that now runs again.
            if is_possible && (all || !self.triggers.workflows.is_open(job, time)) {
                for from in self.triggers.workflows.touching(job, time, time) {
                    self.drop_join(job, from);
                }
                for run in arrived.values() {
                    self.archive.pin(RunId(*run));
                }
                self.time_join(JoinRecord {
                    job_uid: job.0,
                    from: time,
                    through: time,
                    arrived,
                    retry_of: latest.map(|(id, ..)| id.0),
                    ..Default::default()
                });
            }
            if is_possible {
                repeating.insert(spec.name.clone());
            }
        }
    }

    fn latest_run(
        &self,
        job: &str,
        time: UnixMillis,
        related: &[RunWithShards],
    ) -> Option<(RunId, RunState, String)> {
        self.latest_record(job, time, related).map(|run| (RunId(run.id), run.state(), run.group.clone()))
    }

    fn latest_record<'a>(
        &'a self,
        job: &str,
        time: UnixMillis,
        related: &'a [RunWithShards],
    ) -> Option<&'a RunRecord> {
        let own = self
            .archive
            .index()
            .page(&RunFilter::of_job(job).latest_at(time))
            .pop()
            .and_then(|id| self.run_with_shards(id));
        let given =
            related.iter().filter(|records| records.run.job_name == job && records.run.scheduled_at == time);
        // Of two copies of a run the last is taken, which is the core's.
        given.chain(own).map(|records| &records.run).max_by_key(|run| RunPosition::of(run))
    }
}
