//! The live attempts on each agent: when each is expected to end, and which may be preempted.

use std::collections::BTreeMap;

use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::proto::Demand;

use super::{Agent, AgentId, Fleet};

/// Keeps an attempt that is overdue from being planned anew without pause.
const LEAST_REMAINING_MS: u64 = 1000;

#[derive(Clone)]
pub(in crate::core) struct LiveAttempt {
    pub run: RunId,
    pub job: JobUid,
    pub item: u32,
    pub demand: Demand,
    /// On the monotonic clock. Below zero if it began before this leader's process did.
    pub started_ms: i64,
    /// The longest that it is expected to take.
    pub estimate_ms: Option<u64>,
    pub timeout_ms: Option<u64>,
    /// Its priority, if it may be preempted.
    pub preemptible_at: Option<i32>,
    /// It has been told to stop.
    pub is_stopping: bool,
}

/// By priority and group.
pub(in crate::core) type Preemptible = BTreeMap<(i32, String), BTreeMap<AttemptId, AgentId>>;

impl LiveAttempt {
    /// One that has no estimate, or has outlived it, is expected to run as long again as it has so far.
    pub fn expected_end_ms(&self, now_ms: u64) -> u64 {
        if self.is_stopping {
            return now_ms;
        }
        let elapsed = (now_ms as i64 - self.started_ms).max(0) as u64;
        let whole = self.estimate_ms.filter(|estimate| *estimate > elapsed).unwrap_or_else(|| {
            (2 * elapsed).min(self.timeout_ms.unwrap_or(u64::MAX)).max(elapsed + LEAST_REMAINING_MS)
        });
        now_ms + (whole - elapsed)
    }
}

impl Agent {
    /// Whether its capacity is a daemon's, and so stays taken when it ends.
    pub fn is_in_slot(&self, attempt: &LiveAttempt) -> bool {
        self.slots.contains(&(attempt.job, attempt.item))
    }

    /// The attempts whose end will free capacity.
    pub fn transient_attempts(&self) -> impl Iterator<Item = (AttemptId, &LiveAttempt)> {
        self.attempts
            .iter()
            .filter(|(_, attempt)| !self.is_in_slot(attempt))
            .map(|(id, attempt)| (*id, attempt))
    }
}

impl Fleet {
    pub fn preemptible(&self) -> &Preemptible {
        &self.preemptible
    }

    pub fn add_attempt(&mut self, agent: AgentId, id: AttemptId, attempt: LiveAttempt) {
        self.counts.add_attempt(&attempt.demand.uses, id, agent);
        if let Some(priority) = attempt.preemptible_at {
            self.preemptible.entry((priority, attempt.demand.group.clone())).or_default().insert(id, agent);
            // Work that could never fit beside the service can have its slot now.
            self.topology_changed |= self[agent].is_in_slot(&attempt);
        }
        let is_stopping = attempt.is_stopping;
        self.agent_mut(agent).attempts.insert(id, attempt);
        if is_stopping {
            self.note_stopping(agent, id);
        }
    }

    /// Returns whether a drain was moving it.
    pub fn remove_attempt(&mut self, agent: AgentId, id: AttemptId) -> bool {
        let attempt = self.agent_mut(agent).attempts.remove(&id).expect("the attempt is on the agent");
        self.counts.remove_attempt(&attempt.demand.uses, id);
        self.stopping.remove(&id);
        if let Some(key) = attempt.preemptible_at.map(|priority| (priority, attempt.demand.group)) {
            let attempts = self.preemptible.get_mut(&key).expect("it was added");
            attempts.remove(&id);
            if attempts.is_empty() {
                self.preemptible.remove(&key);
            }
        }
        self.agent_mut(agent).moving.remove(&id)
    }

    pub fn set_preemptible(&mut self, agent: AgentId, id: AttemptId, preemptible_at: Option<i32>) {
        let attempt = LiveAttempt { preemptible_at, ..self[agent].attempts[&id].clone() };
        if self.remove_attempt(agent, id) {
            self.note_moving(agent, id);
        }
        self.add_attempt(agent, id, attempt);
    }

    pub fn note_moving(&mut self, agent: AgentId, id: AttemptId) {
        self.agent_mut(agent).moving.insert(id);
    }

    pub fn note_stopping(&mut self, agent: AgentId, id: AttemptId) {
        if let Some(attempt) = self.agent_mut(agent).attempts.get_mut(&id) {
            attempt.is_stopping = true;
            self.stopping.insert(id, agent);
        }
    }

    /// The attempts that have been told to stop, each with its agent.
    pub fn stopping(&self) -> impl Iterator<Item = (AgentId, &LiveAttempt)> {
        self.stopping.iter().map(|(id, agent)| (*agent, &self[*agent].attempts[id]))
    }
}
