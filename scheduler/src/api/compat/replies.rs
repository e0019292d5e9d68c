//! How ElasticJob answers a change and a search.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::Value;

use crate::api::audit::Subject;
use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::services::Services;
use crate::core::{Core, Refusal};

pub async fn write(
    services: &Services,
    caller: Caller,
    action: &'static str,
    subject: Subject,
    change: impl FnOnce(&mut Core) -> Result<(), Refusal> + Send + 'static,
) -> Reply<Json<Value>> {
    written(services.act(&caller.clone(), move |core| caller.does(core, action, subject, change)).await?)
}

/// Like [`write`], for a change that the caller's groups may forbid.
pub async fn write_checked(
    services: &Services,
    caller: Caller,
    action: &'static str,
    subject: Subject,
    change: impl FnOnce(&mut Core, &Caller) -> Reply<()> + Send + 'static,
) -> Reply<Json<Value>> {
    match services.change(caller.clone(), action, subject, move |core| change(core, &caller)).await {
        Err(error) if error.status != StatusCode::NOT_FOUND => Err(error),
        _ => Ok(Json(true.into())),
    }
}

/// Answers `true`. As in ElasticJob, a change to something that does not exist does nothing.
pub fn written(outcome: Result<(), Refusal>) -> Reply<Json<Value>> {
    match outcome {
        Ok(()) | Err(Refusal::NotFound(_)) => Ok(Json(true.into())),
        Err(refusal) => Err(refusal.into()),
    }
}

pub fn found_or_empty(found: Option<impl serde::Serialize>) -> Response {
    found.map_or_else(|| ().into_response(), |value| Json(value).into_response())
}
