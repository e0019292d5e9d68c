//! A job's definition, checked once, and the defaults of its policies.

mod checks;
mod doubts;
mod finish_by;
mod pipeline;
mod service;
mod versions;

pub use doubts::is_known_variable;

use std::collections::BTreeMap;

use crate::hash::stable_hash;
use crate::invalid::Invalid;
use crate::proto::{JobSpec, Overlap, TaskKind};
use crate::resources::Resources;
use crate::retry::RetryPolicy;
use crate::schedule::Schedule;
use crate::shard_parameters::parse_shard_parameters;

pub const SCRIPT_PROP: &str = "script.command.line";
pub const DEFAULT_KEEP_RUNS: u32 = 100_000;

/// A `JobSpec` that passed every check that needs no other record.
#[derive(Clone, Debug)]
pub struct Definition {
    spec: JobSpec,
    schedule: Option<Schedule>,
    retry: RetryPolicy,
    shard_parameters: BTreeMap<i64, String>,
    size_bytes: usize,
}

impl JobSpec {
    /// A job with the defaults of `/api/v1` and nothing to run yet.
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), shard_count: 1, cpu_milli: 100, memory_mb: 256, ..Self::default() }
    }

    /// What each shard asks for, without its app.
    pub fn size(&self) -> Resources {
        Resources { cpu_milli: self.cpu_milli, memory_mb: self.memory_mb }
    }

    pub fn script_line(&self) -> Option<&str> {
        self.props.get(SCRIPT_PROP).map(|line| line.trim()).filter(|line| !line.is_empty())
    }

    pub fn task_kind(&self) -> TaskKind {
        if self.http_url_prop().is_some() { TaskKind::Http } else { TaskKind::Process }
    }

    /// Its group may give it one in any case.
    pub fn asks_for_sandbox(&self) -> bool {
        self.sandbox || self.image.is_some() || self.no_network || !self.mounts.is_empty()
    }

    /// The stored secrets that it needs.
    pub fn secret_names(&self) -> impl Iterator<Item = &String> {
        self.secrets.values().chain(&self.image_pull_secret).chain(&self.hook_secret)
    }

    /// Whether the job has no command of its own, nor an image's.
    pub fn needs_bootstrap_script(&self) -> bool {
        !self.pull
            && self.image.is_none()
            && self.command.is_none()
            && self.script_line().is_none()
            && self.http_url_prop().is_none()
    }
}

impl Definition {
    /// Reads a stored job, which must open even if the rules for new ones have become stricter.
    pub fn restore(spec: JobSpec) -> Result<Self, Invalid> {
        let schedule = spec.schedule.as_ref().map(Schedule::from_spec).transpose()?.flatten();
        let shard_parameters = parse_shard_parameters(spec.shard_parameters.as_ref())?;
        let retry = RetryPolicy::of(&spec, spec.daemon && schedule.is_none())?;
        Ok(Self { size_bytes: prost::Message::encoded_len(&spec), spec, schedule, retry, shard_parameters })
    }

    /// As it is stored.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn spec(&self) -> &JobSpec {
        &self.spec
    }

    pub fn schedule(&self) -> Option<&Schedule> {
        self.schedule.as_ref()
    }

    pub fn is_service(&self) -> bool {
        self.spec.daemon && self.schedule.is_none()
    }

    pub fn shard_parameter(&self, item: u32) -> Option<&str> {
        self.shard_parameters.get(&i64::from(item)).map(String::as_str)
    }

    pub fn overlap(&self) -> Overlap {
        if self.spec.overlap.is_none() && self.spec.misfire { Overlap::QueueAll } else { self.spec.overlap() }
    }

    pub fn catch_up(&self) -> u32 {
        self.spec.catch_up.unwrap_or(if self.spec.misfire { 100 } else { 1 })
    }

    pub fn max_concurrent_runs(&self) -> usize {
        match (self.spec.max_concurrent_runs, self.overlap()) {
            (Some(limit), _) => limit as usize,
            (None, Overlap::Allow) => usize::MAX,
            (None, _) if self.spec.pull => usize::MAX,
            (None, _) => 1,
        }
    }

    pub fn max_concurrent_shards(&self) -> usize {
        self.spec.max_concurrent_shards.map_or(usize::MAX, |limit| limit as usize)
    }

    pub fn retry(&self) -> &RetryPolicy {
        &self.retry
    }

    /// How long after each scheduled time the job fires. It is the same for a name on every scheduler.
    pub fn jitter_offset_ms(&self) -> i64 {
        self.spec.jitter_ms.map_or(0, |jitter| stable_hash(0, &self.spec.name) % jitter.max(1)) as i64
    }

    pub fn after_timeout_ms(&self) -> u64 {
        self.spec.after_timeout_ms.unwrap_or(24 * 3_600_000)
    }

    pub fn kill_grace_ms(&self) -> u64 {
        self.spec.kill_grace_ms.unwrap_or(5000)
    }

    pub fn heartbeat_timeout_ms(&self) -> u64 {
        self.spec.heartbeat_timeout_ms.unwrap_or(30_000)
    }

    pub fn keep_runs(&self) -> u32 {
        self.spec.keep_runs.unwrap_or(DEFAULT_KEEP_RUNS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::job_spec::Command;

    fn definition(edit: impl FnOnce(&mut JobSpec)) -> Definition {
        let mut spec = JobSpec { command: Some(Command::Shell("true".into())), ..JobSpec::named("job") };
        edit(&mut spec);
        Definition::validate(spec).unwrap()
    }

    #[test]
    fn misfire_and_failover_change_only_defaults() {
        let plain = definition(|_| {});
        assert_eq!(
            (plain.overlap(), plain.catch_up(), plain.retry().spec.max_attempts),
            (Overlap::QueueOne, 1, 1)
        );
        let both = definition(|spec| {
            spec.misfire = true;
            spec.failover = true;
        });
        assert_eq!(
            (both.overlap(), both.catch_up(), both.retry().spec.max_attempts),
            (Overlap::QueueAll, 100, 3)
        );
        let chosen = definition(|spec| {
            spec.misfire = true;
            spec.catch_up = Some(0);
            spec.set_overlap(Overlap::QueueOne);
        });
        assert_eq!((chosen.overlap(), chosen.catch_up()), (Overlap::QueueOne, 0));
    }
}

/// How a job stands now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobState {
    Failing,
    Waiting,
    Running,
    Idle,
    Disabled,
}

crate::names!(JobState { Failing => "failing", Waiting => "waiting", Running => "running", Idle => "idle", Disabled => "disabled" });

impl JobState {
    /// What most needs an operator comes first.
    pub const BY_GRAVITY: [Self; 5] =
        [Self::Failing, Self::Waiting, Self::Running, Self::Idle, Self::Disabled];
}
