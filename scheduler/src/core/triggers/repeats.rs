//! Doing a run again: retrying its failed shards, or restarting it from its initial state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{
    JobSpec, JoinRecord, Lineage, Named, Pipeline, ReasonCode, RunRecord, RunState, ShardRecord, Trigger,
};
use belfry_common::time::UnixMillis;

use crate::core::runs::by_shard::failed_for_upstream;
use crate::core::state::run_with_shards::result_bytes;
use crate::core::state::store_limits::Growth;
use crate::core::{Core, Refusal, RunFilter, RunPosition, RunWithShards};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepeatKind {
    Retry,
    Restart,
    /// Every later step runs again too.
    RestartDownstream,
}

/// The core may have forgotten all of these, so the caller gets them from the ledger.
pub struct Repeat {
    pub original: RunWithShards,
    /// The runs that the original read, and the latest of its time of each job in [`Core::workflow_around`].
    pub related: Vec<RunWithShards>,
}

impl Core {
    /// The jobs whose runs decide which later steps follow a repeat of this job.
    pub fn workflow_around(&self, job_name: &str) -> BTreeSet<String> {
        let own =
            self.catalog.find(job_name).ok().filter(|job| !job.spec().after.is_empty()).map(|job| job.uid);
        let specs = self.downstream_of(job_name).into_iter().chain(own).map(|job| self.catalog[job].spec());
        specs
            .flat_map(|spec| spec.after.iter().map(|upstream| &upstream.job).chain([&spec.name]))
            .cloned()
            .collect()
    }

    /// Makes a new run for the same time. A restart stops the original if it is unfinished.
    pub fn repeat(&mut self, kind: RepeatKind, repeat: Repeat) -> Result<RunId, Refusal> {
        let Repeat { original, related } = repeat;
        let id = original.id();
        let original = self.run_with_shards(id).cloned().unwrap_or(original);
        let job = self.check_repeat(kind, &original)?;
        let (inputs, pipeline) = self.newest_inputs(job, &original.run, &related)?;
        let is_downstream = kind == RepeatKind::RestartDownstream;
        // The shards that a retry would keep were made from other inputs.
        let is_outdated =
            original.run.started_at.is_some() && !self.are_retries_of(job, &inputs, &original.run, &related);
        let kind = if is_outdated { RepeatKind::Restart } else { kind };
        if kind == RepeatKind::Retry {
            // The new run gets a copy of each shard's output and state.
            self.check_store_space_for(Growth::once(
                original.shards.iter().map(|shard| result_bytes(shard)).sum(),
            ))?;
        }
        let (old, is_unfinished) = (&original.run, self.runs.contains(id));
        let mut lineage = Lineage {
            retry_of: Some(id.0),
            follows_backfill: old.is_backfill(),
            inputs,
            repeats_time: !is_unfinished || old.lineage().repeats_time,
            ..Default::default()
        };
        let mut only_items = Vec::new();
        if kind == RepeatKind::Retry && old.started_at.is_none() {
            lineage.resumes = old.lineage().resumes;
            lineage.resumed_children = old.lineage().resumed_children.clone();
            let resumed = self
                .resumed_by(old)
                .or_else(|| related.iter().find(|records| Some(records.run.id) == lineage.resumes));
            if resumed.is_some_and(|resumed| has_same_shards(&resumed.run, self.catalog[job].spec())) {
                only_items.clone_from(&old.only_items);
            }
        } else if kind == RepeatKind::Retry {
            lineage.resumes = Some(id.0);
            lineage.resumed_children =
                unsuccessful(&original).flat_map(|shard| &shard.children).copied().collect();
            only_items = unsuccessful(&original).map(|shard| shard.item).collect();
        }
        let place = self.place_in_tree(old);
        if place.is_some() {
            let Lineage { parent_run, parent_item, depth, .. } = *old.lineage();
            lineage = Lineage { parent_run, parent_item, depth, ..lineage };
        }
        let repeats_time = lineage.repeats_time;
        let new = RunRecord {
            parameter: old.parameter.clone(),
            tags: old.tags.clone(),
            initial_state: old.initial_state.clone(),
            pipeline: pipeline.stored(),
            only_items,
            lineage: Some(lineage.into()),
            ..self.new_run_record(job, Trigger::Api, old.scheduled_at)
        };
        let new = self.create_run(new);
        if let Some((parent, item, index)) = place {
            self.edit_shard(parent, item).children[index] = new.0;
            self.archive.pin(new);
            self.unpin(id);
        }
        for records in related.iter().chain([&original]) {
            self.recall(records.clone());
        }
        if is_downstream {
            self.stop_steps_after(&old.job_name, old.scheduled_at, new);
        } else {
            self.repeat_steps_by_shard(kind, (old, is_unfinished), new, &related);
        }
        if self.runs.contains(id) {
            self.supersede(id, format!("restarted as run {new}"));
        }
        if repeats_time || is_downstream {
            self.reopen_steps_after(&old.job_name, old.scheduled_at, &related, is_downstream);
        }
        for records in related {
            self.recall(records);
        }
        self.dismiss_dead_letter(id);
        Ok(new)
    }

