//! Taking items for a firing, making sure of them, and giving them back.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::sharding::Allocation;
use super::{LiteInstance, Phase};
use crate::Canceller;
use crate::context::lock;
use crate::lite::Result;
use crate::lite::items::*;
use crate::lite::layout::{ITEMS, SHARDING, instance_path};
use crate::lite::nodes::{Change, Nodes};
use crate::lite::runtime::warn;
use crate::lite::setup::Setup;

/// Keeps a transaction well below ZooKeeper's limit.
const LOCKS_AT_ONCE: usize = 500;

/// One instance's hold on items, for one firing.
pub(super) struct ItemLock {
    pub setup: Arc<Setup>,
    pub mark: Mark,
    /// Those that have not ended, by number.
    pub items: Mutex<BTreeMap<u32, Canceller>>,
}

/// While it lives, the watcher knows that the lock's nodes are not left over from an earlier process.
pub(super) struct Registered<'a> {
    instance: &'a LiteInstance,
    pub item_lock: Arc<ItemLock>,
}

impl ItemLock {
    pub fn is_takeover(&self) -> bool {
        self.mark.attempt > 1
    }

    pub fn add(&self, number: u32) {
        lock(&self.items).entry(number).or_default();
    }

    pub fn unfinished(&self) -> BTreeMap<u32, Canceller> {
        lock(&self.items).clone()
    }

    pub fn cancel_all(&self) {
        lock(&self.items).values().for_each(Canceller::cancel);
    }
}

impl Drop for Registered<'_> {
    fn drop(&mut self) {
        self.instance.update(|state| state.item_locks.remove(&self.item_lock.mark.run));
    }
}

