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
use super::{Core, Entry, Key, RunFilter};

const RECENT_RUNS: u32 = 20;

#[derive(Default)]
pub(super) struct Ledger {
    /// Covers the unfinished runs too.
    pub index: RunIndex,
    finished: HashMap<RunId, Arc<Entry>>,
    /// How many things need each run. Such a run is in neither of the next two.
    pins: HashMap<RunId, u32>,
    archived_by_job: HashMap<JobUid, BTreeSet<(UnixMillis, RunId)>>,
    archived_by_end: BTreeSet<(UnixMillis, RunId)>,
}

impl Ledger {
    /// Keeps the run in the store, also if it has not ended or been loaded yet.
    pub fn pin(&mut self, id: RunId) {
        *self.pins.entry(id).or_default() += 1;
        self.spare(id);
    }

    fn take(&mut self, id: RunId) -> Option<Arc<Entry>> {
        self.spare(id);
        let entry = self.finished.remove(&id)?;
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
    pub(super) fn mark_archived(&mut self, id: RunId) {
        let mut entry = Arc::unwrap_or_clone(self.ledger.take(id).expect("a run stays until it is archived"));
        self.changed.insert(Key::Run(id));
        if !entry.is_withdrawn() {
            let job = entry.job();
            entry.run.archived = true;
            self.enter_ledger(entry);
            self.trim_recent_runs(job);
        }
    }

    /// The run as it is now, for a reader on another thread.
    pub(super) fn shared_entry(&self, id: RunId) -> Option<Arc<Entry>> {
        let unfinished = || Some(Arc::new(self.runs.get(&id)?.entry.clone()));
        self.ledger.finished.get(&id).cloned().or_else(unfinished)
    }

    /// A finished or unfinished run that the core still holds.
    pub(super) fn entry(&self, id: RunId) -> Option<&Entry> {
        self.runs.get(&id).map(|run| &run.entry).or_else(|| self.ledger.finished.get(&id).map(Arc::as_ref))
    }

    /// The same for a delayed run too.
    pub(super) fn record_of(&self, id: RunId) -> Option<Cow<'_, RunRecord>> {
        self.entry(id).map(|entry| Cow::Borrowed(&entry.run)).or_else(|| self.delayed.get(id).map(Cow::Owned))
    }

    pub(super) fn enter_ledger(&mut self, entry: Entry) {
        let (id, ledger) = (entry.id(), &mut self.ledger);
        ledger.index.insert(&entry.run);
        if !entry.run.archived {
            self.archiving.add_run(id);
        }
        ledger.finished.insert(id, Arc::new(entry));
        ledger.release(id);
        self.plan_archiving();
    }

    /// Takes a run back from the history, if it has been pinned and is not here.
    pub(super) fn recall(&mut self, mut entry: Entry) {
        let id = entry.id();
        if self.ledger.pins.contains_key(&id) && entry.run.state().is_final() && self.entry(id).is_none() {
            entry.run.archived = true;
            self.mark_changed(&entry);
            self.enter_ledger(entry);
        }
    }

    pub(super) fn unpin(&mut self, id: RunId) {
        let pins = self.ledger.pins.get_mut(&id).expect("it was pinned");
        *pins -= 1;
        if *pins == 0 {
            self.ledger.pins.remove(&id);
            self.ledger.release(id).into_iter().for_each(|job| self.trim_recent_runs(job));
        }
    }

    pub(super) fn pin_runs_of(&mut self, reader: &Entry) {
        reader.runs_read().for_each(|id| self.ledger.pin(id));
    }

    pub(super) fn unpin_runs_of(&mut self, reader: &Entry) {
        reader.runs_read().for_each(|id| self.unpin(id));
    }

    /// Stores a skipped run's new count, also if only the history still had the run.
    pub(super) fn revise_skipped_run(&mut self, run: RunRecord) {
        self.ledger.take(RunId(run.id));
        self.changed.insert(Key::Run(RunId(run.id)));
        self.enter_ledger(Entry { run: RunRecord { archived: false, ..run }, shards: Vec::new() });
    }

    pub(super) fn skipped_runs_in_memory(&self, job: &str) -> impl Iterator<Item = &RunRecord> {
        let filter = RunFilter::of_job(job).in_state(RunState::Skipped);
        self.ledger.index.page(&filter).into_iter().map(|id| &self.ledger.finished[&id].run)
    }

    pub(super) fn trim_recent_runs(&mut self, job: JobUid) {
        let keep = self.jobs.get(&job).map_or(0, |job| job.definition.keep_runs().min(RECENT_RUNS)) as usize;
        while let Some((_, oldest)) =
            self.ledger.archived_by_job.get(&job).filter(|runs| runs.len() > keep).and_then(BTreeSet::first)
        {
            self.evict(*oldest);
        }
    }

    pub(super) fn next_expiry(&self) -> Option<UnixMillis> {
        self.ledger
            .archived_by_end
            .first()
            .map(|(ended_at, _)| ended_at + self.config.history_retention_ms as i64)
    }

    pub(super) fn expire_finished_runs(&mut self) {
        self.within_budget(|core| {
            let is_due = core.next_expiry()? <= core.now.wall();
            (is_due && core.evict_oldest_run()).then_some(())
        });
    }

    /// Returns whether there was one that may leave.
    pub(super) fn evict_oldest_run(&mut self) -> bool {
        let Some(&(_, oldest)) = self.ledger.archived_by_end.first() else { return false };
        self.evict(oldest);
        true
    }

    fn evict(&mut self, id: RunId) {
        let entry = self.ledger.take(id).expect("an archived run is in the ledger");
        self.changed.insert(Key::Run(id));
        self.store_bytes = self.store_bytes.saturating_sub(entry.run.encoded_len());
        for shard in entry.shards.iter().filter(|shard| shard.is_stored()) {
            self.workload.discard(Key::Shard(id, shard.item), shard.encoded_len());
        }
    }

    pub(super) fn mark_changed(&mut self, entry: &Entry) {
        self.changed.insert(Key::Run(entry.id()));
        let stored = entry.shards.iter().filter(|shard| shard.is_stored());
        self.changed.extend(stored.map(|shard| Key::Shard(entry.id(), shard.item)));
    }
}
