//! Files between steps, in each place where they can be kept.

use std::process::Command;

use belfry_test_servers::{Server, free_port};
use rustix::process::Signal;
use serde_json::json;

use super::{file_of, log_of_nth, nth_ended};
use crate::support::*;

/// Its large file takes several parts in S3.
const WRITE: &str =
    r#"cd "$BELFRY_OUTPUT_DIR"; mkdir 'a b'; echo "shard $BELFRY_SHARD" > 'a b/é.txt'; seq 3000000 > large"#;
const READ: &str = r#"cd "$BELFRY_INPUT_DIR"; cat write/*/*/*.txt; seq 3000000 | cmp - write/1/large"#;

fn pass_files(api: &Api, extra: &serde_json::Value) -> serde_json::Value {
    let with = |mut job: serde_json::Value| {
        job.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        job
    };
    api.put_job("write", with(json!({ "command": WRITE, "outputFiles": true, "shardingTotalCount": 2 })));
    api.put_job("read", with(json!({ "command": READ, "after": [{ "job": "write" }] })));
    let run = api.run_to_end("write");
    assert_eq!(run["shards"][1]["files"]["items"][0], json!({ "name": "a b/é.txt", "bytes": 8 }), "{run}");
    assert_eq!(log_of_nth(api, "read", 1), "shard 0\nshard 1\n");
    assert_eq!(file_of(api, &run, "shard=1&name=a+b/é.txt"), (200, "shard 1\n".to_owned()));
    run
}

fn stored_in(folder: std::path::PathBuf) -> Vec<std::path::PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn files_reach_later_steps_also_in_a_sandbox_and_as_another_user() {
    needs!(is_root(), "root");
    for extra in [
        json!({}),
        json!({ "sandbox": true }),
        json!({ "user": "nobody" }),
        json!({ "user": "nobody", "sandbox": true }),
    ] {
        let belfry = Belfry::start(&["agent_allow_users=nobody"]);
        let run = pass_files(&belfry, &extra);
        assert_eq!(file_of(&belfry, &run, "shard=0").1.len() as u64, run["shards"][0]["files"]["bytes"]);
        assert_eq!([file_of(&belfry, &run, "shard=2").0, file_of(&belfry, &run, "name=../x").0], [404, 404]);
    }
}

#[test]
fn too_much_a_link_or_damage_fails_the_shard_with_its_cause() {
    let belfry = Belfry::start(&["files_max_mb=1"]);
    for (command, cause) in [
        ("seq 999999 > large", "over the limit of 1 MiB (files_max_mb)"),
        ("ln -s /etc/passwd it", "it is a link"),
    ] {
        belfry.put_job(
            "write",
            json!({ "command": format!("cd $BELFRY_OUTPUT_DIR; {command}"), "outputFiles": true }),
        );
        let reason = belfry.run_to_end("write")["shards"][0]["reason"].take();
        assert!(
            reason["code"] == "outputFiles" && reason["message"].as_str().unwrap().contains(cause),
            "{reason}"
        );
    }
    belfry.put_job("write", json!({ "command": "echo 1 > $BELFRY_OUTPUT_DIR/one", "outputFiles": true }));
    belfry.put_job("read", json!({ "command": "true", "after": [{ "job": "write" }] }));
    belfry.submit("write");
    let read = nth_ended(&belfry, "read", 1);
    let [archive] = &stored_in(belfry.path("data/files"))[..] else { panic!("not one archive") };
    let fails_for = |cause: &str| {
        let again = belfry.finished(id_of(&belfry.post(&format!("/api/v1/runs/{}/restart", id_of(&read)))));
        assert!(again["reason"]["message"].as_str().is_some_and(|why| why.contains(cause)), "{again}");
    };
    std::fs::write(archive, [0; 2048]).unwrap();
    fails_for("job 'write', shard 0: they are damaged");
    std::fs::remove_file(archive).unwrap();
    fails_for("no longer kept; restart the run that made them");
    assert_eq!(Api::new(&belfry.url).call("GET", "/files/1_1_1.tar", "").0, 401);
}

