//! The table in which schedulers that elect through their database stand in line.
//!
//! Each renews only its own row. One that freezes inside a transaction holds up only another's deletion of that row,
//! until the server ends its session.
//! Every time in it is from the database's clock.

use anyhow::{Context, bail};
use belfry_common::proto::Candidate;
use belfry_connect::sql::{Connection, Database, Part, Session, Table, Value};
use prost::Message;
use tokio::runtime::Handle;

use super::Unusable;

const PART: Part = Part {
    name: "election",
    foreign_tables: |_| Vec::new(),
    format: 1,
    tables: &[Table {
        name: "belfry_schedulers",
        // The lowest place leads. One is given twice only if the database has lost commits.
        columns: "place BIGINT PRIMARY KEY, id NAME NOT NULL, candidate BYTES NOT NULL, renewed_at BIGINT NOT NULL",
        indexes: &[],
    }],
};

/// Every method blocks.
pub struct CandidateTable(Session);

pub struct CandidateRow {
    pub place: i64,
    pub id: String,
    pub candidate: Candidate,
    /// It has not been renewed within its timeout.
    pub is_expired: bool,
    pub renewed_at: i64,
}

impl CandidateTable {
    pub fn new(database: Database, runtime: Handle) -> Self {
        Self(Session::new(database, &PART, runtime))
    }

    /// Fails only if waiting cannot help.
    pub fn check(&mut self) -> anyhow::Result<()> {
        self.0.check("event_trace_rdb_url")
    }

    /// Takes the last place, and drops any that `id` had.
    pub fn join(&mut self, id: &str, candidate: &Candidate) -> anyhow::Result<i64> {
        let encoded = candidate.encode_to_vec();
        // This part has no leader to fence, so its `epoch` holds the last place that was given.
        self.0.exclusively(|sql, last_place| {
            let place = last_place as i64 + 1;
            PART.set_epoch(sql, place as u64)?;
            // By their keys, since MySQL would lock every row that a DELETE looks at.
            for row in sql.run("SELECT place FROM belfry_schedulers WHERE id = ?", &[Value::Text(id)])? {
                delete(sql, row.int(0)?)?;
            }
            let insert = format!("INSERT INTO belfry_schedulers VALUES (?, ?, ?, {})", now_ms(sql));
            sql.run(&insert, &[Value::Int(place), Value::Text(id), Value::Bytes(&encoded)])?;
            Ok(place)
        })
    }

    pub fn renew(&mut self, place: i64, id: &str, candidate: &Candidate) -> anyhow::Result<()> {
        let encoded = candidate.encode_to_vec();
        self.change(|sql| {
            let update = format!(
                "UPDATE belfry_schedulers SET candidate = ?, renewed_at = {} WHERE place = ? AND id = ?",
                now_ms(sql)
            );
            sql.run(&update, &[Value::Bytes(&encoded), Value::Int(place), Value::Text(id)]).map(drop)
        })
    }

    /// In the order of their places.
    pub fn rows(&mut self) -> anyhow::Result<Vec<CandidateRow>> {
        self.0.with(read_rows)
    }

    pub fn remove(&mut self, place: i64) -> anyhow::Result<()> {
        self.change(|sql| delete(sql, place))
    }

    /// Keeps the row if it has been renewed since it was read, so a stalled scheduler can do no harm.
    pub fn remove_unless_renewed(&mut self, row: &CandidateRow) -> anyhow::Result<()> {
        let values = [Value::Int(row.place), Value::Int(row.renewed_at)];
        self.change(|sql| {
            sql.run("DELETE FROM belfry_schedulers WHERE place = ? AND renewed_at = ?", &values).map(drop)
        })
    }

    /// In a transaction of its own, whatever the server's `autocommit`.
    fn change(&mut self, work: impl Fn(&mut Connection) -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.0.with(|sql| {
            sql.begin()?;
            work(sql)?;
            sql.commit()
        })
    }
}

/// For a scheduler that is not in this election. Beside one that is, it would take the store from that one for
/// ever, or serve an empty cluster. It makes no table.
pub fn refuse_beside_candidates(sql: &mut Connection) -> anyhow::Result<()> {
    if sql.run("SELECT format FROM belfry_parts WHERE part = ?", &[Value::Text(PART.name)])?.is_empty() {
        return Ok(());
    }
    match read_rows(sql)?.into_iter().find(|row| !row.is_expired) {
        Some(row) => bail!(Unusable(format!(
            "election: the scheduler at {} uses this database with election=sql; give every scheduler the same settings",
            row.candidate.url
        ))),
        None => Ok(()),
    }
}

fn read_rows(sql: &mut Connection) -> anyhow::Result<Vec<CandidateRow>> {
    let select = format!(
        "SELECT place, candidate, renewed_at, {}, id FROM belfry_schedulers ORDER BY place",
        now_ms(sql)
    );
    let mut rows = Vec::new();
    for row in sql.run(&select, &[])? {
        let candidate = Candidate::decode(row.bytes(1)?).context("belfry_schedulers has a damaged row")?;
        let (renewed_at, now) = (row.int(2)?, row.int(3)?);
        // In both directions, or a clock that is set back would keep a dead leader for that long.
        let is_expired = now.abs_diff(renewed_at) > candidate.timeout_ms;
        rows.push(CandidateRow {
            place: row.int(0)?,
            id: row.text(4)?.to_owned(),
            candidate,
            is_expired,
            renewed_at,
        });
    }
    Ok(rows)
}

fn delete(sql: &mut Connection, place: i64) -> anyhow::Result<()> {
    sql.run("DELETE FROM belfry_schedulers WHERE place = ?", &[Value::Int(place)]).map(drop)
}

/// An expression for Unix milliseconds, which does not depend on the session's time zone.
fn now_ms(sql: &Connection) -> &'static str {
    match sql.is_postgres() {
        true => "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
        false => "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(3)) DIV 1000)",
    }
}
