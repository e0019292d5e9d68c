//! The passwords and tokens of stored accounts, and API tokens. Any scheduler can check a token's
//! signature; whether it has been revoked, and what it allows, is the leader's to say.

use argon2::Argon2;
use argon2::password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash};
use belfry_common::proto::{Named, PrincipalKind, PrincipalRecord};
use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use crate::api::auth::tokens::{TOKEN_LIFETIME_S, composed, login_id, new_token_id};
use crate::api::caller::{Caller, CallerKind, Credential};
use crate::api::error::{Reply, internal};
use crate::api::services::Services;

/// An API token's own expiry is in its record, where it can be changed.
const API_TOKEN_LIFETIME_S: u64 = 100 * 365 * 24 * 3600;

/// Each takes 19 MiB for some tens of milliseconds.
static HASHING: Semaphore = Semaphore::const_new(1);

impl Credential {
    pub fn read(token: &str, signing_key: &[u8]) -> Option<Self> {
        let key = DecodingKey::from_secret(&key(signing_key)).ok()?;
        let said: Self = jsonwebtoken::decode(token, &key, &Validation::default()).ok()?.claims;
        let is_login = said.kind == PrincipalKind::Account.name();
        Some(Self { login: is_login.then(|| login_id(token)).flatten(), ..said })
    }

    pub async fn holder(self, services: &Services) -> Reply<Caller> {
        services
            .driver
            .read(move |core| {
                let PrincipalRecord { name, admin, operator, groups, .. } = self.principal(core)?;
                let kind = if self.login.is_some() { CallerKind::Account } else { CallerKind::Token };
                let holder = Caller::unlimited(kind, name.clone(), *admin, self.login);
                Ok(Caller { operator: *operator, groups: groups.clone(), credential: Some(self), ..holder })
            })
            .await?
    }
}

pub async fn issue_token(services: &Services, holder: &PrincipalRecord) -> Reply<String> {
    let lifetime =
        if holder.kind() == PrincipalKind::Token { API_TOKEN_LIFETIME_S } else { TOKEN_LIFETIME_S };
    let exp = jsonwebtoken::get_current_timestamp() + lifetime;
    let claims = Credential {
        sub: holder.name.clone(),
        kind: holder.kind().name().to_owned(),
        stamp: holder.stamp,
        exp,
        jti: new_token_id(),
        login: None,
    };
    let key = EncodingKey::from_secret(&key(&services.signing_key().await?));
    key.and_then(|key| jsonwebtoken::encode(&Header::default(), &claims, &key)).map_err(internal)
}

pub async fn hash_password(password: String) -> Reply<String> {
    one_at_a_time(move || {
        Argon2::default().hash_password(composed(&password).as_bytes()).map(|hash| hash.to_string())
    })
    .await?
    .map_err(internal)
}

pub async fn find_account(
    services: &Services,
    name: String,
    password: String,
) -> Reply<Option<PrincipalRecord>> {
    let found = services
        .driver
        .read(move |core| core.access().principal(PrincipalKind::Account, &name).ok().cloned())
        .await?;
    let Some(account) = found else { return Ok(None) };
    one_at_a_time(move || {
        let hash = PasswordHash::new(&account.password_hash).ok()?;
        Argon2::default().verify_password(composed(&password).as_bytes(), &hash).ok().map(|()| account)
    })
    .await
}

async fn one_at_a_time<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Reply<T> {
    let turn = HASHING.acquire().await;
    tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    })
    .await
    .map_err(internal)
}

fn key(signing_key: &[u8]) -> Vec<u8> {
    Sha256::new().chain_update(signing_key).chain_update("stored").finalize().to_vec()
}
