//! The earlier definitions of jobs, each kept once while a run that started with it is unfinished.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use belfry_common::id::JobUid;
use belfry_common::job::Definition;
use belfry_common::proto::{RevisionRecord, RunRecord};

use super::runs::Run;
use super::{Core, Key};

/// By job and the last revision that had the definition.
#[derive(Default)]
pub(super) struct Revisions(BTreeMap<(JobUid, u64), Revision>);

struct Revision {
    definition: Arc<Definition>,
    runs: usize,
}

impl Revisions {
    pub fn record(&self, job: JobUid, through: u64) -> Option<RevisionRecord> {
        let spec = self.0.get(&(job, through))?.definition.spec().clone();
        Some(RevisionRecord { job_uid: job.0, through, spec: Some(spec) })
    }

    pub fn restore(&mut self, record: RevisionRecord) -> anyhow::Result<()> {
        let definition = Definition::restore(record.spec.context("a job's revision has no definition")?)?;
        let revision = Revision { definition: Arc::new(definition), runs: 0 };
        self.0.insert((JobUid(record.job_uid), record.through), revision);
        Ok(())
    }

    /// The one that a started run uses, unless its job still has that definition or the run has a copy.
    fn of_run(&mut self, run: &RunRecord) -> Option<(u64, &mut Revision)> {
        let job = JobUid(run.job_uid);
        let (key, revision) = self.0.range_mut((job, run.job_revision)..=(job, u64::MAX)).next()?;
        run.pinned.is_none().then_some((key.1, revision))
    }
}

impl Core {
    /// Before the job's definition is replaced or deleted.
    pub(super) fn keep_revision(&mut self, uid: JobUid) {
        let job = &self.jobs[&uid];
        let uses_it =
            |run: &&Run| run.definition.as_ref().is_some_and(|own| Arc::ptr_eq(own, &job.definition));
        let runs = job.unfinished_runs().iter().map(|id| &self.runs[id]).filter(uses_it).count();
        if runs > 0 {
            self.revisions
                .0
                .insert((uid, job.revision), Revision { definition: job.definition.clone(), runs });
            self.changed.insert(Key::Revision(uid, job.revision));
        }
    }

    /// For a started run that is being loaded.
    pub(super) fn restore_definition(&mut self, run: &RunRecord) -> anyhow::Result<Arc<Definition>> {
        if let Some(spec) = &run.pinned {
            return Ok(Arc::new(Definition::restore((**spec).clone())?));
        }
        if let Some((_, revision)) = self.revisions.of_run(run) {
            revision.runs += 1;
            return Ok(revision.definition.clone());
        }
        Ok(self.jobs.get(&JobUid(run.job_uid)).context("its job is missing")?.definition.clone())
    }

    /// For a started run that ends, or is handed back.
    pub(super) fn release_definition(&mut self, run: &mut RunRecord) {
        if let Some((through, revision)) = self.revisions.of_run(run) {
            revision.runs -= 1;
            if revision.runs == 0 {
                self.revisions.0.remove(&(JobUid(run.job_uid), through));
                self.changed.insert(Key::Revision(JobUid(run.job_uid), through));
            }
        }
        run.pinned = None;
        run.job_revision = 0;
    }

    /// Whether it started with a definition that its job no longer has.
    pub(super) fn is_outdated(&self, run: &Run) -> bool {
        let Some(own) = &run.definition else { return false };
        self.jobs.get(&run.entry.job()).is_none_or(|job| !Arc::ptr_eq(own, &job.definition))
    }

    pub(super) fn earlier_definitions(&self) -> impl Iterator<Item = &Definition> {
        let with_copy = self.runs.values().filter(|run| run.entry.run.pinned.is_some());
        let kept = self.revisions.0.values().map(|revision| &*revision.definition);
        kept.chain(with_copy.filter_map(|run| run.definition.as_deref()))
    }
}
