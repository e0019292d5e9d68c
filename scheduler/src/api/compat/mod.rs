//! ElasticJob-Cloud's routes, of 3.0.3 and 2.1.5 alike.

mod apps;
mod jobs;
mod operate;
mod tasks;

use std::sync::Arc;

use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use serde_json::Value;

use super::{Reply, Services};
use crate::core::{Core, Refusal};

pub fn routes() -> Router<Arc<Services>> {
    Router::new()
        .route("/api/app", post(apps::register).put(apps::update))
        .route("/api/app/{name}", get(apps::get_or_list).delete(apps::deregister))
        .route("/api/app/{name}/disable", get(apps::is_disabled).post(apps::disable).delete(apps::enable))
        .route("/api/app/{name}/enable", post(apps::enable))
        .route("/api/job/register", post(jobs::register))
        .route("/api/job/update", put(jobs::update))
        .route("/api/job/trigger", post(jobs::trigger))
        .route("/api/job/deregister", delete(jobs::deregister_named_in_body))
        .route("/api/job/{name}/deregister", delete(jobs::deregister))
        .route("/api/job/{name}/disable", get(jobs::is_disabled).post(jobs::disable).delete(jobs::enable))
        .route("/api/job/{name}/enable", post(jobs::enable))
        .route("/api/job/jobs", get(jobs::list))
        .route("/api/job/jobs/{name}", get(jobs::get))
        .route("/api/job/tasks/ready", get(tasks::ready))
        .route("/api/job/tasks/running", get(tasks::running))
        .route("/api/job/tasks/failover", get(tasks::failover))
        .route("/api/operate/reconcile/explicit", post(operate::reconcile_explicitly))
        .route("/api/operate/reconcile/implicit", post(operate::reconcile_implicitly))
        .route("/api/operate/sandbox", get(operate::sandboxes))
}

/// ElasticJob labels every answer so, even an empty one or a bare message.
pub fn labelled_as_json(mut response: Response) -> Response {
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json; charset=utf-8"));
    response
}

/// Answers `true`. As in ElasticJob, a change to something that does not exist does nothing.
async fn write(
    services: &Services,
    change: impl FnOnce(&mut Core) -> Result<(), Refusal> + Send + 'static,
) -> Reply {
    match services.driver.change(change).await? {
        Ok(()) | Err(Refusal::NotFound(_)) => Ok(Json(true.into())),
        Err(refusal) => Err(refusal.into()),
    }
}

fn found_or_empty(found: Option<Value>) -> Response {
    found.map_or_else(|| ().into_response(), |value| Json(value).into_response())
}
