//! Runs that someone asks for: now, later, or many at once; and changing one that waits.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::hash::stable_hash;
use belfry_common::id::{JobUid, RunId};
use belfry_common::invalid::{Invalid, check_process_text, require};
use belfry_common::outcome::check_json;
use belfry_common::proto::{RunRecord, RunTags, Trigger};
use belfry_common::run::check_tag;
use belfry_common::time::UnixMillis;

use super::idempotency::{self, FirstUse};
use crate::core::catalog::job::Job;
use crate::core::state::store_limits::Growth;
use crate::core::{Core, Refusal, RunFilter};

const MAX_TAKEN_SPANS: usize = 1000;
/// Of a stored run without its parameter and its state.
const RUN_BYTES: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Due {
    #[default]
    Now,
    At(UnixMillis),
    After(u64),
}

#[derive(Clone, Debug, Default)]
pub struct Submission {
    pub parameter: Option<String>,
    pub due: Due,
    pub idempotency_key: Option<String>,
    pub tags: RunTags,
    /// JSON text.
    pub state: Option<String>,
    /// Empty for all shards.
    pub items: BTreeSet<u32>,
    pub by: Option<String>,
    /// As they were given. Each is JSON text.
    pub parameters: belfry_common::parameters::Values,
    pub hook_body: Option<Vec<u8>>,
}

impl Submission {
    pub fn validate(&self) -> Result<(), Invalid> {
        check_process_text("parameter", self.parameter.as_deref().unwrap_or_default())?;
        self.idempotency_key.iter().try_for_each(|key| check_tag("idempotencyKey", key))?;
        self.state.iter().try_for_each(|state| check_json("state", state))?;
        self.tags.validate()
    }

    /// Stored, so it must not change with a release.
    fn fingerprint(&self) -> u64 {
        let due = match self.due {
            Due::Now => None,
            Due::At(time) => Some(("at", time.to_string())),
            Due::After(delay) => Some(("delay", delay.to_string())),
        };
        let add = |hash, (name, text): (&str, &str)| stable_hash(stable_hash(hash, name), text);
        let texts = [("parameter", &self.parameter), ("state", &self.state)];
        let hash = texts.into_iter().filter_map(|(name, text)| Some((name, text.as_deref()?))).fold(0, add);
        let hash = due.iter().fold(hash, |hash, (name, text)| add(hash, (name, text)));
        let hash = self.tags.ids().fold(hash, add);
        let hash = self
            .parameters
            .iter()
            .fold(hash, |hash, (name, json)| add(stable_hash(hash, "parameters"), (name, json)));
        self.tags
            .labels
            .iter()
            .fold(stable_hash(hash, "labels"), |hash, (key, value)| add(hash, (key, value)))
    }

    fn fill(self, run: RunRecord) -> RunRecord {
        let Self { parameter, tags, state, items, by, parameters, hook_body, .. } = self;
        RunRecord {
            // A run that is edited keeps what it has.
            pipeline: run.pipeline.clone().or_else(|| {
                belfry_common::proto::Pipeline { parameters, hook_body, ..Default::default() }.stored()
            }),
            parameter,
            tags: tags.stored(),
            initial_state: state,
            submitted_by: by,
            only_items: items.into_iter().collect(),
            ..run
        }
    }
}

impl Core {
    /// The run waits its turn, and is never dropped.
    pub fn submit(&mut self, job_name: &str, submission: Submission) -> Result<RunId, Refusal> {
        submission.validate()?;
        Ok(self.submit_all(job_name, vec![submission])?[0])
    }

