//! Finished runs and the ends of their logs, kept for `history_retention`.

mod archiver;
mod ledger;
mod sqlite;

use belfry_common::id::RunId;
use belfry_common::proto::{LogTail, RunRecord};
use belfry_common::time::UnixMillis;

pub use archiver::Archiver;
pub use ledger::LedgerReader;
pub use sqlite::SqliteHistory;

use crate::core::{ArchiveBatch, Entry, RunFilter};

/// Every method blocks.
pub trait History: Send + Sync {
    /// Durable when it returns, and harmless to repeat. Also applies the batch's `keepRuns`.
    fn archive(&self, batch: &ArchiveBatch) -> anyhow::Result<()>;

    /// Deletes some of the runs that ended by `cutoff`, and gives the earliest end that is left.
    fn prune(&self, cutoff: UnixMillis) -> anyhow::Result<Option<UnixMillis>>;

    fn run(&self, id: RunId) -> anyhow::Result<Option<Entry>>;

    fn runs(&self, filter: &RunFilter) -> anyhow::Result<Vec<RunRecord>>;

    fn log_tail(&self, run: RunId, item: u32, attempt_number: u32) -> anyhow::Result<Option<LogTail>>;
}
