//! Putting a scheduler together, and taking it down in order.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use belfry_common::proto::LocalAssignment;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::api::{self, Auth};
use crate::driver::{Driver, Parts};
use crate::election::{Leadership, lock_data_dir};
use crate::history::{Archiver, LedgerReader, SqliteHistory};
use crate::offers::{AgentGate, Links, LocalAgent, write_private};
use crate::settings::Settings;
use crate::signals::StopSignals;
use crate::store::SqliteStore;

const WAIT_FOR_LOCAL_AGENT: Duration = Duration::from_secs(3);
const WAIT_FOR_ATTEMPTS: Duration = Duration::from_secs(30);
/// Attempts that are being killed get their `killGrace`, up to this.
const WAIT_FOR_KILLS: Duration = Duration::from_secs(15);

/// A scheduler that is serving.
pub struct Scheduler {
    local_url: String,
    auth: Arc<Auth>,
    driver: Driver,
    local_agent: Option<LocalAgent>,
    signals: StopSignals,
    _leadership: Leadership,
}

pub async fn start(settings: Settings) -> anyhow::Result<Scheduler> {
    let signals = StopSignals::listen()?;
    let leadership = lock_data_dir(&settings.data_dir)?;
    let (state_path, history_path) =
        (settings.data_dir.join("state.db"), settings.data_dir.join("history.db"));
    SqliteStore::check(&state_path)?;
    SqliteHistory::check(&history_path)?;
    let listener = TcpListener::bind(settings.listen).await;
    let listener =
        listener.with_context(|| format!("http_bind, http_port: cannot listen on {}", settings.listen))?;
    let address = listener.local_addr()?;

    let history = Arc::new(SqliteHistory::open(&history_path)?);
    let links = Links::default();
    let (driver, identity) = Driver::start(Parts {
        config: settings.core.clone(),
        store: Box::new(SqliteStore::open(&state_path)?),
        archiver: Archiver::start(history.clone(), settings.core.history_retention_ms)?,
        links: links.clone(),
    })?;

    let token = settings.agent_token.clone().unwrap_or(identity.agent_token);
    write_private(&settings.data_dir.join("agent-token"), token.as_bytes())
        .context("data_dir: cannot write")?;
    let local_url = format!("http://{}", reachable(address));
    let local_agent = settings.local_agent.clone().map(|assignment| {
        let assignment = LocalAssignment { url: local_url.clone(), token: token.clone(), ..assignment };
        LocalAgent::start(settings.data_dir.join("agent"), &assignment, Settings::secret_variables())
    });
    let local_agent = local_agent.transpose().context("cannot start the local agent")?;

    allow_many_connections();
    let auth = Arc::new(Auth::new(&settings.accounts, &identity.signing_key, settings.legacy_token));
    let url = settings.advertised_url(reachable(address));
    let services = api::Services {
        ledger: LedgerReader { driver: driver.clone(), history },
        driver: driver.clone(),
        links: links.clone(),
        auth: auth.clone(),
        url: url.clone(),
        time_zone: belfry_common::schedule::system_zone_name(),
        awaits_local_agent: local_agent.is_some().then(|| tokio::time::Instant::now() + WAIT_FOR_LOCAL_AGENT),
    };
    tokio::spawn(api::serve(listener, services, AgentGate { driver: driver.clone(), links, token }));
    tracing::info!("listening on {url}, with data in {}", settings.data_dir.display());
    Ok(Scheduler { local_url, auth, driver, local_agent, signals, _leadership: leadership })
}

impl Scheduler {
    /// Where a client on this machine reaches it.
    pub fn local_url(&self) -> &str {
        &self.local_url
    }

    /// A token for a client in this process.
    pub fn admin_token(&self) -> anyhow::Result<String> {
        self.auth.admin_token()
    }

    /// Serves until SIGTERM or Ctrl-C, then shuts down. Each further signal skips a wait.
    pub async fn run(mut self) -> anyhow::Result<()> {
        tokio::select! {
            () = self.signals.next() => {}
            () = self.driver.ended() => bail!("the scheduler's core failed; attempts carry on, so start it again"),
        }
        if self.local_agent.is_some() {
            // An agent that is only now connecting may have attempts, and must be dismissed.
            let joined = self.driver.until(|core| core.has_local_agent().then_some(()));
            let _ = timeout(WAIT_FOR_LOCAL_AGENT, joined).await;
        }
        let agent_gone = self.local_agent.take().map(LocalAgent::retire);
        self.driver.tell(|core| core.begin_shutdown()).await;
        if let Ok(running @ 1..) = self.driver.read(|core| core.local_attempt_count()).await {
            tracing::info!(
                "stopping: waiting up to 30 s for {running} attempts; signal again to stop them now"
            );
            self.wait_for_attempts(WAIT_FOR_ATTEMPTS).await;
            self.driver.tell(|core| core.kill_local_attempts()).await;
            self.wait_for_attempts(WAIT_FOR_KILLS).await;
        }
        if let Some(agent_gone) = agent_gone {
            self.driver.tell(|core| core.dismiss_local_agent()).await;
            let _ = timeout(WAIT_FOR_LOCAL_AGENT, agent_gone).await;
        }
        tracing::info!("stopped");
        Ok(())
    }

    async fn wait_for_attempts(&mut self, patience: Duration) {
        tokio::select! {
            _ = timeout(patience, self.driver.until(|core| (core.local_attempt_count() == 0).then_some(()))) => {}
            () = self.signals.next() => {}
        }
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
