//! What an attempt's process is given: its command, its environment and ElasticJob's sharding context.

use belfry_common::command_line::split_command_line;
use belfry_common::id::RunId;
use belfry_common::job::Definition;
use belfry_common::proto::{AppSource, AttemptRecord, JobSpec, Launch, job_spec::Command};
use belfry_common::time::format_time;
use serde_json::{Value, json};

use super::{Core, Entry};
use crate::run_json::{runs_as_inputs, stored_json};

const SHELL: &str = "/bin/sh";

impl Core {
    /// The order to start the shard's last attempt. It uses the app as published now, because the URL
    /// may no longer serve an earlier one.
    pub(super) fn describe_launch(&self, run_id: RunId, item: u32) -> Launch {
        let run = &self.runs[&run_id];
        let definition = run.definition.as_ref().expect("the run has started");
        let (spec, attempt) = (definition.spec(), self.last_attempt(run_id, item));
        let (app, count) = (self.app_of(spec), run.entry.run.shard_count);
        let parameter = run.entry.run.parameter.as_deref().unwrap_or(spec.parameter());
        let (shard, mut env) = (&run.entry.shards[item as usize], spec.env.clone());
        env.extend(self.secret_variables(spec).map(|(name, value)| (name.clone(), value.clone())));
        env.extend(
            [
                ("BELFRY_JOB", spec.name.clone()),
                ("BELFRY_RUN_ID", run_id.to_string()),
                ("BELFRY_SHARD", item.to_string()),
                ("BELFRY_SHARD_COUNT", count.to_string()),
                ("BELFRY_SHARD_PARAMETER", definition.shard_parameter(item).unwrap_or_default().to_owned()),
                ("BELFRY_JOB_PARAMETER", parameter.to_owned()),
                ("BELFRY_SCHEDULED_AT", format_time(run.entry.run.scheduled_at)),
                ("BELFRY_ATTEMPT", attempt.number.to_string()),
                ("BELFRY_AGENT", attempt.agent.clone()),
                ("BELFRY_FENCING_TOKEN", attempt.id.to_string()),
                ("BELFRY_REVISION", shard.revision.to_string()),
                ("BELFRY_STATE_VERSION", shard.state_version().to_string()),
            ]
            .map(|(name, value)| (name.to_owned(), value)),
        );
        let context = || sharding_context(definition, item, count, attempt, parameter).to_string();
        let http = spec.http_request().ok().flatten();
        let app = app.filter(|_| http.is_none());
        let (argv, entry_words) = match (&spec.command, spec.script_line()) {
            _ if http.is_some() => (vec![context()], Vec::new()),
            (Some(Command::Argv(argv)), _) => (argv.items.clone(), argv.items.clone()),
            (Some(Command::Shell(line)), _) => {
                (vec![SHELL.into(), "-c".into(), line.clone()], words_of(line))
            }
            (None, Some(line)) if spec.daemon => {
                let words = words_of(line);
                (words.iter().cloned().chain([context()]).collect(), words)
            }
            (None, line) => {
                let line = line.or_else(|| app?.spec.bootstrap_script.as_deref());
                let line = line.unwrap_or("echo 'the app has no bootstrapScript any more' >&2; false");
                (shell_with_argument(line, context()), words_of(line))
            }
        };
        Launch {
            attempt_id: attempt.id,
            argv,
            env,
            app: app.map(|app| AppSource {
                name: app.spec.name.clone(),
                url: app.spec.url.clone(),
                sha256: app.spec.sha256.clone(),
                generation: app.generation,
                only_for_run: (!app.spec.cache).then_some(run_id.0),
                limits: Some(self.config.app_limits),
            }),
            entry_words: if app.is_some() { entry_words } else { Vec::new() },
            cpu_milli: spec.cpu_milli,
            memory_mb: attempt.demand.as_ref().map_or(spec.memory_mb, |demand| demand.memory_mb),
            timeout_ms: spec.timeout_ms,
            kill_grace_ms: definition.kill_grace_ms(),
            user: self.config.user.clone(),
            lease_ms: attempt.lease_ms,
            loan: attempt.loan,
            state: run.entry.state_of(item),
            inputs: self.inputs_of(&run.entry, item),
            brief: brief(
                sharding_context(definition, item, count, attempt, parameter),
                spec,
                &run.entry,
                item,
            ),
            heartbeat_timeout_ms: definition.heartbeat_timeout_ms(),
            residence: self.residence(run.entry.job(), item).filter(|_| run.entry.run.pinned.is_none()),
            http,
            secret_variables: spec.secrets.keys().cloned().collect(),
        }
    }

