//! Runs that were submitted for later. There may be millions, so each stays encoded until it is due and
//! its job has room in its queue.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{ReasonCode, RunRecord};
use belfry_common::time::UnixMillis;
use prost::Message;

use super::catalog::job_was_deleted;
use super::run_index::DELAYED;
use super::runs::Run;
use super::{ClaimNews, Core, Entry, RunPosition, Timers};

/// Orphans are cancelled only as fast as the history takes them, so that they hold up nothing else.
const MAX_BACKLOG_FOR_ORPHANS: usize = 2000;

#[derive(Default)]
pub(super) struct Delayed {
    records: BTreeMap<RunId, Box<[u8]>>,
    pub next_due: Timers<JobUid, UnixMillis>,
    /// Those whose job has been deleted or has become a service.
    orphans: Vec<BTreeSet<RunPosition>>,
    /// The runs of deleted jobs that were not delayed, and are yet to be stopped.
    unpacked_orphans: BTreeSet<RunId>,
}

impl Delayed {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn get(&self, id: RunId) -> Option<RunRecord> {
        self.records.get(&id).map(|bytes| unpack(bytes))
    }

    /// The caller must see to the index.
    pub fn pack(&mut self, run: &RunRecord) {
        self.records.insert(RunId(run.id), run.encode_to_vec().into());
    }
}

impl Core {
    pub(super) fn delay_run(&mut self, run: &RunRecord) {
        self.delayed.pack(run);
        self.ledger.index.insert_on(DELAYED, run);
        self.arm_delayed(JobUid(run.job_uid));
    }

    pub(super) fn take_delayed(&mut self, id: RunId) -> Option<RunRecord> {
        let run = unpack(&self.delayed.records.remove(&id)?);
        self.ledger.index.remove_from(DELAYED, &run);
        Some(run)
    }

    /// Makes it an ordinary waiting run if it is delayed. Returns whether it is unfinished.
    pub(super) fn unpack_run(&mut self, id: RunId) -> bool {
        if let Some(run) = self.take_delayed(id) {
            self.insert_run(Run::new(Entry { run, shards: Vec::new() }, None));
        }
        self.runs.contains_key(&id)
    }

    pub(super) fn first_delayed(&self, job: JobUid) -> Option<RunPosition> {
        self.ledger.index.delayed_of(&self.jobs.get(&job)?.spec().name)?.first().copied()
    }

    pub(super) fn arm_delayed(&mut self, job: JobUid) {
        let due = self.next_to_release(job).map(|first| first.scheduled_at);
        match due.or_else(|| self.next_due_behind_the_queue(job)) {
            Some(time) => self.delayed.next_due.set(job, time),
            None => self.delayed.next_due.cancel(job),
        }
    }

    /// A tenant's consumer may lease a run that falls due while other tenants fill the job's queue.
    fn next_due_behind_the_queue(&self, job: JobUid) -> Option<UnixMillis> {
        let (spec, now) = (self.jobs.get(&job)?.spec(), self.now.wall());
        let delayed = self.ledger.index.delayed_of(&spec.name).filter(|_| spec.pull)?;
        let unannounced = self.delayed.next_due.due(job).filter(|due| *due <= now);
        unannounced.or_else(|| Some(delayed.range(RunPosition::first_at(now + 1)..).next()?.scheduled_at))
    }

    pub(super) fn release_due_runs(&mut self) {
        let now = self.now.wall();
        let budget = self.workload.budget();
        while !self.workload.has_spent(budget)
            && let Some((job, _)) = self.delayed.next_due.pop_due(now)
        {
            while !self.workload.has_spent(budget)
                && let Some(due) = self.next_to_release(job).filter(|first| first.scheduled_at <= now)
            {
                self.unpack_run(due.id);
                self.workload.add_small_thing();
            }
            if self.jobs[&job].spec().pull && self.jobs[&job].unstarted_count() >= self.config.queue_size {
                self.claim_news.insert(ClaimNews::Job(self.jobs[&job].spec().name.clone()));
            }
            self.admit(job);
        }
    }

    pub(super) fn orphan_delayed_runs(&mut self, job: JobUid) {
        let runs = self.ledger.index.disown_delayed(&self.jobs[&job].spec().name);
        self.delayed.orphans.extend((!runs.is_empty()).then_some(runs));
        self.delayed.next_due.cancel(job);
    }

    /// For a run without a process, whose job has been deleted.
    pub(super) fn orphan_run(&mut self, id: RunId) {
        self.delayed.unpacked_orphans.insert(id);
    }

    pub(super) fn cancel_next_orphan(&mut self) -> Option<()> {
        if let Some(id) = self.delayed.unpacked_orphans.pop_first() {
            self.stop_run(id, job_was_deleted());
            return Some(());
        }
        if self.archiving.backlog() >= MAX_BACKLOG_FOR_ORPHANS {
            return None;
        }
        match self.delayed.orphans.last_mut()?.pop_first() {
            Some(orphan) => {
                self.stop_run(orphan.id, ReasonCode::Cancelled.because("the job was deleted or replaced"))
            }
            None => {
                self.delayed.orphans.pop();
            }
        }
        Some(())
    }

    /// For a core that is being loaded, once it has its jobs.
    pub(super) fn index_delayed_runs(&mut self) {
        let has_job = |run: &RunRecord| {
            self.jobs.get(&JobUid(run.job_uid)).is_some_and(|job| !job.definition.is_service())
        };
        let mut orphans = BTreeSet::new();
        for run in self.delayed.records.values().map(|bytes| unpack(bytes)) {
            if has_job(&run) {
                self.ledger.index.insert_on(DELAYED, &run);
            } else {
                orphans.insert(RunPosition::of(&run));
            }
        }
        self.delayed.orphans.push(orphans);
    }

    fn next_to_release(&self, job: JobUid) -> Option<RunPosition> {
        self.first_delayed(job).filter(|_| self.jobs[&job].unstarted_count() < self.config.queue_size)
    }
}

fn unpack(bytes: &[u8]) -> RunRecord {
    RunRecord::decode(bytes).expect("it was encoded here")
}
