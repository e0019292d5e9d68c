//! What every handler can reach, and how it acts on the core for a caller.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use tokio::sync::{Mutex, RwLock};
use tokio::time::Instant;
use utoipa_axum::router::OpenApiRouter;

use crate::api::auth::accounts::Auth;
use crate::api::auth::provider::OidcClient;
use crate::api::caller::Caller;
use crate::api::error::Reply;
use crate::api::forwarder::Forwarder;
use crate::api::lite_registry::LiteRegistry;
use crate::artifacts::Artifacts;
use crate::core::Core;
use crate::driver::links::Links;
use crate::driver::{Driver, Unavailable};
use crate::election::leadership::{Leadership, LeadershipWatch};
use crate::files::Files;
use crate::forecasts::Forecasts;
use crate::history::RunReader;
use crate::payloads::Payloads;
use crate::providers::Mesos;

pub struct Services {
    pub driver: Driver,
    pub run_reader: RunReader,
    pub links: Links,
    pub payloads: Payloads,
    pub auth: Auth,
    pub single_sign_on: Option<OidcClient>,
    pub artifacts: Arc<Artifacts>,
    pub files: Arc<Files>,
    pub forecasts: Arc<Forecasts>,
    /// Without one, the store's own holds.
    pub agent_token: Option<String>,
    /// Whether `secrets_key_file` is set.
    pub seals_secrets: bool,
    pub leadership: LeadershipWatch,
    /// Set in a cluster.
    pub forwarder: Option<Forwarder>,
    /// Each call holds it for reading, so that a scheduler that is stopping can wait for them.
    pub calls: RwLock<()>,
    pub mesos: Option<Mesos>,
    pub lite: Option<Arc<LiteRegistry>>,
    /// When an operator last asked for a reconciliation.
    pub reconciled_at: Mutex<Option<Instant>>,
    pub url: String,
    /// The zone of a job that names none.
    pub time_zone: String,
    /// Until when `/healthz` waits for the local agent, so that a healthy scheduler can run work.
    pub awaits_local_agent: Option<Instant>,
}

/// Each comes with its description, so none can be missing from the OpenAPI document.
pub type Routes = OpenApiRouter<Arc<Services>>;

pub type Shared = State<Arc<Services>>;

impl Services {
    pub fn stands_by(&self) -> bool {
        self.forwarder.is_some() && self.leadership.read(|current| current.term.is_none())
    }

    /// The key that signs tokens. A new standby may have to wait for it.
    pub async fn signing_key(&self) -> Result<Vec<u8>, Unavailable> {
        let wait_limit = self.forwarder.as_ref().map_or(Duration::ZERO, |forwarder| forwarder.wait_limit);
        let key = self.leadership.until(|current| Some(current.identity.as_ref()?.signing_key.clone()));
        tokio::time::timeout(wait_limit, key)
            .await
            .map_err(|_| Unavailable::Down(self.leadership.read(Leadership::why_no_leader)))
    }

    /// Makes a change, if the caller still may.
    pub async fn act<T: Send + 'static>(
        &self,
        caller: &Caller,
        change: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Reply<T> {
        self.act_and_read(caller, change, |_, value| value).await
    }

    /// The same, with a look at what the tick made of the change.
    pub async fn act_and_read<T: 'static, U: Send + 'static>(
        &self,
        caller: &Caller,
        change: impl FnOnce(&mut Core) -> T + Send + 'static,
        read: impl FnOnce(&Core, T) -> U + Send + 'static,
    ) -> Reply<U> {
        let caller = caller.clone();
        let change = move |core: &mut Core| caller.confirm(core).map(|()| change(core));
        self.driver.change_and_read(change, |core, value| value.map(|value| read(core, value))).await?
    }

    /// For a call that is about to act outside the core.
    pub async fn confirm(&self, caller: &Caller) -> Reply<()> {
        self.read_as(caller, |_| ()).await
    }

    /// Reads what the call's path names, if the caller still may.
    pub async fn read_as<T: Send + 'static>(
        &self,
        caller: &Caller,
        query: impl FnOnce(&Core) -> T + Send + 'static,
    ) -> Reply<T> {
        let caller = caller.clone();
        self.driver.read(move |core| caller.confirm(core).map(|()| query(core))).await?
    }
}
