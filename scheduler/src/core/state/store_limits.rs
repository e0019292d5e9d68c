//! Staying within what the store may hold.
//!
//! From three quarters of its limit, finished runs that the history has make way. The last eighth is kept
//! for jobs that hold little, so that a large job which fills the store does not stop the others.

use crate::core::{Core, Refusal};

#[derive(Clone, Copy, Debug)]
pub struct StoreLimit {
    pub bytes: usize,
    /// The setting that gives it.
    pub setting: &'static str,
}

/// What is about to be stored.
#[derive(Clone, Copy)]
pub(in crate::core) struct Growth {
    pub bytes: usize,
    /// How many runs or shards of its job may each hold as much.
    pub times: usize,
}

impl Growth {
    pub fn once(bytes: usize) -> Self {
        Self { bytes, times: 1 }
    }
}

const LITTLE_BYTES: usize = 16 << 10;
/// Keeps the commit that deletes them small.
const SHED_AT_ONCE: usize = 500;

impl Core {
    /// What the store says of itself after a commit.
    pub fn set_store_bytes(&mut self, bytes: usize) {
        self.status.set_store_bytes(bytes);
    }

    pub(in crate::core) fn check_store_space(&self) -> Result<(), Refusal> {
        self.check_store_space_for(Growth::once(0))
    }

    pub(in crate::core) fn check_store_space_for(&self, growth: Growth) -> Result<(), Refusal> {
        let eighths = if growth.bytes * growth.times > LITTLE_BYTES { 7 } else { 8 };
        let how = if eighths == 8 { "at" } else { "too near" };
        match self.config.store_limit {
            Some(limit) if self.passes_eighths(eighths, growth.bytes) => Err(Refusal::QueueFull(format!(
                "the store is {how} its limit of {} MiB ({}); delete jobs or runs, or raise it",
                limit.bytes >> 20,
                limit.setting
            ))),
            _ => Ok(()),
        }
    }

    /// Makes space for what is about to be stored, or refuses it.
    pub(in crate::core) fn make_store_space(&mut self, growth: Growth) -> Result<(), Refusal> {
        for _ in 0..SHED_AT_ONCE {
            if self.check_store_space_for(growth).is_ok() || !self.evict_oldest_run() {
                break;
            }
        }
        self.check_store_space_for(growth)
    }

    /// Counts what this tick adds until the store itself does.
    pub(in crate::core) fn note_growth(&mut self, bytes: usize) {
        self.status.set_store_bytes(self.status.store_bytes() + bytes);
        self.tx.workload().add_bytes(bytes);
    }

    pub(in crate::core) fn check_unfinished_limit(&self, count: usize) -> Result<(), Refusal> {
        let limit = self.config.max_unfinished_runs;
        if count == 0 {
            return Ok(());
        }
        if self.runs.count() + self.triggers.delayed().len() + count > limit {
            return Err(Refusal::QueueFull(format!("the store is at its limit of {limit} unfinished runs")));
        }
        self.check_store_space()
    }

    /// The store's limit, if the store is so near it that large things are refused.
    pub(in crate::core) fn near_limit(&self) -> Option<StoreLimit> {
        // Results of up to 512 KiB are refused a little before the last eighth begins.
        self.config.store_limit.filter(|limit| self.passes_eighths(7, (limit.bytes / 16).min(512 << 10)))
    }

    pub(in crate::core) fn shed_archived_runs(&mut self) {
        self.within_budget(|core| (core.passes_eighths(6, 0) && core.evict_oldest_run()).then_some(()));
        if self.passes_eighths(8, 0) && self.next_expiry().is_none() {
            self.shed_dead_letters(SHED_AT_ONCE / 10);
        }
    }

    /// Whether the store would hold this much of its limit, with `more` bytes.
    fn passes_eighths(&self, eighths: usize, more: usize) -> bool {
        let used = self.status.store_bytes().saturating_sub(self.tx.work_so_far().discarded_bytes());
        self.config.store_limit.is_some_and(|limit| used + more >= limit.bytes / 8 * eighths)
    }
}
