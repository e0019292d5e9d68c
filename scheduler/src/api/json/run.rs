//! A run as JSON.

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{AttemptRecord, Named, Reason, RunRecord, RunState, ShardRecord};
use belfry_common::time::format_time;
use serde_json::{Value, json};

use crate::core::Entry;

pub fn run_with_shards(entry: &Entry) -> Value {
    let mut shown = run_summary(&entry.run);
    shown["shards"] = entry.shards.iter().map(shard).collect();
    shown
}

pub fn run_summary(run: &RunRecord) -> Value {
    json!({
        "id": RunId(run.id).to_string(),
        "jobName": run.job_name,
        "jobUid": JobUid(run.job_uid).to_string(),
        "trigger": run.trigger().name(),
        "scheduledAt": format_time(run.scheduled_at),
        "state": run.state().name(),
        "reason": run.reason.as_ref().map(reason),
        "count": run.count,
        "parameter": run.parameter,
        "startedAt": run.started_at.map(format_time),
        "endedAt": run.ended_at.map(format_time),
    })
}

pub fn reason(reason: &Reason) -> Value {
    json!({ "code": reason.code().name(), "message": reason.message })
}

fn shard(shard: &ShardRecord) -> Value {
    json!({
        "item": shard.item,
        "state": shard.state().name(),
        "reason": shard.failure().filter(|_| shard.state() == RunState::Failed).map(reason),
        "output": null,
        "attempts": shard.attempts.iter().map(attempt).collect::<Value>(),
    })
}

fn attempt(attempt: &AttemptRecord) -> Value {
    json!({
        "number": attempt.number,
        "agent": attempt.agent,
        "fencingToken": attempt.id,
        "state": attempt.state().name(),
        "exitCode": attempt.exit_code,
        "reason": attempt.reason.as_ref().map(reason),
        "startedAt": attempt.started_at.map(format_time),
        "endedAt": attempt.ended_at.map(format_time),
    })
}
