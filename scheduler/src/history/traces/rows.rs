//! An attempt as rows: one execution, and a trace for each state that it passed.

use belfry_common::launch::attempt_uuid;
use belfry_common::proto::AttemptState;
use belfry_connect::traces::{Execution, Trace};

use super::stages::STAGES;
use super::{Traced, short_task_id};

pub(super) fn execution_of(traced: Traced) -> Execution {
    let Traced { attempt, job, item, .. } = traced;
    let task = short_task_id(job, item, attempt);
    let (mut early_traces, mut last_traces) = (Vec::new(), Vec::new());
    for (number, stage) in (1..).zip(STAGES) {
        let Some(time) = stage.moment.of(&traced) else { continue };
        let (state, message) = stage.status.of(&traced);
        let traces = if stage.moment.is_at_end() { &mut last_traces } else { &mut early_traces };
        traces.push(Trace {
            id: attempt_uuid(attempt.id, number),
            job: job.to_owned(),
            original_task: traced.original_task.clone(),
            task: task.clone(),
            agent: attempt.agent.clone(),
            source: stage.source,
            is_failover: traced.source == "FAILOVER",
            items: format!("[{item}]"),
            state,
            message,
            time,
        });
    }
    Execution {
        early_traces,
        last_traces,
        id: attempt_uuid(attempt.id, 0),
        job: job.to_owned(),
        task,
        hostname: traced.hostname.to_owned(),
        ip: traced.ip.to_owned(),
        item,
        source: traced.source,
        success: attempt.state() == AttemptState::Succeeded,
        failure: traced.failure,
        start: attempt.started_at.unwrap_or(attempt.id as i64 / 1000),
        end: attempt.ended_at,
    }
}