    /// All or none. Each must have been validated. One whose idempotency key has been used gives the run of that time.
    pub fn submit_all(&mut self, job_name: &str, mut batch: Vec<Submission>) -> Result<Vec<RunId>, Refusal> {
        let (job, is_batch) = (self.catalog.find(job_name)?, batch.len() > 1);
        for (index, submission) in batch.iter_mut().enumerate() {
            let checked = belfry_common::parameters::check_given(
                &job.spec().parameters,
                std::mem::take(&mut submission.parameters),
            );
            submission.parameters = checked
                .map_err(|error| if is_batch { error.within(&format!("[{index}]")) } else { error })?;
        }
        let uid = job.uid;
        let bytes = self.check_batch(job, &batch)?;
        if bytes > 0 {
            let delayed = self.archive.index().delayed_of(job_name).map_or(0, BTreeSet::len);
            self.make_store_space(Growth {
                bytes,
                times: 1
                    + self.runs.of(job.uid).unstarted_count()
                    + self.runs.of(job.uid).blocked.len()
                    + delayed,
            })?;
        }
        self.note_growth(bytes);
        let accept = |submission: Submission| {
            let key = submission.idempotency_key.as_ref().map(|key| idempotency::digest(uid, key));
            if let Some(first) = key.and_then(|key| self.triggers.idempotency_keys.first_use(&key)) {
                return first.run;
            }
            let key = key.map(|key| (key, submission.fingerprint()));
            let record = self.submitted_record(uid, Trigger::Api, submission);
            let id = self.create_run(record);
            if let Some((key, fingerprint)) = key {
                self.remember_key(key, FirstUse { run: id, fingerprint });
            }
            id
        };
        Ok(batch.into_iter().map(accept).collect())
    }

    /// Changes a run that has not started. `edit` gets what it says now, with `Due::Now` for "unchanged".
    pub fn edit_run(
        &mut self,
        id: RunId,
        edit: impl FnOnce(&mut Submission) -> Result<(), Invalid>,
    ) -> Result<(), Refusal> {
        let unstarted =
            || Some(self.runs.get(id).filter(|run| run.definition.is_none())?.records.run.clone());
        let old = self
            .triggers
            .delayed
            .get(id)
            .or_else(unstarted)
            .filter(|run| self.catalog.contains(JobUid(run.job_uid)));
        let old = old.ok_or_else(|| {
            Refusal::Conflict(format!("run {id} has started or ended, so it cannot be changed"))
        })?;
        let mut new = Submission {
            parameter: old.parameter.clone(),
            tags: old.tags().clone(),
            state: old.initial_state.clone(),
            items: old.only_items.iter().copied().collect(),
            by: old.submitted_by.clone(),
            ..Submission::default()
        };
        edit(&mut new)?;
        new.validate()?;
        let has_own_time = old.trigger() == Trigger::Api && old.lineage.is_none();
        require(has_own_time || new.due == Due::Now, "at", "only a submitted run can be given another time")?;
        let (job, mut run) = (JobUid(old.job_uid), old);
        if new.due != Due::Now {
            self.withdraw_deadlines(&mut run);
            run.scheduled_at = self.take_time(job, new.due);
            run.delayed = run.scheduled_at > self.tx.wall();
        }
        let mut replaced = None;
        if self.take_delayed(id).is_none() {
            self.withdraw_request(id);
            replaced = Some(self.take_run(id).records);
        }
        self.create_run(new.fill(run));
        if let Some(records) = &replaced {
            self.unpin_runs_of(records);
        }
        self.admit(job);
        Ok(())
    }

    pub(in crate::core) fn submitted_record(
        &mut self,
        job: JobUid,
        trigger: Trigger,
        submission: Submission,
    ) -> RunRecord {
        let time = self.take_time(job, submission.due);
        let delayed = trigger == Trigger::Api && time > self.tx.wall();
        submission.fill(RunRecord { delayed, ..self.new_run_record(job, trigger, time) })
    }

    /// Whether the job takes this many more due runs.
    pub(in crate::core) fn check_queue_limit(&self, job: &Job, count: usize) -> Result<(), Refusal> {
        let (name, waiting, size) =
            (&job.spec().name, self.runs.of(job.uid).unstarted_count(), self.config.queue_size);
        if job.definition.is_service() {
            let why =
                format!("job '{name}' is a service, which runs while it is enabled and cannot be triggered");
            return Err(Refusal::Conflict(why));
        }
        if count > 0 && waiting + count > size {
            let advice = if count > size { "ask for fewer at once" } else { "try again later" };
            return Err(Refusal::QueueFull(format!(
                "job '{name}' has {waiting} runs waiting, and {count} more would pass job_state_queue_size ({size}); \
                 {advice}"
            )));
        }
        Ok(())
    }

