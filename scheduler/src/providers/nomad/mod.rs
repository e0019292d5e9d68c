//! Nomad as a provider. While work waits, the leader starts agents on it, each a Nomad job of
//! its own, and it stops them when they are idle. Once there, they join like any other agent.
//!
//! Nomad's list of jobs is the only record of them, so a new leader has nothing to inherit.

mod api;
mod autoscaler;
mod job;

use std::path::PathBuf;
use std::time::Duration;

use belfry_common::labels::Labels;
use belfry_common::resources::Resources;

use super::ProviderContext;
use api::Api;
use autoscaler::Autoscaler;

#[derive(Clone)]
pub struct NomadSettings {
    pub url: String,
    pub token: Option<String>,
    pub namespace: String,
    pub ca_file: Option<PathBuf>,
    pub agent_size: Resources,
    pub agent_labels: Labels,
    pub mhz_per_cpu: u64,
    pub max_agents: usize,
    pub idle_timeout: Duration,
}

pub fn start_nomad(settings: NomadSettings, context: ProviderContext) -> anyhow::Result<()> {
    let api = Api::new(&settings)?;
    tokio::spawn(async move {
        loop {
            context.for_one_epoch(Autoscaler::run(&settings, &context, &api)).await;
        }
    });
    Ok(())
}
