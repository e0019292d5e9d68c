//! Single sign-on: OpenID Connect's code flow with PKCE.
//!
//! The browser keeps the state and the verifier between the two steps, and the nonce is a hash of the
//! verifier. So there is no cookie, and any scheduler can finish what another began.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use belfry_common::invalid::{Invalid, check_web_url};
use belfry_common::proto::shorten;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, EncodingKey, Header, Validation};
use reqwest::{Client, RequestBuilder};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use url::Url;

use super::access::{Caller, CallerKind};
use super::auth::unauthorized;
use super::extract::Body;
use super::logout::{login_id, new_token_id};
use super::stored_logins::internal;
use super::{ApiError, Reply, Services, Shared};
use crate::settings::OidcSettings;

/// Begins the name of whoever signed on, so that the provider cannot name one of our accounts.
pub const SINGLE_SIGN_ON_PREFIX: &str = "sso:";
const SESSION_S: u64 = 12 * 3600;
const PATIENCE: Duration = Duration::from_secs(10);
/// Anyone can make the scheduler call the provider.
const MAX_AT_ONCE: usize = 16;

pub struct SingleSignOn {
    settings: OidcSettings,
    client: Client,
    turns: Semaphore,
}

#[derive(Deserialize)]
struct Provider {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    #[serde(default)]
    token_endpoint_auth_methods_supported: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Session {
    sub: String,
    admin: bool,
    exp: u64,
    #[serde(default)]
    jti: String,
}

impl SingleSignOn {
    pub fn new(settings: OidcSettings) -> anyhow::Result<Self> {
        let mut builder = Client::builder().timeout(PATIENCE).redirect(reqwest::redirect::Policy::none());
        if settings.issuer.starts_with("http:") {
            builder = builder.no_proxy().tls_certs_only([]);
        } else if let Some(authorities) = settings.authorities.clone() {
            builder = builder.tls_certs_only(authorities);
        }
        Ok(Self { settings, client: builder.build()?, turns: Semaphore::new(MAX_AT_ONCE) })
    }

    pub fn holder_of(&self, token: &str, signing_key: &[u8]) -> Option<Caller> {
        let key = DecodingKey::from_secret(&self.key(signing_key)).ok()?;
        let session: Session = jsonwebtoken::decode(token, &key, &Validation::default()).ok()?.claims;
        Some(Caller::unlimited(CallerKind::SingleSignOn, session.sub, session.admin, login_id(token)))
    }

    /// A change to who may sign on ends every session.
    fn key(&self, signing_key: &[u8]) -> Vec<u8> {
        let OidcSettings { issuer, client_id, claim, admins, guests, assume_email_verified, .. } =
            &self.settings;
        let rules = json!([issuer, client_id, claim, admins, guests, assume_email_verified]).to_string();
        Sha256::new().chain_update(signing_key).chain_update(rules).finalize().to_vec()
    }

    async fn provider(&self) -> anyhow::Result<Provider> {
        let issuer = self.settings.issuer.trim_end_matches('/');
        let found = answer(self.client.get(format!("{issuer}/.well-known/openid-configuration"))).await?;
        let provider: Provider = serde_json::from_value(found).context("its description cannot be read")?;
        ensure!(
            provider.issuer.trim_end_matches('/') == issuer,
            "it calls itself {}; set oidc_issuer to that",
            provider.issuer
        );
        Ok(provider)
    }

