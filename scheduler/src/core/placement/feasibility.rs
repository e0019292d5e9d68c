//! Whether work could start at all on the agents that there are, however long it waited.

use belfry_common::capability::describe_lack;
use belfry_common::labels::format_labels;
use belfry_common::proto::{GroupSpec, Reason, ReasonCode, ResourceSpec};
use belfry_common::resources::{Resources, milli_to_cpu};

use super::Placement;
use super::capacity::Allocated;
use super::fleet::{Agent, AgentId};
use super::queue::RequestClass;

pub(in crate::core) fn beyond_count(resource: &ResourceSpec, needed: u64) -> Option<Reason> {
    let ResourceSpec { name, count } = resource;
    (u64::from(*count) < needed).then(|| {
        ReasonCode::Resource
            .because(format!("it needs {needed} of resource '{name}' at once, whose count is {count}"))
    })
}

pub(in crate::core) fn beyond_quota(group: &GroupSpec, class: &RequestClass) -> Option<Reason> {
    let limits = [
        ("cpuCount", group.cpu_milli, class.demand.cpu_milli),
        ("memoryMB", group.memory_mb, class.demand.memory_mb),
        ("maxConcurrentShards", group.max_shards.map(u64::from), 1),
    ];
    let is_exceeded = |(_, limit, each): &(_, Option<u64>, u64)| {
        limit.is_some_and(|limit| limit < each * u64::from(class.together))
    };
    let (field, ..) = limits.into_iter().find(is_exceeded)?;
    Some(
        ReasonCode::Quota
            .because(format!("it needs more than the whole {field} quota of group '{}'", group.name)),
    )
}

/// If there are agents, and none has all the capabilities that the work needs. It names what the best of them lacks.
pub(super) fn lacking_capability<'a>(
    class: &RequestClass,
    agents: impl Iterator<Item = &'a Agent>,
) -> Option<Reason> {
    let lacks = |agent: &Agent| Vec::from_iter(class.needs.capabilities.iter().filter(|own| !agent.has(own)));
    let fewest = agents.map(lacks).min_by_key(Vec::len)?;
    Some(
        ReasonCode::Capability
            .because(format!("no agent that it could use {}", describe_lack(fewest.first()?))),
    )
}

impl Placement {
    /// Why a count, a quota or a missing name rules the work out.
    pub(in crate::core) fn beyond_limits(&self, class: &RequestClass) -> Option<Reason> {
        let (demand, together) = (&class.demand, u64::from(class.together));
        for (name, each) in &demand.uses {
            let needed = u64::from(*each) * together;
            match self.fleet.counts().specs().get(name) {
                Some(spec) if let Some(reason) = beyond_count(spec, needed) => return Some(reason),
                None if !self.fleet.has_device(name) => {
                    return Some(ReasonCode::Resource.because(format!(
                        "it uses '{name}', which is neither a resource with a count nor a device of any agent"
                    )));
                }
                Some(_) | None => {}
            }
        }
        beyond_quota(self.groups.get(&demand.group)?, class)
    }

