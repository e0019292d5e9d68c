//! Taking a scheduler down in order: one of a cluster hands over, and a single one waits for its attempts.

use std::time::Duration;

use tokio::time::timeout;

use super::{Scheduler, WAIT_FOR_LOCAL_AGENT};
use crate::election::Election;
use crate::providers::LocalAgent;

const WAIT_FOR_ATTEMPTS: Duration = Duration::from_secs(30);
/// Attempts that are being killed get their `killGrace`, up to this.
const WAIT_FOR_KILLS: Duration = Duration::from_secs(15);
const WAIT_FOR_CALLS: Duration = Duration::from_secs(2);
/// For the answers to those calls to be written.
const WAIT_FOR_REPLIES: Duration = Duration::from_millis(50);

impl Scheduler {
    pub(super) async fn hand_over(&mut self, election: Election) {
        election.withdraw().await;
        if let Some(agent_gone) = self.agents.local_agent.take().map(LocalAgent::terminate) {
            tokio::select! {
                _ = timeout(WAIT_FOR_KILLS, agent_gone) => {}
                () = self.signals.next() => {}
            }
        }
        let _no_more_calls = timeout(WAIT_FOR_CALLS, self.services.calls.write()).await;
        tokio::time::sleep(WAIT_FOR_REPLIES).await;
    }

    pub(super) async fn wind_down(&mut self) {
        let driver = self.services.driver.clone();
        if self.agents.local_agent.is_some() {
            // An agent that is only now connecting may have attempts, and must be dismissed.
            let _ = timeout(WAIT_FOR_LOCAL_AGENT, driver.until(|core| core.has_local_agent().then_some(())))
                .await;
        }
        let agent_gone = self.agents.local_agent.take().map(LocalAgent::retire);
        driver.tell(|core| core.begin_shutdown()).await;
        if let Ok(running @ 1..) = driver.read(|core| core.local_attempt_count()).await {
            tracing::info!(
                "stopping: waiting up to 30 s for {running} attempts; signal again to stop them now"
            );
            self.wait_for_attempts(WAIT_FOR_ATTEMPTS).await;
            driver.tell(|core| core.kill_local_attempts()).await;
            self.wait_for_attempts(WAIT_FOR_KILLS).await;
        }
        if let Some(agent_gone) = agent_gone {
            driver.tell(|core| core.dismiss_local_agent()).await;
            let _ = timeout(WAIT_FOR_LOCAL_AGENT, agent_gone).await;
        }
    }

    async fn wait_for_attempts(&mut self, wait_limit: Duration) {
        tokio::select! {
            _ = timeout(wait_limit, self.services.driver.until(|core| (core.local_attempt_count() == 0).then_some(()))) => {}
            () = self.signals.next() => {}
        }
    }
}
