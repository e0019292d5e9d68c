//! Emptying an agent: it takes no more work, its attempts finish, and its daemons move.

use crate::core::placement::fleet::AgentId;
use crate::core::{Core, Refusal};

impl Core {
    /// The flag outlasts restarts of the agent and changes of leader.
    pub fn set_drained(&mut self, name: &str, drained: bool) -> Result<(), Refusal> {
        let id = self.find_agent(name)?;
        if self.placement.fleet()[id].is_drained() != drained {
            self.placement.fleet_mut().set_drained(&mut self.tx, id, drained);
            self.review_work_on(id);
        }
        Ok(())
    }

    pub(in crate::core) fn find_agent(&self, name: &str) -> Result<AgentId, Refusal> {
        self.placement
            .fleet()
            .find(name)
            .ok_or_else(|| Refusal::NotFound(format!("there is no agent '{name}'")))
    }

    /// Moves or wakes the work that is tied to an agent whose state or labels have changed.
    pub(in crate::core) fn review_work_on(&mut self, agent: AgentId) {
        for (job, item) in self.placement.fleet()[agent].slots.clone() {
            self.vacate_if_misplaced(job, item);
        }
        let mut daemons: Vec<_> = self.placement.fleet()[agent].slots.iter().map(|(job, _)| *job).collect();
        daemons.dedup();
        for job in daemons {
            self.retry_runs_of(job);
            self.rollouts.look_again(job);
        }
        self.plan_respreading();
        self.review_broadcasts_on(agent);
        if !self.placement.fleet()[agent].is_in_service() && !self.placement.fleet()[agent].is_lost() {
            self.stop_services_on(agent);
        }
    }

    /// They would never end by themselves. Each starts again elsewhere once it is gone. A service with `update`
    /// moves its own replicas, unless the scheduler is shutting down.
    pub(in crate::core) fn stop_services_on(&mut self, agent: AgentId) {
        for attempt in self.placement.fleet()[agent].attempt_ids() {
            let run = &self.runs[self.runs.live_attempts()[&attempt].0];
            if run.is_service() && (!run.started_with().is_rolled() || self.status.is_shutting_down()) {
                self.kill(attempt);
                if self.placement.fleet()[agent].is_drained() {
                    self.placement.fleet_mut().note_moving(agent, attempt);
                }
            }
        }
    }
}
