//! `/api/v1/usage`, and each job's.

use std::cmp::Reverse;

use axum::Json;
use axum::extract::State;
use belfry_api::usage::{JobUsage, JobUsageList, Sample};
use belfry_common::proto::UsageRecord;

use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::extract::{Name, Query};
use crate::api::lookup::all_jobs;
use crate::api::services::Shared;
use crate::api::v1::paging::{self, Paging};
use crate::core::JobView;

/// List the jobs that have been measured, those that waste most first
#[utoipa::path(get, path = "/api/v1/usage", responses((status = 200, body = JobUsageList)))]
pub async fn list(State(services): Shared, caller: Caller, Query(query): Query) -> Reply<Json<JobUsageList>> {
    let Paging { limit, after } = Paging::read(query)?;
    let first: usize = after.map_or(Ok(0), |after| after.parse().map_err(|_| paging::bad_cursor()))?;
    let mut jobs = all_jobs(&services, &caller).await?;
    jobs.retain(|job| job.usage.is_some());
    jobs.sort_by_cached_key(|job| {
        let shards = job.definition.spec().shard_count;
        Reverse(job.usage.as_ref().map(|usage| usage.waste(job.size, job.app_memory_mb, shards).magnitude()))
    });
    let next =
        Some(first.saturating_add(limit)).filter(|next| *next < jobs.len()).map(|next| next.to_string());
    Ok(paging::page(jobs.iter().skip(first).take(limit).map(show).collect(), next.as_deref()))
}

/// What a job's latest attempts have used, and the size that suits it
#[utoipa::path(get, path = "/api/v1/jobs/{name}/usage", responses((status = 200, body = JobUsage)))]
pub async fn get(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Json<JobUsage>> {
    let job = services.read_as(&caller, move |core| core.job(&name)).await??;
    let recent = job.usage.iter().flat_map(|usage| &usage.samples).map(Sample::of).collect();
    Ok(Json(JobUsage { recent: Some(recent), ..show(&job) }))
}

fn show(job: &JobView) -> JobUsage {
    let none = UsageRecord::default();
    JobUsage::of(
        job.definition.spec(),
        job.usage.as_deref().unwrap_or(&none),
        job.size,
        job.app_memory_mb,
        job.estimate_ms,
    )
}
