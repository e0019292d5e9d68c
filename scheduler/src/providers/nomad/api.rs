//! The calls to Nomad's HTTP API.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{anyhow, bail};
use reqwest::{Client, Method, StatusCode};
use serde_json::{Value, json};
use url::Url;

use super::NomadSettings;
use crate::tls::read_authorities;

const ANSWER_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Api {
    client: Client,
    settings: NomadSettings,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    /// It has no allocation yet.
    Pending,
    Running,
    Dead,
}

/// Where Nomad lets a job's own tasks read without any policy.
pub(super) fn variable_path(job: &str) -> String {
    format!("nomad/jobs/{job}")
}

impl Api {
    pub fn new(settings: &NomadSettings) -> anyhow::Result<Self> {
        // A redirect would carry the token to wherever it leads.
        let mut builder =
            Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(ANSWER_LIMIT);
        match &settings.ca_file {
            Some(path) => builder = builder.tls_certs_only(read_authorities("nomad_ca", path)?),
            None if settings.url.starts_with("http:") => builder = builder.tls_certs_only([]),
            None => {}
        }
        Ok(Self { client: builder.build()?, settings: settings.clone() })
    }

    pub async fn jobs(&self, prefix: &str) -> anyhow::Result<BTreeMap<String, Status>> {
        let entry = |job: &Value| {
            let status = match job["Status"].as_str()? {
                "pending" => Status::Pending,
                "dead" => Status::Dead,
                _ => Status::Running,
            };
            Some((job["ID"].as_str()?.to_owned(), status))
        };
        Ok(self.list("jobs", Some(prefix)).await?.iter().filter_map(entry).collect())
    }

    /// The jobs that have a variable.
    pub async fn variable_owners(&self, prefix: &str) -> anyhow::Result<Vec<String>> {
        let owner =
            |variable: &Value| Some(variable["Path"].as_str()?.strip_prefix(&variable_path(""))?.to_owned());
        Ok(self.list("vars", Some(&variable_path(prefix))).await?.iter().filter_map(owner).collect())
    }

    /// The token goes in a variable, which Nomad encrypts, and shows only to those with a right to it.
    pub async fn add_job(&self, id: &str, job: Value, token: &str) -> anyhow::Result<()> {
        self.call(
            Method::PUT,
            &format!("var/{}", variable_path(id)),
            None,
            Some(json!({ "Items": { "token": token } })),
        )
        .await?;
        self.call(Method::PUT, "jobs", None, Some(json!({ "Job": job }))).await.map(drop)
    }

    pub async fn remove_job(&self, id: &str) -> anyhow::Result<()> {
        self.call(Method::DELETE, &format!("job/{id}?purge=true"), None, None).await?;
        self.remove_variable(id).await
    }

    pub async fn remove_variable(&self, job: &str) -> anyhow::Result<()> {
        self.call(Method::DELETE, &format!("var/{}", variable_path(job)), None, None).await.map(drop)
    }

    /// `None` if Nomad has not yet failed to place it.
    pub async fn why_unplaced(&self, job: &str) -> anyhow::Result<Option<String>> {
        let evaluations = self.list(&format!("job/{job}/evaluations"), None).await?;
        let Some(failure) = evaluations
            .iter()
            .find_map(|evaluation| evaluation["FailedTGAllocs"].as_object()?.values().next())
        else {
            return Ok(None);
        };
        let names = |field: &str| {
            failure[field]
                .as_object()
                .map(|counts| counts.keys().cloned().collect::<Vec<_>>().join(", "))
                .filter(|names| !names.is_empty())
        };
        Ok(Some(match (names("DimensionExhausted"), names("ConstraintFiltered")) {
            (Some(exhausted), _) => {
                format!("Nomad is full: no node has enough {exhausted} for another agent")
            }
            (None, Some(filtered)) => {
                format!("Nomad has no node for an agent: {filtered}; it needs the raw_exec driver")
            }
            (None, None) => "Nomad has no node that is ready for an agent".to_owned(),
        }))
    }

    /// What its task's failure or end is put down to.
    pub async fn why_dead(&self, job: &str) -> anyhow::Result<String> {
        let allocations = self.list(&format!("job/{job}/allocations"), None).await?;
        let events = allocations
            .iter()
            .filter_map(|allocation| allocation["TaskStates"]["agent"]["Events"].as_array())
            .flatten();
        let is_cause = |event: &&Value| {
            matches!(
                event["Type"].as_str(),
                Some("Driver Failure" | "Setup Failure" | "Terminated" | "Killing")
            )
        };
        Ok(events
            .filter(is_cause)
            .find_map(|event| event["DisplayMessage"].as_str())
            .unwrap_or("it was stopped")
            .to_owned())
    }

    async fn list(&self, path: &str, prefix: Option<&str>) -> anyhow::Result<Vec<Value>> {
        match self.call(Method::GET, path, prefix, None).await? {
            Value::Array(items) => Ok(items),
            Value::Null => Ok(Vec::new()),
            _ => bail!("{} does not answer as Nomad does; check nomad_url", self.settings.url),
        }
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        prefix: Option<&str>,
        body: Option<Value>,
    ) -> anyhow::Result<Value> {
        let NomadSettings { url: base, namespace, token, .. } = &self.settings;
        let mut url = Url::parse(&format!("{base}/v1/{path}"))?;
        url.query_pairs_mut()
            .append_pair("namespace", namespace)
            .extend_pairs(prefix.map(|prefix| ("prefix", prefix)));
        let request = token.iter().fold(self.client.request(method.clone(), url), |request, token| {
            request.header("x-nomad-token", token)
        });
        let unreachable = |error: reqwest::Error| {
            anyhow!("Nomad cannot be reached at {base}: {}", belfry_connect::web::cause_of(error))
        };
        let response = body
            .iter()
            .fold(request, |request, body| request.json(body))
            .send()
            .await
            .map_err(unreachable)?;
        let (status, text) = (response.status(), response.text().await.map_err(unreachable)?);
        match status {
            _ if status.is_success() => Ok(if text.trim().is_empty() {
                Value::Null
            } else {
                serde_json::from_str(&text).unwrap_or(Value::Bool(false))
            }),
            StatusCode::NOT_FOUND if method == Method::DELETE => Ok(Value::Null),
            StatusCode::FORBIDDEN => {
                bail!("Nomad refuses access to namespace '{namespace}'; check nomad_token and its policy")
            }
            _ => bail!(
                "Nomad answers {status} in namespace '{namespace}': {}",
                text.trim().chars().take(300).collect::<String>()
            ),
        }
    }
}
