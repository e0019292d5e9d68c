//! Matching waiting work with room: by priority, then by each group's share, then by age.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use foldhash::HashMap;

use super::Placement;
use super::fleet::{AgentId, PoolId, PoolKey, Shortage};
use super::gains::Gain;
use super::queue::{Head, LineId, Precedence, Size, Stall, Waiter, Wants};
use super::reservations::Reserving;
use crate::core::Tx;
use crate::core::state::workload::Budget;

/// One walk through the waiting work, in order of precedence.
pub(in crate::core) struct Pass {
    now_ms: u64,
    budget: Budget,
    has_spent_budget: bool,
    /// The priority and the group of the last grant. Their next line is queued once the grant has been used.
    last_granted: Option<(i32, Arc<str>)>,
    candidates: BinaryHeap<Reverse<(Precedence, Candidate)>>,
    /// By priority and group.
    groups: HashMap<(i32, Arc<str>), GroupProgress>,
    gains: BTreeMap<PoolId, Gain>,
    reserving: Reserving,
}

/// Permission to start a waiter's next shard. It must be used before the pass goes on.
pub(in crate::core) struct Grant {
    pub waiter: Waiter,
    pub size: Arc<Size>,
    pub(super) pool: PoolId,
    /// Of the agents that fit the shard.
    pub emptiest: AgentId,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Candidate {
    /// A lane of this pool whose lines are asleep.
    Lane(PoolId),
    /// The next line of a group that is awake.
    Line,
}

#[derive(Default)]
struct GroupProgress {
    /// The last head that did not fit.
    passed: Option<Head>,
    /// Its one candidate that counts. Any others were put in before an older line woke.
    queued: Option<Precedence>,
}

impl Placement {
    pub fn needs_pass(&self) -> bool {
        self.queue.stirred || self.fleet.has_news()
    }

    /// The first of these agents with room for the waiter's next shard. Placement and explanations both ask this.
    pub(in crate::core) fn fit(
        &self,
        waiter: Waiter,
        size: &Size,
        agents: impl Iterator<Item = AgentId>,
    ) -> Result<AgentId, Shortage> {
        if self.quota_room(&size.demand) < u64::from(size.together) {
            return Err(Shortage::Quota);
        }
        let is_reserved = |agent| self.queue.is_reserved_against(agent, waiter);
        self.fleet.fit(size, agents, is_reserved, |agent| self.allowance(waiter, size, agent))
    }

    /// How many more of the waiter's shards `maxShardsPerAgent` lets the agent have.
    pub(in crate::core) fn allowance(&self, waiter: Waiter, size: &Size, agent: AgentId) -> u64 {
        let Some(limit) = size.per_agent else { return u64::MAX };
        let agent = &self.fleet[agent];
        let there = match waiter.wants {
            Wants::Slots(job) => agent.slots.range((job, 0)..=(job, u32::MAX)).count(),
            Wants::Attempts(run) | Wants::Shard(run, _) => {
                agent.attempts.values().filter(|own| **own == run).count()
            }
        };
        u64::from(limit).saturating_sub(there as u64)
    }

    pub fn begin_pass(&mut self, now_ms: u64, budget: Budget) -> Pass {
        self.appetite_version += u64::from(self.queue.stirred || self.fleet.gained_room);
        let (is_reshaped, mut gainers) = self.fleet.take_news();
        if is_reshaped {
            self.queue.wake_all();
        }
        self.queue.wake_relieved(&self.fleet.shares);
        // Reservations are made anew in each pass, and the room of one that is not comes free.
        gainers.extend(self.queue.reservations.keys());
        let reserving = self.begin_reserving(now_ms);
        let gains = self.gains_of(gainers.into_iter());
        let first_lane = |pool: &PoolId| {
            Some(Reverse((self.queue.stalled.lane_after(*pool, None)?, Candidate::Lane(*pool))))
        };
        let candidates = gains.keys().filter_map(first_lane).collect();
        let mut pass = Pass {
            now_ms,
            budget,
            has_spent_budget: false,
            last_granted: None,
            candidates,
            groups: HashMap::default(),
            gains,
            reserving,
        };
        for (priority, group) in self.queue.awake_groups() {
            self.queue_next_line(&mut pass, priority, group);
        }
        pass
    }

    /// For the first waiter in order whose shard or gang fits. `None` once nothing fits or the budget is spent.
    pub fn next_grant(&mut self, tx: &mut Tx, pass: &mut Pass) -> Option<Grant> {
        if let Some((priority, group)) = pass.last_granted.take() {
            self.queue_next_line(pass, priority, group);
        }
        while let Some(Reverse((precedence, candidate))) = pass.candidates.pop() {
            if tx.workload().has_spent(pass.budget) {
                pass.has_spent_budget = true;
                return None;
            }
            match candidate {
                Candidate::Lane(pool) => self.offer_gain(pass, pool, &precedence),
                Candidate::Line => {
                    if let Some(grant) = self.try_next_line(pass, precedence) {
                        return Some(grant);
                    }
                }
            }
        }
        None
    }

