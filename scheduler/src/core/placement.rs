//! Matching waiting work with room: by priority, then by each group's share, then by age.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use belfry_common::proto::{Reason, ReasonCode};

use super::Core;
use super::fleet::{AgentId, Shortage};
use super::queue::{Size, Waiter, Wants};

/// Work that has waited this long keeps an agent's freed room from younger work.
const RESERVE_AFTER_MS: u64 = 10_000;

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
        let has_changed = self.queue.stirred || self.fleet.gained_room;
        if !has_changed && self.open_offers.is_empty() {
            return;
        }
        self.appetite_version += u64::from(has_changed);
        let earlier = std::mem::take(&mut self.queue.reservations);
        let mut level = None;
        while let Some((priority, groups)) = self.queue.level_below(level) {
            level = Some(priority);
            self.serve_level(priority, groups, &earlier);
        }
        self.queue.stirred = false;
        self.fleet.gained_room = false;
    }

    /// An agent with room for the waiter's next shard. Placement and explanations both ask this.
    pub(super) fn fit(&self, waiter: Waiter, size: &Size) -> Result<AgentId, Shortage> {
        if self.quota_room(&size.demand) < u64::from(size.together) {
            return Err(Shortage::Quota);
        }
        let is_reserved = |agent| self.queue.is_reserved_against(agent, waiter);
        self.fleet.fit(size, is_reserved, |agent| self.allowance(waiter, size, agent))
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

    /// One shard or gang at a time goes to the group that has least, until none of them has a head that fits.
    fn serve_level(&mut self, priority: i32, groups: Vec<String>, earlier: &BTreeMap<AgentId, Waiter>) {
        let bid = |core: &Self, group: String, passed: Option<Waiter>| {
            let head = core.queue.head_after(priority, &group, passed)?;
            Some(Reverse((core.standing_of(&group), head, group, passed)))
        };
        let mut bids: BinaryHeap<_> = groups.into_iter().filter_map(|group| bid(self, group, None)).collect();
        while let Some(Reverse((_, _, group, mut passed))) = bids.pop() {
            let Some(waiter) = self.queue.head_after(priority, &group, passed) else { continue };
            let size = self.queue.size_of(waiter).expect("it is a head").clone();
            match self.fit(waiter, &size) {
                Ok(emptiest) => self.serve(waiter, &size, emptiest),
                Err(shortage) => {
                    passed = Some(waiter);
                    let has_waited =
                        self.now.monotonic_ms - self.queue.waiting_since(waiter) >= RESERVE_AFTER_MS;
                    if has_waited && shortage != Shortage::Quota {
                        self.reserve(waiter, &size, earlier);
                    }
                }
            }
            bids.extend(bid(self, group, passed));
        }
    }

    /// Gives the waiter room for the shards that must start together.
    fn serve(&mut self, waiter: Waiter, size: &Size, mut emptiest: AgentId) {
        let one = Size { together: 1, owner: size.per_agent.and(Some(waiter.wants)), ..size.clone() };
        for left in (0..size.together).rev() {
            if !self.place_next_shard(waiter, &one, emptiest) {
                return self.queue.remove(waiter);
            }
            match (left > 0).then(|| self.fit(waiter, &one)) {
                Some(Ok(next)) => emptiest = next,
                Some(Err(_)) | None => break,
            }
        }
        self.queue.insert(waiter, one, self.now.monotonic_ms);
        self.queue.note_progress(waiter, self.now.monotonic_ms);
    }

    /// Returns whether the waiter wants more room.
    fn place_next_shard(&mut self, waiter: Waiter, size: &Size, emptiest: AgentId) -> bool {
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
                let agent = self.route(job, definition.spec(), item, waiter, size).unwrap_or(emptiest);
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
                let agent = self.route(job, definition.spec(), item, waiter, size).unwrap_or(emptiest);
                let place = self.take_room(agent, &size.demand, &definition.spec().name, item);
                self.fill_next_slot(job, place)
            }
        }
    }

    /// Keeps enough agents for the waiter. Work that could not fit even on empty agents keeps none.
    fn reserve(&mut self, waiter: Waiter, size: &Size, earlier: &BTreeMap<AgentId, Waiter>) {
        let version = self.fleet.shape_version;
        if *self.queue.hopeless_at(size) == Some(version) {
            return;
        }
        // Changing agents would give away the room that has been saved up so far.
        let kept = earlier
            .iter()
            .filter(|(agent, holder)| **holder == waiter && self.fleet.is_eligible(**agent, size));
        let mut chosen = BTreeMap::new();
        let mut missing = u64::from(size.together);
        for agent in kept.map(|(agent, _)| *agent).chain(self.fleet.eligible(size)) {
            let shards = self.fleet[agent]
                .room_when_empty(&size.demand)
                .shards()
                .min(self.allowance(waiter, size, agent));
            if shards > 0
                && !self.queue.reservations.contains_key(&agent)
                && chosen.insert(agent, waiter).is_none()
            {
                missing = missing.saturating_sub(shards);
                if missing == 0 {
                    return self.queue.reservations.append(&mut chosen);
                }
            }
        }
        if !self.fleet.could_ever_fit(size) {
            *self.queue.hopeless_at(size) = Some(version);
        }
    }
}
