//! When waiting work is expected to fit, and where, if the live attempts end as their estimates say.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use belfry_common::id::AttemptId;

use super::Placement;
use super::fleet::{AgentId, PoolId};
use super::queue::{QueueEntry, RequestClass};

/// Of the largest agents, beyond those that are needed: for a single shard, and for a gang.
const AGENTS_COMPARED: usize = 64;
const AGENTS_COMPARED_FOR_A_GANG: usize = 2048;

pub(super) struct Plan {
    /// On the monotonic clock.
    pub starts_ms: u64,
    /// The oldest of the attempts that must end first.
    pub oldest_awaited: Option<AttemptId>,
    /// How many shards go to each agent. Empty if the work waits only for counted resources.
    pub shards: BTreeMap<AgentId, u64>,
}

impl Plan {
    /// The same agents, once the other plan has come too.
    pub fn after(self, other: Self) -> Self {
        let oldest_awaited = self.oldest_awaited.into_iter().chain(other.oldest_awaited).min();
        Self { starts_ms: self.starts_ms.max(other.starts_ms), oldest_awaited, shards: self.shards }
    }
}

/// A moment at which an agent can take more shards.
struct Opening {
    at_ms: u64,
    agent: AgentId,
    shards: u64,
    oldest_awaited: Option<AttemptId>,
}

impl Placement {
    /// The earliest plan on these agents.
    pub(super) fn plan_on(
        &self,
        agents: impl Iterator<Item = AgentId>,
        entry: QueueEntry,
        class: &RequestClass,
        now_ms: u64,
    ) -> Option<Plan> {
        let mut openings = Vec::new();
        for agent in agents {
            self.add_openings(&mut openings, agent, entry, class, now_ms);
        }
        openings.sort_by_key(|opening| opening.at_ms);
        let (mut missing, mut so_far) = (u64::from(class.together), 0);
        let enough = openings.iter().find(|opening| {
            so_far += opening.shards;
            so_far >= missing
        });
        let mut plan = Plan { starts_ms: enough?.at_ms, oldest_awaited: None, shards: BTreeMap::new() };
        // The latest first, so that what is free sooner stays open to other work.
        openings.retain(|opening| opening.at_ms <= plan.starts_ms);
        openings.sort_by_key(|opening| Reverse(opening.at_ms));
        for opening in openings {
            let shards = opening.shards.min(missing);
            *plan.shards.entry(opening.agent).or_default() += shards;
            plan.oldest_awaited = plan.oldest_awaited.into_iter().chain(opening.oldest_awaited).min();
            missing -= shards;
            if missing == 0 {
                break;
            }
        }
        Some(plan)
    }

    /// The unreserved agents that are worth planning on, the emptiest first. Beyond those that are needed, it takes
    /// only as many as have `spare_effort` attempts together, and deducts those.
    pub(super) fn agents_to_compare(
        &self,
        pool: PoolId,
        entry: QueueEntry,
        class: &RequestClass,
        spare_effort: &mut usize,
    ) -> Vec<AgentId> {
        let fleet = &self.fleet;
        let shards_on = |agent: AgentId| match self.reservations.is_reserved(agent) {
            true => 0,
            false => fleet[agent]
                .capacity_when_empty(&class.demand)
                .shards()
                .min(self.allowance(entry, class, agent)),
        };
        let together = class.together as usize;
        // A single shard gains little from a wide search, and there are many of them.
        let (further, weight) =
            if together > 1 { (AGENTS_COMPARED_FOR_A_GANG, 1) } else { (AGENTS_COMPARED, 8) };
        let largest =
            fleet.largest_first(pool, class).filter(|agent| shards_on(*agent) > 0).take(together + further);
        let with_room =
            fleet.emptiest_first(pool, class).take(together - 1).filter(|agent| shards_on(*agent) > 0);
        let mut agents =
            Vec::from_iter(largest.chain(with_room).map(|agent| (Reverse(fleet[agent].free()), agent)));
        agents.sort_unstable();
        agents.dedup();
        let mut missing = u64::from(class.together);
        let mut chosen = Vec::new();
        for (_, agent) in agents {
            if missing == 0 {
                let Some(left) = spare_effort.checked_sub(weight * (1 + fleet[agent].attempts.len())) else {
                    break;
                };
                *spare_effort = left;
            }
            missing = missing.saturating_sub(shards_on(agent));
            chosen.push(agent);
        }
        chosen
    }

    /// When enough of each counted resource is expected to be free. `None` if no end of an attempt can bring that about.
    pub(super) fn plan_counts(&self, class: &RequestClass, now_ms: u64) -> Option<Plan> {
        let mut plan = Plan { starts_ms: now_ms, oldest_awaited: None, shards: BTreeMap::new() };
        for (name, each, _) in self.fleet.counts().among(&class.demand.uses) {
            let count = u64::from(self.fleet.counts().specs()[name].count);
            let allowed = count.checked_sub(each * u64::from(class.together))?;
            let mut used = self.fleet.counts().holders(name).used;
            let mut returns = Vec::from_iter(self.returns_of(name, now_ms));
            returns.sort_unstable_by(|one, other| other.cmp(one));
            while used > allowed {
                let (at_ms, attempt, amount) = returns.pop()?;
                used -= amount;
                plan.starts_ms = plan.starts_ms.max(at_ms);
                plan.oldest_awaited = plan.oldest_awaited.into_iter().chain([attempt]).min();
            }
        }
        Some(plan)
    }

    /// When each attempt that holds the counted resource is expected to give it back, and how much.
    pub(super) fn returns_of(&self, name: &str, now_ms: u64) -> impl Iterator<Item = (u64, AttemptId, u64)> {
        self.fleet.counts().holders(name).attempts.iter().filter_map(move |(id, agent)| {
            let attempt = &self.fleet[*agent].attempts[id];
            let amount = u64::from(attempt.demand.uses[name]);
            (!self.fleet[*agent].is_in_slot(attempt)).then(|| (attempt.expected_end_ms(now_ms), *id, amount))
        })
    }

    fn add_openings(
        &self,
        openings: &mut Vec<Opening>,
        id: AgentId,
        entry: QueueEntry,
        class: &RequestClass,
        now_ms: u64,
    ) {
        let agent = &self.fleet[id];
        let most = self.allowance(entry, class, id).min(class.together.into());
        let mut endings = Vec::from_iter(
            agent
                .transient_attempts()
                .map(|(id, attempt)| (attempt.expected_end_ms(now_ms), id, &attempt.demand)),
        );
        endings.sort_unstable_by_key(|(at_ms, id, _)| Reverse((*at_ms, *id)));
        let (mut allocated, mut at_ms, mut oldest_awaited, mut so_far) = (agent.allocated(), now_ms, None, 0);
        loop {
            let shards = agent.capacity_beside(&allocated, &class.demand).shards().min(most);
            if shards > so_far {
                openings.push(Opening { at_ms, agent: id, shards: shards - so_far, oldest_awaited });
                so_far = shards;
            }
            let Some((ends_ms, attempt, demand)) = endings.pop().filter(|_| so_far < most) else { return };
            allocated.remove(demand);
            at_ms = ends_ms;
            oldest_awaited = oldest_awaited.into_iter().chain([attempt]).min();
        }
    }
}
