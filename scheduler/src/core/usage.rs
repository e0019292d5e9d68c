//! What the shards on one agent add up to, with each app's CPU charged once.

use std::collections::BTreeMap;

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
        let (available, first_costs) = (total.saturating_sub(self.resources), self.cost(demand));
        let app_cpu = first_costs.cpu_milli - demand.cpu_milli;
        Room {
            available,
            first_costs,
            shards_by_cpu: available.cpu_milli.saturating_sub(app_cpu) / demand.cpu_milli,
            shards_by_memory: available.memory_mb / demand.memory_mb,
        }
    }
}
