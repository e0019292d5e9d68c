//! The two tables on a database server.
//!
//! It may have them already, with ElasticJob's own rows and on PostgreSQL a boolean `is_success`. So they
//! have none of our columns, and our rows are known by their ids alone.

use crate::sql::Dialect;

pub const EXECUTION_COLUMNS: &str = "id, job_name, task_id, hostname, ip, sharding_item, execution_source, failure_cause, start_time, complete_time";
pub const TRACE_COLUMNS: &str = "id, job_name, original_task_id, task_id, slave_id, source, execution_type, sharding_item, state, message, creation_time";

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
