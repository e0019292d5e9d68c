//! Whether and when a failed shard is tried again.

use crate::hash::stable_hash;
use crate::invalid::{Invalid, require};
use crate::proto::{Backoff, JobSpec, RetrySpec, ScheduleSpec};
use crate::schedule::Schedule;
use crate::time::UnixMillis;

pub const DEFAULT_MAX_ATTEMPTS: u32 = 3;
/// A shard's attempts share one record.
const MAX_ATTEMPTS: u32 = 1000;
const SERVICE_MAX_DELAY_MS: u64 = 60_000;

/// A job's `retry`, or what stands in for it.
#[derive(Clone, Debug)]
pub struct RetryPolicy {
    pub spec: RetrySpec,
    cron: Option<Schedule>,
}

impl RetrySpec {
    /// What `"retry": {}` means.
    pub fn usual() -> Self {
        let max_attempts = DEFAULT_MAX_ATTEMPTS;
        Self { max_attempts, delay_ms: 1000, factor: 2.0, max_delay_ms: 300_000, ..Self::default() }
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        require(
            (1..=MAX_ATTEMPTS).contains(&self.max_attempts),
            "retry.maxAttempts",
            "must be from 1 to 1,000",
        )?;
        require((1.0..=1000.0).contains(&self.factor), "retry.factor", "must be from 1 to 1,000")?;
        require(
            self.max_delay_ms >= self.delay_ms,
            "retry.maxDelay",
            "must not be shorter than retry.delay",
        )?;
        require(self.deadline_ms != Some(0), "retry.deadline", "must be more than zero")?;
        let steps = (1..=MAX_ATTEMPTS as usize).contains(&self.ladder_ms.len());
        require(
            steps || self.backoff() != Backoff::Ladder,
            "retry.delays",
            "must list 1 to 1,000 durations",
        )?;
        require(self.cron.is_some() || self.backoff() != Backoff::Cron, "retry.cron", "is required")?;
        let codes = self.except_exit_codes.iter().all(|code| (1..=255).contains(code));
        require(codes && self.except_exit_codes.len() < 256, "retry.exceptExitCodes", "must be from 1 to 255")
    }
}

impl RetryPolicy {
    pub(crate) fn of(job: &JobSpec, is_service: bool) -> Result<Self, Invalid> {
        let spec = job.retry.clone().unwrap_or_else(|| match job {
            _ if is_service => RetrySpec { max_delay_ms: SERVICE_MAX_DELAY_MS, ..RetrySpec::usual() },
            _ if job.failover => RetrySpec::usual(),
            _ => RetrySpec { max_attempts: 1, ..RetrySpec::usual() },
        });
        let time_zone = job.schedule.as_ref().map_or("UTC", |schedule| &schedule.time_zone).to_owned();
        let times = ScheduleSpec { cron: spec.cron.clone(), time_zone, ..Default::default() };
        let cron = Schedule::from_spec(&times).map_err(|error| Invalid::new("retry.cron", error.problem))?;
        require(!cron.as_ref().is_some_and(Schedule::is_impossible), "retry.cron", "never matches")?;
        Ok(Self { spec, cron })
    }

    /// The pause after this many failures. `None` if a cron has no further time.
    pub fn delay_after(&self, failures: u32, now: UnixMillis, seed: u64) -> Option<u64> {
        let RetrySpec { delay_ms, factor, max_delay_ms, ref ladder_ms, .. } = self.spec;
        let step = failures.saturating_sub(1);
        Some(match self.spec.backoff() {
            Backoff::Fixed => delay_ms,
            Backoff::Exponential => ((delay_ms as f64 * factor.powf(step.into())) as u64).min(max_delay_ms),
            Backoff::Ladder => *ladder_ms.get(step as usize).or(ladder_ms.last())?,
            Backoff::Cron => (self.cron.as_ref()?.next_after(now)? - now) as u64,
            Backoff::Random => delay_ms + stable_hash(seed, "") % (max_delay_ms - delay_ms + 1),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(backoff: Backoff, edit: impl FnOnce(&mut RetrySpec)) -> [u64; 5] {
        let mut retry = RetrySpec { backoff: backoff.into(), ..RetrySpec::usual() };
        edit(&mut retry);
        let policy =
            RetryPolicy::of(&JobSpec { retry: Some(retry), ..JobSpec::named("job") }, false).unwrap();
        [1, 2, 3, 10, 999].map(|failures| policy.delay_after(failures, 61_500, failures.into()).unwrap())
    }

    #[test]
    fn each_backoff_gives_its_delays() {
        assert_eq!(delays(Backoff::Exponential, |_| {}), [1000, 2000, 4000, 300_000, 300_000]);
        assert_eq!(delays(Backoff::Fixed, |_| {}), [1000; 5]);
        assert_eq!(delays(Backoff::Ladder, |retry| retry.ladder_ms = vec![5, 70, 30]), [5, 70, 30, 30, 30]);
        assert_eq!(delays(Backoff::Cron, |retry| retry.cron = Some("*/5 * * * *".into())), [238_500; 5]);
        let random = delays(Backoff::Random, |retry| retry.max_delay_ms = 2000);
        assert!(random.iter().all(|delay| (1000..=2000).contains(delay)) && random[0] != random[1]);
    }
}
