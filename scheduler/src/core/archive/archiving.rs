//! What the history does not have yet: the batches that are sent to it, and what it has refused.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::proto::{LogRecord, MinuteRecord, RunRecord, RunState, ShardRecord};
use belfry_common::time::UnixMillis;

use crate::core::{Core, Deadline, Effect, Key, RunWithShards, Stored, Table};

/// Lets runs gather, so that the history's commits do not compete with each launch for the disk.
const ARCHIVE_DELAY_MS: u64 = 200;
const BATCH_SIZE: usize = 1000;
/// A larger batch writes each page of the history's indexes less often.
const SHARDS_IN_A_BATCH: usize = 8000;
const BYTES_IN_A_BATCH: usize = 16 << 20;
const MAX_BACKLOG_RUNS: usize = 100_000;
const RETRY_REFUSED_AFTER_MS: u64 = 30_000;
/// Finding each one that is refused again takes the history several tries.
const RETRIED_AT_ONCE: usize = 50;

#[derive(Clone, Debug, Default)]
pub struct ArchiveBatch {
    pub epoch: u64,
    pub runs: Vec<Arc<RunWithShards>>,
    pub logs: Vec<Arc<LogRecord>>,
    /// For the trace tables: unfinished runs, each with one shard whose attempts have changed.
    pub unfinished: Vec<RunWithShards>,
    pub minutes: Vec<MinuteRecord>,
    /// The `keepRuns` of the jobs concerned. By uid, since an earlier job of the name may be another group's.
    pub keep_runs: BTreeMap<JobUid, u32>,
}

/// Something that stays in the store until the history has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ArchiveItem {
    Run(RunId),
    Log(AttemptId),
    Minute(u64),
}

/// The items of a batch that the history would not take, each with its answer.
pub type Refused = BTreeMap<ArchiveItem, String>;

pub(in crate::core) struct Rejection {
    pub since: UnixMillis,
    pub why: String,
    /// It is in no batch until it is retried.
    is_held: bool,
}

#[derive(Default)]
pub(in crate::core) struct Archiving {
    unsent_runs: BTreeSet<RunId>,
    unsent_logs: BTreeSet<AttemptId>,
    logs: Table<Arc<LogRecord>>,
    /// Without those that are refused, which must not stop launches.
    log_bytes: usize,
    /// Not stored: the run's end, or the shard's next change, makes up for what a crash loses.
    shards_to_trace: BTreeSet<(RunId, u32)>,
    in_flight: Option<Vec<ArchiveItem>>,
    /// Not stored: the next leader sends them again, and is refused itself.
    pub refused: BTreeMap<ArchiveItem, Rejection>,
    to_retry: VecDeque<ArchiveItem>,
}

impl Stored for Arc<LogRecord> {
    type Id = AttemptId;

    fn key(attempt: AttemptId) -> Key {
        Key::Log(attempt)
    }
}

impl ArchiveBatch {
    pub fn items(&self) -> Vec<ArchiveItem> {
        let logs = self.logs.iter().map(|log| ArchiveItem::Log(AttemptId(log.attempt_id)));
        let runs = self.runs.iter().map(|records| ArchiveItem::Run(records.id()));
        logs.chain(runs).chain(self.minutes.iter().map(|minute| ArchiveItem::Minute(minute.id))).collect()
    }
}

impl Archiving {
    pub fn log(&self, attempt: AttemptId) -> Option<&LogRecord> {
        self.logs.get(&attempt).map(Arc::as_ref)
    }

    pub fn is_backlogged(&self, max_log_bytes: usize) -> bool {
        self.unsent_runs.len() >= MAX_BACKLOG_RUNS || self.log_bytes >= max_log_bytes
    }

    pub fn backlog(&self) -> usize {
        let in_flight = self.in_flight.as_deref().unwrap_or_default();
        // `items` puts the runs between the logs and the minutes.
        let from_runs = in_flight.partition_point(|item| matches!(item, ArchiveItem::Log(_)));
        let runs = in_flight[from_runs..].partition_point(|item| matches!(item, ArchiveItem::Run(_)));
        self.unsent_runs.len() + runs
    }

