//! Launches and results that are large for the link to their agent.

use std::process::Command;

use belfry_test_servers::SlowLink;
use serde_json::{Map, Value, json};

use crate::support::*;

/// 20 Mbit/s.
const BYTES_PER_SECOND: f64 = 2.5e6;

fn run_of_step(api: &Api, job: &str) -> Value {
    api.finished(id_of(&wait_for("the step", || api.runs(&format!("job={job}")).pop())))
}

#[test]
fn results_and_inputs_cross_a_slow_link_once_and_the_agent_stays() {
    let belfry = Belfry::start(&["local_agent=false", "agent_token=join-me"]);
    let link = SlowLink::start(belfry.port(), BYTES_PER_SECOND);
    let mut command = Command::new(BINARY);
    command.args(["agent", "--join", &format!("http://127.0.0.1:{}", link.port), "--token", "join-me"]);
    command.args(["--cpu", "8", "--memory-mb", "16384", "--data-dir"]).arg(belfry.path("far"));
    let _agent = Helper::start(command.stderr(std::fs::File::create(belfry.path("far.log")).unwrap()));

    belfry.put_job("wide", json!({ "command": write_output(250_000), "shardingTotalCount": 30 }));
    let step = json!({
        "command": r#"wc -c < "$BELFRY_INPUTS"; grep -o '0029"' "$BELFRY_INPUTS""#, "after": [{ "job": "wide" }],
        "shardingTotalCount": 6, "maxConcurrentShards": 3,
    });
    belfry.put_job("step", step);
    belfry.put_job("other", json!({ "command": "echo other" }));
    belfry.submit("wide");
    wait_until("the inputs to be on their way", || link.bytes_to_clients() > 500_000);
    assert_eq!(belfry.output_of("other"), "other\n");

    let run = run_of_step(&belfry, "step");
    assert_eq!(run["state"], "succeeded", "{}", run["reason"]);
    let length: usize = belfry.log(id_of(&run), "shard=5").lines().next().unwrap().parse().unwrap();
    assert!((7_500_000..7_600_000).contains(&length), "{length}");
    assert!(link.bytes_to_clients() < length * 11 / 10, "{}", link.bytes_to_clients());
    let log = std::fs::read_to_string(belfry.path("far.log")).unwrap();
    assert_eq!(log.matches("joined its leader").count(), 1, "{log}");
}

#[test]
fn a_launch_that_no_process_could_take_fails_alone() {
    let belfry = Belfry::start(&[]);
    belfry.ok("PUT", "/api/v1/secrets/key", json!({ "value": "k".repeat(32_000) }));
    let secrets: Map<_, _> = (0..600).map(|number| (format!("KEY{number}"), "key".into())).collect();
    belfry.put_job("huge", json!({ "command": "true", "secrets": secrets }));
    belfry.put_job("other", json!({ "command": "echo other", "group": "others" }));
    let huge = belfry.submit("huge");
    assert_eq!(belfry.output_of("other"), "other\n");
    let reason = belfry.finished(&huge)["reason"].take();
    assert!(
        reason["code"] == "launchFailed" && reason["message"].to_string().contains("18.3 MiB"),
        "{reason}"
    );
    assert_eq!(belfry.log_text().matches("joined its leader").count(), 1);
}

#[test]
fn each_large_part_of_a_launch_arrives_as_it_is_at_that_moment() {
    let belfry = Belfry::start(&[]);
    let put_secret = |value: &str| belfry.ok("PUT", "/api/v1/secrets/key", json!({ "value": value }));
    let put_job = |length: usize| {
        let command = r#"echo ${#TEXT} ${#KEY} $KEY ${#BELFRY_JOB_PARAMETER} $(wc -c < "$BELFRY_STATE")
            [ $BELFRY_REVISION = 1 ] || printf '{"state": "%030000d", "sleep": "1ms"}' 0 > "$BELFRY_RESULT""#;
        let env = json!({ "TEXT": "x".repeat(length) });
        belfry.put_job("job", json!({ "command": command, "env": env, "secrets": { "KEY": "key" } }));
    };
    let logs = |length: usize| {
        let submission = json!({ "parameter": "p".repeat(length), "state": "s".repeat(length) });
        let run = belfry.finished(id_of(&belfry.submit_with("job", submission)));
        ["attempt=1", "attempt=2"].map(|attempt| belfry.log(id_of(&run), attempt))
    };
    put_secret("first");
    put_job(10_000);
    assert_eq!(logs(11_000), ["10000 5 ****** 11000 11002\n", "10000 5 ****** 11000 30002\n"]);
    put_secret("the second");
    assert_eq!(logs(12_000)[0], "10000 10 ****** 12000 12002\n");
    put_job(20_000);
    assert_eq!(logs(1)[0], "20000 10 ****** 1 3\n");
}

#[test]
fn a_worker_and_a_consumer_get_large_inputs() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("first", json!({ "command": write_output(20_000) }));
    let after = json!([{ "job": "first" }]);
    belfry.put_job("worker", json!({ "command": WORKER, "jobParameter": "echo", "after": after }));
    belfry.put_job("pulled", json!({ "pull": true, "shardingTotalCount": 5, "after": after }));
    let upstream = belfry.run_to_end("first");

    let log = belfry.log(id_of(&run_of_step(&belfry, "worker")), "");
    let message: Value = log.lines().nth(1).unwrap().parse().unwrap();
    assert_eq!(message["inputs"], json!([upstream]));
    let leases = belfry.ok("POST", "/api/v1/jobs/pulled/leases", json!({ "max": 5, "wait": "20s" }));
    let inputs = Vec::from_iter(leases["items"].as_array().unwrap().iter().map(|lease| &lease["inputs"]));
    assert_eq!(inputs, [&json!([upstream]); 5]);
}

#[test]
fn a_fetch_goes_on_under_the_next_leader() {
    let mut belfry = Belfry::start(&["local_agent=false", "agent_token=join-me"]);
    belfry.settings.push(format!("http_port={}", belfry.port()));
    let link = SlowLink::start(belfry.port(), BYTES_PER_SECOND / 4.0);
    let mut command = Command::new(BINARY);
    command.args(["agent", "--join", &format!("http://127.0.0.1:{}", link.port), "--token", "join-me"]);
    let _agent =
        Helper::start(command.arg("--data-dir").arg(belfry.path("far")).stderr(std::process::Stdio::null()));
    belfry.put_job("wide", json!({ "pull": true, "shardingTotalCount": 16 }));
    belfry.put_job("step", json!({ "command": r#"wc -c < "$BELFRY_INPUTS""#, "after": [{ "job": "wide" }] }));
    belfry.submit("wide");
    for _ in 0..16 {
        belfry.serve_shard("wide", &json!({ "status": "succeeded", "output": "x".repeat(250_000) }));
    }
    wait_until("the inputs to be on their way", || link.bytes_to_clients() > 100_000);
    belfry.crash_and_restart();
    let run = run_of_step(&belfry, "step");
    assert_eq!(attempt_states(&run, 0), ["succeeded"], "{run}");
    assert!(belfry.log(id_of(&run), "").trim().parse::<usize>().unwrap() > 4_000_000);
}
