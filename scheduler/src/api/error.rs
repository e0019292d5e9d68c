//! A refused call, and how each API writes it.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use belfry_common::invalid::Invalid;
use serde_json::json;

use crate::artifacts::Rejection;
use crate::core::Refusal;
use crate::driver::Unavailable;

const KEPT_BYTES: usize = 1000;

#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub detail: String,
    /// What ElasticJob says in this case, if it has the case.
    pub elasticjob: Option<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), elasticjob: None }
    }

    pub fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn not_found(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub fn conflict(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }

    pub fn unavailable(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    pub fn in_elasticjob(self, message: impl Into<String>) -> Self {
        Self { elasticjob: Some(message.into()), ..self }
    }

    /// The bare message, though labelled as JSON.
    pub fn into_elasticjob_response(self) -> Response {
        super::compat::labelled_as_json(respond(
            self.status,
            shortened(self.elasticjob.unwrap_or(self.detail)),
        ))
    }

    pub fn into_problem_response(self) -> Response {
        let Self { status, detail, .. } = self;
        let problem = json!({ "title": status.canonical_reason(), "status": status.as_u16(), "detail": shortened(detail) });
        let mut response = respond(status, problem.to_string());
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        response
    }
}

/// A message may quote a value of any length. Its start names the field, and its end the fix.
fn shortened(mut message: String) -> String {
    if message.len() > 2 * KEPT_BYTES {
        let middle =
            message.floor_char_boundary(KEPT_BYTES)..message.ceil_char_boundary(message.len() - KEPT_BYTES);
        message.replace_range(middle, " ... ");
    }
    message
}

fn respond(status: StatusCode, body: String) -> Response {
    let mut response = (status, body).into_response();
    if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

/// The body is written later, by the layer that knows which API was called.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

impl From<Invalid> for ApiError {
    fn from(invalid: Invalid) -> Self {
        Self { detail: invalid.to_string(), status: StatusCode::BAD_REQUEST, elasticjob: invalid.elasticjob }
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(invalid) => invalid.into(),
            Refusal::NotFound(detail) => Self::not_found(detail),
            Refusal::Conflict(detail) => Self::conflict(detail),
            Refusal::QueueFull(detail) => Self::new(StatusCode::TOO_MANY_REQUESTS, detail),
        }
    }
}

impl From<Unavailable> for ApiError {
    fn from(unavailable: Unavailable) -> Self {
        let status = match unavailable {
            Unavailable::Down(_) => StatusCode::SERVICE_UNAVAILABLE,
            Unavailable::Overloaded => StatusCode::TOO_MANY_REQUESTS,
        };
        Self::new(status, unavailable.to_string())
    }
}

impl From<Rejection> for ApiError {
    fn from(rejection: Rejection) -> Self {
        let status = match rejection {
            Rejection::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Rejection::Broken(_) => StatusCode::BAD_REQUEST,
            Rejection::Disk(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, rejection.to_string())
    }
}
