//! The schedulers and the agents.

use std::collections::BTreeMap;

use belfry_common::resources::{Resources, milli_to_cpu};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::page::Page;
use crate::values::Megabytes;

pub type AgentList = Page<Agent>;

/// The answer of a scheduler that serves calls.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Health {
    /// Always `ok`. A scheduler that cannot serve answers 503.
    pub status: String,
}

/// Who leads, as one scheduler sees it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Cluster {
    /// That of the scheduler that answers.
    #[schema(examples("leader", "standby"))]
    pub role: String,
    /// The leader's URL, if there is one.
    pub leader: Option<String>,
    /// Rises with each change of leader.
    pub epoch: Option<u64>,
    /// The URLs of all the live schedulers.
    pub schedulers: Vec<String>,
    /// From the leader: whether the cluster is paused after a restore.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
    /// From a standby: why it cannot pass calls to the leader, if it cannot.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub problem: Option<Option<String>>,
}

/// A machine that runs attempts.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    /// Its name.
    pub name: String,
    /// Only a ready agent is given work.
    #[schema(examples("ready", "draining", "lost"))]
    pub state: String,
    /// Whether it has a connection to the leader now.
    pub connected: bool,
    /// How many attempts it is running.
    pub attempts: usize,
    /// What it offers.
    pub total: Amounts,
    /// What its attempts and daemons hold.
    #[serde(default)]
    pub used: Amounts,
    /// What more work could take. Zero unless it is ready.
    pub free: Amounts,
    /// How many devices it has of each name.
    #[serde(default)]
    pub devices: BTreeMap<String, u32>,
    /// How many of them more work could take.
    #[serde(default)]
    pub free_devices: BTreeMap<String, u32>,
    /// What it can do that some work needs.
    #[serde(default)]
    #[schema(examples(json!(["cpuLimit", "user:etl"])))]
    pub capabilities: Vec<String>,
    /// What jobs' `constraints` are matched against.
    pub labels: BTreeMap<String, String>,
    /// The groups whose work alone it takes. Empty if it takes anyone's.
    pub reserved_for: Vec<String>,
    /// How it limits and stops an attempt's processes.
    pub isolation: String,
    /// Why it does not use cgroups, if it does not.
    pub isolation_note: Option<String>,
}

/// What an agent runs and has run, as far as the caller may see.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentWork {
    /// Its live attempts, up to 1,000.
    pub running: Vec<AgentAttempt>,
    /// Up to 50 of its latest attempts that have ended, among the jobs' recent runs.
    pub ended: Vec<AgentAttempt>,
    /// The daemons that have a shard here which no other agent could take if this one were drained now.
    pub stranded: Vec<String>,
    /// How many more such daemons other groups have.
    pub other_stranded: usize,
}

/// An attempt on an agent.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentAttempt {
    /// Its job.
    pub job_name: String,
    /// Its run.
    pub run_id: String,
    /// Its shard.
    pub shard: u32,
    /// The attempt itself.
    pub attempt: crate::run::Attempt,
}

/// An amount of each resource.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Amounts {
    /// CPUs.
    pub cpu_count: f64,
    /// Memory in MiB.
    #[serde(rename = "memoryMB")]
    pub memory_mb: Megabytes,
}

impl Amounts {
    pub fn of(resources: Resources) -> Self {
        Self { cpu_count: milli_to_cpu(resources.cpu_milli), memory_mb: Megabytes(resources.memory_mb) }
    }
}
