//! What the HTTP clients share.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, ClientBuilder, Response};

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
    ensure!(response.status().is_success(), "it answered {}", response.status());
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
