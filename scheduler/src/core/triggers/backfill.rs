//! Running a schedule's past times, and cancelling many runs at once.

use std::collections::BTreeSet;
use std::sync::Arc;

use belfry_common::hash::stable_hash;
use belfry_common::id::RunId;
use belfry_common::invalid::require;
use belfry_common::job::Definition;
use belfry_common::parameters::{Values, check_given};
use belfry_common::proto::{Pipeline, RunRecord, Trigger};
use belfry_common::time::UnixMillis;

use super::idempotency::{self, FirstUse};
use crate::core::{Core, Refusal, RunFilter, RunPosition};

const MAX_TIMES: u64 = 10_000;

#[derive(Clone, Debug, Default)]
pub struct Backfill {
    pub from: UnixMillis,
    pub to: UnixMillis,
    /// 0 leaves it to each job.
    pub parallel: u32,
    pub parameters: Values,
    pub idempotency_key: Option<String>,
    pub by: Option<String>,
}

impl Core {
    /// The jobs without an `after` that this one comes after, or else itself. In the order of their names.
    pub fn roots_of(&self, name: &str) -> Result<Vec<Arc<Definition>>, Refusal> {
        let (mut to_visit, mut seen, mut roots) =
            (vec![self.catalog.find(name)?], BTreeSet::new(), Vec::new());
        while let Some(job) = to_visit.pop() {
            if job.spec().after.is_empty() {
                roots.push(job.definition.clone());
            }
            let upstream = job.spec().after.iter().filter_map(|own| self.catalog.find(&own.job).ok());
            to_visit.extend(upstream.filter(|own| seen.insert(own.uid)));
        }
        roots.sort_by(|one, other| one.spec().name.cmp(&other.spec().name));
        Ok(roots)
    }

    /// The zone of the job's dates: its own, or that of the schedule that its workflow begins with.
    pub fn zone_of(&self, name: &str) -> Result<String, Refusal> {
        let roots = self.roots_of(name)?;
        let root = roots.iter().min_by_key(|root| root.schedule().is_none());
        Ok(root.and_then(|root| root.spec().schedule.as_ref()).map_or("UTC", |own| &own.time_zone).to_owned())
    }

    /// The past times in the range that all the job's roots have. Fails wherever the backfill itself would.
    pub fn backfill_times(&self, name: &str, asked: &Backfill) -> Result<Vec<UnixMillis>, Refusal> {
        let roots = self.roots_of(name)?;
        let mut schedules = Vec::new();
        for root in &roots {
            let own = &root.spec().name;
            let hint = if own == name { String::new() } else { format!(", and job '{name}' comes after it") };
            schedules.push(
                root.schedule()
                    .ok_or_else(|| Refusal::Conflict(format!("job '{own}' has no schedule{hint}")))?,
            );
        }
        let Backfill { from, to, .. } = *asked;
        require(from <= to, "to", "is before from")?;
        require(from <= self.tx.wall(), "from", "is in the future")?;
        let to = to.min(self.tx.wall());
        let sparsest =
            schedules.iter().map(|own| (own.count(from - 1, to), own)).min_by_key(|(count, _)| *count);
        let (count, sparsest) =
            sparsest.ok_or_else(|| Refusal::Conflict(format!("the jobs before '{name}' were deleted")))?;
        require(
            count <= MAX_TIMES,
            "to",
            &format!("the range holds {count} times, over the limit of 10,000"),
        )?;
        let times = std::iter::successors(sparsest.next_after(from - 1), |time| sparsest.next_after(*time));
        let is_shared =
            |time: &UnixMillis| schedules.iter().all(|own| own.next_after(time - 1) == Some(*time));
        let times = Vec::from_iter(times.take(count as usize).filter(is_shared));
        for root in &roots {
            self.check_queue_limit(self.catalog.find(&root.spec().name)?, times.len())?;
            parameters_for(root, &roots, asked)?;
        }
        self.check_unfinished_limit(times.len() * roots.len())?;
        Ok(times)
    }

    /// A run of each root for each of those times, or none. A key that has been used gives what is left of its runs.
    pub fn backfill(&mut self, name: &str, asked: &Backfill) -> Result<Vec<RunId>, Refusal> {
        let (roots, uid) = (self.roots_of(name)?, self.catalog.find(name)?.uid);
        let key =
            asked.idempotency_key.as_ref().map(|key| idempotency::digest(uid, &format!("backfill\n{key}")));
        let fingerprint =
            stable_hash(0, &serde_json::json!([asked.from, asked.to, asked.parameters]).to_string());
        if let Some(first) = key.and_then(|key| self.triggers.idempotency_keys.first_use(&key)) {
            if first.fingerprint != fingerprint {
                return Err(Refusal::Conflict(
                    "idempotencyKey: has been used with another body; use a new key".into(),
                ));
            }
            return Ok(self.backfilled_since(first.run, &roots, asked));
        }
        let (times, mut made) = (self.backfill_times(name, asked)?, Vec::new());
        for root in &roots {
            self.forget_closed_joins(&root.spec().name, asked.from, asked.to.min(self.tx.wall()));
        }
        for root in &roots {
            let (job, parameters) =
                (self.catalog.names()[&root.spec().name], parameters_for(root, &roots, asked)?);
            let pipeline = Pipeline { parameters, parallel: asked.parallel, ..Pipeline::default() }.stored();

            for time in &times {
                let record = self.new_run_record(job, Trigger::Backfill, *time);
                made.push(self.create_run(RunRecord {
                    pipeline: pipeline.clone(),
                    submitted_by: asked.by.clone(),
                    ..record
                }));
            }
        }
        if let Some((key, &run)) = key.zip(made.first()) {
            self.remember_key(key, FirstUse { run, fingerprint });
        }
        Ok(made)
    }

    /// Up to `limit` of the unfinished runs that match and are not already stopping, the latest first.
    pub fn runs_to_cancel(
        &self,
        filter: &RunFilter,
        limit: usize,
        wanted: impl Fn(&RunRecord) -> bool,
    ) -> Vec<RunId> {
        let is_wanted =
            |id: &RunId| self.record_of(*id).is_some_and(|run| run.reason.is_none() && wanted(&run));
        let mut found = Vec::from_iter(self.archive.index().unfinished(filter).filter(is_wanted).take(limit));
        found.sort_unstable_by(|one, other| other.cmp(one));
        found
    }

    fn backfilled_since(&self, first: RunId, roots: &[Arc<Definition>], asked: &Backfill) -> Vec<RunId> {
        let mut found = Vec::new();
        for root in roots {
            let range = RunFilter {
                earliest: asked.from,
                before: RunPosition::first_at(asked.to + 1),
                ..RunFilter::of_job(&root.spec().name)
            };
            found.extend(self.archive.index().page(&range).into_iter().rev());
        }
        found.retain(|id| {
            *id >= first && self.record_of(*id).is_some_and(|run| run.trigger() == Trigger::Backfill)
        });
        found
    }
}

/// Each root gets those that it declares. One that no root declares is refused.
fn parameters_for(root: &Definition, roots: &[Arc<Definition>], asked: &Backfill) -> Result<Values, Refusal> {
    let (specs, mut given) = (&root.spec().parameters, asked.parameters.clone());
    given.retain(|name, _| {
        specs.contains_key(name) || roots.iter().all(|own| !own.spec().parameters.contains_key(name))
    });
    Ok(check_given(specs, given)?)
}
