//! Dataflow and HTTP jobs, alerts, traces and the example.

use std::sync::Arc;

use belfry_sdk::lite::{JobConfig, Work};
use belfry_sdk::{Context, DataflowJob, DurableJob, Jobs, Result, Step};
use belfry_test_servers::Kind;

use super::extensions::Diary;
use super::*;

struct Endless(Diary);

impl DataflowJob for Endless {
    type Item = u32;

    fn fetch(&self, context: &Context) -> Result<Vec<u32>> {
        Ok(vec![context.shard()])
    }

    fn process(&self, context: &Context, _: Vec<u32>) -> Result {
        context.wait(std::time::Duration::from_millis(10))?;
        self.0.note(context.run_id())
    }
}

struct Sleeper;

impl DurableJob for Sleeper {
    type State = u32;

    fn step(&self, _: &Context, _: &mut u32) -> Result<Step> {
        Ok(Step::Sleep(std::time::Duration::ZERO))
    }
}

#[test]
fn a_stream_ends_when_resharding_is_due_and_a_durable_job_is_refused() {
    let (site, diary, errors) = (site!(), Diary::default(), Diary::default());
    let jobs = Arc::new(Jobs::new().dataflow("Orders", Endless(diary.clone())).durable("Sleeper", Sleeper));
    let config = JobConfig::new("sync", 2).prop("streaming.process", "TRUE");
    let start =
        |server| site.host(server).start(config.clone(), Work::from_jobs(jobs.clone(), "Orders")).unwrap();
    let first = start(1);
    first.execute().unwrap();
    assert!(diary.wait_for(10).windows(2).all(|pair| pair[0] == pair[1]));
    let _second = start(2);
    wait_until("the stream to end", || !site.lite("items sync").contains("RUNNING"));

    let (mut config, own) = (JobConfig::new("sleeper", 1), errors.clone());
    config.job_error_handler_type = Some("OWN".into());
    let host = site.host(1).error_handler("OWN", move |_: &JobConfig, error| own.note(format!("{error:?}")));
    let sleeper = host.start(config, Work::from_jobs(jobs, "Sleeper")).unwrap();
    sleeper.execute().unwrap();
    assert!(errors.wait_for(1)[0].contains("a durable job needs the scheduler"));
}

#[test]
fn an_http_job_that_is_refused_raises_an_alert() {
    let site = site!();
    let (service, robot) = (Receiver::start(200, ""), Receiver::start(200, r#"{"errcode":0}"#));
    let props = format!(
        "http.uri: {}/sync\n  http.method: post\n  http.data: 007\n  dingtalk.webhook: {}/send\n  dingtalk.secret: SECdemo\n  alert.maxPerMinute: 1",
        service.url, robot.url
    );
    site.file(
        "job.yaml",
        &format!("jobName: sync\nshardingTotalCount: 2\njobErrorHandlerType: DINGTALK\nprops:\n  {props}\n"),
    );
    let mut only = site.instance(1, &[]);
    site.lite("trigger sync");
    let request = &service.wait_for(2)[0];
    assert!(request.head.starts_with("POST /sync") && request.body == "007");
    assert!(
        request
            .header("shardingContext")
            .unwrap()
            .starts_with(r#"{"jobName":"sync","taskId":"sync@-@0,1@-@READY"#)
    );
    service.answer(503, "the till is shut");
    site.lite("trigger sync");
    service.wait_for(4);
    only.end(Signal::TERM);
    let [alert] = &robot.requests()[..] else { panic!("{}", only.log()) };
    let text = alert.json()["text"]["content"].as_str().unwrap().to_owned();
    assert!(text.starts_with("Job 'sync' exception occur in job processing, caused by item "), "{text}");
    assert!(text.contains("503") && text.ends_with("the till is shut") && alert.head.contains("&sign="));
}

fn check_traces(mut database: belfry_test_servers::Database) {
    let site = site!();
    let line = "sh -c 'test $BELFRY_SHARD = 0'";
    site.file(
        "job.yaml",
        &format!("jobName: sync\nshardingTotalCount: 2\nprops:\n  script.command.line: {line}\n"),
    );
    let only = site.instance(1, &["--trace-url", &database.url()]);
    database.server.stop();
    site.lite("trigger sync");
    wait_until("it to miss the database", || only.log().contains("its traces wait"));
    database.restart();
    let select = "SELECT CONCAT(source, ' ', slave_id, ' ', sharding_item, ' ', state, ' ', message) FROM JOB_STATUS_TRACE_LOG ORDER BY auto_id";
    let traces =
        wait_for("the traces", || Some(database.sql(select)).filter(|rows| rows.contains("TASK_ERROR")));
    let states = [
        "TASK_STAGING Job 'sync' execute begin.",
        "TASK_RUNNING",
        "TASK_ERROR {1=sh ended with exit status: 1}",
    ];
    assert_eq!(
        Vec::from_iter(traces.lines().map(str::trim)),
        states.map(|state| format!("LITE_EXECUTOR 127.0.0.1 [0, 1] {state}"))
    );
    let select = "SELECT CONCAT(sharding_item, ' ', execution_source, ' ', is_success) FROM JOB_EXECUTION_LOG WHERE complete_time IS NOT NULL ORDER BY sharding_item";
    assert_eq!(database.sql(select).trim(), "0 NORMAL_TRIGGER 1\n1 NORMAL_TRIGGER 0");
}

#[test]
fn traces_reach_postgresql_after_an_outage() {
    check_traces(database!(Kind::PostgreSql));
}

#[test]
fn traces_reach_mariadb_after_an_outage() {
    check_traces(database!(Kind::MariaDb));
}

#[test]
fn the_example_shows_a_takeover() {
    let example = std::path::Path::new(BINARY).with_file_name("examples/lite");
    needs!(example.exists() && ZooKeeper::is_installed(), "Debian's zookeeper, and `cargo test --workspace`");
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/lite/run.sh"));
    script.env("LITE_EXAMPLE", example).env("ZK_PORT", free_port().to_string()).env_remove("ZK_SERVERS");
    assert!(success(script).contains("taken over"));
}
