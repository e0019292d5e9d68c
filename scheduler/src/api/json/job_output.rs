//! A job as JSON. Whatever is shown can be sent back without changing the job.

use std::collections::BTreeMap;

use belfry_common::id::RunId;
use belfry_common::proto::job_spec::{Command, ShardParameters};
use belfry_common::proto::{JobSpec, Named};
use belfry_common::resources::milli_to_cpu;
use belfry_common::secret::{mask_url, mask_value};
use belfry_common::time::{format_duration_ms, format_time};
use serde_json::{Map, Value, json};

use super::retry::show_retry;
use crate::core::JobView;

/// In the field order of ElasticJob 3.0.3, followed by any fields of 2.1.5 that were sent.
pub fn elasticjob_job(job: &JobSpec) -> Value {
    let mut shown = json!({
        "appName": job.app,
        "cpuCount": milli_to_cpu(job.cpu_milli),
        "memoryMB": job.memory_mb as f64,
        "jobExecutionType": if job.daemon { "DAEMON" } else { "TRANSIENT" },
        "jobName": job.name,
        "cron": job.schedule.as_ref().and_then(|schedule| schedule.cron.as_ref()),
        "shardingTotalCount": job.shard_count,
        "shardingItemParameters": job.shard_parameters.as_ref().map(|parameters| match parameters {
            ShardParameters::Pairs(pairs) => json!(pairs),
            ShardParameters::List(list) => json!(list.items),
        }),
        "jobParameter": job.parameter,
        "monitorExecution": false,
        "failover": job.failover,
        "misfire": job.misfire,
        "maxTimeDiffSeconds": 0,
        "reconcileIntervalMinutes": 0,
        "jobShardingStrategyType": job.sharding_strategy.map(|_| job.sharding_strategy().name()),
        "jobExecutorServiceHandlerType": null,
        "jobErrorHandlerType": job.error_handler.map(|_| job.error_handler().name()),
        "description": job.description,
        "props": masked(&job.props),
        "disabled": false,
        "overwrite": false,
    });
    for (name, text) in &job.echoed {
        shown[name] = serde_json::from_str(text).unwrap_or_default();
    }
    shown
}

pub fn v1_job(view: &JobView) -> Value {
    let mut shown = job_definition(view.definition.spec(), view.disabled);
    (shown["uid"], shown["revision"]) = (view.uid.to_string().into(), view.revision.into());
    shown["nextFireAt"] = view.next_fire_at.map(format_time).into();
    shown
}

pub fn job_with_status(view: &JobView) -> Value {
    let last_run = view.last_run.map(|run| {
        json!({ "id": RunId(run.id).to_string(), "state": run.state().name(), "endedAt": format_time(run.ended_at) })
    });
    let mut shown = v1_job(view);
    shown["status"] = json!({
        "running": view.runs_running,
        "waiting": view.runs_waiting,
        "deadLetters": view.dead_letters,
        "crashing": view.is_crashing,
        "appDisabled": view.held && !view.disabled,
        "lastRun": last_run,
        "lastSuccessAt": view.succeeded_at.map(format_time),
    });
    shown
}

/// Leaves out what is unset, so that writing it back does not fix a default in place.
pub fn job_definition(job: &JobSpec, disabled: bool) -> Value {
    let own = json!({
        "command": job.command.as_ref().map(|command| match command {
            Command::Shell(line) => json!(line),
            Command::Argv(argv) => json!(argv.items),
        }),
        "env": masked(&job.env),
        "secrets": Some(&job.secrets).filter(|secrets| !secrets.is_empty()),
        "timeout": job.timeout_ms.map(format_duration_ms),
        "killGrace": job.kill_grace_ms.map(format_duration_ms),
        "heartbeatTimeout": job.heartbeat_timeout_ms.map(format_duration_ms),
        "retry": job.retry.as_ref().map(show_retry),
        "callback": job.callback.as_deref().map(mask_url),
        "group": Some(&job.group).filter(|group| !group.is_empty()),
        "priority": Some(job.priority).filter(|priority| *priority != 0),
        "maxShardsPerAgent": job.max_shards_per_agent,
        "pull": job.pull.then_some(true),
        "closeAlternatives": job.close_alternatives.then_some(true),
        "gang": job.gang,
        "broadcast": job.broadcast,
        "exclusive": job.exclusive,
        "constraints": job.constraints,
        "route": job.route.map(|_| job.route().name()),
        "maxConcurrentShards": job.max_concurrent_shards,
        "keepRuns": job.keep_runs,
        "disabled": disabled,
    });
    let idle = ["monitorExecution", "maxTimeDiffSeconds", "reconcileIntervalMinutes", "overwrite"];
    let mut shown = Map::from_iter([("jobName".to_owned(), json!(job.name))]);
    for part in [elasticjob_job(job), triggers(job), own] {
        let Value::Object(fields) = part else { continue };
        let is_set = |name: &String| !idle.contains(&name.as_str()) || job.echoed.contains_key(name);
        shown.extend(fields.into_iter().filter(|(name, value)| !value.is_null() && is_set(name)));
    }
    shown.into()
}

fn triggers(job: &JobSpec) -> Value {
    let schedule = job.schedule.clone().unwrap_or_default();
    let after = job.after.iter().map(|upstream| json!({ "job": upstream.job, "on": upstream.on().name() }));
    json!({
        "every": schedule.every_ms.map(format_duration_ms),
        "timeZone": schedule.time_zone,
        "dst": schedule.skip_dst_gap.then_some("skip"),
        "startAt": schedule.start_at.map(format_time),
        "endAt": schedule.end_at.map(format_time),
        "excludeDates": Some(schedule.excluded_dates).filter(|dates| !dates.is_empty()),
        "jitter": job.jitter_ms.map(format_duration_ms),
        "after": (!job.after.is_empty()).then(|| after.collect::<Value>()),
        "afterTimeout": job.after_timeout_ms.map(format_duration_ms),
        "overlap": job.overlap.map(|_| job.overlap().name()),
        "catchUp": job.catch_up,
        "maxConcurrentRuns": job.max_concurrent_runs,
    })
}

pub fn masked(values: &BTreeMap<String, String>) -> Value {
    values.iter().map(|(name, value)| (name.clone(), mask_value(name, value))).collect()
}
