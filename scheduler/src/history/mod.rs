//! Finished runs and the ends of their logs, kept for `history_retention`.

mod archiver;
mod damage;
mod isolation;
mod ledger;
mod minutes;
mod pieces;
mod search;
mod sql;
mod sqlite;
mod traces;

#[cfg(test)]
mod suite;

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use belfry_common::id::RunId;
use belfry_common::proto::{LogRecord, LogTail, MinuteRecord, RunRecord};
use belfry_common::time::UnixMillis;
use prost::Message;

pub use archiver::Archiver;
pub use damage::DamagedHistory;
pub use ledger::LedgerReader;
pub use sql::SqlHistory;
pub use sqlite::SqliteHistory;
pub use traces::{TraceSearch, TraceTable};

use crate::core::{ArchiveBatch, Entry, RunFilter};

/// Keeps each pruning transaction short.
const PRUNED_AT_ONCE: i64 = 2000;
const EXPORTED_AT_ONCE: i64 = 200;
const EXPORTED_BYTES_AT_ONCE: usize = 16 << 20;

/// Every method blocks.
pub trait History: Send + Sync {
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

    fn run(&self, id: RunId) -> anyhow::Result<Option<Entry>>;

    /// A run without its shards.
    fn summary(&self, id: RunId) -> anyhow::Result<Option<RunRecord>>;

    fn runs(&self, filter: &RunFilter) -> anyhow::Result<Vec<RunRecord>>;

    /// Ignores the filter's limit.
    fn count(&self, filter: &RunFilter) -> anyhow::Result<u64>;

    fn log_tail(&self, run: RunId, item: u32, attempt_number: u32) -> anyhow::Result<Option<LogTail>>;

    /// The next few in the order of their ids, for a backup.
    fn runs_after(&self, id: RunId) -> anyhow::Result<Vec<Entry>>;

    /// The next few in the order of run, shard and attempt number.
    fn logs_after(&self, previous: &LogRecord) -> anyhow::Result<Vec<LogRecord>>;

    /// In order, beginning with the last one before `from`.
    fn minutes(&self, from: UnixMillis) -> anyhow::Result<Vec<MinuteRecord>>;

    /// How many rows match, and a page of them. It may be slow, so it has a connection of its own.
    fn traces(&self, search: &TraceSearch) -> anyhow::Result<(i64, Vec<Vec<String>>)>;
}

/// Reads runs until they are enough for one call of `runs_after`.
fn some_entries<T>(
    rows: Vec<T>,
    read: impl Fn(T) -> anyhow::Result<Option<Entry>>,
) -> anyhow::Result<Vec<Entry>> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for row in rows {
        let Some(entry) = read(row)? else { continue };
        bytes += entry.record_sizes().sum::<usize>();
        entries.push(entry);
        if bytes >= EXPORTED_BYTES_AT_ONCE {
            break;
        }
    }
    Ok(entries)
}

fn decode<T: Message + Default>(blob: &[u8]) -> anyhow::Result<T> {
    T::decode(blob).context("a record in the history is damaged")
}

fn encode_tail(log: &LogRecord) -> Vec<u8> {
    log.tail.as_ref().map(Message::encode_to_vec).unwrap_or_default()
}

fn decode_log([run_id, item, number]: [i64; 3], tail: &[u8]) -> anyhow::Result<LogRecord> {
    let (run_id, item, number) = (run_id as u64, item as u32, number as u32);
    Ok(LogRecord { run_id, item, number, tail: Some(decode(tail)?), ..Default::default() })
}

/// A panic rolls its transaction back, so the connection is still good.
fn lock<T>(connection: &Mutex<T>) -> MutexGuard<'_, T> {
    connection.lock().unwrap_or_else(PoisonError::into_inner)
}
