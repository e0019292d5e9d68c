//! Choosing the preemptible attempts whose end lets more important work start.
//!
//! An attempt gives way only to a higher priority, or to a group that would still have no greater share than its own.
//! So it can never take the capacity back. Attempts that are already stopping count as gone, so none is stopped in vain.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use belfry_common::id::AttemptId;
use belfry_common::proto::Demand;
use belfry_common::resources::Resources;

use super::Placement;
use super::capacity::Allocated;
use super::fleet::{Agent, AgentId, LiveAttempt, PoolId};
use super::queue::{QueueEntry, RequestClass};
use crate::core::Tx;

/// Beyond those that are needed.
const AGENTS_COMPARED: usize = 64;
const ATTEMPTS_COMPARED: usize = 1024;
/// For work that need not start together. More are preempted for once these have started.
const SHARDS_AT_ONCE: u64 = 256;
/// Shortfalls of different units are added up as parts of this.
const WHOLE: u64 = 1 << 20;

/// An attempt that is to be stopped.
pub(in crate::core) struct Preemption {
    pub attempt: AttemptId,
    pub for_entry: QueueEntry,
    /// It gives way to a priority, and not to a group's share.
    pub is_outranked: bool,
}

#[derive(Clone, Copy)]
struct Victim<'a> {
    id: AttemptId,
    agent: AgentId,
    attempt: &'a LiveAttempt,
}

/// What is missing for waiting work, as attempts are thought away and back.
trait Shortfall {
    fn release(&mut self, demand: &Demand);
    fn retake(&mut self, demand: &Demand);
    fn missing(&self) -> u64;
}

/// For this many shards on one agent.
#[derive(Clone)]
struct OnAgent<'a> {
    agent: &'a Agent,
    allocated: Allocated,
    demand: &'a Demand,
    shards: u64,
}

/// Under the counted resources and the group's quotas.
struct UnderLimits<'a> {
    class: &'a RequestClass,
    /// Each limit with what would be free of it. That is below zero if it is overdrawn.
    free: Vec<(Limit<'a>, i64)>,
}

#[derive(Clone, Copy)]
enum Limit<'a> {
    Count(&'a str),
    Quota(fn(&Demand) -> u64),
}

/// One search for victims.
struct Search<'a> {
    placement: &'a Placement,
    entry: QueueEntry,
    class: &'a RequestClass,
    /// The priorities and groups whose attempts may give way, the lowest priority first.
    yielding: Vec<&'a (i32, String)>,
    chosen: BTreeMap<AttemptId, Victim<'a>>,
    /// What each group is losing through those and the attempts that are stopping.
    losses: BTreeMap<&'a str, Resources>,
}

impl Placement {
    /// If stopping attempts lets the entry start, it reserves what they free and gives those that are not stopping yet.
    pub(super) fn preempt_for(
        &mut self,
        tx: &Tx,
        entry: QueueEntry,
        class: &RequestClass,
        pool: PoolId,
        searches_left: &mut usize,
    ) -> Option<Vec<Preemption>> {
        let mut search = Search::new(self, entry, class)?;
        *searches_left = searches_left.checked_sub(1)?;
        let shards = search.run(pool)?;
        let preemption = |victim: &Victim| Preemption {
            attempt: victim.id,
            for_entry: entry,
            is_outranked: victim.attempt.preemptible_at < Some(class.priority),
        };
        let victims = Vec::from_iter(search.chosen.values().map(|victim| (victim.agent, preemption(victim))));
        if victims.is_empty() && self.fleet.stopping().next().is_none() {
            return None;
        }
        for (agent, preemption) in &victims {
            self.fleet.note_stopping(*agent, preemption.attempt);
        }
        self.reserve_at_once(tx, entry, class, shards);
        Some(victims.into_iter().map(|(_, preemption)| preemption).collect())
    }
}

impl<'a> Search<'a> {
    /// `None` if nothing may give way to the entry.
    fn new(placement: &'a Placement, entry: QueueEntry, class: &'a RequestClass) -> Option<Self> {
        let share_of =
            |group: &str| placement.weighted_share(group, placement.fleet.shares.of(group).resources);
        let group = &class.demand.group;
        let yields = |(priority, other): &&(i32, String)| {
            *priority < class.priority || other != group && 2 * share_of(group) < share_of(other)
        };
        let up_to_own =
            placement.fleet.preemptible().keys().take_while(|(priority, _)| *priority <= class.priority);
        let yielding = Vec::from_iter(up_to_own.filter(yields));
        (!yielding.is_empty()).then(|| Self {
            placement,
            entry,
            class,
            yielding,
            chosen: BTreeMap::new(),
            losses: BTreeMap::new(),
        })
    }

