//! `/api/v1/calendars`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use belfry_api::calendar::{Calendar, CalendarList};

use crate::api::audit::{PUT, Subject};
use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::extract::{Body, Name, Query, aside_if};
use crate::api::services::Shared;
use crate::api::v1::{ics, paging};
use crate::core::Core;

/// List calendars
#[utoipa::path(get, path = "/api/v1/calendars", responses((status = 200, body = CalendarList)))]
pub async fn list(State(services): Shared, Query(query): Query) -> Reply<Json<CalendarList>> {
    let fetch = |core: &Core, after: &str, limit| core.calendars_after(after).take(limit).cloned().collect();
    paging::by_name(&services, query, fetch, Calendar::of, |calendar| calendar.name.as_deref()).await
}

/// Read a calendar
#[utoipa::path(get, path = "/api/v1/calendars/{name}", responses((status = 200, body = Calendar)))]
pub async fn get(State(services): Shared, Name(name): Name) -> Reply<Json<Calendar>> {
    Ok(Json(services.driver.read(move |core| core.calendar(&name).map(Calendar::of)).await??))
}

/// Create or replace a calendar
///
/// The body may also be an iCalendar (`.ics`) file. Its events become the dates, and the weekend stays as it is.
#[utoipa::path(
    put, path = "/api/v1/calendars/{name}",
    request_body = Calendar,
    responses((status = 200, body = Calendar)),
)]
pub async fn put(
    State(services): Shared,
    Name(name): Name,
    caller: Caller,
    body: Body,
) -> Reply<Json<Calendar>> {
    let is_ics = body.0.get(..6).is_some_and(|start| start.eq_ignore_ascii_case("BEGIN:"));
    let mut calendar = match is_ics {
        true => Calendar { dates: Some(aside_if(true, || ics::dates(&body.0))?), ..Calendar::default() },
        false => body.definition("name", &name)?,
    };
    let put = services.change(caller, PUT, Subject::Calendar(name.clone()), move |core| -> Reply<_> {
        if let Some(stored) = core.calendar(&name).ok().filter(|_| is_ics) {
            calendar.weekend = Calendar::of(stored).weekend;
        }
        core.put_calendar(calendar.into_spec(&name)?)?;
        Ok(Json(Calendar::of(core.calendar(&name)?)))
    });
    put.await
}

/// Delete a calendar that no job uses
#[utoipa::path(delete, path = "/api/v1/calendars/{name}", responses((status = 204)))]
pub async fn delete(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<StatusCode> {
    services
        .change(caller, "delete", Subject::Calendar(name.clone()), move |core| core.delete_calendar(&name))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
