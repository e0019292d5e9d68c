//! Finished runs, from their end until the history has them and nothing needs them in the store.

pub(super) mod archiving;
mod dead_letters;
mod finished_runs;
pub(super) mod run_index;

use belfry_common::id::RunId;

use archiving::Archiving;
use dead_letters::DeadLetters;
use finished_runs::FinishedRuns;
use run_index::RunIndex;

#[derive(Default)]
pub(super) struct Archive {
    finished_runs: FinishedRuns,
    archiving: Archiving,
    dead_letters: DeadLetters,
}

impl Archive {
    /// Of all runs in memory, finished or not.
    pub fn index(&self) -> &RunIndex {
        &self.finished_runs.index
    }

    pub fn index_mut(&mut self) -> &mut RunIndex {
        &mut self.finished_runs.index
    }

    /// Keeps the run in the store until `Core::unpin`.
    pub fn pin(&mut self, id: RunId) {
        self.finished_runs.pin(id);
    }

    #[cfg(test)]
    pub fn pins(&self) -> &foldhash::HashMap<RunId, u32> {
        self.finished_runs.pins()
    }

    pub fn archiving(&self) -> &Archiving {
        &self.archiving
    }

    pub fn dead_letters(&self) -> &DeadLetters {
        &self.dead_letters
    }
}
