//! Statements that SQLite and both kinds of server can run, for tables that are the same on all three.

use super::connection::{ROWS_AT_ONCE, marks};
use super::{Connection, Row, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
    MySql,
}

pub trait AnySql {
    fn dialect(&self) -> Dialect;

    /// `sql` holds nothing that a user wrote.
    fn query(&mut self, sql: &str, values: &[Value]) -> anyhow::Result<Vec<Row>>;

    /// Runs `sql`, whose `()` stands for a list, for as many pieces of the list as it takes.
    fn run_for_list(&mut self, sql: &str, list: &[Value]) -> anyhow::Result<Vec<Row>> {
        let mut rows = Vec::new();
        for piece in list.chunks(self.rows_at_once()) {
            rows.extend(self.query(&sql.replace("()", &marks(piece.len())), piece)?);
        }
        Ok(rows)
    }

    /// `start` runs up to `VALUES`, and `tuple` has a mark for each value of a row.
    fn insert(&mut self, start: &str, tuple: &str, rows: &[Vec<Value>]) -> anyhow::Result<()> {
        for piece in rows.chunks(self.rows_at_once().min(100)) {
            self.query(&format!("{start} VALUES {}", vec![tuple; piece.len()].join(", ")), &piece.concat())?;
        }
        Ok(())
    }

    /// SQLite has no round trips to save, and would prepare a statement for each length.
    fn rows_at_once(&self) -> usize {
        if self.dialect() == Dialect::Sqlite { 1 } else { ROWS_AT_ONCE }
    }
}

impl AnySql for Connection {
    fn dialect(&self) -> Dialect {
        if self.is_postgres() { Dialect::Postgres } else { Dialect::MySql }
    }

    fn query(&mut self, sql: &str, values: &[Value]) -> anyhow::Result<Vec<Row>> {
        self.run(sql, values)
    }
}
