//! For tests: what the fleet keeps up to date change by change, worked out afresh.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::{AttemptId, JobUid, RunId};
use belfry_common::proto::Demand;
use belfry_common::resources::Resources;
use belfry_common::uses::Uses;

use super::{Agent, Fleet};

/// What the stored attempts and slots take on one agent.
#[derive(Debug, Default, PartialEq)]
pub(in crate::core) struct Recount {
    used: Resources,
    held: Resources,
    attempts: BTreeMap<AttemptId, (RunId, Demand)>,
    free_devices: Uses,
    slots: BTreeSet<(JobUid, u32)>,
}

impl Fleet {
    /// By name, for the agents that have anything. Superseded attempts are left out, since no record tells of them.
    pub fn allocated(&self) -> BTreeMap<&str, Recount> {
        let allocated = |agent: &Agent| Recount {
            used: agent.allocated().resources,
            held: agent.held.resources,
            attempts: agent
                .attempts
                .iter()
                .map(|(id, attempt)| (*id, (attempt.run, attempt.demand.clone())))
                .collect(),
            free_devices: agent.free_devices(),
            slots: agent.slots.clone(),
        };
        let all = self.agents.values().map(|agent| (agent.name.as_str(), allocated(agent)));
        all.filter(|(_, allocated)| *allocated != Recount::default()).collect()
    }

    pub fn assert_pools_equal_a_recount(&self) {
        let ready = self.agents.values().filter(|agent| agent.is_ready());
        let capacity = ready.fold(Resources::default(), |sum, agent| sum + agent.total);
        assert_eq!(self.capacity, capacity, "the capacity differs from a recount");
        for (key, id, pool) in self.pools.all() {
            let (mut by_free, mut by_size) = (BTreeSet::new(), BTreeSet::new());
            for (agent_id, agent) in &self.agents {
                let is_member = key.admits(*agent_id, agent);
                assert_eq!(agent.pools.contains(&id), is_member, "a pool differs from a recount");
                if is_member && let Some(rank) = agent.rank() {
                    by_free.insert((rank.free, *agent_id));
                    by_size.insert((rank.size, *agent_id));
                }
            }
            assert_eq!(pool.by_free.entries(), by_free, "a pool differs from a recount");
            assert_eq!(pool.by_size.entries(), by_size, "a pool differs from a recount");
        }
    }

    /// A defect on purpose: the agents lose free memory, and their pools are not told.
    pub fn take_memory_unranked(&mut self) {
        for agent in self.agents.values_mut() {
            agent.used.resources.memory_mb += 1;
            *agent.superseded_attempts.entry(AttemptId(0)).or_default() +=
                Resources { cpu_milli: 0, memory_mb: 1 };
        }
    }
}
