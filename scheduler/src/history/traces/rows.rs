//! An attempt as rows: one execution, and a trace for each state that it passed.

use belfry_common::launch::attempt_uuid;
use belfry_common::proto::AttemptState;
use belfry_common::time::{UnixMillis, format_time};

use super::{Traced, fit, short_task_id};
use crate::sql::Value::{self, Int, Text};

pub(super) const EXECUTION_COLUMNS: &str = "id, job_name, task_id, hostname, ip, sharding_item, execution_source, failure_cause, start_time, complete_time";
pub(super) const TRACE_COLUMNS: &str = "id, job_name, original_task_id, task_id, slave_id, source, execution_type, sharding_item, state, message, creation_time";

const SCHEDULER: &str = "CLOUD_SCHEDULER";
const EXECUTOR: &str = "CLOUD_EXECUTOR";

pub(super) struct Execution {
    pub id: String,
    pub success: bool,
    /// Empty for none.
    pub failure: String,
    pub end: Option<String>,
    job: String,
    task: String,
    original_task: String,
    agent: String,
    hostname: String,
    ip: String,
    item: u32,
    items: String,
    source: &'static str,
    start: String,
    traces: Vec<Trace>,
}

struct Trace {
    id: String,
    source: &'static str,
    state: &'static str,
    message: String,
    time: String,
    is_last: bool,
}

impl Execution {
    pub fn of(traced: Traced) -> Self {
        let Traced { attempt, job, item, original_task, failure, reason, hostname, ip, source, last_state } =
            traced;
        let launch = sql_time(attempt.id as i64 / 1000);
        let (start, end) = (attempt.started_at.map(sql_time), attempt.ended_at.map(sql_time));
        let success = attempt.state() == AttemptState::Succeeded;
        let (own_state, own_message) = if success {
            ("TASK_FINISHED", String::new())
        } else {
            ("TASK_ERROR", format!("{{{item}={failure}}}"))
        };
        let steps = [
            (SCHEDULER, "TASK_STAGING", String::new(), Some(launch.clone())),
            (SCHEDULER, "TASK_RUNNING", String::new(), start.clone()),
            (EXECUTOR, "TASK_STAGING", format!("Job '{job}' execute begin."), start.clone()),
            (EXECUTOR, "TASK_RUNNING", String::new(), start.clone()),
            (EXECUTOR, own_state, own_message, start.as_ref().and(end.clone())),
            (SCHEDULER, last_state, reason, end.clone()),
        ];
        let traces = (1..).zip(steps).filter_map(|(part, (source, state, message, time))| {
            Some(Trace {
                id: attempt_uuid(attempt.id, part),
                source,
                state,
                message,
                time: time?,
                is_last: part > 4,
            })
        });
        Self {
            id: attempt_uuid(attempt.id, 0),
            success,
            job: job.to_owned(),
            task: short_task_id(job, item, attempt),
            original_task,
            agent: fit(&attempt.agent, 50),
            hostname: fit(hostname, 255),
            ip: fit(ip, 50),
            item,
            items: format!("[{item}]"),
            source,
            traces: traces.collect(),
            start: start.unwrap_or(launch),
            failure,
            end,
        }
    }

    pub fn values(&self) -> Vec<Value<'_>> {
        let Self { id, job, task, hostname, ip, item, source, failure, start, end, .. } = self;
        let first = [id, job, task, hostname, ip].map(|text| Text(text));
        let last = [source, failure.as_str(), start, end.as_deref().unwrap_or_default()].map(Text);
        first.into_iter().chain([Int((*item).into())]).chain(last).collect()
    }

    pub fn traces(&self, only_the_end: bool) -> impl Iterator<Item = Vec<Value<'_>>> {
        let Self { job, original_task, task, agent, items, .. } = self;
        let kind = if self.source == "FAILOVER" { "FAILOVER" } else { "READY" };
        self.traces.iter().filter(move |trace| trace.is_last || !only_the_end).map(move |trace| {
            let Trace { id, source, state, message, time, .. } = trace;
            [id.as_str(), job, original_task, task, agent, source, kind, items, state, message, time]
                .map(Text)
                .into()
        })
    }
}

/// In UTC, to the second.
pub(super) fn sql_time(time: UnixMillis) -> String {
    format_time(time.div_euclid(1000) * 1000).replace('T', " ").replace('Z', "")
}
