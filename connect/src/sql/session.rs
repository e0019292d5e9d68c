//! A connection that is made when it is needed, to tables that are made if they are missing.

use anyhow::Context;
use sqlx::mysql::MySqlDatabaseError;
use tokio::runtime::Handle;

use super::connection::{Failure, NoAnswer};
use super::{Connection, Database, Dialect, Value};
use crate::{Unusable, check_format};

/// A set of tables with its own row in `belfry_parts`: a format version, and the epoch that fences it.
pub struct Part {
    pub name: &'static str,
    pub format: i64,
    /// Columns may be of the types `NAME` (compared byte by byte) and `BYTES`.
    pub tables: &'static [Table],
    /// Statements for tables that others may have made already.
    pub foreign_tables: fn(Dialect) -> Vec<String>,
}

pub struct Table {
    pub name: &'static str,
    pub columns: &'static str,
    pub indexes: &'static [&'static str],
}

const PARTS: Table = Table {
    name: "belfry_parts",
    columns: "part NAME PRIMARY KEY, format BIGINT NOT NULL, epoch BIGINT NOT NULL",
    indexes: &[],
};

pub struct Session {
    database: Database,
    part: &'static Part,
    runtime: Handle,
    connection: Option<Connection>,
    /// The one that took writes last.
    host: usize,
}

impl Session {
    pub fn new(database: Database, part: &'static Part, runtime: Handle) -> Self {
        Self { database, part, runtime, connection: None, host: 0 }
    }

    /// `work` must be harmless to repeat: if a connection that was already open fails, it is tried once
    /// more on a new one, as the server may simply have closed the old.
    pub fn with<T>(&mut self, work: impl Fn(&mut Connection) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let mut attempt = |connection: Option<Connection>| {
            let mut connection = connection
                .map_or_else(|| connect(&self.database, &mut self.host, self.part, &self.runtime), Ok)?;
            // Dropping a connection rolls back its transaction.
            work(&mut connection).map(|value| (value, connection))
        };
        let outcome = match self.connection.take() {
            Some(open) => attempt(Some(open)).or_else(|_| attempt(None)),
            None => attempt(None),
        };
        let (value, connection) = outcome.with_context(|| self.database.describe())?;
        self.connection = Some(connection);
        Ok(value)
    }

    /// The same in a transaction that holds the part's row, and so runs alone. `work` gets the part's epoch.
    pub fn exclusively<T>(
        &mut self,
        work: impl Fn(&mut Connection, u64) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let (part, commit_failed) = (self.part, std::cell::Cell::new(false));
        let outcome = self.with(|sql| {
            sql.begin()?;
            let rows = sql.run(
                "SELECT epoch, format FROM belfry_parts WHERE part = ? FOR UPDATE",
                &[Value::Text(part.name)],
            )?;
            let row = rows.first().context("belfry_parts has lost a row")?;
            check_format(format_args!("its {}", part.name), row.int(1)?, part.format)?;
            let value = work(sql, row.int(0)? as u64)?;
            let committed = sql.commit();
            commit_failed.set(committed.is_err());
            committed?;
            Ok(value)
        });
        outcome.map_err(|error| {
            if commit_failed.get() {
                error.context("the change may or may not have been stored")
            } else {
                error
            }
        })
    }

    /// Fails only if the server answers and cannot be used. One that is down may come back.
    pub fn check(&mut self, setting: &str) -> anyhow::Result<()> {
        match self.with(|_| Ok(())) {
            Err(error) if error.is::<Unusable>() || is_refusal(&error) => {
                Err(Unusable(format!("{setting}: {error:#}")).into())
            }
            Err(error) => {
                tracing::warn!("cannot reach the {error:#}");
                Ok(())
            }
            Ok(()) => Ok(()),
        }
    }
}

impl Part {
    /// From then on an older release refuses the tables.
    pub fn raise_format(&self, sql: &mut Connection) -> anyhow::Result<()> {
        let values = [Value::Int(self.format), Value::Text(self.name)];
        sql.run("UPDATE belfry_parts SET format = ? WHERE part = ?", &values).map(drop)
    }
    pub fn set_epoch(&self, sql: &mut Connection, epoch: u64) -> anyhow::Result<()> {
        sql.run(
            "UPDATE belfry_parts SET epoch = ? WHERE part = ?",
            &[Value::Int(epoch as i64), Value::Text(self.name)],
        )
        .map(drop)
    }
}

