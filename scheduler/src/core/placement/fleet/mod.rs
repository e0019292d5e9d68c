//! The agents and their capacity: the one place where resources are taken and given back.

mod agent;
mod attempts;
mod hashing;
mod pools;
#[cfg(test)]
mod recount;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Index};

use belfry_common::id::{AttemptId, JobUid};
use belfry_common::proto::{AgentRecord, Demand, Hello, ResourceSpec};
use belfry_common::resources::Resources;
use belfry_common::uses::{GPU, Uses};
use foldhash::HashMap;

pub(in crate::core) use agent::{Agent, Needs, OfferState, Presence, Requirements};
pub(in crate::core) use attempts::LiveAttempt;
pub(in crate::core) use hashing::HashOrder;
pub(in crate::core) use pools::{PoolId, PoolKey};

use super::capacity::Offer;
use super::counts::Counts;
use super::groups::Shares;
use super::queue::RequestClass;
use crate::core::agents::heartbeats::FleetSize;
use crate::core::{Key, LinkId, Tx};
use attempts::Preemptible;
use hashing::Buckets;
use pools::Pools;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::core) struct AgentId(u64);

/// Why work cannot start now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::core) enum Shortage {
    /// It would fit, but for this agent being kept for older work.
    Reserved(AgentId),
    /// It fits what was last offered, and waits for that to be offered again.
    NoOffer,
    /// It would fit, but for `maxShardsPerAgent`.
    PerAgentLimit,
    NoCapacity,
    Quota,
    /// The quota would do, but for what is kept for older work.
    QuotaReserved,
    /// Too little of a counted resource is free.
    Count,
    /// Enough would be, but for what is kept for older work.
    CountReserved,
}

#[derive(Clone, Default)]
pub(in crate::core) struct Fleet {
    agents: HashMap<AgentId, Agent>,
    names: BTreeMap<String, AgentId>,
    buckets: Buckets,
    lost: usize,
    pub size: FleetSize,
    links: HashMap<LinkId, AgentId>,
    pools: Pools,
    /// Of the ready agents together.
    capacity: Resources,
    pub(super) shares: Shares,
    counts: Counts,
    /// For each name of a device, how many agents have any.
    device_names: BTreeMap<String, usize>,
    preemptible: Preemptible,
    stopping: BTreeMap<AttemptId, AgentId>,
    next_id: u64,
    /// When an awaited agent last joined.
    last_return_ms: u64,
    /// Since placement last looked, capacity has come free other than by an offer.
    pub(super) freed_capacity: bool,
    /// The agents that have freed capacity or made an offer since then.
    freed_agents: Vec<AgentId>,
    /// Since then, the capacity of an otherwise empty agent may have changed.
    topology_changed: bool,
}

impl Fleet {
    pub fn find(&self, name: &str) -> Option<AgentId> {
        self.names.get(name).copied()
    }

    pub fn shares(&self) -> &Shares {
        &self.shares
    }

    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    pub fn counts_mut(&mut self) -> &mut Counts {
        &mut self.counts
    }

    pub fn define_resource(&mut self, tx: &mut Tx, spec: ResourceSpec) {
        self.counts.define(tx, spec);
        self.note_topology_change();
    }

    pub fn undefine_resource(&mut self, tx: &mut Tx, name: &str) {
        self.counts.undefine(tx, name);
        self.note_topology_change();
    }

    /// The names that only an agent's devices can supply. One that has a count and is also a device needs both.
    pub fn devices_among<'a>(&'a self, uses: &'a Uses) -> impl Iterator<Item = &'a String> {
        uses.keys().filter(|name| self.has_device(name) || !self.counts.specs().contains_key(*name))
    }

    pub fn has_device(&self, name: &str) -> bool {
        self.device_names.contains_key(name)
    }

    pub fn suits(&self, id: AgentId, work: Requirements) -> bool {
        self[id].suits(work.constraints, work.group, work.needs)
            && self.devices_among(work.uses).all(|name| self[id].devices.contains_key(name))
    }

    /// Whether such work may be planned on the agent.
    pub fn serves(&self, id: AgentId, work: Requirements) -> bool {
        self[id].is_in_service() && self.suits(id, work)
    }

    pub fn find_or_add(&mut self, tx: &mut Tx, name: &str) -> AgentId {
        self.find(name).unwrap_or_else(|| {
            tx.mark(Key::Agent(name.to_owned()));
            self.next_id += 1;
            let id = AgentId(self.next_id);
            self.names.insert(name.to_owned(), id);
            self.buckets.add(name, id);
            self.agents.insert(id, Agent { name: name.to_owned(), ..Agent::default() });
            id
        })
    }

