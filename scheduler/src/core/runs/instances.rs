//! The running copies of applications that execute pull jobs, and which shards are whose.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::AttemptId;
use belfry_common::job::Definition;
use belfry_common::proto::{InstanceRecord, ShardingStrategy};

use crate::core::{Table, Tx};

#[derive(Clone, Default)]
pub(in crate::core) struct Instances {
    records: Table<InstanceRecord>,
    ids_by_number: BTreeMap<u64, String>,
    /// By job: those that are not stopping, in descending order as ElasticJob's strategies take them.
    serving: BTreeMap<String, Vec<String>>,
    /// By instance: its live attempts, and whether it may have begun each.
    attempts: BTreeMap<String, BTreeMap<AttemptId, bool>>,
    /// The attempts that have passed their job's `timeout`, and whose log is awaited.
    pub(super) overdue: BTreeSet<AttemptId>,
}

impl Instances {
    pub fn get(&self, id: &str) -> Option<&InstanceRecord> {
        self.records.get(id)
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &InstanceRecord> {
        self.records.values()
    }

    pub fn id_of(&self, number: u64) -> &str {
        &self.ids_by_number[&number]
    }

    pub fn serving(&self, job_name: &str) -> &[String] {
        self.serving.get(job_name).map_or(&[], Vec::as_slice)
    }

    /// `None` if the job has no instance, or if any may take the shard.
    pub fn owner_of(&self, job: &Definition, item: u32) -> Option<&String> {
        let (spec, serving) = (job.spec(), self.serving(&job.spec().name));
        let is_queue = spec.shard_count == 1 && job.schedule().is_none();
        let strategy = match spec.sharding_strategy {
            _ if serving.is_empty() || spec.broadcast => return None,
            Some(_) => spec.sharding_strategy(),
            None if is_queue => return None,
            // It begins at another instance for each name, so jobs of one shard are spread too.
            None => ShardingStrategy::RoundRobin,
        };
        serving.get(strategy.owner(&spec.name, item, spec.shard_count, serving.len()))
    }

    pub fn attempts_of(&self, id: &str) -> impl Iterator<Item = (AttemptId, bool)> {
        self.attempts.get(id).into_iter().flatten().map(|(attempt, is_seen)| (*attempt, *is_seen))
    }

    pub fn holds(&self, id: &str, attempt: AttemptId) -> bool {
        self.attempts.get(id).is_some_and(|attempts| attempts.contains_key(&attempt))
    }

    pub fn insert(&mut self, tx: &mut Tx, record: InstanceRecord) {
        self.remove(tx, &record.id);
        for job in record.jobs.iter().filter(|_| !record.stopping) {
            let serving = self.serving.entry(job.clone()).or_default();
            serving.insert(serving.partition_point(|other| *other > record.id), record.id.clone());
        }
        self.ids_by_number.insert(record.number, record.id.clone());
        self.records.insert(tx, record.id.clone(), record);
    }

    pub fn remove(&mut self, tx: &mut Tx, id: &str) -> Option<InstanceRecord> {
        let record = self.records.remove(tx, id.to_owned())?;
        self.ids_by_number.remove(&record.number);
        for job in &record.jobs {
            let Some(serving) = self.serving.get_mut(job) else { continue };
            serving.retain(|other| other != id);
            if serving.is_empty() {
                self.serving.remove(job);
            }
        }
        Some(record)
    }

    pub fn note_attempt(&mut self, id: &str, attempt: AttemptId, is_seen: bool) {
        self.attempts.entry(id.to_owned()).or_default().insert(attempt, is_seen);
    }

    pub fn forget_attempt(&mut self, id: &str, attempt: AttemptId) {
        self.overdue.remove(&attempt);
        let Some(attempts) = self.attempts.get_mut(id) else { return };
        attempts.remove(&attempt);
        if attempts.is_empty() {
            self.attempts.remove(id);
        }
    }
}
