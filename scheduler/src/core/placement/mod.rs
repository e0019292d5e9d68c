//! Which waiting work gets which agent's capacity. It knows agents, groups and what each piece of work asks for,
//! and nothing of jobs or runs but their ids. It hands out one grant at a time, and `runs/starting.rs` launches it.

pub(super) mod capacity;
pub(super) mod counts;
pub(super) mod feasibility;
pub(super) mod fleet;
mod freed;
pub(super) mod groups;
mod holders;
pub(super) mod pass;
mod planning;
pub(super) mod preemption;
pub(super) mod queue;
mod reservations;
mod resource_index;
mod route;
pub(super) mod shortages;
mod spread;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::JobUid;
use belfry_common::proto::{Allocation, Demand, GroupSpec, ProviderStateRecord, leader_message::Kind};
use foldhash::HashMap;

use crate::core::{Table, Tx};
use capacity::Offer;
use fleet::{AgentId, Fleet, Shortage};
use pass::Grant;
use queue::{Queue, QueueEntry};
use reservations::Reservations;
use route::RouteMemory;
use shortages::NoCapacityReasons;

#[derive(Clone, Default)]
pub(super) struct Placement {
    fleet: Fleet,
    queue: Queue,
    reservations: Reservations,
    groups: Table<GroupSpec>,
    /// Those with `reservedAgents`.
    reserving_groups: BTreeSet<String>,
    routes: HashMap<JobUid, RouteMemory>,
    /// Of the work with `spreadBy` that this pass has placed.
    spreads: HashMap<queue::Work, spread::Spread>,
    /// The offer-based agents whose offers end with this tick.
    open_offers: Vec<AgentId>,
    provider_states: Table<ProviderStateRecord>,
    provider_problems: BTreeMap<&'static str, String>,
    /// Those that have been asked for since the last tick.
    no_capacity_reasons: RefCell<NoCapacityReasons>,
    demand_changes: u64,
}

/// Capacity on an agent that has been taken for one shard.
#[derive(Clone, Copy)]
pub(super) struct Binding {
    pub agent: AgentId,
    pub allocation: Option<u64>,
}

impl Placement {
    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    pub fn fleet_mut(&mut self) -> &mut Fleet {
        &mut self.fleet
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    pub fn queue_mut(&mut self) -> &mut Queue {
        &mut self.queue
    }

    pub fn groups(&self) -> &Table<GroupSpec> {
        &self.groups
    }

    pub fn demand_changes(&self) -> u64 {
        self.demand_changes
    }

    /// Has the reservations planned again, since one's time has come.
    pub fn replan(&mut self) {
        self.queue.dirty = true;
    }

    /// Gives an entry another place, with its waiting time and its reservation.
    pub fn move_entry(&mut self, old: QueueEntry, new: QueueEntry) {
        if self.queue.has_entry(old) {
            self.queue.replace(old, new, self.queue.waiting_since(old));
            self.reservations.pass_on(old, new);
        }
    }

    /// Gives an entry the place, the waiting time and the reservation of one that it has replaced.
    pub fn inherit_place(&mut self, own: QueueEntry, replaced: QueueEntry, since_ms: u64) {
        self.queue.replace(own, own.in_place_of(replaced), since_ms);
        self.reservations.pass_on(replaced, own.in_place_of(replaced));
    }

    /// Whether the daemon would get one more slot at once, or when transient attempts have ended.
    pub fn could_add_slot(&self, job: JobUid, class: &queue::RequestClass, now_ms: u64) -> bool {
        let entry = QueueEntry::daemon(job);
        let allowed = || self.fleet.eligible(class).filter(|agent| self.allowance(entry, class, *agent) > 0);
        match self.fit(entry, class, allowed(), now_ms) {
            Ok(_) | Err(Shortage::NoOffer) => true,
            Err(Shortage::NoCapacity | Shortage::Reserved(_)) => self.fleet.could_ever_fit(class, allowed()),
            Err(_) => false,
        }
    }

    pub fn forget_job(&mut self, job: JobUid) {
        self.routes.remove(&job);
    }

    /// On an offer-based agent, it also tells the provider to take it.
    pub fn allocate(
        &mut self,
        tx: &mut Tx,
        agent: AgentId,
        grant: &Grant,
        job_name: &str,
        item: u32,
    ) -> Binding {
        let demand = &grant.class.demand;
        if self.reservations.is_reserved(agent) || !demand.uses.is_empty() {
            let ends_ms = self.expected_end_of(grant.queue_entry, tx.monotonic_ms());
            self.reservations.note_placed(agent, grant.queue_entry, ends_ms, demand);
        }
        self.fleet.take(agent, demand);
        let (Some(link), Some(_)) = (self.fleet[agent].link(), &self.fleet[agent].offer_state) else {
            return Binding { agent, allocation: None };
        };
        let id = tx.next_id();
        let allocation = Allocation {
            id,
            demand: Some(demand.clone()),
            job_name: job_name.to_owned(),
            item,
            attempt_id: None,
        };
        tx.send(link, Kind::Allocate(allocation));
        Binding { agent, allocation: Some(id) }
    }

    pub fn release(&mut self, tx: &mut Tx, binding: Binding, demand: &Demand) {
        self.fleet.give_back(binding.agent, demand);
        self.fleet.note_busy(binding.agent, tx.monotonic_ms());
        if let Some((link, allocation)) = self.fleet[binding.agent].link().zip(binding.allocation) {
            tx.send(link, Kind::Release(allocation));
        }
    }

    pub fn open_offer(&mut self, tx: &mut Tx, agent: AgentId, offer: Offer) {
        self.fleet.open_offer(tx, agent, offer);
        self.open_offers.push(agent);
    }

    /// Closes the offers, and forgets the reasons that were worked out before this tick.
    pub fn finish_tick(&mut self) {
        for agent in std::mem::take(&mut self.open_offers) {
            self.fleet.close_offer(agent);
        }
        self.no_capacity_reasons.take();
    }

    pub fn set_provider_problem(&mut self, provider: &'static str, problem: Option<String>) {
        match problem {
            Some(problem) => self.provider_problems.insert(provider, problem),
            None => self.provider_problems.remove(provider),
        };
    }

    pub fn provider_state(&self, name: &str) -> Option<&ProviderStateRecord> {
        self.provider_states.get(name)
    }

    pub fn set_provider_state(&mut self, tx: &mut Tx, name: &str, value: Option<String>) {
        let name = name.to_owned();
        match value {
            Some(value) => self.provider_states.insert(tx, name.clone(), ProviderStateRecord { name, value }),
            None => self.provider_states.remove(tx, name),
        };
    }
}
