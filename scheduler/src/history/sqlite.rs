//! The history of a single machine.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, RwLock};

use belfry_common::proto::MinuteRecord;
use belfry_common::time::{UnixMillis, now_millis};
use belfry_connect::sql::{AnySql, Row, Value};
use prost::Message;
use rusqlite::{Connection, TransactionBehavior};

use super::damage::{self, DamagedHistory};
use super::pieces::{pieces_of, shards_in_first_piece};
use super::reads::{HistoryReads, Names};
use super::search::stored_tags;
use super::traces::{SearchHints, totals, views};
use super::{History, PRUNED_AT_ONCE, TraceSearch, encode_tail, lock, minutes};
use crate::core::{ArchiveBatch, RunWithShards, Tag};
use crate::sqlite::{self, Format};

const FORMAT: Format = Format {
    version: 2,
    schema: || format!("{TABLES}; {PIECES}; {}", views::schema()),
    damage_error: |finding| DamagedHistory(finding).into(),
};

/// What format 2 adds. A file of format 1 gets it with its first run that needs it.
const PIECES: &str = "
    CREATE TABLE run_pieces (run_id INTEGER, piece INTEGER, shards BLOB NOT NULL, PRIMARY KEY (run_id, piece));
    CREATE TRIGGER pieces_removed AFTER DELETE ON runs BEGIN
        DELETE FROM run_pieces WHERE run_id = old.id;
    END";
const TABLES: &str = "
        CREATE TABLE belfry_minutes (id INTEGER PRIMARY KEY, start INTEGER NOT NULL, counts BLOB NOT NULL);
        CREATE INDEX minutes_by_start ON belfry_minutes (start);
        CREATE TABLE runs (id INTEGER PRIMARY KEY, job TEXT NOT NULL, state INTEGER NOT NULL,
            scheduled_at INTEGER NOT NULL, ended_at INTEGER NOT NULL, run BLOB NOT NULL, shards BLOB NOT NULL,
            job_uid INTEGER NOT NULL);
        CREATE INDEX runs_by_time ON runs (scheduled_at);
        CREATE INDEX runs_by_job ON runs (job, scheduled_at);
        CREATE INDEX runs_by_state ON runs (state, scheduled_at);
        CREATE INDEX runs_by_job_and_state ON runs (job, state, scheduled_at);
        CREATE INDEX runs_by_end ON runs (ended_at);
        CREATE INDEX runs_by_job_and_end ON runs (job_uid, ended_at);
        CREATE TABLE run_tags (tag INTEGER, scheduled_at INTEGER, run_id INTEGER,
            PRIMARY KEY (tag, scheduled_at, run_id)) WITHOUT ROWID;
        CREATE INDEX run_tags_by_run ON run_tags (run_id);
        CREATE TABLE run_counts (job_uid INTEGER PRIMARY KEY, runs INTEGER NOT NULL);
        CREATE TABLE logs (run_id INTEGER, item INTEGER, number INTEGER, tail BLOB NOT NULL,
            PRIMARY KEY (run_id, item, number));
        CREATE TRIGGER run_added AFTER INSERT ON runs BEGIN
            INSERT INTO run_counts VALUES (new.job_uid, 1) ON CONFLICT DO UPDATE SET runs = runs + 1;
        END;
        CREATE TRIGGER run_removed AFTER DELETE ON runs BEGIN
            DELETE FROM logs WHERE run_id = old.id;
            DELETE FROM run_tags WHERE run_id = old.id;
            UPDATE run_counts SET runs = runs - 1 WHERE job_uid = old.job_uid;
            DELETE FROM run_counts WHERE job_uid = old.job_uid AND runs = 0;
        END";

/// Readers have their own connection, so they never wait for a commit.
pub struct SqliteHistory {
    writer: Mutex<Connection>,
    reader: Mutex<Connection>,
    path: PathBuf,
    /// Held for reading by each further connection, so that the file is not replaced under one.
    in_use: RwLock<()>,
    /// From when a damaged file is closed until a new one is open, which a full disk may put off.
    damage: Mutex<Option<anyhow::Error>>,
    /// Since when reads have met damage, and what to do. The rest may be sound, so the file stays.
    unreadable: Mutex<Option<(UnixMillis, String)>>,
}

impl SqliteHistory {
    /// Refuses a file that is not ours or is of a newer format. Damage is left to `open_or_replace`.
    pub fn check(path: &Path) -> anyhow::Result<()> {
        match sqlite::check(path, &FORMAT) {
            Err(error) if error.is::<DamagedHistory>() => Ok(()),
            outcome => outcome,
        }
    }

