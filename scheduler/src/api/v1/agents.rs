//! `/api/v1/agents`.

use axum::Json;
use axum::extract::State;
use belfry_api::cluster::{Agent, AgentAttempt, AgentList, AgentWork, Amounts};

use belfry_api::run::Attempt;

use crate::api::audit::Subject;
use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::extract::{Name, Query};
use crate::api::services::{Services, Shared};
use crate::api::v1::paging;
use crate::core::{AgentView, Core, WorkView};

/// List agents
#[utoipa::path(get, path = "/api/v1/agents", responses((status = 200, body = AgentList)))]
pub async fn list(State(services): Shared, Query(query): Query) -> Reply<Json<AgentList>> {
    paging::by_name(&services, query, Core::agents_after, show, |agent| Some(&agent.name)).await
}

/// Read an agent
#[utoipa::path(get, path = "/api/v1/agents/{name}", responses((status = 200, body = Agent)))]
pub async fn get(State(services): Shared, Name(name): Name) -> Reply<Json<Agent>> {
    Ok(Json(show(&services.driver.read(move |core| core.agent(&name)).await??)))
}

/// What an agent runs, and which daemons a drain would leave without an agent
#[utoipa::path(get, path = "/api/v1/agents/{name}/work", responses((status = 200, body = AgentWork)))]
pub async fn work(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Json<AgentWork>> {
    let work = services.driver.read(move |core| core.work_on(&name, |group| caller.sees(group))).await??;
    let show = |own: WorkView| AgentAttempt {
        job_name: own.job_name,
        run_id: own.run.to_string(),
        shard: own.item,
        attempt: Attempt::of(&own.attempt),
    };
    Ok(Json(AgentWork {
        running: work.live.into_iter().map(show).collect(),
        ended: work.ended.into_iter().map(show).collect(),
        stranded: work.stranded,
        other_stranded: work.other_stranded,
    }))
}

/// Give an agent no more work
#[utoipa::path(post, path = "/api/v1/agents/{name}/drain", responses((status = 200, body = Agent)))]
pub async fn drain(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Json<Agent>> {
    set_drained(&services, caller, name, true).await
}

/// Give an agent work again
#[utoipa::path(delete, path = "/api/v1/agents/{name}/drain", responses((status = 200, body = Agent)))]
pub async fn undrain(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Json<Agent>> {
    set_drained(&services, caller, name, false).await
}

async fn set_drained(services: &Services, caller: Caller, name: String, drained: bool) -> Reply<Json<Agent>> {
    let (action, subject) = (if drained { "drain" } else { "undrain" }, Subject::Agent(name.clone()));
    let change = move |core: &mut Core| core.set_drained(&name, drained).and_then(|()| core.agent(&name));
    Ok(Json(show(&services.change(caller, action, subject, change).await?)))
}

fn show(agent: &AgentView) -> Agent {
    Agent {
        name: agent.name.clone(),
        state: agent.state.to_owned(),
        connected: agent.connected,
        attempts: agent.attempts,
        total: Amounts::of(agent.total),
        used: Amounts::of(agent.used),
        free: Amounts::of(agent.free),
        devices: agent.devices.clone(),
        free_devices: agent.free_devices.clone(),
        labels: agent.labels.clone(),
        capabilities: agent.capabilities.clone(),
        reserved_for: agent.reserved_for.clone(),
        isolation: agent.isolation.clone(),
        isolation_note: agent.isolation_note.clone(),
    }
}