    /// A dependent job gets one run for a time, so each run that is asked for needs its own.
    fn take_time(&mut self, job: JobUid, due: Due) -> UnixMillis {
        let time = self.due_time(due);
        let has_dependents = self.triggers.workflows.has_dependents(&self.catalog[job].spec().name);
        if has_dependents && !matches!(due, Due::At(_)) { self.take_free_time(job, time) } else { time }
    }

    /// The first from `wanted` that no run has, and that no schedule will fire on.
    fn take_free_time(&mut self, uid: JobUid, wanted: UnixMillis) -> UnixMillis {
        let (job, now) = (&self.catalog[uid], self.tx.wall());
        let taken_times = self.triggers.taken_times.entry(uid).or_default();
        let known = taken_times.range(..=wanted).next_back().filter(|(_, last)| **last >= wanted);
        let (first, mut time) = known.map_or((wanted, wanted), |(first, last)| (*first, last + 1));
        // Whole seconds to come are left to a schedule that the job may yet be given.
        let is_scheduled = |time: UnixMillis| {
            time > now && time % 1000 == 0
                || job
                    .definition
                    .schedule()
                    .is_some_and(|schedule| schedule.next_after(time - 1) == Some(time))
        };
        let has_run = |time| {
            self.archive.index().find(&RunFilter::of_job(&job.spec().name).latest_at(time)).next().is_some()
        };
        while is_scheduled(time) || has_run(time) {
            time += 1;
        }
        if taken_times.len() >= MAX_TAKEN_SPANS {
            taken_times.clear();
        }
        taken_times.insert(first, time);
        time
    }

    /// Rounded up, so that a delay is never cut short.
    fn due_time(&self, due: Due) -> UnixMillis {
        match due {
            Due::Now | Due::After(0) => self.tx.wall(),
            Due::At(time) => time,
            Due::After(delay) => (self.tx.now().wall_micros + 999).div_euclid(1000) + delay as i64,
        }
    }

    /// Gives about how many bytes its new runs take.
    fn check_batch(&self, job: &Job, batch: &[Submission]) -> Result<usize, Refusal> {
        let (mut new_keys, mut new, mut due, mut bytes) = (BTreeMap::new(), 0, 0, 0);
        for submission in batch {
            if let Some(key) = &submission.idempotency_key {
                let (digest, fingerprint) = (idempotency::digest(job.uid, key), submission.fingerprint());
                let stored = self.triggers.idempotency_keys.first_use(&digest).map(|first| first.fingerprint);
                match stored.or_else(|| new_keys.insert(digest, fingerprint)) {
                    Some(first) if first == fingerprint => continue,
                    Some(_) => {
                        let why =
                            format!("idempotencyKey: '{key}' has been used with another body; use a new key");
                        return Err(Refusal::Conflict(why));
                    }
                    None => {}
                }
            }
            new += 1;
            bytes += RUN_BYTES
                + submission.hook_body.as_ref().map_or(0, Vec::len)
                + submission
                    .parameter
                    .iter()
                    .chain(&submission.state)
                    .chain(submission.parameters.values())
                    .map(String::len)
                    .sum::<usize>();
            due += usize::from(self.due_time(submission.due) <= self.tx.wall());
        }
        let limit = self.config.max_unfinished_runs;
        if !new_keys.is_empty() && self.triggers.idempotency_keys.len() + new_keys.len() > limit {
            return Err(Refusal::QueueFull(format!("the store is at its limit of {limit} idempotency keys")));
        }
        self.check_queue_limit(job, due)?;
        self.check_unfinished_limit(new)?;
        Ok(bytes)
    }
}
