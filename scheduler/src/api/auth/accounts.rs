//! The accounts in the settings, and the delays that follow wrong passwords.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context;
use axum::http::{StatusCode, request::Parts};
use base64::{Engine, engine::general_purpose::STANDARD};
use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::api::auth::local_peer::is_own_user;
use crate::api::auth::tokens::{TOKEN_LIFETIME_S, composed, new_token_id, same};
use crate::api::error::{ApiError, Reply, unauthorized};
use crate::peer::Peer;
use crate::settings::Account;

const FIRST_PENALTY: Duration = Duration::from_millis(100);
const MAX_PENALTY: Duration = Duration::from_secs(2);
const MAX_PENALTY_QUEUE: Duration = Duration::from_secs(10);
const FORGIVE_AFTER: Duration = Duration::from_secs(60);
const MAX_REMEMBERED_PEERS: usize = 10_000;

pub struct Auth {
    logins: Vec<SettingsAccount>,
    penalties: Mutex<HashMap<IpAddr, Penalty>>,
}

pub struct SettingsAccount {
    pub account: Account,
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
            SettingsAccount {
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
    pub fn turn(&self, peer: IpAddr, correct: bool) -> Result<Duration, ApiError> {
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

    pub async fn log_in(&self, username: &str, password: &str, request: &Parts) -> Reply<&SettingsAccount> {
        let matches = |login: &&SettingsAccount| {
            same(&login.account.username, username)
                & same(&composed(&login.account.password), &composed(password))
        };
        self.admit(self.logins.iter().find(matches), request).await
    }

    /// Lets the account in once the peer's turn has come, if it is usable from there.
    async fn admit<'a>(
        &self,
        found: Option<&'a SettingsAccount>,
        request: &Parts,
    ) -> Reply<&'a SettingsAccount> {
        let usable = match found {
            Some(login) if login.account.has_documented_password() && !is_own_user(request).await => None,
            found => found,
        };
        self.await_turn(usable, request).await
    }

    pub async fn await_turn<T>(&self, found: Option<T>, request: &Parts) -> Reply<T> {
        let wait = self.turn(peer_of(request), found.is_some())?;
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        found.ok_or_else(|| unauthorized("the user name or the password is wrong"))
    }

    pub async fn identify(
        &self,
        token: &str,
        request: &Parts,
        signing_key: &[u8],
    ) -> Reply<&SettingsAccount> {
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

impl SettingsAccount {
    fn key(&self, signing_key: &[u8]) -> Vec<u8> {
        Sha256::new().chain_update(signing_key).chain_update(&self.secret).finalize().to_vec()
    }

    pub fn token(&self, signing_key: &[u8]) -> anyhow::Result<String> {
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

pub fn peer_of(request: &Parts) -> IpAddr {
    request.extensions.get::<Peer>().expect("the server adds it").remote.ip()
}
