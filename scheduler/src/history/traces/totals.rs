//! How many rows the two views of SQLite have, since counting ten million of them takes seconds.
//!
//! Triggers keep the totals, so they stay right when release 0.1 writes the file. The format need not change.

use rusqlite::Connection;

use super::TraceTable;
use super::stages::STAGES;

/// The computed columns let the stages' SQL tell which rows such an attempt has.
const SCHEMA: &str = "
    CREATE TABLE attempt_totals (is_started INTEGER, is_ended INTEGER, attempts INTEGER NOT NULL,
        id AS (0), started_at AS (nullif(is_started, 0)), ended_at AS (nullif(is_ended, 0)),
        PRIMARY KEY (is_started, is_ended)) WITHOUT ROWID;
    INSERT INTO attempt_totals VALUES (0, 0, 0), (0, 1, 0), (1, 0, 0), (1, 1, 0);
    INSERT OR REPLACE INTO attempt_totals
        SELECT started_at NOTNULL, ended_at NOTNULL, count(*) FROM attempts GROUP BY 1, 2";

/// Reads every attempt of a file that has no totals yet.
pub fn add_if_missing(db: &Connection) -> rusqlite::Result<()> {
    if exist(db)? {
        return Ok(());
    }
    let change = |row: &str, sign: char| {
        format!(
            "UPDATE attempt_totals SET attempts = attempts {sign} 1
             WHERE is_started = ({row}.started_at NOTNULL) AND is_ended = ({row}.ended_at NOTNULL);"
        )
    };
    let (add, remove) = (change("new", '+'), change("old", '-'));
    db.execute_batch(&format!(
        "{SCHEMA};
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
    let query = format!("SELECT sum(attempts * ({rows_for_each})) FROM attempt_totals");
    exist(db)?.then(|| db.query_row(&query, [], |row| row.get(0))).transpose()
}

fn exist(db: &Connection) -> rusqlite::Result<bool> {
    db.prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = 'attempt_totals'")?.exists([])
}