    pub fn open_or_replace(path: &Path) -> anyhow::Result<Self> {
        match Self::open(path) {
            Err(error) if error.is::<DamagedHistory>() => {
                damage::set_aside(path, &error)?;
                Self::open(path)
            }
            opened => opened,
        }
    }

    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let (writer, reader) = (sqlite::open(path, &FORMAT)?, sqlite::open(path, &FORMAT)?);
        // Each batch touches many pages, which a checkpoint after every one would all write twice.
        writer.pragma_update(None, "wal_autocheckpoint", 8000)?;
        writer.pragma_update(None, "journal_size_limit", 64 << 20)?;
        writer.set_prepared_statement_cache_capacity(32);
        Ok(Self {
            writer: writer.into(),
            reader: reader.into(),
            path: path.to_owned(),
            in_use: RwLock::default(),
            damage: Mutex::default(),
            unreadable: Mutex::default(),
        })
    }

    fn explained<T>(&self, work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
        work().map_err(|error| self.explain(error))
    }

    /// For a query that may be slow, and must not hold up the lists.
    fn on_own_connection<T>(
        &self,
        query: impl FnOnce(&Connection) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let _shared = self.in_use.read();
        self.explained(|| query(&sqlite::open(&self.path, &FORMAT)?))
    }

    /// If the file turns out to be damaged, the work is done again in a new one.
    fn write<T>(&self, work: impl Fn() -> anyhow::Result<T>) -> anyhow::Result<T> {
        self.replace_file_if_damaged()?;
        match self.explained(&work) {
            Err(error) if error.is::<DamagedHistory>() => {
                *lock(&self.damage) = Some(error);
                self.replace_file_if_damaged()?;
                self.explained(work)
            }
            outcome => outcome,
        }
    }

    fn replace_file_if_damaged(&self) -> anyhow::Result<()> {
        let mut damage = lock(&self.damage);
        let Some(finding) = &*damage else { return Ok(()) };
        let _alone = self.in_use.write();
        let (mut writer, mut reader) = (lock(&self.writer), lock(&self.reader));
        // Closing a connection deletes the log that has its file's name, so these must be closed first.
        *writer = Connection::open_in_memory()?;
        *reader = Connection::open_in_memory()?;
        damage::set_aside(&self.path, finding)?;
        let new = Self::open(&self.path)?;
        std::mem::swap(&mut *writer, &mut *lock(&new.writer));
        std::mem::swap(&mut *reader, &mut *lock(&new.reader));
        *damage = None;
        *lock(&self.unreadable) = None;
        Ok(())
    }

    fn store(&self, batch: &ArchiveBatch) -> anyhow::Result<()> {
        let mut db = lock(&self.writer);
        let first_pieces = batch
            .runs
            .iter()
            .map(|records| store_further_pieces(&db, records))
            .collect::<Result<Vec<_>, _>>()?;
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for log in &batch.logs {
            let (run, tail) = (log.run_id as i64, encode_tail(log));
            transaction
                .prepare_cached("INSERT OR REPLACE INTO logs VALUES (?1, ?2, ?3, ?4)")?
                .execute((run, log.item, log.number, tail))?;
            transaction
                .prepare_cached("DELETE FROM logs WHERE run_id = ?1 AND item = ?2 AND number < ?3")?
                .execute((run, log.item, log.oldest_number))?;
        }
        for (records, first_piece) in batch.runs.iter().zip(first_pieces) {
            store_run(&transaction, records, &first_piece)?;
        }
        views::store(&transaction, batch)?;
        minutes::store(&mut &*transaction, &batch.minutes)?;
        for (job, keep) in &batch.keep_runs {
            let excess = "job_uid = ?1 ORDER BY ended_at, id
                          LIMIT max(0, coalesce((SELECT runs FROM run_counts WHERE job_uid = ?1), 0) - ?2)";
            remove_runs(&transaction, excess, [job.0 as i64, (*keep).into()])?;
        }
        Ok(transaction.commit()?)
    }
}

impl HistoryReads for SqliteHistory {
    fn names(&self) -> Names {
        Names { prefix: "", attempt: "number" }
    }

    fn select(&self, query: &str, values: &[Value]) -> anyhow::Result<Vec<Row>> {
        self.explained(|| AnySql::query(&mut &*lock(&self.reader), query, values))
    }

    fn select_slowly(&self, query: &str, values: &[Value]) -> anyhow::Result<Vec<Row>> {
        self.on_own_connection(|mut db| AnySql::query(&mut db, query, values))
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let error = FORMAT.explain_error(&self.path, error);
        if error.is::<DamagedHistory>() {
            let advice =
                "To begin a new one, stop the scheduler and move it away with its -wal and -shm files";
            lock(&self.unreadable).get_or_insert_with(|| (now_millis(), format!("{error}. {advice}")));
        }
        error
    }
}

