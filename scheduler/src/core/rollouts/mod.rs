//! Which version each shard of a job with `update` runs, and the way from one version to the next.
//!
//! The catalog has what users last asked for. A *version* is a copy of that, so the shards that are not yet
//! replaced, and a rollback, can still start from what was there before.

mod changes;
mod replacing;
pub(super) mod survey;
pub(super) mod versions;

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::{AttemptId, JobUid};
use belfry_common::proto::{RolloutRecord, SecretRecord};

use crate::core::{Table, Tx};
use versions::{EarlierSecret, Version};

#[derive(Clone, Default)]
pub(super) struct Rollouts {
    records: Table<RolloutRecord>,
    versions: Table<Version>,
    earlier_secrets: Table<EarlierSecret>,
    /// What has changed in this tick. A manifest may change a job and its app, and that is one new version.
    changes: BTreeMap<JobUid, Change>,
    /// The services whose replicas must be looked at before the tick ends.
    dirty: BTreeSet<JobUid>,
    clocks: BTreeMap<JobUid, Clocks>,
}

#[derive(Clone, Copy, Default)]
struct Change {
    of_definition: bool,
    of_app_or_secret: bool,
}

/// On the monotonic clock. They are not stored, so a new leader starts each afresh.
#[derive(Clone, Default)]
struct Clocks {
    healthy_since: BTreeMap<AttemptId, u64>,
    /// When each attempt that has left the endpoints is stopped.
    stop_at: BTreeMap<AttemptId, u64>,
    /// By shard: since when the rollout has waited for it.
    waiting_since: BTreeMap<u32, u64>,
    /// The first replica that should be replaced or moved and cannot be, with the reason.
    blocked: Option<(u32, String)>,
}

impl Rollouts {
    pub fn get(&self, job: JobUid) -> Option<&RolloutRecord> {
        self.records.get(&job)
    }

    pub fn version(&self, job: JobUid, number: u64) -> Option<&Version> {
        self.versions.get(&(job, number))
    }

    pub fn all_versions(&self) -> impl Iterator<Item = &Version> {
        self.versions.values()
    }

    pub fn earlier_secret(&self, name: &str, generation: u64) -> Option<&SecretRecord> {
        self.earlier_secrets.get(&(name.to_owned(), generation)).map(|own| &own.0)
    }

    pub fn blocked(&self, job: JobUid) -> Option<&(u32, String)> {
        self.clocks.get(&job)?.blocked.as_ref()
    }

    pub fn has_work_left(&self) -> bool {
        !self.dirty.is_empty() || !self.changes.is_empty()
    }

    pub fn insert(&mut self, tx: &mut Tx, record: RolloutRecord) {
        self.records.insert(tx, JobUid(record.job_uid), record);
    }

    pub fn insert_version(&mut self, tx: &mut Tx, version: Version) {
        self.versions.insert(tx, (version.job, version.number), version);
    }

    pub fn insert_earlier_secret(&mut self, tx: &mut Tx, secret: SecretRecord) {
        self.earlier_secrets.insert(tx, (secret.name.clone(), secret.generation), EarlierSecret(secret));
    }

    /// Before a secret gets another value.
    pub fn keep_secret_if_used(&mut self, tx: &mut Tx, secret: &SecretRecord) {
        if self.uses_secret(&secret.name, secret.generation) {
            self.insert_earlier_secret(tx, secret.clone());
        }
    }

    /// So that they are sealed with today's key.
    pub fn rewrite_earlier_secrets(&mut self, tx: &mut Tx) {
        for id in Vec::from_iter(self.earlier_secrets.keys().cloned()) {
            self.earlier_secrets.edit(tx, id);
        }
    }

    /// Does nothing for a job without `update`.
    pub fn note_new_app_or_secret(&mut self, job: JobUid) {
        if self.records.contains_key(&job) {
            self.changes.entry(job).or_default().of_app_or_secret = true;
        }
    }

    /// Does nothing for a job without `update`.
    pub fn look_again(&mut self, job: JobUid) {
        if self.records.contains_key(&job) {
            self.dirty.insert(job);
        }
    }

    pub fn forget(&mut self, tx: &mut Tx, job: JobUid) {
        if self.records.remove(tx, job).is_some() {
            self.changes.remove(&job);
            self.dirty.remove(&job);
            self.clocks.remove(&job);
            self.keep_only(tx, job, &BTreeSet::new());
        }
    }

    fn keep_only(&mut self, tx: &mut Tx, job: JobUid, numbers: &BTreeSet<u64>) {
        let own = self.versions.range((job, 0)..=(job, u64::MAX)).map(|(id, _)| *id);
        for id in Vec::from_iter(own.filter(|(_, number)| !numbers.contains(number))) {
            let version = self.versions.remove(tx, id).expect("it was listed");
            for (name, generation) in version.secrets {
                if self.earlier_secret(&name, generation).is_some() && !self.uses_secret(&name, generation) {
                    self.earlier_secrets.remove(tx, (name, generation));
                }
            }
        }
    }

    fn uses_secret(&self, name: &str, generation: u64) -> bool {
        self.versions.values().any(|version| version.secrets.get(name) == Some(&generation))
    }
}
