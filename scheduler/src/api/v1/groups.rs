//! `/api/v1/groups`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use belfry_common::proto::GroupSpec;
use belfry_common::resources::milli_to_cpu;
use serde_json::{Value, json};

use super::{definition_fields, paging};
use crate::api::access::Caller;
use crate::api::extract::{Body, Name, Query};
use crate::api::{Reply, Shared};
use crate::core::{Core, GroupView};

pub async fn list(State(services): Shared, caller: Caller, Query(query): Query) -> Reply {
    let fetch = move |core: &Core, after: &str, limit| {
        core.groups_after(after).filter(|group| caller.sees(&group.spec.name)).take(limit).collect()
    };
    paging::by_name(&services, query, fetch, show, "name").await
}

pub async fn get(State(services): Shared, Name(name): Name) -> Reply {
    Ok(Json(show(&services.driver.read(move |core| core.group(&name)).await??)))
}

pub async fn put(State(services): Shared, Name(name): Name, body: Body) -> Reply {
    let mut fields = definition_fields(&body, "name", &name)?;
    let usual = GroupSpec::named(&name);
    let spec = GroupSpec {
        cpu_milli: fields.cpu_milli()?,
        memory_mb: fields.memory_mb()?,
        max_shards: fields.count("maxConcurrentShards")?,
        weight: fields.count("weight")?.unwrap_or(usual.weight),
        reserved_agents: fields.text_map("reservedAgents")?,
        ..usual
    };
    fields.ignore(&["used"]);
    fields.finish()?;
    let put = services
        .driver
        .change_and_read(|core| core.put_group(spec), move |core, put| put.and(core.group(&name)));
    Ok(Json(show(&put.await??)))
}

pub async fn delete(State(services): Shared, Name(name): Name) -> Reply<StatusCode> {
    services.driver.change(move |core| core.delete_group(&name)).await??;
    Ok(StatusCode::NO_CONTENT)
}

fn show(group: &GroupView) -> Value {
    let GroupView { spec, usage } = group;
    json!({
        "name": spec.name,
        "cpuCount": spec.cpu_milli.map(milli_to_cpu),
        "memoryMB": spec.memory_mb,
        "maxConcurrentShards": spec.max_shards,
        "weight": spec.weight,
        "reservedAgents": spec.reserved_agents,
        "used": { "cpuCount": milli_to_cpu(usage.resources.cpu_milli), "memoryMB": usage.resources.memory_mb, "shards": usage.shards },
    })
}
