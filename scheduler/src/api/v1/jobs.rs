//! `/api/v1/jobs`.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use belfry_common::proto::JobSpec;
use serde_json::{Value, json};

use super::{definition_fields, paging};
use crate::api::access::Caller;
use crate::api::extract::{Body, Name, Query};
use crate::api::json::job_input::read_v1_job;
use crate::api::json::job_output::v1_job;
use crate::api::{ApiError, Reply, Services, Shared};
use crate::core::{Core, JobView};
use crate::run_json::reason;

pub async fn list(State(services): Shared, caller: Caller, Query(mut query): Query) -> Reply {
    let group = query.text("group")?;
    let wanted = move |job: &JobSpec| {
        caller.sees(&job.group) && group.as_ref().is_none_or(|group| *group == job.group)
    };
    paging::by_name(
        &services,
        query,
        |core, after, limit| core.jobs_where(after, limit, wanted),
        v1_job,
        "jobName",
    )
    .await
}

pub async fn get(State(services): Shared, Name(name): Name) -> Reply<Response> {
    Ok(show(&services.driver.read(move |core| core.job(&name)).await??))
}

pub async fn put(
    State(services): Shared,
    Name(name): Name,
    caller: Caller,
    headers: HeaderMap,
    body: Body,
) -> Reply<Response> {
    let mut fields = definition_fields(&body, "jobName", &name)?;
    let zone = services.time_zone.clone();
    change(&services, name, move |core, name| {
        let stored = core.job(name).ok();
        check_if_match(&headers, stored.as_ref())?;
        let disabled = fields.flag("disabled")?;
        let mut job =
            read_v1_job(&mut fields, name, &zone, stored.as_ref().map(|job| job.definition.spec()))?;
        caller.adopt(core, &mut job)?;
        Ok(core.put_job(job, disabled)?)
    })
    .await
}

pub async fn delete(State(services): Shared, Name(name): Name, headers: HeaderMap) -> Reply<StatusCode> {
    let delete = services.driver.change(move |core| -> Reply<StatusCode> {
        check_if_match(&headers, Some(&core.job(&name)?))?;
        core.delete_job(&name)?;
        Ok(StatusCode::NO_CONTENT)
    });
    delete.await?
}

pub async fn enable(State(services): Shared, Name(name): Name) -> Reply<Response> {
    change(&services, name, |core, name| Ok(core.set_job_disabled(name, false)?)).await
}

pub async fn disable(State(services): Shared, Name(name): Name) -> Reply<Response> {
    change(&services, name, |core, name| Ok(core.set_job_disabled(name, true)?)).await
}

pub async fn reset(State(services): Shared, Name(name): Name) -> Reply<Response> {
    let skipped = services.ledger.skips_reaching_the_future(&name).await?;
    change(&services, name, |core, name| Ok(core.reset_schedule(name, skipped)?)).await
}

pub async fn explain(State(services): Shared, Name(name): Name) -> Reply {
    let reasons = services.driver.read(move |core| core.explain(&name)).await??;
    Ok(Json(json!({ "reasons": reasons.iter().map(reason).collect::<Value>() })))
}

/// Answers with the job as the change left it.
async fn change(
    services: &Services,
    name: String,
    change: impl FnOnce(&mut Core, &str) -> Reply<()> + Send + 'static,
) -> Reply<Response> {
    let job = services.driver.change(move |core| change(core, &name).and_then(|()| Ok(core.job(&name)?)));
    Ok(show(&job.await??))
}

fn show(job: &JobView) -> Response {
    ([(header::ETAG, format!("\"{}\"", job.revision))], Json(v1_job(job))).into_response()
}

fn check_if_match(headers: &HeaderMap, stored: Option<&JobView>) -> Reply<()> {
    let Some(wanted) = headers.get(header::IF_MATCH) else { return Ok(()) };
    let mut tags = wanted.to_str().unwrap_or_default().split(',').map(|tag| tag.trim().trim_matches('"'));
    let detail = match stored.map(|job| job.revision.to_string()) {
        Some(revision) if tags.any(|tag| tag == revision || tag == "*") => return Ok(()),
        Some(revision) => format!("If-Match: the job is now at revision {revision}; read it again"),
        None => "If-Match: the job does not exist, so it has no revision".to_owned(),
    };
    Err(ApiError::new(StatusCode::PRECONDITION_FAILED, detail))
}
