//! Logging in, and checking the token of every other call.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context;
use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header, request::Parts};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::{Engine, engine::general_purpose::STANDARD};
use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::access::{Caller, CallerKind};
use super::extract::Body;
use super::forward::{FORWARDED, pass_on};
use super::json::{Dialect, Fields};
use super::local_peer::{Peer, is_own_user};
use super::logout::{logged_out, login_id, new_token_id};
use super::stored_logins::{Credential, composed, find_account, internal, issue_token};
use super::{ApiError, Reply, Services, Shared};
use crate::settings::Account;

pub const TOKEN_LIFETIME_S: u64 = 24 * 3600;
const FIRST_PENALTY: Duration = Duration::from_millis(100);
const MAX_PENALTY: Duration = Duration::from_secs(2);
const MAX_PENALTY_QUEUE: Duration = Duration::from_secs(10);
const FORGIVE_AFTER: Duration = Duration::from_secs(60);
const MAX_REMEMBERED_PEERS: usize = 10_000;

pub struct Auth {
    logins: Vec<Login>,
    penalties: Mutex<HashMap<IpAddr, Penalty>>,
}

struct Login {
    account: Account,
    /// Part of its tokens' key, so that changing the password ends them.
    secret: String,
    legacy_token: Option<String>,
}

struct Penalty {
    next: Duration,
    until: Instant,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: String,
    exp: u64,
    #[serde(default)]
    jti: String,
}

impl Auth {
    pub fn new(accounts: &[Account], legacy_token: bool) -> Self {
        let login = |account: &Account| {
            let Account { username, password, admin } = account;
            let legacy = json!({ "authUsername": username, "authPassword": password }).to_string();
            Login {
                account: account.clone(),
                secret: format!("{admin}{legacy}"),
                legacy_token: (legacy_token && *admin).then(|| STANDARD.encode(legacy)),
            }
        };
        Self { logins: accounts.iter().map(login).collect(), penalties: Mutex::default() }
    }

    pub fn admin_token(&self, signing_key: &[u8]) -> anyhow::Result<String> {
        self.logins.first().context("there is no account")?.token(signing_key)
    }

    /// Whether the settings give an account of this name.
    pub fn has_account(&self, name: &str) -> bool {
        self.logins.iter().any(|login| login.account.username == name)
    }

    /// How long this attempt must wait. Each wrong password makes the peer's next attempts wait longer,
    /// right or wrong, so that guessing in parallel or hanging up early gains nothing.
    fn turn(&self, peer: IpAddr, correct: bool) -> Result<Duration, ApiError> {
        let now = Instant::now();
        let mut penalties = self.penalties.lock().unwrap_or_else(PoisonError::into_inner);
        penalties.retain(|_, penalty| penalty.until + FORGIVE_AFTER > now);
        let wait = penalties
            .get(&peer)
            .map_or(Duration::ZERO, |penalty| penalty.until.saturating_duration_since(now));
        if wait > MAX_PENALTY_QUEUE || !correct && penalties.len() >= MAX_REMEMBERED_PEERS {
            return Err(ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                "too many failed logins; try again shortly",
            ));
        }
        if correct {
            return Ok(wait);
        }
        let penalty = penalties.entry(peer).or_insert(Penalty { next: FIRST_PENALTY, until: now });
        penalty.until = now + wait + penalty.next;
        penalty.next = MAX_PENALTY.min(penalty.next * 2);
        Ok(penalty.until - now)
    }

    /// Lets the account in once the peer's turn has come, if it is usable from there.
    async fn admit<'a>(&self, found: Option<&'a Login>, request: &Parts) -> Reply<&'a Login> {
        let usable = match found {
            Some(login) if login.account.has_documented_password() && !is_own_user(request).await => None,
            found => found,
        };
        self.await_turn(usable, request).await
    }

    async fn await_turn<T>(&self, found: Option<T>, request: &Parts) -> Reply<T> {
        let wait = self.turn(peer_of(request), found.is_some())?;
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        found.ok_or_else(|| unauthorized("the user name or the password is wrong"))
    }

    async fn identify(&self, token: &str, request: &Parts, signing_key: &[u8]) -> Reply<&Login> {
        // ElasticJob's token is the password in Base64, so using it is a login.
        if !token.contains('.') && self.logins.iter().any(|login| login.legacy_token.is_some()) {
            let found = self
                .logins
                .iter()
                .find(|login| login.legacy_token.as_ref().is_some_and(|own| same(own, token)));
            return self.admit(found, request).await;
        }
        let found = self.logins.iter().find(|login| login.issued(token, signing_key));
        found.ok_or_else(|| {
            unauthorized("the token is wrong or has expired; get a new one from POST /api/login")
        })
    }
}

impl Login {
    fn key(&self, signing_key: &[u8]) -> Vec<u8> {
        Sha256::new().chain_update(signing_key).chain_update(&self.secret).finalize().to_vec()
    }

    fn token(&self, signing_key: &[u8]) -> anyhow::Result<String> {
        let exp = jsonwebtoken::get_current_timestamp() + TOKEN_LIFETIME_S;
        let claims = Claims { sub: self.account.username.clone(), exp, jti: new_token_id() };
        Ok(jsonwebtoken::encode(
            &Header::default(),
            &claims,
            &EncodingKey::from_secret(&self.key(signing_key))?,
        )?)
    }

    fn issued(&self, token: &str, signing_key: &[u8]) -> bool {
        let decode = |key| jsonwebtoken::decode::<Claims>(token, &key, &Validation::default());
        DecodingKey::from_secret(&self.key(signing_key)).and_then(decode).is_ok()
    }
}

/// Trade a password for a token
#[utoipa::path(
    post, path = "/api/login",
    security(()),
    request_body = ref("Login"),
    responses((status = 200, body = ref("AccessToken"))),
)]
pub async fn login(State(services): Shared, request: Parts, body: Body) -> Reply<Response> {
    let mut fields = Fields::of(body.lenient_json()?, Dialect::ElasticJob)?;
    let (username, password) =
        (fields.text("username")?.unwrap_or_default(), fields.text("password")?.unwrap_or_default());
    let (token, admin) = if services.auth.has_account(&username) && !request.headers.contains_key(FORWARDED) {
        let matches = |login: &&Login| {
            same(&login.account.username, &username)
                & same(&composed(&login.account.password), &composed(&password))
        };
        let login = services.auth.admit(services.auth.logins.iter().find(matches), &request).await?;
        (login.token(&services.signing_key().await?).map_err(internal)?, login.account.admin)
    } else if let Some(answer) = pass_on(&services, &request, &body.0.into()).await? {
        return Ok(answer);
    } else {
        log_in_stored(&services, &request, username, password).await?
    };
    let role = if admin { "root" } else { "guest" };
    Ok(([("identify", role)], Json(json!({ "accessToken": token }))).into_response())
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

pub fn token_of(request: &Parts) -> Reply<&str> {
    let text = |name| request.headers.get(name).and_then(|value| value.to_str().ok());
    let bearer = text(header::AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
    let token = text("accesstoken").filter(|token| !token.is_empty()).or(bearer).map(str::trim);
    token.ok_or_else(|| unauthorized("send the token from POST /api/login in the accessToken header"))
}

fn peer_of(request: &Parts) -> IpAddr {
    request.extensions.get::<Peer>().expect("the server adds it").remote.ip()
}

pub fn same(secret: &str, given: &str) -> bool {
    Sha256::digest(secret)[..].ct_eq(&Sha256::digest(given)[..]).into()
}

pub fn unauthorized(detail: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, detail).in_elasticjob(r#"{"message":"Unauthorized."}"#)
}