impl History for SqliteHistory {
    fn archive(&self, batch: &ArchiveBatch) -> anyhow::Result<()> {
        self.write(|| self.store(batch))
    }

    fn is_outage(&self, error: &anyhow::Error) -> bool {
        sqlite::is_outage(error)
    }

    fn loss(&self) -> Option<(UnixMillis, String)> {
        lock(&self.unreadable).clone().or_else(|| damage::notice(&self.path))
    }

    fn prune(&self, cutoff: UnixMillis) -> anyhow::Result<Option<UnixMillis>> {
        self.write(|| {
            let mut db = lock(&self.writer);
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            // Here and not at opening, so that a large file of release 0.1 does not hold up the scheduler's start.
            totals::add_if_missing(&transaction)?;
            remove_runs(&transaction, "ended_at <= ?1 LIMIT ?2", [cutoff, PRUNED_AT_ONCE])?;
            minutes::prune(&mut &*transaction, cutoff)?;
            let more = views::prune(&transaction, cutoff)?.then_some(cutoff);
            transaction.commit()?;
            Ok(more
                .or(db.prepare_cached("SELECT min(ended_at) FROM runs")?.query_row([], |row| row.get(0))?))
        })
    }

    fn minutes(&self, from: UnixMillis) -> anyhow::Result<Vec<MinuteRecord>> {
        self.explained(|| minutes::since(&mut &*lock(&self.reader), from))
    }

    fn traces(&self, search: &TraceSearch) -> anyhow::Result<(i64, Vec<Vec<String>>)> {
        self.on_own_connection(|mut db| {
            let total = if search.matches_all() { totals::rows_of(db, search.table)? } else { None };
            let attempts = totals::attempts_in_span(db, search)?;
            search.run(&mut db, SearchHints { total, attempts })
        })
    }
}

fn remove_runs(db: &Connection, condition: &str, values: [i64; 2]) -> anyhow::Result<()> {
    let delete =
        format!("DELETE FROM runs WHERE id IN (SELECT id FROM runs WHERE {condition}) RETURNING shards");
    // One run at a time, since each may be large.
    let mut statement = db.prepare_cached(&delete)?;
    let mut removed = statement.query(values)?;
    while let Some(row) = removed.next()? {
        views::remove(db, &shards_in_first_piece(row.get_ref(0)?.as_blob()?))?;
    }
    Ok(())
}

/// Gives the first. Each of the others is a commit of its own, since syncing a very large one would hold up
/// the store's commits on the same disk. Nothing reads them until the run's row is there.
fn store_further_pieces(db: &Connection, records: &RunWithShards) -> rusqlite::Result<Vec<u8>> {
    let mut pieces = pieces_of(records);
    let first = pieces.next().unwrap_or_default();
    for (number, piece) in (1i64..).zip(pieces) {
        raise_format(db)?;
        db.prepare_cached("INSERT OR REPLACE INTO run_pieces VALUES (?1, ?2, ?3)")?.execute((
            records.run.id as i64,
            number,
            piece,
        ))?;
    }
    Ok(first)
}

fn store_run(db: &Connection, records: &RunWithShards, first_piece: &[u8]) -> rusqlite::Result<usize> {
    let run = &records.run;
    if records.is_withdrawn() {
        return db.prepare_cached("DELETE FROM runs WHERE id = ?1")?.execute([run.id as i64]);
    }
    for Tag(tag) in stored_tags(run) {
        db.prepare_cached("INSERT OR IGNORE INTO run_tags VALUES (?1, ?2, ?3)")?.execute((
            tag,
            run.scheduled_at,
            run.id as i64,
        ))?;
    }

    db.prepare_cached(
        "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
         ON CONFLICT DO UPDATE SET state = ?3, ended_at = ?5, run = ?6, shards = ?7",
    )?
    .execute((
        run.id as i64,
        &run.job_name,
        run.state,
        run.scheduled_at,
        run.last_changed_at(),
        run.encode_to_vec(),
        first_piece,
        run.job_uid as i64,
    ))
}

fn raise_format(db: &Connection) -> rusqlite::Result<()> {
    if db.pragma_query_value(None, "user_version", |row| row.get::<_, i32>(0))? < FORMAT.version {
        let transaction = db.unchecked_transaction()?;
        transaction.execute_batch(PIECES)?;
        transaction.pragma_update(None, "user_version", FORMAT.version)?;
        transaction.commit()?;
    }
    Ok(())
}
