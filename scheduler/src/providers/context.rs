//! What the providers that get capacity from a cluster manager have in common. Each works only while its
//! scheduler leads, and starts afresh under each epoch.

use std::time::Duration;

use belfry_common::proto::Contact;

use crate::core::DemandVersion;
use crate::driver::links::Links;
use crate::driver::{Driver, Unavailable};
use crate::election::leadership::LeadershipWatch;

#[derive(Clone)]
pub struct ProviderContext {
    pub driver: Driver,
    pub links: Links,
    pub leadership: LeadershipWatch,
    pub url: String,
    pub agent_token: Option<String>,
    pub ca_pem: Option<String>,
    /// Where `belfry` is on the manager's hosts.
    pub remote_binary: String,
}

impl ProviderContext {
    /// Runs `work` until this epoch ends, which may be what made it fail.
    pub(super) async fn for_one_epoch<T>(&self, work: impl Future<Output = Result<T, Unavailable>>) {
        let epoch = self.leadership.until(|current| current.epoch.map(Some)).await;
        tokio::select! {
            biased;
            _ = self.leadership.until_changed(&epoch, |current| current.epoch) => {}
            _ = work => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }

    pub(super) fn contact(&self) -> Contact {
        self.leadership.read(|current| Contact {
            urls: if current.schedulers.is_empty() {
                vec![self.url.clone()]
            } else {
                current.schedulers.clone()
            },
            token: self
                .agent_token
                .clone()
                .or_else(|| Some(current.identity.as_ref()?.agent_token.clone()))
                .unwrap_or_default(),
            ca_pem: self.ca_pem.clone(),
        })
    }

    /// Short, and the same under every leader.
    pub(super) fn cluster_tag(&self) -> String {
        self.leadership.read(|current| {
            current.identity.iter().flat_map(|identity| identity.cluster_id.chars().take(8)).collect()
        })
    }

    pub(super) async fn next_demand_version(
        &self,
        known: DemandVersion,
    ) -> Result<DemandVersion, Unavailable> {
        self.driver.until(move |core| Some(core.demand_version()).filter(|now| *now != known)).await
    }

    /// For `explain`, and for the log when it changes.
    pub(super) async fn set_problem(
        &self,
        provider: &'static str,
        known: &mut Option<String>,
        problem: Option<String>,
    ) {
        if *known != problem {
            if let Some(problem) = &problem {
                tracing::warn!("{problem}");
            }
            known.clone_from(&problem);
            self.driver.tell(move |core| core.set_provider_problem(provider, problem)).await;
        }
    }
}
