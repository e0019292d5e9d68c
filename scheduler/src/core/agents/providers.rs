//! What a provider may ask of the core and tell it, beside what it says on each agent's link.

use std::collections::BTreeSet;

use belfry_common::labels::Labels;
use belfry_common::proto::Demand;

use crate::core::Core;
use crate::core::placement::queue::{QueueEntry, RequestClass, Work};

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

    /// Leaves out what quotas hold back, and what agents with these labels would be reserved against.
    pub fn pending_demands(&self, labels: &Labels) -> Vec<PendingDemand> {
        let shards_of = |work: Work| match work {
            Work::Slots(job) => self.missing_slot_count(job),
            Work::Shard(..) => 0,
            Work::Attempts(id) => {
                let run = &self.runs[id];
                let definition =
                    run.definition.as_ref().unwrap_or_else(|| &self.catalog[run.records.job()].definition);
                let ready = if run.definition.is_some() {
                    run.ready.len()
                } else {
                    definition.spec().shard_count as usize
                };
                ready.min(definition.max_concurrent_shards().saturating_sub(run.running_shards))
            }
        };
        let reserved_for = self.placement.groups_reserving(labels);
        let could_start = |class: &RequestClass| {
            class.only_on.is_none()
                && self.launch_hold().is_none()
                && self.placement.quota_capacity(&class.demand) >= u64::from(class.together)
                && (reserved_for.is_empty() || reserved_for.contains(&class.demand.group))
        };
        let need = |(class, queue_entries): (&RequestClass, &BTreeSet<QueueEntry>)| {
            let shards: u64 = queue_entries
                .iter()
                .take(QUEUE_ENTRIES_COUNTED)
                .map(|queue_entry| shards_of(queue_entry.work) as u64)
                .sum();
            PendingDemand {
                demand: class.demand.clone(),
                constraints: class.constraints.clone(),
                shards: shards.min(self.placement.quota_capacity(&class.demand)),
                together: class.together,
                per_agent: class
                    .per_agent
                    .map_or(u64::MAX, |limit| u64::from(limit) * queue_entries.len() as u64),
            }
        };
        self.placement.queue().class_queues().filter(|(class, _)| could_start(class)).map(need).collect()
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
