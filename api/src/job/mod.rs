//! A job. Whatever a reply shows can be sent back without changing the job.
//!
//! `reading.rs` and `showing.rs` name every field without `..`, so a new one cannot be forgotten in either.

mod auto_size;
mod elasticjob;
mod pipeline;
mod reading;
mod retry;
mod schedule;
mod service;
mod showing;
mod status;
#[cfg(test)]
mod tests;
mod upstream;

use std::collections::BTreeMap;

use belfry_common::names;
use belfry_common::proto::{Handler, Overlap, ShardingStrategy};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

pub use auto_size::AutoSize;
pub use elasticjob::{read_elasticjob_job, show_elasticjob_job};
pub use pipeline::{ApprovalPolicy, Hook, Parameter, WaitFor, parameter_values};
pub(crate) use reading::read_priority;
pub use retry::RetryPolicy;
pub use schedule::{Dst, PreviewLength, PreviewedTime, ScheduleFields, SchedulePreview};
pub use service::{HealthCheck, UpdatePolicy};
pub use status::{
    Explanation, JobFilter, JobOrder, JobStatus, LastRun, Replicas, StatusQuery, Workflow, WorkflowJob,
};
pub use upstream::Upstream;

use crate::page::Page;
use crate::run::Reason;
use crate::values::{Choice, Duration, TextMap, TextOrList, Time, amounts, read_only};
use schedule::{DstChoice, HolidayChoice};

pub type JobList = Page<Job>;

