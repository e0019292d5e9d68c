//! One set of behaviours, on the local agent, on Mesos and on Nomad.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

macro_rules! on_every_platform {
    ($($behaviour:ident),* $(,)?) => {
        on_every_platform!(@on local Local: $($behaviour)*);
        on_every_platform!(@on mesos Mesos: $($behaviour)*);
        on_every_platform!(@on nomad Nomad: $($behaviour)*);
    };
    (@on $module:ident $platform:ident: $($behaviour:ident)*) => {
        mod $module {
            use super::{Platform, needs};
            $(
                #[test]
                fn $behaviour() {
                    needs!(Platform::$platform.is_available(), Platform::$platform.variable().unwrap());
                    super::$behaviour(Platform::$platform.start(&["exclusive_lease=3s"]));
                }
            )*
        }
    };
}

on_every_platform!(
    the_quick_start_runs_its_shards,
    each_kind_of_failure_is_named_and_retried,
    a_cancel_ends_the_whole_tree_and_a_log_can_be_followed,
    a_daemon_keeps_its_capacity_and_a_service_its_process,
    a_service_gets_ports_and_is_rolled_to_another_size,
    results_outlast_a_crash_of_the_scheduler,
    a_shard_fails_over_when_its_agent_is_killed,
    a_task_finds_its_state_after_a_sleep,
    a_worker_stays_until_its_job_is_changed,
    an_image_and_a_sandbox_work_where_the_host_can_or_say_why_not,
);

fn an_image_and_a_sandbox_work_where_the_host_can_or_say_why_not(belfry: OnPlatform) {
    needs!(Registry::is_available(), Registry::NEEDS);
    belfry.put_job(
        "sandbox",
        json!({ "sandbox": true, "command": format!("test ! -e {}", belfry.path("log").display()) }),
    );
    belfry.output_of("sandbox");

    let registry = Registry::start();
    belfry.put_job(
        "image",
        json!({ "image": registry.image("base"), "command": "id -u app", "shardingTotalCount": 2 }),
    );
    assert_eq!(belfry.output_of("image"), "1000\n");
    assert_eq!(belfry.runs("job=image")[0]["imageDigest"], registry.digest("base"));
}

fn the_quick_start_runs_its_shards(belfry: OnPlatform) {
    let files = FileServer::start(Serve::Whole(pack("echo \"$1\"", "tar -cf out my-job")));
    let app = json!({
        "appName": "my_app", "appURL": files.url("my-job.tar.gz"), "cpuCount": 0.1, "memoryMB": 64.0,
        "bootstrapScript": "bin/start.sh", "appCacheEnable": true, "eventTraceSamplingCount": 0,
    });
    belfry.ok("POST", "/api/app", app);
    let job = json!({
        "jobName": "my_job", "appName": "my_app", "jobExecutionType": "TRANSIENT", "cron": "0/2 * * * * ?",
        "shardingTotalCount": 3, "shardingItemParameters": "2=west", "cpuCount": 0.1, "memoryMB": 64.0,
    });
    belfry.ok("POST", "/api/job/register", job);
    let runs = wait_for("two runs", || {
        Some(belfry.runs("job=my_job&state=succeeded")).filter(|runs| runs.len() >= 2)
    });
    let context: Value = serde_json::from_str(&belfry.log(id_of(&runs[1]), "shard=2")).unwrap();
    assert_eq!((&context["shardingItem"], &context["shardingParameter"]), (&json!(2), &json!("west")));
    assert!(
        files.requests() <= belfry.get("/api/v1/agents")["items"].as_array().unwrap().len(),
        "an agent fetches an app once"
    );
}

fn each_kind_of_failure_is_named_and_retried(belfry: OnPlatform) {
    let retry = json!({ "maxAttempts": 2, "delay": "100ms" });
    let cases = [
        ("exit", json!({ "command": "echo why >&2; exit 3" }), "failed", "exitCode"),
        ("slow", json!({ "command": "sleep 60", "timeout": "300ms" }), "timedOut", "timeout"),
        (
            "greedy",
            json!({ "command": "head -c 400M /dev/zero | sort", "memoryMB": 32 }),
            "outOfMemory",
            "outOfMemory",
        ),
        ("missing", json!({ "command": ["no-such-program"] }), "failed", "launchFailed"),
    ];
    for (name, mut job, state, code) in cases {
        job["retry"] = retry.clone();
        belfry.put_job(name, job);
        let run = belfry.run_to_end(name);
        assert_eq!(
            (attempt_states(&run, 0), &run["reason"]["code"]),
            (vec![state; 2], &json!(code)),
            "{run}"
        );
    }
    let run = belfry.run(id_of(&belfry.runs("job=exit")[0]));
    assert_eq!(
        (&run["shards"][0]["attempts"][1]["exitCode"], belfry.log(id_of(&run), "attempt=1").as_str()),
        (&json!(3), "why\n")
    );
}

fn a_cancel_ends_the_whole_tree_and_a_log_can_be_followed(belfry: OnPlatform) {
    let command = format!("seq 100000; (trap '' TERM; exec sleep 600) & {}; wait", belfry.mark("$!"));
    belfry.put_job("job", json!({ "command": command, "killGrace": "200ms", "failover": true }));
    let id = belfry.submit("job");
    let followed = belfry.request("GET", &format!("/api/v1/runs/{id}/logs?follow=true")).send().unwrap();
    let child = belfry.wait_for_marks(1).remove(0);
    belfry.post(&format!("/api/v1/runs/{id}/cancel"));
    let run = belfry.finished(&id);
    assert_eq!(
        (&run["state"], attempt_states(&run, 0), is_alive(child)),
        (&json!("cancelled"), vec!["killed"], false)
    );
    let whole: String = (1..=100_000).map(|line| format!("{line}\n")).collect();
    assert!(followed.text().unwrap() == whole && belfry.log(&id, "") == whole);
}

