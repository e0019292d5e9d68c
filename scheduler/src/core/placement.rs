//! Matching waiting work with room: by priority, then by each group's share, then by age.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use belfry_common::proto::{Reason, ReasonCode};

use foldhash::HashMap;

use super::Core;
use super::fleet::{AgentId, PoolId, PoolKey, Shortage};
use super::gains::Gain;
use super::queue::{Head, LineId, Precedence, Size, Stall, Waiter, Wants};
use super::reservations::Reserving;
use super::route::Choice;
use super::workload::Budget;

/// One walk through the waiting work, in order of precedence.
struct Pass {
    candidates: BinaryHeap<Reverse<(Precedence, Candidate)>>,
    /// By priority and group.
    groups: HashMap<(i32, Arc<str>), GroupProgress>,
    gains: BTreeMap<PoolId, Gain>,
    reserving: Reserving,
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
        self.archiving
            .is_backlogged(self.config.max_backlog_log_bytes)
            .then(|| ReasonCode::HistoryBacklog.because(why))
    }

    pub(super) fn place_waiting_work(&mut self) {
        let budget = self.workload.budget();
        // Placing a daemon changes the shape of its agent, which calls for another pass.
        while (self.queue.stirred || self.fleet.has_news()) && !self.workload.has_spent(budget) {
            self.appetite_version += u64::from(self.queue.stirred || self.fleet.gained_room);
            let pass = self.begin_pass();
            let is_complete = self.make_pass(pass, budget);
            // Serving one waiter can queue another at a place that the pass has left behind.
            self.queue.stirred = !is_complete || self.queue.has_unseen_head();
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

    fn begin_pass(&mut self) -> Pass {
        let (is_reshaped, mut gainers) = self.fleet.take_news();
        if is_reshaped {
            self.queue.wake_all();
        }
        self.queue.wake_relieved(&self.fleet.shares);
        // Reservations are made anew in each pass, and the room of one that is not comes free.
        gainers.extend(self.queue.reservations.keys());
        let reserving = self.begin_reserving();
        let gains = self.gains_of(gainers.into_iter());
        let first_lane = |pool: &PoolId| {
            Some(Reverse((self.queue.stalled.lane_after(*pool, None)?, Candidate::Lane(*pool))))
        };
        let candidates = gains.keys().filter_map(first_lane).collect();
        let mut pass = Pass { candidates, groups: HashMap::default(), gains, reserving };
        for (priority, group) in self.queue.awake_groups() {
            self.queue_next_line(&mut pass, priority, group);
        }
        pass
    }

    /// One shard or gang at a time goes to the first in order, until nothing fits. Returns false if the budget ran out first.
    fn make_pass(&mut self, mut pass: Pass, budget: Budget) -> bool {
        while let Some(Reverse((precedence, candidate))) = pass.candidates.pop() {
            if self.workload.has_spent(budget) {
                pass.gains
                    .values()
                    .flat_map(|gain| &gain.agents)
                    .for_each(|agent| self.fleet.note_gain(*agent));
                return false;
            }
            match candidate {
                Candidate::Lane(pool) => self.offer_gain(&mut pass, pool, &precedence),
                Candidate::Line => self.try_next_line(&mut pass, precedence),
            }
        }
        true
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

    fn try_next_line(&mut self, pass: &mut Pass, precedence: Precedence) {
        let (priority, group) = (precedence.priority.0, precedence.group.clone());
        let progress = pass.groups.get_mut(&(priority, group.clone())).expect("it was queued");
        if progress.queued.take_if(|queued| *queued == precedence).is_none() {
            return;
        }
        let Some((waiter, line)) = self.queue.head_after(priority, &group, progress.passed) else { return };
        let (size, pool) = (self.queue.line(line).size.clone(), self.pool_of(line));
        match self.fit(waiter, &size, self.fleet.emptiest_first(pool, &size)) {
            Ok(emptiest) => {
                self.serve(waiter, size, pool, emptiest);
                self.workload.add_small_thing();
            }
            Err(shortage) => {
                progress.passed = Some((waiter, line));
                if self.stall(line, pool, shortage) == Stall::Room {
                    self.reserve_if_due(waiter, line, &mut pass.reserving);
                }
            }
        }
        self.queue_next_line(pass, priority, group);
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
        self.queue.stall(id, stall, self.standing_of(&line.size.demand.group));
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
