//! Leases: for the consumers of a pull job, and for commands that are recorded where they run.

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use belfry_api::input::{Dialect, Input};
use belfry_api::lease::{
    BriefQuery, Extension, ExtensionRequest, Lease, LeaseList, LeaseRequest, LeaseResult, RecordRequest,
    Status,
};
use belfry_api::run::{Progress, Run};
use belfry_api::values::{Choice, Duration, Time, stored_json, trimmed};
use belfry_common::id::AttemptId;
use belfry_common::invalid::{Invalid, require};
use belfry_common::name::check_name;
use belfry_common::outcome::{RawFields, shorten_message};
use belfry_common::proto::{JobSpec, LogTail, RunTags, ScheduleSpec};

use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply};
use crate::api::extract::{Body, Name, Query};
use crate::api::lookup::parse_id;
use crate::api::services::{Services, Shared};
use crate::api::streamed::{WholeRun, json_of_pieces};
use crate::core::run_json::to_json;
use crate::core::{ConsumerLease, ConsumerRequest, ConsumerResult, Core, RetryOverride, Submission};
use crate::driver::Awaited;

const DEFAULT_DURATION_MS: u64 = 30_000;
/// Less than a standby waits for the leader's answer.
pub const MAX_WAIT_MS: u64 = 25_000;
const MAX_AT_ONCE: u32 = 100;
const MAX_ARGUMENT_BYTES: usize = 64 << 10;
const LOG_BYTES: usize = 64 << 10;

