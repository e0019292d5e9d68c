//! `/api/v1/groups`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use belfry_api::cluster::Amounts;
use belfry_api::group::{Group, GroupList, GroupUse};

use crate::api::audit::{PUT, Subject};
use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::extract::{Body, Name, Query};
use crate::api::services::Shared;
use crate::api::v1::paging;
use crate::core::{Core, GroupView};

/// List groups
#[utoipa::path(get, path = "/api/v1/groups", responses((status = 200, body = GroupList)))]
pub async fn list(State(services): Shared, caller: Caller, Query(query): Query) -> Reply<Json<GroupList>> {
    let fetch = move |core: &Core, after: &str, limit| {
        core.groups_after(after).filter(|group| caller.sees(&group.spec.name)).take(limit).collect()
    };
    paging::by_name(&services, query, fetch, show, |group| group.name.as_deref()).await
}

/// Read a group
#[utoipa::path(get, path = "/api/v1/groups/{name}", responses((status = 200, body = Group)))]
pub async fn get(State(services): Shared, Name(name): Name) -> Reply<Json<Group>> {
    Ok(Json(show(&services.driver.read(move |core| core.group(&name)).await??)))
}

/// Create or replace a group
#[utoipa::path(
    put, path = "/api/v1/groups/{name}",
    request_body = Group,
    responses((status = 200, body = Group)),
)]
pub async fn put(
    State(services): Shared,
    Name(name): Name,
    caller: Caller,
    body: Body,
) -> Reply<Json<Group>> {
    let group = body.definition::<Group>("name", &name)?;
    // As a job's `group` is.
    let name = name.trim().to_owned();
    let spec = group.into_spec(&name)?;
    let subject = Subject::Group(name.clone());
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

fn show(group: &GroupView) -> Group {
    let Amounts { cpu_count, memory_mb } = Amounts::of(group.usage.resources);
    Group {
        used: Some(GroupUse { cpu_count, memory_mb, shards: group.usage.shards }),
        ..Group::of(&group.spec)
    }
}
