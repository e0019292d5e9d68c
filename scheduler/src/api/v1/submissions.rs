//! Asking for runs, and changing one that waits.

use axum::extract::State;
use axum::response::{IntoResponse, Response};

use belfry_api::input::{Dialect, Input};
use belfry_api::run::{Run, RunReference};
use belfry_api::submission;
use belfry_api::submission::{RunChange, RunOrRuns, Submissions};
use belfry_api::values::{Duration, Time};
use belfry_common::id::RunId;
use belfry_common::invalid::{Invalid, require};
use belfry_common::proto::{RunRecord, RunTags};

use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply, overloaded};
use crate::api::extract::{Body, MAX_BODY_BYTES, Name, aside_if, too_large};
use crate::api::lookup::{find, parse_id};
use crate::api::services::{Services, Shared};
use crate::api::streamed::{WholeRun, json_in_chunks, json_response};

use crate::api::v1::runs::subject;
use crate::core::run_json::{run_in_pieces, to_json};
use crate::core::{Core, Due, RunWithShards, Submission};

const MAX_BATCH: usize = 10_000;

/// An item takes far more memory than its few bytes in the body.
static ITEMS_UNDER_WAY: Semaphore = Semaphore::const_new(3 * MAX_BATCH);

/// Ask for one run, or for many: all or none
#[utoipa::path(
    post, path = "/api/v1/jobs/{name}/runs",
    request_body = Submissions,
    responses((status = 200, body = RunOrRuns)),
)]
pub async fn submit(State(services): Shared, Name(job): Name, caller: Caller, body: Body) -> Reply<Response> {
    let read_submission =
        |item| Ok::<_, Invalid>(Submission { by: Some(caller.name.clone()), ..read_submission(item)? });
    if body.0.len() > MAX_BODY_BYTES && !body.0.starts_with('[') {
        return Err(too_large(MAX_BODY_BYTES));
    }
    body.check_value_count()?;
    // Counted without being built, so that refusing a batch takes no memory.
    let items = aside_if(body.is_large(), || serde_json::from_str::<Vec<IgnoredAny>>(&body.0))
        .map_or(0, |items| items.len());
    require(items <= MAX_BATCH, "the batch", "is over the limit of 10,000 items")?;
    let _held = ITEMS_UNDER_WAY
        .try_acquire_many(items as u32)
        .map_err(|_| overloaded("too many batches are under way"))?;
    match if body.0.is_empty() { Value::Object(Default::default()) } else { body.json()? } {
        Value::Array(items) => {
            let read = |(index, item): (usize, Value)| {
                if !item.is_object() {
                    return Err(Invalid::new(format!("[{index}]"), "must be an object"));
                }
                read_submission(item).map_err(|error| error.within(&format!("[{index}]")))
            };
            let batch = aside_if(body.is_large(), || {
                items.into_iter().enumerate().map(read).collect::<Result<_, _>>()
            })?;
            Ok(show_batch(job.clone(), accept(&services, &caller, job, batch).await?))
        }
        one => match accept(&services, &caller, job.clone(), vec![read_submission(one)?]).await?.remove(0) {
            Shown::Whole(records) => Ok(WholeRun(records).into_response()),
            Shown::OutsideGroups(_) => Err(ApiError::conflict(
                "idempotencyKey: it was used while the job was in another group; use a new key",
            )),
            other => Ok(json_response(other.into_pieces(&job).collect::<String>().into())),
        },
    }
}

/// Change a run that has not started
#[utoipa::path(
    patch, path = "/api/v1/runs/{id}",
    request_body = RunChange,
    responses((status = 200, body = Run)),
)]
pub async fn edit(State(services): Shared, Name(id): Name, caller: Caller, body: Body) -> Reply<WholeRun> {
    let (id, change) = (parse_id(&id)?, body.read()?);
    let edit = move |core: &mut Core| core.edit_run(id, |run| apply_change(change, run));
    let edited = services
        .act(&caller.clone(), move |core| caller.does(core, "update", subject(core, id), edit))
        .await?;
    let records = find(&services, id).await?;
    Ok(edited.map(|()| WholeRun(records))?)
}

