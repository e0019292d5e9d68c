//! What a job's process gets, and what becomes of its output.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_job_gets_its_variables_and_none_of_the_agents_secrets_or_descriptors() {
    let mut belfry = Belfry::stopped(&[]);
    belfry.variables =
        ["BELFRY_AGENT_TOKEN", "CLOUD_KEY"].map(|name| (name.to_owned(), "hunter2".to_owned())).into();
    belfry.restart();
    let command = "env; echo FDS=$(ls /proc/self/fd/); echo MODE=$(stat -c %a $TMPDIR); grep SigIgn /proc/self/status | tr -d '\t' | tr : =";
    belfry.put_job("env", json!({ "command": command, "env": { "OWN": "1" }, "jobParameter": "usual" }));
    let run = belfry.ok("POST", "/api/v1/jobs/env/runs", json!({ "parameter": "special" }));
    let id = run["id"].as_str().unwrap();
    belfry.finished(id);
    let log = belfry.log(id, "");
    let seen: Value = log.lines().filter_map(|line| line.split_once('=')).collect();
    let expected = json!({
        "BELFRY_JOB": "env", "BELFRY_RUN_ID": id, "BELFRY_SHARD": "0", "BELFRY_SHARD_COUNT": "1", "BELFRY_SHARD_PARAMETER": "",
        "BELFRY_JOB_PARAMETER": "special", "BELFRY_SCHEDULED_AT": run["scheduledAt"], "BELFRY_ATTEMPT": "1",
        "BELFRY_AGENT": "local", "OWN": "1", "MODE": "700",
        // The fourth is `ls` reading the list.
        "FDS": "0 1 2 3",
    });
    for (name, value) in expected.as_object().unwrap().iter() {
        assert_eq!(&seen[name], value, "{name}");
    }
    assert_eq!(u64::from_str_radix(seen["SigIgn"].as_str().unwrap(), 16).unwrap() & 0x7fff_ffff, 0);
    assert!(seen["BELFRY_FENCING_TOKEN"].as_str().unwrap().parse::<u64>().is_ok());
    assert!(!log.contains("hunter2") && !std::path::Path::new(seen["TMPDIR"].as_str().unwrap()).exists());
}

#[test]
fn the_exit_code_is_the_result() {
    let belfry = Belfry::start(&[]);
    for (command, code, message) in [
        (json!("exit 3"), json!(3), "shard 0 exited with 3"),
        (json!("kill -9 $$"), json!(137), "shard 0 was killed by signal 9"),
        (
            json!(["no-such-program"]),
            Value::Null,
            "shard 0 could not start: there is no program 'no-such-program' on the PATH",
        ),
        (
            json!(["/etc/passwd"]),
            Value::Null,
            "shard 0 could not start: cannot execute '/etc/passwd': Permission denied (os error 13)",
        ),
    ] {
        belfry.put_job("fails", json!({ "command": command }));
        let run = belfry.run_to_end("fails");
        assert_eq!((&run["state"], &run["reason"]["message"]), (&json!("failed"), &json!(message)));
        assert_eq!(run["shards"][0]["attempts"][0]["exitCode"], code);
    }
    belfry.put_job("as-is", json!({ "command": ["echo", "$HOME", "a  b"] }));
    assert_eq!(belfry.output_of("as-is"), "$HOME a  b\n");
}

#[test]
fn jobs_run_as_the_configured_user_with_an_app_they_can_use() {
    needs!(is_root(), "root");
    let mut belfry = Belfry::stopped(&["user=nobody"]);
    belfry.settings.push(format!("agent_work_dir={}", belfry.path("work").display()));
    belfry.restart();
    let script = format!(
        "id -un > /dev/stdout; id -G; touch $TMPDIR/a $PWD/b; cat {}/data/agent-token 2>/dev/null || echo closed",
        belfry.folder.path().display()
    );
    let files = FileServer::start(Serve::Whole(pack(
        &format!("set -e; {script}"),
        "chmod -R go= my-job; tar -cf out my-job",
    )));
    belfry.put_app_and_job("app", &files.url("a.tar"), json!({}));
    assert_eq!(belfry.output_of("app"), "nobody\n65534\nclosed\n");
}

#[test]
fn a_log_can_be_followed_from_before_the_run_starts() {
    let belfry = Belfry::start(&[]);
    belfry.put_job(
        "talks",
        json!({ "command": format!("echo one; {}; echo two >&2", belfry.gate()), "disabled": true }),
    );
    let id = belfry.submit("talks");
    let stream = belfry.request("GET", &format!("/api/v1/runs/{id}/logs?follow=true")).send().unwrap();
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    belfry.post("/api/v1/jobs/talks/enable");
    assert_eq!(lines.next().unwrap(), "one");
    assert_eq!(belfry.log(&id, ""), "one\n");
    belfry.open_gate();
    assert_eq!(lines.collect::<Vec<_>>(), ["two"]);
}

#[test]
fn s8_flood_of_output() {
    let mut belfry = Belfry::start(&[]);
    let flood = r"echo START; head -c 50000000 /dev/zero | tr '\0' '\377' >&2; yes 'a line' | head -c 50000000; echo END";
    belfry.put_job("flood", json!({ "command": flood }));
    let peak_kb = || {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", belfry.agent_pid().unwrap())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    let (before, run) = (peak_kb(), belfry.run_to_end("flood"));
    assert_eq!(run["state"], "succeeded");
    assert!(peak_kb() - before < 20_000, "the agent grew from {before} to {} kB", peak_kb());
    let path = format!("/api/v1/runs/{}/logs", run["id"].as_str().unwrap());
    let log = belfry.request("GET", &path).send().unwrap().bytes().unwrap();
    assert!(
        (15 << 20..=16 << 20).contains(&log.len())
            && log.starts_with(b"START\n\xff")
            && log.ends_with(b"END\n")
    );
    assert!(String::from_utf8_lossy(&log).contains("bytes omitted"));

    belfry.end(rustix::process::Signal::TERM);
    belfry.settings.push("local_agent=false".into());
    belfry.restart();
    let tail = belfry.call("GET", &path, "").1;
    assert!(
        tail.starts_with("\n[belfry: log truncated, 99934474 bytes omitted]\n") && tail.ends_with("END\n"),
        "the end outlives the agent"
    );
}

#[test]
fn what_a_job_does_to_its_inputs_reaches_no_other() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("reader", json!({ "command": "cat $BELFRY_INPUTS" }));
    for command in ["echo private > $BELFRY_INPUTS", "mv $BELFRY_INPUTS mine.json"] {
        belfry.put_job("writer", json!({ "command": command }));
        assert_eq!(belfry.run_to_end("writer")["state"], "succeeded");
        assert_eq!(belfry.log(id_of(&belfry.run_to_end("reader")), ""), "[]");
    }
}
