//! A job from JSON. The rules that do not depend on how it was written are `Definition`'s.

use std::collections::BTreeMap;

use belfry_common::invalid::{Invalid, require};
use belfry_common::job::SCRIPT_PROP;
use belfry_common::proto::job_spec::{Command, ShardParameters};
use belfry_common::proto::{
    Condition, Handler, JobSpec, Named, Overlap, Route, ScheduleSpec, ShardingStrategy, Strings, Upstream,
};
use belfry_common::schedule::Edge;
use belfry_common::secret::{MASK, mask_value};
use serde_json::Value;

use super::retry::read_retry;
use super::{Dialect, Fields};

/// Replaces the whole job. `stored` only gives masked secrets their values back.
pub fn read_v1_job(
    fields: &mut Fields,
    name: &str,
    zone: &str,
    stored: Option<&JobSpec>,
) -> Result<JobSpec, Invalid> {
    let mut job = JobSpec::named(name);
    read_shared_fields(fields, &mut job, stored)?;
    job.schedule = Some(read_schedule(fields, zone)?);
    job.jitter_ms = fields.duration_ms("jitter")?;
    job.after = fields.list("after", |item| read_upstream(item).map_err(|error| error.to_string()))?;
    job.after_timeout_ms = fields.duration_ms("afterTimeout")?;
    job.group = fields.word("group")?.unwrap_or_default();
    job.priority = read_priority(fields, "priority")?.unwrap_or(0);
    job.max_shards_per_agent = fields.count("maxShardsPerAgent")?;
    job.pull = fields.flag("pull")?.unwrap_or(false);
    job.close_alternatives = fields.flag("closeAlternatives")?.unwrap_or(false);
    let stored_callback = stored.and_then(|stored| stored.callback.as_ref());
    job.callback = fields
        .word("callback")?
        .map(|url| unmask_value("callback", "callback", url, stored_callback))
        .transpose()?;
    job.command = fields.text_or_list("command", Command::Shell, |items| Command::Argv(Strings { items }))?;
    job.env = unmask("env", fields.text_map("env")?, stored.map(|stored| &stored.env))?;
    job.secrets = fields.text_map("secrets")?;
    job.gang = fields.flag("gang")?.unwrap_or(false);
    job.constraints = fields.text_map("constraints")?;
    job.broadcast = fields.flag("broadcast")?.unwrap_or(false);
    job.exclusive = fields.flag("exclusive")?.unwrap_or(false);
    job.max_concurrent_shards = fields.count("maxConcurrentShards")?;
    read_route(fields, &mut job)?;
    job.overlap = fields.named::<Overlap>("overlap")?.map(i32::from);
    job.catch_up = fields.count("catchUp")?;
    job.max_concurrent_runs = fields.count("maxConcurrentRuns")?;
    job.timeout_ms = fields.duration_ms("timeout")?;
    job.kill_grace_ms = fields.duration_ms("killGrace")?;
    job.heartbeat_timeout_ms = fields.duration_ms("heartbeatTimeout")?;
    job.keep_runs = fields.count("keepRuns")?;
    job.retry = fields.object("retry")?.map(read_retry).transpose()?;
    // Only the compatible routes show ElasticJob's idle `disabled`; here that name is the real flag.
    job.echoed.extend(
        stored.and_then(|stored| stored.echoed.get("disabled")).map(|text| ("disabled".into(), text.clone())),
    );
    fields.ignore(&["uid", "revision", "nextFireAt", "status"]);
    fields.finish()?;
    Ok(job)
}

pub fn read_schedule(fields: &mut Fields, default_zone: &str) -> Result<ScheduleSpec, Invalid> {
    let time_zone = fields.word("timeZone")?.unwrap_or_else(|| default_zone.to_owned());
    Ok(ScheduleSpec {
        cron: fields.word("cron")?,
        every_ms: fields.duration_ms("every")?,
        skip_dst_gap: fields.either("dst", "shift", "skip")?.unwrap_or(false),
        start_at: fields.time_or_date("startAt", &time_zone, Edge::Start)?,
        end_at: fields.time_or_date("endAt", &time_zone, Edge::End)?,
        excluded_dates: fields.texts("excludeDates")?,
        time_zone,
    })
}

