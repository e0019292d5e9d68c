//! The same interface to an open SQLite file.

use rusqlite::params_from_iter;
use rusqlite::types::ValueRef;

use super::{AnySql, Dialect, Row, Value};

impl AnySql for &rusqlite::Connection {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn query(&mut self, sql: &str, values: &[Value]) -> anyhow::Result<Vec<Row>> {
        let values = values.iter().map(|value| match *value {
            Value::Int(number) => ValueRef::Integer(number),
            Value::Text(text) => ValueRef::Text(text.as_bytes()),
            Value::Bytes(bytes) => ValueRef::Blob(bytes),
        });
        let mut statement = self.prepare_cached(sql)?;
        let columns = statement.column_count();
        let read = |row: &rusqlite::Row| {
            (0..columns).map(|column| row.get(column)).collect::<Result<_, _>>().map(Row::Sqlite)
        };
        Ok(statement.query_map(params_from_iter(values), read)?.collect::<Result<_, _>>()?)
    }
}
