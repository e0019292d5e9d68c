//! Making and cancelling the runs of a range of times.

use axum::Json;
use axum::extract::State;
use belfry_api::difference::Changes;
use belfry_api::job::parameter_values;
use belfry_api::run::Run;
use belfry_api::submission::{Backfill, Backfilled, Cancellation, Cancelled};
use belfry_api::values::Time;
use belfry_common::invalid::{Invalid, require};
use belfry_common::proto::RunRecord;
use belfry_common::schedule::{Edge, parse_time_or_date};
use belfry_common::time::{UnixMillis, format_time};

use crate::api::audit::Subject;
use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::extract::{Body, Name, aside_if};
use crate::api::services::Shared;
use crate::core::{self, Core, RunFilter, RunPosition};

const SHOWN_AT_ONCE: usize = 100;
/// The scheduler decides nothing else meanwhile.
const CANCELLED_AT_ONCE: usize = 2000;

/// Run a schedule's past times
///
/// For a step of a workflow, all the jobs that lead to it get the times that their schedules share.
#[utoipa::path(
    post, path = "/api/v1/jobs/{name}/backfill",
    request_body = Backfill,
    responses((status = 200, body = Backfilled)),
)]
pub async fn backfill(
    State(services): Shared,
    Name(job): Name,
    caller: Caller,
    body: Body,
) -> Reply<Json<Backfilled>> {
    let Backfill { from, to, dry_run, parallel, parameters, idempotency_key } = body.read()?;
    require(parallel.is_none_or(|count| (1..=1000).contains(&count)), "parallel", "must be from 1 to 1,000")?;
    let actor = caller.clone();
    let backfill = services.act(&caller, move |core| -> Reply<_> {
        let roots = core.roots_of(&job)?;
        roots.iter().try_for_each(|root| actor.check(&root.spec().group))?;
        let asked = core::Backfill {
            from: read_edge(core, &job, "from", &from, Edge::Start)?,
            to: read_edge(core, &job, "to", &to, Edge::End)?,
            parallel: parallel.unwrap_or(0),
            parameters: parameter_values(parameters),
            idempotency_key,
            by: Some(actor.name.clone()),
        };
        let jobs = Vec::from_iter(roots.iter().map(|root| root.spec().name.clone()));
        if dry_run == Some(true) {
            return Ok((jobs, core.backfill_times(&job, &asked)?, Vec::new()));
        }
        let runs = core.backfill(&job, &asked)?;
        let range = Backfill {
            from: format_time(asked.from),
            to: format_time(asked.to),
            parallel,
            ..Backfill::default()
        };
        let group = core.job(&job)?.definition.spec().group.clone();
        actor.record(core, "backfill", Subject::Job(job), group, Changes::setting(&range));
        let runs = Vec::from_iter(runs.into_iter().filter_map(|id| core.run_summary(id)));
        let times = std::collections::BTreeSet::from_iter(runs.iter().map(|run| run.scheduled_at));
        Ok((jobs, Vec::from_iter(times), runs))
    });
    let (jobs, times, runs) = backfill.await??;
    let items = aside_if(runs.len() > SHOWN_AT_ONCE, || runs.iter().map(Run::summary).collect());
    Ok(Json(Backfilled { items, next: None, jobs, times: times.into_iter().map(Time).collect() }))
}

/// Cancel a job's unfinished runs
#[utoipa::path(
    post, path = "/api/v1/jobs/{name}/cancel",
    request_body = Cancellation,
    responses((status = 200, body = Cancelled)),
)]
pub async fn cancel(
    State(services): Shared,
    Name(job): Name,
    caller: Caller,
    body: Body,
) -> Reply<Json<Cancelled>> {
    let choice: Cancellation = body.read()?;
    let actor = caller.clone();
    let cancel = services.act(&caller, move |core| -> Reply<_> {
        let own = core.job(&job)?.definition;
        let read = |field, text: &Option<String>, edge| {
            text.as_ref().map(|text| read_edge(core, &job, field, text, edge)).transpose()
        };
        let earliest = read("from", &choice.from, Edge::Start)?.unwrap_or(UnixMillis::MIN);
        let before = read("to", &choice.to, Edge::End)?
            .map_or(RunPosition::LAST, |last| RunPosition::first_at(last + 1));
        let jobs = if choice.workflow == Some(true) {
            core.workflow_of(&job, usize::MAX)?
        } else {
            vec![own.clone()]
        };
        let is_wanted =
            |run: &RunRecord| actor.sees(&run.group) && (run.is_backfill() || choice.backfill != Some(true));
        let mut runs = Vec::new();
        for spec in jobs.iter().map(|job| job.spec()).filter(|spec| actor.sees(&spec.group)) {
            let filter = RunFilter { earliest, before, ..RunFilter::of_job(&spec.name) };
            runs.extend(core.runs_to_cancel(&filter, CANCELLED_AT_ONCE + 1 - runs.len(), is_wanted));
        }
        let more = runs.len() > CANCELLED_AT_ONCE;
        let count = runs.into_iter().take(CANCELLED_AT_ONCE).filter(|id| core.cancel(*id)).count();
        actor.record(core, "cancel", Subject::Job(job), own.spec().group.clone(), Changes::setting(&choice));
        Ok(Json(Cancelled { count, more }))
    });
    cancel.await?
}

/// A date is read in the zone of the schedule that the job's workflow begins with.
fn read_edge(core: &Core, job: &str, field: &str, text: &str, edge: Edge) -> Reply<UnixMillis> {
    Ok(parse_time_or_date(text, &core.zone_of(job)?, edge).map_err(|problem| Invalid::new(field, problem))?)
}
