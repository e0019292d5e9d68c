//! `/api/v1/secrets`. A value goes in, and never comes out.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use belfry_api::access::{Secret, SecretList};
use belfry_api::difference::Changes;
use belfry_api::masking::check_not_beside_mask;
use belfry_api::run::Count;
use belfry_api::values::trimmed;
use belfry_common::invalid::Invalid;
use belfry_common::proto::SecretRecord;
use belfry_common::secret::MASK;

use crate::api::audit::{PUT, Subject};
use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply};
use crate::api::extract::{Body, Name, Query};
use crate::api::services::Shared;
use crate::api::v1::paging;
use crate::core::Core;

/// List secrets, without their values
#[utoipa::path(get, path = "/api/v1/secrets", responses((status = 200, body = SecretList)))]
pub async fn list(State(services): Shared, caller: Caller, Query(query): Query) -> Reply<Json<SecretList>> {
    let fetch = move |core: &Core, after: &str, limit| {
        core.secrets_after(after)
            .filter(|secret| caller.sees(&secret.group))
            .take(limit)
            .map(Secret::of)
            .collect()
    };
    paging::by_name(&services, query, fetch, Secret::clone, |secret| secret.name.as_deref()).await
}

/// Read all of a secret but its value
#[utoipa::path(get, path = "/api/v1/secrets/{name}", responses((status = 200, body = Secret)))]
pub async fn get(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<Json<Secret>> {
    Ok(Json(services.read_as(&caller, move |core| core.secret(&name).map(Secret::of)).await??))
}

/// Create or replace a secret
#[utoipa::path(
    put, path = "/api/v1/secrets/{name}",
    request_body = Secret,
    responses((status = 200, body = Secret)),
)]
pub async fn put(
    State(services): Shared,
    Name(name): Name,
    caller: Caller,
    body: Body,
) -> Reply<Json<Secret>> {
    let Secret { value, group, .. } = body.definition("name", &name)?;
    let value = value.map(|value| value.0).filter(|value| value != MASK);
    let group = caller.group_or_own(trimmed(group).unwrap_or_default())?;
    let put = services.change(caller, PUT, Subject::Secret(name.clone()), move |core| -> Reply<_> {
        check_not_beside_mask("value", value.as_deref().unwrap_or_default(), core.secret(&name).is_ok())?;
        let value = value.or_else(|| Some(core.secret(&name).ok()?.value.clone()));
        let value = value.ok_or_else(|| Invalid::new("value", "is required"))?;
        core.put_secret(SecretRecord { name: name.clone(), value, group, ..SecretRecord::default() })?;
        Ok(Json(Secret::of(core.secret(&name)?)))
    });
    put.await
}

/// Seal every secret with the first key of `secrets_key_file`
#[utoipa::path(post, path = "/api/v1/cluster/rekey", responses((status = 200, body = Count)))]
pub async fn rekey(State(services): Shared, caller: Caller) -> Reply<Json<Count>> {
    if !services.seals_secrets {
        return Err(ApiError::conflict(
            "secrets_key_file is not set, so there is no key to seal secrets with",
        ));
    }
    let actor = caller.clone();
    let rekey = move |core: &mut Core| {
        actor.record(core, "rekey", Subject::Cluster, String::new(), Changes::default());
        core.rewrite_secrets()
    };
    Ok(Json(Count { count: services.act(&caller, rekey).await? as u64, partial: None }))
}

/// Delete a secret that no job uses
#[utoipa::path(delete, path = "/api/v1/secrets/{name}", responses((status = 204)))]
pub async fn delete(State(services): Shared, Name(name): Name, caller: Caller) -> Reply<StatusCode> {
    services
        .change(caller.clone(), "delete", Subject::Secret(name.clone()), move |core| {
            core.delete_secret(&name, |group| caller.sees(group))
        })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
