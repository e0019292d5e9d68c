//! `/api/job`.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use belfry_api::input::Input;
use belfry_api::job::{read_elasticjob_job, show_elasticjob_job};
use belfry_common::name::check_name;
use serde_json::Value;

use crate::api::audit::{PUT, Subject};
use crate::api::caller::{Caller, Target};
use crate::api::compat::replies::{found_or_empty, write, write_checked, written};
use crate::api::error::{ApiError, Reply};
use crate::api::extract::{Body, Name};
use crate::api::services::Shared;
use crate::core::{Core, Refusal, Submission};

pub async fn register(State(services): Shared, caller: Caller, body: Body) -> Reply<Json<Value>> {
    let (name, fields) = named_fields(&body)?;
    let mut job = read_elasticjob_job(fields, &name, &services.time_zone, None)?;
    caller.adopt(&mut job, None)?;
    write_checked(&services, caller, PUT, Subject::Job(name.clone()), move |core, caller| {
        caller.check_definition(core, &job)?;
        Ok(match core.job(&name) {
            Ok(stored) if stored.disabled => {
                Err(Refusal::Conflict(format!("Job '{name}' has been disable.")))
            }
            Ok(_) if core.app(job.app()).is_ok() => {
                Err(Refusal::Conflict(format!("Job '{name}' already existed.")))
            }
            // Also for a name that is taken, since ElasticJob complains of the missing app first.
            _ => core.put_job(job, None),
        }?)
    })
    .await
}

pub async fn update(State(services): Shared, caller: Caller, body: Body) -> Reply<Json<Value>> {
    let (name, fields) = named_fields(&body)?;
    let zone = services.time_zone.clone();
    let caller = caller.aimed_at(Target::Job(name.clone()));
    let update =
        services.change(caller.clone(), PUT, Subject::Job(name.clone()), move |core| -> Reply<Json<Value>> {
            let unknown =
                |_| ApiError::not_found(format!("Cannot found job '{name}', please register first."));
            let stored = core.job(&name).map_err(unknown)?;
            let job = read_elasticjob_job(fields, &name, &zone, Some(stored.definition.spec()))?;
            caller.check_definition(core, &job)?;
            core.put_job(job, None)?;
            Ok(Json(true.into()))
        });
    update.await
}

pub async fn trigger(State(services): Shared, caller: Caller, body: Body) -> Reply<Json<Value>> {
    let name = job_name(&body)?;
    let caller = caller.aimed_at(Target::Job(name.clone()));
    let by = Some(caller.name.clone());
    let submit = move |core: &mut Core| match core.job(&name)?.definition.spec().daemon {
        true => Err(Refusal::Conflict(format!("Daemon job '{name}' cannot support trigger."))),
        false => core.submit(&name, Submission { by, ..Submission::default() }).map(drop),
    };
    written(services.act(&caller, submit).await?)
}

pub async fn deregister(State(services): Shared, caller: Caller, Name(name): Name) -> Reply<Json<Value>> {
    let caller = caller.aimed_at(Target::Job(name.clone()));
    write(&services, caller, "delete", Subject::Job(name.clone()), move |core| core.delete_job(&name)).await
}

pub async fn deregister_named_in_body(services: Shared, caller: Caller, body: Body) -> Reply<Json<Value>> {
    deregister(services, caller, Name(job_name(&body)?)).await
}

/// True for an unknown job too.
pub async fn is_disabled(State(services): Shared, Name(name): Name) -> Reply<Json<Value>> {
    Ok(Json(services.driver.read(move |core| core.job(&name).ok().is_none_or(|job| job.held)).await?.into()))
}

pub async fn disable(State(services): Shared, caller: Caller, Name(name): Name) -> Reply<Json<Value>> {
    write(&services, caller, "disable", Subject::Job(name.clone()), move |core| {
        core.set_job_disabled(&name, true)
    })
    .await
}

pub async fn enable(State(services): Shared, caller: Caller, Name(name): Name) -> Reply<Json<Value>> {
    write(&services, caller, "enable", Subject::Job(name.clone()), move |core| {
        core.set_job_disabled(&name, false)
    })
    .await
}

pub async fn list(State(services): Shared, caller: Caller) -> Reply<Json<Value>> {
    let jobs = services.driver.read(|core| core.jobs_after("", usize::MAX)).await?;
    Ok(Json(
        jobs.iter()
            .rev()
            .filter(|job| caller.sees(&job.definition.spec().group))
            .map(|job| show_elasticjob_job(job.definition.spec()))
            .collect(),
    ))
}

pub async fn get(State(services): Shared, caller: Caller, Name(name): Name) -> Reply<Response> {
    let job = services.read_as(&caller, move |core| core.job(&name).ok()).await?;
    Ok(found_or_empty(job.map(|job| show_elasticjob_job(job.definition.spec()))))
}

fn named_fields(body: &Body) -> Reply<(String, Input)> {
    let mut fields = body.lenient_input()?;
    let name: String = fields.field("jobName")?.unwrap_or_default();
    check_name("jobName", &name)?;
    Ok((name, fields))
}

/// A body that is only a job's name, bare or quoted.
fn job_name(body: &Body) -> Reply<String> {
    let text = body.required()?;
    match body.lenient_json() {
        Ok(Value::String(name)) if text.starts_with(['"', '\'']) => Ok(name),
        Ok(Value::Object(_)) => {
            Err(ApiError::bad_request("jobName: send only the job's name as the body, not an object"))
        }
        _ => Ok(text.to_owned()),
    }
}
