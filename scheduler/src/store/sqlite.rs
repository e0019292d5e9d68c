//! The store of a single machine.

use std::path::Path;

use anyhow::{Context, ensure};
use belfry_common::proto::Record;
use prost::Message;
use rusqlite::{Connection, TransactionBehavior};

use super::Store;
use crate::core::Write;
use crate::sqlite::{self, Format};

const FORMAT: Format = Format {
    version: 1,
    schema: "CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
             CREATE TABLE fence (epoch INTEGER NOT NULL);
             INSERT INTO fence VALUES (0)",
};

pub struct SqliteStore(Connection);

impl SqliteStore {
    pub fn check(path: &Path) -> anyhow::Result<()> {
        sqlite::check(path, &FORMAT)
    }

    pub fn open(path: &Path) -> anyhow::Result<Self> {
        sqlite::open(path, &FORMAT).map(Self)
    }
}

impl Store for SqliteStore {
    fn claim(&mut self, wall_micros: u64) -> anyhow::Result<u64> {
        let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let raise = "UPDATE fence SET epoch = max(epoch + 1, ?1) RETURNING epoch";
        let epoch: i64 = transaction.query_row(raise, [wall_micros as i64], |row| row.get(0))?;
        transaction.commit()?;
        Ok(epoch as u64)
    }

    fn load(&mut self) -> anyhow::Result<Vec<Record>> {
        let mut select = self.0.prepare("SELECT key, value FROM records")?;
        let records = select.query_and_then([], |row| {
            let key = row.get_ref(0)?.as_str()?;
            Record::decode(row.get_ref(1)?.as_blob()?)
                .with_context(|| format!("the record '{key}' is damaged"))
        })?;
        records.collect()
    }

    fn commit(&mut self, epoch: u64, writes: &[Write]) -> anyhow::Result<()> {
        let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let current: i64 =
            transaction.prepare_cached("SELECT epoch FROM fence")?.query_row([], |row| row.get(0))?;
        ensure!(current as u64 == epoch, "another leader has taken over the store");
        for Write { key, record } in writes {
            match record {
                Some(record) => transaction
                    .prepare_cached(
                        "INSERT INTO records VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2",
                    )?
                    .execute((key.path(), record.encode_to_vec()))?,
                None => {
                    transaction.prepare_cached("DELETE FROM records WHERE key = ?1")?.execute([key.path()])?
                }
            };
        }
        Ok(transaction.commit()?)
    }
}