    pub(in crate::core) fn resumed_by(&self, run: &RunRecord) -> Option<&RunWithShards> {
        self.run_with_shards(RunId(run.lineage().resumes?))
    }

    /// Gives a starting retry the states of its shards, and the outputs of those that need not run again.
    pub(in crate::core) fn resume_shards(&mut self, records: &mut RunWithShards) {
        let Some(earlier) =
            self.resumed_by(&records.run).filter(|earlier| earlier.shards.len() == records.shards.len())
        else {
            return;
        };
        for (shard, old) in records.shards.iter_mut().zip(&earlier.shards) {
            let shard = Arc::make_mut(shard);
            shard.output.clone_from(&old.output);
            shard.files.clone_from(&old.files);
            if shard.state() == RunState::Pending {
                shard.saved_state = old.saved_state.clone();
                shard.children = old.children.clone();
                shard.revision = old.revision;
                shard.state_version = old.state_version;
            }
        }
        for child in records.shards.iter().flat_map(|shard| &shard.children) {
            self.archive.pin(RunId(*child));
        }
    }

    /// The parent that still counts the run among its children: its id, its shard, and the run's place there.
    fn place_in_tree(&self, run: &RunRecord) -> Option<(RunId, u32, usize)> {
        let (parent, item) = (RunId(run.lineage().parent_run?), run.lineage().parent_item);
        let shard =
            &self.runs.get(parent).filter(|parent| !parent.is_stopping())?.records.shards[item as usize];
        Some((parent, item, shard.children.iter().position(|child| *child == run.id)?))
    }

    fn check_repeat(&self, kind: RepeatKind, original: &RunWithShards) -> Result<JobUid, Refusal> {
        let (run, id) = (&original.run, original.id());
        let job = self.catalog.find(&run.job_name)?;
        let same_time = RunFilter::of_job(&run.job_name).latest_at(run.scheduled_at);
        let repeats_it = |other: &RunId| {
            self.runs.get(*other).is_some_and(|other| other.records.run.lineage().retry_of == Some(id.0))
        };
        let under_way = self.archive.index().unfinished(&same_time).find(repeats_it);
        let problem = match (kind, run.state()) {
            _ if let Some(other) = under_way => Some(format!("is already being repeated as run {other}")),
            _ if run.count > 1 => Some(format!("stands for {} times; backfill them", run.count)),
            _ if run.recorded => Some("was only recorded; run its command again".to_owned()),
            (_, RunState::Pending) if run.started_at.is_none() => Some("has not started".to_owned()),
            (RepeatKind::Restart | RepeatKind::RestartDownstream, _)
                if self.runs.get(id).is_some_and(|run| run.records.run.lineage().superseded) =>
            {
                Some("is already being restarted".to_owned())
            }
            (RepeatKind::Restart | RepeatKind::RestartDownstream, _) => None,
            (_, RunState::Failed | RunState::Cancelled | RunState::Skipped) if run.started_at.is_none() => {
                None
            }
            (_, RunState::Failed | RunState::Cancelled) if unsuccessful(original).next().is_some() => {
                (!has_same_shards(run, job.spec()))
                    .then(|| "had other shards than its job has now; restart it".to_owned())
            }
            (_, state) => Some(format!("is {}, and has no failed shard to retry; restart it", state.name())),
        };
        if let Some(problem) = problem {
            return Err(Refusal::Conflict(format!("run {id} {problem}")));
        }
        self.check_queue_limit(job, 1)?;
        self.check_unfinished_limit(1).map(|()| job.uid)
    }

