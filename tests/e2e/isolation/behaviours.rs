//! What must be the same whatever the isolation.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Isolated, Kind};
use crate::support::*;

pub fn endings_are_named_and_use_is_measured(belfry: Isolated) {
    for (job, state, code, message) in [
        (json!({ "command": "echo why > /dev/stderr; exit 3" }), "failed", "exitCode", "exited with 3"),
        (json!({ "command": "kill -USR1 $$; sleep 60" }), "failed", "exitCode", "killed by signal 10"),
        (
            json!({ "command": ["sleep", "60"], "timeout": "3s", "killGrace": "1h" }),
            "timedOut",
            "timeout",
            "after 3s",
        ),
        (
            json!({ "command": "head -c 400000000 /dev/zero | tail", "memoryMB": 64 }),
            "outOfMemory",
            "outOfMemory",
            "64 MB",
        ),
        (json!({ "command": ["no-such-program"] }), "failed", "launchFailed", "no-such-program"),
    ] {
        belfry.put("job", job);
        let run = belfry.run_to_end("job");
        assert_eq!((attempt_states(&run, 0), &run["reason"]["code"]), (vec![state], &json!(code)), "{run}");
        assert!(run["reason"]["message"].as_str().unwrap().contains(message), "{run}");
    }
    assert_eq!(belfry.log(id_of(&belfry.runs("job=job")[0]), ""), "why\n");

    let work =
        "(head -c 60000000 /dev/zero; ulimit -t 1; while :; do :; done) 2> /dev/null | tail > /dev/null";
    belfry.put("job", json!({ "command": work, "exclusive": true }));
    let usage = belfry.run_to_end("job")["shards"][0]["attempts"][0]["usage"].take();
    assert!(
        usage["cpuSeconds"].as_f64().unwrap() >= 0.9
            && (55..200).contains(&usage["peakMemoryMB"].as_u64().unwrap()),
        "{usage}"
    );
}

pub fn a_cancel_signals_once_and_children_are_ended_or_waited_for(belfry: Isolated) {
    let seconds = unique_seconds();
    let command = format!(
        "trap 'echo term' TERM; (trap '' TERM; exec sleep {seconds}) & {}; while :; do wait; done",
        belfry.mark("up")
    );
    belfry.put("job", json!({ "command": command, "killGrace": "1s" }));
    let id = belfry.submit("job");
    belfry.wait_for_marks(1);
    wait_until("its child to start", || processes_with(&seconds) == 1);
    belfry.post(&format!("/api/v1/runs/{id}/cancel"));
    assert_eq!(attempt_states(&belfry.finished(&id), 0), ["killed"]);
    assert_eq!((belfry.log(&id, "").as_str(), processes_with(&seconds)), ("term\n", 0));

    let log = belfry.output(json!({ "command": format!("/bin/sleep {seconds} &") }));
    assert!(log.contains("left running: sleep.") && processes_with(&seconds) == 0, "{log}");
    assert_eq!(
        belfry.output(json!({ "command": "(sleep 1.5; echo late) & echo early", "waitForChildren": true })),
        "early\nlate\n"
    );
}

pub fn secrets_devices_state_and_inputs_arrive(belfry: Isolated) {
    belfry.ok("PUT", "/api/v1/secrets/db", json!({ "value": "hunter22" }));
    let command = "echo $DB ${#DB} $OWN $CUDA_VISIBLE_DEVICES; head -c 3 $BELFRY_RESOURCE_DISK | wc -c; touch $TMPDIR/own";
    let job = json!({ "command": command, "secrets": { "DB": "db" }, "env": { "OWN": "é" }, "uses": { "disk": 1, "gpu": 1 } });
    assert_eq!(belfry.output(job), "****** 8 é 3\n3\n");

    let task = r#"if [ -e $BELFRY_STATE ]; then echo "{\"output\": $(cat $BELFRY_STATE)}"; else echo '{"state": "kept", "sleep": "1ms"}'; fi > $BELFRY_RESULT"#;
    belfry.put("first", json!({ "command": task }));
    belfry.put("second", json!({ "command": "cat $BELFRY_INPUTS", "after": [{ "job": "first" }] }));
    assert_eq!(belfry.run_to_end("first")["shards"][0]["output"], "kept");
    let second = wait_for("the step", || belfry.runs("job=second&state=succeeded").pop());
    let inputs: Value = serde_json::from_str(&belfry.log(id_of(&second), "")).unwrap();
    assert_eq!(inputs[0]["shards"][0]["output"], "kept");
}

pub fn a_worker_stays_between_runs(belfry: Isolated) {
    for network in
        ["host", "none"].into_iter().filter(|network| belfry.kind != Kind::Process || *network == "host")
    {
        let command = format!("{}\n{}", belfry.mark(network), WORKER[2]);
        let job = json!({ "command": ["bash", "-c", command], "jobExecutionType": "DAEMON", "every": "10000d", "network": network, "shardingTotalCount": 2 });
        belfry.put(network, job);
        for _ in 0..3 {
            let run = belfry.run_to_end(network);
            assert!(run["state"] == "succeeded" && run["shards"][1]["output"].is_u64(), "{run}");
            assert_eq!(run["imageDigest"].is_string(), belfry.kind == Kind::Image);
        }
        assert_eq!(belfry.marks().iter().filter(|mark| *mark == network).count(), 2);
    }
}