    pub fn restore(&mut self, tx: &mut Tx, record: AgentRecord) {
        let id = self.find_or_add(tx, &record.name);
        let agent = self.agent_mut(id);
        agent.total = Resources { cpu_milli: record.cpu_milli, memory_mb: record.memory_mb };
        agent.offer_state = record.provider_id.map(|id| OfferState { id, ..OfferState::default() });
        agent.presence = record.lost_at.map_or(Presence::Away, Presence::Lost);
        agent.is_awaited = record.lost_at.is_none();
        agent.labels = record.labels;
        agent.capabilities = record.capabilities.into_iter().collect();
        agent.drained = record.drained;
        agent.data_dir_id = record.data_dir_id;
        self.lost += usize::from(record.lost_at.is_some());
        self.set_devices(tx, id, record.devices);
    }

    pub fn forget(&mut self, tx: &mut Tx, id: AgentId) {
        if let Some(agent) = self.agents.remove(&id) {
            self.count_device_names(&agent.devices, &Uses::new());
            self.lost -= usize::from(agent.is_lost());
            self.names.remove(&agent.name);
            self.buckets.remove(&agent.name, id);
            tx.mark(Key::Agent(agent.name));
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
    pub fn eligible<'a>(&'a self, class: &'a RequestClass) -> impl Iterator<Item = AgentId> + 'a {
        let any = class.only_on.is_none().then(|| self.all());
        any.into_iter().flatten().chain(class.only_on).filter(|id| self.is_eligible(*id, class))
    }

    pub fn pool(&mut self, key: PoolKey) -> PoolId {
        self.pools.find_or_add(key, &mut self.agents)
    }

    pub fn sweep_pools(&mut self, in_use: impl FnOnce() -> foldhash::HashSet<PoolId>) {
        self.pools.sweep(&mut self.agents, in_use);
    }

    /// Those with a shard's CPU and memory free, by their free CPU.
    pub fn emptiest_first(
        &self,
        pool: PoolId,
        class: &RequestClass,
    ) -> impl DoubleEndedIterator<Item = AgentId> {
        self.pools[pool].by_free.covering(class.demand.size()).rev()
    }

    /// Those that would have that much free without their transient attempts.
    pub fn largest_first(&self, pool: PoolId, class: &RequestClass) -> impl Iterator<Item = AgentId> {
        self.pools[pool].by_size.covering(class.demand.size()).rev()
    }

    pub fn is_eligible(&self, id: AgentId, class: &RequestClass) -> bool {
        self.is_ready(id)
            && class.only_on.is_none_or(|only| only == id)
            && self.suits(id, class.requirements())
    }

    /// In the order of their names, beginning after this one and going round.
    pub fn round_from<'a>(&'a self, name: &'a str) -> impl Iterator<Item = AgentId> + 'a {
        let later = self.names.range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
        later.chain(self.names.range::<str, _>((Bound::Unbounded, Bound::Included(name)))).map(|(_, id)| *id)
    }

    pub fn first_by_hash(&self, order: HashOrder, is_wanted: impl Fn(&AgentId) -> bool) -> Option<AgentId> {
        self.buckets.in_order(order).find_map(|bucket| {
            bucket.iter().copied().filter(&is_wanted).min_by_key(|id| order.rank(&self[*id].name))
        })
    }

    pub fn not_lost(&self) -> usize {
        self.agents.len() - self.lost
    }

    pub fn len(&self) -> usize {
        self.agents.len()
    }

    /// The first of these agents that takes the next shard, if all the shards that must start together have capacity.
    /// `unreserved` gives how many shards a reservation leaves to this work on an agent.
    pub fn fit(
        &self,
        class: &RequestClass,
        agents: impl Iterator<Item = AgentId>,
        unreserved: impl Fn(AgentId) -> u64,
        allowance: impl Fn(AgentId) -> u64,
    ) -> Result<AgentId, Shortage> {
        let wanted = u64::from(class.together);
        let (mut open, mut kept, mut unoffered, mut in_all) = (0, 0, 0, 0);
        let (mut first_open, mut first_kept) = (None, None);
        for id in agents {
            let capacity = self[id].capacity_now(&class.demand).shards();
            in_all += capacity;
            let shards = capacity.min(allowance(id));
            if shards == 0 || !self[id].is_offering() {
                unoffered += shards;
                continue;
            }
            let usable = shards.min(unreserved(id));
            if usable < shards {
                kept += shards - usable;
                first_kept = first_kept.or(Some(id));
            }
            if usable > 0 {
                open += usable;
                let first = *first_open.get_or_insert(id);
                if open >= wanted {
                    return Ok(first);
                }
            }
        }
        Err(match first_kept {
            Some(id) if open + kept >= wanted => Shortage::Reserved(id),
            _ if open + kept + unoffered >= wanted => Shortage::NoOffer,
            _ if in_all >= wanted => Shortage::PerAgentLimit,
            _ => Shortage::NoCapacity,
        })
    }

    /// Whether waiting for transient attempts to end could free enough capacity.
    pub fn could_ever_fit(&self, class: &RequestClass, mut agents: impl Iterator<Item = AgentId>) -> bool {
        let (per_agent, mut shards) = (class.per_agent.map_or(u64::MAX, u64::from), 0);
        agents.any(|id| {
            shards += self[id].capacity_when_empty(&class.demand).shards().min(per_agent);
            shards >= u64::from(class.together)
        })
    }

    pub fn has_changes(&self) -> bool {
        self.topology_changed || !self.freed_agents.is_empty() || self.counts.has_changes()
    }

    /// Whether agents came, went or changed, and which agents have freed capacity.
    pub fn take_changes(&mut self) -> (bool, Vec<AgentId>) {
        self.freed_capacity = false;
        for id in &self.freed_agents {
            if let Some(agent) = self.agents.get_mut(id) {
                agent.has_freed = false;
            }
        }
        (std::mem::take(&mut self.topology_changed), std::mem::take(&mut self.freed_agents))
    }

    pub fn capacity(&self) -> Resources {
        self.capacity
    }

    pub fn take(&mut self, id: AgentId, demand: &Demand) {
        self.shares.add(demand);
        self.counts.take(&demand.uses);
        self.change(id, |agent| {
            agent.used.add(demand);
            if let Some(offer_state) = &mut agent.offer_state {
                offer_state.offer.take(demand);
            }
        });
    }

    pub fn give_back(&mut self, id: AgentId, demand: &Demand) {
        self.shares.remove(demand);
        self.counts.give_back(&demand.uses);
        self.change(id, |agent| agent.used.remove(demand));
        self.freed_capacity = true;
        self.note_freed(id);
    }

    /// Marks capacity that is already taken as a daemon's.
    pub fn hold(&mut self, id: AgentId, slot: (JobUid, u32), demand: &Demand) {
        self.change(id, |agent| agent.held.add(demand));
        self.agent_mut(id).slots.insert(slot);
        self.counts.add_slot(&demand.uses, slot, id);
        self.note_topology_change();
    }

    pub fn stop_holding(&mut self, id: AgentId, slot: (JobUid, u32), demand: &Demand) {
        self.change(id, |agent| agent.held.remove(demand));
        self.agent_mut(id).slots.remove(&slot);
        self.counts.remove_slot(&demand.uses, slot);
        self.note_topology_change();
    }

    pub fn last_return_ms(&self) -> u64 {
        self.last_return_ms
    }

    pub fn note_heard(&mut self, id: AgentId, now_ms: u64) {
        self.agent_mut(id).heard_at_ms = now_ms;
    }

    pub fn note_busy(&mut self, id: AgentId, now_ms: u64) {
        self.agent_mut(id).busy_at_ms = now_ms;
    }

    pub fn set_presence(&mut self, tx: &mut Tx, id: AgentId, presence: Presence) {
        if let Some(link) = self[id].link() {
            self.links.remove(&link);
        }
        self.lost -= usize::from(self[id].is_lost());
        self.change_record(tx, id, |agent| agent.presence = presence);
        self.lost += usize::from(self[id].is_lost());
        if let Some(link) = self[id].link() {
            self.links.insert(link, id);
        }
        self.note_topology_change();
    }

    pub fn set_drained(&mut self, tx: &mut Tx, id: AgentId, drained: bool) {
        self.change_record(tx, id, |agent| agent.drained = drained);
        self.note_topology_change();
    }

    /// Takes in what a connecting agent says of itself, apart from its size.
    pub fn describe(&mut self, tx: &mut Tx, id: AgentId, hello: &Hello, reserved_for: BTreeSet<String>) {
        self.change_record(tx, id, |agent| {
            agent.labels.clone_from(&hello.labels);
            agent.data_dir_id = hello.data_dir_id;
            agent.task_kinds = hello.task_kinds.clone();
            agent.capabilities = hello.capabilities.iter().cloned().collect();
            agent.incarnation = hello.incarnation;
            agent.local = hello.local;
            agent.autoscaled = hello.autoscaled;
            agent.isolation.clone_from(&hello.isolation);
            agent.isolation_note.clone_from(&hello.isolation_note);
        });
        if std::mem::take(&mut self.agent_mut(id).is_awaited) {
            self.last_return_ms = tx.monotonic_ms();
        }
        self.set_devices(tx, id, hello.devices.clone());
        self.set_reserved_for(id, reserved_for);
        self.note_busy(id, tx.monotonic_ms());
    }

    /// Takes in what a connecting agent offers, and the capacity that superseded attempts still take.
    pub fn set_size(
        &mut self,
        tx: &mut Tx,
        id: AgentId,
        total: Resources,
        superseded_attempts: BTreeMap<AttemptId, Resources>,
    ) {
        self.change_record(tx, id, |agent| {
            agent.total = total;
            for size in agent.superseded_attempts.values() {
                agent.used.resources -= *size;
            }
            for size in superseded_attempts.values() {
                agent.used.resources += *size;
            }
            agent.superseded_attempts = superseded_attempts;
        });
    }

    pub fn set_provider_id(&mut self, tx: &mut Tx, id: AgentId, provider_id: String) {
        let agent = self.agent_mut(id);
        agent.offer_state.get_or_insert_default().id = provider_id;
        tx.mark(Key::Agent(agent.name.clone()));
    }

    pub(super) fn open_offer(&mut self, tx: &mut Tx, id: AgentId, offer: Offer) {
        // The total changes with other frameworks' tasks. Only growth is stored, so that the next leader's
        // explanations have a size to go by.
        if !self[id].total.covers(offer.total) {
            tx.mark(Key::Agent(self[id].name.clone()));
        }
        self.topology_changed |= self[id].total != offer.total;
        if offer.total_gpus > self[id].devices.get(GPU).copied().unwrap_or(0) {
            self.set_devices(tx, id, [(GPU.to_owned(), offer.total_gpus)].into());
            self.set_reserved_for(id, self[id].reserved_for.clone());
        }
        self.note_freed(id);
        self.change(id, |agent| {
            agent.total = offer.total;
            if let Some(offer_state) = &mut agent.offer_state {
                offer_state.offer = offer;
                offer_state.is_open = true;
            }
        });
    }

    pub(super) fn close_offer(&mut self, id: AgentId) {
        if let Some(offer_state) = &mut self.agent_mut(id).offer_state {
            offer_state.is_open = false;
        }
    }

    pub fn drop_superseded(&mut self, id: AgentId, attempt: AttemptId) {
        if let Some(size) = self.agent_mut(id).superseded_attempts.remove(&attempt) {
            self.change(id, |agent| agent.used.resources -= size);
            self.freed_capacity = true;
            self.note_freed(id);
        }
    }

    pub fn note_topology_change(&mut self) {
        self.topology_changed = true;
        self.freed_capacity = true;
    }

    /// Also files the agent in the pools that its labels now suit.
    pub(super) fn set_reserved_for(&mut self, id: AgentId, reserved_for: BTreeSet<String>) {
        let agent = self.agents.get_mut(&id).expect("the agent is known");
        self.pools.rerank(&agent.pools, id, agent.rank(), None);
        agent.reserved_for = reserved_for;
        agent.pools = self.pools.admitting(id, agent);
        self.pools.rerank(&agent.pools, id, None, agent.rank());
        self.note_topology_change();
    }

    /// Makes placement look at what is free on the agent.
    pub fn note_freed(&mut self, id: AgentId) {
        if !std::mem::replace(&mut self.agent_mut(id).has_freed, true) {
            self.freed_agents.push(id);
        }
    }

    fn set_devices(&mut self, tx: &mut Tx, id: AgentId, devices: Uses) {
        self.count_device_names(&self[id].devices.clone(), &devices);
        self.change_record(tx, id, |agent| agent.devices = devices);
    }

    fn count_device_names(&mut self, before: &Uses, after: &Uses) {
        for name in after.keys() {
            *self.device_names.entry(name.clone()).or_default() += 1;
        }
        for name in before.keys() {
            *self.device_names.get_mut(name).expect("it was counted") -= 1;
            self.topology_changed = true;
        }
        self.device_names.retain(|_, agents| *agents > 0);
    }

    fn agent_mut(&mut self, id: AgentId) -> &mut Agent {
        self.agents.get_mut(&id).expect("the agent is known")
    }

    /// For a change that may touch what is stored of the agent.
    fn change_record(&mut self, tx: &mut Tx, id: AgentId, edit: impl FnOnce(&mut Agent)) {
        let before = self[id].to_record();
        self.change(id, edit);
        if self[id].to_record() != before {
            tx.mark(Key::Agent(before.name));
        }
    }

    /// Keeps the pools in step with the agent.
    fn change(&mut self, id: AgentId, edit: impl FnOnce(&mut Agent)) {
        let agent = self.agents.get_mut(&id).expect("the agent is known");
        let before = agent.rank();
        if before.is_some() {
            self.capacity -= agent.total;
        }
        edit(agent);
        let after = agent.rank();
        if after.is_some() {
            self.capacity += agent.total;
        }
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
