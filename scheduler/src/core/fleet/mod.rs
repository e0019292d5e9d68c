//! The agents and their room: the one place where resources are taken and given back.

mod agent;
mod pools;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Index, IndexMut};

use belfry_common::id::{AttemptId, JobUid};
use belfry_common::labels::Labels;
use belfry_common::proto::{AgentRecord, Demand};
use belfry_common::resources::Resources;
use foldhash::HashMap;

pub(super) use agent::{Agent, Lender, Presence};
pub(super) use pools::{PoolId, PoolKey};

use super::LinkId;
use super::groups::Shares;
use super::queue::Size;
use super::usage::Offer;
use pools::Pools;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct AgentId(u64);

/// Why work cannot start now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shortage {
    /// It would fit, but for this agent being kept for older work.
    Reserved(AgentId),
    /// It fits what was last offered, and waits for that to be offered again.
    NoOffer,
    /// It would fit, but for `maxShardsPerAgent`.
    Crowded,
    NoRoom,
    Quota,
}

#[derive(Default)]
pub(super) struct Fleet {
    agents: HashMap<AgentId, Agent>,
    names: BTreeMap<String, AgentId>,
    links: HashMap<LinkId, AgentId>,
    pools: Pools,
    /// Of the ready agents together.
    capacity: Resources,
    pub shares: Shares,
    next_id: u64,
    /// Since placement last looked, room has come free other than by an offer.
    pub gained_room: bool,
    /// The agents that have gained room or made an offer since then.
    gainers: Vec<AgentId>,
    /// Since then, the room of an otherwise empty agent may have changed.
    is_reshaped: bool,
}

impl Fleet {
    pub fn find(&self, name: &str) -> Option<AgentId> {
        self.names.get(name).copied()
    }

    pub fn find_or_add(&mut self, name: &str) -> AgentId {
        self.find(name).unwrap_or_else(|| {
            self.next_id += 1;
            let id = AgentId(self.next_id);
            self.names.insert(name.to_owned(), id);
            self.agents.insert(id, Agent { name: name.to_owned(), ..Agent::default() });
            id
        })
    }

    pub fn restore(&mut self, record: AgentRecord) {
        let id = self.find_or_add(&record.name);
        let agent = &mut self[id];
        agent.total = Resources { cpu_milli: record.cpu_milli, memory_mb: record.memory_mb };
        agent.lender = record.lender_id.map(|id| Lender { id, ..Lender::default() });
        agent.presence = record.lost_at.map_or(Presence::Away, Presence::Lost);
        (agent.labels, agent.drained, agent.home) = (record.labels, record.drained, record.home);
    }

    pub fn forget(&mut self, id: AgentId) {
        if let Some(agent) = self.agents.remove(&id) {
            self.names.remove(&agent.name);
        }
    }

    pub fn on_link(&self, link: LinkId) -> Option<AgentId> {
        self.links.get(&link).copied()
    }

    pub fn link_of(&self, name: &str) -> Option<LinkId> {
        self[self.find(name)?].link()
    }

    /// In the order of their names.
    pub fn all(&self) -> impl Iterator<Item = AgentId> {
        self.names.values().copied()
    }

