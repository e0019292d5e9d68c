//! `/api/v1/resources`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use belfry_api::resource::{Holder, Resource, ResourceList};

use crate::api::audit::{PUT, Subject};
use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::extract::{Body, Name, Query};
use crate::api::services::Shared;
use crate::api::v1::paging;
use crate::core::{Core, ResourceView};

/// List counted resources
#[utoipa::path(get, path = "/api/v1/resources", responses((status = 200, body = ResourceList)))]
pub async fn list(State(services): Shared, caller: Caller, Query(query): Query) -> Reply<Json<ResourceList>> {
    let fetch = move |core: &Core, after: &str, limit| {
        core.resources_after(after, &|group| caller.sees(group)).take(limit).collect()
    };
    paging::by_name(&services, query, fetch, show, |resource| resource.name.as_deref()).await
}

/// Read a counted resource, with its holders
#[utoipa::path(get, path = "/api/v1/resources/{name}", responses((status = 200, body = Resource)))]
pub async fn get(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Json<Resource>> {
    Ok(Json(show(
        &services.driver.read(move |core| core.resource(&name, &|group| caller.sees(group))).await??,
    )))
}

/// Create a counted resource, or change its count
#[utoipa::path(
    put, path = "/api/v1/resources/{name}",
    request_body = Resource,
    responses((status = 200, body = Resource)),
)]
pub async fn put(
    State(services): Shared,
    Name(name): Name,
    caller: Caller,
    body: Body,
) -> Reply<Json<Resource>> {
    let spec = body.definition::<Resource>("name", &name)?.into_spec(&name)?;
    let (subject, actor) = (Subject::Resource(name.clone()), caller.clone());
    let put = services.act_and_read(
        &caller,
        move |core| actor.does(core, PUT, subject, |core| core.put_resource(spec)),
        move |core, put| put.and(core.resource(&name, &|_| true)),
    );
    Ok(Json(show(&put.await??)))
}

/// Delete a counted resource that no job uses
#[utoipa::path(delete, path = "/api/v1/resources/{name}", responses((status = 204)))]
pub async fn delete(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<StatusCode> {
    services
        .change(caller, "delete", Subject::Resource(name.clone()), move |core| core.delete_resource(&name))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

fn show(resource: &ResourceView) -> Resource {
    let holders = resource.holders.iter().map(|holder| Holder {
        job_name: holder.job_name.clone(),
        run_id: holder.run.map(|id| id.to_string()),
        shard: holder.item,
        agent: holder.agent.clone(),
        amount: holder.amount,
    });
    Resource { used: Some(resource.used), holders: Some(holders.collect()), ..Resource::of(&resource.spec) }
}
