//! For each set of constraints in use, the ready agents that meet it, ordered by their capacity.

use std::ops::Index;

use belfry_common::labels::Labels;

use belfry_common::resources::Resources;
use foldhash::{HashMap, HashSet};

use super::Needs;
use super::{Agent, AgentId};
use crate::core::placement::resource_index::ResourceIndex;

/// Unused pools are kept, since making one reads every agent, until an agent is in about this many.
const KEPT_FOR_EACH_AGENT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::core) struct PoolId(u64);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::core) struct PoolKey {
    pub constraints: Labels,
    /// Empty for any group that reserves no agents.
    pub group: String,
    pub needs: Needs,
    pub only_on: Option<AgentId>,
    /// The names of the devices that an agent must have.
    pub devices: Vec<String>,
}

#[derive(Clone, Default)]
pub(in crate::core) struct Pool {
    pub by_free: ResourceIndex<AgentId>,
    /// By what they would have free once every transient attempt had ended.
    pub by_size: ResourceIndex<AgentId>,
}

/// Where a ready agent stands in each of its pools.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Rank {
    pub free: Resources,
    pub size: Resources,
}

#[derive(Clone, Default)]
pub(super) struct Pools {
    ids: HashMap<PoolKey, PoolId>,
    pools: HashMap<PoolId, Pool>,
    last_id: u64,
    /// Pools and their members that have been added since the last sweep.
    growth: usize,
}

impl PoolKey {
    pub(super) fn admits(&self, id: AgentId, agent: &Agent) -> bool {
        self.only_on.is_none_or(|only| only == id)
            && agent.suits(&self.constraints, &self.group, &self.needs)
            && self.devices.iter().all(|name| agent.devices.contains_key(name))
    }
}

impl Pools {
    pub fn find_or_add(&mut self, key: PoolKey, agents: &mut HashMap<AgentId, Agent>) -> PoolId {
        if let Some(id) = self.ids.get(&key) {
            return *id;
        }
        self.last_id += 1;
        let (pool, mut made) = (PoolId(self.last_id), Pool::default());
        let mut consider = |id: AgentId, agent: &mut Agent| {
            if key.admits(id, agent) {
                agent.pools.push(pool);
                made.rerank(id, None, agent.rank());
                self.growth += 1;
            }
        };
        match key.only_on {
            Some(id) => {
                if let Some(agent) = agents.get_mut(&id) {
                    consider(id, agent);
                }
            }
            None => {
                for (id, agent) in agents {
                    consider(*id, agent);
                }
            }
        }
        self.growth += 1;
        self.ids.insert(key, pool);
        self.pools.insert(pool, made);
        pool
    }

    #[cfg(test)]
    pub fn all(&self) -> impl Iterator<Item = (&PoolKey, PoolId, &Pool)> {
        self.ids.iter().map(|(key, id)| (key, *id, &self.pools[id]))
    }

    pub fn admitting(&self, id: AgentId, agent: &Agent) -> Vec<PoolId> {
        self.ids.iter().filter(|(key, _)| key.admits(id, agent)).map(|(_, pool)| *pool).collect()
    }

    pub fn rerank(&mut self, pools: &[PoolId], id: AgentId, before: Option<Rank>, after: Option<Rank>) {
        for pool in pools {
            self.pools.get_mut(pool).expect("an agent's pools exist").rerank(id, before, after);
        }
    }

    pub fn sweep(&mut self, agents: &mut HashMap<AgentId, Agent>, in_use: impl FnOnce() -> HashSet<PoolId>) {
        if self.growth > KEPT_FOR_EACH_AGENT * (agents.len() + 1) {
            let in_use = in_use();
            self.ids.retain(|_, pool| in_use.contains(pool));
            self.pools.retain(|pool, _| in_use.contains(pool));
            for agent in agents.values_mut() {
                agent.pools.retain(|pool| in_use.contains(pool));
            }
            self.growth = 0;
        }
    }
}

impl Pool {
    fn rerank(&mut self, id: AgentId, before: Option<Rank>, after: Option<Rank>) {
        let update = |resource_index: &mut ResourceIndex<AgentId>, amount: fn(Rank) -> Resources| {
            let [before, after] = [before, after].map(|rank| rank.map(amount));
            if before == after {
                return;
            }
            if let Some(amount) = before {
                resource_index.remove(amount, id);
            }
            if let Some(amount) = after {
                resource_index.insert(amount, id);
            }
        };
        update(&mut self.by_free, |rank| rank.free);
        update(&mut self.by_size, |rank| rank.size);
    }
}

impl Index<PoolId> for Pools {
    type Output = Pool;

    fn index(&self, id: PoolId) -> &Pool {
        &self.pools[&id]
    }
}
