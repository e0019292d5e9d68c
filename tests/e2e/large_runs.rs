//! Runs and definitions that are large for the store, the history or a reply.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn large_result() -> Value {
    json!({ "status": "succeeded", "output": "o".repeat(250_000), "state": "s".repeat(250_000) })
}

#[test]
fn a_large_run_goes_to_the_history_and_a_backup_whole() {
    let mut belfry = Belfry::start(&[]);
    belfry.put_job("wide", json!({ "pull": true, "shardingTotalCount": 12 }));
    let id = belfry.submit("wide");
    let replies = Vec::from_iter((0..12).map(|_| belfry.serve_shard("wide", &large_result())));
    assert!(replies[11]["state"] == "succeeded" && replies[11].get("shards").is_none(), "{}", replies[11]);
    let whole = belfry.run(&id);
    assert_eq!(whole["shards"][11]["savedState"], large_result()["state"]);
    wait_until("the history to have it", || {
        belfry.get("/api/job/events/executions?isSuccess=true")["total"] == 12
    });
    // The store keeps nothing of a deleted job, so from here on only the history has the run.
    belfry.ok("DELETE", "/api/v1/jobs/wide", Value::Null);
    assert!(belfry.run(&id) == whole);
    assert!(belfry.end(Signal::TERM).success());

    success(belfry.subcommand(&["backup", "backup.gz"]));
    run_in(&belfry.path("data"), "rm *.db*");
    success(belfry.subcommand(&["restore", "backup.gz"]));
    belfry.restart();
    assert!(belfry.run(&id) == whole);
}

#[test]
fn a_run_that_the_history_refuses_is_kept_and_shown_while_the_rest_goes_on() {
    let mut belfry = Belfry::start(&[]);
    let history = rusqlite::Connection::open(belfry.path("data/history.db")).unwrap();
    let trigger = "CREATE TRIGGER picky BEFORE INSERT ON runs WHEN new.job = 'odd' BEGIN SELECT RAISE(ABORT, 'not this one'); END";
    history.execute_batch(trigger).unwrap();
    let archived = || history.query_row("SELECT count(*) FROM runs", [], |row| row.get::<_, i64>(0)).unwrap();
    belfry.put_job("odd", json!({ "command": "true", "group": "theirs" }));
    belfry.put_job("plain", json!({ "command": "true" }));
    let odd = belfry.run_to_end("odd");
    belfry.ok("DELETE", "/api/v1/jobs/odd", Value::Null);
    belfry.run_to_end("plain");
    wait_until("the history to have the other", || archived() == 1);

    let concern = wait_for("attention", || {
        Some(belfry.get("/api/v1/overview")["attention"][0].take()).filter(Value::is_object)
    });
    assert_eq!([&concern["kind"], &concern["name"], &concern["runId"]], ["history", "odd", id_of(&odd)]);
    assert!(concern["message"].as_str().unwrap().contains("not this one"), "{concern}");
    assert_eq!(
        belfry.with_token("ours", json!({ "groups": ["ours"] })).get("/api/v1/overview")["attentionCount"],
        0
    );
    assert_eq!(belfry.run(id_of(&odd)), odd);

    history.execute_batch("DROP TRIGGER picky").unwrap();
    belfry.crash_and_restart();
    wait_until("the history to have both", || archived() == 2);
    assert_eq!(belfry.get("/api/v1/overview")["attentionCount"], 0);
}

/// For a store that may hold 4 MiB.
fn results_stop_at_the_stores_limit(api: &Api, setting: &str) {
    let wide = json!({ "command": write_output(250_000), "shardingTotalCount": 40, "cpuCount": 0.01, "memoryMB": 32 });
    api.put_job("wide", wide);
    let run = api.run_to_end("wide");
    let kept = run["shards"].as_array().unwrap().iter().filter(|shard| shard["output"].is_string()).count();
    assert!((10..=14).contains(&kept), "{kept}");
    let reason = &run["reason"];
    assert!(reason["code"] == "queueFull" && reason["message"].to_string().contains(setting), "{reason}");

    // The capacity of a finished run comes free once the history has it.
    api.put_job("pulled", json!({ "pull": true, "shardingTotalCount": 40 }));
    wait_until("the history to have it", || {
        api.get("/api/job/events/executions?isSuccess=false")["total"] == 40 - kept
    });
    api.submit("pulled");
    let mut finished = 0;
    let (status, text) = wait_for("a refusal", || {
        let lease = api.ok("POST", "/api/v1/jobs/pulled/leases", json!({}));
        let finish = format!("/api/v1/leases/{}/finish?brief=true", id_of(&lease["items"][0]));
        let answer = api.call("POST", &finish, &large_result().to_string());
        finished += usize::from(answer.0 == 200);
        (answer.0 != 200 && finished > 0).then_some(answer)
    });
    assert!(status == 429 && text.contains(setting) && (5..=7).contains(&finished), "{finished}: {text}");
    let concern = api.get("/api/v1/overview")["attention"][0].take();
    assert_eq!([&concern["kind"], &concern["name"]], ["storeFull", "pulled"]);
    assert!(api.call("GET", "/metrics", "").1.contains("belfry_store_limit_bytes 4194304"));
    api.put_job("small", json!({ "command": "echo small" }));
    assert_eq!(api.output_of("small"), "small\n");
}

#[test]
fn results_stop_at_the_limit_of_sqlite() {
    results_stop_at_the_stores_limit(&Belfry::start(&["store_max_mb=4"]), "store_max_mb");
}

#[test]
fn results_stop_at_the_limit_of_zookeeper() {
    let zookeeper = zookeeper!();
    let servers = format!("zk_servers={}", zookeeper.address);
    let belfry = Belfry::start(&[&servers, "zk_max_mb=4", "local_agent=true", "hostname=127.0.0.1"]);
    results_stop_at_the_stores_limit(&belfry, "zk_max_mb");
}

#[test]
fn apply_takes_no_definition_that_put_would_refuse() {
    let belfry = Belfry::start(&[]);
    let env: serde_json::Map<_, _> =
        (0..40).map(|number| (format!("V{number}"), "x".repeat(30_000).into())).collect();
    let job = json!({ "jobName": "large", "command": "true", "env": env });
    let manifest = json!({ "jobs": [{ "jobName": "small", "command": "true" }, job] });
    let refusal = belfry.refused("POST", "/api/v1/apply", manifest);
    assert_eq!(refusal, (413, "jobs[1]: is over the limit of 1 MiB for one definition".into()));
    assert_eq!(belfry.get("/api/v1/jobs")["items"], json!([]));
}
