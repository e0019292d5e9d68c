//! A refused call, and how each API writes it.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use belfry_api::page::Problem;
use belfry_common::invalid::Invalid;

use crate::artifacts::Rejection;
use crate::core::Refusal;
use crate::core::run_json::to_json;
use crate::driver::Unavailable;

const KEPT_BYTES: usize = 1000;

pub type Reply<T> = Result<T, ApiError>;

#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub detail: String,
    /// What ElasticJob says in this case, if it has the case.
    pub elasticjob: Option<String>,
    /// Each `detail`, if there are several.
    pub errors: Vec<String>,
}

impl ApiError {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), elasticjob: None, errors: Vec::new() }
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
        labelled_as_json(respond(self.status, shortened(self.elasticjob.unwrap_or(self.detail))))
    }

    pub fn into_problem_response(self) -> Response {
        let Self { status, detail, errors, .. } = self;
        let errors = errors.into_iter().map(shortened).collect();
        let title = status.canonical_reason().map(str::to_owned);
        let mut response = respond(
            status,
            to_json(&Problem { title, status: status.as_u16(), detail: shortened(detail), errors }),
        );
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
        Self { elasticjob: invalid.elasticjob.clone(), ..Self::bad_request(invalid.to_string()) }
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

pub fn unauthorized(detail: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, detail).in_elasticjob(r#"{"message":"Unauthorized."}"#)
}

pub fn forbidden(detail: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, detail)
}

pub fn internal(error: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}

pub fn logged_out() -> ApiError {
    unauthorized("this login has been ended; get a new token from POST /api/login")
}

pub fn overloaded(why: &str) -> ApiError {
    ApiError::new(
        StatusCode::TOO_MANY_REQUESTS,
        format!("the scheduler is overloaded: {why}; try again shortly"),
    )
}

/// ElasticJob labels every answer so, even an empty one or a bare message.
pub fn labelled_as_json(mut response: Response) -> Response {
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json; charset=utf-8"));
    response
}
