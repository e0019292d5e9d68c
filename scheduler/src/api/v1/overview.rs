//! What the console and dashboards ask: how things stand, how they went, and when to look again.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use belfry_api::cluster::Amounts;
use belfry_api::overview::{
    AgentCounts, ChangesQuery, Concern, Interval, JobCounts, Overview, PeriodQuery, RunCounts, Statistics,
    Version,
};
use belfry_api::run::{Reason, Retry, RetryList};
use belfry_api::values::Time;
use belfry_common::invalid::require;
use belfry_common::proto::{AttemptRecord, MinuteRecord, RunState};
use belfry_common::time::{MINUTE_MS, now_millis};
use tokio::sync::Semaphore;

use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::extract::Query;
use crate::api::services::Shared;
use crate::api::v1::paging::{Paging, bad_cursor, page};
use crate::core::{self, TaskView};

/// Within what a standby waits for the leader's answer.
const HOLD_AT_MOST: Duration = Duration::from_secs(20);
const STEPS: i64 = 60;
/// Fewer than the calls that may wait for the core, since a commit sends them all there.
const MAX_POLLS: usize = 3000;
const REST_FOR_EACH_POLL: Duration = Duration::from_millis(1);

static POLLS: Semaphore = Semaphore::const_new(MAX_POLLS);

/// How things stand, and what needs attention
#[utoipa::path(get, path = "/api/v1/overview", responses((status = 200, body = Overview)))]
pub async fn get(State(services): Shared, caller: Caller) -> Reply<Json<Overview>> {
    let mut all = services.driver.read(move |core| core.overview(|group| caller.sees(group))).await?;
    for (since, message) in services.run_reader.problems().await {
        all.concerns
            .insert(0, core::Concern { kind: "history", name: None, run: None, since: Some(since), message });
        all.concern_count += 1;
    }
    let concern = |core::Concern { kind, name, run, since, message }| Concern {
        kind: kind.to_owned(),
        name,
        run_id: run.map(|id| id.to_string()),
        since: since.map(Time),
        message,
    };
    Ok(Json(Overview {
        jobs: JobCounts { total: all.jobs, disabled: all.disabled_jobs },
        runs: RunCounts {
            running: all.runs_running,
            waiting: all.runs_waiting,
            dead_letters: all.dead_letters,
        },
        agents: AgentCounts { ready: all.agents_ready, draining: all.agents_draining, lost: all.agents_lost },
        total: Amounts::of(all.capacity),
        used: Amounts::of(all.used),
        attention: all.concerns.into_iter().map(concern).collect(),
        attention_count: all.concern_count,
    }))
}

/// Results, lateness and peak use over a period, in about sixty steps
#[utoipa::path(
    get, path = "/api/v1/statistics",
    params(PeriodQuery),
    responses((status = 200, body = Statistics)),
)]
pub async fn statistics(State(services): Shared, Query(query): Query) -> Reply<Json<Statistics>> {
    let period = query.read::<PeriodQuery>()?.period.map_or(3_600_000, |period| period.0) as i64;
    require((MINUTE_MS..=31 * 86_400_000).contains(&period), "period", "must be from 1m to 31d")?;

    let step = ((period + STEPS * MINUTE_MS - 1) / (STEPS * MINUTE_MS)) * MINUTE_MS;
    let last = now_millis() / step + 1;
    let edges: Vec<_> = (last - (period + step - 1) / step..=last).map(|index| index * step).collect();
    let stretches = MinuteRecord::in_stretches(&services.run_reader.minutes(edges[0]).await?, &edges);
    Ok(Json(Statistics {
        step: belfry_api::values::Duration(step as u64),
        items: stretches.iter().map(Interval::of).collect(),
        partial: services.run_reader.is_scattered,
    }))
}

/// Wait up to 20 s for anything to change
#[utoipa::path(
    get, path = "/api/v1/changes",
    params(ChangesQuery),
    responses((status = 200, body = Version)),
)]
pub async fn changes(State(services): Shared, Query(query): Query) -> Reply<Json<Version>> {
    let known = query.read::<ChangesQuery>()?.since.unwrap_or_default();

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
    Ok(Json(Version { version: version.unwrap_or(Ok(known))? }))
}

/// List shards that wait to be tried again
#[utoipa::path(get, path = "/api/v1/retries", responses((status = 200, body = RetryList)))]
pub async fn retries(State(services): Shared, caller: Caller, Query(query): Query) -> Reply<Json<RetryList>> {
    let Paging { limit, after } = Paging::read(query)?;
    let after = after.map_or(Ok(0), |id| id.parse()).map_err(|_| bad_cursor())?;
    // A task that has been woken is pending too.
    let is_wanted = move |group: &str, attempt: &AttemptRecord| {
        attempt.id > after && attempt.reason.is_some() && caller.sees(group)
    };
    let tasks =
        services.driver.read(move |core| core.tasks_where(RunState::Pending, limit + 1, is_wanted)).await?;
    let show = |task: &TaskView| Retry {
        run_id: task.run.to_string(),
        job_name: task.job_name.clone(),
        shard: task.item,
        attempt: task.attempt.number,
        agent: task.attempt.agent.clone(),
        reason: task.attempt.reason.as_ref().map(Reason::of),
        next_attempt_at: task.retry_at.map(Time),
    };
    let next = tasks.get(limit).map(|_| tasks[limit - 1].attempt.id.to_string());
    Ok(page(tasks.iter().take(limit).map(show).collect(), next.as_deref()))
}
