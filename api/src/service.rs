//! Where a job's replicas listen, and how a change reaches them.

use std::collections::BTreeMap;

use belfry_common::names;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::values::{Choice, Duration, Time};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EndpointFormat {
    Belfry,
    Prometheus,
    Traefik,
}

names!(EndpointFormat { Belfry => "belfry", Prometheus => "prometheus", Traefik => "traefik" });

type FormatChoice = Choice<EndpointFormat>;

/// How the endpoints are wanted.
#[derive(Clone, Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct EndpointQuery {
    /// The `version` that you have. With `wait`, the answer comes once there is another.
    pub version: Option<String>,
    /// How long to wait for a change, up to 25s. Without `version`, that is the next change.
    #[param(inline)]
    pub wait: Option<Duration>,
    /// `prometheus` gives Prometheus's HTTP discovery, and `traefik` the configuration of Traefik's HTTP provider.
    #[param(inline)]
    pub format: Option<FormatChoice>,
    /// For those two: which of the job's `ports`. The default is the first.
    pub port: Option<String>,
    /// For `traefik`: also make a router with this rule, such as ``Host(`shop.example`)``.
    pub rule: Option<String>,
}

/// A job's replicas.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EndpointList {
    /// By shard. While a replica is being moved, its shard has two.
    #[schema(inline)]
    pub items: Vec<Endpoint>,
    /// Differs whenever the items do.
    pub version: String,
}

/// An attempt that has started, and is not about to be stopped.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Endpoint {
    /// Its shard's number.
    pub shard: u32,
    /// Its agent.
    pub agent: String,
    /// The agent's label `address`, or else the address from which the agent connects.
    pub host: String,
    /// The number of each of the job's `ports`.
    pub ports: BTreeMap<String, u32>,
    /// Whether it may get traffic: its last health check passed, or the job has none.
    pub healthy: bool,
    /// The job's revision that brought what it runs.
    pub revision: u64,
}

/// How the last change of a job is reaching its shards.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// It is `rolledBack` only once the old version is healthy again.
    #[schema(examples("rolling", "canary", "done", "rolledBack", "stuck"))]
    pub state: String,
    /// How it stands, for people.
    pub message: String,
    /// The new version has been given up, and the old one is not yet back everywhere.
    pub rolling_back: bool,
    /// There is a new version to promote or to roll back.
    pub undecided: bool,
    /// It was rolled back from an app or a secret that is still stored so, and runs its own copy of the earlier one.
    pub keeps_own_copy: bool,
    /// The job is disabled or its run was cancelled, so the rollout makes no progress.
    pub paused: bool,
    /// The revision that it leads to.
    pub revision: u64,
    /// The job's `shardingTotalCount`.
    pub shards: u32,
    /// The shards that have that revision. Of a service, only the healthy ones count.
    pub updated: u32,
    /// When it began. Null for a job without `update`.
    pub started_at: Option<Time>,
    /// When it was done or rolled back.
    pub ended_at: Option<Time>,
    /// The versions side by side, the older first.
    #[schema(inline)]
    pub versions: Vec<VersionSummary>,
}

/// One version of a job, with its attempts that live or have ended during the rollout.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct VersionSummary {
    /// The job's revision that brought it.
    pub revision: u64,
    /// The shards that have it.
    pub shards: u32,
    /// Of a service: those that are healthy.
    pub healthy: Option<u32>,
    /// How many attempts the other figures are of.
    pub attempts: u64,
    /// Those that failed. For a service, that is each end that was not asked for.
    pub failures: u64,
    /// Their mean duration.
    pub mean_duration_ms: Option<u64>,
    /// The longest.
    pub max_duration_ms: Option<u64>,
    /// Their mean use of CPUs.
    pub cpu_count: Option<f64>,
    /// The highest use of memory.
    #[serde(rename = "peakMemoryMB")]
    pub peak_memory_mb: Option<u64>,
}
