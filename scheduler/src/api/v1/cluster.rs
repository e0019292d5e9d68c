//! `/api/v1/cluster` and `/api/v1/agents`.

use axum::Json;
use axum::extract::State;
use belfry_common::resources::{Resources, milli_to_cpu};
use serde_json::{Value, json};

use super::paging;
use crate::api::extract::Query;
use crate::api::{Reply, Shared};
use crate::core::{AgentView, Core};

pub async fn status(State(services): Shared) -> Reply {
    let epoch = services.driver.change(|core| core.epoch()).await?;
    Ok(Json(json!({ "role": "leader", "leader": services.url, "epoch": epoch })))
}

pub async fn agents(State(services): Shared, Query(query): Query) -> Reply {
    paging::by_name(&services, query, Core::agents_after, agent, "name").await
}

fn agent(agent: &AgentView) -> Value {
    let amounts = |of: Resources| json!({ "cpuCount": milli_to_cpu(of.cpu_milli), "memoryMB": of.memory_mb });
    json!({
        "name": agent.name,
        "state": agent.state,
        "connected": agent.connected,
        "total": amounts(agent.total),
        "free": amounts(agent.free),
        "labels": {},
        "isolation": agent.isolation,
        "isolationNote": agent.isolation_note,
    })
}