    pub fn add_run(&mut self, id: RunId) {
        self.unsent_runs.insert(id);
    }

    fn is_held(&self, item: ArchiveItem) -> bool {
        self.refused.get(&item).is_some_and(|rejection| rejection.is_held)
    }
}

impl Core {
    /// The history has stored the batch that was last sent to it, but for what it refused.
    pub fn archived(&mut self, mut refused: Refused) {
        let Some(items) = self.archive.archiving.in_flight.take() else { return };
        let mut has_recovered = false;
        for item in items {
            if let ArchiveItem::Log(attempt) = item
                && !self.archive.archiving.refused.contains_key(&item)
            {
                self.archive.archiving.log_bytes -= size_of_log(&self.archive.archiving.logs[&attempt]);
            }
            match refused.remove(&item) {
                Some(why) => self.set_aside(item, why),
                None => {
                    has_recovered |= self.archive.archiving.refused.remove(&item).is_some();
                    self.note_archived(item);
                }
            }
        }
        if has_recovered {
            self.retry_refused();
        }
        self.plan_archiving();
    }

    pub(in crate::core) fn keep_log(&mut self, log: LogRecord) {
        let attempt = AttemptId(log.attempt_id);
        self.tx.workload().add_bytes(size_of_log(&log));
        self.archive.archiving.log_bytes += size_of_log(&log);
        self.archive.archiving.logs.insert(&mut self.tx, attempt, Arc::new(log));
        self.archive.archiving.unsent_logs.insert(attempt);
        self.plan_archiving();
    }

    pub(in crate::core) fn trace_shard(&mut self, run: RunId, item: u32) {
        if self.archive.archiving.shards_to_trace.len() < MAX_BACKLOG_RUNS {
            self.archive.archiving.shards_to_trace.insert((run, item));
            self.plan_archiving();
        }
    }

    pub(in crate::core) fn plan_archiving(&mut self) {
        let Archiving { unsent_runs, unsent_logs, shards_to_trace, in_flight, .. } = &self.archive.archiving;
        let waiting = unsent_runs.len().max(unsent_logs.len()).max(shards_to_trace.len());
        if in_flight.is_some() || waiting == 0 && self.unsent_minutes().next().is_none() {
            return;
        }
        if waiting >= BATCH_SIZE {
            self.tx.set_deadline(Deadline::Archive, self.tx.monotonic_ms());
        } else if self.tx.deadline(Deadline::Archive).is_none() {
            self.tx.set_deadline(Deadline::Archive, self.tx.monotonic_ms() + ARCHIVE_DELAY_MS);
        }
    }

    pub(in crate::core) fn send_to_history(&mut self) {
        let mut batch = ArchiveBatch { epoch: self.status.epoch(), ..Default::default() };
        while batch.logs.len() < BATCH_SIZE
            && let Some(attempt) = self.archive.archiving.unsent_logs.pop_first()
        {
            batch.logs.push(self.archive.archiving.logs[&attempt].clone());
        }
        // Logs go no later than their run, or pruning the run could leave them behind for ever.
        if self.archive.archiving.unsent_logs.is_empty() {
            self.add_finished_runs(&mut batch);
        }
        self.add_shards_to_trace(&mut batch);
        batch.minutes.extend(self.unsent_minutes().take(BATCH_SIZE));
        self.archive.archiving.in_flight = Some(batch.items());
        self.tx.emit(Effect::Archive(batch));
    }

