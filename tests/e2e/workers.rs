//! The worker protocol, and the life of a daemon's worker.

use std::io::{BufRead, BufReader, Write};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn daemon() -> Value {
    json!({
        "command": WORKER, "jobExecutionType": "DAEMON", "every": "10000d", "memoryMB": 64,
        "heartbeatTimeout": "2s", "timeout": "4s", "killGrace": "200ms",
    })
}

fn fire(api: &Api, job: &str, parameter: &str) -> Value {
    api.finished(id_of(&api.submit_with(job, json!({ "parameter": parameter }))))
}

#[track_caller]
fn pid(api: &Api, job: &str) -> u32 {
    let run = fire(api, job, "");
    run["shards"][0]["output"].as_u64().unwrap_or_else(|| panic!("{run}")) as u32
}

#[test]
fn a_worker_that_goes_wrong_fails_only_its_own_attempt_and_is_replaced() {
    let belfry = Belfry::start(&[]);
    for name in ["job", "neighbour"] {
        belfry.put_job(name, daemon());
    }
    let neighbour = pid(&belfry, "neighbour");
    for (parameter, code, message) in [
        ("die", "exitCode", "exited with 9 before its worker gave a result"),
        ("hang", "workerSilent", "silent for 2s"),
        ("deaf", "timeout", "timed out after 4s"),
        ("babble", "badResult", "the line: must be one JSON object"),
        ("swell", "outOfMemory", "memory limit of 64 MB"),
    ] {
        let before = pid(&belfry, "job");
        let run = fire(&belfry, "job", parameter);
        assert!(
            run["reason"]["code"] == code && run["reason"]["message"].as_str().unwrap().contains(message),
            "{parameter}: {run}"
        );
        assert!(
            belfry.log(id_of(&run), "").starts_with(&format!("attempt in {before}\n")) && !is_alive(before)
        );
    }
    let frozen = pid(&belfry, "job");
    rustix::process::kill_process_group(rustix::process::Pid::from_raw(frozen as i32).unwrap(), Signal::STOP)
        .unwrap();
    wait_until("a worker that hangs between fires to be ended", || !is_alive(frozen));
    assert_eq!((pid(&belfry, "job") != frozen, pid(&belfry, "neighbour")), (true, neighbour));
}

#[test]
fn a_bad_result_leaves_the_worker_alive_and_a_quoted_secret_is_masked() {
    let (belfry, mut job) = (Belfry::start(&[]), daemon());
    job["env"] = json!({ "DB_PASS": "hunter2" });
    belfry.put_job("job", job);
    let before = pid(&belfry, "job");
    assert_eq!(
        fire(&belfry, "job", "flawed")["reason"]["message"],
        "shard 0 gave a bad result: message: must be a string"
    );
    let run = fire(&belfry, "job", "leak");
    assert!(
        run["reason"]["message"] == "shard 0 failed: ******" && !run.to_string().contains("hunter2"),
        "{run}"
    );
    assert_eq!(pid(&belfry, "job"), before);
}

#[test]
fn a_worker_outlives_its_scheduler_but_not_its_definition_or_its_agent() {
    let mut belfry = Belfry::start(&[]);
    belfry.put_job("job", daemon());
    let first = pid(&belfry, "job");
    belfry.crash_and_restart();
    assert_eq!(pid(&belfry, "job"), first);
    let mut changed = daemon();
    changed["env"] = json!({ "NEW": "1" });
    belfry.put_job("job", changed);
    wait_until("the old worker to exit", || !is_alive(first));

    let (second, agent) = (pid(&belfry, "job"), belfry.agent_pid().unwrap());
    signal(agent, Signal::STOP);
    belfry.crash_and_restart();
    belfry.ok("DELETE", "/api/v1/jobs/job", Value::Null);
    signal(agent, Signal::CONT);
    wait_until("the worker of a job that was deleted while its agent was away to exit", || !is_alive(second));

    belfry.put_job("job", daemon());
    let third = pid(&belfry, "job");
    belfry.end(Signal::TERM);
    wait_until("the worker to go with the agent", || !is_alive(third) && !is_alive(agent));
    assert_eq!(std::fs::read_dir(belfry.path("data/agent/belfry-work/tmp")).unwrap().count(), 0);
}

#[test]
fn an_exclusive_or_transient_jobs_worker_serves_one_attempt() {
    let belfry = Belfry::start(&[]);
    let mut exclusive = daemon();
    exclusive["exclusive"] = true.into();
    for job in [exclusive, json!({ "command": WORKER })] {
        belfry.put_job("job", job);
        assert!(!is_alive(pid(&belfry, "job")));
    }
}

