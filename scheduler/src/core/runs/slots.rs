//! The room that a daemon holds between its attempts: one slot for each shard.

use std::collections::BTreeSet;

use belfry_common::id::JobUid;
use belfry_common::proto::Demand;

use crate::core::placement::Place;
use crate::core::{Key, Tx};

pub(in crate::core) struct Slots {
    job: JobUid,
    demand: Demand,
    /// By shard.
    places: Vec<Option<Place>>,
    missing: BTreeSet<u32>,
}

impl Slots {
    pub fn vacant(job: JobUid, demand: Demand, count: u32) -> Self {
        Self { job, demand, places: vec![None; count as usize], missing: (0..count).collect() }
    }

    pub fn demand(&self) -> &Demand {
        &self.demand
    }

    pub fn places(&self) -> &[Option<Place>] {
        &self.places
    }

    pub fn missing(&self) -> &BTreeSet<u32> {
        &self.missing
    }

    pub fn fill(&mut self, tx: &mut Tx, item: u32, place: Place) {
        self.places[item as usize] = Some(place);
        self.missing.remove(&item);
        tx.mark(Key::Slot(self.job, item));
    }

    pub fn vacate(&mut self, tx: &mut Tx, item: u32) -> Option<Place> {
        let place = self.places[item as usize].take()?;
        self.missing.insert(item);
        tx.mark(Key::Slot(self.job, item));
        Some(place)
    }
}
