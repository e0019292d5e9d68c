//! What an operator is told: which jobs are failing, what an agent runs, and what the logs hold.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn names(api: &Api, query: &str) -> Vec<String> {
    let (mut names, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(own) = cursor {
        let page = api.get(&format!("/api/v1/jobs?limit=2&cursor={own}&{query}"));
        names.extend(
            page["items"].as_array().unwrap().iter().map(|job| job["jobName"].as_str().unwrap().to_owned()),
        );
        cursor = page["next"].as_str().map(str::to_owned);
    }
    names
}

/// The overview and the job's status must agree.
#[track_caller]
fn problem_of(api: &Api, job: &str) -> Option<String> {
    let problem =
        api.get(&format!("/api/v1/jobs/{job}?status=true"))["status"]["problem"].as_str()?.to_owned();
    let overview = api.get("/api/v1/overview");
    assert!(overview["attention"].as_array().unwrap().iter().any(|own| own["name"] == job), "{overview}");
    Some(problem)
}

#[test]
fn jobs_are_filtered_and_sorted_by_state() {
    let belfry = Belfry::start(&[]);
    for (name, job) in [
        ("a-off", json!({ "command": "true", "disabled": true })),
        ("b-idle", json!({ "command": "true" })),
        ("c-running", json!({ "command": belfry.gate() })),
        ("d-waiting", json!({ "command": "true", "cpuCount": 99 })),
        ("e-failed", json!({ "command": "false" })),
        (
            "f-one-shard",
            json!({ "command": format!("[ $BELFRY_SHARD = 0 ] && {}", belfry.gate()), "shardingTotalCount": 2 }),
        ),
    ] {
        belfry.put_job(name, job);
        if name > "c" {
            belfry.submit(name);
        }
    }
    wait_until("two to fail", || names(&belfry, "state=failing") == ["e-failed", "f-one-shard"]);
    assert!(problem_of(&belfry, "f-one-shard").unwrap().starts_with("shard 1 exited with 1"));
    assert_eq!(
        names(&belfry, "sort=state"),
        ["e-failed", "f-one-shard", "d-waiting", "c-running", "b-idle", "a-off"]
    );
    assert_eq!(names(&belfry, "state=running"), ["c-running", "f-one-shard"]);
    assert_eq!(
        [names(&belfry, "state=waiting"), names(&belfry, "state=disabled")],
        [["d-waiting"], ["a-off"]]
    );
    assert_eq!(success(belfry.cli(&["jobs", "--state", "failing"])).lines().count(), 3);
    assert_eq!(belfry.refused("GET", "/api/v1/jobs?state=broken", Value::Null).0, 400);
    belfry.open_gate();
}

#[test]
fn a_failure_is_shown_until_its_own_time_is_mended() {
    let mut belfry = Belfry::start(&[]);
    let mended = belfry.path("mended").display().to_string();
    belfry.put_job("job", json!({ "command": format!("test -e {mended}") }));
    let (older, newer) = (belfry.run_to_end("job"), belfry.run_to_end("job"));
    belfry.put_job("daily", json!({ "command": "true", "cron": "0 0 0 * * ?", "timeZone": "UTC" }));
    let command = format!("case $BELFRY_SCHEDULED_AT in *-02T*) test -e {mended};; esac");
    belfry.put_job("step", json!({ "command": command, "after": ["daily"] }));
    belfry.put_job("never", json!({ "command": "true", "after": ["job"] }));
    belfry.put_job("handler", json!({ "command": "true", "after": [{ "job": "daily", "on": "failed" }] }));
    belfry.ok("POST", "/api/v1/jobs/daily/backfill", json!({ "from": "2020-01-01", "to": "2020-01-04" }));
    wait_until("the other days", || belfry.runs("job=step&state=succeeded").len() >= 3);
    let newest = [belfry.run_to_end("job"), belfry.run_to_end("job")][1].clone();
    belfry.put_job("cleanup", json!({ "command": "true", "after": ["handler"] }));
    let delayed = belfry.submit_with("job", json!({ "delay": "1h" }));
    belfry.ok("POST", "/api/v1/jobs/daily/backfill", json!({ "from": "2020-02-10", "to": "2020-02-11" }));
    wait_until("the handlers to be skipped", || belfry.runs("job=cleanup").len() >= 2);
    belfry.post(&format!("/api/v1/runs/{}/cancel", id_of(&delayed)));
    belfry.crash_and_restart();
    assert_eq!(names(&belfry, "state=failing"), ["job", "never", "step"]);
    assert!(problem_of(&belfry, "step").unwrap().starts_with("the backfill of 2020-01-02T00:00:00Z failed"));
    assert!(problem_of(&belfry, "never").unwrap().starts_with("its last 3 times were skipped"));

    belfry.file("mended", "");
    let retry = |run: &Value| {
        belfry.finished(id_of(&belfry.post(&format!("/api/v1/runs/{}/retry?once=true", id_of(run)))))
    };
    for run in [&older, &newer] {
        assert!(retry(run)["state"] == "succeeded" && problem_of(&belfry, "job").is_some());
    }
    retry(&newest);
    belfry.run_to_end("job");
    retry(&belfry.runs("job=step&state=failed")[0]);
    wait_until("none to be failing", || names(&belfry, "state=failing").is_empty());
    let (status, detail) =
        belfry.refused("POST", &format!("/api/v1/runs/{}/restart?once=true", id_of(&older)), Value::Null);
    assert!(status == 409 && detail.contains("already been repeated"), "{detail}");
}

