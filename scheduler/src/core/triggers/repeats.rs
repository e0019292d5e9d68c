//! Doing a run again: retrying its failed shards, or restarting it from its initial state.

use std::collections::BTreeSet;
use std::sync::Arc;

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{JobSpec, Lineage, Named, ReasonCode, RunRecord, RunState, ShardRecord, Trigger};

use crate::core::state::run_with_shards::result_bytes;
use crate::core::state::store_limits::Growth;
use crate::core::{Core, Refusal, RunFilter, RunWithShards};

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
            .chain(
                self.roots_of(job_name)
                    .into_iter()
                    .flatten()
                    .map(|root| root.spec().name.clone())
                    .filter(|root| root != job_name),
            )
            .collect()
    }

    /// The groups of the steps that a restart with `downstream` would stop and run again.
    pub fn downstream_groups(&self, job_name: &str) -> BTreeSet<&str> {
        self.downstream_of(job_name).into_iter().map(|job| self.catalog[job].spec().group.as_str()).collect()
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
        self.forget_arrivals_of(&old.job_name, old.scheduled_at);
        let mut stopped = BTreeSet::new();
        if is_downstream {
            self.stop_steps_after(&old.job_name, old.scheduled_at, new);
        } else {
            if repeats_time {
                stopped = self.stop_unstarted_steps_after(&old.job_name, old.scheduled_at, new);
            }
            self.repeat_steps_by_shard(kind, (old, is_unfinished), new, &related);
        }
        if self.runs.contains(id) {
            self.supersede(id, format!("restarted as run {new}"));
        }
        if repeats_time || is_downstream {
            self.reopen_steps_after(&old.job_name, old.scheduled_at, &related, is_downstream, stopped);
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
    pub(super) fn supersede(&mut self, id: RunId, why: String) {
        self.edit_record(id).lineage.get_or_insert_default().superseded = true;
        self.stop_run(id, ReasonCode::Cancelled.because(why));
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
