//! Matching waiting work with capacity: by priority, then by each group's share, then in the queue's order.
//!
//! Work that is behind a reservation is put off until the rest of its group has been seen, and then goes shortest first.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use foldhash::HashMap;

use super::Placement;
use super::fleet::{AgentId, PoolId, PoolKey, Shortage};
use super::freed::FreedCapacity;
use super::preemption::Preemption;
use super::queue::{
    ClassQueueId, Head, Position, Precedence, QueueEntry, RequestClass, Shortest, Stall, Work,
};
use super::reservations::Reserving;
use crate::core::state::workload::Budget;
use crate::core::{Deadline, Tx};

/// In one pass, since each reads many attempts: for work that has had none, and as many for work that has had one in vain.
const SEARCHES_FOR_VICTIMS: usize = 64;

/// One walk through the waiting work, in order of precedence.
pub(in crate::core) struct Pass {
    now_ms: u64,
    budget: Budget,
    has_spent_budget: bool,
    /// The priority and the group of the last grant. Their next class is tried once the grant has been used.
    last_granted: Option<(i32, Arc<str>)>,
    /// A gap has been filled, so the plans may have changed.
    has_filled_gap: bool,
    preemptions: Vec<Preemption>,
    /// The pass is cut short when there are none, so that all work has its turn in the next.
    first_searches_left: usize,
    further_searches_left: usize,
    candidates: BinaryHeap<Reverse<(Precedence, Candidate)>>,
    /// By priority and group.
    groups: HashMap<(i32, Arc<str>), GroupProgress>,
    freed_by_pool: BTreeMap<PoolId, FreedCapacity>,
    reserving: Reserving,
}

/// Permission to start a queue entry's next shard. It must be used before the pass goes on.
pub(in crate::core) struct Grant {
    pub queue_entry: QueueEntry,
    pub class: Arc<RequestClass>,
    pub(super) pool: PoolId,
    /// Of the agents that fit the shard.
    pub emptiest: AgentId,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Candidate {
    /// A lane of this pool whose class queues are asleep.
    Lane(PoolId),
    /// The next class queue of a group that is awake.
    ClassQueue,
}

#[derive(Default)]
struct GroupProgress {
    /// The last head that did not fit.
    passed: Option<Head>,
    /// Its one candidate that counts. Any others were put in before an older class queue woke.
    queued: Option<Precedence>,
    /// The shortest entry of each class queue that has been put off.
    deferred: BinaryHeap<Reverse<(Shortest, ClassQueueId)>>,
}

impl Placement {
    pub fn needs_pass(&self) -> bool {
        self.queue.dirty || self.fleet.has_changes()
    }

    /// The first of these agents with capacity for the queue entry's next shard. Placement and explanations both ask this.
    pub(in crate::core) fn fit(
        &self,
        queue_entry: QueueEntry,
        class: &RequestClass,
        agents: impl Iterator<Item = AgentId>,
        now_ms: u64,
    ) -> Result<AgentId, Shortage> {
        if self.quota_capacity(&class.demand) < u64::from(class.together) {
            return Err(Shortage::Quota);
        }
        if self.fleet.counts().shards(&class.demand.uses) < u64::from(class.together) {
            return Err(Shortage::Count);
        }
        // Most work meets no reservation.
        let ends_ms = LazyCell::new(|| self.expected_end_of(queue_entry, now_ms));
        if self.reservations.on_quota(&class.demand.group).is_some()
            && self.is_quota_reserved(queue_entry, class, *ends_ms)
        {
            return Err(Shortage::QuotaReserved);
        }
        if !class.demand.uses.is_empty() && self.reserved_count(queue_entry, class, *ends_ms).is_some() {
            return Err(Shortage::CountReserved);
        }
        let unreserved = |agent| match self.reservations.is_reserved(agent) {
            true => self.unreserved_on(agent, queue_entry, &class.demand, *ends_ms),
            false => u64::MAX,
        };
        self.fleet.fit(class, agents, unreserved, |agent| self.allowance(queue_entry, class, agent))
    }

