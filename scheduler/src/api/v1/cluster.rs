//! `/api/v1/cluster`.

use axum::Json;
use axum::extract::State;
use serde_json::json;

use crate::api::access::Caller;
use crate::api::audit::Subject;
use crate::api::{Reply, Shared};
use crate::core::Core;

/// Who leads
///
/// Answered by the scheduler that is asked. It calls itself the leader only if the store agrees.
#[utoipa::path(get, path = "/api/v1/cluster", responses((status = 200, body = ref("Cluster"))))]
pub async fn status(State(services): Shared) -> Reply {
    let mut failure = None;
    if services.board.read(|standing| standing.term.is_some()) {
        match services.driver.change(|core| (core.epoch(), core.is_paused())).await {
            Ok((epoch, paused)) => {
                let known = services.board.read(|standing| standing.schedulers.clone());
                let schedulers = if known.is_empty() { vec![services.url.clone()] } else { known };
                return Ok(Json(
                    json!({ "role": "leader", "leader": services.url, "epoch": epoch, "schedulers": schedulers, "paused": paused }),
                ));
            }
            Err(error) if services.forwarder.is_none() => return Err(error.into()),
            Err(error) => failure = Some(error.to_string()),
        }
    }
    if let Some(forwarder) = services.forwarder.as_ref().filter(|_| failure.is_none()) {
        failure = forwarder.check_leader(&services.board).await.err();
    }
    Ok(Json(services.board.read(|standing| {
        json!({
            "role": "standby",
            "leader": standing.leader.as_ref().map(|leader| &leader.url),
            "epoch": standing.leader.as_ref().and_then(|leader| leader.epoch),
            "schedulers": standing.schedulers,
            "problem": failure,
        })
    })))
}

/// End the pause that follows a restore
#[utoipa::path(post, path = "/api/v1/cluster/resume", responses((status = 200, body = ref("Cluster"))))]
pub async fn resume(services: Shared, caller: Caller) -> Reply {
    let actor = caller.clone();
    let resume = move |core: &mut Core| {
        core.resume();
        actor.record(core, "resume", Subject::Cluster, String::new(), Vec::new());
    };
    services.act(&caller, resume).await?;
    status(services).await
}
