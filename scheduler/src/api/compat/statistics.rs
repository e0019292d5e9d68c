//! `/api/job/statistics`. A task is an attempt. Every one is counted, whatever is sampled for the traces.

use axum::Json;
use axum::extract::State;
use belfry_api::input::Input;
use belfry_common::proto::{JobSpec, MinuteRecord};
use belfry_common::time::{MINUTE_MS, UnixMillis, now_millis};
use serde_json::{Value, json};

use crate::api::caller::Caller;
use crate::api::compat::dates;
use crate::api::error::Reply;
use crate::api::extract::{Name, Query};
use crate::api::services::{Services, Shared};

const HOUR: i64 = 60 * MINUTE_MS;
const DAY: i64 = 24 * HOUR;

pub async fn results(State(services): Shared, Query(query): Query) -> Reply<Json<Value>> {
    series(&services, query, ("last24hours", DAY), |minute| result(minute, "MINUTE")).await
}

/// The last minute and the last hour are those that have passed in full.
pub async fn result_of_period(State(services): Shared, Name(period): Name) -> Reply<Json<Value>> {
    let now = now_millis();
    let last_whole = |length: i64| [now / length * length - length, now / length * length];
    let (edges, interval) = match period.as_str() {
        "online" => ([0, UnixMillis::MAX], "DAY"),
        "lastWeek" => ([now - 7 * DAY, UnixMillis::MAX], "DAY"),
        "lastHour" => (last_whole(HOUR), "HOUR"),
        "lastMinute" => (last_whole(MINUTE_MS), "MINUTE"),
        _ => ([now, now], "DAY"),
    };
    let mut sum = MinuteRecord::in_stretches(&services.run_reader.minutes(edges[0]).await?, &edges)[0];
    if interval == "DAY" {
        sum.start = now;
    }
    let id = if interval == "DAY" { 0 } else { sum.start / MINUTE_MS };
    Ok(Json(dated(id, result(&sum, interval), sum.start)))
}

pub async fn running_tasks(State(services): Shared, Query(query): Query) -> Reply<Json<Value>> {
    series(
        &services,
        query,
        ("lastWeek", 7 * DAY),
        |minute| json!({ "runningCount": minute.attempts_running }),
    )
    .await
}

pub async fn running_jobs(State(services): Shared, Query(query): Query) -> Reply<Json<Value>> {
    series(&services, query, ("lastWeek", 7 * DAY), |minute| json!({ "runningCount": minute.jobs_running }))
        .await
}

/// As each day ended, or stands now.
pub async fn registered_jobs(State(services): Shared) -> Reply<Json<Value>> {
    let (minutes, now) = (services.run_reader.minutes(1).await?, now_millis());
    let first = minutes.iter().map(|minute| minute.start).find(|start| *start > 0).unwrap_or(now).min(now);
    // Days differ in length, and this lands in the next whatever it is.
    let next_day = |start: &i64| (*start <= now).then(|| dates::start_of_day(start + DAY + DAY / 2));
    let edges: Vec<_> = std::iter::successors(Some(dates::start_of_day(first)), next_day).collect();
    let show = |day: &MinuteRecord| {
        dated(day.start / DAY, json!({ "registeredCount": day.jobs_registered }), day.start)
    };
    Ok(Json(MinuteRecord::in_stretches(&minutes, &edges).iter().map(show).collect()))
}

pub async fn execution_types(State(services): Shared, caller: Caller) -> Reply<Json<Value>> {
    let names = ["transientJobCount", "daemonJobCount"];
    count_jobs(&services, caller, &names, |job| usize::from(job.daemon)).await
}

/// 3.0 no longer says which type a job is, so that is told from what it runs.
pub async fn job_types(State(services): Shared, caller: Caller) -> Reply<Json<Value>> {
    count_jobs(&services, caller, &["scriptJobCount", "simpleJobCount", "dataflowJobCount"], |job| {
        let declared =
            |kind: &str| job.echoed.get("jobType").is_some_and(|own| own.to_uppercase().contains(kind));
        match () {
            () if declared("SIMPLE") => 1,
            () if declared("DATAFLOW") => 2,
            () if declared("SCRIPT") || job.command.is_some() || job.script_line().is_some() => 0,
            () if job.props.contains_key("streaming.process") => 2,
            () => 1,
        }
    })
    .await
}

async fn count_jobs(
    services: &Services,
    caller: Caller,
    names: &[&str],
    kind_of: fn(&JobSpec) -> usize,
) -> Reply<Json<Value>> {
    let kinds = services
        .driver
        .read(move |core| Vec::from_iter(core.job_specs().filter(|job| caller.sees(&job.group)).map(kind_of)))
        .await?;
    let count = |kind| kinds.iter().filter(|own| **own == kind).count();
    Ok(Json(names.iter().enumerate().map(|(kind, name)| (*name, count(kind))).collect()))
}

/// A row for each minute since the first that is known, if the query's `since` is this word.
async fn series(
    services: &Services,
    mut query: Input,
    (since, length): (&str, i64),
    show: fn(&MinuteRecord) -> Value,
) -> Reply<Json<Value>> {
    if query.field::<String>("since")?.is_none_or(|asked| asked != since) {
        return Ok(Json(json!([])));
    }
    let end = now_millis() / MINUTE_MS + 1;
    let minutes = services.run_reader.minutes(end * MINUTE_MS - length).await?;
    let first = minutes.first().map_or(end, |minute| minute.start / MINUTE_MS).max(end - length / MINUTE_MS);
    let edges: Vec<_> = (first..=end).map(|minute| minute * MINUTE_MS).collect();
    let rows = MinuteRecord::in_stretches(&minutes, &edges);
    Ok(Json(rows.iter().map(|minute| dated(minute.start / MINUTE_MS, show(minute), minute.start)).collect()))
}

fn result(counts: &MinuteRecord, interval: &str) -> Value {
    json!({ "successCount": counts.attempts_succeeded, "failedCount": counts.attempts_failed, "statisticInterval": interval })
}

fn dated(id: i64, counts: Value, time: UnixMillis) -> Value {
    let dates = ["statisticsTime", "creationTime"].map(|name| (name.to_owned(), dates::show(time).into()));
    let counts = counts.as_object().cloned().unwrap_or_default();
    [("id".to_owned(), Value::from(id))].into_iter().chain(counts).chain(dates).collect()
}