    /// How many more of the queue entry's shards `maxShardsPerAgent` lets the agent have.
    pub(in crate::core) fn allowance(
        &self,
        queue_entry: QueueEntry,
        class: &RequestClass,
        agent: AgentId,
    ) -> u64 {
        let Some(limit) = class.per_agent else { return u64::MAX };
        let agent = &self.fleet[agent];
        let there = match queue_entry.work {
            Work::Slots(job) => agent.slots.range((job, 0)..=(job, u32::MAX)).count(),
            Work::Attempts(run) | Work::Shard(run, _) => {
                agent.attempts.values().filter(|own| own.run == run).count()
            }
        };
        u64::from(limit).saturating_sub(there as u64)
    }

    pub fn begin_pass(&mut self, tx: &Tx, max_wait_ms: u64, budget: Budget) -> Pass {
        self.spreads.clear();
        let now_ms = tx.monotonic_ms();
        self.queue.promote_overdue(
            (tx.now().wall_micros.max(0) as u64).saturating_sub(max_wait_ms.saturating_mul(1000)),
        );
        self.demand_changes += u64::from(self.queue.dirty || self.fleet.freed_capacity);
        let (topology_changed, mut freed_agents) = self.fleet.take_changes();
        if topology_changed {
            self.queue.wake_all();
        }
        self.queue.wake_relieved(&self.fleet.shares);
        for name in self.fleet.counts_mut().take_returned() {
            self.queue.wake_users_of(&name);
        }
        // Each pass makes its reservations anew. An agent that is not reserved again is free for other work.
        let (reserving, reserved_agents) = self.begin_reserving(now_ms);
        freed_agents.extend(reserved_agents);
        let freed_by_pool = self.freed_in_pools(freed_agents.into_iter());
        let first_lane = |pool: &PoolId| {
            Some(Reverse((self.queue.stalled.lane_after(*pool, None)?, Candidate::Lane(*pool))))
        };
        let candidates = freed_by_pool.keys().filter_map(first_lane).collect();
        let mut pass = Pass {
            now_ms,
            budget,
            has_spent_budget: false,
            last_granted: None,
            has_filled_gap: false,
            preemptions: Vec::new(),
            first_searches_left: SEARCHES_FOR_VICTIMS,
            further_searches_left: SEARCHES_FOR_VICTIMS,
            candidates,
            groups: HashMap::default(),
            freed_by_pool,
            reserving,
        };
        for (priority, group) in self.queue.awake_groups() {
            self.push_next_class(&mut pass, priority, group);
        }
        pass
    }

    /// For the first queue entry in order whose shard or gang fits. `None` once nothing fits or the budget is spent.
    pub fn next_grant(&mut self, tx: &mut Tx, pass: &mut Pass) -> Option<Grant> {
        if let Some((priority, group)) = pass.last_granted.take() {
            self.push_next_class(pass, priority, group);
        }
        while let Some(Reverse((precedence, candidate))) = pass.candidates.pop() {
            if tx.workload().has_spent(pass.budget) || pass.first_searches_left == 0 {
                pass.has_spent_budget = true;
                return None;
            }
            match candidate {
                Candidate::Lane(pool) => self.offer_freed(pass, pool, &precedence),
                Candidate::ClassQueue => {
                    if let Some(grant) = self.try_next_class(tx, pass, precedence) {
                        return Some(grant);
                    }
                }
            }
        }
        None
    }

    /// Extends the grant to the next shard of a gang. Returns whether that fits.
    pub fn renew(&self, grant: &mut Grant, now_ms: u64) -> bool {
        let agents = self.fleet.emptiest_first(grant.pool, &grant.class);
        let Ok(emptiest) = self.fit(grant.queue_entry, &grant.class, agents, now_ms) else { return false };
        grant.emptiest = emptiest;
        true
    }

    /// Gives the attempts that are to be stopped.
    pub fn end_pass(&mut self, tx: &mut Tx, pass: Pass) -> Vec<Preemption> {
        self.end_reserving(tx, pass.reserving, pass.has_spent_budget);
        if pass.has_spent_budget {
            for agent in pass.freed_by_pool.values().flat_map(|freed| &freed.agents) {
                self.fleet.note_freed(*agent);
            }
        }
        // Placing one entry can add another at a position that the pass has already visited.
        self.queue.dirty = pass.has_spent_budget || self.queue.has_awake();
        if pass.has_filled_gap {
            // In the next tick, which on a busy cluster has a pass anyway.
            tx.set_deadline(Deadline::Reservation, pass.now_ms);
        }
        self.fleet.sweep_pools(|| self.queue.pools_in_use());
        pass.preemptions
    }