    /// Its end is not passed downstream, since another run takes its place.
    fn supersede(&mut self, id: RunId, why: String) {
        self.edit_record(id).lineage.get_or_insert_default().superseded = true;
        self.stop_run(id, ReasonCode::Cancelled.because(why));
    }

    /// The newest run of its time of each upstream job, and what the repeat gets from those.
    fn newest_inputs(
        &self,
        job: JobUid,
        old: &RunRecord,
        related: &[RunWithShards],
    ) -> Result<(Vec<u64>, Pipeline), Refusal> {
        let (spec, had_inputs) = (self.catalog[job].spec(), !old.lineage().inputs.is_empty());
        let mut inputs = Vec::new();
        for upstream in &spec.after {
            let Some(run) = self
                .latest_record(&upstream.job, old.scheduled_at, related)
                .filter(|run| upstream.may_read(&run.group))
            else {
                continue;
            };
            let (id, state) = (RunId(run.id), run.state());
            let is_usable = upstream.on().is_met_by(state)
            || old.lineage().inputs.contains(&run.id)
            || upstream.by_shard && state != RunState::Skipped
            // Someone wants a step that was skipped to run all the same.
            || !had_inputs && state.is_final();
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
        Ok((inputs.iter().map(|run| run.id).collect(), self.pipeline_after(spec, &inputs)?))
    }

    /// Whether each input is one that the old run had, or with `byShard` a retry, which keeps the shards that succeeded.
    fn are_retries_of(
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
    fn repeat_steps_by_shard(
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
    fn stop_steps_after(&mut self, root: &str, time: UnixMillis, new: RunId) {
        for job in self.downstream_of(root) {
            let same_time = RunFilter::of_job(&self.catalog[job].spec().name).latest_at(time);
            for id in Vec::from_iter(self.archive.index().unfinished(&same_time)) {
                if self.runs.contains(id) {
                    self.supersede(id, format!("an earlier step was restarted as run {new}"));
                }
            }
        }
    }

    /// Opens a join again for each step that this repeat could let run: those that were skipped, or `all`.
    fn reopen_steps_after(&mut self, root: &str, time: UnixMillis, related: &[RunWithShards], all: bool) {
        let mut repeating = BTreeSet::from([root.to_owned()]);
        for job in self.downstream_of(root) {
            let definition = self.catalog[job].definition.clone();
            let spec = definition.spec();
            let (again, others): (Vec<_>, Vec<_>) =
                spec.after.iter().partition(|upstream| repeating.contains(&upstream.job));
            let latest = self.latest_run(&spec.name, time, related);
            let is_skipped = latest.as_ref().is_some_and(|(_, state, _)| *state == RunState::Skipped);
            if again.is_empty() || !(all || is_skipped) {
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

fn unsuccessful(records: &RunWithShards) -> impl Iterator<Item = &ShardRecord> {
    records
        .shards
        .iter()
        .map(Arc::as_ref)
        .filter(|shard| matches!(shard.state(), RunState::Failed | RunState::Cancelled))
}

fn has_same_shards(run: &RunRecord, job: &JobSpec) -> bool {
    if run.agents.is_empty() { run.shard_count == job.shard_count && !job.broadcast } else { job.broadcast }
}
