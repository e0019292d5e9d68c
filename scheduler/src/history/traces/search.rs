//! A page of a trace table.

use std::ops::RangeInclusive;

use belfry_common::time::UnixMillis;

use belfry_connect::sql::Value::Text;
use belfry_connect::sql::{AnySql, Dialect};
use belfry_connect::traces::{EXECUTION_COLUMNS, TRACE_COLUMNS, sql_time, time_mark};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TraceTable {
    Executions,
    Statuses,
}

/// Its columns must come from [`TraceTable::columns`].
pub struct TraceSearch {
    pub table: TraceTable,
    pub equal: Vec<(&'static str, String)>,
    pub from: Option<UnixMillis>,
    pub through: Option<UnixMillis>,
    pub sort: Option<&'static str>,
    pub descending: bool,
    pub offset: u64,
    pub limit: u64,
}

/// What a history can tell of a search without reading its rows.
#[derive(Default)]
pub struct SearchHints {
    pub total: Option<i64>,
    /// No other attempt has a row that matches.
    pub attempts: Option<RangeInclusive<i64>>,
}

impl TraceTable {
    pub fn columns(self) -> Vec<&'static str> {
        match self {
            Self::Executions => EXECUTION_COLUMNS.split(", ").chain(["is_success"]).collect(),
            Self::Statuses => TRACE_COLUMNS.split(", ").collect(),
        }
    }
}

impl TraceSearch {
    pub fn matches_all(&self) -> bool {
        self.equal.is_empty() && self.from.is_none() && self.through.is_none()
    }

    /// How many rows match, and those of the page as the text of each column. Null is empty.
    pub fn run(&self, sql: &mut dyn AnySql, hints: SearchHints) -> anyhow::Result<(i64, Vec<Vec<String>>)> {
        let (table, time) = match self.table {
            TraceTable::Executions => ("JOB_EXECUTION_LOG", "start_time"),
            TraceTable::Statuses => ("JOB_STATUS_TRACE_LOG", "creation_time"),
        };
        let dialect = sql.dialect();
        let as_text = |column: &str| match (dialect, column) {
            (Dialect::Postgres, "is_success") => "CAST(CAST(is_success AS INT) AS TEXT)".to_owned(),
            (Dialect::MySql, _) => format!("CAST({column} AS CHAR)"),
            (Dialect::Sqlite | Dialect::Postgres, _) => format!("CAST({column} AS TEXT)"),
        };
        let equal = self.equal.iter().map(|(column, value)| match *column {
            "is_success" => (format!("is_success = '{}' AND ? <> ''", u8::from(value == "1")), value.clone()),
            // The column may have a character set that cannot hold the value.
            _ if dialect == Dialect::MySql && !value.is_ascii() => {
                (format!("{column} = CONVERT(? USING utf8mb4) COLLATE utf8mb4_bin"), value.clone())
            }
            _ => (format!("{column} = ?"), value.replace('\0', "\u{fffd}")),
        });
        let within = [(">=", self.from), ("<=", self.through)].into_iter().filter_map(|(relation, limit)| {
            Some((format!("{time} {relation} {}", time_mark(dialect)), sql_time(limit?)))
        });
        let (mut conditions, values): (Vec<_>, Vec<_>) = equal.chain(within).unzip();
        // The views compute their ids, so they are searched and sorted by what those are made from.
        let keys: &[_] = match (dialect, self.table) {
            (Dialect::Sqlite, TraceTable::Executions) => &["auto_id"],
            (Dialect::Sqlite, TraceTable::Statuses) => &["attempt", "step"],
            _ => &["id"],
        };
        let task = self.equal.iter().find(|(column, _)| *column == "task_id" && dialect == Dialect::Sqlite);
        conditions.extend(task.map(|(_, task)| format!("{} = {}", keys[0], attempt_in(task).unwrap_or(0))));
        conditions.extend(
            hints.attempts.map(|ids| format!("{} BETWEEN {} AND {}", keys[0], ids.start(), ids.end())),
        );
        let from = format!(
            "FROM {table} t WHERE {}",
            [&["1 = 1".to_owned()], &conditions[..]].concat().join(" AND ")
        );
        let values: Vec<_> = values.iter().map(|value| Text(value)).collect();
        let total = match hints.total {
            Some(total) => total,
            None => sql.query(&format!("SELECT count(*) {from}"), &values)?[0].int(0)?,
        };

        let columns = self.table.columns();
        let shown: Vec<_> =
            columns.iter().map(|column| format!("COALESCE({}, '')", as_text(column))).collect();
        let direction = if self.descending { "DESC" } else { "ASC" };
        let order: Vec<_> = self
            .sort
            .into_iter()
            .chain(keys.iter().copied())
            .map(|column| format!("t.{column} {direction}"))
            .collect();
        let Self { limit, offset, .. } = self;
        let select = format!(
            "SELECT {} {from} ORDER BY {} LIMIT {limit} OFFSET {offset}",
            shown.join(", "),
            order.join(", ")
        );
        let texts = |row: &belfry_connect::sql::Row| {
            (0..columns.len()).map(|index| Ok(row.text(index)?.to_owned())).collect()
        };
        Ok((total, sql.query(&select, &values)?.iter().map(texts).collect::<anyhow::Result<_>>()?))
    }
}

/// The id that ends a task's id, as `attempt_uuid` wrote it.
fn attempt_in(task: &str) -> Option<i64> {
    let parts: Vec<_> = task.rsplit('-').take(4).collect();
    i64::from_str_radix(&format!("{}{}", parts.get(3)?, parts[0]), 16).ok()
}
