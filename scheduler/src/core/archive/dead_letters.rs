//! Runs that used up their retries, kept whole until someone retries or dismisses them.

use std::collections::{BTreeMap, BTreeSet};

use belfry_common::id::RunId;
use belfry_common::proto::{DeadLetterRecord, RunRecord};
use belfry_common::time::UnixMillis;

use crate::core::{Core, Table};

const MAX_LETTERS: usize = 100_000;
const MAX_LETTERS_OF_JOB: usize = 10_000;

#[derive(Default)]
pub(in crate::core) struct DeadLetters {
    records: Table<DeadLetterRecord>,
    by_job: BTreeMap<String, BTreeSet<RunId>>,
    by_expiry: BTreeSet<(UnixMillis, RunId)>,
}

impl DeadLetters {
    pub fn records(&self) -> &Table<DeadLetterRecord> {
        &self.records
    }

    pub fn count_of(&self, job: &str) -> usize {
        self.by_job.get(job).map_or(0, BTreeSet::len)
    }

    pub fn next_expiry(&self) -> Option<UnixMillis> {
        self.by_expiry.first().map(|(expires_at, _)| *expires_at)
    }
}

impl Core {
    /// The newest first, from before this id.
    pub fn dead_letters(&self, job: Option<&str>, before: RunId) -> impl Iterator<Item = &RunRecord> {
        let of_job = job
            .and_then(|job| self.archive.dead_letters.by_job.get(job))
            .into_iter()
            .flat_map(move |ids| ids.range(..before).rev());
        let all =
            job.is_none().then(|| self.archive.dead_letters.records.range(..before).rev().map(|(id, _)| id));
        of_job.chain(all.into_iter().flatten()).filter_map(|id| Some(&self.run_with_shards(*id)?.run))
    }

    pub fn is_dead_letter(&self, id: RunId) -> bool {
        self.archive.dead_letters.records.contains_key(&id)
    }

    /// Returns whether it was one.
    pub fn dismiss_dead_letter(&mut self, id: RunId) -> bool {
        let letters = &mut self.archive.dead_letters;
        let Some(letter) = letters.records.remove(&mut self.tx, id) else { return false };
        letters.by_expiry.remove(&(letter.expires_at, id));
        if letters.by_job.get_mut(&letter.job_name).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            letters.by_job.remove(&letter.job_name);
        }
        if let Some(&job) = self.catalog.names().get(&letter.job_name) {
            self.watch_job(job);
        }
        self.unpin(id);
        true
    }

    pub(in crate::core) fn add_dead_letter(&mut self, run: &RunRecord) {
        if !self.catalog.names().contains_key(&run.job_name) {
            return;
        }
        let expires_at = self.tx.wall() + self.config.history_retention_ms as i64;
        self.restore_dead_letter(DeadLetterRecord {
            run_id: run.id,
            job_name: run.job_name.clone(),
            expires_at,
        });

        let of_job = &self.archive.dead_letters.by_job[&run.job_name];
        if let Some(&oldest) = of_job.first().filter(|_| of_job.len() > MAX_LETTERS_OF_JOB) {
            self.dismiss_dead_letter(oldest);
        }
        self.shed_dead_letters(self.archive.dead_letters.records.len().saturating_sub(MAX_LETTERS));
    }

    pub(in crate::core) fn restore_dead_letter(&mut self, letter: DeadLetterRecord) {
        let (id, letters) = (RunId(letter.run_id), &mut self.archive.dead_letters);
        letters.by_job.entry(letter.job_name.clone()).or_default().insert(id);
        letters.by_expiry.insert((letter.expires_at, id));
        letters.records.insert(&mut self.tx, id, letter);
        self.archive.finished_runs.pin(id);
    }

    pub(in crate::core) fn dismiss_dead_letters_of(&mut self, job: &str) {
        for id in self.archive.dead_letters.by_job.get(job).cloned().unwrap_or_default() {
            self.dismiss_dead_letter(id);
        }
    }

    pub(in crate::core) fn expire_dead_letters(&mut self) {
        self.shed_dead_letters(
            self.archive.dead_letters.by_expiry.range(..(self.tx.wall() + 1, RunId(0))).count(),
        );
    }

    pub(in crate::core) fn shed_dead_letters(&mut self, count: usize) {
        for (_, oldest) in self.archive.dead_letters.by_expiry.iter().take(count).copied().collect::<Vec<_>>()
        {
            self.dismiss_dead_letter(oldest);
        }
    }
}
