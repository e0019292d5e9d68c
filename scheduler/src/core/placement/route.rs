//! Which of the agents with capacity a shard goes to. A route is a preference: work never waits for it.

use belfry_common::hash::stable_hash as hash;
use belfry_common::id::JobUid;
use belfry_common::proto::{JobSpec, Route};
use foldhash::HashMap;

use super::Placement;
use super::fleet::{Agent, AgentId, Fleet, HashOrder};
use super::pass::Grant;
use super::queue::RequestClass;
use crate::core::Tx;

/// Up to this many agents with room are all compared. Among more, a walk in the route's order soon meets one.
const FEW: usize = 128;
/// How many of more than `FEW` agents `lru` compares.
const COMPARED_BY_LRU: usize = 8;

/// Where a job's shards last went. A new leader starts afresh.
#[derive(Clone, Default)]
pub(in crate::core) struct RouteMemory {
    last_agent: String,
    /// By agent, the value of `uses` at its last use.
    last_used: HashMap<AgentId, u64>,
    uses: u64,
}

impl Placement {
    pub fn route(&mut self, tx: &Tx, grant: &Grant, job: JobUid, spec: &JobSpec, item: u32) -> AgentId {
        let choose = |placement: &mut Self, is_wanted: &dyn Fn(&Agent) -> bool| {
            placement.preferred_agent(tx, grant, (job, spec), item, Some(is_wanted))
        };
        let spread = self.spread_out(grant, (job, spec), choose);
        spread.or_else(|| self.preferred_agent(tx, grant, (job, spec), item, None)).unwrap_or(grant.emptiest)
    }

    /// With `only`, it is one of those agents, or `None` if none of them has capacity.
    fn preferred_agent(
        &mut self,
        tx: &Tx,
        grant: &Grant,
        (job, spec): (JobUid, &JobSpec),
        item: u32,
        only: Option<&dyn Fn(&Agent) -> bool>,
    ) -> Option<AgentId> {
        let &Grant { queue_entry, ref class, pool, emptiest } = grant;
        let (fleet, memory) = (&self.fleet, self.routes.get(&job));
        let ends_ms = self.expected_end_of(queue_entry, tx.monotonic_ms());
        let has_capacity = |id: &AgentId| {
            only.is_none_or(|is_wanted| is_wanted(&fleet[*id]))
                && fleet.is_eligible(*id, class)
                && fleet[*id].is_offering()
                && fleet[*id].capacity_now(&class.demand).shards() > 0
                && self.unreserved_on(*id, queue_entry, &class.demand, ends_ms) > 0
                && self.allowance(queue_entry, class, *id) > 0
        };
        if spec.sharding_strategy.is_some() {
            return by_strategy(fleet, spec, item, class).into_iter().find(has_capacity);
        }
        let with_room = || fleet.emptiest_first(pool, class);
        let are_few = || with_room().nth(FEW).is_none();
        let first_by_hash = |key: u64| {
            let order = HashOrder::of(key);
            match are_few() {
                true => with_room().filter(has_capacity).min_by_key(|id| order.rank(&fleet[*id].name)),
                false => fleet.first_by_hash(order, has_capacity),
            }
        };
        let last_agent = memory.map_or("", |memory| &memory.last_agent);
        let last_use = |id: &AgentId| memory.and_then(|memory| memory.last_used.get(id));
        let agent = match spec.route() {
            Route::Spread if only.is_some() => return with_room().find(has_capacity),
            // Spreading over autoscaled agents would keep them all from ever being idle for long.
            Route::Spread if spec.route.is_none() && fleet[emptiest].could_be_returned() => {
                return with_room().filter(|id| !fleet[*id].could_be_returned()).find(has_capacity);
            }
            Route::Spread => return None,
            Route::Pack => return with_room().rev().find(has_capacity),
            Route::Random => return first_by_hash(hash(tx.last_id() ^ u64::from(item) << 40, "")),
            Route::ConsistentHash => return first_by_hash(hash(item.into(), &spec.name)),
            Route::RoundRobin if are_few() => with_room()
                .filter(has_capacity)
                .min_by_key(|id| (*fleet[*id].name <= *last_agent, &fleet[*id].name))?,
            Route::RoundRobin => fleet.round_from(last_agent).find(has_capacity)?,
            Route::Lru if are_few() => {
                with_room().filter(has_capacity).min_by_key(|id| (last_use(id), &fleet[*id].name))?
            }
            Route::Lru => fleet
                .round_from(last_agent)
                .filter(has_capacity)
                .take(COMPARED_BY_LRU)
                .min_by_key(last_use)?,
        };
        let memory = self.routes.entry(job).or_default();
        memory.last_agent.clone_from(&fleet[agent].name);
        if spec.route() == Route::Lru {
            memory.uses += 1;
            if memory.last_used.len() > 2 * fleet.len() {
                memory.last_used.retain(|id, _| fleet.knows(*id));
            }
            memory.last_used.insert(agent, memory.uses);
        }
        Some(agent)
    }
}

/// The item's owner first, and then the agents that stand in for it.
fn by_strategy(fleet: &Fleet, spec: &JobSpec, item: u32, class: &RequestClass) -> Vec<AgentId> {
    let takes_part =
        |id: &AgentId| fleet.serves(*id, class.requirements()) && fleet[*id].is_large_enough(&class.demand);
    let mut agents: Vec<_> = fleet.all().filter(takes_part).collect();
    agents.reverse();
    if !agents.is_empty() {
        let owner = spec.sharding_strategy().owner(&spec.name, item, spec.shard_count, agents.len());
        agents.rotate_left(owner);
    }
    agents
}
