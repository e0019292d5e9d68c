//! What the HTTP clients share.

use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use anyhow::{anyhow, ensure};
use reqwest::header::{CONTENT_TYPE, DATE, RETRY_AFTER};
use reqwest::{Client, ClientBuilder, Response, StatusCode};

/// An answer that is not a success.
#[derive(Debug, thiserror::Error)]
#[error("the server answered {status}{}", retry_after.map_or(String::new(), |wait| format!(", and asks to wait {} s", wait.as_secs())))]
pub struct Refused {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
}

impl Refused {
    pub fn of(response: &Response) -> Self {
        let header = |name| response.headers().get(name)?.to_str().ok();
        let time = |name| httpdate::parse_http_date(header(name)?).ok();
        let in_seconds =
            header(RETRY_AFTER).and_then(|text| text.trim().parse().ok()).map(Duration::from_secs);
        // By the server's own clock, if it says what that shows.
        let as_time = || time(RETRY_AFTER)?.duration_since(time(DATE).unwrap_or_else(SystemTime::now)).ok();
        Self { status: response.status(), retry_after: in_seconds.or_else(as_time) }
    }
}

/// Why a callback or an alert was not delivered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Undelivered {
    pub problem: String,
    /// For how long the receiver wants no more messages.
    pub retry_after: Option<Duration>,
}

impl From<anyhow::Error> for Undelivered {
    fn from(error: anyhow::Error) -> Self {
        let retry_after = error.downcast_ref::<Refused>().and_then(|refused| refused.retry_after);
        Self { problem: error.root_cause().to_string(), retry_after }
    }
}

/// Delivers a callback or an alert.
pub async fn post(id: u64, url: &str, json: String, wait_limit: Duration) -> anyhow::Result<Response> {
    let request = client()?.post(url).header("Belfry-Delivery", format!("{id:014x}")).timeout(wait_limit);
    // The URL may hold a secret.
    let response = request
        .header(CONTENT_TYPE, "application/json")
        .body(json)
        .send()
        .await
        .map_err(reqwest::Error::without_url)?;
    ensure!(response.status().is_success(), Refused::of(&response));
    Ok(response)
}

/// A machine without certificates can still use http.
pub fn build_client(builder: impl Fn() -> ClientBuilder) -> reqwest::Result<Client> {
    builder().build().or_else(|_| builder().tls_certs_only([]).build())
}

/// What went wrong at the bottom, and without the URL, which may hold a secret.
pub fn cause_of(error: reqwest::Error) -> String {
    anyhow::Error::from(error.without_url()).root_cause().to_string()
}

/// Made when it is first needed, since loading the system's certificates takes memory.
fn client() -> anyhow::Result<&'static Client> {
    static CLIENT: OnceLock<Result<Client, String>> = OnceLock::new();
    let build =
        || build_client(|| Client::builder().redirect(reqwest::redirect::Policy::none())).map_err(cause_of);
    CLIENT.get_or_init(build).as_ref().map_err(|error| anyhow!("{error}"))
}

/// What a scheduler says of a call that it has refused, or else the status.
pub async fn detail_of(answer: reqwest::Response) -> String {
    let status = answer.status();
    let problem: serde_json::Value = answer.json().await.unwrap_or_default();
    problem["detail"].as_str().unwrap_or(status.as_str()).to_owned()
}
