//! ElasticJob-Cloud's routes.

use serde_json::{Value, json};

use crate::support::*;

const APP: &str =
    r#"{"appName":"shop","appURL":"file:///shop.tar","bootstrapScript":"bin/start.sh","cpuCount":0.1}"#;

fn job(extra: Value) -> String {
    let mut job = json!({
        "jobName": "sync", "appName": "shop", "cpuCount": 0.5, "memoryMB": 64.0, "jobExecutionType": "TRANSIENT",
        "shardingTotalCount": 2,
    });
    job.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    job.to_string()
}

#[track_caller]
fn write(belfry: &Belfry, method: &str, path: &str, body: &str) {
    assert_eq!(belfry.call(method, path, body), (200, "true".to_owned()), "{method} {path}");
}

/// Publishes `shop` as a bare script.
fn publish_script(belfry: &Belfry, script: &str) {
    std::fs::write(belfry.path("run.sh"), script).unwrap();
    let url = format!("file://{}", belfry.path("run.sh").display());
    write(
        belfry,
        "POST",
        "/api/app",
        &json!({ "appName": "shop", "appURL": url, "bootstrapScript": "run.sh", "cpuCount": 0.1 })
            .to_string(),
    );
}

#[test]
fn the_documented_curl_steps_run_three_shards() {
    needs!(succeeds("curl --version"), "curl");
    let belfry = Belfry::start(&[]);
    let script = format!("echo \"$1\" >> {}", belfry.path("marks").display());
    let files = FileServer::start(Serve::Whole(pack(&script, "tar -cvf out my-job")));
    let steps = format!(
        r#"curl() {{ command curl -sSf -H "Content-Type: application/json" -H "accessToken: $token" "$@"; }}
        token=$(curl -X POST {url}/api/login -d '{{"username": "root", "password": "pwd"}}' | cut -d'"' -f4)
        curl -X POST {url}/api/app -d '{{"appName":"my_app","appURL":"{app}","cpuCount":0.1,"memoryMB":64.0,
            "bootstrapScript":"bin/start.sh","appCacheEnable":true,"eventTraceSamplingCount":0}}'
        curl -X POST {url}/api/job/register -d '{{"jobName":"my_job","appName":"my_app","jobExecutionType":"TRANSIENT",
            "cron":"0/5 * * * * ?","shardingTotalCount":3,"cpuCount":0.1,"memoryMB":64.0}}'"#,
        url = belfry.url,
        app = files.url("my-job.tar.gz"),
    );
    assert_eq!(run_in(belfry.folder.path(), &steps), "truetrue");
    let mut contexts: Vec<Value> =
        belfry.wait_for_marks(3)[..3].iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    contexts.sort_by_key(|context| context["shardingItem"].as_u64());
    for (item, context) in contexts.iter().enumerate() {
        let task = context["taskId"].as_str().unwrap();
        assert!(task.starts_with(&format!("my_job@-@{item}@-@READY@-@local@-@")), "{task}");
        let expected = json!({
            "jobName": "my_job", "taskId": task, "shardingTotalCount": 3, "jobParameter": "", "shardingItem": item,
            "shardingParameter": "",
        });
        assert_eq!(context.to_string(), expected.to_string());
    }
    assert_eq!(files.requests(), 1, "three shards share one download");
}

