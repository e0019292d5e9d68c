//! `/api/v1/accounts` and `/api/v1/tokens`.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use belfry_api::access;
use belfry_api::access::{Principal, PrincipalList, Role};
use belfry_api::masking::check_not_beside_mask;
use belfry_api::values::{Choice, Time};
use belfry_common::invalid::require;
use belfry_common::proto::{Named, PrincipalKind, PrincipalRecord};
use belfry_common::secret::MASK;
use utoipa_axum::routes;

use crate::api::audit::{PUT, Subject};
use crate::api::auth::sign_on::SINGLE_SIGN_ON_PREFIX;
use crate::api::auth::stored::{hash_password, issue_token};
use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::extract::{Body, Name, Query};
use crate::api::services::{Routes, Shared};
use crate::api::v1::paging;
use crate::core::Core;

type Kind = Extension<PrincipalKind>;

/// To be nested under the path of their kind.
pub fn routes(kind: PrincipalKind) -> Routes {
    Routes::new().routes(routes!(list)).routes(routes!(get, put, delete)).route_layer(Extension(kind))
}

/// Whom the token stands for
#[utoipa::path(get, path = "/api/v1/whoami", responses((status = 200, body = access::Caller)))]
pub async fn whoami(caller: Caller) -> Json<access::Caller> {
    Json(access::Caller {
        name: caller.name,
        role: Role::of(caller.admin, caller.operator).name().to_owned(),
        groups: caller.groups,
    })
}

/// List accounts or tokens
#[utoipa::path(get, path = "", responses((status = 200, body = PrincipalList)))]
async fn list(
    State(services): Shared,
    Extension(kind): Kind,
    Query(query): Query,
) -> Reply<Json<PrincipalList>> {
    paging::by_name(
        &services,
        query,
        move |core, after, limit| core.access().principals_after(kind, after, limit),
        Principal::of,
        |principal| principal.name.as_deref(),
    )
    .await
}

/// Read an account or a token
#[utoipa::path(get, path = "/{name}", responses((status = 200, body = Principal)))]
async fn get(State(services): Shared, Extension(kind): Kind, Name(name): Name) -> Reply<Json<Principal>> {
    Ok(Json(
        services.driver.read(move |core| core.access().principal(kind, &name).map(Principal::of)).await??,
    ))
}

/// Create or change an account or a token
///
/// A new token is in the answer, and can never be read again.
#[utoipa::path(
    put, path = "/{name}",
    request_body = Principal,
    responses((status = 200, body = Principal)),
)]
async fn put(
    State(services): Shared,
    Extension(kind): Kind,
    Name(name): Name,
    caller: Caller,
    body: Body,
) -> Reply<Json<Principal>> {
    let Principal { role, groups, password, expires_at, .. } = body.definition("name", &name)?;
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
    require(is_account || password.is_none(), "password", "is not a known field of a token; leave it out")?;
    require(
        !is_account || expires_at.is_none(),
        "expiresAt",
        "is not a known field of an account; leave it out",
    )?;
    let [admin, operator] = [Role::Admin, Role::Operator].map(|own| role == Some(Choice(own)));
    let groups = BTreeSet::from_iter(groups.iter().flatten().map(|group| group.trim().to_owned()))
        .into_iter()
        .collect();
    let password = password.map(|password| password.0).filter(|password| password != MASK);
    check_not_beside_mask("password", password.as_deref().unwrap_or_default(), true)?;
    let expires_at = expires_at.flatten().map(|Time(time)| time);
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
            operator,
            groups,
            expires_at,
            ..stored.unwrap_or_default()
        };
        if let Some(hash) = hash {
            record.password_hash = hash;
            record.stamp = 0;
        }
        Ok((core.put_principal(record)?, is_new))
    });
    let (record, is_new) = put.await?;
    let mut shown = Principal::of(&record);
    if is_new && !is_account {
        shown.token = Some(issue_token(&services, &record).await?);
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
