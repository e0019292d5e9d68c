//! Learning from each attempt that ends, and resizing a job with `autoSize`.

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{AttemptRecord, AttemptState, JobSpec, UsageSample};
use belfry_common::resources::Resources;

use super::ceilings_of;
use crate::core::Core;

impl Core {
    /// For the shard's last attempt, which has just ended. `limit_mb` is the memory that it had.
    pub(in crate::core) fn learn_from(&mut self, id: RunId, item: u32, limit_mb: u64) {
        let run = &self.runs[id];
        let job = run.records.job();
        let sample = sample_of(self.last_attempt(id, item), run.is_service(), limit_mb);
        let Some(sample) = sample.filter(|_| self.catalog.contains(job)) else { return };
        let definition = run.definition.clone().expect("the run has started");
        self.estimates.add_sample(&mut self.tx, job, id, sample);
        // A consumer's work says nothing of how long the submitter's processes take.
        if let Some((submitter, duration_ms)) = run.records.run.submitted_by.as_ref().zip(sample.duration_ms)
            && !definition.spec().pull
        {
            self.estimates.add_duration(&mut self.tx, submitter, id, duration_ms);
        }
        if self.resize(job, definition.spec()) {
            self.retry_runs_of(job);
        }
        if sample.duration_ms.is_some() && self.placement.queue().expectation_of(job).is_some() {
            self.revise_expectation(job);
        }
    }

    /// The memory of the run's next attempts, if `autoSize` has made that more than this.
    pub(in crate::core) fn larger_memory_for(&self, id: RunId, limit_mb: u64) -> Option<u64> {
        let (run, spec) = (&self.runs[id], self.runs[id].started_with().spec());
        let memory_mb = self.class_for(run.records.job(), spec, 1, None).demand.memory_mb;
        (spec.auto_size.is_some() && !run.is_stopping() && memory_mb > limit_mb).then_some(memory_mb)
    }

    /// Follows the job's use, if it has `autoSize`. Returns whether its size has changed.
    pub(in crate::core) fn resize(&mut self, job: JobUid, spec: &JobSpec) -> bool {
        let Some(usage) = spec.auto_size.and_then(|_| self.estimates.usage_of(job)) else { return false };
        let app_memory_mb = self.catalog.app_of(spec).map_or(0, |app| app.spec.memory_mb);
        let Some(suggested) = usage.suggestion(app_memory_mb) else { return false };
        let before = self.estimates.size_of(job, spec);
        // An attempt that failed may have ended before it needed much. And each change makes a new request class.
        let may_shrink = usage.samples.iter().any(|sample| sample.duration_ms.is_some());
        let follow = |size: u64, suggested: u64| {
            if suggested > size || may_shrink && suggested < size - size / 5 { suggested } else { size }
        };
        let wanted = Resources {
            cpu_milli: follow(before.cpu_milli, suggested.cpu_milli),
            memory_mb: follow(before.memory_mb, suggested.memory_mb),
        };
        let mut after = wanted.each_min(ceilings_of(spec));
        if !before.covers(after) {
            let together = if spec.gang { spec.shard_count } else { 1 };
            let app = Resources { cpu_milli: 0, memory_mb: app_memory_mb };
            let possible =
                self.placement.largest_possible(&self.class_for(job, spec, together, None), after + app);
            let possible = possible.saturating_sub(app);
            after.cpu_milli = after.cpu_milli.min(possible.cpu_milli.max(before.cpu_milli));
            after.memory_mb = after.memory_mb.min(possible.memory_mb.max(before.memory_mb));
        }
        if after != before {
            self.estimates.set_size(&mut self.tx, job, after);
        }
        after != before
    }
}

fn sample_of(attempt: &AttemptRecord, is_service: bool, limit_mb: u64) -> Option<UsageSample> {
    let lifetime_ms = (attempt.ended_at? - attempt.started_at?).max(0) as u64;
    let is_whole = match attempt.state() {
        AttemptState::Succeeded | AttemptState::TimedOut => true,
        AttemptState::Failed | AttemptState::OutOfMemory => false,
        AttemptState::Killed if is_service => false,
        AttemptState::Killed | AttemptState::Lost | AttemptState::Starting | AttemptState::Running => {
            return None;
        }
    };
    let sample = UsageSample {
        duration_ms: (is_whole && !is_service).then_some(lifetime_ms),
        cpu_milli: attempt.usage.map(|usage| usage.mean_cpu_milli(lifetime_ms)),
        memory_mb: attempt.usage.map(|usage| usage.peak_memory_mb),
        exceeded_mb: (attempt.state() == AttemptState::OutOfMemory).then_some(limit_mb),
        ..UsageSample::default()
    };
    (sample != UsageSample::default())
        .then_some(UsageSample { has_failed: attempt.state() == AttemptState::Failed, ..sample })
}
