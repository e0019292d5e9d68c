//! The shape of the reply of each of ElasticJob-Cloud's routes.

use serde_json::{Value, json};

use crate::support::*;

const APP: &str = "{appName:text appURL:text bootstrapScript:text cpuCount:real memoryMB:real appCacheEnable:flag eventTraceSamplingCount:int}";
const JOB: &str = "{appName:text cpuCount:real memoryMB:real jobExecutionType:text jobName:text cron:text shardingTotalCount:int \
    shardingItemParameters:null jobParameter:null monitorExecution:flag failover:flag misfire:flag maxTimeDiffSeconds:int \
    reconcileIntervalMinutes:int jobShardingStrategyType:null jobExecutorServiceHandlerType:null jobErrorHandlerType:null \
    description:null props:{} disabled:flag overwrite:flag}";
const SHARD: &str = "{jobName:text shardingItems:[int]}";
const EXECUTION: &str = "{id:uuid hostname:text ip:text taskId:text jobName:text source:text shardingItem:int \
    startTime:date completeTime:date success:flag failureCause:text}";
const TRACE: &str = "{id:uuid jobName:text originalTaskId:text taskId:text slaveId:text source:text executionType:text \
    shardingItems:text state:text message:text creationTime:date}";
const RESULT: &str =
    "{id:int successCount:int failedCount:int statisticInterval:text statisticsTime:date creationTime:date}";
const RUNNING: &str = "{id:int runningCount:int statisticsTime:date creationTime:date}";

/// The fields in their order, each with its kind. A list is shown by its first item.
fn shape(value: &Value) -> String {
    let is_date = |text: &str| jiff::civil::DateTime::strptime("%b %d, %Y %I:%M:%S %p", text).is_ok();
    match value {
        Value::Null => "null".into(),
        Value::Bool(_) => "flag".into(),
        Value::Number(number) => if number.is_f64() { "real" } else { "int" }.into(),
        Value::String(text) if text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) => "uuid".into(),
        Value::String(text) => if is_date(text) { "date" } else { "text" }.into(),
        Value::Array(items) => format!("[{}]", items.first().map(shape).unwrap_or_default()),
        Value::Object(fields) => {
            let fields: Vec<_> =
                fields.iter().map(|(name, value)| format!("{name}:{}", shape(value))).collect();
            format!("{{{}}}", fields.join(" "))
        }
    }
}

#[test]
fn every_route_answers_in_its_shape() {
    let belfry = Belfry::start(&[]);
    let writes = |rows: &[(&str, &str, &str)]| {
        for (method, path, body) in rows {
            assert_eq!(
                belfry.call(method, &format!("/api/{path}"), body),
                (200, "true".into()),
                "{method} {path}"
            );
        }
    };
    let script = belfry.file("run.sh", &format!("[ $BELFRY_SHARD = 1 ] && {}", belfry.gate()));
    let app = json!({ "appName": "shop", "appURL": format!("file://{script}"), "bootstrapScript": "run.sh", "cpuCount": 0.1 }).to_string();
    let job = r#"{"jobName":"sync","appName":"shop","jobExecutionType":"TRANSIENT","cron":"0 0 0 29 2 ?","shardingTotalCount":2,"cpuCount":0.1,"memoryMB":64.0}"#;
    writes(&[
        ("POST", "app", &app),
        ("PUT", "app", &app),
        ("POST", "job/register", job),
        ("PUT", "job/update", job),
    ]);
    let mut with_retry = belfry.get("/api/v1/jobs/sync");
    with_retry["retry"] = json!({ "delay": "1h" });
    belfry.put_job("sync", with_retry);
    writes(&[("POST", "job/trigger", "sync"), ("POST", "job/trigger", "sync")]);
    wait_until("one shard to fail while the other runs", || {
        belfry.get("/api/job/events/executions?isSuccess=0")["rows"][0]["failureCause"].is_string()
            && belfry.get("/api/job/tasks/running").get(0).is_some()
    });

    let list = |item: &str| format!("[{item}]");
    let page = |row: &str| format!("{{total:int rows:[{row}]}}");
    for (path, expected) in [
        ("app/list", list(APP)),
        ("app/shop", APP.into()),
        ("app/shop/disable", "flag".into()),
        ("job/sync/disable", "flag".into()),
        ("job/jobs", list(JOB)),
        ("job/jobs/sync", JOB.into()),
        ("job/tasks/ready", list("{jobName:text times:text}")),
        ("job/tasks/running", format!("[{{id:text metaInfo:{SHARD} type:text slaveId:text idle:flag}}]")),
        ("job/tasks/failover", format!("[{{taskInfo:{SHARD} originalTaskId:text}}]")),
        ("job/events/executions", page(EXECUTION)),
        ("job/events/statusTraces", page(TRACE)),
        ("job/statistics/tasks/results?since=last24hours", list(RESULT)),
        ("job/statistics/tasks/results?since=lastWeek", list("")),
        ("job/statistics/tasks/results/online", RESULT.into()),
        ("job/statistics/tasks/results/lastWeek", RESULT.into()),
        ("job/statistics/tasks/results/lastHour", RESULT.into()),
        ("job/statistics/tasks/results/lastMinute", RESULT.into()),
        ("job/statistics/tasks/results/other", RESULT.into()),
        ("job/statistics/tasks/running?since=lastWeek", list(RUNNING)),
        ("job/statistics/jobs/running?since=lastWeek", list(RUNNING)),
        ("job/statistics/jobs/running", list("")),
        (
            "job/statistics/jobs/register",
            list("{id:int registeredCount:int statisticsTime:date creationTime:date}"),
        ),
        ("job/statistics/jobs/executionType", "{transientJobCount:int daemonJobCount:int}".into()),
        ("job/statistics/jobs/type", "{scriptJobCount:int simpleJobCount:int dataflowJobCount:int}".into()),
        // The tests on Mesos see it with an executor.
        ("operate/sandbox?appName=shop", list("")),
    ] {
        assert_eq!(shape(&belfry.get(&format!("/api/{path}"))), expected, "{path}");
    }

    for subject in ["app/shop", "job/sync"] {
        let (disable, enable) = (format!("{subject}/disable"), format!("{subject}/enable"));
        writes(&[("POST", &disable, ""), ("POST", &enable, ""), ("DELETE", &disable, "")]);
    }
    writes(&[
        ("DELETE", "job/sync/deregister", ""),
        ("DELETE", "job/deregister", "sync"),
        ("DELETE", "app/shop", ""),
    ]);
    writes(&[("POST", "operate/reconcile/implicit", "")]);
    assert_eq!(
        belfry.call("POST", "/api/operate/reconcile/explicit", ""),
        (429, "Repeat explicitReconcile".into())
    );
}
