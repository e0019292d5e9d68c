//! The rules for a job that a user writes.

use std::collections::BTreeSet;

use super::{Definition, SCRIPT_PROP};
use crate::alert::Channel;
use crate::capability::check_user;
use crate::command_line::split_command_line;
use crate::image::ImageName;
use crate::invalid::{Invalid, check_process_text, check_web_url, require};
use crate::labels::check_labels;
use crate::launch::OWN_VARIABLES;
use crate::mount::{MAX_MOUNTS, Mount};
use crate::name::check_name;
use crate::proto::{JobSpec, job_spec::Command};
use crate::resources::milli_to_cpu;
use crate::schedule::Schedule;
use crate::uses::check_uses;

const MAX_SHARDS: u32 = 10_000;
const MAX_CATCH_UP: u32 = 10_000;
const MAX_RUNS_AT_A_DAEMON: u32 = 1000;
const MAX_UPSTREAM_JOBS: usize = 100;

impl Definition {
    /// Checks what a user wrote.
    pub fn validate(spec: JobSpec) -> Result<Self, Invalid> {
        check_name("jobName", &spec.name)?;
        check_size(&spec)?;
        check_process(&spec)?;
        check_isolation(&spec)?;
        check_policies(&spec)?;
        let definition = Self::restore(spec)?;
        if definition.schedule.as_ref().is_some_and(Schedule::is_impossible) {
            let has_calendar = definition.spec.schedule.as_ref().is_some_and(|own| own.calendar.is_some());
            let why = if has_calendar {
                "it names no business day of its calendar; set onHoliday"
            } else {
                "no month it names has such a day"
            };
            return Err(Invalid::new("cron", format!("never matches: {why}")));
        }
        definition.check_triggers()?;
        definition.check_pull()?;
        definition.check_pipeline()?;
        definition.check_daemon()?;
        definition.check_placement()?;
        definition.check_auto_size()?;
        definition.check_service()?;
        Ok(definition)
    }

    fn check_triggers(&self) -> Result<(), Invalid> {
        let spec = &self.spec;
        let limits = spec.schedule.clone().unwrap_or_default();
        let needs_schedule = [
            (spec.jitter_ms.is_some(), "jitter"),
            (limits.start_at.is_some(), "startAt"),
            (limits.end_at.is_some(), "endAt"),
            (!limits.excluded_dates.is_empty(), "excludeDates"),
        ];
        if self.schedule.is_none() {
            refuse_any(&needs_schedule, "applies only to a job with cron or every")?;
        }
        if spec.after.is_empty() {
            return require(
                spec.after_timeout_ms.is_none(),
                "afterTimeout",
                "applies only to a job with after",
            );
        }
        let problem = "a job with after takes its times from those jobs; leave out cron and every";
        require(self.schedule.is_none(), "after", problem)?;
        require(!spec.daemon, "after", "is for TRANSIENT jobs")?;
        require(spec.after.len() <= MAX_UPSTREAM_JOBS, "after", "is over the limit of 100 jobs")?;
        let names: BTreeSet<_> = spec.after.iter().map(|upstream| &upstream.job).collect();
        require(names.len() == spec.after.len(), "after", "names a job twice")?;
        require(spec.after_timeout_ms != Some(0), "afterTimeout", "must be more than zero")
    }