/// A bare name means that the job must succeed.
fn read_upstream(item: Value) -> Result<Upstream, Invalid> {
    if let Value::String(job) = item {
        return Ok(Upstream { job, ..Upstream::default() });
    }
    let mut fields = Fields::of(item, Dialect::V1)
        .map_err(|_| Invalid::new("job", "must be a name, or an object with job and on"))?;
    let job = fields.text("job")?.ok_or_else(|| Invalid::new("job", "is required"))?;
    let on = fields.named("on")?.unwrap_or(Condition::Succeeded).into();
    fields.finish().map(|()| Upstream { job, on, groups: Vec::new() })
}

/// Replaces the fields that ElasticJob has, and keeps the others of `stored`.
pub fn read_elasticjob_job(
    fields: &mut Fields,
    name: &str,
    zone: &str,
    stored: Option<&JobSpec>,
) -> Result<JobSpec, Invalid> {
    for required in ["appName", "cpuCount", "memoryMB", "jobExecutionType"] {
        // A job made through /api/v1 may have no app, and must survive being read and written back.
        let optional = required == "appName" && stored.is_some_and(|stored| stored.app.is_none());
        require(optional || fields.is_given(required), required, "is required")
            .map_err(|error| error.in_elasticjob(format!("{required} cannot be null.")))?;
    }
    let mut job = JobSpec { shard_count: 0, ..stored.cloned().unwrap_or_else(|| JobSpec::named(name)) };
    read_shared_fields(fields, &mut job, stored)?;
    job.echoed
        .extend(fields.flag("disabled")?.filter(|set| *set).map(|_| ("disabled".into(), "true".into())));
    let schedule =
        job.schedule.get_or_insert_with(|| ScheduleSpec { time_zone: zone.to_owned(), ..Default::default() });
    schedule.cron = fields.word("cron")?;
    schedule.every_ms = schedule.every_ms.filter(|_| schedule.cron.is_none());
    if let Some(zone) = fields.word("timeZone")? {
        schedule.time_zone = zone;
    }
    Ok(job)
}

fn read_shared_fields(
    fields: &mut Fields,
    job: &mut JobSpec,
    stored: Option<&JobSpec>,
) -> Result<(), Invalid> {
    job.app = fields.text("appName")?.filter(|name| !name.is_empty());
    job.cpu_milli = fields.cpu_milli()?.unwrap_or(job.cpu_milli);
    job.memory_mb = fields.memory_mb()?.unwrap_or(job.memory_mb);
    job.daemon = fields.either("jobExecutionType", "TRANSIENT", "DAEMON")?.unwrap_or(false);
    let shard_count = fields.integer("shardingTotalCount")?;
    job.shard_count = shard_count.map_or(job.shard_count, |count| count.clamp(0, u32::MAX.into()) as u32);
    job.shard_parameters =
        fields.text_or_list("shardingItemParameters", ShardParameters::Pairs, |items| {
            ShardParameters::List(Strings { items })
        })?;
    job.parameter = fields.text("jobParameter")?;
    job.description = fields.text("description")?;
    job.failover = fields.flag("failover")?.unwrap_or(false);
    job.misfire = fields.flag("misfire")?.unwrap_or(false);
    job.props = unmask("props", fields.text_map("props")?, stored.map(|stored| &stored.props))?;
    job.sharding_strategy = fields.word("jobShardingStrategyType")?.map(read_strategy).transpose()?;
    job.route = job.route.filter(|_| job.sharding_strategy.is_none());
    job.error_handler = fields.word("jobErrorHandlerType")?.map(read_handler).transpose()?;
    job.echoed = read_echoed(fields, &mut job.props)?;
    Ok(())
}

fn read_handler(name: String) -> Result<i32, Invalid> {
    let unknown = || Invalid::new("jobErrorHandlerType", format!("must be one of {}", Handler::choices()));
    Handler::from_name(&name).map(i32::from).ok_or_else(unknown)
}

