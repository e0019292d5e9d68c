//! The parts of a request, with errors in our own form.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::{StatusCode, header, request::Parts};
use belfry_api::input::{Dialect, Input};
use belfry_common::invalid::require;
use belfry_common::lenient::parse_lenient;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::api::error::{ApiError, Reply, overloaded};

pub const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_BATCH_BYTES: usize = 16 << 20;
/// The limit on connections bounds these.
const SMALL_BODY_BYTES: usize = 8 << 10;
/// Once parsed, a value takes some thirty times the bytes of `{},`.
const MAX_VALUES: usize = 1_000_000;
const QUICKLY_PARSED_BYTES: usize = 128 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// The body as text, whatever its declared type: `curl -d` calls everything a form.
pub struct Body(pub String, #[expect(dead_code, reason = "it is only held")] Share);

/// A large body's part of the memory that all of them may take.
pub type Share = Option<SemaphorePermit<'static>>;

static BODY_BYTES: Semaphore = Semaphore::const_new(4 * MAX_BATCH_BYTES);

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Reply<Self> {
        let (parts, body) = request.into_parts();
        let (bytes, share) = read_body(&parts, body).await?;
        let text = belfry_common::text::decode(&bytes)
            .map_err(|_| ApiError::bad_request("the request body is not UTF-8"))?;
        Ok(Self(text.trim().to_owned(), share))
    }
}

pub fn too_large(limit: usize) -> ApiError {
    let limit = if limit < 1 << 20 { format!("{} KiB", limit >> 10) } else { format!("{} MiB", limit >> 20) };
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the request body is over the limit of {limit}"))
}

pub async fn read_body(request: &Parts, mut body: axum::body::Body) -> Reply<(Bytes, Share)> {
    let job_route = request.uri.path().strip_prefix("/api/v1/jobs/").and_then(|rest| rest.split_once('/'));
    let is_batch = job_route.is_some_and(|(_, action)| action == "runs")
        || request.uri.path() == "/api/v1/apply"
        || request.uri.path().starts_with("/api/v1/instances/") && request.uri.path().ends_with("/reports");
    let limit = match request.uri.path() {
        _ if is_batch => MAX_BATCH_BYTES,
        // These need no token, so they may take nothing of the memory that large bodies share.
        "/api/login" | "/api/v1/sso/start" | "/api/v1/sso/finish" => SMALL_BODY_BYTES,
        _ => MAX_BODY_BYTES,
    };
    // A client that waits to be asked for its body is told at once. Any other would see only a broken connection.
    let length =
        request.headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if request.headers.contains_key(header::EXPECT) && length.is_some_and(|length: usize| length > limit) {
        return Err(too_large(limit));
    }
    let read = async {
        let (mut bytes, mut share, mut length) = (Some(Vec::new()), Share::None, 0);
        while let Some(frame) = body.frame().await {
            let frame = frame
                .map_err(|error| ApiError::bad_request(format!("the request body broke off: {error}")))?;
            let Ok(data) = frame.into_data() else { continue };
            length += data.len();
            if length > limit {
                return Err(too_large(limit));
            }
            let cost = if length > SMALL_BODY_BYTES { data.len() as u32 } else { 0 };
            match (BODY_BYTES.try_acquire_many(cost), &mut bytes) {
                (Ok(more), Some(bytes)) => {
                    bytes.extend_from_slice(&data);
                    match &mut share {
                        Some(held) => held.merge(more),
                        None => share = Some(more),
                    }
                }
                // The rest is read and dropped, or the caller would see only a broken connection.
                _ => {
                    bytes = None;
                    share = None;
                }
            }
        }
        Ok((bytes.ok_or_else(|| overloaded("too many large requests are under way"))?.into(), share))
    };
    let late = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the request body took over 30 s");
    tokio::time::timeout(BODY_TIMEOUT, read).await.map_err(late)?
}

