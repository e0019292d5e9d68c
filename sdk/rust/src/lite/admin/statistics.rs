//! How the jobs, servers and items of a namespace stand.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Admin;
use crate::lite::Result;
use crate::lite::config::Stored;
use crate::lite::items::Item;
use crate::lite::layout::{INSTANCES, ip_of};
use crate::lite::nodes::Nodes;

/// A job in brief.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobInfo {
    /// Its name.
    pub job_name: String,
    /// Across all its servers, or on the one that was asked for.
    pub status: JobStatus,
    /// Its own, or why its settings cannot be read.
    pub description: String,
    /// `None` for a one-off job.
    pub cron: Option<String>,
    /// The live ones.
    pub instance_count: usize,
    /// How many items it has.
    pub sharding_total_count: u32,
}

/// The first that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum JobStatus {
    /// It has no instance.
    Crashed,
    /// All its servers are.
    Disabled,
    /// Its items have no owners, or one has a dead owner. The next firing corrects that.
    ShardingFlag,
    /// None of those.
    Ok,
}

/// A machine that has run jobs.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = LiteServer))]
#[non_exhaustive]
pub struct ServerInfo {
    /// Its address.
    pub server_ip: String,
    /// The ids of its live instances.
    pub instances: Vec<String>,
    /// The jobs that know it.
    pub job_names: Vec<String>,
    /// Those for which it is disabled.
    pub disabled_job_names: Vec<String>,
}

/// One item of a job.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ItemInfo {
    /// Counts from 0.
    pub item: u32,
    /// Its owner's.
    pub server_ip: Option<String>,
    /// Its owner.
    pub instance_id: Option<String>,
    /// How it stands.
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub status: ItemStatus,
    /// Whether another instance has taken it over.
    pub failover: bool,
}

/// The first that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum ItemStatus {
    /// An operator has disabled it.
    Disabled,
    /// Shown only with `monitorExecution`.
    Running,
    /// It has no live owner.
    ShardingFlag,
    /// It waits for the next firing.
    Pending,
}

impl Admin {
    /// Sorted by name.
    pub fn jobs(&self) -> Result<Vec<JobInfo>> {
        self.for_each_job(|name, nodes, stored| brief(name, nodes, stored, None))
    }

    /// One of them.
    pub fn job(&self, job: &str) -> Result<JobInfo> {
        self.find(job).and_then(|(nodes, stored)| brief(job, &nodes, &stored, None))
    }

    /// Those that know this server, as they stand there.
    pub fn jobs_on(&self, ip: &str) -> Result<Vec<JobInfo>> {
        let all = self.for_each_job(|name, nodes, stored| {
            nodes.servers()?.contains_key(ip).then(|| brief(name, nodes, stored, Some(ip))).transpose()
        })?;
        Ok(all.into_iter().flatten().collect())
    }

    /// Sorted by address.
    pub fn servers(&self) -> Result<Vec<ServerInfo>> {
        let mut servers = BTreeMap::new();
        self.for_each_job(|name, nodes, _| add_servers(name, nodes, &mut servers))?;
        Ok(servers.into_values().collect())
    }

    /// As far as this job goes.
    pub fn servers_of(&self, job: &str) -> Result<Vec<ServerInfo>> {
        let mut servers = BTreeMap::new();
        add_servers(job, &self.find(job)?.0, &mut servers).map(|()| servers.into_values().collect())
    }

    /// In their order. A job has none before its first firing.
    pub fn items(&self, job: &str) -> Result<Vec<ItemInfo>> {
        let (nodes, _) = self.find(job)?;
        let live = nodes.children(INSTANCES)?;
        let show = |item: Item| ItemInfo {
            item: item.number,
            status: match &item {
                Item { is_disabled: true, .. } => ItemStatus::Disabled,
                // ElasticJob leaves an ephemeral node empty.
                Item { runner: Some(id), .. } if id.is_empty() || live.contains(id) => ItemStatus::Running,
                _ if !has_owner_among(&item, &live) => ItemStatus::ShardingFlag,
                _ => ItemStatus::Pending,
            },
            failover: item.taker.is_some(),
            server_ip: item.owner.as_deref().map(|id| ip_of(id).to_owned()),
            instance_id: item.owner,
        };
        Ok(nodes.items()?.into_iter().map(show).collect())
    }
}

fn add_servers(job: &str, nodes: &Nodes, servers: &mut BTreeMap<String, ServerInfo>) -> Result {
    let instances = nodes.children(INSTANCES)?;
    for (ip, is_enabled) in nodes.servers()? {
        let server = servers.entry(ip.clone()).or_default();
        server.instances.extend(instances.iter().filter(|id| ip_of(id) == ip).cloned());
        server.instances.sort();
        server.instances.dedup();
        server.job_names.push(job.to_owned());
        server.disabled_job_names.extend((!is_enabled).then(|| job.to_owned()));
        server.server_ip = ip;
    }
    Ok(())
}

fn brief(name: &str, nodes: &Nodes, stored: &Stored, only: Option<&str>) -> Result<JobInfo> {
    let is_meant = |ip: &str| only.is_none_or(|only| only == ip);
    let (live, config) = (nodes.children(INSTANCES)?, stored.config());
    let instance_count = live.iter().filter(|id| is_meant(ip_of(id))).count();
    let is_dealt_out =
        |items: Vec<Item>| !items.is_empty() && items.iter().all(|item| has_owner_among(item, &live));
    let status = if instance_count == 0 {
        JobStatus::Crashed
    } else if !nodes.servers()?.iter().any(|(ip, is_enabled)| is_meant(ip) && *is_enabled) {
        JobStatus::Disabled
    } else if !is_dealt_out(nodes.items()?) {
        JobStatus::ShardingFlag
    } else {
        JobStatus::Ok
    };
    let (description, cron, sharding_total_count) = match config {
        Ok(config) => (config.description, config.cron, config.sharding_total_count),
        Err(error) => (error.to_string(), None, 0),
    };
    Ok(JobInfo { job_name: name.to_owned(), status, description, cron, instance_count, sharding_total_count })
}

fn has_owner_among(item: &Item, live: &[String]) -> bool {
    item.owner.as_ref().is_some_and(|owner| live.contains(owner))
}
