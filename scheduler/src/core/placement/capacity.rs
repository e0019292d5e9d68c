//! What the shards on one agent add up to, with each app's CPU charged once, and the capacity that is left.

use std::collections::BTreeSet;

use belfry_common::proto::Demand;
use belfry_common::resources::Resources;
use belfry_common::uses::{GPU, Uses};

#[derive(Clone, Default)]
pub(in crate::core) struct Allocated {
    pub resources: Resources,
    uses: Uses,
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
    pub shards_by_devices: u64,
}

impl Capacity {
    fn of(
        available: Resources,
        first_costs: Resources,
        each_costs: Resources,
        shards_by_devices: u64,
    ) -> Self {
        let for_shards = available.saturating_sub(first_costs.saturating_sub(each_costs));
        let (shards_by_cpu, shards_by_memory) =
            (for_shards.cpu_milli / each_costs.cpu_milli, for_shards.memory_mb / each_costs.memory_mb);
        Self { available, first_costs, shards_by_cpu, shards_by_memory, shards_by_devices }
    }

    pub fn shards(self) -> u64 {
        self.shards_by_cpu.min(self.shards_by_memory).min(self.shards_by_devices)
    }
}

impl Allocated {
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

    pub fn amount_of(&self, name: &str) -> u32 {
        self.uses.get(name).copied().unwrap_or(0)
    }

    pub fn add(&mut self, demand: &Demand) {
        for (name, amount) in &demand.uses {
            *self.uses.entry(name.clone()).or_default() += amount;
        }
        self.resources += self.cost(demand);
        match self.find(demand) {
            Some(index) => self.apps[index].2 += 1,
            None => self.apps.push((demand.app.clone(), demand.app_cpu_milli, 1)),
        }
    }

    pub fn remove(&mut self, demand: &Demand) {
        for (name, amount) in &demand.uses {
            match self.amount_of(name) - amount {
                0 => self.uses.remove(name),
                left => self.uses.insert(name.clone(), left),
            };
        }
        let index = self.find(demand).expect("it was added");
        self.apps[index].2 -= 1;
        if self.apps[index].2 == 0 {
            self.apps.swap_remove(index);
        }
        self.resources -= self.cost(demand);
    }

    pub fn capacity(&self, total: Resources, devices: &Uses, demand: &Demand) -> Capacity {
        let shards_by = |(name, each): (&String, &u32)| {
            Some(devices.get(name)?.saturating_sub(self.amount_of(name)) / each)
        };
        let shards_by_devices = demand.uses.iter().filter_map(shards_by).min().map_or(u64::MAX, u64::from);
        Capacity::of(
            total.saturating_sub(self.resources),
            self.cost(demand),
            demand.size(),
            shards_by_devices,
        )
    }

    /// The same on an offer-based agent, where each app takes at least `least_per_app`.
    pub fn as_offer(&self, total: Resources, devices: &Uses, least_per_app: Resources) -> Offer {
        let running_apps: BTreeSet<_> =
            self.apps.iter().map(|(name, cpu_milli, _)| (name.clone(), *cpu_milli)).collect();
        let beyond_charge = |(_, cpu_milli): &(String, u64)| {
            least_per_app.saturating_sub(Resources { cpu_milli: *cpu_milli, memory_mb: 0 })
        };
        let taken = running_apps.iter().map(beyond_charge).fold(self.resources, |sum, more| sum + more);
        let total_gpus = devices.get(GPU).copied().unwrap_or(0);
        let gpus = total_gpus.saturating_sub(self.amount_of(GPU));
        Offer { resources: total.saturating_sub(taken), total, gpus, total_gpus, running_apps, least_per_app }
    }
}

/// What an offer-based agent has free for the moment.
#[derive(Clone, Debug, Default)]
pub struct Offer {
    pub resources: Resources,
    /// With what it has already lent.
    pub total: Resources,
    /// Those that are free, and all of them.
    pub gpus: u32,
    pub total_gpus: u32,
    /// By name and CPU: the apps that are paid for there. Work without an app has the empty name.
    pub running_apps: BTreeSet<(String, u64)>,
    /// What starting an app there takes at least.
    pub least_per_app: Resources,
}

impl Offer {
    /// How many of its GPUs a shard would take. One that takes any starts its app anew, since the shards of one
    /// executor share a container, and with it their GPUs.
    pub fn gpus_for(&self, demand: &Demand) -> u32 {
        demand.uses.get(GPU).filter(|_| self.total_gpus > 0).copied().unwrap_or(0)
    }

    pub fn cost_of_app(&self, demand: &Demand) -> Resources {
        match self.gpus_for(demand) == 0
            && self.running_apps.contains(&(demand.app.clone(), demand.app_cpu_milli))
        {
            true => Resources::default(),
            false => Resources {
                cpu_milli: demand.app_cpu_milli.max(self.least_per_app.cpu_milli),
                ..self.least_per_app
            },
        }
    }

    pub(in crate::core) fn capacity(&self, demand: &Demand) -> Capacity {
        let first_costs = self.cost_of_app(demand) + demand.size();
        match self.gpus.checked_div(self.gpus_for(demand)) {
            Some(shards) => Capacity::of(self.resources, first_costs, first_costs, shards.into()),
            None => Capacity::of(self.resources, first_costs, demand.size(), u64::MAX),
        }
    }

    pub(in crate::core) fn take(&mut self, demand: &Demand) {
        self.resources = self.resources.saturating_sub(self.cost_of_app(demand) + demand.size());
        self.gpus = self.gpus.saturating_sub(self.gpus_for(demand));
        self.running_apps.insert((demand.app.clone(), demand.app_cpu_milli));
    }
}
