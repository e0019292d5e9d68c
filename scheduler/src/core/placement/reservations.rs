//! Keeping capacity for work that has waited long, so that small work cannot starve it.
//!
//! A reservation is an amount from a planned time. Other work may *fill the gap* until then if it is expected to end
//! in time, or if it fits beside the amount. Each pass of placement makes the reservations anew in its own order, so
//! they hold back only the work behind them.
//!
//! Estimates can be wrong, and nothing is killed for that. So once the holder waits only for attempts that began after
//! it first reserved, they may delay it for as long again as it has waited. Then the reservation becomes *final*: its
//! agents are fixed, and its time no longer moves back.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::AttemptId;
use belfry_common::proto::Demand;
use belfry_common::resources::Resources;
use foldhash::HashMap;

use super::Placement;
use super::capacity::Allocated;
use super::fleet::{AgentId, PoolId};
use super::groups::Quota;
use super::planning::Plan;
use super::queue::{ClassQueueId, Lane, QueueEntry, RequestClass};
use crate::core::{Deadline, Tx};

const RESERVE_AFTER_MS: u64 = 10_000;
/// More would idle much of a busy cluster, and each would have to be looked at in every pass.
const HOLDERS_IN_A_LANE: usize = 4;
/// Of each pool, for the same reasons.
const LANES_THAT_RESERVE: usize = 16;
/// The attempts that one pass may read in search of earlier plans.
const EFFORT_IN_A_PASS: usize = 2048;

#[derive(Clone, Default)]
pub(in crate::core) struct Reservations {
    /// An agent or a counted resource has at most one.
    on_agents: HashMap<AgentId, Reservation<Allocated>>,
    on_counts: BTreeMap<String, Reservation<u64>>,
    /// By group. A holder also keeps its part of its group's quotas: what each shard asks for, and how many there are.
    on_quotas: BTreeMap<String, Reservation<(Demand, u64)>>,
    /// Agents that have a reservation, and on which attempts are being stopped for other work beside it.
    closed: BTreeSet<AgentId>,
    holders: HashMap<QueueEntry, Holder>,
}

#[derive(Clone)]
pub(super) struct Reservation<Amount> {
    pub holder: QueueEntry,
    /// These two are on the monotonic clock.
    pub starts_ms: u64,
    /// Work that is expected to end by then may use the capacity.
    fill_until_ms: u64,
    /// What is expected to be taken when the holder starts, with its own amount.
    taken_then: Amount,
}

/// What is remembered of a holder from pass to pass.
#[derive(Clone, Default)]
struct Holder {
    /// The last id that had been handed out when it first reserved.
    since: u64,
    agents: Vec<AgentId>,
    starts_ms: u64,
    becomes_final_ms: Option<u64>,
    is_preempting: bool,
    has_preempted: bool,
    /// Once it is final.
    fill_until_ms: Option<u64>,
}

/// What one pass knows.
#[derive(Default)]
pub(in crate::core) struct Reserving {
    earlier: HashMap<QueueEntry, Holder>,
    /// For each lane, how many of its class queues have asked, and whether any got agents.
    lanes: HashMap<Lane, (usize, bool)>,
    spare_effort: usize,
}

impl Reserving {
    /// When the entry was planned to start, if it had agents in the last pass.
    pub fn start_on_agents(&self, entry: QueueEntry) -> Option<u64> {
        self.earlier.get(&entry).filter(|holder| !holder.agents.is_empty()).map(|holder| holder.starts_ms)
    }
    /// Whether the entry is behind a holder of its own lane. Such work goes shortest first.
    pub fn is_behind_a_holder(&self, entry: QueueEntry, lane: &Lane) -> bool {
        self.lanes.get(lane).is_some_and(|(_, has_holder)| *has_holder) && !self.earlier.contains_key(&entry)
    }
}

impl<Amount> Reservation<Amount> {
    /// Whether it limits this work. `ends_ms` is when that is expected to end.
    fn limits(&self, entry: QueueEntry, ends_ms: Option<u64>) -> bool {
        self.holder != entry && ends_ms.is_none_or(|ends_ms| ends_ms > self.fill_until_ms)
    }
}

impl Reservations {
    pub fn is_empty(&self) -> bool {
        self.on_agents.is_empty() && self.on_counts.is_empty()
    }

    pub fn is_reserved(&self, agent: AgentId) -> bool {
        self.on_agents.contains_key(&agent)
    }

    pub fn is_holder(&self, entry: QueueEntry) -> bool {
        self.holders.contains_key(&entry)
    }

    pub(super) fn on_agent(&self, agent: AgentId) -> Option<&Reservation<Allocated>> {
        self.on_agents.get(&agent)
    }

