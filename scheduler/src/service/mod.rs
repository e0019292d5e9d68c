//! Putting a scheduler together.

mod agent_setup;
mod stopping;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use belfry_common::proto::LocalAssignment;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::api::{self, Auth, Forwarder, OidcClient, Services};
use crate::artifacts::{ArtifactStore, Artifacts};
use crate::driver::links::Links;
use crate::driver::{Driver, Parts};
use crate::election::leadership::LeadershipWatch;
use crate::election::{DataDirLock, Election, lock_data_dir};
use crate::files::Files;
use crate::forecasts::Forecasts;
use crate::history::{Archiver, RunReader};
use crate::payloads::Payloads;
use crate::providers::{AgentGate, Mesos, ProviderContext, start_nomad};
use crate::settings::Settings;
use crate::signals::StopSignals;
use crate::storage::{StateStore, Storage};
use crate::store::{SealedStore, Unusable};
use crate::tls::{Acceptors, TlsFiles};
use agent_setup::AgentSetup;

const WAIT_FOR_LOCAL_AGENT: Duration = Duration::from_secs(3);

/// A scheduler that is serving.
pub struct Scheduler {
    local_url: String,
    services: Arc<Services>,
    driver_ended: JoinHandle<anyhow::Error>,
    election: Option<Election>,
    agents: AgentSetup,
    signals: StopSignals,
    storage: Storage,
    _lock: DataDirLock,
}

pub async fn start(settings: Settings) -> anyhow::Result<Scheduler> {
    let signals = StopSignals::listen()?;
    let storage = settings.storage.clone();
    let lock = lock_data_dir(&storage.data_dir)?;
    let tls = settings.tls.clone().map(Acceptors::load).transpose().map_err(unusable)?.map(Arc::new);
    let forwarder =
        storage.election.as_ref().map(|election| Forwarder::new(settings.tls.as_ref(), election.timeout()));
    let (forwarder, alone) = (forwarder.transpose().map_err(unusable)?, !storage.is_cluster());
    let listener = listen(settings.listen)
        .with_context(|| format!("http_bind, http_port: cannot listen on {}", settings.listen))?;
    let host = settings.advertised_host(listener.local_addr()?);
    let url = format!("{}://{host}", if tls.is_some() { "https" } else { "http" });
    warn_of_risks(&settings);
    if storage.elects_in_database() {
        tracing::info!("the election and the store are in {}", storage.describe_store());
    }

    let opening = storage.clone();
    let (store, history) = tokio::task::spawn_blocking(move || opening.open(&Handle::current())).await??;
    let store = Box::new(SealedStore::new(store, storage.secret_keys.clone()));
    let (links, leadership) = (Links::default(), LeadershipWatch::default());
    leadership.update(|current| current.term = alone.then_some(0));
    let archiver = Archiver::start(history.clone(), settings.core.history_retention_ms)?;
    let trouble = archiver.trouble();
    let parts = Parts {
        config: settings.core.clone(),
        store,
        archiver,
        links: links.clone(),
        leadership: leadership.clone(),
        alone,
    };
    let (driver, driver_ended) = Driver::start(parts).await?;

    let context = ProviderContext {
        driver: driver.with_own_allowance(),
        links: links.clone(),
        leadership: leadership.clone(),
        url: url.clone(),
        agent_token: settings.agent_token.clone(),
        ca_pem: settings.tls.as_ref().map(TlsFiles::authority_pem).transpose().map_err(unusable)?.flatten(),
        remote_binary: settings.remote_binary.clone(),
    };
    let mesos = settings
        .mesos
        .clone()
        .map(|mesos| Mesos::start(mesos, context.clone()))
        .transpose()
        .map_err(unusable)?;
    settings.nomad.clone().map(|nomad| start_nomad(nomad, context)).transpose().map_err(unusable)?;
    let payloads = Payloads::new(driver.with_own_allowance());
    let gate = AgentGate {
        payloads: payloads.clone(),
        mesos: mesos.clone(),
        driver: driver.clone(),
        links: links.clone(),
        leadership: leadership.clone(),
        token: settings.agent_token.clone(),
    };
    let artifacts = Arc::new(Artifacts {
        store: ArtifactStore::in_data_dir(&storage.data_dir),
        max_bytes: settings.core.app_limits.fetched_bytes,
        own_url: url.clone(),
        leadership: leadership.clone(),
        client: forwarder.as_ref().map(|forwarder| forwarder.client.clone()),
        changed: Default::default(),
    });
    tokio::spawn(artifacts.clone().keep(driver.with_own_allowance()));
    let run_reader = RunReader {
        driver: driver.clone(),
        history,
        trouble,
        is_scattered: settings.core.history_is_scattered,
    };
    let files = Files::open(
        settings.files.as_ref(),
        &storage.data_dir,
        settings.core.max_files_bytes,
        artifacts.clone(),
    );
    let files = Arc::new(files.map_err(unusable)?);
    tokio::spawn(files.clone().keep(run_reader.clone(), settings.core.history_retention_ms));
    let forecasts = Arc::new(Forecasts::new(driver.with_own_allowance()));
    tokio::spawn(forecasts.clone().watch_deadlines(leadership.clone()));
    let services = Arc::new(Services {
        forecasts,
        artifacts,
        files,
        payloads,
        agent_token: settings.agent_token.clone(),
        single_sign_on: settings.oidc.clone().map(OidcClient::new).transpose().map_err(unusable)?,
        seals_secrets: !storage.secret_keys.is_empty(),
        run_reader,
        driver,
        links,
        auth: Auth::new(&settings.accounts, settings.legacy_token),
        leadership: leadership.clone(),
        forwarder,
        calls: Default::default(),
        mesos,
        lite: settings.lite.clone().map(api::LiteRegistry::new),
        reconciled_at: Default::default(),
        url: url.clone(),
        time_zone: belfry_common::schedule::system_zone_name(),
        awaits_local_agent: (alone && settings.local_agent.is_some())
            .then(|| tokio::time::Instant::now() + WAIT_FOR_LOCAL_AGENT),
    });
    let router = api::router(services.clone(), gate);
    let mut local_address = reachable(listener.local_addr()?);
    if tls.is_some() && settings.local_agent.is_some() {
        // The certificate need not name loopback, so the local agent gets a plain port there.
        let private = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        local_address = private.local_addr()?;
        tokio::spawn(api::serve(private, router.clone(), None));
    }
    let local_url = format!("http://{local_address}");
    let cluster_name = (!alone).then(|| format!("local@{host}"));
    let mut agents = AgentSetup {
        data_dir: storage.data_dir.clone(),
        logging: settings.logging,
        token_setting: settings.agent_token,
        token: None,
        assignment: settings.local_agent.map(|assignment| LocalAssignment {
            url: local_url.clone(),
            cluster_name,
            ..assignment
        }),
        local_agent: None,
    };
    if let Some(token) = leadership.read(|current| agents.new_token(current)) {
        agents.use_token(token)?;
    }

    allow_many_connections();
    tokio::spawn(api::serve(listener, router, tls));
    tracing::info!("listening on {url}, with data in {}", storage.data_dir.display());
    let election = Election::enter(&storage, url, leadership)?;
    Ok(Scheduler {
        local_url,
        services,
        driver_ended,
        election,
        agents,
        signals,
        storage: storage.clone(),
        _lock: lock,
    })
}

