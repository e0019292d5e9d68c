//! A standby passes calls to the leader, and holds them while there is none.

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use tokio::time::{Instant, timeout, timeout_at};

use crate::api::error::{ApiError, Reply};
use crate::api::extract::read_body;
use crate::api::forwarder::{Failure, Forwarder, RETRY_PAUSE, destination, is_upload, refuse_second_hop};
use crate::api::services::{Services, Shared};
use crate::election::leadership::{Leadership, LeadershipWatch};

pub async fn to_leader(State(services): Shared, request: Request, next: Next) -> Reply<Response> {
    let _call = services.calls.read().await;
    if !services.stands_by() {
        return Ok(next.run(request).await);
    }
    let (parts, body) = request.into_parts();
    if let Some(forwarder) = services.forwarder.as_ref().filter(|_| is_upload(&parts)) {
        return pass_on_upload(forwarder, &services.leadership, &parts, body).await;
    }
    let (body, _share) = read_body(&parts, body).await?;
    match pass_on(&services, &parts, &body).await? {
        Some(response) => Ok(response),
        None => Ok(next.run(Request::from_parts(parts, body.into())).await),
    }
}

/// Gives the leader's answer, or `None` if this scheduler leads.
pub async fn pass_on(services: &Services, parts: &Parts, body: &Bytes) -> Reply<Option<Response>> {
    let leadership = &services.leadership;
    let Some(forwarder) = services.forwarder.as_ref().filter(|_| services.stands_by()) else {
        return Ok(None);
    };
    if let Some(refusal) = refuse_second_hop(&parts.headers) {
        return Ok(Some(refusal));
    }
    let deadline = Instant::now() + forwarder.wait_limit;
    loop {
        let Ok(destination) = timeout_at(deadline, leadership.until(destination)).await else {
            return Err(ApiError::unavailable(leadership.read(Leadership::why_no_leader)));
        };
        let Some(leader) = destination else { return Ok(None) };
        match forwarder.send(leadership, leader, parts, body.clone()).await {
            Ok(response) => return Ok(Some(response)),
            Err(Failure::Harmless(_)) if Instant::now() < deadline => tokio::time::sleep(RETRY_PAUSE).await,
            Err(Failure::Harmless(why)) if leadership.read(|current| current.obstacle.is_none()) => {
                return Err(ApiError::unavailable(why));
            }
            Err(Failure::Harmless(_)) => {
                return Err(ApiError::unavailable(leadership.read(Leadership::why_no_leader)));
            }
            Err(Failure::Unclear(why)) => return Err(ApiError::unavailable(why)),
        }
    }
}

/// It is too large to hold, so it is passed on as it arrives, and only once.
async fn pass_on_upload(
    forwarder: &Forwarder,
    leadership: &LeadershipWatch,
    parts: &Parts,
    body: Body,
) -> Reply<Response> {
    if let Some(refusal) = refuse_second_hop(&parts.headers) {
        return Ok(refusal);
    }
    let leader = timeout(forwarder.wait_limit, leadership.until(destination)).await.ok().flatten();
    let leader = leader.ok_or_else(|| ApiError::unavailable(leadership.read(Leadership::why_no_leader)))?;
    let sent =
        forwarder.send(leadership, leader, parts, reqwest::Body::wrap_stream(body.into_data_stream())).await;
    sent.map_err(|(Failure::Harmless(why) | Failure::Unclear(why))| ApiError::unavailable(why))
}
