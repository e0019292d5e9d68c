//! `/api/v1/runs`, and submitting one.

use axum::Json;
use axum::extract::State;
use belfry_common::id::RunId;
use belfry_common::proto::{Named, RunState};
use serde_json::json;

use super::paging::{Paging, bad_cursor, page};
use crate::api::extract::{Body, Name, Query};
use crate::api::json::run::{run_summary, run_with_shards};
use crate::api::json::{Dialect, Fields};
use crate::api::{ApiError, Reply, Services, Shared};
use crate::core::{Entry, RunFilter, RunPosition};

const UNSUPPORTED: &[&str] =
    &["at", "delay", "idempotencyKey", "tenant", "correlationId", "externalId", "parentId", "labels"];

pub async fn submit(State(services): Shared, Name(job): Name, body: Body) -> Reply {
    let submission = if body.0.is_empty() { json!({}) } else { body.json()? };
    if submission.is_array() {
        return Err(ApiError::bad_request(
            "a batch of submissions is not supported by this version; send one object",
        ));
    }
    let mut fields = Fields::of(submission, Dialect::V1)?;
    let parameter = fields.text("parameter")?;
    fields.refuse_unsupported(UNSUPPORTED)?;
    fields.finish()?;
    let submit =
        services.driver.change(move |core| core.submit(&job, parameter).map(|id| (id, core.run(id))));
    let (id, accepted) = submit.await??;
    // A second look shows where placement put it. The run is stored, so a failure of that look is no error.
    let placed = services.driver.read(move |core| core.run(id)).await.ok().flatten();
    Ok(Json(run_with_shards(&placed.or(accepted).expect("a new run is in memory"))))
}

pub async fn list(State(services): Shared, Query(mut query): Query) -> Reply {
    let (job, state) = (query.text("job")?, query.named::<RunState>("state")?);
    query.refuse_unsupported(UNSUPPORTED)?;
    let Paging { limit, after } = Paging::read(&mut query)?;
    let before = after.map_or(Some(RunPosition::LAST), |key| parse_position(&key)).ok_or_else(bad_cursor)?;
    let found = services.ledger.runs(RunFilter { job, state, before, limit }).await?;
    let next = found.next.map(|last| format!("{} {}", last.scheduled_at, last.id));
    let mut shown = page(found.runs.iter().map(run_summary).collect(), next.as_deref());
    if found.partial {
        shown["partial"] = true.into();
    }
    Ok(shown)
}

pub async fn get(State(services): Shared, Name(id): Name) -> Reply {
    Ok(Json(run_with_shards(&find(&services, parse_id(&id)?).await?)))
}

pub async fn cancel(State(services): Shared, Name(id): Name) -> Reply {
    let id = parse_id(&id)?;
    let was_unfinished = services.driver.change(move |core| core.cancel(id)).await?;
    let entry = find(&services, id).await?;
    if !was_unfinished && entry.run.state() != RunState::Cancelled {
        return Err(ApiError::conflict(format!(
            "run {id} has already ended as {}",
            entry.run.state().name()
        )));
    }
    Ok(Json(run_with_shards(&entry)))
}

pub async fn find(services: &Services, id: RunId) -> Reply<Entry> {
    services.ledger.run(id).await?.ok_or_else(|| {
        let mut error = unknown_run(&id.to_string());
        if services.ledger.is_scattered {
            error.detail.push_str(", or be kept by an earlier leader, since event_trace_rdb_url is not set");
        }
        error
    })
}

pub fn parse_id(text: &str) -> Reply<RunId> {
    text.parse().map_err(|_| unknown_run(text))
}

fn unknown_run(id: &str) -> ApiError {
    ApiError::not_found(format!("there is no run '{id}'; it may be older than history_retention or keepRuns"))
}

fn parse_position(key: &str) -> Option<RunPosition> {
    let (time, id) = key.split_once(' ')?;
    Some(RunPosition { scheduled_at: time.parse().ok()?, id: id.parse().ok()? })
}
