//! What must wait for the join token, which a standby learns from the store.

use std::path::PathBuf;

use anyhow::Context;
use belfry_common::proto::LocalAssignment;

use crate::Logging;
use crate::election::leadership::Leadership;
use crate::providers::{LocalAgent, write_private};
use crate::settings::Settings;

pub(super) struct AgentSetup {
    pub data_dir: PathBuf,
    pub logging: Logging,
    pub token_setting: Option<String>,
    pub token: Option<String>,
    pub assignment: Option<LocalAssignment>,
    pub local_agent: Option<LocalAgent>,
}

impl AgentSetup {
    pub fn new_token(&self, current: &Leadership) -> Option<String> {
        let token =
            self.token_setting.as_ref().or(current.identity.as_ref().map(|identity| &identity.agent_token));
        token.filter(|token| self.token.as_ref() != Some(token)).cloned()
    }

    pub fn use_token(&mut self, token: String) -> anyhow::Result<()> {
        write_private(&self.data_dir.join("agent-token"), token.as_bytes())
            .context("data_dir: cannot write")?;
        if let Some(assignment) = self.assignment.take() {
            let assignment = LocalAssignment { token: token.clone(), ..assignment };
            let started = LocalAgent::start(
                self.data_dir.join("agent"),
                &assignment,
                self.logging,
                Settings::secret_variables(),
            );
            self.local_agent = Some(started.context("cannot start the local agent")?);
        }
        self.token = Some(token);
        Ok(())
    }
}
