//! One connection to either kind of server. Statements are written with `?`, and each has a deadline.

use std::time::Duration;

use anyhow::{Context, ensure};
#[cfg(feature = "sqlite")]
use rusqlite::types::ValueRef;
use sqlx::mysql::{MySqlConnection, MySqlRow};
use sqlx::postgres::{PgConnection, PgRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Row as _};
use tokio::runtime::Handle;

use super::Database;
use super::address::Host;

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
const STATEMENT_LIMIT: Duration = Duration::from_secs(10);
pub(super) const ROWS_AT_ONCE: usize = 500;
/// Well within MariaDB's default `max_allowed_packet`.
const BYTES_AT_ONCE: usize = 2 << 20;

/// A leader that freezes inside a transaction must not keep its locks from the next, so the server is
/// told to end such a session. A commit must also be durable, whatever the server's default.
///
/// The server does not notice that a client has given up while it waits for a lock. Without a limit of its own,
/// each new try would take one more of its connections, as when commits wait for a replica that is down.
///
/// Nothing is set for the whole session, which a pooler such as pgbouncer lends to other clients between transactions.
const POSTGRES_SETUP: &str =
    "SET LOCAL idle_in_transaction_session_timeout = '2s'; SET LOCAL client_min_messages = error; SET LOCAL lock_timeout = '8s';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";
