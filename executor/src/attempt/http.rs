//! An attempt of an HTTP job, which the agent makes itself.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use belfry_common::id::AttemptId;
use belfry_common::proto::{AttemptState, HttpRequest, Outcome, ReasonCode, Report};
use belfry_common::time::now_millis;
use reqwest::{Client, StatusCode, header};

use super::leash::interruption;
use super::{Order, running_report};
use crate::logs::Log;

const MAX_CLIENTS: usize = 16;

pub(super) async fn send(order: &mut Order<impl Fn(Report)>) -> Report {
    let Order { launch, log, leash, on_news } = order;
    let (request, lease, mut started_at) =
        (launch.http.clone().unwrap_or_default(), leash.lease.clone(), None);
    let exchange = async {
        lease.granted().await;
        on_news(running_report(launch, *started_at.insert(now_millis())));
        exchange(request, &launch.sharding_context().to_string(), log).await
    };
    let id = AttemptId(launch.attempt_id);
    let failed = |code: ReasonCode, what: String| Report::ended(id, AttemptState::Failed, code.because(what));
    let report = tokio::select! {
        biased;
        why = interruption(launch, leash) => {
            let (state, reason) = why.outcome(launch);
            Report::ended(id, state, reason)
        }
        answer = exchange => match answer {
            Ok(status) => {
                let outcome = Some(Outcome { message: Some(format!("HTTP {status}")), ..Default::default() }.into());
                match status.as_u16() {
                    ..400 => Report { attempt_id: id.0, state: AttemptState::Succeeded.into(), outcome, ..Default::default() },
                    400.. => Report { outcome, ..failed(ReasonCode::Http, format!("got HTTP {status}")) },
                }
            }
            Err(error) if error.is_timeout() => {
                let prop = if error.is_connect() { "connect" } else { "read" };
                Report::ended(id, AttemptState::TimedOut, ReasonCode::Timeout.because(format!("timed out (http.{prop}.timeout.milliseconds)")))
            }
            // Without the URL, which may hold a secret.
            Err(error) => failed(ReasonCode::Http, format!("got no answer: {}", anyhow::Error::from(error.without_url()).root_cause())),
        },
    };
    Report { started_at, ..report }
}

/// The answer's body is the attempt's log.
async fn exchange(request: HttpRequest, context: &str, log: &Log) -> reqwest::Result<StatusCode> {
    let mut call = client(&request)?.request(request.method.parse().unwrap_or_default(), request.url);
    call = call.header("shardingContext", as_ascii(context));
    call = request.content_type.into_iter().fold(call, |call, kind| call.header(header::CONTENT_TYPE, kind));
    let mut response = request.body.into_iter().fold(call, |call, body| call.body(body)).send().await?;
    while let Some(chunk) = response.chunk().await? {
        let _ = log.append(&chunk);
    }
    Ok(response.status())
}

/// Kept by their timeouts, since making one reads the system's certificates.
fn client(request: &HttpRequest) -> reqwest::Result<Client> {
    static CLIENTS: Mutex<BTreeMap<[Duration; 2], Client>> = Mutex::new(BTreeMap::new());
    let timeouts @ [connect, read] =
        [request.connect_timeout_ms, request.read_timeout_ms].map(Duration::from_millis);
    let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
    if !clients.contains_key(&timeouts) {
        // A connection that the server has closed meanwhile would fail an attempt.
        let builder = || {
            Client::builder()
                .user_agent("belfry")
                // It would hand the URL, which may hold a secret, to wherever a redirect leads.
                .referer(false)
                .connect_timeout(connect)
                .read_timeout(read)
                .pool_max_idle_per_host(0)
        };
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        clients.insert(timeouts, builder().build().or_else(|_| builder().tls_certs_only([]).build())?);
    }
    Ok(clients[&timeouts].clone())
}

/// The same JSON in a form that a header can carry.
fn as_ascii(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}
