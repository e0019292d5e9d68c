//! ElasticJob-Cloud's routes, of 3.0.3 and 2.1.5 alike.

mod apps;
mod dates;
mod events;
mod jobs;
mod operate;
mod replies;
mod statistics;
mod tasks;

use std::sync::Arc;

use axum::Router;
use axum::routing::{delete, get, post, put};

use crate::api::services::Services;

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
        .route("/api/job/events/executions", get(events::executions))
        .route("/api/job/events/statusTraces", get(events::status_traces))
        .route("/api/job/statistics/tasks/results", get(statistics::results))
        .route("/api/job/statistics/tasks/results/{period}", get(statistics::result_of_period))
        .route("/api/job/statistics/tasks/running", get(statistics::running_tasks))
        .route("/api/job/statistics/jobs/running", get(statistics::running_jobs))
        .route("/api/job/statistics/jobs/register", get(statistics::registered_jobs))
        .route("/api/job/statistics/jobs/executionType", get(statistics::execution_types))
        .route("/api/job/statistics/jobs/type", get(statistics::job_types))
        .route("/api/operate/reconcile/explicit", post(operate::reconcile_explicitly))
        .route("/api/operate/reconcile/implicit", post(operate::reconcile_implicitly))
        .route("/api/operate/sandbox", get(operate::sandboxes))
}
