//! Finished runs and the ends of their logs, kept for `history_retention`.

mod archiver;
mod damage;
mod isolation;
mod minutes;
mod pieces;
mod reads;
mod run_reader;
mod search;
mod sql;
mod sqlite;
mod traces;

#[cfg(test)]
mod suite;

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use belfry_common::proto::{LogRecord, MinuteRecord};
use belfry_common::time::UnixMillis;
use prost::Message;

pub use archiver::Archiver;
pub use damage::DamagedHistory;
pub use reads::HistoryReads;
pub use run_reader::RunReader;
pub use sql::SqlHistory;
pub use sqlite::SqliteHistory;
pub use traces::{TraceSearch, TraceTable};

use crate::core::ArchiveBatch;

/// Keeps each pruning transaction short.
const PRUNED_AT_ONCE: i64 = 2000;

/// Every method blocks.
pub trait History: HistoryReads + Send + Sync {
    /// Durable when it returns, and harmless to repeat. Also applies the batch's `keepRuns`. A history
    /// that schedulers share refuses a batch of an older epoch than it has seen.
    fn archive(&self, batch: &ArchiveBatch) -> anyhow::Result<()>;

    /// Whether an error of `archive` says that it takes nothing now, whatever the batch.
    fn is_outage(&self, error: &anyhow::Error) -> bool;

    /// Since when it lacks runs that it once had, and why.
    fn loss(&self) -> Option<(UnixMillis, String)> {
        None
    }

    /// Deletes some of the runs that ended by `cutoff`, and gives the earliest end that is left.
    fn prune(&self, cutoff: UnixMillis) -> anyhow::Result<Option<UnixMillis>>;

    /// In order, beginning with the last one before `from`.
    fn minutes(&self, from: UnixMillis) -> anyhow::Result<Vec<MinuteRecord>>;

    /// How many rows match, and a page of them. It may be slow, so it has a connection of its own.
    fn traces(&self, search: &TraceSearch) -> anyhow::Result<(i64, Vec<Vec<String>>)>;
}

fn decode<T: Message + Default>(blob: &[u8]) -> anyhow::Result<T> {
    T::decode(blob).context("a record in the history is damaged")
}

fn encode_tail(log: &LogRecord) -> Vec<u8> {
    log.tail.as_ref().map(Message::encode_to_vec).unwrap_or_default()
}

/// A panic rolls its transaction back, so the connection is still good.
fn lock<T>(connection: &Mutex<T>) -> MutexGuard<'_, T> {
    connection.lock().unwrap_or_else(PoisonError::into_inner)
}
