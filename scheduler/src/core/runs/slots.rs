//! The capacity that a daemon holds between its attempts: one slot for each shard.

use std::collections::BTreeSet;

use belfry_common::id::JobUid;
use belfry_common::proto::Demand;

use crate::core::placement::Binding;
use crate::core::{Key, Tx};

#[derive(Clone)]
pub(in crate::core) struct Slots {
    job: JobUid,
    demand: Demand,
    /// By shard.
    bindings: Vec<Option<Binding>>,
    missing: BTreeSet<u32>,
}

impl Slots {
    pub fn vacant(job: JobUid, demand: Demand, count: u32) -> Self {
        Self { job, demand, bindings: vec![None; count as usize], missing: (0..count).collect() }
    }

    pub fn demand(&self) -> &Demand {
        &self.demand
    }

    pub fn bindings(&self) -> &[Option<Binding>] {
        &self.bindings
    }

    pub fn missing(&self) -> &BTreeSet<u32> {
        &self.missing
    }

    pub fn fill(&mut self, tx: &mut Tx, item: u32, binding: Binding) {
        self.bindings[item as usize] = Some(binding);
        self.missing.remove(&item);
        tx.mark(Key::Slot(self.job, item));
    }

    pub fn vacate(&mut self, tx: &mut Tx, item: u32) -> Option<Binding> {
        let binding = self.bindings[item as usize].take()?;
        self.missing.insert(item);
        tx.mark(Key::Slot(self.job, item));
        Some(binding)
    }
}
