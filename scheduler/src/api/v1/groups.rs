//! `/api/v1/groups`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use belfry_common::resources::milli_to_cpu;
use serde_json::{Value, json};

use super::{definition_fields, paging};
use crate::api::access::Caller;
use crate::api::audit::{PUT, Subject};
use crate::api::extract::{Body, Name, Query};
use crate::api::json::group::{group_definition, read_group};
use crate::api::{Reply, Shared};
use crate::core::{Core, GroupView};

/// List groups
#[utoipa::path(get, path = "/api/v1/groups", responses((status = 200, body = ref("GroupList"))))]
pub async fn list(State(services): Shared, caller: Caller, Query(query): Query) -> Reply {
    let fetch = move |core: &Core, after: &str, limit| {
        core.groups_after(after).filter(|group| caller.sees(&group.spec.name)).take(limit).collect()
    };
    paging::by_name(&services, query, fetch, show, "name").await
}

/// Read a group
#[utoipa::path(get, path = "/api/v1/groups/{name}", responses((status = 200, body = ref("Group"))))]
pub async fn get(State(services): Shared, Name(name): Name) -> Reply {
    Ok(Json(show(&services.driver.read(move |core| core.group(&name)).await??)))
}

/// Create or replace a group
#[utoipa::path(
    put, path = "/api/v1/groups/{name}",
    request_body = ref("Group"),
    responses((status = 200, body = ref("Group"))),
)]
pub async fn put(State(services): Shared, Name(name): Name, caller: Caller, body: Body) -> Reply {
    let (spec, subject) =
        (read_group(&mut definition_fields(&body, "name", &name)?, &name)?, Subject::Group(name.clone()));
    let actor = caller.clone();
    let put = services.act_and_read(
        &caller,
        move |core| actor.does(core, PUT, subject, |core| core.put_group(spec)),
        move |core, put| put.and(core.group(&name)),
    );
    Ok(Json(show(&put.await??)))
}

/// Delete a group's settings
#[utoipa::path(delete, path = "/api/v1/groups/{name}", responses((status = 204)))]
pub async fn delete(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<StatusCode> {
    services
        .change(caller, "delete", Subject::Group(name.clone()), move |core| core.delete_group(&name))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

fn show(group: &GroupView) -> Value {
    let (mut shown, used) = (group_definition(&group.spec), group.usage.resources);
    shown["used"] = json!({ "cpuCount": milli_to_cpu(used.cpu_milli), "memoryMB": used.memory_mb, "shards": group.usage.shards });
    shown
}
