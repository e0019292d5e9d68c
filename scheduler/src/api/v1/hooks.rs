//! `/api/v1/hooks`: calls from GitHub, GitLab and the like, which have a signature in place of a token.

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use belfry_api::run::RunReference;
use belfry_common::app::hexadecimal;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::api::auth::tokens::same;
use crate::api::error::{ApiError, Reply, overloaded, unauthorized};
use crate::api::extract::{Name, too_large};
use crate::api::forward::pass_on;
use crate::api::services::Shared;
use crate::core::{Core, Submission};

/// The body is stored with its run.
const MAX_BODY_BYTES: usize = 512 << 10;
/// GitHub gives up after as long.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// Each stays the same when its sender tries again.
const DELIVERY_HEADERS: [&str; 3] = ["x-github-delivery", "idempotency-key", "x-gitlab-event-uuid"];

/// Anyone can call, so these bodies take nothing of the memory that the other calls share.
static BODY_BYTES: Semaphore = Semaphore::const_new(128 * MAX_BODY_BYTES);

/// Start a job that has a `hook`, with this body
///
/// The body may be anything of up to 512 KiB. A delivery that is repeated within 24 hours gives the first run.
#[utoipa::path(
    post, path = "/api/v1/hooks/{name}",
    security(()),
    params(
        ("X-Hub-Signature-256" = Option<String>, Header, description = "`sha256=` and the HMAC-SHA256 of the body under the secret, in hexadecimal."),
        ("X-Gitlab-Token" = Option<String>, Header, description = "The secret itself, in place of a signature."),
        ("Idempotency-Key" = Option<String>, Header, description = "Tells deliveries apart, as `X-GitHub-Delivery` does. Without either, the body does."),
    ),
    request_body = Object,
    responses((status = 200, body = RunReference), (status = 204)),
)]
pub async fn deliver(State(services): Shared, Name(job): Name, request: Request) -> Reply<Response> {
    let _call = services.calls.read().await;
    let (parts, body) = request.into_parts();
    let length = text_of(&parts.headers, header::CONTENT_LENGTH.as_str()).and_then(|text| text.parse().ok());
    if length > Some(MAX_BODY_BYTES) {
        return Err(too_large(MAX_BODY_BYTES));
    }
    let _share = BODY_BYTES
        .try_acquire_many(length.unwrap_or(MAX_BODY_BYTES) as u32)
        .map_err(|_| overloaded("too many hooks are under way"))?;
    let body = timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_BODY_BYTES)).await;
    let body =
        body.map_err(|_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the request body took over 10 s"))?;
    let body = body.map_err(|_| too_large(MAX_BODY_BYTES))?;
    if let Some(answer) = pass_on(&services, &parts, &body).await? {
        return Ok(answer);
    }

    // One answer for all, so that a stranger does not learn which jobs there are.
    let refusal = || {
        unauthorized(
            "the signature is missing or wrong, or there is no such job with a hook and a stored secret",
        )
    };
    let name = job.clone();
    let secret = services.driver.read(move |core| secret_of(core, &name)).await?;
    let secret = secret.filter(|secret| is_signed(&parts.headers, &body, secret)).ok_or_else(refusal)?;
    if text_of(&parts.headers, "x-github-event") == Some("ping") {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let delivery = DELIVERY_HEADERS.iter().find_map(|name| text_of(&parts.headers, name));
    let digest = Sha256::digest(delivery.map_or(&body[..], str::as_bytes));
    let submission = Submission {
        idempotency_key: Some(format!("hook {}", hexadecimal(&digest))),
        hook_body: Some(body.into()),
        ..Submission::default()
    };
    let job_name = job.clone();
    let submit = move |core: &mut Core| match secret_of(core, &job) == Some(secret) {
        true => Ok(core.submit_all(&job, vec![submission])?[0]),
        false => Err(refusal()),
    };
    Ok(Json(RunReference { id: services.driver.change(submit).await??.to_string(), job_name })
        .into_response())
}

fn secret_of(core: &Core, job: &str) -> Option<String> {
    let secret = core.secret(core.stored_job(job)?.0.spec().hook_secret.as_ref()?).ok()?;
    Some(secret.value.clone()).filter(|value| !value.is_empty())
}

fn is_signed(headers: &HeaderMap, body: &Bytes, secret: &str) -> bool {
    let Some(given) = text_of(headers, "x-hub-signature-256") else {
        return text_of(headers, "x-gitlab-token").is_some_and(|token| same(secret, token));
    };
    let signature = Hmac::<Sha256>::new_from_slice(secret.as_bytes())
        .expect("any length will do")
        .chain_update(body)
        .finalize();
    same(&format!("sha256={}", hexadecimal(&signature.into_bytes())), &given.to_ascii_lowercase())
}

fn text_of<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    std::str::from_utf8(headers.get(name)?.as_bytes()).ok().filter(|text| !text.is_empty())
}