/// Lets another thread take over the other tasks of this one during long work.
pub fn aside_if<T>(is_long: bool, work: impl FnOnce() -> T) -> T {
    if is_long { tokio::task::block_in_place(work) } else { work() }
}

impl Body {
    pub fn required(&self) -> Reply<&str> {
        if self.0.is_empty() {
            return Err(ApiError::bad_request("the request body is empty; send a JSON object")
                .in_elasticjob("Missing request body"));
        }
        Ok(&self.0)
    }

    pub fn check_value_count(&self) -> Reply<()> {
        if self.0.len() > MAX_VALUES && count_values(&self.0) > MAX_VALUES {
            let problem = "the request body is over the limit of 1,000,000 values; send it in parts";
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, problem));
        }
        Ok(())
    }

    pub fn json(&self) -> Reply<Value> {
        self.check_value_count()?;
        let text = self.required()?;
        aside_if(self.is_large(), || serde_json::from_str(text)).map_err(not_json)
    }

    /// A warning for each field that the JSON has twice.
    pub fn repeated_fields(&self) -> Vec<String> {
        let paths = aside_if(self.is_large(), || belfry_api::input::repeated_keys(&self.0));
        paths.into_iter().map(|path| format!("{path}: is given twice, and the last value counts")).collect()
    }

    pub fn is_large(&self) -> bool {
        self.0.len() > QUICKLY_PARSED_BYTES
    }

    /// An empty body is an empty object.
    pub fn read<T: DeserializeOwned>(&self) -> Reply<T> {
        let value = if self.0.is_empty() { Map::new().into() } else { self.json()? };
        Ok(Input::of(value, Dialect::V1)?.read()?)
    }

    /// The body of a PUT. It may repeat the path's name in `name_field`, but not differ from it.
    pub fn definition<T: DeserializeOwned>(&self, name_field: &'static str, name: &str) -> Reply<T> {
        let mut input = Input::of(self.json()?, Dialect::V1)?;
        let agrees = input.field::<String>(name_field)?.is_none_or(|given| given == name);
        require(agrees, name_field, "differs from the name in the path; leave it out")?;
        Ok(input.read()?)
    }

    /// As ElasticJob reads it.
    pub fn lenient_input(&self) -> Reply<Input> {
        Ok(Input::of(self.lenient_json()?, Dialect::ElasticJob)?)
    }

    pub fn lenient_json(&self) -> Reply<Value> {
        parse_lenient(self.required()?).map_err(not_json)
    }
}

/// Without building them. An empty array or object counts twice.
fn count_values(json: &str) -> usize {
    let (mut in_string, mut is_escaped) = (false, false);
    let begins_value = |byte: &u8| {
        in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        !in_string && b",[{".contains(byte)
    };
    json.bytes().filter(begins_value).count()
}

fn not_json(problem: impl std::fmt::Display) -> ApiError {
    let problem =
        problem.to_string().replace("recursion limit exceeded", "it is nested over the limit of 128");
    ApiError::bad_request(format!("the request body is not JSON: {problem}"))
}

/// The variable of the path, or a tuple of them, percent-decoded.
pub struct Name<T = String>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Name<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(name)| Self(name))
            .map_err(|_| ApiError::bad_request("the name in the path is not UTF-8"))
    }
}

/// The query string's parameters. Empty ones are left out, and a repeated one is an array.
pub struct Query(pub Input);

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        let pairs = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let given = pairs.filter(|(_, value)| !value.is_empty());
        let mut map = Map::new();
        for (name, value) in given {
            match map.entry(name).or_insert(Value::Null) {
                first @ Value::Null => *first = value.into(),
                Value::Array(values) => values.push(value.into()),
                first => *first = vec![first.take(), value.into()].into(),
            }
        }
        Ok(Self(Input::of(map.into(), Dialect::Query)?))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn commas_and_brackets_in_strings_are_not_values() {
        assert_eq!(super::count_values(r#"{"a": ["x,\",[", "\\", 3], "b,": 1}"#), 5);
    }
}
