//! What a source of room may ask of the core and tell it, beside what it says on each agent's link.

use std::collections::BTreeSet;

use belfry_common::labels::Labels;
use belfry_common::proto::Demand;

use crate::core::Core;
use crate::core::placement::queue::{Size, Waiter, Wants};

/// More than this in one line cannot change how many agents are worth getting.
const WAITERS_COUNTED: usize = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Appetite {
    /// Rises when the waiting work or the agents' room has changed, other than by an offer.
    pub version: u64,
    pub is_waiting: bool,
}

/// Shards of one kind that wait for room.
pub struct Need {
    pub demand: Demand,
    pub constraints: Labels,
    pub shards: u64,
    /// How many must start at once.
    pub together: u32,
    pub per_agent: u64,
}

impl Core {
    pub fn appetite(&self) -> Appetite {
        let is_waiting = !self.placement.queue().is_empty() && self.launch_hold().is_none();
        Appetite { version: self.placement.appetite_version(), is_waiting }
    }

    pub fn live_attempt_count(&self) -> usize {
        self.runs.live_attempts().len()
    }

    /// Leaves out what quotas hold back, and what agents with these labels would be reserved against.
    pub fn needs(&self, labels: &Labels) -> Vec<Need> {
        let shards_of = |wants: Wants| match wants {
            Wants::Slots(job) => self.missing_slot_count(job),
            Wants::Shard(..) => 0,
            Wants::Attempts(id) => {
                let run = &self.runs[id];
                let definition =
                    run.definition.as_ref().unwrap_or_else(|| &self.catalog[run.entry.job()].definition);
                let ready = if run.definition.is_some() {
                    run.ready.len()
                } else {
                    definition.spec().shard_count as usize
                };
                ready.min(definition.max_concurrent_shards().saturating_sub(run.running_shards))
            }
        };
        let reserved_for = self.placement.groups_reserving(labels);
        let could_start = |size: &Size| {
            size.only_on.is_none()
                && self.launch_hold().is_none()
                && self.placement.quota_room(&size.demand) >= u64::from(size.together)
                && (reserved_for.is_empty() || reserved_for.contains(&size.demand.group))
        };
        let need = |(size, waiters): (&Size, &BTreeSet<Waiter>)| {
            let shards: u64 =
                waiters.iter().take(WAITERS_COUNTED).map(|waiter| shards_of(waiter.wants) as u64).sum();
            Need {
                demand: size.demand.clone(),
                constraints: size.constraints.clone(),
                shards: shards.min(self.placement.quota_room(&size.demand)),
                together: size.together,
                per_agent: size.per_agent.map_or(u64::MAX, |limit| u64::from(limit) * waiters.len() as u64),
            }
        };
        self.placement.queue().lines().filter(|(size, _)| could_start(size)).map(need).collect()
    }

    /// Why the source cannot give more room. It is added to the reasons of all work that waits for some.
    pub fn set_source_problem(&mut self, source: &'static str, problem: Option<String>) {
        self.placement.set_source_problem(source, problem);
    }

    pub fn memo(&self, name: &str) -> Option<String> {
        self.placement.memo(name).map(|memo| memo.value.clone())
    }

    pub fn set_memo(&mut self, name: &str, value: Option<String>) {
        if self.memo(name) != value {
            self.placement.set_memo(&mut self.tx, name, value);
        }
    }
}
