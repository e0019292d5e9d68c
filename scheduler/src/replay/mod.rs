//! `belfry simulate`: a job log, replayed through the real core in simulated time.
//!
//! This stands in for the driver and the agents. The core is told what a user would tell it, and learns a run time
//! only from the report of the attempt's end.

mod swf;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use anyhow::Context;
use belfry_common::id::RunId;
use belfry_common::proto::{
    AttemptState, Hello, JobSpec, Launch, Overlap, PROTOCOL_VERSION, Report, job_spec::Command,
    leader_message::Kind,
};

pub use swf::JobLog;

use crate::core::{AgentTimeout, Config, Core, Effect, LinkId, Now, Submission};
use swf::LoggedJob;

/// Where the log's second 0 is put: 2001-01-01, in Unix seconds.
const ORIGIN: i64 = 978_307_200;
/// Shorter runs count as this long in the slowdown, or they would outweigh all others.
const SLOWDOWN_BOUND_SECONDS: i64 = 10;
const NEVER_MS: u64 = 1 << 50;

pub struct Replay {
    core: Core,
    processors: u32,
    /// In the log's seconds.
    now: i64,
    /// The runs that have a shard yet to start, each with how many.
    waiting: HashMap<RunId, (LoggedJob, u32)>,
    /// By the time at which they end.
    endings: BTreeMap<i64, Vec<(LinkId, Report)>>,
    starts: BTreeMap<i64, i64>,
}

/// Times are in seconds.
pub struct Schedule {
    /// When each job started, by its number.
    pub starts: BTreeMap<i64, i64>,
    /// The mean of `max(1, (wait + run) / max(run, 10 s))`.
    pub slowdown: f64,
    pub mean_wait: f64,
    pub longest_wait: i64,
    /// The part of all processor time, from the first submission to the last end, that jobs took.
    pub utilization: f64,
}

impl Replay {
    /// A cluster of agents with one CPU each. `settings` are `KEY=VALUE`.
    pub fn new(processors: u32, settings: &[String]) -> anyhow::Result<Self> {
        let (queue_policy, queue_max_wait_ms) = crate::settings::read_for_replay(settings)?;
        let config = Config {
            queue_policy,
            queue_max_wait_ms,
            agent_timeout: AgentTimeout::fixed(NEVER_MS),
            queue_size: usize::MAX,
            max_unfinished_runs: usize::MAX,
            max_backlog_log_bytes: usize::MAX,
            ..Config::default()
        };
        let mut core = Core::load(config, clock(0), Vec::new())?;
        core.lead(1);
        for number in 0..processors {
            let (name, protocol) = (format!("processor{number}"), PROTOCOL_VERSION);
            core.agent_joined(
                LinkId(number.into()),
                Hello { name, protocol, cpu_milli: 1000, memory_mb: 1024, ..Hello::default() },
            );
        }
        Ok(Self {
            core,
            processors,
            now: 0,
            waiting: HashMap::new(),
            endings: BTreeMap::new(),
            starts: BTreeMap::new(),
        })
    }

    /// `on_progress` is told how many jobs have started.
    pub fn run(mut self, log: &JobLog, mut on_progress: impl FnMut(usize)) -> anyhow::Result<Schedule> {
        let mut coming = log.jobs.iter().peekable();
        while self.starts.len() < log.jobs.len() {
            let next_event = coming
                .peek()
                .map(|job| job.submitted)
                .into_iter()
                .chain(self.endings.keys().next().copied())
                .min();
            let next_event = next_event.context("jobs are waiting although no processor is in use")?;
            // The core's timers matter only while work waits. They are rounded up to the log's whole seconds.
            let timer = self.core.idle_time().filter(|_| !self.waiting.is_empty());
            self.now = timer.map_or(next_event, |wait| {
                next_event.min(self.now + (wait.as_micros().div_ceil(1_000_000) as i64).max(1))
            });
            self.core.set_time(clock(self.now));
            for (link, report) in self.endings.remove(&self.now).unwrap_or_default() {
                self.core.agent_reported(link, report);
            }
            while let Some(job) = coming.next_if(|job| job.submitted == self.now) {
                self.submit(job)?;
            }
            self.settle();
            on_progress(self.starts.len());
        }
        Ok(Schedule::of(&log.jobs, self.starts, self.processors))
    }

