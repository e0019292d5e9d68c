//! Matching waiting work with room: by priority, then by each group's share, then by age.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use belfry_common::proto::{Reason, ReasonCode};

use super::Core;
use super::fleet::{AgentId, PoolId, PoolKey, Shortage};
use super::queue::{Head, LineId, Size, Stall, Waiter, Wants};
use super::reservations::Reserving;
use super::route::Choice;

impl Core {
    /// Why nothing at all is launched now.
    pub(super) fn launch_hold(&self) -> Option<Reason> {
        if self.shutting_down {
            return Some(ReasonCode::ShuttingDown.because("the scheduler is shutting down"));
        }
        if self.paused {
            let why = "the cluster was restored from a backup; POST /api/v1/cluster/resume starts it";
            return Some(ReasonCode::Paused.because(why));
        }
        let why = "too many finished runs await the history database; see the scheduler's log";
        self.ledger
            .is_backlogged(self.config.max_backlog_log_bytes)
            .then(|| ReasonCode::HistoryBacklog.because(why))
    }

    pub(super) fn place_waiting_work(&mut self) {
        // Placing a daemon changes the shape of its agent, which calls for another pass.
        while self.queue.stirred || self.fleet.has_news() {
            self.appetite_version += u64::from(self.queue.stirred || self.fleet.gained_room);
            self.wake_lines();
            let mut reserving = self.begin_reserving();
            let mut level = None;
            while let Some((priority, groups)) = self.queue.level_below(level) {
                level = Some(priority);
                self.serve_level(priority, groups, &mut reserving);
            }
            // Serving one waiter can queue another at a place that the pass has left behind.
            self.queue.stirred = self.queue.has_unseen_head();
            self.fleet.sweep_pools(|| self.queue.pools_in_use());
        }
    }

