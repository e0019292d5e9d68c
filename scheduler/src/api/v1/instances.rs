//! `/api/v1/instances`: applications that run the shards of pull jobs in their own process.

use std::collections::BTreeSet;

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use belfry_api::instance::{
    Instance, InstanceList, InstanceNews, InstancePoll, InstanceReports, RefusedJob, ReportsTaken,
};
use belfry_api::values::Time;
use belfry_common::id::AttemptId;
use belfry_common::invalid::{Invalid, require};
use belfry_common::name::check_name;
use belfry_common::outcome::RawFields;
use belfry_common::proto::Progress;
use serde_json::value::RawValue;

use super::leases::{MAX_WAIT_MS, read_result};
use super::paging::page;
use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::extract::{Body, Name};
use crate::api::services::{Services, Shared};
use crate::api::streamed::json_of_pieces;
use crate::core::run_json::to_json;
use crate::core::{self, Core, InstanceAttempt, InstanceView};
use crate::driver::Awaited;

const DEFAULT_TIMEOUT_MS: u64 = 10_000;
const DEFAULT_MAX_SHARDS: u32 = 1000;
const MAX_ENTRIES: usize = 1000;

/// List the instances that run a `pull` job
#[utoipa::path(get, path = "/api/v1/jobs/{name}/instances", responses((status = 200, body = InstanceList)))]
pub async fn list(State(services): Shared, Name(job): Name, caller: Caller) -> Reply<Json<InstanceList>> {
    let show = |InstanceView { record, heard_at, shards, running }| Instance {
        id: record.id,
        host: record.host,
        since: Time(record.number as i64 / 1000),
        last_poll_at: Time(heard_at),
        stopping: record.stopping,
        shards,
        running,
    };
    let instances = services.read_as(&caller, move |core| core.instances(&job)).await??;
    Ok(page(instances.into_iter().map(show).collect(), None))
}

/// Ask for an instance's work, and keep it alive
#[utoipa::path(
    post, path = "/api/v1/instances/{id}/poll",
    request_body = InstancePoll,
    responses((status = 200, body = InstanceNews)),
)]
pub async fn poll(State(services): Shared, Name(id): Name, caller: Caller, body: Body) -> Reply<Response> {
    let request: InstancePoll = body.read()?;
    let wait_ms = request.wait.map_or(0, |wait| wait.0);
    let poll = read_poll(id, request, &caller)?;
    let wait_limit = std::time::Duration::from_millis(wait_ms.min(poll.timeout_ms / 3).min(MAX_WAIT_MS));
    let awaited = Awaited::Instance(poll.id.clone());
    // The refusals are wanted even if the wait ends without news.
    let (tell_refusals, refusals) = std::sync::mpsc::channel();
    let mut is_heard = false;
    let news = move |core: &mut Core| -> Option<Reply<core::InstanceNews>> {
        if let Err(error) = caller.confirm(core) {
            return Some(Err(error));
        }
        if !std::mem::replace(&mut is_heard, true) {
            if let Err(refusal) = core.hear_instance(&poll) {
                return Some(Err(refusal.into()));
            }
            let _ = tell_refusals.send(core.refused_jobs(&poll));
        }
        core.news_for_instance(&poll).map(Ok)
    };
    let news = services.driver.change_when(awaited, wait_limit, news).await?.transpose()?.unwrap_or_default();
    let refused = refusals.try_recv().unwrap_or_default().into_iter();
    let rest = to_json(&InstanceNews {
        attempts: Vec::new(),
        cancel: show_ids(&news.cancel),
        lost: show_ids(&news.lost),
        refused: refused.map(|(job_name, message)| RefusedJob { job_name, message }).collect(),
    });
    let mut pieces = vec![Bytes::from(r#"{"attempts":["#)];
    for (index, attempt) in news.attempts.into_iter().enumerate() {
        pieces.extend((index > 0).then(|| Bytes::from(",")));
        pieces.extend(show_attempt(&services, attempt).await);
    }
    pieces.push(format!("],{}", &rest[1..]).into());
    Ok(json_of_pieces(pieces))
}

/// Give the results and the progress of an instance's attempts
#[utoipa::path(
    post, path = "/api/v1/instances/{id}/reports",
    request_body = InstanceReports,
    responses((status = 200, body = ReportsTaken)),
)]
pub async fn report(
    State(services): Shared,
    Name(id): Name,
    caller: Caller,
    body: Body,
) -> Reply<Json<ReportsTaken>> {
    body.check_value_count()?;
    // Read as text, so that a state is kept digit for digit.
    let mut fields = RawFields::parse("the request body", body.required()?)?;
    let results = read_entries(&mut fields, "results")?;
    let results = Vec::from_iter(results.into_iter().map(|(attempt, rest)| (attempt, read_result(rest))));
    let mut progress = Vec::new();
    for (attempt, mut rest) in read_entries(&mut fields, "progress")? {
        let (percent, text) = (rest.take("percent")?, rest.take::<String>("text")?);
        progress.push((attempt, Progress::new(percent.unwrap_or(0.0), &text.unwrap_or_default())));
    }
    if let Some(unknown) = fields.0.keys().next() {
        return Err(Invalid::new(unknown, "is unknown; the fields are results and progress").into());
    }
    let owner = owner_of(&caller);
    let lost = services.act(&caller, move |core| core.hear_reports(&owner, &id, results, progress)).await??;
    Ok(Json(ReportsTaken { lost: show_ids(&lost) }))
}

