//! The finished runs in the store. One leaves only once the history has it. Each job's newest runs stay,
//! and so do those that are pinned by something that reads them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{RunRecord, RunState};
use belfry_common::time::UnixMillis;
use foldhash::HashMap;
use prost::Message;

use super::run_index::RunIndex;
use crate::core::{Core, HashTable, Key, RunFilter, RunWithShards, Stored, StoredRun, Tx};

const RECENT_RUNS: u32 = 20;

#[derive(Default)]
pub(in crate::core) struct FinishedRuns {
    /// Covers the unfinished runs too.
    pub(super) index: RunIndex,
    finished: HashTable<Arc<RunWithShards>>,
    /// How many things need each run. Such a run is in neither of the next two.
    pins: HashMap<RunId, u32>,
    archived_by_job: HashMap<JobUid, BTreeSet<(UnixMillis, RunId)>>,
    archived_by_end: BTreeSet<(UnixMillis, RunId)>,
}

impl Stored for Arc<RunWithShards> {
    type Id = RunId;

    fn key(id: RunId) -> Key {
        Key::Run(id)
    }
}

impl FinishedRuns {
    #[cfg(test)]
    pub fn pins(&self) -> &HashMap<RunId, u32> {
        &self.pins
    }
    /// Keeps the run in the store, also if it has not ended or been loaded yet.
    pub fn pin(&mut self, id: RunId) {
        *self.pins.entry(id).or_default() += 1;
        self.spare(id);
    }

    fn take(&mut self, tx: &mut Tx, id: RunId) -> Option<Arc<RunWithShards>> {
        self.spare(id);
        let records = self.finished.remove(tx, id)?;
        self.index.remove(&records.run);
        Some(records)
    }

    fn spare(&mut self, id: RunId) {
        let Some(records) = self.finished.get(&id) else { return };
        let position = (records.run.last_changed_at(), id);
        self.archived_by_end.remove(&position);
        if self
            .archived_by_job
            .get_mut(&records.job())
            .is_some_and(|runs| runs.remove(&position) && runs.is_empty())
        {
            self.archived_by_job.remove(&records.job());
        }
    }

    /// Lets the run be evicted, if it is archived and nothing needs it. Gives its job in that case.
    fn release(&mut self, id: RunId) -> Option<JobUid> {
        let records =
            self.finished.get(&id).filter(|records| records.run.archived && !self.pins.contains_key(&id))?;
        let position = (records.run.last_changed_at(), id);
        self.archived_by_job.entry(records.job()).or_default().insert(position);
        self.archived_by_end.insert(position);
        Some(records.job())
    }
}

impl Core {
    pub(in crate::core) fn mark_archived(&mut self, id: RunId) {
        let mut records = Arc::unwrap_or_clone(
            self.archive.finished_runs.take(&mut self.tx, id).expect("a run stays until it is archived"),
        );

        if !records.is_withdrawn() {
            let job = records.job();
            records.run.archived = true;
            self.add_finished_run(records);
            self.trim_recent_runs(job);
        }
    }

    /// The run as it is now, for a reader on another thread.
    pub(in crate::core) fn shared_run(&self, id: RunId) -> Option<Arc<RunWithShards>> {
        let unfinished = || Some(Arc::new(RunWithShards::clone(&self.runs.get(id)?.records)));
        self.archive.finished_runs.finished.get(&id).cloned().or_else(unfinished)
    }

    /// A finished or unfinished run that the core still holds.
    pub(in crate::core) fn run_with_shards(&self, id: RunId) -> Option<&RunWithShards> {
        self.runs
            .get(id)
            .map(|run| &*run.records)
            .or_else(|| self.archive.finished_runs.finished.get(&id).map(Arc::as_ref))
    }

