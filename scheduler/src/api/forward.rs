//! A standby passes calls to the leader, and holds them while there is none.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header, request::Parts};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout, timeout_at};

use super::extract::read_body;
use super::{ApiError, Reply, Services, Shared};
use crate::artifacts::TRANSFER_LIMIT;
use crate::standing::{Board, Standing};
use crate::tls::TlsFiles;

/// On a request: it comes from a standby, and must not be passed on again.
pub const FORWARDED: &str = "belfry-forwarded";
/// On the answer to such a request: nothing was done.
const NOT_LEADER: &str = "belfry-not-leader";
const CONNECT_LIMIT: Duration = Duration::from_secs(1);
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
const PROBE_LIMIT: Duration = Duration::from_millis(700);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Forwarder {
    pub client: reqwest::Client,
    /// How long a call may wait for a leader.
    pub patience: Duration,
}

enum Failure {
    /// The leader did not get the call, or it changes nothing, so it can be made again.
    Harmless(String),
    Unclear(String),
}

impl Forwarder {
    pub fn new(tls: Option<&TlsFiles>, session_timeout: Duration) -> anyhow::Result<Self> {
        let mut builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        // Shorter than the leader's own limit, so that it never closes a connection as we use it.
        builder = builder.connect_timeout(CONNECT_LIMIT).pool_idle_timeout(Duration::from_secs(20));
        if let Some(authorities) = tls.map_or(Ok(Some(Vec::new())), TlsFiles::authorities)? {
            builder = builder.tls_certs_only(authorities);
        }
        Ok(Self { client: builder.build()?, patience: session_timeout + Duration::from_secs(2) })
    }

    /// Whether a call that this standby passed on would be served.
    pub async fn check_leader(&self, board: &Board) -> Result<(), String> {
        let known = board.read(|standing| {
            Some(standing.leader.as_ref().filter(|_| standing.obstacle.is_none())?.url.clone())
        });
        let leader = known.ok_or_else(|| board.read(Standing::why_no_leader))?;
        let (probe, ()) = Request::get("/healthz").body(()).expect("it is valid").into_parts();
        match timeout(PROBE_LIMIT, self.send(board, leader.clone(), &probe, Bytes::new())).await {
            Ok(Ok(response)) if response.status().is_success() => Ok(()),
            Ok(Err(Failure::Harmless(why) | Failure::Unclear(why))) => Err(why),
            Ok(Ok(_)) | Err(_) => Err(format!("the leader at {leader} is not serving")),
        }
    }

    async fn send(
        &self,
        board: &Board,
        leader: String,
        parts: &Parts,
        body: impl Into<reqwest::Body>,
    ) -> Result<Response, Failure> {
        let path = parts.uri.path_and_query().map_or("/", |path| path.as_str());
        let mut headers = end_to_end(parts.headers.clone());
        headers.remove(header::CONTENT_LENGTH);
        let request = self.client.request(parts.method.clone(), format!("{leader}{path}")).headers(headers);
        let limit = if is_upload(parts) { TRANSFER_LIMIT } else { ANSWER_LIMIT };
        let sent = timeout(limit, request.header(FORWARDED, "1").body(body).send());
        let failure = |harmless: bool, what: String| match format!("the leader at {leader} {what}") {
            why if harmless || parts.method.is_safe() => Failure::Harmless(why),
            why => Failure::Unclear(format!("{why}, so the change may or may not have been made")),
        };
        let response = tokio::select! {
            answer = sent => match answer {
                Ok(Ok(response)) => response,
                Ok(Err(error)) if error.is_connect() => {
                    return Err(failure(true, format!("cannot be reached: {}", belfry_connect::web::cause_of(error))));
                }
                Ok(Err(_)) | Err(_) => return Err(failure(false, "did not answer".into())),
            },
            () = replaced(board.clone(), leader.clone()) => return Err(failure(false, "was replaced before it answered".into())),
        };
        if response.headers().contains_key(NOT_LEADER) {
            return Err(failure(
                true,
                "says that it does not lead; check that its hostname is one that leads to it".into(),
            ));
        }
        let (mut head, body) = axum::http::Response::from(response).into_parts();
        (head.headers, head.version) = (end_to_end(head.headers), parts.version);
        // An error, so that a followed log that is cut short does not look complete.
        let cut = stream::once(replaced(board.clone(), leader))
            .map(|()| Some(Err(axum::Error::new("the leader was replaced"))));
        let whole = body
            .into_data_stream()
            .map(|chunk| Some(chunk.map_err(axum::Error::new)))
            .chain(stream::iter([None]));
        let chunks = stream::select(whole, cut).scan((), |(), chunk| std::future::ready(chunk));
        Ok(Response::from_parts(head, Body::from_stream(chunks)))
    }
}

