//! Cutting long work into ticks, so that timers and calls are served in between.
//!
//! Work is measured in the bytes that it makes a tick write, with a fixed amount for each small thing done.

use std::collections::VecDeque;

use crate::core::{Core, Key};

/// For the events before a tick, and again for each kind of work in it.
const BUDGET_BYTES: usize = 2 << 20;
/// A thousand small things use up a budget.
const SMALL_THING_BYTES: usize = 2 << 10;

#[derive(Clone, Default)]
pub(in crate::core) struct Workload {
    done: usize,
    /// A budget ran out in this tick, and in the last one.
    is_cut: bool,
    was_cut: bool,
    /// Records that nothing reads any more, each with its size.
    discarded: VecDeque<(Key, usize)>,
    discarded_bytes: usize,
}

/// The amount of work done at which one kind of work stops for this tick.
#[derive(Clone, Copy)]
pub(in crate::core) struct Budget(usize);

impl Workload {
    pub fn add_bytes(&mut self, bytes: usize) {
        self.done += bytes;
    }

    pub fn add_small_thing(&mut self) {
        self.done += SMALL_THING_BYTES;
    }

    pub fn budget(&self) -> Budget {
        Budget(self.done + BUDGET_BYTES)
    }

    /// If it is, the next tick comes at once.
    pub fn has_spent(&mut self, budget: Budget) -> bool {
        let is_spent = self.done >= budget.0;
        self.is_cut |= is_spent;
        is_spent
    }

    /// Deletes the record in this tick or a later one. If a crash comes first, the loader finds it again.
    pub fn discard(&mut self, key: Key, bytes: usize) {
        self.discarded.push_back((key, bytes));
        self.discarded_bytes += bytes;
    }

    pub fn discarded_bytes(&self) -> usize {
        self.discarded_bytes
    }
}

impl Core {
    /// Whether the events so far are enough for one commit.
    pub fn has_enough_for_a_tick(&self) -> bool {
        self.tx.work_so_far().done >= BUDGET_BYTES
    }

    /// Does `work` until it gives `None` or a budget is spent.
    pub(in crate::core) fn within_budget(&mut self, mut work: impl FnMut(&mut Self) -> Option<()>) {
        let budget = self.tx.workload().budget();
        while !self.tx.workload().has_spent(budget) && work(self).is_some() {
            self.tx.workload().add_small_thing();
        }
    }

    pub(in crate::core) fn finish_workload(&mut self) {
        self.within_budget(|core| {
            let (key, bytes) = core.tx.workload().discarded.pop_front()?;
            core.tx.workload().discarded_bytes -= bytes;
            core.tx.workload().add_bytes(bytes);
            core.tx.mark(key);
            Some(())
        });
        let workload = self.tx.workload();
        workload.done = 0;
        workload.was_cut = std::mem::take(&mut workload.is_cut);
    }

    pub(in crate::core) fn has_work_left(&self) -> bool {
        self.tx.work_so_far().was_cut
    }
}
