//! `/api/v1/schedule-preview`.

use axum::Json;
use axum::extract::State;
use belfry_api::job::{PreviewLength, PreviewedTime, ScheduleFields, SchedulePreview};
use belfry_api::values::Time;
use belfry_common::invalid::{Invalid, require};
use belfry_common::schedule::Schedule;
use belfry_common::time::now_millis;

use crate::api::error::Reply;
use crate::api::extract::Query;
use crate::api::services::Shared;

/// A schedule's next times
#[utoipa::path(
    get, path = "/api/v1/schedule-preview",
    params(ScheduleFields, PreviewLength),
    responses((status = 200, body = SchedulePreview)),
)]
pub async fn preview(State(services): Shared, Query(mut query): Query) -> Reply<Json<SchedulePreview>> {
    let mut spec = query.take::<ScheduleFields>()?.into_spec(&services.time_zone)?;
    if let Some(name) = spec.calendar.take().map(|calendar| calendar.name) {
        let missing = Invalid::new("calendar", format!("there is no calendar '{name}'"));
        spec.calendar =
            Some(services.driver.read(move |core| core.calendar(&name).ok().cloned()).await?.ok_or(missing)?);
    }
    let count = query.read::<PreviewLength>()?.count.unwrap_or(5);
    require(count <= 100, "count", "is over the limit of 100")?;

    let schedule = Schedule::from_spec(&spec)?.ok_or_else(|| Invalid::new("cron", "give it or every"))?;
    let times = std::iter::successors(schedule.next_after(now_millis()), |time| schedule.next_after(*time));
    let runs =
        times.filter(|time| !(spec.skip_dst_gap && schedule.is_moved_by_gap(*time))).take(count as usize);
    let items = runs
        .map(|time| PreviewedTime {
            at: Time(time),
            local: schedule.local_time(time),
            moved: schedule.is_moved_by_holiday(time),
        })
        .collect();
    Ok(Json(SchedulePreview { time_zone: spec.time_zone, items }))
}