    /// Chooses the victims, and gives how many shards can then start on each agent.
    fn run(&mut self, pool: PoolId) -> Option<BTreeMap<AgentId, u64>> {
        let (placement, class, together) = (self.placement, self.class, u64::from(self.class.together));
        let is_promised = placement
            .reservations
            .on_quota(&class.demand.group)
            .is_some_and(|kept| placement.reservations.is_preempting(kept.holder));
        if is_promised || class.demand.uses.keys().any(|name| placement.reservations.on_count(name).is_some())
        {
            return None;
        }
        let mut limits = UnderLimits::new(placement, class);
        for (_, attempt) in placement
            .fleet
            .stopping()
            .filter(|(agent, attempt)| frees_capacity(&placement.fleet[*agent], attempt))
        {
            limits.release(&attempt.demand);
            *self.losses.entry(&attempt.demand.group).or_default() += attempt.demand.size();
        }
        if limits.missing() > 0 {
            let holders = self
                .victims()
                .filter(|victim| !victim.attempt.is_stopping && limits.is_eased_by(&victim.attempt.demand));
            let holders = holders.take(ATTEMPTS_COMPARED + together as usize).collect();
            let victims = fewest(&mut limits, holders)?;
            self.accept(&victims, together)?;
        }
        let wanted = match together {
            1 => placement.queue.shards_waiting_with(self.entry, SHARDS_AT_ONCE).min(limits.shards()),
            _ => together,
        };
        let for_limits = BTreeSet::from_iter(self.chosen.keys().copied());
        let shards = self.place(pool, wanted);
        if shards.values().sum::<u64>() < together {
            return None;
        }
        for victim in self.chosen.values().filter(|victim| !for_limits.contains(&victim.id)) {
            limits.release(&victim.attempt.demand);
        }
        self.spare_the_needless(limits, &shards);
        Some(shards)
    }

    /// A victim of one step may free what another step has chosen a victim for. `limits` is without all of them.
    fn spare_the_needless(&mut self, mut limits: UnderLimits, shards: &BTreeMap<AgentId, u64>) {
        let (mut victims, placed) =
            (Vec::from_iter(self.chosen.values().copied()), shards.values().sum::<u64>());
        victims.sort_by_key(|victim| (Reverse(victim.attempt.preemptible_at), victim.id));
        for victim in victims {
            self.chosen.remove(&victim.id);
            limits.retake(&victim.attempt.demand);
            let has_room = |shards: &u64| self.shortfall_on(victim.agent, *shards).0.missing() == 0;
            if limits.shards() < placed || !shards.get(&victim.agent).is_none_or(has_room) {
                limits.release(&victim.attempt.demand);
                self.chosen.insert(victim.id, victim);
            }
        }
    }

    /// Finds a place for one shard after another, each where that costs least.
    fn place(&mut self, pool: PoolId, wanted: u64) -> BTreeMap<AgentId, u64> {
        let (placement, class) = (self.placement, self.class);
        let is_open = |agent: &AgentId| {
            placement.fleet.is_eligible(*agent, class) && !placement.reservations.is_promised(*agent)
        };
        let mut agents = BTreeSet::from_iter(
            placement.fleet.emptiest_first(pool, class).filter(is_open).take(wanted as usize),
        );
        agents.extend(self.chosen.values().map(|victim| victim.agent).filter(is_open));
        agents.extend(placement.fleet.stopping().map(|(agent, _)| agent).filter(is_open));
        let enough = agents.len() + wanted as usize + AGENTS_COMPARED;
        for agent in self.victims().map(|victim| victim.agent).take(enough * AGENTS_COMPARED).filter(is_open)
        {
            if agents.insert(agent) && agents.len() >= enough {
                break;
            }
        }
        let (mut shards, mut placed) = (BTreeMap::new(), 0);
        let mut offers = BinaryHeap::from_iter(agents.into_iter().filter_map(|agent| self.cost_on(agent, 1)));
        while placed < wanted
            && let Some(Reverse((_, agent))) = offers.pop()
        {
            let there = shards.get(&agent).unwrap_or(&0) + 1;
            let victims = self.victims_on(agent, there).expect("it had a cost");
            if self.accept(&victims, u64::from(class.together).max(placed + 1)).is_some() {
                shards.insert(agent, there);
                placed += 1;
                offers.extend(self.cost_on(agent, there + 1));
            }
        }
        shards
    }

