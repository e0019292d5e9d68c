//! A job as ElasticJob-Cloud's routes read and show it. Its fields are fixed, so Belfry's own are never here.

use belfry_common::invalid::{Invalid, require};
use belfry_common::proto::{JobSpec, ScheduleSpec};
use serde_json::{Map, Value, json};

use super::Job;
use crate::input::Input;
use crate::values::{stored_json, trimmed};

/// In the order of ElasticJob 3.0.3, which shows each of them always.
const SHOWN: [&str; 21] = [
    "appName",
    "cpuCount",
    "memoryMB",
    "jobExecutionType",
    "jobName",
    "cron",
    "shardingTotalCount",
    "shardingItemParameters",
    "jobParameter",
    "monitorExecution",
    "failover",
    "misfire",
    "maxTimeDiffSeconds",
    "reconcileIntervalMinutes",
    "jobShardingStrategyType",
    "jobExecutorServiceHandlerType",
    "jobErrorHandlerType",
    "description",
    "props",
    "disabled",
    "overwrite",
];

/// Those of 2.1.5, and the zone.
const ALSO_READ: [&str; 8] = [
    "jobType",
    "jobClass",
    "beanName",
    "applicationContext",
    "jobProperties",
    "scriptCommandLine",
    "streamingProcess",
    "timeZone",
];

/// Replaces the fields that ElasticJob has, and keeps the others of `stored`.
pub fn read_elasticjob_job(
    mut input: Input,
    name: &str,
    default_zone: &str,
    stored: Option<&JobSpec>,
) -> Result<JobSpec, Invalid> {
    for required in ["appName", "cpuCount", "memoryMB", "jobExecutionType"] {
        // A job made through /api/v1 may have no app, and must survive being read and written back.
        let is_optional = required == "appName" && stored.is_some_and(|stored| stored.app.is_none());
        require(is_optional || input.is_given(required), required, "is required")
            .map_err(|error| error.in_elasticjob(format!("{required} cannot be null.")))?;
    }
    input.keep_only(|field| SHOWN.contains(&field) || ALSO_READ.contains(&field));
    let mut job: Job = input.read()?;
    job.sharding_total_count.get_or_insert(0);
    let (cron, zone, says_disabled) = (trimmed(job.cron.take()), trimmed(job.time_zone.take()), job.disabled);
    let mut sent = job.into_spec(name, default_zone, stored)?;
    if says_disabled == Some(true) {
        sent.echoed.insert("disabled".to_owned(), "true".to_owned());
    } else {
        sent.echoed.remove("disabled");
    }

    let kept = stored.cloned().unwrap_or_else(|| JobSpec::named(name));
    let schedule = kept.schedule.clone().or(sent.schedule).unwrap_or_default();
    Ok(JobSpec {
        app: sent.app,
        daemon: sent.daemon,
        shard_count: sent.shard_count,
        cpu_milli: sent.cpu_milli,
        memory_mb: sent.memory_mb,
        schedule: Some(ScheduleSpec {
            every_ms: schedule.every_ms.filter(|_| cron.is_none()),
            cron,
            time_zone: zone.unwrap_or(schedule.time_zone),
            ..schedule
        }),
        shard_parameters: sent.shard_parameters,
        parameter: sent.parameter,
        description: sent.description,
        props: sent.props,
        failover: sent.failover,
        misfire: sent.misfire,
        echoed: sent.echoed,
        route: kept.route.filter(|_| sent.sharding_strategy.is_none()),
        sharding_strategy: sent.sharding_strategy,
        error_handler: sent.error_handler,
        ..kept
    })
}

/// The fields of 3.0.3, followed by any of 2.1.5 that were sent.
pub fn show_elasticjob_job(spec: &JobSpec) -> Value {
    let mut job = json!(Job {
        monitor_execution: Some(false),
        max_time_diff_seconds: Some(0),
        reconcile_interval_minutes: Some(0),
        overwrite: Some(false),
        ..Job::of(spec, false)
    });
    let mut shown: Map<_, _> = SHOWN.into_iter().map(|field| (field.to_owned(), job[field].take())).collect();
    for (field, text) in &spec.echoed {
        shown.insert(field.clone(), stored_json(Some(text)));
    }
    shown.into()
}
