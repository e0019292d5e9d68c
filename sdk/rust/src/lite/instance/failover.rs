//! The items that a lost instance was running: queueing them, and taking them over.

use belfry_common::time::now_millis;

use super::LiteInstance;
use super::item_locks::Registered;
use crate::lite::Result;
use crate::lite::items::{Item, Mark, Occasion, as_json};
use crate::lite::layout::*;
use crate::lite::nodes::{Change, Nodes};
use crate::lite::runtime::warn;

impl LiteInstance {
    /// Clears what lost instances left. With failover, their running items go into the queue.
    pub(super) fn sweep(&self, nodes: &Nodes) -> Result {
        // In this order, an instance that has only just joined is not taken for lost.
        let (items, triggers, live) = (nodes.items()?, nodes.children(TRIGGERS)?, nodes.children(INSTANCES)?);
        for id in triggers.iter().filter(|id| !live.contains(id)) {
            nodes.delete(&trigger_path(id))?;
        }
        let (runs, fails_over) =
            self.read(|state| (state.item_locks.clone(), state.setup.config.fails_over()));
        let is_abandoned = |item: &&Item| {
            let is_ours = item.mark.as_ref().is_some_and(|mark| runs.contains_key(&mark.run));
            let is_lost = |id: &str| if id == self.id { !is_ours } else { !live.iter().any(|own| own == id) };
            item.is_busy() && item.workers().all(|(_, id)| is_lost(id))
        };
        for item in items.iter().filter(is_abandoned) {
            let mut changes = item.clearing();
            if fails_over && nodes.get(&orphan_path(item.number))?.is_none() {
                let mark = item.mark.as_ref().map(as_json).unwrap_or_default();
                changes.push(Change::Create(orphan_path(item.number), mark));
            }
            if nodes.commit(&changes)? {
                let fate = if fails_over { "waits for failover" } else { "is left unfinished" };
                warn(&self.job, format_args!("item {} lost its instance, and {fate}", item.number));
            }
        }
        Ok(())
    }

    /// Locks one item of the queue, if any is free.
    pub(super) fn take_over(&self, nodes: &Nodes) -> Result<Option<Registered<'_>>> {
        if !nodes.is_enabled(&self.ip)? {
            return Ok(None);
        }
        for number in nodes.numbers(ORPHANS)? {
            let (path, item) = (orphan_path(number), nodes.item(number)?);
            let Some(item) = item.filter(|item| !item.is_disabled && self.setup().config.fails_over()) else {
                nodes.delete(&path)?;
                continue;
            };
            let Some(queued) = nodes.text(&path)?.filter(|_| !item.is_busy()) else { continue };
            let unknown = Mark {
                occasion: Occasion { scheduled_at: now_millis(), trigger: None },
                attempt: 1,
                ..Mark::default()
            };
            let held = self.new_item_lock(Mark::read(&queued).unwrap_or(unknown));
            let mut changes = self.locking(&held.item_lock, &[&item]);
            changes.push(Change::Delete(path, None));
            // A refusal may be that of a repeat, after the first answer was lost.
            if nodes.exclusively(FAILOVER_LATCH, || nodes.commit(&changes))?
                || nodes.item(number)?.is_some_and(|item| item.is_locked_by(held.item_lock.mark.run))
            {
                held.item_lock.add(number);
                return Ok(Some(held));
            }
        }
        Ok(None)
    }
}
