//! The history in PostgreSQL, MySQL or MariaDB, which all the schedulers of a cluster share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use anyhow::ensure;
use belfry_common::proto::{LogRecord, MinuteRecord, RunRecord};
use belfry_common::time::UnixMillis;
use belfry_connect::sql::Value::{self, Bytes, Int, Text};
use belfry_connect::sql::{AnySql, Connection, Database, Part, Row, Session, Table};
use prost::Message;
use tokio::runtime::Handle;

use super::pieces::{PIECE_BYTES, pieces_of, shards_in_first_piece};
use super::reads::{HistoryReads, Names};
use super::search::stored_tags;
use super::traces::tables;
use super::{History, PRUNED_AT_ONCE, TraceSearch, encode_tail, lock, minutes};
use crate::core::ArchiveBatch;
use crate::store::Superseded;

const PART: Part = Part {
    name: "history",
    format: 1,
    foreign_tables: belfry_connect::traces::schema,
    tables: &[
        Table { name: "belfry_minutes", columns: "id BIGINT PRIMARY KEY, start BIGINT NOT NULL, counts BYTES NOT NULL", indexes: &["start"] },
        Table {
            name: "belfry_runs",
            columns: "id BIGINT PRIMARY KEY, job NAME NOT NULL, state BIGINT NOT NULL, scheduled_at BIGINT NOT NULL,
                      ended_at BIGINT NOT NULL, run BYTES NOT NULL, shards BYTES NOT NULL, job_uid BIGINT NOT NULL",
            indexes: &[
                "scheduled_at, id",
                "job, scheduled_at, id",
                "state, scheduled_at, id",
                "job, state, scheduled_at, id",
                "ended_at",
                "job_uid, ended_at, id",
            ],
        },
        // The rest of `shards`, for a run that is too large for one statement.
        Table { name: "belfry_run_pieces", columns: "run_id BIGINT, piece BIGINT, shards BYTES NOT NULL, PRIMARY KEY (run_id, piece)", indexes: &[] },
        Table {
            name: "belfry_run_tags",
            columns: "run_id BIGINT, tag BIGINT, scheduled_at BIGINT NOT NULL, PRIMARY KEY (run_id, tag)",
            indexes: &["tag, scheduled_at, run_id"],
        },
        Table { name: "belfry_run_counts", columns: "job_uid BIGINT PRIMARY KEY, runs BIGINT NOT NULL", indexes: &[] },
        Table {
            name: "belfry_logs",
            columns: "run_id BIGINT, item BIGINT, attempt BIGINT, tail BYTES NOT NULL, PRIMARY KEY (run_id, item, attempt)",
            indexes: &[],
        },
    ],
};
/// So that each statement ends within its time limit.
const PIECES_DELETED_AT_ONCE: usize = 32;
const RUNS_DECODED_AT_ONCE: usize = 100;

/// Readers have their own connection, so they never wait for a commit.
pub struct SqlHistory {
    writer: Mutex<Session>,
    reader: Mutex<Session>,
    trace_reader: Mutex<Session>,
}

impl SqlHistory {
    pub fn open(database: &Database, runtime: &Handle) -> anyhow::Result<Self> {
        let session = || Session::new(database.clone(), &PART, runtime.clone());
        let mut writer = session();
        writer.check("event_trace_rdb_url")?;
        Ok(Self { writer: writer.into(), reader: session().into(), trace_reader: session().into() })
    }

    /// For a question about the database that is not the history's own.
    pub fn ask<T>(&self, query: impl Fn(&mut Connection) -> anyhow::Result<T>) -> anyhow::Result<T> {
        lock(&self.writer).with(query)
    }
}

impl HistoryReads for SqlHistory {
    fn names(&self) -> Names {
        Names { prefix: "belfry_", attempt: "attempt" }
    }

    fn select(&self, query: &str, values: &[Value]) -> anyhow::Result<Vec<Row>> {
        lock(&self.reader).with(|sql| sql.run(query, values))
    }
}