    /// The same for a delayed run too.
    pub(in crate::core) fn record_of(&self, id: RunId) -> Option<Cow<'_, RunRecord>> {
        self.run_with_shards(id)
            .map(|records| Cow::Borrowed(&records.run))
            .or_else(|| self.triggers.delayed().get(id).map(Cow::Owned))
    }

    pub(in crate::core) fn add_finished_run(&mut self, mut records: RunWithShards) {
        if let Some(journal) = &mut self.journal {
            journal.note_end(&records);
            records.run.archived = true;
        }
        let (id, finished_runs) = (records.id(), &mut self.archive.finished_runs);
        finished_runs.index.insert(&records.run);
        if !records.run.archived {
            self.archive.archiving.add_run(id);
        }
        finished_runs.finished.insert(&mut self.tx, id, Arc::new(records));
        finished_runs.release(id);
        if self.journal.is_none() {
            self.plan_archiving();
        }
    }

    /// Takes a run back from the history, if it has been pinned and is not here.
    pub(in crate::core) fn recall(&mut self, mut records: RunWithShards) {
        let id = records.id();
        if self.archive.finished_runs.pins.contains_key(&id)
            && records.run.state().is_final()
            && self.run_with_shards(id).is_none()
        {
            records.run.archived = true;
            let records = StoredRun::new(&mut self.tx, records).into_entry(&mut self.tx);
            self.add_finished_run(records);
        }
    }

    pub(in crate::core) fn unpin(&mut self, id: RunId) {
        let pins = self.archive.finished_runs.pins.get_mut(&id).expect("it was pinned");
        *pins -= 1;
        if *pins == 0 {
            self.archive.finished_runs.pins.remove(&id);
            if let Some(job) = self.archive.finished_runs.release(id) {
                self.trim_recent_runs(job);
            }
        }
    }

    pub(in crate::core) fn pin_runs_of(&mut self, reader: &RunWithShards) {
        for id in reader.runs_read() {
            self.archive.finished_runs.pin(id);
        }
    }

    pub(in crate::core) fn unpin_runs_of(&mut self, reader: &RunWithShards) {
        for id in reader.runs_read() {
            self.unpin(id);
        }
    }

    /// Stores a skipped run's new count, also if only the history still had the run.
    pub(in crate::core) fn revise_skipped_run(&mut self, run: RunRecord) {
        self.archive.finished_runs.take(&mut self.tx, RunId(run.id));

        self.add_finished_run(RunWithShards {
            run: RunRecord { archived: false, ..run },
            shards: Vec::new(),
        });
    }

    pub(in crate::core) fn skipped_runs_in_memory(&self, job: &str) -> impl Iterator<Item = &RunRecord> {
        let filter = RunFilter::of_job(job).in_state(RunState::Skipped);
        self.archive
            .finished_runs
            .index
            .page(&filter)
            .into_iter()
            .map(|id| &self.archive.finished_runs.finished[&id].run)
    }

    pub(in crate::core) fn trim_recent_runs(&mut self, job: JobUid) {
        let keep =
            self.catalog.get(job).map_or(0, |job| job.definition.keep_runs().min(RECENT_RUNS)) as usize;
        while let Some((_, oldest)) = self
            .archive
            .finished_runs
            .archived_by_job
            .get(&job)
            .filter(|runs| runs.len() > keep)
            .and_then(BTreeSet::first)
        {
            self.evict(*oldest);
        }
    }

    pub(in crate::core) fn next_expiry(&self) -> Option<UnixMillis> {
        self.archive
            .finished_runs
            .archived_by_end
            .first()
            .map(|(ended_at, _)| ended_at + self.config.history_retention_ms as i64)
    }

    pub(in crate::core) fn expire_finished_runs(&mut self) {
        self.within_budget(|core| {
            let is_due = core.next_expiry()? <= core.tx.wall();
            (is_due && core.evict_oldest_run()).then_some(())
        });
    }

    /// Returns whether there was one that may leave.
    pub(in crate::core) fn evict_oldest_run(&mut self) -> bool {
        let Some(&(_, oldest)) = self.archive.finished_runs.archived_by_end.first() else { return false };
        self.evict(oldest);
        true
    }

    fn evict(&mut self, id: RunId) {
        let records = self
            .archive
            .finished_runs
            .take(&mut self.tx, id)
            .expect("an archived run is among the finished runs");

        self.status.set_store_bytes(self.status.store_bytes().saturating_sub(records.run.encoded_len()));
        for shard in records.shards.iter().filter(|shard| shard.is_stored()) {
            self.tx.workload().discard(Key::Shard(id, shard.item), shard.encoded_len());
        }
    }
}
