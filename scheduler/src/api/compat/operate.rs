//! `/api/operate`. Without Mesos there is nothing to reconcile, since agents do that whenever they connect,
//! and there is no sandbox.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::api::error::{ApiError, Reply};
use crate::api::extract::Query;
use crate::api::services::{Services, Shared};

const RECONCILE_AT_MOST_EVERY: Duration = Duration::from_secs(10);

pub async fn reconcile_explicitly(State(services): Shared) -> Reply<Json<Value>> {
    reconcile(&services, true).await
}

pub async fn reconcile_implicitly(State(services): Shared) -> Reply<Json<Value>> {
    reconcile(&services, false).await
}

pub async fn sandboxes(State(services): Shared, Query(mut query): Query) -> Reply<Json<Value>> {
    let app =
        query.field("appName")?.ok_or_else(|| ApiError::bad_request("Missing query parameter [appName]."))?;
    let Some(mesos) = &services.mesos else { return Ok(Json(json!([]))) };
    Ok(Json(
        mesos
            .sandboxes(app)
            .await
            .iter()
            .map(|sandbox| json!({ "hostname": sandbox.hostname, "path": sandbox.path }))
            .collect(),
    ))
}

async fn reconcile(services: &Services, explicit: bool) -> Reply<Json<Value>> {
    let mut last = services.reconciled_at.lock().await;
    if last.is_some_and(|last| last.elapsed() < RECONCILE_AT_MOST_EVERY) {
        return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "Repeat explicitReconcile"));
    }
    *last = Some(Instant::now());
    if let Some(mesos) = &services.mesos {
        mesos.reconcile(explicit).await;
    }
    Ok(Json(true.into()))
}
