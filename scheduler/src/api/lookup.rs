//! Finding what a call is about: a run, in the core or in the history, or all the caller's jobs.

use belfry_common::id::RunId;

use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply};
use crate::api::services::Services;
use crate::core::{JobView, RunWithShards};

/// So that many jobs do not hold up the core for long.
const JOBS_AT_ONCE: usize = 1000;

pub async fn find(services: &Services, id: RunId) -> Reply<RunWithShards> {
    services.run_reader.run(id).await?.ok_or_else(|| missing_run(services, id))
}

/// The run's id, its group and its job, without the cost of its shards.
pub async fn find_owner(services: &Services, id: &str) -> Reply<(RunId, String, String)> {
    let id = parse_id(id)?;
    let (group, job) = services.run_reader.owner_of(id).await?.ok_or_else(|| missing_run(services, id))?;
    Ok((id, group, job))
}

fn missing_run(services: &Services, id: RunId) -> ApiError {
    let mut error = unknown_run(&id.to_string());
    if services.run_reader.is_scattered {
        error.detail.push_str(", or be kept by an earlier leader, since event_trace_rdb_url is not set");
    }
    error
}

pub fn parse_id(text: &str) -> Reply<RunId> {
    text.parse().map_err(|_| unknown_run(text))
}

fn unknown_run(id: &str) -> ApiError {
    ApiError::not_found(format!("there is no run '{id}'; it may be older than history_retention or keepRuns"))
}

/// All the jobs that the caller may see.
pub async fn all_jobs(services: &Services, caller: &Caller) -> Reply<Vec<JobView>> {
    let mut jobs: Vec<JobView> = Vec::new();
    loop {
        let (after, caller) =
            (jobs.last().map(|job| job.definition.spec().name.clone()).unwrap_or_default(), caller.clone());
        let more = services
            .driver
            .read(move |core| core.jobs_where(&after, JOBS_AT_ONCE, |job| caller.sees(&job.group)))
            .await?;
        let is_last = more.len() < JOBS_AT_ONCE;
        jobs.extend(more);
        if is_last {
            return Ok(jobs);
        }
    }
}
