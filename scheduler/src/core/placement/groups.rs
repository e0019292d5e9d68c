//! Groups: their quotas, their fair shares and the agents that are reserved for them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use belfry_common::labels::Labels;
use belfry_common::proto::{Demand, GroupSpec, Reason, ReasonCode};
use belfry_common::resources::{Resources, milli_to_cpu};

use super::Placement;
use super::fleet::AgentId;
use super::queue::{RequestClass, ShareRank};
use crate::core::{Refusal, Tx};

pub(in crate::core) const MAX_GROUPS: usize = 10_000;
/// The whole of the agents' CPU or memory, as a share.
const WHOLE: u128 = 1 << 40;

/// What a group's attempts and daemons hold on agents, without their apps' CPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct GroupUsage {
    pub resources: Resources,
    pub shards: u64,
    /// Rises each time that any group takes capacity.
    last_served: u64,
    /// The same for giving capacity back.
    pub(in crate::core) last_returned: u64,
}

#[derive(Clone, Default)]
pub(in crate::core) struct Shares {
    by_group: foldhash::HashMap<String, GroupUsage>,
    /// Counts each time that capacity is taken or given back.
    changes: u64,
    /// The groups by the count at their last change.
    by_change: BTreeMap<u64, String>,
    pub total: Resources,
}

pub struct GroupView {
    pub spec: GroupSpec,
    pub usage: GroupUsage,
}

impl Shares {
    pub fn of(&self, group: &str) -> GroupUsage {
        self.by_group.get(group).copied().unwrap_or_default()
    }

    #[cfg(test)]
    pub fn in_use(&self) -> BTreeMap<&str, (Resources, u64)> {
        let busy = self.by_group.iter().filter(|(_, usage)| usage.shards > 0);
        busy.map(|(group, usage)| (group.as_str(), (usage.resources, usage.shards))).collect()
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// The groups that have taken or given back capacity since there had been this many changes.
    pub fn changed_since(&self, changes: u64) -> impl Iterator<Item = &str> {
        self.by_change.range(changes + 1..).map(|(_, group)| group.as_str())
    }

    pub fn add(&mut self, demand: &Demand) {
        self.forget_an_idle_group();
        self.total += demand.size();
        let (usage, changes) = self.edit(&demand.group);
        usage.resources += demand.size();
        usage.shards += 1;
        usage.last_served = changes;
    }

    pub fn remove(&mut self, demand: &Demand) {
        self.total -= demand.size();
        let (usage, changes) = self.edit(&demand.group);
        usage.resources -= demand.size();
        usage.shards -= 1;
        usage.last_returned = changes;
    }

    fn edit(&mut self, group: &str) -> (&mut GroupUsage, u64) {
        if !self.by_group.contains_key(group) {
            self.by_group.insert(group.to_owned(), GroupUsage::default());
        }
        let usage = self.by_group.get_mut(group).expect("it was just added");
        let name = self.by_change.remove(&usage.last_served.max(usage.last_returned));
        self.changes += 1;
        self.by_change.insert(self.changes, name.unwrap_or_else(|| group.to_owned()));
        (usage, self.changes)
    }

    /// A job may name any group, so their number has no other bound.
    fn forget_an_idle_group(&mut self) {
        if self.by_group.len() > 2 * MAX_GROUPS
            && let Some((&change, _)) = self.by_change.iter().find(|(_, group)| self.of(group).shards == 0)
            && let Some(group) = self.by_change.remove(&change)
        {
            self.by_group.remove(&group);
        }
    }
}

impl Placement {
    /// Returns whether its `reservedAgents` have changed. Then each agent needs `update_reserved_for`.
    pub fn store_group(&mut self, tx: &mut Tx, spec: GroupSpec) -> bool {
        let before = self.groups.get(&spec.name).map(|stored| &stored.reserved_agents);
        let has_changed =
            before.map_or(!spec.reserved_agents.is_empty(), |before| *before != spec.reserved_agents);
        if spec.reserved_agents.is_empty() {
            self.reserving_groups.remove(&spec.name);
        } else {
            self.reserving_groups.insert(spec.name.clone());
        }
        self.groups.insert(tx, spec.name.clone(), spec);
        self.fleet.note_topology_change();
        has_changed
    }

