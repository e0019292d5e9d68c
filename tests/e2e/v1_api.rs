//! Belfry's own routes.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn bad_input_names_its_field_and_stores_nothing() {
    let belfry = Belfry::start(&[]);
    for (extra, detail) in [
        (json!({ "comand": "x" }), "comand: is not a known field; did you mean command?"),
        (json!({ "command": null }), "command: there is nothing to run"),
        (json!({ "command": "a\u{0}b" }), "command: must not contain a NUL"),
        (json!({ "cpuCount": "1" }), "cpuCount: must be a number"),
        (json!({ "shardingTotalCount": 10_001 }), "shardingTotalCount: is over the limit"),
        (json!({ "timeout": 30 }), "timeout: must be a duration"),
        (json!({ "retry": { "maxAttempts": 0 } }), "retry.maxAttempts: must be from 1"),
        (json!({ "retry": { "tries": 2 } }), "retry.tries: is not a known field"),
        (json!({ "overlap": "never" }), "overlap: must be one of skip, queueOne"),
        (json!({ "cron": "@daily", "every": "1s" }), "every: give either"),
        (json!({ "timeZone": "GMT+99" }), "timeZone: 'GMT+99' is not a time zone"),
        (json!({ "env": { "BELFRY_JOB": "x" } }), "env.BELFRY_JOB:"),
        (json!({ "appName": "none" }), "appName: there is no app 'none'"),
        (json!({ "jobName": "other" }), "jobName: differs"),
        (json!({ "group": "a/b" }), "group: must not contain"),
        (json!({ "pull": true }), "command: a pull job is run by its consumers"),
        (json!({ "jitter": "5s" }), "jitter: applies only to a job with cron or every"),
        (json!({ "every": "1h", "startAt": "tomorrow" }), "startAt: 'tomorrow' is not"),
        (json!({ "every": "1h", "startAt": "2027-02-01", "endAt": "2027-01-31" }), "endAt: is before"),
        (json!({ "every": "1h", "excludeDates": ["1/2/2027"] }), "excludeDates: '1/2/2027' is not a date"),
        (json!({ "after": [{ "job": "a", "on": "done" }] }), "after[0].on: must be one of succeeded"),
        (json!({ "after": ["a"], "cron": "@daily" }), "after: a job with after takes its times"),
        (json!({ "after": ["bad"] }), "after: a job cannot come after itself"),
        (json!({ "callback": "mailto:a@example.com" }), "callback: must be an http"),
        (
            json!({ "retry": { "backoff": "fixed", "factor": 2 } }),
            "retry.factor: is not used by backoff fixed",
        ),
        (json!({ "retry": { "delays": ["1s", 2] } }), "retry.delays[1]: must be a duration such as"),
        (json!({ "retry": { "cron": "often" } }), "retry.cron: "),
        (json!({ "constraints": { "zone": ["a"] } }), "constraints.zone: must be a string"),
        (json!({ "route": "nearest" }), "route: must be one of spread, pack"),
        (json!({ "route": "pack", "jobShardingStrategyType": "ODEVITY" }), "route: does the same as"),
        (json!({ "jobShardingStrategyType": "MINE" }), "jobShardingStrategyType: must be one of"),
        (json!({ "broadcast": true, "shardingTotalCount": 2 }), "shardingTotalCount: a broadcast"),
        (json!({ "exclusive": true, "overlap": "allow" }), "overlap: an exclusive job"),
        (
            json!({ "maxConcurrentShards": 1, "gang": true, "shardingTotalCount": 2 }),
            "maxConcurrentShards: a gang",
        ),
        (json!({ "jobExecutionType": "DAEMON", "overlap": "allow" }), "overlap: a DAEMON"),
    ] {
        let mut job = json!({ "command": "true" });
        job.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        let response = belfry.request("PUT", "/api/v1/jobs/bad").body(job.to_string()).send().unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers()["content-type"].to_str().unwrap()),
            (400, "application/problem+json")
        );
        let problem: Value = response.json().unwrap();
        assert!(problem["detail"].as_str().unwrap().starts_with(detail), "{problem}");
    }
    assert_eq!(belfry.get("/api/v1/jobs"), json!({ "items": [], "next": null }));
    belfry.put_job("good", json!({ "command": "true" }));
    for (method, path, body, status, detail) in [
        ("PUT", "/api/v1/jobs/a%2Fb", r#"{"command":"true"}"#, 400, "jobName"),
        ("PUT", "/api/v1/jobs/bad", "{command: true}", 400, "not JSON"),
        ("PUT", "/api/v1/jobs/bad", &" ".repeat((1 << 20) + 1), 413, "1 MiB"),
        ("PUT", "/api/v1/apps/bad", r#"{"appURL":"gopher://x/y"}"#, 400, "appURL"),
        ("PUT", "/api/v1/apps/bad", r#"{"appURL":"file:///a","sha256":"12"}"#, 400, "sha256"),
        ("POST", "/api/v1/jobs/good/runs", r#"{"delay":"1s","at":"2027-01-01T00:00:00Z"}"#, 400, "not both"),
        ("POST", "/api/v1/jobs/none/runs", "", 404, "no job 'none'"),
        ("GET", "/api/v1/runs?limit=1001", "", 400, "limit"),
        ("GET", "/api/v1/runs?cursor=zzz", "", 400, "cursor"),
        ("GET", "/api/v1/runs?stat=failed", "", 400, "did you mean state"),
        ("GET", "/api/v1/runs/nonsense", "", 404, "no run"),
        ("POST", "/api/v1/jobs", "", 405, "no route"),
    ] {
        let answer = belfry.call(method, path, body);
        assert!(answer.0 == status && answer.1.contains(detail), "{method} {path}: {answer:?}");
    }
}

#[test]
fn what_get_returns_can_be_put_back_and_secrets_stay_hidden() {
    let belfry = Belfry::start(&[]);
    let job = json!({
        "command": ["sh", "-c", "echo $DB_PASSWORD"], "env": { "DB_PASSWORD": "hunter2", "MODE": "full" },
        "props": { "email.password": "hunter2" }, "cron": "0 0 3 * * ?", "timeZone": "GMT+08:00", "dst": "skip",
        "overlap": "replace", "catchUp": 0, "timeout": "90s", "killGrace": "0s", "retry": { "maxAttempts": 2 },
        "gang": true, "keepRuns": 7, "shardingItemParameters": ["a"], "jobClass": "a.B", "monitorExecution": true,
    });
    let stored = belfry.put_job("all", job);
    assert!(stored["nextFireAt"].as_str().unwrap().ends_with("T19:00:00Z"));
    assert_eq!(
        (&stored["env"], &stored["memoryMB"]),
        (&json!({ "DB_PASSWORD": "******", "MODE": "full" }), &json!(256.0))
    );
    assert_eq!(belfry.put_job("all", stored.clone()), stored);
    belfry.ok("PUT", "/api/job/update", belfry.get("/api/job/jobs/all"));
    assert_eq!(belfry.get("/api/v1/jobs/all"), stored);
    assert_eq!(belfry.output_of("all"), "hunter2\n");

    let put = |revision| {
        belfry
            .request("PUT", "/api/v1/jobs/all")
            .header("If-Match", revision)
            .body(r#"{"command":"true"}"#)
            .send()
            .unwrap()
            .status()
    };
    assert_eq!([put("\"1\""), put("1"), put("2")], [200, 412, 200]);

    belfry.put_app_and_job("locked", "http://user:hunter2@127.0.0.1:1/a.tar", json!({}));
    let app = belfry.get("/api/v1/apps/locked");
    assert_eq!(belfry.ok("PUT", "/api/v1/apps/locked", app.clone()), app);
    let shown = format!("{app} {} {}", belfry.run_to_end("locked"), belfry.log_text());
    assert!(shown.contains("fetchFailed") && !shown.contains("hunter2"), "{shown}");
    assert_eq!(belfry.call("DELETE", "/api/v1/apps/locked", "").0, 409);
}

#[test]
fn lists_are_paged_and_a_full_queue_is_refused() {
    let belfry = Belfry::start(&["job_state_queue_size=3"]);
    for name in ["c", "a", "b"] {
        belfry.put_job(name, json!({ "command": "true", "disabled": true }));
    }
    let first = belfry.get("/api/v1/jobs?limit=2");
    let second = belfry.get(&format!("/api/v1/jobs?limit=2&cursor={}", first["next"].as_str().unwrap()));
    assert_eq!(
        [&first["items"][1]["jobName"], &second["items"][0]["jobName"], &second["next"]],
        [&json!("b"), &json!("c"), &Value::Null]
    );
    let accepted: Vec<_> = (0..3).map(|_| belfry.submit("a")).collect();
    assert_eq!(belfry.call("POST", "/api/v1/jobs/a/runs", "").0, 429);
    assert_eq!(belfry.call("POST", "/api/job/trigger", "a").0, 429);
    assert_eq!(belfry.run(&accepted[0])["reason"]["code"], "disabled");
    belfry.post("/api/v1/jobs/a/enable");
    belfry.finished(&accepted[2]);
    let listed: Vec<_> = belfry
        .runs("job=a&state=succeeded&limit=2")
        .iter()
        .map(|run| run["id"].as_str().unwrap().to_owned())
        .collect();
    assert_eq!(listed, accepted);
}

#[test]
fn s11_separators_in_shard_parameters() {
    let belfry = Belfry::start(&[]);
    let job = |parameters| json!({ "command": "printf %s \"$BELFRY_SHARD_PARAMETER\"", "shardingTotalCount": 2, "shardingItemParameters": parameters });
    for (parameters, second) in
        [(json!("0=a=b,1=c"), "c"), (json!(["a=b", r#"{"x":1,"y":2}"#]), r#"{"x":1,"y":2}"#)]
    {
        belfry.put_job("split", job(parameters));
        let run = belfry.run_to_end("split");
        assert_eq!(
            ["shard=0", "shard=1"].map(|shard| belfry.log(run["id"].as_str().unwrap(), shard)),
            ["a=b", second]
        );
    }
    for unreadable in [r#"0=a=b,1={"x":1,"y":2}"#, "first=a"] {
        let (status, problem) = belfry.call("PUT", "/api/v1/jobs/split", &job(json!(unreadable)).to_string());
        assert!(status == 400 && problem.contains("shardingItemParameters"), "{problem}");
    }
}

#[test]
fn the_policies_of_queues_and_workflows_can_be_read_and_written_back() {
    let belfry = Belfry::start(&[]);
    let dated = json!({
        "command": "true", "cron": "@daily", "timeZone": "Asia/Tokyo", "startAt": "2127-01-01", "endAt": "2127-01-31",
        "excludeDates": ["2127-01-01/2127-01-02"], "group": "g", "priority": -3, "maxShardsPerAgent": 2,
        "callback": "http://127.0.0.1:1/done?token=hunter2", "retry": { "delays": ["1s", "1m"], "exceptExitCodes": [2] },
    });
    assert_eq!(belfry.put_job("dated", dated)["nextFireAt"], "2127-01-02T15:00:00Z");
    assert!(belfry.explain("dated")["message"].as_str().unwrap().starts_with("it is outside its dates"));
    let retry = json!({ "cron": "@hourly", "deadline": "1d" });
    belfry.put_job("step", json!({ "pull": true, "closeAlternatives": true, "after": "dated", "afterTimeout": "1h", "retry": retry }));
    belfry.put_job(
        "spread",
        json!({ "command": "true", "every": "1d", "jitter": "1h", "retry": { "backoff": "random" } }),
    );
    for name in ["dated", "step", "spread"] {
        let job = belfry.get(&format!("/api/v1/jobs/{name}"));
        assert!(!job.to_string().contains("hunter2"));
        assert_eq!((belfry.put_job(name, job.clone()), &job["revision"]), (job.clone(), &json!(1)));
    }
}
