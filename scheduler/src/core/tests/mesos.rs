//! A Mesos host in the simulated world: it offers what its tasks leave free, and runs attempts only in tasks.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::proto::{Demand, leader_message::Kind};
use belfry_common::resources::Resources;

use super::world::{Defect, ToLeader, World};
use crate::core::Offer;

#[derive(Default)]
pub struct MesosHost {
    pub tasks: BTreeMap<u64, Demand>,
    /// Those that the leader has listed on this link, before its welcome.
    pub listed: BTreeSet<u64>,
}

impl World {
    /// Does nothing for another kind of agent, or while messages are on their way that would change the offer.
    pub fn make_offer(&mut self, index: usize) {
        let agent = &self.agents[index];
        let (Some(host), Some(link)) = (&agent.mesos, agent.link) else { return };
        if !agent.welcomed || !agent.inbox.is_empty() || !agent.outbox.is_empty() {
            return;
        }
        let tasks = || host.tasks.values().filter(|_| self.defect != Some(Defect::OfferIgnoresTasks));
        let running_apps: BTreeSet<_> = tasks().map(|task| (task.app.clone(), task.app_cpu_milli)).collect();
        let of_apps =
            running_apps.iter().map(|(_, cpu_milli)| Resources { cpu_milli: *cpu_milli, memory_mb: 0 });
        let resources = tasks().map(Demand::size).chain(of_apps).fold(agent.total, Resources::saturating_sub);
        self.core
            .agent_offers(link, Offer { resources, total: agent.total, running_apps, ..Offer::default() });
    }

    /// Does the host's part of an order. Returns whether the order is also for an executor.
    pub fn host_receives(&mut self, index: usize, order: &Kind) -> bool {
        let agent = &mut self.agents[index];
        let Some(host) = &mut agent.mesos else { return true };
        match order {
            Kind::Allocate(task) if agent.welcomed => {
                host.tasks.insert(task.id, task.demand.clone().unwrap());
            }
            Kind::Allocate(task) => {
                host.listed.insert(task.id);
            }
            Kind::Release(_) if self.defect == Some(Defect::TaskOutlivesRelease) => {}
            Kind::Release(task) => self.end_task(index, *task),
            Kind::Launch(launch) => return host.tasks.contains_key(&launch.allocation()),
            _ => {}
        }
        true
    }

    /// Kills the tasks that the leader does not know, and tells it of those that it knows in vain.
    pub fn reconcile_tasks(&mut self, index: usize) {
        let agent = &mut self.agents[index];
        let Some(host) = &mut agent.mesos else { return };
        let (listed, present) =
            (std::mem::take(&mut host.listed), BTreeSet::from_iter(host.tasks.keys().copied()));
        agent.outbox.extend(listed.difference(&present).map(|task| ToLeader::TaskLost(*task)));
        for task in present.difference(&listed) {
            self.end_task(index, *task);
        }
    }

    fn end_task(&mut self, index: usize, task: u64) {
        let agent = &mut self.agents[index];
        agent.mesos.as_mut().unwrap().tasks.remove(&task);
        agent.unleased.retain(|_, launch| launch.allocation != Some(task));
        agent.queued.retain(|_, launch| launch.allocation != Some(task));
        let inside = agent.processes.values().filter(|launch| launch.allocation == Some(task));
        for attempt in Vec::from_iter(inside.map(|launch| launch.attempt_id)) {
            self.agents[index].dying.insert(attempt);
            self.exit(index, attempt, 137);
        }
    }
}
