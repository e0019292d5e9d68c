//! A job's bounded summary of durations and use, and the size that follows from it.

use crate::proto::{RecentRun, Usage, UsageRecord, UsageSample};
use crate::resources::Resources;

const SAMPLES_KEPT: usize = 32;
/// A run's further attempts are merged into its last sample, so that one wide run does not push out all others.
const SAMPLES_OF_A_RUN: usize = 8;
/// A job that fails at once for a while must not lose what is known of its real work.
const FAILURES_KEPT: usize = 8;
const RUNS_KEPT: usize = 8;
/// The mean of the last two predicts the next run better than a longer history does (Tsafrir and others, 2007).
const RUNS_AVERAGED: usize = 2;
const MEMORY_STEP_MB: u64 = 16;
const CPU_STEP_MILLI: u64 = 50;
/// Starting any process takes a whole CPU for a moment, which is no reason to ask for one.
const LEAST_DURATION_MS: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percentiles {
    pub p50: u64,
    pub p95: u64,
    pub max: u64,
}

impl Percentiles {
    /// By nearest rank. `None` if there are no values.
    pub fn of(values: impl Iterator<Item = u64>) -> Option<Self> {
        let mut values = Vec::from_iter(values);
        values.sort_unstable();
        let (max, at) =
            (*values.last()?, |percent: usize| values[(values.len() * percent).div_ceil(100) - 1]);
        Some(Self { p50: at(50), p95: at(95), max })
    }
}

impl Usage {
    pub fn mean_cpu_milli(self, duration_ms: u64) -> u64 {
        self.cpu_ms * 1000 / duration_ms.max(LEAST_DURATION_MS)
    }

    /// Keeps sums of what a peer claims from overflowing.
    pub fn bounded(self) -> Self {
        Self { cpu_ms: self.cpu_ms.min(1 << 44), peak_memory_mb: self.peak_memory_mb.min(1 << 30) }
    }
}

impl UsageRecord {
    pub fn add(&mut self, run: u64, sample: UsageSample) {
        if let Some(duration_ms) = sample.duration_ms {
            add_duration(&mut self.runs, run, duration_ms);
        }
        match self.samples.iter_mut().filter(|own| own.run_id == run).nth(SAMPLES_OF_A_RUN - 1) {
            Some(last) => {
                last.duration_ms = last.duration_ms.max(sample.duration_ms);
                last.cpu_milli = last.cpu_milli.max(sample.cpu_milli);
                last.memory_mb = last.memory_mb.max(sample.memory_mb);
                last.exceeded_mb = last.exceeded_mb.max(sample.exceeded_mb);
                last.has_failed &= sample.has_failed;
            }
            None => {
                let mut failed = (0..self.samples.len()).filter(|index| self.samples[*index].has_failed);
                let oldest_failed =
                    failed.next().filter(|_| sample.has_failed && 1 + failed.count() >= FAILURES_KEPT);
                if let Some(index) = oldest_failed.or((self.samples.len() >= SAMPLES_KEPT).then_some(0)) {
                    self.samples.remove(index);
                }
                self.samples.push(UsageSample { run_id: run, ..sample });
            }
        }
    }

    pub fn percentiles(&self, value: fn(&UsageSample) -> Option<u64>) -> Option<Percentiles> {
        Percentiles::of(self.samples.iter().filter_map(value))
    }

    /// What this many shards of this size ask for beyond the suggestion.
    pub fn waste(&self, size: Resources, app_memory_mb: u64, shards: u32) -> Resources {
        let each = size.saturating_sub(self.suggestion(app_memory_mb).unwrap_or(size));
        Resources {
            cpu_milli: each.cpu_milli * u64::from(shards),
            memory_mb: each.memory_mb * u64::from(shards),
        }
    }

    /// What a shard should ask for beside its app's memory. Memory is a hard limit, so it goes by the highest peak.
    /// Attempts that failed can only raise it.
    pub fn suggestion(&self, app_memory_mb: u64) -> Option<Resources> {
        let cpu = self.percentiles(|sample| sample.cpu_milli.filter(|_| !sample.has_failed));
        self.samples.iter().find(|sample| !sample.has_failed)?;
        let needed = |sample: &UsageSample| {
            let by_peak = sample.memory_mb.map(|peak| peak + peak / 4 + MEMORY_STEP_MB);
            sample.exceeded_mb.map(|limit| 2 * limit).max(by_peak)
        };
        let memory_mb = self.samples.iter().filter_map(needed).max()?.saturating_sub(app_memory_mb);
        let cpu_milli = cpu.map_or(0, |cpu| cpu.p95 + cpu.p95 / 10);
        Some(Resources {
            cpu_milli: cpu_milli.max(1).next_multiple_of(CPU_STEP_MILLI),
            memory_mb: memory_mb.max(1).next_multiple_of(MEMORY_STEP_MB),
        })
    }
}

pub fn add_duration(runs: &mut Vec<RecentRun>, id: u64, duration_ms: u64) {
    if let Some(run) = runs.iter_mut().find(|run| run.id == id) {
        run.duration_ms = run.duration_ms.max(duration_ms);
        return;
    }
    if runs.len() >= RUNS_KEPT {
        runs.remove(0);
    }
    runs.push(RecentRun { id, duration_ms });
}

pub fn likely_duration_ms(runs: &[RecentRun]) -> Option<u64> {
    let latest = &runs[runs.len().saturating_sub(RUNS_AVERAGED)..];
    latest.iter().map(|run| run.duration_ms).sum::<u64>().checked_div(latest.len() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(duration_ms: u64, memory_mb: u64) -> UsageSample {
        UsageSample {
            duration_ms: Some(duration_ms),
            cpu_milli: Some(400),
            memory_mb: Some(memory_mb),
            ..UsageSample::default()
        }
    }

    #[test]
    fn failures_give_no_suggestion_and_do_not_push_out_successes() {
        let (mut record, failure) =
            (UsageRecord::default(), UsageSample { duration_ms: None, has_failed: true, ..sample(0, 1) });
        record.add(1, failure);
        assert_eq!(record.suggestion(0), None);
        record.add(2, sample(10, 300));
        let suggested = record.suggestion(0);
        for run in [3; 40].into_iter().chain(4..50) {
            record.add(run, UsageSample { cpu_milli: Some(1), ..failure });
        }
        assert_eq!((record.suggestion(0), record.samples.len()), (suggested, 9));
    }

    #[test]
    fn the_summary_is_bounded_and_a_wide_run_keeps_its_largest_shard() {
        let mut record = UsageRecord::default();
        for run in 1..=100 {
            record.add(run, sample(run * 10, 100));
        }
        assert_eq!(
            record.percentiles(|sample| sample.duration_ms),
            Some(Percentiles { p50: 840, p95: 990, max: 1000 })
        );
        assert_eq!(likely_duration_ms(&record.runs), Some(995));
        assert_eq!(record.suggestion(0), Some(Resources { cpu_milli: 450, memory_mb: 144 }));
        for shard in 0..1000 {
            record.add(101, sample(5, if shard == 500 { 800 } else { 10 }));
        }
        let memory = record.percentiles(|sample| sample.memory_mb);
        assert_eq!((record.samples.len(), memory), (32, Some(Percentiles { p50: 100, p95: 100, max: 800 })));
    }
}
