//! The room that has come free in a pool, for as long as waiting work could use it.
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
pub(in crate::core) struct Gain {
    pub agents: Vec<AgentId>,
    /// What they had free when that was last looked up, without any amount that is within another.
    rooms: Vec<Resources>,
    lanes_until_lookup: usize,
}

impl Placement {
    /// By pool, for the pools in which lines wait. Their lanes are put in order.
    pub(in crate::core) fn gains_of(
        &mut self,
        agents: impl Iterator<Item = AgentId>,
    ) -> BTreeMap<PoolId, Gain> {
        let mut gains = BTreeMap::<_, Gain>::new();
        for agent in agents.filter(|id| self.fleet.is_ready(*id)) {
            for pool in self.fleet[agent].pools().iter().filter(|pool| self.queue.stalled.waits_in(**pool)) {
                gains.entry(*pool).or_default().agents.push(agent);
            }
        }
        for pool in gains.keys() {
            self.reorder_lanes(*pool);
        }
        gains
    }

    /// The rooms to offer to the next lane: at least what is still free, and none once nothing can use it.
    pub(in crate::core) fn rooms_left<'a>(&self, pool: PoolId, gain: &'a mut Gain) -> &'a [Resources] {
        if gain.lanes_until_lookup == 0 {
            gain.agents.retain(|agent| !self.queue.reservations.contains_key(agent));
            gain.rooms = gain.agents.iter().map(|agent| self.fleet[*agent].free()).collect();
            gain.rooms.sort_unstable_by(|a, b| b.cmp(a));
            gain.rooms.dedup_by(|room, larger| larger.covers(*room));
            gain.rooms.retain(|room| self.queue.stalled.could_use(pool, *room));
            gain.lanes_until_lookup = gain.agents.len() / AGENTS_FOR_A_LANE;
        } else {
            gain.lanes_until_lookup -= 1;
        }
        &gain.rooms
    }

    pub(in crate::core) fn reorder_lanes(&mut self, pool: PoolId) {
        let shares = &self.fleet.shares;
        let outdated = self.queue.stalled.outdated_lanes(pool, |changes| shares.changed_since(changes));
        let with_standing = |(group, priority): (std::sync::Arc<str>, i32)| {
            let standing = self.standing_of(&group);
            ((group, priority), standing)
        };
        let standings = outdated.into_iter().map(with_standing).collect();
        self.queue.stalled.reorder(pool, standings, shares.changes());
    }
}
