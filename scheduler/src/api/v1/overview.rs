//! What the console and dashboards ask: how things stand, how they went, and when to look again.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use belfry_common::invalid::require;
use belfry_common::proto::{AttemptRecord, MinuteRecord, RunState};
use belfry_common::resources::milli_to_cpu;
use belfry_common::time::{MINUTE_MS, format_duration_ms, format_time, now_millis};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::agents::amounts;
use super::paging::{Paging, bad_cursor, page};
use crate::api::access::Caller;
use crate::api::extract::Query;
use crate::api::{Reply, Shared};
use crate::core::run_json::reason;
use crate::core::{Concern, TaskView};

/// Within what a standby waits for the leader's answer.
const HOLD_AT_MOST: Duration = Duration::from_secs(20);
const STEPS: i64 = 60;
/// Fewer than the calls that may wait for the core, since a commit sends them all there.
const MAX_POLLS: usize = 3000;
const REST_FOR_EACH_POLL: Duration = Duration::from_millis(1);

static POLLS: Semaphore = Semaphore::const_new(MAX_POLLS);

/// How things stand, and what needs attention
#[utoipa::path(get, path = "/api/v1/overview", responses((status = 200, body = ref("Overview"))))]
pub async fn get(State(services): Shared, caller: Caller) -> Reply {
    let mut all = services.driver.read(move |core| core.overview(|group| caller.sees(group))).await?;
    for (since, message) in services.ledger.problems().await {
        all.concerns
            .insert(0, Concern { kind: "history", name: None, run: None, since: Some(since), message });
        all.concern_count += 1;
    }
    let concern = |Concern { kind, name, run, since, message }: &Concern| json!({ "kind": kind, "name": name, "runId": run.map(|id| id.to_string()), "since": since.map(format_time), "message": message });
    Ok(Json(json!({
        "jobs": { "total": all.jobs, "disabled": all.disabled_jobs },
        "runs": { "running": all.runs_running, "waiting": all.runs_waiting, "deadLetters": all.dead_letters },
        "agents": { "ready": all.agents_ready, "draining": all.agents_draining, "lost": all.agents_lost },
        "total": amounts(all.capacity),
        "used": amounts(all.used),
        "attention": all.concerns.iter().map(concern).collect::<Value>(),
        "attentionCount": all.concern_count,
    })))
}

/// Results, lateness and peak use over a period, in about sixty steps
#[utoipa::path(
    get, path = "/api/v1/statistics",
    params(("period" = Option<String>, Query)),
    responses((status = 200, body = ref("Statistics"))),
)]
pub async fn statistics(State(services): Shared, Query(mut query): Query) -> Reply {
    let period = query.duration_ms("period")?.unwrap_or(3_600_000) as i64;
    require((MINUTE_MS..=31 * 86_400_000).contains(&period), "period", "must be from 1m to 31d")?;
    query.finish()?;
    let step = ((period + STEPS * MINUTE_MS - 1) / (STEPS * MINUTE_MS)) * MINUTE_MS;
    let last = now_millis() / step + 1;
    let edges: Vec<_> = (last - (period + step - 1) / step..=last).map(|index| index * step).collect();
    let show = |minute: &MinuteRecord| {
        let has_started = minute.lateness_count > 0;
        json!({
            "start": format_time(minute.start),
            "succeeded": minute.runs_succeeded,
            "failed": minute.runs_failed,
            "missed": minute.times_missed,
            "meanLatenessMs": minute.lateness_sum_ms.checked_div(minute.lateness_count),
            "maxLatenessMs": has_started.then_some(minute.lateness_max_ms),
            "attempts": minute.attempts_running,
            "cpuCount": milli_to_cpu(minute.cpu_milli_used),
            "memoryMB": minute.memory_mb_used,
        })
    };
    let stretches = MinuteRecord::in_stretches(&services.ledger.minutes(edges[0]).await?, &edges);
    let items: Value = stretches.iter().map(show).collect();
    Ok(Json(
        json!({ "step": format_duration_ms(step as u64), "items": items, "partial": services.ledger.is_scattered }),
    ))
}

/// Wait up to 20 s for anything to change
#[utoipa::path(
    get, path = "/api/v1/changes",
    params(("since" = Option<String>, Query)),
    responses((status = 200, body = ref("Version"))),
)]
pub async fn changes(State(services): Shared, Query(mut query): Query) -> Reply {
    let known = query.text("since")?.unwrap_or_default();
    query.finish()?;
    let differs = async {
        let _place = POLLS.acquire().await;
        // On a busy cluster every poll is answered at once and comes back, so the more there are, the longer each rests.
        if !known.is_empty() {
            tokio::time::sleep(REST_FOR_EACH_POLL * (MAX_POLLS - POLLS.available_permits()) as u32).await;
        }
        let known = known.clone();
        services.driver.until(move |core| Some(core.version()).filter(|version| *version != known)).await
    };
    let version = tokio::time::timeout(HOLD_AT_MOST, differs).await;
    Ok(Json(json!({ "version": version.unwrap_or(Ok(known))? })))
}

/// List shards that wait to be tried again
#[utoipa::path(get, path = "/api/v1/retries", responses((status = 200, body = ref("RetryList"))))]
pub async fn retries(State(services): Shared, caller: Caller, Query(mut query): Query) -> Reply {
    let Paging { limit, after } = Paging::read(&mut query)?;
    let after = after.map_or(Ok(0), |id| id.parse()).map_err(|_| bad_cursor())?;
    // A task that has been woken is pending too.
    let is_wanted = move |group: &str, attempt: &AttemptRecord| {
        attempt.id > after && attempt.reason.is_some() && caller.sees(group)
    };
    let tasks =
        services.driver.read(move |core| core.tasks_where(RunState::Pending, limit + 1, is_wanted)).await?;
    let show = |task: &TaskView| {
        json!({
            "runId": task.run.to_string(),
            "jobName": task.job_name,
            "shard": task.item,
            "attempt": task.attempt.number,
            "agent": task.attempt.agent,
            "reason": task.attempt.reason.as_ref().map(reason),
            "nextAttemptAt": task.retry_at.map(format_time),
        })
    };
    let next = tasks.get(limit).map(|_| tasks[limit - 1].attempt.id.to_string());
    Ok(page(tasks.iter().take(limit).map(show).collect(), next.as_deref()))
}
