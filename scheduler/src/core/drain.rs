//! Emptying an agent: it takes no more work, its attempts finish, and its daemons move.

use super::fleet::AgentId;
use super::{Core, Key, Refusal};

impl Core {
    /// The flag outlasts restarts of the agent and changes of leader.
    pub fn set_drained(&mut self, name: &str, drained: bool) -> Result<(), Refusal> {
        let id = self.find_agent(name)?;
        if self.fleet[id].is_drained() != drained {
            self.fleet.set_drained(id, drained);
            self.changed.insert(Key::Agent(name.to_owned()));
            self.review_work_on(id);
        }
        Ok(())
    }

    pub(super) fn find_agent(&self, name: &str) -> Result<AgentId, Refusal> {
        self.fleet.find(name).ok_or_else(|| Refusal::NotFound(format!("there is no agent '{name}'")))
    }

    /// Moves or wakes the work that is tied to an agent whose state or labels have changed.
    pub(super) fn review_work_on(&mut self, agent: AgentId) {
        for (job, item) in self.fleet[agent].slots.clone() {
            self.vacate_if_misplaced(job, item);
        }
        let mut daemons: Vec<_> = self.fleet[agent].slots.iter().map(|(job, _)| *job).collect();
        daemons.dedup();
        daemons.into_iter().for_each(|job| self.retry_runs_of(job));
        self.review_broadcasts_on(agent);
        if !self.fleet[agent].is_in_service() && !self.fleet[agent].is_lost() {
            self.stop_services_on(agent);
        }
    }

    /// They would never end by themselves. Each starts again elsewhere once it is gone.
    pub(super) fn stop_services_on(&mut self, agent: AgentId) {
        for attempt in self.fleet[agent].attempts.clone() {
            let (run, item) = self.live_attempts[&attempt];
            if self.runs[&run].is_service() {
                self.kill_attempt(run, item);
                if self.fleet[agent].is_drained() {
                    self.fleet[agent].moving.insert(attempt);
                }
            }
        }
    }
}
