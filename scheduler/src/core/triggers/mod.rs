//! Where runs come from: schedules, submissions, workflows and repeats.

pub(super) mod backfill;
pub(super) mod delayed;
pub(super) mod firing;
pub(super) mod idempotency;
pub(super) mod inheritance;
pub(super) mod position;
mod repeated_steps;
pub(super) mod repeats;
pub(super) mod submissions;
pub(super) mod workflows;

use std::collections::BTreeMap;

use belfry_common::id::JobUid;
use belfry_common::proto::{JobSpec, PositionRecord};
use belfry_common::time::UnixMillis;
use foldhash::HashMap;

use crate::core::{HashTable, Timers, Tx};
use delayed::Delayed;
use idempotency::IdempotencyKeys;
use workflows::Workflows;

#[derive(Default)]
pub(super) struct Triggers {
    /// How far each job's schedule has got.
    positions: HashTable<PositionRecord>,
    next_fires: Timers<JobUid, UnixMillis>,
    /// On the monotonic clock: the first free moment for counting a disabled job's times.
    next_count_ms: u64,
    /// The runs that were submitted for later, until they are due.
    delayed: Delayed,
    idempotency_keys: IdempotencyKeys,
    workflows: Workflows,
    /// Each job's stretches, by first and last time, in which each millisecond has a run. Only a shortcut.
    taken_times: HashMap<JobUid, BTreeMap<UnixMillis, UnixMillis>>,
}

impl Triggers {
    pub fn add_job(&mut self, tx: &mut Tx, spec: &JobSpec, position: PositionRecord) {
        let uid = JobUid(position.job_uid);
        self.workflows.link(uid, spec);
        self.positions.insert(tx, uid, position);
    }

    pub fn relink_job(&mut self, uid: JobUid, old: &JobSpec, new: &JobSpec) {
        self.workflows.unlink(uid, old);
        self.workflows.link(uid, new);
    }

    pub fn remove_job(&mut self, tx: &mut Tx, uid: JobUid, spec: &JobSpec) {
        self.workflows.unlink(uid, spec);
        self.positions.remove(tx, uid);
        self.next_fires.cancel(uid);
        self.taken_times.remove(&uid);
    }

    pub fn position(&self, job: JobUid) -> &PositionRecord {
        &self.positions[&job]
    }

    pub fn positions(&self) -> &HashTable<PositionRecord> {
        &self.positions
    }

    pub fn delayed(&self) -> &Delayed {
        &self.delayed
    }

    pub fn idempotency_keys(&self) -> &IdempotencyKeys {
        &self.idempotency_keys
    }

    pub fn workflows(&self) -> &Workflows {
        &self.workflows
    }

    #[cfg(test)]
    pub fn next_fires(&self) -> &Timers<JobUid, UnixMillis> {
        &self.next_fires
    }

    /// For a forecast, without the delayed runs and the idempotency keys.
    pub fn copy(&self) -> Self {
        Self {
            positions: self.positions.clone(),
            next_fires: self.next_fires.clone(),
            next_count_ms: self.next_count_ms,
            workflows: self.workflows.clone(),
            ..Self::default()
        }
    }

    pub fn stop_firing(&mut self) {
        self.next_fires = Timers::default();
    }

    /// When it next has something to do.
    pub fn next_time(&self) -> Option<UnixMillis> {
        let times = [
            self.next_fires.earliest(),
            self.delayed.next_due.earliest(),
            self.idempotency_keys.next_expiry(),
        ];
        times.into_iter().flatten().min()
    }
}
