//! `/api/v1/cluster`.

use axum::Json;
use axum::extract::State;
use belfry_api::cluster::Cluster;
use belfry_api::difference::Changes;

use crate::api::audit::Subject;
use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::services::Shared;
use crate::core::Core;

/// Who leads
///
/// Answered by the scheduler that is asked. It calls itself the leader only if the store agrees.
#[utoipa::path(get, path = "/api/v1/cluster", responses((status = 200, body = Cluster)))]
pub async fn status(State(services): Shared) -> Reply<Json<Cluster>> {
    let mut failure = None;
    if services.leadership.read(|current| current.term.is_some()) {
        match services.driver.change(|core| (core.epoch(), core.is_paused())).await {
            Ok((epoch, paused)) => {
                let known = services.leadership.read(|current| current.schedulers.clone());
                let schedulers = if known.is_empty() { vec![services.url.clone()] } else { known };
                return Ok(Json(Cluster {
                    role: "leader".to_owned(),
                    leader: Some(services.url.clone()),
                    epoch: Some(epoch),
                    schedulers,
                    paused: Some(paused),
                    problem: None,
                }));
            }
            Err(error) if services.forwarder.is_none() => return Err(error.into()),
            Err(error) => failure = Some(error.to_string()),
        }
    }
    if let Some(forwarder) = services.forwarder.as_ref().filter(|_| failure.is_none()) {
        failure = forwarder.check_leader(&services.leadership).await.err();
    }
    Ok(Json(services.leadership.read(|current| Cluster {
        role: "standby".to_owned(),
        leader: current.leader.as_ref().map(|leader| leader.url.clone()),
        epoch: current.leader.as_ref().and_then(|leader| leader.epoch),
        schedulers: current.schedulers.clone(),
        paused: None,
        problem: Some(failure),
    })))
}

/// End the pause that follows a restore
#[utoipa::path(post, path = "/api/v1/cluster/resume", responses((status = 200, body = Cluster)))]
pub async fn resume(services: Shared, caller: Caller) -> Reply<Json<Cluster>> {
    let actor = caller.clone();
    let resume = move |core: &mut Core| {
        core.resume();
        actor.record(core, "resume", Subject::Cluster, String::new(), Changes::default());
    };
    services.act(&caller, resume).await?;
    status(services).await
}