#[test]
fn files_stay_while_a_step_waits_and_go_with_their_runs() {
    let mut belfry = Belfry::stopped(&["history_retention=1s"]);
    belfry.settings.push(format!("files_url={}", belfry.path("shared").display()));
    belfry.file("shared/not-ours.txt", "");
    belfry.restart();
    let write = json!({ "command": "echo kept > $BELFRY_OUTPUT_DIR/one", "outputFiles": true });
    belfry.put_job("write", write.clone());
    belfry.put_job("alone", write);
    let read = belfry.mark("$(cat $BELFRY_INPUT_DIR/write/0/one)");
    belfry.put_job("read", json!({ "command": read, "after": [{ "job": "write" }], "approval": {} }));
    belfry.submit("write");
    let waiting = wait_for("the step", || belfry.runs("job=read").pop());
    belfry.submit("alone");
    let is_counted =
        |line: &str| line.contains(r#""alone""#) && line.contains("succeeded") && line.ends_with(" 1");
    wait_until("it to succeed", || belfry.call("GET", "/metrics", "").1.lines().any(is_counted));
    wait_until("the files of the later run to go", || stored_in(belfry.path("shared")).len() == 2);
    belfry.post(&format!("/api/v1/runs/{}/approve", id_of(&waiting)));
    assert_eq!(belfry.wait_for_marks(1), ["kept"]);
    wait_until("all files to go", || {
        stored_in(belfry.path("shared")) == [belfry.path("shared/not-ours.txt")]
    });
}

#[test]
fn a_scheduler_that_was_away_gets_the_files_and_serves_them_alone() {
    let zookeeper = zookeeper!();
    let mut cluster = Cluster::start(&zookeeper, 2, 2, &[]);
    cluster.schedulers[1].server.end(Signal::TERM);
    let api = cluster.api();
    api.put_job("write", json!({ "command": WRITE, "outputFiles": true, "shardingTotalCount": 2 }));
    api.put_job("read", json!({ "command": READ, "after": [{ "job": "write" }], "approval": {} }));
    api.submit("write");
    let waiting = wait_for("the step", || api.runs("job=read").pop());
    cluster.restart_scheduler(1);
    let is_whole = |path: &&std::path::PathBuf| path.extension().is_some_and(|ending| ending == "tar");
    wait_until("the copies", || {
        stored_in(cluster.path("scheduler1/files")).iter().filter(is_whole).count() == 2
    });
    cluster.end_leader(Signal::TERM);
    success(cluster.api().cli(&["approve", id_of(&waiting)]));
    assert_eq!(log_of_nth(&cluster.api(), "read", 1), "shard 0\nshard 1\n");
}

#[test]
fn files_are_kept_in_s3_and_removed_from_it() {
    let weed = std::env::var("BELFRY_TEST_SEAWEEDFS");
    needs!(weed.is_ok() && succeeds("command -v curl"), "BELFRY_TEST_SEAWEEDFS and curl");
    let (mut belfry, port) = (Belfry::stopped(&["files_url=s3://pipes/a/b"]), free_port());
    let identity = json!({ "name": "test", "credentials": [{ "accessKey": "key", "secretKey": "secret" }], "actions": ["Admin"] });
    let identities = belfry.file("s3/identities.json", &json!({ "identities": [identity] }).to_string());
    let mut command = Command::new(weed.unwrap());
    command.current_dir(belfry.path("s3")).args([
        "server",
        "-ip=127.0.0.1",
        "-dir=.",
        "-master.telemetry=false",
        "-s3",
        "-s3.port.iceberg=0",
    ]);
    command.args([
        "-master.volumeSizeLimitMB=64",
        "-volume.max=30",
        "-filer.localSocket=filer.sock",
        "-s3.localSocket=s3.sock",
    ]);
    let ports = [
        "master.port",
        "master.port.grpc",
        "volume.port",
        "volume.port.grpc",
        "filer.port",
        "filer.port.grpc",
        "s3.port.grpc",
    ];
    command
        .args(ports.map(|name| format!("-{name}={}", free_port())))
        .args([format!("-s3.port={port}"), format!("-s3.config={identities}")]);
    let mut server = Server::new(command, &belfry.path("s3.log"), Signal::KILL);
    server.start();
    let bucket = format!(
        "curl -sf --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 -u key:secret -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' http://127.0.0.1:{port}/pipes"
    );
    server.wait_until_ready(|| succeeds(&format!("{bucket} -X PUT")));
    // With keys, the client asks no metadata service for any.
    let endpoint = format!("http://127.0.0.1:{port}");
    let variables = [
        ("AWS_ENDPOINT", &*endpoint),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ACCESS_KEY_ID", "key"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
    ];
    belfry.variables.extend(variables.map(|(name, value)| (name.into(), value.into())));
    belfry.restart();

    pass_files(&belfry, &json!({}));
    let stored = || run_in(&std::env::temp_dir(), &bucket).matches("<Key>a/b/").count();
    assert_eq!((stored(), belfry.path("data/files").exists()), (2, false));
    belfry.put_job("env", json!({ "command": "env" }));
    assert!(!belfry.output_of("env").contains("AWS_"));
    belfry.settings.push("history_retention=1s".into());
    belfry.crash_and_restart();
    wait_until("the files to go", || stored() == 0);
}
