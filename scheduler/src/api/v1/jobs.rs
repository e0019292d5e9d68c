//! `/api/v1/jobs`.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use belfry_api::job::{
    Explanation, Job, JobFilter, JobList, JobOrder, JobStatus, LastRun, Replicas, StatusQuery, Upstream,
    Workflow, WorkflowJob,
};
use belfry_api::run::Reason;
use belfry_api::values::{Choice, Time};
use belfry_common::id::RunId;
use belfry_common::proto::{JobSpec, Named};

use crate::api::audit::{PUT, Subject};
use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply};
use crate::api::extract::{Body, Name, Query};
use crate::api::services::{Services, Shared};
use crate::api::v1::paging::{Paging, bad_cursor, page};
use crate::core::{Core, JobView};

const MAX_WORKFLOW_SHOWN: usize = 100;

/// List jobs
#[utoipa::path(
    get, path = "/api/v1/jobs",
    params(JobFilter, StatusQuery),
    responses((status = 200, body = JobList)),
)]
pub async fn list(State(services): Shared, caller: Caller, Query(mut query): Query) -> Reply<Json<JobList>> {
    let JobFilter { search, group, app, state, sort } = query.take()?;
    let words: Vec<_> = search.unwrap_or_default().split_whitespace().map(str::to_lowercase).collect();
    let wanted = move |job: &JobSpec| {
        let holds = |word: &String| {
            [&job.name, job.description(), &job.group, job.app()]
                .iter()
                .any(|text| text.to_lowercase().contains(word))
        };
        caller.sees(&job.group)
            && group.as_ref().is_none_or(|group| *group == job.group)
            && (app.is_none() || app == job.app)
            && words.iter().all(holds)
    };
    let show = if query.take::<StatusQuery>()?.status.unwrap_or(false) { job_with_status } else { job_reply };
    let Paging { limit, after } = Paging::read(query)?;
    let by_state = sort == Some(Choice(JobOrder::State));
    // No name has a slash. A list by name has the name alone.
    let after = after.unwrap_or_default();
    let (rank, name) = after.split_once('/').unwrap_or(("0", &after));
    let (rank, name) = (rank.parse().map_err(|_| bad_cursor())?, name.to_owned());
    let state = state.map(|Choice(state)| state);
    let found = services
        .driver
        .read(move |core| core.jobs_ranked((rank, &name), limit + 1, by_state, state, wanted))
        .await?;
    let next = found.get(limit).map(|_| match &found[limit - 1] {
        (0, last) => last.definition.spec().name.clone(),
        (rank, last) => format!("{rank}/{}", last.definition.spec().name),
    });
    Ok(page(found.iter().take(limit).map(|(_, job)| show(job)).collect(), next.as_deref()))
}

/// Read a job
#[utoipa::path(
    get, path = "/api/v1/jobs/{name}",
    params(StatusQuery),
    responses((status = 200, body = Job)),
)]
pub async fn get(
    State(services): Shared,
    Name(name): Name,
    caller: Caller,
    Query(mut query): Query,
) -> Reply<Response> {
    let job = services.read_as(&caller, move |core| core.job(&name)).await??;
    Ok(if query.take::<StatusQuery>()?.status.unwrap_or(false) {
        Json(job_with_status(&job)).into_response()
    } else {
        show(&job, Vec::new())
    })
}