#[test]
fn apps_and_jobs_are_echoed_in_elasticjobs_shape() {
    let belfry = Belfry::start(&[]);
    write(&belfry, "POST", "/api/app/", APP);
    write(&belfry, "PUT", "/api/app", "{appName: shop, appCacheEnabled: 'false', somethingElse: 1}");
    let app = r#"{"appName":"shop","appURL":"file:///shop.tar","bootstrapScript":"bin/start.sh","cpuCount":0.1,"memoryMB":128.0,"appCacheEnable":false,"eventTraceSamplingCount":0}"#;
    assert_eq!(belfry.call("GET", "/api/app/list", "").1, format!("[{app}]"));
    write(
        &belfry,
        "POST",
        "/api/job/register",
        &job(json!({ "cron": "0 0/5 * * * ?", "props": { "script.command.line": "bin/sync.sh" } })),
    );
    let expected = r#"{"appName":"shop","cpuCount":0.5,"memoryMB":64.0,"jobExecutionType":"TRANSIENT","jobName":"sync","cron":"0 0/5 * * * ?","shardingTotalCount":2,"shardingItemParameters":null,"jobParameter":null,"monitorExecution":false,"failover":false,"misfire":false,"maxTimeDiffSeconds":0,"reconcileIntervalMinutes":0,"jobShardingStrategyType":null,"jobExecutorServiceHandlerType":null,"jobErrorHandlerType":null,"description":null,"props":{"script.command.line":"bin/sync.sh"},"disabled":false,"overwrite":false}"#;
    let response = belfry.request("GET", "/api/job/jobs/sync").send().unwrap();
    assert_eq!(response.headers()["content-type"], "application/json; charset=utf-8");
    assert_eq!(response.text().unwrap(), expected);
    write(&belfry, "PUT", "/api/job/update", expected);
    assert_eq!(belfry.get("/api/v1/jobs/sync")["revision"], 1, "an update that changes nothing is none");

    let old = job(json!({ "jobName": "旧 job", "jobType": "SCRIPT", "shardingTotalCount": "3" }));
    write(
        &belfry,
        "POST",
        "/api/job/register",
        &old.replace('}', r#", scriptCommandLine="script/demo.sh"}"#),
    );
    let old = belfry.get("/api/job/jobs/%E6%97%A7%20job");
    assert_eq!(
        (&old["jobType"], &old["props"]["script.command.line"]),
        (&json!("SCRIPT"), &old["scriptCommandLine"])
    );
    assert_eq!(belfry.get("/api/job/jobs")[0], old, "names descend");
}

#[test]
fn mistakes_get_elasticjobs_words_and_store_nothing() {
    let belfry = Belfry::start(&[]);
    write(&belfry, "POST", "/api/app", APP);
    for (extra, message) in [
        (json!({ "jobName": "" }), "jobName can not be empty."),
        (json!({ "appName": null }), "appName cannot be null."),
        (json!({ "appName": "other" }), "Register app 'other' firstly."),
        (json!({ "cpuCount": null }), "cpuCount cannot be null."),
        (json!({ "cpuCount": 0.0001 }), "cpuCount cannot be less than 0.001"),
        (json!({ "memoryMB": 0.5 }), "memory cannot be less than 1"),
        (json!({ "jobExecutionType": null }), "jobExecutionType cannot be null."),
        (json!({ "shardingTotalCount": -1 }), "shardingTotalCount should larger than zero."),
        (
            json!({ "shardingItemParameters": "0" }),
            "Sharding item parameters '0' format error, should be int=xx,int=xx",
        ),
        (json!({ "jobName": "a@-@b" }), "jobName: must not contain '/' or '@-@'"),
        (json!({ "cron": "0 0 25 * * ?" }), "cron: hour must be from 0 to 23, not '25'"),
        (json!({ "jobErrorHandlerType": "EMAIL" }), "props.email.host: is required"),
    ] {
        assert_eq!(belfry.call("POST", "/api/job/register", &job(extra)), (400, message.to_owned()));
    }
    assert_eq!(belfry.get("/api/job/jobs"), json!([]));
    for (method, path, body, status, message) in [
        ("POST", "/api/app", APP, 409, "app 'shop' already existed."),
        ("POST", "/api/app", "", 400, "Missing request body"),
        ("PUT", "/api/job/update", &job(json!({})), 404, "Cannot found job 'sync', please register first."),
        ("GET", "/api/x", "", 404, "No handler found for [/api/x/]."),
        ("GET", "/api/job/register", "", 404, "No handler found for [/api/job/register/]."),
        ("GET", "/api/app/none", "", 200, ""),
        ("GET", "/api/job/jobs/none", "", 200, ""),
        ("GET", "/api/job/none/disable", "", 200, "true"),
        ("GET", "/api/app/none/disable", "", 200, "false"),
        ("POST", "/api/job/trigger", "none", 200, "true"),
        ("PUT", "/api/app", "{appName: none}", 200, "true"),
    ] {
        assert_eq!(belfry.call(method, path, body), (status, message.to_owned()), "{method} {path}");
    }
    write(
        &belfry,
        "POST",
        "/api/job/register",
        &job(json!({ "jobExecutionType": "DAEMON", "cron": "0 0 0 1 1 ?" })),
    );
    assert_eq!(belfry.call("POST", "/api/job/register", &job(json!({}))).1, "Job 'sync' already existed.");
    assert_eq!(
        belfry.call("POST", "/api/job/trigger", "sync").1,
        "Daemon job 'sync' cannot support trigger."
    );
}

#[test]
fn the_task_lists_follow_triggers_disabling_and_deregistering() {
    let belfry = Belfry::start(&[]);
    publish_script(&belfry, &format!("{}; {}; exit $BELFRY_SHARD", belfry.mark("$$"), belfry.gate()));
    write(&belfry, "POST", "/api/job/register", &job(json!({})));
    let mut with_retry = belfry.get("/api/v1/jobs/sync");
    with_retry["retry"] = json!({ "delay": "1h" });
    belfry.put_job("sync", with_retry);
    write(&belfry, "PUT", "/api/job/update", &job(json!({ "description": "keeps retry" })));
    for name in ["sync", "\"sync\"", "'sync'\n"] {
        write(&belfry, "POST", "/api/job/trigger", name);
    }
    let pids = belfry.wait_for_marks(2);
    assert_eq!(belfry.get("/api/job/tasks/ready"), json!([{ "jobName": "sync", "times": "2" }]));
    let task = belfry.get("/api/job/tasks/running")[1].take();
    let shard = json!({ "jobName": "sync", "shardingItems": [1] });
    assert_eq!(
        task,
        json!({ "id": task["id"], "metaInfo": shard, "type": "READY", "slaveId": "local", "idle": false })
    );

    for (method, path, disabled) in [
        ("POST", "/api/job/sync/enable", false),
        ("POST", "/api/app/shop/disable", true),
        ("POST", "/api/job/sync/disable", true),
        ("DELETE", "/api/app/shop/disable", true),
        ("DELETE", "/api/job/sync/disable", false),
    ] {
        write(&belfry, method, path, "");
        assert_eq!(belfry.get("/api/job/sync/disable"), disabled, "after {method} {path}");
    }
    assert!(pids.iter().all(is_alive), "none of those kills a task");
    belfry.open_gate();
    let failover = wait_for("a failover entry", || belfry.get("/api/job/tasks/failover").get(0).cloned());
    assert_eq!(failover, json!({ "taskInfo": shard, "originalTaskId": task["id"] }));

    write(&belfry, "DELETE", "/api/job/deregister", "sync");
    wait_until("the lists to empty", || {
        ["ready", "running", "failover"]
            .iter()
            .all(|list| belfry.get(&format!("/api/job/tasks/{list}")) == json!([]))
    });
    write(&belfry, "POST", "/api/job/register", &job(json!({})));
    write(&belfry, "DELETE", "/api/app/shop", "");
    assert_eq!((belfry.get("/api/job/jobs"), belfry.get("/api/app/list")), (json!([]), json!([])));
}

#[test]
fn a_script_gets_bare_arguments_and_the_context_as_one_last() {
    let belfry = Belfry::start(&[]);
    publish_script(&belfry, "printf '%s\\n' \"$@\"");
    for (name, kind, variable) in [("direct", "TRANSIENT", "0"), ("daemon", "DAEMON", "$BELFRY_SHARD")] {
        let line = r#"./run.sh -m "a b" $BELFRY_SHARD"#;
        let extra = json!({
            "jobName": name, "jobExecutionType": kind, "cron": "0 0 0 1 1 ?", "cpuCount": 0.1, "scriptCommandLine": line,
            "jobParameter": "it's $HOME `id`; \"x\"", "shardingItemParameters": "0=east, 1=west",
        });
        write(&belfry, "POST", "/api/job/register", &job(extra));
        let output = belfry.output_of(name);
        let lines: Vec<_> = output.lines().collect();
        assert_eq!((&lines[..3], lines.len()), (&["-m", "a b", variable][..], 4));
        let context: Value = serde_json::from_str(lines[3]).unwrap();
        assert_eq!(
            (&context["jobParameter"], &context["shardingParameter"]),
            (&json!("it's $HOME `id`; \"x\""), &json!("east"))
        );
        assert_eq!(
            context["shardingItemParameters"],
            if name == "direct" { json!({ "0": "east" }) } else { Value::Null }
        );
    }
}
