//! What the shards on one agent add up to, with each app's CPU charged once, and the room that leaves.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::proto::Demand;
use belfry_common::resources::Resources;

#[derive(Default)]
pub(super) struct Usage {
    pub resources: Resources,
    /// Shards by app and by the CPU that the app was charged.
    apps: BTreeMap<String, BTreeMap<u64, u32>>,
}

/// Room on one agent, as a given demand finds it.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub available: Resources,
    /// What the first shard would take, with its app's CPU unless that is already charged.
    pub first_costs: Resources,
    pub shards_by_cpu: u64,
    pub shards_by_memory: u64,
}

impl Room {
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
    fn cost(&self, demand: &Demand) -> Resources {
        let charged =
            self.apps.get(&demand.app).is_some_and(|sizes| sizes.contains_key(&demand.app_cpu_milli));
        let app_cpu = if charged { 0 } else { demand.app_cpu_milli };
        Resources { cpu_milli: demand.cpu_milli + app_cpu, memory_mb: demand.memory_mb }
    }

    pub fn add(&mut self, demand: &Demand) {
        self.resources += self.cost(demand);
        *self.apps.entry(demand.app.clone()).or_default().entry(demand.app_cpu_milli).or_default() += 1;
    }

    pub fn remove(&mut self, demand: &Demand) {
        let sizes = self.apps.get_mut(&demand.app).expect("it was added");
        let shards = sizes.get_mut(&demand.app_cpu_milli).expect("it was added");
        *shards -= 1;
        if *shards == 0 {
            sizes.remove(&demand.app_cpu_milli);
        }
        if sizes.is_empty() {
            self.apps.remove(&demand.app);
        }
        self.resources -= self.cost(demand);
    }

    pub fn room(&self, total: Resources, demand: &Demand) -> Room {
        Room::of(total.saturating_sub(self.resources), self.cost(demand), demand)
    }

    /// The same on a lender, where each app takes at least `least_per_app`.
    pub fn as_offer(&self, total: Resources, least_per_app: Resources) -> Offer {
        let apps = self
            .apps
            .iter()
            .flat_map(|(name, sizes)| sizes.keys().map(|cpu_milli| (name.clone(), *cpu_milli)));
        let running_apps: BTreeSet<_> = apps.collect();
        let beyond_charge = |(_, cpu_milli): &(String, u64)| {
            least_per_app.saturating_sub(Resources { cpu_milli: *cpu_milli, memory_mb: 0 })
        };
        let taken = running_apps.iter().map(beyond_charge).fold(self.resources, |sum, more| sum + more);
        Offer { resources: total.saturating_sub(taken), total, running_apps, least_per_app }
    }
}

/// What a lender has free for the moment.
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

    pub(super) fn room(&self, demand: &Demand) -> Room {
        Room::of(self.resources, self.cost_of_app(demand) + demand.size(), demand)
    }

    pub(super) fn take(&mut self, demand: &Demand) {
        self.resources = self.resources.saturating_sub(self.cost_of_app(demand) + demand.size());
        self.running_apps.insert((demand.app.clone(), demand.app_cpu_milli));
    }
}
