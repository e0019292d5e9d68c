//! The two tables on a database server.
//!
//! It may have them already, with ElasticJob's own rows and on PostgreSQL a boolean `is_success`. So they
//! have none of our columns, and our rows are known by their ids alone.

use std::collections::BTreeMap;

use belfry_common::launch::attempt_uuid;
use belfry_common::proto::ShardRecord;
use belfry_common::time::UnixMillis;

use super::rows::{self, Execution};
use super::{time_mark, traced_in};
use crate::core::ArchiveBatch;
use crate::history::PRUNED_AT_ONCE;
use crate::sql::Value::{self, Int, Text};
use crate::sql::{AnySql, Dialect};

pub fn schema(dialect: Dialect) -> Vec<String> {
    let (key, time, index, options) = match dialect {
        Dialect::Sqlite | Dialect::Postgres => ("BIGSERIAL", "TIMESTAMP", "", ""),
        Dialect::MySql => (
            "BIGINT AUTO_INCREMENT",
            "TIMESTAMP NULL",
            ", INDEX TASK_ID_STATE_INDEX (task_id, state)",
            " ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
        ),
    };
    let mut statements = vec![
        format!(
            "CREATE TABLE IF NOT EXISTS JOB_EXECUTION_LOG (auto_id {key} PRIMARY KEY, id VARCHAR(40) NOT NULL UNIQUE,
             job_name VARCHAR(100) NOT NULL, task_id VARCHAR(255) NOT NULL, hostname VARCHAR(255) NOT NULL,
             ip VARCHAR(50) NOT NULL, sharding_item INT NOT NULL, execution_source VARCHAR(20) NOT NULL,
             failure_cause VARCHAR(4000), is_success INT NOT NULL, start_time {time}, complete_time {time}){options}"
        ),
        format!(
            "CREATE TABLE IF NOT EXISTS JOB_STATUS_TRACE_LOG (auto_id {key} PRIMARY KEY, id VARCHAR(40) NOT NULL,
             job_name VARCHAR(100) NOT NULL, original_task_id VARCHAR(255) NOT NULL, task_id VARCHAR(255) NOT NULL,
             slave_id VARCHAR(50) NOT NULL, source VARCHAR(50) NOT NULL, execution_type VARCHAR(20) NOT NULL,
             sharding_item VARCHAR(100) NOT NULL, state VARCHAR(20) NOT NULL, message VARCHAR(4000),
             creation_time {time}{index}){options}"
        ),
    ];
    let own_index = "CREATE INDEX IF NOT EXISTS TASK_ID_STATE_INDEX ON JOB_STATUS_TRACE_LOG (task_id, state)";
    statements.extend(index.is_empty().then(|| own_index.to_owned()));
    statements
}

/// Adds what the tables lack of the batch's attempts, so it is harmless to repeat.
pub fn store(sql: &mut dyn AnySql, batch: &ArchiveBatch) -> anyhow::Result<()> {
    let mut executions: BTreeMap<_, _> =
        traced_in(batch).map(Execution::of).map(|execution| (execution.id.clone(), execution)).collect();
    let select = "SELECT id, CASE WHEN complete_time IS NULL THEN 'open' ELSE '' END FROM JOB_EXECUTION_LOG WHERE id IN ()";
    let known = sql.run_for_list(select, &Vec::from_iter(executions.keys().map(|id| Text(id))))?;
    let mut ended = Vec::new();
    for row in known {
        let execution = executions.remove(row.text(0)?);
        ended.extend(
            execution.filter(|execution| {
                execution.end.is_some() && row.bytes(1).is_ok_and(|open| !open.is_empty())
            }),
        );
    }
    // A table that ElasticJob made may not take every character, which must not stop the history.
    let (insert, update) = match sql.dialect() {
        Dialect::MySql => ("INSERT IGNORE INTO", "UPDATE IGNORE"),
        Dialect::Sqlite | Dialect::Postgres => ("INSERT INTO", "UPDATE"),
    };
    let time = time_mark(sql.dialect());
    // The flag is written in quotes, which an integer and a boolean column both take.
    for success in [false, true] {
        let (flag, has_it) = (u8::from(success), |execution: &&Execution| execution.success == success);
        let rows: Vec<_> = executions.values().filter(has_it).map(Execution::values).collect();
        sql.insert(
            &format!("{insert} JOB_EXECUTION_LOG ({}, is_success)", rows::EXECUTION_COLUMNS),
            &format!("(?, ?, ?, ?, ?, ?, ?, NULLIF(?, ''), {time}, {time}, '{flag}')"),
            &rows,
        )?;
        for execution in ended.iter().filter(has_it) {
            let set = format!("is_success = '{flag}', failure_cause = NULLIF(?, ''), complete_time = {time}");
            let values =
                [&execution.failure, execution.end.as_deref().unwrap_or_default(), &execution.id].map(Text);
            sql.query(&format!("{update} JOB_EXECUTION_LOG SET {set} WHERE id = ?"), &values)?;
        }
    }
    let whole = executions.values().flat_map(|execution| execution.traces(false));
    let traces: Vec<_> = whole.chain(ended.iter().flat_map(|execution| execution.traces(true))).collect();
    let start = format!("{insert} JOB_STATUS_TRACE_LOG ({})", rows::TRACE_COLUMNS);
    sql.insert(&start, &format!("(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {time})"), &traces)
}

/// For the shards of a run that leaves the history.
pub fn remove(sql: &mut dyn AnySql, shards: &[ShardRecord]) -> anyhow::Result<()> {
    let ids: Vec<_> =
        shards.iter().flat_map(|shard| &shard.attempts).map(|attempt| attempt_uuid(attempt.id, 0)).collect();
    let select = "SELECT id, task_id FROM JOB_EXECUTION_LOG WHERE id IN ()";
    let found = sql.run_for_list(select, &Vec::from_iter(ids.iter().map(|id| Text(id))))?;
    delete(sql, &found)
}

/// Deletes some of the ended attempts that began before `cutoff`, such as those that a service has
/// forgotten. Returns whether there may be more.
pub fn prune(sql: &mut dyn AnySql, cutoff: UnixMillis) -> anyhow::Result<bool> {
    let (first, last) = (attempt_uuid(0, 0), attempt_uuid(cutoff.max(0) as u64 * 1000, 0));
    let select = format!(
        "SELECT id, task_id FROM JOB_EXECUTION_LOG WHERE id > ? AND id < ? AND complete_time <= {} LIMIT ?",
        time_mark(sql.dialect())
    );
    let found =
        sql.query(&select, &[Text(&first), Text(&last), Text(&rows::sql_time(cutoff)), Int(PRUNED_AT_ONCE)])?;
    delete(sql, &found).map(|()| found.len() as i64 == PRUNED_AT_ONCE)
}

fn delete(sql: &mut dyn AnySql, executions: &[crate::sql::Row]) -> anyhow::Result<()> {
    let column = |index| {
        executions.iter().map(|row| row.text(index).map(Text)).collect::<anyhow::Result<Vec<Value>>>()
    };
    sql.run_for_list("DELETE FROM JOB_STATUS_TRACE_LOG WHERE task_id IN ()", &column(1)?)?;
    sql.run_for_list("DELETE FROM JOB_EXECUTION_LOG WHERE id IN ()", &column(0)?).map(drop)
}