/// Create or replace a job
#[utoipa::path(
    put, path = "/api/v1/jobs/{name}",
    params(
        ("If-Match" = Option<String>, Header, description = "The job's `revision`. The answer is 412 if it has another, or another `uid` than the body."),
        ("If-None-Match" = Option<String>, Header, description = "With `*`, the answer is 412 if the job exists."),
    ),
    request_body = Job,
    responses((status = 200, body = Job)),
)]
pub async fn put(
    State(services): Shared,
    Name(name): Name,
    caller: Caller,
    headers: HeaderMap,
    body: Body,
) -> Reply<Response> {
    let job: Job = body.definition("jobName", &name)?;
    let zone = services.time_zone.clone();
    let repeated_fields = body.repeated_fields();
    change(&services, caller.clone(), PUT, name, move |core, name| {
        let stored = core.job(name).ok();
        check_conditions(&headers, stored.as_ref())?;
        // A job that is made again counts its revisions from the start.
        let is_another =
            stored.as_ref().zip(job.uid.as_ref()).is_some_and(|(stored, uid)| stored.uid.to_string() != *uid);
        if is_another && headers.contains_key(header::IF_MATCH) {
            let detail =
                "If-Match: the job with this uid was deleted, and another has its name; read it again";
            return Err(ApiError::new(StatusCode::PRECONDITION_FAILED, detail));
        }
        let disabled = job.disabled;
        let mut job = job.into_spec(name, &zone, stored.as_ref().map(|job| job.definition.spec()))?;
        caller.adopt(&mut job, stored.as_ref().map(|job| job.definition.spec()))?;
        caller.check_definition(core, &job)?;
        core.put_job(job, disabled)?;
        Ok(repeated_fields)
    })
    .await
}

/// Delete a job, and cancel its unfinished runs
#[utoipa::path(
    delete, path = "/api/v1/jobs/{name}",
    params(
        ("If-Match" = Option<String>, Header, description = "The job's `revision`. The answer is 412 if it has another."),
    ),
    responses((status = 204)),
)]
pub async fn delete(
    State(services): Shared,
    Name(name): Name,
    caller: Caller,
    headers: HeaderMap,
) -> Reply<StatusCode> {
    let delete =
        services.change(caller, "delete", Subject::Job(name.clone()), move |core| -> Reply<StatusCode> {
            check_conditions(&headers, Some(&core.job(&name)?))?;
            core.delete_job(&name)?;
            Ok(StatusCode::NO_CONTENT)
        });
    delete.await
}

