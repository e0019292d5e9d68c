//! Leases: for the consumers of a pull job, and for commands that are recorded where they run.

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use belfry_common::id::AttemptId;
use belfry_common::invalid::{Invalid, require};
use belfry_common::name::check_name;
use belfry_common::outcome::{RawFields, shorten_message};
use belfry_common::proto::{JobSpec, LogTail, Progress, RunTags, ScheduleSpec};
use belfry_common::time::format_time;
use serde_json::{Value, json};

use super::runs::parse_id;
use crate::api::access::Caller;
use crate::api::extract::{Body, Name, Query};
use crate::api::json::submission::read_tags;
use crate::api::json::{Dialect, Fields};
use crate::api::streamed::{WholeRun, json_of_pieces};
use crate::api::{ApiError, Reply, Services, Shared};
use crate::core::run_json::{run_summary, stored_json};
use crate::core::{Claim, ClaimRequest, Core, RetryWish, Submission, Verdict};
use crate::driver::Awaited;

const DEFAULT_DURATION_MS: u64 = 30_000;
/// Less than a standby waits for the leader's answer.
const MAX_WAIT_MS: u64 = 25_000;
const MAX_AT_ONCE: u32 = 100;
const MAX_ARGUMENT_BYTES: usize = 64 << 10;
const LOG_BYTES: usize = 64 << 10;

/// Lease shards of a `pull` job
#[utoipa::path(
    post, path = "/api/v1/jobs/{name}/leases",
    request_body = ref("LeaseRequest"),
    responses((status = 200, body = ref("LeaseList"))),
)]
pub async fn take(State(services): Shared, Name(job): Name, caller: Caller, body: Body) -> Reply<Response> {
    let mut fields = body.fields()?;
    let run = fields.text("runId")?.map(|id| parse_id(&id)).transpose()?;
    let request = ClaimRequest { tenant: fields.text("tenant")?, run, ..read_request(&mut fields, &caller)? };
    let (wait_ms, max) = (fields.duration_ms("wait")?.unwrap_or(0), fields.count("max")?.unwrap_or(1));
    require((1..=MAX_AT_ONCE).contains(&max), "max", "must be from 1 to 100")?;
    fields.finish()?;
    let awaited = Awaited::Claim {
        job: job.clone(),
        tenant: request.tenant.clone(),
        run: request.run,
        groups: request.groups.clone(),
    };
    let claim = move |core: &mut Core| -> Reply<Vec<Claim>> {
        caller.confirm(core)?;
        core.check_claimable(&job)?;
        Ok(std::iter::from_fn(|| core.claim(&job, &request)).take(max as usize).collect())
    };
    let unless_empty =
        move |core: &mut Core| Some(claim(core)).filter(|claims| !claims.as_ref().is_ok_and(Vec::is_empty));
    let patience = Duration::from_millis(wait_ms.min(MAX_WAIT_MS));
    let claims = services.driver.change_when(awaited, patience, unless_empty).await?.transpose()?;
    let mut pieces = vec![Bytes::from(r#"{"items":["#)];
    for (index, claim) in claims.into_iter().flatten().enumerate() {
        pieces.extend((index > 0).then(|| Bytes::from(",")));
        pieces.extend(show(&services, claim).await);
    }
    pieces.push(r#"],"next":null}"#.into());
    Ok(json_of_pieces(pieces))
}

/// Begin a run that takes place elsewhere
///
/// Makes the job if there is none, as one that runs once at a time.
#[utoipa::path(
    post, path = "/api/v1/jobs/{name}/records",
    request_body = ref("RecordRequest"),
    responses((status = 200, body = ref("Lease"))),
)]
pub async fn record(State(services): Shared, Name(job): Name, caller: Caller, body: Body) -> Reply<Response> {
    let mut fields = body.fields()?;
    let request = read_request(&mut fields, &caller)?;
    let tags = RunTags { labels: fields.text_map("labels")?, ..read_tags(&mut fields)? };
    let submission = Submission {
        parameter: fields.text("parameter")?,
        tags,
        by: Some(caller.name.clone()),
        ..Submission::default()
    };
    let arguments = fit_arguments(fields.texts("arguments")?);
    fields.finish()?;
    submission.validate()?;
    let schedule = Some(ScheduleSpec { time_zone: services.time_zone.clone(), ..Default::default() });
    let actor = caller.clone();
    let record = services.act(&caller, move |core| -> Reply<Claim> {
        if core.job(&job).is_err() {
            let mut spec =
                JobSpec { pull: true, max_concurrent_runs: Some(1), schedule, ..JobSpec::named(&job) };
            actor.adopt(&mut spec)?;
            spec.priority = actor.max_priority(core, &spec.group).map_or(0, |max| max.min(0));
            core.put_job(spec, None)?;
        }
        Ok(core.record(&job, submission, arguments, &request)?)
    });
    Ok(json_of_pieces(show(&services, record.await??).await.into()))
}

/// Extend a lease
#[utoipa::path(
    post, path = "/api/v1/leases/{id}/extend",
    request_body = ref("ExtensionRequest"),
    responses((status = 200, body = ref("Extension"))),
)]
pub async fn extend(State(services): Shared, Name(id): Name, caller: Caller, body: Body) -> Reply {
    let (id, mut fields) = (parse_lease(&id)?, body.fields()?);
    let duration_ms = read_duration(&mut fields)?;
    let progress = fields.object("progress")?.map(read_progress).transpose()?;
    fields.finish()?;
    let expires_at =
        services.act(&caller, move |core| core.extend_claim(id, duration_ms, progress)).await??;
    Ok(Json(json!({ "expiresAt": expires_at.map(format_time), "stop": expires_at.is_none() })))
}

