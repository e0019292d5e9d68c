//! What the shards on one agent add up to, with each app's CPU charged once, and the capacity that is left.

use std::collections::BTreeSet;

use belfry_common::proto::Demand;
use belfry_common::resources::Resources;

#[derive(Default)]
pub(in crate::core) struct Usage {
    pub resources: Resources,
    /// Each app with the CPU that it was charged, and its shards. Apps that cost nothing are here too, for offers.
    apps: Vec<(String, u64, u32)>,
}

/// Capacity on one agent, as a given demand finds it.
#[derive(Clone, Copy)]
pub(in crate::core) struct Capacity {
    pub available: Resources,
    /// What the first shard would take, with its app's CPU unless that is already charged.
    pub first_costs: Resources,
    pub shards_by_cpu: u64,
    pub shards_by_memory: u64,
}

impl Capacity {
    fn of(available: Resources, first_costs: Resources, demand: &Demand) -> Self {
        let for_shards = available.saturating_sub(first_costs.saturating_sub(demand.size()));
        let (shards_by_cpu, shards_by_memory) =
            (for_shards.cpu_milli / demand.cpu_milli, for_shards.memory_mb / demand.memory_mb);
        Self { available, first_costs, shards_by_cpu, shards_by_memory }
    }

    pub fn shards(self) -> u64 {
        self.shards_by_cpu.min(self.shards_by_memory)
    }
}

impl Usage {
    fn find(&self, demand: &Demand) -> Option<usize> {
        self.apps
            .iter()
            .position(|(app, cpu_milli, _)| *cpu_milli == demand.app_cpu_milli && *app == demand.app)
    }

    fn cost(&self, demand: &Demand) -> Resources {
        let app_cpu =
            if demand.app_cpu_milli == 0 || self.find(demand).is_some() { 0 } else { demand.app_cpu_milli };
        Resources { cpu_milli: demand.cpu_milli + app_cpu, memory_mb: demand.memory_mb }
    }

    pub fn add(&mut self, demand: &Demand) {
        self.resources += self.cost(demand);
        match self.find(demand) {
            Some(index) => self.apps[index].2 += 1,
            None => self.apps.push((demand.app.clone(), demand.app_cpu_milli, 1)),
        }
    }

    pub fn remove(&mut self, demand: &Demand) {
        let index = self.find(demand).expect("it was added");
        self.apps[index].2 -= 1;
        if self.apps[index].2 == 0 {
            self.apps.swap_remove(index);
        }
        self.resources -= self.cost(demand);
    }

    pub fn capacity(&self, total: Resources, demand: &Demand) -> Capacity {
        Capacity::of(total.saturating_sub(self.resources), self.cost(demand), demand)
    }

    /// The same on an offer-based agent, where each app takes at least `least_per_app`.
    pub fn as_offer(&self, total: Resources, least_per_app: Resources) -> Offer {
        let running_apps: BTreeSet<_> =
            self.apps.iter().map(|(name, cpu_milli, _)| (name.clone(), *cpu_milli)).collect();
        let beyond_charge = |(_, cpu_milli): &(String, u64)| {
            least_per_app.saturating_sub(Resources { cpu_milli: *cpu_milli, memory_mb: 0 })
        };
        let taken = running_apps.iter().map(beyond_charge).fold(self.resources, |sum, more| sum + more);
        Offer { resources: total.saturating_sub(taken), total, running_apps, least_per_app }
    }
}

/// What an offer-based agent has free for the moment.
#[derive(Clone, Debug, Default)]
pub struct Offer {
    pub resources: Resources,
    /// With what it has already lent.
    pub total: Resources,
    /// By name and CPU: the apps that are paid for there. Work without an app has the empty name.
    pub running_apps: BTreeSet<(String, u64)>,
    /// What starting an app there takes at least.
    pub least_per_app: Resources,
}

impl Offer {
    pub fn cost_of_app(&self, demand: &Demand) -> Resources {
        match self.running_apps.contains(&(demand.app.clone(), demand.app_cpu_milli)) {
            true => Resources::default(),
            false => Resources {
                cpu_milli: demand.app_cpu_milli.max(self.least_per_app.cpu_milli),
                ..self.least_per_app
            },
        }
    }

    pub(in crate::core) fn capacity(&self, demand: &Demand) -> Capacity {
        Capacity::of(self.resources, self.cost_of_app(demand) + demand.size(), demand)
    }

    pub(in crate::core) fn take(&mut self, demand: &Demand) {
        self.resources = self.resources.saturating_sub(self.cost_of_app(demand) + demand.size());
        self.running_apps.insert((demand.app.clone(), demand.app_cpu_milli));
    }
}