    async fn claims(&self, code: &str, verifier: &str, redirect_uri: &str) -> anyhow::Result<Value> {
        let (provider, OidcSettings { client_id, client_secret, .. }) =
            (self.provider().await?, &self.settings);
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", verifier),
            ("redirect_uri", redirect_uri),
        ];
        let methods = &provider.token_endpoint_auth_methods_supported;
        let mut request = self.client.post(&provider.token_endpoint);
        match client_secret {
            Some(secret)
                if methods.is_empty() || methods.iter().any(|method| method == "client_secret_basic") =>
            {
                let encode =
                    |text: &str| String::from_iter(url::form_urlencoded::byte_serialize(text.as_bytes()));
                request = request.basic_auth(encode(client_id), Some(encode(secret)));
            }
            secret => form.extend(
                [("client_id", client_id.as_str())]
                    .into_iter()
                    .chain(secret.as_deref().map(|secret| ("client_secret", secret))),
            ),
        }
        let tokens = answer(request.form(&form)).await?;
        let mut claims =
            self.verify(&provider, tokens["id_token"].as_str().context("it gave no ID token")?).await?;
        ensure!(
            claims["nonce"] == digest(&format!("nonce {verifier}")),
            "the ID token is for another sign-on"
        );
        // Many providers put only the subject in the token.
        if let Some((url, token)) = provider.userinfo_endpoint.zip(tokens["access_token"].as_str()) {
            let more = answer(self.client.get(url).bearer_auth(token)).await.unwrap_or_default();
            for (name, value) in
                more.as_object().filter(|_| more["sub"] == claims["sub"]).into_iter().flatten()
            {
                let is_of_another_address = name == "email_verified"
                    && !claims["email"].is_null()
                    && !more["email"].is_null()
                    && claims["email"] != more["email"];
                if claims[name].is_null() && !is_of_another_address {
                    claims[name] = value.clone();
                }
            }
        }
        Ok(claims)
    }

    async fn verify(&self, provider: &Provider, token: &str) -> anyhow::Result<Value> {
        let header = jsonwebtoken::decode_header(token)?;
        let mut validation = Validation::new(header.alg);
        validation.validate_nbf = true;
        validation.set_issuer(&[&provider.issuer]);
        validation.set_audience(&[&self.settings.client_id]);
        validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        let published = answer(self.client.get(&provider.jwks_uri)).await?;
        let keys = published["keys"].as_array().into_iter().flatten();
        let keys = keys.filter(|key| header.kid.as_ref().is_none_or(|id| key["kid"] == *id));
        let keys =
            keys.filter_map(|key| DecodingKey::from_jwk(&serde_json::from_value(key.clone()).ok()?).ok());
        let mut failure = anyhow!("it has not published the key of its ID token");
        for key in keys.filter(|key| key.family() != AlgorithmFamily::Hmac) {
            match jsonwebtoken::decode(token, &key, &validation) {
                Ok(verified) => return check_party(verified.claims, &self.settings.client_id),
                Err(error) => failure = anyhow!("its ID token is not valid: {error}"),
            }
        }
        Err(failure)
    }
}

/// Whether there is single sign-on
#[utoipa::path(get, path = "/api/v1/sso", security(()), responses((status = 200, body = ref("SingleSignOn"))))]
pub async fn status(State(services): Shared) -> Reply {
    Ok(Json(json!({ "enabled": services.single_sign_on.is_some() })))
}

/// Begin to sign on
#[utoipa::path(post, path = "/api/v1/sso/start", security(()), request_body = ref("SignOnStart"), responses((status = 200, body = ref("SignOnChallenge"))))]
pub async fn start(State(services): Shared, body: Body) -> Reply {
    let [redirect_uri] = required(&body, ["redirectUri"])?;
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
    Ok(Json(json!({ "url": url.as_str(), "state": state, "verifier": verifier })))
}