    fn check_pull(&self) -> Result<(), Invalid> {
        // Every field is named, so that whoever adds one must say whether a pull job may have it.
        let JobSpec {
            command,
            heartbeat_timeout_ms,
            app,
            env,
            secrets,
            daemon,
            gang,
            broadcast: _,
            exclusive,
            priority,
            constraints,
            route,
            sharding_strategy: _,
            max_shards_per_agent,
            kill_grace_ms,
            auto_size,
            uses,
            preemptible,
            wait_for_children,
            success_exit_codes,
            user,
            cpu_limit_milli,
            image,
            image_pull_secret: _,
            output_files: _,
            parameters: _,
            wait_for: _,
            approval: _,
            hook_secret: _,
            mounts,
            no_network,
            sandbox,
            expected_duration_ms: _,
            finish_by: _,
            ports,
            health_check,
            update,
            spread_by,
            pull,
            name: _,
            shard_count: _,
            cpu_milli: _,
            memory_mb: _,
            schedule: _,
            shard_parameters: _,
            parameter: _,
            description: _,
            props: _,
            failover: _,
            misfire: _,
            overlap: _,
            catch_up: _,
            max_concurrent_runs: _,
            timeout_ms: _,
            retry: _,
            keep_runs: _,
            echoed: _,
            max_concurrent_shards: _,
            group: _,
            close_alternatives: _,
            callback: _,
            after: _,
            after_timeout_ms: _,
            jitter_ms: _,
            error_handler: _,
        } = &self.spec;
        let needs_agent = [
            (command.is_some() || self.spec.script_line().is_some(), "command"),
            (self.spec.http_url_prop().is_some(), "props.http.uri"),
            (heartbeat_timeout_ms.is_some(), "heartbeatTimeout"),
            (app.is_some(), "appName"),
            (!env.is_empty(), "env"),
            (!secrets.is_empty(), "secrets"),
            (*daemon, "jobExecutionType"),
            (*gang, "gang"),
            (*exclusive, "exclusive"),
            (*priority != 0, "priority"),
            (!constraints.is_empty(), "constraints"),
            (route.is_some(), "route"),
            (max_shards_per_agent.is_some(), "maxShardsPerAgent"),
            (kill_grace_ms.is_some(), "killGrace"),
            (auto_size.is_some(), "autoSize"),
            (!uses.is_empty(), "uses"),
            (*preemptible, "preemptible"),
            (*wait_for_children, "waitForChildren"),
            (user.is_some(), "user"),
            (cpu_limit_milli.is_some(), "cpuLimit"),
            (image.is_some(), "image"),
            (!mounts.is_empty(), "mounts"),
            (*no_network, "network"),
            (!ports.is_empty(), "ports"),
            (health_check.is_some(), "healthCheck"),
            (update.is_some(), "update"),
            (spread_by.is_some(), "spreadBy"),
            (*sandbox, "sandbox"),
            (!success_exit_codes.is_empty(), "successExitCodes"),
        ];
        match pull {
            true => refuse_any(
                &needs_agent,
                "a pull job is run by its consumers, not on an agent; leave this out",
            ),
            false => Ok(()),
        }
    }

    fn check_daemon(&self) -> Result<(), Invalid> {
        if !self.spec.daemon {
            return Ok(());
        }
        if self.is_service() {
            let ends = [
                (self.retry.spec.deadline_ms.is_some(), "retry.deadline"),
                (!self.retry.spec.except_exit_codes.is_empty(), "retry.exceptExitCodes"),
            ];
            refuse_any(&ends, "a service is always started again; leave this out")?;
        }
        let problem = "a DAEMON with a schedule keeps its capacity between runs; make it TRANSIENT";
        require(!self.spec.preemptible || self.is_service(), "preemptible", problem)?;
        if let Some(line) = self.spec.script_line() {
            split_command_line(line)
                .map_err(|problem| Invalid::new(format!("props.{SCRIPT_PROP}"), problem))?;
        }
        match self.spec.max_concurrent_runs {
            Some(limit) if self.spec.shard_count == 1 && !self.is_service() => {
                require(limit <= MAX_RUNS_AT_A_DAEMON, "maxConcurrentRuns", "is over a DAEMON's limit of 1,000")
            }
            _ => self.require_one_run(
                "a DAEMON holds room for one run at a time; use TRANSIENT for runs side by side. Only one with a \
                 schedule and one shard takes maxConcurrentRuns, to have its next runs wait on its agent",
            ),
        }
    }