#[test]
fn an_attempt_says_what_the_docs_say_and_a_stranger_is_refused() {
    let belfry = Belfry::start(&[]);
    let props = json!({ "own": "1", "webhook.url": "http://127.0.0.1:1/" });
    belfry.put_job(
        "job",
        json!({ "command": WORKER, "jobClass": "C", "props": props, "jobErrorHandlerType": "WEBHOOK" }),
    );
    let run =
        belfry.finished(id_of(&belfry.submit_with("job", json!({ "parameter": "echo", "state": [1] }))));
    let mut told: Value = serde_json::from_str(belfry.log(id_of(&run), "").lines().nth(1).unwrap()).unwrap();
    assert!(
        ["id", "taskId", "scheduledDate", "scheduledLocal"]
            .iter()
            .all(|field| told[field].take().is_string())
    );
    let expected = json!({
        "type": "attempt", "id": null, "taskId": null, "jobName": "job", "jobClass": "C", "beanName": null, "runId": run["id"],
        "scheduledAt": run["scheduledAt"], "shardingItem": 0, "shardingTotalCount": 1, "shardingParameter": "",
        "jobParameter": "echo", "attempt": 1, "fencingToken": run["shards"][0]["attempts"][0]["fencingToken"],
        "props": { "own": "1" }, "state": [1], "stateVersion": 0, "revision": 0, "inputs": [],
        "scheduledDate": null, "scheduledLocal": null, "previousScheduledAt": null, "parameters": {},
    });
    assert_eq!(told, expected);

    belfry.put_job("job", json!({ "command": "echo $BELFRY_SOCKET $BELFRY_SOCKET_KEY" }));
    let told = belfry.output_of("job");
    let (address, spent_key) = told.trim().split_once(' ').unwrap();
    for hello in [json!({ "type": "hello", "version": 1, "key": spent_key }), json!("GET / HTTP/1.1")] {
        let mut stream = std::net::TcpStream::connect(address).unwrap();
        writeln!(stream, "{hello}").unwrap();
        let answers: Vec<_> = BufReader::new(stream).lines().map(Result::unwrap).collect();
        assert!(answers.len() == 1 && answers[0].starts_with(r#"{"type":"refused""#), "{answers:?}");
    }
}

#[test]
fn runs_that_wait_on_the_agent_are_served_in_order_by_one_worker() {
    let mut belfry = Belfry::start(&[]);
    let mut job = daemon();
    job["maxConcurrentRuns"] = 5.into();
    job["timeout"] = "1h".into();
    belfry.put_job("job", job.clone());
    let submit = |api: &Api, parameters: &[&str]| {
        let runs = api.submit_with("job", parameters.iter().map(|own| json!({ "parameter": own })).collect());
        Vec::from_iter(runs.as_array().unwrap().iter().map(|run| id_of(run).to_owned()))
    };
    let ids = submit(&belfry, &["deaf", "", "", "", "", "", "", ""]);
    wait_until("the first to run", || attempt_states(&belfry.run(&ids[0]), 0) == ["running"]);
    belfry.crash_and_restart();
    assert_eq!(attempt_states(&belfry.run(&ids[4]), 0), ["starting"]);
    assert_eq!(belfry.run(&ids[5])["reason"]["code"], "overlap");
    belfry.post(&format!("/api/v1/runs/{}/cancel", ids[2]));
    assert!(belfry.wait_for_state(&ids[2], "cancelled")["shards"][0]["attempts"][0]["startedAt"].is_null());
    belfry.post(&format!("/api/v1/runs/{}/cancel", ids[0]));
    let served =
        [1, 3, 4, 5, 6, 7].map(|index| belfry.wait_for_state(&ids[index], "succeeded")["shards"][0].take());
    for pair in served.windows(2) {
        assert_eq!(pair[0]["output"], pair[1]["output"]);
        assert!(millis(&pair[0]["attempts"][0]["endedAt"]) <= millis(&pair[1]["attempts"][0]["startedAt"]));
    }

    // Its capacity is given up and taken anew while runs wait in it.
    let ids = submit(&belfry, &["deaf", "", "", "", "", "", ""]);
    job["memoryMB"] = 128.into();
    belfry.put_job("job", job);
    belfry.post(&format!("/api/v1/runs/{}/cancel", ids[0]));
    for id in ids[1..].iter() {
        belfry.wait_for_state(id, "succeeded");
    }
    assert_eq!(belfry.agent()["free"]["memoryMB"].as_f64(), Some(4096.0 - 128.0));
    belfry.post("/api/v1/jobs/job/disable");
    assert_eq!(belfry.agent()["free"], belfry.agent()["total"]);
}

#[test]
fn runs_that_wait_on_the_agent_are_taken_back_by_a_disable_and_by_a_shutdown() {
    let mut belfry = Belfry::start(&[]);
    let command = format!("{}; {}", belfry.mark("$BELFRY_JOB_PARAMETER"), belfry.gate());
    let job = json!({ "command": command, "jobExecutionType": "DAEMON", "cron": "@yearly", "maxConcurrentRuns": 9, "cpuCount": 0.5 });
    belfry.put_job("job", job);
    let runs =
        belfry.submit_with("job", (0..5).map(|number| json!({ "parameter": number.to_string() })).collect());
    let ids = Vec::from_iter(runs.as_array().unwrap().iter().map(id_of));
    belfry.wait_for_marks(1);
    belfry.wait_for_state(ids[4], "running");
    signal(belfry.pid(), Signal::TERM);
    belfry.wait_for_state(ids[4], "pending");
    belfry.end(Signal::TERM);
    assert_eq!(belfry.marks(), ["0"]);

    belfry.restart();
    belfry.wait_for_marks(2);
    belfry.wait_for_state(ids[4], "running");
    let free = belfry.agent()["free"].clone();
    belfry.post("/api/v1/jobs/job/disable");
    for id in &ids[2..] {
        assert_eq!(belfry.wait_for_state(id, "pending")["reason"]["code"], "disabled");
    }
    assert_eq!(belfry.agent()["free"], free);

    // They stay with the scheduler until the attempt from before the disable has ended.
    belfry.post("/api/v1/jobs/job/enable");
    let next = belfry.run(ids[2]);
    assert_eq!([&next["state"], &next["reason"]["code"]], ["pending", "overlap"], "{next}");
    belfry.open_gate();
    for id in ids[1..].iter() {
        assert_eq!(attempt_states(&belfry.finished(id), 0), ["succeeded"]);
    }
    assert_eq!(belfry.marks(), ["0", "1", "2", "3", "4"]);
}
