//! Matching waiting work with capacity: by priority, then by each group's share, then by age.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use foldhash::HashMap;

use super::Placement;
use super::fleet::{AgentId, PoolId, PoolKey, Shortage};
use super::freed::FreedCapacity;
use super::queue::{ClassQueueId, Head, Precedence, QueueEntry, RequestClass, Stall, Work};
use super::reservations::Reserving;
use crate::core::Tx;
use crate::core::state::workload::Budget;

/// One walk through the waiting work, in order of precedence.
pub(in crate::core) struct Pass {
    now_ms: u64,
    budget: Budget,
    has_spent_budget: bool,
    /// The priority and the group of the last grant. Their next class is tried once the grant has been used.
    last_granted: Option<(i32, Arc<str>)>,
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
    ) -> Result<AgentId, Shortage> {
        if self.quota_capacity(&class.demand) < u64::from(class.together) {
            return Err(Shortage::Quota);
        }
        let is_reserved = |agent| self.queue.is_reserved_against(agent, queue_entry);
        self.fleet.fit(class, agents, is_reserved, |agent| self.allowance(queue_entry, class, agent))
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
                agent.attempts.values().filter(|own| **own == run).count()
            }
        };
        u64::from(limit).saturating_sub(there as u64)
    }

    pub fn begin_pass(&mut self, now_ms: u64, budget: Budget) -> Pass {
        self.demand_changes += u64::from(self.queue.dirty || self.fleet.freed_capacity);
        let (topology_changed, mut freed_agents) = self.fleet.take_changes();
        if topology_changed {
            self.queue.wake_all();
        }
        self.queue.wake_relieved(&self.fleet.shares);
        // Each pass makes its reservations anew. An agent that is not reserved again is free for other work.
        freed_agents.extend(self.queue.reservations.keys());
        let reserving = self.begin_reserving(now_ms);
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
            if tx.workload().has_spent(pass.budget) {
                pass.has_spent_budget = true;
                return None;
            }
            match candidate {
                Candidate::Lane(pool) => self.offer_freed(pass, pool, &precedence),
                Candidate::ClassQueue => {
                    if let Some(grant) = self.try_next_class(pass, precedence) {
                        return Some(grant);
                    }
                }
            }
        }
        None
    }

    /// Extends the grant to the next shard of a gang. Returns whether that fits.
    pub fn renew(&self, grant: &mut Grant) -> bool {
        let agents = self.fleet.emptiest_first(grant.pool, &grant.class);
        let Ok(emptiest) = self.fit(grant.queue_entry, &grant.class, agents) else { return false };
        grant.emptiest = emptiest;
        true
    }

    pub fn end_pass(&mut self, pass: Pass) {
        if pass.has_spent_budget {
            for agent in pass.freed_by_pool.values().flat_map(|freed| &freed.agents) {
                self.fleet.note_freed(*agent);
            }
        }
        // Placing one entry can add another at a position that the pass has already visited.
        self.queue.dirty = pass.has_spent_budget || self.queue.has_unseen_head();
        self.fleet.sweep_pools(|| self.queue.pools_in_use());
    }

    /// Wakes the lane's class queues that the pool's free capacity may fit, and goes on to the next lane while any is left.
    fn offer_freed(&mut self, pass: &mut Pass, pool: PoolId, lane: &Precedence) {
        let capacities =
            self.capacities_left(pool, pass.freed_by_pool.get_mut(&pool).expect("the pool has gained"));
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
        let Some((oldest, _)) = self.queue.head_after(priority, &group, progress.passed) else { return };
        let precedence =
            Precedence { priority: Reverse(priority), share_rank: self.share_rank_of(&group), oldest, group };
        progress.queued = Some(precedence.clone());
        pass.candidates.push(Reverse((precedence, Candidate::ClassQueue)));
    }

    fn try_next_class(&mut self, pass: &mut Pass, precedence: Precedence) -> Option<Grant> {
        let (priority, group) = (precedence.priority.0, precedence.group.clone());
        let progress = pass.groups.get_mut(&(priority, group.clone())).expect("it was queued");
        if progress.queued.as_ref() != Some(&precedence) {
            return None;
        }
        progress.queued = None;
        let (queue_entry, class_queue) = self.queue.head_after(priority, &group, progress.passed)?;
        let (class, pool) = (self.queue.class_queue(class_queue).class.clone(), self.pool_of(class_queue));
        match self.fit(queue_entry, &class, self.fleet.emptiest_first(pool, &class)) {
            Ok(emptiest) => {
                pass.last_granted = Some((priority, group));
                Some(Grant { queue_entry, class, pool, emptiest })
            }
            Err(shortage) => {
                progress.passed = Some((queue_entry, class_queue));
                if self.stall(class_queue, pool, shortage) == Stall::Capacity {
                    self.reserve_if_due(queue_entry, class_queue, &mut pass.reserving, pass.now_ms);
                }
                self.push_next_class(pass, priority, group);
                None
            }
        }
    }

    fn pool_of(&mut self, class_queue: ClassQueueId) -> PoolId {
        self.queue.class_queue(class_queue).pool.unwrap_or_else(|| {
            let RequestClass { demand, constraints, task_kind, only_on, .. } =
                &*self.queue.class_queue(class_queue).class;
            let reserves =
                self.groups.get(&demand.group).is_some_and(|group| !group.reserved_agents.is_empty());
            let group = if reserves { demand.group.clone() } else { String::new() };
            let pool = self.fleet.pool(PoolKey {
                constraints: constraints.clone(),
                group,
                task_kind: *task_kind,
                only_on: *only_on,
            });
            self.queue.set_pool(class_queue, pool);
            pool
        })
    }

    fn stall(&mut self, id: ClassQueueId, pool: PoolId, shortage: Shortage) -> Stall {
        let class_queue = self.queue.class_queue(id);
        let stall = match (shortage, class_queue.stall) {
            (Shortage::Quota, _) => {
                Stall::Quota(self.fleet.shares.of(&class_queue.class.demand.group).last_returned)
            }
            (Shortage::NoCapacity, None | Some(Stall::Quota(_)))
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