fn read_submission(value: Value) -> Result<Submission, Invalid> {
    let submission::Submission {
        parameter,
        at,
        delay,
        idempotency_key,
        tenant,
        correlation_id,
        external_id,
        parent_id,
        labels,
        parameters,
        state,
    } = Input::of(value, Dialect::V1)?.read()?;
    let submission = Submission {
        parameter,
        due: read_due(at, delay)?,
        idempotency_key,
        tags: RunTags { tenant, correlation_id, external_id, parent_id, labels: labels.unwrap_or_default() },
        state: state.map(|state| state.to_string()),
        parameters: belfry_api::job::parameter_values(parameters),
        ..Submission::default()
    };
    submission.validate()?;
    Ok(submission)
}

fn apply_change(change: RunChange, run: &mut Submission) -> Result<(), Invalid> {
    let RunChange { parameter, at, delay, tenant, correlation_id, external_id, labels, state } = change;
    for (sent, stored) in [
        (parameter, &mut run.parameter),
        (tenant, &mut run.tags.tenant),
        (correlation_id, &mut run.tags.correlation_id),
        (external_id, &mut run.tags.external_id),
        (state.map(|state| state.as_ref().map(Value::to_string)), &mut run.state),
    ] {
        if let Some(sent) = sent {
            *stored = sent;
        }
    }
    if let Some(labels) = labels {
        run.tags.labels = labels.unwrap_or_default();
    }
    run.due = read_due(at, delay)?;
    Ok(())
}

fn read_due(at: Option<Time>, delay: Option<Duration>) -> Result<Due, Invalid> {
    match (at, delay) {
        (Some(_), Some(_)) => Err(Invalid::new("delay", "give at or delay, not both")),
        (Some(Time(time)), None) => Ok(Due::At(time)),
        (None, Some(Duration(delay))) => Ok(Due::After(delay)),
        (None, None) => Ok(Due::Now),
    }
}

/// What the reply has of a run that was asked for.
enum Shown {
    Whole(RunWithShards),
    Summary(RunRecord),
    /// Its idempotency key has outlived its record.
    Forgotten(RunId),
    /// Its idempotency key is from before its job moved.
    OutsideGroups(RunId),
}

impl Shown {
    fn into_pieces(self, job: &str) -> Box<dyn Iterator<Item = String> + Send> {
        let text = match self {
            Self::Whole(records) => return Box::new(run_in_pieces(records)),
            Self::Summary(run) => to_json(&Run::summary(&run)),
            Self::Forgotten(id) | Self::OutsideGroups(id) => {
                to_json(&RunReference { id: id.to_string(), job_name: job.to_owned() })
            }
        };
        Box::new([text].into_iter())
    }
}

fn show_batch(job: String, runs: Vec<Shown>) -> Response {
    let items = runs.into_iter().enumerate().flat_map(move |(index, run)| {
        let comma = (index > 0).then(|| ",".to_owned());
        comma.into_iter().chain(run.into_pieces(&job))
    });
    json_in_chunks(["[".to_owned()].into_iter().chain(items).chain(["]".to_owned()]))
}

/// The runs of a batch of several come without their shards.
async fn accept(
    services: &Services,
    caller: &Caller,
    job: String,
    batch: Vec<Submission>,
) -> Reply<Vec<Shown>> {
    let is_single = batch.len() == 1;
    let look = move |core: &Core, id| match is_single {
        true => core.run(id).map_or(Shown::Forgotten(id), Shown::Whole),
        false => core.run_summary(id).map_or(Shown::Forgotten(id), Shown::Summary),
    };
    let submit = services.act_and_read(
        caller,
        move |core| core.submit_all(&job, batch),
        move |core, accepted| {
            accepted.map(|accepted| Vec::from_iter(accepted.into_iter().map(|run| look(core, run))))
        },
    );
    let mut runs = submit.await??;
    for shown in &mut runs {
        if let Shown::Forgotten(id) = *shown {
            let archived = match is_single {
                true => services.run_reader.run(id).await.ok().flatten().map(Shown::Whole),
                false => services.run_reader.archived_summary(id).await.ok().flatten().map(Shown::Summary),
            };
            *shown = archived.unwrap_or(Shown::Forgotten(id));
        }
        if let Shown::Whole(RunWithShards { run, .. }) | Shown::Summary(run) = shown
            && !caller.sees(&run.group)
        {
            *shown = Shown::OutsideGroups(RunId(run.id));
        }
    }
    Ok(runs)
}