    pub(in crate::core) fn retry_refused(&mut self) {
        let archiving = &mut self.archive.archiving;
        for item in archiving.to_retry.drain(..archiving.to_retry.len().min(RETRIED_AT_ONCE)) {
            let Some(rejection) = archiving.refused.get_mut(&item) else { continue };
            rejection.is_held = false;
            match item {
                ArchiveItem::Run(id) => archiving.unsent_runs.insert(id),
                ArchiveItem::Log(attempt) => archiving.unsent_logs.insert(attempt),
                ArchiveItem::Minute(_) => true,
            };
        }
        if !archiving.to_retry.is_empty() {
            self.tx.set_deadline(Deadline::ArchiveRefused, self.tx.monotonic_ms() + RETRY_REFUSED_AFTER_MS);
        }
        self.plan_archiving();
    }

    fn add_finished_runs(&mut self, batch: &mut ArchiveBatch) {
        let (mut shards, mut bytes) = (0, 0);
        while shards < SHARDS_IN_A_BATCH
            && bytes < BYTES_IN_A_BATCH
            && let Some(id) = self.archive.archiving.unsent_runs.pop_first()
        {
            let records = self.shared_run(id).expect("a run stays until it is archived");
            if let Some(job) = self.catalog.get(records.job()) {
                batch.keep_runs.insert(job.uid, job.definition.keep_runs());
            }
            shards += records.shards.len().max(1);
            bytes += records.record_sizes().sum::<usize>();
            batch.runs.push(records);
        }
    }

    fn add_shards_to_trace(&mut self, batch: &mut ArchiveBatch) {
        let budget = self.tx.workload().budget();
        while batch.unfinished.len() < BATCH_SIZE
            && !self.tx.workload().has_spent(budget)
            && let Some((id, item)) = self.archive.archiving.shards_to_trace.pop_first()
        {
            let Some(RunWithShards { run, shards }) = self.runs.get(id).map(|run| &*run.records) else {
                continue;
            };
            let (RunRecord { trigger, untraced, job_name, .. }, shard) = (run, &shards[item as usize]);
            let run = RunRecord {
                trigger: *trigger,
                untraced: *untraced,
                job_name: job_name.clone(),
                ..Default::default()
            };
            let traced = ShardRecord { item, attempts: shard.attempts.clone(), ..Default::default() };
            batch.unfinished.push(RunWithShards::new(run, vec![traced]));
            if shard.state() == RunState::Running {
                self.runs[id].records.write_shard(&mut self.tx, item);
            }
        }
    }

    fn unsent_minutes(&self) -> impl Iterator<Item = &MinuteRecord> {
        self.monitoring
            .metrics()
            .closed_minutes()
            .filter(|minute| !self.archive.archiving.is_held(ArchiveItem::Minute(minute.id)))
    }

    fn note_archived(&mut self, item: ArchiveItem) {
        match item {
            // A skipped run that has counted more times since is unsent again.
            ArchiveItem::Run(id) if self.archive.archiving.unsent_runs.contains(&id) => {}
            ArchiveItem::Run(id) => self.mark_archived(id),
            ArchiveItem::Log(attempt) => {
                self.archive.archiving.logs.remove(&mut self.tx, attempt);
            }
            ArchiveItem::Minute(id) => self.monitoring.remove_minute(&mut self.tx, id),
        }
    }

    fn set_aside(&mut self, item: ArchiveItem, why: String) {
        if self.archive.archiving.refused.is_empty() {
            let warning = format!("the history refuses a record, which stays in the store: {why}");
            self.tx.emit(Effect::Warn(warning));
        }
        if !self.archive.archiving.is_held(item) {
            self.archive.archiving.to_retry.push_back(item);
        }
        let since = self.archive.archiving.refused.get(&item).map_or(self.tx.wall(), |earlier| earlier.since);
        self.archive.archiving.refused.insert(item, Rejection { since, why, is_held: true });
        if self.tx.deadline(Deadline::ArchiveRefused).is_none() {
            self.tx.set_deadline(Deadline::ArchiveRefused, self.tx.monotonic_ms() + RETRY_REFUSED_AFTER_MS);
        }
    }
}

fn size_of_log(log: &LogRecord) -> usize {
    size_of::<LogRecord>() + log.tail.as_ref().map_or(0, |tail| tail.data.len())
}
