//! ElasticJob's trace tables and statistics, on each database.

use belfry_test_servers::{Database, Kind};
use serde_json::{Value, json};

use crate::support::*;

fn start(database: Option<&Database>) -> Belfry {
    let url = database.map(|database| format!("event_trace_rdb_url={}", database.url()));
    let mut belfry = Belfry::stopped(&Vec::from_iter(url.as_deref()));
    belfry.variables.push(("TZ".into(), "Asia/Kolkata".into()));
    belfry.restart();
    belfry
}

fn column(api: &Api, query: &str, field: &str) -> Vec<Value> {
    let page = api.get(&format!("/api/job/events/{query}"));
    page["rows"].as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

fn total(api: &Api, query: &str) -> u64 {
    api.get(&format!("/api/job/events/{query}"))["total"].as_u64().unwrap()
}

fn attempts_are_traced(mut belfry: Belfry) {
    let fails_once = r#"[ $BELFRY_SHARD$BELFRY_ATTEMPT != 11 ] || { printf '{"error": "\\u0000 ✂ 🙂 %05000d"}' 0 > $BELFRY_RESULT; exit 3; }"#;
    let command = format!("{}; {fails_once}", belfry.gate());
    belfry.put_job(
        "job",
        json!({ "command": command, "shardingTotalCount": 3, "retry": { "delay": "10ms" }, "keepRuns": 1 }),
    );
    let id = belfry.submit("job");
    wait_until("rows for the running attempts", || {
        column(&belfry, "executions?jobName=job", "completeTime") == [const { Value::Null }; 3]
    });
    belfry.crash_and_restart();
    belfry.open_gate();
    let run = belfry.finished(&id);
    wait_until("their ends", || total(&belfry, "executions?jobName=job&isSuccess=true") == 3);

    let failed = belfry.get("/api/job/events/executions?jobName=job&isSuccess=0")["rows"].take();
    assert!(
        failed[0]["failureCause"].as_str().unwrap().starts_with("exited with 3\n ✂ 🙂 000")
            && failed[1].is_null(),
        "{failed}"
    );
    let task = failed[0]["taskId"].as_str().unwrap();
    let states =
        ["TASK_STAGING", "TASK_RUNNING", "TASK_STAGING", "TASK_RUNNING", "TASK_ERROR", "TASK_FAILED"];
    assert_eq!(column(&belfry, &format!("statusTraces?taskId={task}"), "state"), states);
    assert_eq!(
        column(&belfry, "statusTraces?executionType=FAILOVER&source=CLOUD_EXECUTOR", "originalTaskId"),
        [task; 3]
    );
    assert_eq!(total(&belfry, "statusTraces?jobName=job&slaveId=local&state="), 24);

    for (query, items) in [
        ("sort=shardingItem", &[0, 1, 1, 2][..]),
        ("sort=shardingItem&order=DESC&per_page=3", &[2, 1, 1]),
        ("sort=shardingItem&per_page=3&page=2", &[2]),
        ("sort=shardingItem&per_page=0&page=9", &[0, 1, 1, 2]),
        ("sort=nothing&per_page=99999999", &[0, 1, 2, 1]),
        ("sort=isSuccess&per_page=1", &[1]),
        ("ip=%00'", &[]),
    ] {
        assert_eq!(
            column(&belfry, &format!("executions?jobName=job&{query}"), "shardingItem"),
            items,
            "{query}"
        );
    }
    let started =
        run["shards"][0]["attempts"][0]["startedAt"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let local =
        |hours: i64| (started + jiff::SignedDuration::from_hours(hours)).in_tz("Asia/Kolkata").unwrap();
    let within = |from, to| {
        let [from, to] = [from, to].map(|hours| local(hours).strftime("%F %T").to_string());
        column(&belfry, &format!("executions?jobName=job&startTime={from}&endTime={to}"), "startTime")
    };
    assert_eq!(within(0, 0)[0], local(0).strftime("%b %-d, %Y %-I:%M:%S %p").to_string());
    assert_eq!([within(-1, 1).len(), within(1, 2).len(), within(-2, -1).len()], [4, 0, 0]);

    let sums = belfry.get("/api/job/statistics/tasks/results/online");
    assert_eq!([&sums["successCount"], &sums["failedCount"]], [3, 1]);
    let running = belfry.get("/api/job/statistics/tasks/running?since=lastWeek");
    assert_eq!(
        running.as_array().unwrap().iter().map(|row| row["runningCount"].as_u64()).max(),
        Some(Some(3))
    );

    belfry.run_to_end("job");
    wait_until("the rows to go with their run", || {
        total(&belfry, &format!("statusTraces?taskId={task}")) == 0
    });
    wait_until("only the second run's", || total(&belfry, "executions?jobName=job") == 4);
    assert_eq!(belfry.get("/api/job/statistics/tasks/results/lastWeek")["successCount"], 6);
    assert!(!belfry.log_text().contains("history"), "{}", belfry.log_text());
}

#[test]
fn on_sqlite() {
    attempts_are_traced(start(None));
}

#[test]
fn on_postgresql() {
    let database = database!(Kind::PostgreSql);
    attempts_are_traced(start(Some(&database)));
}

#[test]
fn on_mariadb() {
    let database = database!(Kind::MariaDb);
    attempts_are_traced(start(Some(&database)));
}

#[test]
fn on_mysql() {
    let database = database!(Kind::MySql);
    attempts_are_traced(start(Some(&database)));
}

#[test]
fn mysql_tables_in_an_older_character_set_get_what_they_can_hold() {
    let database = database!(Kind::MySql);
    let belfry = start(Some(&database));
    belfry.put_job(
        "报表",
        json!({ "command": r#"sleep 0.5; echo '{"error": "é 🙂"}' > $BELFRY_RESULT; exit 1"# }),
    );
    for (character_set, name) in [("utf8mb3", "报表"), ("latin1", "??")] {
        for table in ["JOB_EXECUTION_LOG", "JOB_STATUS_TRACE_LOG"] {
            database.sql(&format!(
                "TRUNCATE {table}; ALTER TABLE {table} CONVERT TO CHARACTER SET {character_set}"
            ));
        }
        let run = belfry.run_to_end("报表");
        wait_until("the row", || column(&belfry, "executions", "failureCause") == ["exited with 1\né ?"]);
        assert_eq!(column(&belfry, "statusTraces", "jobName"), [name; 6]);
        assert_eq!(total(&belfry, "executions?jobName=报表"), u64::from(name == "报表"));
        assert_eq!(run["shards"][0]["attempts"][0]["error"], "é 🙂");
    }
    assert!(!belfry.log_text().contains("history"), "{}", belfry.log_text());
}

#[test]
fn a_table_that_elasticjob_made_is_used_and_keeps_its_rows() {
    let database = database!(Kind::PostgreSql);
    database.sql(
        "CREATE TABLE JOB_EXECUTION_LOG (id VARCHAR(40) PRIMARY KEY, job_name VARCHAR(100), task_id VARCHAR(255),
         hostname VARCHAR(255), ip VARCHAR(50), sharding_item INT, execution_source VARCHAR(20), failure_cause VARCHAR(4000),
         is_success BOOLEAN, start_time TIMESTAMP, complete_time TIMESTAMP);
         INSERT INTO JOB_EXECUTION_LOG VALUES ('00000000-1111-4111-8111-111111111111', 'old', 't', 'h', '10.0.0.5', 0,
         'NORMAL_TRIGGER', NULL, true, '2020-01-02 03:04:05.678', '2020-01-02 03:04:06');
         GRANT ALL ON JOB_EXECUTION_LOG TO PUBLIC",
    );
    attempts_are_traced(start(Some(&database)));
    assert_eq!(column(&start(Some(&database)), "executions?jobName=old", "success"), [true]);
}

#[test]
fn a_daemons_rows_are_sampled_but_every_fire_is_counted_and_every_failure_kept() {
    let belfry = start(None);
    let script = belfry.file("run.sh", "exit ${BELFRY_JOB_PARAMETER:-0}");
    let app = json!({ "appURL": format!("file://{script}"), "bootstrapScript": "run.sh", "cpuCount": 0.1, "eventTraceSamplingCount": 4 });
    belfry.ok("PUT", "/api/v1/apps/app", app);
    belfry.put_job("job", json!({ "appName": "app", "jobExecutionType": "DAEMON", "cron": "0 0 29 2 *" }));
    for code in ["0", "0", "0", "0", "0", "0", "0", "1"] {
        belfry.finished(id_of(&belfry.submit_with("job", json!({ "parameter": code }))));
    }
    wait_until("the rows", || column(&belfry, "executions", "success") == [true, true, false]);
    let sums = belfry.get("/api/job/statistics/tasks/results/online");
    assert_eq!([&sums["successCount"], &sums["failedCount"]], [7, 1]);
    assert_eq!(belfry.runs("job=job").len(), 8);
}
