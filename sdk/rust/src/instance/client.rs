//! Calls to whichever of the schedulers answers.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Certificate, Method, RequestBuilder, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Result;

pub(super) const CALL_LIMIT: Duration = Duration::from_secs(10);
pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(50);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Client {
    http: reqwest::Client,
    urls: Vec<Url>,
    current: AtomicUsize,
}

pub(super) struct Failure {
    /// `None` if no answer came.
    pub status: Option<u16>,
    pub message: String,
}

impl Failure {
    /// Whether the scheduler has judged the call, and is not just down or full.
    pub fn is_refusal(&self) -> bool {
        self.status.is_some_and(|status| status < 500 && status != 429)
    }
}

impl Client {
    pub fn new(urls: &str, token: &str, ca_file: Option<&Path>) -> Result<Self> {
        let parse = |url| Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let listed = urls.split(',').map(str::trim).filter(|url| !url.is_empty()).map(parse);
        let listed = listed.collect::<Option<Vec<_>>>().filter(|listed| !listed.is_empty());
        let urls =
            listed.ok_or(format!("url: '{urls}' is not a list such as http://s1:8899,http://s2:8899"))?;
        let login = HeaderValue::from_str(&format!("Bearer {}", token.trim())).ok();
        let login = login.filter(|_| token.is_ascii() && !token.trim().is_empty());
        let mut login = login.ok_or("token: it is empty, or has characters that no token has")?;
        login.set_sensitive(true);
        let json = HeaderValue::from_static("application/json");
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .default_headers(HeaderMap::from_iter([(AUTHORIZATION, login), (CONTENT_TYPE, json)]))
            // Shorter than the scheduler's own limit, so that it never closes a connection as we use it.
            .pool_idle_timeout(Duration::from_secs(20));
        if let Some(path) = ca_file {
            let found = std::fs::read(path).ok().and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
            let problem = format!("ca_file: cannot read a PEM certificate from {}", path.display());
            builder = builder.tls_certs_only(found.filter(|found| !found.is_empty()).ok_or(problem)?);
        } else if urls.iter().all(|url| url.scheme() == "http") {
            // The machine need not have any authorities then.
            builder = builder.tls_certs_only([]);
        }
        Ok(Self { http: builder.build()?, urls, current: AtomicUsize::new(0) })
    }

    /// A call that no scheduler serves makes the next go to the next URL. `limit` is for each wait for bytes.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        limit: Duration,
        complete: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> std::result::Result<T, Failure> {
        let index = self.current.load(Ordering::Relaxed);
        let (mut url, scheduler) =
            (self.urls[index].clone(), self.urls[index].origin().ascii_serialization());
        url.path_segments_mut().expect("it is HTTP").pop_if_empty().extend(["api", "v1"]).extend(path);
        let failure = match exchange(complete(self.http.request(method, url)), limit).await {
            Ok((200..300, body)) => {
                match serde_json::from_slice(if body.is_empty() { b"null" } else { &body }) {
                    Ok(reply) => return Ok(reply),
                    Err(error) => {
                        Failure { status: None, message: format!("{scheduler} is no scheduler: {error}") }
                    }
                }
            }
            Ok((status, body)) => Failure {
                status: Some(status),
                message: format!("{scheduler} answers {status}: {}", detail(&body)),
            },
            Err(error) => {
                let first: &dyn std::error::Error = &*error;
                let cause =
                    std::iter::successors(Some(first), |error| error.source()).last().unwrap_or(first);
                Failure { status: None, message: format!("{scheduler} does not answer: {cause}") }
            }
        };
        if failure.status.is_none_or(|status| status >= 500) {
            self.current.store((index + 1) % self.urls.len(), Ordering::Relaxed);
        }
        Err(failure)
    }
}

async fn exchange(request: RequestBuilder, limit: Duration) -> Result<(u16, Vec<u8>)> {
    let (mut response, mut body) = (tokio::time::timeout(limit, request.send()).await??, Vec::new());
    while let Some(chunk) = tokio::time::timeout(limit, response.chunk()).await?? {
        body.extend_from_slice(&chunk);
    }
    Ok((response.status().as_u16(), body))
}

fn detail(body: &[u8]) -> String {
    match serde_json::from_slice::<Value>(body).unwrap_or_default()["detail"].as_str() {
        Some(detail) => detail.to_owned(),
        None => String::from_utf8_lossy(&body[..body.len().min(200)]).trim().to_owned(),
    }
}