    /// Why no agent could take the work even if it were idle. Without any agent there is nothing to judge by.
    pub(in crate::core) fn beyond_agents(&self, class: &RequestClass) -> Option<Reason> {
        let (fleet, demand) = (&self.fleet, &class.demand);
        let when_idle = |id: AgentId| fleet[id].capacity_beside(&Allocated::default(), demand);
        let (per_agent, mut shards) = (class.per_agent.map_or(u64::MAX, u64::from), 0);
        let fits = self.suitable(class).any(|id| {
            shards += when_idle(id).shards().min(per_agent);
            shards >= u64::from(class.together)
        });
        if fits || self.present().next().is_none() {
            return None;
        }
        let is_lost_one = |id: &AgentId| {
            fleet[*id].is_lost() && fleet.suits(*id, class.requirements()) && when_idle(*id).shards() > 0
        };
        if let Some(lost) = fleet.all().find(is_lost_one).filter(|_| shards == 0) {
            let name = &fleet[lost].name;
            return Some(
                ReasonCode::NoAgent
                    .because(format!("every agent that could fit it is lost, such as '{name}'")),
            );
        }
        let most = |amount: &dyn Fn(AgentId) -> u64| self.suitable(class).map(amount).max();
        let Some(memory_mb) = most(&|id| fleet[id].total().memory_mb) else {
            return Some(self.unsuited(class));
        };
        let cpu_milli = demand.cpu_milli + demand.app_cpu_milli;
        let lacks_devices = |(name, each): &(&String, &u32)| {
            most(&|id| fleet[id].devices().get(*name).map_or(u64::MAX, |count| u64::from(*count)))
                < Some(u64::from(**each))
        };
        Some(if memory_mb < demand.memory_mb {
            let needs = demand.memory_mb;
            ReasonCode::InsufficientMemory.because(format!(
                "no agent could ever fit it: a shard needs {needs} MB, and the largest that it may use has {memory_mb} MB"
            ))
        } else if let Some((name, each)) = demand.uses.iter().find(lacks_devices) {
            ReasonCode::Resource
                .because(format!("no agent could ever fit it: none that it may use has {each} of '{name}'"))
        } else if shards == 0 {
            let mut beside =
                Vec::from_iter(fleet.devices_among(&demand.uses).map(|name| format!("'{name}'")));
            if most(&|id| fleet[id].total().cpu_milli) >= Some(cpu_milli) {
                beside.push(format!("{} MB", demand.memory_mb));
            }
            let beside = if beside.is_empty() {
                String::new()
            } else {
                format!(" together with {}", beside.join(" and "))
            };
            let cpus = milli_to_cpu(cpu_milli);
            ReasonCode::InsufficientCpu
                .because(format!("no agent could ever fit it: none that it may use has {cpus} CPU{beside}"))
        } else {
            let by_memory: u64 = self.suitable(class).map(|id| when_idle(id).shards_by_memory).sum();
            let lacks_memory = by_memory < u64::from(class.together);
            let code =
                if lacks_memory { ReasonCode::InsufficientMemory } else { ReasonCode::InsufficientCpu };
            code.because(format!(
                "the agents could never fit it: {} shards must start at once, and they can take {shards}",
                class.together
            ))
        })
    }

    /// As much of `wanted` as a shard could get on some agent and under its group's quotas. Memory comes first.
    pub(in crate::core) fn largest_possible(&self, class: &RequestClass, wanted: Resources) -> Resources {
        let together = u64::from(class.together);
        let agents = Vec::from_iter(self.suitable(class));
        // A gang is taken to be spread evenly.
        let on_each = together.div_ceil(agents.len().max(1) as u64);
        let on_agent = |id: &AgentId| {
            let capacity = self.fleet[*id].capacity_when_empty(&class.demand);
            let Resources { cpu_milli, memory_mb } =
                capacity.available.saturating_sub(capacity.first_costs.saturating_sub(class.demand.size()));
            wanted.each_min(Resources { cpu_milli: cpu_milli / on_each, memory_mb: memory_mb / on_each })
        };
        let mut sizes = Vec::from_iter(
            agents.iter().map(on_agent).filter(|size| size.cpu_milli >= class.demand.cpu_milli),
        );
        sizes.sort_unstable_by_key(|size| std::cmp::Reverse((size.memory_mb, size.cpu_milli)));
        let largest =
            sizes.get(together.div_ceil(on_each) as usize - 1).copied().unwrap_or(class.demand.size());
        let Some(group) = self.groups.get(&class.demand.group) else { return largest };
        let of_quota = |quota: Option<u64>| quota.map_or(u64::MAX, |limit| limit / together);
        largest.each_min(Resources {
            cpu_milli: of_quota(group.cpu_milli),
            memory_mb: of_quota(group.memory_mb),
        })
    }

    fn unsuited(&self, class: &RequestClass) -> Reason {
        let matching = || self.present().filter(|id| self.fleet[*id].meets(&class.constraints));
        if matching().next().is_none() {
            return ReasonCode::Constraint
                .because(format!("no agent has {}", format_labels(&class.constraints)));
        }
        if let Some(reason) = lacking_capability(class, matching().map(|id| &self.fleet[id])) {
            return reason;
        }
        let devices = Vec::from_iter(self.fleet.devices_among(&class.demand.uses).cloned());
        match matching().any(|id| devices.iter().all(|name| self.fleet[id].devices().contains_key(name))) {
            true => ReasonCode::Constraint.because("every agent that it could use is reserved for another group, or does not run its kind of task"),
            false => ReasonCode::Resource.because(format!("no agent that it may use has '{}'", devices.join("' and '"))),
        }
    }

    /// A drained agent may be back soon, and so counts.
    fn present(&self) -> impl Iterator<Item = AgentId> {
        self.fleet.all().filter(|id| !self.fleet[*id].is_lost())
    }

    fn suitable(&self, class: &RequestClass) -> impl Iterator<Item = AgentId> {
        self.present().filter(|id| self.fleet.suits(*id, class.requirements()))
    }
}
