//! The jobs of an ElasticJob-Lite namespace, as pull jobs for the application's instances.

use anyhow::{anyhow, ensure};
use belfry_api::input::{Dialect, Input};
use belfry_api::job::Job;
use belfry_common::proto::{Handler, Named, ShardingStrategy};
use belfry_common::time::{UnixMillis, format_time, now_millis};
use belfry_sdk::lite::{self, Admin, ItemStatus, JobConfig, Registry};
use serde_json::json;

use super::report::ImportReport;
use crate::core::Core;
use crate::zookeeper::Ensemble;

pub(super) struct LiteJob {
    name: String,
    has_instances: bool,
    stored: Result<Stored, String>,
}

struct Stored {
    config: JobConfig,
    server_count: usize,
    disabled_servers: Vec<String>,
    disabled_shards: Vec<String>,
}

/// Blocks.
pub(super) fn read_namespace(ensemble: &Ensemble) -> anyhow::Result<Vec<LiteJob>> {
    let admin = Admin::new(&Registry::connect(ensemble.lite_registry())?);
    let mut jobs = Vec::new();
    for job in admin.jobs()? {
        let stored = match read_job(&admin, &job.job_name) {
            Err(error @ lite::Error::Unavailable(_)) => return Err(error.into()),
            outcome => outcome.map_err(|error| error.to_string()),
        };
        jobs.push(LiteJob { name: job.job_name, has_instances: job.instance_count > 0, stored });
    }
    ensure!(
        !jobs.is_empty(),
        "--lite: the namespace '{}' has no Lite job; those that have are [{}]",
        ensemble.namespace,
        admin.namespaces()?.join(", ")
    );
    Ok(jobs)
}

fn read_job(admin: &Admin, name: &str) -> lite::Result<Stored> {
    let (config, servers, items) = (admin.config(name)?, admin.servers_of(name)?, admin.items(name)?);
    let disabled_servers = servers.iter().filter(|server| !server.disabled_job_names.is_empty());
    let disabled_items = items.iter().filter(|item| item.status == ItemStatus::Disabled);
    Ok(Stored {
        config,
        server_count: servers.len(),
        disabled_servers: disabled_servers.map(|server| server.server_ip.clone()).collect(),
        disabled_shards: disabled_items.map(|item| item.item.to_string()).collect(),
    })
}

pub(super) fn import_all(
    jobs: &[LiteJob],
    zone: &str,
    start_at: Option<UnixMillis>,
    core: &mut Core,
    report: &mut ImportReport,
) {
    for LiteJob { name, stored, .. } in jobs {
        let outcome = core.job(name).is_err().then(|| {
            let stored = stored.as_ref().map_err(|problem| anyhow!("{problem}"))?;
            let job = stored.as_pull_job(start_at)?.into_spec(name, zone, None)?;
            core.put_job(job, Some(stored.is_disabled()))?;
            let warn = |what| format!("job '{name}': left out: {what}");
            report.warnings.extend(stored.left_out().into_iter().map(warn));
            Ok(Vec::from_iter(stored.is_disabled().then(|| "disabled".to_owned())))
        });
        report.note("job", name, outcome);
    }
    let is_live = jobs.iter().any(|job| job.has_instances);
    let start_ahead = start_at.filter(|time| *time >= now_millis());
    if start_ahead != start_at {
        let what = "--start-at has passed, so the jobs begin now, and the times between do not run";
        report.warnings.push(what.to_owned());
    }
    report.warnings.extend(match start_ahead {
        Some(time) if is_live => Some(format!(
            "Lite's instances are running; stop or disable them after their last time before {}, or jobs run twice",
            format_time(time)
        )),
        None if is_live => Some(
            "Lite's instances are running; stop them before Belfry's start, or give --start-at, or jobs run twice"
                .to_owned(),
        ),
        _ => None,
    });
}

impl Stored {
    fn as_pull_job(&self, start_at: Option<UnixMillis>) -> anyhow::Result<Job> {
        let config = &self.config;
        let mut props = config.props.clone();
        props.retain(|name, _| !is_for_agents(name));
        let mut job = json!({
            "pull": true,
            "maxConcurrentRuns": 1,
            "shardingTotalCount": config.sharding_total_count,
            "shardingItemParameters": Some(&config.sharding_item_parameters).filter(|text| !text.is_empty()),
            "jobParameter": config.job_parameter,
            "failover": config.failover,
            // Without this, `failover` would also repeat a shard that fails, which Lite never does.
            "retry": config.failover.then(|| json!({ "maxAttempts": 1 })),
            "jobErrorHandlerType": given(&config.job_error_handler_type).filter(|name| Handler::from_name(name).is_some()),
            "jobShardingStrategyType": given(&config.job_sharding_strategy_type).filter(|name| ShardingStrategy::from_name(name).is_some()),
            "description": config.description,
            "props": props,
        });
        if let Some(cron) = given(&config.cron) {
            job["cron"] = json!(cron);
            job["timeZone"] = json!(given(&config.time_zone));
            job["startAt"] = json!(start_at.map(format_time));
            // Lite makes up any number of missed times with one run. The field `misfire` has Cloud's meaning.
            job["overlap"] = json!(if config.misfire { "queueOne" } else { "skip" });
            job["catchUp"] = json!(u32::from(config.misfire));
        }
        Ok(Input::of(job, Dialect::V1)?.read()?)
    }

    /// Lite's switch is each server's flag. The config only says how a new server begins.
    fn is_disabled(&self) -> bool {
        match self.server_count {
            0 => self.config.disabled,
            count => self.disabled_servers.len() == count,
        }
    }

    fn left_out(&self) -> Vec<String> {
        let config = &self.config;
        let listed = |names: &[String]| Some(names.join(", ")).filter(|text| !text.is_empty());
        let named = |value| given(value).map(str::to_owned);
        let agent_props = config.props.keys().filter(|name| is_for_agents(name));
        let settings = [
            ("props", listed(&Vec::from_iter(agent_props.cloned()))),
            (
                "jobShardingStrategyType",
                named(&config.job_sharding_strategy_type)
                    .filter(|name| ShardingStrategy::from_name(name).is_none()),
            ),
            (
                "jobErrorHandlerType",
                named(&config.job_error_handler_type).filter(|name| Handler::from_name(name).is_none()),
            ),
            ("jobListenerTypes", listed(&config.job_listener_types)),
            ("jobExecutorServiceHandlerType", named(&config.job_executor_service_handler_type)),
            (
                "jobExecutorThreadPoolSizeProviderType",
                named(&config.job_executor_thread_pool_size_provider_type),
            ),
            (
                "maxTimeDiffSeconds",
                (config.max_time_diff_seconds > 0).then(|| config.max_time_diff_seconds.to_string()),
            ),
            ("staticSharding", config.static_sharding.then(|| "true".to_owned())),
            ("label", named(&config.label)),
            ("the disabling of shards", listed(&self.disabled_shards)),
            ("the disabling of servers", listed(&self.disabled_servers).filter(|_| !self.is_disabled())),
        ];
        settings.into_iter().filter_map(|(what, value)| Some(format!("{what} ({})", value?))).collect()
    }
}

/// A pull job cannot have such a prop, since it has an agent run a script or make a request.
fn is_for_agents(prop: &str) -> bool {
    prop.starts_with("script.") || prop.starts_with("http.")
}

/// Blank counts as absent.
fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().map(str::trim).filter(|value| !value.is_empty())
}