    /// Returns whether it had `reservedAgents`. Then each agent needs `update_reserved_for`.
    pub fn remove_group(&mut self, tx: &mut Tx, name: &str) -> bool {
        self.groups.remove(tx, name.to_owned());
        self.fleet.note_topology_change();
        self.reserving_groups.remove(name)
    }

    pub fn group(&self, name: &str) -> Result<GroupView, Refusal> {
        let spec = self
            .groups
            .get(name)
            .ok_or_else(|| Refusal::NotFound(format!("group '{name}' has no settings")))?;
        Ok(GroupView { spec: spec.clone(), usage: self.fleet.shares.of(name) })
    }

    pub fn groups_after(&self, name: &str) -> impl Iterator<Item = GroupView> {
        let later = self.groups.range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
        later.filter_map(|(name, _)| self.group(name).ok())
    }

    /// The groups that an agent with these labels is kept for. Empty if it takes anyone's work.
    pub(in crate::core) fn groups_reserving(&self, labels: &Labels) -> BTreeSet<String> {
        self.reserving_groups.iter().filter(|name| self.groups[*name].reserves(labels)).cloned().collect()
    }

    /// The lowest goes first: the dominant share for its weight, and then who was served longest ago.
    pub(in crate::core) fn share_rank_of(&self, group: &str) -> ShareRank {
        let usage = self.fleet.shares.of(group);
        (self.weighted_share(group, usage.resources), usage.last_served)
    }

    /// The dominant share that the group would have with these resources, divided by its weight.
    pub(super) fn weighted_share(&self, group: &str, used: Resources) -> u128 {
        let all = self.fleet.capacity();
        let share = |used: u64, total: u64| u128::from(used) * WHOLE / u128::from(total.max(1));
        let dominant = share(used.cpu_milli, all.cpu_milli).max(share(used.memory_mb, all.memory_mb));
        dominant / self.groups.get(group).map_or(1, |group| u128::from(group.weight))
    }

    /// How many more such shards the group's quotas allow.
    pub(in crate::core) fn quota_capacity(&self, demand: &Demand) -> u64 {
        self.quotas(&demand.group).map(|quota| quota.capacity(demand)).min().unwrap_or(u64::MAX)
    }

    pub(in crate::core) fn quota_reason(&self, class: &RequestClass) -> Option<Reason> {
        let tightest = self.quotas(&class.demand.group).min_by_key(|quota| quota.capacity(&class.demand))?;
        let (Quota { field, limit, used, .. }, each) = (tightest, (tightest.amount_of)(&class.demand));
        let amount = |value: u64| if field == "cpuCount" { milli_to_cpu(value) } else { value as f64 };
        let [limit, used, needed] = [limit, used, each * u64::from(class.together)].map(amount);
        let group = &class.demand.group;
        Some(ReasonCode::Quota.because(format!(
            "group '{group}' uses {used} of its {field} quota of {limit}, and this needs {needed}"
        )))
    }

    /// Returns whether the groups that the agent is kept for have changed.
    pub fn update_reserved_for(&mut self, agent: AgentId) -> bool {
        let groups = self.groups_reserving(&self.fleet[agent].labels);
        let has_changed = self.fleet[agent].reserved_for != groups;
        if has_changed {
            self.fleet.set_reserved_for(agent, groups);
        }
        has_changed
    }

    pub(super) fn quotas(&self, group: &str) -> impl Iterator<Item = Quota> {
        self.groups.get(group).into_iter().flat_map(|group| {
            let GroupUsage { resources, shards, .. } = self.fleet.shares.of(&group.name);
            let quota = |field, limit: Option<u64>, used, amount_of: fn(&Demand) -> u64| {
                Some(Quota { field, limit: limit?, used, amount_of })
            };
            [
                quota("cpuCount", group.cpu_milli, resources.cpu_milli, |demand| demand.cpu_milli),
                quota("memoryMB", group.memory_mb, resources.memory_mb, |demand| demand.memory_mb),
                quota("maxConcurrentShards", group.max_shards.map(u64::from), shards, |_| 1),
            ]
            .into_iter()
            .flatten()
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Quota {
    pub field: &'static str,
    pub limit: u64,
    pub used: u64,
    /// What one shard takes of it.
    pub amount_of: fn(&Demand) -> u64,
}

impl Quota {
    fn capacity(&self, demand: &Demand) -> u64 {
        self.limit.saturating_sub(self.used) / (self.amount_of)(demand)
    }
}
