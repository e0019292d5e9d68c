//! Writing ElasticJob's two trace tables.

mod schema;

use std::collections::BTreeMap;

use belfry_common::time::{UnixMillis, format_time};

pub use schema::{EXECUTION_COLUMNS, TRACE_COLUMNS, schema};

use crate::sql::Value::{self, Int, Text};
use crate::sql::{AnySql, Dialect};

/// A row of `JOB_EXECUTION_LOG`.
#[derive(Clone)]
pub struct Execution {
    pub id: String,
    pub job: String,
    pub task: String,
    pub hostname: String,
    pub ip: String,
    pub item: u32,
    pub source: &'static str,
    pub success: bool,
    /// Empty for none.
    pub failure: String,
    pub start: UnixMillis,
    pub end: Option<UnixMillis>,
    /// Stored with it, each only once.
    pub early_traces: Vec<Trace>,
    pub last_traces: Vec<Trace>,
}

/// A row of `JOB_STATUS_TRACE_LOG`.
#[derive(Clone, Default)]
pub struct Trace {
    pub id: String,
    pub job: String,
    pub original_task: String,
    pub task: String,
    pub agent: String,
    pub source: &'static str,
    pub is_failover: bool,
    pub items: String,
    pub state: &'static str,
    pub message: String,
    pub time: UnixMillis,
}

/// Adds what the tables lack of them, so it is harmless to repeat. Of two with one id, the later counts.
pub fn store_executions<'a>(
    sql: &mut dyn AnySql,
    all: impl Iterator<Item = &'a Execution>,
) -> anyhow::Result<()> {
    let mut new: BTreeMap<_, _> = all.map(|execution| (execution.id.as_str(), execution)).collect();
    let select = "SELECT id, CASE WHEN complete_time IS NULL THEN 'open' ELSE '' END FROM JOB_EXECUTION_LOG WHERE id IN ()";
    let mut ended = Vec::new();
    for row in sql.run_for_list(select, &Vec::from_iter(new.keys().map(|id| Text(id))))? {
        let is_open = !row.bytes(1)?.is_empty();
        ended.extend(new.remove(row.text(0)?).filter(|execution| is_open && execution.end.is_some()));
    }
    let (time, text, ignore) = (time_mark(sql.dialect()), text_mark(sql.dialect()), ignore(sql.dialect()));
    // The flag is written in quotes, which an integer and a boolean column both take.
    for success in [false, true] {
        let (flag, has_it) = (u8::from(success), |execution: &&&Execution| execution.success == success);
        let cells: Vec<_> =
            new.values().filter(has_it).map(|execution| (execution.item, execution.cells())).collect();
        let rows = cells.iter().map(|(item, cells)| {
            let mut row: Vec<_> = cells.iter().map(|cell| Text(cell)).collect();
            row.insert(5, Int((*item).into()));
            row
        });
        sql.insert(
            &format!("INSERT {ignore} INTO JOB_EXECUTION_LOG ({EXECUTION_COLUMNS}, is_success)"),
            &format!("(?, {text}, {text}, {text}, ?, ?, ?, NULLIF({text}, ''), {time}, {time}, '{flag}')"),
            &Vec::from_iter(rows),
        )?;
        for execution in ended.iter().filter(has_it) {
            let set =
                format!("is_success = '{flag}', failure_cause = NULLIF({text}, ''), complete_time = {time}");
            let [id, .., failure, _, end] = execution.cells();
            let update = format!("UPDATE {ignore} JOB_EXECUTION_LOG SET {set} WHERE id = ?");
            sql.query(&update, &[Text(&failure), Text(&end), Text(&id)])?;
        }
    }
    let whole =
        new.values().flat_map(|execution| execution.early_traces.iter().chain(&execution.last_traces));
    store_traces(sql, whole.chain(ended.iter().flat_map(|execution| &execution.last_traces)))
}

pub fn store_traces<'a>(sql: &mut dyn AnySql, all: impl Iterator<Item = &'a Trace>) -> anyhow::Result<()> {
    let cells: Vec<_> = all.map(Trace::cells).collect();
    let rows: Vec<Vec<Value>> = cells.iter().map(|row| row.iter().map(|cell| Text(cell)).collect()).collect();
    let start = format!("INSERT {} INTO JOB_STATUS_TRACE_LOG ({TRACE_COLUMNS})", ignore(sql.dialect()));
    let (text, time) = (text_mark(sql.dialect()), time_mark(sql.dialect()));
    sql.insert(&start, &format!("(?, {text}, {text}, {text}, {text}, ?, ?, ?, ?, {text}, {time})"), &rows)
}

impl Execution {
    /// Its columns, but for the item.
    fn cells(&self) -> [String; 9] {
        [
            self.id.clone(),
            fit(&self.job, 100),
            fit(&self.task, 255),
            fit(&self.hostname, 255),
            fit(&self.ip, 50),
            self.source.to_owned(),
            fit(&self.failure, 4000),
            sql_time(self.start),
            self.end.map(sql_time).unwrap_or_default(),
        ]
    }
}

impl Trace {
    fn cells(&self) -> [String; 11] {
        [
            self.id.clone(),
            fit(&self.job, 100),
            fit(&self.original_task, 255),
            fit(&self.task, 255),
            fit(&self.agent, 50),
            self.source.to_owned(),
            if self.is_failover { "FAILOVER" } else { "READY" }.to_owned(),
            fit(&self.items, 100),
            self.state.to_owned(),
            fit(&self.message, 4000),
            sql_time(self.time),
        ]
    }
}

/// A table that ElasticJob made may not take every character, which must not stop the rest.
fn ignore(dialect: Dialect) -> &'static str {
    if dialect == Dialect::MySql { "IGNORE" } else { "" }
}

/// Takes any text. MySQL refuses a bare parameter that its column cannot hold, even with `IGNORE`; from an
/// expression it stores a `?` for each such character.
fn text_mark(dialect: Dialect) -> &'static str {
    if dialect == Dialect::MySql { "CONVERT(? USING utf8mb4)" } else { "?" }
}

/// PostgreSQL takes no NUL in a text.
pub fn fit(text: &str, characters: usize) -> String {
    text.chars().filter(|character| *character != '\0').take(characters).collect()
}

/// Takes a time in UTC as text, which is empty for none.
pub fn time_mark(dialect: Dialect) -> &'static str {
    if dialect == Dialect::Postgres { "CAST(NULLIF(?, '') AS TIMESTAMP)" } else { "NULLIF(?, '')" }
}

/// In UTC, to the second.
pub fn sql_time(time: UnixMillis) -> String {
    format_time(time.div_euclid(1000) * 1000).replace('T', " ").replace('Z', "")
}
