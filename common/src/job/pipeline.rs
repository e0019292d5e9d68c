//! The fields of a job that make it a part of a pipeline.

use super::Definition;
use super::checks::refuse_any;
use crate::invalid::{Invalid, require};
use crate::parameters::check_specs;
use crate::proto::{Condition, JobSpec, LogicalTime, TaskKind, WaitFor};
use crate::schedule::format_local;
use crate::time::{UnixMillis, format_time};

impl JobSpec {
    pub fn is_by_shard(&self) -> bool {
        self.after.iter().any(|upstream| upstream.by_shard)
    }

    pub fn follows_by_shard(&self, job: &str) -> bool {
        self.after.iter().any(|upstream| upstream.by_shard && upstream.job == job)
    }

    pub fn calendar_name(&self) -> Option<&str> {
        Some(&self.schedule.as_ref()?.calendar.as_ref()?.name)
    }

    /// Each of its attempts is a process of its own on an agent.
    pub fn is_transient_process(&self) -> bool {
        !self.pull && !self.daemon && self.task_kind() == TaskKind::Process
    }
}

impl WaitFor {
    pub fn interval_ms(&self) -> u64 {
        self.every_ms.unwrap_or(60_000)
    }

    pub fn limit_ms(&self) -> u64 {
        self.timeout_ms.unwrap_or(24 * 3_600_000)
    }
}

impl LogicalTime {
    pub fn variables(&self) -> [(String, String); 3] {
        let [date, local] = format_local(self.at, &self.time_zone).unwrap_or_default();
        let previous = self.previous.map(format_time).unwrap_or_default();
        [
            ("BELFRY_SCHEDULED_DATE", date),
            ("BELFRY_SCHEDULED_LOCAL", local),
            ("BELFRY_PREVIOUS_SCHEDULED_AT", previous),
        ]
        .map(|(name, value)| (name.to_owned(), value))
    }
}

impl Definition {
    /// For a run of this job that begins a workflow.
    pub fn logical_time(&self, at: UnixMillis) -> LogicalTime {
        LogicalTime {
            at,
            time_zone: self.spec.schedule.as_ref().map_or("UTC", |own| &own.time_zone).to_owned(),
            previous: self.schedule().and_then(|schedule| schedule.previous_before(at)),
        }
    }

    pub(super) fn check_pipeline(&self) -> Result<(), Invalid> {
        let spec = &self.spec;
        let gets_no_values = self.schedule().is_some() || self.is_service() || spec.hook_secret.is_some();
        check_specs(&spec.parameters, gets_no_values)?;
        if !spec.is_transient_process() {
            let fields = [
                (spec.output_files, "outputFiles"),
                (spec.wait_for.is_some(), "waitFor"),
                (spec.hook_secret.is_some(), "hook"),
            ];
            refuse_any(&fields, "is only for a TRANSIENT job that runs a command on an agent")?;
        }
        if spec.pull || spec.daemon {
            let fields = [(spec.approval.is_some(), "approval"), (spec.is_by_shard(), "after.byShard")];
            refuse_any(&fields, "is not for a pull job or a DAEMON")?;
        }
        require(
            spec.finish_by.is_none() || !self.is_service(),
            "finishBy",
            "is not for a service, which never finishes",
        )?;
        if spec.gang {
            let fields = [(spec.wait_for.is_some(), "waitFor"), (spec.is_by_shard(), "after.byShard")];
            refuse_any(&fields, "starts each shard by itself, and so cannot go with gang")?;
        }
        require(!(spec.broadcast && spec.is_by_shard()), "after.byShard", "cannot go with broadcast")?;
        let is_on_success = spec.after.iter().all(|own| !own.by_shard || own.on() == Condition::Succeeded);
        require(is_on_success, "after.byShard", "goes only with on: succeeded")?;
        if let Some(wait_for) = &spec.wait_for {
            let is_command = !wait_for.command.trim().is_empty()
                && wait_for.command.len() <= 4096
                && !wait_for.command.contains('\0');
            require(is_command, "waitFor.command", "must be a shell line of up to 4,096 bytes")?;
            require(wait_for.interval_ms() >= 100, "waitFor.every", "must be at least 100ms")?;
        }
        require(
            spec.approval.is_none_or(|own| own.timeout_ms != Some(0)),
            "approval.timeout",
            "must be more than 0",
        )
    }
}
