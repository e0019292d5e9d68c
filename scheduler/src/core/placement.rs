//! Matching waiting work with room, oldest first.

use std::collections::BTreeMap;

use belfry_common::id::RunId;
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
        let why = "too many finished runs await the history database; see the scheduler's log";
        self.ledger.is_backlogged().then(|| ReasonCode::HistoryBacklog.because(why))
    }

    pub(super) fn place_waiting_work(&mut self) {
        if !self.queue.stirred && !self.fleet.gained_room {
            return;
        }
        let earlier = std::mem::take(&mut self.queue.reservations);
        let mut last = None;
        while let Some(waiter) = self.queue.head_after(last) {
            last = Some(waiter);
            self.serve(waiter);
            if let Some(size) = self.queue.size_of(waiter).cloned()
                && self.now.monotonic_ms - self.queue.waiting_since(waiter) >= RESERVE_AFTER_MS
            {
                self.reserve(waiter, &size, &earlier);
            }
        }
        self.queue.stirred = false;
        self.fleet.gained_room = false;
    }

    /// Where the waiter's next shard would go. Placement and explanations both ask this.
    pub(super) fn fit(&self, waiter: Waiter, size: &Size) -> Result<AgentId, Shortage> {
        self.fleet.fit(size, |agent| self.queue.is_reserved_against(agent, waiter))
    }

    /// Gives the waiter room for as many shards as fit.
    fn serve(&mut self, waiter: Waiter) {
        let size = self.queue.size_of(waiter).expect("it is a head").clone();
        let Ok(mut agent) = self.fit(waiter, &size) else { return };
        // Leaving and coming back restarts the waiting time, since it has made progress.
        self.queue.remove(waiter);
        let one = Size { demand: size.demand.clone(), together: 1 };
        loop {
            self.fleet.take(agent, &one.demand);
            let wants_more = match waiter.wants {
                Wants::Attempts(run) => self.launch_next_shard(run, agent, &one),
                Wants::Slots(job) => self.fill_next_slot(job, agent),
            };
            match self.fit(waiter, &one) {
                _ if !wants_more => return,
                Ok(next) => agent = next,
                Err(_) => return self.queue.insert(waiter, one, self.now.monotonic_ms),
            }
        }
    }

    fn launch_next_shard(&mut self, run: RunId, agent: AgentId, size: &Size) -> bool {
        self.start_run(run);
        let item = *self.runs[&run].ready.first().expect("a waiting run has a ready shard");
        self.launch_attempt(run, item, agent, size.demand.clone());
        self.runs[&run].wants_room()
    }

    /// Keeps enough agents for the waiter. Work that could not fit even on empty agents keeps none.
    fn reserve(&mut self, waiter: Waiter, size: &Size, earlier: &BTreeMap<AgentId, Waiter>) {
        let version = self.fleet.shape_version;
        if *self.queue.hopeless_at(size) == Some(version) {
            return;
        }
        // Changing agents would give away the room that has been saved up so far.
        let kept =
            earlier.iter().filter(|(agent, holder)| **holder == waiter && self.fleet.is_ready(**agent));
        let mut chosen = BTreeMap::new();
        let mut missing = u64::from(size.together);
        for agent in kept.map(|(agent, _)| *agent).chain(self.fleet.ready()) {
            let shards = self.fleet[agent].room_when_empty(&size.demand).shards();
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