fn a_daemon_keeps_its_capacity_and_a_service_its_process(belfry: OnPlatform) {
    belfry.put_job(
        "daemon",
        json!({ "command": "true", "jobExecutionType": "DAEMON", "every": "200ms", "shardingTotalCount": 2 }),
    );
    let service = json!({ "command": format!("{}; exec sleep 600", belfry.mark("$$")), "jobExecutionType": "DAEMON", "exclusive": true });
    belfry.put_job("service", service);
    let first = belfry.wait_for_marks(1).remove(0);
    // Long enough for the lease to have been renewed.
    let runs = wait_for("many fires", || {
        Some(belfry.runs("job=daemon&state=succeeded")).filter(|runs| runs.len() >= 20)
    });
    let agent_of = |run: &Value| belfry.run(id_of(run))["shards"][1]["attempts"][0]["agent"].clone();
    assert!(runs.iter().all(|run| agent_of(run) == agent_of(&runs[0])) && is_alive(&first));
    signal(first.parse().unwrap(), Signal::KILL);
    let second = belfry.wait_for_marks(2).remove(1);
    belfry.post("/api/v1/jobs/service/disable");
    wait_until("the service to stop", || !is_alive(&second));
}

fn results_outlast_a_crash_of_the_scheduler(mut belfry: OnPlatform) {
    let command = format!("{}; {}; echo done; exit $((BELFRY_SHARD + 3))", belfry.mark("$$"), belfry.gate());
    belfry.put_job("job", json!({ "command": command, "shardingTotalCount": 2 }));
    let id = belfry.submit("job");
    let pids = belfry.wait_for_marks(2);
    belfry.end(Signal::KILL);
    belfry.open_gate();
    wait_until("the shards to end", || !pids.iter().any(is_alive));
    belfry.restart();
    let run = belfry.finished(&id);
    assert_eq!([0, 1].map(|shard| run["shards"][shard]["attempts"][0]["exitCode"].clone()), [3, 4]);
    assert_eq!((belfry.marks(), belfry.log(&id, "shard=1").as_str()), (pids, "done\n"));
}

fn a_shard_fails_over_when_its_agent_is_killed(belfry: OnPlatform) {
    let command = format!(
        "[ $BELFRY_SHARD$BELFRY_ATTEMPT = 11 ] || exit 0; {}; exec sleep 600",
        belfry.mark("$PPID $$")
    );
    belfry.put_job("job", json!({ "command": command, "shardingTotalCount": 2, "failover": true }));
    let id = belfry.submit("job");
    let mark = belfry.wait_for_marks(1).remove(0);
    let (agent, process) = mark.split_once(' ').unwrap();
    wait_until("the other shard", || belfry.run(&id)["shards"][0]["state"] == "succeeded");
    signal(agent.parse().unwrap(), Signal::KILL);
    let run = belfry.finished(&id);
    assert_eq!(
        [0, 1].map(|shard| attempt_states(&run, shard)),
        [vec!["succeeded"], vec!["lost", "succeeded"]]
    );
    assert!(!is_alive(process));
}

fn a_task_finds_its_state_after_a_sleep(belfry: OnPlatform) {
    let first = r#"echo '{"state": [7], "sleep": "100ms"}' > "$BELFRY_RESULT""#;
    belfry
        .put_job("task", json!({ "command": format!(r#"cat "$BELFRY_STATE" "$BELFRY_INPUTS" || {first}"#) }));
    assert_eq!(belfry.output_of("task"), "[7][]");
}

fn a_worker_stays_until_its_job_is_changed(belfry: OnPlatform) {
    let job = |description| json!({ "command": WORKER, "jobExecutionType": "DAEMON", "every": "10000d", "description": description });
    belfry.put_job("job", job("first"));
    for (method, path, body) in
        [("PUT", "/api/v1/jobs/job", job("second")), ("POST", "/api/v1/jobs/job/disable", Value::Null)]
    {
        let pids = [(); 3].map(|()| belfry.run_to_end("job")["shards"][0]["output"].take());
        assert!(pids[0].is_u64() && pids.iter().all(|pid| *pid == pids[0]), "{pids:?}");
        belfry.ok(method, path, body);
        wait_until("the worker to exit", || !is_alive(&pids[0]));
    }
}

fn a_service_gets_ports_and_is_rolled_to_another_size(belfry: OnPlatform) {
    let job = |memory_mb: u32, max_unavailable: u32| {
        json!({
            "command": "exec /usr/bin/python3 -m http.server --bind 127.0.0.1 $BELFRY_PORT_HTTP",
            "jobExecutionType": "DAEMON", "shardingTotalCount": 2, "memoryMB": memory_mb, "ports": ["http"],
            "healthCheck": { "tcp": true, "every": "200ms", "startPeriod": "1m" },
            "update": { "maxUnavailable": max_unavailable, "minHealthy": "100ms", "stopDelay": "100ms" },
        })
    };
    for (revision, job) in [(1, job(64, 1)), (2, job(80, 1)), (3, job(96, 0))] {
        belfry.put_job("web", job);
        wait_until("the rollout", || belfry.get("/api/v1/jobs/web/rollout")["state"] == "done");
        let items = belfry.get("/api/v1/jobs/web/endpoints")["items"].take();
        assert_eq!([0, 1].map(|shard| &items[shard]["revision"]), [revision; 2]);
        assert_ne!(items[0]["ports"], items[1]["ports"]);
        assert_eq!(
            Api::new(&format!("http://127.0.0.1:{}", items[0]["ports"]["http"])).call("GET", "/", "").0,
            200
        );
    }
}