    pub fn all_after(&self, name: &str) -> impl Iterator<Item = AgentId> {
        self.names.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|(_, id)| *id)
    }

    /// The ready agents that the work may use. It reads them all, so placement asks a pool instead.
    pub fn eligible<'a>(&'a self, size: &'a Size) -> impl Iterator<Item = AgentId> + 'a {
        let any = size.only_on.is_none().then(|| self.all());
        any.into_iter().flatten().chain(size.only_on).filter(|id| self.is_eligible(*id, size))
    }

    pub fn pool(&mut self, key: PoolKey) -> PoolId {
        self.pools.find_or_add(key, &mut self.agents)
    }

    pub fn sweep_pools(&mut self, in_use: impl FnOnce() -> foldhash::HashSet<PoolId>) {
        self.pools.sweep(&mut self.agents, in_use);
    }

    /// Those with a shard's CPU and memory free, by their free CPU.
    pub fn emptiest_first(&self, pool: PoolId, size: &Size) -> impl DoubleEndedIterator<Item = AgentId> {
        self.pools[pool].by_free.covering(size.demand.size()).rev()
    }

    /// Those that would have that much free without their transient attempts.
    pub fn largest_first(&self, pool: PoolId, size: &Size) -> impl Iterator<Item = AgentId> {
        self.pools[pool].by_size.covering(size.demand.size()).rev()
    }

    pub fn is_eligible(&self, id: AgentId, size: &Size) -> bool {
        self.is_ready(id)
            && size.only_on.is_none_or(|only| only == id)
            && self[id].suits(&size.constraints, &size.demand.group)
    }

    /// In the order of their names, beginning after this one and going round.
    pub fn round_from<'a>(&'a self, name: &'a str) -> impl Iterator<Item = AgentId> + 'a {
        let later = self.names.range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
        later.chain(self.names.range::<str, _>((Bound::Unbounded, Bound::Included(name)))).map(|(_, id)| *id)
    }

    /// The first of these agents that takes the next shard, if all the shards that must start together have room.
    pub fn fit(
        &self,
        size: &Size,
        agents: impl Iterator<Item = AgentId>,
        is_reserved: impl Fn(AgentId) -> bool,
        allowance: impl Fn(AgentId) -> u64,
    ) -> Result<AgentId, Shortage> {
        let wanted = u64::from(size.together);
        let (mut open, mut kept, mut unoffered, mut in_all) = (0, 0, 0, 0);
        let (mut first_open, mut first_kept) = (None, None);
        for id in agents {
            let room = self[id].room_now(&size.demand).shards();
            in_all += room;
            match room.min(allowance(id)) {
                0 => {}
                shards if !self[id].is_offering() => unoffered += shards,
                shards if is_reserved(id) => (kept, first_kept) = (kept + shards, first_kept.or(Some(id))),
                shards if open + shards >= wanted => return Ok(first_open.unwrap_or(id)),
                shards => (open, first_open) = (open + shards, first_open.or(Some(id))),
            }
        }
        Err(match first_kept {
            Some(id) if open + kept >= wanted => Shortage::Reserved(id),
            _ if open + kept + unoffered >= wanted => Shortage::NoOffer,
            _ if in_all >= wanted => Shortage::Crowded,
            _ => Shortage::NoRoom,
        })
    }

    /// Whether waiting for transient attempts to end could make room.
    pub fn could_ever_fit(&self, size: &Size, mut agents: impl Iterator<Item = AgentId>) -> bool {
        let (per_agent, mut shards) = (size.per_agent.map_or(u64::MAX, u64::from), 0);
        agents.any(|id| {
            shards += self[id].room_when_empty(&size.demand).shards().min(per_agent);
            shards >= u64::from(size.together)
        })
    }

    pub fn has_news(&self) -> bool {
        self.is_reshaped || !self.gainers.is_empty()
    }

    /// Whether the fleet was reshaped, and who has gained room.
    pub fn take_news(&mut self) -> (bool, Vec<AgentId>) {
        self.gained_room = false;
        for id in &self.gainers {
            self.agents.entry(*id).and_modify(|agent| agent.has_gained = false);
        }
        (std::mem::take(&mut self.is_reshaped), std::mem::take(&mut self.gainers))
    }

    pub fn capacity(&self) -> Resources {
        self.capacity
    }

    pub fn take(&mut self, id: AgentId, demand: &Demand) {
        self.shares.add(demand);
        self.change(id, |agent| {
            agent.used.add(demand);
            agent.lender.iter_mut().for_each(|lender| lender.offer.take(demand));
        });
    }

    pub fn give_back(&mut self, id: AgentId, demand: &Demand) {
        self.shares.remove(demand);
        self.change(id, |agent| agent.used.remove(demand));
        self.gained_room = true;
        self.note_gain(id);
    }

    /// Marks room that is already taken as a daemon's.
    pub fn hold(&mut self, id: AgentId, slot: (JobUid, u32), demand: &Demand) {
        self.change(id, |agent| agent.held.add(demand));
        self[id].slots.insert(slot);
        self.reshaped();
    }

    pub fn stop_holding(&mut self, id: AgentId, slot: (JobUid, u32), demand: &Demand) {
        self.change(id, |agent| agent.held.remove(demand));
        self[id].slots.remove(&slot);
        self.reshaped();
    }

    pub fn set_presence(&mut self, id: AgentId, presence: Presence) {
        if let Some(link) = self[id].link() {
            self.links.remove(&link);
        }
        self.change(id, |agent| agent.presence = presence);
        self.links.extend(self[id].link().map(|link| (link, id)));
        self.reshaped();
    }

    pub fn set_drained(&mut self, id: AgentId, drained: bool) {
        self.change(id, |agent| agent.drained = drained);
        self.reshaped();
    }

    /// Takes in what a connecting agent offers, and the room that superseded attempts still take.
    pub fn set_size(&mut self, id: AgentId, total: Resources, strays: BTreeMap<AttemptId, Resources>) {
        self.change(id, |agent| {
            agent.total = total;
            agent.strays.values().for_each(|size| agent.used.resources -= *size);
            agent.strays = strays;
            agent.strays.values().for_each(|size| agent.used.resources += *size);
        });
    }

    pub fn open_offer(&mut self, id: AgentId, offer: Offer) {
        self.is_reshaped |= self[id].total != offer.total;
        self.note_gain(id);
        self.change(id, |agent| {
            agent.total = offer.total;
            if let Some(lender) = &mut agent.lender {
                (lender.offer, lender.is_open) = (offer, true);
            }
        });
    }

    pub fn drop_stray(&mut self, id: AgentId, attempt: AttemptId) {
        if let Some(size) = self[id].strays.remove(&attempt) {
            self.change(id, |agent| agent.used.resources -= size);
            self.gained_room = true;
            self.note_gain(id);
        }
    }

    pub fn reshaped(&mut self) {
        (self.is_reshaped, self.gained_room) = (true, true);
    }

    pub fn set_labels(&mut self, id: AgentId, labels: &Labels, reserved_for: BTreeSet<String>) {
        let agent = self.agents.get_mut(&id).expect("the agent is known");
        self.pools.rerank(&agent.pools, id, agent.rank(), None);
        (agent.labels, agent.reserved_for) = (labels.clone(), reserved_for);
        agent.pools = self.pools.admitting(id, agent);
        self.pools.rerank(&agent.pools, id, None, agent.rank());
        self.reshaped();
    }

    /// Makes placement look at what is free on the agent.
    pub fn note_gain(&mut self, id: AgentId) {
        if !std::mem::replace(&mut self[id].has_gained, true) {
            self.gainers.push(id);
        }
    }

    /// Keeps the pools in step with the agent.
    fn change(&mut self, id: AgentId, edit: impl FnOnce(&mut Agent)) {
        let agent = self.agents.get_mut(&id).expect("the agent is known");
        let before = agent.rank().inspect(|_| self.capacity -= agent.total);
        edit(agent);
        let after = agent.rank().inspect(|_| self.capacity += agent.total);
        self.pools.rerank(&agent.pools, id, before, after);
    }

    pub fn knows(&self, id: AgentId) -> bool {
        self.agents.contains_key(&id)
    }

    pub fn is_ready(&self, id: AgentId) -> bool {
        self.agents.get(&id).is_some_and(Agent::is_ready)
    }
}

impl Index<AgentId> for Fleet {
    type Output = Agent;

    fn index(&self, id: AgentId) -> &Agent {
        &self.agents[&id]
    }
}

impl IndexMut<AgentId> for Fleet {
    fn index_mut(&mut self, id: AgentId) -> &mut Agent {
        self.agents.get_mut(&id).expect("the agent is known")
    }
}
