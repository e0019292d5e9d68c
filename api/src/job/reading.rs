//! A job from a request. The rules that do not depend on how it was written are `Definition`'s.

use belfry_common::invalid::{Invalid, require};
use belfry_common::job::SCRIPT_PROP;
use belfry_common::proto::job_spec::{Command, ShardParameters};
use belfry_common::proto::{Handler, JobSpec, Named, Route, ShardingStrategy, Strings};
use belfry_common::resources::{cpu_to_milli, memory_to_mb};
use serde_json::Value;

use super::{AutoSize, ExecutionType, Job, Network, ScheduleFields, Upstream};
use crate::masking::{unmask, unmask_each};
use crate::values::{Choice, Duration, TextOrList, trimmed};

impl Job {
    /// The whole job, with the defaults for what is left out. `stored` only gives masked secrets their values back.
    pub fn into_spec(
        self,
        name: &str,
        default_zone: &str,
        stored: Option<&JobSpec>,
    ) -> Result<JobSpec, Invalid> {
        let Self {
            app_name,
            cpu_count,
            memory_mb,
            job_execution_type,
            cron,
            sharding_total_count,
            sharding_item_parameters,
            job_parameter,
            failover,
            misfire,
            job_sharding_strategy_type,
            job_error_handler_type,
            description,
            props,
            every,
            time_zone,
            dst,
            start_at,
            end_at,
            exclude_dates,
            jitter,
            after,
            after_timeout,
            overlap,
            catch_up,
            max_concurrent_runs,
            command,
            env,
            secrets,
            timeout,
            kill_grace,
            heartbeat_timeout,
            retry,
            callback,
            group,
            priority,
            max_shards_per_agent,
            pull,
            close_alternatives,
            gang,
            broadcast,
            exclusive,
            constraints,
            route,
            max_concurrent_shards,
            keep_runs,
            job_class,
            bean_name,
            script_command_line,
            streaming_process,
            monitor_execution,
            overwrite,
            max_time_diff_seconds,
            reconcile_interval_minutes,
            job_executor_service_handler_type,
            job_type,
            application_context,
            job_properties,
            expected_duration,
            finish_by,
            auto_size,
            uses,
            preemptible,
            wait_for_children,
            success_exit_codes,
            user,
            cpu_limit,
            image,
            image_pull_secret,
            sandbox,
            mounts,
            network,
            calendar,
            on_holiday,
            output_files,
            parameters,
            wait_for,
            approval,
            hook,
            ports,
            health_check,
            update,
            spread_by,
            warnings: _,
            job_name: _,
            disabled: _,
            uid: _,
            revision: _,
            next_fire_at: _,
            status: _,
        } = self;

        let has_codes = success_exit_codes.as_ref().is_none_or(|codes| !codes.is_empty());
        require(has_codes, "successExitCodes", "must not be empty, or no attempt could succeed")?;
        let mut props = unmask_each("props", props, stored.map(|stored| &stored.props))?;
        if let Some(line) = script_command_line.as_ref().filter(|line| !line.is_empty()) {
            props.entry(SCRIPT_PROP.to_owned()).or_insert(line.clone());
        }
        if let Some(flag) = streaming_process {
            props.entry("streaming.process".to_owned()).or_insert(flag.to_string());
        }
        // A default is not stored, so that writing back what was read changes nothing.
        let echoed = [
            ("jobClass", job_class.map(Value::from)),
            ("beanName", bean_name.map(Value::from)),
            ("scriptCommandLine", script_command_line.map(Value::from)),
            ("streamingProcess", streaming_process.map(Value::from)),
            ("monitorExecution", monitor_execution.filter(|set| *set).map(Value::from)),
            ("overwrite", overwrite.filter(|set| *set).map(Value::from)),
            ("maxTimeDiffSeconds", max_time_diff_seconds.filter(|value| *value != 0).map(Value::from)),
            (
                "reconcileIntervalMinutes",
                reconcile_interval_minutes.filter(|value| *value != 0).map(Value::from),
            ),
            ("jobExecutorServiceHandlerType", job_executor_service_handler_type.map(Value::from)),
            ("jobType", job_type.map(Value::from)),
            ("applicationContext", application_context.map(Value::from)),
            ("jobProperties", job_properties),
            // Only the compatible routes show ElasticJob's idle `disabled`; here that name is the real flag.
            (
                "disabled",
                stored.is_some_and(|stored| stored.echoed.contains_key("disabled")).then_some(true.into()),
            ),
        ];
        let strategy = trimmed(job_sharding_strategy_type).map(read_strategy).transpose()?;
        let (route, strategy) = read_route(trimmed(route), strategy)?;
        let schedule = ScheduleFields {
            cron,
            every,
            time_zone,
            dst,
            start_at,
            end_at,
            exclude_dates,
            calendar,
            on_holiday,
        };
        let mut schedule = schedule.into_spec(default_zone)?;
        // With the stored job's copy of the calendar, a job that is sent back is equal to it.
        let stored_calendar = stored.and_then(|stored| stored.schedule.as_ref()?.calendar.as_ref());
        if let Some((named, stored)) = schedule.calendar.as_mut().zip(stored_calendar)
            && named.name == stored.name
        {
            named.clone_from(stored);
        }
        let stored_callback = stored.and_then(|stored| stored.callback.as_ref());
        let (usual, millis) = (JobSpec::named(name), |Duration(millis)| millis);

        Ok(JobSpec {
            name: usual.name,
            app: app_name.filter(|name| !name.is_empty()),
            daemon: job_execution_type == Some(Choice(ExecutionType::Daemon)),
            shard_count: sharding_total_count
                .map_or(usual.shard_count, |count| count.clamp(0, u32::MAX.into()) as u32),
            cpu_milli: cpu_count.map_or(Ok(usual.cpu_milli), |cpus| cpu_to_milli("cpuCount", cpus))?,
            memory_mb: memory_mb.map_or(Ok(usual.memory_mb), |size| memory_to_mb("memoryMB", size))?,
            schedule: Some(schedule),
            output_files: output_files.unwrap_or(false),
            parameters: super::pipeline::read_parameters(parameters.unwrap_or_default())?,
            wait_for: wait_for.map(super::WaitFor::into_spec),
            approval: approval
                .map(|own| belfry_common::proto::ApprovalSpec { timeout_ms: own.timeout.map(millis) }),
            hook_secret: hook.map(|own| own.secret.trim().to_owned()),
            ports: ports.into_iter().flatten().map(|name| name.trim().to_owned()).collect(),
            health_check: health_check.map(super::HealthCheck::into_spec).transpose()?.map(Box::new),
            update: update.map(super::UpdatePolicy::into_spec),
            spread_by: trimmed(spread_by),
            command: command.map(|command| match command {
                TextOrList::Text(line) => Command::Shell(line),
                TextOrList::List(items) => Command::Argv(Strings { items }),
            }),
            env: unmask_each("env", env, stored.map(|stored| &stored.env))?,
            shard_parameters: sharding_item_parameters.map(|parameters| match parameters {
                TextOrList::Text(pairs) => ShardParameters::Pairs(pairs),
                TextOrList::List(items) => ShardParameters::List(Strings { items }),
            }),
            parameter: job_parameter,
            description,
            props,
            failover: failover.unwrap_or(false),
            misfire: misfire.unwrap_or(false),
            gang: gang.unwrap_or(false),
            overlap: overlap.map(|Choice(overlap)| overlap.into()),
            catch_up,
            max_concurrent_runs,
            timeout_ms: timeout.map(millis),
            kill_grace_ms: kill_grace.map(millis),
            retry: retry.map(|retry| retry.into_spec().map_err(|error| error.within("retry"))).transpose()?,
            keep_runs,
            echoed: echoed
                .into_iter()
                .filter_map(|(name, value)| Some((name.into(), value?.to_string())))
                .collect(),
            constraints: constraints.unwrap_or_default(),
            route: route.map(i32::from),
            sharding_strategy: strategy.map(i32::from),
            broadcast: broadcast.unwrap_or(false),
            max_concurrent_shards,
            exclusive: exclusive.unwrap_or(false),
            group: trimmed(group).unwrap_or_default(),
            priority: priority.map_or(Ok(0), |priority| read_priority("priority", priority))?,
            max_shards_per_agent,
            pull: pull.unwrap_or(false),
            close_alternatives: close_alternatives.unwrap_or(false),
            callback: trimmed(callback)
                .map(|url| unmask("callback", "callback", url, stored_callback))
                .transpose()?,
            after: after.into_iter().flatten().map(Upstream::into_spec).collect(),
            after_timeout_ms: after_timeout.map(millis),
            jitter_ms: jitter.map(millis),
            error_handler: trimmed(job_error_handler_type).map(read_handler).transpose()?.map(i32::from),
            heartbeat_timeout_ms: heartbeat_timeout.map(millis),
            secrets: secrets.unwrap_or_default(),
            expected_duration_ms: expected_duration.map(millis),
            finish_by: finish_by
                .map(|text| belfry_common::proto::job_spec::FinishBy::parse(&text))
                .transpose()
                .map_err(|problem| Invalid::new("finishBy", problem))?,
            auto_size: auto_size.map(AutoSize::into_spec).transpose()?,
            uses: uses.unwrap_or_default(),
            preemptible: preemptible.unwrap_or(false),
            wait_for_children: wait_for_children.unwrap_or(false),
            user: trimmed(user),
            image: trimmed(image),
            image_pull_secret: trimmed(image_pull_secret),
            sandbox: sandbox.unwrap_or(false),
            mounts: mounts.iter().flatten().map(|mount| mount.trim().to_owned()).collect(),
            no_network: network == Some(Choice(Network::None)),
            cpu_limit_milli: cpu_limit.map(|cpus| cpu_to_milli("cpuLimit", cpus)).transpose()?,
            success_exit_codes: success_exit_codes.filter(|codes| *codes != [0]).unwrap_or_default(),
        })
    }
}

