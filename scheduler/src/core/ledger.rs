//! Finished runs on their way to the history. A run or a log leaves the store only once the history
//! has it. Each job's newest runs stay, and so do those that are pinned by something that reads them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::proto::{LogRecord, MinuteRecord, RunRecord, RunState, ShardRecord};
use belfry_common::time::UnixMillis;
use foldhash::HashMap;

use super::run_index::RunIndex;
use super::{Core, Deadline, Effect, Key, RunFilter};

const RECENT_RUNS: u32 = 20;
/// Lets runs gather, so that the history's commits do not compete with each launch for the disk.
const ARCHIVE_DELAY_MS: u64 = 200;
const BATCH_SIZE: usize = 1000;
/// A larger batch writes each page of the history's indexes less often.
const SHARDS_IN_A_BATCH: usize = 8000;
const MAX_BACKLOG_RUNS: usize = 100_000;

/// A run with its shards.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub run: RunRecord,
    pub shards: Vec<ShardRecord>,
}

impl Entry {
    pub fn id(&self) -> RunId {
        RunId(self.run.id)
    }

    pub fn job(&self) -> JobUid {
        JobUid(self.run.job_uid)
    }

    /// A skipped run whose times a reset has all withdrawn. It only hides the history's copy.
    pub fn is_withdrawn(&self) -> bool {
        self.run.count == 0
    }

    /// What the shard's next attempt is to find.
    pub fn state_of(&self, item: u32) -> Option<String> {
        self.shards[item as usize].saved_state.clone().or_else(|| self.run.initial_state.clone())
    }

    /// The other runs that its attempts may be given.
    pub fn runs_read(&self) -> impl Iterator<Item = RunId> {
        let lineage = self.run.lineage();
        let children = self.shards.iter().flat_map(|shard| &shard.children);
        lineage
            .inputs
            .iter()
            .chain(&lineage.resumes)
            .chain(&lineage.resumed_children)
            .chain(children)
            .map(|id| RunId(*id))
    }

    /// The shards of a run as they are before each has a record.
    pub(super) fn untried_shards(run: &RunRecord, count: u32) -> Vec<ShardRecord> {
        let state = |item: u32| match run.only_items.is_empty() || run.only_items.binary_search(&item).is_ok()
        {
            false => RunState::Skipped,
            // Only a stop ends a shard before it has a record.
            true if run.reason.is_some() => RunState::Cancelled,
            true => RunState::Pending,
        };
        (0..count)
            .map(|item| ShardRecord { run_id: run.id, item, state: state(item).into(), ..Default::default() })
            .collect()
    }
}

#[derive(Debug, Default)]
pub struct ArchiveBatch {
    pub epoch: u64,
    pub runs: Vec<Arc<Entry>>,
    pub logs: Vec<Arc<LogRecord>>,
    /// For the trace tables: unfinished runs, each with one shard whose attempts have changed.
    pub unfinished: Vec<Entry>,
    pub minutes: Vec<MinuteRecord>,
    /// The `keepRuns` of the jobs concerned. By uid, since an earlier job of the name may be another group's.
    pub keep_runs: BTreeMap<JobUid, u32>,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// Covers the unfinished runs too.
    pub index: RunIndex,
    finished: HashMap<RunId, Arc<Entry>>,
    unsent: BTreeSet<RunId>,
    /// How many things need each run. Such a run is in neither of the next two.
    pins: HashMap<RunId, u32>,
    archived_by_job: HashMap<JobUid, BTreeSet<(UnixMillis, RunId)>>,
    archived_by_end: BTreeSet<(UnixMillis, RunId)>,
    logs: BTreeMap<AttemptId, Arc<LogRecord>>,
    log_bytes: usize,
    /// Not stored: the run's end, or the shard's next change, makes up for what a crash loses.
    shards_to_trace: BTreeSet<(RunId, u32)>,
    in_flight: Option<(Vec<RunId>, Vec<AttemptId>, Vec<u64>)>,
}

impl Ledger {
    pub fn log(&self, attempt: AttemptId) -> Option<&LogRecord> {
        self.logs.get(&attempt).map(Arc::as_ref)
    }

    pub fn is_backlogged(&self, max_log_bytes: usize) -> bool {
        self.unsent.len() >= MAX_BACKLOG_RUNS || self.log_bytes >= max_log_bytes
    }

