//! Resources that are counted across the cluster, and who holds each.
//!
//! Every name in a `uses` is counted here, so a count that is defined later includes the work that already runs.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::{AttemptId, JobUid};
use belfry_common::proto::ResourceSpec;
use belfry_common::uses::Uses;

use super::fleet::AgentId;
use crate::core::{Table, Tx};

pub(in crate::core) const MAX_RESOURCES: usize = 10_000;

#[derive(Clone, Default)]
pub(in crate::core) struct Counts {
    specs: Table<ResourceSpec>,
    holders: BTreeMap<String, Holders>,
    /// The names of which something has been given back since placement last looked.
    returned: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::core) struct Holders {
    pub used: u64,
    pub attempts: BTreeMap<AttemptId, AgentId>,
    pub slots: BTreeMap<(JobUid, u32), AgentId>,
}

impl Counts {
    pub fn specs(&self) -> &Table<ResourceSpec> {
        &self.specs
    }

    pub fn holders(&self, name: &str) -> &Holders {
        static NONE: Holders = Holders { used: 0, attempts: BTreeMap::new(), slots: BTreeMap::new() };
        self.holders.get(name).unwrap_or(&NONE)
    }

    #[cfg(test)]
    pub fn in_use(&self) -> BTreeMap<&str, (u64, Vec<AttemptId>, usize)> {
        let summary = |own: &Holders| (own.used, own.attempts.keys().copied().collect(), own.slots.len());
        self.holders.iter().map(|(name, holders)| (name.as_str(), summary(holders))).collect()
    }

    /// Each name that has a count, with what one shard takes of it and what is free.
    pub fn among<'a>(&'a self, uses: &'a Uses) -> impl Iterator<Item = (&'a str, u64, u64)> {
        uses.iter().filter_map(|(name, amount)| {
            let free = u64::from(self.specs.get(name)?.count).saturating_sub(self.holders(name).used);
            Some((name.as_str(), u64::from(*amount), free))
        })
    }

    /// How many more such shards the counts allow.
    pub fn shards(&self, uses: &Uses) -> u64 {
        self.among(uses).map(|(_, each, free)| free / each).min().unwrap_or(u64::MAX)
    }

    pub fn has_changes(&self) -> bool {
        !self.returned.is_empty()
    }

    pub(super) fn take_returned(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.returned)
    }

    pub(super) fn define(&mut self, tx: &mut Tx, spec: ResourceSpec) {
        self.specs.insert(tx, spec.name.clone(), spec);
    }

    pub(super) fn undefine(&mut self, tx: &mut Tx, name: &str) {
        self.specs.remove(tx, name.to_owned());
    }

    pub fn take(&mut self, uses: &Uses) {
        self.edit(uses, |holders, amount| holders.used += amount);
    }

    pub fn give_back(&mut self, uses: &Uses) {
        self.edit(uses, |holders, amount| holders.used -= amount);
        self.returned.extend(uses.keys().cloned());
    }

    pub(super) fn add_attempt(&mut self, uses: &Uses, id: AttemptId, agent: AgentId) {
        self.edit(uses, |holders, _| {
            holders.attempts.insert(id, agent);
        });
    }

    pub(super) fn remove_attempt(&mut self, uses: &Uses, id: AttemptId) {
        self.edit(uses, |holders, _| {
            holders.attempts.remove(&id);
        });
    }

    pub(super) fn add_slot(&mut self, uses: &Uses, slot: (JobUid, u32), agent: AgentId) {
        self.edit(uses, |holders, _| {
            holders.slots.insert(slot, agent);
        });
    }

    pub(super) fn remove_slot(&mut self, uses: &Uses, slot: (JobUid, u32)) {
        self.edit(uses, |holders, _| {
            holders.slots.remove(&slot);
        });
    }

    fn edit(&mut self, uses: &Uses, edit: impl Fn(&mut Holders, u64)) {
        for (name, amount) in uses {
            let holders = self.holders.entry(name.clone()).or_default();
            edit(holders, u64::from(*amount));
            if *holders == Holders::default() {
                self.holders.remove(name);
            }
        }
    }
}
