//! Which waiting work gets which agent's room. It knows agents, groups and the sizes of what waits, and nothing
//! of jobs or runs but their ids. It hands out one grant at a time, and `runs/starting.rs` launches it.

pub(super) mod fleet;
mod gains;
pub(super) mod groups;
pub(super) mod pass;
pub(super) mod queue;
mod reservations;
mod roster;
mod route;
pub(super) mod shortages;
pub(super) mod usage;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::JobUid;
use belfry_common::proto::{Demand, GroupSpec, Loan, MemoRecord, leader_message::Kind};
use foldhash::HashMap;

use crate::core::{Table, Tx};
use fleet::{AgentId, Fleet};
use queue::Queue;
use route::RouteMemory;
use shortages::NoRoomReasons;
use usage::Offer;

#[derive(Default)]
pub(super) struct Placement {
    fleet: Fleet,
    queue: Queue,
    groups: Table<GroupSpec>,
    /// Those with `reservedAgents`.
    reserving_groups: BTreeSet<String>,
    routes: HashMap<JobUid, RouteMemory>,
    /// The lenders whose offers end with this step.
    open_offers: Vec<AgentId>,
    memos: Table<MemoRecord>,
    source_problems: BTreeMap<&'static str, String>,
    /// Those that have been asked for since the last step.
    no_room_reasons: RefCell<NoRoomReasons>,
    appetite_version: u64,
}

/// Room on an agent that has been taken for one shard.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub agent: AgentId,
    pub loan: Option<u64>,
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

    pub fn appetite_version(&self) -> u64 {
        self.appetite_version
    }

    pub fn forget_job(&mut self, job: JobUid) {
        self.routes.remove(&job);
    }

    /// On a lender, it also tells the source to take it.
    pub fn take_room(
        &mut self,
        tx: &mut Tx,
        agent: AgentId,
        demand: &Demand,
        job_name: &str,
        item: u32,
    ) -> Place {
        self.fleet.take(agent, demand);
        let (Some(link), Some(_)) = (self.fleet[agent].link(), &self.fleet[agent].lender) else {
            return Place { agent, loan: None };
        };
        let id = tx.next_id();
        let loan =
            Loan { id, demand: Some(demand.clone()), job_name: job_name.to_owned(), item, attempt_id: None };
        tx.send(link, Kind::Borrow(loan));
        Place { agent, loan: Some(id) }
    }

    pub fn give_room_back(&mut self, tx: &mut Tx, place: Place, demand: &Demand) {
        self.fleet.give_back(place.agent, demand);
        self.fleet.note_busy(place.agent, tx.monotonic_ms());
        if let Some((link, loan)) = self.fleet[place.agent].link().zip(place.loan) {
            tx.send(link, Kind::Repay(loan));
        }
    }

    pub fn open_offer(&mut self, tx: &mut Tx, agent: AgentId, offer: Offer) {
        self.fleet.open_offer(tx, agent, offer);
        self.open_offers.push(agent);
    }

    /// Closes the offers, and forgets the reasons that were worked out before this step.
    pub fn finish_step(&mut self) {
        for agent in std::mem::take(&mut self.open_offers) {
            self.fleet.close_offer(agent);
        }
        self.no_room_reasons.take();
    }

    pub fn set_source_problem(&mut self, source: &'static str, problem: Option<String>) {
        match problem {
            Some(problem) => self.source_problems.insert(source, problem),
            None => self.source_problems.remove(source),
        };
    }

    pub fn memo(&self, name: &str) -> Option<&MemoRecord> {
        self.memos.get(name)
    }

    pub fn set_memo(&mut self, tx: &mut Tx, name: &str, value: Option<String>) {
        let name = name.to_owned();
        match value {
            Some(value) => self.memos.insert(tx, name.clone(), MemoRecord { name, value }),
            None => self.memos.remove(tx, name),
        };
    }
}
