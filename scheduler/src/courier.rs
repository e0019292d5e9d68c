//! Takes the outbox's messages to their receivers. Whether to try again is the core's to decide.

mod hooks;
mod mail;

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use belfry_common::alert::{Channel, Way};
use belfry_common::proto::{Alert, shorten};
use belfry_common::secret::Quotable;
use reqwest::{Client, Response};
use serde_json::Value;
use tokio::runtime::Handle;

use crate::core::{Delivery, Letter};
use crate::run_json::run_with_shards;

const CALLBACK_PATIENCE: Duration = Duration::from_secs(10);
const MAX_ERROR_BYTES: usize = 500;

pub fn deliver(runtime: &Handle, delivery: Delivery, done: impl FnOnce(Result<(), String>) + Send + 'static) {
    runtime.spawn(async move {
        let outcome = match &delivery.letter {
            Letter::Callback(url, run) => {
                post(delivery.id, url, &run_with_shards(run), CALLBACK_PATIENCE).await.map(drop)
            }
            Letter::Alert(alert) => send_alert(delivery.id, alert).await,
        };
        let props = if let Letter::Alert(alert) = &delivery.letter { Some(&alert.props) } else { None };
        let describe = |error: anyhow::Error| {
            Quotable::among(props.into_iter().flatten()).mask(&error.root_cause().to_string())
        };
        done(outcome.map_err(|error| shorten(describe(error), MAX_ERROR_BYTES)));
    });
}

async fn send_alert(id: u64, alert: &Alert) -> anyhow::Result<()> {
    let text = match alert.held_back {
        0 | 1 => alert.text.clone(),
        count => format!("{count} alerts were held back by the rate limit. The first:\n{}", alert.text),
    };
    match Channel::of(alert.handler(), &alert.props)?.context("its handler sends nothing")?.way {
        Way::Mail(mail) => mail::send(*mail, &text).await,
        Way::Hook(hook) => hooks::send(id, alert, &hook, &text).await,
    }
}

async fn post(id: u64, url: &str, body: &Value, patience: Duration) -> anyhow::Result<Response> {
    let request = client()?.post(url).header("Belfry-Delivery", format!("{id:014x}")).timeout(patience);
    // The URL may hold a secret.
    let response = request.json(body).send().await.map_err(reqwest::Error::without_url)?;
    ensure!(response.status().is_success(), "it answered {}", response.status());
    Ok(response)
}

/// Made when it is first needed, since loading the system's certificates takes memory.
fn client() -> anyhow::Result<&'static Client> {
    static CLIENT: OnceLock<Result<Client, String>> = OnceLock::new();
    let builder = || Client::builder().redirect(reqwest::redirect::Policy::none());
    // A machine without certificates can still use http.
    let build = || {
        builder().build().or_else(|_| builder().tls_certs_only([]).build()).map_err(|error| error.to_string())
    };
    CLIENT.get_or_init(build).as_ref().map_err(|error| anyhow!("{error}"))
}
