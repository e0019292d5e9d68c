//! Single sign-on: OpenID Connect's code flow with PKCE.
//!
//! The browser keeps the state and the verifier between the two steps, and the nonce is a hash of the
//! verifier. So there is no cookie, and any scheduler can finish what another began.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use reqwest::{Client, RequestBuilder};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use crate::api::auth::tokens::login_id;
use crate::api::caller::{Caller, CallerKind};
use crate::settings::OidcSettings;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Anyone can make the scheduler call the provider.
const MAX_AT_ONCE: usize = 16;

pub struct OidcClient {
    pub settings: OidcSettings,
    client: Client,
    pub turns: Semaphore,
}

#[derive(Deserialize)]
pub struct Provider {
    issuer: String,
    pub authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    #[serde(default)]
    token_endpoint_auth_methods_supported: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Session {
    pub sub: String,
    pub admin: bool,
    #[serde(default)]
    pub operator: bool,
    /// Empty for no limit.
    #[serde(default)]
    pub groups: Vec<String>,
    pub exp: u64,
    #[serde(default)]
    pub jti: String,
}

impl OidcClient {
    pub fn new(settings: OidcSettings) -> anyhow::Result<Self> {
        let mut builder = Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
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
        let caller = Caller::unlimited(CallerKind::SingleSignOn, session.sub, session.admin, login_id(token));
        Some(Caller { operator: session.operator, groups: session.groups, ..caller })
    }

    /// A change to who may sign on ends every session.
    pub fn key(&self, signing_key: &[u8]) -> Vec<u8> {
        let OidcSettings { issuer, client_id, claim, admins, guests, assume_email_verified, .. } =
            &self.settings;
        let mut rules = json!([issuer, client_id, claim, admins, guests, assume_email_verified]).to_string();
        // Release 0.1 must not take a session that is limited to groups for one that is not.
        let by_group = [&self.settings.group_admins, &self.settings.group_guests];
        if by_group.iter().any(|pairs| !pairs.is_empty()) {
            rules += &json!(by_group).to_string();
        }
        let OidcSettings { operators, group_operators, .. } = &self.settings;
        if operators.len() + group_operators.len() > 0 {
            rules += &json!([operators, group_operators]).to_string();
        }
        Sha256::new().chain_update(signing_key).chain_update(rules).finalize().to_vec()
    }

    pub async fn provider(&self) -> anyhow::Result<Provider> {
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

    pub async fn claims(&self, code: &str, verifier: &str, redirect_uri: &str) -> anyhow::Result<Value> {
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

/// A token for several clients must say that it was given to this one.
fn check_party(claims: Value, client_id: &str) -> anyhow::Result<Value> {
    let has_one_audience = claims["aud"].as_array().is_none_or(|audiences| audiences.len() == 1);
    ensure!(
        claims["azp"] == client_id || claims["azp"].is_null() && has_one_audience,
        "its ID token was not given to this client (azp)"
    );
    Ok(claims)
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

pub fn digest(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(text))
}
