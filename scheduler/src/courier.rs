//! Takes the outbox's messages to their receivers. Whether to try again is the core's to decide.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use reqwest::Client;
use tokio::runtime::Handle;

use crate::core::Delivery;
use crate::run_json::run_with_shards;

const PATIENCE: Duration = Duration::from_secs(10);

pub fn deliver(runtime: &Handle, delivery: Delivery, done: impl FnOnce(Result<(), String>) + Send + 'static) {
    runtime.spawn(async move { done(post(delivery).await.map_err(|error| error.root_cause().to_string())) });
}

async fn post(delivery: Delivery) -> anyhow::Result<()> {
    let request = client()?.post(&delivery.url).header("Belfry-Delivery", format!("{:014x}", delivery.id));
    // The URL may hold a secret.
    let response =
        request.json(&run_with_shards(&delivery.run)).send().await.map_err(reqwest::Error::without_url)?;
    ensure!(response.status().is_success(), "it answered {}", response.status());
    Ok(())
}

/// Made when it is first needed, since loading the system's certificates takes memory.
fn client() -> anyhow::Result<&'static Client> {
    static CLIENT: OnceLock<Result<Client, String>> = OnceLock::new();
    let builder = || Client::builder().timeout(PATIENCE).redirect(reqwest::redirect::Policy::none());
    // A machine without certificates can still use http.
    let build = || {
        builder().build().or_else(|_| builder().tls_certs_only([]).build()).map_err(|error| error.to_string())
    };
    CLIENT.get_or_init(build).as_ref().map_err(|error| anyhow!("{error}"))
}
