//! `/api/v1/runs`.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use belfry_api::run::{Count, FileQuery, Run, RunList, RunQuery};
use belfry_api::values::{Choice, Time};
use belfry_common::id::RunId;
use belfry_common::invalid::Invalid;
use belfry_common::labels::parse_labels;
use belfry_common::proto::{Named, RunState, RunTags};
use belfry_common::schedule::{Edge, parse_time_or_date};
use belfry_common::time::{UnixMillis, parse_time};

use crate::api::audit::Subject;
use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply};
use crate::api::extract::{Name, Query};
use crate::api::files::download;
use crate::api::lookup::{find, parse_id};
use crate::api::services::{Services, Shared};
use crate::api::streamed::{WholeRun, run_with_shards};
use crate::api::v1::paging::{Paging, bad_cursor, page};
use crate::core::{Core, Refusal, RunFilter, RunPosition, Tag};

/// List runs, the latest first
#[utoipa::path(
    get, path = "/api/v1/runs",
    params(RunQuery),
    responses((status = 200, body = RunList)),
)]
pub async fn list(State(services): Shared, caller: Caller, Query(mut query): Query) -> Reply<Json<RunList>> {
    let filter = read_filter(&services, &caller, query.take()?).await?;
    let Paging { limit, after } = Paging::read(query)?;
    let before = after.map_or(Some(filter.before), |key| parse_position(&key)).ok_or_else(bad_cursor)?;
    let found = services.run_reader.runs(caller.narrow(RunFilter { before, limit, ..filter })?).await?;
    let next = found.next.map(|last| format!("{} {}", last.scheduled_at, last.id));
    let mut shown = page(found.runs.iter().map(Run::summary).collect(), next.as_deref());
    shown.partial = found.partial;
    Ok(shown)
}

/// Count runs
#[utoipa::path(
    get, path = "/api/v1/run-count",
    params(RunQuery),
    responses((status = 200, body = Count)),
)]
pub async fn count(State(services): Shared, caller: Caller, Query(query): Query) -> Reply<Json<Count>> {
    let filter = read_filter(&services, &caller, query.read()?).await?;
    let is_partial = services.run_reader.is_scattered && filter.state.is_none_or(RunState::is_final);
    let mut count = 0;
    for filter in caller.narrow(filter)? {
        count += services.run_reader.count(filter).await?;
    }
    Ok(Json(Count { count, partial: is_partial.then_some(true) }))
}

/// Read a run with its shards
#[utoipa::path(get, path = "/api/v1/runs/{id}", responses((status = 200, body = Run)))]
pub async fn get(State(services): Shared, Name(id): Name, caller: Caller) -> Reply<Response> {
    let records = find(&services, parse_id(&id)?).await?;
    caller.check(&records.run.group)?;
    let mut run = Run::summary(&records.run);
    if !records.run.state().is_final() {
        let [start, end] = services.forecasts.expect(records.id()).await;
        run.expected_start_at = Some(records.run.started_at.or(start).map(Time));
        run.expected_end_at = Some(end.map(Time));
    }
    Ok(run_with_shards(&run, records))
}

/// Stop a run and its descendants
#[utoipa::path(post, path = "/api/v1/runs/{id}/cancel", responses((status = 200, body = Run)))]
pub async fn cancel(State(services): Shared, Name(id): Name, caller: Caller) -> Reply<WholeRun> {
    let id = parse_id(&id)?;
    let actor = caller.clone();
    let cancel = move |core: &mut Core| {
        actor.does(core, "cancel", subject(core, id), |core| core.cancel(id).then_some(()).ok_or(()))
    };
    let was_unfinished = services.act(&caller, cancel).await?.is_ok();
    let records = find(&services, id).await?;
    if !was_unfinished && records.run.state() != RunState::Cancelled {
        return Err(ApiError::conflict(format!(
            "run {id} has already ended as {}",
            records.run.state().name()
        )));
    }
    Ok(WholeRun(records))
}

/// End a run's wait now
#[utoipa::path(post, path = "/api/v1/runs/{id}/wake", responses((status = 200, body = Run)))]
pub async fn wake(State(services): Shared, Name(id): Name, caller: Caller) -> Reply<WholeRun> {
    let id = parse_id(&id)?;
    let woken = services
        .act(&caller.clone(), move |core| caller.does(core, "wake", subject(core, id), |core| core.wake(id)))
        .await?;
    let records = find(&services, id).await?;
    Ok(woken.map(|()| WholeRun(records))?)
}

