//! Logging in and out, and telling who holds a token.

pub mod accounts;
mod local_peer;
pub mod login;
pub mod logout;
pub mod provider;
pub mod sign_on;
pub mod stored;
pub mod tokens;