#[test]
fn a_drain_is_known_to_strand_a_service_which_is_then_down() {
    let belfry = Belfry::start(&[]);
    let service = json!({ "command": "sleep 600", "jobExecutionType": "DAEMON", "shardingTotalCount": 2, "group": "red" });
    belfry.put_job("service", service);
    let replicas = || belfry.get("/api/v1/jobs/service?status=true")["status"]["replicas"].take();
    wait_until("it to run", || replicas() == json!({ "wanted": 2, "running": 2 }));
    let work = belfry.get("/api/v1/agents/local/work");
    assert_eq!((&work["stranded"], &work["running"][1]["shard"]), (&json!(["service"]), &json!(1)));
    let blue = belfry.with_token("blue", json!({ "groups": ["blue"] }));
    assert_eq!(
        blue.get("/api/v1/agents/local/work"),
        json!({ "running": [], "ended": [], "stranded": [], "otherStranded": 1 })
    );

    assert!(
        success(belfry.cli(&["drain", "local", "--wait"]))
            .contains("no other agent can take daemon 'service'")
    );
    assert!(problem_of(&belfry, "service").unwrap().starts_with("shards with a process: 0 of 2"));
    assert_eq!(
        (names(&belfry, "state=running").len(), &belfry.agent()["used"]["cpuCount"]),
        (0, &json!(0.0))
    );
    assert_eq!(belfry.get("/api/v1/agents/local/work")["ended"].as_array().unwrap().len(), 2);
}