    /// The first of these agents with room for the waiter's next shard. Placement and explanations both ask this.
    pub(super) fn fit(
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
    pub(super) fn allowance(&self, waiter: Waiter, size: &Size, agent: AgentId) -> u64 {
        let Some(limit) = size.per_agent else { return u64::MAX };
        let agent = &self.fleet[agent];
        let there = match waiter.wants {
            Wants::Slots(job) => agent.slots.range((job, 0)..=(job, u32::MAX)).count(),
            Wants::Attempts(run) | Wants::Shard(run, _) => {
                agent.attempts.iter().filter(|attempt| self.live_attempts[attempt].0 == run).count()
            }
        };
        u64::from(limit).saturating_sub(there as u64)
    }

    /// Those that what has changed may let fit.
    fn wake_lines(&mut self) {
        let (is_reshaped, gainers) = self.fleet.take_news();
        if is_reshaped {
            return self.queue.wake_all();
        }
        let mut rooms = Vec::new();
        for agent in gainers.into_iter().filter(|id| self.fleet.is_ready(*id)).map(|id| &self.fleet[id]) {
            let pools = agent.pools().iter().filter(|pool| self.queue.waits_in(**pool));
            rooms.extend(pools.map(|pool| (*pool, Reverse(agent.free()))));
        }
        // Room that is within another's can wake nothing more.
        rooms.sort_unstable();
        rooms.dedup_by(|(pool, Reverse(free)), (kept, Reverse(larger))| pool == kept && larger.covers(*free));
        rooms.into_iter().for_each(|(pool, Reverse(free))| self.queue.wake_fitting(pool, free));
        self.queue.wake_relieved(|group| self.fleet.shares.of(group).last_returned);
    }

    /// One shard or gang at a time goes to the group that has least, until none of them has a head that fits.
    fn serve_level(&mut self, priority: i32, groups: Vec<Arc<str>>, reserving: &mut Reserving) {
        let bid = |core: &Self, standing, group: Arc<str>, passed: Option<Head>| {
            Some(Reverse((standing, core.queue.head_after(priority, &group, passed)?, group, passed)))
        };
        let mut bids: BinaryHeap<_> =
            groups.into_iter().filter_map(|group| bid(self, self.standing_of(&group), group, None)).collect();
        while let Some(Reverse((mut standing, _, group, mut passed))) = bids.pop() {
            let Some((waiter, line)) = self.queue.head_after(priority, &group, passed) else { continue };
            let (size, pool) = (self.queue.line(line).size.clone(), self.pool_of(line));
            match self.fit(waiter, &size, self.fleet.emptiest_first(pool, &size)) {
                Ok(emptiest) => {
                    self.serve(waiter, size, pool, emptiest);
                    standing = self.standing_of(&group);
                }
                Err(shortage) => {
                    passed = Some((waiter, line));
                    if self.stall(line, pool, shortage) == Stall::Room {
                        self.reserve_if_due(waiter, line, reserving);
                    }
                }
            }
            bids.extend(bid(self, standing, group, passed));
        }
    }

    fn pool_of(&mut self, line: LineId) -> PoolId {
        self.queue.line(line).pool.unwrap_or_else(|| {
            let Size { demand, constraints, only_on, .. } = &*self.queue.line(line).size;
            let reserves =
                self.groups.get(&demand.group).is_some_and(|group| !group.reserved_agents.is_empty());
            let group = if reserves { demand.group.clone() } else { String::new() };
            let pool =
                self.fleet.pool(PoolKey { constraints: constraints.clone(), group, only_on: *only_on });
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
        self.queue.stall(id, stall);
        // Reservations are made anew in each pass.
        if !matches!(shortage, Shortage::Reserved(_)) {
            self.queue.put_to_sleep(id);
        }
        stall
    }

    /// Gives the waiter room for the shards that must start together.
    fn serve(&mut self, waiter: Waiter, size: Arc<Size>, pool: PoolId, mut emptiest: AgentId) {
        let owner = size.per_agent.and(Some(waiter.wants));
        let one = match (size.together, size.owner == owner) {
            (1, true) => size.clone(),
            _ => Arc::new(Size { together: 1, owner, ..Size::clone(&size) }),
        };
        for left in (0..size.together).rev() {
            if !self.place_next_shard(waiter, &one, pool, emptiest) {
                return self.queue.remove(waiter);
            }
            match (left > 0).then(|| self.fit(waiter, &one, self.fleet.emptiest_first(pool, &one))) {
                Some(Ok(next)) => emptiest = next,
                Some(Err(_)) | None => break,
            }
        }
        if self.queue.size_of(waiter).is_none_or(|known| !Arc::ptr_eq(known, &one)) {
            self.queue.insert(waiter, Arc::unwrap_or_clone(one), self.now.monotonic_ms);
        }
        self.queue.note_progress(waiter, self.now.monotonic_ms);
    }

    /// Returns whether the waiter wants more room.
    fn place_next_shard(&mut self, waiter: Waiter, size: &Size, pool: PoolId, emptiest: AgentId) -> bool {
        match waiter.wants {
            Wants::Attempts(id) => {
                self.start_run(id);
                let run = &self.runs[&id];
                let Some(&item) = run.ready.first().filter(|_| !run.is_broadcast()) else {
                    self.seek_room(id);
                    self.finish_run_if_done(id);
                    return false;
                };
                let (job, definition) = (run.entry.job(), run.definition.clone().expect("it has started"));
                let agent = self.route(job, definition.spec(), item, Choice { waiter, size, pool, emptiest });
                let place = self.take_room(agent, &size.demand, &definition.spec().name, item);
                self.launch_attempt(id, item, place, size.demand.clone());
                self.runs[&id].wants_room()
            }
            Wants::Shard(id, item) => {
                self.start_run(id);
                self.run_mut(id).queued_shards.remove(&item);
                let job_name = self.runs[&id].entry.run.job_name.clone();
                let place = self.take_room(emptiest, &size.demand, &job_name, item);
                self.launch_attempt(id, item, place, size.demand.clone());
                false
            }
            Wants::Slots(job) => {
                let (definition, item) = (self.jobs[&job].definition.clone(), self.next_missing_slot(job));
                let agent = self.route(job, definition.spec(), item, Choice { waiter, size, pool, emptiest });
                let place = self.take_room(agent, &size.demand, &definition.spec().name, item);
                self.fill_next_slot(job, place)
            }
        }
    }
}
