//! Why work that may start finds no room, in words.

use std::sync::Arc;

use belfry_common::labels::{format_labels, satisfies};
use belfry_common::proto::{Named, Reason, ReasonCode};
use belfry_common::resources::milli_to_cpu;

use super::Placement;
use super::fleet::{Agent, Shortage};
use super::queue::{Line, Size, Waiter, Wants};
use super::usage::Room;

pub(in crate::core) type NoRoomReasons = foldhash::HashMap<(Arc<Size>, Naming), Option<Reason>>;

/// Gives the name and the group of the job behind a waiter or a daemon's slot.
type JobOf<'a> = &'a dyn Fn(Wants) -> Option<(String, String)>;

/// Which other jobs a reason may name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Naming {
    AnyJob,
    /// For a reader who may be limited to the waiting job's group.
    OwnGroup,
}

impl Naming {
    fn allows(self, waiting: &Size, group: &str) -> bool {
        // Nobody who is limited to groups sees a job that has none.
        self == Self::AnyJob || waiting.demand.group.is_empty() || waiting.demand.group == group
    }
}

impl Placement {
    pub(in crate::core) fn shortage_reason(
        &self,
        waiter: Waiter,
        naming: Naming,
        job_of: JobOf,
    ) -> Option<Reason> {
        let Line { size, pool, .. } = self.queue.line_of(waiter)?;
        let fit = match pool {
            Some(pool) => self.fit(waiter, size, self.fleet.emptiest_first(*pool, size)),
            None => self.fit(waiter, size, self.fleet.eligible(size)),
        };
        Some(self.with_source_problems(match fit.err()? {
            Shortage::NoOffer => ReasonCode::NoAgent.because("it waits for an offer"),
            Shortage::Quota => return self.quota_reason(size),
            Shortage::Crowded => ReasonCode::ShardLimit.because(format!(
                "too few agents have room, since each may take only {} of its shards (maxShardsPerAgent)",
                size.per_agent?
            )),
            Shortage::NoRoom => self.no_room_reason(size, naming, job_of)?,
            Shortage::Reserved(agent) => {
                let (name, group) = job_of(self.queue.reservations[&agent].wants)?;
                let holder = match naming.allows(size, &group) {
                    true => format!("job '{name}'"),
                    false => "a job outside its group".to_owned(),
                };
                ReasonCode::Reserved.because(format!(
                    "the free room on agent '{}' is kept for {holder}, which is ahead of it",
                    self.fleet[agent].name
                ))
            }
        }))
    }

    fn with_source_problems(&self, reason: Reason) -> Reason {
        let parts = [&reason.message].into_iter().chain(self.source_problems.values());
        reason.code().because(parts.map(String::as_str).collect::<Vec<_>>().join("; "))
    }

    /// Finding it reads every agent, and a list or a batch asks for it once for each run.
    fn no_room_reason(&self, size: &Arc<Size>, naming: Naming, job_of: JobOf) -> Option<Reason> {
        let find = || match self.fleet.eligible(size).next() {
            Some(_) => self.lack_reason(size, naming, job_of),
            None => Some(self.no_agent_reason(size)),
        };
        self.no_room_reasons.borrow_mut().entry((size.clone(), naming)).or_insert_with(find).clone()
    }

    fn no_agent_reason(&self, size: &Size) -> Reason {
        let agents = || self.fleet.all().map(|id| &self.fleet[id]);
        let matching = || agents().filter(|agent| satisfies(&agent.labels, &size.constraints));
        let ready = || matching().filter(|agent| agent.is_ready());
        if ready().next().is_some() && !ready().any(|agent| agent.can_execute(size.task_kind)) {
            let kind = size.task_kind.name();
            return ReasonCode::Constraint
                .because(format!("no ready agent that it could use runs {kind} jobs"));
        }
        if let Some(agent) = matching()
            .find(|agent| agent.is_ready() && agent.can_execute(size.task_kind) && size.only_on.is_none())
            && let Some(group) = agent.reserved_for.first()
        {
            let why = format!(
                "every ready agent that it could use is reserved, as '{}' is for group '{group}'",
                agent.name
            );
            return ReasonCode::Reserved.because(why);
        }
        let nearest = match size.only_on {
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
            true if size.only_on.is_some() => {
                ReasonCode::NoAgent.because(format!("a shard must wait for its own agent{hint}"))
            }
            true => ReasonCode::Constraint
                .because(format!("no ready agent has {}{hint}", format_labels(&size.constraints))),
            false => ReasonCode::NoAgent.because(format!("no agent is ready{hint}")),
        }
    }

    /// Names what is lacking, and by how much on the agent that comes closest.
    fn lack_reason(&self, size: &Size, naming: Naming, job_of: JobOf) -> Option<Reason> {
        let temporary = self.fleet.could_ever_fit(size, self.fleet.eligible(size));
        let room_on = if temporary { Agent::room_now } else { Agent::room_when_empty };
        let rooms: Vec<_> = self
            .fleet
            .eligible(size)
            .map(|id| (&self.fleet[id].name, room_on(&self.fleet[id], &size.demand)))
            .collect();
        let total = |count: fn(&Room) -> u64| rooms.iter().map(|(_, room)| count(room)).sum::<u64>();
        let lacks_memory = total(|room| room.shards_by_memory) < u64::from(size.together);
        let code = if lacks_memory { ReasonCode::InsufficientMemory } else { ReasonCode::InsufficientCpu };
        let holder = self
            .fleet
            .eligible(size)
            .find_map(|id| self.fleet[id].slots.first())
            .and_then(|(job, _)| job_of(Wants::Slots(*job)));
        let when = match holder {
            _ if temporary => "free".to_owned(),
            Some((daemon, group)) if naming.allows(size, &group) => {
                format!("beside daemons such as '{daemon}'")
            }
            Some(_) => "beside daemons".to_owned(),
            None => "in all".to_owned(),
        };
        if size.together > 1 {
            let (cpus, memory) = (milli_to_cpu(size.demand.cpu_milli), size.demand.memory_mb);
            return Some(code.because(format!(
                "{} shards of {cpus} CPU and {memory} MB need room at once, and the agents have room for {} \
                 {when}",
                size.together,
                total(|room| room.shards())
            )));
        }
        let app = match size.demand.app.as_str() {
            "" => String::new(),
            name => format!(" with app '{name}'"),
        };
        Some(code.because(if lacks_memory {
            let (agent, room) = rooms.iter().max_by_key(|(_, room)| room.available.memory_mb)?;
            let (needs, has) = (room.first_costs.memory_mb, room.available.memory_mb);
            format!(
                "a shard{app} needs {needs} MB, and agent '{agent}' has {has} MB {when}: {} MB short",
                needs - has
            )
        } else {
            let short = |room: &Room| room.first_costs.cpu_milli.saturating_sub(room.available.cpu_milli);
            let with_memory = rooms.iter().filter(|(_, room)| room.shards_by_memory > 0);
            let (agent, room) = with_memory.min_by_key(|(_, room)| short(room))?;
            let [needs, has, short] =
                [room.first_costs.cpu_milli, room.available.cpu_milli, short(room)].map(milli_to_cpu);
            format!(
                "a shard{app} needs {needs} CPU, and agent '{agent}' has {has} CPU {when}: {short} CPU short"
            )
        }))
    }
}