/// Lease shards of a `pull` job
#[utoipa::path(
    post, path = "/api/v1/jobs/{name}/leases",
    request_body = LeaseRequest,
    responses((status = 200, body = LeaseList)),
)]
pub async fn take(State(services): Shared, Name(job): Name, caller: Caller, body: Body) -> Reply<Response> {
    let LeaseRequest { consumer, duration, wait, max, tenant, run_id } = body.read()?;
    let run = run_id.map(|id| parse_id(&id)).transpose()?;
    let request = ConsumerRequest { tenant, run, ..read_request(consumer, duration, &caller)? };
    let (wait_ms, max) = (wait.map_or(0, |wait| wait.0), max.unwrap_or(1));
    require((1..=MAX_AT_ONCE).contains(&max), "max", "must be from 1 to 100")?;
    let awaited = Awaited::ConsumerLease {
        job: job.clone(),
        tenant: request.tenant.clone(),
        run: request.run,
        groups: request.groups.clone(),
    };
    let lease = move |core: &mut Core| -> Reply<Vec<ConsumerLease>> {
        caller.confirm(core)?;
        core.check_leasable(&job)?;
        Ok(std::iter::from_fn(|| core.lease(&job, &request)).take(max as usize).collect())
    };
    let unless_empty =
        move |core: &mut Core| Some(lease(core)).filter(|leases| !leases.as_ref().is_ok_and(Vec::is_empty));
    let wait_limit = std::time::Duration::from_millis(wait_ms.min(MAX_WAIT_MS));
    let leases = services.driver.change_when(awaited, wait_limit, unless_empty).await?.transpose()?;
    let mut pieces = vec![Bytes::from(r#"{"items":["#)];
    for (index, lease) in leases.into_iter().flatten().enumerate() {
        pieces.extend((index > 0).then(|| Bytes::from(",")));
        pieces.extend(show(&services, lease).await);
    }
    pieces.push(r#"],"next":null}"#.into());
    Ok(json_of_pieces(pieces))
}

/// Begin a run that takes place elsewhere
///
/// Makes the job if there is none, as one that runs once at a time.
#[utoipa::path(
    post, path = "/api/v1/jobs/{name}/records",
    request_body = RecordRequest,
    responses((status = 200, body = Lease)),
)]
pub async fn record(State(services): Shared, Name(job): Name, caller: Caller, body: Body) -> Reply<Response> {
    let RecordRequest {
        consumer,
        duration,
        parameter,
        arguments,
        tenant,
        correlation_id,
        external_id,
        parent_id,
        labels,
    } = body.read()?;
    let request = read_request(consumer, duration, &caller)?;
    let tags = RunTags { tenant, correlation_id, external_id, parent_id, labels: labels.unwrap_or_default() };
    let submission = Submission { parameter, tags, by: Some(caller.name.clone()), ..Submission::default() };
    let arguments = fit_arguments(arguments.unwrap_or_default());
    submission.validate()?;
    let schedule = Some(ScheduleSpec { time_zone: services.time_zone.clone(), ..Default::default() });
    let actor = caller.clone();
    let record = services.act(&caller, move |core| -> Reply<ConsumerLease> {
        if core.job(&job).is_err() {
            let mut spec =
                JobSpec { pull: true, max_concurrent_runs: Some(1), schedule, ..JobSpec::named(&job) };
            actor.adopt(&mut spec, None)?;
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
    request_body = ExtensionRequest,
    responses((status = 200, body = Extension)),
)]
pub async fn extend(
    State(services): Shared,
    Name(id): Name,
    caller: Caller,
    body: Body,
) -> Reply<Json<Extension>> {
    let id = parse_lease(&id)?;
    let ExtensionRequest { duration, progress } = body.read()?;
    let (duration_ms, progress) = (check_duration(duration)?, progress.map(Progress::into_record));
    let expires_at =
        services.act(&caller, move |core| core.extend_consumer_lease(id, duration_ms, progress)).await??;
    Ok(Json(Extension { expires_at: expires_at.map(Time), stop: expires_at.is_none() }))
}

/// Give a lease's result
///
/// Answers with the run. With `brief`, its shards are left out.
#[utoipa::path(
    post, path = "/api/v1/leases/{id}/finish",
    params(BriefQuery),
    request_body = LeaseResult,
    responses((status = 200, body = Run)),
)]
pub async fn finish(
    State(services): Shared,
    Name(id): Name,
    caller: Caller,
    Query(mut query): Query,
    body: Body,
) -> Reply<Response> {
    let (id, result) =
        (parse_lease(&id)?, read_result(RawFields::parse("the request body", body.required()?)?)?);
    let finish = move |core: &mut Core| core.finish_consumer_lease(id, result);
    if query.take::<BriefQuery>()?.brief.unwrap_or(false) {
        let run = services
            .act_and_read(&caller, finish, |core, run| run.map(|run| core.run_summary(run)))
            .await??;
        return Ok(Json(run.as_ref().map(Run::summary)).into_response());
    }
    let run = services.act_and_read(&caller, finish, |core, run| run.map(|run| core.run(run))).await??;
    Ok(run.map_or_else(|| Json(None::<Run>).into_response(), |run| WholeRun(run).into_response()))
}

fn read_request(
    consumer: Option<String>,
    duration: Option<Duration>,
    caller: &Caller,
) -> Result<ConsumerRequest, Invalid> {
    let named = trimmed(consumer);
    if let Some(name) = &named {
        check_name("consumer", name)?;
    }
    let duration_ms = check_duration(duration)?.unwrap_or(DEFAULT_DURATION_MS);
    Ok(ConsumerRequest {
        consumer: named.unwrap_or_else(|| caller.name.clone()),
        duration_ms,
        tenant: None,
        run: None,
        groups: caller.groups.clone(),
    })
}

fn check_duration(duration: Option<Duration>) -> Result<Option<u64>, Invalid> {
    let duration_ms = duration.map(|Duration(millis)| millis);
    let is_sound = duration_ms.is_none_or(|duration| (100..=24 * 3_600_000).contains(&duration));
    require(is_sound, "duration", "must be from 100ms to 24h").map(|()| duration_ms)
}

pub fn read_result(mut raw: RawFields) -> Result<ConsumerResult, Invalid> {
    // The fields that a result file has too are read as one, which keeps a state digit for digit.
    let outcome = raw.take_outcome()?;
    let rest =
        serde_json::to_value(raw.0).map_err(|error| Invalid::new("the request body", error.to_string()))?;
    let LeaseResult { status, exit_code, log, retry, retry_at, retry_delay, .. } =
        Input::of(rest, Dialect::V1)?.read()?;
    let exit_code = exit_code.map(|code| code.clamp(i32::MIN.into(), i32::MAX.into()) as i32);
    let retry = match (retry_at, retry_delay, retry) {
        (None, None, None | Some(true)) => RetryOverride::ByPolicy,
        (None, None, Some(false)) => RetryOverride::Never,
        (Some(Time(time)), None, None | Some(true)) => RetryOverride::At(time),
        (None, Some(Duration(delay)), None | Some(true)) => RetryOverride::After(delay),
        _ => return Err(Invalid::new("retryAt", "give only one of retryAt, retryDelay and retry")),
    };
    let implied =
        if retry == RetryOverride::ByPolicy { exit_code.map(|code| code == 0) } else { Some(false) };
    let succeeded = status.map(|Choice(status)| status == Status::Succeeded).or(implied);
    let log = log.map(|log| {
        let offset = log.len().saturating_sub(LOG_BYTES);
        LogTail { data: log.as_bytes()[offset..].to_vec(), offset: offset as u64 }
    });

    let succeeded = succeeded.ok_or_else(|| Invalid::new("status", "is required: succeeded or failed"))?;
    require(
        !succeeded || retry == RetryOverride::ByPolicy,
        "status",
        "only a failure is retried; to run again, give sleep",
    )?;
    require(
        succeeded || !outcome.waits(),
        "status",
        "only a success can sleep or spawn; to try again, give retryDelay",
    )?;
    Ok(ConsumerResult { succeeded, exit_code, outcome, log, retry })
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
async fn show(services: &Services, lease: ConsumerLease) -> [Bytes; 3] {
    let mut opening = to_json(&show_without_inputs(&lease));
    opening.pop();
    opening.push_str(r#","inputs":"#);
    let inputs = match lease.inputs {
        Some(inputs) => services.payloads.of_inputs(inputs).await,
        None => "[]".into(),
    };
    [opening.into(), inputs, "}".into()]
}

fn show_without_inputs(lease: &ConsumerLease) -> Lease {
    Lease {
        id: lease.id.to_string(),
        expires_at: Time(lease.expires_at),
        fencing_token: lease.id.0,
        run: Run::summary(&lease.run),
        shard: lease.item,
        attempt: lease.attempt,
        parameter: lease.parameter.clone(),
        shard_parameter: lease.shard_parameter.clone(),
        state: stored_json(lease.state.as_deref()),
        state_version: lease.state_version,
        revision: lease.revision,
        inputs: None,
    }
}
