//! `/api/v1/schedule-preview`.

use axum::Json;
use axum::extract::State;
use belfry_common::invalid::{Invalid, require};
use belfry_common::schedule::Schedule;
use belfry_common::time::{format_time, now_millis};
use serde_json::{Value, json};

use crate::api::extract::Query;
use crate::api::json::job_input::read_schedule;
use crate::api::{Reply, Shared};

/// A schedule's next times
#[utoipa::path(
    get, path = "/api/v1/schedule-preview",
    params(
        ("cron" = Option<String>, Query), ("every" = Option<String>, Query),
        ("timeZone" = Option<String>, Query), ("dst" = Option<String>, Query),
        ("startAt" = Option<String>, Query), ("endAt" = Option<String>, Query),
        ("excludeDates" = Option<String>, Query), ("count" = Option<u32>, Query),
    ),
    responses((status = 200, body = ref("SchedulePreview"))),
)]
pub async fn preview(State(services): Shared, Query(mut query): Query) -> Reply {
    let spec = read_schedule(&mut query, &services.time_zone)?;
    let count = query.count("count")?.unwrap_or(5);
    require(count <= 100, "count", "is over the limit of 100")?;
    query.finish()?;
    let schedule = Schedule::from_spec(&spec)?.ok_or_else(|| Invalid::new("cron", "give it or every"))?;
    let times = std::iter::successors(schedule.next_after(now_millis()), |time| schedule.next_after(*time));
    let runs =
        times.filter(|time| !(spec.skip_dst_gap && schedule.is_moved_by_gap(*time))).take(count as usize);
    let items: Value =
        runs.map(|time| json!({ "at": format_time(time), "local": schedule.local_time(time) })).collect();
    Ok(Json(json!({ "timeZone": spec.time_zone, "items": items })))
}
