//! A run as JSON, for the API, for callbacks and for `$BELFRY_INPUTS`.

use std::borrow::Borrow;

use belfry_common::id::{JobUid, RunId};
use belfry_common::proto::{
    AttemptRecord, MAX_MESSAGE_BYTES, Named, Reason, RunRecord, RunState, ShardRecord,
};
use belfry_common::time::format_time;
use serde_json::{Value, json};

use crate::core::Entry;

/// Half of what one message to an agent may hold.
const MAX_INPUT_BYTES: usize = MAX_MESSAGE_BYTES / 2;

/// A run whose shards would pass the limit comes without them, and says so.
pub fn runs_as_inputs<'a>(runs: impl Iterator<Item = &'a Entry>) -> String {
    let mut room = MAX_INPUT_BYTES;
    let text = |entry: &Entry| {
        match run_within(entry, room) {
Some(whole) => { room -= whole.len(); whole }
None => json!({ "id": entry.id().to_string(), "jobName": entry.run.job_name, "state": entry.run.state().name(), "truncated": true }).to_string(),
        }
    };
    format!("[{}]", runs.map(text).collect::<Vec<_>>().join(","))
}

/// For text that was checked when it was stored.
pub fn stored_json(text: Option<&str>) -> Value {
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// The run with its shards, as the pieces of one text. A whole run as a `Value` takes thirty times its size.
pub fn run_in_pieces(entry: impl Borrow<Entry>) -> impl Iterator<Item = String> {
    let mut opening = run_summary(&entry.borrow().run).to_string();
    opening.pop();
    opening.push_str(r#","shards":["#);
    let shards = (0..entry.borrow().shards.len()).map(move |index| {
        let mut piece = serde_json::to_string(&shard(&entry.borrow().shards[index])).expect("it is JSON");
        if index > 0 {
            piece.insert(0, ',');
        }
        piece
    });
    [opening].into_iter().chain(shards).chain(["]}".to_owned()])
}

/// Gives up as soon as the text passes the limit.
fn run_within(entry: &Entry, limit: usize) -> Option<String> {
    let mut whole = String::new();
    for piece in run_in_pieces(entry) {
        whole.push_str(&piece);
        if whole.len() > limit {
            return None;
        }
    }
    Some(whole)
}

pub fn run_summary(run: &RunRecord) -> Value {
    let tags = run.tags();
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
        "submittedBy": run.submitted_by,
        "arguments": run.arguments,
        "group": Some(&run.group).filter(|group| !group.is_empty()),
        "tenant": tags.tenant,
        "correlationId": tags.correlation_id,
        "externalId": tags.external_id,
        "parentId": tags.parent_id,
        "labels": tags.labels,
        "retryOf": run.lineage().retry_of.map(|id| RunId(id).to_string()),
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
        "output": stored_json(shard.output.as_deref()),
        "savedState": stored_json(shard.saved_state.as_deref()),
        "stateVersion": shard.state_version,
        "revision": shard.revision,
        "wakeAt": shard.retry_at.map(format_time),
        "children": shard.children.iter().map(|id| RunId(*id).to_string()).collect::<Value>(),
        "runningMs": shard.running_ms,
        "waitingMs": shard.waiting_ms,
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
        "message": attempt.message,
        "error": attempt.error,
        "progress": attempt.progress.as_ref().map(|progress| json!({ "percent": progress.percent, "text": progress.text })),
        "startedAt": attempt.started_at.map(format_time),
        "endedAt": attempt.ended_at.map(format_time),
    })
}
