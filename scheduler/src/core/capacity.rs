//! Staying within what the store can hold.

use super::{Core, Refusal};

/// What the store says of itself after a commit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Fullness {
    #[default]
    Roomy,
    /// Finished runs that the history has must make way.
    Tight,
    /// With the limit that was reached.
    Full(String),
}

/// Keeps the commit that deletes them small.
const SHED_AT_ONCE: usize = 500;

impl Core {
    pub fn set_fullness(&mut self, fullness: Fullness) {
        self.fullness = fullness;
    }

    pub(super) fn check_store_room(&self) -> Result<(), Refusal> {
        match &self.fullness {
            Fullness::Full(limit) => Err(Refusal::QueueFull(limit.clone())),
            Fullness::Roomy | Fullness::Tight => Ok(()),
        }
    }

    pub(super) fn check_room_for_runs(&self, count: usize) -> Result<(), Refusal> {
        let limit = self.config.max_unfinished_runs;
        if count == 0 {
            return Ok(());
        }
        if self.runs.len() + self.delayed.len() + count > limit {
            return Err(Refusal::QueueFull(format!("the store is at its limit of {limit} unfinished runs")));
        }
        self.check_store_room()
    }

    pub(super) fn shed_archived_runs(&mut self) {
        if self.fullness != Fullness::Roomy {
            self.evict_oldest_runs(SHED_AT_ONCE);
        }
        if matches!(self.fullness, Fullness::Full(_)) && self.next_expiry().is_none() {
            self.shed_dead_letters(SHED_AT_ONCE / 10);
        }
    }
}