    pub fn backlog(&self) -> usize {
        self.unsent.len() + self.in_flight.as_ref().map_or(0, |(runs, ..)| runs.len())
    }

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
    /// The history has stored the batch that was last sent to it.
    pub fn archived(&mut self) {
        let Some((runs, logs, minutes)) = self.ledger.in_flight.take() else { return };
        for id in minutes {
            self.tally.minutes.remove(&id);
            self.changed.insert(Key::Minute(id));
        }
        for attempt in logs {
            let log = self.ledger.logs.remove(&attempt).expect("a log stays until it is archived");
            self.ledger.log_bytes -= size_of_log(&log);
            self.changed.insert(Key::Log(attempt));
        }
        // A skipped run that has counted more times since is unsent again.
        for id in runs.into_iter().filter(|id| !self.ledger.unsent.contains(id)).collect::<Vec<_>>() {
            let mut entry =
                Arc::unwrap_or_clone(self.ledger.take(id).expect("a run stays until it is archived"));
            self.changed.insert(Key::Run(id));
            if !entry.is_withdrawn() {
                let job = entry.job();
                entry.run.archived = true;
                self.enter_ledger(entry);
                self.trim_recent_runs(job);
            }
        }
        self.plan_archiving();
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
            ledger.unsent.insert(id);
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

    pub(super) fn keep_log(&mut self, log: LogRecord) {
        self.ledger.log_bytes += size_of_log(&log);
        self.ledger.logs.insert(AttemptId(log.attempt_id), Arc::new(log));
        self.plan_archiving();
    }

    pub(super) fn trace_shard(&mut self, run: RunId, item: u32) {
        if self.ledger.shards_to_trace.len() < MAX_BACKLOG_RUNS {
            self.ledger.shards_to_trace.insert((run, item));
            self.plan_archiving();
        }
    }

    pub(super) fn send_to_history(&mut self) {
        let mut batch = ArchiveBatch { epoch: self.epoch, ..Default::default() };
        batch.logs.extend(self.ledger.logs.values().take(BATCH_SIZE).cloned());
        let mut shards = 0;
        // Logs go no later than their run, or pruning the run could leave them behind for ever.
        while self.ledger.logs.len() <= BATCH_SIZE
            && shards < SHARDS_IN_A_BATCH
            && let Some(id) = self.ledger.unsent.pop_first()
        {
            let entry = self.ledger.finished[&id].clone();
            if let Some(job) = self.jobs.get(&entry.job()) {
                batch.keep_runs.insert(job.uid, job.definition.keep_runs());
            }
            shards += entry.shards.len().max(1);
            batch.runs.push(entry);
        }
        while batch.unfinished.len() < BATCH_SIZE
            && let Some((id, item)) = self.ledger.shards_to_trace.pop_first()
        {
            let Some(Entry { run, shards }) = self.runs.get(&id).map(|run| &run.entry) else { continue };
            if shards[item as usize].state() == RunState::Running {
                self.changed.insert(Key::Shard(id, item));
            }
            let shard =
                ShardRecord { item, attempts: shards[item as usize].attempts.clone(), ..Default::default() };
            let RunRecord { trigger, untraced, ref job_name, .. } = *run;
            let run = RunRecord { trigger, untraced, job_name: job_name.clone(), ..Default::default() };
            batch.unfinished.push(Entry { run, shards: vec![shard] });
        }
        batch.minutes.extend(self.tally.closed_minutes().take(BATCH_SIZE));
        let minutes = batch.minutes.iter().map(|minute| minute.id).collect();
        let logs = batch.logs.iter().map(|log| AttemptId(log.attempt_id)).collect();
        self.ledger.in_flight = Some((batch.runs.iter().map(|entry| entry.id()).collect(), logs, minutes));
        self.effects.push(Effect::Archive(batch));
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
        while self.next_expiry().is_some_and(|expiry| expiry <= self.now.wall())
            && let Some((_, id)) = self.ledger.archived_by_end.first()
        {
            self.evict(*id);
        }
    }

    pub(super) fn evict_oldest_runs(&mut self, count: usize) {
        let oldest: Vec<_> = self.ledger.archived_by_end.iter().take(count).map(|(_, id)| *id).collect();
        oldest.into_iter().for_each(|id| self.evict(id));
    }

    fn evict(&mut self, id: RunId) {
        let entry = self.ledger.take(id).expect("an archived run is in the ledger");
        self.mark_changed(&entry);
    }

    pub(super) fn mark_changed(&mut self, entry: &Entry) {
        self.changed.insert(Key::Run(entry.id()));
        let stored = entry.shards.iter().filter(|shard| shard.is_stored());
        self.changed.extend(stored.map(|shard| Key::Shard(entry.id(), shard.item)));
    }

    pub(super) fn plan_archiving(&mut self) {
        let Ledger { unsent, logs, shards_to_trace, in_flight, .. } = &self.ledger;
        let waiting = unsent.len().max(logs.len()).max(shards_to_trace.len());
        if in_flight.is_some() || waiting == 0 && self.tally.closed_minutes().next().is_none() {
            return;
        }
        if waiting >= BATCH_SIZE {
            self.deadlines.set(Deadline::Archive, self.now.monotonic_ms);
        } else if self.deadlines.due(Deadline::Archive).is_none() {
            self.deadlines.set(Deadline::Archive, self.now.monotonic_ms + ARCHIVE_DELAY_MS);
        }
    }
}

fn size_of_log(log: &LogRecord) -> usize {
    size_of::<LogRecord>() + log.tail.as_ref().map_or(0, |tail| tail.data.len())
}