    /// Extends the grant to the next shard of a gang. Returns whether that fits.
    pub fn renew(&self, grant: &mut Grant) -> bool {
        let agents = self.fleet.emptiest_first(grant.pool, &grant.size);
        let Ok(emptiest) = self.fit(grant.waiter, &grant.size, agents) else { return false };
        grant.emptiest = emptiest;
        true
    }

    pub fn end_pass(&mut self, pass: Pass) {
        if pass.has_spent_budget {
            for agent in pass.gains.values().flat_map(|gain| &gain.agents) {
                self.fleet.note_gain(*agent);
            }
        }
        // Serving one waiter can queue another at a place that the pass has left behind.
        self.queue.stirred = pass.has_spent_budget || self.queue.has_unseen_head();
        self.fleet.sweep_pools(|| self.queue.pools_in_use());
    }

    /// Wakes the lane's lines that the pool's free room may fit, and goes on to the next lane while any is left.
    fn offer_gain(&mut self, pass: &mut Pass, pool: PoolId, lane: &Precedence) {
        let rooms = self.rooms_left(pool, pass.gains.get_mut(&pool).expect("the pool has gained"));
        if rooms.is_empty() {
            return;
        }
        let passed = pass.groups.get(&(lane.priority.0, lane.group.clone())).and_then(|group| group.passed);
        let mut has_woken = false;
        for room in rooms {
            has_woken |= self.queue.wake_fitting(pool, lane, *room, passed);
        }
        if has_woken {
            self.queue_next_line(pass, lane.priority.0, lane.group.clone());
        }
        let next = self.queue.stalled.lane_after(pool, Some(lane));
        pass.candidates.extend(next.map(|next| Reverse((next, Candidate::Lane(pool)))));
    }

    fn queue_next_line(&self, pass: &mut Pass, priority: i32, group: Arc<str>) {
        let progress = pass.groups.entry((priority, group.clone())).or_default();
        let Some((oldest, _)) = self.queue.head_after(priority, &group, progress.passed) else { return };
        let precedence =
            Precedence { priority: Reverse(priority), standing: self.standing_of(&group), oldest, group };
        progress.queued = Some(precedence.clone());
        pass.candidates.push(Reverse((precedence, Candidate::Line)));
    }

    fn try_next_line(&mut self, pass: &mut Pass, precedence: Precedence) -> Option<Grant> {
        let (priority, group) = (precedence.priority.0, precedence.group.clone());
        let progress = pass.groups.get_mut(&(priority, group.clone())).expect("it was queued");
        if progress.queued.as_ref() != Some(&precedence) {
            return None;
        }
        progress.queued = None;
        let (waiter, line) = self.queue.head_after(priority, &group, progress.passed)?;
        let (size, pool) = (self.queue.line(line).size.clone(), self.pool_of(line));
        match self.fit(waiter, &size, self.fleet.emptiest_first(pool, &size)) {
            Ok(emptiest) => {
                pass.last_granted = Some((priority, group));
                Some(Grant { waiter, size, pool, emptiest })
            }
            Err(shortage) => {
                progress.passed = Some((waiter, line));
                if self.stall(line, pool, shortage) == Stall::Room {
                    self.reserve_if_due(waiter, line, &mut pass.reserving, pass.now_ms);
                }
                self.queue_next_line(pass, priority, group);
                None
            }
        }
    }

    fn pool_of(&mut self, line: LineId) -> PoolId {
        self.queue.line(line).pool.unwrap_or_else(|| {
            let Size { demand, constraints, task_kind, only_on, .. } = &*self.queue.line(line).size;
            let reserves =
                self.groups.get(&demand.group).is_some_and(|group| !group.reserved_agents.is_empty());
            let group = if reserves { demand.group.clone() } else { String::new() };
            let pool = self.fleet.pool(PoolKey {
                constraints: constraints.clone(),
                group,
                task_kind: *task_kind,
                only_on: *only_on,
            });
            self.queue.set_pool(line, pool);
            pool
        })
    }

    fn stall(&mut self, id: LineId, pool: PoolId, shortage: Shortage) -> Stall {
        let line = self.queue.line(id);
        let stall = match (shortage, line.stall) {
            (Shortage::Quota, _) => Stall::Quota(self.fleet.shares.of(&line.size.demand.group).last_returned),
            (Shortage::NoRoom, None | Some(Stall::Quota(_)))
                if !self.fleet.could_ever_fit(&line.size, self.fleet.largest_first(pool, &line.size)) =>
            {
                Stall::Hopeless
            }
            _ => Stall::Room,
        };
        self.queue.stall(id, stall, self.standing_of(&line.size.demand.group));
        stall
    }
}
