//! Logging in, and checking the token of every other call.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use belfry_api::access::{AccessToken, Login};

use crate::api::auth::accounts::peer_of;
use crate::api::auth::stored::{find_account, issue_token};
use crate::api::auth::tokens::{login_id, token_of};
use crate::api::caller::{Caller, CallerKind, Credential};
use crate::api::error::{Reply, internal, logged_out};
use crate::api::extract::Body;
use crate::api::forward::pass_on;
use crate::api::forwarder::FORWARDED;
use crate::api::services::{Services, Shared};
use crate::settings::Account;

/// Trade a password for a token
#[utoipa::path(
    post, path = "/api/login",
    security(()),
    request_body = Login,
    responses((status = 200, body = AccessToken)),
)]
pub async fn login(State(services): Shared, request: Parts, body: Body) -> Reply<Response> {
    let Login { username, password } = body.lenient_input()?.read()?;
    let username = username.unwrap_or_default();
    let password = password.map(|password| password.0).unwrap_or_default();
    let (token, admin) = if services.auth.has_account(&username) && !request.headers.contains_key(FORWARDED) {
        let login = services.auth.log_in(&username, &password, &request).await?;
        (login.token(&services.signing_key().await?).map_err(internal)?, login.account.admin)
    } else if let Some(answer) = pass_on(&services, &request, &body.0.into()).await? {
        return Ok(answer);
    } else {
        log_in_stored(&services, &request, username, password).await?
    };
    let role = if admin { "root" } else { "guest" };
    Ok(([("identify", role)], Json(AccessToken { access_token: token })).into_response())
}

async fn log_in_stored(
    services: &Services,
    request: &Parts,
    name: String,
    password: String,
) -> Reply<(String, bool)> {
    // A peer that is over its limit must not cost a hash.
    services.auth.turn(peer_of(request), true)?;
    let account = services.auth.await_turn(find_account(services, name, password).await?, request).await?;
    Ok((issue_token(services, &account).await?, account.admin))
}

/// Adds the `Caller`, or on a standby the `Credential` that the leader must look up.
pub async fn guard(State(services): Shared, request: Request, next: Next) -> Reply<Response> {
    let (mut parts, body) = request.into_parts();
    let signing_key = services.signing_key().await?;
    let token = token_of(&parts)?;
    let caller = match Credential::read(token, &signing_key) {
        Some(credential) if services.stands_by() => {
            parts.extensions.insert(credential);
            None
        }
        Some(credential) => Some(credential.holder(&services).await?),
        None if let Some(caller) =
            services.single_sign_on.as_ref().and_then(|own| own.holder_of(token, &signing_key)) =>
        {
            Some(caller)
        }
        None => {
            let Account { username, admin, .. } =
                &services.auth.identify(token, &parts, &signing_key).await?.account;
            Some(Caller::unlimited(CallerKind::Account, username.clone(), *admin, login_id(token)))
        }
    };
    if let Some(caller) = caller {
        if caller.login.is_some_and(|login| services.driver.is_known_to_have_logged_out(login)) {
            return Err(logged_out());
        }
        parts.extensions.insert(caller);
    }
    Ok(next.run(Request::from_parts(parts, body)).await)
}
