//! Uploaded apps between processes: agents fetch them, and the leader hands them to the other schedulers.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header, request::Parts};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use belfry_common::app::ARTIFACT_ROUTE;
use tokio_util::io::ReaderStream;

use crate::api::auth::tokens::{same, token_of};
use crate::api::error::{ApiError, Reply, internal, unauthorized};
use crate::api::extract::Name;
use crate::api::services::{Services, Shared};

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route(&format!("{ARTIFACT_ROUTE}/sweep"), post(sweep))
        .route(&format!("{ARTIFACT_ROUTE}/{{digest}}"), get(give).put(take))
}

async fn give(State(services): Shared, Name(digest): Name, request: Parts) -> Reply<Response> {
    check_agent_or_peer(&services, &request)?;
    let path = services
        .artifacts
        .store
        .find(&digest)
        .ok_or_else(|| ApiError::not_found("this scheduler has no such upload"))?;
    let file = tokio::fs::File::open(path).await.map_err(internal)?;
    let length = file.metadata().await.map_err(internal)?.len();
    Ok(([(header::CONTENT_LENGTH, length)], Body::from_stream(ReaderStream::with_capacity(file, 256 << 10)))
        .into_response())
}

async fn take(State(services): Shared, Name(digest): Name, request: Request) -> Reply<StatusCode> {
    let (request, body) = request.into_parts();
    check_peer(&services, &request)?;
    services.artifacts.receive(body.into_data_stream(), Some(&digest)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn sweep(
    State(services): Shared,
    request: Parts,
    Json(in_use): Json<BTreeSet<String>>,
) -> Reply<StatusCode> {
    check_peer(&services, &request)?;
    tokio::task::block_in_place(|| services.artifacts.store.sweep(&in_use));
    Ok(StatusCode::NO_CONTENT)
}

pub(super) fn check_agent_or_peer(services: &Services, request: &Parts) -> Reply<()> {
    let stored = || services.leadership.read(|current| Some(current.identity.as_ref()?.agent_token.clone()));
    let given = token_of(request)?;
    let is_agent = services.agent_token.clone().or_else(stored).is_some_and(|token| same(&token, given));
    if is_agent { Ok(()) } else { check_peer(services, request) }
}

pub(super) fn check_peer(services: &Services, request: &Parts) -> Reply<()> {
    let given = token_of(request)?;
    let starting = || ApiError::unavailable("this scheduler is starting, and cannot check the token yet");
    same(&services.artifacts.peer_token().ok_or_else(starting)?, given)
        .then_some(())
        .ok_or_else(|| unauthorized("this is only for the agents and schedulers of the cluster"))
}
