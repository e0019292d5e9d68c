//! The capacity that has come free in a pool, for as long as waiting work could use it.
//!
//! Placement offers it to the pool's lanes in their order and stops when it is gone, so a start costs the
//! same however many groups wait.

use std::collections::BTreeMap;

use belfry_common::resources::Resources;

use super::Placement;
use super::fleet::{AgentId, PoolId};

/// Looking at a lane costs about as much as looking at this many agents.
const AGENTS_FOR_A_LANE: usize = 4;

#[derive(Default)]
pub(in crate::core) struct FreedCapacity {
    pub agents: Vec<AgentId>,
    /// What they had free when that was last looked up, without any amount that is within another.
    capacities: Vec<Resources>,
    lanes_until_lookup: usize,
}

impl Placement {
    /// By pool, for the pools in which class queues wait. Their lanes are put in order.
    pub(in crate::core) fn freed_in_pools(
        &mut self,
        agents: impl Iterator<Item = AgentId>,
    ) -> BTreeMap<PoolId, FreedCapacity> {
        let mut freed_by_pool = BTreeMap::<_, FreedCapacity>::new();
        for agent in agents.filter(|id| self.fleet.is_ready(*id)) {
            for pool in self.fleet[agent].pools().iter().filter(|pool| self.queue.stalled.waits_in(**pool)) {
                freed_by_pool.entry(*pool).or_default().agents.push(agent);
            }
        }
        for pool in freed_by_pool.keys() {
            self.reorder_lanes(*pool);
        }
        freed_by_pool
    }

    /// The amounts to offer to the next lane: at least what is still free, and none once nothing can use it.
    pub(in crate::core) fn capacities_left<'a>(
        &self,
        pool: PoolId,
        freed: &'a mut FreedCapacity,
        now_ms: u64,
    ) -> &'a [Resources] {
        if freed.lanes_until_lookup == 0 {
            freed.capacities = freed.agents.iter().map(|agent| self.usable_on(*agent, now_ms)).collect();
            freed.capacities.sort_unstable_by(|a, b| b.cmp(a));
            freed.capacities.dedup_by(|capacity, larger| larger.covers(*capacity));
            freed.capacities.retain(|capacity| self.queue.stalled.could_use(pool, *capacity));
            freed.lanes_until_lookup = freed.agents.len() / AGENTS_FOR_A_LANE;
        } else {
            freed.lanes_until_lookup -= 1;
        }
        &freed.capacities
    }

    pub(in crate::core) fn reorder_lanes(&mut self, pool: PoolId) {
        let shares = &self.fleet.shares;
        let outdated = self.queue.stalled.outdated_lanes(pool, |changes| shares.changed_since(changes));
        let with_share_rank = |(group, priority): (std::sync::Arc<str>, i32)| {
            let share_rank = self.share_rank_of(&group);
            ((group, priority), share_rank)
        };
        let share_ranks = outdated.into_iter().map(with_share_rank).collect();
        self.queue.stalled.reorder(pool, share_ranks, shares.changes());
    }
}
