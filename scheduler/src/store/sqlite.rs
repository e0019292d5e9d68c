//! The store of a single machine.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use belfry_common::proto::{IdentityRecord, Record};
use rusqlite::{Connection, Row, TransactionBehavior};

use super::{FORMAT_VERSION, Store, Superseded, Unusable, as_identity, decode_record};
use crate::core::{Key, Write};
use crate::sqlite::{self, Damaged, Format};

/// With rowids, since a search of a table without them reads the whole value of each key that it compares.
const RECORDS: &str =
    "CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL, sum INTEGER NOT NULL)";

const FORMAT: Format = Format {
    version: FORMAT_VERSION as i32,
    schema: || {
        format!("{RECORDS}; CREATE TABLE fence (epoch INTEGER NOT NULL); INSERT INTO fence VALUES (0)")
    },
    damage_error: |finding| {
        let remedy = "With the scheduler stopped, move it away with its -wal and -shm files, and run `belfry restore` \
                      on a backup, or start with no jobs";
        Unusable(format!("{finding}. {remedy}")).into()
    },
};

pub struct SqliteStore {
    file: Records,
    path: PathBuf,
}

struct Records {
    db: Connection,
    page_bytes: i64,
    /// As the last commit left them. Counting them apart would take the file's locks again.
    pages_in_use: Option<i64>,
}

impl SqliteStore {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        sqlite::check_pages(path, &FORMAT)?;
        let db = sqlite::open(path, &FORMAT)?;
        let page_bytes = db.pragma_query_value(None, "page_size", |row| row.get(0))?;
        Ok(Self { file: Records { db, page_bytes, pages_in_use: None }, path: path.to_owned() })
    }
}

impl Store for SqliteStore {
    fn begin_epoch(&mut self, wall_micros: u64) -> anyhow::Result<u64> {
        FORMAT.explain(&self.path, self.file.begin_epoch(wall_micros))
    }

    fn load_each(&mut self, take: &mut dyn FnMut(Record) -> anyhow::Result<()>) -> anyhow::Result<()> {
        FORMAT.explain(&self.path, self.file.load_each(take))
    }

    fn identity(&mut self) -> anyhow::Result<Option<IdentityRecord>> {
        FORMAT.explain(&self.path, self.file.identity())
    }

    fn commit(&mut self, epoch: u64, writes: &[Write]) -> anyhow::Result<()> {
        FORMAT.explain(&self.path, self.file.commit(epoch, writes))
    }

    fn purge(&mut self, _epoch: u64) -> anyhow::Result<()> {
        self.file.pages_in_use = None;
        let purged = self.file.db.execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
        FORMAT.explain(&self.path, purged.map_err(Into::into))
    }

    /// Of the pages in use. If they cannot be counted, the next commit fails and says why.
    fn bytes(&self) -> usize {
        let Records { db, page_bytes, pages_in_use } = &self.file;
        (pages_in_use.or_else(|| count_pages_in_use(db).ok()).unwrap_or(0) * page_bytes) as usize
    }
}

impl Records {
    fn begin_epoch(&mut self, wall_micros: u64) -> anyhow::Result<u64> {
        let transaction = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let raise = "UPDATE fence SET epoch = max(epoch + 1, ?1) RETURNING epoch";
        let epoch: i64 = transaction.query_row(raise, [wall_micros as i64], |row| row.get(0))?;
        // Format 1 has the table without rowids.
        if transaction.pragma_query_value(None, "user_version", |row| row.get::<_, i32>(0))? == 1 {
            transaction.execute_batch(&format!(
                "ALTER TABLE records RENAME TO old; {RECORDS}; INSERT INTO records SELECT * FROM old; DROP TABLE old"
            ))?;
        }
        transaction.pragma_update(None, "user_version", FORMAT.version)?;
        transaction.commit()?;
        Ok(epoch as u64)
    }

    fn load_each(&mut self, take: &mut dyn FnMut(Record) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let mut select = self.db.prepare("SELECT key, value, sum FROM records ORDER BY key")?;
        select.query_and_then([], record_in)?.try_for_each(|record| take(record?))
    }

    fn identity(&mut self) -> anyhow::Result<Option<IdentityRecord>> {
        let mut select = self.db.prepare("SELECT key, value, sum FROM records WHERE key = ?1")?;
        let record = select.query_and_then([Key::Identity.path()], record_in)?.next().transpose()?;
        Ok(record.as_ref().and_then(as_identity))
    }

    fn commit(&mut self, epoch: u64, writes: &[Write]) -> anyhow::Result<()> {
        let transaction = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let current: i64 =
            transaction.prepare_cached("SELECT epoch FROM fence")?.query_row([], |row| row.get(0))?;
        ensure!(current as u64 == epoch, Superseded);
        let mut store = transaction.prepare_cached(
            "INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET value = ?2, sum = ?3",
        )?;
        let mut delete = transaction.prepare_cached("DELETE FROM records WHERE key = ?1")?;
        for Write { key, value } in writes {
            let key = key.path();
            match value {
                Some(value) => store.execute((&key, value, checksum(&key, value)))?,
                None => delete.execute([key])?,
            };
        }
        drop((store, delete));
        let pages_in_use = count_pages_in_use(&transaction)?;
        transaction.commit()?;
        self.pages_in_use = Some(pages_in_use);
        Ok(())
    }
}

fn count_pages_in_use(db: &Connection) -> rusqlite::Result<i64> {
    let pragma = |name: &str| db.prepare_cached(name)?.query_row([], |row| row.get::<_, i64>(0));
    Ok(pragma("PRAGMA page_count")? - pragma("PRAGMA freelist_count")?)
}

fn record_in(row: &Row) -> anyhow::Result<Record> {
    let (key, value) = (row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_blob()?);
    ensure!(row.get_ref(2)?.as_i64()? == i64::from(checksum(key, value)), Damaged);
    decode_record(key, value)
}

/// SQLite does not notice a changed byte, which here could be in a job's command.
fn checksum(key: &str, value: &[u8]) -> u32 {
    let mut sum = crc32fast::Hasher::new();
    sum.update(key.as_bytes());
    sum.update(value);
    sum.finalize()
}
