//! What the sources that get room from a cluster manager have in common. Each works only while its
//! scheduler leads, and starts afresh under each epoch.

use std::time::Duration;

use belfry_common::proto::Contact;

use super::Links;
use crate::core::Appetite;
use crate::driver::{Driver, Unavailable};
use crate::standing::Board;

#[derive(Clone)]
pub struct Surroundings {
    pub driver: Driver,
    pub links: Links,
    pub board: Board,
    pub url: String,
    pub agent_token: Option<String>,
    pub ca_pem: Option<String>,
    /// Where `belfry` is on the manager's hosts.
    pub remote_binary: String,
}

impl Surroundings {
    /// Runs `work` until this epoch ends, which may be what made it fail.
    pub(super) async fn for_one_epoch<T>(&self, work: impl Future<Output = Result<T, Unavailable>>) {
        let epoch = self.board.until(|standing| standing.epoch.map(Some)).await;
        tokio::select! {
            biased;
            _ = self.board.until_changed(&epoch, |standing| standing.epoch) => {}
            _ = work => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }

    pub(super) fn contact(&self) -> Contact {
        self.board.read(|standing| Contact {
            urls: if standing.schedulers.is_empty() {
                vec![self.url.clone()]
            } else {
                standing.schedulers.clone()
            },
            token: self
                .agent_token
                .clone()
                .or_else(|| Some(standing.identity.as_ref()?.agent_token.clone()))
                .unwrap_or_default(),
            ca_pem: self.ca_pem.clone(),
        })
    }

    /// Short, and the same under every leader.
    pub(super) fn cluster_tag(&self) -> String {
        self.board.read(|standing| {
            standing.identity.iter().flat_map(|identity| identity.cluster_id.chars().take(8)).collect()
        })
    }

    pub(super) async fn next_appetite(&self, known: Appetite) -> Result<Appetite, Unavailable> {
        self.driver.until(move |core| Some(core.appetite()).filter(|now| *now != known)).await
    }

    /// For `explain`, and for the log when it changes.
    pub(super) async fn set_problem(
        &self,
        source: &'static str,
        known: &mut Option<String>,
        problem: Option<String>,
    ) {
        if *known != problem {
            if let Some(problem) = &problem {
                tracing::warn!("{problem}");
            }
            known.clone_from(&problem);
            self.driver.tell(move |core| core.set_source_problem(source, problem)).await;
        }
    }
}
