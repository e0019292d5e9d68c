//! The store in PostgreSQL, MySQL or MariaDB.

use std::collections::HashMap;

use anyhow::ensure;
use belfry_common::hash::stable_hash;
use belfry_common::proto::{IdentityRecord, Record};
use tokio::runtime::Handle;

use super::candidates::refuse_beside_candidates;
use super::{FORMAT_VERSION, Store, Superseded, as_identity, decode_record};
use crate::core::{Key, Write};
use belfry_connect::sql::{AnySql, Database, Part, Session, Table, Value};

const PART: Part = Part {
    name: "store",
    foreign_tables: |_| Vec::new(),
    format: FORMAT_VERSION as i64,
    tables: &[Table {
        name: "belfry_records",
        columns: "path NAME PRIMARY KEY, record BYTES NOT NULL",
        indexes: &[],
    }],
};

pub struct SqlStore {
    session: Session,
    sizes: Sizes,
    /// Whether this scheduler takes part in the election in this database.
    is_candidate: bool,
}

/// The server could only add them up by reading every record.
#[derive(Default)]
struct Sizes {
    /// By a hash of the path, which takes less memory.
    by_path: HashMap<u64, u32>,
    total: usize,
}

impl Sizes {
    fn set(&mut self, path: &str, record: Option<&[u8]>) {
        let (hash, size) = (stable_hash(0, path), record.map(|record| path.len() + record.len()));
        let before = match size {
            Some(size) => self.by_path.insert(hash, size as u32),
            None => self.by_path.remove(&hash),
        };
        self.total = self.total + size.unwrap_or(0) - before.unwrap_or(0) as usize;
    }
}

impl SqlStore {
    pub fn open(database: Database, runtime: Handle) -> anyhow::Result<Self> {
        let mut session = Session::new(database, &PART, runtime);
        session.check("event_trace_rdb_url")?;
        Ok(Self { session, sizes: Sizes::default(), is_candidate: false })
    }

    /// Lets it begin an epoch while schedulers elect through the database.
    pub fn for_candidate(self) -> Self {
        Self { is_candidate: true, ..self }
    }
}

impl Store for SqlStore {
    fn begin_epoch(&mut self, wall_micros: u64) -> anyhow::Result<u64> {
        self.session.exclusively(|sql, previous| {
            if !self.is_candidate {
                refuse_beside_candidates(sql)?;
            }
            let epoch = wall_micros.max(previous + 1);
            PART.raise_format(sql)?;
            PART.set_epoch(sql, epoch).map(|()| epoch)
        })
    }

    fn load_each(&mut self, take: &mut dyn FnMut(Record) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let rows = self.session.with(|sql| {
            sql.begin_snapshot()?;
            let (mut rows, mut after) = (Vec::new(), String::new());
            loop {
                let page = sql.run(
                    "SELECT path, record FROM belfry_records WHERE path > ? ORDER BY path LIMIT 500",
                    &[Value::Text(&after)],
                )?;
                let Some(last) = page.last() else { return sql.commit().map(|()| rows) };
                last.text(0)?.clone_into(&mut after);
                rows.extend(page);
            }
        })?;
        self.release();
        for row in rows {
            let (path, record) = (row.text(0)?, row.bytes(1)?);
            self.sizes.set(path, Some(record));
            take(decode_record(path, record)?)?;
        }
        Ok(())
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
        self.session.exclusively(|sql, current| {
            ensure!(current == epoch, Superseded);
            sql.upsert("belfry_records", &["path"], &["record"], &stored)?;
            sql.run_for_list("DELETE FROM belfry_records WHERE path IN ()", &deleted).map(drop)
        })?;
        for (path, record) in encoded.iter() {
            self.sizes.set(path, *record);
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.sizes.total
    }

    fn release(&mut self) {
        self.sizes = Sizes::default();
    }

    fn identity(&mut self) -> anyhow::Result<Option<IdentityRecord>> {
        let path = Key::Identity.path();
        let rows = self
            .session
            .with(|sql| sql.run("SELECT record FROM belfry_records WHERE path = ?", &[Value::Text(&path)]))?;
        Ok(rows
            .first()
            .map(|row| decode_record(&path, row.bytes(0)?))
            .transpose()?
            .as_ref()
            .and_then(as_identity))
    }
}