/// Take an instance out at once
#[utoipa::path(delete, path = "/api/v1/instances/{id}", responses((status = 204)))]
pub async fn leave(State(services): Shared, Name(id): Name, caller: Caller) -> Reply<StatusCode> {
    let owner = owner_of(&caller);
    services.act(&caller, move |core| core.instance_left(&owner, &id)).await??;
    Ok(StatusCode::NO_CONTENT)
}

fn owner_of(caller: &Caller) -> String {
    format!("{}/{}", caller.kind.name(), caller.name)
}

fn read_poll(id: String, request: InstancePoll, caller: &Caller) -> Result<core::InstancePoll, Invalid> {
    check_name("id", &id)?;
    let (jobs, host) = (request.jobs.unwrap_or_default(), request.host.unwrap_or_default());
    let timeout_ms = request.timeout.map_or(DEFAULT_TIMEOUT_MS, |timeout| timeout.0);
    require((1000..=3_600_000).contains(&timeout_ms), "timeout", "must be from 1s to 1h")?;
    require(jobs.len() <= MAX_ENTRIES, "jobs", "is over the limit of 1,000")?;
    require(host.len() <= 256, "host", "is over the limit of 256 bytes")?;
    let ids = |field: &str, ids: Option<Vec<String>>| -> Result<BTreeSet<_>, Invalid> {
        ids.iter().flatten().map(|id| parse_id(field, id)).collect()
    };
    let limits =
        jobs.into_iter().map(|job| (job.job_name, job.max_shards.unwrap_or(DEFAULT_MAX_SHARDS) as usize));
    Ok(core::InstancePoll {
        id,
        owner: owner_of(caller),
        host,
        timeout_ms,
        stopping: request.stopping.unwrap_or(false),
        jobs: limits.collect(),
        held: ids("held", request.held)?,
        cancelled: ids("cancelled", request.cancelled)?,
        groups: caller.groups.clone(),
    })
}

/// Each entry's attempt, with its other fields.
fn read_entries(fields: &mut RawFields, name: &str) -> Result<Vec<(AttemptId, RawFields)>, Invalid> {
    let entries: Vec<Box<RawValue>> = fields.take(name)?.unwrap_or_default();
    require(entries.len() <= MAX_ENTRIES, name, "is over the limit of 1,000")?;
    let read = |entry: &RawValue| {
        let mut rest = RawFields::parse(name, entry.get())?;
        let id = rest.take::<String>("id")?.unwrap_or_default();
        Ok((parse_id(name, &id)?, rest))
    };
    entries.iter().map(|entry| read(entry)).collect()
}

fn parse_id(field: &str, id: &str) -> Result<AttemptId, Invalid> {
    id.parse().map_err(|_| Invalid::new(field, format!("{id:?} is not the id of an attempt")))
}

fn show_ids(ids: &[AttemptId]) -> Vec<String> {
    ids.iter().map(AttemptId::to_string).collect()
}

/// As the pieces of one text. The attempts of one run share the piece with their inputs.
async fn show_attempt(
    services: &Services,
    InstanceAttempt { launch, inputs }: InstanceAttempt,
) -> [Bytes; 3] {
    let state = launch.state.as_ref().map_or(String::new(), |state| format!(r#""state":{state},"#));
    let opening = format!(r#"{{"id":"{}",{state}"inputs":"#, AttemptId(launch.attempt_id));
    let inputs = match inputs {
        Some(inputs) => services.payloads.of_inputs(inputs).await,
        None => "[]".into(),
    };
    [opening.into(), inputs, format!(",{}", &launch.brief().to_string()[1..]).into()]
}