    /// Lower for fewer victims, then for a lower priority, and then for younger ones.
    fn cost_on(&self, agent: AgentId, shards: u64) -> Option<Reverse<(impl Ord + use<>, AgentId)>> {
        let victims = self.victims_on(agent, shards)?;
        let priority = victims.iter().map(|victim| victim.attempt.preemptible_at).max();
        let oldest = victims.iter().map(|victim| victim.id).min();
        Some(Reverse(((victims.len(), priority, Reverse(oldest)), agent)))
    }

    /// The further attempts that must end for the agent to take this many shards.
    fn victims_on(&self, id: AgentId, shards: u64) -> Option<Vec<Victim<'a>>> {
        let unreserved = self.placement.unreserved_on(id, self.entry, &self.class.demand, None);
        if shards > self.placement.allowance(self.entry, self.class, id).min(unreserved) {
            return None;
        }
        let (mut shortfall, candidates) = self.shortfall_on(id, shards);
        fewest(&mut shortfall, candidates)
    }

    /// Once the chosen and the stopping attempts have ended. With those that could give way too.
    fn shortfall_on(&self, id: AgentId, shards: u64) -> (OnAgent<'a>, Vec<Victim<'a>>) {
        let agent = &self.placement.fleet[id];
        let mut shortfall =
            OnAgent { agent, allocated: agent.allocated(), demand: &self.class.demand, shards };
        let mut candidates = Vec::new();
        for (attempt_id, attempt) in
            agent.attempts.iter().rev().filter(|(_, attempt)| frees_capacity(agent, attempt))
        {
            let yields =
                |own: &&(i32, String)| Some(own.0) == attempt.preemptible_at && own.1 == attempt.demand.group;
            if attempt.is_stopping || self.chosen.contains_key(attempt_id) {
                shortfall.release(&attempt.demand);
            } else if self.yielding.iter().any(yields) {
                candidates.push(Victim { id: *attempt_id, agent: id, attempt });
            }
        }
        (shortfall, candidates)
    }

    /// The lowest priority first, and within a group the youngest.
    fn victims(&self) -> impl Iterator<Item = Victim<'a>> + use<'a> {
        let fleet = &self.placement.fleet;
        let attempts =
            self.yielding.clone().into_iter().flat_map(|key| fleet.preemptible()[key].iter().rev());
        let victims = attempts.map(|(id, agent)| Victim {
            id: *id,
            agent: *agent,
            attempt: &fleet[*agent].attempts[id],
        });
        victims.filter(|victim| frees_capacity(&fleet[victim.agent], victim.attempt))
    }

    /// Takes the victims, unless a group of the same priority would be left with less than the entry's would have.
    fn accept(&mut self, victims: &[Victim<'a>], shards: u64) -> Option<()> {
        let (placement, demand) = (self.placement, &self.class.demand);
        let mut losses = self.losses.clone();
        for victim in victims {
            *losses.entry(&victim.attempt.demand.group).or_default() += victim.attempt.demand.size();
        }
        let left_to = |group: &str| {
            placement
                .fleet
                .shares
                .of(group)
                .resources
                .saturating_sub(losses.get(group).copied().unwrap_or_default())
        };
        let gain = Resources { cpu_milli: demand.cpu_milli * shards, memory_mb: demand.memory_mb * shards };
        let own_share = placement.weighted_share(&demand.group, left_to(&demand.group) + gain);
        let equals =
            victims.iter().filter(|victim| victim.attempt.preemptible_at == Some(self.class.priority));
        for group in equals.map(|victim| &victim.attempt.demand.group) {
            if placement.weighted_share(group, left_to(group)) < own_share {
                return None;
            }
        }
        self.losses = losses;
        self.chosen.extend(victims.iter().map(|victim| (victim.id, *victim)));
        Some(())
    }
}

/// A daemon keeps its slot, unless it is a service that gives way.
fn frees_capacity(agent: &Agent, attempt: &LiveAttempt) -> bool {
    !agent.is_in_slot(attempt) || attempt.preemptible_at.is_some()
}

