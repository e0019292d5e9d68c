//! Ending a login before its token expires.

use axum::extract::State;
use axum::http::StatusCode;

use crate::api::caller::Caller;
use crate::api::error::{ApiError, Reply};
use crate::api::services::Shared;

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