impl LiteInstance {
    /// `earlier` gives the occasion, and the attempts so far.
    pub(super) fn new_item_lock(&self, earlier: Mark) -> Registered<'_> {
        // JSON readers hold 53 bits exactly.
        let mark = Mark { run: rand::random::<u64>() >> 11, attempt: earlier.attempt + 1, ..earlier };
        let item_lock = Arc::new(ItemLock { setup: self.setup(), mark, items: Mutex::default() });
        self.update(|state| state.item_locks.insert(item_lock.mark.run, item_lock.clone()));
        Registered { instance: self, item_lock }
    }

    /// Locks its own items, less those that are disabled, run elsewhere or done. Also gives all that it
    /// owns. `None` if the instance stops first.
    pub(super) fn lock_own(&self, occasion: Occasion) -> Result<Option<(Registered<'_>, Vec<u32>)>> {
        let first = Mark { occasion, instance: self.id.clone(), ..Mark::default() };
        let mut held = self.new_item_lock(first.clone());
        let mut has_written = false;
        let owned = self.watch_for(Phase::Finishing, None, |nodes| {
            loop {
                // The settings may change while it waits.
                if !has_written && !Arc::ptr_eq(&held.item_lock.setup, &self.setup()) {
                    held = self.new_item_lock(first.clone());
                }
                if !nodes.is_enabled(&self.ip)? {
                    return Ok(Some(Vec::new()));
                }
                let count = held.item_lock.setup.config.sharding_total_count;
                let Some(allocation) = self.allocation(nodes, occasion, count)? else { return Ok(None) };
                has_written = true;
                if let Some(owned) = self.lock_from(nodes, &held.item_lock, allocation)? {
                    return Ok(Some(owned));
                }
                if self.has_reached(Phase::Finishing) {
                    return Ok(Some(Vec::new()));
                }
            }
        })?;
        Ok(owned.map(|owned| (held, owned)))
    }

    /// `None` if the registry has changed since it was read.
    fn lock_from(
        &self,
        nodes: &Nodes,
        item_lock: &ItemLock,
        allocation: Allocation,
    ) -> Result<Option<Vec<u32>>> {
        let Allocation { mut items, version } = allocation;
        let count = item_lock.setup.config.sharding_total_count;
        items
            .retain(|item| item.owner.as_ref() == Some(&self.id) && !item.is_disabled && item.number < count);
        // The answer to an earlier try may have been lost.
        for item in items.iter().filter(|item| item.is_locked_by(item_lock.mark.run)) {
            item_lock.add(item.number);
        }
        let free: Vec<_> =
            items.iter().filter(|item| !item.is_busy() && !item.has_had(item_lock.mark.occasion)).collect();
        for piece in free.chunks(LOCKS_AT_ONCE) {
            let mut changes = vec![Change::Check(SHARDING.into(), Some(version))];
            changes.extend(self.locking(item_lock, piece));
            changes.extend(
                piece
                    .iter()
                    .filter(|item| item.has_misfired)
                    .map(|item| Change::Delete(item.path(MISFIRE), None)),
            );
            if !nodes.commit(&changes)? {
                return Ok(None);
            }
            for item in piece.iter() {
                item_lock.add(item.number);
            }
        }
        Ok(Some(items.iter().map(|item| item.number).collect()))
    }

    /// The changes that mark items as this lock's.
    pub(super) fn locking(&self, item_lock: &ItemLock, items: &[&Item]) -> Vec<Change> {
        let (config, id) = (&item_lock.setup.config, || self.id.clone());
        let mut changes = vec![
            Change::Check(instance_path(&self.id), None),
            Change::Set(ITEMS.into(), String::new(), None),
        ];
        for item in items {
            changes.push(item.marking(&item_lock.mark));
            match (config.monitor_execution, config.failover) {
                (true, true) => changes.push(Change::Create(item.path(RUNNER), id())),
                (true, false) => changes.push(Change::CreateEphemeral(item.path(RUNNER), id())),
                (false, _) => {}
            }
            if item_lock.is_takeover() {
                changes.push(Change::CreateEphemeral(item.path(TAKER), id()));
                changes.push(Change::Create(item.path(LASTING_TAKER), id()));
            }
        }
        changes
    }

    /// Asks the quorum whether the item is still this lock's, as it may have been lost while the process
    /// was frozen. Gives its fencing token if so.
    pub(super) fn confirm(&self, nodes: &Nodes, item_lock: &ItemLock, number: u32) -> Result<Option<u64>> {
        while let Some(item) = self.item_of(nodes, item_lock, number)? {
            let present = Change::Check(instance_path(&self.id), None);
            let mut checks = vec![present, Change::Check(item_path(number), Some(item.version))];
            checks.extend(
                item_lock.setup.config.monitor_execution.then(|| Change::Check(item.path(RUNNER), None)),
            );
            if nodes.commit(&checks)? {
                return Ok(Some(item.marked_in as u64));
            }
            if !self.renew(nodes, item_lock, number)? {
                break;
            }
        }
        Ok(None)
    }

    /// After a break, keeps the running items that nobody has taken, and cancels the others.
    pub(super) fn renew_item_locks(&self, nodes: &Nodes) -> Result {
        for item_lock in self.read(|state| state.item_locks.clone()).into_values() {
            for (number, canceller) in item_lock.unfinished() {
                if !self.renew(nodes, &item_lock, number)? && lock(&item_lock.items).contains_key(&number) {
                    warn(
                        &self.job,
                        format_args!("item {number} went to another instance, so it is cancelled here"),
                    );
                    canceller.cancel();
                }
            }
        }
        Ok(())
    }

    /// Writes the lock's nodes again, on this session.
    fn renew(&self, nodes: &Nodes, item_lock: &ItemLock, number: u32) -> Result<bool> {
        while let Some(item) = self.item_of(nodes, item_lock, number)?
            && nodes.get(&instance_path(&self.id))?.is_some()
        {
            let mut changes = item.clearing();
            changes.extend(nodes.unqueueing(number, item_lock.mark.run)?);
            changes.extend(self.locking(item_lock, &[&item]));
            // Asked after the read: a release that comes later raises the version, and so fails this.
            let unfinished = lock(&item_lock.items).contains_key(&number);
            if !unfinished || nodes.commit(&changes)? {
                return Ok(unfinished);
            }
        }
        Ok(false)
    }

    /// An item that is not released is taken over when this instance has gone.
    pub(super) fn release(&self, item_lock: &ItemLock, number: u32) -> Result {
        lock(&item_lock.items).remove(&number);
        if !item_lock.setup.config.monitor_execution {
            return Ok(());
        }
        self.persistently(|nodes| {
            while let Some(item) = self.item_of(nodes, item_lock, number)? {
                let mut changes = item.clearing();
                changes.extend(nodes.unqueueing(number, item_lock.mark.run)?);
                // A new version, so that a renewal or a sweep that read it before this fails.
                changes.push(item.marking(&item_lock.mark));
                if nodes.commit(&changes)? {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Unless another has locked it since. ElasticJob's instances write no mark, only their ids.
    fn item_of(&self, nodes: &Nodes, item_lock: &ItemLock, number: u32) -> Result<Option<Item>> {
        let is_own = |item: &Item| {
            item.is_locked_by(item_lock.mark.run) && item.workers().all(|(_, id)| id == self.id)
        };
        Ok(nodes.item(number)?.filter(is_own))
    }
}