fn connect(
    database: &Database,
    host: &mut usize,
    part: &Part,
    runtime: &Handle,
) -> anyhow::Result<Connection> {
    let mut sql = Connection::open(database, host, runtime)?;
    let stored = match sql.run("SELECT format FROM belfry_parts WHERE part = ?", &[Value::Text(part.name)]) {
        Err(error) if matches!(sql_state(&error).as_deref(), Some("42P01" | "42S02")) => Vec::new(),
        other => other?,
    };
    match stored.first() {
        Some(row) => check_format(format_args!("its {}", part.name), row.int(0)?, part.format)?,
        None if sql.is_postgres() => {
            sql.begin()?;
            sql.script(&schema(part, true))?;
            sql.commit()?;
        }
        None => sql.script(&schema(part, false))?,
    }
    Ok(sql)
}

/// Safe for several schedulers to run at once. The part's row comes last, and says that all is there.
fn schema(part: &Part, is_postgres: bool) -> String {
    let mut statements =
        Vec::from_iter(is_postgres.then(|| "SELECT pg_advisory_xact_lock(1114010233)".to_owned()));
    for Table { name, columns, indexes } in [&PARTS].into_iter().chain(part.tables) {
        if is_postgres {
            let columns = columns.replace("NAME", "TEXT COLLATE \"C\"").replace("BYTES", "BYTEA");
            statements.push(format!("CREATE TABLE IF NOT EXISTS {name} ({columns})"));
            let index = |(number, columns)| {
                format!("CREATE INDEX IF NOT EXISTS {name}_{number} ON {name} ({columns})")
            };
            statements.extend(indexes.iter().enumerate().map(index));
        } else {
            let columns = columns.replace("NAME", "VARBINARY(512)").replace("BYTES", "LONGBLOB");
            let indexes: String = indexes.iter().map(|columns| format!(", INDEX ({columns})")).collect();
            statements
                .push(format!("CREATE TABLE IF NOT EXISTS {name} ({columns}{indexes}) ENGINE = InnoDB"));
        }
    }
    statements.extend((part.foreign_tables)(if is_postgres { Dialect::Postgres } else { Dialect::MySql }));
    let conflict = if is_postgres { "ON CONFLICT DO NOTHING" } else { "ON DUPLICATE KEY UPDATE part = part" };
    statements
        .push(format!("INSERT INTO belfry_parts VALUES ('{}', {}, 0) {conflict}", part.name, part.format));
    statements.join(";\n")
}

fn sql_state(error: &anyhow::Error) -> Option<String> {
    Some(error.downcast_ref::<Failure>()?.0.as_database_error()?.code()?.into_owned())
}

fn mysql_number(error: &anyhow::Error) -> Option<u16> {
    let from_server = error.downcast_ref::<Failure>()?.0.as_database_error()?;
    Some(from_server.try_downcast_ref::<MySqlDatabaseError>()?.number())
}

/// Whether the error is about the server's state, and so not about what it was given.
pub fn is_outage(error: &anyhow::Error) -> bool {
    // MySQL gives these the catch-all state: a full disk or table, a lock that timed out, and read-only mode.
    const MYSQL_NUMBERS: [u16; 5] = [1021, 1114, 1205, 1290, 1836];

    // Read-only, rolled back, a table or a right that is missing, out of resources, locked, shut down, I/O.
    let classes = ["25", "40", "42", "53", "55", "57", "58"];
    error.is::<NoAnswer>()
        || mysql_number(error).is_some_and(|number| MYSQL_NUMBERS.contains(&number))
        || sql_state(error).is_some_and(|state| classes.iter().any(|class| state.starts_with(class)))
}

/// A wrong password, an unknown database or schema, a missing right, or TLS that cannot be agreed.
pub(super) fn is_refusal(error: &anyhow::Error) -> bool {
    // MySQL gives an account's limits on connections and on queries the state of a missing right.
    if matches!(mysql_number(error), Some(1203 | 1226 | 1461)) {
        return false;
    }
    matches!(error.downcast_ref(), Some(Failure(sqlx::Error::Tls(_) | sqlx::Error::Configuration(_))))
        || sql_state(error)
            .is_some_and(|state| ["28", "3D", "3F", "42"].iter().any(|class| state.starts_with(class)))
}
