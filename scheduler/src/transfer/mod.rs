//! Moving data in and out without a running scheduler: backup, restore, and the import from ElasticJob.
//! Everything here blocks, and needs a runtime on other threads.

mod backup;
mod elasticjob;
mod file;
mod import;
mod lite;
mod report;
mod restore;

use std::fmt;

use belfry_common::app::artifact_digest;
use belfry_common::proto::{Record, VersionRecord, backup_item, record};
use tokio::runtime::Handle;

pub use backup::backup;
pub use import::{ImportOptions, import};
pub use report::ImportReport;
pub use restore::{RestoreOptions, restore, restore_history_only};

use crate::election::{DataDirLock, ensure_no_candidates, lock_data_dir};
use crate::storage::Storage;

/// The app's name and its upload's digest, if the record has an app that was uploaded.
fn upload_of(record: &Record) -> Option<(&str, &str)> {
    let (record::Kind::App(app) | record::Kind::Version(VersionRecord { app: Some(app), .. })) =
        record.kind.as_ref()?
    else {
        return None;
    };
    let app = app.spec.as_ref()?;
    Some((&app.name, artifact_digest(&app.url)?))
}

/// What a backup holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contents {
    apps: usize,
    jobs: usize,
    unfinished_runs: usize,
    finished_runs: usize,
}

impl Contents {
    fn count(&mut self, item: &backup_item::Kind) {
        match item {
            backup_item::Kind::Record(record) => match &record.kind {
                Some(record::Kind::App(_)) => self.apps += 1,
                Some(record::Kind::Job(_)) => self.jobs += 1,
                Some(record::Kind::Run(run)) if !run.state().is_final() => self.unfinished_runs += 1,
                // An archived one is counted with the history.
                Some(record::Kind::Run(run)) if !run.archived => self.finished_runs += 1,
                _ => {}
            },
            backup_item::Kind::Run(_) => self.finished_runs += 1,
            _ => {}
        }
    }
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { apps, jobs, unfinished_runs, finished_runs } = self;
        write!(
            f,
            "apps: {apps}, jobs: {jobs}, unfinished runs: {unfinished_runs}, finished runs: {finished_runs}"
        )
    }
}

/// Fails if a scheduler is using the store, and keeps one from starting in `data_dir`.
fn shut_out_schedulers(storage: &Storage, runtime: &Handle) -> anyhow::Result<DataDirLock> {
    let lock = lock_data_dir(&storage.data_dir)?;
    if let Some(election) = &storage.election {
        ensure_no_candidates(election, runtime)?;
    }
    Ok(lock)
}

fn wall_micros() -> u64 {
    belfry_common::time::now_millis().max(0) as u64 * 1000
}