/// Trade the provider's code for a token
#[utoipa::path(post, path = "/api/v1/sso/finish", security(()), request_body = ref("SignOnFinish"), responses((status = 200, body = ref("AccessToken"))))]
pub async fn finish(State(services): Shared, body: Body) -> Reply {
    let [code, verifier, redirect_uri] = required(&body, ["code", "verifier", "redirectUri"])?;
    let (own, _turn) = take_turn(&services)?;
    let claims = own.claims(&code, &verifier, &redirect_uri).await;
    let claims = claims.map_err(|error| unauthorized(&provider_failed(error).detail))?;
    let name = ["preferred_username", "email", "name", "sub"]
        .iter()
        .find_map(|claim| claims[claim].as_str().filter(|name| !name.is_empty()));
    let name = shorten(name.unwrap_or_default().replace(char::is_control, " "), 200);
    let OidcSettings { claim, admins, guests, .. } = &own.settings;
    let is_unverified = claim == "email" && !has_verified_email(&claims, own.settings.assume_email_verified);
    let held = if is_unverified { Vec::new() } else { values_of(&claims, claim) };
    let is_among =
        |wanted: &[String]| wanted.iter().any(|value| value == "*" || held.contains(&value.as_str()));
    if !is_among(admins) && !is_among(guests) {
        let detail = match claims["email_verified"] {
            _ if !is_unverified => {
                format!("'{name}' has the {claim} {held:?}, of which none is in oidc_admins or oidc_guests")
            }
            Value::Null => format!(
                "the provider does not say that it has verified the email of '{name}'; if it gives out only addresses \
                 that it knows, set oidc_assume_email_verified"
            ),
            _ => format!("the provider has not verified the email of '{name}'"),
        };
        return Err(ApiError::new(StatusCode::FORBIDDEN, detail));
    }
    let (sub, exp) =
        (format!("{SINGLE_SIGN_ON_PREFIX}{name}"), jsonwebtoken::get_current_timestamp() + SESSION_S);
    let session = Session { sub, admin: is_among(admins), exp, jti: new_token_id() };
    let key = EncodingKey::from_secret(&own.key(&services.signing_key().await?));
    let token =
        key.and_then(|key| jsonwebtoken::encode(&Header::default(), &session, &key)).map_err(internal)?;
    tracing::info!(actor = session.sub, subject = claims["sub"].as_str(), admin = session.admin, "signed on");
    Ok(Json(json!({ "accessToken": token })))
}

/// A token for several clients must say that it was given to this one.
fn check_party(claims: Value, client_id: &str) -> anyhow::Result<Value> {
    let has_one_audience = claims["aud"].as_array().is_none_or(|audiences| audiences.len() == 1);
    ensure!(
        claims["azp"] == client_id || claims["azp"].is_null() && has_one_audience,
        "its ID token was not given to this client (azp)"
    );
    Ok(claims)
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

fn required<const N: usize>(body: &Body, names: [&'static str; N]) -> Reply<[String; N]> {
    let (mut fields, mut values) = (body.fields()?, [const { String::new() }; N]);
    for (name, value) in names.into_iter().zip(&mut values) {
        *value = fields.text(name)?.ok_or_else(|| Invalid::new(name, "is required"))?;
    }
    Ok(fields.finish().map(|()| values)?)
}

fn take_turn(services: &Services) -> Reply<(&SingleSignOn, tokio::sync::SemaphorePermit<'_>)> {
    let own =
        services.single_sign_on.as_ref().ok_or_else(|| ApiError::not_found("oidc_issuer is not set"))?;
    let busy = |_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too many are signing on; try again shortly");
    Ok((own, own.turns.try_acquire().map_err(busy)?))
}

async fn answer(request: RequestBuilder) -> anyhow::Result<Value> {
    let response =
        request.send().await.map_err(|error| anyhow!("{}", belfry_connect::web::cause_of(error)))?;
    let (status, body) = (response.status(), response.json::<Value>().await.unwrap_or_default());
    let said = body["error_description"].as_str().or(body["error"].as_str());
    ensure!(
        status.is_success() && body["error"].is_null(),
        "it answered {status}: {}",
        said.unwrap_or("no reason")
    );
    Ok(body)
}

fn provider_failed(error: anyhow::Error) -> ApiError {
    ApiError::unavailable(format!("the sign-on provider failed: {error:#}"))
}

fn digest(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(text))
}

#[cfg(test)]
mod tests {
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
