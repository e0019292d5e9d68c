//! Reaching ZooKeeper, for the election, the store and the import.

use std::time::Duration;

use anyhow::{Context, ensure};
use belfry_connect::zookeeper_tls::ZooKeeperTls;
use belfry_sdk::lite::RegistryConfig;
use zookeeper_client::{Acls, Client, CreateMode, CreateOptions, Error};

use crate::store::Unusable;

#[derive(Clone)]
pub struct Ensemble {
    pub servers: String,
    pub namespace: String,
    /// `USER:PASSWORD`.
    pub digest: Option<String>,
    pub tls: Option<ZooKeeperTls>,
    pub session_timeout: Duration,
}

impl Ensemble {
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let mut connector = Client::connector().with_session_timeout(self.session_timeout);
        if let Some(digest) = &self.digest {
            connector = connector.with_auth("digest", digest.as_bytes());
        }
        let connected = match &self.tls {
            None => connector.connect(&self.servers).await.map_err(|error| match error {
                Error::Timeout => anyhow::anyhow!("{error}; if that is its secureClientPort, set zk_tls_ca"),
                other => failure(other),
            }),
            Some(tls) => match connector.with_tls(tls.options()?).secure_connect(&self.servers).await {
                Err(error @ (Error::Timeout | Error::NoHosts)) => {
                    Err(tls.find_problem(&self.servers).await.map_or(error.into(), anyhow::Error::msg))
                }
                outcome => outcome.map_err(failure),
            },
        };
        let client = connected.with_context(|| format!("cannot reach ZooKeeper at {}", self.servers))?;
        let chroot = client.path();
        ensure!(
            chroot == "/" || client.check_stat("/").await.map_err(failure)?.is_some(),
            Unusable(format!(
                "zk_servers: the chroot {chroot} does not exist; make it with `zkCli.sh create {chroot} \"\"`"
            ))
        );
        Ok(client)
    }

    /// For reading Lite's jobs on the same servers.
    pub fn lite_registry(&self) -> RegistryConfig {
        let mut config = RegistryConfig::new(&self.servers, &self.namespace);
        config.digest.clone_from(&self.digest);
        config.tls_ca = self.tls.as_ref().map(|tls| tls.authority.clone());
        config.tls_identity = self.tls.as_ref().and_then(|tls| tls.identity.clone());
        config.connection_timeout = Duration::from_secs(3);
        config.max_retries = 1;
        config
    }

    /// A node of ours. Nothing is written anywhere else.
    pub fn own_path(&self, name: &str) -> String {
        format!("/{}/belfry/{name}", self.namespace)
    }

    /// A node of ElasticJob's.
    pub fn elasticjob_path(&self, name: &str) -> String {
        format!("/{}/{name}", self.namespace)
    }

    pub fn node(&self, mode: CreateMode) -> CreateOptions<'static> {
        mode.with_acls(if self.digest.is_some() { Acls::creator_all() } else { Acls::anyone_all() })
    }

    /// Nodes made with a digest among open ones would lock the other schedulers out, and protect nothing.
    pub async fn check_protection(&self, client: &Client) -> anyhow::Result<()> {
        let path = format!("/{}/belfry", self.namespace);
        let rules = if_present(client.get_acl(&path).await)?.map(|(rules, _)| rules).unwrap_or_default();
        ensure!(
            self.digest.is_none() || rules.iter().all(|rule| rule.scheme() != "world"),
            Unusable(format!(
                "zk_digest: {path} was made without one; to protect it, back it up and restore it to a new zk_namespace"
            ))
        );
        Ok(())
    }

    pub async fn make_folder(&self, client: &Client, name: &str) -> anyhow::Result<String> {
        self.check_protection(client).await?;
        let path = self.own_path(name);
        let made = client.mkdir(&path, &self.node(CreateMode::Persistent)).await.map_err(failure);
        made.with_context(|| format!("cannot create {path} in ZooKeeper"))?;
        Ok(path)
    }
}

/// Tells what waiting cannot fix from what it can.
pub fn failure(error: Error) -> anyhow::Error {
    match error {
        Error::NoAuth | Error::AuthFailed | Error::InvalidAcl => Unusable(
            "zk_digest: ZooKeeper refuses access; give the digest with which the nodes were made".into(),
        )
        .into(),
        Error::Unimplemented => Unusable(
            "zk_servers: this ZooKeeper is too old; a scheduler needs 3.5 or later, though `belfry import` reads from 3.4".into(),
        )
        .into(),
Error::BadArguments(problem) => Unusable(format!("zk_servers, zk_namespace: {problem}")).into(),
        other => other.into(),
    }
}

/// Takes a missing node as an answer.
pub fn if_present<T>(answer: Result<T, Error>) -> anyhow::Result<Option<T>> {
    match answer {
        Err(Error::NoNode) => Ok(None),
        other => other.map(Some).map_err(failure),
    }
}