#[test]
fn the_logs_of_a_job_are_searched_whole_and_in_pages() {
    let belfry = Belfry::start(&[]);
    let command =
        "seq 50000; echo \"Needle a.b $BELFRY_SHARD\"; echo 'needle a.b, again'; echo needle aXb; seq 50000";
    belfry.put_job("job", json!({ "command": command, "shardingTotalCount": 2, "group": "red" }));
    let runs = [belfry.run_to_end("job"), belfry.run_to_end("job")];
    let (mut found, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(own) = cursor {
        let page = belfry.get(&format!("/api/v1/logs?job=job&search=NEEDLE%20a.b&limit=3&cursor={own}"));
        found.extend(page["items"].as_array().unwrap().clone());
        cursor = page["next"].as_str().map(str::to_owned);
    }
    assert_eq!(found.len(), 8);
    assert_eq!(found[2], json!({ "runId": runs[1]["id"], "shard": 1, "attempt": 1, "line": "Needle a.b 1" }));
    assert_eq!(found[7]["runId"], runs[0]["id"]);

    let count = |api: &Api, query: &str| {
        api.get(&format!("/api/v1/logs?job=job&search=again&{query}"))["items"].as_array().unwrap().len()
    };
    let blue = belfry.with_token("blue", json!({ "groups": ["blue"] }));
    assert_eq!(
        [
            count(&belfry, "from=2020-01-01"),
            count(&belfry, "to=2020-01-01"),
            count(&belfry, "from=2999-01-01"),
            count(&blue, "")
        ],
        [4, 0, 0, 0]
    );
    assert_eq!(success(belfry.cli(&["logs", "job", "--grep", "aXb", "--since", "1h"])).lines().count(), 4);
    assert_eq!(
        ["job", "missing"].map(|job| outcome(belfry.cli(&["logs", job, "--grep", "haystack"])).0),
        [1, 3]
    );
}

#[test]
fn a_lost_attempts_log_says_where_its_output_is() {
    let belfry = Belfry::start(&["agent_timeout=2s"]);
    belfry.put_job("job", json!({ "command": format!("echo begun; {}", belfry.gate()) }));
    let (id, agent) = (belfry.submit("job"), wait_for("the agent", || belfry.agent_pid()));
    wait_until("its output", || belfry.log(&id, "") == "begun\n");
    signal(agent, Signal::STOP);
    belfry.finished(&id);
    let (log, found) = (belfry.log(&id, ""), belfry.get("/api/v1/logs?job=job&search=lost"));
    signal(agent, Signal::CONT);
    assert_eq!((&found["items"], &found["partial"]), (&json!([]), &json!(true)));
    assert_eq!(log, "[belfry: the attempt was lost, and its output stayed on agent 'local']\n");
}

#[test]
fn a_mask_with_a_new_value_and_a_stale_job_are_refused() {
    let belfry = Belfry::start(&["local_agent=false"]);
    let read = belfry.put_job("job", json!({ "command": "true", "env": { "DB_PASSWORD": "old" } }));
    belfry.ok("PUT", "/api/v1/secrets/db", json!({ "value": "old" }));
    for (path, body) in [
        ("secrets/db", json!({ "value": "******new" })),
        ("accounts/some", json!({ "password": "***new******" })),
        ("jobs/job", json!({ "command": "true", "env": { "DB_PASSWORD": "******new" } })),
    ] {
        let (status, detail) = belfry.refused("PUT", &format!("/api/v1/{path}"), body);
        assert!(status == 400 && detail.contains("still holds the mask"), "{detail}");
    }
    belfry.ok("DELETE", "/api/v1/jobs/job", Value::Null);
    assert_eq!(belfry.put_job("job", json!({ "command": "false" }))["revision"], read["revision"]);
    let stale = json!({ "command": "true", "uid": read["uid"] }).to_string();
    let put = belfry.request("PUT", "/api/v1/jobs/job").header("If-Match", read["revision"].to_string());
    assert_eq!(put.body(stale).send().unwrap().status(), 412);
}

#[test]
fn the_audit_trail_shows_where_long_values_differ() {
    let belfry = Belfry::start(&["local_agent=false"]);
    for word in ["before", "after"] {
        belfry.put_job("job", json!({ "command": format!("{0} {word} {0}", "é".repeat(2000)) }));
    }
    let change = belfry.get("/api/v1/audit")["items"][0]["changes"][0].take();
    let [from, to] = ["from", "to"].map(|side| change[side].as_str().unwrap());
    assert!(
        from.contains("é before é") && to.contains("é after é") && to.starts_with('…') && to.len() < 200,
        "{change}"
    );
}

#[test]
fn a_job_that_is_too_large_blames_daemons_only_if_they_are_in_its_way() {
    let belfry = Belfry::start(&[]);
    belfry.put_job(
        "service",
        json!({ "command": "sleep 600", "jobExecutionType": "DAEMON", "memoryMB": 2048 }),
    );
    for (memory, said) in [
        (
            3000,
            "beside daemons such as 'service': 952 MB short; lower its memoryMB, make the daemons smaller",
        ),
        (5000, "4096 MB in all: 904 MB short; lower its memoryMB, or add a larger agent"),
    ] {
        belfry.put_job(&memory.to_string(), json!({ "command": "true", "memoryMB": memory }));
        let run = belfry.run(&belfry.submit(&memory.to_string()));
        assert!(run["reason"]["message"].as_str().unwrap().contains(said), "{run}");
    }
}