pub fn an_app_is_set_up_once_for_each_version(belfry: Isolated) {
    let setup =
        format!("echo making; {}; echo \"made in $PWD$OWN\" > made; rm unwanted", belfry.mark("setup"));
    belfry.file("my-app/unwanted", "");
    belfry.deploy("[ \"$(cat made)\" = \"made in $PWD\" ] && touch own", &["--setup", &setup]);
    belfry.put("job", json!({ "appName": "my-app", "shardingTotalCount": 5, "env": { "OWN": "the job's" } }));
    let run = belfry.run_to_end("job");
    let logs: String = (0..5).map(|shard| belfry.log(id_of(&run), &format!("shard={shard}"))).collect();
    assert_eq!(run["state"], "succeeded", "{run}\n{logs}");
    assert_eq!(logs, "belfry: running the setup of app 'my-app'\nmaking\nbelfry: the setup is done\n");
    assert_eq!((belfry.output_of("job").as_str(), belfry.marks().len()), ("", 1));
    belfry.deploy("test -e made", &[]);
    belfry.output_of("job");
    assert_eq!(belfry.marks().len(), 2);

    // Neither a setup that was stopped nor one that failed leaves anything for the next.
    let setup = format!(
        "! test -e half || exit 9; touch half; {}; {}; echo no such package; exit 4",
        belfry.mark("setup"),
        belfry.gate()
    );
    belfry.deploy("true", &["--setup", &setup]);
    let stopped = belfry.submit("job");
    belfry.wait_for_marks(3);
    belfry.post(&format!("/api/v1/runs/{stopped}/cancel"));
    assert_eq!(belfry.finished(&stopped)["state"], "cancelled");
    belfry.open_gate();
    for _ in 0..2 {
        let run = belfry.run_to_end("job");
        for shard in run["shards"].as_array().unwrap() {
            let reason = &shard["attempts"][0]["reason"];
            assert!(
                reason["code"] == "setupFailed"
                    && reason["message"].as_str().unwrap().contains("'my-app' exited with 4"),
                "{run}"
            );
        }
        assert!(
            (0..5)
                .any(|shard| belfry.log(id_of(&run), &format!("shard={shard}")).contains("no such package"))
        );
    }
}

pub fn nothing_is_left_after_the_agent_is_killed(belfry: Isolated) {
    let seconds = unique_seconds();
    belfry.deploy(&format!("touch own $TMPDIR/own; setsid sleep {seconds} & wait"), &[]);
    belfry.put("job", json!({ "appName": "my-app", "shardingTotalCount": 8 }));
    let id = belfry.submit("job");
    wait_until("the shards to start", || processes_with(&seconds) == 8);
    signal(belfry.agent_pid().unwrap(), Signal::KILL);
    assert_eq!(attempt_states(&belfry.finished(&id), 7), ["lost"]);
    assert_eq!(processes_with(&seconds), 0);
    assert_eq!(belfry.path("data/agent/belfry-work/tmp").read_dir().unwrap().count(), 0);
    assert!(
        !std::fs::read_to_string("/proc/self/mountinfo")
            .unwrap()
            .contains(belfry.folder.path().to_str().unwrap())
    );

    if let Some(registry) = &belfry.registry {
        assert_eq!(
            (belfry.output(json!({ "command": "echo again" })).as_str(), registry.downloads() >= 2),
            ("again\n", true)
        );
    }
}

pub fn a_health_check_runs_beside_its_replica(belfry: Isolated) {
    let command = format!("{}; echo $BELFRY_PORT_HTTP > $TMPDIR/port; exec sleep 300", belfry.gate());
    let check = format!(
        r#"[ -e {} ] && exec sleep 300; [ "$(cat $TMPDIR/port)" = "$BELFRY_PORT_HTTP" ] || {{ echo not yet; exit 3; }}"#,
        belfry.path("hang").display()
    );
    let check =
        json!({ "command": check, "every": "200ms", "timeout": "3s", "failures": 1, "startPeriod": "1m" });
    belfry.put(
        "job",
        json!({ "command": command, "jobExecutionType": "DAEMON", "ports": ["http"], "healthCheck": check }),
    );
    let said = || belfry.explain("job")["message"].as_str().unwrap_or_default().to_owned();
    wait_until("a failed check", || {
        said().contains("the command exited with 3") && said().ends_with("not yet")
    });
    belfry.open_gate();
    wait_until("it to be healthy", || {
        belfry.get("/api/v1/jobs/job/endpoints")["items"][0]["healthy"] == true
    });

    belfry.file("hang", "");
    let run = id_of(&belfry.runs("job=job")[0]).to_owned();
    let reason = wait_for("a restart", || {
        belfry.run(&run)["shards"][0]["attempts"][0]["reason"]["message"].as_str().map(str::to_owned)
    });
    assert_eq!(reason, "failed its health check: the command timed out after 3s");
}