    /// Wakes the lane's class queues that the pool's free capacity may fit, and goes on to the next lane while any is left.
    fn offer_freed(&mut self, pass: &mut Pass, pool: PoolId, lane: &Precedence) {
        let capacities = self.capacities_left(
            pool,
            pass.freed_by_pool.get_mut(&pool).expect("the pool has gained"),
            pass.now_ms,
        );
        if capacities.is_empty() {
            return;
        }
        let passed = pass.groups.get(&(lane.priority.0, lane.group.clone())).and_then(|group| group.passed);
        let mut has_woken = false;
        for capacity in capacities {
            has_woken |= self.queue.wake_fitting(pool, lane, *capacity, passed);
        }
        if has_woken {
            self.push_next_class(pass, lane.priority.0, lane.group.clone());
        }
        let next = self.queue.stalled.lane_after(pool, Some(lane));
        pass.candidates.extend(next.map(|next| Reverse((next, Candidate::Lane(pool)))));
    }

    fn push_next_class(&self, pass: &mut Pass, priority: i32, group: Arc<str>) {
        let progress = pass.groups.entry((priority, group.clone())).or_default();
        let head = self.queue.head_after(priority, &group, progress.passed).map(|(position, _)| position);
        let deferred = || progress.deferred.peek().map(|Reverse(((_, entry), _))| Position::last(*entry));
        let Some(first) = head.or_else(deferred) else { return };
        let precedence =
            Precedence { priority: Reverse(priority), share_rank: self.share_rank_of(&group), first, group };
        progress.queued = Some(precedence.clone());
        pass.candidates.push(Reverse((precedence, Candidate::ClassQueue)));
    }

    fn try_next_class(&mut self, tx: &Tx, pass: &mut Pass, precedence: Precedence) -> Option<Grant> {
        let (priority, group) = (precedence.priority.0, precedence.group.clone());
        let progress = pass.groups.get_mut(&(priority, group.clone())).expect("it was queued");
        if progress.queued.as_ref() != Some(&precedence) {
            return None;
        }
        progress.queued = None;
        let grant = match self.queue.head_after(priority, &group, progress.passed) {
            Some(head) => self.try_head(tx, pass, (priority, group.clone()), head),
            None => self.try_deferred(progress, pass.now_ms),
        };
        let Some(Grant { queue_entry, .. }) = grant else {
            self.push_next_class(pass, priority, group);
            return None;
        };
        pass.has_filled_gap = pass.has_filled_gap
            || self.expected_end_of(queue_entry, pass.now_ms).is_some()
            || self.reservations.is_holder(queue_entry);
        pass.last_granted = Some((priority, group));
        grant
    }

    fn try_head(&mut self, tx: &Tx, pass: &mut Pass, key: (i32, Arc<str>), head: Head) -> Option<Grant> {
        let (queue_entry, id) = (head.0.entry, head.1);
        let (class, pool) = (self.queue.class_queue(id).class.clone(), self.pool_of(id));
        let fit = self.fit(queue_entry, &class, self.fleet.emptiest_first(pool, &class), pass.now_ms);
        let is_behind = !self.reservations.is_empty()
            && pass.reserving.is_behind_a_holder(queue_entry, &self.queue.class_queue(id).lane());
        match fit {
            Ok(emptiest) if !is_behind => return Some(Grant { queue_entry, class, pool, emptiest }),
            Ok(_) => {}
            Err(shortage) => self.make_way(tx, pass, queue_entry, id, shortage),
        }
        let progress = pass.groups.get_mut(&key).expect("it was queued");
        progress.passed = Some(head);
        let shortest = self.queue.class_queue(id).shortest();
        let could_fill = shortest.1 != queue_entry
            && matches!(fit, Err(Shortage::Reserved(_) | Shortage::CountReserved | Shortage::QuotaReserved));
        if fit.is_ok() || could_fill {
            progress.deferred.push(Reverse((shortest, id)));
        }
        None
    }

