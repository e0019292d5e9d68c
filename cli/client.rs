//! Calling a scheduler's API from a command.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use reqwest::{Certificate, Method, StatusCode};
use serde_json::{Value, json};
use url::Url;

const CONNECT_LIMIT: Duration = Duration::from_secs(2);
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Connection {
    /// The schedulers; the first that answers is used
    #[arg(
        long,
        env = "BELFRY_URL",
        value_name = "URL[,URL]",
        value_delimiter = ',',
        default_value = "http://127.0.0.1:8899"
    )]
    url: Vec<Url>,
    /// A login or API token [default: on this machine, log in with the default password]
    #[arg(long, env = "BELFRY_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// PEM certificates to trust for https URLs [default: the system's]
    #[arg(long, env = "BELFRY_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub struct Client {
    http: reqwest::Client,
    urls: Vec<Url>,
    token: String,
}

/// The scheduler's "no", which asking again will not change.
#[derive(Debug)]
pub struct Refused(String);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refused {}

impl Connection {
    pub async fn open(self) -> anyhow::Result<Client> {
        let is_local =
            self.url.iter().all(|url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")));
        let mut builder = reqwest::Client::builder().connect_timeout(CONNECT_LIMIT).timeout(ANSWER_LIMIT);
        if is_local {
            builder = builder.no_proxy();
        }
        if let Some(path) = &self.ca_file {
            let pem =
                std::fs::read(path).with_context(|| format!("--ca-file: cannot read {}", path.display()))?;
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(&pem)?);
        } else if self.url.iter().all(|url| url.scheme() == "http") {
            builder = builder.tls_certs_only([]);
        }
        let token = self.token.unwrap_or_default().trim().to_owned();
        let mut client = Client { http: builder.build()?, urls: self.url, token };
        if client.token.is_empty() {
            const HINT: &str = "set BELFRY_TOKEN to a token from /api/v1/tokens or /api/login";
            ensure!(is_local, HINT);
            let login = client
                .call(Method::POST, &["api", "login"], &json!({ "username": "root", "password": "pwd" }))
                .await;
            let login = login.map_err(|error| if error.is::<Refused>() { anyhow!(HINT) } else { error })?;
            client.token = login["accessToken"].as_str().context(HINT)?.to_owned();
        }
        Ok(client)
    }
}

impl Client {
    /// The path is below `/api/v1`.
    pub async fn post(&self, path: &[&str], body: &Value) -> anyhow::Result<Value> {
        self.call(Method::POST, &[&["api", "v1"], path].concat(), body).await
    }

    async fn call(&self, method: Method, path: &[&str], body: &Value) -> anyhow::Result<Value> {
        let mut failure = anyhow!("--url names no scheduler");
        for base in &self.urls {
            let mut url = base.clone();
            url.path_segments_mut()
                .map_err(|()| anyhow!("--url: write '{base}' as http://HOST:PORT"))?
                .pop_if_empty()
                .extend(path);
            match self.http.request(method.clone(), url).bearer_auth(&self.token).json(body).send().await {
                Ok(response) => return read_answer(response).await,
                Err(error) => {
                    let can_try_next = error.is_connect();
                    failure = anyhow!("cannot reach {base}: {}", anyhow::Error::from(error).root_cause());
                    if !can_try_next {
                        break;
                    }
                }
            }
        }
        Err(failure)
    }
}

async fn read_answer(response: reqwest::Response) -> anyhow::Result<Value> {
    let (status, text) = (response.status(), response.text().await?);
    let answer: Value = serde_json::from_str(&text).unwrap_or_default();
    let detail = || {
        answer["detail"].as_str().map_or_else(|| format!("the scheduler answered {status}"), str::to_owned)
    };
    match status {
        _ if status.is_success() => Ok(answer),
        _ if status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS => {
            Err(Refused(detail()).into())
        }
        _ => Err(anyhow!(detail())),
    }
}
