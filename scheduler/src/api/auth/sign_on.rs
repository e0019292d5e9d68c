//! The routes of single sign-on.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use belfry_api::access::{AccessToken, Role, SignOnChallenge, SignOnFinish, SignOnStart, SingleSignOn};
use belfry_common::invalid::check_web_url;
use belfry_common::proto::shorten;
use jsonwebtoken::{EncodingKey, Header};
use serde_json::Value;
use url::Url;

use crate::api::auth::provider::{OidcClient, Session, digest};
use crate::api::auth::tokens::new_token_id;
use crate::api::error::{ApiError, Reply, internal, unauthorized};
use crate::api::extract::Body;
use crate::api::services::{Services, Shared};
use crate::settings::OidcSettings;

/// Begins the name of whoever signed on, so that the provider cannot name one of our accounts.
pub const SINGLE_SIGN_ON_PREFIX: &str = "sso:";

const SESSION_S: u64 = 12 * 3600;

/// Whether there is single sign-on
#[utoipa::path(get, path = "/api/v1/sso", security(()), responses((status = 200, body = SingleSignOn)))]
pub async fn status(State(services): Shared) -> Reply<Json<SingleSignOn>> {
    Ok(Json(SingleSignOn { enabled: services.single_sign_on.is_some() }))
}

/// Begin to sign on
#[utoipa::path(post, path = "/api/v1/sso/start", security(()), request_body = SignOnStart, responses((status = 200, body = SignOnChallenge)))]
pub async fn start(State(services): Shared, body: Body) -> Reply<Json<SignOnChallenge>> {
    let SignOnStart { redirect_uri } = body.read()?;
    check_web_url("redirectUri", &redirect_uri)?;
    let (own, _turn) = take_turn(&services)?;
    let [state, verifier] = [(); 2].map(|()| URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()));
    let mut url = async { Ok(Url::parse(&own.provider().await?.authorization_endpoint)?) }
        .await
        .map_err(provider_failed)?;
    url.query_pairs_mut().extend_pairs([
        ("response_type", "code"),
        ("client_id", &own.settings.client_id),
        ("scope", &own.settings.scopes),
        ("redirect_uri", &redirect_uri),
        ("state", &state),
        ("nonce", &digest(&format!("nonce {verifier}"))),
        ("code_challenge", &digest(&verifier)),
        ("code_challenge_method", "S256"),
    ]);
    Ok(Json(SignOnChallenge { url: url.into(), state, verifier }))
}

/// Trade the provider's code for a token
#[utoipa::path(post, path = "/api/v1/sso/finish", security(()), request_body = SignOnFinish, responses((status = 200, body = AccessToken)))]
pub async fn finish(State(services): Shared, body: Body) -> Reply<Json<AccessToken>> {
    let SignOnFinish { code, verifier, redirect_uri } = body.read()?;
    let (own, _turn) = take_turn(&services)?;
    let claims = own.claims(&code, &verifier, &redirect_uri).await;
    let claims = claims.map_err(|error| unauthorized(&provider_failed(error).detail))?;
    let name = ["preferred_username", "email", "name", "sub"]
        .iter()
        .find_map(|claim| claims[claim].as_str().filter(|name| !name.is_empty()));
    let name = shorten(name.unwrap_or_default().replace(char::is_control, " "), 200);
    let claim = &own.settings.claim;
    let is_unverified = claim == "email" && !has_verified_email(&claims, own.settings.assume_email_verified);
    let held = if is_unverified { Vec::new() } else { values_of(&claims, claim) };
    let Some((role, groups)) = rights_of(&own.settings, &held) else {
        let detail = match claims["email_verified"] {
            _ if !is_unverified => {
                format!(
                    "'{name}' has the {claim} {held:?}, of which none is in oidc_admins, oidc_operators, oidc_guests or their oidc_group_ settings"
                )
            }
            Value::Null => format!(
                "the provider does not say that it has verified the email of '{name}'; if it gives out only addresses \
                 that it knows, set oidc_assume_email_verified"
            ),
            _ => format!("the provider has not verified the email of '{name}'"),
        };
        return Err(ApiError::new(StatusCode::FORBIDDEN, detail));
    };
    let (sub, exp) =
        (format!("{SINGLE_SIGN_ON_PREFIX}{name}"), jsonwebtoken::get_current_timestamp() + SESSION_S);
    let session = Session {
        sub,
        admin: role == Role::Admin,
        operator: role == Role::Operator,
        groups,
        exp,
        jti: new_token_id(),
    };
    let key = EncodingKey::from_secret(&own.key(&services.signing_key().await?));
    let token =
        key.and_then(|key| jsonwebtoken::encode(&Header::default(), &session, &key)).map_err(internal)?;
    tracing::info!(actor = session.sub, subject = claims["sub"].as_str(), admin = session.admin, "signed on");
    Ok(Json(AccessToken { access_token: token }))
}

/// The role that these values of the claim give, and in which groups. The first setting that has one of them decides.
fn rights_of(settings: &OidcSettings, held: &[&str]) -> Option<(Role, Vec<String>)> {
    let holds = |value: &String| value == "*" || held.contains(&value.as_str());
    for (role, of_all, by_group) in [
        (Role::Admin, &settings.admins, &settings.group_admins),
        (Role::Operator, &settings.operators, &settings.group_operators),
        (Role::Guest, &settings.guests, &settings.group_guests),
    ] {
        if of_all.iter().any(holds) {
            return Some((role, Vec::new()));
        }
        let groups: BTreeSet<_> =
            by_group.iter().filter(|(value, _)| holds(value)).map(|(_, group)| group.clone()).collect();
        if !groups.is_empty() {
            return Some((role, Vec::from_iter(groups)));
        }
    }
    None
}

/// Anyone could have typed an address that the provider has not verified. Amazon Cognito says it in a string.
fn has_verified_email(claims: &Value, if_unsaid: bool) -> bool {
    match &claims["email_verified"] {
        Value::Null => if_unsaid,
        said => *said == true || *said == "true",
    }
}

/// A claim may be nested, as Keycloak's `realm_access.roles`, and hold named objects, as Casdoor's `roles`.
fn values_of<'a>(claims: &'a Value, claim: &str) -> Vec<&'a str> {
    let found =
        claims.get(claim).unwrap_or_else(|| claim.split('.').fold(claims, |value, name| &value[name]));
    let items = found.as_array().map_or(std::slice::from_ref(found), Vec::as_slice);
    items.iter().filter_map(|item| item.as_str().or(item["name"].as_str())).collect()
}

fn take_turn(services: &Services) -> Reply<(&OidcClient, tokio::sync::SemaphorePermit<'_>)> {
    let own =
        services.single_sign_on.as_ref().ok_or_else(|| ApiError::not_found("oidc_issuer is not set"))?;
    let busy = |_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too many are signing on; try again shortly");
    Ok((own, own.turns.try_acquire().map_err(busy)?))
}

fn provider_failed(error: anyhow::Error) -> ApiError {
    ApiError::unavailable(format!("the sign-on provider failed: {error:#}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_claim_is_read_in_each_providers_shape() {
        let claims = json!({
            "groups": ["a", "b"], "realm_access": { "roles": ["c"] }, "roles": [{ "name": "d" }], "https://x.example/role": "e",
            "email": "root@x.example",
        });
        let read = ["groups", "realm_access.roles", "roles", "https://x.example/role", "email", "none"]
            .map(|claim| values_of(&claims, claim).join(","));
        assert_eq!(read, ["a,b", "c", "d", "e", "root@x.example", ""]);
    }
}
