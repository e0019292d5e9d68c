//! HTTP jobs: the request that a job's `props` describe.

use std::collections::BTreeMap;

use crate::invalid::{Invalid, require};
use crate::props::{Props, invalid};
use crate::proto::{HttpRequest, JobSpec};

const METHODS: [&str; 7] = ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"];

pub const HEADER_PREFIX: &str = "http.header.";
const PROPS: [&str; 7] = [
    "http.uri",
    "http.url",
    "http.method",
    "http.data",
    "http.content.type",
    "http.connect.timeout.milliseconds",
    "http.read.timeout.milliseconds",
];
/// These follow from the request itself.
const OWN_HEADERS: [&str; 3] = ["content-length", "transfer-encoding", "shardingcontext"];
/// What Java's `HttpURLConnection` sends, and so ElasticJob.
const FORM: &str = "application/x-www-form-urlencoded";

/// A header's value with each `${VARIABLE}` replaced. Fails with the first name that has no value.
pub fn expand_header<'a>(value: &'a str, variables: &BTreeMap<String, String>) -> Result<String, &'a str> {
    let (mut expanded, mut rest) = (String::new(), value);
    while let Some((before, name, after)) = split_at_variable(rest) {
        // A secret that was read from a file often ends with a line break.
        expanded.extend([before, variables.get(name).ok_or(name)?.trim()]);
        rest = after;
    }
    Ok(expanded + rest)
}

fn split_at_variable(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once("${")?;
    rest.split_once('}').map(|(name, after)| (before, name, after))
}

impl JobSpec {
    /// Each name and value.
    pub(crate) fn http_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.props.iter().filter_map(|(name, value)| Some((name.strip_prefix(HEADER_PREFIX)?, value.trim())))
    }

    /// What is refused when a user writes it, though a stored job may have it.
    pub(crate) fn check_http_props(&self) -> Result<(), Invalid> {
        let is_unknown = |name: &&String| {
            name.to_ascii_lowercase().starts_with("http.")
                && !name.starts_with(HEADER_PREFIX)
                && !PROPS.contains(&name.as_str())
        };
        if let Some(name) = self.props.keys().find(is_unknown) {
            let known = PROPS.join(", ");
            return Err(invalid(
                name,
                format!("is not a prop of an HTTP job, which has {known} and {HEADER_PREFIX}NAME"),
            ));
        }
        for (name, value) in self.http_headers() {
            let field = &format!("props.{HEADER_PREFIX}{name}");
            let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
            require(!name.is_empty() && name.bytes().all(is_token), field, "is not the name of a header")?;
            require(!OWN_HEADERS.contains(&name.to_ascii_lowercase().as_str()), field, "is set by Belfry")?;
            require(!value.contains(char::is_control), field, "must be one line")?;
            expand_header(value, &self.secrets).map_err(|variable| {
                Invalid::new(
                    field,
                    format!("names ${{{variable}}}, which is not a variable of the job's secrets"),
                )
            })?;
        }
        self.secrets.keys().try_for_each(|name| {
            let (braced, bare) = (format!("${{{name}}}"), format!("${name}"));
            let would_go_as_it_is = |(prop, value): &(&String, &String)| {
                prop.starts_with("http.") && (value.contains(&bare) || !prop.starts_with(HEADER_PREFIX) && value.contains(&braced))
            };
            if let Some((prop, _)) = self.props.iter().find(would_go_as_it_is) {
                return Err(invalid(prop, format!("a secret is put in only where a header has {braced}")));
            }
            let is_named = self.http_headers().any(|(_, value)| value.contains(&format!("${{{name}}}")));
            let problem = format!("an HTTP job has no environment; write ${{{name}}} in a prop {HEADER_PREFIX}NAME, or leave it out");
            require(is_named, &format!("secrets.{name}"), &problem)
        })
    }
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
        let body = self.props.get("http.data").filter(|_| has_body).cloned();
        let usual_type = (body.is_some() && method != "PUT").then_some(FORM);
        Ok(Some(HttpRequest {
            method,
            url: props.url(url_prop)?,
            body,
            content_type: content_type.or(usual_type).map(str::to_owned),
            headers: self.http_headers().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            connect_timeout_ms: props.positive("http.connect.timeout.milliseconds")?.unwrap_or(3000),
            read_timeout_ms: props.positive("http.read.timeout.milliseconds")?.unwrap_or(5000),
        }))
    }
}
