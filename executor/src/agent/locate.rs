//! Finding the leader. All the schedulers are asked at once, so one that hangs delays nothing.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use belfry_common::proto::leader_client::LeaderClient;
use belfry_common::proto::{LocateRequest, MAX_MESSAGE_BYTES, Welcome};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status};

/// With the pause between searches, every address is tried once a second.
const SEARCH_TIME: Duration = Duration::from_millis(900);
/// But a slow network must not keep an agent out for ever.
const SLOW_SEARCH_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongToken(String);

#[derive(Clone)]
pub(super) struct Search {
    pub urls: BTreeSet<String>,
    pub token: String,
    pub tls: ClientTlsConfig,
    /// An agent that was given only https URLs follows no other.
    pub needs_tls: bool,
    pub newest_leader: Welcome,
}

enum Answer {
    Leads(LeaderClient<Channel>),
    Follows(String),
}

type Probes = JoinSet<(String, anyhow::Result<Answer>)>;

pub(super) fn tls_config(ca_file: Option<&Path>) -> anyhow::Result<ClientTlsConfig> {
    let Some(path) = ca_file else { return Ok(ClientTlsConfig::new().with_native_roots()) };
    let pem = std::fs::read_to_string(path)
        .with_context(|| format!("--ca-file: cannot read {}", path.display()))?;
    ensure!(pem.contains("BEGIN CERTIFICATE"), "--ca-file: {} holds no PEM certificate", path.display());
    Ok(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)))
}

impl Search {
    /// Gives the leader's URL and a connection to it.
    pub async fn run(mut self) -> anyhow::Result<(String, LeaderClient<Channel>)> {
        let (mut probes, mut failures) = (Probes::new(), Vec::new());
        let began = Instant::now();
        self.urls.retain(|url| !self.needs_tls || url.starts_with("https:"));
        for url in &self.urls {
            self.probe(&mut probes, url.clone(), String::new());
        }
        let mut again_at = began + SEARCH_TIME;
        while Instant::now() < began + SLOW_SEARCH_TIME {
            match timeout_at(again_at, probes.join_next()).await {
                Ok(None) => break,
                Ok(Some(probe)) => match probe? {
                    (url, Ok(Answer::Leads(client))) => return Ok((url, client)),
                    (url, Ok(Answer::Follows(leader))) => {
                        if (!self.needs_tls || leader.starts_with("https:"))
                            && self.urls.insert(leader.clone())
                        {
                            self.probe(&mut probes, leader.clone(), String::new());
                        }
                        // It answers again as soon as that changes.
                        self.probe(&mut probes, url, leader);
                    }
                    (url, Err(error)) => failures.push((url, error)),
                },
                Err(_) => {
                    again_at += SEARCH_TIME;
                    for url in &self.urls {
                        self.probe(&mut probes, url.clone(), String::new());
                    }
                }
            }
        }
        // A wrong token says the most, and otherwise the same one is named each time.
        let (url, error) = failures
            .into_iter()
            .min_by_key(|(url, error)| (!error.is::<WrongToken>(), url.clone()))
            .context("no scheduler answers")?;
        Err(error.context(format!("no leader at {url}")))
    }

    pub fn request<T>(&self, message: T) -> anyhow::Result<Request<T>> {
        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", format!("Bearer {}", self.token).parse()?);
        Ok(request)
    }

    pub fn check_epoch(&self, cluster_id: &str, epoch: u64) -> anyhow::Result<()> {
        let known = &self.newest_leader;
        ensure!(
            cluster_id != known.cluster_id || epoch >= known.epoch,
            "it leads with epoch {epoch}, and this agent has followed the later epoch {}",
            known.epoch
        );
        Ok(())
    }

    fn probe(&self, probes: &mut Probes, url: String, known_leader: String) {
        let search = self.clone();
        probes.spawn(async move { (url.clone(), search.ask(url, known_leader).await) });
    }

    async fn ask(&self, url: String, known_leader: String) -> anyhow::Result<Answer> {
        let root_cause =
            |error: tonic::transport::Error| anyhow!("{}", anyhow::Error::from(error).root_cause());
        let mut endpoint = Endpoint::from_shared(url.clone())?;
        if url.starts_with("https:") {
            endpoint = endpoint.tls_config(self.tls.clone()).map_err(root_cause)?;
        }
        let channel = endpoint.connect().await.map_err(root_cause)?;
        let mut client = LeaderClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let request = self.request(LocateRequest { known_leader: known_leader.clone() })?;
        let location = client.locate(request).await.map_err(refusal)?.into_inner();
        match (location.epoch, location.leader) {
            (Some(epoch), _) => self.check_epoch(&location.cluster_id, epoch).map(|()| Answer::Leads(client)),
            (None, Some(leader)) if leader != known_leader => Ok(Answer::Follows(leader)),
            (None, Some(leader)) => Err(anyhow!("it stands by for {leader}")),
            (None, None) => Err(anyhow!(location.why)),
        }
    }
}

pub(super) fn refusal(status: Status) -> anyhow::Error {
    match status.code() {
        Code::Unauthenticated => WrongToken(status.message().into()).into(),
        Code::Unavailable => anyhow!("{}", status.message()),
        _ => anyhow!("it does not answer as a scheduler; check the port, and http or https"),
    }
}