pub async fn to_leader(State(services): Shared, request: Request, next: Next) -> Reply<Response> {
    let _call = services.calls.read().await;
    if !services.stands_by() {
        return Ok(next.run(request).await);
    }
    let (parts, body) = request.into_parts();
    if let Some(forwarder) = services.forwarder.as_ref().filter(|_| is_upload(&parts)) {
        return pass_on_upload(forwarder, &services.board, &parts, body).await;
    }
    let (body, _share) = read_body(&parts, body).await?;
    match pass_on(&services, &parts, &body).await? {
        Some(response) => Ok(response),
        None => Ok(next.run(Request::from_parts(parts, body.into())).await),
    }
}

/// Gives the leader's answer, or `None` if this scheduler leads.
pub async fn pass_on(services: &Services, parts: &Parts, body: &Bytes) -> Reply<Option<Response>> {
    let board = &services.board;
    let Some(forwarder) = services.forwarder.as_ref().filter(|_| services.stands_by()) else {
        return Ok(None);
    };
    if let Some(refusal) = refuse_second_hop(&parts.headers) {
        return Ok(Some(refusal));
    }
    let deadline = Instant::now() + forwarder.patience;
    loop {
        let Ok(destination) = timeout_at(deadline, board.until(destination)).await else {
            return Err(ApiError::unavailable(board.read(Standing::why_no_leader)));
        };
        let Some(leader) = destination else { return Ok(None) };
        match forwarder.send(board, leader, parts, body.clone()).await {
            Ok(response) => return Ok(Some(response)),
            Err(Failure::Harmless(_)) if Instant::now() < deadline => tokio::time::sleep(RETRY_PAUSE).await,
            Err(Failure::Harmless(why)) if board.read(|standing| standing.obstacle.is_none()) => {
                return Err(ApiError::unavailable(why));
            }
            Err(Failure::Harmless(_)) => {
                return Err(ApiError::unavailable(board.read(Standing::why_no_leader)));
            }
            Err(Failure::Unclear(why)) => return Err(ApiError::unavailable(why)),
        }
    }
}

/// It is too large to hold, so it is passed on as it arrives, and only once.
async fn pass_on_upload(forwarder: &Forwarder, board: &Board, parts: &Parts, body: Body) -> Reply<Response> {
    if let Some(refusal) = refuse_second_hop(&parts.headers) {
        return Ok(refusal);
    }
    let leader = timeout(forwarder.patience, board.until(destination)).await.ok().flatten();
    let leader = leader.ok_or_else(|| ApiError::unavailable(board.read(Standing::why_no_leader)))?;
    let sent =
        forwarder.send(board, leader, parts, reqwest::Body::wrap_stream(body.into_data_stream())).await;
    sent.map_err(|(Failure::Harmless(why) | Failure::Unclear(why))| ApiError::unavailable(why))
}

fn is_upload(parts: &Parts) -> bool {
    parts.uri.path().strip_prefix("/api/v1/apps/").is_some_and(|rest| rest.ends_with("/artifact"))
}

/// For a standby that gets a call which another has passed on.
pub fn refuse_second_hop(headers: &HeaderMap) -> Option<Response> {
    headers
        .contains_key(FORWARDED)
        .then(|| (StatusCode::SERVICE_UNAVAILABLE, [(NOT_LEADER, "1")]).into_response())
}

/// `Some(None)` is this scheduler.
fn destination(standing: &Standing) -> Option<Option<String>> {
    standing.term.map(|_| None).or_else(|| Some(Some(standing.leader.as_ref()?.url.clone())))
}

/// A leader that has only just stepped down still answers the calls that it took, so it gets a moment.
async fn replaced(board: Board, leader: String) {
    board.until(|standing| destination(standing).filter(|now| now.as_ref() != Some(&leader))).await;
    tokio::time::sleep(5 * RETRY_PAUSE).await;
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    for name in ["connection", "expect", "host", "keep-alive", "te", "transfer-encoding", "upgrade"] {
        headers.remove(name);
    }
    headers
}