/// Let a run that waits for an approval start
#[utoipa::path(post, path = "/api/v1/runs/{id}/approve", responses((status = 200, body = Run)))]
pub async fn approve(State(services): Shared, Name(id): Name, caller: Caller) -> Reply<WholeRun> {
    decide(&services, &id, caller, "approve", Core::approve).await
}

/// Fail a run that waits for an approval
#[utoipa::path(post, path = "/api/v1/runs/{id}/reject", responses((status = 200, body = Run)))]
pub async fn reject(State(services): Shared, Name(id): Name, caller: Caller) -> Reply<WholeRun> {
    decide(&services, &id, caller, "reject", Core::reject).await
}

async fn decide(
    services: &Services,
    id: &str,
    caller: Caller,
    action: &'static str,
    decision: fn(&mut Core, RunId, &str) -> Result<(), Refusal>,
) -> Reply<WholeRun> {
    let (id, actor) = (parse_id(id)?, caller.clone());
    let decide = move |core: &mut Core| {
        actor.does(core, action, subject(core, id), |core| decision(core, id, &actor.name))
    };
    let decided = services.act(&caller, decide).await?;
    let records = find(services, id).await?;
    Ok(decided.map(|()| WholeRun(records))?)
}

/// Download what a shard has left for later steps
#[utoipa::path(
    get, path = "/api/v1/runs/{id}/files",
    params(FileQuery),
    responses((status = 200, body = String, content_type = "application/octet-stream")),
)]
pub async fn files(
    State(services): Shared,
    Name(id): Name,
    caller: Caller,
    Query(query): Query,
) -> Reply<Response> {
    let FileQuery { shard, name } = query.read()?;
    let (records, item) = (find(&services, parse_id(&id)?).await?, shard.unwrap_or(0));
    caller.check(&records.run.group)?;
    let stored = records.shards.get(item as usize).and_then(|shard| shard.files.as_ref());
    let stored =
        stored.ok_or_else(|| ApiError::not_found(format!("shard {item} of run {id} has left no files")))?;
    let entry = name.map(|name| {
        stored.entries.iter().find(|entry| entry.name == name).ok_or_else(|| {
            ApiError::not_found(format!(
                "name: '{name}' is not among the files that the shard lists; leave it out to get all"
            ))
        })
    });
    download(&services, &stored.key, entry.transpose()?.map(|entry| entry.offset..entry.offset + entry.bytes))
        .await
}

pub fn subject(core: &Core, id: RunId) -> Subject {
    Subject::Run(id, core.owner_of(id).map(|(group, _)| group).unwrap_or_default())
}

pub async fn read_filter(services: &Services, caller: &Caller, query: RunQuery) -> Reply<RunFilter> {
    let RunQuery {
        job,
        state,
        group,
        tenant,
        correlation_id,
        external_id,
        parent_id,
        label,
        labels,
        from,
        to,
    } = query;
    let labels = parse_labels("label", label.iter().chain(&labels).flatten().map(String::as_str))?;
    let mut zone = services.time_zone.clone();
    if let Some(name) = job.clone().filter(|_| from.iter().chain(&to).any(|text| parse_time(text).is_err())) {
        let caller = caller.clone();
        let own = move |core: &Core| caller.check_job(core, &name).ok().and(core.zone_of(&name).ok());
        zone = services.driver.read(own).await?.unwrap_or(zone);
    }
    let read = |field, text: Option<String>, edge| {
        text.map(|text| parse_time_or_date(&text, &zone, edge))
            .transpose()
            .map_err(|problem| Invalid::new(field, problem))
    };
    let (from, to) = (read("from", from, Edge::Start)?, read("to", to, Edge::End)?);
    Ok(RunFilter {
        job,
        state: state.map(|Choice(state)| state),
        tags: Tag::all_in(&RunTags { tenant, correlation_id, external_id, parent_id, labels }).collect(),
        group: group.map(|group| Tag::group(&group)),
        earliest: from.unwrap_or(UnixMillis::MIN),
        before: to.map_or(RunPosition::LAST, |last| RunPosition::first_at(last + 1)),
        limit: usize::MAX,
    })
}

fn parse_position(key: &str) -> Option<RunPosition> {
    let (time, id) = key.split_once(' ')?;
    Some(RunPosition { scheduled_at: time.parse().ok()?, id: id.parse().ok()? }.min(RunPosition::LAST))
}