/// Give a lease's result
///
/// Answers with the run. With `brief`, its shards are left out.
#[utoipa::path(
    post, path = "/api/v1/leases/{id}/finish",
    params(("brief" = Option<bool>, Query)),
    request_body = ref("Verdict"),
    responses((status = 200, body = ref("Run"))),
)]
pub async fn finish(
    State(services): Shared,
    Name(id): Name,
    caller: Caller,
    Query(mut query): Query,
    body: Body,
) -> Reply<Response> {
    let (id, verdict) = (parse_lease(&id)?, read_verdict(body.required()?)?);
    let finish = move |core: &mut Core| core.finish_claim(id, verdict);
    if query.flag("brief")?.unwrap_or(false) {
        let run = services
            .act_and_read(&caller, finish, |core, run| run.map(|run| core.run_summary(run)))
            .await??;
        return Ok(Json(run.as_ref().map(run_summary)).into_response());
    }
    let run = services.act_and_read(&caller, finish, |core, run| run.map(|run| core.run(run))).await??;
    Ok(run.map_or_else(|| Json(Value::Null).into_response(), |run| WholeRun(run).into_response()))
}

fn read_request(fields: &mut Fields, caller: &Caller) -> Result<ClaimRequest, Invalid> {
    let named = fields.word("consumer")?;
    named.iter().try_for_each(|name| check_name("consumer", name))?;
    let duration_ms = read_duration(fields)?.unwrap_or(DEFAULT_DURATION_MS);
    Ok(ClaimRequest {
        consumer: named.unwrap_or_else(|| caller.name.clone()),
        duration_ms,
        tenant: None,
        run: None,
        groups: caller.groups.clone(),
    })
}

fn read_duration(fields: &mut Fields) -> Result<Option<u64>, Invalid> {
    let duration_ms = fields.duration_ms("duration")?;
    let is_sound = duration_ms.is_none_or(|duration| (100..=24 * 3_600_000).contains(&duration));
    require(is_sound, "duration", "must be from 100ms to 24h").map(|()| duration_ms)
}

