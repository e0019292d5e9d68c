//! HTTP jobs: the request that a job's `props` describe.

use crate::invalid::Invalid;
use crate::props::{Props, invalid};
use crate::proto::{HttpRequest, JobSpec};

const METHODS: [&str; 7] = ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"];

impl JobSpec {
    /// The prop that holds the URL, if it is an HTTP job. ElasticJob's manual has both spellings.
    pub(crate) fn http_url_prop(&self) -> Option<&'static str> {
        let has_process = self.command.is_some() || self.script_line().is_some();
        ["http.uri", "http.url"]
            .into_iter()
            .find(|name| !has_process && Props(&self.props).word(name).is_some())
    }

    pub fn http_request(&self) -> Result<Option<HttpRequest>, Invalid> {
        let (props, Some(url_prop)) = (Props(&self.props), self.http_url_prop()) else { return Ok(None) };
        let method = props.required("http.method");
        let method = method
            .map_err(|error| error.in_elasticjob("Cannot find HTTP method, job is not executed."))?
            .to_uppercase();
        if !METHODS.contains(&method.as_str()) {
            return Err(invalid("http.method", format!("must be one of {}", METHODS.join(", "))));
        }
        let has_body = !matches!(method.as_str(), "GET" | "HEAD" | "OPTIONS");
        let content_type = props.word("http.content.type");
        if content_type.is_some_and(|text| !text.bytes().all(|byte| (b' '..=b'~').contains(&byte))) {
            return Err(invalid("http.content.type", "must be one line of ASCII"));
        }
        Ok(Some(HttpRequest {
            method,
            url: props.url(url_prop)?,
            body: self.props.get("http.data").filter(|_| has_body).cloned(),
            content_type: content_type.map(str::to_owned),
            connect_timeout_ms: props.positive("http.connect.timeout.milliseconds")?.unwrap_or(3000),
            read_timeout_ms: props.positive("http.read.timeout.milliseconds")?.unwrap_or(5000),
        }))
    }
}