pub fn read_priority(field: &str, priority: i64) -> Result<i32, Invalid> {
    priority.try_into().map_err(|_| Invalid::new(field, "must be from -2,147,483,648 to 2,147,483,647"))
}

fn read_handler(name: String) -> Result<Handler, Invalid> {
    Handler::from_name(&name)
        .ok_or_else(|| Invalid::new("jobErrorHandlerType", format!("must be one of {}", Handler::choices())))
}

fn read_strategy(name: String) -> Result<ShardingStrategy, Invalid> {
    ShardingStrategy::from_name(&name).ok_or_else(|| {
        Invalid::new("jobShardingStrategyType", format!("must be one of {}", ShardingStrategy::choices()))
            .in_elasticjob(format!("Cannot find sharding strategy using type '{name}'."))
    })
}

/// A strategy's name is taken as a route too, and shown as `jobShardingStrategyType`.
fn read_route(
    name: Option<String>,
    strategy: Option<ShardingStrategy>,
) -> Result<(Option<Route>, Option<ShardingStrategy>), Invalid> {
    let Some(name) = name else { return Ok((None, strategy)) };
    match (Route::from_name(&name), ShardingStrategy::from_name(&name)) {
        (Some(route), _) => Ok((Some(route), strategy)),
        (None, Some(named)) if strategy.is_none_or(|given| given == named) => Ok((None, Some(named))),
        (None, Some(_)) => {
            Err(Invalid::new("route", "differs from jobShardingStrategyType; give one of them"))
        }
        (None, None) => {
            let problem = format!("must be one of {}, {}", Route::choices(), ShardingStrategy::choices());
            Err(Invalid::new("route", problem))
        }
    }
}