fn read_strategy(name: String) -> Result<i32, Invalid> {
    ShardingStrategy::from_name(&name).map(i32::from).ok_or_else(|| {
        Invalid::new("jobShardingStrategyType", format!("must be one of {}", ShardingStrategy::choices()))
            .in_elasticjob(format!("Cannot find sharding strategy using type '{name}'."))
    })
}

/// A strategy's name is taken here too, and shown as `jobShardingStrategyType`.
fn read_route(fields: &mut Fields, job: &mut JobSpec) -> Result<(), Invalid> {
    let Some(name) = fields.word("route")? else { return Ok(()) };
    match (Route::from_name(&name), ShardingStrategy::from_name(&name)) {
        (Some(route), _) => job.set_route(route),
        (None, Some(strategy)) if job.sharding_strategy.is_none_or(|given| given == i32::from(strategy)) => {
            job.set_sharding_strategy(strategy);
        }
        (None, Some(_)) => {
            return Err(Invalid::new("route", "differs from jobShardingStrategyType; give one of them"));
        }
        (None, None) => {
            return Err(Invalid::new(
                "route",
                format!("must be one of {}, {}", Route::choices(), ShardingStrategy::choices()),
            ));
        }
    }
    Ok(())
}

/// ElasticJob's fields on which the scheduler does not act, and its old spellings of two props.
fn read_echoed(
    fields: &mut Fields,
    props: &mut BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>, Invalid> {
    let mut echoed: Vec<(&str, Option<Value>)> = Vec::new();
    // A default is not stored, so that writing back what was read changes nothing.
    for name in ["monitorExecution", "overwrite"] {
        echoed.push((name, fields.flag(name)?.filter(|set| *set).map(Value::from)));
    }
    for name in ["maxTimeDiffSeconds", "reconcileIntervalMinutes"] {
        echoed.push((name, fields.integer(name)?.filter(|value| *value != 0).map(Value::from)));
    }
    for name in ["jobExecutorServiceHandlerType", "jobType", "jobClass", "beanName", "applicationContext"] {
        echoed.push((name, fields.text(name)?.map(Value::from)));
    }
    echoed.push(("jobProperties", fields.raw("jobProperties")));
    let (script, streaming) = (fields.text("scriptCommandLine")?, fields.flag("streamingProcess")?);
    for (prop, old) in
        [(SCRIPT_PROP, script.clone()), ("streaming.process", streaming.map(|flag| flag.to_string()))]
    {
        if let Some(old) = old.filter(|old| !old.is_empty()) {
            props.entry(prop.to_owned()).or_insert(old);
        }
    }
    echoed.extend([
        ("scriptCommandLine", script.map(Value::from)),
        ("streamingProcess", streaming.map(Value::from)),
    ]);
    Ok(echoed.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.to_string()))).collect())
}

pub fn unmask(
    field: &str,
    values: BTreeMap<String, String>,
    stored: Option<&BTreeMap<String, String>>,
) -> Result<BTreeMap<String, String>, Invalid> {
    let unmask = |(name, value): (String, String)| {
        let value = unmask_value(
            &format!("{field}.{name}"),
            &name,
            value,
            stored.and_then(|stored| stored.get(&name)),
        )?;
        Ok((name, value))
    };
    values.into_iter().map(unmask).collect()
}

fn unmask_value(field: &str, name: &str, value: String, stored: Option<&String>) -> Result<String, Invalid> {
    if let Some(secret) = stored.filter(|secret| mask_value(name, secret) == value) {
        return Ok(secret.clone());
    }
    let is_masked = value.contains(MASK) && mask_value(name, &value.replace(MASK, "x")) == value;
    require(!is_masked, field, "is masked, and matches no stored value; send the secret").map(|()| value)
}

pub(super) fn read_priority(fields: &mut Fields, name: &'static str) -> Result<Option<i32>, Invalid> {
    let priority = fields.integer(name)?.map(i32::try_from).transpose();
    priority.map_err(|_| Invalid::new(name, "must be within ±2,000,000,000"))
}
