//! `/api/v1/agents`.

use axum::Json;
use axum::extract::State;
use belfry_common::resources::{Resources, milli_to_cpu};
use serde_json::{Value, json};

use super::paging;
use crate::api::extract::{Name, Query};
use crate::api::{Reply, Services, Shared};
use crate::core::{AgentView, Core};

pub async fn list(State(services): Shared, Query(query): Query) -> Reply {
    paging::by_name(&services, query, Core::agents_after, show, "name").await
}

pub async fn get(State(services): Shared, Name(name): Name) -> Reply {
    Ok(Json(show(&services.driver.read(move |core| core.agent(&name)).await??)))
}

pub async fn drain(State(services): Shared, Name(name): Name) -> Reply {
    set_drained(&services, name, true).await
}

pub async fn undrain(State(services): Shared, Name(name): Name) -> Reply {
    set_drained(&services, name, false).await
}

async fn set_drained(services: &Services, name: String, drained: bool) -> Reply {
    let change =
        services.driver.change(move |core| core.set_drained(&name, drained).and_then(|()| core.agent(&name)));
    Ok(Json(show(&change.await??)))
}

fn show(agent: &AgentView) -> Value {
    let amounts = |of: Resources| json!({ "cpuCount": milli_to_cpu(of.cpu_milli), "memoryMB": of.memory_mb });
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
