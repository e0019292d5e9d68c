//! `/api/v1/secrets`. A value goes in, and never comes out.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use belfry_common::invalid::Invalid;
use belfry_common::proto::SecretRecord;
use belfry_common::secret::MASK;
use belfry_common::time::format_time;
use serde_json::{Value, json};

use super::{definition_fields, paging};
use crate::api::access::Caller;
use crate::api::audit::{PUT, Subject};
use crate::api::extract::{Body, Name, Query};
use crate::api::{Reply, Shared};
use crate::core::Core;

/// List secrets, without their values
#[utoipa::path(get, path = "/api/v1/secrets", responses((status = 200, body = ref("SecretList"))))]
pub async fn list(State(services): Shared, caller: Caller, Query(query): Query) -> Reply {
    let fetch = move |core: &Core, after: &str, limit| {
        core.secrets_after(after).filter(|secret| caller.sees(&secret.group)).take(limit).map(show).collect()
    };
    paging::by_name(&services, query, fetch, Value::clone, "name").await
}

/// Read all of a secret but its value
#[utoipa::path(get, path = "/api/v1/secrets/{name}", responses((status = 200, body = ref("Secret"))))]
pub async fn get(State(services): Shared, Name(name): Name, caller: Caller) -> Reply {
    Ok(Json(services.read_as(&caller, move |core| core.secret(&name).map(show)).await??))
}

/// Create or replace a secret
#[utoipa::path(
    put, path = "/api/v1/secrets/{name}",
    request_body = ref("Secret"),
    responses((status = 200, body = ref("Secret"))),
)]
pub async fn put(State(services): Shared, Name(name): Name, caller: Caller, body: Body) -> Reply {
    let mut fields = definition_fields(&body, "name", &name)?;
    // Its own error would quote the value.
    let value = fields
        .text("value")
        .map_err(|_| Invalid::new("value", "must be a string"))?
        .filter(|value| value != MASK);
    let group = caller.group_or_own(fields.word("group")?.unwrap_or_default())?;
    fields.ignore(&["updatedAt"]);
    fields.finish()?;
    let put = services.change(caller, PUT, Subject::Secret(name.clone()), move |core| -> Reply {
        let value = value.or_else(|| Some(core.secret(&name).ok()?.value.clone()));
        let value = value.ok_or_else(|| Invalid::new("value", "is required"))?;
        core.put_secret(SecretRecord { name: name.clone(), value, group, updated_at: 0 })?;
        Ok(Json(show(core.secret(&name)?)))
    });
    put.await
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

pub fn show(secret: &SecretRecord) -> Value {
    let group = Some(&secret.group).filter(|group| !group.is_empty());
    json!({ "name": secret.name, "value": MASK, "group": group, "updatedAt": format_time(secret.updated_at) })
}