impl History for SqlHistory {
    fn archive(&self, batch: &ArchiveBatch) -> anyhow::Result<()> {
        lock(&self.writer).exclusively(|sql, epoch| {
            ensure!(batch.epoch >= epoch, Superseded);
            if batch.epoch > epoch {
                PART.set_epoch(sql, batch.epoch)?;
            }
            store_logs(sql, batch)?;
            let counts = store_runs(sql, batch)?;
            tables::store(sql, batch)?;
            minutes::store(sql, &batch.minutes)?;
            for (job, keep) in &batch.keep_runs {
                let excess = counts.get(&(job.0 as i64)).map_or(0, |count| count - i64::from(*keep));
                if excess > 0 {
                    // A lowered `keepRuns` is worked off over several batches.
                    let oldest = "job_uid = ? ORDER BY ended_at, id LIMIT ?";
                    remove_runs(sql, oldest, &[Int(job.0 as i64), Int(excess.min(10 * PRUNED_AT_ONCE))])?;
                }
            }
            Ok(())
        })
    }

    fn is_outage(&self, error: &anyhow::Error) -> bool {
        belfry_connect::sql::is_outage(error)
    }

    fn prune(&self, cutoff: UnixMillis) -> anyhow::Result<Option<UnixMillis>> {
        lock(&self.writer).exclusively(|sql, _| {
            remove_runs(sql, "ended_at <= ? ORDER BY ended_at LIMIT ?", &[Int(cutoff), Int(PRUNED_AT_ONCE)])?;
            let earliest = sql.run("SELECT ended_at FROM belfry_runs ORDER BY ended_at LIMIT 1", &[])?;
            minutes::prune(sql, cutoff)?;
            Ok(tables::prune(sql, cutoff)?
                .then_some(cutoff)
                .or(earliest.first().map(|row| row.int(0)).transpose()?))
        })
    }

    fn minutes(&self, from: UnixMillis) -> anyhow::Result<Vec<MinuteRecord>> {
        lock(&self.reader).with(|sql| minutes::since(sql, from))
    }

    fn traces(&self, search: &TraceSearch) -> anyhow::Result<(i64, Vec<Vec<String>>)> {
        lock(&self.trace_reader).with(|sql| search.run(sql, Default::default()))
    }
}

fn store_logs(sql: &mut Connection, batch: &ArchiveBatch) -> anyhow::Result<()> {
    let key = |log: &LogRecord, number: u32| [log.run_id as i64, log.item.into(), number.into()];
    let tails: BTreeMap<_, _> =
        batch.logs.iter().map(|log| (key(log, log.number), encode_tail(log))).collect();
    let rows: Vec<_> = tails
        .iter()
        .map(|(&[run, item, number], tail)| [Int(run), Int(item), Int(number), Bytes(tail)])
        .collect();
    sql.upsert("belfry_logs", &["run_id", "item", "attempt"], &["tail"], &rows)?;
    for log in batch.logs.iter().filter(|log| log.oldest_number > 1) {
        sql.run(
            "DELETE FROM belfry_logs WHERE run_id = ? AND item = ? AND attempt < ?",
            &key(log, log.oldest_number).map(Int),
        )?;
    }
    Ok(())
}

