//! Ending a login before its token expires.

use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::access::Caller;
use super::auth::unauthorized;
use super::{ApiError, Reply, Shared};
use crate::core::LoginId;

/// A token is still taken for a minute after its time, for clocks that differ.
const LEEWAY_S: i64 = 120;

#[derive(Deserialize)]
struct Expiry {
    exp: i64,
}

/// End the login whose token makes the call
#[utoipa::path(post, path = "/api/v1/logout", responses((status = 204)))]
pub async fn logout(State(services): Shared, caller: Caller) -> Reply<StatusCode> {
    let login = caller.login.ok_or_else(|| {
        ApiError::bad_request(
            "this token is not from a login; to end it, delete the API token or change the account's password",
        )
    })?;
    services.act(&caller, move |core| core.log_out(login)).await??;
    Ok(StatusCode::NO_CONTENT)
}

/// For a token whose signature has been checked. `None` for ElasticJob's, which is only a password.
pub fn login_id(token: &str) -> Option<LoginId> {
    let Expiry { exp } = jsonwebtoken::dangerous::insecure_decode(token).ok()?.claims;
    // Without the signature, which could have more than one spelling.
    let (signed, _) = token.rsplit_once('.')?;
    Some(LoginId {
        expires_at: (exp + LEEWAY_S) * 1000,
        digest: Sha256::digest(signed)[..16].try_into().ok()?,
    })
}

/// Makes two logins of one account in the same second differ.
pub fn new_token_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}

pub fn logged_out() -> ApiError {
    unauthorized("this login has been ended; get a new token from POST /api/login")
}
