//! The parts of a request, with errors in our own form.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::{StatusCode, request::Parts};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::{Map, Value};

use super::json::{Dialect, Fields, parse_lenient};
use super::{ApiError, Reply};

const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// The body as text, whatever its declared type: `curl -d` calls everything a form.
pub struct Body(pub String);

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Reply<Self> {
        let bytes = read_body(request.into_body()).await?;
        // A byte-order mark, which Windows tools add, is dropped and may announce UTF-16.
        match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => Ok(Self(text.trim().to_owned())),
            _ => Err(ApiError::bad_request("the request body is not UTF-8")),
        }
    }
}

pub async fn read_body(body: axum::body::Body) -> Reply<Bytes> {
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "the request body is over the limit of 1 MiB"))
        }
        Ok(Err(error)) => Err(ApiError::bad_request(format!("the request body broke off: {error}"))),
        Err(_) => Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "the request body took over 30 s")),
    }
}

impl Body {
    pub fn required(&self) -> Reply<&str> {
        if self.0.is_empty() {
            return Err(ApiError::bad_request("the request body is empty; send a JSON object")
                .in_elasticjob("Missing request body"));
        }
        Ok(&self.0)
    }

    pub fn json(&self) -> Reply<Value> {
        serde_json::from_str(self.required()?).map_err(not_json)
    }

    pub fn lenient_json(&self) -> Reply<Value> {
        parse_lenient(self.required()?).map_err(not_json)
    }
}

fn not_json(problem: impl std::fmt::Display) -> ApiError {
    ApiError::bad_request(format!("the request body is not JSON: {problem}"))
}

/// The one variable of the path, percent-decoded.
pub struct Name(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(name)| Self(name))
            .map_err(|_| ApiError::bad_request("the name in the path is not UTF-8"))
    }
}

/// The query string's parameters. Empty ones are left out.
pub struct Query(pub Fields);

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        let pairs = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let given = pairs.filter(|(_, value)| !value.is_empty());
        let map: Map<_, _> = given.map(|(name, value)| (name.into_owned(), value.into())).collect();
        Ok(Self(Fields::of(map.into(), Dialect::Query)?))
    }
}