    pub(super) fn on_count(&self, name: &str) -> Option<&Reservation<u64>> {
        self.on_counts.get(name)
    }

    pub(super) fn on_quota(&self, group: &str) -> Option<&Reservation<(Demand, u64)>> {
        self.on_quotas.get(group)
    }

    /// Whether what stopping attempts free on the agent is promised to other work.
    pub(super) fn is_promised(&self, agent: AgentId) -> bool {
        self.closed.contains(&agent) || self.on_agent(agent).is_some_and(|own| self.is_preempting(own.holder))
    }

    /// When the entry is planned to start, if it holds a reservation.
    pub fn planned_start_ms(&self, entry: QueueEntry) -> Option<u64> {
        self.holders.get(&entry).filter(|holder| holder.starts_ms > 0).map(|holder| holder.starts_ms)
    }

    pub fn is_preempting(&self, entry: QueueEntry) -> bool {
        self.holders.get(&entry).is_some_and(|holder| holder.is_preempting)
    }

    pub fn pass_on(&mut self, from: QueueEntry, to: QueueEntry) {
        if let Some(holder) = self.holders.remove(&from) {
            self.holders.insert(to, holder);
        }
    }

    /// Counts a shard that has been placed against what is left beside the reservations.
    pub(super) fn note_placed(
        &mut self,
        agent: AgentId,
        entry: QueueEntry,
        ends_ms: Option<u64>,
        demand: &Demand,
    ) {
        if let Some(reservation) = self.on_agents.get_mut(&agent).filter(|own| own.limits(entry, ends_ms)) {
            reservation.taken_then.add(demand);
        }
        for (name, amount) in &demand.uses {
            if let Some(reservation) = self.on_counts.get_mut(name).filter(|own| own.limits(entry, ends_ms)) {
                reservation.taken_then += u64::from(*amount);
            }
        }
    }
}

impl Placement {
    /// When the entry's next shard would be expected to end. It matters only while something is reserved.
    pub(super) fn expected_end_of(&self, entry: QueueEntry, now_ms: u64) -> Option<u64> {
        if self.reservations.is_empty() {
            return None;
        }
        self.queue.estimate_of(entry).map(|estimate| now_ms + estimate.max(1))
    }

    /// How many of the entry's shards the agent's reservation allows.
    pub(super) fn unreserved_on(
        &self,
        agent: AgentId,
        entry: QueueEntry,
        demand: &Demand,
        ends_ms: Option<u64>,
    ) -> u64 {
        match self.reservations.on_agent(agent).filter(|own| own.limits(entry, ends_ms)) {
            _ if self.reservations.closed.contains(&agent) => 0,
            Some(reservation) => self.fleet[agent].capacity_beside(&reservation.taken_then, demand).shards(),
            None => u64::MAX,
        }
    }