/// Enable a job
#[utoipa::path(post, path = "/api/v1/jobs/{name}/enable", responses((status = 200, body = Job)))]
pub async fn enable(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Response> {
    change(&services, caller, "enable", name, |core, name| {
        Ok(core.set_job_disabled(name, false).map(|()| Vec::new())?)
    })
    .await
}

/// Disable a job, and let its running attempts finish
#[utoipa::path(post, path = "/api/v1/jobs/{name}/disable", responses((status = 200, body = Job)))]
pub async fn disable(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Response> {
    change(&services, caller, "disable", name, |core, name| {
        Ok(core.set_job_disabled(name, true).map(|()| Vec::new())?)
    })
    .await
}

/// Bring a schedule that is ahead of the clock back to now
#[utoipa::path(post, path = "/api/v1/jobs/{name}/reset", responses((status = 200, body = Job)))]
pub async fn reset(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Response> {
    let skipped = services.run_reader.skips_reaching_the_future(&name).await?;
    change(&services, caller, "reset", name, |core, name| {
        Ok(core.reset_schedule(name, skipped).map(|()| Vec::new())?)
    })
    .await
}

/// Why a job is not running now
#[utoipa::path(
    get, path = "/api/v1/jobs/{name}/explain",
    responses((status = 200, body = Explanation)),
)]
pub async fn explain(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Json<Explanation>> {
    let naming = caller.naming();
    let read = move |core: &Core| {
        core.explain(&name, naming)
            .map(|reasons| (reasons, core.next_waiting_run(&name), core.describe_danger(&name)))
    };
    let (reasons, waiting, danger) = services.read_as(&caller, read).await??;
    let mut reasons = Vec::from_iter(reasons.iter().map(Reason::of));
    if let Some(run) = waiting
        && let [Some(start), _] = services.forecasts.expect(run).await
    {
        reasons.push(super::forecast::start_reason(run, start));
    }
    reasons.extend(danger.map(|message| Reason { code: "finishBy".to_owned(), message }));
    Ok(Json(Explanation { reasons }))
}

/// The jobs that are tied to this one through `after`
#[utoipa::path(get, path = "/api/v1/jobs/{name}/workflow", responses((status = 200, body = Workflow)))]
pub async fn workflow(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Json<Workflow>> {
    let jobs = services.driver.read(move |core| core.workflow_of(&name, MAX_WORKFLOW_SHOWN + 1)).await??;
    let show = |job: &JobSpec| WorkflowJob {
        job_name: job.name.clone(),
        after: job.after.iter().map(Upstream::of).collect(),
    };
    let visible =
        jobs.iter().take(MAX_WORKFLOW_SHOWN).map(|job| job.spec()).filter(|job| caller.sees(&job.group));
    Ok(Json(Workflow { jobs: visible.map(show).collect(), partial: jobs.len() > MAX_WORKFLOW_SHOWN }))
}

/// Answers with the job as the change left it. `change` gives its doubts about the request.
async fn change(
    services: &Services,
    caller: Caller,
    action: &'static str,
    name: String,
    change: impl FnOnce(&mut Core, &str) -> Reply<Vec<String>> + Send + 'static,
) -> Reply<Response> {
    let subject = Subject::Job(name.clone());
    let reader = caller.clone();
    let changed = services.change(caller, action, subject, move |core| -> Reply<_> {
        let mut doubts = change(core, &name)?;
        let job = core.job(&name)?;
        let spec = job.definition.spec();
        let obstacle = (action == PUT).then(|| core.warning_for(spec, None)).flatten();
        if action == PUT && !spec.group.is_empty() && core.group(&spec.group).is_err() {
            doubts.extend(core.group_names(None, |group| reader.sees(group)).doubt(&spec.group));
        }
        if action == PUT {
            doubts.extend(job.definition.doubts());
            doubts.extend(core.doubt_workflow(&job.definition, None));
            doubts.extend(core.doubt_spread(spec));
        }
        let warnings =
            obstacle.iter().map(Reason::of).chain(doubts.into_iter().map(Reason::likely_mistake)).collect();
        Ok((job, warnings))
    });
    let (job, warnings) = changed.await?;
    Ok(show(&job, warnings))
}

fn show(job: &JobView, warnings: Vec<Reason>) -> Response {
    let reply = Job { warnings: (!warnings.is_empty()).then_some(warnings), ..job_reply(job) };
    ([(header::ETAG, format!("\"{}\"", job.revision))], Json(reply)).into_response()
}

fn job_reply(view: &JobView) -> Job {
    Job {
        uid: Some(view.uid.to_string()),
        revision: Some(view.revision),
        next_fire_at: Some(view.next_fire_at.map(Time)),
        ..Job::of(view.definition.spec(), view.disabled)
    }
}

fn job_with_status(view: &JobView) -> Job {
    let last_run = view.last_run.map(|run| LastRun {
        id: RunId(run.id).to_string(),
        state: run.state().name().to_owned(),
        ended_at: Time(run.ended_at),
    });
    let status = JobStatus {
        state: view.state.name().to_owned(),
        problem: view.problem.clone(),
        replicas: view.replicas.map(|own| Replicas {
            wanted: own.wanted,
            running: own.running,
            healthy: own.healthy,
        }),
        rollout: view.rollout.map(|state| state.name().to_owned()),
        running: view.runs_running,
        waiting: view.runs_waiting,
        dead_letters: view.dead_letters,
        crashing: view.is_crashing,
        app_disabled: view.held && !view.disabled,
        last_run,
        last_success_at: view.succeeded_at.map(Time),
    };
    Job { status: Some(status), ..job_reply(view) }
}

fn check_conditions(headers: &HeaderMap, stored: Option<&JobView>) -> Reply<()> {
    if stored.is_some() && headers.get(header::IF_NONE_MATCH).is_some_and(|tag| tag == "*") {
        return Err(ApiError::new(
            StatusCode::PRECONDITION_FAILED,
            "jobName: there is a job of this name already",
        ));
    }
    let Some(wanted) = headers.get(header::IF_MATCH) else { return Ok(()) };
    let mut tags = wanted.to_str().unwrap_or_default().split(',').map(|tag| tag.trim().trim_matches('"'));
    let detail = match stored.map(|job| job.revision.to_string()) {
        Some(revision) if tags.any(|tag| tag == revision || tag == "*") => return Ok(()),
        Some(revision) => format!("If-Match: the job is now at revision {revision}; read it again"),
        None => "If-Match: the job does not exist, so it has no revision".to_owned(),
    };
    Err(ApiError::new(StatusCode::PRECONDITION_FAILED, detail))
}
