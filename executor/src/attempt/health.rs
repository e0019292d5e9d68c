//! Checking a replica's health. The leader hears only of changes and failures, so a healthy replica costs it nothing.

use std::net::Ipv4Addr;
use std::sync::LazyLock;
use std::time::Duration;

use belfry_common::proto::{HealthCheck, Launch, Listening, Reason, ReasonCode, shorten};
use belfry_common::time::format_duration_ms;
use belfry_connect::web::{build_client, cause_of};
use reqwest::Client;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::check_command::CheckCommand;
use super::redaction::Redactor;

/// Until a check has passed they come sooner than `every`, so that a new replica soon gets traffic.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_ANSWER_BYTES: usize = 300;

/// It checks the replica itself, and so follows no proxy or redirect and keeps no connection.
static CLIENT: LazyLock<Result<Client, String>> = LazyLock::new(|| {
    let builder = || Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    build_client(|| builder().pool_max_idle_per_host(0).user_agent("belfry-health-check")).map_err(cause_of)
});

/// `None` for an attempt that has neither ports nor a check.
pub(super) fn at_start(launch: &Launch, ports: &super::ports::HeldPorts) -> Option<Listening> {
    let unhealthy = launch.health_check.as_ref().map(|_| "has not been checked yet".to_owned());
    (unhealthy.is_some() || !ports.numbers.is_empty())
        .then(|| Listening { ports: ports.numbers.clone(), unhealthy })
}

/// Keeps `listening` current. Returns only once the replica must be restarted.
pub(super) async fn watch(
    launch: &Launch,
    mut command: Option<CheckCommand>,
    listening: &watch::Sender<Option<Listening>>,
) -> Reason {
    let Some(check) = &launch.health_check else { return std::future::pending().await };
    let name = check.port_among(&launch.ports);
    let port =
        name.and_then(|name| listening.borrow().as_ref()?.ports.get(name).copied()).unwrap_or(0) as u16;
    let (every, began) = (Duration::from_millis(check.interval_ms()), Instant::now());
    let mut counts_from = began + Duration::from_millis(check.time_to_start_ms()).max(every);
    let (mut failures, mut has_passed, mut due) = (0, false, began + FIRST_PAUSE.min(every));
    loop {
        sleep_until(due).await;
        let checked_at = Instant::now();
        let answer = ask(check, port, command.as_mut()).await.err().map(|answer| tidy(launch, &answer));
        has_passed |= answer.is_none();
        if answer.is_none() {
            failures = 0;
        } else if has_passed || checked_at >= counts_from {
            failures += 1;
            counts_from = checked_at + every;
        }
        if let Some(answer) = answer.as_ref().filter(|_| failures >= check.failures_allowed()) {
            let checks = if failures == 1 {
                "its health check".to_owned()
            } else {
                format!("{failures} health checks")
            };
            return ReasonCode::Unhealthy.because(format!("failed {checks}: {answer}"));
        }
        listening.send_if_modified(|listening| {
            let known = &mut listening.get_or_insert_default().unhealthy;
            std::mem::replace(known, answer.clone()) != answer
        });
        due = checked_at + if has_passed { every } else { (began.elapsed() / 4).max(FIRST_PAUSE).min(every) };
    }
}

async fn ask(check: &HealthCheck, port: u16, command: Option<&mut CheckCommand>) -> Result<(), String> {
    let limit = Duration::from_millis(check.limit_ms());
    let late = |what: &str| format!("{what} timed out after {}", format_duration_ms(check.limit_ms()));
    if let Some(command) = command {
        return command.run(limit).await.unwrap_or_else(|| Err(late("the command")));
    }
    match &check.http {
        Some(path) => {
            timeout(limit, get(port, path)).await.unwrap_or_else(|_| Err(late(&format!("GET {path}"))))
        }
        None => {
            let connected = timeout(limit, TcpStream::connect((Ipv4Addr::LOCALHOST, port))).await;
            connected
                .map_err(|_| late("connecting"))?
                .map(drop)
                .map_err(|error| format!("cannot connect: {error}"))
        }
    }
}

async fn get(port: u16, path: &str) -> Result<(), String> {
    let sent = CLIENT.as_ref()?.get(format!("http://{}:{port}{path}", Ipv4Addr::LOCALHOST)).send().await;
    let mut answer = sent.map_err(|error| format!("GET {path}: {}", cause_of(error)))?;
    let (status, mut body) = (answer.status(), Vec::new());
    // A server that is cut off in the middle of its answer may log an error each time.
    while body.len() < 64 << 10
        && let Ok(Some(chunk)) = answer.chunk().await
    {
        body.extend(chunk);
    }
    if status.is_success() || status.is_redirection() {
        return Ok(());
    }
    // An error page says nothing that its status does not.
    if body.trim_ascii_start().starts_with(b"<") {
        body.clear();
    }
    Err(format!("GET {path} got HTTP {}: {}", status.as_u16(), String::from_utf8_lossy(&body)))
}

/// As one short line, without secrets.
fn tidy(launch: &Launch, answer: &str) -> String {
    let masked = Redactor::of(launch).map_or_else(|| answer.to_owned(), |own| own.mask_text(answer));
    let line = Vec::from_iter(masked.split_whitespace()).join(" ");
    shorten(line.trim_end_matches(':').to_owned(), MAX_ANSWER_BYTES)
}
