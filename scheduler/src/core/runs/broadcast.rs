//! Runs with one shard on each matching agent, or on each instance of a pull job. These are fixed when the run starts.

use std::collections::BTreeSet;

use belfry_common::id::RunId;
use belfry_common::proto::{JobSpec, Reason, ReasonCode, RunState};

use crate::core::placement::fleet::{AgentId, Requirements};
use crate::core::placement::queue::{QueueEntry, Request, RequestClass};
use crate::core::{Core, Deadline};

impl Core {
    /// In the order of their names.
    pub(in crate::core) fn broadcast_agents(&self, spec: &JobSpec) -> Vec<String> {
        if spec.pull {
            return self.runs.instances.serving(&spec.name).iter().rev().cloned().collect();
        }
        let fleet = self.placement.fleet();
        fleet
            .all()
            .filter(|id| fleet.serves(*id, Requirements::of_job(spec, &self.needs_of(spec))))
            .map(|id| fleet[id].name.clone())
            .collect()
    }

    /// Queues each shard that may start for its own agent, and fails those whose agent cannot take them.
    pub(in crate::core) fn request_capacity_on_each_agent(&mut self, id: RunId) {
        let run = &self.runs[id];
        let (definition, order) = (run.definition.clone().expect("the run has started"), run.order);
        let class = self.class_for(run.records.job(), definition.spec(), 1, None);
        let expectation = self.expectation_for(run.records.job(), run.records.run.submitted_by.as_deref());
        let free_places = definition.max_concurrent_shards().saturating_sub(run.running_shards);
        let (mut wanted, mut infeasible) = (Vec::new(), Vec::new());
        for &item in &run.ready {
            match self.agent_of_shard(&run.records.run.agents[item as usize], &class) {
                Ok(_) if wanted.len() == free_places => break,
                Ok(agent) => wanted.push((item, agent)),
                Err(reason) => infeasible.push((item, reason)),
            }
        }
        let queued: BTreeSet<_> = wanted.iter().map(|(item, _)| *item).collect();
        for item in
            std::mem::replace(&mut self.runs.get_mut(id).queued_shards, queued.clone()).difference(&queued)
        {
            self.placement.queue_mut().remove(QueueEntry::shard(order, *item));
        }
        for (item, agent) in wanted {
            self.placement.queue_mut().insert(
                QueueEntry::shard(order, item),
                Request {
                    class: RequestClass { only_on: Some(agent), ..class.clone() },
                    expectation,
                    shards: 1,
                },
                self.tx.monotonic_ms(),
            );
        }
        for (item, reason) in infeasible {
            self.fail_unstarted_shard(id, item, reason);
        }
    }

    pub(super) fn fail_unstarted_shard(&mut self, id: RunId, item: u32, reason: Reason) {
        self.runs.get_mut(id).ready.remove(&item);
        self.edit_shard(id, item).reason = Some(reason);
        self.handle_failure(id, item);
        self.finish_shard(id, item, RunState::Failed);
        // Not now, as the caller may be going through the job's runs.
        self.tx.set_deadline(Deadline::RunEnd(id), self.tx.monotonic_ms());
    }

    /// Looks again at the shards that wait for an agent which has changed or gone.
    pub(in crate::core) fn review_broadcasts_on(&mut self, agent: AgentId) {
        for id in self.placement.queue().runs_waiting_for(agent) {
            self.request_capacity(id);
        }
    }

    fn agent_of_shard(&self, name: &str, class: &RequestClass) -> Result<AgentId, Reason> {
        let because =
            |code: ReasonCode, why: &str| Err(code.because(format!("could not start: agent '{name}' {why}")));
        let Some(id) = self.placement.fleet().find(name).filter(|id| !self.placement.fleet()[*id].is_lost())
        else {
            return because(ReasonCode::AgentLost, "is lost");
        };
        let agent = &self.placement.fleet()[id];
        if !agent.is_in_service() {
            because(ReasonCode::Drained, "is draining")
        } else if !self.placement.fleet().serves(id, class.requirements()) {
            because(ReasonCode::Constraint, "no longer has the labels, or is reserved for another group")
        } else if agent.total().memory_mb < class.demand.memory_mb {
            because(ReasonCode::InsufficientMemory, "has too little memory in all")
        } else if class
            .demand
            .uses
            .iter()
            .any(|(name, each)| agent.devices().get(name).is_some_and(|has| has < each))
        {
            because(ReasonCode::Resource, "has too few devices")
        } else if !agent.is_large_enough(&class.demand) {
            because(ReasonCode::InsufficientCpu, "has too little CPU in all")
        } else {
            Ok(id)
        }
    }
}
