//! Opening a SQLite file of ours: durable, with a format version, and never taken for new when it is damaged.

use std::error::Error;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rusqlite::Error::{InvalidColumnType, SqliteFailure, Utf8Error};
use rusqlite::ErrorCode::{ConstraintViolation, DatabaseCorrupt, NotADatabase, TooBig, TypeMismatch};
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, OpenFlags};

use crate::store::check_format;

/// "Bfry", in the file's header.
const APPLICATION_ID: i32 = 0x4266_7279;

#[derive(Debug, thiserror::Error)]
#[error("it is damaged")]
pub struct Damaged;

pub struct Format {
    pub version: i32,
    pub schema: fn() -> String,
    /// Makes the error for a damaged file from the sentence that says so.
    pub damage_error: fn(String) -> anyhow::Error,
}

impl Format {
    /// Makes an error that means damage say so, and what to do.
    pub fn explain<T>(&self, path: &Path, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
        outcome.map_err(|error| self.explain_error(path, error))
    }

    pub fn explain_error(&self, path: &Path, error: anyhow::Error) -> anyhow::Error {
        let is_damage = |cause: &(dyn Error + 'static)| match cause.downcast_ref() {
            Some(SqliteFailure(failure, _)) => matches!(failure.code, DatabaseCorrupt | NotADatabase),
            Some(other) => matches!(other, InvalidColumnType(..) | Utf8Error(..)),
            None => cause.is::<Damaged>() || cause.is::<FromSqlError>() || cause.is::<prost::DecodeError>(),
        };
        if error.chain().any(is_damage) {
            self.damage(path, "it does not hold what was written")
        } else {
            error
        }
    }

    fn damage(&self, path: &Path, sign: &str) -> anyhow::Error {
        (self.damage_error)(format!("{} is damaged: {sign}", path.display()))
    }
}

/// Whether the error is about the file or its disk, and so not about what was to be written.
pub fn is_outage(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    code.is_some_and(|code| !matches!(code, TooBig | ConstraintViolation | TypeMismatch))
}

/// Refuses, without writing to it, a file that this version must not use.
pub fn check(path: &Path, format: &Format) -> anyhow::Result<()> {
    let length = |path: &Path| path.metadata().ok().map(|found| found.len());
    match (length(path), length(&path.with_extension("db-wal"))) {
        (None, None | Some(0)) => return Ok(()),
        (None, Some(_)) => return Err(format.damage(path, "only its -wal file is left")),
        (Some(0), _) => return Err(format.damage(path, "it is empty")),
        (Some(_), _) => {}
    }
    let read = || {
        let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        db.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
        anyhow::Ok((pragma(&db, "application_id")?, pragma(&db, "user_version")?))
    };
    let (application, version) =
        format.explain(path, read().with_context(|| format!("cannot read {}", path.display())))?;
    if application != APPLICATION_ID {
        bail!("{} is not a Belfry database", path.display());
    }
    Ok(check_format(path.display(), version.into(), format.version.into())?)
}

/// The same, and reads all of it.
pub fn check_pages(path: &Path, format: &Format) -> anyhow::Result<()> {
    check(path, format)?;
    let read = || {
        let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        ensure!(db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? == "ok", Damaged);
        Ok(())
    };
    if path.exists() { format.explain(path, read()) } else { Ok(()) }
}

pub fn open(path: &Path, format: &Format) -> anyhow::Result<Connection> {
    check(path, format)?;
    let prepare = || {
        if !path.exists() {
            create(path, format)?;
        }
        let db = Connection::open(path)?;
        db.busy_timeout(Duration::from_secs(2))?;
        // With NORMAL, a power cut could lose commits that were acknowledged.
        db.execute_batch(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA journal_size_limit=8388608; PRAGMA cache_size=-16384",
        )?;
        anyhow::Ok(db)
    };
    format.explain(path, prepare().with_context(|| format!("cannot open {}", path.display())))
}

/// Moves the commits out of the log, so that a copy of the one file is whole.
pub fn checkpoint(path: &Path) {
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE);
    let _ = db.and_then(|db| db.execute_batch("PRAGMA busy_timeout=1000; PRAGMA wal_checkpoint(TRUNCATE)"));
}

/// It gets its name only once it is whole. SQLite gives its journal the file's mode, which is 0600.
fn create(path: &Path, Format { version, schema, .. }: &Format) -> anyhow::Result<()> {
    let folder = path.parent().context("it has no folder")?;
    let draft = tempfile::Builder::new().prefix(".new-").tempfile_in(folder)?.into_temp_path();
    let db = Connection::open(&draft)?;
    db.execute_batch(&format!(
        "BEGIN; {}; PRAGMA application_id={APPLICATION_ID}; PRAGMA user_version={version}; COMMIT",
        schema()
    ))?;
    drop(db);
    draft.persist_noclobber(path)?;
    Ok(File::open(folder)?.sync_all()?)
}

fn pragma(db: &Connection, name: &str) -> rusqlite::Result<i32> {
    db.pragma_query_value(None, name, |row| row.get(0))
}
