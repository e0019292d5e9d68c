//! The queries of runs and logs, which are the same SQL on every kind of database.

use belfry_common::id::RunId;
use belfry_common::proto::{LogRecord, LogTail, RunRecord, RunState};
use belfry_connect::sql::Row;
use belfry_connect::sql::Value::{self, Int, Text};
use prost::Message;

use super::decode;
use super::pieces::read_run;
use super::search::Search;
use crate::core::{RunFilter, RunWithShards};

const EXPORTED_AT_ONCE: i64 = 200;
const EXPORTED_BYTES_AT_ONCE: usize = 16 << 20;

/// Where the stored formats differ.
pub struct Names {
    /// Of the tables.
    pub prefix: &'static str,
    /// The column of `logs` with the attempt's number.
    pub attempt: &'static str,
}

/// Every method blocks.
pub trait HistoryReads {
    fn names(&self) -> Names;

    fn select(&self, query: &str, values: &[Value]) -> anyhow::Result<Vec<Row>>;

    /// For a query that may read every row.
    fn select_slowly(&self, query: &str, values: &[Value]) -> anyhow::Result<Vec<Row>> {
        self.select(query, values)
    }

    /// Adds what this kind of database can say about an error in decoding its rows.
    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        error
    }

    fn run(&self, id: RunId) -> anyhow::Result<Option<RunWithShards>> {
        Ok(entries(self, "id = ?", id)?.pop())
    }

    /// A run without its shards.
    fn summary(&self, id: RunId) -> anyhow::Result<Option<RunRecord>> {
        let query = format!("SELECT run FROM {}runs WHERE id = ?", self.names().prefix);
        Ok(records(self, &query, &[Int(id.0 as i64)])?.pop())
    }

    fn runs(&self, filter: &RunFilter) -> anyhow::Result<Vec<RunRecord>> {
        let query = Search::of(filter, self.names().prefix).page(filter.limit);
        records(self, &query, filter.job.as_deref().map(Text).as_slice())
    }

    /// Ignores the filter's limit.
    fn count(&self, filter: &RunFilter) -> anyhow::Result<u64> {
        // Most runs succeed, so where all are quickly counted, it is quicker to take the others away.
        let of_any_state = || Search::of(&RunFilter { state: None, ..filter.clone() }, self.names().prefix);
        if filter.state == Some(RunState::Succeeded) && of_any_state().has_shortcut() {
            let count = |state| self.count(&RunFilter { state, ..filter.clone() });
            let others = [RunState::Failed, RunState::Cancelled, RunState::Skipped];
            let others: anyhow::Result<u64> = others.into_iter().map(Some).map(count).sum();
            return Ok(count(None)?.saturating_sub(others?));
        }
        let query = Search::of(filter, self.names().prefix).count();
        let rows = self.select_slowly(&query, filter.job.as_deref().map(Text).as_slice())?;
        rows.iter().map(|row| Ok(row.int(0)? as u64)).sum()
    }

    fn log_tail(&self, run: RunId, item: u32, attempt_number: u32) -> anyhow::Result<Option<LogTail>> {
        let Names { prefix, attempt } = self.names();
        let query = format!("SELECT tail FROM {prefix}logs WHERE run_id = ? AND item = ? AND {attempt} = ?");
        Ok(records(self, &query, &[run.0 as i64, item.into(), attempt_number.into()].map(Int))?.pop())
    }

    /// The next few in the order of their ids, for a backup.
    fn runs_after(&self, id: RunId) -> anyhow::Result<Vec<RunWithShards>> {
        // The sizes come first, because a query's rows are all in memory at once.
        let prefix = self.names().prefix;
        let query = format!("SELECT length(shards) FROM {prefix}runs WHERE id > ? ORDER BY id LIMIT ?");
        let (mut count, mut bytes) = (0, 0);
        for row in self.select(&query, &[Int(id.0 as i64), Int(EXPORTED_AT_ONCE)])? {
            count += 1;
            bytes += row.int(0).map_err(|error| self.explain(error))? as usize;
            if bytes >= EXPORTED_BYTES_AT_ONCE {
                break;
            }
        }
        entries(self, &format!("id > ? ORDER BY id LIMIT {count}"), id)
    }

    /// The next few in the order of run, shard and attempt number.
    fn logs_after(&self, previous: &LogRecord) -> anyhow::Result<Vec<LogRecord>> {
        let Names { prefix, attempt } = self.names();
        let key = format!("run_id, item, {attempt}");
        // The first condition is for MariaDB, which uses no index to compare rows.
        let query = format!(
            "SELECT {key}, tail FROM {prefix}logs WHERE run_id >= ? AND ({key}) > (?, ?, ?) ORDER BY {key} LIMIT ?"
        );
        let run = previous.run_id as i64;
        let values = [run, run, previous.item.into(), previous.number.into(), EXPORTED_AT_ONCE].map(Int);
        let log = |row: &Row| {
            Ok(LogRecord {
                run_id: row.int(0)? as u64,
                item: row.int(1)? as u32,
                number: row.int(2)? as u32,
                tail: Some(decode(row.bytes(3)?)?),
                ..Default::default()
            })
        };
        let logs: anyhow::Result<_> = self.select(&query, &values)?.iter().map(log).collect();
        logs.map_err(|error| self.explain(error))
    }
}

/// Decodes the only column of each row.
fn records<T: Message + Default>(
    history: &(impl HistoryReads + ?Sized),
    query: &str,
    values: &[Value],
) -> anyhow::Result<Vec<T>> {
    let rows = history.select(query, values)?;
    let records: anyhow::Result<_> = rows.iter().map(|row| decode(row.bytes(0)?)).collect();
    records.map_err(|error| history.explain(error))
}

/// Stops once they are enough for one call of `runs_after`. Other readers get their turn between the pieces of a
/// large run.
fn entries(
    history: &(impl HistoryReads + ?Sized),
    condition: &str,
    id: RunId,
) -> anyhow::Result<Vec<RunWithShards>> {
    let prefix = history.names().prefix;
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for row in history
        .select(&format!("SELECT id, run, shards FROM {prefix}runs WHERE {condition}"), &[Int(id.0 as i64)])?
    {
        let piece = |number| {
            let query = format!("SELECT shards FROM {prefix}run_pieces WHERE run_id = ? AND piece = ?");
            let found = history.select(&query, &[Int(row.int(0)?), Int(number)])?;
            found.first().map(|piece| Ok(piece.bytes(0)?.to_vec())).transpose()
        };
        let read = || read_run(row.bytes(1)?, row.bytes(2)?, piece);
        let Some(records) = read().map_err(|error| history.explain(error))? else { continue };
        bytes += records.record_sizes().sum::<usize>();
        entries.push(records);
        if bytes >= EXPORTED_BYTES_AT_ONCE {
            break;
        }
    }
    Ok(entries)
}