/// Gives how many runs each of the batch's jobs now has.
fn store_runs(sql: &mut Connection, batch: &ArchiveBatch) -> anyhow::Result<BTreeMap<i64, i64>> {
    let (withdrawn, entries): (Vec<_>, Vec<_>) =
        batch.runs.iter().partition(|records| records.is_withdrawn());
    for records in withdrawn {
        remove_runs(sql, "id = ?", &[Int(records.run.id as i64)])?;
    }
    let ids: Vec<_> = entries.iter().map(|records| Int(records.run.id as i64)).collect();
    let known = sql.run_for_list("SELECT id FROM belfry_runs WHERE id IN ()", &ids)?;
    let known = known.iter().map(|row| row.int(0)).collect::<anyhow::Result<BTreeSet<_>>>()?;
    let first_piece = |records| pieces_of(records).next().unwrap_or_default();
    let encoded: Vec<_> = entries
        .iter()
        .map(|records| (&records.run, records.run.encode_to_vec(), first_piece(records)))
        .collect();
    let (mut rows, mut added) = (Vec::new(), BTreeMap::new());
    for (run, record, first) in &encoded {
        let id = run.id as i64;
        rows.push([
            Int(id),
            Text(&run.job_name),
            Int(run.state.into()),
            Int(run.scheduled_at),
            Int(run.last_changed_at()),
            Bytes(record),
            Bytes(first),
            Int(run.job_uid as i64),
        ]);
        *added.entry(run.job_uid as i64).or_default() += i64::from(!known.contains(&id));
    }

    sql.upsert(
        "belfry_runs",
        &["id"],
        &["job", "state", "scheduled_at", "ended_at", "run", "shards", "job_uid"],
        &rows,
    )?;
    for (records, _) in entries.iter().zip(&encoded).filter(|(_, (.., first))| first.len() == PIECE_BYTES) {
        for (number, piece) in (0..).zip(pieces_of(records)).skip(1) {
            let row = [Int(records.run.id as i64), Int(number), Bytes(&piece)];
            sql.upsert("belfry_run_pieces", &["run_id", "piece"], &["shards"], &[row])?;
        }
    }
    let tags_of = |run: &RunRecord| {
        Vec::from_iter(stored_tags(run).map(|tag| [Int(run.id as i64), Int(tag.0), Int(run.scheduled_at)]))
    };
    let tags: Vec<_> = entries.iter().flat_map(|records| tags_of(&records.run)).collect();
    sql.upsert("belfry_run_tags", &["run_id", "tag"], &["scheduled_at"], &tags)?;
    adjust_counts(sql, added)
}

fn remove_runs(sql: &mut Connection, condition: &str, values: &[Value]) -> anyhow::Result<()> {
    let (mut ids, mut removed) = (Vec::new(), BTreeMap::new());
    for row in sql.run(&format!("SELECT id, job_uid FROM belfry_runs WHERE {condition}"), values)? {
        ids.push(Int(row.int(0)?));
        *removed.entry(row.int(1)?).or_default() -= 1;
    }
    // The traces of the shards in a run's further pieces are left until they are old enough themselves.
    for ids in ids.chunks(RUNS_DECODED_AT_ONCE) {
        let rows = sql.run_for_list("SELECT shards FROM belfry_runs WHERE id IN ()", ids)?;
        let shards = rows.iter().filter_map(|row| row.bytes(0).ok()).flat_map(shards_in_first_piece);
        tables::remove(sql, &shards.collect::<Vec<_>>())?;
    }
    let large = "SELECT run_id, max(piece) FROM belfry_run_pieces WHERE run_id IN () GROUP BY run_id";
    for run in sql.run_for_list(large, &ids)? {
        for first in (1..=run.int(1)?).rev().step_by(PIECES_DELETED_AT_ONCE).chain([0]) {
            sql.run(
                "DELETE FROM belfry_run_pieces WHERE run_id = ? AND piece >= ?",
                &[Int(run.int(0)?), Int(first)],
            )?;
        }
    }
    for rows in ["belfry_logs WHERE run_id", "belfry_run_tags WHERE run_id", "belfry_runs WHERE id"] {
        sql.run_for_list(&format!("DELETE FROM {rows} IN ()"), &ids)?;
    }
    adjust_counts(sql, removed).map(drop)
}

/// Takes the change for each job, and gives its new count. Counting each time would read all its runs.
fn adjust_counts(sql: &mut Connection, mut counts: BTreeMap<i64, i64>) -> anyhow::Result<BTreeMap<i64, i64>> {
    let jobs: Vec<_> = counts.keys().map(|job| Int(*job)).collect();
    for row in sql.run_for_list("SELECT job_uid, runs FROM belfry_run_counts WHERE job_uid IN ()", &jobs)? {
        *counts.entry(row.int(0)?).or_default() += row.int(1)?;
    }
    let (kept, gone): (Vec<_>, Vec<_>) =
        counts.iter().map(|(job, runs)| [Int(*job), Int(*runs)]).partition(|row| matches!(row[1], Int(1..)));
    sql.upsert("belfry_run_counts", &["job_uid"], &["runs"], &kept)?;
    sql.run_for_list(
        "DELETE FROM belfry_run_counts WHERE job_uid IN ()",
        &gone.iter().map(|row| row[0]).collect::<Vec<_>>(),
    )?;
    Ok(counts)
}
