//! How many rows the two views of SQLite have, and which attempts have rows in a span of time. Reading ten million
//! of them takes seconds.
//!
//! Triggers keep the totals, so they stay right when release 0.1 writes the file. The format need not change.

use std::ops::RangeInclusive;

use rusqlite::Connection;

use super::stages::STAGES;
use super::{TraceSearch, TraceTable};

/// An attempt's id is the time of its launch in microseconds, so a block has the launches of 18 minutes.
const BLOCK_BITS: u32 = 30;

/// The computed columns let the stages' SQL tell which rows such an attempt has. The times only ever widen.
const SCHEMA: &str = "
    CREATE TABLE attempt_totals (block INTEGER, is_started INTEGER, is_ended INTEGER, attempts INTEGER NOT NULL,
        earliest INTEGER NOT NULL, latest_start INTEGER NOT NULL, latest INTEGER NOT NULL,
        id AS (0), started_at AS (nullif(is_started, 0)), ended_at AS (nullif(is_ended, 0)),
        PRIMARY KEY (block, is_started, is_ended)) WITHOUT ROWID";

/// Reads every attempt of a file that has no totals yet.
pub fn add_if_missing(db: &Connection) -> rusqlite::Result<()> {
    if exist(db)? {
        return Ok(());
    }
    let key =
        |row: &str| format!("{row}.id >> {BLOCK_BITS}, {row}.started_at NOTNULL, {row}.ended_at NOTNULL");
    let start = "coalesce(new.started_at, new.id / 1000)";
    let times = format!("new.id / 1000, {start}, coalesce(new.ended_at, new.id / 1000)");
    let (new, old) = (key("new"), key("old"));
    let add = format!(
        "INSERT INTO attempt_totals VALUES ({new}, 1, min({times}), {start}, max({times}))
         ON CONFLICT DO UPDATE SET attempts = attempts + 1, earliest = min(earliest, excluded.earliest),
            latest_start = max(latest_start, excluded.latest_start), latest = max(latest, excluded.latest);"
    );
    let is_old = format!("(block, is_started, is_ended) = ({old})");
    let remove = format!(
        "UPDATE attempt_totals SET attempts = attempts - 1 WHERE {is_old};
         DELETE FROM attempt_totals WHERE {is_old} AND attempts = 0;"
    );
    db.execute_batch(&format!(
        "{SCHEMA};
        INSERT INTO attempt_totals SELECT {new}, count(*), min(min({times})), max({start}), max(max({times}))
            FROM attempts new GROUP BY 1, 2, 3;
        CREATE TRIGGER attempt_added AFTER INSERT ON attempts BEGIN {add} END;
        CREATE TRIGGER attempt_changed AFTER UPDATE ON attempts BEGIN {remove} {add} END;
        CREATE TRIGGER attempt_removed AFTER DELETE ON attempts BEGIN {remove} END"
    ))
}

/// `None` while the file has no totals.
pub fn rows_of(db: &Connection, table: TraceTable) -> rusqlite::Result<Option<i64>> {
    let rows_for_each = match table {
        TraceTable::Executions => "1".to_owned(),
        TraceTable::Statuses => {
            STAGES.map(|stage| format!("({} NOTNULL)", stage.moment.as_sql())).join(" + ")
        }
    };
    let query = format!("SELECT coalesce(sum(attempts * ({rows_for_each})), 0) FROM attempt_totals");
    exist(db)?.then(|| db.query_row(&query, [], |row| row.get(0))).transpose()
}

/// The ids between which are all attempts with a row in the search's span. `None` if it has no span, or the file no totals.
pub fn attempts_in_span(
    db: &Connection,
    search: &TraceSearch,
) -> rusqlite::Result<Option<RangeInclusive<i64>>> {
    if search.from.or(search.through).is_none() || !exist(db)? {
        return Ok(None);
    }
    let latest = if search.table == TraceTable::Executions { "latest_start" } else { "latest" };
    // The views have whole seconds.
    let query = format!(
        "SELECT coalesce(min(block), 1), coalesce(max(block), 0) FROM attempt_totals
         WHERE {latest} + 1000 >= ?1 AND earliest - 1000 <= ?2"
    );
    let span = [search.from.unwrap_or(i64::MIN), search.through.unwrap_or(i64::MAX)];
    let (first, last): (i64, i64) = db.query_row(&query, span, |row| row.try_into())?;
    Ok(Some(first << BLOCK_BITS..=last << BLOCK_BITS | ((1 << BLOCK_BITS) - 1)))
}

fn exist(db: &Connection) -> rusqlite::Result<bool> {
    db.prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = 'attempt_totals'")?.exists([])
}