    /// Jobs of one user, size and limit are runs of one job.
    fn submit(&mut self, job: &LoggedJob) -> anyhow::Result<()> {
        let name = format!("user{}-{}x{}s", job.user, job.processors, job.limit);
        if self.core.stored_job(&name).is_none() {
            let spec = JobSpec {
                command: Some(Command::Shell("true".into())),
                cpu_milli: 1000,
                shard_count: job.processors,
                gang: true,
                overlap: Some(Overlap::Allow.into()),
                timeout_ms: Some(job.limit as u64 * 1000),
                ..JobSpec::named(&name)
            };
            self.core.put_job(spec, None)?;
        }
        let run = self
            .core
            .submit(&name, Submission { by: Some(format!("user{}", job.user)), ..Submission::default() })?;
        self.waiting.insert(run, (*job, job.processors));
        Ok(())
    }

    /// Until the core has nothing more to do at this moment.
    fn settle(&mut self) {
        loop {
            for effect in self.core.settle().effects {
                match effect {
                    Effect::Send(link, order) => {
                        if let Kind::Launch(launch) = *order {
                            self.start(link, &launch);
                        }
                    }
                    Effect::Archive(_) => self.core.archived(Default::default()),
                    _ => {}
                }
            }
            if self.core.idle_time().is_none_or(|wait| !wait.is_zero()) {
                return;
            }
        }
    }

    fn start(&mut self, link: LinkId, launch: &Launch) {
        let run = RunId(launch.assignment().run_id);
        let (job, unstarted) = self.waiting.get_mut(&run).expect("each shard is launched once");
        let state = if job.has_timed_out { AttemptState::TimedOut } else { AttemptState::Succeeded };
        let ends = self.now + job.run_time;
        let report = Report {
            attempt_id: launch.attempt_id,
            state: state.into(),
            started_at: Some(clock(self.now).wall()),
            ended_at: Some(clock(ends).wall()),
            ..Report::default()
        };
        self.endings.entry(ends).or_default().push((link, report));
        *unstarted -= 1;
        if *unstarted == 0 {
            self.starts.insert(job.number, self.now);
            self.waiting.remove(&run);
        }
    }
}

impl Schedule {
    fn of(jobs: &[LoggedJob], starts: BTreeMap<i64, i64>, processors: u32) -> Self {
        let wait = |job: &LoggedJob| starts[&job.number] - job.submitted;
        let mean =
            |value: &dyn Fn(&LoggedJob) -> f64| jobs.iter().map(value).sum::<f64>() / jobs.len() as f64;
        let slowdown = |job: &LoggedJob| {
            ((wait(job) + job.run_time) as f64 / job.run_time.max(SLOWDOWN_BOUND_SECONDS) as f64).max(1.0)
        };
        let span =
            jobs.iter().map(|job| starts[&job.number] + job.run_time).max().unwrap_or(0) - jobs[0].submitted;
        let busy: f64 = jobs.iter().map(|job| job.run_time as f64 * f64::from(job.processors)).sum();
        Self {
            slowdown: mean(&slowdown),
            mean_wait: mean(&|job| wait(job) as f64),
            longest_wait: jobs.iter().map(wait).max().unwrap_or(0),
            utilization: busy / (span as f64 * f64::from(processors)),
            starts,
        }
    }
}

fn clock(second: i64) -> Now {
    Now { wall_micros: (ORIGIN + second) * 1_000_000, monotonic_ms: second as u64 * 1000 }
}
