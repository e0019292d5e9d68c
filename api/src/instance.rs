//! Instances: the running copies of an application that executes pull jobs in its own process.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::page::Page;
use crate::values::{Duration, Time};

pub type InstanceList = Page<Instance>;

/// One running copy of an application, as it serves one job.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    /// The id that it chose. Its attempts have this as their `agent`.
    pub id: String,
    /// Its machine.
    pub host: String,
    /// When it joined.
    pub since: Time,
    /// When its last poll arrived.
    pub last_poll_at: Time,
    /// It finishes its attempts, and takes no more.
    pub stopping: bool,
    /// The shards that are its own. Empty for a queue or a broadcast.
    pub shards: Vec<u32>,
    /// Its live attempts of the job.
    pub running: usize,
}

/// What an instance runs and holds.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct InstancePoll {
    /// Its jobs, up to 1,000.
    #[schema(inline)]
    pub jobs: Option<Vec<ServedJob>>,
    /// The ids of the attempts that it has been given, and whose results are not yet answered.
    pub held: Option<Vec<String>>,
    /// Those of `held` that a `cancel` has already named.
    pub cancelled: Option<Vec<String>>,
    /// The name of its machine, to be shown.
    pub host: Option<String>,
    /// How long it may be silent before it is lost, from 1s to 1h. The default is 10s.
    pub timeout: Option<Duration>,
    /// How long to wait for news, up to a third of `timeout` and at most 25s.
    pub wait: Option<Duration>,
    /// It is to get no more shards.
    pub stopping: Option<bool>,
}

/// A job that an instance runs.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServedJob {
    /// A `pull` job.
    pub job_name: String,
    /// How many attempts of it the instance holds at once. The default is 1,000.
    pub max_shards: Option<u32>,
}

/// What an instance is to do.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct InstanceNews {
    /// New work, each as the `attempt` message of the worker protocol.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Value>,
    /// The attempts to interrupt and report.
    pub cancel: Vec<String>,
    /// The attempts to interrupt and forget.
    pub lost: Vec<String>,
    /// The jobs that it cannot have.
    #[schema(inline)]
    pub refused: Vec<RefusedJob>,
}

/// A job that an instance cannot have.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RefusedJob {
    /// Its name.
    pub job_name: String,
    /// Why not.
    pub message: String,
}

/// How an instance's attempts stand.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct InstanceReports {
    /// Up to 1,000, each with the attempt's `id` and the fields that finish a lease.
    pub results: Option<Vec<Value>>,
    /// Up to 1,000, each with the attempt's `id`, `percent` and `text`.
    pub progress: Option<Vec<Value>>,
}

/// The answer to an instance's reports.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReportsTaken {
    /// The attempts that had already ended.
    pub lost: Vec<String>,
}