fn read_progress(mut fields: Fields) -> Result<Progress, Invalid> {
    let progress =
        Progress::new(fields.number("percent")?.unwrap_or(0.0), &fields.text("text")?.unwrap_or_default());
    fields.finish().map(|()| progress)
}

fn read_verdict(text: &str) -> Result<Verdict, Invalid> {
    let mut raw = RawFields::parse("the request body", text)?;
    let outcome = raw.take_outcome()?;
    let rest =
        serde_json::to_value(raw.0).map_err(|error| Invalid::new("the request body", error.to_string()))?;
    let mut fields = Fields::of(rest, Dialect::V1)?;
    let exit_code =
        fields.integer("exitCode")?.map(|code| code.clamp(i32::MIN.into(), i32::MAX.into()) as i32);
    let retry = match (fields.time("retryAt")?, fields.duration_ms("retryDelay")?, fields.flag("retry")?) {
        (None, None, None | Some(true)) => RetryWish::ByPolicy,
        (None, None, Some(false)) => RetryWish::Never,
        (Some(time), None, None | Some(true)) => RetryWish::At(time),
        (None, Some(delay), None | Some(true)) => RetryWish::After(delay),
        _ => return Err(Invalid::new("retryAt", "give only one of retryAt, retryDelay and retry")),
    };
    let implied = if retry == RetryWish::ByPolicy { exit_code.map(|code| code == 0) } else { Some(false) };
    let succeeded = fields.either("status", "failed", "succeeded")?.or(implied);
    let log = fields.text("log")?.map(|log| {
        let offset = log.len().saturating_sub(LOG_BYTES);
        LogTail { data: log.as_bytes()[offset..].to_vec(), offset: offset as u64 }
    });
    fields.finish()?;
    let succeeded = succeeded.ok_or_else(|| Invalid::new("status", "is required: succeeded or failed"))?;
    require(
        !succeeded || retry == RetryWish::ByPolicy,
        "status",
        "only a failure is retried; to run again, give sleep",
    )?;
    require(
        succeeded || !outcome.waits(),
        "status",
        "only a success can sleep or spawn; to try again, give retryDelay",
    )?;
    Ok(Verdict { succeeded, exit_code, outcome, log, retry })
}

/// A command line that is too long is cut, since refusing it would keep the command from running.
fn fit_arguments(arguments: Vec<String>) -> Vec<String> {
    let (count, mut bytes) = (arguments.len(), 0);
    let fits = |argument: &String| {
        bytes += argument.len() + 2;
        bytes <= MAX_ARGUMENT_BYTES
    };
    let mut kept: Vec<_> = arguments.into_iter().map(shorten_message).take_while(fits).collect();
    kept.extend((kept.len() < count).then(|| format!("… and {} more", count - kept.len())));
    kept
}

fn parse_lease(id: &str) -> Reply<AttemptId> {
    id.parse().map_err(|_| ApiError::not_found(format!("there is no lease '{id}'")))
}

/// As the pieces of one text. The leases of one run share the piece with their inputs.
async fn show(services: &Services, claim: Claim) -> [Bytes; 3] {
    let mut opening = show_without_inputs(&claim).to_string();
    opening.pop();
    opening.push_str(r#","inputs":"#);
    let inputs = match claim.inputs {
        Some(inputs) => services.payloads.of_inputs(inputs).await,
        None => "[]".into(),
    };
    [opening.into(), inputs, "}".into()]
}

fn show_without_inputs(claim: &Claim) -> Value {
    json!({
        "id": claim.id.to_string(),
        "expiresAt": format_time(claim.expires_at),
        "fencingToken": claim.id.0,
        "run": run_summary(&claim.run),
        "shard": claim.item,
        "attempt": claim.attempt,
        "parameter": claim.parameter,
        "shardParameter": claim.shard_parameter,
        "state": stored_json(claim.state.as_deref()),
        "stateVersion": claim.state_version,
        "revision": claim.revision,
    })
}
