//! What will happen, and what would.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::job::Job;
use crate::values::{Duration, Time};

/// How far to look, and what to suppose. Nothing is changed.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ForecastRequest {
    /// How long from now, up to 35 days. The default is 24h.
    #[serde(rename = "for")]
    pub length: Option<Duration>,
    /// Up to when, in place of `for`.
    pub until: Option<Time>,
    /// Agents to suppose.
    #[schema(inline)]
    pub add_agents: Option<Vec<SupposedAgents>>,
    /// The names of agents to suppose drained.
    pub remove_agents: Option<Vec<String>>,
    /// Definitions to suppose stored, each with its `jobName`.
    #[schema(value_type = Option<Vec<Job>>)]
    pub jobs: Option<Vec<Value>>,
}

/// Some agents of one kind.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SupposedAgents {
    /// How many. The default is 1.
    pub count: Option<u32>,
    /// The CPUs of each.
    pub cpu_count: f64,
    /// The memory of each.
    #[serde(rename = "memoryMB")]
    pub memory_mb: f64,
    /// The labels of each.
    pub labels: Option<BTreeMap<String, String>>,
}

/// What a copy of the scheduler did when it was run into the future.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    /// When it begins.
    pub from: Time,
    /// When it ends.
    pub until: Time,
    /// True if it ends before the time that was asked for, because there are too many runs.
    pub cut: bool,
    /// The jobs that have no estimate. Each of their attempts is taken to last a minute.
    pub unknown: Vec<String>,
    /// What else it has had to assume, for people.
    pub assumptions: Vec<String>,
    /// The cluster's load in equal steps. It is empty for a caller who is limited to groups.
    #[schema(inline)]
    pub load: Vec<Load>,
    /// How far this leader's latest forecasts were from what happened, or null if none can be judged yet.
    #[schema(inline)]
    pub accuracy: Option<Accuracy>,
    /// The unfinished runs and those to come, by `scheduledAt`.
    #[schema(inline)]
    pub items: Vec<ForecastRun>,
}

/// One run, as it should go.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ForecastRun {
    /// Its job.
    pub job_name: String,
    /// The time that it is for.
    pub scheduled_at: Time,
    /// Null if it does not exist yet.
    pub run_id: Option<String>,
    /// Its state at the end of the forecast.
    #[schema(examples("succeeded", "skipped", "running", "pending"))]
    pub state: String,
    /// How many times it stands for, which is more than 1 only if they are skipped.
    pub count: u64,
    /// Null if it does not start within the forecast.
    pub starts_at: Option<Time>,
    /// Null if it does not end within the forecast, is skipped, or its job has no estimate.
    pub ends_at: Option<Time>,
    /// The same if every attempt takes as long as the longest of its job's latest runs.
    pub pessimistic_ends_at: Option<Time>,
    /// When it must have succeeded.
    pub finish_by: Option<Time>,
    /// Whether it will not have by then.
    pub late: bool,
    /// Why it is skipped, or what it first waits for. For a late step, that of each run on its critical path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// For a late run: the jobs whose runs of its time decide its end, the first first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub critical_path: Vec<String>,
    /// The first few agents that it runs on.
    pub agents: Vec<String>,
}

/// The most that is taken in one step of time.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    /// When the step begins.
    pub at: Time,
    /// The CPUs that are taken.
    pub cpu_count: f64,
    /// The memory that is taken.
    #[serde(rename = "memoryMB")]
    pub memory_mb: u64,
    /// The CPUs that there are.
    pub total_cpu_count: f64,
    /// The memory that there is.
    #[serde(rename = "totalMemoryMB")]
    pub total_memory_mb: u64,
}

/// The first expected end of each of the latest runs, beside its real one.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Accuracy {
    /// How many runs were judged, up to 200.
    pub runs: usize,
    /// The median of their errors, each as a part of the time that remained: 0.05 is 5%.
    pub median_error: f64,
}
