//! Retrying and restarting runs, one at a time or from the dead letters.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::State;
use belfry_api::difference::Changes;
use belfry_api::run::{RepeatQuery, Run, RunList, RunQuery};
use belfry_api::submission::{Dismissed, LetterChoice, RefusedLetter, Restart, Retried, RetriedLetter};
use belfry_common::id::RunId;
use belfry_common::invalid::require;

use crate::api::audit::Subject;
use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply};
use crate::api::extract::{Body, Name, Query};
use crate::api::lookup::{find, parse_id};
use crate::api::services::{Services, Shared};
use crate::api::streamed::WholeRun;
use crate::api::v1::paging::{Paging, bad_cursor, page};
use crate::api::v1::runs::read_filter;
use crate::core::{Core, Repeat, RepeatKind, RunFilter};

const MAX_LETTERS_AT_ONCE: usize = 10_000;
const RETRIED_IN_ONE_COMMIT: usize = 200;
const RUNS_OF_ONE_TIME: usize = 10_000;

/// Run its failed shards again
#[utoipa::path(post, path = "/api/v1/runs/{id}/retry", params(RepeatQuery), responses((status = 200, body = Run)))]
pub async fn retry(
    State(services): Shared,
    Name(id): Name,
    caller: Caller,
    Query(mut query): Query,
) -> Reply<WholeRun> {
    repeat_one(&services, caller, RepeatKind::Retry, &id, query.take()?).await
}

/// Run all its shards again from their first state
///
/// A step reads the newest run of its time of each upstream job.
#[utoipa::path(
    post, path = "/api/v1/runs/{id}/restart",
    params(RepeatQuery),
    request_body = Option<Restart>,
    responses((status = 200, body = Run)),
)]
pub async fn restart(
    State(services): Shared,
    Name(id): Name,
    caller: Caller,
    Query(mut query): Query,
    body: Body,
) -> Reply<WholeRun> {
    let is_downstream = body.read::<Restart>()?.downstream == Some(true);
    let kind = if is_downstream { RepeatKind::RestartDownstream } else { RepeatKind::Restart };
    repeat_one(&services, caller, kind, &id, query.take()?).await
}

/// List runs that used up their retries
#[utoipa::path(
    get, path = "/api/v1/dead-letters",
    params(RunQuery),
    responses((status = 200, body = RunList)),
)]
pub async fn list_letters(
    State(services): Shared,
    caller: Caller,
    Query(mut query): Query,
) -> Reply<Json<RunList>> {
    let filter = read_filter(&services, &caller, query.take()?).await?;
    let Paging { limit, after } = Paging::read(query)?;
    let before = after.map_or(Ok(RunId(u64::MAX)), |id| id.parse()).map_err(|_| bad_cursor())?;
    let found = services.driver.read(move |core| {
        let letters = core.dead_letters(filter.job.as_deref(), before);
        let visible = letters.filter(|run| caller.sees(&run.group) && filter.matches(run));
        Vec::from_iter(visible.take(limit + 1).filter_map(|run| core.run_summary(RunId(run.id))))
    });
    let found = found.await?;
    let next = found.get(limit).map(|_| RunId(found[limit - 1].id).to_string());
    Ok(page(found.iter().take(limit).map(Run::summary).collect(), next.as_deref()))
}

/// Retry dead letters
#[utoipa::path(
    post, path = "/api/v1/dead-letters/retry",
    request_body = LetterChoice,
    responses((status = 200, body = Retried)),
)]
pub async fn retry_letters(State(services): Shared, caller: Caller, body: Body) -> Reply<Json<Retried>> {
    let (ids, more) = choose_letters(&services, &caller, &body).await?;
    let (mut retried, mut refused) = (Vec::new(), Vec::new());
    for ids in ids.chunks(RETRIED_IN_ONE_COMMIT) {
        let (mut repeats, actor) = (Vec::new(), caller.clone());
        for id in ids {
            repeats.push((*id, gather(&services, *id).await));
        }
        let retry = move |core: &mut Core| {
            let retry = |(id, repeat): (RunId, Reply<Repeat>)| match core.is_dead_letter(id) {
                true => (id, repeat.and_then(|repeat| apply(core, &actor, RepeatKind::Retry, repeat))),
                false => (id, Err(ApiError::conflict("it has just been retried or dismissed"))),
            };
            let outcomes = Vec::from_iter(repeats.into_iter().map(retry));
            let retried = outcomes.iter().filter(|(_, outcome)| outcome.is_ok()).map(|(id, _)| *id);
            record_letters(core, &actor, "retry", &retried.collect::<Vec<_>>());
            outcomes
        };
        for (id, outcome) in services.act(&caller, retry).await? {
            match outcome {
                Ok(new) => retried.push(RetriedLetter { id: new.to_string(), retry_of: id.to_string() }),
                Err(error) => refused.push(RefusedLetter { id: id.to_string(), detail: error.detail }),
            }
        }
    }
    Ok(Json(Retried { retried, refused, more }))
}

