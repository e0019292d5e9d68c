//! The earlier definitions of jobs, each kept once while a run that started with it is unfinished.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use belfry_common::id::JobUid;
use belfry_common::job::Definition;
use belfry_common::proto::{RevisionRecord, RunRecord};

use crate::core::runs::run::Run;
use crate::core::{Core, Key, Stored, Table};

#[derive(Clone, Default)]
pub(in crate::core) struct Revisions {
    definitions: Table<Arc<Definition>>,
    /// How many runs use each.
    users: BTreeMap<RevisionId, usize>,
}

/// A job, and the last of its revisions that had the definition.
type RevisionId = (JobUid, u64);

impl Stored for Arc<Definition> {
    type Id = RevisionId;

    fn key((job, through): RevisionId) -> Key {
        Key::Revision(job, through)
    }
}

impl Revisions {
    pub fn record(&self, job: JobUid, through: u64) -> Option<RevisionRecord> {
        let spec = self.definitions.get(&(job, through))?.spec().clone();
        Some(RevisionRecord { job_uid: job.0, through, spec: Some(spec) })
    }

    #[cfg(test)]
    pub fn users(&self) -> &BTreeMap<RevisionId, usize> {
        &self.users
    }

    /// The one that a started run uses, unless its job still has that definition or the run has a copy.
    fn of_run(&self, run: &RunRecord) -> Option<RevisionId> {
        let job = JobUid(run.job_uid);
        let (id, _) = self.definitions.range((job, run.job_revision)..=(job, u64::MAX)).next()?;
        run.definition_copy.is_none().then_some(*id)
    }
}

impl Core {
    pub(in crate::core) fn restore_revision(&mut self, record: RevisionRecord) -> anyhow::Result<()> {
        let definition = Definition::restore(record.spec.context("a job's revision has no definition")?)?;
        self.catalog.revisions.definitions.insert(
            &mut self.tx,
            (JobUid(record.job_uid), record.through),
            Arc::new(definition),
        );
        Ok(())
    }
    /// Before the job's definition is replaced or deleted.
    pub(in crate::core) fn keep_revision(&mut self, uid: JobUid) {
        let job = &self.catalog[uid];
        let uses_it =
            |run: &&Run| run.definition.as_ref().is_some_and(|own| Arc::ptr_eq(own, &job.definition));
        let runs =
            self.runs.of(job.uid).unfinished_runs().iter().map(|id| &self.runs[*id]).filter(uses_it).count();
        if runs > 0 {
            let (id, definition) = ((uid, job.revision), job.definition.clone());
            self.catalog.revisions.definitions.insert(&mut self.tx, id, definition);
            self.catalog.revisions.users.insert(id, runs);
        }
    }

    /// For a started run that is being loaded.
    pub(in crate::core) fn restore_definition(&mut self, run: &RunRecord) -> anyhow::Result<Arc<Definition>> {
        if let Some(spec) = &run.definition_copy {
            return Ok(Arc::new(Definition::restore((**spec).clone())?));
        }
        let revisions = &mut self.catalog.revisions;
        if let Some(id) = revisions.of_run(run) {
            *revisions.users.entry(id).or_default() += 1;
            return Ok(revisions.definitions[&id].clone());
        }
        Ok(self.catalog.get(JobUid(run.job_uid)).context("its job is missing")?.definition.clone())
    }

    /// For a started run that ends, or is handed back.
    pub(in crate::core) fn release_definition(&mut self, run: &mut RunRecord) {
        let revisions = &mut self.catalog.revisions;
        if let Some(id) = revisions.of_run(run) {
            let users = revisions.users.get_mut(&id).expect("the run uses it");
            *users -= 1;
            if *users == 0 {
                revisions.users.remove(&id);
                revisions.definitions.remove(&mut self.tx, id);
            }
        }
        run.definition_copy = None;
        run.job_revision = 0;
    }

    /// Whether it started with a definition that its job no longer has.
    pub(in crate::core) fn is_outdated(&self, run: &Run) -> bool {
        let Some(own) = &run.definition else { return false };
        self.catalog.get(run.records.job()).is_none_or(|job| !Arc::ptr_eq(own, &job.definition))
    }

    pub(in crate::core) fn earlier_definitions(&self) -> impl Iterator<Item = &Definition> {
        let with_copy = self.runs.all().filter(|run| run.records.run.definition_copy.is_some());
        let kept = self.catalog.revisions.definitions.values().map(Arc::as_ref);
        let of_versions = self.rollouts.all_versions().map(|version| &*version.definition);
        kept.chain(of_versions).chain(with_copy.filter_map(|run| run.definition.as_deref()))
    }
}
