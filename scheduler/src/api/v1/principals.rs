//! `/api/v1/accounts` and `/api/v1/tokens`.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use belfry_common::invalid::require;
use belfry_common::proto::{PrincipalKind, PrincipalRecord};
use belfry_common::secret::MASK;
use belfry_common::time::format_time;
use serde_json::{Value, json};
use utoipa_axum::routes;

use super::{Routes, definition_fields, paging};
use crate::api::access::Caller;
use crate::api::audit::{PUT, Subject};
use crate::api::extract::{Body, Name, Query};
use crate::api::oidc::SINGLE_SIGN_ON_PREFIX;
use crate::api::stored_logins::{hash_password, issue_token};
use crate::api::{Reply, Shared};
use crate::core::Core;

type Kind = Extension<PrincipalKind>;

/// To be nested under the path of their kind.
pub fn routes(kind: PrincipalKind) -> Routes {
    Routes::new().routes(routes!(list)).routes(routes!(get, put, delete)).route_layer(Extension(kind))
}

/// Whom the token stands for
#[utoipa::path(get, path = "/api/v1/whoami", responses((status = 200, body = ref("Caller"))))]
pub async fn whoami(caller: Caller) -> Reply {
    Ok(Json(json!({ "name": caller.name, "role": role(caller.admin), "groups": caller.groups })))
}

/// List accounts or tokens
#[utoipa::path(get, path = "", responses((status = 200, body = ref("PrincipalList"))))]
async fn list(State(services): Shared, Extension(kind): Kind, Query(query): Query) -> Reply {
    paging::by_name(
        &services,
        query,
        move |core, after, limit| core.access().principals_after(kind, after, limit),
        show,
        "name",
    )
    .await
}

/// Read an account or a token
#[utoipa::path(get, path = "/{name}", responses((status = 200, body = ref("Principal"))))]
async fn get(State(services): Shared, Extension(kind): Kind, Name(name): Name) -> Reply {
    Ok(Json(services.driver.read(move |core| core.access().principal(kind, &name).map(show)).await??))
}

/// Create or change an account or a token
///
/// A new token is in the answer, and can never be read again.
#[utoipa::path(
    put, path = "/{name}",
    request_body = ref("Principal"),
    responses((status = 200, body = ref("Principal"))),
)]
async fn put(
    State(services): Shared,
    Extension(kind): Kind,
    Name(name): Name,
    caller: Caller,
    body: Body,
) -> Reply {
    let mut fields = definition_fields(&body, "name", &name)?;
    let is_account = kind == PrincipalKind::Account;
    require(
        !name.starts_with(SINGLE_SIGN_ON_PREFIX),
        "name",
        "must not begin with sso:, which marks those who sign on",
    )?;
    require(
        !(is_account && services.auth.has_account(&name)),
        "name",
        "is that of an account in the settings",
    )?;
    let admin = fields.either("role", "guest", "admin")?.unwrap_or(false);
    let groups = BTreeSet::from_iter(fields.texts("groups")?).into_iter().collect();
    let password =
        if is_account { fields.text("password")?.filter(|password| password != MASK) } else { None };
    let expires_at = if is_account { None } else { fields.time("expiresAt")? };
    fields.ignore(&["createdAt", "token"]);
    fields.finish()?;
    let is_sound = password.as_ref().is_none_or(|password| (8..=1024).contains(&password.chars().count()));
    require(is_sound, "password", "must have 8 to 1,024 characters")?;
    let hash = match password {
        Some(password) => Some(hash_password(password).await?),
        None => None,
    };
    let (action, subject) =
        (if hash.is_some() { "setPassword" } else { PUT }, Subject::Principal(kind, name.clone()));
    let put = services.change(caller, action, subject, move |core: &mut Core| -> Reply<_> {
        let stored = core.access().principal(kind, &name).ok().cloned();
        require(!is_account || hash.is_some() || stored.is_some(), "password", "is required")?;
        let is_new = stored.is_none();
        let mut record = PrincipalRecord {
            kind: kind.into(),
            name,
            admin,
            groups,
            expires_at,
            ..stored.unwrap_or_default()
        };
        if let Some(hash) = hash {
            (record.password_hash, record.stamp) = (hash, 0);
        }
        Ok((core.put_principal(record)?, is_new))
    });
    let (record, is_new) = put.await?;
    let mut shown = show(&record);
    if is_new && !is_account {
        shown["token"] = issue_token(&services, &record).await?.into();
    }
    Ok(Json(shown))
}

/// Delete an account or a token
#[utoipa::path(delete, path = "/{name}", responses((status = 204)))]
async fn delete(
    State(services): Shared,
    Extension(kind): Kind,
    Name(name): Name,
    caller: Caller,
) -> Reply<StatusCode> {
    let subject = Subject::Principal(kind, name.clone());
    services.change(caller, "delete", subject, move |core| core.delete_principal(kind, &name)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub fn show(record: &PrincipalRecord) -> Value {
    let created_at = format_time(record.created_at);
    let mut shown = json!({ "name": record.name, "role": role(record.admin), "groups": record.groups, "createdAt": created_at });
    match record.kind() {
        PrincipalKind::Account => shown["password"] = MASK.into(),
        PrincipalKind::Token => shown["expiresAt"] = record.expires_at.map(format_time).into(),
    }
    shown
}

fn role(admin: bool) -> &'static str {
    if admin { "admin" } else { "guest" }
}
