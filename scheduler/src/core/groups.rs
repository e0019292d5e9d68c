//! Groups: their quotas, their fair shares and the agents that are reserved for them.

use std::collections::BTreeSet;
use std::ops::Bound;

use belfry_common::invalid::require;
use belfry_common::labels::Labels;
use belfry_common::proto::{Demand, GroupSpec, Reason, ReasonCode};
use belfry_common::resources::{Resources, milli_to_cpu};

use super::queue::Size;
use super::{Core, Key, Refusal};

pub(super) const MAX_GROUPS: usize = 10_000;
/// The whole of the agents' CPU or memory, as a share.
const WHOLE: u128 = 1 << 40;

/// What a group's attempts and daemons hold on agents, without their apps' CPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct GroupUsage {
    pub resources: Resources,
    pub shards: u64,
    /// Rises each time that any group takes room.
    last_served: u64,
    /// The same for giving room back.
    pub(super) last_returned: u64,
}

#[derive(Default)]
pub(super) struct Shares {
    by_group: foldhash::HashMap<String, GroupUsage>,
    served: u64,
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

    pub fn add(&mut self, demand: &Demand) {
        if self.by_group.len() > 2 * MAX_GROUPS {
            self.by_group.retain(|_, usage| usage.shards > 0);
        }
        self.served += 1;
        self.total += demand.size();
        let usage = match self.by_group.get_mut(&demand.group) {
            Some(usage) => usage,
            None => self.by_group.entry(demand.group.clone()).or_default(),
        };
        usage.resources += demand.size();
        (usage.shards, usage.last_served) = (usage.shards + 1, self.served);
    }

    pub fn remove(&mut self, demand: &Demand) {
        let usage = self.by_group.get_mut(&demand.group).expect("it was added");
        usage.resources -= demand.size();
        self.served += 1;
        (usage.shards, usage.last_returned) = (usage.shards - 1, self.served);
        self.total -= demand.size();
    }
}

impl Core {
    pub fn put_group(&mut self, spec: GroupSpec) -> Result<(), Refusal> {
        spec.validate()?;
        if !self.groups.contains_key(&spec.name) {
            self.check_store_room()?;
            require(self.groups.len() < MAX_GROUPS, "name", "there are 10,000 groups, the limit")?;
        }
        self.changed.insert(Key::Group(spec.name.clone()));
        self.groups.insert(spec.name.clone(), spec);
        self.apply_groups();
        Ok(())
    }

    /// Its jobs stay in it, without quotas.
    pub fn delete_group(&mut self, name: &str) -> Result<(), Refusal> {
        self.group(name)?;
        self.groups.remove(name);
        self.changed.insert(Key::Group(name.to_owned()));
        self.apply_groups();
        Ok(())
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
    pub(super) fn groups_reserving(&self, labels: &Labels) -> BTreeSet<String> {
        self.groups.values().filter(|group| group.reserves(labels)).map(|group| group.name.clone()).collect()
    }

    /// The lowest goes first: the dominant share for its weight, and then who was served longest ago.
    pub(super) fn standing_of(&self, group: &str) -> (u128, u64) {
        let (usage, all) = (self.fleet.shares.of(group), self.fleet.capacity());
        let share = |used: u64, total: u64| u128::from(used) * WHOLE / u128::from(total.max(1));
        let dominant = share(usage.resources.cpu_milli, all.cpu_milli)
            .max(share(usage.resources.memory_mb, all.memory_mb));
        (dominant / self.groups.get(group).map_or(1, |group| u128::from(group.weight)), usage.last_served)
    }

    /// How many more such shards the group's quotas allow.
    pub(super) fn quota_room(&self, demand: &Demand) -> u64 {
        self.quotas(demand).map(|quota| quota.room()).min().unwrap_or(u64::MAX)
    }

    pub(super) fn quota_reason(&self, size: &Size) -> Option<Reason> {
        let Quota { field, limit, used, each } = self.quotas(&size.demand).min_by_key(Quota::room)?;
        let amount = |value: u64| if field == "cpuCount" { milli_to_cpu(value) } else { value as f64 };
        let [limit, used, needed] = [limit, used, each * u64::from(size.together)].map(amount);
        let group = &size.demand.group;
        Some(ReasonCode::Quota.because(format!(
            "group '{group}' uses {used} of its {field} quota of {limit}, and this needs {needed}"
        )))
    }

    pub(super) fn apply_groups(&mut self) {
        for agent in self.fleet.all().collect::<Vec<_>>() {
            let groups = self.groups_reserving(&self.fleet[agent].labels);
            if self.fleet[agent].reserved_for != groups {
                self.fleet.set_labels(agent, &self.fleet[agent].labels.clone(), groups);
                self.review_work_on(agent);
            }
        }
        self.fleet.reshaped();
    }

    fn quotas(&self, demand: &Demand) -> impl Iterator<Item = Quota> {
        self.groups.get(&demand.group).into_iter().flat_map(|group| {
            let GroupUsage { resources, shards, .. } = self.fleet.shares.of(&group.name);
            let quota =
                |field, limit: Option<u64>, used, each| Some(Quota { field, limit: limit?, used, each });
            [
                quota("cpuCount", group.cpu_milli, resources.cpu_milli, demand.cpu_milli),
                quota("memoryMB", group.memory_mb, resources.memory_mb, demand.memory_mb),
                quota("maxConcurrentShards", group.max_shards.map(u64::from), shards, 1),
            ]
            .into_iter()
            .flatten()
        })
    }
}

struct Quota {
    field: &'static str,
    limit: u64,
    used: u64,
    each: u64,
}

impl Quota {
    fn room(&self) -> u64 {
        self.limit.saturating_sub(self.used) / self.each
    }
}
