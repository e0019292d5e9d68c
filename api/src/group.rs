//! A group's quotas and fair share.

use std::collections::BTreeMap;

use belfry_common::invalid::Invalid;
use belfry_common::proto::GroupSpec;
use belfry_common::resources::{cpu_to_milli, milli_to_cpu};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::job::read_priority;
use crate::page::Page;
use crate::values::{Megabytes, read_only};

pub type GroupList = Page<Group>;

/// The limits that all the jobs of a group share. A quota that is null is no limit.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    /// Its name. A request may leave it out, since the path has it.
    pub name: Option<String>,
    /// The most CPUs that its shards may hold together.
    pub cpu_count: Option<f64>,
    /// The most memory in MiB that its shards may hold together.
    #[serde(rename = "memoryMB")]
    pub memory_mb: Option<Megabytes>,
    /// The most shards that may run at once.
    pub max_concurrent_shards: Option<u32>,
    /// Its share of the agents when several groups wait. The default is 1.
    pub weight: Option<u32>,
    /// The highest priority that a caller who is limited to groups may give its jobs.
    pub max_priority: Option<i64>,
    /// Agents that have all these labels run only the work of this group.
    pub reserved_agents: Option<BTreeMap<String, String>>,
    /// The first is whom its jobs run as unless they name a `user`. A caller who is limited to groups may name only these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub users: Option<Vec<String>>,
    /// Whether all its jobs run in a sandbox, whatever they say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<bool>,
    /// What its shards hold now.
    #[serde(default, deserialize_with = "read_only", skip_serializing_if = "Option::is_none")]
    #[schema(read_only)]
    pub used: Option<GroupUse>,
}

/// What a group's shards hold.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = _GroupUse)]
pub struct GroupUse {
    /// CPUs.
    pub cpu_count: f64,
    /// Memory in MiB.
    #[serde(rename = "memoryMB")]
    pub memory_mb: Megabytes,
    /// How many shards hold them.
    pub shards: u64,
}

impl Group {
    pub fn of(spec: &GroupSpec) -> Self {
        let GroupSpec {
            name,
            cpu_milli,
            memory_mb,
            max_shards,
            weight,
            reserved_agents,
            max_priority,
            users,
            sandbox,
        } = spec.clone();
        Self {
            name: Some(name),
            cpu_count: cpu_milli.map(milli_to_cpu),
            memory_mb: memory_mb.map(Megabytes),
            max_concurrent_shards: max_shards,
            weight: Some(weight),
            max_priority: max_priority.map(i64::from),
            reserved_agents: Some(reserved_agents),
            users: (!users.is_empty()).then_some(users),
            sandbox: sandbox.then_some(true),
            used: None,
        }
    }

    pub fn into_spec(self, name: &str) -> Result<GroupSpec, Invalid> {
        let Self {
            cpu_count,
            memory_mb,
            max_concurrent_shards,
            weight,
            max_priority,
            reserved_agents,
            users,
            sandbox,
            name: _,
            used: _,
        } = self;
        let usual = GroupSpec::named(name);
        Ok(GroupSpec {
            name: usual.name,
            sandbox: sandbox.unwrap_or(false),
            cpu_milli: cpu_count.map(|cpus| cpu_to_milli("cpuCount", cpus)).transpose()?,
            memory_mb: memory_mb.map(|Megabytes(size)| size),
            max_shards: max_concurrent_shards,
            weight: weight.unwrap_or(usual.weight),
            reserved_agents: reserved_agents.unwrap_or_default(),
            users: users.iter().flatten().map(|user| user.trim().to_owned()).collect(),
            max_priority: max_priority.map(|priority| read_priority("maxPriority", priority)).transpose()?,
        })
    }
}
