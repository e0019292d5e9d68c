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
use crate::core::{Core, Entry, HashTable, Key, RunFilter, Stored, StoredRun, Tx};

const RECENT_RUNS: u32 = 20;

#[derive(Default)]
pub(in crate::core) struct Ledger {
    /// Covers the unfinished runs too.
    pub(super) index: RunIndex,
    finished: HashTable<Arc<Entry>>,
    /// How many things need each run. Such a run is in neither of the next two.
    pins: HashMap<RunId, u32>,
    archived_by_job: HashMap<JobUid, BTreeSet<(UnixMillis, RunId)>>,
    archived_by_end: BTreeSet<(UnixMillis, RunId)>,
}

impl Stored for Arc<Entry> {
    type Id = RunId;

    fn key(id: RunId) -> Key {
        Key::Run(id)
    }
}

impl Ledger {
    #[cfg(test)]
    pub fn pins(&self) -> &HashMap<RunId, u32> {
        &self.pins
    }
    /// Keeps the run in the store, also if it has not ended or been loaded yet.
    pub fn pin(&mut self, id: RunId) {
        *self.pins.entry(id).or_default() += 1;
        self.spare(id);
    }

    fn take(&mut self, tx: &mut Tx, id: RunId) -> Option<Arc<Entry>> {
        self.spare(id);
        let entry = self.finished.remove(tx, id)?;
        self.index.remove(&entry.run);
        Some(entry)
    }

    fn spare(&mut self, id: RunId) {
        let Some(entry) = self.finished.get(&id) else { return };
        let position = (entry.run.last_changed_at(), id);
        self.archived_by_end.remove(&position);
        if self
            .archived_by_job
            .get_mut(&entry.job())
            .is_some_and(|runs| runs.remove(&position) && runs.is_empty())
        {
            self.archived_by_job.remove(&entry.job());
        }
    }

    /// Lets the run be evicted, if it is archived and nothing needs it. Gives its job in that case.
    fn release(&mut self, id: RunId) -> Option<JobUid> {
        let entry =
            self.finished.get(&id).filter(|entry| entry.run.archived && !self.pins.contains_key(&id))?;
        let position = (entry.run.last_changed_at(), id);
        self.archived_by_job.entry(entry.job()).or_default().insert(position);
        self.archived_by_end.insert(position);
        Some(entry.job())
    }
}

impl Core {
    pub(in crate::core) fn mark_archived(&mut self, id: RunId) {
        let mut entry = Arc::unwrap_or_clone(
            self.archive.ledger.take(&mut self.tx, id).expect("a run stays until it is archived"),
        );

        if !entry.is_withdrawn() {
            let job = entry.job();
            entry.run.archived = true;
            self.enter_ledger(entry);
            self.trim_recent_runs(job);
        }
    }

    /// The run as it is now, for a reader on another thread.
    pub(in crate::core) fn shared_entry(&self, id: RunId) -> Option<Arc<Entry>> {
        let unfinished = || Some(Arc::new(Entry::clone(&self.runs.get(id)?.entry)));
        self.archive.ledger.finished.get(&id).cloned().or_else(unfinished)
    }

    /// A finished or unfinished run that the core still holds.
    pub(in crate::core) fn entry(&self, id: RunId) -> Option<&Entry> {
        self.runs
            .get(id)
            .map(|run| &*run.entry)
            .or_else(|| self.archive.ledger.finished.get(&id).map(Arc::as_ref))
    }

    /// The same for a delayed run too.
    pub(in crate::core) fn record_of(&self, id: RunId) -> Option<Cow<'_, RunRecord>> {
        self.entry(id)
            .map(|entry| Cow::Borrowed(&entry.run))
            .or_else(|| self.triggers.delayed().get(id).map(Cow::Owned))
    }

    pub(in crate::core) fn enter_ledger(&mut self, entry: Entry) {
        let (id, ledger) = (entry.id(), &mut self.archive.ledger);
        ledger.index.insert(&entry.run);
        if !entry.run.archived {
            self.archive.archiving.add_run(id);
        }
        ledger.finished.insert(&mut self.tx, id, Arc::new(entry));
        ledger.release(id);
        self.plan_archiving();
    }

    /// Takes a run back from the history, if it has been pinned and is not here.
    pub(in crate::core) fn recall(&mut self, mut entry: Entry) {
        let id = entry.id();
        if self.archive.ledger.pins.contains_key(&id)
            && entry.run.state().is_final()
            && self.entry(id).is_none()
        {
            entry.run.archived = true;
            let entry = StoredRun::new(&mut self.tx, entry).into_entry(&mut self.tx);
            self.enter_ledger(entry);
        }
    }

    pub(in crate::core) fn unpin(&mut self, id: RunId) {
        let pins = self.archive.ledger.pins.get_mut(&id).expect("it was pinned");
        *pins -= 1;
        if *pins == 0 {
            self.archive.ledger.pins.remove(&id);
            if let Some(job) = self.archive.ledger.release(id) {
                self.trim_recent_runs(job);
            }
        }
    }

    pub(in crate::core) fn pin_runs_of(&mut self, reader: &Entry) {
        for id in reader.runs_read() {
            self.archive.ledger.pin(id);
        }
    }

    pub(in crate::core) fn unpin_runs_of(&mut self, reader: &Entry) {
        for id in reader.runs_read() {
            self.unpin(id);
        }
    }

    /// Stores a skipped run's new count, also if only the history still had the run.
    pub(in crate::core) fn revise_skipped_run(&mut self, run: RunRecord) {
        self.archive.ledger.take(&mut self.tx, RunId(run.id));

        self.enter_ledger(Entry { run: RunRecord { archived: false, ..run }, shards: Vec::new() });
    }

    pub(in crate::core) fn skipped_runs_in_memory(&self, job: &str) -> impl Iterator<Item = &RunRecord> {
        let filter = RunFilter::of_job(job).in_state(RunState::Skipped);
        self.archive.ledger.index.page(&filter).into_iter().map(|id| &self.archive.ledger.finished[&id].run)
    }

    pub(in crate::core) fn trim_recent_runs(&mut self, job: JobUid) {
        let keep =
            self.catalog.get(job).map_or(0, |job| job.definition.keep_runs().min(RECENT_RUNS)) as usize;
        while let Some((_, oldest)) = self
            .archive
            .ledger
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
            .ledger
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
        let Some(&(_, oldest)) = self.archive.ledger.archived_by_end.first() else { return false };
        self.evict(oldest);
        true
    }

    fn evict(&mut self, id: RunId) {
        let entry = self.archive.ledger.take(&mut self.tx, id).expect("an archived run is in the ledger");

        self.status.set_store_bytes(self.status.store_bytes().saturating_sub(entry.run.encoded_len()));
        for shard in entry.shards.iter().filter(|shard| shard.is_stored()) {
            self.tx.workload().discard(Key::Shard(id, shard.item), shard.encoded_len());
        }
    }
}
