//! The instances of a pull job, and why a run waits for one.

use belfry_common::proto::{InstanceRecord, Reason, ReasonCode};
use belfry_common::time::UnixMillis;

use crate::core::catalog::job::Job;
use crate::core::runs::run::Run;
use crate::core::{Core, Deadline, Refusal};

pub struct InstanceView {
    pub record: InstanceRecord,
    pub heard_at: UnixMillis,
    /// Empty if the job's shards are not dealt out.
    pub shards: Vec<u32>,
    /// Its live attempts of the job.
    pub running: usize,
}

impl Core {
    pub fn instances(&self, job_name: &str) -> Result<Vec<InstanceView>, Refusal> {
        let (job, instances) = (self.catalog.find(job_name)?, self.runs.instances());
        let mut views = Vec::new();
        for record in instances.all().filter(|record| record.jobs.iter().any(|own| own == job_name)) {
            let runs = instances.attempts_of(&record.id).map(|(id, _)| self.runs.live_attempts()[&id].0);
            views.push(InstanceView {
                record: record.clone(),
                heard_at: self.tx.wall() - self.silence_ms(record) as i64,
                shards: Vec::new(),
                running: runs.filter(|run| self.runs[*run].records.job() == job.uid).count(),
            });
        }
        for item in 0..job.spec().shard_count {
            let owner = instances.owner_of(&job.definition, item);
            if let Some(Ok(index)) = owner.map(|id| views.binary_search_by(|view| view.record.id.cmp(id))) {
                views[index].shards.push(item);
            }
        }
        Ok(views)
    }

    /// For a run of a pull job that has a shard to lease.
    pub(super) fn consumer_reason(&self, job: &Job, run: &Run) -> Reason {
        let instances = self.runs.instances();
        let (item, owner) = match run.ready.first() {
            Some(&item) => (item, self.instance_of_shard(run, item)),
            None => (0, instances.owner_of(&job.definition, 0)),
        };
        ReasonCode::NoConsumer.because(match owner.and_then(|id| instances.get(id)) {
            Some(record) => format!(
                "shard {item} waits for instance '{}', which last polled {} s ago and is running {} shards",
                record.id,
                self.silence_ms(record) / 1000,
                instances.attempts_of(&record.id).count()
            ),
            None if instances.serving(&job.spec().name).is_empty() => {
                "no instance of an application runs the job, and no consumer has leased it".to_owned()
            }
            None => "it waits for one of the job's instances to take it, which needs a free place".to_owned(),
        })
    }

    fn silence_ms(&self, record: &InstanceRecord) -> u64 {
        let due = self.tx.deadline(Deadline::InstanceSilence(record.number)).unwrap_or(u64::MAX);
        (self.tx.monotonic_ms() + record.timeout_ms).saturating_sub(due)
    }
}
