//! What all kinds of token share.

use axum::http::{header, request::Parts};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use unicode_normalization::UnicodeNormalization;

use crate::api::error::{Reply, unauthorized};
use crate::core::LoginId;

pub const TOKEN_LIFETIME_S: u64 = 24 * 3600;

/// A token is still taken for a minute after its time, for clocks that differ.
const LEEWAY_S: i64 = 120;

#[derive(Deserialize)]
struct Expiry {
    exp: i64,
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

pub fn token_of(request: &Parts) -> Reply<&str> {
    let text = |name| request.headers.get(name).and_then(|value| value.to_str().ok());
    let bearer = text(header::AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
    let token = text("accesstoken").filter(|token| !token.is_empty()).or(bearer).map(str::trim);
    token.ok_or_else(|| unauthorized("send the token from POST /api/login in the accessToken header"))
}

pub fn same(secret: &str, given: &str) -> bool {
    Sha256::digest(secret)[..].ct_eq(&Sha256::digest(given)[..]).into()
}

/// An accent is one character on one system, and a letter with a mark on another.
pub fn composed(password: &str) -> String {
    password.nfc().collect()
}
