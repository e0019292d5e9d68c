//! The store in PostgreSQL, MySQL or MariaDB.

use anyhow::ensure;
use belfry_common::proto::{IdentityRecord, Record};
use tokio::runtime::Handle;

use super::{Store, Superseded, as_identity, decode_record};
use crate::core::{Key, Write};
use belfry_connect::sql::{AnySql, Database, Part, Session, Table, Value};

const PART: Part = Part {
    name: "store",
    foreign_tables: |_| Vec::new(),
    format: 1,
    tables: &[Table {
        name: "belfry_records",
        columns: "path NAME PRIMARY KEY, record BYTES NOT NULL",
        indexes: &[],
    }],
};

pub struct SqlStore(Session);

impl SqlStore {
    pub fn open(database: Database, runtime: Handle) -> anyhow::Result<Self> {
        let mut session = Session::new(database, &PART, runtime);
        session.check("event_trace_rdb_url")?;
        Ok(Self(session))
    }
}

impl Store for SqlStore {
    fn claim(&mut self, wall_micros: u64) -> anyhow::Result<u64> {
        self.0.exclusively(|sql, previous| {
            let epoch = wall_micros.max(previous + 1);
            PART.set_epoch(sql, epoch).map(|()| epoch)
        })
    }

    fn load_each(&mut self, take: &mut dyn FnMut(Record) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let rows = self.0.with(|sql| {
            sql.script(match sql.is_postgres() {
                true => "BEGIN ISOLATION LEVEL REPEATABLE READ",
                false => "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; BEGIN",
            })?;
            let (mut rows, mut after) = (Vec::new(), String::new());
            loop {
                let page = sql.run(
                    "SELECT path, record FROM belfry_records WHERE path > ? ORDER BY path LIMIT 5000",
                    &[Value::Text(&after)],
                )?;
                let Some(last) = page.last() else { return sql.script("COMMIT").map(|()| rows) };
                last.text(0)?.clone_into(&mut after);
                rows.extend(page);
            }
        })?;
        rows.into_iter().try_for_each(|row| take(decode_record(row.text(0)?, row.bytes(1)?)?))
    }

    /// An unclear commit is settled by making it again: under one epoch that changes nothing.
    fn commit(&mut self, epoch: u64, writes: &[Write]) -> anyhow::Result<()> {
        let encoded: Vec<_> = writes.iter().map(|write| (write.key.path(), write.value.as_deref())).collect();
        let (mut stored, mut deleted) = (Vec::new(), Vec::new());
        for (path, record) in &encoded {
            match record {
                Some(record) => stored.push([Value::Text(path), Value::Bytes(record)]),
                None => deleted.push(Value::Text(path)),
            }
        }
        self.0.exclusively(|sql, current| {
            ensure!(current == epoch, Superseded);
            sql.upsert("belfry_records", &["path"], &["record"], &stored)?;
            sql.run_for_list("DELETE FROM belfry_records WHERE path IN ()", &deleted).map(drop)
        })
    }

    fn identity(&mut self) -> anyhow::Result<Option<IdentityRecord>> {
        let path = Key::Identity.path();
        let rows = self
            .0
            .with(|sql| sql.run("SELECT record FROM belfry_records WHERE path = ?", &[Value::Text(&path)]))?;
        Ok(rows
            .first()
            .map(|row| decode_record(&path, row.bytes(0)?))
            .transpose()?
            .as_ref()
            .and_then(as_identity))
    }
}