    fn check_placement(&self) -> Result<(), Invalid> {
        let spec = &self.spec;
        check_labels("constraints", &spec.constraints)?;
        check_uses("uses", &spec.uses)?;
        if let Some(label) = &spec.spread_by {
            check_labels("spreadBy", &[(label.clone(), String::new())].into())?;
        }
        if !spec.group.is_empty() {
            check_name("group", &spec.group)?;
        }
        require(spec.max_shards_per_agent != Some(0), "maxShardsPerAgent", "must be at least 1")?;
        let both = spec.route.is_some() && spec.sharding_strategy.is_some();
        require(!both, "route", "does the same as jobShardingStrategyType; give one of them")?;
        if let Some(limit) = spec.max_concurrent_shards {
            require(limit > 0, "maxConcurrentShards", "must be at least 1")?;
            let needs_all = spec.gang || self.is_service();
            let problem = "a gang or a service runs all its shards at once; leave it out";
            require(!needs_all || limit >= spec.shard_count, "maxConcurrentShards", problem)?;
        }
        if spec.broadcast {
            let clashes = [
                (spec.daemon, "jobExecutionType"),
                (spec.gang, "gang"),
                (spec.shard_count > 1, "shardingTotalCount"),
                (spec.route.is_some(), "route"),
                (spec.spread_by.is_some(), "spreadBy"),
                (spec.sharding_strategy.is_some(), "jobShardingStrategyType"),
            ];
            refuse_any(
                &clashes,
                "a broadcast is TRANSIENT, and has one shard on each matching agent; leave this out",
            )?;
        }
        match spec.exclusive {
            true => self.require_one_run("an exclusive job has one copy of each shard, so one run at a time"),
            false => Ok(()),
        }
    }

    fn check_auto_size(&self) -> Result<(), Invalid> {
        let (spec, Some(ceilings)) = (&self.spec, self.spec.auto_size) else { return Ok(()) };
        let problem = "a DAEMON keeps one size while it holds its capacity; `belfry usage` suggests one";
        require(!spec.daemon, "autoSize", problem)?;
        require(
            spec.http_url_prop().is_none(),
            "autoSize",
            "an HTTP job has no process to measure; leave it out",
        )?;
        require(
            ceilings.max_memory_mb.is_none_or(|most| most >= spec.memory_mb),
            "autoSize.maxMemoryMB",
            &format!("must be at least the first guess, which is memoryMB ({})", spec.memory_mb),
        )?;
        require(
            ceilings.max_cpu_milli.is_none_or(|most| most >= spec.cpu_milli),
            "autoSize.maxCpuCount",
            &format!(
                "must be at least the first guess, which is cpuCount ({})",
                milli_to_cpu(spec.cpu_milli)
            ),
        )
    }

    fn require_one_run(&self, problem: &str) -> Result<(), Invalid> {
        let field = if self.spec.max_concurrent_runs.is_some() { "maxConcurrentRuns" } else { "overlap" };
        require(self.max_concurrent_runs() == 1, field, problem)
    }
}

pub(super) fn refuse_any(fields: &[(bool, &str)], problem: &str) -> Result<(), Invalid> {
    fields.iter().try_for_each(|(is_set, field)| require(!is_set, field, problem))
}

fn check_size(spec: &JobSpec) -> Result<(), Invalid> {
    require(spec.cpu_milli > 0, "cpuCount", "must be at least 0.001")
        .map_err(|error| error.in_elasticjob("cpuCount cannot be less than 0.001"))?;
    require(spec.memory_mb > 0, "memoryMB", "must be at least 1")
        .map_err(|error| error.in_elasticjob("memory cannot be less than 1"))?;
    require(spec.shard_count > 0, "shardingTotalCount", "must be at least 1")
        .map_err(|error| error.in_elasticjob("shardingTotalCount should larger than zero."))?;
    require(spec.shard_count <= MAX_SHARDS, "shardingTotalCount", "is over the limit of 10,000 shards")
}

