//! Asking for runs, and changing one that waits.

use axum::Json;
use axum::extract::State;
use belfry_common::invalid::{Invalid, require};
use belfry_common::schedule::Edge;
use belfry_common::time::format_time;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::paging::page;
use super::runs::{find, parse_id, subject};
use crate::api::access::Caller;
use crate::api::audit::Subject;
use crate::api::extract::{Body, MAX_BODY_BYTES, Name, overloaded, too_large};
use crate::api::json::difference::difference;
use crate::api::json::submission::{apply_changes, read_submission};
use crate::api::{Reply, Services, Shared};
use crate::core::{Accepted, Core, Entry, Submission};
use crate::run_json::{run_summary, run_with_shards};

const MAX_BATCH: usize = 10_000;

/// An item takes far more memory than its few bytes in the body.
static ITEMS_UNDER_WAY: Semaphore = Semaphore::const_new(3 * MAX_BATCH);

/// Ask for one run, or for many: all or none
#[utoipa::path(
    post, path = "/api/v1/jobs/{name}/runs",
    request_body = ref("Submissions"),
    responses((status = 200, body = ref("RunOrRuns"))),
)]
pub async fn submit(State(services): Shared, Name(job): Name, caller: Caller, body: Body) -> Reply {
    let read_submission =
        |item| Ok::<_, Invalid>(Submission { by: Some(caller.name.clone()), ..read_submission(item)? });
    if body.0.len() > MAX_BODY_BYTES && !body.0.starts_with('[') {
        return Err(too_large(MAX_BODY_BYTES));
    }
    // Counted roughly, so that refusing a batch does not cost parsing it.
    let items = if body.0.starts_with('[') { body.0.matches('{').take(MAX_BATCH).count() } else { 0 };
    let _held = ITEMS_UNDER_WAY
        .try_acquire_many(items as u32)
        .map_err(|_| overloaded("too many batches are under way"))?;
    match if body.0.is_empty() { json!({}) } else { body.json()? } {
        Value::Array(items) => {
            require(items.len() <= MAX_BATCH, "the batch", "is over the limit of 10,000 items")?;
            let read =
                |(index, item)| read_submission(item).map_err(|error| error.within(&format!("[{index}]")));
            let batch = items.into_iter().enumerate().map(read).collect::<Result<_, _>>()?;
            Ok(Json(accept(&services, job, batch).await?.into()))
        }
        one => Ok(Json(accept(&services, job, vec![read_submission(one)?]).await?.remove(0))),
    }
}

/// Change a run that has not started
#[utoipa::path(
    patch, path = "/api/v1/runs/{id}",
    request_body = ref("Submission"),
    responses((status = 200, body = ref("Run"))),
)]
pub async fn edit(State(services): Shared, Name(id): Name, caller: Caller, body: Body) -> Reply {
    let (id, mut fields) = (parse_id(&id)?, body.fields()?);
    let edit = move |core: &mut Core| core.edit_run(id, |run| apply_changes(&mut fields, run));
    let edited =
        services.driver.change(move |core| caller.does(core, "update", subject(core, id), edit)).await?;
    let entry = find(&services, id).await?;
    Ok(edited.map(|()| Json(run_with_shards(&entry)))?)
}

/// Run a schedule's past times
#[utoipa::path(
    post, path = "/api/v1/jobs/{name}/backfill",
    request_body = ref("Backfill"),
    responses((status = 200, body = ref("RunList"))),
)]
pub async fn backfill(State(services): Shared, Name(job): Name, caller: Caller, body: Body) -> Reply {
    let mut fields = body.fields()?;
    let backfill = services.driver.change(move |core| -> Reply<Vec<_>> {
        let definition = core.job(&job)?.definition;
        let zone = definition.spec().schedule.clone().unwrap_or_default().time_zone;
        let mut read = |name, edge| {
            fields.time_or_date(name, &zone, edge)?.ok_or_else(|| Invalid::new(name, "is required"))
        };
        let (from, to) = (read("from", Edge::Start)?, read("to", Edge::End)?);
        fields.finish()?;
        let runs = core.backfill(&job, from, to)?;
        let range = difference(&Value::Null, &json!({ "from": format_time(from), "to": format_time(to) }));
        caller.record(core, "backfill", Subject::Job(job), definition.spec().group.clone(), range);
        Ok(runs.into_iter().filter_map(|id| core.run_summary(id)).collect())
    });
    Ok(page(backfill.await??.iter().map(run_summary).collect(), None))
}

/// The runs of a large batch come without their shards.
async fn accept(services: &Services, job: String, batch: Vec<Submission>) -> Reply<Vec<Value>> {
    let (is_single, name) = (batch.len() == 1, job.clone());
    let look = move |core: &Core, accepted: &[Accepted]| -> Vec<Option<Entry>> {
        let summary = |id| Some(Entry { run: core.run_summary(id)?, shards: Vec::new() });
        accepted.iter().map(|run| if is_single { core.run(run.id) } else { summary(run.id) }).collect()
    };
    let submit = services.driver.change_and_read(
        move |core| core.submit_all(&name, batch),
        move |core, accepted| accepted.map(|accepted| (look(core, &accepted), accepted)),
    );
    let (entries, accepted) = submit.await??;
    let mut shown = Vec::new();
    for (entry, Accepted { id, is_repeat }) in entries.into_iter().zip(accepted) {
        let entry = match entry {
            None if is_repeat => services.ledger.run(id).await.ok().flatten(),
            entry => entry,
        };
        shown.push(match entry {
            Some(entry) if is_single => run_with_shards(&entry),
            Some(entry) => run_summary(&entry.run),
            // The key has outlived its run's record.
            None => json!({ "id": id.to_string(), "jobName": job }),
        });
    }
    Ok(shown)
}
