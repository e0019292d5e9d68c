//! Keeping an agent's freed capacity for work that has waited long, so that small work cannot starve it.
//!
//! Each pass of placement makes them anew in its own order, so they hold back only the work behind them.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::Placement;
use super::fleet::AgentId;
use super::queue::{ClassQueueId, Lane, QueueEntry};

const RESERVE_AFTER_MS: u64 = 10_000;
/// More would idle much of a busy cluster, and each would have to be looked at in every pass.
const HOLDERS_IN_A_LANE: usize = 4;
/// Of each pool, for the same reasons.
const LANES_THAT_RESERVE: usize = 16;
/// Of the largest agents, beyond those that are needed.
const AGENTS_COMPARED: usize = 64;

/// What one pass knows.
#[derive(Default)]
pub(in crate::core) struct Reserving {
    earlier: HashMap<QueueEntry, Vec<AgentId>>,
    holders: HashMap<Lane, usize>,
}

impl Placement {
    pub(in crate::core) fn begin_reserving(&mut self, now_ms: u64) -> Reserving {
        let mut reserving = Reserving::default();
        for (agent, holder) in self.queue.reservations.drain() {
            reserving.earlier.entry(holder).or_default().push(agent);
        }
        if let Some(since) = now_ms.checked_sub(RESERVE_AFTER_MS) {
            for pool in self.queue.stalled.pools_with_more_lanes_than(LANES_THAT_RESERVE) {
                self.reorder_lanes(pool);
            }
            self.queue.wake_foremost(LANES_THAT_RESERVE, HOLDERS_IN_A_LANE, since);
        }
        reserving
    }

    /// Keeps enough agents for the queue entry, or none.
    pub(in crate::core) fn reserve_if_due(
        &mut self,
        queue_entry: QueueEntry,
        class_queue: ClassQueueId,
        reserving: &mut Reserving,
        now_ms: u64,
    ) {
        if now_ms - self.queue.waiting_since(queue_entry) < RESERVE_AFTER_MS {
            return;
        }
        let (class_queue, fleet) = (self.queue.class_queue(class_queue), &self.fleet);
        let (class, lane) = (&class_queue.class, class_queue.lane());
        let (pool, holders) = (lane.0, reserving.holders.entry(lane).or_default());
        *holders += 1;
        if *holders > HOLDERS_IN_A_LANE {
            return;
        }
        let shards_on = |agent: AgentId| match self.queue.reservations.contains_key(&agent) {
            true => 0,
            false => fleet[agent].capacity_when_empty(&class.demand).shards().min(self.allowance(
                queue_entry,
                class,
                agent,
            )),
        };
        // Changing agents would give away the capacity that has been saved up so far.
        let mut kept = reserving.earlier.remove(&queue_entry).unwrap_or_default();
        kept.retain(|agent| fleet.is_eligible(*agent, class));
        kept.sort_unstable();
        let others = std::iter::once_with(|| {
            let usable = fleet
                .largest_first(pool, class)
                .filter(|agent| kept.binary_search(agent).is_err() && shards_on(*agent) > 0);
            let mut others: Vec<_> = usable.take(class.together as usize + AGENTS_COMPARED).collect();
            others.sort_by_cached_key(|agent| (Reverse(fleet[*agent].free()), *agent));
            others
        });
        let (mut chosen, mut missing) = (Vec::new(), u64::from(class.together));
        for agent in kept.iter().copied().chain(others.flatten()).filter(|agent| shards_on(*agent) > 0) {
            chosen.push((agent, queue_entry));
            missing = missing.saturating_sub(shards_on(agent));
            if missing == 0 {
                break;
            }
        }
        if missing == 0 {
            self.queue.reservations.extend(chosen);
        }
    }
}
