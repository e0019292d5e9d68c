//! The HTTP port: ElasticJob's routes under `/api`, Belfry's under `/api/v1`, the console, and the agents' stream.
//! Both APIs are views of one model, and neither decides anything.

mod access;
mod artifacts;
mod audit;
mod auth;
mod caller;
mod compat;
mod connections;
mod console;
mod error;
mod extract;
mod file_schema;
mod files;
mod forward;
mod forwarder;
mod lite_registry;
mod lookup;
mod metrics;
mod openapi;
mod overflow;
mod server;
mod services;
mod streamed;
mod v1;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use belfry_api::cluster::Health;
use tokio::time::Instant;
use utoipa_axum::routes;

pub use auth::accounts::Auth;
pub use auth::provider::OidcClient;
pub use forwarder::Forwarder;
pub use lite_registry::LiteRegistry;
pub use server::serve;
pub use services::Services;
pub use v1::{Findings, check_manifest};

use crate::api::error::{ApiError, Reply, labelled_as_json};
use crate::api::forwarder::refuse_second_hop;
use crate::api::services::{Routes, Shared};
use crate::providers::AgentGate;
use auth::{login, logout, sign_on};

pub fn router(services: Arc<Services>, agents: AgentGate) -> Router {
    let agents = agents.into_service();
    let guarded = compat::routes()
        .merge(leaders_routes())
        .fallback(no_route)
        .method_not_allowed_fallback(no_method)
        .layer(middleware::from_fn_with_state(services.clone(), access::authorize))
        .layer(middleware::from_fn_with_state(services.clone(), forward::to_leader))
        .merge(Router::from(own_routes()).method_not_allowed_fallback(no_method))
        .layer(middleware::from_fn_with_state(services.clone(), login::guard));
    Router::from(open_routes())
        .merge(console::routes())
        .merge(artifacts::routes())
        .merge(files::routes())
        .method_not_allowed_fallback(no_method)
        .merge(guarded)
        .layer(middleware::from_fn(overflow::divert))
        .layer(middleware::from_fn(render_errors))
        .route_service("/belfry.Leader/Locate", agents.clone())
        .route_service("/belfry.Leader/Fetch", agents.clone())
        .route_service("/belfry.Leader/Join", agents)
        .with_state(services)
}

/// These need no token.
fn open_routes() -> Routes {
    v1::open_routes()
        .routes(routes!(health))
        .routes(routes!(login::login))
        .routes(routes!(sign_on::status))
        .routes(routes!(sign_on::start))
        .routes(routes!(sign_on::finish))
}

/// A standby answers these itself.
fn own_routes() -> Routes {
    v1::own_routes().routes(routes!(metrics::get))
}

fn leaders_routes() -> Routes {
    let document = Routes::new()
        .routes(routes!(openapi::get))
        .route_layer(axum::Extension(describe as openapi::Describe));
    v1::routes().merge(document).routes(routes!(logout::logout))
}

/// The JSON Schema of the files that `belfry apply` reads.
pub fn manifest_schema() -> serde_json::Value {
    file_schema::of_manifest(&openapi::document(describe()))
}

fn describe() -> utoipa::openapi::OpenApi {
    open_routes().merge(own_routes()).merge(leaders_routes()).into_openapi()
}

/// Whether calls are served
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, body = Health)))]
async fn health(State(services): Shared, headers: HeaderMap) -> Reply<Response> {
    if let Some(deadline) = services.awaits_local_agent.filter(|deadline| *deadline > Instant::now()) {
        let joined = services.driver.until(|core| core.has_local_agent().then_some(()));
        let _ = tokio::time::timeout_at(deadline, joined).await;
    }
    match services.forwarder.as_ref().filter(|_| services.stands_by()) {
        None => services.driver.change(|_| ()).await?,
        Some(_) if let Some(refusal) = refuse_second_hop(&headers) => return Ok(refusal),
        Some(forwarder) => {
            forwarder.check_leader(&services.leadership).await.map_err(ApiError::unavailable)?;
            services.signing_key().await?;
        }
    }
    Ok(Json(Health { status: "ok".to_owned() }).into_response())
}

async fn no_route(request: Request) -> ApiError {
    let path = request.uri().path();
    ApiError::new(StatusCode::NOT_FOUND, format!("this version has no route {} {path}", request.method()))
        .in_elasticjob(format!("No handler found for [{}/].", path.trim_end_matches('/')))
}

async fn no_method(request: Request) -> ApiError {
    let status = if is_v1(&request) { StatusCode::METHOD_NOT_ALLOWED } else { StatusCode::NOT_FOUND };
    ApiError { status, ..no_route(request).await }
}

/// Gives an error the form of the API that was called.
async fn render_errors(request: Request, next: Next) -> Response {
    let compatible = request.uri().path().starts_with("/api/") && !is_v1(&request);
    let mut response = next.run(request).await;
    match response.extensions_mut().remove::<ApiError>() {
        Some(error) if compatible => error.into_elasticjob_response(),
        Some(error) => error.into_problem_response(),
        None if compatible => labelled_as_json(response),
        None => response.into_response(),
    }
}

fn is_v1(request: &Request) -> bool {
    request.uri().path().starts_with("/api/v1/")
}
