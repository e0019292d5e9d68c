//! What a provider may ask of the core and tell it, beside what it says on each agent's link.

use belfry_common::capability::may_have_anywhere;
use belfry_common::labels::Labels;
use belfry_common::proto::Demand;

use crate::core::Core;
use crate::core::placement::queue::RequestClass;

/// More than this in one class queue cannot change how many agents are worth getting.
const QUEUE_ENTRIES_COUNTED: usize = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DemandVersion {
    /// Rises when the waiting work or the agents' capacity has changed, other than by an offer.
    pub version: u64,
    pub is_waiting: bool,
}

/// Shards of one kind that wait for capacity.
pub struct PendingDemand {
    pub demand: Demand,
    pub constraints: Labels,
    pub capabilities: Vec<String>,
    pub shards: u64,
    /// How many must start at once.
    pub together: u32,
    pub per_agent: u64,
}

impl Core {
    pub fn demand_version(&self) -> DemandVersion {
        let is_waiting = !self.placement.queue().is_empty() && self.launch_hold().is_none();
        DemandVersion { version: self.placement.demand_changes(), is_waiting }
    }

    pub fn live_attempt_count(&self) -> usize {
        self.runs.live_attempts().len()
    }

    /// Leaves out what quotas and counts hold back, what needs devices or an agent's permission, and what agents with these labels would be reserved against.
    pub fn pending_demands(&self, labels: &Labels) -> Vec<PendingDemand> {
        let (placement, reserved_for) = (&self.placement, self.placement.groups_reserving(labels));
        let allowed = |class: &RequestClass| {
            placement.quota_capacity(&class.demand).min(placement.fleet().counts().shards(&class.demand.uses))
        };
        let could_start = |class: &RequestClass| {
            class.only_on.is_none()
                && self.launch_hold().is_none()
                && allowed(class) >= u64::from(class.together)
                && placement.fleet().devices_among(&class.demand.uses).next().is_none()
                && class.needs.capabilities.iter().all(|own| may_have_anywhere(own))
                && (reserved_for.is_empty() || reserved_for.contains(&class.demand.group))
        };
        let mut pending = Vec::new();
        for (class, entries) in placement.queue().class_queues().filter(|(class, _)| could_start(class)) {
            let (mut shards, mut count) = (0, 0);
            for own in entries.take(QUEUE_ENTRIES_COUNTED) {
                shards += u64::from(own);
                count += 1;
            }
            pending.push(PendingDemand {
                demand: class.demand.clone(),
                constraints: class.constraints.clone(),
                capabilities: class.needs.capabilities.clone(),
                shards: shards.min(allowed(class)),
                together: class.together,
                per_agent: class.per_agent.map_or(u64::MAX, |limit| u64::from(limit) * count),
            });
        }
        pending
    }

    /// Why the provider cannot give more capacity. It is added to the reasons of all work that waits for some.
    pub fn set_provider_problem(&mut self, provider: &'static str, problem: Option<String>) {
        self.placement.set_provider_problem(provider, problem);
    }

    pub fn provider_state(&self, name: &str) -> Option<String> {
        self.placement.provider_state(name).map(|provider_state| provider_state.value.clone())
    }

    pub fn set_provider_state(&mut self, name: &str, value: Option<String>) {
        if self.provider_state(name) != value {
            self.placement.set_provider_state(&mut self.tx, name, value);
        }
    }
}
