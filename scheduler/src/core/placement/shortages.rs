//! Why work that may start finds no capacity, in words.

use std::sync::Arc;

use belfry_common::labels::format_labels;
use belfry_common::proto::{Named, Reason, ReasonCode};
use belfry_common::resources::milli_to_cpu;

use super::Placement;
use super::capacity::{Allocated, Capacity};
use super::feasibility::lacking_capability;
use super::fleet::{Agent, AgentId, Shortage};
use super::queue::{ClassQueue, QueueEntry, RequestClass, Work};
use crate::core::Now;

pub(in crate::core) type NoCapacityReasons = foldhash::HashMap<(Arc<RequestClass>, Naming), Option<Reason>>;

/// Who asks for a reason, and when.
pub(in crate::core) struct Reader<'a> {
    pub naming: Naming,
    pub now: Now,
    /// Gives the name and the group of the job behind a queue entry or a daemon's slot.
    pub job_of: &'a dyn Fn(Work) -> Option<(String, String)>,
}

/// Which other jobs a reason may name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Naming {
    AnyJob,
    /// For a reader who may be limited to the waiting job's group.
    OwnGroup,
}

impl Naming {
    pub(super) fn allows(self, waiting: &RequestClass, group: &str) -> bool {
        // Nobody who is limited to groups sees a job that has none.
        self == Self::AnyJob || waiting.demand.group.is_empty() || waiting.demand.group == group
    }
}

impl Placement {
    pub(in crate::core) fn shortage_reason(&self, entry: QueueEntry, reader: &Reader) -> Option<Reason> {
        let ClassQueue { class, pool, .. } = self.queue.queue_of(entry)?;
        let now_ms = reader.now.monotonic_ms;
        let fit = match pool {
            Some(pool) => self.fit(entry, class, self.fleet.emptiest_first(*pool, class), now_ms),
            None => self.fit(entry, class, self.fleet.eligible(class), now_ms),
        };
        let reason = match fit.err()? {
            Shortage::NoOffer => ReasonCode::NoAgent.because("it waits for an offer"),
            Shortage::Quota => return self.quota_reason(class),
            Shortage::PerAgentLimit => ReasonCode::ShardLimit.because(format!(
                "too few agents have free capacity, since each may take only {} of its shards (maxShardsPerAgent)",
                class.per_agent?
            )),
            Shortage::NoCapacity | Shortage::Count => self.no_capacity_reason(class, reader)?,
            Shortage::Reserved(agent) => {
                let (kept, what) = (
                    self.reservations.on_agent(agent)?,
                    format!("the free capacity on agent '{}'", self.fleet[agent].name),
                );
                ReasonCode::Reserved.because(self.reservation_reason(
                    &what,
                    (kept.holder, kept.starts_ms),
                    entry,
                    class,
                    reader,
                )?)
            }
            Shortage::QuotaReserved => {
                let group = &class.demand.group;
                let (kept, what) =
                    (self.reservations.on_quota(group)?, format!("the quota of group '{group}'"));
                ReasonCode::Reserved.because(self.reservation_reason(
                    &what,
                    (kept.holder, kept.starts_ms),
                    entry,
                    class,
                    reader,
                )?)
            }
            Shortage::CountReserved => {
                let name = self.reserved_count(entry, class, self.expected_end_of(entry, now_ms))?;
                let (kept, what) =
                    (self.reservations.on_count(name)?, format!("what is free of resource '{name}'"));
                ReasonCode::Resource.because(self.reservation_reason(
                    &what,
                    (kept.holder, kept.starts_ms),
                    entry,
                    class,
                    reader,
                )?)
            }
        };
        let own = self.own_reservation(entry, reader);
        let parts = [&reason.message].into_iter().chain(&own).chain(self.provider_problems.values());
        Some(reason.code().because(parts.map(String::as_str).collect::<Vec<_>>().join("; ")))
    }

    /// Finding it reads every agent, and a list or a batch asks for it once for each run.
    fn no_capacity_reason(&self, class: &Arc<RequestClass>, reader: &Reader) -> Option<Reason> {
        let find = || {
            self.beyond_limits(class).or_else(|| self.count_reason(class, reader)).or_else(|| {
                match self.fleet.eligible(class).next() {
                    Some(_) => self.lack_reason(class, reader),
                    None => Some(self.no_agent_reason(class)),
                }
            })
        };
        self.no_capacity_reasons
            .borrow_mut()
            .entry((class.clone(), reader.naming))
            .or_insert_with(find)
            .clone()
    }

