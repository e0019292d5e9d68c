//! Belfry's own API.

mod agents;
mod alerts;
mod apps;
mod callbacks;
mod cluster;
mod groups;
mod jobs;
mod leases;
mod logs;
mod paging;
mod principals;
mod repeats;
mod runs;
mod submissions;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};
use belfry_common::invalid::require;
use belfry_common::proto::PrincipalKind;

pub use cluster::status as cluster_status;
pub use runs::find_named as find_run;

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
        .route("/api/v1/jobs/{name}/runs", post(submissions::submit))
        .route("/api/v1/jobs/{name}/backfill", post(submissions::backfill))
        .route("/api/v1/jobs/{name}/leases", post(leases::take))
        .route("/api/v1/jobs/{name}/records", post(leases::record))
        .route("/api/v1/leases/{id}/extend", post(leases::extend))
        .route("/api/v1/leases/{id}/finish", post(leases::finish))
        .route("/api/v1/runs", get(runs::list))
        .route("/api/v1/run-count", get(runs::count))
        .route("/api/v1/runs/{id}", get(runs::get).patch(submissions::edit))
        .route("/api/v1/runs/{id}/cancel", post(runs::cancel))
        .route("/api/v1/runs/{id}/wake", post(runs::wake))
        .route("/api/v1/runs/{id}/retry", post(repeats::retry))
        .route("/api/v1/runs/{id}/restart", post(repeats::restart))
        .route("/api/v1/runs/{id}/logs", get(logs::get))
        .route("/api/v1/dead-letters", get(repeats::list_letters))
        .route("/api/v1/dead-letters/retry", post(repeats::retry_letters))
        .route("/api/v1/dead-letters/dismiss", post(repeats::dismiss_letters))
        .route("/api/v1/callbacks", get(callbacks::list))
        .route("/api/v1/alerts", get(alerts::list))
        .route("/api/v1/alerts/{name}", get(alerts::get).put(alerts::put).delete(alerts::delete))
        .route("/api/v1/alerts/{name}/test", post(alerts::test))
        .route("/api/v1/notifications", get(alerts::notifications))
        .route("/api/v1/groups", get(groups::list))
        .route("/api/v1/groups/{name}", get(groups::get).put(groups::put).delete(groups::delete))
        .route("/api/v1/whoami", get(principals::whoami))
        .merge(principals::routes("/api/v1/accounts", PrincipalKind::Account))
        .merge(principals::routes("/api/v1/tokens", PrincipalKind::Token))
}

/// The body of a PUT. It may repeat the path's name in `name_field`, but not differ from it.
fn definition_fields(body: &Body, name_field: &'static str, name: &str) -> Reply<Fields> {
    let mut fields = Fields::of(body.json()?, Dialect::V1)?;
    let agrees = fields.text(name_field)?.is_none_or(|given| given == name);
    require(agrees, name_field, "differs from the name in the path; leave it out")?;
    Ok(fields)
}
