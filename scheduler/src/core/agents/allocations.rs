//! Agents whose capacity comes in offers, and the allocations taken from them.
//!
//! An offer is open for one tick. Each shard or slot that is placed in it becomes an allocation, which the
//! provider is told to take, and told to release when the capacity is given back.

use std::collections::BTreeMap;

use belfry_common::id::AttemptId;
use belfry_common::labels::Labels;
use belfry_common::proto::{
    AgentRecord, Allocation, AttemptState, Hello, PROTOCOL_VERSION, ReasonCode, Report, leader_message::Kind,
};

use crate::core::placement::fleet::AgentId;
use crate::core::{Core, LinkId, Offer};

/// The same under every leader, so that each is told of the live attempts. Only a restore breaks with it.
const INCARNATION: u64 = 1;

/// How an allocation ended without being released, with the cause.
pub enum AllocationLoss {
    /// No process was started in it, and another try may work.
    Unused(String),
    /// No process could be started in it.
    Unusable(String),
    /// A process may have run in it, and may still.
    Lost(String),
}

impl Core {
    /// The provider is then told of every allocation that it has, and of the attempts in them.
    pub fn offer_based_agent_joined(
        &mut self,
        link: LinkId,
        name: String,
        provider_id: String,
        labels: Labels,
    ) {
        let id = self.placement.fleet_mut().find_or_add(&mut self.tx, &name);
        self.placement.fleet_mut().set_provider_id(&mut self.tx, id, provider_id);
        for allocation in self.allocations_on(id).into_values() {
            self.tx.send(link, Kind::Allocate(allocation));
        }
        let total = self.placement.fleet()[id].total();
        let hello = Hello {
            protocol: PROTOCOL_VERSION,
            name,
            incarnation: INCARNATION,
            cpu_milli: total.cpu_milli,
            memory_mb: total.memory_mb,
            isolation: "container".into(),
            labels,
            devices: self.placement.fleet()[id].devices().clone(),
            ..Default::default()
        };
        self.agent_joined(link, hello);
    }

    /// Those that are not lost.
    pub fn offer_based_agents(&self) -> Vec<AgentRecord> {
        let agents = self.placement.fleet().all().map(|id| &self.placement.fleet()[id]);
        agents
            .filter(|agent| agent.offer_state.is_some() && !agent.is_lost())
            .map(|agent| agent.to_record())
            .collect()
    }

    pub fn agent_offers(&mut self, link: LinkId, offer: Offer) {
        if let Some(id) = self.placement.fleet().on_link(link) {
            self.placement.open_offer(&mut self.tx, id, offer);
        }
    }

    pub fn allocation_lost(&mut self, link: LinkId, allocation: u64, loss: AllocationLoss) {
        let Some(agent) = self.placement.fleet().on_link(link) else { return };
        if let Some(attempt) = self
            .allocations_on(agent)
            .get(&allocation)
            .and_then(|allocation| allocation.attempt_id)
            .map(AttemptId)
        {
            let (state, reason) = match loss {
                AllocationLoss::Unused(why) if self.attempt_record(attempt).started_at.is_none() => {
                    (AttemptState::Killed, ReasonCode::AgentLost.because(format!("did not start: {why}")))
                }
                AllocationLoss::Unusable(why) => (
                    AttemptState::Failed,
                    ReasonCode::LaunchFailed.because(format!("could not start: {why}")),
                ),
                AllocationLoss::Unused(why) | AllocationLoss::Lost(why) => {
                    self.await_lease_of(attempt);
                    (AttemptState::Lost, ReasonCode::AgentLost.because(format!("was lost: {why}")))
                }
            };
            self.update_attempt(agent, Report::ended(attempt, state, reason));
        }
        self.vacate_allocation(agent, allocation);
    }

    fn allocations_on(&self, agent: AgentId) -> BTreeMap<u64, Allocation> {
        let of_slots = self.placement.fleet()[agent].slots.iter().filter_map(|&(job, item)| {
            let (slot, job_name) = (self.slot_record(job, item)?, self.catalog[job].spec().name.clone());
            Some(Allocation { id: slot.allocation?, demand: slot.demand, job_name, item, attempt_id: None })
        });
        let of_attempts = self.placement.fleet()[agent].attempts.keys().filter_map(|id| {
            let (run, item) = self.runs.live_attempts()[id];
            let (attempt, job_name) = (self.attempt_record(*id), self.runs[run].records.run.job_name.clone());
            Some(Allocation {
                id: attempt.allocation?,
                demand: attempt.demand.clone(),
                job_name,
                item,
                attempt_id: Some(id.0),
            })
        });
        of_slots.chain(of_attempts).map(|allocation| (allocation.id, allocation)).collect()
    }
}
