//! Opening a SQLite file of ours: durable, and with a format version.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use rusqlite::{Connection, OpenFlags};

use crate::store::check_format;

/// "Bfry", in the file's header.
const APPLICATION_ID: i32 = 0x4266_7279;

pub struct Format {
    pub version: i32,
    pub schema: fn() -> String,
}

/// Refuses, without writing to it, a file that this version must not use.
pub fn check(path: &Path, format: &Format) -> anyhow::Result<()> {
    if !path.exists() {
        return Ok(());
    }
    let read = || {
        let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let tables = db.query_row("SELECT count(*) FROM sqlite_schema", [], |row| row.get::<_, i32>(0))?;
        anyhow::Ok((tables, pragma(&db, "application_id")?, pragma(&db, "user_version")?))
    };
    let (tables, application, version) = read().with_context(|| format!("cannot read {}", path.display()))?;
    if tables > 0 && application != APPLICATION_ID {
        bail!("{} is not a Belfry database", path.display());
    }
    Ok(check_format(path.display(), version.into(), format.version.into())?)
}

pub fn open(path: &Path, format: &Format) -> anyhow::Result<Connection> {
    check(path, format)?;
    let prepare = || {
        // SQLite gives its journal the mode of this file. Never opened twice here, as closing would drop its locks.
        if !path.exists() {
            File::options().write(true).create_new(true).mode(0o600).open(path)?;
        }
        let db = Connection::open(path)?;
        db.busy_timeout(Duration::from_secs(2))?;
        // With NORMAL, a power cut could lose commits that were acknowledged.
        db.execute_batch(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA journal_size_limit=8388608; PRAGMA cache_size=-16384",
        )?;
        if pragma(&db, "user_version")? == 0 {
            let (version, schema) = (format.version, (format.schema)());
            db.execute_batch(&format!(
                "BEGIN; {schema}; PRAGMA application_id={APPLICATION_ID}; PRAGMA user_version={version}; COMMIT"
            ))?;
        }
        anyhow::Ok(db)
    };
    prepare().with_context(|| format!("cannot open {}", path.display()))
}

fn pragma(db: &Connection, name: &str) -> rusqlite::Result<i32> {
    db.pragma_query_value(None, name, |row| row.get(0))
}
