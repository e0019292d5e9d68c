//! The capacity that a daemon holds between its attempts: one slot for each shard.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::JobUid;
use belfry_common::proto::Demand;

use crate::core::placement::Binding;
use crate::core::{Key, Tx};

#[derive(Clone)]
pub(in crate::core) struct Slots {
    job: JobUid,
    /// The size of the next slot that is filled.
    demand: Demand,
    /// The slots of another size. Only a rollout leads to any.
    other_demands: BTreeMap<u32, Demand>,
    /// By shard.
    bindings: Vec<Option<Binding>>,
    missing: BTreeSet<u32>,
}

impl Slots {
    pub fn vacant(job: JobUid, demand: Demand, count: u32) -> Self {
        let (bindings, missing) = (vec![None; count as usize], (0..count).collect());
        Self { job, demand, other_demands: BTreeMap::new(), bindings, missing }
    }

    pub fn demand(&self) -> &Demand {
        &self.demand
    }

    pub fn demand_of(&self, item: u32) -> &Demand {
        self.other_demands.get(&item).unwrap_or(&self.demand)
    }

    pub fn bindings(&self) -> &[Option<Binding>] {
        &self.bindings
    }

    pub fn missing(&self) -> &BTreeSet<u32> {
        &self.missing
    }

    /// The slots that are filled keep their sizes.
    pub fn set_demand(&mut self, demand: &Demand) {
        if self.demand != *demand {
            for (item, _) in (0..).zip(&self.bindings).filter(|(_, binding)| binding.is_some()) {
                self.other_demands.entry(item).or_insert_with(|| self.demand.clone());
            }
            self.other_demands.retain(|_, own| own != demand);
            self.demand = demand.clone();
        }
    }

    /// Those that fall away must be vacant.
    pub fn resize(&mut self, count: u32) {
        self.missing.extend(self.bindings.len() as u32..count);
        self.missing.split_off(&count);
        self.bindings.resize(count as usize, None);
    }

    pub fn fill(&mut self, tx: &mut Tx, item: u32, binding: Binding, demand: &Demand) {
        self.bindings[item as usize] = Some(binding);
        self.missing.remove(&item);
        if *demand != self.demand {
            self.other_demands.insert(item, demand.clone());
        }
        tx.mark(Key::Slot(self.job, item));
    }

    pub fn vacate(&mut self, tx: &mut Tx, item: u32) -> Option<(Binding, Demand)> {
        let binding = self.bindings[item as usize].take()?;
        self.missing.insert(item);
        tx.mark(Key::Slot(self.job, item));
        Some((binding, self.other_demands.remove(&item).unwrap_or_else(|| self.demand.clone())))
    }
}