    /// The children that the shard spawned last, or else the run's upstream runs, as JSON text.
    pub(super) fn inputs_of(&self, entry: &Entry, item: u32) -> Option<String> {
        let children = &entry.shards[item as usize].children;
        let ids = if children.is_empty() { &entry.run.lineage().inputs } else { children };
        (!ids.is_empty()).then(|| runs_as_inputs(ids.iter().filter_map(|id| self.entry(RunId(*id)))))
    }
}

/// ElasticJob's id for an attempt: `JOB@-@SHARD@-@READY|FAILOVER@-@AGENT@-@UUID`.
pub fn task_id(job_name: &str, item: u32, attempt: &AttemptRecord) -> String {
    let kind = if attempt.number == 1 { "READY" } else { "FAILOVER" };
    format!("{job_name}@-@{item}@-@{kind}@-@{}@-@{}", attempt.agent, attempt_uuid(attempt.id, 0))
}

/// These sort as their attempts' ids do, and before any random UUID. `part` tells an attempt's rows apart.
pub fn attempt_uuid(id: u64, part: u8) -> String {
    format!("00000000-{:04x}-8000-80{part:02x}-{:012x}", id >> 48, id & 0xffff_ffff_ffff)
}

/// The argument is passed beside the line, never inside it, so the shell cannot interpret it.
fn shell_with_argument(line: &str, argument: String) -> Vec<String> {
    let line = line.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
    vec![SHELL.into(), "-c".into(), format!("{line} \"$@\""), "sh".into(), argument]
}

fn words_of(line: &str) -> Vec<String> {
    split_command_line(line).unwrap_or_else(|_| line.split_whitespace().map(str::to_owned).collect())
}

fn sharding_context(
    definition: &Definition,
    item: u32,
    count: u32,
    attempt: &AttemptRecord,
    parameter: &str,
) -> Value {
    let spec = definition.spec();
    let own = definition.shard_parameter(item);
    let mut context = json!({
        "jobName": spec.name,
        "taskId": task_id(&spec.name, item, attempt),
        "shardingTotalCount": count,
        "jobParameter": parameter,
        "shardingItem": item,
        "shardingParameter": own.unwrap_or_default(),
    });
    if !spec.daemon && spec.script_line().is_some() {
        // ElasticJob 2.1.5 gave direct scripts their parameter in this shape.
        context["shardingItemParameters"] = json!({ item.to_string(): own.unwrap_or_default() });
    }
    context
}

/// What a worker is told: the sharding context, and what else a plain process finds in its environment.
fn brief(mut brief: Value, spec: &JobSpec, entry: &Entry, item: u32) -> String {
    let shard = &entry.shards[item as usize];
    let attempt = shard.attempts.last().expect("it is being launched");
    brief["runId"] = entry.id().to_string().into();
    brief["scheduledAt"] = format_time(entry.run.scheduled_at).into();
    (brief["attempt"], brief["fencingToken"]) = (attempt.number.into(), attempt.id.into());
    (brief["revision"], brief["stateVersion"]) = (shard.revision.into(), shard.state_version().into());
    // The error handler's passwords are not the job's to see.
    brief["props"] = spec
        .props
        .iter()
        .filter(|(name, _)| !spec.error_handler().reads(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    for name in ["jobClass", "beanName"] {
        brief[name] = stored_json(spec.echoed.get(name).map(String::as_str));
    }
    brief.to_string()
}
