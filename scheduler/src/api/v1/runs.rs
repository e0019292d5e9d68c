//! `/api/v1/runs`.

use axum::Json;
use axum::extract::State;
use belfry_common::id::RunId;
use belfry_common::invalid::Invalid;
use belfry_common::labels::parse_labels;
use belfry_common::proto::{Named, RunState, RunTags};
use belfry_common::time::UnixMillis;
use serde_json::json;

use super::paging::{Paging, bad_cursor, page};
use crate::api::access::Caller;
use crate::api::audit::Subject;
use crate::api::extract::{Name, Query};
use crate::api::json::Fields;
use crate::api::json::submission::read_tags;
use crate::api::streamed::WholeRun;
use crate::api::{ApiError, Reply, Services, Shared};
use crate::core::run_json::run_summary;
use crate::core::{Core, Entry, RunFilter, RunPosition, Tag};

/// Describes what [`read_filter`] reads.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Query, rename_all = "camelCase")]
#[expect(dead_code, reason = "only the OpenAPI document uses it")]
struct FilterParameters {
    job: Option<String>,
    state: Option<String>,
    group: Option<String>,
    tenant: Option<String>,
    correlation_id: Option<String>,
    external_id: Option<String>,
    parent_id: Option<String>,
    label: Option<String>,
    from: Option<String>,
    to: Option<String>,
}

/// List runs, the latest first
#[utoipa::path(
    get, path = "/api/v1/runs",
    params(FilterParameters),
    responses((status = 200, body = ref("RunList"))),
)]
pub async fn list(State(services): Shared, caller: Caller, Query(mut query): Query) -> Reply {
    let filter = read_filter(&mut query)?;
    let Paging { limit, after } = Paging::read(&mut query)?;
    let before = after.map_or(Some(filter.before), |key| parse_position(&key)).ok_or_else(bad_cursor)?;
    let found = services.ledger.runs(caller.narrow(RunFilter { before, limit, ..filter })?).await?;
    let next = found.next.map(|last| format!("{} {}", last.scheduled_at, last.id));
    let mut shown = page(found.runs.iter().map(run_summary).collect(), next.as_deref());
    if found.partial {
        shown["partial"] = true.into();
    }
    Ok(shown)
}

/// Count runs
#[utoipa::path(
    get, path = "/api/v1/run-count",
    params(FilterParameters),
    responses((status = 200, body = ref("Count"))),
)]
pub async fn count(State(services): Shared, caller: Caller, Query(mut query): Query) -> Reply {
    let filter = read_filter(&mut query)?;
    query.finish()?;
    let is_partial = services.ledger.is_scattered && filter.state.is_none_or(RunState::is_final);
    let mut count = 0;
    for filter in caller.narrow(filter)? {
        count += services.ledger.count(filter).await?;
    }
    Ok(Json(if is_partial { json!({ "count": count, "partial": true }) } else { json!({ "count": count }) }))
}

/// Read a run with its shards
#[utoipa::path(get, path = "/api/v1/runs/{id}", responses((status = 200, body = ref("Run"))))]
pub async fn get(State(services): Shared, Name(id): Name, caller: Caller) -> Reply<WholeRun> {
    let entry = find(&services, parse_id(&id)?).await?;
    caller.check(&entry.run.group)?;
    Ok(WholeRun(entry))
}

/// Stop a run and its descendants
#[utoipa::path(post, path = "/api/v1/runs/{id}/cancel", responses((status = 200, body = ref("Run"))))]
pub async fn cancel(State(services): Shared, Name(id): Name, caller: Caller) -> Reply<WholeRun> {
    let id = parse_id(&id)?;
    let actor = caller.clone();
    let cancel = move |core: &mut Core| {
        actor.does(core, "cancel", subject(core, id), |core| core.cancel(id).then_some(()).ok_or(()))
    };
    let was_unfinished = services.act(&caller, cancel).await?.is_ok();
    let entry = find(&services, id).await?;
    if !was_unfinished && entry.run.state() != RunState::Cancelled {
        return Err(ApiError::conflict(format!(
            "run {id} has already ended as {}",
            entry.run.state().name()
        )));
    }
    Ok(WholeRun(entry))
}

/// End a run's wait now
#[utoipa::path(post, path = "/api/v1/runs/{id}/wake", responses((status = 200, body = ref("Run"))))]
pub async fn wake(State(services): Shared, Name(id): Name, caller: Caller) -> Reply<WholeRun> {
    let id = parse_id(&id)?;
    let woken = services
        .act(&caller.clone(), move |core| caller.does(core, "wake", subject(core, id), |core| core.wake(id)))
        .await?;
    let entry = find(&services, id).await?;
    Ok(woken.map(|()| WholeRun(entry))?)
}

pub fn subject(core: &Core, id: RunId) -> Subject {
    Subject::Run(id, core.owner_of(id).map(|(group, _)| group).unwrap_or_default())
}

pub async fn find(services: &Services, id: RunId) -> Reply<Entry> {
    services.ledger.run(id).await?.ok_or_else(|| missing_run(services, id))
}

/// The run's id, its group and its job, without the cost of its shards.
pub async fn find_owner(services: &Services, id: &str) -> Reply<(RunId, String, String)> {
    let id = parse_id(id)?;
    let (group, job) = services.ledger.owner_of(id).await?.ok_or_else(|| missing_run(services, id))?;
    Ok((id, group, job))
}

fn missing_run(services: &Services, id: RunId) -> ApiError {
    let mut error = unknown_run(&id.to_string());
    if services.ledger.is_scattered {
        error.detail.push_str(", or be kept by an earlier leader, since event_trace_rdb_url is not set");
    }
    error
}

pub fn parse_id(text: &str) -> Reply<RunId> {
    text.parse().map_err(|_| unknown_run(text))
}

fn read_filter(query: &mut Fields) -> Result<RunFilter, Invalid> {
    let pairs = [query.texts("label")?, query.texts("labels")?].concat();
    let tags =
        RunTags { labels: parse_labels("label", pairs.iter().map(String::as_str))?, ..read_tags(query)? };
    Ok(RunFilter {
        job: query.text("job")?,
        state: query.named("state")?,
        tags: Tag::all_in(&tags).collect(),
        group: query.text("group")?.map(|group| Tag::group(&group)),
        earliest: query.time("from")?.unwrap_or(UnixMillis::MIN),
        before: query.time("to")?.map_or(RunPosition::LAST, |last| RunPosition::first_at(last + 1)),
        limit: usize::MAX,
    })
}

fn unknown_run(id: &str) -> ApiError {
    ApiError::not_found(format!("there is no run '{id}'; it may be older than history_retention or keepRuns"))
}

fn parse_position(key: &str) -> Option<RunPosition> {
    let (time, id) = key.split_once(' ')?;
    Some(RunPosition { scheduled_at: time.parse().ok()?, id: id.parse().ok()? }.min(RunPosition::LAST))
}
