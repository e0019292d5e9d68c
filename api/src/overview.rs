//! What the console and dashboards ask: how things stand, how they went, and when to look again.

use belfry_common::proto::MinuteRecord;
use belfry_common::resources::milli_to_cpu;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::cluster::Amounts;
use crate::values::{Duration, Megabytes, Time};

/// How things stand, within the caller's groups.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// How many jobs there are.
    #[schema(inline)]
    pub jobs: JobCounts,
    /// How many runs are unfinished or need attention.
    #[schema(inline)]
    pub runs: RunCounts,
    /// How many agents are in each state.
    #[schema(inline)]
    pub agents: AgentCounts,
    /// What the ready agents offer.
    pub total: Amounts,
    /// What shards hold.
    pub used: Amounts,
    /// What needs attention: at most 50 things, the gravest first.
    #[schema(inline)]
    pub attention: Vec<Concern>,
    /// How many such things there are in all.
    pub attention_count: usize,
}

/// Jobs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobCounts {
    /// All of them.
    pub total: usize,
    /// Those that are disabled, or whose app is.
    pub disabled: usize,
}

/// Runs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunCounts {
    /// Those that have started and not ended.
    pub running: usize,
    /// Those that are due and have not started.
    pub waiting: usize,
    /// Those that used up their retries.
    pub dead_letters: usize,
}

/// Agents.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AgentCounts {
    /// Those that are given work.
    pub ready: usize,
    /// Those that finish their work and are given no more.
    pub draining: usize,
    /// Those that were silent for `agent_timeout`.
    pub lost: usize,
}

/// One thing that needs attention.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Concern {
    /// What is wrong.
    #[schema(examples(
        "history",
        "held",
        "agentLost",
        "approval",
        "down",
        "failed",
        "skipped",
        "waiting",
        "missed",
        "deadLetters"
    ))]
    pub kind: String,
    /// The job or the agent.
    pub name: Option<String>,
    /// The run, if it is about one.
    pub run_id: Option<String>,
    /// Since when it has been so.
    pub since: Option<Time>,
    /// The same in words.
    pub message: String,
}

/// How far back statistics go.
#[derive(Clone, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PeriodQuery {
    /// From 1m to 31d. The default is 1h.
    pub period: Option<Duration>,
}

/// Results, lateness and peak use over a period.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Statistics {
    /// The length of each item.
    pub step: Duration,
    /// About sixty, the earliest first.
    #[schema(inline)]
    pub items: Vec<Interval>,
    /// True if each scheduler has its own history, so that some counts may be missing.
    pub partial: bool,
}

/// What happened in one `step` of a period.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Interval {
    /// When it begins.
    pub start: Time,
    /// Runs that succeeded.
    pub succeeded: u64,
    /// Runs that failed.
    pub failed: u64,
    /// Scheduled times that were meant to run and did not.
    pub missed: u64,
    /// The mean time from due to started, or null if no run started.
    pub mean_lateness_ms: Option<u64>,
    /// The longest such time.
    pub max_lateness_ms: Option<u64>,
    /// The most attempts that ran at once.
    pub attempts: u64,
    /// The most CPUs that shards held.
    pub cpu_count: f64,
    /// The most memory in MiB that shards held.
    #[serde(rename = "memoryMB")]
    pub memory_mb: Megabytes,
}

/// What the caller has seen.
#[derive(Clone, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ChangesQuery {
    /// The `version` of an earlier answer. Without it, the answer comes at once.
    pub since: Option<String>,
}

/// A mark for the state of the cluster.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Version {
    /// It differs whenever anything may look different.
    pub version: String,
}

impl Interval {
    pub fn of(counts: &MinuteRecord) -> Self {
        Self {
            start: Time(counts.start),
            succeeded: counts.runs_succeeded,
            failed: counts.runs_failed,
            missed: counts.times_missed,
            mean_lateness_ms: counts.lateness_sum_ms.checked_div(counts.lateness_count),
            max_lateness_ms: (counts.lateness_count > 0).then_some(counts.lateness_max_ms),
            attempts: counts.attempts_running,
            cpu_count: milli_to_cpu(counts.cpu_milli_used),
            memory_mb: Megabytes(counts.memory_mb_used),
        }
    }
}