impl Scheduler {
    /// Where a client on this machine reaches it, if it has a local agent or no TLS.
    pub fn local_url(&self) -> &str {
        &self.local_url
    }

    /// A token for a client in this process.
    pub async fn admin_token(&self) -> anyhow::Result<String> {
        self.services.auth.admin_token(&self.services.signing_key().await?)
    }

    /// Serves until SIGTERM or Ctrl-C, then shuts down. Each further signal skips a wait.
    pub async fn run(mut self) -> anyhow::Result<()> {
        let outcome = self.serve().await;
        match self.election.take() {
            Some(election) => self.hand_over(election).await,
            None if outcome.is_ok() => self.wind_down().await,
            None => {}
        }
        outcome?;
        self.storage.checkpoint();
        tracing::info!("stopped");
        Ok(())
    }

    async fn serve(&mut self) -> anyhow::Result<()> {
        loop {
            let election_failed = async {
                match &mut self.election {
                    Some(election) => election.failed().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = self.signals.next() => return Ok(()),
                error = &mut self.driver_ended => return Err(error?),
                error = election_failed => {
                    self.election = None;
                    return Err(error);
                }
                token = self.services.leadership.until(|current| self.agents.new_token(current)) => self.agents.use_token(token)?,
            }
        }
    }
}

/// With a long backlog, since a client that finds it full waits a second before it tries again.
fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

fn unusable(error: anyhow::Error) -> Unusable {
    Unusable(format!("{error:#}"))
}

fn warn_of_risks(settings: &Settings) {
    let storage = &settings.storage;
    if storage.ensemble().is_some_and(|ensemble| ensemble.digest.is_none()) {
        tracing::warn!(
            "zk_digest is not set, so whoever reaches ZooKeeper can read Belfry's keys and have agents run any command"
        );
    }
    if storage.elects_in_database() && !settings.zk_defaults.servers.is_empty() {
        tracing::warn!(
            "with election=sql, a store in the ZooKeeper of zk_servers is not used; `belfry backup` and `belfry restore` move its jobs"
        );
    }
    if storage.state != StateStore::Sqlite && storage.state_file().exists() {
        tracing::warn!(
            "{} is not used with these settings; `belfry backup` and `belfry restore` move its jobs",
            storage.state_file().display()
        );
    }
}

fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

fn reachable(listening: SocketAddr) -> SocketAddr {
    let ip = match listening.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        specific => specific,
    };
    SocketAddr::new(ip, listening.port())
}
