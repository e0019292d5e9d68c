//! Resharding, which the leader does when a firing waits for it.
//!
//! A firing runs wholly with the old owners or wholly with the new: once an item has been locked for
//! it, resharding is put off to the next. So no item falls between two owners, or is run by both.

use std::sync::atomic::Ordering;

use super::{LiteInstance, Phase};
use crate::jobs::guarded;
use crate::lite::Result;
use crate::lite::items::{Item, OWNER, Occasion, as_json, item_path};
use crate::lite::layout::*;
use crate::lite::nodes::{Change, Node, Nodes};
use crate::lite::runtime::warn;
use crate::lite::setup::Setup;

/// The items with owners that hold for a firing.
pub(super) struct Allocation {
    pub items: Vec<Item>,
    /// Fails once they have been dealt out again.
    pub version: i32,
}

/// The firing that waits for a flagged resharding, unless it has begun without.
pub(super) fn awaiting(flag: &Node, items: &[Item]) -> Option<Occasion> {
    serde_json::from_str(&flag.text).ok().filter(|occasion| !has_begun(*occasion, items))
}

fn has_begun(occasion: Occasion, items: &[Item]) -> bool {
    items.iter().any(|item| item.has_had(occasion))
}

impl LiteInstance {
    /// `None` while the firing must wait for the leader.
    pub(super) fn allocation(
        &self,
        nodes: &Nodes,
        occasion: Occasion,
        count: u32,
    ) -> Result<Option<Allocation>> {
        let Some(version) = nodes.get(SHARDING)?.map(|node| node.stat.version) else {
            return nodes.ensure(SHARDING).map(|()| None);
        };
        let (flag, items) = (nodes.get(SHARDING_DUE)?, nodes.items()?);
        let is_whole = items.len() == count as usize && items.iter().all(|item| item.owner.is_some());
        match flag {
            _ if has_begun(occasion, &items) => {}
            None if is_whole => {}
            None => return nodes.flag_resharding().map(|()| None),
            Some(flag) if awaiting(&flag, &items).is_some() => return Ok(None),
            Some(flag) => {
                let knock = Change::Set(SHARDING_DUE.into(), as_json(&occasion), Some(flag.stat.version));
                return nodes.commit(&[knock]).map(|_| None);
            }
        }
        Ok(Some(Allocation { items, version }))
    }

    pub(super) fn reshard_if_awaited(&self, nodes: &Nodes) -> Result {
        loop {
            let flag = nodes.get(SHARDING_DUE)?;
            self.read(|state| {
                self.yields.store(flag.is_some() || state.phase > Phase::Working, Ordering::Relaxed)
            });
            let Some(flag) = flag.filter(|flag| !flag.text.is_empty()) else { return Ok(()) };
            if !self.leads(nodes)? {
                return Ok(());
            }
            let (item_locks, items) = (nodes.get(ITEMS)?.map(|node| node.stat.version), nodes.items()?);
            let instances = nodes.staying_instances()?;
            let is_idle = items.iter().all(|item| item.runner.is_none());
            let Some(occasion) = awaiting(&flag, &items).filter(|_| is_idle && !instances.is_empty()) else {
                return Ok(());
            };
            nodes.commit(&[Change::CreateEphemeral(SHARDING_UNDER_WAY.into(), String::new())])?;
            let mut changes = self.deal(nodes, &items, &instances)?;
            changes.extend([
                Change::Check(ITEMS.into(), item_locks),
                Change::Set(SHARDING.into(), as_json(&occasion), None),
                Change::Delete(SHARDING_DUE.into(), Some(flag.stat.version)),
                Change::Delete(SHARDING_UNDER_WAY.into(), None),
            ]);
            match nodes.commit(&changes)? {
                true => tracing::info!("job '{}': dealt its items out to {}", self.job, instances.join(", ")),
                false => nodes.delete(SHARDING_UNDER_WAY)?,
            }
        }
    }

    /// The firing for which the items were last dealt out, if this instance was there to get some.
    pub(super) fn dealt_in_for(&self, nodes: &Nodes) -> Result<Option<Occasion>> {
        let (dealing, own) = (nodes.get(SHARDING)?, nodes.get(&instance_path(&self.id))?);
        let since_joining = dealing.zip(own).filter(|(dealing, own)| dealing.stat.mzxid > own.stat.czxid);
        Ok(since_joining.and_then(|(dealing, _)| serde_json::from_str(&dealing.text).ok()))
    }

    /// Makes and deletes items to match their count, and gives the changes of owner.
    fn deal(&self, nodes: &Nodes, items: &[Item], instances: &[String]) -> Result<Vec<Change>> {
        let owners = self.owners(&self.setup(), instances);
        for item in items.iter().filter(|item| item.number as usize >= owners.len()) {
            nodes.delete(&item_path(item.number))?;
        }
        let (mut new, mut changes) = (Vec::new(), Vec::new());
        for (number, owner) in (0..).zip(owners.into_iter().map(|index| instances[index].clone())) {
            let item =
                items.binary_search_by_key(&number, |item| item.number).ok().map(|index| &items[index]);
            new.extend(item.is_none().then(|| Change::Create(item_path(number), String::new())));
            let path = format!("{}/{OWNER}", item_path(number));
            match item.and_then(|item| item.owner.as_ref()) {
                Some(old) if *old == owner => {}
                Some(_) => changes.push(Change::Set(path, owner, None)),
                None => changes.push(Change::Create(path, owner)),
            }
        }
        nodes.commit(&new).map(|_| changes)
    }

    /// A strategy that fails must not stop the job.
    fn owners(&self, setup: &Setup, instances: &[String]) -> Vec<usize> {
        let count = setup.config.sharding_total_count;
        let is_whole = |owners: &Vec<usize>| {
            owners.len() == count as usize && owners.iter().all(|index| *index < instances.len())
        };
        guarded(|| Ok(setup.strategy.shard(&self.job, count, instances)))
            .ok()
            .filter(is_whole)
            .unwrap_or_else(|| {
                warn(
                    &self.job,
                    "its strategy did not give each item an instance, so they are dealt out in turn",
                );
                (0..count as usize).map(|item| item % instances.len()).collect()
            })
    }

    /// The periodic check, for what no event has shown.
    pub(super) fn reconcile(&self, nodes: &Nodes) -> Result {
        self.sweep(nodes)?;
        let (items, live) = (nodes.items()?, nodes.available_instances()?);
        let is_ownerless = |item: &Item| item.owner.as_ref().is_none_or(|owner| !live.contains(owner));
        if !self.setup().config.static_sharding
            && items.iter().any(is_ownerless)
            && nodes.get(SHARDING_DUE)?.is_none()
        {
            nodes.flag_resharding()?;
        }
        Ok(())
    }
}
