//! Finding jobs, and how they stand.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Upstream;
use crate::run::Reason;
use crate::values::Time;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobOrder {
    Name,
    State,
}

belfry_common::names!(JobOrder { Name => "name", State => "state" });

type StateChoice = crate::values::Choice<belfry_common::job::JobState>;
type OrderChoice = crate::values::Choice<JobOrder>;

/// Which jobs are wanted.
#[derive(Clone, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct JobFilter {
    /// Words that the name, description, group or app must hold.
    pub search: Option<String>,
    /// Only those of this group.
    pub group: Option<String>,
    /// Only those of this app.
    pub app: Option<String>,
    /// Only those in this state. A job may be in several, such as `failing` and `running`.
    #[param(inline)]
    pub state: Option<StateChoice>,
    /// With `state`, failing jobs come first, then waiting, running, idle and disabled ones. The default is `name`.
    #[param(inline)]
    pub sort: Option<OrderChoice>,
}

/// Whether jobs come with their `status`.
#[derive(Clone, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct StatusQuery {
    /// Add `status` to each job.
    pub status: Option<bool>,
}

/// How a job's runs stand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = _JobStatus)]
pub struct JobStatus {
    /// The first of its states that applies.
    #[serde(default)]
    #[schema(examples("failing", "waiting", "running", "idle", "disabled"))]
    pub state: String,
    /// Why it is failing, if it is.
    pub problem: Option<String>,
    /// Of a service: how many of its shards have a process.
    #[schema(inline)]
    pub replicas: Option<Replicas>,
    /// Of a job with `update`: the state of its rollout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<String>,
    /// Its runs that have started and not ended.
    pub running: usize,
    /// Its runs that are due and have not started.
    pub waiting: usize,
    /// Its runs that used up their retries.
    pub dead_letters: usize,
    /// It is a service, and a shard of it keeps ending.
    pub crashing: bool,
    /// Only its app holds it back.
    pub app_disabled: bool,
    /// The run that ended last, apart from skipped ones, and from repeats and backfills of an earlier time.
    /// A failed one stays until a later run has succeeded or failed.
    #[schema(inline)]
    pub last_run: Option<LastRun>,
    /// When a run last succeeded.
    pub last_success_at: Option<Time>,
}

/// The shards of a service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Replicas {
    /// Its `shardingTotalCount`.
    pub wanted: usize,
    /// Those that have a process.
    pub running: usize,
    /// With a `healthCheck`: those that may get traffic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub healthy: Option<usize>,
}

/// The run of a job that ended last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastRun {
    /// The run's id.
    pub id: String,
    /// How it ended.
    pub state: String,
    /// When it ended.
    pub ended_at: Time,
}

/// Why a job is not running now.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    /// Empty if it is running and nothing of it waits.
    pub reasons: Vec<Reason>,
}

/// The jobs that are tied together through `after`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Workflow {
    /// The nearest first.
    #[schema(inline)]
    pub jobs: Vec<WorkflowJob>,
    /// Whether there are more than the 100 that are shown.
    pub partial: bool,
}

/// One job of a workflow.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkflowJob {
    /// Its name.
    pub job_name: String,
    /// The jobs that it waits for.
    pub after: Vec<Upstream>,
}
