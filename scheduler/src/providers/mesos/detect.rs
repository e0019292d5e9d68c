//! Where the leading Mesos master is.

use std::time::Duration;

use anyhow::Context;
use serde_json::Value;
use url::Url;
use zookeeper_client::{Client, OneshotWatcher};

use crate::zookeeper::{Ensemble, if_present};
use belfry_common::net::zookeeper_servers as servers;

const NODE_PREFIX: &str = "json.info_";
const SESSION_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum Master {
    /// One that leads or redirects.
    At(String),
    /// The masters' election, whose path is the namespace.
    Elected(Ensemble),
}

/// A master's URL, and the session in which to watch for the next.
pub(super) struct Found {
    pub url: String,
    election: Option<(Client, String)>,
}

impl Master {
    /// No error quotes the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, String> {
        let problem = || "must be zk://HOST:PORT,HOST:PORT/PATH or http://HOST:PORT".to_owned();
        if let Some(rest) = text.strip_prefix("zk://") {
            let (digest, rest) =
                rest.rsplit_once('@').map_or((None, rest), |(digest, rest)| (Some(digest.to_owned()), rest));
            let (list, path) = rest.trim_end_matches('/').split_once('/').ok_or_else(problem)?;
            let servers = servers(list).map_err(|_| problem())?;
            return Ok(Self::Elected(Ensemble {
                servers,
                namespace: path.to_owned(),
                digest,
                tls: None,
                session_timeout: SESSION_TIMEOUT,
            }));
        }
        let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("http://{text}") })
            .map_err(|_| problem())?;
        match url.scheme() {
            _ if url.password().is_some() => {
                Err("give the login as mesos_principal and mesos_secret".to_owned())
            }
            "http" | "https" => Ok(Self::At(url.origin().ascii_serialization())),
            _ => Err(problem()),
        }
    }

    pub(super) async fn find(&self) -> anyhow::Result<Found> {
        match self {
            Self::At(url) => Ok(Found { url: url.clone(), election: None }),
            Self::Elected(ensemble) => {
                let (client, path) = (ensemble.connect().await?, format!("/{}", ensemble.namespace));
                let (url, _) = elected(&client, &path)
                    .await?
                    .with_context(|| format!("no master is elected at {path} in ZooKeeper"))?;
                Ok(Found { url, election: Some((client, path)) })
            }
        }
    }
}

impl Found {
    /// Completes when another master is elected. Trouble with ZooKeeper is no reason to leave this one.
    pub async fn replaced(&self) {
        while let Some((client, path)) = &self.election
            && let mut states = client.state_watcher()
            && let Ok(Some((url, changes))) = elected(client, path).await
        {
            if url != self.url {
                return;
            }
            // zookeeper-client 0.11 does not restore a watch on children when it reconnects.
            tokio::select! {
                _ = changes.changed() => {}
                _ = states.changed() => {}
            }
        }
        std::future::pending().await
    }
}

async fn elected(client: &Client, path: &str) -> anyhow::Result<Option<(String, OneshotWatcher)>> {
    loop {
        let Some((names, changes)) = if_present(client.list_and_watch_children(path).await)? else {
            return Ok(None);
        };
        let Some(first) = names.iter().filter(|name| name.starts_with(NODE_PREFIX)).min() else {
            return Ok(None);
        };
        if let Some((data, _)) = if_present(client.get_data(&format!("{path}/{first}")).await)? {
            let url = url_of(&data).with_context(|| format!("{path}/{first} does not describe a master"))?;
            return Ok(Some((url, changes)));
        }
    }
}

fn url_of(description: &[u8]) -> Option<String> {
    let master: Value = serde_json::from_slice(description).ok()?;
    let address = master.get("address").unwrap_or(&master);
    let host = address["hostname"].as_str().or(address["ip"].as_str())?;
    let port = address["port"].as_u64()?;
    Some(if host.contains(':') { format!("http://[{host}]:{port}") } else { format!("http://{host}:{port}") })
}
