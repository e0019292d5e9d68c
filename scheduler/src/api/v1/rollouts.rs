//! A job's rollout, and deciding on its new version.

use axum::Json;
use axum::extract::State;
use belfry_api::service::{Rollout, VersionSummary};
use belfry_api::values::Time;
use belfry_common::proto::Named;

use crate::api::audit::Subject;
use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::extract::Name;
use crate::api::services::{Services, Shared};
use crate::core::{Core, RolloutView, VersionView};

/// How the last change of a job is reaching its shards
#[utoipa::path(get, path = "/api/v1/jobs/{name}/rollout", responses((status = 200, body = Rollout)))]
pub async fn get(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Json<Rollout>> {
    Ok(show(services.read_as(&caller, move |core| core.rollout(&name)).await??))
}

/// Give the new version to all of a job's shards
#[utoipa::path(post, path = "/api/v1/jobs/{name}/promote", responses((status = 200, body = Rollout)))]
pub async fn promote(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Json<Rollout>> {
    decide(&services, caller, "promote", name, |core, name| Ok(core.promote(name)?)).await
}

/// Give up a job's new version, and bring the old one back
#[utoipa::path(post, path = "/api/v1/jobs/{name}/rollback", responses((status = 200, body = Rollout)))]
pub async fn roll_back(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Json<Rollout>> {
    let by = caller.clone();
    let roll_back = move |core: &mut Core, name: &str| {
        // The caller may have lost a right since the earlier definition was stored.
        core.stable_spec(name).map_or(Ok(()), |stable| by.check_definition(core, stable))?;
        Ok(core.roll_back(name, &by.name)?)
    };
    decide(&services, caller, "rollback", name, roll_back).await
}

async fn decide(
    services: &Services,
    caller: Caller,
    action: &'static str,
    name: String,
    decision: impl FnOnce(&mut Core, &str) -> Reply<()> + Send + 'static,
) -> Reply<Json<Rollout>> {
    let actor = caller.clone();
    let change = move |core: &mut Core| {
        actor.does(core, action, Subject::Job(name.clone()), |core| decision(core, &name)).map(|()| name)
    };
    Ok(show(
        services
            .act_and_read(&caller, change, |core, name| -> Reply<_> { Ok(core.rollout(&name?)?) })
            .await??,
    ))
}

fn show(view: RolloutView) -> Json<Rollout> {
    Json(Rollout {
        state: view.state.name().to_owned(),
        message: view.message,
        rolling_back: view.is_rolling_back,
        undecided: view.can_decide,
        keeps_own_copy: view.keeps_own_copy,
        paused: view.is_paused,
        revision: view.revision,
        shards: view.shards,
        updated: view.updated,
        started_at: view.started_at.map(Time),
        ended_at: view.ended_at.map(Time),
        versions: view.versions.into_iter().map(show_version).collect(),
    })
}

fn show_version(VersionView { revision, shards, healthy, totals }: VersionView) -> VersionSummary {
    let has_any = totals.attempts > 0;
    VersionSummary {
        revision,
        shards,
        healthy,
        attempts: totals.attempts,
        failures: totals.failures,
        mean_duration_ms: totals.running_ms.checked_div(totals.attempts),
        max_duration_ms: has_any.then_some(totals.longest_ms),
        cpu_count: (totals.cpu_ms * 1000)
            .checked_div(totals.running_ms)
            .map(belfry_common::resources::milli_to_cpu),
        peak_memory_mb: has_any.then_some(totals.peak_memory_mb),
    }
}