const MARIADB_SETUP: &str = "SET SESSION idle_transaction_timeout = 2, net_read_timeout = 2";
/// MySQL cannot tell an idle transaction from an idle connection, so this is undone after each commit.
const MYSQL_SETUP: &str = "SET SESSION wait_timeout = 2, net_read_timeout = 2";
const MYSQL_RESET: &str = "SET SESSION wait_timeout = DEFAULT";

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Int(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

pub struct Connection {
    runtime: Handle,
    server: Server,
    /// The statements that each transaction begins with.
    setup: String,
    is_in_transaction: bool,
}

enum Server {
    Postgres(PgConnection),
    MySql(MySqlConnection),
}

pub enum Row {
    Postgres(PgRow),
    MySql(MySqlRow),
    #[cfg(feature = "sqlite")]
    Sqlite(Vec<rusqlite::types::Value>),
}

impl Row {
    pub fn int(&self, column: usize) -> anyhow::Result<i64> {
        Ok(match self {
            // Its columns here have 64 bits, and functions such as `length` give 32.
            Self::Postgres(row) => {
                row.try_get(column).or_else(|_| row.try_get::<i32, _>(column).map(i64::from))?
            }
            Self::MySql(row) => row.try_get(column)?,
            #[cfg(feature = "sqlite")]
            Self::Sqlite(row) => ValueRef::from(&row[column]).as_i64()?,
        })
    }

    /// Of a text or a binary column.
    pub fn bytes(&self, column: usize) -> anyhow::Result<&[u8]> {
        Ok(match self {
            Self::Postgres(row) => row.try_get_unchecked(column)?,
            Self::MySql(row) => row.try_get_unchecked(column)?,
            #[cfg(feature = "sqlite")]
            Self::Sqlite(row) => ValueRef::from(&row[column]).as_bytes()?,
        })
    }

    pub fn text(&self, column: usize) -> anyhow::Result<&str> {
        Ok(str::from_utf8(self.bytes(column)?)?)
    }
}

impl Connection {
    /// Of several hosts, to the first that takes writes. It begins with the one at `preferred`, and sets that.
    pub(super) fn open(database: &Database, preferred: &mut usize, runtime: &Handle) -> anyhow::Result<Self> {
        let (hosts, schema) = (&database.hosts, database.schema.as_deref());
        if let [host] = &hosts[..] {
            return Self::open_host(host, schema, runtime);
        }
        let mut failure: Option<anyhow::Error> = None;
        for index in (*preferred..hosts.len()).chain(0..*preferred) {
            let opened = Self::open_host(&hosts[index], schema, runtime);
            match opened.and_then(Self::if_writable).with_context(|| hosts[index].describe()) {
                Ok(connection) => {
                    *preferred = index;
                    return Ok(connection);
                }
                // A wrong password says more than a host that is down.
                Err(error) if failure.is_none() || super::session::is_refusal(&error) => {
                    failure = Some(error)
                }
                Err(_) => {}
            }
        }
        Err(failure.expect("there are hosts").context("no host takes writes"))
    }

    fn open_host(host: &Host, schema: Option<&str>, runtime: &Handle) -> anyhow::Result<Self> {
        let server = match host {
            Host::Postgres(options) => Server::Postgres(within(runtime, CONNECT_LIMIT, options.connect())?),
            Host::MySql(options) => Server::MySql(within(runtime, CONNECT_LIMIT, options.connect())?),
        };
        let mut connection =
            Self { runtime: runtime.clone(), server, setup: String::new(), is_in_transaction: false };
        if connection.is_postgres() {
            let quoted = schema.map(|name| name.replace('\\', r"\\").replace('\'', "''"));
            let search_path =
                quoted.map(|name| format!("; SELECT set_config('search_path', E'{name}', true)"));
            connection.setup = POSTGRES_SETUP.to_owned() + &search_path.unwrap_or_default();
        } else if connection.script(MARIADB_SETUP).is_err() {
            connection.setup = MYSQL_SETUP.to_owned();
        }
        Ok(connection)
    }

    fn if_writable(mut self) -> anyhow::Result<Self> {
        let query = match self.is_postgres() {
            true => "SELECT 1 WHERE current_setting('transaction_read_only') = 'on'",
            false => "SELECT 1 FROM DUAL WHERE @@global.read_only",
        };
        ensure!(self.run(query, &[])?.is_empty(), "it is read-only");
        Ok(self)
    }

    pub fn begin(&mut self) -> anyhow::Result<()> {
        self.begin_with("BEGIN")
    }

    /// Every statement of it sees the same data.
    pub fn begin_snapshot(&mut self) -> anyhow::Result<()> {
        self.begin_with(match self.is_postgres() {
            true => "BEGIN ISOLATION LEVEL REPEATABLE READ",
            false => "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; BEGIN",
        })
    }

    fn begin_with(&mut self, begin: &str) -> anyhow::Result<()> {
        self.is_in_transaction = true;
        self.script(format!("{begin}; {}", self.setup).trim_end_matches([';', ' ']))
    }

    pub fn commit(&mut self) -> anyhow::Result<()> {
        self.is_in_transaction = false;
        self.script(&if self.setup == MYSQL_SETUP {
            format!("COMMIT; {MYSQL_RESET}")
        } else {
            "COMMIT".to_owned()
        })
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self.server, Server::Postgres(_))
    }

    /// One or more statements without values.
    pub fn script(&mut self, sql: &str) -> anyhow::Result<()> {
        let script = sqlx::raw_sql(AssertSqlSafe(sql));
        match &mut self.server {
            Server::Postgres(server) => {
                within(&self.runtime, STATEMENT_LIMIT, script.execute(server)).map(drop)
            }
            Server::MySql(server) => within(&self.runtime, STATEMENT_LIMIT, script.execute(server)).map(drop),
        }
    }

    /// `sql` holds nothing that a user wrote.
    pub fn run(&mut self, sql: &str, values: &[Value]) -> anyhow::Result<Vec<Row>> {
        // A pooler keeps a statement's two round trips on one server only within a transaction.
        if self.is_postgres() && !self.is_in_transaction {
            self.begin()?;
            let rows = self.run(sql, values);
            // After a failure this rolls back.
            let ended = self.commit();
            return rows.and_then(|rows| ended.map(|()| rows));
        }
        // Nor does it keep a prepared statement.
        let is_cached = !self.is_postgres();
        macro_rules! fetch {
            ($server:expr, $sql:expr, $row:path) => {{
                let query = values.iter().fold(
                    sqlx::query(AssertSqlSafe($sql)).persistent(is_cached),
                    |query, value| match *value {
                        Value::Int(number) => query.bind(number),
                        Value::Text(text) => query.bind(text),
                        Value::Bytes(bytes) => query.bind(bytes),
                    },
                );
                Ok(within(&self.runtime, STATEMENT_LIMIT, query.fetch_all($server))?
                    .into_iter()
                    .map($row)
                    .collect())
            }};
        }
        match &mut self.server {
            Server::Postgres(server) => fetch!(server, numbered(sql), Row::Postgres),
            Server::MySql(server) => fetch!(server, sql, Row::MySql),
        }
    }

    /// Inserts rows of the key's columns and then the others, or replaces the others where the key is taken.
    /// No two rows may have the same key.
    pub fn upsert<const N: usize>(
        &mut self,
        table: &str,
        key: &[&str],
        others: &[&str],
        mut rows: &[[Value; N]],
    ) -> anyhow::Result<()> {
        let is_postgres = self.is_postgres();
        let set = |column: &&str| {
            if is_postgres {
                format!("{column} = excluded.{column}")
            } else {
                format!("{column} = VALUES({column})")
            }
        };
        let conflict = if is_postgres {
            format!("ON CONFLICT ({}) DO UPDATE SET", key.join(", "))
        } else {
            "ON DUPLICATE KEY UPDATE".into()
        };
        let (columns, updates) =
            ([key, others].concat().join(", "), others.iter().map(set).collect::<Vec<_>>().join(", "));
        while !rows.is_empty() {
            let mut bytes = 0;
            let fits = |row: &&[Value; N]| {
                let had_capacity = bytes < BYTES_AT_ONCE;
                bytes += row
                    .iter()
                    .map(|value| if let Value::Bytes(data) = value { data.len() } else { 0 })
                    .sum::<usize>();
                had_capacity
            };
            let (piece, rest) = rows.split_at(rows.iter().take(ROWS_AT_ONCE).take_while(fits).count());
            let values = vec![marks(N); piece.len()].join(", ");
            self.run(
                &format!("INSERT INTO {table} ({columns}) VALUES {values} {conflict} {updates}"),
                piece.as_flattened(),
            )?;
            rows = rest;
        }
        Ok(())
    }
}

fn within<T>(
    runtime: &Handle,
    limit: Duration,
    work: impl Future<Output = sqlx::Result<T>>,
) -> anyhow::Result<T> {
    let answer = runtime.block_on(async { tokio::time::timeout(limit, work).await }).ok();
    Ok(answer.ok_or(NoAnswer(limit))?.map_err(Failure)?)
}

#[derive(Debug, thiserror::Error)]
#[error("no answer within {} s", .0.as_secs())]
pub(super) struct NoAnswer(Duration);

/// The driver's error, without the cause that its message repeats, and without the line of the server's source.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.as_database_error().map_or_else(|| .0.to_string(), |own| own.message().to_owned()))]
pub(super) struct Failure(pub sqlx::Error);

pub(super) fn marks(count: usize) -> String {
    format!("({})", vec!["?"; count].join(", "))
}

fn numbered(sql: &str) -> String {
    sql.split('?')
        .enumerate()
        .map(|(index, text)| if index == 0 { text.to_owned() } else { format!("${index}{text}") })
        .collect()
}
