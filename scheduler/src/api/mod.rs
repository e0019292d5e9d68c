//! The HTTP port: ElasticJob's routes under `/api`, Belfry's under `/api/v1`, the console, and the agents' stream.
//! Both APIs are views of one model, and neither decides anything.

mod access;
mod artifacts;
mod audit;
mod auth;
mod compat;
mod connections;
mod console;
mod error;
mod extract;
mod forward;
pub mod json;
mod local_peer;
mod logout;
mod metrics;
mod oidc;
mod openapi;
mod overflow;
mod server;
mod stored_logins;
mod streamed;
mod v1;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::json;
use tokio::sync::{Mutex, RwLock};
use tokio::time::Instant;
use utoipa_axum::{router::OpenApiRouter, routes};

pub use auth::Auth;
pub use forward::Forwarder;
pub use local_peer::Peer;
pub use oidc::SingleSignOn;
pub use server::serve;
pub use v1::LiteRegistry;

use crate::artifacts::Artifacts;
use crate::driver::{Driver, Unavailable};
use crate::history::LedgerReader;
use crate::offers::{AgentGate, Links, Mesos};
use crate::payloads::Payloads;
use crate::standing::{Board, Standing};
use error::ApiError;

pub struct Services {
    pub driver: Driver,
    pub ledger: LedgerReader,
    pub links: Links,
    pub payloads: Payloads,
    pub auth: Auth,
    pub single_sign_on: Option<SingleSignOn>,
    pub artifacts: Arc<Artifacts>,
    /// Without one, the store's own holds.
    pub agent_token: Option<String>,
    pub board: Board,
    /// Set in a cluster.
    pub forwarder: Option<Forwarder>,
    /// Each call holds it for reading, so that a scheduler that is stopping can wait for them.
    pub calls: RwLock<()>,
    pub mesos: Option<Mesos>,
    pub lite: Option<Arc<LiteRegistry>>,
    /// When an operator last asked for a reconciliation.
    pub reconciled_at: Mutex<Option<Instant>>,
    pub url: String,
    /// The zone of a job that names none.
    pub time_zone: String,
    /// Until when `/healthz` waits for the local agent, so that a healthy scheduler can run work.
    pub awaits_local_agent: Option<Instant>,
}

/// Each comes with its description, so none can be missing from the OpenAPI document.
type Routes = OpenApiRouter<Arc<Services>>;
type Shared = State<Arc<Services>>;
type Reply<T = Json<serde_json::Value>> = Result<T, ApiError>;

impl Services {
    fn stands_by(&self) -> bool {
        self.forwarder.is_some() && self.board.read(|standing| standing.term.is_none())
    }

    /// The key that signs tokens. A new standby may have to wait for it.
    pub async fn signing_key(&self) -> Result<Vec<u8>, Unavailable> {
        let patience = self.forwarder.as_ref().map_or(Duration::ZERO, |forwarder| forwarder.patience);
        let key = self.board.until(|standing| Some(standing.identity.as_ref()?.signing_key.clone()));
        tokio::time::timeout(patience, key)
            .await
            .map_err(|_| Unavailable::Down(self.board.read(Standing::why_no_leader)))
    }
}

pub fn router(services: Arc<Services>, agents: AgentGate) -> Router {
    let agents = agents.into_service();
    let guarded = compat::routes()
        .merge(leaders_routes())
        .fallback(no_route)
        .method_not_allowed_fallback(no_method)
        .layer(middleware::from_fn_with_state(services.clone(), access::authorize))
        .layer(middleware::from_fn_with_state(services.clone(), forward::to_leader))
        .merge(Router::from(own_routes()).method_not_allowed_fallback(no_method))
        .layer(middleware::from_fn_with_state(services.clone(), auth::guard));
    Router::from(open_routes())
        .merge(console::routes())
        .merge(artifacts::routes())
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
    Routes::new()
        .routes(routes!(health))
        .routes(routes!(auth::login))
        .routes(routes!(oidc::status))
        .routes(routes!(oidc::start))
        .routes(routes!(oidc::finish))
}

/// A standby answers these itself.
fn own_routes() -> Routes {
    v1::own_routes().routes(routes!(metrics::get))
}

fn leaders_routes() -> Routes {
    v1::routes().routes(routes!(openapi::get)).routes(routes!(logout::logout))
}

/// Whether calls are served
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, body = ref("Health"))))]
async fn health(State(services): Shared, headers: HeaderMap) -> Reply<Response> {
    if let Some(deadline) = services.awaits_local_agent.filter(|deadline| *deadline > Instant::now()) {
        let joined = services.driver.until(|core| core.has_local_agent().then_some(()));
        let _ = tokio::time::timeout_at(deadline, joined).await;
    }
    match services.forwarder.as_ref().filter(|_| services.stands_by()) {
        None => services.driver.change(|_| ()).await?,
        Some(_) if let Some(refusal) = forward::refuse_second_hop(&headers) => return Ok(refusal),
        Some(forwarder) => {
            forwarder.check_leader(&services.board).await.map_err(ApiError::unavailable)?;
            services.signing_key().await?;
        }
    }
    Ok(Json(json!({ "status": "ok" })).into_response())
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
        None if compatible => compat::labelled_as_json(response),
        None => response.into_response(),
    }
}

fn is_v1(request: &Request) -> bool {
    request.uri().path().starts_with("/api/v1/")
}