    fn no_agent_reason(&self, class: &RequestClass) -> Reason {
        let agents = || self.fleet.all().map(|id| &self.fleet[id]);
        let matching = || agents().filter(|agent| agent.meets(&class.constraints));
        let ready = || matching().filter(|agent| agent.is_ready());
        if ready().next().is_some() && !ready().any(|agent| agent.can_execute(class.needs.task_kind)) {
            let kind = class.needs.task_kind.name();
            return ReasonCode::Constraint
                .because(format!("no ready agent that it could use runs {kind} jobs"));
        }
        if let Some(reason) = lacking_capability(class, ready()) {
            return reason;
        }
        let devices = Vec::from_iter(self.fleet.devices_among(&class.demand.uses).cloned());
        let has_devices = |agent: &Agent| devices.iter().all(|name| agent.devices().contains_key(name));
        if ready().next().is_some() && !ready().any(has_devices) {
            let why = format!("no ready agent that it could use has '{}'", devices.join("' and '"));
            return ReasonCode::Resource.because(why);
        }
        if let Some(agent) = matching().filter(|agent| has_devices(agent)).find(|agent| {
            agent.is_ready() && agent.can_execute(class.needs.task_kind) && class.only_on.is_none()
        }) && let Some(group) = agent.reserved_for.first()
        {
            let why = format!(
                "every ready agent that it could use is reserved, as '{}' is for group '{group}'",
                agent.name
            );
            return ReasonCode::Reserved.because(why);
        }
        let nearest = match class.only_on {
            Some(id) => Some(&self.fleet[id]),
            None => matching().min_by_key(|agent| agent.is_lost()),
        };
        let hint = nearest.map_or(String::new(), |agent| {
            let state = match agent {
                _ if agent.is_lost() => "is lost",
                _ if agent.is_in_service() => "is not connected",
                _ => "is draining",
            };
            format!("; agent '{}' {state}", agent.name)
        });
        match agents().any(Agent::is_ready) {
            true if class.only_on.is_some() => {
                ReasonCode::NoAgent.because(format!("a shard must wait for its own agent{hint}"))
            }
            true => ReasonCode::Constraint
                .because(format!("no ready agent has {}{hint}", format_labels(&class.constraints))),
            false => ReasonCode::NoAgent.because(format!("no agent is ready{hint}")),
        }
    }

    /// Names what is lacking, and by how much on the agent that comes closest.
    fn lack_reason(&self, class: &RequestClass, reader: &Reader) -> Option<Reason> {
        let Reader { naming, job_of, .. } = reader;
        let temporary = self.fleet.could_ever_fit(class, self.fleet.eligible(class));
        // Daemons are to blame only if it would fit without them.
        let when_idle = |id| self.fleet[id].capacity_beside(&Allocated::default(), &class.demand).shards();
        let daemons_hinder =
            !temporary && self.fleet.eligible(class).map(when_idle).sum::<u64>() >= u64::from(class.together);
        let capacity_on = |agent: &Agent| match agent {
            _ if temporary => agent.capacity_now(&class.demand),
            _ if daemons_hinder => agent.capacity_when_empty(&class.demand),
            _ => agent.capacity_beside(&Allocated::default(), &class.demand),
        };
        let is_candidate = |id: &AgentId| !daemons_hinder || when_idle(*id) > 0;
        let candidates = self.fleet.eligible(class).filter(is_candidate).map(|id| &self.fleet[id]);
        let capacities = Vec::from_iter(candidates.map(|agent| (agent, capacity_on(agent))));
        let total =
            |count: fn(&Capacity) -> u64| capacities.iter().map(|(_, capacity)| count(capacity)).sum::<u64>();
        if total(|capacity| capacity.shards_by_cpu.min(capacity.shards_by_memory))
            >= u64::from(class.together)
            && let Some(reason) = self.device_reason(class, reader)
        {
            return self.beyond_agents(class).or(Some(reason));
        }
        let lacks_memory = total(|capacity| capacity.shards_by_memory) < u64::from(class.together);
        let code = if lacks_memory { ReasonCode::InsufficientMemory } else { ReasonCode::InsufficientCpu };
        let when = |agent: &Agent| match agent.slots.first().and_then(|(job, _)| job_of(Work::Slots(*job))) {
            _ if temporary => "free".to_owned(),
            _ if !daemons_hinder => "in all".to_owned(),
            Some((daemon, group)) if naming.allows(class, &group) => {
                format!("beside daemons such as '{daemon}'")
            }
            Some(_) | None => "beside daemons".to_owned(),
        };
        let field = if lacks_memory { "memoryMB" } else { "cpuCount" };
        let fix = match (temporary, daemons_hinder) {
            (true, _) => String::new(),
            (false, true) => format!("; lower its {field}, make the daemons smaller, or add an agent"),
            (false, false) => format!("; lower its {field}, or add a larger agent"),
        };
        if class.together > 1 {
            let (agent, _) = capacities.iter().max_by_key(|(agent, _)| agent.slots.len())?;
            let when = when(agent);
            let (cpus, memory) = (milli_to_cpu(class.demand.cpu_milli), class.demand.memory_mb);
            return Some(code.because(format!(
                "{} shards of {cpus} CPU and {memory} MB must start at once, and the agents can take {} \
                 {when}{fix}",
                class.together,
                total(|capacity| capacity.shards())
            )));
        }
        let app = match class.demand.app.as_str() {
            "" => String::new(),
            name => format!(" with app '{name}'"),
        };
        let lack = if lacks_memory {
            let (agent, capacity) =
                capacities.iter().max_by_key(|(_, capacity)| capacity.available.memory_mb)?;
            let (needs, has) = (capacity.first_costs.memory_mb, capacity.available.memory_mb);
            let (when, agent) = (when(agent), &agent.name);
            let short = needs - has;
            format!(
                "a shard{app} needs {needs} MB, and agent '{agent}' has {has} MB {when}: {short} MB short"
            )
        } else {
            let short = |capacity: &Capacity| {
                capacity.first_costs.cpu_milli.saturating_sub(capacity.available.cpu_milli)
            };
            let with_memory = capacities.iter().filter(|(_, capacity)| capacity.shards_by_memory > 0);
            let (agent, capacity) = with_memory.min_by_key(|(_, capacity)| short(capacity))?;
            let [needs, has, short] =
                [capacity.first_costs.cpu_milli, capacity.available.cpu_milli, short(capacity)]
                    .map(milli_to_cpu);
            let (when, agent) = (when(agent), &agent.name);
            format!(
                "a shard{app} needs {needs} CPU, and agent '{agent}' has {has} CPU {when}: {short} CPU short"
            )
        };
        Some(code.because(lack + &fix))
    }
}
