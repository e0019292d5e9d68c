//! Keeping the two tables of a database server in step with the history.

use belfry_common::launch::attempt_uuid;
use belfry_common::proto::ShardRecord;
use belfry_common::time::UnixMillis;
use belfry_connect::sql::AnySql;
use belfry_connect::sql::Value::{self, Int, Text};
use belfry_connect::traces::{sql_time, store_executions, time_mark};

use super::rows::execution_of;
use super::traced_in;
use crate::core::ArchiveBatch;
use crate::history::PRUNED_AT_ONCE;

/// Harmless to repeat.
pub fn store(sql: &mut dyn AnySql, batch: &ArchiveBatch) -> anyhow::Result<()> {
    store_executions(sql, Vec::from_iter(traced_in(batch).map(execution_of)).iter())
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
        sql.query(&select, &[Text(&first), Text(&last), Text(&sql_time(cutoff)), Int(PRUNED_AT_ONCE)])?;
    delete(sql, &found).map(|()| found.len() as i64 == PRUNED_AT_ONCE)
}

fn delete(sql: &mut dyn AnySql, executions: &[belfry_connect::sql::Row]) -> anyhow::Result<()> {
    let column = |index| {
        executions.iter().map(|row| row.text(index).map(Text)).collect::<anyhow::Result<Vec<Value>>>()
    };
    sql.run_for_list("DELETE FROM JOB_STATUS_TRACE_LOG WHERE task_id IN ()", &column(1)?)?;
    sql.run_for_list("DELETE FROM JOB_EXECUTION_LOG WHERE id IN ()", &column(0)?).map(drop)
}
