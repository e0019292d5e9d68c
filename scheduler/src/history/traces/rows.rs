//! An attempt as rows: one execution, and a trace for each state that it passed.

use belfry_common::launch::attempt_uuid;
use belfry_common::proto::AttemptState;
use belfry_connect::traces::{Execution, Trace};

use super::{Traced, short_task_id};

const SCHEDULER: &str = "CLOUD_SCHEDULER";
const EXECUTOR: &str = "CLOUD_EXECUTOR";

pub(super) fn execution_of(traced: Traced) -> Execution {
    let Traced { attempt, job, item, original_task, failure, reason, hostname, ip, source, last_state } =
        traced;
    let (launch, start, end) = (attempt.id as i64 / 1000, attempt.started_at, attempt.ended_at);
    let (task, success) = (short_task_id(job, item, attempt), attempt.state() == AttemptState::Succeeded);
    let (own_state, own_message) = if success {
        ("TASK_FINISHED", String::new())
    } else {
        ("TASK_ERROR", format!("{{{item}={failure}}}"))
    };
    let steps = [
        (SCHEDULER, "TASK_STAGING", String::new(), Some(launch)),
        (SCHEDULER, "TASK_RUNNING", String::new(), start),
        (EXECUTOR, "TASK_STAGING", format!("Job '{job}' execute begin."), start),
        (EXECUTOR, "TASK_RUNNING", String::new(), start),
        (EXECUTOR, own_state, own_message, start.and(end)),
        (SCHEDULER, last_state, reason, end),
    ];
    let is_failover = source == "FAILOVER";
    let mut traces = (1..).zip(steps).map(|(part, (source, state, message, time))| {
        Some(Trace {
            id: attempt_uuid(attempt.id, part),
            job: job.to_owned(),
            original_task: original_task.clone(),
            task: task.clone(),
            agent: attempt.agent.clone(),
            source,
            is_failover,
            items: format!("[{item}]"),
            state,
            message,
            time: time?,
        })
    });
    Execution {
        early_traces: traces.by_ref().take(4).flatten().collect(),
        last_traces: traces.flatten().collect(),
        id: attempt_uuid(attempt.id, 0),
        job: job.to_owned(),
        task,
        hostname: hostname.to_owned(),
        ip: ip.to_owned(),
        item,
        source,
        success,
        failure,
        start: start.unwrap_or(launch),
        end,
    }
}
