//! The two tables on SQLite, where they are views of one short row for each attempt. Seven rows with their
//! indexes would cost more than all else that the scheduler does for it.

use belfry_common::proto::ShardRecord;
use belfry_common::time::UnixMillis;
use rusqlite::Connection;

use super::stages::{STAGES, Stage};
use super::{Traced, traced_in};
use crate::core::ArchiveBatch;
use crate::history::PRUNED_AT_ONCE;

/// The ids are spelt as `attempt_uuid` and `task_id` spell them.
const ATTEMPTS: &str = "
    CREATE TABLE attempts (id INTEGER PRIMARY KEY, job TEXT NOT NULL, item INTEGER NOT NULL, agent TEXT NOT NULL,
        hostname TEXT NOT NULL, ip TEXT NOT NULL, source TEXT NOT NULL, original_task TEXT NOT NULL,
        last_state TEXT NOT NULL, failure TEXT NOT NULL, reason TEXT NOT NULL, started_at INTEGER, ended_at INTEGER);
    CREATE INDEX attempts_by_job ON attempts (job);
    CREATE VIEW tasks AS SELECT *, iif(source = 'FAILOVER', source, 'READY') AS kind,
        printf('00000000-%04x-8000-80%%02x-%012x', id >> 48, id & 0xffffffffffff) AS uuid FROM attempts;
    CREATE VIEW JOB_EXECUTION_LOG AS SELECT id AS auto_id, printf(uuid, 0) AS id, job AS job_name,
        printf('%s@-@%d@-@%s@-@%s@-@%s', job, item, kind, agent, printf(uuid, 0)) AS task_id, hostname, ip,
        item AS sharding_item, source AS execution_source, nullif(failure, '') AS failure_cause,
        CAST(last_state = 'TASK_FINISHED' AS INTEGER) AS is_success,
        datetime(coalesce(started_at / 1000, id / 1000000), 'unixepoch') AS start_time,
        datetime(ended_at / 1000, 'unixepoch') AS complete_time
        FROM tasks;
    CREATE TABLE trace_steps (step INTEGER PRIMARY KEY)";

/// The stored format calls a stage a step.
pub fn schema() -> String {
    let by_stage = |value: fn(&Stage) -> String| {
        let cases: String = (1..)
            .zip(&STAGES)
            .map(|(number, stage)| format!(" WHEN {number} THEN {}", value(stage)))
            .collect();
        format!("(CASE step{cases} END)")
    };
    let numbers: Vec<_> = (1..=STAGES.len()).map(|number| format!("({number})")).collect();
    format!(
        "{ATTEMPTS};
        INSERT INTO trace_steps VALUES {numbers};
        CREATE VIEW JOB_STATUS_TRACE_LOG AS SELECT id * 8 + step AS auto_id, id AS attempt, step,
            printf(uuid, step) AS id, job AS job_name, original_task AS original_task_id,
            printf('%s@-@%d@-@%s@-@%s@-@%s', job, item, kind, agent, printf(uuid, 0)) AS task_id, agent AS slave_id,
            {source} AS source, kind AS execution_type, printf('[%d]', item) AS sharding_item, {state} AS state,
            {message} AS message, datetime({time} / 1000, 'unixepoch') AS creation_time
        FROM tasks CROSS JOIN trace_steps WHERE {time} IS NOT NULL",
        numbers = numbers.join(", "),
        source = by_stage(|stage| format!("'{}'", stage.source)),
        state = by_stage(|stage| stage.status.as_sql().0.to_owned()),
        message = by_stage(|stage| stage.status.as_sql().1.to_owned()),
        time = by_stage(|stage| stage.moment.as_sql().to_owned()),
    )
}

pub fn store(db: &Connection, batch: &ArchiveBatch) -> rusqlite::Result<()> {
    let mut insert = db.prepare_cached(
        "INSERT INTO attempts VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13) ON CONFLICT DO UPDATE
         SET last_state = ?9, failure = ?10, reason = ?11, ended_at = ?13 WHERE ended_at IS NULL",
    )?;
    let mut traced: Vec<_> = traced_in(batch).collect();
    // Rows that come in order are only appended.
    traced.sort_by_key(|traced| traced.attempt.id);
    for Traced { attempt, job, item, original_task, failure, reason, hostname, ip, source, last_state } in
        traced
    {
        let (id, agent, start, end) =
            (attempt.id as i64, &attempt.agent, attempt.started_at, attempt.ended_at);
        insert.execute((
            id,
            job,
            item,
            agent,
            hostname,
            ip,
            source,
            original_task,
            last_state,
            failure,
            reason,
            start,
            end,
        ))?;
    }
    Ok(())
}

/// For the shards of a run that leaves the history.
pub fn remove(db: &Connection, shards: &[ShardRecord]) -> rusqlite::Result<()> {
    let mut delete = db.prepare_cached("DELETE FROM attempts WHERE id = ?1")?;
    shards
        .iter()
        .flat_map(|shard| &shard.attempts)
        .try_for_each(|attempt| delete.execute([attempt.id as i64]).map(drop))
}

/// Deletes some of the attempts that had ended by `cutoff`, such as those that a service has forgotten.
/// Returns whether there may be more.
pub fn prune(db: &Connection, cutoff: UnixMillis) -> rusqlite::Result<bool> {
    let delete = "DELETE FROM attempts WHERE id IN (SELECT id FROM attempts WHERE id < ?1 * 1000 AND ended_at <= ?1 LIMIT ?2)";
    Ok(db.prepare_cached(delete)?.execute([cutoff, PRUNED_AT_ONCE])? as i64 == PRUNED_AT_ONCE)
}
