//! A job for a reply. What is not set is left out, so that writing it back does not fix a default in place.

use belfry_common::proto::job_spec::{Command, ShardParameters};
use belfry_common::proto::{JobSpec, Named, OnHoliday, ScheduleSpec};
use belfry_common::resources::milli_to_cpu;
use belfry_common::secret::mask_url;
use belfry_common::time::format_time;
use serde::de::DeserializeOwned;

use super::{
    ApprovalPolicy, AutoSize, Dst, ExecutionType, HealthCheck, Hook, Job, Network, Parameter, RetryPolicy,
    UpdatePolicy, Upstream, WaitFor,
};
use crate::masking::mask_each;
use crate::values::{Choice, Duration, TextMap, TextOrList, unless_empty};

impl Job {
    /// Without the fields that only replies have.
    pub fn of(spec: &JobSpec, disabled: bool) -> Self {
        Self::unmasked(spec, disabled).masked()
    }

    pub(crate) fn masked(mut self) -> Self {
        for values in [&mut self.env, &mut self.props].into_iter().flatten() {
            mask_each(values);
        }
        Self { callback: self.callback.as_deref().map(mask_url), ..self }
    }

    pub(crate) fn unmasked(spec: &JobSpec, disabled: bool) -> Self {
        let JobSpec {
            name,
            app,
            daemon,
            shard_count,
            cpu_milli,
            memory_mb,
            schedule,
            command,
            env,
            shard_parameters,
            parameter,
            description,
            props,
            failover,
            misfire,
            gang,
            overlap,
            catch_up,
            max_concurrent_runs,
            timeout_ms,
            kill_grace_ms,
            retry,
            keep_runs,
            echoed,
            constraints,
            route,
            sharding_strategy,
            broadcast,
            max_concurrent_shards,
            exclusive,
            group,
            priority,
            max_shards_per_agent,
            pull,
            close_alternatives,
            callback,
            after,
            after_timeout_ms,
            jitter_ms,
            error_handler,
            heartbeat_timeout_ms,
            secrets,
            expected_duration_ms,
            finish_by,
            auto_size,
            uses,
            preemptible,
            wait_for_children,
            success_exit_codes,
            user,
            cpu_limit_milli,
            image,
            image_pull_secret,
            mounts,
            no_network,
            sandbox,
            output_files,
            parameters,
            wait_for,
            approval,
            hook_secret,
            ports,
            health_check,
            update,
            spread_by,
        } = spec.clone();
        let ScheduleSpec {
            cron,
            every_ms,
            time_zone,
            skip_dst_gap,
            start_at,
            end_at,
            excluded_dates,
            calendar,
            on_holiday,
        } = schedule.unwrap_or_default();
        Self {
            job_name: Some(name),
            app_name: app,
            cpu_count: Some(milli_to_cpu(cpu_milli)),
            memory_mb: Some(memory_mb as f64),
            job_execution_type: Some(Choice(if daemon {
                ExecutionType::Daemon
            } else {
                ExecutionType::Transient
            })),
            cron,
            sharding_total_count: Some(shard_count.into()),
            sharding_item_parameters: shard_parameters.map(|parameters| match parameters {
                ShardParameters::Pairs(pairs) => TextOrList::Text(pairs),
                ShardParameters::List(list) => TextOrList::List(list.items),
            }),
            job_parameter: parameter,
            failover: Some(failover),
            misfire: Some(misfire),
            job_sharding_strategy_type: sharding_strategy.map(|_| spec.sharding_strategy().name().to_owned()),
            job_error_handler_type: error_handler.map(|_| spec.error_handler().name().to_owned()),
            description,
            props: Some(props),
            every: every_ms.map(Duration),
            time_zone: Some(time_zone),
            dst: skip_dst_gap.then_some(Choice(Dst::Skip)),
            start_at: start_at.map(format_time),
            end_at: end_at.map(format_time),
            exclude_dates: (!excluded_dates.is_empty()).then_some(excluded_dates),
            calendar: calendar.map(|own| own.name),
            on_holiday: OnHoliday::try_from(on_holiday)
                .ok()
                .filter(|rule| *rule != OnHoliday::Skip)
                .map(Choice),
            output_files: output_files.then_some(true),
            parameters: (!parameters.is_empty())
                .then(|| parameters.into_iter().map(|(name, own)| (name, Parameter::of(own))).collect()),
            wait_for: wait_for.map(WaitFor::of),
            approval: approval.map(|own| ApprovalPolicy { timeout: own.timeout_ms.map(Duration) }),
            hook: hook_secret.map(|secret| Hook { secret }),
            ports: (!ports.is_empty()).then_some(ports),
            health_check: health_check.map(|check| HealthCheck::of(*check)),
            update: update.map(UpdatePolicy::of),
            spread_by,
            jitter: jitter_ms.map(Duration),
            after: (!after.is_empty()).then(|| after.iter().map(Upstream::of).collect()),
            after_timeout: after_timeout_ms.map(Duration),
            overlap: overlap.map(|_| Choice(spec.overlap())),
            catch_up,
            max_concurrent_runs,
            command: command.map(|command| match command {
                Command::Shell(line) => TextOrList::Text(line),
                Command::Argv(argv) => TextOrList::List(argv.items),
            }),
            env: Some(env),
            secrets: (!secrets.is_empty()).then_some(secrets),
            timeout: timeout_ms.map(Duration),
            kill_grace: kill_grace_ms.map(Duration),
            heartbeat_timeout: heartbeat_timeout_ms.map(Duration),
            retry: retry.as_ref().map(RetryPolicy::of),
            callback,
            group: unless_empty(&group),
            priority: (priority != 0).then_some(priority.into()),
            max_shards_per_agent,
            pull: pull.then_some(true),
            close_alternatives: close_alternatives.then_some(true),
            gang: Some(gang),
            broadcast: Some(broadcast),
            exclusive: Some(exclusive),
            constraints: Some(constraints),
            route: route.map(|_| spec.route().name().to_owned()),
            max_concurrent_shards,
            keep_runs,
            expected_duration: expected_duration_ms.map(Duration),
            finish_by: finish_by.map(|own| own.text()),
            auto_size: auto_size.map(AutoSize::of),
            uses: (!uses.is_empty()).then_some(uses),
            preemptible: preemptible.then_some(true),
            wait_for_children: wait_for_children.then_some(true),
            user,
            cpu_limit: cpu_limit_milli.map(milli_to_cpu),
            success_exit_codes: (!success_exit_codes.is_empty()).then_some(success_exit_codes),
            image,
            image_pull_secret,
            sandbox: sandbox.then_some(true),
            mounts: (!mounts.is_empty()).then_some(mounts),
            network: no_network.then_some(Choice(Network::None)),
            disabled: Some(disabled),
            job_class: echo(&echoed, "jobClass"),
            bean_name: echo(&echoed, "beanName"),
            script_command_line: echo(&echoed, "scriptCommandLine"),
            streaming_process: echo(&echoed, "streamingProcess"),
            monitor_execution: echo(&echoed, "monitorExecution"),
            overwrite: echo(&echoed, "overwrite"),
            max_time_diff_seconds: echo(&echoed, "maxTimeDiffSeconds"),
            reconcile_interval_minutes: echo(&echoed, "reconcileIntervalMinutes"),
            job_executor_service_handler_type: echo(&echoed, "jobExecutorServiceHandlerType"),
            job_type: echo(&echoed, "jobType"),
            application_context: echo(&echoed, "applicationContext"),
            job_properties: echo(&echoed, "jobProperties"),
            uid: None,
            revision: None,
            next_fire_at: None,
            status: None,
            warnings: None,
        }
    }
}

fn echo<T: DeserializeOwned>(echoed: &TextMap, name: &str) -> Option<T> {
    serde_json::from_str(echoed.get(name)?).ok()
}
