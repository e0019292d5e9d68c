//! Belfry's own API.

mod agents;
mod apps;
mod cluster;
mod jobs;
mod logs;
mod paging;
mod runs;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};
use belfry_common::invalid::require;

pub use cluster::status as cluster_status;

use super::extract::Body;
use super::json::{Dialect, Fields};
use super::{Reply, Services};

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/api/v1/cluster/resume", post(cluster::resume))
        .route("/api/v1/agents", get(agents::list))
        .route("/api/v1/agents/{name}", get(agents::get))
        .route("/api/v1/agents/{name}/drain", post(agents::drain).delete(agents::undrain))
        .route("/api/v1/apps", get(apps::list))
        .route("/api/v1/apps/{name}", get(apps::get).put(apps::put).delete(apps::delete))
        .route("/api/v1/jobs", get(jobs::list))
        .route("/api/v1/jobs/{name}", get(jobs::get).put(jobs::put).delete(jobs::delete))
        .route("/api/v1/jobs/{name}/enable", post(jobs::enable))
        .route("/api/v1/jobs/{name}/disable", post(jobs::disable))
        .route("/api/v1/jobs/{name}/reset", post(jobs::reset))
        .route("/api/v1/jobs/{name}/explain", get(jobs::explain))
        .route("/api/v1/jobs/{name}/runs", post(runs::submit))
        .route("/api/v1/runs", get(runs::list))
        .route("/api/v1/runs/{id}", get(runs::get))
        .route("/api/v1/runs/{id}/cancel", post(runs::cancel))
        .route("/api/v1/runs/{id}/logs", get(logs::get))
}

/// The body of a PUT. It may repeat the path's name in `name_field`, but not differ from it.
fn definition_fields(body: &Body, name_field: &'static str, name: &str) -> Reply<Fields> {
    let mut fields = Fields::of(body.json()?, Dialect::V1)?;
    let agrees = fields.text(name_field)?.is_none_or(|given| given == name);
    require(agrees, name_field, "differs from the name in the path; leave it out")?;
    Ok(fields)
}
