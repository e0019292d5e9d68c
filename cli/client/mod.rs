//! Calling a scheduler's API from a command.

mod answer;
mod saved_login;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use belfry_api::access::{AccessToken, Login};
use belfry_api::page::{Page, Problem};
use belfry_api::values::Confidential;
use reqwest::{Certificate, Method, RequestBuilder, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

pub use answer::Answer;
pub use saved_login::SavedLogin;

use crate::failure::Usage;

const DEFAULT_URL: &str = "http://127.0.0.1:8899";
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
const ANSWER_LIMIT: Duration = Duration::from_secs(30);
const HINT: &str = "run `belfry login`, or set BELFRY_TOKEN";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The schedulers; the first that answers is used [default: those of `belfry login`, or http://127.0.0.1:8899]
    #[arg(long, env = "BELFRY_URL", value_name = "URL[,URL]")]
    url: Option<String>,
    /// A login or API token [default: that of `belfry login`, or on this machine the default password]
    #[arg(long, env = "BELFRY_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// PEM certificates to trust for https URLs [default: the system's]
    #[arg(long, env = "BELFRY_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub struct Client {
    http: reqwest::Client,
    pub login: SavedLogin,
}

/// The scheduler's "no", which asking again will not change.
#[derive(Debug)]
pub struct Refused(pub StatusCode, pub String);

/// No scheduler answered, or it could not serve the call just now.
#[derive(Debug)]
pub struct Unavailable(pub String);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::fmt::Display for Unavailable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refused {}
impl std::error::Error for Unavailable {}

impl Connection {
    pub async fn open(self) -> anyhow::Result<Client> {
        let mut client = self.without_logging_in(true)?;
        if client.login.token.is_empty() {
            let needs_login = || Refused(StatusCode::UNAUTHORIZED, format!("you are not logged in; {HINT}"));
            anyhow::ensure!(is_local(&client.login.urls), needs_login());
            let login = client.log_in("root", "pwd").await;
            login.map_err(|error| if error.is::<Refused>() { needs_login().into() } else { error })?;
        }
        Ok(client)
    }

    /// A saved token goes only to the schedulers that it was saved for.
    pub fn without_logging_in(self, uses_saved_token: bool) -> anyhow::Result<Client> {
        let given =
            |text: Option<String>| text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let (urls, token) = (given(self.url).map(|text| parse_urls(&text)).transpose()?, given(self.token));
        let saved = if urls.is_some() && token.is_some() { None } else { SavedLogin::load()? };
        let saved = saved
            .filter(|saved| urls.iter().flatten().all(|url| saved.urls.contains(url)))
            .unwrap_or_default();
        let login = SavedLogin {
            urls: urls
                .or(Some(saved.urls).filter(|urls| !urls.is_empty()))
                .map_or_else(|| parse_urls(DEFAULT_URL), Ok)?,
            token: token.or(uses_saved_token.then_some(saved.token)).unwrap_or_default(),
            ca_file: self.ca_file.map(std::path::absolute).transpose()?.or(saved.ca_file),
        };
        Client::new(login)
    }
}

/// Paths are below `/api/v1`.
impl Client {
    pub fn new(login: SavedLogin) -> anyhow::Result<Self> {
        let mut builder = reqwest::Client::builder()
            .connect_timeout(CONNECT_LIMIT)
            .redirect(reqwest::redirect::Policy::none());
        if is_local(&login.urls) {
            builder = builder.no_proxy();
        }
        if let Some(path) = &login.ca_file {
            let pem = std::fs::read(path)
                .with_context(|| Usage(format!("--ca-file: cannot read {}", path.display())))?;
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(&pem)?);
        } else if login.urls.iter().all(|url| url.scheme() == "http") {
            builder = builder.tls_certs_only([]);
        }
        Ok(Self { http: builder.build()?, login })
    }
    pub async fn log_in(&mut self, username: &str, password: &str) -> anyhow::Result<()> {
        let body =
            Login { username: Some(username.to_owned()), password: Some(Confidential(password.to_owned())) };
        let sent = self
            .send_to(Method::POST, &["api", "login"], &[], |request| {
                Ok(request.json(&body).timeout(ANSWER_LIMIT))
            })
            .await;
        let wrong = |error: anyhow::Error| match error.downcast_ref() {
            Some(Refused(status @ StatusCode::UNAUTHORIZED, _)) => {
                Refused(*status, "the user name or the password is wrong".into()).into()
            }
            _ => error,
        };
        self.login.token = Answer::<AccessToken>::read(sent.map_err(wrong)?).await?.body.access_token;
        Ok(())
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> anyhow::Result<Answer<T>> {
        self.call(Method::GET, path, query).await
    }

    /// `None` if there is no such thing.
    pub async fn find<T: DeserializeOwned>(&self, path: &[&str]) -> anyhow::Result<Option<Answer<T>>> {
        match self.get(path, &[]).await {
            Err(error) if matches!(error.downcast_ref(), Some(Refused(StatusCode::NOT_FOUND, _))) => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> anyhow::Result<Answer<T>> {
        self.call_with(Method::POST, path, &[], body).await
    }

    /// Without a body.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> anyhow::Result<Answer<T>> {
        Answer::read(self.send(method, path, query, |request| Ok(request.timeout(ANSWER_LIMIT))).await?).await
    }

    pub async fn call_with<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: &impl Serialize,
    ) -> anyhow::Result<Answer<T>> {
        let fill = |request: RequestBuilder| Ok(request.timeout(ANSWER_LIMIT).json(body));
        Answer::read(self.send(method, path, query, fill).await?).await
    }

    /// Up to `limit` items of a list, from as many pages as that takes.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        limit: usize,
    ) -> anyhow::Result<Answer<Page<T>>> {
        let (mut items, mut cursor) = (Vec::new(), String::new());
        loop {
            let size = (limit - items.len()).min(1000).to_string();
            let query = [query, &[("limit", &size), ("cursor", &cursor)]].concat();
            let mut page = self.get::<Page<Value>>(&[path], &query).await?.body;
            items.append(&mut page.items);
            match page.next {
                Some(next) if items.len() < limit => cursor = next,
                _ => return Answer::of(serde_json::to_value(Page { items, ..page })?),
            }
        }
    }

    /// Has no time limit of its own. `fill` is called for each scheduler that is tried.
    pub async fn send(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        fill: impl Fn(RequestBuilder) -> anyhow::Result<RequestBuilder>,
    ) -> anyhow::Result<Response> {
        self.send_to(method, &[&["api", "v1"], path].concat(), query, fill).await
    }

    async fn send_to(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        fill: impl Fn(RequestBuilder) -> anyhow::Result<RequestBuilder>,
    ) -> anyhow::Result<Response> {
        // A URL would drop these, and so name another route.
        if let Some(name) = path.iter().find(|name| matches!(**name, "" | "." | "..")) {
            return Err(Usage(format!("'{name}' is not a name")).into());
        }
        let mut failure = String::new();
        for base in &self.login.urls {
            let mut url = base.clone();
            url.path_segments_mut().expect("it is an http URL").pop_if_empty().extend(path);
            for (name, value) in query.iter().filter(|(_, value)| !value.is_empty()) {
                url.query_pairs_mut().append_pair(name, value);
            }
            match fill(self.http.request(method.clone(), url).bearer_auth(&self.login.token))?.send().await {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) => return Err(refusal(response).await),
                Err(error) => {
                    let can_try_next = error.is_connect();
                    failure = format!("cannot reach {base}: {}", anyhow::Error::from(error).root_cause());
                    if !can_try_next {
                        break;
                    }
                }
            }
        }
        Err(Unavailable(failure).into())
    }
}

async fn refusal(response: Response) -> anyhow::Error {
    let (status, problem) = (response.status(), response.json::<Problem>().await);
    let detail = problem.map_or_else(
        |_| format!("the scheduler answered {status}"),
        |problem| match problem.errors.is_empty() {
            true => problem.detail,
            false => problem.errors.join("\n"),
        },
    );
    match status {
        StatusCode::UNAUTHORIZED => {
            Refused(status, format!("the token is wrong, revoked or expired; {HINT}")).into()
        }
        _ if status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error() => {
            Unavailable(detail).into()
        }
        _ => Refused(status, detail).into(),
    }
}

fn parse_urls(text: &str) -> Result<Vec<Url>, Usage> {
    let parse = |text: &str| {
        let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| Usage(format!("--url: write '{text}' as http://HOST:PORT")))
    };
    text.split(',').map(parse).collect()
}

fn is_local(urls: &[Url]) -> bool {
    urls.iter().all(|url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")))
}
