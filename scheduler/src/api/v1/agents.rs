//! `/api/v1/agents`.

use axum::Json;
use axum::extract::State;
use belfry_common::resources::{Resources, milli_to_cpu};
use serde_json::{Value, json};

use super::paging;
use crate::api::access::Caller;
use crate::api::audit::Subject;
use crate::api::extract::{Name, Query};
use crate::api::{Reply, Services, Shared};
use crate::core::{AgentView, Core};

/// List agents
#[utoipa::path(get, path = "/api/v1/agents", responses((status = 200, body = ref("AgentList"))))]
pub async fn list(State(services): Shared, Query(query): Query) -> Reply {
    paging::by_name(&services, query, Core::agents_after, show, "name").await
}

/// Read an agent
#[utoipa::path(get, path = "/api/v1/agents/{name}", responses((status = 200, body = ref("Agent"))))]
pub async fn get(State(services): Shared, Name(name): Name) -> Reply {
    Ok(Json(show(&services.driver.read(move |core| core.agent(&name)).await??)))
}

/// Give an agent no more work
#[utoipa::path(post, path = "/api/v1/agents/{name}/drain", responses((status = 200, body = ref("Agent"))))]
pub async fn drain(State(services): Shared, Name(name): Name, caller: Caller) -> Reply {
    set_drained(&services, caller, name, true).await
}

/// Give an agent work again
#[utoipa::path(delete, path = "/api/v1/agents/{name}/drain", responses((status = 200, body = ref("Agent"))))]
pub async fn undrain(State(services): Shared, Name(name): Name, caller: Caller) -> Reply {
    set_drained(&services, caller, name, false).await
}

async fn set_drained(services: &Services, caller: Caller, name: String, drained: bool) -> Reply {
    let (action, subject) = (if drained { "drain" } else { "undrain" }, Subject::Agent(name.clone()));
    let change = move |core: &mut Core| core.set_drained(&name, drained).and_then(|()| core.agent(&name));
    Ok(Json(show(&services.change(caller, action, subject, change).await?)))
}

pub fn amounts(of: Resources) -> Value {
    json!({ "cpuCount": milli_to_cpu(of.cpu_milli), "memoryMB": of.memory_mb })
}

fn show(agent: &AgentView) -> Value {
    json!({
        "name": agent.name,
        "state": agent.state,
        "connected": agent.connected,
        "attempts": agent.attempts,
        "total": amounts(agent.total),
        "free": amounts(agent.free),
        "labels": agent.labels,
        "reservedFor": agent.reserved_for,
        "isolation": agent.isolation,
        "isolationNote": agent.isolation_note,
    })
}
