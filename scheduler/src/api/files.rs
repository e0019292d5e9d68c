//! The files between steps, between processes: agents store and fetch them, and schedulers copy them to one another.

use std::ops::Range;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header, request::Parts};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use belfry_common::files::{FILES_ROUTE, FileKey, SHA256_HEADER};

use crate::api::artifacts::{check_agent_or_peer, check_peer};
use crate::api::error::{ApiError, Reply};
use crate::api::extract::Name;
use crate::api::services::{Services, Shared};
use crate::files::{Failure, Listing};

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route(FILES_ROUTE, get(list))
        .route(&format!("{FILES_ROUTE}/{{key}}"), get(give).put(take).delete(remove))
}

/// Fetches it from another scheduler first, if this one lacks it.
pub async fn download(services: &Services, key: &str, range: Option<Range<u64>>) -> Reply<Response> {
    let key = parse_key(key)?;
    services.files.obtain(key).await;
    read(services, key, range).await
}

async fn read(services: &Services, key: FileKey, range: Option<Range<u64>>) -> Reply<Response> {
    let (length, chunks) = services.files.read(key, range).await?;
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok(([(header::CONTENT_LENGTH, length)], headers, Body::from_stream(chunks)).into_response())
}

async fn give(State(services): Shared, Name(key): Name, request: Parts) -> Reply<Response> {
    check_agent_or_peer(&services, &request)?;
    match check_peer(&services, &request) {
        Ok(()) => read(&services, parse_key(&key)?, None).await,
        Err(_) => download(&services, &key, None).await,
    }
}

async fn take(State(services): Shared, Name(key): Name, request: Request) -> Reply<StatusCode> {
    let (request, body) = request.into_parts();
    check_agent_or_peer(&services, &request)?;
    let text = |name: &str| request.headers.get(name).and_then(|value| value.to_str().ok());
    let (key, length) = (parse_key(&key)?, text("content-length").and_then(|text| text.parse().ok()));
    let is_from_agent = check_peer(&services, &request).is_err();
    services.files.write(key, length, text(SHA256_HEADER), is_from_agent, body.into_data_stream()).await?;
    if is_from_agent {
        services.files.spread(key, text(SHA256_HEADER)).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

async fn list(State(services): Shared, request: Parts) -> Reply<Json<Listing>> {
    check_peer(&services, &request)?;
    Ok(Json(services.files.list().await?))
}

async fn remove(State(services): Shared, Name(key): Name, request: Parts) -> Reply<StatusCode> {
    check_peer(&services, &request)?;
    services.files.remove(parse_key(&key)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn parse_key(text: &str) -> Reply<FileKey> {
    FileKey::parse(text).ok_or_else(|| ApiError::not_found("that is not the name of stored files"))
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        let status = match failure {
            Failure::Missing => StatusCode::NOT_FOUND,
            Failure::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Failure::Broken(_) => StatusCode::BAD_REQUEST,
            Failure::Store(_) | Failure::Peer(..) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, failure.to_string())
    }
}
