//! `spreadBy`: keeping a job's shards even over the values of a label. It is a preference: work never waits for it.

use std::collections::BTreeMap;

use belfry_common::id::JobUid;
use belfry_common::proto::JobSpec;

use super::Placement;
use super::fleet::{Agent, AgentId};
use super::pass::Grant;
use super::queue::{QueueEntry, RequestClass, Work};

/// For each value that may still have an agent with capacity, how many of the shards are there.
pub(super) type Spread = BTreeMap<String, usize>;

impl Placement {
    /// The route chooses among the agents of the values with the fewest shards. `None` if no agent with the label has capacity.
    pub(super) fn spread_out(
        &mut self,
        grant: &Grant,
        (job, spec): (JobUid, &JobSpec),
        mut choose: impl FnMut(&mut Self, &dyn Fn(&Agent) -> bool) -> Option<AgentId>,
    ) -> Option<AgentId> {
        let (label, work) = (spec.spread_by.as_ref()?, grant.queue_entry.work);
        // Runs of one shard are spread against each other.
        let is_counted = |run| spec.shard_count == 1 || work == Work::Attempts(run);
        let shards_on = |agent: &Agent| match work {
            Work::Slots(_) => slots_of(job, agent).count(),
            _ => agent.attempts.values().filter(|own| own.job == job && is_counted(own.run)).count(),
        };
        let mut spread = self.spreads.remove(&work).unwrap_or_else(|| self.count_by(label, shards_on));
        let mut chosen = None;
        while chosen.is_none()
            && let Some(&fewest) = spread.values().min()
        {
            chosen = choose(self, &|agent| {
                agent.label(label).and_then(|value| spread.get(value)) == Some(&fewest)
            });
            match chosen.and_then(|agent| spread.get_mut(self.fleet[agent].label(label)?)) {
                Some(count) => *count += 1,
                None => spread.retain(|_, count| *count != fewest),
            }
        }
        self.spreads.insert(work, spread);
        chosen
    }

    /// The shard whose slot, if it were placed again, would go to a value that has at least two fewer.
    pub(in crate::core) fn slot_to_respread(
        &self,
        job: JobUid,
        label: &str,
        class: &RequestClass,
    ) -> Option<u32> {
        let spread = self.count_by(label, |agent| slots_of(job, agent).count());
        let count_at = |agent: AgentId| spread.get(self.fleet[agent].label(label)?).copied();
        // It must be sure of the capacity, or the shard could come back to where it was, again and again.
        let is_free = |agent: &AgentId| {
            self.fleet[*agent].offer_state.is_none()
                && !self.reservations.is_reserved(*agent)
                && self.fleet[*agent].capacity_now(&class.demand).shards() > 0
                && self.allowance(QueueEntry::daemon(job), class, *agent) > 0
        };
        let fewest = self.fleet.eligible(class).filter(is_free).filter_map(count_at).min()?;
        // An agent without the label is used last, so its shards move first.
        let crowd_at =
            |agent: AgentId| count_at(agent).or(self.fleet[agent].is_in_service().then_some(usize::MAX));
        let last_slot = |agent: AgentId| Some((crowd_at(agent)?, slots_of(job, &self.fleet[agent]).last()?));
        let (most, item) = self.fleet.all().filter_map(last_slot).max()?;
        (most > fewest + 1 && self.quota_capacity(&class.demand) > 0).then_some(item)
    }

    fn count_by(&self, label: &str, shards_on: impl Fn(&Agent) -> usize) -> Spread {
        let mut spread = Spread::new();
        // The shards of an agent that is draining or lost are about to go.
        for agent in self.fleet.all().map(|id| &self.fleet[id]).filter(|agent| agent.is_in_service()) {
            if let Some(value) = agent.label(label) {
                *spread.entry(value.clone()).or_default() += shards_on(agent);
            }
        }
        spread
    }
}

fn slots_of(job: JobUid, agent: &Agent) -> impl Iterator<Item = u32> {
    agent.slots.range((job, 0)..=(job, u32::MAX)).map(|(_, item)| *item)
}
