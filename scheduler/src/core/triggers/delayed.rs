//! Runs that were submitted for later. There may be millions, so each stays encoded until it is due and
//! its job has space in its queue.

use std::collections::BTreeSet;

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{ReasonCode, RunRecord};
use belfry_common::time::UnixMillis;
use prost::Message;

use crate::core::archive::run_index::DELAYED;
use crate::core::catalog::job_was_deleted;
use crate::core::runs::run::Run;
use crate::core::{ConsumerWakeup, Core, Key, RunPosition, RunWithShards, Stored, StoredRun, Table, Timers};

/// Orphans are cancelled only as fast as the history takes them, so that they hold up nothing else.
const MAX_BACKLOG_FOR_ORPHANS: usize = 2000;

#[derive(Default)]
pub(in crate::core) struct Delayed {
    records: Table<PackedRun>,
    pub(super) next_due: Timers<JobUid, UnixMillis>,
    /// Those whose job has been deleted or has become a service.
    orphans: Vec<BTreeSet<RunPosition>>,
    /// The runs of deleted jobs that were not delayed, and are yet to be stopped.
    unpacked_orphans: BTreeSet<RunId>,
}

/// An encoded `RunRecord`.
struct PackedRun(Box<[u8]>);

impl Stored for PackedRun {
    type Id = RunId;

    fn key(id: RunId) -> Key {
        Key::Run(id)
    }
}

impl PackedRun {
    fn unpack(&self) -> RunRecord {
        RunRecord::decode(&*self.0).expect("it was encoded here")
    }
}

impl Delayed {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn get(&self, id: RunId) -> Option<RunRecord> {
        self.records.get(&id).map(PackedRun::unpack)
    }
}
impl Core {
    /// Encoded, the earliest first.
    pub(in crate::core) fn delayed_runs_through(&self, until: UnixMillis, limit: usize) -> Vec<Box<[u8]>> {
        let filter =
            crate::core::RunFilter { before: RunPosition::first_at(until + 1), ..Default::default() };
        let due = self.archive.index().matches(DELAYED, &filter).take(limit);
        due.map(|position| self.triggers.delayed.records[&position.id].0.clone()).collect()
    }

    /// The caller must see to the index.
    pub(in crate::core) fn pack_run(&mut self, run: &RunRecord) {
        self.triggers.delayed.records.insert(
            &mut self.tx,
            RunId(run.id),
            PackedRun(run.encode_to_vec().into()),
        );
    }
    pub(in crate::core) fn delay_run(&mut self, run: &RunRecord) {
        self.pack_run(run);
        self.archive.index_mut().insert_on(DELAYED, run);
        self.arm_delayed(JobUid(run.job_uid));
    }

    pub(in crate::core) fn take_delayed(&mut self, id: RunId) -> Option<RunRecord> {
        let run = self.triggers.delayed.records.hand_over(id)?.unpack();
        self.archive.index_mut().remove_from(DELAYED, &run);
        Some(run)
    }

    /// Makes it an ordinary waiting run if it is delayed. Returns whether it is unfinished.
    pub(in crate::core) fn unpack_run(&mut self, id: RunId) -> bool {
        if let Some(run) = self.take_delayed(id) {
            self.insert_run(Run::new(StoredRun::unchanged(RunWithShards { run, shards: Vec::new() }), None));
        }
        self.runs.contains(id)
    }

    pub(in crate::core) fn first_delayed(&self, job: JobUid) -> Option<RunPosition> {
        self.archive.index().delayed_of(&self.catalog.get(job)?.spec().name)?.first().copied()
    }

    pub(in crate::core) fn arm_delayed(&mut self, job: JobUid) {
        let due = self.next_to_release(job).map(|first| first.scheduled_at);
        match due.or_else(|| self.next_due_behind_the_queue(job)) {
            Some(time) => self.triggers.delayed.next_due.set(job, time),
            None => self.triggers.delayed.next_due.cancel(job),
        }
    }

    /// A tenant's consumer may lease a run that falls due while other tenants fill the job's queue.
    fn next_due_behind_the_queue(&self, job: JobUid) -> Option<UnixMillis> {
        let (spec, now) = (self.catalog.get(job)?.spec(), self.tx.wall());
        let delayed = self.archive.index().delayed_of(&spec.name).filter(|_| spec.pull)?;
        let unannounced = self.triggers.delayed.next_due.due(job).filter(|due| *due <= now);
        unannounced.or_else(|| Some(delayed.range(RunPosition::first_at(now + 1)..).next()?.scheduled_at))
    }

    pub(in crate::core) fn release_due_runs(&mut self) {
        let now = self.tx.wall();
        let budget = self.tx.workload().budget();
        while !self.tx.workload().has_spent(budget)
            && let Some((job, _)) = self.triggers.delayed.next_due.pop_due(now)
        {
            while !self.tx.workload().has_spent(budget)
                && let Some(due) = self.next_to_release(job).filter(|first| first.scheduled_at <= now)
            {
                self.unpack_run(due.id);
                self.expect_due_run(due.id);
                self.tx.workload().add_small_thing();
            }
            if self.catalog[job].spec().pull && self.runs.of(job).unstarted_count() >= self.config.queue_size
            {
                self.tx.tell_consumers(ConsumerWakeup::Job(self.catalog[job].spec().name.clone()));
            }
            self.admit(job);
        }
    }

    pub(in crate::core) fn orphan_delayed_runs(&mut self, job: JobUid) {
        let runs = self.archive.index_mut().disown_delayed(&self.catalog[job].spec().name);
        if !runs.is_empty() {
            self.triggers.delayed.orphans.push(runs);
        }
        self.triggers.delayed.next_due.cancel(job);
    }

    /// For a run without a process, whose job has been deleted.
    pub(in crate::core) fn orphan_run(&mut self, id: RunId) {
        self.triggers.delayed.unpacked_orphans.insert(id);
    }

    pub(in crate::core) fn cancel_next_orphan(&mut self) -> Option<()> {
        if let Some(id) = self.triggers.delayed.unpacked_orphans.pop_first() {
            self.stop_run(id, job_was_deleted());
            return Some(());
        }
        if self.archive.archiving().backlog() >= MAX_BACKLOG_FOR_ORPHANS {
            return None;
        }
        match self.triggers.delayed.orphans.last_mut()?.pop_first() {
            Some(orphan) => {
                self.stop_run(orphan.id, ReasonCode::Cancelled.because("the job was deleted or replaced"))
            }
            None => {
                self.triggers.delayed.orphans.pop();
            }
        }
        Some(())
    }

    /// For a core that is being loaded, once it has its jobs.
    pub(in crate::core) fn index_delayed_runs(&mut self) {
        let has_job = |run: &RunRecord| {
            self.catalog.get(JobUid(run.job_uid)).is_some_and(|job| !job.definition.is_service())
        };
        let mut orphans = BTreeSet::new();
        for run in self.triggers.delayed.records.values().map(PackedRun::unpack) {
            if has_job(&run) {
                self.archive.index_mut().insert_on(DELAYED, &run);
            } else {
                orphans.insert(RunPosition::of(&run));
            }
        }
        self.triggers.delayed.orphans.push(orphans);
    }

    fn next_to_release(&self, job: JobUid) -> Option<RunPosition> {
        self.first_delayed(job).filter(|_| self.runs.of(job).unstarted_count() < self.config.queue_size)
    }
}
