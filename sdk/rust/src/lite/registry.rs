//! The connection to ZooKeeper, which begins a new session when one has expired.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use belfry_common::net::{zookeeper_namespace, zookeeper_servers};
use belfry_connect::zookeeper_tls::ZooKeeperTls;
use zookeeper_client::{self as zk, Client};

use super::nodes::Nodes;
use super::runtime::block_on;
use super::{Error, Result};
use crate::context::lock;

/// Where the registry is, and how long to wait for it.
#[derive(Clone)]
#[non_exhaustive]
pub struct RegistryConfig {
    /// Such as `zk1:2181,zk2:2181`.
    pub server_lists: String,
    /// The node below which the jobs are.
    pub namespace: String,
    /// `USER:PASSWORD`. Only those who have it can read the nodes that are made with it.
    pub digest: Option<String>,
    /// A PEM file with the authorities that sign the servers' certificates. With it, connections use TLS.
    pub tls_ca: Option<PathBuf>,
    /// PEM files with a certificate and its key, for servers that ask for one. It needs `tls_ca`.
    pub tls_identity: Option<(PathBuf, PathBuf)>,
    /// How long an instance may be silent before it loses its items. 6 s at first.
    pub session_timeout: Duration,
    /// How long connecting may take. 15 s at first.
    pub connection_timeout: Duration,
    /// The pause before a call whose connection broke is repeated. 1 s at first, and it doubles each time.
    pub base_sleep_time: Duration,
    /// The longest such pause. 3 s at first.
    pub max_sleep_time: Duration,
    /// How often such a call is repeated. 3 at first.
    pub max_retries: u32,
}

/// One namespace of a ZooKeeper. Clones share the session.
#[derive(Clone)]
pub struct Registry {
    config: Arc<RegistryConfig>,
    client: Arc<Mutex<Client>>,
}

impl RegistryConfig {
    /// With the defaults.
    pub fn new(server_lists: impl Into<String>, namespace: impl Into<String>) -> Self {
        Self {
            server_lists: server_lists.into(),
            namespace: namespace.into(),
            digest: None,
            tls_ca: None,
            tls_identity: None,
            session_timeout: Duration::from_secs(6),
            connection_timeout: Duration::from_secs(15),
            base_sleep_time: Duration::from_secs(1),
            max_sleep_time: Duration::from_secs(3),
            max_retries: 3,
        }
    }

    fn connect(&self) -> Result<Client> {
        let mut connector = Client::connector().with_session_timeout(self.session_timeout);
        if let Some(digest) = &self.digest {
            connector = connector.with_auth("digest", digest.as_bytes());
        }
        let tls = self
            .tls_ca
            .clone()
            .map(|authority| ZooKeeperTls { authority, identity: self.tls_identity.clone() });
        if let Some(tls) = &tls {
            let options = tls.options().map_err(|error| Error::invalid("TLS", format!("{error:#}")))?;
            connector = connector.with_tls(options);
        }
        let keep_trying = async {
            loop {
                let connected = match tls {
                    Some(_) => connector.clone().secure_connect(&self.server_lists).await,
                    None => connector.clone().connect(&self.server_lists).await,
                };
                match connected {
                    Err(zk::Error::Timeout | zk::Error::NoHosts) => tokio::time::sleep(self.pause(0)).await,
                    Ok(client)
                        if client.path() != "/" && matches!(client.check_stat("/").await, Ok(None)) =>
                    {
                        return Err(Error::invalid(
                            "servers",
                            format!("the chroot {} does not exist", client.path()),
                        ));
                    }
                    outcome => return outcome.map_err(Error::of_zookeeper),
                }
            }
        };
        block_on(async { tokio::time::timeout(self.connection_timeout, keep_trying).await }).map_err(
            |_| {
                let problem = tls.as_ref().and_then(|tls| block_on(tls.find_problem(&self.server_lists)));
                let cause = problem.map(|problem| format!(": {problem}")).unwrap_or_default();
                Error::Unavailable(format!("cannot reach ZooKeeper at {}{cause}", self.server_lists))
            },
        )?
    }

    pub(super) fn pause(&self, retries: u32) -> Duration {
        self.base_sleep_time.saturating_mul(1 << retries.min(20)).min(self.max_sleep_time)
    }
}

impl Registry {
    /// Fails if no server answers within the connection timeout.
    pub fn connect(mut config: RegistryConfig) -> Result<Self> {
        config.server_lists =
            zookeeper_servers(&config.server_lists).map_err(|problem| Error::invalid("servers", problem))?;
        config.namespace = checked(&config.namespace)?;
        if config.digest.as_ref().is_some_and(|digest| !digest.contains(':')) {
            return Err(Error::invalid("digest", "must be USER:PASSWORD"));
        }
        if config.tls_identity.is_some() && config.tls_ca.is_none() {
            return Err(Error::invalid("tls_identity", "needs tls_ca"));
        }
        if !(Duration::from_millis(100)..=Duration::from_secs(86_400)).contains(&config.session_timeout) {
            return Err(Error::invalid("session timeout", "must be from 100ms to 1d"));
        }
        Ok(Self { client: Arc::new(Mutex::new(config.connect()?)), config: config.into() })
    }

    /// Another namespace, on the same session.
    pub fn in_namespace(&self, namespace: &str) -> Result<Self> {
        let config = RegistryConfig { namespace: checked(namespace)?, ..RegistryConfig::clone(&self.config) };
        Ok(Self { config: config.into(), client: self.client.clone() })
    }

    pub(super) fn config(&self) -> &RegistryConfig {
        &self.config
    }

    /// The whole of ZooKeeper, on the present session.
    pub(super) fn root(&self) -> Result<Nodes> {
        let mut client = lock(&self.client).clone();
        if client.state().is_terminated() {
            // Not under the lock, or each caller would wait out the timeouts of all before it.
            let fresh = self.config.connect()?;
            let mut shared = lock(&self.client);
            if shared.state().is_terminated() {
                *shared = fresh;
            }
            client = shared.clone();
        }
        Ok(Nodes::new(client, self.config.clone()))
    }

    pub(super) fn namespace(&self) -> Result<Nodes> {
        Ok(self.root()?.below(&self.config.namespace))
    }
}

fn checked(namespace: &str) -> Result<String> {
    zookeeper_namespace(namespace.trim()).map_err(|problem| Error::invalid("namespace", problem))
}
