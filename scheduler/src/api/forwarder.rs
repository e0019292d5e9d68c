//! How a standby sends one call to the leader.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header, request::Parts};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use tokio::time::timeout;

use crate::artifacts::TRANSFER_LIMIT;
use crate::election::leadership::{Leadership, LeadershipWatch};
use crate::tls::TlsFiles;

/// On a request: it comes from a standby, and must not be passed on again.
pub const FORWARDED: &str = "belfry-forwarded";
/// On the answer to such a request: nothing was done.
const NOT_LEADER: &str = "belfry-not-leader";
const CONNECT_LIMIT: Duration = Duration::from_secs(1);
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
const PROBE_LIMIT: Duration = Duration::from_millis(700);
pub const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Forwarder {
    pub client: reqwest::Client,
    /// How long a call may wait for a leader.
    pub wait_limit: Duration,
}

pub enum Failure {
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
        Ok(Self { client: builder.build()?, wait_limit: session_timeout + Duration::from_secs(2) })
    }

    /// Whether a call that this standby passed on would be served.
    pub async fn check_leader(&self, leadership: &LeadershipWatch) -> Result<(), String> {
        let known = leadership.read(|current| {
            Some(current.leader.as_ref().filter(|_| current.obstacle.is_none())?.url.clone())
        });
        let leader = known.ok_or_else(|| leadership.read(Leadership::why_no_leader))?;
        let (probe, ()) = Request::get("/healthz").body(()).expect("it is valid").into_parts();
        match timeout(PROBE_LIMIT, self.send(leadership, leader.clone(), &probe, Bytes::new())).await {
            Ok(Ok(response)) if response.status().is_success() => Ok(()),
            Ok(Err(Failure::Harmless(why) | Failure::Unclear(why))) => Err(why),
            Ok(Ok(_)) | Err(_) => Err(format!("the leader at {leader} is not serving")),
        }
    }

    pub async fn send(
        &self,
        leadership: &LeadershipWatch,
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
            () = replaced(leadership.clone(), leader.clone()) => return Err(failure(false, "was replaced before it answered".into())),
        };
        if response.headers().contains_key(NOT_LEADER) {
            return Err(failure(
                true,
                "says that it does not lead; check that its hostname is one that leads to it".into(),
            ));
        }
        let (mut head, body) = axum::http::Response::from(response).into_parts();
        head.headers = end_to_end(head.headers);
        head.version = parts.version;
        // An error, so that a followed log that is cut short does not look complete.
        let cut = stream::once(replaced(leadership.clone(), leader))
            .map(|()| Some(Err(axum::Error::new("the leader was replaced"))));
        let whole = body
            .into_data_stream()
            .map(|chunk| Some(chunk.map_err(axum::Error::new)))
            .chain(stream::iter([None]));
        let chunks = stream::select(whole, cut).scan((), |(), chunk| std::future::ready(chunk));
        Ok(Response::from_parts(head, Body::from_stream(chunks)))
    }
}

pub fn is_upload(parts: &Parts) -> bool {
    parts.uri.path().strip_prefix("/api/v1/apps/").is_some_and(|rest| rest.ends_with("/artifact"))
}

/// For a standby that gets a call which another has passed on.
pub fn refuse_second_hop(headers: &HeaderMap) -> Option<Response> {
    headers
        .contains_key(FORWARDED)
        .then(|| (StatusCode::SERVICE_UNAVAILABLE, [(NOT_LEADER, "1")]).into_response())
}

/// `Some(None)` is this scheduler.
pub fn destination(current: &Leadership) -> Option<Option<String>> {
    current.term.map(|_| None).or_else(|| Some(Some(current.leader.as_ref()?.url.clone())))
}

/// A leader that has only just stepped down still answers the calls that it took, so it gets a moment.
async fn replaced(leadership: LeadershipWatch, leader: String) {
    leadership.until(|current| destination(current).filter(|now| now.as_ref() != Some(&leader))).await;
    tokio::time::sleep(5 * RETRY_PAUSE).await;
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    for name in ["connection", "expect", "host", "keep-alive", "te", "transfer-encoding", "upgrade"] {
        headers.remove(name);
    }
    headers
}