    /// A counted resource whose reservation leaves too little for the entry.
    pub(super) fn reserved_count<'a>(
        &'a self,
        entry: QueueEntry,
        class: &'a RequestClass,
        ends_ms: Option<u64>,
    ) -> Option<&'a str> {
        self.fleet.counts().among(&class.demand.uses).find_map(|(name, each, _)| {
            let reservation = self.reservations.on_count(name).filter(|own| own.limits(entry, ends_ms))?;
            let count = u64::from(self.fleet.counts().specs()[name].count);
            (reservation.taken_then + each * u64::from(class.together) > count).then_some(name)
        })
    }

    /// Whether a reservation leaves too little of the group's quotas for the entry.
    pub(super) fn is_quota_reserved(
        &self,
        entry: QueueEntry,
        class: &RequestClass,
        ends_ms: Option<u64>,
    ) -> bool {
        let group = &class.demand.group;
        self.reservations.on_quota(group).filter(|own| own.limits(entry, ends_ms)).is_some_and(
            |reservation| {
                let (kept, shards) = &reservation.taken_then;
                self.quotas(group).any(|Quota { limit, used, amount_of, .. }| {
                    used + amount_of(kept) * shards + amount_of(&class.demand) * u64::from(class.together)
                        > limit
                })
            },
        )
    }

    /// The most of what is free on the agent that any waiting work could be given.
    pub(super) fn usable_on(&self, id: AgentId, now_ms: u64) -> Resources {
        let agent = &self.fleet[id];
        let soonest_end_ms = self.queue.least_estimate_ms().map_or(u64::MAX, |estimate| now_ms + estimate);
        match self.reservations.on_agent(id).filter(|own| soonest_end_ms > own.fill_until_ms) {
            Some(reservation) => {
                agent.free().each_min(agent.total().saturating_sub(reservation.taken_then.resources))
            }
            None => agent.free(),
        }
    }

    /// Ends the last pass's reservations, and gives the agents that had one.
    pub(super) fn begin_reserving(&mut self, now_ms: u64) -> (Reserving, Vec<AgentId>) {
        let Reservations { on_agents, on_counts, on_quotas, holders, closed: _ } =
            std::mem::take(&mut self.reservations);
        for group in on_quotas.keys() {
            self.queue.wake_stalled_on_quota(group);
        }
        for name in on_counts.keys() {
            self.queue.wake_users_of(name);
        }
        for holder in holders.keys() {
            self.queue.wake_class_of(*holder);
        }
        // Work need not have waited in order to preempt.
        let wait_ms = if self.fleet.preemptible().is_empty() { RESERVE_AFTER_MS } else { 0 };
        if let Some(since) = now_ms.checked_sub(wait_ms) {
            for pool in self.queue.stalled.pools_with_more_lanes_than(LANES_THAT_RESERVE) {
                self.reorder_lanes(pool);
            }
            self.queue.wake_foremost(LANES_THAT_RESERVE, HOLDERS_IN_A_LANE, since);
        }
        let reserving =
            Reserving { earlier: holders, spare_effort: EFFORT_IN_A_PASS, ..Reserving::default() };
        (reserving, on_agents.into_keys().collect())
    }

    /// Has the plans looked at again when the first is due. A pass that was cut short forgets no holder.
    pub(super) fn end_reserving(&mut self, tx: &mut Tx, reserving: Reserving, was_cut: bool) {
        let planned = self.reservations.holders.values().map(|holder| holder.starts_ms);
        match planned.filter(|starts_ms| *starts_ms > tx.monotonic_ms()).min() {
            Some(due_ms) => tx.set_deadline(Deadline::Reservation, due_ms),
            None => tx.cancel_deadline(Deadline::Reservation),
        }
        if was_cut {
            self.reservations.holders.extend(reserving.earlier);
        }
    }

    /// For the head of a class queue that lacks capacity on agents. It keeps enough for the head, or nothing.
    pub(super) fn reserve_agents_if_due(
        &mut self,
        tx: &Tx,
        entry: QueueEntry,
        id: ClassQueueId,
        reserving: &mut Reserving,
    ) {
        if !self.is_due(tx, entry, reserving) {
            return;
        }
        let (class, lane) = (self.queue.class_queue(id).class.clone(), self.queue.class_queue(id).lane());
        let pool = lane.0;
        let (asked, has_holder) = reserving.lanes.entry(lane).or_default();
        *asked += 1;
        // A second gang would take the agents that the first leaves for filling gaps.
        if *asked > HOLDERS_IN_A_LANE || *has_holder && class.together > 1 {
            return;
        }
        let holder = reserving.earlier.remove(&entry).unwrap_or_else(|| Holder::new(tx));
        let plan = self.plan_agents(tx, pool, entry, &class, &holder, &mut reserving.spare_effort);
        let plan = plan.and_then(|plan| Some(plan.after(self.plan_counts(&class, tx.monotonic_ms())?)));
        *has_holder |= plan.is_some();
        self.reserve(tx, entry, &class, holder, plan);
    }

    /// For the head of a class queue that lacks a counted resource. It takes no agent, since it could not use one.
    pub(super) fn reserve_counts_if_due(
        &mut self,
        tx: &Tx,
        entry: QueueEntry,
        class: &RequestClass,
        reserving: &mut Reserving,
    ) {
        if self.is_due(tx, entry, reserving)
            && !class.demand.uses.keys().any(|name| self.reservations.on_counts.contains_key(name))
        {
            let holder = reserving.earlier.remove(&entry).unwrap_or_else(|| Holder::new(tx));
            self.reserve(tx, entry, class, holder, self.plan_counts(class, tx.monotonic_ms()));
        }
    }

    /// Keeps what preempted attempts are about to free, with no gap to fill.
    pub(super) fn reserve_at_once(
        &mut self,
        tx: &Tx,
        entry: QueueEntry,
        class: &RequestClass,
        shards: BTreeMap<AgentId, u64>,
    ) {
        let plan = Plan { starts_ms: tx.monotonic_ms(), oldest_awaited: None, shards };
        self.reserve(tx, entry, class, Holder { fill_until_ms: Some(0), ..Holder::new(tx) }, Some(plan));
        // Should it have to wait after all, it does so as any other holder.
        self.reservations.holders.insert(entry, Holder { is_preempting: true, ..Holder::new(tx) });
    }

    fn is_due(&self, tx: &Tx, entry: QueueEntry, reserving: &Reserving) -> bool {
        tx.monotonic_ms() - self.queue.waiting_since(entry) >= RESERVE_AFTER_MS
            || reserving
                .earlier
                .get(&entry)
                .is_some_and(|holder| holder.is_preempting || holder.has_preempted)
    }

    fn plan_agents(
        &self,
        tx: &Tx,
        pool: PoolId,
        entry: QueueEntry,
        class: &RequestClass,
        holder: &Holder,
        spare_effort: &mut usize,
    ) -> Option<Plan> {
        let now_ms = tx.monotonic_ms();
        let is_open =
            |agent: &AgentId| self.fleet.is_eligible(*agent, class) && !self.reservations.is_reserved(*agent);
        let mut agents = Vec::from_iter(holder.agents.iter().copied().filter(is_open));
        // For a single shard, changing agents would give away the capacity that has been saved up so far.
        let stays = holder.fill_until_ms.is_some() || class.together == 1 && holder.starts_ms > now_ms;
        if stays && let Some(plan) = self.plan_on(agents.iter().copied(), entry, class, now_ms) {
            return Some(plan);
        }
        let mut others = self.agents_to_compare(pool, entry, class, spare_effort);
        others.retain(|agent| agents.binary_search(agent).is_err());
        agents.extend(others);
        self.plan_on(agents.into_iter(), entry, class, now_ms)
    }

    fn reserve(
        &mut self,
        tx: &Tx,
        entry: QueueEntry,
        class: &RequestClass,
        mut holder: Holder,
        plan: Option<Plan>,
    ) {
        holder.has_preempted |= std::mem::take(&mut holder.is_preempting);
        let Some(plan) = plan else {
            self.reservations.holders.insert(entry, Holder { starts_ms: 0, ..holder });
            return;
        };
        let now_ms = tx.monotonic_ms();
        // Where short work goes first, its gaps matter more than a planned time that holds.
        let keeps_time = !self.queue.is_ordered_by_size(entry);
        holder.follow(&plan, now_ms, now_ms - self.queue.waiting_since(entry), keeps_time);
        let starts_ms = holder.starts_ms;
        let fill_until_ms = holder.fill_until_ms.unwrap_or(u64::MAX).min(starts_ms);
        // A final reservation counts on no estimate.
        let has_ended = |ends_ms: u64| holder.fill_until_ms.is_none() && ends_ms <= starts_ms;
        for (&id, &shards) in &plan.shards {
            if self.reservations.is_reserved(id) {
                self.reservations.closed.insert(id);
                continue;
            }
            let mut taken_then = self.fleet[id].allocated();
            for (_, attempt) in self.fleet[id].transient_attempts() {
                if has_ended(attempt.expected_end_ms(now_ms)) {
                    taken_then.remove(&attempt.demand);
                }
            }
            for _ in 0..shards {
                taken_then.add(&class.demand);
            }
            self.reservations
                .on_agents
                .insert(id, Reservation { holder: entry, starts_ms, fill_until_ms, taken_then });
        }
        let shards = plan.shards.values().sum::<u64>().max(class.together.into());
        for (name, each, _) in self.fleet.counts().among(&class.demand.uses) {
            let returned = self.returns_of(name, now_ms).filter(|(at_ms, ..)| has_ended(*at_ms));
            let returned: u64 = returned.map(|(.., amount)| amount).sum();
            let taken_then = self.fleet.counts().holders(name).used - returned + each * shards;
            let reservation = Reservation { holder: entry, starts_ms, fill_until_ms, taken_then };
            self.reservations.on_counts.entry(name.to_owned()).or_insert(reservation);
        }
        if !plan.shards.is_empty() && self.quotas(&class.demand.group).next().is_some() {
            let reservation = Reservation {
                holder: entry,
                starts_ms,
                fill_until_ms,
                taken_then: (class.demand.clone(), shards),
            };
            self.reservations.on_quotas.entry(class.demand.group.clone()).or_insert(reservation);
        }
        self.reservations.holders.insert(entry, holder);
    }
}

impl Holder {
    fn new(tx: &Tx) -> Self {
        Self { since: tx.last_id(), ..Self::default() }
    }

    fn follow(&mut self, plan: &Plan, now_ms: u64, waited_ms: u64, keeps_time: bool) {
        self.agents = plan.shards.keys().copied().collect();
        // It is put off only once it has come. Otherwise each attempt that fills the gap could widen it for the next.
        self.starts_ms = if keeps_time && self.starts_ms > now_ms {
            self.starts_ms.min(plan.starts_ms)
        } else {
            plan.starts_ms
        };
        if plan.oldest_awaited > Some(AttemptId(self.since)) {
            self.becomes_final_ms.get_or_insert(now_ms + waited_ms);
        }
        if self.becomes_final_ms.is_some_and(|due_ms| due_ms <= now_ms) {
            self.fill_until_ms.get_or_insert(self.starts_ms);
        }
    }
}