/// The fields that turn something on even as an empty object.
pub const SWITCHES: [&str; 3] = ["approval", "autoSize", "update"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExecutionType {
    Transient,
    Daemon,
}

names!(ExecutionType { Transient => "TRANSIENT", Daemon => "DAEMON" });

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Network {
    Host,
    None,
}

names!(Network { Host => "host", None => "none" });

type NetworkChoice = Choice<Network>;
type ExecutionTypeChoice = Choice<ExecutionType>;
type HandlerChoice = Choice<Handler>;
type OverlapChoice = Choice<Overlap>;
type StrategyChoice = Choice<ShardingStrategy>;

/// What to run, when, and with how much CPU and memory. A reply leaves out the fields that are not set.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(examples(json!({ "command": "date", "every": "1h" })))]
pub struct Job {
    /// Its name. A request may leave it out, since the path has it.
    pub job_name: Option<String>,
    /// The app that is downloaded for it. Its command runs in the app's folder.
    pub app_name: Option<String>,
    /// The CPUs that each shard asks for. The default is 0.1.
    pub cpu_count: Option<f64>,
    /// The memory of each shard in MiB, which is a hard limit. The default is 256.
    #[serde(rename = "memoryMB")]
    pub memory_mb: Option<f64>,
    /// A `TRANSIENT` job, the default, takes capacity for each attempt. A `DAEMON` keeps its capacity between
    /// runs, and without a schedule it is a service that always runs.
    pub job_execution_type: Option<ExecutionTypeChoice>,
    /// When it runs, as a Quartz or five-field cron expression.
    pub cron: Option<String>,
    /// How many shards each run has. The default is 1.
    #[schema(minimum = 1, maximum = 10000)]
    pub sharding_total_count: Option<i64>,
    /// A parameter for each shard, as `0=north,1=south` or as a list.
    pub sharding_item_parameters: Option<TextOrList>,
    /// The parameter of a run that is given none of its own.
    pub job_parameter: Option<String>,
    /// Whether a lost or failed attempt is repeated without a `retry` policy.
    #[schema(default = false)]
    pub failover: Option<bool>,
    /// ElasticJob's switch for making up missed times. It changes the defaults of `overlap` and `catchUp`.
    #[schema(default = false)]
    pub misfire: Option<bool>,
    /// ElasticJob's way to assign shards to agents or instances, in place of `route`.
    #[schema(value_type = Option<StrategyChoice>)]
    pub job_sharding_strategy_type: Option<String>,
    /// What is done when a shard fails for good. A handler that sends a message reads its settings from
    /// `props`.
    #[schema(value_type = Option<HandlerChoice>)]
    pub job_error_handler_type: Option<String>,
    /// A note for people.
    pub description: Option<String>,
    /// ElasticJob's properties, such as `script.command.line` and `http.uri`. Replies mask secrets.
    #[schema(value_type = Option<BTreeMap<String,String>>)]
    pub props: Option<TextMap>,
    /// When it runs, as an interval, in place of `cron`.
    pub every: Option<Duration>,
    /// The zone of its schedule, such as `Europe/Berlin`. The default is the scheduler's.
    pub time_zone: Option<String>,
    /// What happens to a time that the clocks go forward over. The default is `shift`.
    pub dst: Option<DstChoice>,
    /// The first time or date of its schedule.
    pub start_at: Option<String>,
    /// The last time or date of its schedule.
    pub end_at: Option<String>,
    /// Dates on which it does not run, such as `2027-01-01` or `2027-12-24/2027-12-26`.
    pub exclude_dates: Option<Vec<String>>,
    /// The named calendar whose weekends and holidays its `cron` avoids.
    pub calendar: Option<String>,
    /// Whether a time on such a day is left out, which is the default, or moves to the business day `before` or `after`.
    #[schema(inline)]
    pub on_holiday: Option<HolidayChoice>,
    /// The most by which its times are delayed. The delay is the same for every run of the job.
    pub jitter: Option<Duration>,
    /// The jobs whose runs it waits for. It gets one run for each time that they share.
    pub after: Option<Vec<Upstream>>,
    /// How long it waits for the rest of those runs once the first has ended. The default is 24h.
    pub after_timeout: Option<Duration>,
    /// What happens to a time that is due while an earlier run is unfinished. The default is `queueOne`.
    pub overlap: Option<OverlapChoice>,
    /// How many of the latest times that were missed in an outage still run. The default is 1.
    #[schema(maximum = 10000)]
    pub catch_up: Option<u32>,
    /// How many of its runs may be running at once.
    #[schema(minimum = 1)]
    pub max_concurrent_runs: Option<u32>,
    /// What it runs. A string goes to `sh -c`, and a list is the program with its arguments.
    pub command: Option<TextOrList>,
    /// Variables for its processes. Replies mask those that look like secrets.
    #[schema(value_type = Option<BTreeMap<String,String>>)]
    pub env: Option<TextMap>,
    /// For each variable, the name of the stored secret that it is to hold.
    #[schema(value_type = Option<BTreeMap<String,String>>)]
    pub secrets: Option<TextMap>,
    /// How long an attempt may run before it is stopped.
    pub timeout: Option<Duration>,
    /// The time between SIGTERM and SIGKILL. The default is 5s.
    pub kill_grace: Option<Duration>,
    /// How long a warm worker may be silent during an attempt. The default is 30s.
    pub heartbeat_timeout: Option<Duration>,
    /// When a failed shard is tried again.
    #[schema(inline)]
    pub retry: Option<RetryPolicy>,
    /// A URL to which each finished run is posted.
    pub callback: Option<String>,
    /// The group whose quotas and fair share it counts against.
    pub group: Option<String>,
    /// Waiting work with a higher priority is placed first. The default is 0.
    pub priority: Option<i64>,
    /// The most shards of one run on one agent.
    pub max_shards_per_agent: Option<u32>,
    /// Whether consumers lease its runs, in place of agents running them.
    pub pull: Option<bool>,
    /// Whether a run's success cancels the idle runs with the same `correlationId`.
    pub close_alternatives: Option<bool>,
    /// Whether all the shards of a run must start together.
    #[schema(default = false)]
    pub gang: Option<bool>,
    /// Whether each run has one shard on every agent that matches, or for a pull job on every instance.
    #[schema(default = false)]
    pub broadcast: Option<bool>,
    /// Whether a shard must never have two live copies, even when an agent is cut off.
    #[schema(default = false)]
    pub exclusive: Option<bool>,
    /// The labels that an agent must have.
    #[schema(value_type = Option<BTreeMap<String,String>>)]
    pub constraints: Option<TextMap>,
    /// Which of the agents with free capacity a shard goes to.
    #[schema(examples("spread", "pack", "roundRobin", "random", "lru", "consistentHash"))]
    pub route: Option<String>,
    /// How many shards of one run may be running at once.
    #[schema(minimum = 1)]
    pub max_concurrent_shards: Option<u32>,
    /// How many of its finished runs the history keeps. The default is 100,000.
    #[schema(minimum = 1)]
    pub keep_runs: Option<u32>,
    /// How long an attempt is expected to take, until the job has a history of its own.
    pub expected_duration: Option<Duration>,
    /// When a run must have succeeded: a duration from its `scheduledAt`, or the next such time of day as `06:00`.
    pub finish_by: Option<String>,
    /// Has each shard charged and limited by what the job has used, plus a margin. `cpuCount` and `memoryMB` are then
    /// the first guess.
    #[schema(inline)]
    pub auto_size: Option<AutoSize>,
    /// What each shard takes beside CPU and memory: an amount of a counted resource, or a number of its agent's devices.
    #[serde(default, deserialize_with = "amounts")]
    pub uses: Option<BTreeMap<String, u32>>,
    /// Whether its attempts are stopped for more important work. They then run again, at no cost to `retry`.
    pub preemptible: Option<bool>,
    /// Whether an attempt lasts until the last of its processes ends, as under cron. Otherwise those that its command leaves are ended.
    pub wait_for_children: Option<bool>,
    /// The exit codes with which an attempt succeeds. The default is 0 alone.
    pub success_exit_codes: Option<Vec<i32>>,
    /// Whom its processes run as, on the agents that allow that. The default is its group's first user, or else the setting `user`.
    pub user: Option<String>,
    /// A hard cap in CPUs for each shard. `cpuCount` is only a share.
    pub cpu_limit: Option<f64>,
    /// The container image that it runs in, such as `python:3.13`. Without a `command`, the image's entry point runs.
    pub image: Option<String>,
    /// The stored secret with the registry's login: `USER:PASSWORD`, or Docker's `config.json`.
    pub image_pull_secret: Option<String>,
    /// Whether it sees only the machine's system folders, read-only, and its own view of its app.
    pub sandbox: Option<bool>,
    /// Paths of the agent's machine that it sees in its sandbox or container, such as `/data:/data:ro`. The agent must allow them.
    pub mounts: Option<Vec<String>>,
    /// With `none` it runs in a sandbox or container that has only a loopback of its own. The default is `host`.
    pub network: Option<NetworkChoice>,
    /// Whether what each shard leaves in `$BELFRY_OUTPUT_DIR` is kept for the steps after it.
    pub output_files: Option<bool>,
    /// The typed values that a run can be given, by name. Later steps and children get them too.
    #[schema(inline)]
    #[serde(default, deserialize_with = "crate::values::objects")]
    pub parameters: Option<BTreeMap<String, Parameter>>,
    /// A check that must pass before each shard's command starts.
    #[schema(inline)]
    pub wait_for: Option<WaitFor>,
    /// Makes each run wait until an operator or an admin approves it.
    #[schema(inline)]
    pub approval: Option<ApprovalPolicy>,
    /// Lets a signed call of `/api/v1/hooks/JOB` start a run.
    #[schema(inline)]
    pub hook: Option<Hook>,
    /// The names of the free ports that each attempt is given. For `http`, the number is in `BELFRY_PORT_HTTP`.
    pub ports: Option<Vec<String>>,
    /// How a service's replicas are checked. Only a healthy one gets traffic.
    #[schema(inline)]
    pub health_check: Option<HealthCheck>,
    /// Has a service's replicas replaced a few at a time, or a new version tried on some shards first.
    #[schema(inline)]
    pub update: Option<UpdatePolicy>,
    /// A label of agents, such as `zone`, over whose values its shards are kept even.
    pub spread_by: Option<String>,
    /// Whether it is kept from starting runs. A request that leaves this out does not change it.
    #[schema(default = false)]
    pub disabled: Option<bool>,
    /// The class that a Java app runs for it.
    pub job_class: Option<String>,
    /// The bean that a Java app runs for it.
    pub bean_name: Option<String>,
    /// ElasticJob 2's spelling of the prop `script.command.line`.
    #[schema(deprecated)]
    pub script_command_line: Option<String>,
    /// ElasticJob 2's spelling of the prop `streaming.process`.
    #[schema(deprecated)]
    pub streaming_process: Option<bool>,
    /// ElasticJob's field. It is stored and has no effect.
    #[schema(deprecated)]
    pub monitor_execution: Option<bool>,
    /// ElasticJob's field. It is stored and has no effect.
    #[schema(deprecated)]
    pub overwrite: Option<bool>,
    /// ElasticJob's field. It is stored and has no effect.
    #[schema(deprecated)]
    pub max_time_diff_seconds: Option<i64>,
    /// ElasticJob's field. It is stored and has no effect.
    #[schema(deprecated)]
    pub reconcile_interval_minutes: Option<i64>,
    /// ElasticJob's field. It is stored and has no effect.
    #[schema(deprecated)]
    pub job_executor_service_handler_type: Option<String>,
    /// ElasticJob's field. Only its statistics read it.
    #[schema(deprecated)]
    pub job_type: Option<String>,
    /// ElasticJob's field. It is stored and has no effect.
    #[schema(deprecated)]
    pub application_context: Option<String>,
    /// ElasticJob's field. It is stored and has no effect.
    #[schema(deprecated)]
    pub job_properties: Option<Value>,
    /// Tells the job from an earlier one of the same name.
    #[serde(default, deserialize_with = "read_only")]
    #[schema(read_only)]
    pub uid: Option<String>,
    /// Rises with each change. It is also the `ETag`.
    #[serde(default, deserialize_with = "read_only")]
    #[schema(read_only)]
    pub revision: Option<u64>,
    /// When it is next due, or null if it has no further time.
    #[serde(default, deserialize_with = "read_only")]
    #[schema(read_only, value_type = Option<Time>)]
    pub next_fire_at: Option<Option<Time>>,
    /// How its runs stand. Only with `status=true`.
    #[serde(default, deserialize_with = "read_only")]
    #[schema(read_only)]
    pub status: Option<JobStatus>,
    /// In the reply to a change: why the job could never start on the agents and resources that there are.
    #[serde(default, deserialize_with = "read_only")]
    #[schema(read_only)]
    pub warnings: Option<Vec<Reason>>,
}
