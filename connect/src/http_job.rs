//! The request of an HTTP job.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use belfry_common::proto::HttpRequest;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::{Attempt, Policy};
use reqwest::{Client, StatusCode};

use crate::web::{build_client, cause_of};

const MAX_CLIENTS: usize = 16;
const MAX_REDIRECTS: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum NoAnswer {
    #[error("timed out (http.{0}.timeout.milliseconds)")]
    TimedOut(&'static str),
    #[error("got no answer: {0}")]
    Broken(String),
    #[error("was not sent, since its header {0} would not be one line of text")]
    BadHeader(String),
}

impl From<reqwest::Error> for NoAnswer {
    fn from(error: reqwest::Error) -> Self {
        match (error.is_timeout(), error.is_connect()) {
            (true, true) => Self::TimedOut("connect"),
            (true, false) => Self::TimedOut("read"),
            (false, _) => Self::Broken(cause_of(error)),
        }
    }
}

pub fn is_success(status: StatusCode) -> bool {
    status.as_u16() < 400
}

/// `on_body` gets the answer's body in pieces.
pub async fn exchange(
    request: HttpRequest,
    context: &str,
    mut on_body: impl FnMut(&[u8]),
) -> Result<StatusCode, NoAnswer> {
    let mut call = client(&request)?.request(request.method.parse().unwrap_or_default(), request.url);
    call = call.header("shardingContext", as_ascii(context));
    call = request.content_type.into_iter().fold(call, |call, kind| call.header(header::CONTENT_TYPE, kind));
    let mut headers = HeaderMap::new();
    for (name, value) in request.headers {
        let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
        let (name, value) = header.ok_or(NoAnswer::BadHeader(name))?;
        headers.append(name, value);
    }
    call = call.headers(headers);
    let mut response = request.body.into_iter().fold(call, |call, body| call.body(body)).send().await?;
    while let Some(chunk) = response.chunk().await? {
        on_body(&chunk);
    }
    Ok(response.status())
}

/// A header may hold a secret, which must not go to another server.
fn follow_within_origin(redirect: Attempt) -> reqwest::redirect::Action {
    match redirect.previous() {
        [first, ..] if first.origin() != redirect.url().origin() => redirect.error(
            "it was redirected to another server, which must not get its headers; give that URL as http.uri",
        ),
        earlier if earlier.len() > MAX_REDIRECTS => redirect.error("too many redirects"),
        _ => redirect.follow(),
    }
}

/// Kept by their settings, since making one reads the system's certificates.
fn client(request: &HttpRequest) -> reqwest::Result<Client> {
    static CLIENTS: Mutex<BTreeMap<([Duration; 2], bool), Client>> = Mutex::new(BTreeMap::new());
    let timeouts = [request.connect_timeout_ms, request.read_timeout_ms].map(Duration::from_millis);
    let settings @ ([connect, read], has_headers) = (timeouts, !request.headers.is_empty());
    let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
    if !clients.contains_key(&settings) {
        // A connection that the server has closed meanwhile would fail an attempt.
        let builder = || {
            Client::builder()
                .user_agent("belfry")
                // It would hand the URL, which may hold a secret, to wherever a redirect leads.
                .referer(false)
                .redirect(if has_headers { Policy::custom(follow_within_origin) } else { Policy::default() })
                .connect_timeout(connect)
                .read_timeout(read)
                .pool_max_idle_per_host(0)
        };
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        clients.insert(settings, build_client(builder)?);
    }
    Ok(clients[&settings].clone())
}

/// The same JSON in a form that a header can carry.
fn as_ascii(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}