/// Dismiss dead letters
#[utoipa::path(
    post, path = "/api/v1/dead-letters/dismiss",
    request_body = LetterChoice,
    responses((status = 200, body = Dismissed)),
)]
pub async fn dismiss_letters(State(services): Shared, caller: Caller, body: Body) -> Reply<Json<Dismissed>> {
    let (mut ids, more) = choose_letters(&services, &caller, &body).await?;
    let actor = caller.clone();
    let dismiss = move |core: &mut Core| {
        ids.retain(|id| core.dismiss_dead_letter(*id));
        record_letters(core, &actor, "dismiss", &ids);
        ids.iter().map(RunId::to_string).collect()
    };
    Ok(Json(Dismissed { dismissed: services.act(&caller, dismiss).await?, more }))
}

/// For the audit trail.
#[derive(serde::Serialize)]
struct Letters {
    count: usize,
    ids: Vec<String>,
}

fn record_letters(core: &mut Core, caller: &Caller, action: &str, ids: &[RunId]) {
    if !ids.is_empty() {
        let done = Letters { count: ids.len(), ids: ids.iter().map(RunId::to_string).collect() };
        let group = caller.group_or_own(String::new()).unwrap_or_default();
        caller.record(core, action, Subject::DeadLetters, group, Changes::setting(&done));
    }
}

async fn repeat_one(
    services: &Services,
    caller: Caller,
    kind: RepeatKind,
    id: &str,
    query: RepeatQuery,
) -> Reply<WholeRun> {
    let repeat = gather(services, parse_id(id)?).await?;
    if query.once == Some(true) {
        let run = &repeat.original.run;
        let same_time = RunFilter::of_job(&run.job_name).latest_at(run.scheduled_at);
        let found =
            services.run_reader.runs(vec![RunFilter { limit: RUNS_OF_ONE_TIME, ..same_time }]).await?;
        if let Some(other) = found.runs.iter().find(|other| other.lineage().retry_of == Some(run.id)) {
            return Err(ApiError::conflict(format!(
                "run {id} has already been repeated as run {}",
                RunId(other.id)
            )));
        }
    }
    let action = match kind {
        RepeatKind::Retry => "retry",
        RepeatKind::Restart => "restart",
        RepeatKind::RestartDownstream => "restartDownstream",
    };
    let subject = Subject::Run(repeat.original.id(), repeat.original.run.group.clone());
    let new = services
        .change(caller.clone(), action, subject, move |core| apply(core, &caller, kind, repeat))
        .await?;
    Ok(WholeRun(find(services, new).await?))
}

fn apply(core: &mut Core, caller: &Caller, kind: RepeatKind, repeat: Repeat) -> Reply<RunId> {
    caller.check_job(core, &repeat.original.run.job_name)?;
    if kind == RepeatKind::RestartDownstream
        && !core.downstream_groups(&repeat.original.run.job_name).iter().all(|group| caller.sees(group))
    {
        return Err(crate::api::error::forbidden(
            "downstream: a later step is in another group, whose runs this would stop and repeat",
        ));
    }
    Ok(core.repeat(kind, repeat)?)
}

async fn gather(services: &Services, id: RunId) -> Reply<Repeat> {
    let (original, mut related) = (find(services, id).await?, Vec::new());
    for read in original.runs_read().collect::<BTreeSet<_>>() {
        related.extend(services.run_reader.run(read).await?);
    }
    let name = original.run.job_name.clone();
    for job in services.driver.read(move |core| core.workflow_around(&name)).await? {
        related.extend(services.run_reader.latest_at(&job, original.run.scheduled_at).await?);
    }
    Ok(Repeat { original, related })
}

/// The oldest first, and whether there are more.
async fn choose_letters(services: &Services, caller: &Caller, body: &Body) -> Reply<(Vec<RunId>, bool)> {
    let LetterChoice { ids, job, all } = body.read()?;
    let (caller, has_ids, all) = (caller.clone(), ids.is_some(), all.unwrap_or(false));
    let ids = ids.iter().flatten().map(|id| parse_id(id)).collect::<Reply<BTreeSet<_>>>()?;
    require(has_ids || job.is_some() || all, "ids", r#"say which: give ids, a job, or "all": true"#)?;
    let choose = services.driver.read(move |core| {
        let visible =
            core.dead_letters(job.as_deref(), RunId(u64::MAX)).filter(|run| caller.sees(&run.group));
        let found: BTreeSet<_> =
            visible.map(|run| RunId(run.id)).filter(|id| !has_ids || ids.contains(id)).collect();
        match ids.difference(&found).next() {
            Some(id) => Err(ApiError::not_found(format!(
                "ids: run {id} is not among these dead letters, so nothing was done"
            ))),
            None => Ok((
                found.iter().copied().take(MAX_LETTERS_AT_ONCE).collect(),
                found.len() > MAX_LETTERS_AT_ONCE,
            )),
        }
    });
    choose.await?
}
