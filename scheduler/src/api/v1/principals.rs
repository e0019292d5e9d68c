//! `/api/v1/accounts` and `/api/v1/tokens`.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json, Router, routing};
use belfry_common::invalid::require;
use belfry_common::proto::{PrincipalKind, PrincipalRecord};
use belfry_common::secret::MASK;
use belfry_common::time::format_time;
use serde_json::{Value, json};

use super::{definition_fields, paging};
use crate::api::access::Caller;
use crate::api::extract::{Body, Name, Query};
use crate::api::stored_logins::{hash_password, issue_token};
use crate::api::{Reply, Services, Shared};
use crate::core::Core;

type Kind = Extension<PrincipalKind>;

pub fn routes(path: &str, kind: PrincipalKind) -> Router<Arc<Services>> {
    Router::new()
        .route(path, routing::get(list))
        .route(&format!("{path}/{{name}}"), routing::get(get).put(put).delete(delete))
        .route_layer(Extension(kind))
}

pub async fn whoami(caller: Caller) -> Reply {
    Ok(Json(json!({ "name": caller.name, "role": role(caller.admin), "groups": caller.groups })))
}

async fn list(State(services): Shared, Extension(kind): Kind, Query(query): Query) -> Reply {
    paging::by_name(
        &services,
        query,
        move |core, after, limit| core.principals_after(kind, after, limit),
        show,
        "name",
    )
    .await
}

async fn get(State(services): Shared, Extension(kind): Kind, Name(name): Name) -> Reply {
    Ok(Json(services.driver.read(move |core| core.principal(kind, &name).map(show)).await??))
}

/// A new token is in the answer, and can never be read again.
async fn put(State(services): Shared, Extension(kind): Kind, Name(name): Name, body: Body) -> Reply {
    let mut fields = definition_fields(&body, "name", &name)?;
    let is_account = kind == PrincipalKind::Account;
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
    let put = services.driver.change(move |core: &mut Core| -> Reply<_> {
        let stored = core.principal(kind, &name).ok().cloned();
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
    let (record, is_new) = put.await??;
    let mut shown = show(&record);
    if is_new && !is_account {
        shown["token"] = issue_token(&services, &record).await?.into();
    }
    Ok(Json(shown))
}

async fn delete(State(services): Shared, Extension(kind): Kind, Name(name): Name) -> Reply<StatusCode> {
    services.driver.change(move |core| core.delete_principal(kind, &name)).await??;
    Ok(StatusCode::NO_CONTENT)
}

fn show(record: &PrincipalRecord) -> Value {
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