    /// For a head that does not fit. It preempts if it can, and otherwise reserves once it has waited long enough.
    fn make_way(
        &mut self,
        tx: &Tx,
        pass: &mut Pass,
        entry: QueueEntry,
        id: ClassQueueId,
        shortage: Shortage,
    ) {
        let (class, pool) = (self.queue.class_queue(id).class.clone(), self.pool_of(id));
        let searches_left = match self.queue.class_queue(id).stall {
            None => &mut pass.first_searches_left,
            Some(_) => &mut pass.further_searches_left,
        };
        let stall = self.stall(id, pool, shortage);
        // With the other shortages there is capacity, but it is not this work's to take.
        if matches!(
            shortage,
            Shortage::NoCapacity | Shortage::Reserved(_) | Shortage::Quota | Shortage::Count
        ) && let Some(preemptions) = self.preempt_for(tx, entry, &class, pool, searches_left)
        {
            return pass.preemptions.extend(preemptions);
        }
        // What it lacks may be with work that fills its gap. That must not cost it its agents.
        let keeps_agents = pass.reserving.start_on_agents(entry).is_some_and(|starts_ms| match shortage {
            Shortage::Count => true,
            Shortage::Quota => starts_ms > pass.now_ms,
            _ => false,
        });
        match stall {
            _ if keeps_agents => self.reserve_agents_if_due(tx, entry, id, &mut pass.reserving),
            Stall::Capacity => self.reserve_agents_if_due(tx, entry, id, &mut pass.reserving),
            Stall::Count if self.fleet.could_ever_fit(&class, self.fleet.largest_first(pool, &class)) => {
                self.reserve_counts_if_due(tx, entry, &class, &mut pass.reserving);
            }
            Stall::Count | Stall::Quota(_) | Stall::Infeasible => {}
        }
    }

    fn try_deferred(&mut self, progress: &mut GroupProgress, now_ms: u64) -> Option<Grant> {
        let Reverse(((estimate, queue_entry), id)) = progress.deferred.pop()?;
        // The class queue may have gone since. One that has its id now has no pool yet, or has been seen in its turn.
        let class_queue = self.queue.find_class_queue(id)?;
        let (class, pool, shortest) = (class_queue.class.clone(), class_queue.pool?, class_queue.shortest());
        if shortest != (estimate, queue_entry) {
            progress.deferred.push(Reverse((shortest, id)));
            return None;
        }
        match self.fit(queue_entry, &class, self.fleet.emptiest_first(pool, &class), now_ms) {
            Ok(emptiest) => {
                progress.deferred.push(Reverse((shortest, id)));
                Some(Grant { queue_entry, class, pool, emptiest })
            }
            Err(shortage) => {
                self.stall(id, pool, shortage);
                None
            }
        }
    }

    fn pool_of(&mut self, class_queue: ClassQueueId) -> PoolId {
        self.queue.class_queue(class_queue).pool.unwrap_or_else(|| {
            let RequestClass { demand, constraints, needs, only_on, .. } =
                &*self.queue.class_queue(class_queue).class;
            let reserves =
                self.groups.get(&demand.group).is_some_and(|group| !group.reserved_agents.is_empty());
            let group = if reserves { demand.group.clone() } else { String::new() };
            let pool = self.fleet.pool(PoolKey {
                constraints: constraints.clone(),
                group,
                needs: needs.clone(),
                only_on: *only_on,
                devices: self.fleet.devices_among(&demand.uses).cloned().collect(),
            });
            self.queue.set_pool(class_queue, pool);
            pool
        })
    }

    fn stall(&mut self, id: ClassQueueId, pool: PoolId, shortage: Shortage) -> Stall {
        let class_queue = self.queue.class_queue(id);
        let stall = match (shortage, class_queue.stall) {
            (Shortage::Quota | Shortage::QuotaReserved, _) => {
                Stall::Quota(self.fleet.shares.of(&class_queue.class.demand.group).last_returned)
            }
            (Shortage::Count | Shortage::CountReserved, _) => Stall::Count,
            (Shortage::NoCapacity, None | Some(Stall::Quota(_) | Stall::Count | Stall::Infeasible))
                if !self.fleet.could_ever_fit(
                    &class_queue.class,
                    self.fleet.largest_first(pool, &class_queue.class),
                ) =>
            {
                Stall::Infeasible
            }
            _ => Stall::Capacity,
        };
        self.queue.stall(id, stall, self.share_rank_of(&class_queue.class.demand.group));
        stall
    }
}
