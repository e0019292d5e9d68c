//! What an attempt's process is told: its variables, and ElasticJob's sharding context.
//!
//! Agents work these out, so that a leader of many has less to do.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use prost::Message;
use serde_json::{Value, json};

use crate::id::RunId;
use crate::proto::{Assignment, AttemptRecord, ContextArgument, Launch, PayloadKind};
use crate::time::format_time;

/// The variables that Belfry gives a process, so that a job cannot.
pub const OWN_VARIABLES: [&str; 23] = [
    "BELFRY_HOOK_BODY",
    "BELFRY_INPUT_DIR",
    "BELFRY_OUTPUT_DIR",
    "BELFRY_PREVIOUS_SCHEDULED_AT",
    "BELFRY_SCHEDULED_DATE",
    "BELFRY_SCHEDULED_LOCAL",
    "BELFRY_AGENT",
    "BELFRY_ATTEMPT",
    "BELFRY_FENCING_TOKEN",
    "BELFRY_INPUTS",
    "BELFRY_JOB",
    "BELFRY_JOB_PARAMETER",
    "BELFRY_RESULT",
    "BELFRY_REVISION",
    "BELFRY_RUN_ID",
    "BELFRY_SCHEDULED_AT",
    "BELFRY_SHARD",
    "BELFRY_SHARD_COUNT",
    "BELFRY_SHARD_PARAMETER",
    "BELFRY_STATE",
    "BELFRY_STATE_VERSION",
    "BELFRY_SOCKET",
    "BELFRY_SOCKET_KEY",
];

impl Launch {
    pub fn is_success(&self, exit_code: i32) -> bool {
        if self.success_exit_codes.is_empty() {
            exit_code == 0
        } else {
            self.success_exit_codes.contains(&exit_code)
        }
    }
    pub fn assignment(&self) -> &Assignment {
        static NONE: LazyLock<Assignment> = LazyLock::new(Assignment::default);
        self.assignment.as_ref().unwrap_or_else(|| &NONE)
    }

    /// The arguments and the timeout of its health check, if that is a command.
    pub fn check_command(&self) -> Option<(Vec<String>, u64)> {
        let check = self.health_check.as_ref()?;
        Some((check.arguments(), check.limit_ms())).filter(|(argv, _)| !argv.is_empty())
    }

    /// Puts in a part that was left out.
    pub fn add_payload(&mut self, kind: PayloadKind, bytes: &[u8]) -> Result<(), prost::DecodeError> {
        let text = || String::from_utf8_lossy(bytes).into_owned();
        match kind {
            PayloadKind::Command | PayloadKind::InputFiles => self.merge(bytes)?,
            PayloadKind::HookBody => self.hook_body = Some(bytes.to_vec()),
            PayloadKind::Parameter => self.assignment.get_or_insert_default().parameter = text(),
            PayloadKind::State => self.state = Some(text()),
            PayloadKind::Inputs => self.inputs = Some(text()),
        }
        Ok(())
    }

    pub fn arguments(&self) -> Vec<String> {
        let takes_context = self.assignment().context_argument() != ContextArgument::None;
        self.argv.iter().cloned().chain(takes_context.then(|| self.sharding_context().to_string())).collect()
    }

    pub fn variables(&self) -> BTreeMap<String, String> {
        let (own, mut variables) = (self.assignment(), self.env.clone());
        let ours = [
            ("BELFRY_JOB", own.job_name.clone()),
            ("BELFRY_RUN_ID", RunId(own.run_id).to_string()),
            ("BELFRY_SHARD", own.item.to_string()),
            ("BELFRY_SHARD_COUNT", own.shard_count.to_string()),
            ("BELFRY_SHARD_PARAMETER", own.shard_parameter.clone()),
            ("BELFRY_JOB_PARAMETER", own.parameter.clone()),
            ("BELFRY_SCHEDULED_AT", format_time(own.scheduled_at)),
            ("BELFRY_ATTEMPT", own.number.to_string()),
            ("BELFRY_AGENT", own.agent.clone()),
            ("BELFRY_FENCING_TOKEN", self.attempt_id.to_string()),
            ("BELFRY_REVISION", own.revision.to_string()),
            ("BELFRY_STATE_VERSION", own.state_version.to_string()),
        ];
        variables.extend(ours.map(|(name, value)| (name.to_owned(), value)));
        variables
    }

    pub fn sharding_context(&self) -> Value {
        let own = self.assignment();
        let mut context = json!({
            "jobName": own.job_name,
            "taskId": spell_task_id(&own.job_name, own.item, own.number, &own.agent, self.attempt_id),
            "shardingTotalCount": own.shard_count,
            "jobParameter": own.parameter,
            "shardingItem": own.item,
            "shardingParameter": own.shard_parameter,
        });
        if own.context_argument() == ContextArgument::WithParameters {
            context["shardingItemParameters"] = json!({ own.item.to_string(): own.shard_parameter });
        }
        context
    }

    /// What a worker is told: the sharding context, and what else a plain process finds in its environment.
    pub fn brief(&self) -> Value {
        let (own, mut brief) = (self.assignment(), self.sharding_context());
        brief["runId"] = RunId(own.run_id).to_string().into();
        brief["scheduledAt"] = format_time(own.scheduled_at).into();
        brief["attempt"] = own.number.into();
        brief["fencingToken"] = self.attempt_id.into();
        brief["revision"] = own.revision.into();
        brief["stateVersion"] = own.state_version.into();
        brief["props"] = json!(own.props);
        for (name, variable) in [
            ("scheduledDate", "BELFRY_SCHEDULED_DATE"),
            ("scheduledLocal", "BELFRY_SCHEDULED_LOCAL"),
            ("previousScheduledAt", "BELFRY_PREVIOUS_SCHEDULED_AT"),
        ] {
            brief[name] = json!(self.env.get(variable).filter(|text| !text.is_empty()));
        }
        let parameters = self.env.iter().filter_map(|(name, value)| {
            Some((name.strip_prefix(crate::parameters::VARIABLE_PREFIX)?, value.as_str()))
        });
        brief["parameters"] = Value::from_iter(parameters);
        for (name, text) in [("jobClass", &own.job_class), ("beanName", &own.bean_name)] {
            brief[name] = text.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        }
        brief
    }
}

/// ElasticJob's id for an attempt: `JOB@-@SHARD@-@READY|FAILOVER@-@AGENT@-@UUID`.
pub fn task_id(job_name: &str, item: u32, attempt: &AttemptRecord) -> String {
    spell_task_id(job_name, item, attempt.number, &attempt.agent, attempt.id)
}

/// These sort as their attempts' ids do, and before any random UUID. `part` tells an attempt's rows apart.
pub fn attempt_uuid(id: u64, part: u8) -> String {
    format!("00000000-{:04x}-8000-80{part:02x}-{:012x}", id >> 48, id & 0xffff_ffff_ffff)
}

fn spell_task_id(job_name: &str, item: u32, number: u32, agent: &str, id: u64) -> String {
    let kind = if number == 1 { "READY" } else { "FAILOVER" };
    format!("{job_name}@-@{item}@-@{kind}@-@{agent}@-@{}", attempt_uuid(id, 0))
}