/// Few candidates that together make up the shortfall, and leaves them released. Among those that help as much, it
/// takes the lowest priority and then the youngest.
fn fewest<'a>(shortfall: &mut impl Shortfall, mut candidates: Vec<Victim<'a>>) -> Option<Vec<Victim<'a>>> {
    if shortfall.missing() == 0 {
        return Some(Vec::new());
    }
    // Finding this out one choice at a time would take the square of the time.
    for victim in &candidates {
        shortfall.release(&victim.attempt.demand);
    }
    if shortfall.missing() > 0 {
        return None;
    }
    for victim in &candidates {
        shortfall.retake(&victim.attempt.demand);
    }
    candidates.sort_by_key(|victim| (victim.attempt.preemptible_at, Reverse(victim.id)));
    let mut chosen = Vec::new();
    while shortfall.missing() > 0 {
        let mut missing_without = |demand: &Demand| {
            shortfall.release(demand);
            let missing = shortfall.missing();
            shortfall.retake(demand);
            missing
        };
        let best =
            (0..candidates.len()).min_by_key(|index| missing_without(&candidates[*index].attempt.demand))?;
        let victim = candidates.remove(best);
        shortfall.release(&victim.attempt.demand);
        chosen.push(victim);
    }
    // A later choice may have made an earlier one needless.
    for index in (0..chosen.len()).rev() {
        shortfall.retake(&chosen[index].attempt.demand);
        if shortfall.missing() == 0 {
            chosen.remove(index);
        } else {
            shortfall.release(&chosen[index].attempt.demand);
        }
    }
    Some(chosen)
}

fn part_missing(wanted: u64, free: i64) -> u64 {
    ((wanted as i64 - free).max(0) as u64).saturating_mul(WHOLE).div_ceil(wanted.max(1))
}

impl Shortfall for OnAgent<'_> {
    fn release(&mut self, demand: &Demand) {
        self.allocated.remove(demand);
    }

    fn retake(&mut self, demand: &Demand) {
        self.allocated.add(demand);
    }

    fn missing(&self) -> u64 {
        let capacity = self.agent.capacity_beside(&self.allocated, self.demand);
        if capacity.shards() >= self.shards {
            return 0;
        }
        let (first, free, more) = (capacity.first_costs, capacity.available, self.shards - 1);
        let of_device = |(name, each): (&String, &u32)| {
            let free =
                i64::from(*self.agent.devices().get(name)?) - i64::from(self.allocated.amount_of(name));
            Some(part_missing(u64::from(*each) * self.shards, free))
        };
        1 + part_missing(first.cpu_milli + more * self.demand.cpu_milli, free.cpu_milli as i64)
            + part_missing(first.memory_mb + more * self.demand.memory_mb, free.memory_mb as i64)
            + self.demand.uses.iter().filter_map(of_device).sum::<u64>()
    }
}

impl<'a> UnderLimits<'a> {
    fn new(placement: &'a Placement, class: &'a RequestClass) -> Self {
        let counts = placement.fleet.counts();
        let of_count = |(name, ..): (&'a str, u64, u64)| {
            (Limit::Count(name), i64::from(counts.specs()[name].count) - counts.holders(name).used as i64)
        };
        let quotas = placement.quotas(&class.demand.group);
        let quotas =
            quotas.map(|quota| (Limit::Quota(quota.amount_of), quota.limit as i64 - quota.used as i64));
        Self { class, free: counts.among(&class.demand.uses).map(of_count).chain(quotas).collect() }
    }

    fn amount(&self, limit: Limit, demand: &Demand) -> u64 {
        match limit {
            Limit::Count(name) => demand.uses.get(name).copied().unwrap_or(0).into(),
            Limit::Quota(amount_of) if demand.group == self.class.demand.group => amount_of(demand),
            Limit::Quota(_) => 0,
        }
    }

    fn is_eased_by(&self, demand: &Demand) -> bool {
        self.free.iter().any(|(limit, _)| self.amount(*limit, demand) > 0)
    }

    fn shards(&self) -> u64 {
        let shards =
            |(limit, free): &(Limit, i64)| (*free).max(0) as u64 / self.amount(*limit, &self.class.demand);
        self.free.iter().map(shards).min().unwrap_or(u64::MAX)
    }

    fn shift(&mut self, demand: &Demand, sign: i64) {
        for index in 0..self.free.len() {
            self.free[index].1 += sign * self.amount(self.free[index].0, demand) as i64;
        }
    }
}

impl Shortfall for UnderLimits<'_> {
    fn release(&mut self, demand: &Demand) {
        self.shift(demand, 1);
    }

    fn retake(&mut self, demand: &Demand) {
        self.shift(demand, -1);
    }

    fn missing(&self) -> u64 {
        let wanted = |limit| self.amount(limit, &self.class.demand) * u64::from(self.class.together);
        self.free.iter().map(|(limit, free)| part_missing(wanted(*limit), *free)).sum()
    }
}
