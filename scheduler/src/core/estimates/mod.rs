//! What jobs have used and how long they have taken, and what follows for their next attempts.

mod learning;

use std::sync::Arc;

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{JobSpec, SubmitterRecord, UsageRecord, UsageSample};
use belfry_common::resources::Resources;
use belfry_common::usage::{add_duration, likely_duration_ms};

use crate::core::{HashTable, Key, Stored, Table, Tx};

/// Single sign-on may bring any number of names.
const MAX_SUBMITTERS: usize = 2000;

#[derive(Clone, Default)]
pub(super) struct Estimates {
    /// Readers share them.
    jobs: HashTable<Arc<UsageRecord>>,
    submitters: Table<SubmitterRecord>,
}

impl Stored for Arc<UsageRecord> {
    type Id = JobUid;

    fn key(job: JobUid) -> Key {
        Key::Usage(job)
    }
}

impl Estimates {
    pub fn usage_of(&self, job: JobUid) -> Option<&Arc<UsageRecord>> {
        self.jobs.get(&job)
    }

    pub fn submitter(&self, name: &str) -> Option<&SubmitterRecord> {
        self.submitters.get(name)
    }

    /// How long an attempt will probably take. It decides whether the attempt may fill a gap.
    pub fn likely_ms(&self, job: JobUid, spec: &JobSpec, submitter: Option<&str>) -> Option<u64> {
        let own = self.jobs.get(&job).and_then(|usage| likely_duration_ms(&usage.runs));
        let estimate = own.or(spec.expected_duration_ms).or_else(|| self.likely_ms_of(submitter?));
        estimate.into_iter().chain(spec.timeout_ms).min()
    }

    /// How long it may well take. Reservations are planned by this, since a plan that is too early leaves capacity idle.
    pub fn longest_ms(&self, job: JobUid, spec: &JobSpec, submitter: Option<&str>) -> Option<u64> {
        let own = self.jobs.get(&job).and_then(|usage| usage.runs.iter().map(|run| run.duration_ms).max());
        let estimate =
            own.or(spec.expected_duration_ms).or(spec.timeout_ms).or_else(|| self.likely_ms_of(submitter?));
        estimate.into_iter().chain(spec.timeout_ms).min()
    }

    /// The likely and the longest time, unless there is only a timeout to go by.
    pub fn known_ms(&self, job: JobUid, spec: &JobSpec) -> Option<[u64; 2]> {
        let is_known = spec.expected_duration_ms.is_some()
            || self.jobs.get(&job).is_some_and(|usage| !usage.runs.is_empty());
        Some([self.likely_ms(job, spec, None)?, self.longest_ms(job, spec, None)?]).filter(|_| is_known)
    }

    /// What a shard is charged and limited by, without its app.
    pub fn size_of(&self, job: JobUid, spec: &JobSpec) -> Resources {
        let learned = spec.auto_size.and_then(|_| self.jobs.get(&job)).filter(|usage| usage.memory_mb > 0);
        learned.map_or(spec.size(), |usage| {
            Resources { cpu_milli: usage.cpu_milli, memory_mb: usage.memory_mb }.each_min(ceilings_of(spec))
        })
    }

    pub fn insert_usage(&mut self, tx: &mut Tx, usage: UsageRecord) {
        self.jobs.insert(tx, JobUid(usage.job_uid), Arc::new(usage));
    }

    pub fn insert_submitter(&mut self, tx: &mut Tx, submitter: SubmitterRecord) {
        self.submitters.insert(tx, submitter.name.clone(), submitter);
    }

    pub fn forget_job(&mut self, tx: &mut Tx, job: JobUid) {
        self.jobs.remove(tx, job);
    }

    /// `autoSize` begins again from the job's first guess, and so within today's agents and quotas.
    pub fn forget_size(&mut self, tx: &mut Tx, job: JobUid) {
        if self.jobs.get(&job).is_some_and(|usage| usage.memory_mb > 0) {
            self.set_size(tx, job, Resources::default());
        }
    }

    fn likely_ms_of(&self, submitter: &str) -> Option<u64> {
        likely_duration_ms(&self.submitters.get(submitter)?.runs)
    }

    fn add_sample(&mut self, tx: &mut Tx, job: JobUid, run: RunId, sample: UsageSample) {
        if !self.jobs.contains_key(&job) {
            self.insert_usage(tx, UsageRecord { job_uid: job.0, ..Default::default() });
        }
        Arc::make_mut(self.jobs.edit(tx, job)).add(run.0, sample);
    }

    fn add_duration(&mut self, tx: &mut Tx, submitter: &str, run: RunId, duration_ms: u64) {
        if !self.submitters.contains_key(submitter) {
            if self.submitters.len() >= MAX_SUBMITTERS
                && let Some(idlest) =
                    self.submitters.values().min_by_key(|own| own.runs.last().map(|run| run.id))
            {
                self.submitters.remove(tx, idlest.name.clone());
            }
            self.insert_submitter(tx, SubmitterRecord { name: submitter.to_owned(), runs: Vec::new() });
        }
        add_duration(&mut self.submitters.edit(tx, submitter.to_owned()).runs, run.0, duration_ms);
    }

    fn set_size(&mut self, tx: &mut Tx, job: JobUid, size: Resources) {
        let usage = Arc::make_mut(self.jobs.edit(tx, job));
        usage.cpu_milli = size.cpu_milli;
        usage.memory_mb = size.memory_mb;
    }
}

fn ceilings_of(spec: &JobSpec) -> Resources {
    let ceilings = spec.auto_size.unwrap_or_default();
    Resources {
        cpu_milli: ceilings.max_cpu_milli.unwrap_or(u64::MAX),
        memory_mb: ceilings.max_memory_mb.unwrap_or(u64::MAX),
    }
}