fn check_process(spec: &JobSpec) -> Result<(), Invalid> {
    match &spec.command {
        Some(Command::Shell(line)) => {
            require(!line.trim().is_empty(), "command", "must not be empty")?;
            check_process_text("command", line)?;
        }
        Some(Command::Argv(argv)) => {
            let has_program = argv.items.first().is_some_and(|program| !program.is_empty());
            require(has_program, "command", "must begin with the program to run")?;
            argv.items.iter().try_for_each(|argument| check_process_text("command", argument))?;
        }
        None => {}
    }
    spec.user.iter().try_for_each(|user| check_user("user", user))?;
    // The kernel's least quota is a hundredth of its period.
    require(spec.cpu_limit_milli.is_none_or(|limit| limit >= 10), "cpuLimit", "must be at least 0.01")?;
    let codes = &spec.success_exit_codes;
    let are_codes = codes.len() <= 256 && codes.iter().all(|code| (0..=255).contains(code));
    require(are_codes, "successExitCodes", "must be from 0 to 255")?;
    if spec.http_request()?.is_some() {
        spec.check_http_props()?;
        let of_a_process = [
            (spec.wait_for_children, "waitForChildren"),
            (!codes.is_empty(), "successExitCodes"),
            (spec.user.is_some(), "user"),
            (spec.image.is_some(), "image"),
            (!spec.mounts.is_empty(), "mounts"),
            (spec.no_network, "network"),
            (spec.sandbox, "sandbox"),
            (!spec.ports.is_empty(), "ports"),
            (spec.health_check.is_some(), "healthCheck"),
            (spec.cpu_limit_milli.is_some(), "cpuLimit"),
        ];
        refuse_any(&of_a_process, "an HTTP job has no process; leave it out")?;
    }
    if spec.needs_bootstrap_script() {
        require(
            spec.app.is_some(),
            "command",
            "there is nothing to run; give a command, an image or an appName",
        )?;
    }
    check_process_text(&format!("props.{SCRIPT_PROP}"), spec.script_line().unwrap_or_default())?;
    check_process_text("jobParameter", spec.parameter())?;
    for name in spec.secrets.keys() {
        let field = format!("secrets.{name}");
        require(!spec.env.contains_key(name), &field, "is in env too; give it once")?;
    }
    let env = spec.env.iter().map(|variable| ("env", variable));
    for (map, (name, value)) in env.chain(spec.secrets.iter().map(|variable| ("secrets", variable))) {
        let field = format!("{map}.{name}");
        require(!name.is_empty() && !name.contains(['=', '\0']), &field, "is not a variable name")?;
        require(!OWN_VARIABLES.contains(&name.as_str()), &field, "is set by Belfry; choose another name")?;
        check_process_text(&field, value)?;
    }
    Ok(())
}

fn check_isolation(spec: &JobSpec) -> Result<(), Invalid> {
    match &spec.image {
        Some(image) => drop(ImageName::parse(image)?),
        None => require(
            spec.image_pull_secret.is_none(),
            "imagePullSecret",
            "applies only to a job with an image",
        )?,
    }
    require(spec.mounts.len() <= MAX_MOUNTS, "mounts", "is over the limit of 64")?;
    let mut targets = BTreeSet::new();
    for text in &spec.mounts {
        let target = Mount::parse(text)?.target;
        require(
            targets.insert(target.clone()),
            "mounts",
            &format!("has {} as a target twice", target.display()),
        )?;
    }
    Ok(())
}

fn check_policies(spec: &JobSpec) -> Result<(), Invalid> {
    require(spec.catch_up() <= MAX_CATCH_UP, "catchUp", "is over the limit of 10,000")?;
    require(spec.max_concurrent_runs != Some(0), "maxConcurrentRuns", "must be at least 1")?;
    require(spec.keep_runs != Some(0), "keepRuns", "must be at least 1")?;
    require(spec.expected_duration_ms != Some(0), "expectedDuration", "must be more than zero")?;
    require(spec.timeout_ms != Some(0), "timeout", "must be more than zero; leave it out for no limit")?;
    require(
        spec.heartbeat_timeout_ms.is_none_or(|limit| limit >= 1000),
        "heartbeatTimeout",
        "must be at least 1s",
    )?;
    Channel::of(spec.error_handler(), &spec.props)?;
    spec.callback.iter().try_for_each(|url| check_web_url("callback", url))?;
    spec.retry.as_ref().map_or(Ok(()), |retry| retry.validate())
}
